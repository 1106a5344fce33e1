//! The HIP runtime as a [`Driver`].

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use megenginelite_graph::ensure;
use megenginelite_sys::hip::{self as sys, Hip};

use super::{
    CAPTURE_INVALIDATED, Driver, Geometry, Handle, Transfer, failure, message, text_of, unavailable, visibility_hints,
};
use crate::{Api, DeviceInfo, Result};

/// Calls a function of the table, or one of its optional ones, and turns the status into a `Result`.
macro_rules! call {
    ($hip:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: out-pointers are to locals, and the caller of the `Driver` method vouches for the rest.
        check($hip, stringify!($name), unsafe { ($hip.$name)($($argument),*) })
    };
    ($hip:expr, $name:ident?($($argument:expr),*)) => {
        match $hip.$name {
            // SAFETY: as above.
            Some(function) => check($hip, stringify!($name), unsafe { function($($argument),*) }),
            None => Err(unavailable(concat!("this HIP runtime lacks ", stringify!($name)))),
        }
    };
}

fn check(hip: &Hip, call: &str, status: sys::hipError_t) -> Result<()> {
    if status as u32 == sys::hipSuccess {
        return Ok(());
    }
    // SAFETY: neither call takes a pointer, and the text is static.
    let text = unsafe {
        // HIP 7 would keep the error for whoever asks next in this thread.
        (hip.hipGetLastError)();
        message((hip.hipGetErrorString)(status))
    };
    Err(failure(call, status, &text, status as u32 == sys::hipErrorOutOfMemory))
}

/// Whether this is HIP 6 or later. DTK reports 6 but is built from an older one, which the missing symbol gives away.
pub(super) fn is_modern(hip: &Hip) -> bool {
    hip.hipGetDevicePropertiesR0600.is_some()
}

