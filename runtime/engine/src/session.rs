//! What a run changes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use megenginelite_cpu::{ThreadPool, ThreadStart, default_threads};
use megenginelite_graph::program::{Action, Executor, Instruction};
use megenginelite_graph::{AlignedBytes, DType, Graph, Result, Tensor, TensorType, Watch, ensure};
use smallvec::SmallVec;

use crate::{Device, DeviceId, Event, Memory, Model, Plan, Workspace};

/// Holds the usual number of inputs or outputs without allocating.
pub(crate) type Few<T> = SmallVec<[T; 8]>;

/// Where a contiguous tensor lies. The pointer needs only its element's alignment.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub pointer: *mut u8,
    /// On the model's GPU rather than in host memory.
    pub on_device: bool,
}

impl Place {
    fn host(bytes: *const u8) -> Self {
        Self { pointer: bytes.cast_mut(), on_device: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub place: Place,
}

pub struct Session {
    model: Arc<Model>,
    pool: ThreadPool,
    workspace: Workspace,
    /// The latest input types and their plan.
    current: Option<(Vec<TensorType>, Option<Arc<Plan>>)>,
    profile: Option<Profile>,
}

struct Profile {
    began: Instant,
    events: Vec<Event>,
    /// The plans that ran, in order.
    plans: Vec<Arc<Plan>>,
}

impl Session {
    /// `threads` counts the caller's; `None` takes what the process may use.
    pub fn new(model: Arc<Model>, threads: Option<usize>, start: Option<ThreadStart>) -> Result<Self> {
        let pool = ThreadPool::new(threads.unwrap_or_else(default_threads), start)?;
        Ok(Self { model, pool, workspace: Workspace::default(), current: None, profile: None })
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    pub fn workspace(&self) -> Workspace {
        self.workspace.clone()
    }

    pub fn set_workspace(&mut self, workspace: Workspace) {
        self.workspace = workspace;
    }

    /// From now on, each run times its kernels, which slows a GPU down.
    pub fn enable_profile(&mut self) {
        self.profile.get_or_insert_with(|| Profile { began: Instant::now(), events: Vec::new(), plans: Vec::new() });
    }

    /// The kernels of the latest run, if it was profiled.
    pub fn events(&self) -> &[Event] {
        self.profile.as_ref().map_or(&[], |profile| &profile.events)
    }

    /// The plans of the latest run, if it was profiled: one for each segment.
    pub fn plans_run(&self) -> &[Arc<Plan>] {
        self.profile.as_ref().map_or(&[], |profile| &profile.plans)
    }

    /// Compiles the model for these inputs. `None` if its shapes or control depend on data.
    pub fn plan(&mut self, inputs: &[TensorType]) -> Result<Option<Arc<Plan>>> {
        let plan = self.model.plan(inputs, &self.pool)?;
        self.current = Some((inputs.to_vec(), plan.clone()));
        Ok(plan)
    }

    fn plan_for(&mut self, inputs: &[Input]) -> Result<Option<Arc<Plan>>> {
        let given = || inputs.iter().map(|input| (input.dtype, input.shape));
        match &self.current {
            Some((types, plan)) if types.iter().map(|ty| (ty.dtype(), ty.shape())).eq(given()) => Ok(plan.clone()),
            _ => self.plan(&given().map(|(dtype, shape)| TensorType::new(dtype, shape)).collect::<Result<Vec<_>>>()?),
        }
    }

    /// Runs on the caller's thread. `sink` is asked once where each output goes. All work is over on return.
    ///
    /// # Safety
    /// Each place must be valid for its tensor until this returns. Nothing else may write an input or use an output
    /// meanwhile, and no output may overlap an input or another output.
    pub unsafe fn run(
        &mut self,
        inputs: &[Input],
        sink: &mut dyn FnMut(usize, &TensorType) -> Result<Place>,
        cancelled: Option<&AtomicBool>,
    ) -> Result<()> {
        let plan = self.plan_for(inputs)?;
        if let Some(profile) = &mut self.profile {
            profile.events.clear();
            profile.plans.clear();
        }
        let Self { model, pool, workspace, profile, .. } = self;
        let mut runner = Runner { model, pool, workspace, profile: profile.as_mut(), cancelled, host_call: None };
        let device_of = |place: Place| {
            let valid = !place.on_device || matches!(model.device(), Device::Gpu(_));
            ensure!(valid, InvalidArgument, "a model on the CPU cannot use a tensor on a GPU");
            Ok(if place.on_device { model.device() } else { &Device::Cpu })
        };
        if let Some(plan) = plan {
            let outputs =
                (0..).zip(&plan.schedule().outputs).map(|(index, ty)| sink(index, ty)).collect::<Result<Few<_>>>()?;
            let inputs: Few<_> = inputs.iter().map(|input| input.place).collect();
            inputs.iter().chain(&outputs).try_for_each(|&place| device_of(place).map(drop))?;
            // SAFETY: the plan is for the inputs' types, and the caller vouches for the places.
            return unsafe { runner.launch(&plan, &inputs, &outputs) };
        }
        let fetch = |input: &Input| {
            let from = (device_of(input.place)?, input.place.pointer.cast_const());
            Tensor::build(TensorType::new(input.dtype, input.shape)?, |bytes: &mut [u8]| {
                // SAFETY: `bytes` has the input's size, for which the caller vouches.
                unsafe { Memory::copy((&Device::Cpu, bytes.as_mut_ptr()), from, bytes.len()) }
            })
        };
        let results = runner.run_in_segments(&inputs.iter().map(fetch).collect::<Result<Vec<_>>>()?)?;
        for (index, result) in results.iter().enumerate() {
            let (place, bytes) = (sink(index, result.ty())?, result.bytes());
            // SAFETY: the caller vouches that the place holds a tensor of the type that it was asked for.
            unsafe { Memory::copy((device_of(place)?, place.pointer), (&Device::Cpu, bytes.as_ptr()), bytes.len()) }?;
        }
        Ok(())
    }

    /// [`Self::run`] from host tensors to new host tensors.
    pub fn run_tensors(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs: Vec<_> = inputs
            .iter()
            .map(|input| Input {
                dtype: input.dtype(),
                shape: input.shape(),
                place: Place::host(input.bytes().as_ptr()),
            })
            .collect();
        let mut outputs = NewTensors::default();
        // SAFETY: the inputs are borrowed and immutable, and each output is a new allocation of its type's size.
        unsafe { self.run(&inputs, &mut |_, ty| outputs.add(ty), None) }?;
        outputs.finish()
    }
}

/// Host tensors that are being written through pointers.
#[derive(Default)]
struct NewTensors(Vec<(TensorType, AlignedBytes)>);

impl NewTensors {
    fn add(&mut self, ty: &TensorType) -> Result<Place> {
        let mut bytes = AlignedBytes::zeroed(ty.bytes())?;
        let place = Place::host(bytes.as_mut_ptr());
        self.0.push((ty.clone(), bytes));
        Ok(place)
    }

    fn finish(self) -> Result<Vec<Tensor>> {
        self.0.into_iter().map(|(ty, bytes)| Tensor::new(ty, bytes)).collect()
    }
}

/// One run in progress.
struct Runner<'a> {
    model: &'a Model,
    pool: &'a ThreadPool,
    workspace: &'a Workspace,
    profile: Option<&'a mut Profile>,
    cancelled: Option<&'a AtomicBool>,
    /// The host function that is being timed.
    host_call: Option<Event>,
}

impl Runner<'_> {
    /// # Safety
    /// As for [`Session::run`], with the plan's types.
    unsafe fn launch(&mut self, plan: &Arc<Plan>, inputs: &[Place], outputs: &[Place]) -> Result<()> {
        let mut times = Vec::new();
        let mut watch = Watch { cancelled: self.cancelled, times: self.profile.is_some().then_some(&mut times) };
        watch.check()?;
        let start = self.profile.as_ref().map(|profile| profile.began.elapsed());
        // SAFETY: the caller's promise.
        unsafe { self.workspace.run(plan, self.pool, inputs, outputs, &mut watch) }?;
        if let (Some(profile), Some(mut start)) = (&mut self.profile, start) {
            for (kernel, duration) in plan.kernels().into_iter().zip(times) {
                let (name, operator, device) = (kernel.node(), kernel.operator(), self.model.device().id());
                profile.events.push(Event { name, operator, kernel: kernel.name, device, start, duration });
                start += duration;
            }
            profile.plans.push(plan.clone());
        }
        Ok(())
    }

    fn run_in_segments(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let model = self.model;
        let results = model.program.run(inputs, model.options().limits, &model.segments, self);
        self.end_host_call();
        results.map_err(|error| model.blame_inputs(error, &inputs.iter().map(|x| x.ty().clone()).collect::<Vec<_>>()))
    }

    fn end_host_call(&mut self) {
        if let (Some(event), Some(profile)) = (self.host_call.take(), &mut self.profile) {
            profile.events.push(Event { duration: profile.began.elapsed() - event.start, ..event });
        }
    }
}

impl Executor for Runner<'_> {
    type Compiled = Plan;

