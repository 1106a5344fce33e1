//! Traces a model's own loop over rows as one `Scan`, so that its trips need not go through the machine.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Action, Arguments, Instruction, Item, Slot};
use crate::{Builder, DType, Result, Value, bail};

/// The instructions of one trip.
pub struct ScanBody {
    pub instructions: Vec<Instruction>,
    /// Where they read the states, and then a row of each sequence.
    pub parameters: Vec<Slot>,
    /// Where they leave the next states, and then the values to collect.
    pub results: Vec<Slot>,
    pub states: usize,
}

impl ScanBody {
    /// An action whose inputs are the first states, the sequences and then the returned slots. Its outputs are whether
    /// the body fits one graph, and if so the last states and the collected values. Else the caller has to loop.
    pub fn into_action(self) -> (Action, Vec<Slot>) {
        let is_straight = self.instructions.iter().all(|it| matches!(it.action, Action::Lower { .. }));
        let written = self.instructions.iter().flat_map(|instruction| &instruction.outputs);
        let mut known: FxHashSet<_> = self.parameters.iter().chain(written).copied().collect();
        let read = self.instructions.iter().flat_map(|instruction| &instruction.inputs).chain(&self.results);
        let captured: Vec<_> = read.copied().filter(|&slot| is_straight && known.insert(slot)).collect();
        let (outputs, body) = (self.results.len(), is_straight.then(|| (self, captured.clone())));
        let action = Action::lower(move |builder, args| {
            let traced = body.as_ref().and_then(|(body, captured)| body.trace(builder, args, captured).ok());
            // The loop gets the data that the body asked for, and reports what is wrong with it.
            let traced = traced.filter(|_| builder.take_need().is_none());
            builder.take_need();
            let fits = Item::Tensor(builder.scalar(u8::from(traced.is_some()), DType::Bool)?);
            let results = traced.map_or(vec![Item::Absent; outputs], |all| all.into_iter().map(Item::Tensor).collect());
            Ok([vec![fits], results].concat())
        });
        (action, captured)
    }

    fn trace(&self, builder: &mut Builder, args: Arguments<Value>, captured: &[Slot]) -> Result<Vec<Value>> {
        let (given, outside) = args.0.split_at(self.parameters.len());
        let mut states = Arguments(given).all()?;
        let sequences = states.split_off(self.states);
        let collected = builder.scan(&sequences, &mut states, false, &mut |builder, rows, states| {
            let parameters = states.iter().chain(rows).map(|&value| Item::Tensor(value));
            let mut slots: FxHashMap<_, _> = self.parameters.iter().copied().zip(parameters).collect();
            slots.extend(captured.iter().copied().zip(outside.iter().cloned()));
            let read = |slots: &FxHashMap<Slot, Item<Value>>, wanted: &[Slot]| -> Vec<_> {
                wanted.iter().map(|slot| slots.get(slot).cloned().unwrap_or_default()).collect()
            };
            for instruction in &self.instructions {
                let Action::Lower { lowering, .. } = &instruction.action else { bail!(Internal, "not a lowering") };
                builder.set_origin(instruction.name.clone());
                let results = lowering(builder, Arguments(&read(&slots, &instruction.inputs)))?;
                slots.extend(instruction.assign(results)?);
            }
            let mut results = Arguments(&read(&slots, &self.results)).all()?;
            let collected = results.split_off(self.states);
            states.copy_from_slice(&results);
            Ok(collected)
        })?;
        Ok([states, collected].concat())
    }
}
