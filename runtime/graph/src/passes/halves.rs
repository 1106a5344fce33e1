//! Computes a map of two joined slices half by half, so that they are never joined. That is how exporters write a
//! rotary embedding: `x * cos + concat(-x[half..], x[..half]) * sin`.

use super::rewrite::{Rewrite, rewrite};
use crate::{Expr, Graph, Node, Op, Result, Size, Value, shape};

pub(super) fn split(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, _, node| {
        let Op::Map(expr) = &node.op else { return Ok(None) };
        let found = node.inputs.iter().find_map(|&input| Some((input, joined_slices(frame, input, node)?)));
        let Some((joined, axis)) = found else { return Ok(None) };
        let (mut halves, mut start) = (Vec::new(), Size::ZERO);
        for &part in &graph[joined].inputs {
            halves.push(Half { joined, part, axis, start }.of(frame, expr, node)?);
            start += graph[part].ty.shape()[axis];
        }
        frame.new.concat(&halves, axis).map(Some)
    })
}

/// The axis, if only `reader` reads `value`, which has its shape and joins two slices or maps of one slice each.
fn joined_slices(frame: &Rewrite, value: Value, reader: &Node) -> Option<usize> {
    let (graph, node) = (frame.old, &frame.old[value]);
    let Op::Concat { axis } = node.op else { return None };
    let is_slice = |&part: &Value| {
        let source = mapped(graph, part).map_or(part, |(_, source)| source);
        matches!(graph[source].op, Op::Slice(_)) && graph[part].ty.shape()[axis].fixed().is_some()
    };
    let fits = node.inputs.len() == 2 && shape::matches(node.ty.shape(), reader.ty.shape());
    (fits && frame.is_private(value) && node.inputs.iter().all(is_slice)).then_some(axis)
}

fn mapped(graph: &Graph, value: Value) -> Option<(&Expr, Value)> {
    match (&graph[value].op, &graph[value].inputs[..]) {
        (Op::Map(expr), &[source]) => Some((expr, source)),
        _ => None,
    }
}

/// The `part` of `joined` that lies from `start` along `axis`.
struct Half {
    joined: Value,
    part: Value,
    axis: usize,
    start: Size,
}

impl Half {
    fn of(&self, frame: &mut Rewrite, expr: &Expr, map: &Node) -> Result<Value> {
        let (graph, mut own) = (frame.old, Expr::default());
        let (mut inputs, mut terms) = (Vec::new(), Vec::new());
        for (index, &input) in map.inputs.iter().enumerate() {
            if input == self.joined {
                let inner = mapped(graph, self.part);
                let source = inner.map_or(self.part, |(_, source)| source);
                let term = own.input(index, graph[source].ty.dtype());
                terms.push(inner.map_or(term, |(inner, _)| own.inline(inner, &[term])));
                inputs.push(frame.get(source));
            } else {
                terms.push(own.input(index, graph[input].ty.dtype()));
                let whole = frame.new.with_rank(frame.get(input), map.ty.rank())?;
                let count = graph[self.part].ty.shape()[self.axis];
                let broadcasts = frame.new.size(whole, self.axis)? == 1;
                inputs.push(if broadcasts { whole } else { frame.new.narrow(whole, self.axis, self.start, count)? });
            }
        }
        let result = own.inline(expr, &terms);
        frame.new.push(Op::Map(own.ending_at(result)), &inputs)
    }
}
