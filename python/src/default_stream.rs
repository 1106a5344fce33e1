//! Waiting for other libraries' work on a GPU. Our streams do not wait for the default stream by themselves.

use std::ffi::c_int;
use std::ptr::null_mut;

use megenginelite_sys::lite::{LITE_CUDA, LITE_EXT_HIP, LiteDeviceType};
use megenginelite_sys::{cuda, hip};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

fn succeeded(status: impl Into<i64>) -> Result<(), String> {
    match status.into() {
        0 => Ok(()),
        status => Err(format!("status {status}")),
    }
}

fn wait_for_cuda(index: c_int) -> Result<(), String> {
    let driver = cuda::driver().map_err(ToString::to_string)?;
    let (mut device, mut context) = (0, null_mut());
    // SAFETY: the pointers are to locals, and the thread gets its own context back.
    unsafe {
        succeeded((driver.cuDeviceGet)(&mut device, index))?;
        succeeded((driver.cuDevicePrimaryCtxRetain)(&mut context, device))?;
        succeeded((driver.cuCtxPushCurrent_v2)(context))?;
        succeeded((driver.cuStreamSynchronize)(null_mut())).and(succeeded((driver.cuCtxPopCurrent_v2)(&mut context)))
    }
}

fn wait_for_hip(index: c_int) -> Result<(), String> {
    let runtime = hip::runtime().map_err(ToString::to_string)?;
    let mut previous = 0;
    // SAFETY: the pointer is to a local, and the thread gets its own device back.
    unsafe {
        succeeded((runtime.hipGetDevice)(&mut previous))?;
        succeeded((runtime.hipSetDevice)(index))?;
        succeeded((runtime.hipStreamSynchronize)(null_mut())).and(succeeded((runtime.hipSetDevice)(previous)))
    }
}

#[pyfunction]
pub(crate) fn wait_for_default_stream(py: Python<'_>, device_type: LiteDeviceType, index: c_int) -> PyResult<()> {
    let waited = py.detach(|| match device_type {
        LITE_CUDA => wait_for_cuda(index),
        LITE_EXT_HIP => wait_for_hip(index),
        _ => Ok(()),
    });
    waited.map_err(|cause| PyRuntimeError::new_err(format!("cannot wait for the GPU's default stream: {cause}")))
}
