// Generated from vendor/cuda.h by examples/regenerate.rs. Do not edit.

pub const CUDA_SUCCESS: u32 = 0;
pub const CUDA_ERROR_OUT_OF_MEMORY: u32 = 2;
pub const CUDA_ERROR_NO_DEVICE: u32 = 100;
pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;
pub const CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
pub const CU_STREAM_NON_BLOCKING: u32 = 1;
pub const CU_STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
pub const CU_MEMHOSTALLOC_PORTABLE: u32 = 1;
pub const CU_MEMHOSTALLOC_DEVICEMAP: u32 = 2;
pub const CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
pub const CU_TENSOR_MAP_DATA_TYPE_UINT8: u32 = 0;
pub const CU_TENSOR_MAP_DATA_TYPE_UINT16: u32 = 1;
pub const CU_TENSOR_MAP_DATA_TYPE_TFLOAT32: u32 = 11;
pub const CU_TENSOR_MAP_SWIZZLE_128B: u32 = 3;
pub const CU_TENSOR_MAP_L2_PROMOTION_L2_128B: u32 = 2;
pub type CUresult = ::core::ffi::c_int;
pub type CUdevice = ::core::ffi::c_int;
pub type CUdeviceptr = ::core::ffi::c_ulonglong;
#[repr(C)]
#[derive(Debug)]
pub struct CUctx_st {
    _unused: [u8; 0],
}
pub type CUcontext = *mut CUctx_st;
#[repr(C)]
#[derive(Debug)]
pub struct CUstream_st {
    _unused: [u8; 0],
}
pub type CUstream = *mut CUstream_st;
#[repr(C)]
#[derive(Debug)]
pub struct CUevent_st {
    _unused: [u8; 0],
}
pub type CUevent = *mut CUevent_st;
#[repr(C)]
#[derive(Debug)]
pub struct CUmod_st {
    _unused: [u8; 0],
}
pub type CUmodule = *mut CUmod_st;
#[repr(C)]
#[derive(Debug)]
pub struct CUfunc_st {
    _unused: [u8; 0],
}
pub type CUfunction = *mut CUfunc_st;
#[repr(C)]
#[derive(Debug)]
pub struct CUgraph_st {
    _unused: [u8; 0],
}
pub type CUgraph = *mut CUgraph_st;
#[repr(C)]
#[derive(Debug)]
pub struct CUgraphExec_st {
    _unused: [u8; 0],
}
pub type CUgraphExec = *mut CUgraphExec_st;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct CUlaunchAttribute {
    pub id: ::core::ffi::c_int,
    pub padding: ::core::ffi::c_int,
    pub value: [::core::ffi::c_int; 16usize],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUlaunchConfig {
    pub gridDimX: ::core::ffi::c_uint,
    pub gridDimY: ::core::ffi::c_uint,
    pub gridDimZ: ::core::ffi::c_uint,
    pub blockDimX: ::core::ffi::c_uint,
    pub blockDimY: ::core::ffi::c_uint,
    pub blockDimZ: ::core::ffi::c_uint,
    pub sharedMemBytes: ::core::ffi::c_uint,
    pub hStream: CUstream,
    pub attrs: *mut CUlaunchAttribute,
    pub numAttrs: ::core::ffi::c_uint,
}
impl Default for CUlaunchConfig {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}

/// Passes the prototypes of [`Cuda`] to another macro.
#[doc(hidden)]
#[macro_export]
macro_rules! cuda_functions { ($then:path) => { $then! {
/// The functions of `vendor/cuda.h`.
#[non_exhaustive]
pub struct Cuda;
required {
    pub fn cuInit(flags: ::core::ffi::c_uint) -> CUresult;
    pub fn cuGetErrorString(error: CUresult, text: *mut *const ::core::ffi::c_char) -> CUresult;
    pub fn cuDriverGetVersion(version: *mut ::core::ffi::c_int) -> CUresult;
    pub fn cuDeviceGetCount(count: *mut ::core::ffi::c_int) -> CUresult;
    pub fn cuDeviceGet(device: *mut CUdevice, ordinal: ::core::ffi::c_int) -> CUresult;
    pub fn cuDeviceGetName(name: *mut ::core::ffi::c_char, bytes: ::core::ffi::c_int, device: CUdevice) -> CUresult;
    pub fn cuDeviceGetAttribute(
        value: *mut ::core::ffi::c_int,
        attribute: ::core::ffi::c_int,
        device: CUdevice,
    ) -> CUresult;
    pub fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) -> CUresult;
    pub fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) -> CUresult;
    pub fn cuCtxPushCurrent_v2(context: CUcontext) -> CUresult;
    pub fn cuCtxPopCurrent_v2(context: *mut CUcontext) -> CUresult;
    pub fn cuMemAlloc_v2(pointer: *mut CUdeviceptr, bytes: usize) -> CUresult;
    pub fn cuMemFree_v2(pointer: CUdeviceptr) -> CUresult;
    pub fn cuMemHostAlloc(pointer: *mut *mut ::core::ffi::c_void, bytes: usize, flags: ::core::ffi::c_uint)
    -> CUresult;
    pub fn cuMemFreeHost(pointer: *mut ::core::ffi::c_void) -> CUresult;
    pub fn cuMemcpyHtoDAsync_v2(
        to: CUdeviceptr,
        from: *const ::core::ffi::c_void,
        bytes: usize,
        stream: CUstream,
    ) -> CUresult;
    pub fn cuMemcpyDtoHAsync_v2(
        to: *mut ::core::ffi::c_void,
        from: CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> CUresult;
    pub fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream) -> CUresult;
    pub fn cuMemsetD8Async(to: CUdeviceptr, value: ::core::ffi::c_uchar, bytes: usize, stream: CUstream) -> CUresult;
    pub fn cuStreamCreate(stream: *mut CUstream, flags: ::core::ffi::c_uint) -> CUresult;
    pub fn cuStreamSynchronize(stream: CUstream) -> CUresult;
    pub fn cuStreamDestroy_v2(stream: CUstream) -> CUresult;
    pub fn cuEventCreate(event: *mut CUevent, flags: ::core::ffi::c_uint) -> CUresult;
    pub fn cuEventRecord(event: CUevent, stream: CUstream) -> CUresult;
    pub fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, stop: CUevent) -> CUresult;
    pub fn cuEventDestroy_v2(event: CUevent) -> CUresult;
    pub fn cuModuleLoadData(module: *mut CUmodule, image: *const ::core::ffi::c_void) -> CUresult;
    pub fn cuModuleGetFunction(
        function: *mut CUfunction,
        module: CUmodule,
        name: *const ::core::ffi::c_char,
    ) -> CUresult;
    pub fn cuModuleUnload(module: CUmodule) -> CUresult;
    pub fn cuFuncSetAttribute(
        function: CUfunction,
        attribute: ::core::ffi::c_int,
        value: ::core::ffi::c_int,
    ) -> CUresult;
    pub fn cuLaunchKernel(
        function: CUfunction,
        grid_x: ::core::ffi::c_uint,
        grid_y: ::core::ffi::c_uint,
        grid_z: ::core::ffi::c_uint,
        block_x: ::core::ffi::c_uint,
        block_y: ::core::ffi::c_uint,
        block_z: ::core::ffi::c_uint,
        shared_bytes: ::core::ffi::c_uint,
        stream: CUstream,
        arguments: *mut *mut ::core::ffi::c_void,
        extra: *mut *mut ::core::ffi::c_void,
    ) -> CUresult;
    pub fn cuStreamBeginCapture_v2(stream: CUstream, mode: ::core::ffi::c_int) -> CUresult;
    pub fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph) -> CUresult;
    pub fn cuGraphInstantiateWithFlags(
        executable: *mut CUgraphExec,
        graph: CUgraph,
        flags: ::core::ffi::c_ulonglong,
    ) -> CUresult;
    pub fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream) -> CUresult;
    pub fn cuGraphExecDestroy(executable: CUgraphExec) -> CUresult;
    pub fn cuGraphDestroy(graph: CUgraph) -> CUresult;
}
optional {
    #[doc = " Optional: from CUDA 11.8. Lets a kernel start while the one before it finishes."]
    pub fn cuLaunchKernelEx(
        config: *const CUlaunchConfig,
        function: CUfunction,
        arguments: *mut *mut ::core::ffi::c_void,
        extra: *mut *mut ::core::ffi::c_void,
    ) -> CUresult;
    #[doc = " Optional: from CUDA 12.0. Describes a tensor to the bulk copy engine, in 128 bytes that are aligned to 64."]
    pub fn cuTensorMapEncodeTiled(
        map: *mut ::core::ffi::c_void,
        dtype: ::core::ffi::c_int,
        rank: ::core::ffi::c_uint,
        address: *mut ::core::ffi::c_void,
        sizes: *const ::core::ffi::c_ulonglong,
        strides: *const ::core::ffi::c_ulonglong,
        box_: *const ::core::ffi::c_uint,
        steps: *const ::core::ffi::c_uint,
        interleave: ::core::ffi::c_int,
        swizzle: ::core::ffi::c_int,
        promotion: ::core::ffi::c_int,
        fill: ::core::ffi::c_int,
    ) -> CUresult;
    #[doc = " Optional: from CUDA 12.0. The same, for copies of one tap of successive windows."]
    pub fn cuTensorMapEncodeIm2col(
        map: *mut ::core::ffi::c_void,
        dtype: ::core::ffi::c_int,
        rank: ::core::ffi::c_uint,
        address: *mut ::core::ffi::c_void,
        sizes: *const ::core::ffi::c_ulonglong,
        strides: *const ::core::ffi::c_ulonglong,
        lower_corner: *const ::core::ffi::c_int,
        upper_corner: *const ::core::ffi::c_int,
        channels: ::core::ffi::c_uint,
        pixels: ::core::ffi::c_uint,
        steps: *const ::core::ffi::c_uint,
        interleave: ::core::ffi::c_int,
        swizzle: ::core::ffi::c_int,
        promotion: ::core::ffi::c_int,
        fill: ::core::ffi::c_int,
    ) -> CUresult;
}
} }; }

cuda_functions!(crate::table::function_table);
