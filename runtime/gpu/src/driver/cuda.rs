//! The CUDA driver as a [`Driver`].

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use megenginelite_sys::cuda::{self as sys, Cuda};

use super::{
    CAPTURE_INVALIDATED, Driver, Geometry, Handle, Transfer, failure, message, text_of, unavailable, visibility_hints,
};
use crate::tensor_map::{self, Copied, TensorMap};
use crate::{Api, DeviceInfo, Result};

/// Calls a function of the table and turns the status into a `Result`.
macro_rules! call {
    ($cuda:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: out-pointers are to locals, and the caller of the `Driver` method vouches for the rest.
        check($cuda, stringify!($name), unsafe { ($cuda.$name)($($argument),*) })
    };
}

fn check(cuda: &Cuda, call: &str, status: sys::CUresult) -> Result<()> {
    if status as u32 == sys::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = null();
    // SAFETY: the driver leaves `text` null or points it at a static string.
    let text = unsafe {
        (cuda.cuGetErrorString)(status, &mut text);
        message(text)
    };
    Err(failure(call, status, &text, status as u32 == sys::CUDA_ERROR_OUT_OF_MEMORY))
}

fn device_at(cuda: &Cuda, index: usize) -> Result<sys::CUdevice> {
    let mut device = 0;
    call!(cuda, cuDeviceGet(&mut device, index as i32)).map(|()| device)
}

fn attribute(cuda: &Cuda, device: sys::CUdevice, which: u32) -> Result<usize> {
    let mut value = 0;
    call!(cuda, cuDeviceGetAttribute(&mut value, which as i32, device)).map(|()| value as usize)
}

pub(super) fn devices() -> Result<Vec<DeviceInfo>> {
    let cuda = sys::driver().map_err(unavailable)?;
    let mut count = 0;
    let counted = call!(cuda, cuInit(0)).and_then(|()| call!(cuda, cuDeviceGetCount(&mut count)));
    if counted.is_ok() && count > 0 {
        return (0..count as usize).map(|index| describe(cuda, index)).collect();
    }
    let mut parts = vec![format!("the CUDA driver {} finds no GPU", cuda.library().path().display())];
    parts.extend(visibility_hints(&["CUDA_VISIBLE_DEVICES"]));
    parts.extend(counted.err().map(|error| error.to_string()));
    Err(unavailable(parts.join("; ")))
}

