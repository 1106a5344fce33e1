//! What the runs of one model share.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use megenginelite_cpu::ThreadPool;
use megenginelite_formats::{ModelFile, ReadOptions, UnpackOptions};
use megenginelite_graph::program::{Action, OpenAxes, PlanCache, Port};
use megenginelite_graph::size::Member;
use megenginelite_graph::{DType, Error, ErrorKind, Limits, Program, Result, TensorType, ensure, error};

use crate::backend::{Backend, Pipeline};
use crate::plan::Compiled;
use crate::profile::{PlanningLog, Work};
use crate::state::{self, Declared};
use crate::{Device, Event, Plan, StateOptions, signature};

pub(crate) type Plans = PlanCache<Compiled, Plan>;

#[derive(Clone, Debug)]
pub struct Options {
    pub device: Device,
    /// The float type to compute in; `None` for what the file says.
    pub precision: Option<DType>,
    /// Whether a GPU may multiply f32 as tf32.
    pub allows_tf32: bool,
    /// Whether a GPU model may run host functions on the CPU.
    pub cpu_fallback: bool,
    /// Whether a GPU times several tilings of each product, and keeps the fastest.
    pub tune: bool,
    pub limits: Limits,
    /// About how many bytes the traces and plans for recent shapes may take, apart from the weights.
    pub plan_cache_bytes: usize,
    pub open_axes: OpenAxes,
    /// Turns off every method by which an error in one place can reach results that do not depend on it.
    pub local_errors: bool,
    /// Where an ONNX model's external data lies.
    pub folder: Option<PathBuf>,
    /// The file that the model's bytes are from. Large weights are then read from it again instead of being kept.
    pub file: Option<Arc<ModelFile>>,
    /// The tensors of a `.mge` file are stored in Lite's compressed form.
    pub has_compression: bool,
    /// Inputs with a default value that the caller will set.
    pub overridden: Vec<String>,
    pub state: StateOptions,
}

impl Default for Options {
    fn default() -> Self {
        let (device, precision, limits, folder, has_compression, overridden) = Default::default();
        Self {
            device,
            precision,
            allows_tf32: false,
            cpu_fallback: true,
            tune: false,
            local_errors: false,
            plan_cache_bytes: 64 << 20,
            open_axes: OpenAxes::default(),
            file: None,
            limits,
            folder,
            has_compression,
            overridden,
            state: StateOptions::default(),
        }
    }
}

pub struct Model {
    pub(crate) program: Program,
    pub(crate) states: Vec<Declared>,
    pub(crate) plans: Plans,
    pub(crate) backend: Backend,
    pub(crate) log: PlanningLog,
    options: Options,
    file: Weak<ModelFile>,
    traces: AtomicUsize,
}

impl Model {
    /// Reads a plain model of either format. Nothing is planned or packed before shapes are given.
    pub fn load(bytes: &[u8], mut options: Options) -> Result<Arc<Self>> {
        let Options { has_compression, limits, .. } = options;
        let (folder, file, overridden) = (options.folder.clone(), options.file.clone(), options.overridden.clone());
        let read = ReadOptions { folder, file, has_compression, limits, overridden, ..ReadOptions::default() };
        let program = megenginelite_formats::read(bytes, &read)?;
        drop(read);
        // Only deferred weights keep the file open.
        let file = options.file.take().as_ref().map(Arc::downgrade).unwrap_or_default();
        Self::new(program, options, file)
    }

    /// Reads a model file, which may be packed, or encrypted with one of the built-in ciphers.
    pub fn open(path: &Path, cryption: Option<&str>, options: Options) -> Result<Arc<Self>> {
        let load = || {
            let (file, bytes) = ModelFile::read(path, &options.limits)?;
            let unpack = UnpackOptions { cryption: cryption.map(str::to_owned), ..Default::default() };
            let unpacked = megenginelite_formats::unpack(&bytes, &unpack)?;
            Self::load(
                &unpacked.model,
                Options { folder: path.parent().map(Path::to_owned), file: Some(file), ..options },
            )
        };
        load().map_err(|error| error.context(path.display()))
    }

    pub fn from_program(program: Program, options: Options) -> Result<Arc<Self>> {
        Self::new(program, options, Weak::new())
    }

    fn new(mut program: Program, options: Options, file: Weak<ModelFile>) -> Result<Arc<Self>> {
        program.local_errors |= options.local_errors;
        if let Some(precision) = options.precision {
            let valid = matches!(precision, DType::F32 | DType::F16 | DType::BF16);
            ensure!(valid, InvalidArgument, "the precision must be f32, f16 or bf16, not {precision}");
        }
        let states = state::declare(&mut program, &options.state, Pipeline::of(&options))?;
        let backend = Backend::new(&options)?;
        let plans = PlanCache::new(options.plan_cache_bytes, options.open_axes);
        Ok(Arc::new(Self { program, states, plans, backend, log: PlanningLog::new(), options, file, traces: 0.into() }))
    }

    /// Apart from the states.
    pub fn inputs(&self) -> &[Port] {
        &self.program.inputs[..self.program.inputs.len() - self.states.len()]
    }

