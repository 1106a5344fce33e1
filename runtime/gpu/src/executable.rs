//! From a schedule to kernels and weights on a device.

use std::sync::Arc;

use megenginelite_graph::{Schedule, TensorType};

use crate::driver::Handle;
use crate::plan::{KernelInfo, Plan};
use crate::weights::{Resident, Weights};
use crate::{Gpu, Result, lower, tuner};

/// Compiles the schedules of one model for one GPU. They share their weights.
pub struct Compiler {
    gpu: Arc<Gpu>,
    weights: Weights,
    tunes: bool,
    #[cfg(feature = "miopen")]
    trials: crate::miopen::Trials,
}

impl Compiler {
    /// It tunes if `MEGENGINELITE_TUNE` is 1.
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        let tunes = std::env::var_os("MEGENGINELITE_TUNE").is_some_and(|value| value == "1");
        Self {
            gpu: gpu.clone(),
            weights: Weights::default(),
            tunes,
            #[cfg(feature = "miopen")]
            trials: Default::default(),
        }
    }

    /// Times several tilings of each convolution and matrix product that the cache has no choice for, and keeps the
    /// fastest. Choices that were kept are used with or without this.
    #[must_use]
    pub fn with_tuning(mut self) -> Self {
        self.tunes = true;
        self
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    pub fn compile(&self, schedule: &Schedule) -> Result<Executable> {
        let mut choices = tuner::Choices::new(self.gpu.target());
        // Holds the weights while the final plan is loaded.
        let _trial = if self.tunes { choices.tune(self, schedule)? } else { None };
        #[cfg(feature = "miopen")]
        let forwarded = self.trials.forwarded(self, schedule);
        #[cfg(not(feature = "miopen"))]
        let forwarded = lower::Forwarded::new();
        self.load(lower::plan_forwarding(schedule, self.gpu.target(), &forwarded, &mut |problem| {
            choices.tiling(problem)
        })?)
    }

    pub(crate) fn load(&self, plan: Plan) -> Result<Executable> {
        let functions = self.gpu.modules.functions(&self.gpu, &plan.kernel_list())?;
        let resident = self.weights.load(&self.gpu, &plan, &functions)?;
        Ok(Executable { gpu: self.gpu.clone(), plan, functions, resident })
    }
}

/// A schedule that is ready to run, through any number of [`Instance`](crate::Instance)s.
pub struct Executable {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) plan: Plan,
    pub(crate) functions: Vec<Handle>,
    pub(crate) resident: Resident,
}

impl Executable {
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    pub fn inputs(&self) -> &[TensorType] {
        &self.plan.inputs
    }

    pub fn outputs(&self) -> &[TensorType] {
        &self.plan.outputs
    }

    /// What a run does, in order. A watched run gives one time for each.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = &KernelInfo> {
        self.plan.stages.iter().map(|stage| &stage.info)
    }

    pub fn kernel_names(&self) -> Vec<String> {
        self.kernels().map(|kernel| kernel.name.clone()).collect()
    }

    /// The device memory of an instance, apart from its copies of inputs and outputs.
    pub fn workspace_bytes(&self) -> usize {
        self.plan.arena_bytes
    }

    /// The device memory of the weights.
    pub fn weight_bytes(&self) -> usize {
        self.resident.values().map(|buffer| buffer.len()).sum()
    }
}
