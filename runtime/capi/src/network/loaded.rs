//! A network once it has a model, and how its tensors reach the engine.

use std::ffi::{CString, c_char};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, Once};

use megenginelite_engine::{DeviceId, Input, Place, Session, ThreadStart, chrome_trace};
use megenginelite_graph::{Result, TensorType, bail, ensure, error};
use megenginelite_sys::lite::*;
use smallvec::SmallVec;

use super::Setup;
use super::diagnostics::Diagnostics;
use super::overlap::OutputRanges;
use super::ports::Port;
use super::weights::SharedModel;
use crate::tensor::{NetworkTensor, View};
use crate::{Shared, files, lock};

/// Holds the usual number of inputs or outputs without allocating.
type Few<T> = SmallVec<[T; 8]>;

/// Far more than any batch that is filled one item at a time.
const MAX_DISCRETE_ITEMS: usize = 1 << 16;

pub(super) struct Loaded {
    pub(super) weights: Arc<SharedModel>,
    /// In the model's order.
    pub(super) inputs: Vec<Port>,
    pub(super) outputs: Vec<Port>,
    /// The inputs and the outputs, for `LITE_ext_get_io`.
    pub(super) declarations: [Vec<Shared<LiteExtIO>>; 2],
    pub(super) extra_info: CString,
    /// And pointers to them, for `LITE_ext_get_states`.
    pub(super) state_names: (Vec<CString>, Vec<Shared<*const c_char>>),
    /// The position of the input that is given one batch item at a time, and those items.
    pub(super) discrete: Option<(usize, Vec<NetworkTensor>)>,
    outputs_stay_put: bool,
    outputs_laid_out: Once,
    state: Mutex<RunState>,
}

pub(super) struct RunState {
    pub(super) session: Session,
    /// What `LITE_ext_get_cpu_operators` last gave.
    pub(super) cpu_operators: CString,
    /// The affinity callback, until the thread that drives the runs has had its call.
    pending_affinity: Option<ThreadStart>,
}

impl Loaded {
    pub(super) fn new(weights: Arc<SharedModel>, setup: &Setup) -> Result<Self> {
        let (model, device) = (&weights.model, weights.model.device());
        let mut session = Session::new(model.clone(), Some(setup.threads), None)?;
        match (&setup.workspace, setup.allocator) {
            (Some(_), Some(_)) => {
                bail!(InvalidArgument, "a network that shares working memory cannot have an allocator")
            }
            (Some((Some(owner), _)), _) if *owner != device.id() => {
                bail!(InvalidArgument, "a network on {} cannot share memory that is on {owner}", device.id())
            }
            (Some((_, shared)), _) => session.set_workspace(shared.clone()),
            (_, Some(allocator)) => session.set_workspace(allocator.workspace(device.clone())),
            (None, None) => {}
        }
        let inputs = Port::list(model.inputs(), &setup.inputs, device, setup.device_id);
        let outputs = Port::list(&weights.outputs, &setup.outputs, device, setup.device_id);
        for (port, ty) in inputs.iter().filter_map(|port| Some((port, port.first_layout()?))) {
            port.tensor.lock().set_layout(ty.dtype(), ty.shape())?;
        }
        let state_names: Vec<_> = session.states().names().map(crate::convert::c_string).collect();
        let pointers = state_names.iter().map(|name| Shared(name.as_ptr())).collect();
        Ok(Self {
            state_names: (state_names, pointers),
            discrete: setup.discrete_input.as_deref().map(|name| split_batch(&inputs, name)).transpose()?,
            declarations: [&inputs, &outputs].map(|ports| ports.iter().map(Port::declaration).collect()),
            extra_info: crate::convert::c_string(&weights.extra_info),
            outputs_stay_put: setup.outputs_stay_put,
            outputs_laid_out: Once::new(),
            state: Mutex::new(RunState { session, cpu_operators: CString::default(), pending_affinity: None }),
            inputs,
            outputs,
            weights,
        })
    }

