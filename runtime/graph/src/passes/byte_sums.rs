//! Sums bytes where they lie, for a back end that would otherwise store them all as i32 first.

use super::rewrite::rewrite;
use crate::op::ReduceMode;
use crate::{DType, Graph, Op, Result, Value};

/// Runs before any fusion.
pub fn sum_bytes(graph: Graph) -> Result<Graph> {
    if graph.nodes().all(|(value, _)| summed_bytes(&graph, value).is_none()) {
        return Ok(graph);
    }
    rewrite(&graph, |frame, value, node| {
        let Some((bytes, axis)) = summed_bytes(&graph, value) else { return Ok(None) };
        let bytes = frame.new.reshape(frame.get(bytes), graph[node.inputs[0]].ty.shape())?;
        frame.new.push(Op::Reduce { mode: ReduceMode::SumOfBytes, axis }, &[bytes]).map(Some)
    })
}

/// The bytes that `value` sums, perhaps in another shape, and the axis of the sum.
fn summed_bytes(graph: &Graph, value: Value) -> Option<(Value, usize)> {
    let (wide, axis) = graph.reduced(ReduceMode::Sum, value).filter(|_| graph[value].ty.dtype() == DType::I32)?;
    let wide = if let Op::Reshape(_) = graph[wide].op { graph[wide].inputs[0] } else { wide };
    let bytes = graph[wide].cast_source()?;
    matches!(graph[bytes].ty.dtype(), DType::U8 | DType::I8).then_some((bytes, axis))
}
