//! Which neighbouring steps one launch may do.

use std::sync::Arc;

use megenginelite_graph::schedule::{Buffer, Step};
use megenginelite_graph::{Op, Schedule};

use super::elementwise::SMALL_MAP;
use super::expression::EXPRESSION_NAMES;
use super::gemv::MOST_ROWS;

/// As [`Plan::decodes`](crate::plan::Plan::decodes). The trips of a loop would each need arguments of their own.
pub(super) fn decodes(schedule: &Schedule) -> bool {
    schedule.decodes && schedule.loops.is_empty()
}

/// The buffer that holds the bytes of `buffer`.
pub(super) fn holder(buffer: usize, schedule: &Schedule) -> usize {
    match &schedule.buffers[buffer] {
        Buffer::Moving(moving) => moving.within,
        _ => buffer,
    }
}

/// How many operands name each buffer.
pub(super) fn count_uses(schedule: &Schedule) -> Vec<u32> {
    let mut uses = vec![0; schedule.buffers.len()];
    for step in &schedule.steps {
        step.operands().for_each(|operand| uses[holder(operand.buffer, schedule)] += 1);
    }
    uses
}

/// The start of `steps`: one step, a step and the one that it may feed, or small maps that are independent.
pub(super) fn next_group<'a>(steps: &'a [Arc<Step>], schedule: &Schedule, uses: &[u32]) -> &'a [Arc<Step>] {
    let feeds =
        |position: usize| steps.get(position + 1).is_some_and(|next| may_feed(&steps[position], next, schedule, uses));
    if feeds(0) {
        return &steps[..2];
    }
    // Elsewhere, which maps are small would follow the shape, and each combination would be a kernel to compile.
    let candidates = if decodes(schedule) { steps.len().min(EXPRESSION_NAMES.len()) } else { 0 };
    let joins = |&position: &usize| {
        let step = &steps[position];
        let is_read = |earlier: &Arc<Step>| step.inputs.iter().any(|input| input.buffer == earlier.output.buffer);
        let is_small_map = matches!(step.op, Op::Map(_)) && step.output.layout.count() <= SMALL_MAP;
        is_small_map && !steps[..position].iter().any(is_read) && !feeds(position)
    };
    &steps[..(0..candidates).take_while(joins).count().max(1)]
}

/// Whether only `next` reads what `step` makes, so that it might compute that as it reads.
fn may_feed(step: &Step, next: &Step, schedule: &Schedule, uses: &[u32]) -> bool {
    let between = step.output.buffer;
    // Merged, a loop's state could be overwritten while it is still being read.
    let overwrites = || {
        let written = holder(next.output.buffer, schedule);
        step.inputs.iter().any(|input| holder(input.buffer, schedule) == written)
    };
    let can_pair = match (&step.op, &next.op) {
        (Op::Map(_), Op::Reduce { .. } | Op::Conv(_)) => true,
        (Op::Map(_) | Op::Norm(_), Op::MatMul(_)) => {
            next.output.layout.shape.iter().rev().skip(1).product::<usize>() <= MOST_ROWS
        }
        _ => false,
    };
    can_pair
        && next.inputs[0].buffer == between
        && uses[between] == 2
        && matches!(schedule.buffers[between], Buffer::Temporary { .. })
        && !overwrites()
}
