//! The `LITE_*` table with failures as `Result`s, and the tensor calls that differ between the two libraries.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::{PoisonError, RwLock};

use megenginelite_sys::lite::*;

use crate::tensor::{Raw, Residence};
use crate::{DType, Error, ErrorKind, Library, Memory, Result};

/// Calls a function of a library's table, and turns its status into a `Result`. Needs an `unsafe` block.
///
/// `name?(..)` calls a function that the library may lack.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let library: $crate::Library = $library;
        library.check(&mut || (library.raw().$name)($($argument),*))
    }};
    ($library:expr, $name:ident?($($argument:expr),* $(,)?)) => {{
        let library: $crate::Library = $library;
        match library.0.$name {
            Some(function) => library.check(&mut || function($($argument),*)),
            None => Err(library.lacks(stringify!($name))),
        }
    }};
}
pub(crate) use call;

/// Upstream keeps one error text for the process, and any failing call frees it. So calls share this lock, and
/// reading the text takes it alone.
static UPSTREAM_ERROR_TEXT: RwLock<()> = RwLock::new(());

impl Library {
    pub(crate) fn check(self, call: &mut dyn FnMut() -> c_int) -> Result<()> {
        let Some(last_kind) = self.raw().LITE_ext_get_last_error_kind else { return self.check_upstream(call) };
        if call() == 0 {
            return Ok(());
        }
        // SAFETY: both read this thread's own last error.
        let (kind, message) = unsafe { (last_kind(), text((self.raw().LITE_get_last_error)())) };
        let kind = match kind {
            LITE_EXT_ERROR_INVALID_MODEL => ErrorKind::InvalidModel,
            LITE_EXT_ERROR_UNSUPPORTED => ErrorKind::Unsupported,
            LITE_EXT_ERROR_INVALID_ARGUMENT => ErrorKind::InvalidArgument,
            LITE_EXT_ERROR_IO => ErrorKind::Io,
            LITE_EXT_ERROR_DEVICE => ErrorKind::Device,
            LITE_EXT_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            LITE_EXT_ERROR_LIMIT => ErrorKind::Limit,
            LITE_EXT_ERROR_CANCELLED => ErrorKind::Cancelled,
            _ => ErrorKind::Internal,
        };
        Err(Error::new(kind, message))
    }

    fn check_upstream(self, call: &mut dyn FnMut() -> c_int) -> Result<()> {
        const SHOWN_CHARS: usize = 400;
        let shared = UPSTREAM_ERROR_TEXT.read().unwrap_or_else(PoisonError::into_inner);
        if call() == 0 {
            return Ok(());
        }
        drop(shared);
        let _alone = UPSTREAM_ERROR_TEXT.write().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: no other call is in progress to replace the text.
        let whole = unsafe { text((self.raw().LITE_get_last_error)()) };
        tracing::debug!("MegEngine Lite failed: {whole}");
        let cause = whole.split("backtrace:").next().unwrap_or_default().split_whitespace().collect::<Vec<_>>();
        let cause: String = cause.join(" ").chars().take(SHOWN_CHARS).collect();
        Err(Error::new(ErrorKind::Library, format!("MegEngine Lite: {cause}")))
    }

    pub(crate) fn has_extensions(self) -> bool {
        self.raw().LITE_ext_run.is_some()
    }

    pub(crate) fn lacks(self, what: impl std::fmt::Display) -> Error {
        let (major, minor, patch) = self.version();
        Error::unsupported(format!("MegEngine Lite {major}.{minor}.{patch} does not support {what}"))
    }

    fn to_layout(self, raw: &Raw) -> Result<LiteLayout> {
        let mut layout = LiteLayout { ndim: raw.shape.len(), data_type: raw.dtype.to_lite(), ..Default::default() };
        if !(1..layout.shapes.len()).contains(&layout.ndim) {
            return Err(self.lacks(format_args!("tensors of rank {}", layout.ndim)));
        }
        if layout.data_type > LITE_INT64 {
            return Err(self.lacks(format_args!("{} tensors", raw.dtype)));
        }
        layout.shapes[..layout.ndim].copy_from_slice(&raw.shape);
        Ok(layout)
    }