fn describe(cuda: &Cuda, index: usize) -> Result<DeviceInfo> {
    let device = device_at(cuda, index)?;
    let (mut name, mut memory_bytes) = ([0; 256], 0);
    call!(cuda, cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device))?;
    call!(cuda, cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
    let major = attribute(cuda, device, sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(cuda, device, sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    Ok(DeviceInfo {
        api: Api::Cuda,
        index,
        name: text_of(&name),
        arch: format!("sm_{major}{minor}"),
        memory_bytes: memory_bytes as u64,
        compute_units: attribute(cuda, device, sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        wave_width: 32,
        // A Jetson has no other GPU to prefer.
        integrated: false,
    })
}

/// 12040 for CUDA 12.4. `None` without a driver.
pub(super) fn driver_version() -> Option<u32> {
    let (cuda, mut version) = (sys::driver().ok()?, 0);
    call!(cuda, cuDriverGetVersion(&mut version)).ok().filter(|()| version > 0).map(|()| version as u32)
}

pub(super) struct CudaDriver {
    cuda: &'static Cuda,
    /// The device's primary context, which other libraries in the process share. It is never released.
    context: Handle,
    /// Whether a kernel may start before its predecessor ends; see `await_inputs` in `platform.h`.
    overlaps_launches: bool,
}

impl CudaDriver {
    pub fn open(index: usize) -> Result<Self> {
        /// From this driver on, graphs keep the overlap.
        const OVERLAP_IN_GRAPHS: i32 = 12_030;
        let cuda: &Cuda = sys::driver().map_err(unavailable)?;
        let device = device_at(cuda, index)?;
        let (mut context, mut version) = (null_mut(), 0);
        call!(cuda, cuDriverGetVersion(&mut version))?;
        call!(cuda, cuDevicePrimaryCtxRetain(&mut context, device))?;
        let major = attribute(cuda, device, sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let overlaps_launches = major >= 9 && version >= OVERLAP_IN_GRAPHS;
        Ok(Self { cuda, context: Handle(context.cast()), overlaps_launches })
    }
}

impl Driver for CudaDriver {
    fn enter(&self) -> Result<i32> {
        call!(self.cuda, cuCtxPushCurrent_v2(self.context.cast())).map(|()| 0)
    }

    fn leave(&self, _previous: i32) {
        let mut popped = null_mut();
        let _ = call!(self.cuda, cuCtxPopCurrent_v2(&mut popped));
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        call!(self.cuda, cuMemAlloc_v2(&mut address, bytes)).map(|()| address)
    }

    unsafe fn free(&self, address: u64) -> Result<()> {
        call!(self.cuda, cuMemFree_v2(address))
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        let mut pointer = null_mut();
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        call!(self.cuda, cuMemHostAlloc(&mut pointer, bytes, flags)).map(|()| pointer.cast())
    }

    unsafe fn free_pinned(&self, pointer: *mut u8) -> Result<()> {
        call!(self.cuda, cuMemFreeHost(pointer.cast()))
    }

    unsafe fn copy(&self, transfer: Transfer, bytes: usize, stream: Handle) -> Result<()> {
        let stream = stream.cast();
        match transfer {
            Transfer::Upload { to, from } => call!(self.cuda, cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, stream)),
            Transfer::Download { to, from } => call!(self.cuda, cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, stream)),
            Transfer::Within { to, from } => call!(self.cuda, cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
        }
    }

    unsafe fn fill(&self, address: u64, value: u8, bytes: usize, stream: Handle) -> Result<()> {
        call!(self.cuda, cuMemsetD8Async(address, value, bytes, stream.cast()))
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = null_mut();
        call!(self.cuda, cuStreamCreate(&mut stream, sys::CU_STREAM_NON_BLOCKING)).map(|()| Handle(stream.cast()))
    }

    unsafe fn synchronize(&self, stream: Handle) -> Result<()> {
        call!(self.cuda, cuStreamSynchronize(stream.cast()))
    }

    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()> {
        call!(self.cuda, cuStreamDestroy_v2(stream.cast()))
    }

    fn create_event(&self) -> Result<Handle> {
        let mut event = null_mut();
        call!(self.cuda, cuEventCreate(&mut event, 0)).map(|()| Handle(event.cast()))
    }

    unsafe fn record(&self, event: Handle, stream: Handle) -> Result<()> {
        call!(self.cuda, cuEventRecord(event.cast(), stream.cast()))
    }

    unsafe fn milliseconds_between(&self, start: Handle, stop: Handle) -> Result<f32> {
        let mut milliseconds = 0.0;
        call!(self.cuda, cuEventElapsedTime(&mut milliseconds, start.cast(), stop.cast())).map(|()| milliseconds)
    }

    unsafe fn destroy_event(&self, event: Handle) -> Result<()> {
        call!(self.cuda, cuEventDestroy_v2(event.cast()))
    }

    unsafe fn load_module(&self, code: &[u8]) -> Result<Handle> {
        let mut module = null_mut();
        call!(self.cuda, cuModuleLoadData(&mut module, code.as_ptr().cast())).map(|()| Handle(module.cast()))
    }

    unsafe fn function(&self, module: Handle, name: &CStr, shared_bytes: u32) -> Result<Handle> {
        let mut function = null_mut();
        call!(self.cuda, cuModuleGetFunction(&mut function, module.cast(), name.as_ptr()))?;
        if shared_bytes > 0 {
            let limit = sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as i32;
            call!(self.cuda, cuFuncSetAttribute(function, limit, shared_bytes as i32))?;
        }
        Ok(Handle(function.cast()))
    }

    unsafe fn unload_module(&self, module: Handle) -> Result<()> {
        call!(self.cuda, cuModuleUnload(module.cast()))
    }

    unsafe fn launch(&self, function: Handle, geometry: Geometry, argument: &[u64], stream: Handle) -> Result<()> {
        let Geometry { grid: [x, y, z], threads, shared_bytes } = geometry;
        let mut arguments = [argument.as_ptr().cast_mut().cast()];
        let (function, stream, arguments) = (function.cast(), stream.cast(), arguments.as_mut_ptr());
        let Some(launch) = self.cuda.cuLaunchKernelEx.filter(|_| self.overlaps_launches) else {
            return call!(
                self.cuda,
                cuLaunchKernel(function, x, y, z, threads, 1, 1, shared_bytes, stream, arguments, null_mut())
            );
        };
        #[repr(align(8))]
        struct Aligned(sys::CUlaunchAttribute);
        let mut overlap = Aligned(sys::CUlaunchAttribute::default());
        overlap.0.id = sys::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION as i32;
        overlap.0.value[0] = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared_bytes,
            hStream: stream,
            attrs: &mut overlap.0,
            numAttrs: 1,
        };
        // SAFETY: `config` and what it points to outlive the call, and the caller vouches for the rest.
        check(self.cuda, "cuLaunchKernelEx", unsafe { launch(&config, function, arguments, null_mut()) })
    }

    fn encode(&self, map: &TensorMap, address: u64) -> Result<[u64; tensor_map::WORDS]> {
        const SWIZZLE: i32 = sys::CU_TENSOR_MAP_SWIZZLE_128B as i32;
        const PROMOTION: i32 = sys::CU_TENSOR_MAP_L2_PROMOTION_L2_128B as i32;
        #[repr(align(64))]
        struct Aligned([u64; tensor_map::WORDS]);
        let Some((tiled, windowed)) = self.cuda.cuTensorMapEncodeTiled.zip(self.cuda.cuTensorMapEncodeIm2col) else {
            return Err(unavailable("this GPU needs a driver for CUDA 12 or later"));
        };
        let dtype = match map.strides[0] {
            1 => sys::CU_TENSOR_MAP_DATA_TYPE_UINT8,
            2 => sys::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            _ => sys::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        } as i32;
        let mut encoded = Aligned(Default::default());
        let (to, rank, from) = (encoded.0.as_mut_ptr().cast(), map.rank, address as *mut _);
        let (sizes, strides) = (map.sizes.as_ptr(), map.strides[1..].as_ptr());
        // SAFETY: the driver writes 128 bytes and reads lists of at most five numbers. It does not follow `from`.
        let status = unsafe {
            match &map.copied {
                Copied::Box { sizes: taken } => tiled(
                    to,
                    dtype,
                    rank,
                    from,
                    sizes,
                    strides,
                    taken.as_ptr(),
                    [1; 5].as_ptr(),
                    0,
                    SWIZZLE,
                    PROMOTION,
                    0,
                ),
                Copied::Windows { lower, upper, steps, channels, pixels } => {
                    let (lower, upper, steps) = (lower.as_ptr(), upper.as_ptr(), steps.as_ptr());
                    windowed(
                        to, dtype, rank, from, sizes, strides, lower, upper, *channels, *pixels, steps, 0, SWIZZLE,
                        PROMOTION, 0,
                    )
                }
            }
        };
        check(self.cuda, "cuTensorMapEncode", status).map(|()| encoded.0)
    }

    unsafe fn begin_capture(&self, stream: Handle) -> Result<bool> {
        call!(self.cuda, cuStreamBeginCapture_v2(stream.cast(), sys::CU_STREAM_CAPTURE_MODE_RELAXED as _))
            .map(|()| true)
    }

    unsafe fn end_capture(&self, stream: Handle) -> Result<Option<Handle>> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: the pointer is to a local, and the caller vouches for the stream.
        match unsafe { (self.cuda.cuStreamEndCapture)(stream.cast(), &mut graph) } {
            CAPTURE_INVALIDATED => return Ok(None),
            status => check(self.cuda, "cuStreamEndCapture", status)?,
        }
        let made = call!(self.cuda, cuGraphInstantiateWithFlags(&mut executable, graph, 0));
        let _ = call!(self.cuda, cuGraphDestroy(graph));
        made.map(|()| Some(Handle(executable.cast())))
    }

    unsafe fn launch_graph(&self, graph: Handle, stream: Handle) -> Result<()> {
        call!(self.cuda, cuGraphLaunch(graph.cast(), stream.cast()))
    }

    unsafe fn destroy_graph(&self, graph: Handle) -> Result<()> {
        call!(self.cuda, cuGraphExecDestroy(graph.cast()))
    }
}
