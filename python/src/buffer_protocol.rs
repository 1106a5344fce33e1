//! A base class that exports the buffer of whatever its subclass's `__array__` returns.
//!
//! A class written in Python can export a buffer only from 3.12, and PyO3 offers the protocol in the stable ABI only
//! from 3.11. The slot and the function are the same in 3.9, and this module never looks inside a `Py_buffer`.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pyo3::ffi::{self, PyObject, PyType_Slot, PyType_Spec};
use pyo3::prelude::*;

const GET_BUFFER_SLOT: c_int = 1;

unsafe extern "C" {
    fn PyObject_GetBuffer(exporter: *mut PyObject, view: *mut c_void, flags: c_int) -> c_int;
}

unsafe extern "C" fn get_buffer(object: *mut PyObject, view: *mut c_void, flags: c_int) -> c_int {
    // SAFETY: Python calls this attached, with a live object. The view holds a reference of its own to the array.
    unsafe {
        let array = ffi::PyObject_CallMethod(object, c"__array__".as_ptr(), std::ptr::null());
        if array.is_null() {
            return -1;
        }
        let status = PyObject_GetBuffer(array, view, flags);
        ffi::Py_DecRef(array);
        status
    }
}

pub(crate) fn exporter_class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let mut slots = [
        PyType_Slot { slot: GET_BUFFER_SLOT, pfunc: get_buffer as *mut c_void },
        PyType_Slot { slot: 0, pfunc: null_mut() },
    ];
    let mut spec = PyType_Spec {
        name: c"megenginelite._native.BufferExporter".as_ptr(),
        basicsize: 0,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_BASETYPE) as _,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: the list of slots is terminated, the name is static, and the rest is copied.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }
}
