//! Tensors to and from DLPack's capsules, in its first form and in the versioned one.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use megenginelite_sys::lite::{LITE_CUDA, LITE_EXT_HIP};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::tensor::{DATA_TYPES, Elements, Handle, Memory, data_type_index};

const CPU: c_int = 1;
const CUDA: c_int = 2;
const CUDA_PINNED: c_int = 3;
const ROCM: c_int = 10;
const ROCM_PINNED: c_int = 11;
const READ_ONLY: u64 = 1;

#[repr(C)]
struct DlTensor {
    data: *mut c_void,
    device_type: c_int,
    device_id: c_int,
    ndim: c_int,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Deleter<M> = Option<unsafe extern "C" fn(*mut M)>;

#[repr(C)]
struct Unversioned {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: Deleter<Self>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter<Self>,
    flags: u64,
    tensor: DlTensor,
}

/// What a capsule points to.
trait Managed: Sized + 'static {
    const NAME: &CStr;
    /// A consumer renames the capsule, and is then the one to call the deleter.
    const USED_NAME: &CStr;

    fn new(tensor: DlTensor, flags: u64) -> PyResult<Self>;
    fn contents(&self) -> PyResult<(&DlTensor, u64)>;
    fn deleter(&self) -> Deleter<Self>;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn new(tensor: DlTensor, flags: u64) -> PyResult<Self> {
        if flags & READ_ONLY != 0 {
            return Err(PyBufferError::new_err("the tensor is read-only, which needs DLPack 1.0"));
        }
        Ok(Self { tensor, context: null_mut(), deleter: Some(delete_export) })
    }

    fn contents(&self) -> PyResult<(&DlTensor, u64)> {
        Ok((&self.tensor, 0))
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn new(tensor: DlTensor, flags: u64) -> PyResult<Self> {
        Ok(Self { version: [1, 0], context: null_mut(), deleter: Some(delete_export), flags, tensor })
    }

    fn contents(&self) -> PyResult<(&DlTensor, u64)> {
        match self.version {
            [1, _] => Ok((&self.tensor, self.flags)),
            [major, _] => Err(PyBufferError::new_err(format!("DLPack {major} is not supported"))),
        }
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }
}

/// The managed tensor comes first, so that its address is the whole's.
#[repr(C)]
struct Export<M> {
    managed: M,
    _axes: [Vec<i64>; 2],
    _memory: Memory,
}

unsafe extern "C" fn delete_export<M>(managed: *mut M) {
    // SAFETY: it came from `export`, and DLPack calls a deleter once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

unsafe extern "C" fn delete_unless_used<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: under its first name, the capsule still owns the export.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete_export::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn row_major_strides(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().fold(1, |stride, &size| size.saturating_mul(stride))).collect()
}

fn export<M: Managed>(py: Python<'_>, memory: Memory, flags: u64) -> PyResult<Bound<'_, PyAny>> {
    let Elements { data, shape, data_type, gpu } = memory.tensor.elements(py)?;
    let (device_type, device_id) = gpu.map_or((CPU, 0), |(kind, id)| (if kind == LITE_CUDA { CUDA } else { ROCM }, id));
    let (_, _, code, bits) = DATA_TYPES[data_type_index(data_type)];
    let shape: Vec<_> = shape.into_iter().map(|size| size as i64).collect();
    let (ndim, strides) = (shape.len() as c_int, row_major_strides(&shape));
    let axes = [shape, strides];
    let [shape, strides] = [axes[0].as_ptr(), axes[1].as_ptr()];
    let tensor = DlTensor { data, device_type, device_id, ndim, code, bits, lanes: 1, shape, strides, byte_offset: 0 };
    let export = Box::into_raw(Box::new(Export { managed: M::new(tensor, flags)?, _axes: axes, _memory: memory }));
    // SAFETY: the name is static, and the capsule or its consumer frees the export.
    unsafe {
        let capsule = ffi::PyCapsule_New(export.cast(), M::NAME.as_ptr(), Some(delete_unless_used::<M>));
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}

/// A capsule that shares a tensor's memory, and keeps it and `lender` alive.
#[pyfunction]
pub(crate) fn to_dlpack(
    py: Python<'_>,
    tensor: Handle,
    lender: Py<PyAny>,
    writable: bool,
    versioned: bool,
) -> PyResult<Bound<'_, PyAny>> {
    let (memory, flags) = (Memory::of(py, tensor, Some(lender))?, if writable { 0 } else { READ_ONLY });
    if versioned { export::<Versioned>(py, memory, flags) } else { export::<Unversioned>(py, memory, flags) }
}

/// Another library's tensor, which is given back when this is dropped.
#[pyclass(frozen)]
pub(crate) struct Imported {
    managed: usize,
    give_back: unsafe fn(usize),
    #[pyo3(get)]
    writable: bool,
}

unsafe fn give_back<M: Managed>(address: usize) {
    let managed = address as *mut M;
    // SAFETY: the caller owns the managed tensor, and does not use it again.
    unsafe { (*managed).deleter().map(|delete| delete(managed)) };
}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: the function is the one for this managed tensor, which is ours.
        unsafe { (self.give_back)(self.managed) }
    }
}

