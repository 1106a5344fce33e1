//! The back end's behaviour on `hip:0`. `.ci/checks/gpu-kernels` runs these on the HIP stand-in.
//!
//! What must happen in a process of its own runs in a copy of this one: see [`in_child`].

#![cfg(feature = "hip")]

mod loops;
mod shapes;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use megenginelite_gpu::{
    Api, Compiler, DeviceBuffer, Executable, Gpu, Input, Instance, Output, PinnedBuffer, Target, offline,
};
use megenginelite_graph::{Builder, Constant, DType, ErrorKind, Result, Schedule, Tensor, TensorType, Watch};

const WIDTH: usize = 24;

/// `weights[rows] * weights`, for i32 `rows`: a gather and a product whose right side must be packed.
fn lookup(weights: &Constant, rows: usize) -> Schedule {
    let mut b = Builder::default();
    b.set_origin("lookup".into());
    let rows = b.input(TensorType::new(DType::I32, [rows]).unwrap()).unwrap();
    let weights = b.constant(weights.clone()).unwrap();
    let product = b.gather(weights, rows, 0).and_then(|picked| b.matmul(picked, weights)).unwrap();
    Schedule::new(&b.finish(&[product]))
}

/// `diagonal(0, 1, 2, ..)`, so that row `r` of a lookup holds `r * r` in column `r`.
fn diagonal() -> Constant {
    let values: Vec<_> =
        (0..WIDTH * WIDTH).map(|at| if at % (WIDTH + 1) == 0 { (at / WIDTH) as f32 } else { 0.0 }).collect();
    Constant::new(Tensor::from_slice(&[WIDTH, WIDTH], &values).unwrap())
}

fn expected(rows: &[i32]) -> Vec<f32> {
    rows.iter()
        .flat_map(|&row| (0..WIDTH as i32).map(move |at| if at == row { (row * row) as f32 } else { 0.0 }))
        .collect()
}

fn compiled(rows: usize) -> Result<Arc<Executable>> {
    Compiler::new(&Gpu::open(Api::Hip, 0)?).compile(&lookup(&diagonal(), rows)).map(Arc::new)
}

