//! Kernels index raw memory, so what they assume of a schedule is checked rather than trusted.
//!
//! It is in parts, so that a back end checks a [`step`] and finds its operands' [`bytes`] only when it plans that step.
//! For each schedule it checks the [`loops`], and those bytes against each buffer's [`bounds`].

use std::ops::Range;

use super::{Buffer, Moving, Operand, Step};
use crate::{Op, Result, Schedule, TensorType, ensure, error};

/// What steps may do with a buffer.
#[derive(Clone, Copy)]
pub struct Bounds {
    bytes: usize,
    writable: bool,
    /// Whether operands must start where it does.
    whole: bool,
}

impl Bounds {
    #[inline]
    pub fn check(self, bytes: Range<usize>, written: bool) -> Result<()> {
        ensure!(bytes.end <= self.bytes, Internal, "an operand is scheduled beyond its buffer");
        ensure!(self.writable || !written, Internal, "an output is scheduled in a buffer that is only read");
        ensure!(!self.whole || bytes.start == 0, Internal, "a part of a constant is scheduled");
        Ok(())
    }
}

#[inline]
pub fn bounds(schedule: &Schedule, buffer: &Buffer) -> Result<Bounds> {
    let (bytes, writable) = match buffer {
        Buffer::Input(index) => (schedule.inputs.get(*index).map(TensorType::bytes), false),
        Buffer::Output(index) => (schedule.outputs.get(*index).map(TensorType::bytes), true),
        Buffer::Constant(constant) | Buffer::Viewed(constant) => (Some(constant.ty().bytes()), false),
        Buffer::Table(tensor) => (Some(tensor.bytes().len()), false),
        Buffer::Temporary { bytes } => (Some(*bytes), true),
        Buffer::Moving(moving) => return row_bounds(schedule, moving),
    };
    let bytes = bytes.ok_or_else(|| error!(Internal, "a buffer is scheduled for a port that does not exist"))?;
    Ok(Bounds { bytes, writable, whole: matches!(buffer, Buffer::Constant(_)) })
}

fn row_bounds(schedule: &Schedule, moving: &Moving) -> Result<Bounds> {
    let Moving { within, bytes, start, stride, rows, first, .. } = *moving;
    let wrong = || error!(Internal, "{moving:?} is scheduled wrongly");
    let within =
        schedule.buffers.get(within).filter(|within| !matches!(within, Buffer::Moving(_) | Buffer::Constant(_)));
    let within = bounds(schedule, within.ok_or_else(wrong)?)?;
    let end = rows.checked_sub(1).and_then(|last| last.checked_mul(stride)?.checked_add(start)?.checked_add(bytes));
    let aligned = start.is_multiple_of(16) && (rows == 1 || stride.is_multiple_of(16));
    let valid = aligned && first < rows && rows <= isize::MAX as usize && end.is_some_and(|end| end <= within.bytes);
    valid.then_some(Bounds { bytes, ..within }).ok_or_else(wrong)
}

pub fn loops(schedule: &Schedule) -> Result<()> {
    let mut end = 0;
    for repeated in &schedule.loops {
        let Range { start, end: next } = repeated.steps;
        let valid = end <= start && start < next && next <= schedule.steps.len() && repeated.trips > 0;
        ensure!(valid, Internal, "{repeated:?} is scheduled wrongly");
        end = next;
    }
    Ok(())
}

/// From the first byte of `operand` to its last, if it is not empty and has a buffer.
#[inline]
pub fn bytes(schedule: &Schedule, Operand { buffer, dtype, layout }: &Operand) -> Result<Range<usize>> {
    let mut axes = layout.shape.iter().zip(&layout.strides);
    let last = axes
        .try_fold(layout.offset, |last, (size, &stride)| last.checked_add(size.checked_sub(1)?.checked_mul(stride)?));
    let end = last.and_then(|last| last.checked_add(1)?.checked_mul(dtype.size()));
    end.filter(|_| *buffer < schedule.buffers.len() && layout.shape.len() == layout.strides.len())
        .map(|end| layout.offset * dtype.size()..end)
        .ok_or_else(|| error!(Internal, "an operand is scheduled wrongly"))
}

/// All but where the operands are, each of which has its [`bytes`].
pub fn step(step: &Step) -> Result<()> {
    ensure!(has_types(step) && has_strides(step), Internal, "the operands are scheduled wrongly");
    Ok(())
}

fn has_types(step: &Step) -> bool {
    let types: Result<Vec<_>> =
        step.operands().map(|operand| TensorType::new(operand.dtype, &operand.layout.shape[..])).collect();
    let Ok(types) = types else { return false };
    let (inputs, output) = (types[..step.inputs.len()].iter().collect::<Vec<_>>(), &types[step.inputs.len()]);
    match step.op.infer(&inputs) {
        // An expression of literals alone fills any shape.
        Ok(inferred) => inferred == *output || (inputs.is_empty() && inferred.dtype() == output.dtype()),
        Err(_) => false,
    }
}

fn has_strides(step: &Step) -> bool {
    step.operands().enumerate().all(|(position, Operand { layout, .. })| match (&step.op, position) {
        (Op::Map(_), _) => true,
        (Op::Conv(_) | Op::MatMul(_) | Op::Pool(_), _) if position == step.inputs.len() => {
            layout.row_stride().is_some()
        }
        (Op::Conv(_) | Op::Pool(_), 0) => layout.row_stride().is_some(),
        (Op::MatMul(_), 1) | (Op::Conv(_) | Op::MatMul(_), 2..) => true,
        (Op::Attention(_), 3..) if position < step.inputs.len() => true,
        (Op::MatMul(_) | Op::Attention(_), _) if position < step.inputs.len() => layout.has_dense_rows(),
        _ => layout.is_contiguous(),
    })
}
