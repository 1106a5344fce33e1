//! What can be said of a program from the types of its inputs, with no data and no back end.

use std::collections::HashSet;

use super::assumptions::{History, Opener};
use super::held::{Held, Variable};
use super::trace::Tracer;
use super::{Action, Arguments, Instruction, Item, Program, Slot};
use crate::{Graph, Limits, Result, Tensor, TensorType};

impl Program {
    /// The whole program as one graph, for inputs of just these types; `None` if shapes or control depend on data.
    pub fn trace(&self, inputs: &[TensorType], limits: Limits) -> Result<Option<Graph>> {
        self.with_tracer(inputs, limits, |tracer| {
            let (graph, wiring) = tracer.segment(0, &self.lifetimes())?;
            Ok(wiring.delivers.map(|_| graph))
        })
    }

    /// The type of each output, unless it depends on data.
    pub fn infer(&self, inputs: &[TensorType], limits: Limits) -> Result<Vec<Option<TensorType>>> {
        self.with_tracer(inputs, limits, |tracer| {
            let (mut unknown, mut position) = (HashSet::new(), 0);
            while let Some(instruction) = self.instructions.get(position) {
                let reads_unknown = instruction.inputs.iter().any(|slot| unknown.contains(slot));
                let next = if reads_unknown { None } else { infer(tracer, instruction, position, &mut unknown)? };
                if next.is_none() && !infer_update(tracer, instruction, &unknown)? {
                    // Where control depends on data, so does all that is written from there on.
                    let jumps = matches!(instruction.action, Action::JumpUnless(_) | Action::Repeat(_));
                    let from = if let Action::Repeat(start) = instruction.action { start } else { position };
                    let skipped = &self.instructions[from..if jumps { self.instructions.len() } else { position + 1 }];
                    unknown.extend(skipped.iter().flat_map(|skipped| &skipped.outputs));
                }
                position = next.unwrap_or(position + 1);
            }
            let ty = |port: &super::Port| {
                let value =
                    (!unknown.contains(&port.slot)).then(|| port.tensor(tracer.read(port.slot)?)).transpose()?;
                Ok(value.map(|value| tracer.builder.ty(value).present()))
            };
            self.outputs.iter().map(ty).collect()
        })
    }

    fn with_tracer<T>(
        &self,
        inputs: &[TensorType],
        limits: Limits,
        work: impl FnOnce(&mut Tracer<Tensor>) -> Result<T>,
    ) -> Result<T> {
        let slots = self.first_slots(inputs.iter().cloned().map(Held::Blank))?;
        let (mut history, mut no_data) = (History::default(), |_: &Held<Tensor>| Ok(None));
        let mut tracer = Tracer::new(self, &slots, Opener::new(&mut history), &mut no_data, limits);
        tracer.read_inputs()?;
        work(&mut tracer)
    }

    pub(super) fn first_slots<T: Clone>(&self, inputs: impl ExactSizeIterator<Item = T>) -> Result<Vec<Variable<T>>> {
        let (wanted, given) = (self.inputs.len(), inputs.len());
        crate::ensure!(given == wanted, InvalidArgument, "the model takes {wanted} inputs, not {given}");
        let mut slots: Vec<_> = std::iter::repeat_with(Variable::default).take(self.constants.len()).collect();
        self.inputs.iter().zip(inputs).for_each(|(port, input)| slots[port.slot.0] = Variable::Tensor(input));
        Ok(slots)
    }
}

/// Lets a new input stand for the result of an [update](Action::update) that cannot be traced. False for anything else.
fn infer_update(tracer: &mut Tracer<Tensor>, instruction: &Instruction, unknown: &HashSet<Slot>) -> Result<bool> {
    let (Action::Lower { keeps_type: true, .. }, [data, ..], &[result]) =
        (&instruction.action, &instruction.inputs[..], &instruction.outputs[..])
    else {
        return Ok(false);
    };
    let Item::Tensor(data) = (if unknown.contains(data) { Item::Absent } else { tracer.read(*data)? }) else {
        return Ok(false);
    };
    let updated = tracer.builder.input(tracer.builder.ty(data).clone())?;
    tracer.slots.insert(result, Item::Tensor(updated));
    Ok(true)
}

/// Traces `instruction`, or else lets new inputs stand for its results. `None` if their types depend on data.
fn infer(
    tracer: &mut Tracer<Tensor>,
    instruction: &Instruction,
    position: usize,
    unknown: &mut HashSet<Slot>,
) -> Result<Option<usize>> {
    if tracer.is_traceable(instruction) {
        return tracer.trace(instruction, position);
    }
    let Action::Host { types: Some(types), .. } = &instruction.action else { return Ok(None) };
    let inputs = instruction.inputs.iter().map(|&slot| tracer.read(slot)).collect::<Result<Vec<_>>>()?;
    let types = types(&mut tracer.builder, Arguments(&inputs), None);
    if tracer.builder.take_need().is_some() {
        return Ok(None);
    }
    for (&slot, ty) in instruction.outputs.iter().zip(types?.into_iter().chain(std::iter::repeat(None))) {
        match ty {
            Some(ty) => _ = tracer.slots.insert(slot, Item::Tensor(tracer.builder.input(ty)?)),
            None => _ = unknown.insert(slot),
        }
    }
    Ok(Some(position + 1))
}
