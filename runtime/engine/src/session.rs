//! What a run changes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use megenginelite_cpu::{ThreadPool, ThreadStart, default_threads};
use megenginelite_graph::program::Held;
use megenginelite_graph::{AlignedBytes, DType, ErrorKind, Result, Tensor, TensorType, error};
use smallvec::SmallVec;

use crate::backend::Pipeline;
use crate::profile::Profile;
use crate::runner::{Located, Runner};
use crate::{Event, Model, Plan, Workspace, signature};

/// Holds the usual number of inputs or outputs without allocating.
pub(crate) type Few<T> = SmallVec<[T; 8]>;

/// Says where the output with a number and a type goes.
pub type Sink<'a> = dyn FnMut(usize, &TensorType) -> Result<Place> + 'a;

/// Where a contiguous tensor lies. The pointer needs only its element's alignment.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub pointer: *mut u8,
    /// On the model's GPU rather than in host memory.
    pub on_device: bool,
}

impl Place {
    pub(crate) fn host(bytes: *const u8) -> Self {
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
    /// The latest plan that was the whole program. While the shapes stay, a run goes straight to it.
    current: Option<Arc<Plan>>,
    /// The latest input types for which there is no such plan.
    segmented: Option<Vec<TensorType>>,
    profile: Option<Profile>,
}

impl Session {
    /// `threads` counts the caller's; `None` takes what the process may use.
    pub fn new(model: Arc<Model>, threads: Option<usize>, start: Option<ThreadStart>) -> Result<Self> {
        let pool = ThreadPool::new(threads.unwrap_or_else(default_threads), start)?;
        Ok(Self { model, pool, workspace: Workspace::default(), current: None, segmented: None, profile: None })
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
        self.profile.get_or_insert_with(|| Profile::new(&self.model.log));
    }

    /// The kernels of the latest run, if it was profiled.
    pub fn events(&self) -> &[Event] {
        self.profile.as_ref().map_or(&[], |profile| &profile.events)
    }

    /// The plans of the latest run, if it was profiled: one for each segment.
    pub fn plans_run(&self) -> &[Arc<Plan>] {
        self.profile.as_ref().map_or(&[], |profile| &profile.plans)
    }

    pub(crate) fn runner(&mut self) -> Runner<'_> {
        let (Self { model, pool, workspace, profile, .. }, (cancelled, sink, observer, whole, trace_began)) =
            (self, Default::default());
        let pipeline = Pipeline::of(model.options());
        Runner {
            model,
            pool,
            workspace,
            pipeline,
            profile: profile.as_mut(),
            cancelled,
            sink,
            observer,
            whole,
            trace_began,
        }
    }

    /// Compiles the model for these inputs. `None` if its shapes or control depend on data.
    pub fn plan(&mut self, inputs: &[TensorType]) -> Result<Option<Arc<Plan>>> {
        if let Some(plan) = self.current.as_ref().filter(|plan| plan.schedule().inputs == inputs) {
            return Ok(Some(plan.clone()));
        }
        if self.segmented.as_deref() == Some(inputs) {
            return Ok(None);
        }
        let model = self.model.clone();
        signature::check(model.inputs(), inputs)?;
        let planned =
            self.with_room(|this| model.program.plan(inputs, model.options().limits, &model.plans, &mut this.runner()));
        self.current = planned.map_err(|error| model.blame_inputs(error, inputs))?;
        if self.current.is_none() {
            model.check_fallback()?;
            self.segmented = Some(inputs.to_vec());
        }
        Ok(self.current.clone())
    }

    /// Empties the caches and tries again if `work` runs out of memory.
    fn with_room<T>(&mut self, mut work: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        match work(self) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                tracing::warn!("{error}; emptying the caches and trying again");
                self.current = None;
                self.model.plans.clear();
                self.workspace.release_spare();
                work(self)
            }
            outcome => outcome,
        }
    }

    /// Runs on the caller's thread. `sink` is asked where each output goes, and again if the run has to start over.
    /// All work is over on return.
    ///
    /// # Safety
    /// Each place must be valid for its tensor until this returns, or until `sink` gives that output another. Nothing
    /// else may write an input or use an output meanwhile, and no output may overlap an input or another output.
    pub unsafe fn run(&mut self, inputs: &[Input], sink: &mut Sink, cancelled: Option<&AtomicBool>) -> Result<()> {
        // SAFETY: the caller's promise.
        self.with_room(|this| unsafe { this.attempt(inputs, sink, cancelled) })
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn attempt(&mut self, inputs: &[Input], sink: &mut Sink, cancelled: Option<&AtomicBool>) -> Result<()> {
        if let Some(profile) = &mut self.profile {
            *profile = Profile::new(&self.model.log);
        }
        let takes_inputs = |plan: &&Arc<Plan>| {
            let (types, is_alike) = (&plan.schedule().inputs, |(ty, x): (&TensorType, &Input)| {
                (ty.dtype(), ty.shape()) == (x.dtype, x.shape)
            });
            types.len() == inputs.len() && types.iter().zip(inputs).all(is_alike)
        };
        let current = self.current.as_ref().filter(takes_inputs).cloned();
        let types = match current {
            Some(_) => Vec::new(),
            None => inputs.iter().map(|input| TensorType::new(input.dtype, input.shape)).collect::<Result<_>>()?,
        };
        if current.is_none() && self.model.forbids_fallback() {
            self.plan(&types)?;
        }
        let mut runner =
            Runner { cancelled, sink: Some(&mut |number, ty: &TensorType| sink(number, ty)), ..self.runner() };
        inputs.iter().try_for_each(|input| runner.device_of(input.place).map(drop))?;
        if let Some(plan) = current {
            let places: Few<_> = inputs.iter().map(|input| input.place).collect();
            // SAFETY: the plan is for the inputs' types, and the caller vouches for the places.
            return unsafe { runner.launch_whole(&plan, &places) };
        }

        let model = runner.model;
        signature::check(model.inputs(), &types)?;
        // SAFETY: the caller vouches for the place until this returns, and nothing that is held outlives that.
        let lend =
            |(ty, input): (&TensorType, &Input)| Held::Resident(unsafe { Located::new(ty.clone(), input.place, None) });
        let held = types.iter().zip(inputs).map(lend).collect();
        let rest = model.program.run(held, model.options().limits, &model.plans, &mut runner);
        rest.map_err(|error| model.blame_inputs(error, &types))?
            .iter()
            .try_for_each(|(number, held)| runner.deliver(*number, held))?;
        self.current = runner.whole;
        Ok(())
    }

    /// [`Self::run`] from host tensors to new host tensors.
    pub fn run_tensors(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs =
            inputs.iter().map(|x| Input { dtype: x.dtype(), shape: x.shape(), place: Place::host(x.bytes().as_ptr()) });
        let inputs: Vec<_> = inputs.collect();
        let mut outputs: Vec<_> = self.model.outputs().iter().map(|_| None).collect();
        let mut allocate = |number: usize, ty: &TensorType| {
            let (_, bytes) = outputs[number].insert((ty.clone(), AlignedBytes::zeroed(ty.bytes())?));
            Ok(Place::host(bytes.as_mut_ptr()))
        };
        // SAFETY: the inputs are borrowed and immutable, and each output is a new allocation of its type's size.
        unsafe { self.run(&inputs, &mut allocate, None) }?;
        let finish = |output: Option<_>| {
            output
                .ok_or_else(|| error!(Internal, "an output is missing"))
                .and_then(|(ty, bytes)| Tensor::new(ty, bytes))
        };
        outputs.into_iter().map(finish).collect()
    }
}
