//! Runs `.mge` and ONNX models on AMD GPUs, Hygon DCUs, NVIDIA GPUs and CPUs.
//!
//! ```
//! use megenginelite::{Network, Tensor};
//!
//! let mut network = Network::load("tests/models/linear.mge")?;
//! network.set_input("x", &Tensor::from_vec([1, 2], vec![1.0f32, 2.0])?)?;
//! network.run()?;
//! assert_eq!(network.output::<f32>("y")?.as_slice()?, [1.0, 2.0, 3.0]);
//! # Ok::<(), megenginelite::Error>(())
//! ```
//!
//! The examples all use that model. For each row `[a, b]` of `x`, `y` has a row `[a, b, a + b]`.
//!
//! | To | See |
//! |---|---|
//! | choose the device, threads or precision | [`NetworkBuilder`], [`Device`] |
//! | pass `ndarray` arrays in and out | [`TensorView`], [`TensorRef::as_ndarray`] |
//! | run on your own memory, with no copies | [`Network::bind`] |
//! | keep data on the GPU | [`Memory`], [`NetworkBuilder::device_output`] |
//! | generate tokens, or carry a recurrent state | [`State`], [`NetworkBuilder::kv_cache`] |
//! | serve many threads or tasks | [`NetworkPool`], [`Network::run_async`] |
//! | stop a run, or bound what a model may use | [`Canceller`], [`Limit`] |
//! | call LayerNorm, attention or an elementwise function with no model | [`Operator`] |
//! | drive MegEngine Lite's own library | [`Library::open`] |
//!
//! # Features
//!
//! `embedded` is the runtime; without it the crate is bindings alone. `onnx`, `hip` and `cuda` add that format and
//! those devices to it. These four are on by default. `miopen` forwards a convolution to MIOpen where that is faster.
//! No feature needs anything installed to build.
//!
//! # Debug builds
//!
//! The CPU kernels are very slow without optimisation. This, in your `Cargo.toml`, optimises your dependencies and
//! leaves your own code as it is:
//!
//! ```toml
//! [profile.dev.package."*"]
//! opt-level = 3
//! debug-assertions = false
//! ```
//!
//! Messages go to [`tracing`].
#![warn(missing_docs)]

mod callbacks;
mod device;
mod dtype;
mod error;
mod ffi;
mod library;
#[cfg(doctest)]
mod misuse;
mod network;
mod operator;
mod pool;
mod tensor;

pub use half::{self, bf16, f16};
pub use megenginelite_sys as sys;
pub use ndarray::{self, Slice};
pub use tracing::Level;

pub use callbacks::{Allocator, PackedSettings};
pub use device::{Device, DeviceInfo, Memory};
pub use dtype::{DType, Dyn, Element, Typing};
pub use error::{Error, ErrorKind, Result};
pub use library::Library;
pub use network::{
    Binding, Canceller, Dim, Hint, IoInfo, IoKey, Limit, Metadata, ModelInfo, Network, NetworkBuilder, Precision, Run,
    State,
};
pub use operator::Operator;
pub use pool::{Lease, NetworkPool, Pool, TensorPool};
pub use tensor::{DynTensor, Tensor, TensorRef, TensorView, TensorViewMut};

/// Locks a mutex whose data a panic cannot leave half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
