// Generated from vendor/miopen.h by examples/regenerate.rs. Do not edit.

pub const miopenStatusSuccess: u32 = 0;
pub const miopenHalf: u32 = 0;
pub const miopenFloat: u32 = 1;
pub const miopenBFloat16: u32 = 5;
pub const miopenConvolution: u32 = 0;
pub const MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC: u32 = 1;
pub type miopenStatus_t = ::core::ffi::c_int;
#[repr(C)]
#[derive(Debug)]
pub struct miopenHandle {
    _unused: [u8; 0],
}
pub type miopenHandle_t = *mut miopenHandle;
#[repr(C)]
#[derive(Debug)]
pub struct miopenTensorDescriptor {
    _unused: [u8; 0],
}
pub type miopenTensorDescriptor_t = *mut miopenTensorDescriptor;
#[repr(C)]
#[derive(Debug)]
pub struct miopenConvolutionDescriptor {
    _unused: [u8; 0],
}
pub type miopenConvolutionDescriptor_t = *mut miopenConvolutionDescriptor;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct miopenConvAlgoPerf_t {
    pub fwd_algo: ::core::ffi::c_int,
    pub time: f32,
    pub memory: usize,
}

/// Passes the prototypes of [`Miopen`] to another macro.
#[doc(hidden)]
#[macro_export]
macro_rules! miopen_functions { ($then:path) => { $then! {
/// The functions of `vendor/miopen.h`.
#[non_exhaustive]
pub struct Miopen;
required {
    pub fn miopenCreateWithStream(handle: *mut miopenHandle_t, stream: *mut ::core::ffi::c_void) -> miopenStatus_t;
    pub fn miopenSetStream(handle: miopenHandle_t, stream: *mut ::core::ffi::c_void) -> miopenStatus_t;
    pub fn miopenDestroy(handle: miopenHandle_t) -> miopenStatus_t;
    pub fn miopenCreateTensorDescriptor(tensor: *mut miopenTensorDescriptor_t) -> miopenStatus_t;
    pub fn miopenSetTensorDescriptor(
        tensor: miopenTensorDescriptor_t,
        dtype: ::core::ffi::c_int,
        rank: ::core::ffi::c_int,
        sizes: *const ::core::ffi::c_int,
        strides: *const ::core::ffi::c_int,
    ) -> miopenStatus_t;
    pub fn miopenDestroyTensorDescriptor(tensor: miopenTensorDescriptor_t) -> miopenStatus_t;
    pub fn miopenCreateConvolutionDescriptor(convolution: *mut miopenConvolutionDescriptor_t) -> miopenStatus_t;
    pub fn miopenInitConvolutionDescriptor(
        convolution: miopenConvolutionDescriptor_t,
        mode: ::core::ffi::c_int,
        pad_h: ::core::ffi::c_int,
        pad_w: ::core::ffi::c_int,
        stride_h: ::core::ffi::c_int,
        stride_w: ::core::ffi::c_int,
        dilation_h: ::core::ffi::c_int,
        dilation_w: ::core::ffi::c_int,
    ) -> miopenStatus_t;
    pub fn miopenSetConvolutionGroupCount(
        convolution: miopenConvolutionDescriptor_t,
        groups: ::core::ffi::c_int,
    ) -> miopenStatus_t;
    pub fn miopenDestroyConvolutionDescriptor(convolution: miopenConvolutionDescriptor_t) -> miopenStatus_t;
    pub fn miopenConvolutionForwardGetWorkSpaceSize(
        handle: miopenHandle_t,
        w_tensor: miopenTensorDescriptor_t,
        x_tensor: miopenTensorDescriptor_t,
        convolution: miopenConvolutionDescriptor_t,
        y_tensor: miopenTensorDescriptor_t,
        bytes: *mut usize,
    ) -> miopenStatus_t;
    pub fn miopenFindConvolutionForwardAlgorithm(
        handle: miopenHandle_t,
        x_tensor: miopenTensorDescriptor_t,
        x: *const ::core::ffi::c_void,
        w_tensor: miopenTensorDescriptor_t,
        w: *const ::core::ffi::c_void,
        convolution: miopenConvolutionDescriptor_t,
        y_tensor: miopenTensorDescriptor_t,
        y: *mut ::core::ffi::c_void,
        wanted: ::core::ffi::c_int,
        found: *mut ::core::ffi::c_int,
        results: *mut miopenConvAlgoPerf_t,
        workspace: *mut ::core::ffi::c_void,
        workspace_bytes: usize,
        exhaustive: bool,
    ) -> miopenStatus_t;
    pub fn miopenConvolutionForward(
        handle: miopenHandle_t,
        alpha: *const ::core::ffi::c_void,
        x_tensor: miopenTensorDescriptor_t,
        x: *const ::core::ffi::c_void,
        w_tensor: miopenTensorDescriptor_t,
        w: *const ::core::ffi::c_void,
        convolution: miopenConvolutionDescriptor_t,
        algorithm: ::core::ffi::c_int,
        beta: *const ::core::ffi::c_void,
        y_tensor: miopenTensorDescriptor_t,
        y: *mut ::core::ffi::c_void,
        workspace: *mut ::core::ffi::c_void,
        workspace_bytes: usize,
    ) -> miopenStatus_t;
}
optional {
    #[doc = " Optional: old releases lack it."]
    pub fn miopenSetConvolutionAttribute(
        convolution: miopenConvolutionDescriptor_t,
        attribute: ::core::ffi::c_int,
        value: ::core::ffi::c_int,
    ) -> miopenStatus_t;
}
} }; }

miopen_functions!(crate::table::function_table);
