//! A graph compiled for one device: for its family of shapes, and for one of them.

use std::sync::{Arc, Mutex};

use megenginelite_graph::Schedule;
use megenginelite_graph::program::Footprint;
use megenginelite_graph::schedule::{OpenSchedule, Step};

use crate::backend::Executable;
use crate::lock;

/// About what a schedule takes for each step, with its buffers.
const STEP_BYTES: usize = 1024;

pub(crate) struct Compiled {
    pub schedule: OpenSchedule,
    /// It lends its kernels to the next plan, and keeps the packed weights alive.
    latest: Mutex<Option<Arc<Plan>>>,
}

impl Compiled {
    pub fn new(schedule: OpenSchedule) -> Self {
        Self { schedule, latest: Mutex::default() }
    }

    pub fn latest(&self) -> Option<Arc<Plan>> {
        lock(&self.latest).clone()
    }

    pub fn set_latest(&self, plan: &Arc<Plan>) {
        // The lock is released before the old plan is freed.
        let _old = lock(&self.latest).replace(plan.clone());
    }
}

/// The schedule and the latest plan.
impl Footprint for Compiled {
    fn bytes(&self) -> usize {
        3 * STEP_BYTES * self.schedule.steps() + self.schedule.shape_bytes()
    }
}

impl Footprint for Plan {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

pub struct Plan {
    pub(crate) schedule: Schedule,
    pub(crate) executable: Executable,
    bytes: usize,
}

/// One launch, and the steps of the schedule that it carries out.
pub struct Kernel<'a> {
    pub name: String,
    pub steps: &'a [Arc<Step>],
}

impl Kernel<'_> {
    /// The name of the model's node that the first step came from.
    pub fn node(&self) -> String {
        self.steps.first().map(|step| step.origin.to_string()).unwrap_or_default()
    }

    /// The fused operators.
    pub fn operator(&self) -> String {
        self.steps.iter().map(|step| step.op.to_string()).collect::<Vec<_>>().join("; ")
    }
}

impl Plan {
    pub(crate) fn new(schedule: Schedule, executable: Executable, family: &Compiled) -> Self {
        let Schedule { inputs, outputs, buffers, steps, .. } = &schedule;
        let lists = size_of_val(&buffers[..]) + size_of_val(&steps[..]) + 64 * (inputs.len() + outputs.len());
        // A family's first plan brings the weights, which stay with the family.
        let kernels = if family.latest().is_none() { STEP_BYTES * steps.len() } else { executable.own_bytes() };
        let bytes = lists + STEP_BYTES / 2 * family.schedule.open_steps() + kernels;
        Self { schedule, executable, bytes }
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn kernels(&self) -> Vec<Kernel<'_>> {
        let kernels = self.executable.kernels().into_iter();
        kernels.map(|(name, steps)| Kernel { name, steps: &self.schedule.steps[steps] }).collect()
    }

    /// The working memory that a run on `threads` threads needs, on the plan's device.
    pub fn workspace_bytes(&self, threads: usize) -> usize {
        self.executable.workspace_bytes(threads)
    }
}
