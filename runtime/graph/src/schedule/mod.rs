//! A graph as kernels over buffers: what a back end compiles.
//!
//! Steps hold no `Input`, `Constant` or layout operator, no operand is empty, and a step's output never overlaps its
//! inputs, though they may share a buffer and interleave in it. What else a kernel may assume of its operands:
//!
//! | Step | Operands |
//! |---|---|
//! | `Map` | any strides; inputs have the output's shape, with stride 0 where they broadcast |
//! | `Conv`, `Pool` | data and output have a [row stride](Layout::row_stride); weights are contiguous |
//! | `MatMul` | `a` and the output have [dense rows](Layout::has_dense_rows); `b` is dense along one of its last two axes; both have the output's batch axes, with stride 0 where they broadcast; the output has a row stride |
//! | an epilogue's inputs | as for `Map` |
//! | `Attention` | `q`, `k` and `v` have dense rows; the mask is `[batch, heads, queries, keys]` with any strides; the output is contiguous |
//! | all others | contiguous |
//!
//! Any operand may start at an offset, except that a constant's is 0: it is the whole constant, perhaps broadcast.
//!
//! Two buffers may name one output: an input that a run [appends](OpenSchedule::appended) to is the start of that
//! output, which no step writes.
//!
//! The steps of a [`Loop`] run once for each trip, and find their part of a tensor through a [`Moving`] buffer.
//!
//! Each back end holds a schedule to this with [`check`].

mod build;
pub mod check;
mod layout;
mod memory;
mod open;
mod scan;
mod state;

use std::ops::Range;
use std::sync::Arc;

pub use layout::Layout;
pub use memory::{Allocator, Lifetimes, MemoryPlan};
pub use open::OpenSchedule;
pub use state::Storage;

use crate::{Constant, DType, Extent, Limits, Op, Tensor, TensorType};

#[derive(Clone, Debug)]
pub enum Buffer {
    /// The caller's contiguous input with this number. Never written.
    Input(usize),
    /// The caller's contiguous output with this number. Later steps may read it.
    Output(usize),
    Constant(Constant),
    /// A constant that is read through any view, as an input is. It must not be packed or folded.
    Viewed(Constant),
    /// Values that belong to these sizes alone, such as positions. Read as an input is, and gone with the plan.
    Table(Tensor),
    /// A part of the arena.
    Temporary {
        bytes: usize,
    },
    Moving(Moving),
}

/// A row of another buffer, and another row on each trip of a loop. Rows start at multiples of 16 bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Moving<S = usize> {
    /// The position of a buffer that is neither `Moving` nor `Constant`.
    pub within: usize,
    /// The size of a row.
    pub bytes: S,
    /// Where row 0 starts, and how far apart rows are, in bytes.
    pub start: S,
    pub stride: S,
    pub rows: S,
    /// The row of the first trip. Each trip takes the next, or with `reversed` the one before, and wraps around.
    pub first: S,
    pub reversed: bool,
}

impl Moving {
    /// Where the row of `trip` starts, in bytes.
    pub fn offset(&self, trip: usize) -> usize {
        let ahead = if self.reversed { self.rows - trip % self.rows } else { trip };
        self.start + (self.first + ahead) % self.rows * self.stride
    }
}

/// Steps that are repeated. No kernel may span either end, and no buffer that they touch is reused among them. Only
/// [`Moving`] buffers take what they write to the next trip, or out of the loop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    pub steps: Range<usize>,
    /// At least 1.
    pub trips: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand<S = usize> {
    /// A position in [`Schedule::buffers`].
    pub buffer: usize,
    pub dtype: DType,
    pub layout: Layout<S>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step<S: Extent = usize> {
    pub op: Op<S>,
    pub inputs: Vec<Operand<S>>,
    pub output: Operand<S>,
    /// The name of the model's operator that this step came from.
    pub origin: Arc<str>,
}

#[derive(Clone, Debug)]
pub struct Schedule {
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
    pub buffers: Vec<Buffer>,
    /// The schedules of one family of shapes number their buffers and steps alike, and share each step that no open
    /// axis reaches.
    pub steps: Vec<Arc<Step>>,
    /// In order; none is empty or inside another.
    pub loops: Vec<Loop>,
    /// Whether a run appends a few tokens to a cache, so that the next has the same steps and a few more keys.
    pub decodes: bool,
    pub limits: Limits,
}

impl Schedule {
    /// The constant that `operand` reads, if it reads one.
    pub fn constant(&self, operand: &Operand) -> Option<&Constant> {
        match &self.buffers[operand.buffer] {
            Buffer::Constant(constant) => Some(constant),
            _ => None,
        }
    }
}

impl<S: Extent> Step<S> {
    /// The inputs, then the output.
    pub fn operands(&self) -> impl Iterator<Item = &Operand<S>> {
        self.inputs.iter().chain([&self.output])
    }
}

impl Step {
    /// Floating-point or integer operations in the step's products, a multiply-add counting as two.
    pub fn operations(&self) -> u64 {
        let shape = |input: usize| &self.inputs[input].layout.shape;
        let outputs = self.output.layout.count() as u64;
        let terms = match self.op {
            Op::Conv(_) => shape(1)[1..].iter().product::<usize>(),
            Op::MatMul(_) => shape(0)[shape(0).len() - 1],
            Op::Attention(_) => shape(1)[1] * (shape(1)[3] + shape(2)[3]) / shape(2)[3],
            _ => 0,
        };
        outputs.saturating_mul(2 * terms as u64)
    }
}
