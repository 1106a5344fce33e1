//! Merges products of one matrix with several sets of weights, such as attention's queries, keys and values, into
//! one wider product.

use std::collections::HashMap;

use super::rewrite::{Rewrite, rewrite};
use crate::op::GraphOp;
use crate::{BlockFormat, Graph, Mode, Node, Op, Result, Size, Value};

/// Queries, keys and values, with their epilogues.
pub(super) fn merge(graph: &Graph) -> Result<Graph> {
    let readers = graph.readers();
    merge_if(graph, |value| reaches_attention(graph, &readers, value).then_some(None))
}

/// The two halves of a gated unit. This comes before fusion, which would make one an operand of the other's epilogue.
pub(super) fn merge_gates(graph: &Graph) -> Result<Graph> {
    let readers = graph.readers();
    merge_if(graph, |value| gate_of(graph, &readers, value).map(Some))
}

/// Merges alike products for which `kind` gives the same.
fn merge_if(graph: &Graph, kind: impl Fn(Value) -> Option<Option<Value>>) -> Result<Graph> {
    let family_key = |value: Value| family_key(graph, &graph[value]).and_then(|key| Some((key, kind(value)?)));
    #[allow(clippy::mutable_key_type, reason = "a constant's hash is its key, which never changes")]
    let mut families = HashMap::<_, Vec<Value>>::new();
    for (value, _) in graph.nodes() {
        if let Some(key) = family_key(value) {
            families.entry(key).or_default().push(value);
        }
    }
    if families.values().all(|family| family.len() == 1) {
        return Ok(graph.clone());
    }
    let mut merged = HashMap::<Value, Value>::new();
    rewrite(graph, |frame, value, _| {
        let family = family_key(value).and_then(|key| families.get(&key));
        if let Some(family) = family.filter(|family| family.len() > 1 && family[0] == value) {
            merged.extend(family.iter().copied().zip(wide_product(frame, family)?));
        }
        Ok(merged.remove(&value))
    })
}

/// Whether attention reads `value`, perhaps normalised, rotated and appended to a cache. Other readers might need a copy
/// of their part of the wide result.
fn reaches_attention(graph: &Graph, readers: &[Vec<Option<Value>>], value: Value) -> bool {
    const MOST_VISITS: usize = 32;
    let mut pending = vec![value];
    for _ in 0..MOST_VISITS {
        let Some(next) = pending.pop() else { break };
        for &reader in readers[next.index()].iter().flatten() {
            match &graph[reader].op {
                Op::Attention(_) => return true,
                Op::Map(_) | Op::Concat { .. } | Op::Norm(_) => pending.push(reader),
                op => pending.extend(op.is_view().then_some(reader)),
            }
        }
    }
    false
}

/// The multiplication of two different products, each perhaps through an activation, of which `value` is one.
fn gate_of(graph: &Graph, readers: &[Vec<Option<Value>>], value: Value) -> Option<Value> {
    const LONGEST_ACTIVATION: usize = 12;
    let is_map = |value: Value| matches!(graph[value].op, Op::Map(_));
    let varying = |map: Value| graph[map].inputs.iter().copied().filter(|&input| graph[input].constant().is_none());
    // The maps that are functions of `value` alone.
    let (mut own, mut visited) = (vec![value], 0);
    while let Some(&next) =
        own.get(visited).filter(|_| visited < LONGEST_ACTIVATION && graph[value].ty.dtype().is_float())
    {
        for &reader in &readers[next.index()] {
            let reader = reader.filter(|&reader| is_map(reader))?;
            if varying(reader).all(|input| own.contains(&input)) && !own.contains(&reader) {
                own.push(reader);
            }
        }
        visited += 1;
    }
    let mut exits = own.iter().flat_map(|map| readers[map.index()].iter().flatten()).filter(|exit| !own.contains(exit));
    exits.next().copied().filter(|&exit| graph[exit].mode() == Some(Mode::Mul) && exits.next().is_none())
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
