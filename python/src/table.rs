//! The `LITE_*` functions, and their failures as exceptions.

use std::ffi::{CStr, c_int};

pub(crate) use megenginelite_capi::TABLE;
use megenginelite_sys::lite::LiteExtErrorKind;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

pyo3::create_exception!(
    megenginelite,
    LiteError,
    PyRuntimeError,
    "A failure of the runtime. `kind` says of what sort."
);

/// An extension: optional in the table's type, and always present in ours.
macro_rules! extension {
    ($name:ident) => {
        $crate::table::TABLE.$name.expect("the table is complete")
    };
}
pub(crate) use extension;

pub(crate) fn last_error_kind() -> LiteExtErrorKind {
    // SAFETY: it takes no argument.
    unsafe { extension!(LITE_ext_get_last_error_kind)() }
}

/// This thread's last failure.
#[pyfunction]
pub(crate) fn last_error(py: Python<'_>) -> PyErr {
    // SAFETY: the text lasts until this thread fails again.
    let text = unsafe { CStr::from_ptr((TABLE.LITE_get_last_error)()) }.to_string_lossy().into_owned();
    let (kind, error) = (last_error_kind(), LiteError::new_err(text));
    error.value(py).setattr("kind", kind).err().unwrap_or(error)
}

pub(crate) fn check(py: Python<'_>, status: c_int) -> PyResult<()> {
    if status == 0 { Ok(()) } else { Err(last_error(py)) }
}

macro_rules! describe {
    (
        $(#[$table_doc:meta])*
        pub struct $table:ident;
        required { $($(#[$doc:meta])* pub fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ty)?;)* }
        $($optional:ident {
            $($(#[$o_doc:meta])* pub fn $o_name:ident($($o_arg:ident: $o_ty:ty),* $(,)?) $(-> $o_ret:ty)?;)*
        })*
    ) => {
        /// Each function's address and the Rust names of its parameters' types, by its name.
        #[pyfunction]
        pub(crate) fn functions() -> Vec<(&'static str, (usize, Vec<&'static str>))> {
            vec![
                $((stringify!($name), (TABLE.$name as usize, vec![$(stringify!($ty)),*])),)*
                $($((stringify!($o_name), (extension!($o_name) as usize, vec![$(stringify!($o_ty)),*])),)*)*
            ]
        }
    };
}

megenginelite_sys::lite_functions!(describe);
