//! Turns the values inside a model into outputs, to find where two runtimes part.

use std::collections::HashSet;

use megenginelite_graph::program::{Action, Instruction, Item, Port, Slot};
use megenginelite_graph::{Program, Tensor};

/// Adds an output for each of `values` that an instruction writes, unless it is an output already.
pub(crate) fn expose(program: &mut Program, values: impl IntoIterator<Item = (String, Slot)>) {
    let mut hidden: HashSet<_> = program.instructions.iter().flat_map(|node| node.outputs.iter().copied()).collect();
    program.outputs.iter().for_each(|port| _ = hidden.remove(&port.slot));
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for (name, value) in values.into_iter().filter(|(_, slot)| hidden.remove(slot)) {
        let slot = program.slot();
        inputs.push(value);
        outputs.push(slot);
        program.outputs.push(Port { name, slot, dtype: None, shape: None });
    }
    // Only a run tells which values are sequences, or absent.
    let action = Action::host(|values| {
        let tensor = |value: &Item<Tensor>| match value {
            Item::Tensor(tensor) => Ok(tensor.clone()),
            _ => Tensor::from_slice::<u8>(&[0], &[]),
        };
        values.0.iter().map(tensor).collect::<Result<Vec<_>, _>>()
    });
    let (name, operator) = ("intermediate values".into(), "Identity".into());
    program.instructions.push(Instruction { name, operator, inputs, outputs, action });
}