    fn compile(&mut self, graph: Graph) -> Result<Plan> {
        self.model.compile(&graph, self.pool)
    }

    fn execute(&mut self, plan: &Arc<Plan>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        ensure!(inputs.iter().map(Tensor::ty).eq(&plan.schedule().inputs), Internal, "a segment got other inputs");
        let mut outputs = NewTensors::default();
        let targets = plan.schedule().outputs.iter().map(|ty| outputs.add(ty)).collect::<Result<Few<_>>>()?;
        let sources: Few<_> = inputs.iter().map(|input| Place::host(input.bytes().as_ptr())).collect();
        // SAFETY: the inputs have the plan's types and are immutable, and each output is a new allocation.
        unsafe { self.launch(plan, &sources, &targets) }?;
        outputs.finish()
    }

    fn proceed(&mut self, next: &Instruction) -> Result<()> {
        self.end_host_call();
        if let (Some(profile), Action::Host { .. }) = (&self.profile, &next.action) {
            self.host_call = Some(Event {
                name: next.name.to_string(),
                operator: next.operator.to_string(),
                kernel: "host function".into(),
                device: DeviceId::Cpu,
                start: profile.began.elapsed(),
                duration: Duration::ZERO,
            });
        }
        Watch { cancelled: self.cancelled, times: None }.check()
    }
}
