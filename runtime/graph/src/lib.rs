//! Operators, passes and memory planning for the megenginelite runtime. Knows no file format and no device.
//!
//! A [`Program`] is traced into a [`Graph`] by a [`Builder`], rewritten by [`passes`], and laid out as a
//! [`Schedule`] for a back end. [`mod@reference`] defines what every operator computes.
//!
//! This crate promises no stable interface: applications use `megenginelite`.

#![forbid(unsafe_code)]

mod blocks;
pub mod builder;
mod bytes;
mod constant;
mod dtype;
mod error;
mod expr;
mod graph;
mod half_floats;
mod infer;
mod limits;
mod mode;
pub mod op;
pub mod passes;
pub mod program;
pub mod reference;
pub mod schedule;
pub mod shape;
pub mod size;
mod table;
mod tensor;
mod watch;
mod weight_cache;

pub use blocks::{BlockData, BlockFormat, BlockMatrix, Codebook};
pub use builder::Builder;
pub use bytes::AlignedBytes;
pub use constant::Constant;
pub use dtype::{DType, Element, Scalar};
pub use error::{Error, ErrorKind, Result};
pub use expr::{Expr, Term};
pub use graph::{Graph, Node, Value};
pub use limits::Limits;
pub use mode::{Domain, Mode};
pub use op::Op;
pub use program::Program;
pub use schedule::Schedule;
pub use shape::{GraphType, TensorType};
pub use size::{Extent, IntoSize, Size};
pub use table::Table;
pub use tensor::Tensor;
pub use watch::Watch;
pub use weight_cache::WeightCache;
