//! Merges products of one matrix with several sets of weights, such as attention's queries, keys and values, into
//! one wider product.

use std::collections::HashMap;

use super::rewrite::{Rewrite, rewrite};
use crate::op::GraphOp;
use crate::{BlockFormat, Graph, Node, Op, Result, Size, Value};

pub(super) fn merge(graph: &Graph) -> Result<Graph> {
    let readers = graph.readers();
    #[allow(clippy::mutable_key_type, reason = "a constant's hash is its key, which never changes")]
    let mut families = HashMap::<_, Vec<Value>>::new();
    for (value, node) in graph.nodes().filter(|(value, _)| only_attention_reads(graph, &readers, *value)) {
        if let Some(key) = family_key(graph, node) {
            families.entry(key).or_default().push(value);
        }
    }
    let mut merged = HashMap::<Value, Value>::new();
    rewrite(graph, |frame, value, node| {
        let family = family_key(graph, node).and_then(|key| families.get(&key));
        if let Some(family) = family.filter(|family| family.len() > 1 && family[0] == value) {
            merged.extend(family.iter().copied().zip(wide_product(frame, family)?));
        }
        Ok(merged.remove(&value))
    })
}

/// Other readers might need a copy of their part of the wide result.
fn only_attention_reads(graph: &Graph, readers: &[Vec<Option<Value>>], mut value: Value) -> bool {
    for _ in 0..4 {
        let [Some(reader)] = readers[value.index()][..] else { return false };
        match graph[reader].op {
            Op::Attention(_) => return true,
            Op::Reshape(_) | Op::Transpose(_) => value = reader,
            _ => return false,
        }
    }
    false
}

/// Equal for products that differ only in their weights and in their epilogue's constant rows.
fn family_key<'a>(graph: &Graph, node: &'a Node) -> Option<(Value, &'a GraphOp, usize, Option<BlockFormat>)> {
    let (Op::MatMul(_), [a, weights, rows @ ..]) = (&node.op, &node.inputs[..]) else { return None };
    let is_row =
        |&row: &Value| graph[row].constant().is_some() && graph[row].ty.shape().last() == Some(&graph[row].ty.count());
    let format = graph[*weights].constant()?.blocks().map(|blocks| blocks.format);
    (node.ty.rank() == 2 && rows.iter().all(is_row)).then_some((*a, &node.op, rows.len(), format))
}

fn wide_product(frame: &mut Rewrite, family: &[Value]) -> Result<Vec<Value>> {
    let (old, first) = (frame.old, &frame.old[family[0]]);
    let widths: Vec<_> = family.iter().map(|&member| old[member].ty.shape()[1]).collect();
    let mut inputs = vec![frame.get(first.inputs[0])];
    for position in 1..first.inputs.len() {
        let part = |(&member, &width): (&Value, &Size)| {
            let constant = frame.new.push(old[old[member].inputs[position]].op.clone(), &[])?;
            if position == 1 {
                return Ok(constant);
            }
            let row = frame.new.along_axis(constant, 1, 2)?;
            frame.new.broadcast(row, &crate::sizes![1, width])
        };
        let parts = family.iter().zip(&widths).map(part).collect::<Result<Vec<_>>>()?;
        inputs.push(frame.new.concat(&parts, 1)?);
    }
    let wide = frame.new.push(first.op.clone(), &inputs)?;
    frame.new.split(wide, 1, &widths)
}
