//! Kernels index raw memory, so what they assume of a schedule is checked here rather than trusted.

use megenginelite_graph::schedule::{Buffer, Operand, Step};
use megenginelite_graph::{Op, Result, Schedule, TensorType, ensure};

pub fn schedule(schedule: &Schedule) -> Result<()> {
    ensure!(schedule.loops.is_empty(), Internal, "a loop reached the CPU back end");
    for step in &schedule.steps {
        let writable =
            matches!(schedule.buffers.get(step.output.buffer), Some(Buffer::Output(_) | Buffer::Temporary { .. }));
        let valid = writable && step.operands().all(|operand| is_in_bounds(schedule, operand));
        ensure!(valid && has_types(step) && has_strides(step), Internal, "node {:?} is scheduled wrongly", step.origin);
    }
    Ok(())
}

fn is_in_bounds(schedule: &Schedule, Operand { buffer, dtype, layout }: &Operand) -> bool {
    let bytes = match schedule.buffers.get(*buffer) {
        Some(Buffer::Input(index)) => schedule.inputs.get(*index).map(TensorType::bytes),
        Some(Buffer::Output(index)) => schedule.outputs.get(*index).map(TensorType::bytes),
        Some(Buffer::Constant(constant)) => Some(constant.ty().bytes()),
        Some(Buffer::Temporary { bytes }) => Some(*bytes),
        Some(Buffer::Viewed(_) | Buffer::Table(_) | Buffer::Moving(_)) | None => None,
    };
    let mut axes = layout.shape.iter().zip(&layout.strides);
    let last = axes
        .try_fold(layout.offset, |last, (size, &stride)| last.checked_add(size.checked_sub(1)?.checked_mul(stride)?));
    layout.shape.len() == layout.strides.len()
        && last.zip(bytes).is_some_and(|(last, bytes)| last < bytes / dtype.size())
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
