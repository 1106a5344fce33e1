//! The supported operators, a table for each family.

mod attention;
mod codes;
mod convolution;
mod creation;
mod einsum;
mod elementwise;
mod geometry;
mod gguf;
mod grouped_matmul;
mod indexing;
mod known;
mod layout;
mod linear_attention;
mod log_cumsum;
mod loss;
mod matrix;
mod microsoft;
mod ml;
mod normalization;
mod packing;
mod pooling;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod resize;
mod retired;
mod sampling;
mod selection;
mod sequence;
mod signal;
mod slicing;
mod small_floats;

use megenginelite_graph::program::Action;
use megenginelite_graph::{Result, error};

use super::site::Site;

/// Reads a node's attributes, and returns what computes it.
type Read = fn(&mut Site) -> Result<Action>;

pub struct Operator {
    pub name: &'static str,
    /// The most inputs that the lowering looks at. A node with more is refused.
    pub inputs: usize,
    pub read: Read,
    /// Whether it is a host function rather than a lowering, or has one as its prelude.
    pub on_host: bool,
    /// An instruction on its last input, whose result it takes after that.
    pub prelude: Option<Read>,
}

impl Operator {
    /// Lets a host function look at only one input, so that the others stay on their device.
    const fn after_host(self, prelude: Read) -> Self {
        Self { prelude: Some(prelude), on_host: true, ..self }
    }
}

/// Any number of inputs.
const MANY: usize = usize::MAX;

const fn op(name: &'static str, inputs: usize, read: Read) -> Operator {
    Operator { name, inputs, read, on_host: false, prelude: None }
}

const fn host(name: &'static str, inputs: usize, read: Read) -> Operator {
    Operator { name, inputs, read, on_host: true, prelude: None }
}

const STANDARD: &[&[Operator]] = &[
    attention::OPERATORS,
    convolution::OPERATORS,
    creation::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    gguf::OPERATORS,
    grouped_matmul::OPERATORS,
    indexing::OPERATORS,
    layout::OPERATORS,
    linear_attention::OPERATORS,
    log_cumsum::OPERATORS,
    loss::OPERATORS,
    matrix::OPERATORS,
    normalization::OPERATORS,
    packing::OPERATORS,
    pooling::OPERATORS,
    quantization::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    retired::OPERATORS,
    sampling::OPERATORS,
    selection::OPERATORS,
    sequence::OPERATORS,
    signal::OPERATORS,
    slicing::OPERATORS,
];

/// Reads a node as the standard operator of this name and opset, which means the same.
fn as_standard(site: &mut Site, name: &str, opset: i64) -> Result<Action> {
    site.opset = opset;
    let operator = STANDARD.iter().copied().flatten().find(|operator| operator.name == name);
    (operator.ok_or_else(|| error!(Internal, "there is no operator {name}"))?.read)(site)
}

/// Every operator with its domain.
pub fn all() -> impl Iterator<Item = (&'static str, &'static Operator)> {
    let domains = [("", STANDARD), ("com.microsoft", microsoft::FAMILIES), ("ai.onnx.ml", ml::FAMILIES)].into_iter();
    domains.flat_map(|(domain, families)| families.iter().copied().flatten().map(move |operator| (domain, operator)))
}
