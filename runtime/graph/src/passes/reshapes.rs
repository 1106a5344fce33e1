//! Moves reshapes from between operators that could be fused.

use super::rewrite::{reshaped_operand, rewrite};
use super::transposes::transpose_or_reshape;
use crate::{Builder, Graph, Node, Op, Result, Size, Value, shape};

pub(super) fn sink(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, _, node| {
        let (inputs, new) = (frame.inputs(node), &mut frame.new);
        match &node.op {
            Op::Transpose(order) => transpose_or_reshape(new, inputs[0], order).map(Some),
            Op::MatMul(_) => one_product(new, node, &inputs),
            Op::Map(_) => map_before_reshape(new, node, &inputs),
            Op::Broadcast(shape) => one_broadcast(new, inputs[0], shape),
            _ => Ok(None),
        }
    })
}

/// Many matrices times the same one are one tall matrix times it.
fn one_product(new: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Option<Value>> {
    let (&[a, b], batch) = (inputs, node.ty.rank() - 2) else { return Ok(None) };
    if new.ty(b).shape()[..batch].iter().any(|&size| size > 1) {
        return Ok(None);
    }
    let inputs = [new.flatten(a, 0..batch + 1)?, new.flatten(b, 0..batch + 1)?];
    let product = new.push(node.op.clone(), &inputs)?;
    new.reshape(product, node.ty.shape()).map(Some)
}

fn map_before_reshape(new: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Option<Value>> {
    let producer = |input: Value| match new.node(input) {
        Node { op: Op::Reshape(_), inputs, .. } => inputs[0],
        _ => input,
    };
    let is_fusable = |&source: &Value| {
        let fusable = matches!(new.node(source).op, Op::Conv(_) | Op::MatMul(_) | Op::Map(_) | Op::Norm(_));
        fusable && new.ty(source).count().matches(node.ty.count())
    };
    let Some(latest) = inputs.iter().map(|&input| producer(input)).filter(is_fusable).max() else { return Ok(None) };
    let shape = new.shape(latest);
    // Reshaping a strided view would cost a copy.
    let is_strided = |input: Value| matches!(new.node(input).op, Op::Transpose(_) | Op::Slice(_));
    let shapes = inputs.iter().map(|&input| reshaped_operand(new.ty(input).shape(), node.ty.shape(), &shape));
    let Some(shapes) = shapes.collect::<Option<Vec<_>>>() else { return Ok(None) };
    if shape::matches(&shape, node.ty.shape()) || inputs.iter().any(|&input| is_strided(input)) {
        return Ok(None);
    }
    let inputs =
        inputs.iter().zip(shapes).map(|(&input, shape)| new.reshape(input, &shape)).collect::<Result<Vec<_>>>()?;
    let mapped = new.push(node.op.clone(), &inputs)?;
    new.reshape(mapped, node.ty.shape()).map(Some)
}

/// Repeating along one axis and then another, as upsampling does, is one broadcast and so one copy.
fn one_broadcast(new: &mut Builder, x: Value, shape: &[Size]) -> Result<Option<Value>> {
    let Node { op: Op::Reshape(from), inputs, .. } = new.node(x).clone() else { return Ok(None) };
    if !matches!(new.node(inputs[0]).op, Op::Broadcast(_)) || from.len() != shape.len() {
        return Ok(None);
    }
    // Each new axis goes between two axes of the earlier broadcast.
    let (mut earlier, mut before, mut after) = (new.shape(inputs[0]).into_iter(), Vec::new(), Vec::new());
    for (&size, &target) in from.iter().zip(shape) {
        let mut taken = Size::ONE;
        while taken < size {
            let Some(part) = earlier.next() else { return Ok(None) };
            taken *= part;
            before.push(part);
            after.push(part);
        }
        if taken != size {
            return Ok(None);
        }
        if target != size {
            before.push(Size::ONE);
            after.push(target);
        }
    }
    if after.len() > new.limits().rank {
        return Ok(None);
    }
    let spaced = new.reshape(inputs[0], &before)?;
    let repeated = new.broadcast(spaced, &after)?;
    new.reshape(repeated, shape).map(Some)
}
