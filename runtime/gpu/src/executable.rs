//! From a schedule to kernels and weights on a device.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use megenginelite_graph::{Schedule, TensorType};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::compile::{Kernel, KernelSet, WorkingSet, distinct};
use crate::device::lock;
use crate::lower::{Forwarded, Planner};
use crate::plan::{KernelInfo, Plan};
use crate::tuner::Choices;
use crate::weights::{DeviceWeights, Weight};
use crate::{DeviceBuffer, Gpu, Result, Target};

/// Compiles the schedules of one model for one GPU. They share their weights, and the launches of equal steps.
pub struct Compiler {
    gpu: Arc<Gpu>,
    planning: Mutex<Planning>,
    weights: DeviceWeights,
    required: Mutex<Required>,
    working_set: Mutex<Option<WorkingSet>>,
    tunes: bool,
    #[cfg(feature = "miopen")]
    trials: crate::miopen::Trials,
}

struct Planning {
    planner: Planner,
    choices: Choices,
}

/// What [`Compiler::require`] has noted.
#[derive(Default)]
struct Required {
    kernels: KernelSet,
    weights: FxHashMap<u128, Weight>,
    loaded_weights: Vec<Arc<DeviceBuffer>>,
}

impl Compiler {
    /// It tunes if `MEGENGINELITE_TUNE` is 1.
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self::for_target(gpu, gpu.target().clone())
    }

    /// As [`Target::allowing_tf32`].
    pub fn allowing_tf32(gpu: &Arc<Gpu>) -> Self {
        Self::for_target(gpu, gpu.target().clone().allowing_tf32())
    }

    fn for_target(gpu: &Arc<Gpu>, target: Target) -> Self {
        let tunes = std::env::var_os("MEGENGINELITE_TUNE").is_some_and(|value| value == "1");
        Self {
            gpu: gpu.clone(),
            planning: Mutex::new(Planning { planner: Planner::new(&target), choices: Choices::new(&target) }),
            weights: DeviceWeights::default(),
            required: Mutex::default(),
            working_set: Mutex::default(),
            tunes,
            #[cfg(feature = "miopen")]
            trials: Default::default(),
        }
    }

    /// Times several tilings of each convolution and matrix product that the cache has no choice for, and keeps the
    /// fastest. Choices that were kept are used with or without this. Tuning compiles, so it ends with
    /// [`Self::load_required`].
    #[must_use]
    pub fn with_tuning(mut self) -> Self {
        self.tunes = true;
        self
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    pub fn compile(&self, schedule: &Schedule) -> Result<Executable> {
        #[cfg(feature = "miopen")]
        let forwarded = self.trials.forwarded(self, schedule);
        #[cfg(not(feature = "miopen"))]
        let forwarded = Forwarded::new();

        let preload_time = self.preload(schedule);
        let mut planning = lock(&self.planning);
        let Planning { planner, choices } = &mut *planning;
        let (stale, start) = (choices.refresh(), Instant::now());
        // Holds the weights while the final plan is loaded.
        let trial = if self.tunes && !planner.prefers_loaded { choices.tune(self, schedule)? } else { None };
        let tuning_time = trial.as_ref().map_or(Duration::ZERO, |_| start.elapsed());
        if stale || trial.is_some() {
            planner.forget_steps();
        }
        let plan = planner.plan(schedule, &forwarded, &mut |problem| choices.tiling(problem))?;
        drop(planning);

        let mut executable = self.load(plan)?;
        executable.compile_time += preload_time + tuning_time;
        Ok(executable)
    }

    /// Notes the kernels and the forms of weights that `schedule` needs, for [`Self::load_required`]. Returns whether
    /// any had not been noted before.
    pub fn require(&self, schedule: &Schedule) -> Result<bool> {
        self.preload(schedule);
        let plan = {
            let Planning { planner, choices } = &mut *lock(&self.planning);
            if choices.refresh() {
                planner.forget_steps();
            }
            let prefers_loaded = std::mem::take(&mut planner.prefers_loaded);
            let plan = planner.link(schedule, &Forwarded::new(), &mut |problem| choices.tiling(problem));
            planner.prefers_loaded = prefers_loaded;
            plan?
        };
        let mut required = lock(&self.required);
        let (new_kernels, weights) = (required.kernels.add(plan.kernels()), required.weights.len());
        required.weights.extend(Weight::list(&plan).map(|weight| (weight.key, weight)));
        Ok(new_kernels || required.weights.len() > weights)
    }

    /// Compiles and loads all that was [required](Self::require), and keeps it for as long as `self` lives. From then
    /// on, a product whose best tiling is not loaded takes the best one that is.
    pub fn load_required(&self) -> Result<()> {
        let mut required = lock(&self.required);
        self.load_kernels(required.kernels.iter())?;
        let weights: Vec<_> = required.weights.values().cloned().collect();
        (required.loaded_weights, _) = self.weights.load(&self.gpu, &weights)?;
        let planner = &mut lock(&self.planning).planner;
        planner.prefers_loaded = true;
        // Steps that made do with another tiling may now have their best.
        planner.forget_steps();
        Ok(())
    }

    /// Loads the model's working set, at the first schedule that tells which model it is. Returns how long that took.
    fn preload(&self, schedule: &Schedule) -> Duration {
        let (mut set, start) = (lock(&self.working_set), Instant::now());
        if set.is_some() {
            return Duration::ZERO;
        }
        *set = WorkingSet::read(schedule, self.gpu.target());
        let Some(set) = set.as_ref().filter(|set| !set.kernels.is_empty()) else { return Duration::ZERO };
        self.gpu.modules.preload(&self.gpu, set);
        start.elapsed()
    }

    /// Returns how long that took, if any was not on the device.
    fn load_kernels<'a>(&self, kernels: impl Iterator<Item = &'a Arc<Kernel>>) -> Result<Duration> {
        let missing: Vec<_> = kernels.filter(|kernel| !kernel.is_loaded()).collect();
        if missing.is_empty() {
            return Ok(Duration::ZERO);
        }
        let (start, modules, wanted) = (Instant::now(), &self.gpu.modules, distinct(missing.iter().copied()));
        let waits = !modules.has_all(&wanted);
        let functions = modules.functions(&self.gpu, &wanted)?;
        // The tuner tries many kernels that it does not keep.
        if let Some(set) = lock(&self.working_set).as_mut().filter(|_| !self.tunes) {
            set.add(wanted.iter().zip(&functions).map(|(&kernel, function)| (kernel, function.location)));
        }
        let by_name: FxHashMap<_, _> = wanted.iter().map(|kernel| &kernel.name).zip(functions).collect();
        missing.iter().for_each(|kernel| kernel.set_function(by_name[&kernel.name].handle));
        Ok(if waits { start.elapsed() } else { Duration::ZERO })
    }

    pub(crate) fn load(&self, plan: Plan) -> Result<Executable> {
        let compile_time = self.load_kernels(plan.kernels())?;
        let (weights, added_weight_bytes) = self.weights.load(&self.gpu, &Weight::list(&plan).collect::<Vec<_>>())?;
        let mut weight_addresses = vec![0; plan.buffers.len()];
        for (&buffer, weight) in plan.weights.iter().zip(&weights) {
            weight_addresses[buffer] = weight.as_ptr() as u64;
        }
        let (gpu, indirect_launches) = (self.gpu.clone(), plan.decodes.then(|| digest_launches(&plan)).transpose()?);
        Ok(Executable { gpu, plan, weights, weight_addresses, indirect_launches, added_weight_bytes, compile_time })
    }
}