fn run(instance: &mut Instance, executable: &Arc<Executable>, rows: &[i32], watch: &mut Watch) -> Result<Vec<f32>> {
    let mut result = vec![f32::NAN; rows.len() * WIDTH];
    let mut outputs = [Output::Host(bytemuck::cast_slice_mut(&mut result))];
    instance.run(executable, &[Input::Host(bytemuck::cast_slice(rows))], &mut outputs, watch).map(|()| result)
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn a_bad_index_is_an_error_and_the_next_run_is_right() {
    let executable = compiled(2).unwrap();
    let mut instance = Instance::new(executable.gpu()).unwrap();
    // The later rounds replay a graph.
    for bad in [24, -25, i32::MAX] {
        let error = run(&mut instance, &executable, &[1, bad], &mut Watch::default()).unwrap_err();
        assert_eq!(error.to_string(), format!("node \"lookup\": index {bad} is out of range for an axis of size 24"));
        assert_eq!(run(&mut instance, &executable, &[3, 5], &mut Watch::default()).unwrap(), expected(&[3, 5]));
    }
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn device_tensors_may_move_be_unaligned_or_overlap() {
    let executable = compiled(2).unwrap();
    let (mut instance, memory) =
        (Instance::new(executable.gpu()).unwrap(), DeviceBuffer::new(executable.gpu(), 1024).unwrap());
    let places = [(0, 256), (0, 512), (4, 260), (256, 256)];
    for (round, (from, to)) in (0..).zip(places.repeat(3)) {
        let rows = [round, round + 7];
        memory.write(from, bytemuck::cast_slice(&rows)).unwrap();
        instance
            .run(
                &executable,
                &[Input::Device(&memory, from)],
                &mut [Output::Device(&memory, to)],
                &mut Watch::default(),
            )
            .unwrap();
        let mut result = [0.0; 2 * WIDTH];
        memory.read(to, bytemuck::cast_slice_mut(&mut result)).unwrap();
        assert_eq!(result[..], expected(&rows));
    }
    let past_the_end = instance.run(
        &executable,
        &[Input::Device(&memory, 0)],
        &mut [Output::Device(&memory, 900)],
        &mut Watch::default(),
    );
    assert_eq!(past_the_end.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn buffers_check_their_bounds() {
    let gpu = Gpu::open(Api::Hip, 0).unwrap();
    let buffer = DeviceBuffer::from_bytes(&gpu, &[1, 2, 3, 4, 5]).unwrap();
    buffer.copy_from(1, &buffer, 0, 3).unwrap();
    buffer.fill(4, 1, 9).unwrap();
    let mut pinned = PinnedBuffer::new(&gpu, 5).unwrap();
    buffer.read(0, &mut pinned).unwrap();
    assert_eq!(*pinned, [1, 1, 2, 3, 9]);
    assert!(buffer.write(4, &[0; 2]).is_err() && buffer.fill(usize::MAX, 2, 0).is_err());
    assert_eq!(DeviceBuffer::new(&gpu, 1 << 50).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn a_run_can_be_timed_or_cancelled() {
    let executable = compiled(1).unwrap();
    let (mut instance, mut times) = (Instance::new(executable.gpu()).unwrap(), Vec::new());
    let timed = run(&mut instance, &executable, &[2], &mut Watch { cancelled: None, times: Some(&mut times) });
    assert_eq!((timed.unwrap(), times.len()), (expected(&[2]), executable.kernels().len()));
    let cancelled =
        run(&mut instance, &executable, &[2], &mut Watch { cancelled: Some(&AtomicBool::new(true)), times: None });
    assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);
}

/// Runs the calling test again in a new process, where it takes the other branch, and gives what that printed.
/// Returns `None` in that process.
fn in_child(variables: &[(&str, &Path)]) -> Option<String> {
    const MARK: &str = "MEGENGINELITE_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--nocapture", "--exact", std::thread::current().name().unwrap()]).env(MARK, "1");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    assert!(output.status.success(), "with {variables:?}: {}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap())
}

fn read_report(path: &Path) -> serde_json::Value {
    let report = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    std::fs::remove_file(path).unwrap();
    report
}

#[test]
#[ignore = "needs the stand-in"]
fn threads_and_shapes_share_one_copy_of_the_weights() {
    const ROWS: usize = 200_000;
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report");
    if in_child(&[("HIP_STANDIN_REPORT", &report)]).is_some() {
        let (peak, table) = (read_report(&report)["peak_bytes"].as_u64().unwrap() as usize, ROWS * 4);
        return assert!((table..2 * table).contains(&peak), "{peak} bytes for a table of {table}");
    }
    let table = Constant::new(Tensor::from_slice(&[ROWS], &(0..ROWS as i32).collect::<Vec<_>>()).unwrap());
    let (compiler, all_loaded) = (Compiler::new(&Gpu::open(Api::Hip, 0).unwrap()), std::sync::Barrier::new(8));
    let work = |count: usize| {
        let mut b = Builder::default();
        let (rows, table) = (b.input(TensorType::new(DType::I32, [count])?)?, b.constant(table.clone())?);
        let twice = b.gather(table, rows, 0).and_then(|once| b.gather(table, once, 0))?;
        let executable = compiler.compile(&Schedule::new(&b.finish(&[twice])));
        all_loaded.wait();
        let (executable, mut instance) = (Arc::new(executable?), Instance::new(compiler.gpu())?);
        (0..20).try_for_each(|round| {
            let (rows, mut result) = (vec![round * 1000; count], vec![0; count]);
            let mut outputs = [Output::Host(bytemuck::cast_slice_mut::<i32, _>(&mut result))];
            let done = instance.run(
                &executable,
                &[Input::Host(bytemuck::cast_slice(&rows))],
                &mut outputs,
                &mut Watch::default(),
            );
            done.map(|()| assert_eq!(result, rows))
        })
    };
    std::thread::scope(|scope| (1..=8).for_each(|count| drop(scope.spawn(move || work(count).unwrap()))));
}

#[test]
#[ignore = "needs a HIP device or the stand-in"]
fn a_second_process_compiles_and_tunes_nothing_unless_the_cache_is_damaged() {
    let cache = tempfile::tempdir().unwrap();
    let child = || in_child(&[("MEGENGINELITE_CACHE_DIR", cache.path()), ("MEGENGINELITE_TUNE", Path::new("1"))]);
    if let Some(first) = child() {
        let files = || cache.path().join("kernels").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let choice = files().find(|file| file.extension().unwrap() == "choice").unwrap();
        let chosen_at = choice.metadata().unwrap().modified().unwrap();
        assert!(!first.contains("compiled 0") && child().unwrap().contains("compiled 0"));
        assert_eq!(choice.metadata().unwrap().modified().unwrap(), chosen_at);
        for object in files().filter(|file| file.extension().unwrap() == "object") {
            std::fs::File::options().write(true).open(object).unwrap().set_len(100).unwrap();
        }
        return assert!(!child().unwrap().contains("compiled 0"));
    }
    static COMPILED: AtomicUsize = AtomicUsize::new(0);
    megenginelite_gpu::set_compile_progress(Some(Arc::new(|done, _| COMPILED.store(done, Ordering::Relaxed))));
    // Fewer rows would leave no tiles to choose from.
    let executable = compiled(5).unwrap();
    let mut instance = Instance::new(executable.gpu()).unwrap();
    assert_eq!(run(&mut instance, &executable, &[4; 5], &mut Watch::default()).unwrap(), expected(&[4; 5]));
    println!("compiled {}", COMPILED.load(Ordering::Relaxed));
}

#[test]
#[ignore = "needs the stand-in"]
fn graphs_can_be_turned_off() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report");
    let replays = |setting: &str| {
        in_child(&[("HIP_STANDIN_REPORT", &report), ("MEGENGINELITE_GRAPHS", Path::new(setting))])?;
        Some(read_report(&report)["calls"]["hipGraphLaunch"].as_u64().unwrap_or(0))
    };
    if let Some(with_graphs) = replays("1") {
        return assert_eq!((with_graphs, replays("0")), (2, Some(0)));
    }
    let executable = compiled(2).unwrap();
    let mut instance = Instance::new(executable.gpu()).unwrap();
    for _ in 0..3 {
        assert_eq!(run(&mut instance, &executable, &[1, 2], &mut Watch::default()).unwrap(), expected(&[1, 2]));
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn what_was_compiled_ahead_for_the_plain_target_serves_the_device() {
    let cache = tempfile::tempdir().unwrap();
    if in_child(&[("MEGENGINELITE_CACHE_DIR", cache.path())]).is_none() {
        offline::compile(&lookup(&diagonal(), 1), &Target::parse("gfx906").unwrap(), None).unwrap();
        megenginelite_gpu::set_compile_progress(Some(Arc::new(|_, total| panic!("compiling {total} kernels"))));
        assert_eq!(compiled(1).unwrap().gpu().info().arch, "gfx906:sramecc+:xnack-");
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_failure_of_any_call_leaks_nothing_and_is_an_error_unless_a_graph_was_being_recorded() {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join("report");
    let child = |at: u64| {
        let at = at.to_string();
        let (cache, fail) = (("MEGENGINELITE_CACHE_DIR", folder.path()), ("HIP_STANDIN_FAIL_AT", Path::new(&at)));
        in_child(&[cache, fail, ("HIP_STANDIN_REPORT", &report)]).map(|printed| (printed, read_report(&report)))
    };
    // The first fills the cache.
    let Some((_, clean)) = child(u32::MAX.into()).and_then(|_| child(u32::MAX.into())) else {
        let outcome = compiled(2).and_then(|executable| {
            let mut instance = Instance::new(executable.gpu())?;
            (0..3).try_for_each(|_| {
                run(&mut instance, &executable, &[1, 2], &mut Watch::default())
                    .map(|got| assert_eq!(got, expected(&[1, 2])))
            })
        });
        return println!("outcome: {outcome:?}");
    };
    let calls = clean["total_calls"].as_u64().unwrap();
    assert!(calls > 30 && clean["live"].as_object().unwrap().values().all(|count| count == 0), "{clean}");
    let mut survived = Vec::new();
    for at in 1..=calls {
        let (printed, report) = child(at).unwrap();
        assert_eq!((&report["live"], &report["misuses"]), (&clean["live"], &clean["misuses"]), "{report}");
        // Nobody hears of a failure to release, or to make the device current for that.
        let unheard = ["Free", "Destroy", "Unload", "hipGetDevice\"", "Version"];
        let failed = report["failed"].to_string();
        if printed.contains("outcome: Ok") && !unheard.iter().any(|call| failed.contains(call)) {
            survived.push(report["failed"].as_str().unwrap().to_owned());
        }
    }
    // Only a recording can be done without.
    survived.dedup();
    let recording = ["hipStreamCreateWithFlags", "hipStreamBeginCapture", "hipModuleLaunchKernel"];
    assert_eq!(survived, [&recording[..], &["hipStreamEndCapture", "hipGraphInstantiate"]].concat());
}
