// Generated from vendor/nvrtc.h by examples/regenerate.rs. Do not edit.

pub const NVRTC_SUCCESS: u32 = 0;
pub type nvrtcResult = ::core::ffi::c_int;
#[repr(C)]
#[derive(Debug)]
pub struct _nvrtcProgram {
    _unused: [u8; 0],
}
pub type nvrtcProgram = *mut _nvrtcProgram;

/// Passes the prototypes of [`Nvrtc`] to another macro.
#[doc(hidden)]
#[macro_export]
macro_rules! nvrtc_functions { ($then:path) => { $then! {
/// The functions of `vendor/nvrtc.h`.
#[non_exhaustive]
pub struct Nvrtc;
required {
    pub fn nvrtcGetErrorString(result: nvrtcResult) -> *const ::core::ffi::c_char;
    pub fn nvrtcVersion(major: *mut ::core::ffi::c_int, minor: *mut ::core::ffi::c_int) -> nvrtcResult;
    pub fn nvrtcCreateProgram(
        program: *mut nvrtcProgram,
        source: *const ::core::ffi::c_char,
        name: *const ::core::ffi::c_char,
        header_count: ::core::ffi::c_int,
        headers: *mut *const ::core::ffi::c_char,
        header_names: *mut *const ::core::ffi::c_char,
    ) -> nvrtcResult;
    pub fn nvrtcCompileProgram(
        program: nvrtcProgram,
        option_count: ::core::ffi::c_int,
        options: *mut *const ::core::ffi::c_char,
    ) -> nvrtcResult;
    pub fn nvrtcGetProgramLogSize(program: nvrtcProgram, bytes: *mut usize) -> nvrtcResult;
    pub fn nvrtcGetProgramLog(program: nvrtcProgram, log: *mut ::core::ffi::c_char) -> nvrtcResult;
    pub fn nvrtcGetCUBINSize(program: nvrtcProgram, bytes: *mut usize) -> nvrtcResult;
    pub fn nvrtcGetCUBIN(program: nvrtcProgram, code: *mut ::core::ffi::c_char) -> nvrtcResult;
    pub fn nvrtcDestroyProgram(program: *mut nvrtcProgram) -> nvrtcResult;
}
optional {
    #[doc = " Optional: from CUDA 11.2."]
    pub fn nvrtcGetNumSupportedArchs(count: *mut ::core::ffi::c_int) -> nvrtcResult;
    #[doc = " Optional: from CUDA 11.2."]
    pub fn nvrtcGetSupportedArchs(architectures: *mut ::core::ffi::c_int) -> nvrtcResult;
}
} }; }

nvrtc_functions!(crate::table::function_table);
