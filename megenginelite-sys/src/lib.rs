//! Raw bindings to MegEngine Lite, HIP and CUDA. Applications want the safe crate, `megenginelite`.
//!
//! Nothing is linked at build time. Each module holds the types of one header under `vendor/` and a
//! [`FunctionTable`], which [`load`] fills from a shared library at run time.
//!
//! The bindings are checked in. After changing a header, with libclang installed:
//!
//! ```text
//! cargo run -p megenginelite-hip-sys --features bindgen --example regenerate
//! ```

pub mod cuda;
pub mod hip;
pub mod hiprtc;
pub mod lite;
mod loader;
#[cfg(feature = "miopen")]
pub mod miopen;
pub mod nvrtc;
mod search;
mod table;

pub use loader::{Attempt, Library, LoadError, Loaded, load};
pub use table::FunctionTable;
