//! Moves transposes towards the outputs, where they meet others and cancel. This keeps data channels last from one
//! convolution to the next, and takes the head shuffles away from attention.

use super::group_norm;
use super::rewrite::{Rewrite, rewrite};
use crate::shape::{invert, permute};
use crate::{Builder, Graph, Op, Result, Size, Value};

pub(super) fn sink(graph: &Graph) -> Result<Graph> {
    let sunk = sink_to_outputs(graph)?;
    let is_transposed_resample = |&output: &Value| {
        matches!(sunk[output].op, Op::Transpose(_)) && matches!(sunk[sunk[output].inputs[0]].op, Op::Resample { .. })
    };
    if sunk.outputs().iter().any(is_transposed_resample) { hoist_from_outputs(&sunk) } else { Ok(sunk) }
}

fn sink_to_outputs(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, _, node| {
        if let Op::Norm(_) = node.op {
            return group_norm::channels_last(frame, node);
        }
        let (inputs, new) = (frame.inputs(node), &mut frame.new);
        let leader = match node.op {
            // The latest input decides, as that is the one whose epilogue the map can become.
            Op::Map(_) => computed(new, &inputs).filter(|&input| new.ty(input).count().matches(node.ty.count())).max(),
            Op::Concat { .. } => {
                let parts = || computed(new, &inputs);
                let size = |part: Value| new.ty(part).present_count();
                let transposed = parts().filter(|&part| order_of(new, part).is_some());
                let majority = 2 * transposed.clone().map(size).sum::<usize>() >= parts().map(size).sum();
                transposed.max_by_key(|&part| size(part)).filter(|_| majority)
            }
            _ => inputs.first().copied(),
        };
        let Some(order) = leader.and_then(|leader| order_of(new, leader)) else { return Ok(None) };
        let undo = invert(&order);
        let (op, data_inputs) = match node.op {
            Op::Reshape(ref shape) => return reshape(new, inputs[0], &order, shape).map(Some),
            _ if order.len() != node.ty.rank() => return Ok(None),
            Op::Map(_) => (node.op.clone(), inputs.len()),
            Op::Concat { axis } => (Op::Concat { axis: order[axis] }, inputs.len()),
            Op::Slice(ref ranges) => (Op::Slice(permute(ranges, &undo)), 1),
            Op::Broadcast(ref shape) => (Op::Broadcast(permute(shape, &undo)), 1),
            Op::Reduce { mode, axis } => (Op::Reduce { mode, axis: order[axis] }, 1),
            Op::Cumulative { product, axis } => (Op::Cumulative { product, axis: order[axis] }, 1),
            Op::Gather { axis } => (Op::Gather { axis: order[axis] }, 1),
            Op::Resample { axis, step } => (Op::Resample { axis: order[axis], step }, 1),
            _ => return Ok(None),
        };
        let mut inputs = inputs;
        for input in &mut inputs[..data_inputs] {
            let aligned = new.with_rank(*input, order.len())?;
            *input = new.transpose(aligned, &undo)?;
        }
        let result = new.push(op, &inputs)?;
        new.transpose(result, &order).map(Some)
    })
}

/// A transpose that reaches an output is a copy. Where the output was upsampled, as a segmentation is, copy it before.
fn hoist_from_outputs(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, value, node| match &node.op {
        Op::Transpose(order) if frame.readers(value).all(|reader| reader.is_none()) => {
            transpose_before_upsampling(frame, node.inputs[0], order).map(Some)
        }
        _ => Ok(None),
    })
}

fn transpose_before_upsampling(frame: &mut Rewrite, old: Value, order: &[usize]) -> Result<Value> {
    let (graph, node) = (frame.old, &frame.old[old]);
    match node.op {
        Op::Resample { axis, step }
            if frame.is_private(old)
                && node.ty.present_count() / 2 >= graph[node.inputs[0]].ty.present_count().max(1) =>
        {
            let mut inputs = frame.inputs(node);
            inputs[0] = transpose_before_upsampling(frame, node.inputs[0], order)?;
            frame.new.push(Op::Resample { axis: invert(order)[axis], step }, &inputs)
        }
        _ => frame.new.transpose(frame.get(old), order),
    }
}

fn computed<'a>(new: &'a Builder, values: &'a [Value]) -> impl Iterator<Item = Value> + Clone + 'a {
    values.iter().copied().filter(|&value| new.as_constant(value).is_none())
}

fn order_of(new: &Builder, value: Value) -> Option<Vec<usize>> {
    match &new.node(value).op {
        Op::Transpose(order) => Some(order.clone()),
        _ => None,
    }
}

/// Old axes that a reshape turns into new ones, independently of all others.
#[derive(Default)]
struct Group {
    from: Vec<usize>,
    to: Vec<usize>,
}

/// The smallest groups, in order. Axes of size 1 join the group before them.
fn groups(from: &[Size], to: &[Size]) -> Vec<Group> {
    let (mut groups, mut next_from, mut next_to) = (Vec::new(), 0, 0);
    while next_from < from.len() || next_to < to.len() {
        let (mut group, mut taken, mut made) = (Group::default(), Size::ONE, Size::ONE);
        let leading_ones = groups.is_empty() && (from.first() == Some(&Size::ONE) || to.first() == Some(&Size::ONE));
        loop {
            let may_grow = taken == 1 && made == 1 && !leading_ones;
            if from.get(next_from).is_some_and(|&size| size == 1 || taken < made || may_grow) {
                group.from.push(next_from);
                (taken, next_from) = (taken * from[next_from], next_from + 1);
            } else if to.get(next_to).is_some_and(|&size| size == 1 || made < taken) {
                group.to.push(next_to);
                (made, next_to) = (made * to[next_to], next_to + 1);
            } else {
                break;
            }
        }
        groups.push(group);
    }
    groups
}

/// Reshapes a transposed value by reshaping what was transposed. Each group stays where its outermost axis is stored;
/// only where a group's axes are stored apart does data move, to bring them together.
fn reshape(new: &mut Builder, transposed: Value, order: &[usize], shape: &[Size]) -> Result<Value> {
    let from = new.shape(transposed);
    let mut groups = groups(&from, shape);
    groups.sort_by_key(|group| group.from.iter().filter(|&&axis| from[axis] > 1).map(|&axis| order[axis]).min());
    let gathered: Vec<_> = groups.iter().flat_map(|group| group.from.iter().copied()).collect();
    let stored: Vec<_> = groups.iter().flat_map(|group| group.to.iter().copied()).collect();
    let gathered = transpose_or_reshape(new, transposed, &gathered)?;
    let reshaped = new.reshape(gathered, &permute(shape, &stored))?;
    new.transpose(reshaped, &invert(&stored))
}

/// A transpose, written as a reshape if it only moves axes of size 1.
pub(super) fn transpose_or_reshape(new: &mut Builder, x: Value, order: &[usize]) -> Result<Value> {
    let transposed = new.transpose(x, order)?;
    let Some(order) = order_of(new, transposed) else { return Ok(transposed) };
    let (source, shape) = (new.node(transposed).inputs[0], new.shape(transposed));
    let moves_data = !order.iter().zip(&shape).filter(|(_, size)| **size > 1).map(|(axis, _)| axis).is_sorted();
    if moves_data { Ok(transposed) } else { new.reshape(source, &shape) }
}
