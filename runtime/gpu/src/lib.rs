//! The GPU back end of the megenginelite runtime: HIP and CUDA kernels, generated and compiled at run time.
//!
//! A [`Compiler`] turns a [`Schedule`](megenginelite_graph::Schedule) into an [`Executable`], which threads share.
//! Each caller runs them through an [`Instance`] of its own. The kernels' text is in `kernels/`; `lower` chooses and
//! configures them.
//!
//! This crate promises no stable interface: applications use `megenginelite`.

// With neither driver, most of the crate cannot be reached.
#![cfg_attr(not(any(feature = "hip", feature = "cuda")), allow(unused))]

mod blocks;
mod compile;
mod device;
mod driver;
mod executable;
mod fork;
mod instance;
mod lower;
mod memory;
#[cfg(feature = "miopen")]
mod miopen;
pub mod offline;
mod parallel;
mod pinned;
mod plan;
pub mod selftest;
mod spares;
mod stream;
mod target;
mod tensor_map;
mod tuner;
mod weights;

pub use compile::{
    Progress, cache_folder, choices_written, export_choices, import_choices, set_cache_folder, set_compile_progress,
};
pub use device::{Api, DeviceInfo, Gpu, devices};
pub use executable::{Compiler, Executable};
pub use fork::check_not_forked;
pub use instance::{Allocator, Input, Instance, Output};
use megenginelite_graph::{Error, ErrorKind, Result};
pub use memory::DeviceBuffer;
pub use pinned::PinnedBuffer;
pub use plan::KernelInfo;
pub use spares::Spares;
use stream::Stream;
pub use target::Target;
