//! One run in progress: what the program's machine asks of a back end, and where the tensors are meanwhile.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use megenginelite_cpu::ThreadPool;
use megenginelite_graph::program::{Ahead, Destination, Executor, Held, Instruction, Resident, StatePorts};
use megenginelite_graph::size::Member;
use megenginelite_graph::{DType, Graph, Result, Schedule, Tensor, TensorType, Watch, bail, ensure};

use crate::backend::Pipeline;
use crate::plan::Compiled;
use crate::profile::{Profile, Work};
use crate::session::{Few, Sink};
use crate::{Device, Memory, Model, Place, Plan, Pooled, States, Workspace};

type Observer<'a> = dyn FnMut(&Schedule) -> Result<()> + 'a;

pub(crate) struct Runner<'a> {
    pub model: &'a Model,
    pub pool: &'a ThreadPool,
    pub workspace: &'a Workspace,
    pub states: &'a mut States,
    /// What the run began with.
    pub state_types: &'a [TensorType],
    pub pipeline: Pipeline,
    pub profile: Option<&'a mut Profile>,
    pub cancelled: Option<&'a AtomicBool>,
    /// Present in a run, whose caller vouches for the places that it gives.
    pub sink: Option<&'a mut Sink<'a>>,
    /// Sees the schedules of a rehearsal in place of the model's back end.
    pub observer: Option<&'a mut Observer<'a>>,
    /// The plan that turned out to be the whole program.
    pub whole: Option<Arc<Plan>>,
    pub trace_began: Option<Instant>,
}

/// A tensor between segments: the caller's input, or a result on the model's device.
#[derive(Clone)]
pub(crate) struct Located(Rc<Location>);

struct Location {
    ty: TensorType,
    /// Holds a tensor of type `ty`, which nothing writes any more, until the run ends.
    place: Place,
    /// The state that it is, in which case the place holds the stored form.
    state: Option<usize>,
    /// Shared with the tensors that reinterpret it.
    memory: Option<Rc<Pooled>>,
    /// A loop may look at the same bounds on each trip.
    on_host: OnceCell<Tensor>,
    /// A host input that a GPU reads a second time is uploaded for good.
    was_read: Cell<bool>,
    uploaded: OnceCell<Located>,
}

impl Located {
    /// # Safety
    /// `place` must hold a tensor of type `ty` for as long as this is used.
    pub unsafe fn new(ty: TensorType, place: Place, state: Option<usize>, memory: Option<Rc<Pooled>>) -> Self {
        let (on_host, was_read, uploaded) = Default::default();
        Self(Rc::new(Location { ty, place, state, memory, on_host, was_read, uploaded }))
    }
}

impl Resident for Located {
    fn ty(&self) -> &TensorType {
        &self.0.ty
    }
}

