//! Puts nodes in dependency order. ONNX demands that order, but files edited by tools often lack it.

use std::collections::HashMap;

use megenginelite_graph::Result;

use super::proto::{Graph, Name, Node};
use super::site::subgraph;

/// Keeps the file's order where it is valid. A cycle is left for the first undefined name to reveal.
pub fn sorted<'a>(nodes: &[&'a [u8]], nesting: usize) -> Result<Vec<&'a [u8]>> {
    let (mut producers, mut reads) = (HashMap::new(), Vec::new());
    for (index, message) in nodes.iter().enumerate() {
        let node = Node::decode(message)?;
        producers.extend(node.outputs.iter().filter(|name| !name.is_empty()).map(|&name| (name, index)));
        reads.push(names_read(node, nesting)?);
    }
    let (mut order, mut started) = (Vec::new(), vec![false; nodes.len()]);
    for root in 0..nodes.len() {
        let mut path = if std::mem::replace(&mut started[root], true) { continue } else { vec![root] };
        while let Some(&index) = path.last() {
            match reads[index].pop().map(|name| producers.get(&name)) {
                Some(Some(&producer)) if !std::mem::replace(&mut started[producer], true) => path.push(producer),
                Some(_) => {}
                None => order.extend(path.pop().map(|index| nodes[index])),
            }
        }
    }
    Ok(order)
}

/// The node's inputs, and what its subgraphs take from outside, down to a depth of `nesting`.
fn names_read(node: Node<'_>, nesting: usize) -> Result<Vec<Name<'_>>> {
    let mut names = node.inputs;
    for attribute in node.attributes.iter().filter(|_| nesting > 0) {
        let Some(graph) = subgraph(attribute)?.map(Graph::decode).transpose()? else { continue };
        let mut local: std::collections::HashSet<_> = graph.inputs.iter().map(|input| input.name).collect();
        let mut read: Vec<_> = graph.outputs.iter().map(|output| output.name).collect();
        for message in graph.nodes {
            let inner = Node::decode(message)?;
            local.extend(&inner.outputs);
            read.extend(names_read(inner, nesting - 1)?);
        }
        names.extend(read.into_iter().filter(|name| !local.contains(name)));
    }
    Ok(names)
}
