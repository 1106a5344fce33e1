//! A graph compiled for one device.

use std::sync::Arc;

use megenginelite_graph::Schedule;
use megenginelite_graph::schedule::Step;

use crate::backend::Executable;

pub struct Plan {
    pub(crate) schedule: Schedule,
    pub(crate) executable: Executable,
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
