//! Turns a run of instructions into a graph.

use std::collections::{BTreeSet, HashMap};

use super::{Action, Arguments, Instruction, Item, Program, Slot};
use crate::{Builder, Constant, Graph, Limits, Result, Tensor, TensorType, Value, bail, ensure};

/// A tensor in a slot while a program runs.
#[derive(Clone)]
pub(super) enum Held {
    Constant(Constant),
    Data(Tensor),
}

impl Held {
    pub(super) fn tensor(&self) -> Result<Tensor> {
        match self {
            Self::Constant(constant) => constant.tensor(),
            Self::Data(tensor) => Ok(tensor.clone()),
        }
    }
}

/// What a trace assumed of a tensor that it read.
pub(super) enum Assumption {
    Constant(Constant),
    Type(TensorType),
    Contents(Tensor),
}

/// Where a tensor that a trace wrote comes from.
pub(super) enum Product {
    Constant(Constant),
    Output(usize),
}

/// How a segment's graph connects to the slots. Its inputs are the tensors in `reads` that are not constants.
pub(super) struct Wiring {
    pub reads: Vec<(Slot, Item<Assumption>)>,
    pub writes: Vec<(Slot, Item<Product>)>,
    /// The position at which the program goes on.
    pub end: usize,
}

struct Tracer<'a> {
    program: &'a Program,
    /// The slots when the trace began; empty before any data exists.
    before: &'a [Item<Held>],
    builder: Builder,
    slots: HashMap<Slot, Item<Value>>,
    reads: Vec<Slot>,
    writes: BTreeSet<Slot>,
}

impl Program {
    /// The whole program as one graph, for inputs of these types; `None` if shapes or control depend on data.
    pub fn trace(&self, inputs: &[TensorType], limits: Limits) -> Result<Option<Graph>> {
        self.check_input_count(inputs.len())?;
        let mut tracer = Tracer::new(self, &[], limits);
        for (port, ty) in self.inputs.iter().zip(inputs) {
            tracer.slots.insert(port.slot, Item::Tensor(tracer.builder.input(ty.clone())?));
        }
        if tracer.advance(0)? < self.instructions.len() {
            return Ok(None);
        }
        let outputs =
            self.outputs.iter().map(|port| port.tensor(tracer.read(port.slot)?)).collect::<Result<Vec<_>>>()?;
        Ok(Some(tracer.builder.finish(&outputs)))
    }

    pub(super) fn check_input_count(&self, given: usize) -> Result<()> {
        ensure!(
            given == self.inputs.len(),
            InvalidArgument,
            "the model takes {} inputs, not {given}",
            self.inputs.len()
        );
        Ok(())
    }

    /// Traces from `start` for as long as no result is needed.
    pub(super) fn trace_segment(
        &self,
        start: usize,
        slots: &[Item<Held>],
        lifetimes: &[usize],
        limits: Limits,
    ) -> Result<(Graph, Wiring)> {
        let mut tracer = Tracer::new(self, slots, limits);
        let end = tracer.advance(start)?;
        ensure!(end > start, Internal, "node {:?} needs a value that cannot be had", self.instructions[start].name);
        let builder = tracer.builder;
        let mut inputs = 0;
        let mut assume = |held: &Held| match held {
            Held::Constant(constant) => Assumption::Constant(constant.clone()),
            Held::Data(tensor) => {
                inputs += 1;
                let contents = builder.assumption(inputs - 1).cloned();
                contents.map_or_else(|| Assumption::Type(tensor.ty().clone()), Assumption::Contents)
            }
        };
        let reads = tracer.reads.iter().map(|&slot| (slot, slots[slot.0].map(&mut assume))).collect();
        let mut outputs = Vec::new();
        let mut produce = |&value: &Value| match builder.as_constant(value) {
            Some(constant) => Product::Constant(constant.clone()),
            None => {
                outputs.push(value);
                Product::Output(outputs.len() - 1)
            }
        };
        let live = tracer.writes.iter().filter(|slot| lifetimes[slot.0] > end);
        let writes = live.map(|slot| (*slot, tracer.slots[slot].map(&mut produce))).collect();
        Ok((builder.finish(&outputs), Wiring { reads, writes, end }))
    }
}

impl super::Port {
    pub(super) fn tensor<T>(&self, item: Item<T>) -> Result<T> {
        match item {
            Item::Tensor(tensor) => Ok(tensor),
            Item::List(_) => bail!(Unsupported, "output {:?} is a list, not a tensor", self.name),
            Item::Absent => bail!(InvalidModel, "nothing computes output {:?}", self.name),
        }
    }
}

