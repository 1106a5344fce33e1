// Generated from vendor/hip.h by examples/regenerate.rs. Do not edit.

pub const hipSuccess: u32 = 0;
pub const hipErrorOutOfMemory: u32 = 2;
pub const hipErrorNoDevice: u32 = 100;
pub const hipMemcpyHostToDevice: u32 = 1;
pub const hipMemcpyDeviceToHost: u32 = 2;
pub const hipMemcpyDeviceToDevice: u32 = 3;
pub const hipStreamNonBlocking: u32 = 1;
pub const hipStreamCaptureModeRelaxed: u32 = 2;
pub const hipHostMallocPortable: u32 = 1;
pub const hipHostMallocMapped: u32 = 2;
pub type hipError_t = ::core::ffi::c_int;
#[repr(C)]
#[derive(Debug)]
pub struct ihipStream_t {
    _unused: [u8; 0],
}
pub type hipStream_t = *mut ihipStream_t;
#[repr(C)]
#[derive(Debug)]
pub struct ihipEvent_t {
    _unused: [u8; 0],
}
pub type hipEvent_t = *mut ihipEvent_t;
#[repr(C)]
#[derive(Debug)]
pub struct ihipModule_t {
    _unused: [u8; 0],
}
pub type hipModule_t = *mut ihipModule_t;
#[repr(C)]
#[derive(Debug)]
pub struct ihipModuleSymbol_t {
    _unused: [u8; 0],
}
pub type hipFunction_t = *mut ihipModuleSymbol_t;
#[repr(C)]
#[derive(Debug)]
pub struct ihipGraph {
    _unused: [u8; 0],
}
pub type hipGraph_t = *mut ihipGraph;
#[repr(C)]
#[derive(Debug)]
pub struct hipGraphExec {
    _unused: [u8; 0],
}
pub type hipGraphExec_t = *mut hipGraphExec;
#[repr(C)]
#[derive(Debug)]
pub struct hipGraphNode {
    _unused: [u8; 0],
}
pub type hipGraphNode_t = *mut hipGraphNode;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct hipDeviceProp_tR0000 {
    pub name: [::core::ffi::c_char; 256usize],
    pub totalGlobalMem: usize,
    pub sharedMemPerBlock: usize,
    pub regsPerBlock: ::core::ffi::c_int,
    pub warpSize: ::core::ffi::c_int,
    pub unread0: [::core::ffi::c_char; 56usize],
    pub multiProcessorCount: ::core::ffi::c_int,
    pub unread1: [::core::ffi::c_char; 56usize],
    pub gcnArchName: [::core::ffi::c_char; 256usize],
    pub unread2: [::core::ffi::c_char; 140usize],
}
impl Default for hipDeviceProp_tR0000 {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct hipDeviceProp_tR0600 {
    pub name: [::core::ffi::c_char; 256usize],
    pub unread0: [::core::ffi::c_char; 32usize],
    pub totalGlobalMem: usize,
    pub sharedMemPerBlock: usize,
    pub regsPerBlock: ::core::ffi::c_int,
    pub warpSize: ::core::ffi::c_int,
    pub unread1: [::core::ffi::c_char; 76usize],
    pub multiProcessorCount: ::core::ffi::c_int,
    pub unread2: [::core::ffi::c_char; 768usize],
    pub gcnArchName: [::core::ffi::c_char; 256usize],
    pub unread3: [::core::ffi::c_char; 56usize],
}
impl Default for hipDeviceProp_tR0600 {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}

/// Passes the prototypes of [`Hip`] to another macro.
#[doc(hidden)]
#[macro_export]
macro_rules! hip_functions { ($then:path) => { $then! {
/// The functions of `vendor/hip.h`.
#[non_exhaustive]
pub struct Hip;
required {
    pub fn hipGetErrorString(error: hipError_t) -> *const ::core::ffi::c_char;
    pub fn hipGetLastError() -> hipError_t;
    pub fn hipRuntimeGetVersion(version: *mut ::core::ffi::c_int) -> hipError_t;
    pub fn hipGetDeviceCount(count: *mut ::core::ffi::c_int) -> hipError_t;
    pub fn hipGetDevice(device: *mut ::core::ffi::c_int) -> hipError_t;
    pub fn hipSetDevice(device: ::core::ffi::c_int) -> hipError_t;
    pub fn hipGetDeviceProperties(properties: *mut hipDeviceProp_tR0000, device: ::core::ffi::c_int) -> hipError_t;
    pub fn hipMalloc(pointer: *mut *mut ::core::ffi::c_void, bytes: usize) -> hipError_t;
    pub fn hipFree(pointer: *mut ::core::ffi::c_void) -> hipError_t;
    pub fn hipHostMalloc(
        pointer: *mut *mut ::core::ffi::c_void,
        bytes: usize,
        flags: ::core::ffi::c_uint,
    ) -> hipError_t;
    pub fn hipHostFree(pointer: *mut ::core::ffi::c_void) -> hipError_t;
    pub fn hipMemcpyAsync(
        to: *mut ::core::ffi::c_void,
        from: *const ::core::ffi::c_void,
        bytes: usize,
        kind: ::core::ffi::c_int,
        stream: hipStream_t,
    ) -> hipError_t;
    pub fn hipMemsetAsync(
        to: *mut ::core::ffi::c_void,
        value: ::core::ffi::c_int,
        bytes: usize,
        stream: hipStream_t,
    ) -> hipError_t;
    pub fn hipStreamCreateWithFlags(stream: *mut hipStream_t, flags: ::core::ffi::c_uint) -> hipError_t;
    pub fn hipStreamSynchronize(stream: hipStream_t) -> hipError_t;
    pub fn hipStreamDestroy(stream: hipStream_t) -> hipError_t;
    pub fn hipEventCreate(event: *mut hipEvent_t) -> hipError_t;
    pub fn hipEventRecord(event: hipEvent_t, stream: hipStream_t) -> hipError_t;
    pub fn hipEventElapsedTime(milliseconds: *mut f32, start: hipEvent_t, stop: hipEvent_t) -> hipError_t;
    pub fn hipEventDestroy(event: hipEvent_t) -> hipError_t;
    pub fn hipModuleLoadData(module: *mut hipModule_t, image: *const ::core::ffi::c_void) -> hipError_t;
    pub fn hipModuleGetFunction(
        function: *mut hipFunction_t,
        module: hipModule_t,
        name: *const ::core::ffi::c_char,
    ) -> hipError_t;
    pub fn hipModuleUnload(module: hipModule_t) -> hipError_t;
    pub fn hipModuleLaunchKernel(
        function: hipFunction_t,
        grid_x: ::core::ffi::c_uint,
        grid_y: ::core::ffi::c_uint,
        grid_z: ::core::ffi::c_uint,
        block_x: ::core::ffi::c_uint,
        block_y: ::core::ffi::c_uint,
        block_z: ::core::ffi::c_uint,
        shared_bytes: ::core::ffi::c_uint,
        stream: hipStream_t,
        arguments: *mut *mut ::core::ffi::c_void,
        extra: *mut *mut ::core::ffi::c_void,
    ) -> hipError_t;
}
optional {
    #[doc = " Optional: from HIP 6."]
    pub fn hipGetDevicePropertiesR0600(properties: *mut hipDeviceProp_tR0600, device: ::core::ffi::c_int)
    -> hipError_t;
    #[doc = " Optional: graphs."]
    pub fn hipStreamBeginCapture(stream: hipStream_t, mode: ::core::ffi::c_int) -> hipError_t;
    #[doc = " Optional: graphs."]
    pub fn hipStreamEndCapture(stream: hipStream_t, graph: *mut hipGraph_t) -> hipError_t;
    #[doc = " Optional: graphs."]
    pub fn hipGraphInstantiate(
        executable: *mut hipGraphExec_t,
        graph: hipGraph_t,
        failed_node: *mut hipGraphNode_t,
        log: *mut ::core::ffi::c_char,
        log_bytes: usize,
    ) -> hipError_t;
    #[doc = " Optional: graphs."]
    pub fn hipGraphLaunch(executable: hipGraphExec_t, stream: hipStream_t) -> hipError_t;
    #[doc = " Optional: graphs."]
    pub fn hipGraphExecDestroy(executable: hipGraphExec_t) -> hipError_t;
    #[doc = " Optional: graphs."]
    pub fn hipGraphDestroy(graph: hipGraph_t) -> hipError_t;
}
} }; }

hip_functions!(crate::table::function_table);