impl Runner<'_> {
    pub fn device_of(&self, place: Place) -> Result<&Device> {
        let is_valid = !place.on_device || matches!(self.model.device(), Device::Gpu(_));
        ensure!(is_valid, InvalidArgument, "a model on the CPU cannot use a tensor on a GPU");
        Ok(if place.on_device { self.model.device() } else { &Device::Cpu })
    }

    /// Where the program's output `number` goes. With `appends`, it is a state that must start with its present value.
    fn ask(&mut self, number: usize, ty: &TensorType, appends: bool) -> Result<Place> {
        match number.checked_sub(self.model.outputs().len()) {
            // This is how a merged decoder says that a cache stays as it is.
            Some(_) if ty.is_empty() => return Ok(Place::host(std::ptr::null())),
            Some(state) => return self.states.target(state, ty, self.state_types[state].count(), appends),
            None => {}
        }
        let Some(sink) = &mut self.sink else { bail!(Internal, "only a run has outputs") };
        let place = sink(number, ty)?;
        self.device_of(place).map(|_| place)
    }

    /// Runs a plan that is the whole program.
    ///
    /// # Safety
    /// As for [`Session::run`](crate::Session::run), with the plan's types.
    pub unsafe fn launch_whole(&mut self, plan: &Arc<Plan>, inputs: &[Place]) -> Result<()> {
        let outputs = (0..).zip(plan.outputs()).map(|(number, ty)| self.ask(number, ty, plan.appends_to(number)));
        let outputs = outputs.collect::<Result<Few<_>>>()?;
        // SAFETY: the caller's promise.
        unsafe { self.launch(plan, inputs, &outputs, None) }
    }

    /// # Safety
    /// As for [`Self::launch_whole`].
    unsafe fn launch(
        &mut self,
        plan: &Arc<Plan>,
        inputs: &[Place],
        outputs: &[Place],
        ahead: Option<&Ahead<Self>>,
    ) -> Result<()> {
        let (mut times, began) = (Vec::new(), self.profile.is_some().then(Instant::now));
        let mut watch = Watch { cancelled: self.cancelled, times: began.map(|_| &mut times) };
        watch.check()?;
        let mut meanwhile = || {
            if let Some(ahead) = ahead.filter(|_| plan.schedule.decodes) {
                ahead(&|compiled, member| self.model.plan(compiled, member, self.pool));
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.workspace.run(plan, self.pool, [inputs, outputs], &mut watch, &mut meanwhile) }?;
        if let Some((profile, began)) = self.profile.as_mut().zip(began) {
            profile.add_launch(plan, began, &times, self.model.device().id());
        }
        Ok(())
    }

    /// Copies an output that no kernel wrote to the caller.
    pub fn deliver(&mut self, number: usize, held: &Held<Located>) -> Result<()> {
        if let Some(state) = number.checked_sub(self.model.outputs().len()) {
            if held.ty().is_empty() || state_of(held) == Some(state) {
                return Ok(());
            }
            let tensor = self.on_host(held)?;
            return self.states.upload(state, &tensor);
        }
        let target = self.ask(number, held.ty(), false)?;
        // SAFETY: the caller of the run vouches that the place holds a tensor of the type that it was asked for.
        unsafe { self.copy(held, target) }
    }

    fn on_host(&self, held: &Held<Located>) -> Result<Tensor> {
        Tensor::build(held.ty().clone(), |bytes: &mut [u8]| {
            // SAFETY: `bytes` is new, and has the tensor's size.
            unsafe { self.copy(held, Place::host(bytes.as_mut_ptr())) }
        })
    }

    /// # Safety
    /// `target` must have room for `held`, and nothing else may be using it.
    unsafe fn copy(&self, held: &Held<Located>, target: Place) -> Result<()> {
        let mut kept = Few::new();
        let source = self.place_of(held, &mut kept)?;
        let (to, from) =
            ((self.device_of(target)?, target.pointer), (self.device_of(source)?, source.pointer.cast_const()));
        // SAFETY: the source holds its tensor, and the caller vouches for the target.
        unsafe { Memory::copy(to, from, held.ty().bytes()) }
    }

    /// A tensor on the model's device. It must be written before it is read.
    fn allocate(&self, ty: &TensorType) -> Result<Located> {
        let memory = self.workspace.buffer(self.model.device(), ty.bytes())?;
        let place = Place { pointer: memory.as_ptr(), on_device: matches!(self.model.device(), Device::Gpu(_)) };
        // SAFETY: the memory has the type's size, and goes with it.
        Ok(unsafe { Located::new(ty.clone(), place, None, Some(memory.into())) })
    }

    /// Where a kernel should read `held`, which it takes as it is stored if it is `state`.
    fn source(&mut self, held: &Held<Located>, state: Option<usize>, kept: &mut Few<Tensor>) -> Result<Place> {
        ensure!(state.is_none() || state == state_of(held), Internal, "a segment did not get its state");
        let Held::Resident(Located(input)) = held else { return self.place_of(held, kept) };
        if state.is_some() {
            return Ok(input.place);
        }
        if matches!(self.model.device(), Device::Gpu(_)) && !input.place.on_device && input.was_read.replace(true) {
            if input.uploaded.get().is_none() {
                _ = input.uploaded.set(self.join(std::slice::from_ref(held), input.ty.clone())?);
            }
            return Ok(input.uploaded.get().map_or(input.place, |copy| copy.0.place));
        }
        self.place_of(held, kept)
    }

    /// Where `held` lies in row-major order. A tensor that has to be made for that is added to `kept`.
    fn place_of(&self, held: &Held<Located>, kept: &mut Few<Tensor>) -> Result<Place> {
        let made = match (held, state_of(held)) {
            (_, Some(state)) => self.states.download(state, held.ty())?,
            (Held::Resident(located), _) => return Ok(located.0.place),
            (Held::Sizes(tensor) | Held::Host(tensor), _) => return Ok(Place::host(tensor.bytes().as_ptr())),
            (Held::Constant(constant), _) => constant.tensor()?,
            (Held::Blank(_), _) => bail!(Internal, "a run has no data"),
        };
        let place = Place::host(made.bytes().as_ptr());
        kept.push(made);
        Ok(place)
    }
}