pub(super) fn devices() -> Result<Vec<DeviceInfo>> {
    let hip = sys::runtime().map_err(unavailable)?;
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    let status = unsafe { (hip.hipGetDeviceCount)(&mut count) };
    if status as u32 == sys::hipSuccess && count > 0 {
        return (0..count).map(|index| describe(hip, index)).collect();
    }
    let mut hints = visibility_hints(&["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]);
    hints.extend(kernel_driver_hint());
    if status as u32 != sys::hipErrorNoDevice {
        hints.extend(check(hip, "hipGetDeviceCount", status).err().map(|error| error.to_string()));
    }
    let finding = format!("the HIP runtime {} finds no GPU", hip.library().path().display());
    Err(unavailable([vec![finding], hints].concat().join("; ")))
}

fn kernel_driver_hint() -> Option<String> {
    use std::io::ErrorKind::{NotFound, PermissionDenied};
    if !cfg!(target_os = "linux") {
        return None;
    }
    let error = std::fs::OpenOptions::new().read(true).write(true).open("/dev/kfd").err()?;
    Some(match error.kind() {
        NotFound => "/dev/kfd is missing (load the GPU's driver; give a container /dev/kfd and /dev/dri)".into(),
        PermissionDenied => "this user may not open /dev/kfd (join the groups `render` and `video`)".into(),
        _ => format!("/dev/kfd cannot be opened: {error}"),
    })
}

/// Reads the properties alone, as DTK numbers its device attributes differently. The layout follows the symbol that
/// exists, not the version that the library reports.
fn describe(hip: &Hip, index: i32) -> Result<DeviceInfo> {
    macro_rules! read {
        ($layout:ty, $($function:tt)*) => {{
            // Twice the size, in case a vendor's struct has grown.
            let mut room = [<$layout>::default(); 2];
            call!(hip, $($function)*(room.as_mut_ptr(), index))?;
            let [properties, _] = room;
            let arch = text_of(&properties.gcnArchName);
            DeviceInfo {
                api: Api::Hip,
                integrated: properties.is_integrated() || is_part_of_a_ryzen(&arch),
                index: index as usize,
                name: text_of(&properties.name),
                arch,
                memory_bytes: properties.totalGlobalMem as u64,
                compute_units: properties.multiProcessorCount.max(1) as usize,
                wave_width: properties.warpSize as usize,
            }
        }};
    }
    Ok(match hip.hipGetDevicePropertiesR0600 {
        Some(_) => read!(sys::hipDeviceProp_tR0600, hipGetDevicePropertiesR0600?),
        None => read!(sys::hipDeviceProp_tR0000, hipGetDeviceProperties),
    })
}

/// For the runtimes that leave the property `integrated` at 0.
fn is_part_of_a_ryzen(arch: &str) -> bool {
    const CHIPS: [&str; 11] = ["902", "909", "90c", "1033", "1035", "1036", "1103", "1150", "1151", "1152", "1153"];
    arch.split(':').next().and_then(|name| name.strip_prefix("gfx")).is_some_and(|chip| CHIPS.contains(&chip))
}

pub(super) struct HipDriver {
    hip: &'static Hip,
    index: i32,
}

impl HipDriver {
    pub fn open(index: usize) -> Result<Self> {
        Ok(Self { hip: sys::runtime().map_err(unavailable)?, index: index as i32 })
    }
}

impl Driver for HipDriver {
    fn enter(&self) -> Result<i32> {
        let mut previous = 0;
        call!(self.hip, hipGetDevice(&mut previous))?;
        if previous != self.index {
            call!(self.hip, hipSetDevice(self.index))?;
        }
        Ok(previous)
    }

    fn leave(&self, previous: i32) {
        if previous != self.index {
            let _ = call!(self.hip, hipSetDevice(previous));
        }
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut pointer = null_mut();
        call!(self.hip, hipMalloc(&mut pointer, bytes)).map(|()| pointer as u64)
    }

    unsafe fn free(&self, address: u64) -> Result<()> {
        call!(self.hip, hipFree(address as _))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        let mut pointer = null_mut();
        let flags = sys::hipHostMallocPortable | sys::hipHostMallocMapped;
        call!(self.hip, hipHostMalloc(&mut pointer, bytes, flags)).map(|()| pointer.cast())
    }

    unsafe fn free_pinned(&self, pointer: *mut u8) -> Result<()> {
        call!(self.hip, hipHostFree(pointer.cast()))
    }

    unsafe fn copy(&self, transfer: Transfer, bytes: usize, stream: Handle) -> Result<()> {
        let (to, from, kind): (*mut c_void, *const c_void, _) = match transfer {
            Transfer::Upload { to, from } => (to as _, from.cast(), sys::hipMemcpyHostToDevice),
            Transfer::Download { to, from } => (to.cast(), from as _, sys::hipMemcpyDeviceToHost),
            Transfer::Within { to, from } => (to as _, from as _, sys::hipMemcpyDeviceToDevice),
        };
        call!(self.hip, hipMemcpyAsync(to, from, bytes, kind as _, stream.cast()))
    }

    unsafe fn fill(&self, address: u64, value: u8, bytes: usize, stream: Handle) -> Result<()> {
        call!(self.hip, hipMemsetAsync(address as _, value.into(), bytes, stream.cast()))
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = null_mut();
        call!(self.hip, hipStreamCreateWithFlags(&mut stream, sys::hipStreamNonBlocking))
            .map(|()| Handle(stream.cast()))
    }

    unsafe fn synchronize(&self, stream: Handle) -> Result<()> {
        call!(self.hip, hipStreamSynchronize(stream.cast()))
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()> {
        call!(self.hip, hipStreamDestroy(stream.cast()))
    }

    fn create_event(&self) -> Result<Handle> {
        let mut event = null_mut();
        call!(self.hip, hipEventCreate(&mut event)).map(|()| Handle(event.cast()))
    }

    unsafe fn record(&self, event: Handle, stream: Handle) -> Result<()> {
        call!(self.hip, hipEventRecord(event.cast(), stream.cast()))
    }

    unsafe fn milliseconds_between(&self, start: Handle, stop: Handle) -> Result<f32> {
        let mut milliseconds = 0.0;
        call!(self.hip, hipEventElapsedTime(&mut milliseconds, start.cast(), stop.cast())).map(|()| milliseconds)
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<()> {
        call!(self.hip, hipEventDestroy(event.cast()))
    }

    unsafe fn load_module(&self, code: &[u8]) -> Result<Handle> {
        let mut module = null_mut();
        call!(self.hip, hipModuleLoadData(&mut module, code.as_ptr().cast())).map(|()| Handle(module.cast()))
    }

    unsafe fn function(&self, module: Handle, name: &CStr, _shared_bytes: u32) -> Result<Handle> {
        let mut function = null_mut();
        call!(self.hip, hipModuleGetFunction(&mut function, module.cast(), name.as_ptr()))?;
        Ok(Handle(function.cast()))
    }

    unsafe fn unload_module(&self, module: Handle) -> Result<()> {
        call!(self.hip, hipModuleUnload(module.cast()))
    }

    unsafe fn launch(&self, function: Handle, geometry: Geometry, argument: &[u64], stream: Handle) -> Result<()> {
        let Geometry { grid: [x, y, z], threads, .. } = geometry;
        // A dispatch counts threads in 32 bits, and some runtimes let the count wrap.
        ensure!(
            x.checked_mul(threads).is_some(),
            Limit,
            "HIP launches under 2^32 threads, not {x} blocks of {threads}"
        );
        let mut arguments = [argument.as_ptr().cast_mut().cast()];
        let (function, stream, arguments) = (function.cast(), stream.cast(), arguments.as_mut_ptr());
        call!(self.hip, hipModuleLaunchKernel(function, x, y, z, threads, 1, 1, 0, stream, arguments, null_mut()))
    }

    unsafe fn begin_capture(&self, stream: Handle) -> Result<bool> {
        let hip = self.hip;
        // Up to HIP 5.2 a module's kernel runs at once and leaves the graph empty, so that a replay would compute
        // nothing. In 5.4 a graph cannot find such a kernel.
        let complete = is_modern(hip)
            && hip.hipStreamBeginCapture.is_some()
            && hip.hipStreamEndCapture.is_some()
            && hip.hipGraphInstantiate.is_some()
            && hip.hipGraphLaunch.is_some()
            && hip.hipGraphDestroy.is_some()
            && hip.hipGraphExecDestroy.is_some();
        if complete {
            call!(hip, hipStreamBeginCapture?(stream.cast(), sys::hipStreamCaptureModeRelaxed as _))?;
        }
        Ok(complete)
    }

    unsafe fn end_capture(&self, stream: Handle) -> Result<Option<Handle>> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: the pointer is to a local, and the caller vouches for the stream.
        let Some(status) = self.hip.hipStreamEndCapture.map(|end| unsafe { end(stream.cast(), &mut graph) }) else {
            return Ok(None);
        };
        match check(self.hip, "hipStreamEndCapture", status) {
            Err(_) if status == CAPTURE_INVALIDATED => return Ok(None),
            ended => ended?,
        }
        let made = call!(self.hip, hipGraphInstantiate?(&mut executable, graph, null_mut(), null_mut(), 0));
        let _ = call!(self.hip, hipGraphDestroy?(graph));
        made.map(|()| Some(Handle(executable.cast())))
    }

    unsafe fn launch_graph(&self, graph: Handle, stream: Handle) -> Result<()> {
        call!(self.hip, hipGraphLaunch?(graph.cast(), stream.cast()))
    }

    unsafe fn destroy_graph(&self, graph: Handle) -> Result<()> {
        call!(self.hip, hipGraphExecDestroy?(graph.cast()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A table whose every function is `only`.
    fn table_of(only: *const ()) -> Hip {
        const FUNCTIONS: usize = size_of::<Hip>() / size_of::<usize>();
        // SAFETY: the table is only function pointers.
        unsafe { std::mem::transmute::<[*const (); FUNCTIONS], Hip>([only; FUNCTIONS]) }
    }

    #[test]
    fn a_recording_that_other_code_spoiled_is_no_error() {
        extern "C" fn end(stream: sys::hipStream_t, _: *mut sys::hipGraph_t) -> sys::hipError_t {
            stream as _
        }
        extern "C" fn last_error() -> sys::hipError_t {
            0
        }
        extern "C" fn text(_: sys::hipError_t) -> *const std::ffi::c_char {
            c"failed".as_ptr()
        }
        let mut table = table_of(end as _);
        (table.hipGetLastError, table.hipGetErrorString) = (last_error, text);
        let driver = HipDriver { hip: Box::leak(Box::new(table)), index: 0 };
        // SAFETY: `end` only gives the stream back as its status.
        let ended = |status: usize| unsafe { driver.end_capture(Handle(status as _)) };
        assert!(matches!(ended(901), Ok(None)));
        assert!(ended(900).is_err());
    }

    #[test]
    fn a_launch_of_too_many_threads_does_not_reach_the_runtime() {
        extern "C" fn launch() -> sys::hipError_t {
            0
        }
        let driver = HipDriver { hip: Box::leak(Box::new(table_of(launch as _))), index: 0 };
        let geometry = |blocks| Geometry { grid: [blocks, 1, 1], threads: 256, shared_bytes: 0 };
        // SAFETY: `launch` uses none of its arguments.
        let launched = |blocks| unsafe { driver.launch(Handle(null_mut()), geometry(blocks), &[], Handle(null_mut())) };
        assert!(launched((1 << 24) - 1).is_ok());
        assert_eq!(launched(1 << 24).unwrap_err().kind(), crate::ErrorKind::Limit);
    }

    #[test]
    fn launches_are_recorded_only_from_hip_6_on() {
        extern "C" fn begin(_: sys::hipStream_t, _: i32) -> sys::hipError_t {
            0
        }
        let modern = table_of(begin as _);
        let mut older = modern;
        older.hipGetDevicePropertiesR0600 = None;
        for (table, records) in [(modern, true), (older, false)] {
            let driver = HipDriver { hip: Box::leak(Box::new(table)), index: 0 };
            // SAFETY: `begin` does not use the stream.
            assert_eq!(unsafe { driver.begin_capture(Handle(null_mut())) }.unwrap(), records);
        }
    }
}
