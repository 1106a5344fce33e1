//! Multiplies only the rows that a slice takes of a product, such as the last position's logits.

use super::rewrite::{Rewrite, rewrite};
use crate::op::Range;
use crate::{Graph, Op, Result, Size, Value, shape};

pub(super) fn hoist(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, _, node| {
        let Op::Slice(ranges) = &node.op else { return Ok(None) };
        let source = node.inputs[0];
        let Some(((columns, rows), (&width, leading))) = ranges.split_last().zip(graph[source].ty.shape().split_last())
        else {
            return Ok(None);
        };
        if rows.is_empty() || !columns.count.matches(width) || !leads_to_product(frame, source) {
            return Ok(None);
        }
        Rows { leading, ranges: rows }.of_result(frame, source).map(Some)
    })
}

fn width(graph: &Graph, value: Value) -> Size {
    graph[value].ty.shape().last().copied().unwrap_or(Size::ONE)
}

fn is_one_row(graph: &Graph, value: Value) -> bool {
    graph[value].ty.count().matches(width(graph, value))
}

/// The input of a map or reshape that has the same rows, if all its other inputs are the same for each row.
fn row_source(graph: &Graph, value: Value) -> Option<Value> {
    let node = &graph[value];
    match node.op {
        Op::Reshape(_) => Some(node.inputs[0]).filter(|&input| width(graph, input).matches(width(graph, value))),
        Op::Map(_) => {
            let mut varying = node.inputs.iter().copied().filter(|&input| !is_one_row(graph, input));
            let only = varying.next().filter(|_| varying.next().is_none());
            only.filter(|&input| shape::matches(graph[input].ty.shape(), node.ty.shape()))
        }
        _ => None,
    }
}

/// Whether `value` is made, row by row and for no other reader, from a product with one matrix.
fn leads_to_product(frame: &Rewrite, value: Value) -> bool {
    const LONGEST_CHAIN: usize = 16;
    let graph = frame.old;
    let chain = std::iter::successors(Some(value), |&value| row_source(graph, value)).take(LONGEST_CHAIN);
    chain.take_while(|&value| frame.is_private(value)).any(|value| match (&graph[value].op, &graph[value].inputs[..]) {
        (Op::MatMul(_), &[_, weights]) => graph[weights].ty.shape().iter().rev().skip(2).all(|size| size.matches(1)),
        _ => false,
    })
}

struct Rows<'a> {
    /// The shape that the ranges are of.
    leading: &'a [Size],
    ranges: &'a [Range<Size>],
}

impl Rows<'_> {
    fn of_result(&self, frame: &mut Rewrite, value: Value) -> Result<Value> {
        let (graph, node) = (frame.old, &frame.old[value]);
        let Some(source) = row_source(graph, value) else {
            let (data, weights, new) = (frame.get(node.inputs[0]), frame.get(node.inputs[1]), &mut frame.new);
            let depth = width(graph, node.inputs[0]);
            let data = new.reshape(data, &[self.leading, &[depth]].concat())?;
            let rows = new.push(Op::Slice([self.ranges, &[Range::all(depth)]].concat()), &[data])?;
            let weights = new.reshape(weights, &[depth, width(graph, value)])?;
            let weights = new.with_rank(weights, new.rank(rows))?;
            return new.push(node.op.clone(), &[rows, weights]);
        };
        let rows = self.of_result(frame, source)?;
        if let Op::Reshape(_) = node.op {
            return Ok(rows);
        }
        let operand = |&input: &Value| match input == source {
            true => Ok(rows),
            false => frame.new.reshape(frame.get(input), &[width(graph, input)]),
        };
        let inputs = node.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        frame.new.push(node.op.clone(), &inputs)
    }
}
