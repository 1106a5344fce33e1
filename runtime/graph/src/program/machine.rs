//! Runs a program whose shapes or control depend on data, one traced segment at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::trace::{Assumption, Held, Product, Wiring};
use super::{Action, Instruction, Item, Program, Slot};
use crate::{Graph, Limits, Result, Tensor, ensure};

/// Segments kept for each starting position; the one unused for longest goes first.
const VARIANTS: usize = 16;

/// Compiles and runs the graphs of segments.
pub trait Executor {
    type Compiled;

    fn compile(&mut self, graph: Graph) -> Result<Self::Compiled>;

    fn execute(&mut self, compiled: &Arc<Self::Compiled>, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// Called before each segment, host function and jump. An error stops the run.
    fn proceed(&mut self, _next: &Instruction) -> Result<()> {
        Ok(())
    }
}

struct Segment<C> {
    wiring: Wiring,
    /// `None` when the segment makes only constants.
    compiled: Option<Arc<C>>,
}

/// The compiled segments of one program, shared by all who run it.
pub struct SegmentCache<C> {
    by_start: Mutex<HashMap<usize, Vec<Arc<Segment<C>>>>>,
    lifetimes: OnceLock<Vec<usize>>,
}

impl<C> Default for SegmentCache<C> {
    fn default() -> Self {
        Self { by_start: Mutex::default(), lifetimes: OnceLock::new() }
    }
}

impl<C> SegmentCache<C> {
    fn find(&self, start: usize, slots: &[Item<Held>]) -> Option<Arc<Segment<C>>> {
        let mut by_start = self.by_start.lock().unwrap_or_else(PoisonError::into_inner);
        let variants = by_start.get_mut(&start)?;
        let found = variants.iter().position(|segment| segment.wiring.holds_for(slots))?;
        variants[..=found].rotate_right(1);
        Some(variants[0].clone())
    }

    fn insert(&self, start: usize, segment: Arc<Segment<C>>) {
        let mut by_start = self.by_start.lock().unwrap_or_else(PoisonError::into_inner);
        let variants = by_start.entry(start).or_default();
        variants.insert(0, segment);
        variants.truncate(VARIANTS);
    }
}

impl Wiring {
    fn holds_for(&self, slots: &[Item<Held>]) -> bool {
        let holds = |pair: (&Assumption, &Held)| match pair {
            (Assumption::Constant(assumed), Held::Constant(constant)) => assumed == constant,
            (Assumption::Type(assumed), Held::Data(tensor)) => assumed == tensor.ty(),
            (Assumption::Contents(assumed), Held::Data(tensor)) => assumed == tensor,
            _ => false,
        };
        self.reads.iter().all(|(slot, assumed)| {
            let held = &slots[slot.0];
            assumed.map(|_| ()) == held.map(|_| ()) && assumed.tensors().iter().zip(held.tensors()).all(holds)
        })
    }
}

struct Machine<'a, E: Executor> {
    program: &'a Program,
    limits: Limits,
    cache: &'a SegmentCache<E::Compiled>,
    lifetimes: &'a [usize],
    executor: &'a mut E,
    slots: Vec<Item<Held>>,
    trips: usize,
}

impl Program {
    /// Runs the program on host tensors. `cache` must serve no other program.
    pub fn run<E: Executor>(
        &self,
        inputs: &[Tensor],
        limits: Limits,
        cache: &SegmentCache<E::Compiled>,
        executor: &mut E,
    ) -> Result<Vec<Tensor>> {
        self.check_input_count(inputs.len())?;
        let mut slots = vec![Item::Absent; self.constants.len()];
        for (port, tensor) in self.inputs.iter().zip(inputs) {
            slots[port.slot.0] = Item::Tensor(Held::Data(tensor.clone()));
        }
        let lifetimes = cache.lifetimes.get_or_init(|| self.lifetimes());
        let mut machine = Machine { program: self, limits, cache, lifetimes, executor, slots, trips: 0 };
        let mut position = 0;
        while let Some(instruction) = self.instructions.get(position) {
            machine.executor.proceed(instruction)?;
            position = machine.step(instruction, position)?;
        }
        self.outputs.iter().map(|port| port.tensor(machine.read(port.slot))?.tensor()).collect()
    }
}

