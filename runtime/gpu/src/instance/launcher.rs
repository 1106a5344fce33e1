//! Queues the stages of a plan, pointed at the memory of one run.

use super::faults::FAULT_BYTES;
use crate::driver::{Driver, Handle};
use crate::plan::Slot;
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
    /// done the work. The driver and the stream must be of the executable's GPU.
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
        let slots = executable.plan.slots_of(stage);
        let address = |local: usize| addresses.of(executable, slots[local], trip);
        for launch in &stage.lowered.launches {
            // SAFETY: the executable's kernels and weights are on this GPU, and `new` was promised the rest.
            unsafe { launch.queue(&mut self.words, address, driver, stream) }?;
        }
        Ok(())
    }

    /// Each is a stage and its trip.
    pub fn queue_all(&mut self, mut order: impl Iterator<Item = (usize, usize)>) -> Result<()> {
        order.try_for_each(|(stage, trip)| self.queue(stage, trip))
    }
}

impl Addresses {
    fn of(&self, executable: &Executable, slot: usize, trip: usize) -> u64 {
        match &executable.plan.slots[slot] {
            Slot::Input(index) => self.tensors[*index],
            Slot::Output(index) => self.tensors[executable.plan.inputs.len() + index],
            Slot::Constant(_) | Slot::Packed { .. } => executable.weight_addresses[slot],
            Slot::Table { offset, .. } => self.tables + *offset as u64,
            Slot::Temporary { offset, .. } => self.temporaries + *offset as u64,
            Slot::Moving(moving) => self.of(executable, moving.within, trip) + moving.offset(trip) as u64,
            Slot::Arrivals => self.counters,
            Slot::Fault(place) => self.faults + (FAULT_BYTES * place) as u64,
        }
    }
}
