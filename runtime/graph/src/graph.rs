//! A checked graph of operators over one family of shapes.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use crate::op::GraphOp;
use crate::{Constant, GraphType, Limits, Op};

/// The output of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) usize);

impl Value {
    /// The node's position in its graph.
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: GraphOp,
    pub inputs: Vec<Value>,
    pub ty: GraphType,
    /// The name of the model's operator that this node came from.
    pub origin: Arc<str>,
}

impl Node {
    pub fn constant(&self) -> Option<&Constant> {
        match &self.op {
            Op::Constant(constant) => Some(constant),
            _ => None,
        }
    }
}

/// Nodes in dependency order, each needed by an output. Only a [`Builder`](crate::Builder) makes one.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<GraphType>,
    pub(crate) outputs: Vec<Value>,
    pub(crate) limits: Limits,
    /// See [`Builder::keep_errors_local`](crate::Builder::keep_errors_local).
    pub(crate) local_errors: bool,
}

impl Graph {
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (Value, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index), node))
    }

    pub fn inputs(&self) -> &[GraphType] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Renumbers the inputs that a node reads, and returns their old numbers.
    pub(crate) fn drop_unread_inputs(&mut self) -> Vec<usize> {
        let mut kept = Vec::new();
        for node in &mut self.nodes {
            if let Op::Input(index) = &mut node.op {
                let old = std::mem::replace(index, kept.len());
                kept.push(old);
            }
        }
        self.inputs = kept.iter().map(|&index| self.inputs[index].clone()).collect();
        kept
    }

    /// Who reads each value, by the value's index: a node once, however many of its inputs the value is, and
    /// `None` for the caller.
    pub fn readers(&self) -> Vec<Vec<Option<Value>>> {
        let mut readers = vec![Vec::new(); self.nodes.len()];
        let reads = self.nodes().flat_map(|(value, node)| node.inputs.iter().map(move |input| (input, Some(value))));
        for (input, reader) in reads.chain(self.outputs.iter().map(|output| (output, None))) {
            if readers[input.0].last() != Some(&reader) {
                readers[input.0].push(reader);
            }
        }
        readers
    }
}

impl Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

/// One line for each node.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (value, node) in self.nodes() {
            let inputs: Vec<_> = node.inputs.iter().map(|input| input.0).collect();
            writeln!(f, "{} = {} {inputs:?}: {}", value.0, node.op, node.ty)?;
        }
        writeln!(f, "outputs {:?}", self.outputs.iter().map(|output| output.0).collect::<Vec<_>>())
    }
}
