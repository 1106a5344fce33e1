// Generated from vendor/hiprtc.h by examples/regenerate.rs. Do not edit.

pub const HIPRTC_SUCCESS: u32 = 0;
pub type hiprtcResult = ::core::ffi::c_int;
#[repr(C)]
#[derive(Debug)]
pub struct _hiprtcProgram {
    _unused: [u8; 0],
}
pub type hiprtcProgram = *mut _hiprtcProgram;

/// Passes the prototypes of [`Hiprtc`] to another macro.
#[doc(hidden)]
#[macro_export]
macro_rules! hiprtc_functions { ($then:path) => { $then! {
/// The functions of `vendor/hiprtc.h`.
#[non_exhaustive]
pub struct Hiprtc;
required {
    pub fn hiprtcGetErrorString(result: hiprtcResult) -> *const ::core::ffi::c_char;
    pub fn hiprtcVersion(major: *mut ::core::ffi::c_int, minor: *mut ::core::ffi::c_int) -> hiprtcResult;
    pub fn hiprtcCreateProgram(
        program: *mut hiprtcProgram,
        source: *const ::core::ffi::c_char,
        name: *const ::core::ffi::c_char,
        header_count: ::core::ffi::c_int,
        headers: *mut *const ::core::ffi::c_char,
        header_names: *mut *const ::core::ffi::c_char,
    ) -> hiprtcResult;
    pub fn hiprtcCompileProgram(
        program: hiprtcProgram,
        option_count: ::core::ffi::c_int,
        options: *mut *const ::core::ffi::c_char,
    ) -> hiprtcResult;
    pub fn hiprtcGetProgramLogSize(program: hiprtcProgram, bytes: *mut usize) -> hiprtcResult;
    pub fn hiprtcGetProgramLog(program: hiprtcProgram, log: *mut ::core::ffi::c_char) -> hiprtcResult;
    pub fn hiprtcGetCodeSize(program: hiprtcProgram, bytes: *mut usize) -> hiprtcResult;
    pub fn hiprtcGetCode(program: hiprtcProgram, code: *mut ::core::ffi::c_char) -> hiprtcResult;
    pub fn hiprtcDestroyProgram(program: *mut hiprtcProgram) -> hiprtcResult;
}
optional {

}
} }; }

hiprtc_functions!(crate::table::function_table);
