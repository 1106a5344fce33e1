//! Tensors to and from NumPy's arrays.

use std::ffi::c_int;
use std::ptr::null_mut;

use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE, NpyTypes, get_type_object};
use numpy::prelude::*;
use numpy::{PY_ARRAY_API, PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::tensor::{DATA_TYPES, Elements, Handle, Memory, data_type_index};

/// By position in [`DATA_TYPES`]. NumPy knows `bfloat16` only once `ml_dtypes` is imported.
fn dtype(py: Python<'_>, index: usize) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static DTYPES: [PyOnceLock<Py<PyArrayDescr>>; DATA_TYPES.len()] = [const { PyOnceLock::new() }; _];
    let name = DATA_TYPES[index].1;
    let found = DTYPES[index].get_or_try_init(py, || PyArrayDescr::new(py, name).map(Bound::unbind));
    let absent = |_| PyTypeError::new_err(format!("NumPy has no {name}: import ml_dtypes first, or use DLPack"));
    Ok(found.map_err(absent)?.bind(py))
}

/// `None` unless this is an array that the runtime can read in place.
fn elements_of(value: &Bound<'_, PyAny>) -> Option<Elements> {
    let array = value.cast::<PyUntypedArray>().ok().filter(|array| array.is_c_contiguous() && array.is_aligned())?;
    let given = array.dtype();
    let is_given = |&index: &usize| dtype(value.py(), index).is_ok_and(|known| known.is_equiv_to(&given));
    let data_type = DATA_TYPES[(0..DATA_TYPES.len()).find(is_given)?].0;
    // SAFETY: it is a live array.
    let data = unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data }.cast();
    Some(Elements { data, shape: array.shape().to_vec(), data_type, gpu: None })
}

fn to_array(py: Python<'_>, memory: Memory, writable: bool) -> PyResult<Bound<'_, PyAny>> {
    let Elements { data, mut shape, data_type, gpu } = memory.tensor.elements(py)?;
    if gpu.is_some() {
        return Err(PyValueError::new_err("the tensor is on a GPU, so NumPy can have only a copy of it"));
    }
    let (dtype, base) = (dtype(py, data_type_index(data_type))?.clone(), Bound::new(py, memory)?);
    let (rank, sizes) = (shape.len() as c_int, shape.as_mut_ptr().cast());
    let flags = if writable { NPY_ARRAY_WRITEABLE } else { 0 };
    // SAFETY: `data` holds contiguous elements of this shape and type for as long as `base` lives, which the array
    // sees to. NumPy takes over the references to the dtype and the base.
    unsafe {
        let (class, dtype) = (get_type_object(py, NpyTypes::PyArray_Type), dtype.into_dtype_ptr());
        let array =
            PY_ARRAY_API.PyArray_NewFromDescr(py, class, dtype, rank, sizes, null_mut(), data, flags, null_mut());
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// Points a tensor at `value`, which the caller keeps alive. False, with nothing done, unless that is an aligned
/// array in row-major order, of a type that tensors hold.
#[pyfunction]
pub(crate) fn lend(tensor: Handle, value: &Bound<'_, PyAny>) -> PyResult<bool> {
    let Some(elements) = elements_of(value) else { return Ok(false) };
    // SAFETY: the package keeps the array for as long as the tensor is used.
    unsafe { tensor.point_at(value.py(), &elements) }.map(|()| true)
}

/// Copies `value` into a tensor on any device. False as for `lend`.
#[pyfunction]
pub(crate) fn copy_in(tensor: Handle, value: &Bound<'_, PyAny>) -> PyResult<bool> {
    let source = Memory::empty(value.py(), None)?;
    Ok(lend(source.tensor, value)? && tensor.copy_from(value.py(), source.tensor).map(|()| true)?)
}

/// A new array with the elements of a tensor on any device.
#[pyfunction]
pub(crate) fn copy_out(py: Python<'_>, tensor: Handle) -> PyResult<Bound<'_, PyAny>> {
    let copy = Memory::empty(py, None)?;
    copy.tensor.copy_from(py, tensor)?;
    to_array(py, copy, true)
}

/// An array that shares a host tensor's memory, and keeps it and `lender` alive.
#[pyfunction]
pub(crate) fn view(py: Python<'_>, tensor: Handle, lender: Py<PyAny>, writable: bool) -> PyResult<Bound<'_, PyAny>> {
    to_array(py, Memory::of(py, tensor, Some(lender))?, writable)
}

/// Moves a host tensor's own memory into an array. The tensor gets new memory when it next needs some.
#[pyfunction]
pub(crate) fn take(py: Python<'_>, tensor: Handle) -> PyResult<Bound<'_, PyAny>> {
    let memory = Memory::of(py, tensor, None)?;
    // SAFETY: with null data, nothing is borrowed.
    unsafe { tensor.point_at(py, &Elements { data: null_mut(), ..tensor.elements(py)? }) }?;
    to_array(py, memory, true)
}