/// Of all that a graph records of a plan that decodes. A function's handle lasts as long as its GPU.
fn digest_launches(plan: &Plan) -> Result<u128> {
    let mut words = Vec::with_capacity(4 * plan.launch_count);
    for launch in plan.stages.iter().flat_map(|stage| &stage.lowered.launches) {
        let function = launch.kernel().map(|kernel| kernel.function()).transpose()?;
        let [x, y, _] = launch.grid.map(u64::from);
        words.extend([function.map_or(0, |function| function.0.addr() as u64), x, y, launch.words.len() as u64]);
    }
    Ok(xxh3_128(bytemuck::cast_slice(&words)))
}

/// A schedule that is ready to run, through any number of [`Instance`](crate::Instance)s.
pub struct Executable {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) plan: Plan,
    weights: Vec<Arc<DeviceBuffer>>,
    /// By buffer.
    pub(crate) weight_addresses: Vec<u64>,
    /// For a plan that decodes: equal if the same graph can run it.
    pub(crate) indirect_launches: Option<u128>,
    added_weight_bytes: usize,
    compile_time: Duration,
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

    /// What a run does, in order. A watched run gives one time for each, which in a loop is the sum of its trips.
    pub fn kernels(&self) -> impl ExactSizeIterator<Item = KernelInfo> {
        self.plan.stages.iter().map(|stage| self.plan.info(stage))
    }

    pub fn kernel_names(&self) -> Vec<String> {
        self.kernels().map(|kernel| kernel.name).collect()
    }

    /// The device memory that a run needs, apart from the weights and its copies of inputs and outputs.
    pub fn workspace_bytes(&self) -> usize {
        self.plan.arena_bytes + self.plan.table_bytes
    }

    /// The device memory of the weights.
    pub fn weight_bytes(&self) -> usize {
        self.weights.iter().map(|buffer| buffer.len()).sum()
    }

    /// The host memory that only this plan holds, and the device memory of the weights that it was the first to need.
    pub fn own_bytes(&self) -> usize {
        self.plan.host_bytes() + 8 * (self.weights.len() + self.weight_addresses.len()) + self.added_weight_bytes
    }

    /// How long making it waited for the kernel compiler, the tuner or the kernel cache.
    pub fn compile_time(&self) -> Duration {
        self.compile_time
    }
}
