//! Joins only what is new to an earlier concatenation, as each layer of a DenseNet could. The parts are then made in
//! one buffer, and none is copied.

use std::collections::HashMap;

use super::rewrite::rewrite;
use crate::{Graph, Op, Result, Value};

pub(super) fn nest(graph: &Graph) -> Result<Graph> {
    let mut earlier = HashMap::<(usize, &[Value]), Value>::new();
    rewrite(graph, |frame, value, node| {
        let Op::Concat { axis } = node.op else { return Ok(None) };
        let parts = &node.inputs[..];
        earlier.insert((axis, parts), value);
        let Some((&last, others)) = parts.split_last() else { return Ok(None) };
        let Some(&start) = earlier.get(&(axis, others)) else { return Ok(None) };
        frame.new.concat(&[frame.get(start), frame.get(last)], axis).map(Some)
    })
}
