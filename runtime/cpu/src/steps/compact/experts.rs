//! A product with matrices that a `Gather` chooses from a constant stack, as in a mixture of experts. The matrices are
//! not copied: the gather leaves only their numbers in its output, and the product reads them where they are packed.

use std::collections::HashMap;

use megenginelite_graph::schedule::{Buffer, Operand, Step};
use megenginelite_graph::{DType, Op, Result, Schedule};

use crate::planner::Planner;
use crate::simd::InstructionSet;
use crate::steps::Split;
use crate::steps::indexing::Indices;
use crate::weights::Compact;

/// The stacks that are chosen from, by the buffer that holds the numbers of the choices.
pub fn find(set: InstructionSet, schedule: &Schedule) -> HashMap<usize, Compact> {
    let mut found: HashMap<_, _> = schedule.steps.iter().filter_map(|step| stack(set, schedule, step)).collect();
    if found.is_empty() {
        return found;
    }
    // Such a buffer must have two uses: the gather, and as the right operand of one product.
    let mut uses = vec![(0, None); schedule.buffers.len()];
    for step in &schedule.steps {
        for (position, operand) in step.operands().enumerate() {
            if let Some((count, right)) = uses.get_mut(operand.buffer) {
                *count += 1;
                *right = right.or((matches!(step.op, Op::MatMul(_)) && position == 1).then_some(operand));
            }
        }
    }
    for buffer in &schedule.buffers {
        if let Buffer::Moving(moving) = buffer {
            uses.get_mut(moving.within).into_iter().for_each(|(count, _)| *count += 1);
        }
    }
    found.retain(|buffer, stack| matches!(uses[*buffer], (2, Some(right)) if takes_whole_matrices(right, stack)));
    found
}

fn stack(set: InstructionSet, schedule: &Schedule, step: &Step) -> Option<(usize, Compact)> {
    let (Op::Gather { axis: 0 }, [data, _], output) = (&step.op, &step.inputs[..], &step.output) else { return None };
    let (Buffer::Constant(constant), &Buffer::Temporary { bytes }) =
        (schedule.buffers.get(data.buffer)?, schedule.buffers.get(output.buffer)?)
    else {
        return None;
    };
    let is_stack = data.layout.shape.len() == 3 && constant.ty().shape() == &data.layout.shape[..];
    if !is_stack || output.dtype != DType::F32 || output.layout.count().checked_mul(4) != Some(bytes) {
        return None;
    }
    let stack = Compact::of_blocks(set, constant, false).or_else(|| Compact::of_floats(set, constant, false))?;
    Some((output.buffer, stack))
}

/// Whether `right` is the gathered matrices, each transposed.
fn takes_whole_matrices(right: &Operand, stack: &Compact) -> bool {
    let (depth, columns, layout) = (stack.strips.depth, stack.strips.columns, &right.layout);
    let Some(rank) = layout.shape.len().checked_sub(2).filter(|_| layout.strides.len() == layout.shape.len()) else {
        return false;
    };
    let steps_whole = |axis: usize| layout.shape[axis] == 1 || layout.strides[axis].is_multiple_of(depth * columns);
    (right.dtype, layout.offset) == (DType::F32, 0)
        && layout.shape[rank..] == [depth, columns]
        && layout.strides[rank..] == [1, depth]
        && (0..rank).all(steps_whole)
}

/// Writes the checked indices as u32.
pub fn choose(planner: &mut Planner, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (size, count, wide) = (inputs[0].layout.shape[0], inputs[1].layout.count(), inputs[1].dtype == DType::I64);
    let (indices, output) = (planner.address(&inputs[1])?, planner.address(output)?);
    Split::push(planner, 1, 0, 0, move |frame, _, _| {
        let indices = Indices { first: frame.at(&indices), wide, size };
        for at in 0..count {
            // SAFETY: the output has at least a float for each index.
            unsafe { *frame.at(&output).cast::<u32>().add(at) = indices.get(at)? as u32 };
        }
        Ok(())
    });
    Ok("in place")
}
