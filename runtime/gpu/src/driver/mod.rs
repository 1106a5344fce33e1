//! HIP and CUDA behind one trait: their calls, returning `Result`. The types that own what these make are one level up.

#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "hip")]
mod hip;
pub(crate) mod rtc;

use std::ffi::{CStr, c_char, c_void};

use crate::tensor_map::{self, TensorMap};
use crate::{Api, DeviceInfo, Error, ErrorKind, Result};

/// A stream, event, module, function or graph of the driver.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: both drivers let their handles be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub fn cast<T>(self) -> *mut T {
        self.0.cast()
    }
}

/// The status of a spoiled recording, in HIP and CUDA alike.
#[cfg(any(feature = "hip", feature = "cuda"))]
const CAPTURE_INVALIDATED: i32 = 901;

/// The two ends of a copy.
#[derive(Clone, Copy)]
pub(crate) enum Transfer {
    Upload { to: u64, from: *const u8 },
    Download { to: *mut u8, from: u64 },
    Within { to: u64, from: u64 },
}

/// How many threads run a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub grid: [u32; 3],
    pub threads: u32,
    /// Used by CUDA alone: HIP kernels declare theirs statically.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub shared_bytes: u32,
}

/// One device. Everything but `enter` expects to be called between `enter` and `leave`, on that thread.
///
/// # Safety
/// The `unsafe` methods need live handles of the right kind, made by this driver, and addresses that stay valid for
/// the given length until the stream has done the work.
pub(crate) trait Driver: Send + Sync {
    /// Makes this the thread's device. `leave` takes the result, and gives the thread back what it had.
    fn enter(&self) -> Result<i32>;
    fn leave(&self, previous: i32);

    fn allocate(&self, bytes: usize) -> Result<u64>;
    unsafe fn free(&self, address: u64) -> Result<()>;
    /// Host memory that kernels can reach at the same address.
    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8>;
    unsafe fn free_pinned(&self, pointer: *mut u8) -> Result<()>;
    unsafe fn copy(&self, transfer: Transfer, bytes: usize, stream: Handle) -> Result<()>;
    unsafe fn fill(&self, address: u64, value: u8, bytes: usize, stream: Handle) -> Result<()>;

    fn create_stream(&self) -> Result<Handle>;
    unsafe fn synchronize(&self, stream: Handle) -> Result<()>;
    unsafe fn destroy_stream(&self, stream: Handle) -> Result<()>;

    fn create_event(&self) -> Result<Handle>;
    unsafe fn record(&self, event: Handle, stream: Handle) -> Result<()>;
    unsafe fn milliseconds_between(&self, start: Handle, stop: Handle) -> Result<f32>;
    unsafe fn destroy_event(&self, event: Handle) -> Result<()>;

    /// `code` must be a whole code object: the drivers take no length.
    unsafe fn load_module(&self, code: &[u8]) -> Result<Handle>;
    unsafe fn function(&self, module: Handle, name: &CStr, shared_bytes: u32) -> Result<Handle>;
    unsafe fn unload_module(&self, module: Handle) -> Result<()>;
    /// `argument` must be the one struct that the kernel takes, describing memory that the kernel may use.
    unsafe fn launch(&self, function: Handle, geometry: Geometry, argument: &[u64], stream: Handle) -> Result<()>;
    /// What a kernel is given to copy from the tensor at `address`.
    fn encode(&self, _map: &TensorMap, _address: u64) -> Result<[u64; tensor_map::WORDS]> {
        Err(unavailable("this GPU has no bulk copy engine"))
    }

    /// Starts recording the stream's work instead of doing it. False if the driver cannot record our launches.
    unsafe fn begin_capture(&self, stream: Handle) -> Result<bool>;
    /// Ends the recording, and gives a graph that can be launched. `None` if other code in the process spoiled it, as
    /// waiting for the whole device does.
    unsafe fn end_capture(&self, stream: Handle) -> Result<Option<Handle>>;
    unsafe fn launch_graph(&self, graph: Handle, stream: Handle) -> Result<()>;
    unsafe fn destroy_graph(&self, graph: Handle) -> Result<()>;
}

/// The devices of `api`; never empty.
pub(crate) fn devices(api: Api) -> Result<Vec<DeviceInfo>> {
    match api {
        #[cfg(feature = "hip")]
        Api::Hip => hip::devices(),
        #[cfg(feature = "cuda")]
        Api::Cuda => cuda::devices(),
        #[allow(unreachable_patterns)]
        _ => Err(left_out(api)),
    }
}

pub(crate) fn open(device: &DeviceInfo) -> Result<Box<dyn Driver>> {
    match device.api {
        #[cfg(feature = "hip")]
        Api::Hip => Ok(Box::new(hip::HipDriver::open(device.index)?)),
        #[cfg(feature = "cuda")]
        Api::Cuda => Ok(Box::new(cuda::CudaDriver::open(device.index)?)),
        #[allow(unreachable_patterns)]
        api => Err(left_out(api)),
    }
}

fn left_out(api: Api) -> Error {
    Error::new(ErrorKind::Device, format!("this build has no `{api}` feature"))
}

fn unavailable(reason: impl ToString) -> Error {
    Error::new(ErrorKind::Device, reason.to_string())
}

/// The error of a failed driver call.
fn failure(call: &str, status: i32, text: &str, out_of_memory: bool) -> Error {
    let kind = if out_of_memory { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    Error::new(kind, format!("{call} failed: {text} (error {status})"))
}

/// Says which of the variables that hide devices are set.
fn visibility_hints(names: &[&str]) -> Vec<String> {
    names.iter().filter_map(|name| Some(format!("{name} is {:?}", std::env::var_os(name)?))).collect()
}

/// The text in a fixed-size C array, which may lack its terminator.
fn text_of(array: &[c_char]) -> String {
    let bytes: &[u8] = bytemuck::cast_slice(array);
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn message(text: *const c_char) -> String {
    if text.is_null() {
        return "unknown error".into();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
