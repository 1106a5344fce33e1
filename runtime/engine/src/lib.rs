//! Plans and runs models for the megenginelite runtime.
//!
//! A [`Model`] holds what runs share: the program, packed weights, and a plan for each recent set of input shapes.
//! A [`Session`] holds what a run changes.
//!
//! This crate promises no stable interface: applications use `megenginelite`.

mod backend;
mod device;
mod memory;
mod model;
mod plan;
mod pool;
mod profile;
mod session;
mod signature;
mod workspace;

pub use device::{Description, Device, DeviceId, Survey, survey};
pub use megenginelite_cpu::{ThreadStart, default_threads};
pub use megenginelite_formats as formats;
pub use megenginelite_gpu as gpu;
pub use megenginelite_graph as graph;
pub use megenginelite_graph::program::{Dim, Port};
pub use megenginelite_graph::{DType, Error, ErrorKind, Limits, Result, Tensor, TensorType};
pub use memory::Memory;
pub use model::{Model, Options};
pub use plan::{Kernel, Plan};
pub use pool::Pooled;
pub use profile::{Event, chrome_trace};
pub use session::{Input, Place, Session};
pub use workspace::Workspace;

/// Our locks guard caches and scratch memory, which a panic elsewhere leaves usable.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
