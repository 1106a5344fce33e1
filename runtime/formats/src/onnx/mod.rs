//! The ONNX reader.
//!
//! [`compiler`] walks the graph, inlining functions and turning control flow into jumps. For each node, the reader of
//! its operator in [`operators`] checks the attributes and returns a lowering.

mod compiler;
mod control;
mod element;
mod external;
mod metadata;
mod operators;
mod optimised;
mod order;
mod proto;
mod qdq;
mod site;
mod tensor;
#[cfg(test)]
mod tests;
mod wire;

pub use compiler::read;
pub use external::external_files;

/// Every supported operator: its name, with its domain unless that is the default one, and whether it is a host function.
pub(crate) fn operators() -> Vec<(String, bool)> {
    let name = |domain, name| proto::Callee { domain, name, overload: "" }.to_string();
    let listed = operators::all().map(|(domain, operator)| (name(domain, operator.name), operator.on_host));
    let mut all: Vec<_> = listed.chain(compiler::STRUCTURAL.map(|name| (name.to_owned(), false))).collect();
    all.sort();
    all
}
