//! Lite's tensors, as the conversions to NumPy and DLPack need them.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use megenginelite_sys::lite::*;
use pyo3::prelude::*;

use crate::table::{TABLE, check, extension};

/// Each element type with its name in NumPy, and its code and bits in DLPack.
pub(crate) const DATA_TYPES: [(LiteDataType, &str, u8, u8); 13] = [
    (LITE_FLOAT, "float32", 2, 32),
    (LITE_INT64, "int64", 0, 64),
    (LITE_HALF, "float16", 2, 16),
    (LITE_INT, "int32", 0, 32),
    (LITE_UINT8, "uint8", 1, 8),
    (LITE_EXT_BOOL, "bool", 6, 8),
    (LITE_EXT_DOUBLE, "float64", 2, 64),
    (LITE_INT8, "int8", 0, 8),
    (LITE_INT16, "int16", 0, 16),
    (LITE_UINT16, "uint16", 1, 16),
    (LITE_UINT, "uint32", 1, 32),
    (LITE_EXT_UINT64, "uint64", 1, 64),
    (LITE_EXT_BFLOAT16, "bfloat16", 4, 16),
];

pub(crate) fn data_type_index(data_type: LiteDataType) -> usize {
    DATA_TYPES.iter().position(|row| row.0 == data_type).expect("every type is listed")
}

/// A live tensor.
#[derive(Clone, Copy, FromPyObject)]
pub(crate) struct Handle(usize);

/// Contiguous elements.
pub(crate) struct Elements {
    pub(crate) data: *mut c_void,
    pub(crate) shape: Vec<usize>,
    pub(crate) data_type: LiteDataType,
    /// The kind and index of the GPU whose own memory holds them.
    pub(crate) gpu: Option<(LiteDeviceType, c_int)>,
}

impl Handle {
    fn raw(self) -> LiteTensor {
        self.0 as LiteTensor
    }

    pub(crate) fn elements(self, py: Python<'_>) -> PyResult<Elements> {
        let mut buffer = MaybeUninit::uninit();
        // SAFETY: the tensor is live, success fills the buffer, and the shape is copied at once.
        unsafe {
            check(py, extension!(LITE_ext_get_buffer)(self.raw(), buffer.as_mut_ptr()))?;
            let LiteExtBuffer { data, shape, ndim, data_type, device_type, device_id, is_pinned_host } =
                buffer.assume_init();
            let gpu = (device_type != LITE_CPU && is_pinned_host == 0).then_some((device_type, device_id));
            Ok(Elements { data, shape: std::slice::from_raw_parts(shape, ndim).to_vec(), data_type, gpu })
        }
    }

    /// # Safety
    /// The elements must stay valid while the tensor is read or written. With null `data` it allocates its own.
    pub(crate) unsafe fn point_at(self, py: Python<'_>, elements: &Elements) -> PyResult<()> {
        let (device_type, device_id) = elements.gpu.unwrap_or((LITE_CPU, 0));
        let Elements { data, ref shape, data_type, .. } = *elements;
        let (ndim, shape) = (shape.len(), shape.as_ptr());
        let buffer = LiteExtBuffer { data, shape, ndim, data_type, device_type, device_id, is_pinned_host: 0 };
        // SAFETY: the tensor is live, and the caller vouches for the elements.
        check(py, unsafe { extension!(LITE_ext_set_buffer)(self.raw(), &buffer) })
    }

    pub(crate) fn copy_from(self, py: Python<'_>, source: Self) -> PyResult<()> {
        // SAFETY: both tensors are live.
        check(py, py.detach(|| unsafe { (TABLE.LITE_tensor_copy)(self.raw(), source.raw()) }))
    }
}

/// A tensor of our own, which keeps memory alive for an array that looks at it.
#[pyclass(frozen)]
pub(crate) struct Memory {
    pub(crate) tensor: Handle,
    /// Whoever really owns the memory, if the tensor only borrows it.
    _lender: Option<Py<PyAny>>,
}

impl Memory {
    pub(crate) fn empty(py: Python<'_>, lender: Option<Py<PyAny>>) -> PyResult<Self> {
        let layout = LiteLayout { shapes: [0; 7], ndim: 0, data_type: LITE_FLOAT };
        let description = LiteTensorDesc { is_pinned_host: 0, layout, device_type: LITE_CPU, device_id: 0 };
        let mut tensor = null_mut();
        // SAFETY: the pointer is to a local.
        check(py, unsafe { (TABLE.LITE_make_tensor)(description, &mut tensor) })?;
        Ok(Self { tensor: Handle(tensor as usize), _lender: lender })
    }

    /// Holds the memory that `source` has now, whatever becomes of `source`.
    pub(crate) fn of(py: Python<'_>, source: Handle, lender: Option<Py<PyAny>>) -> PyResult<Self> {
        let memory = Self::empty(py, lender)?;
        // SAFETY: both tensors are live.
        check(py, unsafe { (TABLE.LITE_tensor_share_memory_with)(memory.tensor.raw(), source.raw()) })?;
        Ok(memory)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, and is not used again.
        unsafe { (TABLE.LITE_destroy_tensor)(self.tensor.raw()) };
    }
}
