//! How an operator is declared: what it takes and gives, and the function that reads it.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Limits, Result, ensure};

use super::dtype::Quantized;
use super::file::Operator;
use super::node::Node;

/// No upper bound on the number of inputs.
pub(super) const ANY: usize = usize::MAX;
/// In place of a parameter tag, for an operator whose parameters are never read.
pub(super) const NO_PARAM: u8 = 0;

#[derive(Clone, Copy)]
pub(super) enum Role {
    Input,
    /// One output for each stored tensor.
    Constants,
    /// Checks the parameters, and gives what runs the operator.
    Compute(fn(&mut Node) -> Result<Action>),
}

#[derive(Clone, Copy)]
pub(super) struct Spec {
    /// The name that MegEngine registers the class under, with its version if it has one.
    pub name: &'static str,
    /// The number of its parameters' table in the schema's union.
    param_tag: u8,
    /// The least and the most.
    pub inputs: (usize, usize),
    outputs: usize,
    takes_quantized: bool,
    pub on_host: bool,
    pub role: Role,
}

/// An operator with one output, which takes no quantized values and is lowered to graph operators.
pub(super) const fn op(
    name: &'static str,
    param_tag: u8,
    inputs: (usize, usize),
    read: fn(&mut Node) -> Result<Action>,
) -> Spec {
    Spec { param_tag, inputs, ..source(name, Role::Compute(read)) }
}

pub(super) const fn source(name: &'static str, role: Role) -> Spec {
    Spec { name, param_tag: NO_PARAM, inputs: (0, 0), outputs: 1, takes_quantized: false, on_host: false, role }
}

impl Spec {
    pub const fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    /// Takes quantized values. Unless the reader says otherwise, the first output has the first input's dtype.
    pub const fn quantized(self) -> Self {
        Self { takes_quantized: true, ..self }
    }

    pub const fn on_host(self) -> Self {
        Self { on_host: true, ..self }
    }

    /// `operator` as its reader sees it, given which of its inputs are quantized.
    pub fn node<'a>(
        &self,
        operator: &Operator<'a>,
        inputs: Vec<Option<Quantized>>,
        limits: Limits,
    ) -> Result<Node<'a>> {
        let (expected, found) = (self.param_tag, operator.param_tag);
        ensure!(
            [NO_PARAM, found].contains(&expected),
            InvalidModel,
            "its parameters are of kind {found}, not {expected}"
        );
        ensure!(self.takes_quantized || inputs.iter().all(Option::is_none), Unsupported, "quantized inputs");
        Ok(Node::new(operator, inputs, self.outputs, limits))
    }

    /// The name as people know it.
    pub fn title(&self) -> &'static str {
        let name = unversioned(self.name);
        name.strip_suffix("Forward").or(name.strip_suffix("MGB")).unwrap_or(name)
    }
}

pub(super) fn unversioned(name: &str) -> &str {
    name.strip_suffix(|last: char| last.is_ascii_digit()).and_then(|name| name.strip_suffix('V')).unwrap_or(name)
}
