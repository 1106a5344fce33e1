//! MegEngine Lite's C interface over the megenginelite runtime, as a [`TABLE`]. Exports no symbol.
//!
//! Each function of `vendor/lite-c/*.h` is a Rust function of the same name that returns a `Result`. Its safety
//! contract is the header's: every pointer is null or valid, and so is every handle unless [`check_handles`] was called.
//!
//! This crate promises no stable interface: applications use `megenginelite`.
#![allow(non_snake_case)]

mod args;
mod cache;
mod convert;
mod files;
mod global;
mod handles;
mod log;
mod network;
mod packing;
mod status;
mod tensor;

use std::sync::{Mutex, MutexGuard, PoisonError};

use megenginelite_sys::lite::*;

pub use handles::check_handles;
pub use log::log_to_stderr;

mod functions {
    pub(crate) use crate::cache::*;
    pub(crate) use crate::global::*;
    pub(crate) use crate::network::functions::*;
    pub(crate) use crate::packing::functions::*;
    pub(crate) use crate::status::functions::*;
    pub(crate) use crate::tensor::functions::*;
}

macro_rules! table {
    (
        $(#[$table_doc:meta])*
        pub struct $table:ident;
        required { $($(#[$doc:meta])* pub fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ty)?;)* }
        optional { $($(#[$o_doc:meta])* pub fn $o_name:ident($($o_arg:ident: $o_ty:ty),* $(,)?) $(-> $o_ret:ty)?;)* }
        later { $($(#[$l_doc:meta])* pub fn $l_name:ident($($l_arg:ident: $l_ty:ty),* $(,)?) $(-> $l_ret:ty)?;)* }
    ) => {
        /// Every function of Lite's and of our extensions.
        pub static TABLE: ExtendedLite = {
            let mut table = ExtendedLite::new($table {
                $($name: table!($name($($arg: $ty),*) $(-> $ret)?),)*
                $($o_name: Some(table!($o_name($($o_arg: $o_ty),*) $(-> $o_ret)?)),)*
            });
            $(table.$l_name = Some(table!($l_name($($l_arg: $l_ty),*) $(-> $l_ret)?));)*
            table
        };
    };
    ($name:ident($($arg:ident: $ty:ty),*) $(-> $ret:ty)?) => {{
        unsafe extern "C" fn entry($($arg: $ty),*) $(-> $ret)? {
            // SAFETY: the caller keeps to the header.
            #[allow(unused_unsafe)]
            status::Reply::guard(&mut || unsafe { functions::$name($($arg),*) })
        }
        entry
    }};
}

megenginelite_sys::lite_functions!(table);

/// A panic is reported as an error, after which the object must stay usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// C data that points only at what its owner keeps alive and never changes, or at the caller's user data.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Shared<T>(T);

// SAFETY: we only read through the pointers, or pass them back to C, where Lite allows any thread.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}
