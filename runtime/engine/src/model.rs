//! What the runs of one model share.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use megenginelite_cpu::ThreadPool;
use megenginelite_formats::{ModelFile, ReadOptions, UnpackOptions};
use megenginelite_graph::program::{Action, Port, SegmentCache};
use megenginelite_graph::{
    DType, Error, ErrorKind, Graph, Limits, Program, Result, Schedule, TensorType, ensure, error,
};

use crate::backend::Backend;
use crate::{Device, Plan, lock, signature};

/// Sets of input shapes whose plans are kept; the one unused for longest goes first.
const PLANS: usize = 64;

#[derive(Clone, Debug)]
pub struct Options {
    pub device: Device,
    /// The float type to compute in; `None` for what the file says.
    pub precision: Option<DType>,
    /// Whether a GPU model may run host functions on the CPU.
    pub cpu_fallback: bool,
    /// Whether a GPU times several tilings of each product, and keeps the fastest.
    pub tune: bool,
    pub limits: Limits,
    /// Where an ONNX model's external data lies.
    pub folder: Option<PathBuf>,
    /// The file that the model's bytes are from. Large weights are then read from it again instead of being kept.
    pub file: Option<Arc<ModelFile>>,
    /// The tensors of a `.mge` file are stored in Lite's compressed form.
    pub has_compression: bool,
    /// Inputs with a default value that the caller will set.
    pub overridden: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        let (device, precision, limits, folder, has_compression, overridden) = Default::default();
        Self {
            device,
            precision,
            cpu_fallback: true,
            tune: false,
            file: None,
            limits,
            folder,
            has_compression,
            overridden,
        }
    }
}

/// `None` when shapes or control depend on data, so that the model runs in segments.
type Planned = Option<Arc<Plan>>;
type PlanCell = Arc<OnceLock<Result<Planned>>>;

pub struct Model {
    pub(crate) program: Program,
    pub(crate) segments: SegmentCache<Plan>,
    options: Options,
    file: Weak<ModelFile>,
    backend: Backend,
    plans: Mutex<Vec<(Vec<TensorType>, PlanCell)>>,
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

    fn new(program: Program, options: Options, file: Weak<ModelFile>) -> Result<Arc<Self>> {
        if let Some(precision) = options.precision {
            let valid = matches!(precision, DType::F32 | DType::F16 | DType::BF16);
            ensure!(valid, InvalidArgument, "the precision must be f32, f16 or bf16, not {precision}");
        }
        let backend = Backend::new(&options)?;
        Ok(Arc::new(Self {
            program,
            options,
            file,
            backend,
            segments: SegmentCache::default(),
            plans: Mutex::default(),
        }))
    }

    pub fn inputs(&self) -> &[Port] {
        &self.program.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.program.outputs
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

    /// The output types for these inputs, without compiling anything. `None` if they depend on data.
    pub fn infer(&self, inputs: &[TensorType]) -> Result<Option<Vec<TensorType>>> {
        let types = |graph: Graph| graph.outputs().iter().map(|&output| graph[output].ty.clone()).collect();
        Ok(self.trace(inputs)?.map(types))
    }

    /// What a GPU would be given for these inputs, found with no GPU present. `None` if that depends on data.
    pub fn gpu_schedule(&self, inputs: &[TensorType], precision: Option<DType>) -> Result<Option<Schedule>> {
        self.trace(inputs)?.map(|graph| crate::backend::gpu_schedule(&graph, precision)).transpose()
    }

    /// The nodes that a GPU model runs on the CPU for these inputs, as `name (Operator)`.
    pub fn cpu_operators(&self, inputs: &[TensorType]) -> Result<Vec<String>> {
        let is_whole = matches!(self.device(), Device::Cpu) || self.trace(inputs)?.is_some();
        Ok(if is_whole { Vec::new() } else { self.host_functions() })
    }

    fn host_functions(&self) -> Vec<String> {
        let on_host = self.program.instructions.iter().filter(|node| matches!(node.action, Action::Host { .. }));
        on_host.map(|node| format!("{:?} ({})", node.name, node.operator)).collect()
    }

    fn trace(&self, inputs: &[TensorType]) -> Result<Option<Graph>> {
        signature::check(self.inputs(), inputs)?;
        self.program.trace(inputs, self.options.limits).map_err(|error| self.blame_inputs(error, inputs))
    }

    /// A node that cannot take its inputs is the caller's doing, unless they are what the model was saved with.
    pub(crate) fn blame_inputs(&self, error: Error, inputs: &[TensorType]) -> Error {
        if error.kind() != ErrorKind::InvalidModel || self.usual_inputs().is_some_and(|usual| usual == inputs) {
            return error;
        }
        error!(InvalidArgument, "{error}; input {}", signature::describe(self.inputs(), inputs))
    }

    pub(crate) fn compile(&self, graph: &Graph, pool: &ThreadPool) -> Result<Plan> {
        self.file.upgrade().inspect(|file| file.release());
        self.backend.compile(graph, self.options.precision, pool)
    }

    /// Threads that ask for the same plan wait for one to make it; those that ask for another do not wait.
    pub(crate) fn plan(&self, inputs: &[TensorType], pool: &ThreadPool) -> Result<Planned> {
        let cell = self.plan_cell(inputs);
        let planned = cell.get_or_init(|| self.make_plan(inputs, pool)).clone();
        // Only now do old plans go: they keep the packed weights alive for the new one.
        let mut plans = lock(&self.plans);
        plans.retain(|(_, cell)| !matches!(cell.get(), Some(Err(_))));
        let kept = plans.len().min(PLANS);
        let evicted = plans.split_off(kept);
        drop(plans);
        drop(evicted);
        planned
    }

    fn plan_cell(&self, inputs: &[TensorType]) -> PlanCell {
        let mut plans = lock(&self.plans);
        match plans.iter().position(|(types, _)| types == inputs) {
            Some(found) => plans[..=found].rotate_right(1),
            None => plans.insert(0, (inputs.to_vec(), PlanCell::default())),
        }
        plans[0].1.clone()
    }

    fn make_plan(&self, inputs: &[TensorType], pool: &ThreadPool) -> Result<Planned> {
        if let Some(graph) = self.trace(inputs)? {
            return self.compile(&graph, pool).map(|plan| Some(Arc::new(plan)));
        }
        if !self.options.cpu_fallback && matches!(self.device(), Device::Gpu(_)) {
            let nodes = self.host_functions().join(", ");
            ensure!(nodes.is_empty(), Unsupported, "falling back to the CPU is forbidden, but only it runs {nodes}");
        }
        Ok(None)
    }
}
