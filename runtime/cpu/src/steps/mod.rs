//! Each operator, planned for concrete shapes as one or more kernels that threads share.

mod attention;
pub mod compact;
mod conv;
mod depthwise;
mod epilogue;
mod fallback;
mod indexing;
mod left;
mod map;
mod matmul;
mod merging;
mod points;
mod pool;
mod product;
mod reduce;
mod right;
mod rows;
mod sampling;
mod scatter;
mod tied;
mod wide_product;
mod winograd;
mod winograd_1d;

use std::ops::Range;

use megenginelite_graph::op::{Combine, Window};
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Op, Result};

use crate::frame::Frame;
use crate::planner::Planner;
use crate::tasks::{Kernel, part};

/// A kernel that is a function of a range of independent items. The function is called only under the conditions of
/// [`Kernel::run`], and may rely on them.
struct Split<F> {
    items: usize,
    tasks: usize,
    scratch_bytes: usize,
    run: F,
}

impl<F: Fn(&Frame, Range<usize>, *mut u8) -> Result<()> + Send + Sync + 'static> Split<F> {
    fn push(planner: &mut Planner, items: usize, cycles: usize, scratch_bytes: usize, run: F) {
        planner.push(Self { items, tasks: planner.tasks(cycles).min(items), scratch_bytes, run });
    }
}

impl<F: Fn(&Frame, Range<usize>, *mut u8) -> Result<()> + Send + Sync> Kernel for Split<F> {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()> {
        (self.run)(frame, part(self.items, self.tasks, task), scratch)
    }
}

/// The taps of the window at position `output` that fall on `size` elements of data.
#[inline]
fn taps_on_data(window: &Window, output: usize, size: usize) -> Range<usize> {
    let taps_before = |position: usize| {
        let distance = position.saturating_sub(output * window.stride);
        window.size.min(if window.dilation == 1 { distance } else { distance.div_ceil(window.dilation) })
    };
    taps_before(window.pad_before)..taps_before(window.pad_before + size)
}

/// `operand` with the shape of `output`.
fn broadcast(operand: &Operand, output: &Operand) -> Operand {
    Operand { layout: operand.layout.broadcast(&output.layout.shape), ..*operand }
}

/// Whether the kernels of `op` depend on which of its operands are constants, and on their values.
pub fn reads_constants(op: &Op) -> bool {
    matches!(op, Op::Conv(_) | Op::MatMul(_) | Op::Gather { .. })
}

/// Pushes the kernels of one step, and returns the name of their method where there is a choice.
pub fn plan(planner: &mut Planner, op: &Op, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let dtype = inputs.first().map_or(output.dtype, |input| input.dtype);
    let (floats, bytes) = (dtype == DType::F32, matches!(dtype, DType::U8 | DType::I8));
    match op {
        Op::Map(expr) => map::plan(planner, expr, inputs, output).map(|()| ""),
        Op::Conv(op) if floats || bytes => conv::plan(planner, op, inputs, output),
        Op::MatMul(op) if floats || bytes => matmul::plan(planner, op, inputs, output),
        Op::MatMul(op) if !dtype.is_half() => wide_product::plan(planner, op, inputs, output),
        Op::Pool(op) if floats || bytes => pool::plan(planner, op, &inputs[0], output),
        &Op::Softmax { log } if floats => rows::softmax(planner, log, &inputs[0], output),
        &Op::Softmax { log } if dtype == DType::F64 => rows::softmax_in_steps(planner, log, &inputs[0], output),
        Op::Norm(op) if floats => rows::norm(planner, op, inputs, output),
        Op::Attention(op) if floats => attention::plan(planner, op, inputs, output),
        &Op::Reduce { mode, axis } => reduce::plan(planner, mode, axis, &inputs[0], output),
        &Op::Cumulative { product, axis } => reduce::cumulative(planner, product, axis, &inputs[0], output),
        &Op::Argsort { descending, .. } => rows::argsort(planner, descending, &inputs[0], output),
        Op::Gather { .. } if planner.stack_behind(output).is_some() => {
            compact::experts::choose(planner, inputs, output)
        }
        Op::Gather { axis: 0 } => match compact::lookup::table(planner, &inputs[0]) {
            Some(table) => compact::lookup::plan(planner, &table, inputs, output),
            None if tied::is_tied(planner, &inputs[0]) => tied::gather(planner, inputs, output),
            None => indexing::gather(planner, 0, inputs, output),
        },
        &Op::Gather { axis } => indexing::gather(planner, axis, inputs, output),
        Op::GatherNd => scatter::gather_nd(planner, inputs, output),
        &Op::Scatter(combine) if combine == Combine::Replace || !dtype.is_half() => {
            scatter::scatter(planner, combine, inputs, output)
        }
        &Op::Resample { axis, step } if floats => sampling::resample(planner, axis, step, inputs, output),
        &Op::Sample(op) if floats => sampling::sample(planner, op, inputs, output),
        &Op::RoiAlign(op) if floats => sampling::roi_align(planner, op, inputs, output),
        _ => fallback::plan(planner, op, inputs, output),
    }
}
