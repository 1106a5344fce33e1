//! Queues the stages of a plan, pointed at the memory of one run.

use super::faults::FAULT_BYTES;
use crate::driver::{Driver, Handle};
use crate::plan::PlanBuffer;
use crate::{Executable, Result};

/// All that a run's kernels are pointed at, but for the weights.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Addresses {
    pub counters: u64,
    pub temporaries: u64,
    pub tables: u64,
    pub faults: u64,
    /// The inputs, and then the outputs.
    pub tensors: Vec<u64>,
}

pub(super) struct Launcher<'a> {
    executable: &'a Executable,
    addresses: &'a Addresses,
    driver: &'a dyn Driver,
    stream: Handle,
    words: Vec<u64>,
}

impl<'a> Launcher<'a> {
    /// # Safety
    /// Each address must be that of as much memory as the plan needs there, aligned to 16 bytes, until the stream has
    /// done the work. The driver and the stream must be of the executable's GPU. For a plan that decodes, the tables
    /// must start with [its arguments](Addresses::write_arguments).
    pub unsafe fn new(
        executable: &'a Executable,
        addresses: &'a Addresses,
        driver: &'a dyn Driver,
        stream: Handle,
    ) -> Self {
        Self { executable, addresses, driver, stream, words: Vec::new() }
    }

    pub fn queue(&mut self, stage: usize, trip: usize) -> Result<()> {
        let Self { executable, addresses, driver, stream, .. } = *self;
        let stage = &executable.plan.stages[stage];
        let buffers = executable.plan.buffers_of(stage);
        let mut first_word = stage.first_word;
        for launch in &stage.lowered.launches {
            self.words.clear();
            if executable.plan.decodes && launch.kernel().is_some() {
                self.words.push(addresses.tables + 8 * first_word as u64);
            } else {
                self.words.resize(launch.words.len(), 0);
                launch.resolve(&mut self.words, |local| addresses.of(executable, buffers[local], trip));
            }
            first_word += launch.words.len();
            // SAFETY: the executable's kernels and weights are on this GPU, and `new` was promised the rest.
            unsafe { launch.queue(&mut self.words, driver, stream) }?;
        }
        Ok(())
    }

    /// Each is a stage and its trip.
    pub fn queue_all(&mut self, mut order: impl Iterator<Item = (usize, usize)>) -> Result<()> {
        order.try_for_each(|(stage, trip)| self.queue(stage, trip))
    }
}

impl Addresses {
    /// Writes the start of the tables, for a plan that decodes.
    pub fn write_arguments(&self, executable: &Executable, mut words: &mut [u64]) {
        for stage in &executable.plan.stages {
            let buffers = executable.plan.buffers_of(stage);
            for launch in &stage.lowered.launches {
                let own;
                (own, words) = words.split_at_mut(launch.words.len());
                launch.resolve(own, |local| self.of(executable, buffers[local], 0));
            }
        }
    }

    fn of(&self, executable: &Executable, buffer: usize, trip: usize) -> u64 {
        match &executable.plan.buffers[buffer] {
            PlanBuffer::Input(index) => self.tensors[*index],
            PlanBuffer::Output(index) => self.tensors[executable.plan.inputs.len() + index],
            PlanBuffer::Constant(_) | PlanBuffer::Packed { .. } | PlanBuffer::Blocks { .. } => {
                executable.weight_addresses[buffer]
            }
            PlanBuffer::Table { offset, .. } => self.tables + *offset as u64,
            PlanBuffer::Temporary { offset, .. } => self.temporaries + *offset as u64,
            PlanBuffer::Moving(moving) => self.of(executable, moving.within, trip) + moving.offset(trip) as u64,
            PlanBuffer::Counters => self.counters,
            PlanBuffer::Fault(place) => self.faults + (FAULT_BYTES * place) as u64,
        }
    }
}
