//! Each check that the stand-in promises is shown to fire. Tests that compile kernels need a C++ compiler.

use crate::compiler::compile;
use crate::memory::Place;
use crate::runtime::{Handle, Runtime};
use crate::settings::Target;
use crate::status::{Error, Result};
use crate::stream::{Event, Stream};

const ANY_DIRECTION: i32 = 4;

fn device(target: &str) -> (Runtime, Handle) {
    let mut runtime = Runtime::new(vec![Target::parse(target).unwrap()], 1 << 20);
    let stream = runtime.streams.insert(Stream::new(0, false));
    (runtime, stream)
}

fn read(runtime: &mut Runtime, stream: Handle, address: usize, count: usize) -> Result<Vec<f32>> {
    let mut values = vec![0.0; count];
    runtime.copy(stream, values.as_mut_ptr() as usize, address, 4 * count, ANY_DIRECTION, false)?;
    Ok(values)
}

/// Runs one block of `body`, which has `float* out` of `count` elements and `int t`, the thread's index.
fn run(target: &str, threads: u32, count: usize, body: &str) -> Result<Vec<f32>> {
    let (mut runtime, stream) = device(target);
    let source = format!(
        r#"struct Arguments {{ float* out; }};
        extern "C" __global__ __launch_bounds__(128) void kernel(Arguments arguments) {{
            float* out = arguments.out; int t = threadIdx.x; {body}
        }}"#
    );
    let code = compile(&source, &runtime.targets[0], &[]).unwrap_or_else(|log| panic!("{log}"));
    let module = runtime.load_module(0, &code)?;
    let function = runtime.find_function(module, "kernel")?;
    let out = runtime.memory.allocate(4 * count, Place::Device(0))?;
    // SAFETY: the kernel's one argument is a pointer.
    unsafe { runtime.launch(function, [1; 3], [threads, 1, 1], stream, [(&raw const out).cast()].as_ptr()) }?;
    read(&mut runtime, stream, out, count)
}

#[test]
fn memory_is_poisoned_bounded_and_finite() {
    let (mut runtime, stream) = device("gfx906");
    let address = runtime.memory.allocate(8, Place::Device(0)).unwrap();
    assert!(read(&mut runtime, stream, address, 2).unwrap().iter().all(|value| value.is_nan()));
    assert_eq!(read(&mut runtime, stream, address, 3), Err(Error::InvalidValue));
    assert_eq!(runtime.memory.allocate(1 << 20, Place::Device(0)), Err(Error::OutOfMemory));
    assert_eq!(runtime.memory.free(address, false), Ok(()));
    assert_eq!(runtime.memory.free(address, false), Err(Error::InvalidValue));
}

#[test]
fn another_stream_sees_work_only_through_an_event() {
    let (mut runtime, writer) = device("gfx906");
    let reader = runtime.streams.insert(Stream::new(0, false));
    let event = runtime.events.insert(Event { timed: false, mark: None });
    let address = runtime.memory.allocate(4, Place::Device(0)).unwrap();
    runtime.fill(writer, address, 0, 4).unwrap();
    runtime.record(event, writer).unwrap();
    assert!(read(&mut runtime, reader, address, 1).unwrap()[0].is_nan());
    runtime.wait_on_stream(reader, event).unwrap();
    assert_eq!(read(&mut runtime, reader, address, 1), Ok(vec![0.0]));
}

#[test]
fn captured_work_runs_only_when_replayed() {
    let (mut runtime, stream) = device("gfx906");
    let address = runtime.memory.allocate(4, Place::Device(0)).unwrap();
    runtime.begin_capture(stream, 1).unwrap();
    runtime.fill(stream, address, 0, 4).unwrap();
    let graph = runtime.end_capture(stream).unwrap();
    assert!(read(&mut runtime, stream, address, 1).unwrap()[0].is_nan());
    let executable = runtime.executables.insert(graph);
    runtime.launch_graph(executable, stream).unwrap();
    assert_eq!(read(&mut runtime, stream, address, 1), Ok(vec![0.0]));

    runtime.begin_capture(stream, 1).unwrap();
    assert_eq!(runtime.forbid_in_capture(), Err(Error::StreamCaptureUnsupported));
    assert_eq!(runtime.end_capture(stream).err(), Some(Error::StreamCaptureInvalidated));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn waves_have_their_targets_width() {
    let sum = "__shared__ alignas(16) float partial[4], unused;
        float sum = (_Float16)expf(0.0f * t);
        for (int step = warpSize / 2; step; step /= 2) sum += __shfl_xor(sum, step);
        if (t % warpSize == 0) partial[t / warpSize] = sum;
        __syncthreads();
        if (t < 4) out[t] = isnan(partial[t]) ? -1 : partial[t];";
    assert_eq!(run("gfx906", 128, 4, sum), Ok(vec![64.0, 64.0, -1.0, -1.0]));
    assert_eq!(run("gfx1030", 128, 4, sum), Ok(vec![32.0; 4]));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn faulty_kernels_fail() {
    assert_eq!(run("gfx906", 256, 1, ""), Err(Error::InvalidConfiguration));
    for body in [
        "out[t / 63] = 0;",
        "if (t < 32) __syncthreads();",
        "if (t < 32) __shfl(t, 0);\n else __shfl(t, 1);",
        "__shared__ float large[16385]; large[t] = 0;",
    ] {
        assert_eq!(run("gfx90a", 64, 1, body), Err(Error::LaunchFailure), "{body}");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn instructions_exist_only_on_their_targets() {
    let sdot4 = "int dot() { return __builtin_amdgcn_sdot4(1, 2, 3, false); }";
    let compiles = |target| compile(sdot4, &Target::parse(target).unwrap(), &[]).is_ok();
    assert_eq!(["gfx906", "gfx1030", "gfx1100", "gfx928"].map(compiles), [true, true, false, false]);
}