fn state_of(held: &Held<Located>) -> Option<usize> {
    if let Held::Resident(located) = held { located.0.state } else { None }
}

impl Executor for Runner<'_> {
    type Compiled = Compiled;
    type Plan = Plan;
    type Resident = Located;

    fn begin_trace(&mut self) {
        self.model.count_trace();
        self.trace_began = Some(Instant::now());
    }

    fn compile(&mut self, graph: Graph, states: StatePorts) -> Result<Compiled> {
        let compiled = Compiled::new(self.pipeline.schedule(&graph, &states, &self.model.states)?, &graph, states);
        self.trace_began.take().inspect(|&began| self.model.log.add(Work::Tracing, began, began.elapsed()));
        Ok(compiled)
    }

    fn variant(&self) -> usize {
        if let Device::Cpu = self.model.device() { self.pool.threads() } else { 0 }
    }

    fn plan(&mut self, compiled: &Compiled, member: &Member) -> Result<Arc<Plan>> {
        self.model.plan(compiled, member, self.pool)
    }

    fn execute(
        &mut self,
        plan: &Arc<Plan>,
        inputs: &[Held<Located>],
        destination: Destination,
        ahead: &Ahead<Self>,
    ) -> Result<Vec<Located>> {
        ensure!(inputs.iter().map(Held::ty).eq(plan.inputs()), Internal, "a segment got other inputs");
        let mut kept = Few::new();
        let sources = (0..)
            .zip(inputs)
            .map(|(at, input)| self.source(input, plan.state_of_input(at), &mut kept))
            .collect::<Result<Few<_>>>()?;
        let mut results = Vec::new();
        let mut target = |(position, ty): (usize, &TensorType)| match destination {
            Destination::Whole => self.ask(position, ty, plan.appends_to(position)),
            Destination::Caller(numbers) => self.ask(numbers[position], ty, plan.appends_to(position)),
            Destination::Slots => self.allocate(ty).map(|result| {
                let place = result.0.place;
                results.push(result);
                place
            }),
        };
        let targets = plan.outputs().iter().enumerate().map(&mut target).collect::<Result<Few<_>>>()?;
        // SAFETY: the inputs have the plan's types and nothing writes them. Each output is new, or the caller's.
        unsafe { self.launch(plan, &sources, &targets, Some(ahead)) }?;
        if let Destination::Whole = destination {
            self.whole = Some(plan.clone());
        }
        Ok(results)
    }

    fn rehearse(&mut self, compiled: &Compiled, member: &Member) -> Result<Vec<TensorType>> {
        let schedule = compiled.schedule.evaluate(member)?;
        match &mut self.observer {
            Some(observer) => observer(&schedule)?,
            None if self.model.backend.require(&schedule)? || compiled.latest().is_some() => {}
            None => drop(self.model.plan(compiled, member, self.pool)?),
        }
        Ok(schedule.outputs)
    }

    fn fetch(&mut self, located: &Located) -> Result<Tensor> {
        if let Some(tensor) = located.0.on_host.get() {
            return Ok(tensor.clone());
        }
        let tensor = self.on_host(&Held::Resident(located.clone()))?;
        Ok(located.0.on_host.get_or_init(|| tensor).clone())
    }

    fn reinterpret(&mut self, Located(source): &Located, dtype: DType) -> Option<Located> {
        let fits = source.state.is_none() && source.ty.dtype().size() == dtype.size();
        // SAFETY: the types take the same bytes, and the memory lives as long as either tensor.
        fits.then(|| unsafe { Located::new(source.ty.with_dtype(dtype), source.place, None, source.memory.clone()) })
    }

    fn join(&mut self, parts: &[Held<Located>], ty: TensorType) -> Result<Located> {
        ensure!(
            parts.iter().map(|part| part.ty().bytes()).sum::<usize>() == ty.bytes(),
            Internal,
            "the parts do not make {ty}"
        );
        let joined = self.allocate(&ty)?;
        let mut target = joined.0.place;
        for part in parts {
            // SAFETY: the memory is new, and the parts add up to it.
            unsafe { self.copy(part, target) }?;
            target.pointer = target.pointer.wrapping_add(part.ty().bytes());
        }
        Ok(joined)
    }

    fn proceed(&mut self, next: Option<&Instruction>) -> Result<()> {
        if let Some(profile) = &mut self.profile {
            profile.proceed(next);
        }
        Watch { cancelled: self.cancelled, times: None }.check()
    }
}
