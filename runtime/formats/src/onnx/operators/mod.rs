//! The supported operators, a table for each family.

mod attention;
mod convolution;
mod creation;
mod einsum;
mod elementwise;
mod geometry;
mod indexing;
mod known;
mod layout;
mod linear_attention;
mod loss;
mod matrix;
mod microsoft;
mod normalization;
mod pooling;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod selection;
mod sequence;
mod signal;
mod slicing;

use megenginelite_graph::Result;
use megenginelite_graph::program::Action;

use super::site::Site;

/// Reads a node's attributes, and returns what computes it.
type Read = fn(&mut Site) -> Result<Action>;

pub struct Operator {
    pub name: &'static str,
    /// The most inputs that the lowering looks at. A node with more is refused.
    pub inputs: usize,
    pub read: Read,
    /// Whether it is a host function rather than a lowering.
    pub on_host: bool,
    /// An instruction before it, whose result it takes after its own inputs. A count that one instruction makes of data
    /// is an open size to the next; within one, the plan would be tied to that data.
    pub count: Option<Read>,
}

impl Operator {
    const fn counting(self, count: Read) -> Self {
        Self { count: Some(count), ..self }
    }
}

/// Any number of inputs.
const MANY: usize = usize::MAX;

const fn op(name: &'static str, inputs: usize, read: Read) -> Operator {
    Operator { name, inputs, read, on_host: false, count: None }
}

const fn host(name: &'static str, inputs: usize, read: Read) -> Operator {
    Operator { name, inputs, read, on_host: true, count: None }
}

const STANDARD: &[&[Operator]] = &[
    attention::OPERATORS,
    convolution::OPERATORS,
    creation::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    indexing::OPERATORS,
    layout::OPERATORS,
    linear_attention::OPERATORS,
    loss::OPERATORS,
    matrix::OPERATORS,
    normalization::OPERATORS,
    pooling::OPERATORS,
    quantization::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    sampling::OPERATORS,
    selection::OPERATORS,
    sequence::OPERATORS,
    signal::OPERATORS,
    slicing::OPERATORS,
];

/// Every operator with its domain.
pub fn all() -> impl Iterator<Item = (&'static str, &'static Operator)> {
    let domains = [("", STANDARD), ("com.microsoft", microsoft::FAMILIES)].into_iter();
    domains.flat_map(|(domain, families)| families.iter().copied().flatten().map(move |operator| (domain, operator)))
}