impl DlTensor {
    /// # Safety
    /// The shape, and the strides unless null, must have `ndim` entries.
    unsafe fn elements(&self) -> PyResult<Elements> {
        let refuse = |what: &str| PyBufferError::new_err(format!("the DLPack tensor {what}"));
        let gpu = match self.device_type {
            CPU | CUDA_PINNED | ROCM_PINNED => None,
            CUDA => Some((LITE_CUDA, self.device_id)),
            ROCM => Some((LITE_EXT_HIP, self.device_id)),
            other => return Err(refuse(&format!("is on a device of the unknown type {other}"))),
        };
        let row = DATA_TYPES.iter().find(|row| (row.2, row.3, 1) == (self.code, self.bits, self.lanes));
        let data_type = row.ok_or_else(|| refuse("has a type that tensors do not hold"))?.0;
        let axes = |first: *const i64| match usize::try_from(self.ndim) {
            // SAFETY: passed on to the caller.
            Ok(ndim @ 1..) if !first.is_null() => unsafe { std::slice::from_raw_parts(first, ndim) },
            _ => &[],
        };
        let (shape, strides) = (axes(self.shape), axes(self.strides));
        let mut steps = shape.iter().zip(strides).zip(row_major_strides(shape));
        if !shape.contains(&0) && steps.any(|((&size, &stride), expected)| size > 1 && stride != expected) {
            return Err(refuse("is not contiguous"));
        }
        let data = self.data.wrapping_byte_add(self.byte_offset as usize);
        Ok(Elements { data, shape: shape.iter().map(|&size| size as usize).collect(), data_type, gpu })
    }
}

fn import<M: Managed>(tensor: Handle, capsule: &Bound<'_, PyAny>) -> PyResult<Option<Imported>> {
    // SAFETY: a capsule of this name holds such a managed tensor, whose memory lasts until its deleter is called. The
    // package keeps the result for as long as the tensor is used.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule.as_ptr(), M::NAME.as_ptr()) == 0 {
            return Ok(None);
        }
        let managed = ffi::PyCapsule_GetPointer(capsule.as_ptr(), M::NAME.as_ptr()).cast::<M>();
        let (source, flags) = (*managed).contents()?;
        tensor.point_at(capsule.py(), &source.elements()?)?;
        ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED_NAME.as_ptr());
        Ok(Some(Imported { managed: managed as usize, give_back: give_back::<M>, writable: flags & READ_ONLY == 0 }))
    }
}

/// Points a tensor at a capsule's memory, which lasts as long as the result.
#[pyfunction]
pub(crate) fn from_dlpack(tensor: Handle, capsule: &Bound<'_, PyAny>) -> PyResult<Imported> {
    match import::<Versioned>(tensor, capsule)? {
        Some(imported) => Ok(imported),
        None => import::<Unversioned>(tensor, capsule)?
            .ok_or_else(|| PyBufferError::new_err("this is not a DLPack capsule, or it was used before")),
    }
}