impl<E: Executor> Machine<'_, E> {
    fn read(&self, slot: Slot) -> Item<Held> {
        match self.program.as_constant(slot) {
            Some(constant) => Item::Tensor(Held::Constant(constant.clone())),
            None => self.slots[slot.0].clone(),
        }
    }

    /// Empties the slots that nothing reads from `position` on.
    fn release(&mut self, slots: impl Iterator<Item = Slot>, position: usize) {
        for slot in slots.filter(|slot| self.lifetimes[slot.0] <= position) {
            self.slots[slot.0] = Item::Absent;
        }
    }

    /// Returns the next position.
    fn step(&mut self, instruction: &Instruction, position: usize) -> Result<usize> {
        let inputs = instruction.inputs.iter().map(|&slot| self.read(slot));
        let (results, next) = match instruction.action {
            Action::Lower(_) => return self.run_segment(position),
            Action::Repeat(start) => return self.repeat(&instruction.inputs).map(|()| start),
            Action::Move => (inputs.collect(), position + 1),
            Action::Host { .. } | Action::Jump(_) | Action::JumpUnless(_) => {
                let tensors = inputs.map(|item| item.try_map(Held::tensor)).collect::<Result<Vec<_>>>()?;
                let types = tensors.iter().map(|item| item.map(Tensor::ty));
                let (results, next) =
                    instruction.on_host(position, &tensors).map_err(|error| instruction.locate(error, types))?;
                (results.iter().map(|item| item.map(|tensor| Held::Data(tensor.clone()))).collect(), next)
            }
        };
        self.release(instruction.inputs.iter().copied(), next);
        for (slot, item) in instruction.assign(results)? {
            self.slots[slot.0] = item;
        }
        Ok(next)
    }

    fn repeat(&mut self, carried: &[Slot]) -> Result<()> {
        self.trips += 1;
        let limit = self.limits.loop_trips;
        ensure!(self.trips <= limit, Limit, "the run exceeds the limit of {limit} loop trips");
        for slot in carried {
            self.slots[slot.0] = self.slots[slot.0].try_map(|held| held.tensor().map(Held::Data))?;
        }
        Ok(())
    }

    fn run_segment(&mut self, start: usize) -> Result<usize> {
        let segment = match self.cache.find(start, &self.slots) {
            Some(segment) => segment,
            None => {
                let (graph, wiring) = self.program.trace_segment(start, &self.slots, self.lifetimes, self.limits)?;
                let compiled =
                    if graph.outputs().is_empty() { None } else { Some(self.executor.compile(graph)?.into()) };
                let segment = Arc::new(Segment { wiring, compiled });
                self.cache.insert(start, segment.clone());
                segment
            }
        };
        let Wiring { reads, writes, end } = &segment.wiring;
        let read = reads.iter().flat_map(|(slot, _)| self.slots[slot.0].tensors());
        let inputs = read.filter(|held| matches!(held, Held::Data(_))).map(Held::tensor).collect::<Result<Vec<_>>>()?;
        let outputs = match &segment.compiled {
            Some(compiled) => self.executor.execute(compiled, &inputs)?,
            None => Vec::new(),
        };
        self.release(reads.iter().map(|(slot, _)| *slot), *end);
        for (slot, item) in writes {
            self.slots[slot.0] = item.map(|product| match product {
                Product::Constant(constant) => Held::Constant(constant.clone()),
                Product::Output(index) => Held::Data(outputs[*index].clone()),
            });
        }
        Ok(*end)
    }
}