impl<'a> Tracer<'a> {
    fn new(program: &'a Program, before: &'a [Item<Held>], limits: Limits) -> Self {
        let (slots, reads, writes) = Default::default();
        Self { program, before, builder: Builder::new(limits), slots, reads, writes }
    }

    fn read(&mut self, slot: Slot) -> Result<Item<Value>> {
        if let Some(item) = self.slots.get(&slot) {
            return Ok(item.clone());
        }
        let item = match (self.program.as_constant(slot), self.before.get(slot.0)) {
            (Some(constant), _) => Item::Tensor(self.builder.constant(constant.clone())?),
            (None, None) => Item::Absent,
            (None, Some(item)) => {
                self.reads.push(slot);
                item.try_map(|held| match held {
                    Held::Constant(constant) => self.builder.constant(constant.clone()),
                    Held::Data(tensor) => self.builder.input_with_data(tensor.ty().clone(), Some(tensor.clone())),
                })?
            }
        };
        self.slots.insert(slot, item.clone());
        Ok(item)
    }

    /// Whether `slot` holds only constants, found without making the trace depend on it.
    fn is_constant(&self, slot: Slot) -> bool {
        match (self.slots.get(&slot), self.before.get(slot.0)) {
            (Some(item), _) => item.tensors().iter().all(|&value| self.builder.as_constant(value).is_some()),
            (None, Some(item)) => item.tensors().iter().all(|held| matches!(held, Held::Constant(_))),
            (None, None) => true,
        }
    }

    /// A list that grows from trip to trip would make every trip's trace differ, so the machine moves it.
    fn is_untouched_list(&self, slot: Slot) -> bool {
        !self.slots.contains_key(&slot) && matches!(self.before.get(slot.0), Some(Item::List(_)))
    }

    /// Returns the position of the first instruction that cannot be traced.
    fn advance(&mut self, mut position: usize) -> Result<usize> {
        while let Some(instruction) = self.program.instructions.get(position) {
            let traceable = match instruction.action {
                Action::Lower(_) | Action::Jump(_) => true,
                Action::Move => !instruction.inputs.iter().any(|&slot| self.is_untouched_list(slot)),
                Action::Host { pure: true, .. } | Action::JumpUnless(_) => {
                    instruction.inputs.iter().all(|&slot| self.is_constant(slot))
                }
                Action::Host { pure: false, .. } | Action::Repeat(_) => false,
            };
            if !traceable {
                break;
            }
            let inputs = instruction.inputs.iter().map(|&slot| self.read(slot)).collect::<Result<Vec<_>>>()?;
            self.builder.set_origin(instruction.name.clone());
            let step = self.step(instruction, position, &inputs);
            if self.builder.take_starved() {
                break;
            }
            let types = inputs.iter().map(|item| item.map(|&value| self.builder.ty(value)));
            let (results, next) = step.map_err(|error| instruction.locate(error, types))?;
            for (slot, item) in instruction.assign(results)? {
                self.slots.insert(slot, item);
                self.writes.insert(slot);
            }
            position = next;
        }
        Ok(position)
    }

    fn step(
        &mut self,
        instruction: &Instruction,
        position: usize,
        inputs: &[Item<Value>],
    ) -> Result<(Vec<Item<Value>>, usize)> {
        let builder = &mut self.builder;
        match &instruction.action {
            Action::Lower(lowering) => Ok((lowering(builder, Arguments(inputs))?, position + 1)),
            Action::Move => Ok((inputs.to_vec(), position + 1)),
            _ => {
                let tensors = inputs.iter().map(|item| item.try_map(|&value| builder.known(value)));
                let (results, next) = instruction.on_host(position, &tensors.collect::<Result<Vec<_>>>()?)?;
                let results = results.iter().map(|item| item.try_map(|tensor| builder.tensor(tensor.clone())));
                Ok((results.collect::<Result<_>>()?, next))
            }
        }
    }
}

impl Instruction {
    /// Runs a host function or a forward jump: its results, and the next position.
    pub(super) fn on_host(&self, position: usize, inputs: &[Item<Tensor>]) -> Result<(Vec<Item<Tensor>>, usize)> {
        match self.action {
            Action::Host { ref function, .. } => Ok((function(Arguments(inputs))?, position + 1)),
            Action::JumpUnless(_) if Arguments(inputs).get(0)?.item()?.to_f64() != 0.0 => {
                Ok((Vec::new(), position + 1))
            }
            Action::Jump(target) | Action::JumpUnless(target) if target > position => Ok((Vec::new(), target)),
            _ => bail!(Internal, "not a host function or a forward jump"),
        }
    }
}
