//! Keeps the reduced axis on statistics. JAX and TensorFlow drop it, compute on the result, and put it back to
//! broadcast, which would hide a norm or a softmax from the patterns that find them.

use std::collections::HashSet;

use super::rewrite::rewrite;
use crate::{Graph, Node, Op, Result, Value, shape};

pub(super) fn keep_axes(graph: &Graph) -> Result<Graph> {
    // The maps that were moved, in the new graph.
    let mut moved = HashSet::new();
    rewrite(graph, |frame, value, node| {
        // What is reduced again is the data of another norm rather than a statistic.
        let is_data = || frame.readers(value).flatten().any(|reader| matches!(reader.op, Op::Reduce { .. }));
        if !matches!(node.op, Op::Map(_)) || is_data() {
            return Ok(None);
        }
        let (inputs, new) = (frame.inputs(node), &mut frame.new);
        let statistic = |input: Value| match new.node(input) {
            Node { op: Op::Reshape(shape), inputs, .. } if shape::matches(shape, node.ty.shape()) => Some(inputs[0])
                .filter(|source| matches!(new.node(*source).op, Op::Reduce { .. }) || moved.contains(source)),
            _ => None,
        };
        let Some(shape) = inputs.iter().find_map(|&input| statistic(input)).map(|source| new.shape(source)) else {
            return Ok(None);
        };
        let is_alike =
            |input: Value| statistic(input).is_some_and(|source| shape::matches(new.ty(source).shape(), &shape));
        let is_number = |input: Value| new.as_constant(input).is_some_and(|constant| constant.ty().count() == 1);
        let shapes = inputs
            .iter()
            .map(|&input| if is_alike(input) { Some(&shape[..]) } else { is_number(input).then_some(&[][..]) });
        let Some(shapes) = shapes.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let inputs =
            inputs.iter().zip(shapes).map(|(&input, shape)| new.reshape(input, shape)).collect::<Result<Vec<_>>>()?;
        let mapped = new.push(node.op.clone(), &inputs)?;
        moved.insert(mapped);
        new.reshape(mapped, node.ty.shape()).map(Some)
    })
}
