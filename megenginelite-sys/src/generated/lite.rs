// Generated from vendor/lite-c/ext_c.h by examples/regenerate.rs. Do not edit.

pub const LAYOUT_MAX_DIM: u32 = 7;
pub const DEBUG: LiteLogLevel = 0;
pub const INFO: LiteLogLevel = 1;
pub const WARN: LiteLogLevel = 2;
pub const ERROR: LiteLogLevel = 3;
#[doc = " The least severe message that is printed."]
pub type LiteLogLevel = ::core::ffi::c_uint;
pub const OK: ErrorCode = 0;
pub const LITE_INTERNAL_ERROR: ErrorCode = 1;
pub const LITE_UNKNOWN_ERROR: ErrorCode = 2;
#[doc = " Every failure is LITE_INTERNAL_ERROR; LITE_ext_get_last_error_kind tells them apart."]
pub type ErrorCode = ::core::ffi::c_uint;
pub const LITE_DEFAULT: LiteBackend = 0;
pub type LiteBackend = ::core::ffi::c_uint;
pub const LITE_CPU: LiteDeviceType = 0;
pub const LITE_CUDA: LiteDeviceType = 1;
pub const LITE_ATLAS: LiteDeviceType = 3;
pub const LITE_NPU: LiteDeviceType = 4;
pub const LITE_CAMBRICON: LiteDeviceType = 5;
#[doc = " Left to the model, or to the first operand."]
pub const LITE_DEVICE_DEFAULT: LiteDeviceType = 7;
#[doc = " Not a device: lets the type hold the values of lite-c/ext_c.h in C++."]
pub const LITE_DEVICE_TYPE_RANGE: LiteDeviceType = 2147483647;
pub type LiteDeviceType = ::core::ffi::c_uint;
pub const LITE_FLOAT: LiteDataType = 0;
pub const LITE_HALF: LiteDataType = 1;
pub const LITE_INT: LiteDataType = 2;
pub const LITE_INT16: LiteDataType = 3;
pub const LITE_INT8: LiteDataType = 4;
pub const LITE_UINT8: LiteDataType = 5;
pub const LITE_UINT: LiteDataType = 6;
pub const LITE_UINT16: LiteDataType = 7;
pub const LITE_INT64: LiteDataType = 8;
#[doc = " Not a type: lets the type hold the values of lite-c/ext_c.h in C++."]
pub const LITE_DATA_TYPE_RANGE: LiteDataType = 2147483647;
pub type LiteDataType = ::core::ffi::c_uint;
pub const LITE_IO: LiteTensorPhase = 0;
pub const LITE_INPUT: LiteTensorPhase = 1;
pub const LITE_OUTPUT: LiteTensorPhase = 2;
#[doc = " Where a name is looked up. LITE_IO tries the inputs, then the outputs."]
pub type LiteTensorPhase = ::core::ffi::c_uint;
pub const LITE_IO_VALUE: LiteIOType = 0;
pub const LITE_IO_SHAPE: LiteIOType = 1;
#[doc = " With LITE_IO_SHAPE only a tensor's layout is meaningful."]
pub type LiteIOType = ::core::ffi::c_uint;
pub const LITE_ALGO_HEURISTIC: LiteAlgoSelectStrategy = 1;
pub const LITE_ALGO_PROFILE: LiteAlgoSelectStrategy = 2;
pub const LITE_ALGO_REPRODUCIBLE: LiteAlgoSelectStrategy = 4;
pub const LITE_ALGO_OPTIMIZED: LiteAlgoSelectStrategy = 8;
#[doc = " Bits that say how kernels are chosen."]
pub type LiteAlgoSelectStrategy = ::core::ffi::c_uint;
#[doc = " A shape and an element type. An ndim of 0 means that there is no layout yet."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteLayout {
    pub shapes: [usize; 7usize],
    pub ndim: usize,
    pub data_type: LiteDataType,
}
impl Default for LiteLayout {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[doc = " With is_pinned_host, the memory is on the host and locked for quick copies to the device."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteTensorDesc {
    pub is_pinned_host: ::core::ffi::c_int,
    pub layout: LiteLayout,
    pub device_type: LiteDeviceType,
    pub device_id: ::core::ffi::c_int,
}
impl Default for LiteTensorDesc {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type LiteTensor = *mut ::core::ffi::c_void;
#[doc = " Tuning for MegEngine's own runtime. docs/migrating.md says which of these act here."]
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct LiteOptions {
    pub weight_preprocess: ::core::ffi::c_int,
    pub fuse_preprocess: ::core::ffi::c_int,
    pub fake_next_exec: ::core::ffi::c_int,
    pub var_sanity_check_first_run: ::core::ffi::c_int,
    pub const_shape: ::core::ffi::c_int,
    pub force_dynamic_alloc: ::core::ffi::c_int,
    pub force_output_dynamic_alloc: ::core::ffi::c_int,
    pub force_output_use_user_specified_memory: ::core::ffi::c_int,
    pub no_profiling_on_shape_change: ::core::ffi::c_int,
    pub jit_level: ::core::ffi::c_int,
    pub comp_node_seq_record_level: ::core::ffi::c_int,
    pub graph_opt_level: ::core::ffi::c_int,
    pub async_exec_level: ::core::ffi::c_int,
    pub enable_nchw44: ::core::ffi::c_int,
    pub enable_nchw44_dot: ::core::ffi::c_int,
    pub enable_nchw88: ::core::ffi::c_int,
    pub enable_nhwcd4: ::core::ffi::c_int,
    pub enable_nchw4: ::core::ffi::c_int,
    pub enable_nchw32: ::core::ffi::c_int,
    pub enable_nchw64: ::core::ffi::c_int,
}
#[doc = " Start from *default_config(). Lite 1.10 and older lack the last two fields, and 1.11.0 the last."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteConfig {
    #[doc = " The weights were dumped with Lite's compression."]
    pub has_compression: ::core::ffi::c_int,
    pub device_id: ::core::ffi::c_int,
    pub device_type: LiteDeviceType,
    pub backend: LiteBackend,
    #[doc = " The cipher of an encrypted file that has no header; null or empty for none."]
    pub bare_model_cryption_name: *const ::core::ffi::c_char,
    pub options: LiteOptions,
    pub auto_optimize_inference: ::core::ffi::c_int,
    #[doc = " An input that is given one batch item at a time, by LITE_get_discrete_tensor."]
    pub discrete_input_name: *const ::core::ffi::c_char,
}
impl Default for LiteConfig {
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
#[derive(Debug, Default, Copy, Clone)]
pub struct LiteExtraConfig {
    #[doc = " Ignore the settings that are packed with the model."]
    pub disable_configure_by_model_info: ::core::ffi::c_int,
}
#[doc = " One input or output."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteIO {
    pub name: *const ::core::ffi::c_char,
    #[doc = " 0 keeps the tensor in the memory of the network's device."]
    pub is_host: ::core::ffi::c_int,
    pub io_type: LiteIOType,
    #[doc = " For an input, a layout to start with in place of the model's."]
    pub config_layout: LiteLayout,
}
impl Default for LiteIO {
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
pub struct LiteNetworkIO {
    pub inputs: *mut LiteIO,
    pub outputs: *mut LiteIO,
    pub input_size: usize,
    pub output_size: usize,
}
impl Default for LiteNetworkIO {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type LiteNetwork = *mut ::core::ffi::c_void;
pub type LiteAllocate = ::core::option::Option<
    unsafe extern "C" fn(
        device_type: LiteDeviceType,
        device_id: ::core::ffi::c_int,
        bytes: usize,
        align: usize,
    ) -> *mut ::core::ffi::c_void,
>;
pub type LiteFree = ::core::option::Option<
    unsafe extern "C" fn(device_type: LiteDeviceType, device_id: ::core::ffi::c_int, memory: *mut ::core::ffi::c_void),
>;
pub type LiteThreadAffinityCallback =
    ::core::option::Option<unsafe extern "C" fn(thread_id: ::core::ffi::c_int) -> ::core::ffi::c_int>;
pub type LiteAsyncCallback = ::core::option::Option<unsafe extern "C" fn() -> ::core::ffi::c_int>;
pub type LiteAsyncCallbackWithData =
    ::core::option::Option<unsafe extern "C" fn(user_data: *mut ::core::ffi::c_void) -> ::core::ffi::c_int>;
pub type LiteStartCallback = ::core::option::Option<
    unsafe extern "C" fn(inputs: *const LiteIO, tensors: *const LiteTensor, count: usize) -> ::core::ffi::c_int,
>;
pub type LiteStartCallbackWithData = ::core::option::Option<
    unsafe extern "C" fn(
        inputs: *const LiteIO,
        tensors: *const LiteTensor,
        count: usize,
        user_data: *mut ::core::ffi::c_void,
    ) -> ::core::ffi::c_int,
>;
pub type LiteFinishCallback = ::core::option::Option<
    unsafe extern "C" fn(outputs: *const LiteIO, tensors: *const LiteTensor, count: usize) -> ::core::ffi::c_int,
>;
pub type LiteFinishCallbackWithData = ::core::option::Option<
    unsafe extern "C" fn(
        outputs: *const LiteIO,
        tensors: *const LiteTensor,
        count: usize,
        user_data: *mut ::core::ffi::c_void,
    ) -> ::core::ffi::c_int,
>;
#[doc = " Called twice: with a null output for the size of the plain text, then to write it. Returns that size."]
pub type LiteDecryptionFunc = ::core::option::Option<
    unsafe extern "C" fn(
        input: *const ::core::ffi::c_void,
        input_bytes: usize,
        key: *const u8,
        key_bytes: usize,
        output: *const ::core::ffi::c_void,
    ) -> usize,
>;
#[doc = " Turns the settings that are packed with a model into a configuration. Returns 0 if they are not valid."]
pub type LiteParseInfoFunc = ::core::option::Option<
    unsafe extern "C" fn(
        info: *const ::core::ffi::c_void,
        info_bytes: usize,
        model_name: *const ::core::ffi::c_char,
        config: *mut LiteConfig,
        io: *mut LiteNetworkIO,
        device_id: *mut ::core::ffi::c_int,
        threads: *mut usize,
        is_cpu_inplace_mode: *mut ::core::ffi::c_int,
        use_tensorrt: *mut ::core::ffi::c_int,
    ) -> ::core::ffi::c_int,
>;
#[doc = " An AMD GPU or a Hygon DCU."]
pub const LITE_EXT_HIP: LiteExtDeviceType = 100;
#[doc = " HIP, else CUDA, else the CPU. After loading, LITE_get_device_type says which."]
pub const LITE_EXT_AUTO: LiteExtDeviceType = 101;
#[doc = " More values of LiteDeviceType."]
pub type LiteExtDeviceType = ::core::ffi::c_uint;
pub const LITE_EXT_BFLOAT16: LiteExtDataType = 100;
pub const LITE_EXT_BOOL: LiteExtDataType = 101;
pub const LITE_EXT_DOUBLE: LiteExtDataType = 102;
pub const LITE_EXT_UINT64: LiteExtDataType = 103;
#[doc = " More values of LiteDataType. A bool is one byte, 0 or 1."]
pub type LiteExtDataType = ::core::ffi::c_uint;
pub const LITE_EXT_ERROR_NONE: LiteExtErrorKind = 0;
pub const LITE_EXT_ERROR_INVALID_MODEL: LiteExtErrorKind = 1;
pub const LITE_EXT_ERROR_UNSUPPORTED: LiteExtErrorKind = 2;
pub const LITE_EXT_ERROR_INVALID_ARGUMENT: LiteExtErrorKind = 3;
pub const LITE_EXT_ERROR_IO: LiteExtErrorKind = 4;
pub const LITE_EXT_ERROR_DEVICE: LiteExtErrorKind = 5;
pub const LITE_EXT_ERROR_OUT_OF_MEMORY: LiteExtErrorKind = 6;
pub const LITE_EXT_ERROR_LIMIT: LiteExtErrorKind = 7;
pub const LITE_EXT_ERROR_CANCELLED: LiteExtErrorKind = 8;
pub const LITE_EXT_ERROR_INTERNAL: LiteExtErrorKind = 9;
pub type LiteExtErrorKind = ::core::ffi::c_uint;
#[doc = " LITE_FLOAT, LITE_HALF or LITE_EXT_BFLOAT16: the type that floating-point operators compute in."]
pub const LITE_EXT_OPTION_PRECISION: LiteExtOption = 0;
#[doc = " 0 refuses a model that would run an operator on the CPU in place of its GPU."]
pub const LITE_EXT_OPTION_CPU_FALLBACK: LiteExtOption = 1;
#[doc = " 0 refuses a model that would run an operator on the CPU in place of its GPU."]
pub const LITE_EXT_OPTION_MAX_MEMORY: LiteExtOption = 2;
#[doc = " 0 refuses a model that would run an operator on the CPU in place of its GPU."]
pub const LITE_EXT_OPTION_MAX_NODES: LiteExtOption = 3;
#[doc = " 0 refuses a model that would run an operator on the CPU in place of its GPU."]
pub const LITE_EXT_OPTION_MAX_RANK: LiteExtOption = 4;
#[doc = " 0 refuses a model that would run an operator on the CPU in place of its GPU."]
pub const LITE_EXT_OPTION_MAX_NESTING: LiteExtOption = 5;
#[doc = " 0 refuses a model that would run an operator on the CPU in place of its GPU."]
pub const LITE_EXT_OPTION_MAX_LOOP_TRIPS: LiteExtOption = 6;
#[doc = " About how many bytes the plans for recent shapes may take, apart from the weights."]
pub const LITE_EXT_OPTION_PLAN_CACHE_BYTES: LiteExtOption = 7;
#[doc = " 1 turns off the faster methods by which a huge or infinite value can touch results that do not depend on it."]
pub const LITE_EXT_OPTION_LOCAL_ERRORS: LiteExtOption = 8;
#[doc = " The most positions that a cache in the state may hold. A run that would add more fails."]
pub const LITE_EXT_OPTION_STATE_CAPACITY: LiteExtOption = 9;
#[doc = " 1 lets a GPU's products of f32 keep only 10 bits of each operand's mantissa, where that is faster."]
pub const LITE_EXT_OPTION_TF32: LiteExtOption = 10;
pub type LiteExtOption = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteExtDevice {
    pub device_type: LiteDeviceType,
    pub device_id: ::core::ffi::c_int,
    pub name: *const ::core::ffi::c_char,
    #[doc = " The target that kernels are built for, such as gfx906."]
    pub arch: *const ::core::ffi::c_char,
}
impl Default for LiteExtDevice {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[doc = " Contiguous elements of any rank, 0 included."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteExtBuffer {
    pub data: *mut ::core::ffi::c_void,
    pub shape: *const usize,
    pub ndim: usize,
    pub data_type: LiteDataType,
    pub device_type: LiteDeviceType,
    pub device_id: ::core::ffi::c_int,
    pub is_pinned_host: ::core::ffi::c_int,
}
impl Default for LiteExtBuffer {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[doc = " A dimension that the model leaves open has a size of -1, and may have a name."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteExtDim {
    pub size: i64,
    pub name: *const ::core::ffi::c_char,
}
impl Default for LiteExtDim {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[doc = " The shapes that an input may have: on each axis, any length from least to most, both included."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteExtRange {
    pub name: *const ::core::ffi::c_char,
    pub least: *const usize,
    pub most: *const usize,
    pub ndim: usize,
}
impl Default for LiteExtRange {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[doc = " An input or output as the model declares it. The network owns all that it points to."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteExtIO {
    pub name: *const ::core::ffi::c_char,
    pub tensor: LiteTensor,
    pub dims: *const LiteExtDim,
    #[doc = " -1 if the rank is not known."]
    pub ndim: ::core::ffi::c_int,
    #[doc = " -1 if it is not known, else a LiteDataType."]
    pub data_type: ::core::ffi::c_int,
}
impl Default for LiteExtIO {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[doc = " A key and its value, in UTF-8. The value ends with a NUL, which value_size leaves out, and may hold others."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteExtProperty {
    pub key: *const ::core::ffi::c_char,
    pub value: *const ::core::ffi::c_char,
    pub value_size: usize,
}
impl Default for LiteExtProperty {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[doc = " What an ONNX file says about its model. No text is null: what the file leaves out is empty."]
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct LiteExtMetadata {
    pub producer_name: *const ::core::ffi::c_char,
    pub producer_version: *const ::core::ffi::c_char,
    pub domain: *const ::core::ffi::c_char,
    pub description: *const ::core::ffi::c_char,
    pub graph_name: *const ::core::ffi::c_char,
    pub version: i64,
    #[doc = " The file's metadata_props, sorted by key."]
    pub properties: *const LiteExtProperty,
    pub property_count: usize,
    #[doc = " Inputs that have a value in the file. Each is a constant, unless the LiteNetworkIO given to LITE_make_network\n names it: it is then listed after the other inputs, and must be set like them."]
    pub inputs_with_defaults: *const *const ::core::ffi::c_char,
    pub inputs_with_defaults_count: usize,
}
impl Default for LiteExtMetadata {
    fn default() -> Self {
        let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: zero is a value of every field.
        unsafe {
            ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}

/// Passes the prototypes of [`Lite`] to another macro.
#[doc(hidden)]
#[macro_export]
macro_rules! lite_functions { ($then:path) => { $then! {
/// The functions of `vendor/lite-c/ext_c.h`.
pub struct Lite;
required {
    #[doc = " Creates a tensor, to be destroyed by the caller. Memory is allocated on first use."]
    pub fn LITE_make_tensor(desc: LiteTensorDesc, tensor: *mut LiteTensor) -> ::core::ffi::c_int;
    #[doc = " Does nothing to a tensor that a network owns, or that is already destroyed."]
    pub fn LITE_destroy_tensor(tensor: LiteTensor) -> ::core::ffi::c_int;
    #[doc = " Keeps the memory if it is large enough. Otherwise the contents are lost."]
    pub fn LITE_set_tensor_layout(tensor: LiteTensor, layout: LiteLayout) -> ::core::ffi::c_int;
    #[doc = " Makes the tensor use the caller's memory, which must outlive that use."]
    pub fn LITE_reset_tensor_memory(
        tensor: LiteTensor,
        data: *mut ::core::ffi::c_void,
        bytes: usize,
    ) -> ::core::ffi::c_int;
    #[doc = " LITE_set_tensor_layout, then LITE_reset_tensor_memory."]
    pub fn LITE_reset_tensor(
        tensor: LiteTensor,
        layout: LiteLayout,
        data: *mut ::core::ffi::c_void,
    ) -> ::core::ffi::c_int;
    #[doc = " One dimension may be -1, and is then worked out."]
    pub fn LITE_tensor_reshape(
        tensor: LiteTensor,
        shape: *const ::core::ffi::c_int,
        ndim: ::core::ffi::c_int,
    ) -> ::core::ffi::c_int;
    #[doc = " Creates a view of ranges of the leading axes, to be destroyed by the caller. A null step means 1."]
    pub fn LITE_tensor_slice(
        tensor: LiteTensor,
        start: *const usize,
        end: *const usize,
        step: *const usize,
        axes: usize,
        slice: *mut LiteTensor,
    ) -> ::core::ffi::c_int;
    pub fn LITE_tensor_fill_zero(tensor: LiteTensor) -> ::core::ffi::c_int;
    #[doc = " A contiguous dst takes the layout of src; any other must already have it."]
    pub fn LITE_tensor_copy(dst: LiteTensor, src: LiteTensor) -> ::core::ffi::c_int;
    #[doc = " Gives dst the layout and memory of src. The memory lives as long as either."]
    pub fn LITE_tensor_share_memory_with(dst: LiteTensor, src: LiteTensor) -> ::core::ffi::c_int;
    #[doc = " Creates a tensor, to be destroyed by the caller. LITE_DEVICE_DEFAULT and -1 mean those of the first part."]
    pub fn LITE_tensor_concat(
        parts: *mut LiteTensor,
        count: ::core::ffi::c_int,
        axis: ::core::ffi::c_int,
        device_type: LiteDeviceType,
        device_id: ::core::ffi::c_int,
        result: *mut LiteTensor,
    ) -> ::core::ffi::c_int;
    pub fn LITE_get_tensor_memory(tensor: LiteTensor, data: *mut *mut ::core::ffi::c_void) -> ::core::ffi::c_int;
    #[doc = " The address of one element. Axes past the count given are at 0."]
    pub fn LITE_get_tensor_memory_with_index(
        tensor: LiteTensor,
        index: *const usize,
        axes: usize,
        data: *mut *mut ::core::ffi::c_void,
    ) -> ::core::ffi::c_int;
    pub fn LITE_get_tensor_total_size_in_byte(tensor: LiteTensor, bytes: *mut usize) -> ::core::ffi::c_int;
    pub fn LITE_get_tensor_layout(tensor: LiteTensor, layout: *mut LiteLayout) -> ::core::ffi::c_int;
    #[doc = " LITE_CPU for pinned memory."]
    pub fn LITE_get_tensor_device_type(tensor: LiteTensor, device_type: *mut LiteDeviceType) -> ::core::ffi::c_int;
    pub fn LITE_get_tensor_device_id(tensor: LiteTensor, device_id: *mut ::core::ffi::c_int) -> ::core::ffi::c_int;
    pub fn LITE_is_pinned_host(tensor: LiteTensor, is_pinned_host: *mut ::core::ffi::c_int) -> ::core::ffi::c_int;
    pub fn LITE_is_memory_continue(tensor: LiteTensor, is_contiguous: *mut ::core::ffi::c_int) -> ::core::ffi::c_int;
    pub fn default_config() -> *mut LiteConfig;
    pub fn default_network_io() -> *mut LiteNetworkIO;
    pub fn LITE_make_default_network(network: *mut LiteNetwork) -> ::core::ffi::c_int;
    pub fn LITE_make_network(network: *mut LiteNetwork, config: LiteConfig, io: LiteNetworkIO) -> ::core::ffi::c_int;
    pub fn LITE_make_network_config(network: *mut LiteNetwork, config: LiteConfig) -> ::core::ffi::c_int;
    #[doc = " Upstream's library needs the buffer for as long as the network. This one copies it."]
    pub fn LITE_load_model_from_mem(
        network: LiteNetwork,
        model: *mut ::core::ffi::c_void,
        bytes: usize,
    ) -> ::core::ffi::c_int;
    pub fn LITE_load_model_from_path(network: LiteNetwork, path: *const ::core::ffi::c_char) -> ::core::ffi::c_int;
    #[doc = " Loads dst with the model of src, without another copy of the weights."]
    pub fn LITE_shared_weight_with_network(dst: LiteNetwork, src: LiteNetwork) -> ::core::ffi::c_int;
    #[doc = " Also destroys the network's input and output tensors."]
    pub fn LITE_destroy_network(network: LiteNetwork) -> ::core::ffi::c_int;
    #[doc = " Makes LITE_forward compute on the calling thread."]
    pub fn LITE_set_cpu_inplace_mode(network: LiteNetwork) -> ::core::ffi::c_int;
    pub fn LITE_set_cpu_threads_number(network: LiteNetwork, threads: usize) -> ::core::ffi::c_int;
    pub fn LITE_set_device_id(network: LiteNetwork, device_id: ::core::ffi::c_int) -> ::core::ffi::c_int;
    pub fn LITE_set_stream_id(network: LiteNetwork, stream_id: ::core::ffi::c_int) -> ::core::ffi::c_int;
    pub fn LITE_use_tensorrt(network: LiteNetwork) -> ::core::ffi::c_int;
    pub fn LITE_set_memory_allocator(
        network: LiteNetwork,
        allocate: LiteAllocate,
        release: LiteFree,
    ) -> ::core::ffi::c_int;
    #[doc = " Makes dst compute in the working memory of src. The spelling is Lite's."]
    pub fn LITE_share_runtime_memroy(dst: LiteNetwork, src: LiteNetwork) -> ::core::ffi::c_int;
    pub fn LITE_enable_global_layout_transform(network: LiteNetwork) -> ::core::ffi::c_int;
    pub fn LITE_set_network_algo_policy(network: LiteNetwork, strategy: LiteAlgoSelectStrategy) -> ::core::ffi::c_int;
    pub fn LITE_set_network_algo_fastrun_config(
        network: LiteNetwork,
        shared_batch_size: ::core::ffi::c_uint,
        binary_equal_between_batch: ::core::ffi::c_int,
    ) -> ::core::ffi::c_int;
    pub fn LITE_set_network_algo_workspace_limit(network: LiteNetwork, bytes: usize) -> ::core::ffi::c_int;
    #[doc = " The callback runs once on each compute thread."]
    pub fn LITE_set_runtime_thread_affinity(
        network: LiteNetwork,
        callback: LiteThreadAffinityCallback,
    ) -> ::core::ffi::c_int;
    #[doc = " The callback runs on a worker thread when each LITE_forward ends."]
    pub fn LITE_set_async_callback(network: LiteNetwork, callback: LiteAsyncCallback) -> ::core::ffi::c_int;
    pub fn LITE_set_async_callback_with_userdata(
        network: LiteNetwork,
        callback: LiteAsyncCallbackWithData,
        user_data: *mut ::core::ffi::c_void,
    ) -> ::core::ffi::c_int;
    #[doc = " The callback runs inside LITE_forward."]
    pub fn LITE_set_start_callback(network: LiteNetwork, callback: LiteStartCallback) -> ::core::ffi::c_int;
    pub fn LITE_set_start_callback_with_userdata(
        network: LiteNetwork,
        callback: LiteStartCallbackWithData,
        user_data: *mut ::core::ffi::c_void,
    ) -> ::core::ffi::c_int;
    #[doc = " The callback runs inside LITE_wait, or after the async callback if there is one."]
    pub fn LITE_set_finish_callback(network: LiteNetwork, callback: LiteFinishCallback) -> ::core::ffi::c_int;
    pub fn LITE_set_finish_callback_with_userdata(
        network: LiteNetwork,
        callback: LiteFinishCallbackWithData,
        user_data: *mut ::core::ffi::c_void,
    ) -> ::core::ffi::c_int;
    #[doc = " Starts a run. Leave the inputs and outputs alone until it ends."]
    pub fn LITE_forward(network: LiteNetwork) -> ::core::ffi::c_int;
    #[doc = " Waits for the run, and reports its failure."]
    pub fn LITE_wait(network: LiteNetwork) -> ::core::ffi::c_int;
    #[doc = " The network owns the tensor."]
    pub fn LITE_get_io_tensor(
        network: LiteNetwork,
        name: *const ::core::ffi::c_char,
        phase: LiteTensorPhase,
        tensor: *mut LiteTensor,
    ) -> ::core::ffi::c_int;
    pub fn LITE_get_input_name(
        network: LiteNetwork,
        index: usize,
        name: *mut *const ::core::ffi::c_char,
    ) -> ::core::ffi::c_int;
    pub fn LITE_get_output_name(
        network: LiteNetwork,
        index: usize,
        name: *mut *const ::core::ffi::c_char,
    ) -> ::core::ffi::c_int;
    #[doc = " Either pointer may be null. names must have room for all."]
    pub fn LITE_get_all_input_name(
        network: LiteNetwork,
        count: *mut usize,
        names: *mut *const ::core::ffi::c_char,
    ) -> ::core::ffi::c_int;
    #[doc = " Either pointer may be null. names must have room for all."]
    pub fn LITE_get_all_output_name(
        network: LiteNetwork,
        count: *mut usize,
        names: *mut *const ::core::ffi::c_char,
    ) -> ::core::ffi::c_int;
    pub fn LITE_is_cpu_inplace_mode(network: LiteNetwork, is_inplace: *mut ::core::ffi::c_int) -> ::core::ffi::c_int;
    pub fn LITE_get_cpu_threads_number(network: LiteNetwork, threads: *mut usize) -> ::core::ffi::c_int;
    pub fn LITE_get_device_id(network: LiteNetwork, device_id: *mut ::core::ffi::c_int) -> ::core::ffi::c_int;
    pub fn LITE_get_stream_id(network: LiteNetwork, stream_id: *mut ::core::ffi::c_int) -> ::core::ffi::c_int;
    pub fn LITE_get_device_type(network: LiteNetwork, device_type: *mut LiteDeviceType) -> ::core::ffi::c_int;
    #[doc = " The JSON text that was packed with the model, if any."]
    pub fn LITE_get_model_extra_info(
        network: LiteNetwork,
        info: *mut *const ::core::ffi::c_char,
        bytes: *mut ::core::ffi::c_int,
    ) -> ::core::ffi::c_int;
    #[doc = " Writes kernel times as JSON after each run."]
    pub fn LITE_enable_profile_performance(
        network: LiteNetwork,
        path: *const ::core::ffi::c_char,
    ) -> ::core::ffi::c_int;
    #[doc = " Writes each run's tensors to a text file."]
    pub fn LITE_enable_io_txt_dump(network: LiteNetwork, path: *const ::core::ffi::c_char) -> ::core::ffi::c_int;
    #[doc = " Writes each run's tensors to files in a folder."]
    pub fn LITE_enable_io_bin_dump(network: LiteNetwork, folder: *const ::core::ffi::c_char) -> ::core::ffi::c_int;
    #[doc = " Writes the memory plan into a folder."]
    pub fn LITE_get_static_memory_alloc_info(
        network: LiteNetwork,
        folder: *const ::core::ffi::c_char,
    ) -> ::core::ffi::c_int;
    #[doc = " Saves the model. Needs LITE_enable_global_layout_transform."]
    pub fn LITE_dump_layout_transform_model(
        network: LiteNetwork,
        path: *const ::core::ffi::c_char,
    ) -> ::core::ffi::c_int;
    #[doc = " The version of Lite whose interface the library has."]
    pub fn LITE_get_version(
        major: *mut ::core::ffi::c_int,
        minor: *mut ::core::ffi::c_int,
        patch: *mut ::core::ffi::c_int,
    ) -> ::core::ffi::c_int;
    #[doc = " This thread's last failure. Success does not clear it; the text lasts until the thread fails again."]
    pub fn LITE_get_last_error() -> *const ::core::ffi::c_char;
    pub fn LITE_set_log_level(level: LiteLogLevel) -> ::core::ffi::c_int;
    pub fn LITE_get_log_level(level: *mut LiteLogLevel) -> ::core::ffi::c_int;
    pub fn LITE_get_device_count(device_type: LiteDeviceType, count: *mut usize) -> ::core::ffi::c_int;
    #[doc = " Gives cached free memory back to the system."]
    pub fn LITE_try_coalesce_all_free_memory() -> ::core::ffi::c_int;
    #[doc = " Adds a cipher under a new name."]
    pub fn LITE_register_decryption_and_key(
        name: *const ::core::ffi::c_char,
        decrypt: LiteDecryptionFunc,
        key: *const u8,
        key_bytes: usize,
    ) -> ::core::ffi::c_int;
    #[doc = " Changes a cipher. A null function or an empty key leaves that part as it is."]
    pub fn LITE_update_decryption_or_key(
        name: *const ::core::ffi::c_char,
        decrypt: LiteDecryptionFunc,
        key: *const u8,
        key_bytes: usize,
    ) -> ::core::ffi::c_int;
    #[doc = " Adds a reader of packed settings under a new name."]
    pub fn LITE_register_parse_info_func(
        name: *const ::core::ffi::c_char,
        parse: LiteParseInfoFunc,
    ) -> ::core::ffi::c_int;
    #[doc = " Reads tuning results from a file, if it exists. With always_sync, new ones are written back."]
    pub fn LITE_set_persistent_cache(
        path: *const ::core::ffi::c_char,
        always_sync: ::core::ffi::c_int,
    ) -> ::core::ffi::c_int;
    pub fn LITE_dump_persistent_cache(path: *const ::core::ffi::c_char) -> ::core::ffi::c_int;
    pub fn LITE_set_loader_lib_path(path: *const ::core::ffi::c_char) -> ::core::ffi::c_int;
    pub fn LITE_set_tensor_rt_cache(path: *const ::core::ffi::c_char) -> ::core::ffi::c_int;
    pub fn LITE_dump_tensor_rt_cache() -> ::core::ffi::c_int;
}
optional {
    #[doc = " The library owns the arrays. Optional: absent from Lite 1.8."]
    pub fn LITE_get_model_io_info_by_path(
        path: *const ::core::ffi::c_char,
        config: LiteConfig,
        io: *mut LiteNetworkIO,
    ) -> ::core::ffi::c_int;
    #[doc = " The library owns the arrays. Optional: absent from Lite 1.8."]
    pub fn LITE_get_model_io_info_by_memory(
        model: *const ::core::ffi::c_void,
        bytes: usize,
        config: LiteConfig,
        io: *mut LiteNetworkIO,
    ) -> ::core::ffi::c_int;
    #[doc = " Optional: absent from Lite 1.8."]
    pub fn LITE_extra_configure(network: LiteNetwork, config: LiteExtraConfig) -> ::core::ffi::c_int;
    #[doc = " One batch item of the discrete input. Optional: absent from Lite 1.8."]
    pub fn LITE_get_discrete_tensor(
        network: LiteNetwork,
        name: *const ::core::ffi::c_char,
        index: usize,
        phase: LiteTensorPhase,
        tensor: *mut LiteTensor,
    ) -> ::core::ffi::c_int;
    #[doc = " Optional: absent from Lite 1.8."]
    pub fn LITE_get_last_error_code() -> ErrorCode;
    #[doc = " Optional: absent from Lite 1.8."]
    pub fn LITE_clear_last_error();
    #[doc = " Optional: absent from Lite 1.8."]
    pub fn LITE_register_memory_pair(
        address: *mut ::core::ffi::c_void,
        physical: *mut ::core::ffi::c_void,
        bytes: usize,
        device_type: LiteDeviceType,
        backend: LiteBackend,
    ) -> ::core::ffi::c_int;
    #[doc = " Optional: absent from Lite 1.8."]
    pub fn LITE_clear_memory_pair(
        address: *mut ::core::ffi::c_void,
        physical: *mut ::core::ffi::c_void,
        device_type: LiteDeviceType,
        backend: LiteBackend,
    ) -> ::core::ffi::c_int;
    #[doc = " Optional: absent from Lite 1.8."]
    pub fn LITE_lookup_physic_ptr(
        address: *mut ::core::ffi::c_void,
        physical: *mut *mut ::core::ffi::c_void,
        device_type: LiteDeviceType,
        backend: LiteBackend,
    ) -> ::core::ffi::c_int;
    #[doc = " The kind of this thread's last failure. Optional: an extension."]
    pub fn LITE_ext_get_last_error_kind() -> LiteExtErrorKind;
    #[doc = " Lists the devices, in the order that LITE_EXT_AUTO prefers. notes gets a line for each GPU interface that has\n none, saying why. All of it lives as long as the process. Optional: an extension."]
    pub fn LITE_ext_get_devices(
        devices: *mut *const LiteExtDevice,
        count: *mut usize,
        notes: *mut *const ::core::ffi::c_char,
    ) -> ::core::ffi::c_int;
    #[doc = " Must come before loading. Optional: an extension."]
    pub fn LITE_ext_set_option(network: LiteNetwork, option: LiteExtOption, value: u64) -> ::core::ffi::c_int;
    #[doc = " Loads a model of one operator, whose inputs may have any shape and type that it accepts.\n   layer_norm, rms_norm: x and optionally scale and bias, along the last axis. The parameter is epsilon.\n   attention, causal_attention: q, k, v as [batch, heads, length, size], and optionally a mask. The parameter\n     scales the scores; 0 means 1 / sqrt(size).\n   An elementwise function such as add or gelu, with broadcasting. The parameter is not used.\n Optional: an extension."]
    pub fn LITE_ext_load_operator(
        network: LiteNetwork,
        name: *const ::core::ffi::c_char,
        inputs: usize,
        parameter: f64,
    ) -> ::core::ffi::c_int;
    #[doc = " Lists the inputs or the outputs, in the model's order. Optional: an extension."]
    pub fn LITE_ext_get_io(
        network: LiteNetwork,
        phase: LiteTensorPhase,
        io: *mut *const LiteExtIO,
        count: *mut usize,
    ) -> ::core::ffi::c_int;
    #[doc = " Names, a line each, the operators that a GPU network runs on the CPU for its current input shapes. The text lasts\n until the next call on the network. Optional: an extension."]
    pub fn LITE_ext_get_cpu_operators(
        network: LiteNetwork,
        names: *mut *const ::core::ffi::c_char,
    ) -> ::core::ffi::c_int;
    #[doc = " LITE_forward and LITE_wait in one, on the calling thread. Optional: an extension."]
    pub fn LITE_ext_run(network: LiteNetwork) -> ::core::ffi::c_int;
    #[doc = " While this is set, runs end early with LITE_EXT_ERROR_CANCELLED. Any thread may call it. Optional: an extension."]
    pub fn LITE_ext_set_cancelled(network: LiteNetwork, cancelled: ::core::ffi::c_int) -> ::core::ffi::c_int;
    #[doc = " Describes a contiguous tensor. The pointers last until the tensor changes. Optional: an extension."]
    pub fn LITE_ext_get_buffer(tensor: LiteTensor, buffer: *mut LiteExtBuffer) -> ::core::ffi::c_int;
    #[doc = " Sets a tensor's layout, device and memory at once. The memory stays the caller's; with null data the tensor\n allocates its own. Optional: an extension."]
    pub fn LITE_ext_set_buffer(tensor: LiteTensor, buffer: *const LiteExtBuffer) -> ::core::ffi::c_int;
}
later {
    #[doc = " The network owns the metadata and all that it points to. Optional: a later extension."]
    pub fn LITE_ext_get_metadata(network: LiteNetwork, metadata: *mut *const LiteExtMetadata) -> ::core::ffi::c_int;
    #[doc = " Compiles ahead of time what runs with inputs in these ranges need. An input that is left out takes the ranges of\n axes with the same names, and else keeps its present shape. Optional: a later extension."]
    pub fn LITE_ext_prepare(network: LiteNetwork, ranges: *const LiteExtRange, count: usize) -> ::core::ffi::c_int;
    #[doc = " Makes an output feed an input at the next run. Both leave the network's lists, and the tensor stays on its device.\n With an axis it is a cache, which starts empty and grows along that axis; with -1 it starts as zeros and is\n overwritten. If both names are null, each past* input is paired with its present* output. Must come before loading.\n Optional: a later extension."]
    pub fn LITE_ext_add_state(
        network: LiteNetwork,
        output: *const ::core::ffi::c_char,
        input: *const ::core::ffi::c_char,
        axis: ::core::ffi::c_int,
    ) -> ::core::ffi::c_int;
    #[doc = " Gives only the last entry of an output's last axis but one. Call it before loading. Optional: a later extension."]
    pub fn LITE_ext_keep_last_position(network: LiteNetwork, output: *const ::core::ffi::c_char) -> ::core::ffi::c_int;
    #[doc = " Lists the states by the names of their inputs, which the network owns, and gives the positions in the longest cache.\n Optional: a later extension."]
    pub fn LITE_ext_get_states(
        network: LiteNetwork,
        names: *mut *const *const ::core::ffi::c_char,
        count: *mut usize,
        length: *mut usize,
    ) -> ::core::ffi::c_int;
    #[doc = " Makes the state as it was after loading. Optional: a later extension."]
    pub fn LITE_ext_reset_state(network: LiteNetwork) -> ::core::ffi::c_int;
    #[doc = " Cuts every cache back to its first positions. Optional: a later extension."]
    pub fn LITE_ext_truncate_state(network: LiteNetwork, length: usize) -> ::core::ffi::c_int;
    #[doc = " Copies a state into a tensor, which takes its layout. Optional: a later extension."]
    pub fn LITE_ext_read_state(
        network: LiteNetwork,
        name: *const ::core::ffi::c_char,
        tensor: LiteTensor,
    ) -> ::core::ffi::c_int;
    #[doc = " Copies a tensor into a state. Optional: a later extension."]
    pub fn LITE_ext_write_state(
        network: LiteNetwork,
        name: *const ::core::ffi::c_char,
        tensor: LiteTensor,
    ) -> ::core::ffi::c_int;
}
} }; }

lite_functions!(crate::table::lite_tables);