    /// Waits for a run in progress.
    pub(super) fn state(&self) -> MutexGuard<'_, RunState> {
        lock(&self.state)
    }

    pub(super) fn device(&self) -> DeviceId {
        self.weights.model.device().id()
    }

    /// The inputs or the outputs, in the order that Lite's own functions list them.
    pub(super) fn listed(&self, phase: LiteTensorPhase) -> Vec<&Port> {
        match phase {
            LITE_INPUT if self.weights.reverse_inputs => self.inputs.iter().rev().collect(),
            LITE_INPUT => self.inputs.iter().collect(),
            _ => self.outputs.iter().collect(),
        }
    }

    /// Lite's outputs have a layout before the first run, where the inputs' shapes decide it. Only its own
    /// functions need that, so it waits for them.
    pub(super) fn lay_out_outputs(&self) {
        self.outputs_laid_out.call_once(|| {
            let types = self.input_types().and_then(|inputs| self.weights.model.infer(&inputs));
            for (port, ty) in self.outputs.iter().zip(types.unwrap_or_default()) {
                let mut view = port.tensor.lock();
                if let Some(ty) = ty.filter(|_| view.layout().is_none()) {
                    let _ = view.set_layout(ty.dtype(), ty.shape());
                }
            }
        });
    }

    /// Copies the items of the discrete input into its batch.
    pub(super) fn gather_discrete(&self) -> Result<()> {
        let Some((index, items)) = &self.discrete else { return Ok(()) };
        let mut parts = items.iter().map(|item| item.lock().share()).collect::<Result<Vec<_>>>()?;
        self.inputs[*index].tensor.lock().concat(&mut parts, 0)
    }

    pub(super) fn input_types(&self) -> Result<Vec<TensorType>> {
        let ty = |port: &Port| {
            let view = port.tensor.lock();
            TensorType::new(view.dtype(), input_shape(port, &view)?)
        };
        self.inputs.iter().map(ty).collect()
    }

    pub(super) fn set_affinity(&self, callback: impl Fn(usize) + Send + Sync + 'static) -> Result<()> {
        let mut state = self.state();
        // In Lite the driving thread has the last number, and in the engine the first.
        let threads = state.session.threads();
        let start: ThreadStart = Arc::new(move |thread| callback((thread + threads - 1) % threads));
        state.session.set_thread_start(start.clone())?;
        state.pending_affinity = Some(start);
        Ok(())
    }

    pub(super) fn run(&self, diagnostics: &mut Diagnostics, cancelled: &AtomicBool) -> Result<()> {
        let RunState { session, pending_affinity, .. } = &mut *self.state();
        pending_affinity.take().inspect(|start| start(0));
        if diagnostics.profile.is_some() {
            session.enable_profile();
        }
        diagnostics.begin_run();
        diagnostics.write("input", &self.inputs)?;
        self.compute(session, cancelled)?;
        diagnostics.write("output", &self.outputs)?;
        crate::cache::sync_persistent_cache();
        let write_profile = |path| {
            let events = [&session.model().planning_events(), session.events()].concat();
            files::write(path, chrome_trace(&events).as_bytes())
        };
        diagnostics.profile.as_deref().map_or(Ok(()), write_profile)
    }

    /// The tensors stay locked, so that no other thread can free their memory meanwhile.
    fn compute(&self, session: &mut Session, cancelled: &AtomicBool) -> Result<()> {
        let mut sources: Few<_> = self.inputs.iter().map(|port| port.tensor.lock()).collect();
        let mut targets: Few<_> = self.outputs.iter().map(|port| port.tensor.lock()).collect();
        // Lite lets an input be a slice with gaps, or share an output's memory; the engine does not.
        let mut copies = Vec::new();
        let mut places = Few::new();
        for (port, source) in self.inputs.iter().zip(&mut sources) {
            input_shape(port, source)?;
            if source.is_contiguous() && !targets.iter().any(|target| target.overlaps(source)) {
                places.push(self.place(port, source)?);
            } else {
                let mut copy = source.duplicate()?;
                places.push(self.place(port, &mut copy)?);
                copies.push(copy);
            }
        }
        let inputs = self.inputs.iter().zip(&sources).zip(places).map(|((port, source), place)| {
            Ok(Input { dtype: source.dtype(), shape: input_shape(port, source)?, place })
        });
        let inputs = inputs.collect::<Result<Few<_>>>()?;
        let mut written = OutputRanges::default();
        let mut sink = |index: usize, ty: &TensorType| {
            let (port, target) = (&self.outputs[index], &mut *targets[index]);
            let fits = !(self.outputs_stay_put && target.is_borrowed()) || ty.bytes() <= target.extent().len();
            ensure!(
                fits,
                InvalidArgument,
                "output {:?} is {ty}, too large for the memory that it was given",
                port.setup.name
            );
            target.set_layout(ty.dtype(), ty.shape())?;
            let place = self.place(port, target)?;
            written.claim(port, place.pointer, ty.bytes()).map(|()| place)
        };
        // SAFETY: each place holds its tensor and outlives the run, and an output overlaps nothing else.
        unsafe { session.run(&inputs, &mut sink, Some(cancelled)) }
    }

    fn place(&self, port: &Port, view: &mut View) -> Result<Place> {
        let (holder, device) = (view.location.holder().id(), self.device());
        let on_device = holder != DeviceId::Cpu;
        ensure!(
            !on_device || holder == device,
            InvalidArgument,
            "{:?} is on {holder}, and the network on {device}",
            port.setup.name
        );
        Ok(Place { pointer: view.data()?, on_device })
    }

    /// `given` has a range for each axis of some inputs, by name.
    pub(super) fn prepare(&self, given: Vec<(String, Vec<RangeInclusive<usize>>)>) -> Result<()> {
        let present = |port: &Port| {
            let view = port.tensor.lock();
            (view.dtype(), input_shape(port, &view).ok().map(<[_]>::to_vec))
        };
        let present: Vec<_> = self.inputs.iter().map(present).collect();
        let session = &mut self.state().session;
        session.prepare(&session.complete_ranges(&given, present)?)?;
        crate::cache::sync_persistent_cache();
        Ok(())
    }

    pub(super) fn write_memory_plan(&self, folder: &Path) -> Result<()> {
        let inputs = self.input_types()?;
        let session = &mut self.state().session;
        let plan = session.plan(&inputs)?;
        let plan = plan.ok_or_else(|| error!(Unsupported, "this model's memory plan depends on its input data"))?;
        let bytes = |types: &[TensorType]| types.iter().map(TensorType::bytes).collect::<Vec<_>>();
        let report = serde_json::json!({
            "version": 1,
            "device": self.device().to_string(),
            "weight_bytes": self.weights.model.weight_bytes(),
            "working_bytes": plan.workspace_bytes(session.threads()),
            "input_bytes": bytes(&plan.schedule().inputs),
            "output_bytes": bytes(&plan.schedule().outputs),
        });
        files::create_folder(folder)?;
        files::write(&folder.join("memory_plan.json"), format!("{report:#}\n").as_bytes())
    }
}

/// Lite's layouts give a scalar the shape `[1]`.
fn input_shape<'a>(port: &Port, view: &'a View) -> Result<&'a [usize]> {
    let shape = view.ty().map_err(|error| error.context(format_args!("input {:?}", port.setup.name)))?.shape();
    Ok(if port.is_scalar() && shape == [1] { &[] } else { shape })
}

fn split_batch(inputs: &[Port], name: &str) -> Result<(usize, Vec<NetworkTensor>)> {
    let index = inputs.iter().position(|port| port.setup.name == name);
    let index = index.ok_or_else(|| error!(InvalidArgument, "the model has no input {name:?} to make discrete"))?;
    let view = inputs[index].tensor.lock();
    let ty = view.ty()?;
    let Some((&count @ 1..=MAX_DISCRETE_ITEMS, rest)) = ty.shape().split_first() else {
        bail!(InvalidArgument, "input {name:?} is {ty}, and cannot be split into batch items");
    };
    let item = View::new(view.location.clone(), ty.dtype(), Some(TensorType::new(ty.dtype(), [&[1], rest].concat())?));
    Ok((index, (0..count).map(|_| NetworkTensor::new(item.clone())).collect()))
}
