//! Multiplies only the rows that a slice takes of a result, such as the last position's logits, or a classifier's first
//! token. The slice moves up through all that works row by row and has no other use.

use std::collections::{BTreeSet, HashMap};

use super::rewrite::{Rewrite, rewrite};
use crate::op::Range;
use crate::{Graph, Op, Result, Size, Value};

pub(super) fn hoist(graph: &Graph) -> Result<Graph> {
    let readers = graph.readers();
    rewrite(graph, |frame, value, node| {
        let Op::Slice(ranges) = &node.op else { return Ok(None) };
        let source = node.inputs[0];
        let Some(((columns, rows), (&width, leading))) = ranges.split_last().zip(graph[source].ty.shape().split_last())
        else {
            return Ok(None);
        };
        if rows.is_empty() || !columns.count.matches(width) {
            return Ok(None);
        }
        // Latest first, so that a value's readers have been decided on before it.
        let (mut region, mut candidates) = (BTreeSet::from([value]), BTreeSet::from([source]));
        while let Some(candidate) = candidates.pop_last() {
            let is_inside = |reader: &Option<Value>| reader.is_some_and(|reader| region.contains(&reader));
            if readers[candidate.index()].iter().all(is_inside)
                && let Some(inputs) = row_inputs(graph, candidate)
            {
                region.insert(candidate);
                candidates.extend(inputs);
            }
        }
        region.remove(&value);
        if !region.iter().any(|&member| matches!(graph[member].op, Op::MatMul(_))) {
            return Ok(None);
        }
        let mut rows = SlicedRows { leading, ranges: rows, taken: HashMap::new() };
        region.into_iter().try_for_each(|member| rows.compute(frame, member))?;
        rows.of(frame, source).map(Some)
    })
}

fn width(graph: &Graph, value: Value) -> Size {
    graph[value].ty.shape().last().copied().unwrap_or(Size::ONE)
}

fn rows(graph: &Graph, value: Value) -> Size {
    graph[value].ty.shape().iter().rev().skip(1).product()
}

/// The inputs that have a row for each row of `value`, if that depends on no other row, and its other inputs are the same
/// for all.
fn row_inputs(graph: &Graph, value: Value) -> Option<Vec<Value>> {
    let node = &graph[value];
    let by_rows = match (&node.op, &node.inputs[..]) {
        (Op::Map(_), inputs) => {
            let varying: Vec<_> = inputs.iter().copied().filter(|&input| !rows(graph, input).matches(1)).collect();
            let alike = varying.iter().all(|&input| rows(graph, input).matches(rows(graph, value)));
            return (alike && !varying.is_empty()).then_some(varying);
        }
        (Op::Reshape(_), &[input]) => width(graph, input).matches(width(graph, value)),
        (Op::Reduce { axis, .. }, _) => axis + 1 == node.ty.rank(),
        (Op::Norm(_), [_, _, _]) => true,
        (Op::MatMul(_), &[_, weights]) => graph[weights].ty.shape().iter().rev().skip(2).all(|size| size.matches(1)),
        _ => false,
    };
    by_rows.then(|| vec![node.inputs[0]])
}

struct SlicedRows<'a> {
    /// The shape that the ranges are of.
    leading: &'a [Size],
    ranges: &'a [Range<Size>],
    /// For each old value of which only these rows are computed.
    taken: HashMap<Value, Value>,
}

impl SlicedRows<'_> {
    fn of(&self, frame: &mut Rewrite, value: Value) -> Result<Value> {
        if let Some(&rows) = self.taken.get(&value) {
            return Ok(rows);
        }
        let width = width(frame.old, value);
        let all = frame.new.reshape(frame.get(value), &[self.leading, &[width]].concat())?;
        frame.new.push(Op::Slice([self.ranges, &[Range::all(width)]].concat()), &[all])
    }

    fn compute(&mut self, frame: &mut Rewrite, value: Value) -> Result<()> {
        let (graph, node, last) = (frame.old, &frame.old[value], self.leading.len());
        frame.new.set_origin(node.origin.clone());
        let mut inputs = Vec::new();
        for (position, &input) in node.inputs.iter().enumerate() {
            inputs.push(match (&node.op, position) {
                (Op::Map(_), _) if !rows(graph, input).matches(1) => self.of(frame, input)?,
                (Op::Map(_), _) | (Op::Norm(_), 1..) => frame.new.reshape(frame.get(input), &[width(graph, input)])?,
                (Op::MatMul(_), 1) => {
                    let matrix = frame.new.reshape(frame.get(input), &[rows(graph, input), width(graph, input)])?;
                    frame.new.with_rank(matrix, last + 1)?
                }
                _ => self.of(frame, input)?,
            });
        }
        let rows = match node.op {
            Op::Reshape(_) => inputs[0],
            Op::Reduce { mode, .. } => frame.new.push(Op::Reduce { mode, axis: last }, &inputs)?,
            _ => frame.new.push(node.op.clone(), &inputs)?,
        };
        self.taken.insert(value, rows);
        Ok(())
    }
}