    /// Makes `tensor` use the elements of `raw`.
    ///
    /// # Safety
    /// `tensor` must be live. `raw` must be contiguous, and valid whenever the library uses `tensor`. Upstream's
    /// library cannot move a tensor between host and device.
    pub(crate) unsafe fn point_at(self, tensor: LiteTensor, raw: &Raw) -> Result<()> {
        let data = raw.data.cast();
        if !self.has_extensions() {
            let layout = self.to_layout(raw)?;
            // SAFETY: passed on to the caller.
            return unsafe { call!(self, LITE_reset_tensor(tensor, layout, data)) };
        }
        let (device_type, device_id, is_pinned_host) = raw.place.memory.to_lite();
        let (shape, ndim, data_type) = (raw.shape.as_ptr(), raw.shape.len(), raw.dtype.to_lite());
        let buffer = LiteExtBuffer { data, shape, ndim, data_type, device_type, device_id, is_pinned_host };
        // SAFETY: passed on to the caller; the shape is copied.
        unsafe { call!(self, LITE_ext_set_buffer?(tensor, &buffer)) }
    }

    /// The elements that `tensor` has now, which are known to be in `memory`.
    ///
    /// # Safety
    /// `tensor` must be live and contiguous.
    pub(crate) unsafe fn elements(self, tensor: LiteTensor, memory: Memory) -> Result<Raw> {
        let place = Residence::new(memory, self);
        // SAFETY: the tensor is live, and each pointer is read before it changes.
        unsafe {
            if self.has_extensions() {
                let mut buffer = LiteExtBuffer::default();
                call!(self, LITE_ext_get_buffer?(tensor, &mut buffer))?;
                let shape = array(buffer.shape, buffer.ndim);
                return Raw::contiguous(buffer.data.cast(), DType::from_lite(buffer.data_type)?, shape, place);
            }
            let (mut layout, mut data) = (LiteLayout::default(), null_mut());
            call!(self, LITE_get_tensor_layout(tensor, &mut layout))?;
            call!(self, LITE_get_tensor_memory(tensor, &mut data))?;
            Raw::contiguous(data.cast(), DType::from_lite(layout.data_type)?, &layout.shapes[..layout.ndim], place)
        }
    }
}

/// A tensor of the library's that we must destroy.
#[derive(Debug)]
pub(crate) struct TensorHandle {
    library: Library,
    pub(crate) handle: LiteTensor,
}

// SAFETY: Lite's tensors belong to no thread, and every use through `&self` is an unsafe call of its own.
unsafe impl Send for TensorHandle {}
// SAFETY: as above.
unsafe impl Sync for TensorHandle {}

impl TensorHandle {
    /// A row of bytes, allocated on first use.
    pub(crate) fn bytes(library: Library, memory: Memory, len: usize) -> Result<Self> {
        Self::row(library, memory, DType::U8, len)
    }

    pub(crate) fn row(library: Library, memory: Memory, dtype: DType, len: usize) -> Result<Self> {
        let (device_type, device_id, is_pinned_host) = memory.to_lite();
        let mut layout = LiteLayout { ndim: 1, data_type: dtype.to_lite(), ..Default::default() };
        layout.shapes[0] = len;
        let desc = LiteTensorDesc { is_pinned_host, layout, device_type, device_id };
        let mut handle = null_mut();
        // SAFETY: the only pointer is to a local.
        unsafe { call!(library, LITE_make_tensor(desc, &mut handle)) }?;
        Ok(Self { library, handle })
    }
}

impl Drop for TensorHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        let _ = unsafe { call!(self.library, LITE_destroy_tensor(self.handle)) };
    }
}

/// Copies a C string. Null gives the empty one.
///
/// # Safety
/// `pointer` must be null or a valid C string.
pub(crate) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: passed on to the caller.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned() }
}

/// Like `slice::from_raw_parts`, but an empty array may be null.
///
/// # Safety
/// Unless `len` is 0, as for that function.
pub(crate) unsafe fn array<'a, T>(pointer: *const T, len: usize) -> &'a [T] {
    // SAFETY: passed on to the caller.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(pointer, len) } }
}

pub(crate) fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid("a name or path holds a NUL byte"))
}

pub(crate) fn c_path(path: &Path) -> Result<CString> {
    c_string(path.as_os_str().as_encoded_bytes())
}