    /// Apart from the states.
    pub fn outputs(&self) -> &[Port] {
        &self.program.outputs[..self.program.outputs.len() - self.states.len()]
    }

    /// Checks `inputs`, and adds the states as they are at first.
    fn with_first_states(&self, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        signature::check(self.inputs(), inputs)?;
        let states = self.states.iter().map(|state| state.first_type(self.inputs(), inputs));
        inputs.iter().cloned().map(Ok).chain(states).collect()
    }

    pub fn metadata(&self) -> &megenginelite_graph::program::Metadata {
        &self.program.metadata
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn device(&self) -> &Device {
        &self.options.device
    }

    /// The size of the weights as the file stores them.
    pub fn weight_bytes(&self) -> usize {
        self.program.constant_bytes()
    }

    /// The input types that the model was saved with, if it gives every size.
    pub fn usual_inputs(&self) -> Option<Vec<TensorType>> {
        signature::usual(self.inputs())
    }

    /// How many times a segment of the model has been traced.
    pub fn traces(&self) -> usize {
        self.traces.load(Ordering::Relaxed)
    }

    /// About how many bytes the traces and plans take now.
    pub fn plan_bytes(&self) -> usize {
        self.plans.bytes()
    }

    /// The latest tracing, planning and compiling, by any session.
    pub fn planning_events(&self) -> Vec<Event> {
        self.log.events()
    }

    /// The type of each output for these inputs, unless it depends on data. Nothing is compiled.
    pub fn infer(&self, inputs: &[TensorType]) -> Result<Vec<Option<TensorType>>> {
        let types = self.program.infer(&self.with_first_states(inputs)?, self.options.limits);
        let mut types = types.map_err(|error| self.blame_inputs(error, inputs))?;
        types.truncate(self.outputs().len());
        Ok(types)
    }

    /// The nodes that a GPU model runs on the CPU for these inputs, as `name (Operator)`.
    pub fn cpu_operators(&self, inputs: &[TensorType]) -> Result<Vec<String>> {
        if matches!(self.device(), Device::Cpu) {
            return Ok(Vec::new());
        }
        let graph = self.program.trace(&self.with_first_states(inputs)?, self.options.limits);
        let graph = graph.map_err(|error| self.blame_inputs(error, inputs))?;
        Ok(if graph.is_some() { Vec::new() } else { self.host_functions() })
    }

    pub(crate) fn forbids_fallback(&self) -> bool {
        !self.options.cpu_fallback && matches!(self.device(), Device::Gpu(_))
    }

    /// For inputs that make the model run in segments.
    pub(crate) fn check_fallback(&self) -> Result<()> {
        let nodes = if self.forbids_fallback() { self.host_functions().join(", ") } else { String::new() };
        ensure!(nodes.is_empty(), Unsupported, "falling back to the CPU is forbidden, but only it runs {nodes}");
        Ok(())
    }

    fn host_functions(&self) -> Vec<String> {
        let on_host = self.program.instructions.iter().filter(|node| matches!(node.action, Action::Host { .. }));
        on_host.map(|node| format!("{:?} ({})", node.name, node.operator)).collect()
    }

    /// A node that cannot take its inputs is the caller's doing, unless they are what the model was saved with.
    pub(crate) fn blame_inputs(&self, error: Error, inputs: &[TensorType]) -> Error {
        if error.kind() != ErrorKind::InvalidModel || self.usual_inputs().is_some_and(|usual| usual == inputs) {
            return error;
        }
        error!(InvalidArgument, "{error}; input {}", signature::describe(&self.program.inputs, inputs))
    }

    pub(crate) fn count_trace(&self) {
        self.traces.fetch_add(1, Ordering::Relaxed);
    }

    /// Chooses the kernels for one member of a family.
    pub(crate) fn plan(&self, compiled: &Compiled, member: &Member, pool: &ThreadPool) -> Result<Arc<Plan>> {
        let (began, like) = (Instant::now(), compiled.latest());
        if like.is_none() {
            self.file.upgrade().inspect(|file| file.release());
        }
        let schedule = compiled.schedule.evaluate(member)?;
        let executable = self.backend.compile(&schedule, pool, like.as_ref().map(|like| &like.executable))?;
        let compiling = executable.compile_time();
        let planning = began.elapsed().saturating_sub(compiling);
        self.log.add(Work::Planning, began, planning);
        if !compiling.is_zero() {
            self.log.add(Work::Compiling, began + planning, compiling);
        }
        let plan = Arc::new(Plan::new(schedule, executable, compiled, member)?);
        compiled.set_latest(&plan);
        Ok(plan)
    }

    /// Compiles and loads what rehearsals have found.
    pub(crate) fn load_required(&self) -> Result<()> {
        let Backend::Gpu(compiler) = &self.backend else { return Ok(()) };
        self.file.upgrade().inspect(|file| file.release());
        let began = Instant::now();
        compiler.load_required()?;
        self.log.add(Work::Compiling, began, began.elapsed());
        Ok(())
    }
}
