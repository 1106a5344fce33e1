//! What the bindings, the runtime and the command have in common. It knows nothing of models.
//!
//! This crate promises no stable interface: applications use `megenginelite`.
#![forbid(unsafe_code)]

#[cfg(feature = "files")]
pub mod atomic_file;
mod process;
pub mod strided;
mod worker;

pub use process::Process;
pub use worker::Worker;
