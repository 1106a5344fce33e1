//! What a run changes.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use megenginelite_cpu::{ThreadPool, ThreadStart, default_threads};
use megenginelite_graph::program::Held;
use megenginelite_graph::{AlignedBytes, DType, ErrorKind, Result, Tensor, TensorType, error};
use smallvec::SmallVec;

use crate::backend::Pipeline;
use crate::profile::Profile;
use crate::runner::{Located, Runner};
use crate::{Event, InputRange, Model, Plan, States, Workspace, signature};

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
    states: States,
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
        let (states, (workspace, current, segmented, profile)) = (States::new(model.clone()), Default::default());
        Ok(Self { model, pool, workspace, states, current, segmented, profile })
    }

    /// Starts the threads anew.
    pub fn set_thread_start(&mut self, start: ThreadStart) -> Result<()> {
        ThreadPool::new(self.threads(), Some(start)).map(|pool| self.pool = pool)
    }

    pub fn states(&mut self) -> &mut States {
        &mut self.states
    }

    /// As [`InputRange::complete`], where `given` may name states too.
    pub fn complete_ranges(
        &self,
        given: &[(String, Vec<RangeInclusive<usize>>)],
        mut present: Vec<(DType, Option<Vec<usize>>)>,
    ) -> Result<Vec<InputRange>> {
        let known = present.iter().map_while(|(dtype, shape)| TensorType::new(*dtype, shape.clone()?).ok());
        let states = self.states.types(&known.collect::<Vec<_>>())?;
        present.extend(states.iter().map(|ty| (ty.dtype(), Some(ty.shape().to_vec()))));
        InputRange::complete(&self.model.program.inputs, given, &present)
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
        let (Self { model, pool, workspace, states, profile, .. }, (cancelled, sink, observer, whole, trace_began)) =
            (self, Default::default());
        let pipeline = Pipeline::of(model.options());
        Runner {
            model,
            pool,
            workspace,
            states,
            state_types: &[],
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
        signature::check(self.model.inputs(), inputs)?;
        let inputs = &[inputs, &self.states.types(inputs)?].concat()[..];
        if let Some(plan) = self.current.as_ref().filter(|plan| plan.inputs() == inputs) {
            return Ok(Some(plan.clone()));
        }
        if self.segmented.as_deref() == Some(inputs) {
            return Ok(None);
        }
        let model = self.model.clone();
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
        self.with_room(|this| unsafe { this.attempt(inputs, sink, cancelled) }).map(|()| self.states.commit())
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn attempt(&mut self, inputs: &[Input], sink: &mut Sink, cancelled: Option<&AtomicBool>) -> Result<()> {
        if let Some(profile) = &mut self.profile {
            *profile = Profile::new(&self.model.log);
        }
        let given_types =
            || inputs.iter().map(|input| TensorType::new(input.dtype, input.shape)).collect::<Result<Vec<_>>>();
        let state_types = if self.model.states.is_empty() { Vec::new() } else { self.states.types(&given_types()?)? };
        let takes_inputs = |plan: &&Arc<Plan>| {
            let is_alike = |(ty, x): (&TensorType, &Input)| (ty.dtype(), ty.shape()) == (x.dtype, x.shape);
            let split = plan.inputs().split_at_checked(inputs.len());
            split.is_some_and(|(own, states)| own.iter().zip(inputs).all(is_alike) && states == state_types)
        };
        let current = self.current.as_ref().filter(takes_inputs).cloned();
        let mut types = if current.is_some() { Vec::new() } else { given_types()? };
        if current.is_none() {
            signature::check(self.model.inputs(), &types)?;
            if self.model.forbids_fallback() {
                self.plan(&types)?;
            }
        }
        let places: Few<_> = inputs.iter().map(|input| input.place).chain(self.states.begin(&state_types)?).collect();
        let sink = &mut |number, ty: &TensorType| sink(number, ty);
        let mut runner = Runner { cancelled, sink: Some(sink), state_types: &state_types, ..self.runner() };
        inputs.iter().try_for_each(|input| runner.device_of(input.place).map(drop))?;
        if let Some(plan) = current {
            // SAFETY: the plan is for the inputs' types, and the caller vouches for the places.
            return unsafe { runner.launch_whole(&plan, &places) };
        }

        let model = runner.model;
        types.extend_from_slice(&state_types);
        let lend = |(number, (ty, &place)): (usize, (&TensorType, &Place))| {
            // SAFETY: the caller vouches for the place until this returns, and nothing that is held outlives that.
            Held::Resident(unsafe { Located::new(ty.clone(), place, number.checked_sub(inputs.len()), None) })
        };
        let held = types.iter().zip(&places).enumerate().map(lend).collect();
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
