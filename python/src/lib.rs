//! `megenginelite._native`. The package calls Lite's C interface through `ctypes`; this module gives it the
//! functions' addresses, and does what `ctypes` cannot do safely or quickly.
//!
//! Networks and tensors arrive as the addresses that the C interface gave out. The package keeps each alive for as
//! long as it can be passed here, and the module is private to it.
#![cfg(feature = "extension")]

mod arrays;
mod buffer_protocol;
mod default_stream;
mod dlpack;
mod interrupt;
mod table;
mod tensor;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::arrays::{copy_in, copy_out, lend, take, view};
    #[pymodule_export]
    use crate::default_stream::wait_for_default_stream;
    #[pymodule_export]
    use crate::dlpack::{from_dlpack, to_dlpack};
    #[pymodule_export]
    use crate::interrupt::{forward, run, wait};
    #[pymodule_export]
    use crate::table::{LiteError, functions, last_error};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("BufferExporter", crate::buffer_protocol::exporter_class(module.py())?)
    }

    #[pyfunction]
    fn log_to_stderr() {
        megenginelite_capi::log_to_stderr();
    }

    #[pyfunction]
    fn command(py: Python<'_>, interpreter: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| megenginelite_cli::main(interpreter, arguments))
    }
}
