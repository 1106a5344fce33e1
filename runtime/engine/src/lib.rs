//! Plans and runs models for the megenginelite runtime.
//!
//! A [`Model`] holds what runs share: the program, packed weights, a trace for each family of
//! shapes, and plans for the recent ones.
//! A [`Session`] holds what a run changes.
//!
//! This crate promises no stable interface: applications use `megenginelite`.

mod backend;
mod device;
mod memory;
mod model;
mod plan;
mod pool;
mod prepare;
mod profile;
mod ranges;
mod runner;
mod session;
mod signature;
mod state;
mod workspace;

pub use device::{Description, Device, DeviceId, Survey, survey};
pub use megenginelite_cpu::{ThreadStart, default_threads};
pub use megenginelite_formats as formats;
pub use megenginelite_gpu as gpu;
pub use megenginelite_graph as graph;
pub use megenginelite_graph::program::{Dim, OpenAxes, Port};
pub use megenginelite_graph::{DType, Error, ErrorKind, Limits, Result, Tensor, TensorType};
pub use memory::Memory;
pub use model::{Model, Options};
pub use plan::{Kernel, Plan};
pub use pool::Pooled;
pub use profile::{Event, PLANNING, chrome_trace};
pub use ranges::{InputRange, Sweep};
pub use session::{Input, Place, Session, Sink};
pub use state::{StateOptions, StatePair, States};
pub use workspace::Workspace;

/// Our locks guard caches and scratch memory, which a panic elsewhere leaves usable.
fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
