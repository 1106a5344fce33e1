//! The CPU and GPU back ends behind one interface.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use megenginelite_cpu::{self as cpu, Cpu, InstructionSet, ThreadPool};
use megenginelite_gpu as gpu;
use megenginelite_graph::passes::Signature;
use megenginelite_graph::program::StatePorts;
use megenginelite_graph::schedule::{OpenSchedule, Storage};
use megenginelite_graph::{DType, Graph, Result, Schedule, bail, passes};

use crate::state::Declared;
use crate::{Device, Options};

pub(crate) enum Backend {
    Cpu(Cpu),
    Gpu(Box<gpu::Compiler>),
}

pub(crate) enum Executable {
    Cpu(Box<cpu::Executable>),
    Gpu(Arc<gpu::Executable>),
}

/// The passes that a graph goes through.
#[derive(Clone, Copy)]
pub(crate) enum Pipeline {
    Cpu,
    /// With the float type to compute in, or `None` for what the file says.
    Gpu(Option<DType>),
}

pub(crate) fn cpu_arch() -> String {
    InstructionSet::detect().map_or_else(|error| error.to_string(), |set| set.name().to_owned())
}

impl Pipeline {
    pub(crate) fn of(options: &Options) -> Self {
        if let Device::Cpu = options.device { Self::Cpu } else { Self::Gpu(options.precision) }
    }

    /// What the activations of a model of `dtype` are stored as.
    pub(crate) fn activation_dtype(self, dtype: DType) -> DType {
        match self {
            _ if !(dtype == DType::F32 || dtype.is_half()) => dtype,
            Self::Cpu => DType::F32,
            Self::Gpu(precision) => precision.unwrap_or(dtype),
        }
    }

    /// `ports` says which of the model's `states` the graph reads and writes.
    pub(crate) fn schedule(self, graph: &Graph, ports: &StatePorts, states: &[Declared]) -> Result<OpenSchedule> {
        let wide =
            |state: &Declared| if state.is_cache() { Self::Cpu.activation_dtype(state.dtype) } else { state.dtype };
        let optimise = |graph: &Graph| {
            let graph = passes::restructure(graph)?;
            passes::fuse(&if let Self::Cpu = self { passes::sum_bytes(graph)? } else { graph })
        };
        let widened = || optimise(&passes::widen_as(graph, &signature(graph, ports, states, wide))?);
        let optimised = match self {
            Self::Gpu(None) => optimise(graph)?,
            Self::Cpu | Self::Gpu(Some(DType::F32)) => widened()?,
            Self::Gpu(Some(half)) if half.is_half() => {
                passes::narrow_to(&widened()?, half, &signature(graph, ports, states, |state| state.stored))?
            }
            Self::Gpu(Some(other)) => bail!(Unsupported, "a GPU computes in f32, f16 or bf16, not {other}"),
        };
        let outer_axes: Vec<_> = states.iter().map(Declared::outer_axis).collect();
        let storage = (!states.is_empty()).then_some(Storage { ports, outer_axes: &outer_axes });
        Ok(OpenSchedule::with_state(&optimised, storage))
    }
}

/// The dtypes of the graph's inputs and outputs, with each state's changed to what it is `stored_as`.
fn signature(
    graph: &Graph,
    ports: &StatePorts,
    states: &[Declared],
    stored_as: impl Fn(&Declared) -> DType,
) -> Signature {
    let mut signature = Signature::of(graph);
    let inputs = signature.inputs.iter_mut().zip(&ports.inputs);
    let outputs = signature.outputs.iter_mut().zip(&ports.outputs);
    for (dtype, state) in inputs.chain(outputs) {
        // An output of the wrong dtype keeps it, and is refused when it is made.
        if let Some(state) = state.map(|state| &states[state]).filter(|state| state.dtype == *dtype) {
            *dtype = stored_as(state);
        }
    }
    signature
}

impl Backend {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        Ok(match (&options.device, options.precision) {
            (Device::Cpu, Some(DType::F16)) => bail!(Unsupported, "the CPU computes in f32 or bf16; f16 needs a GPU"),
            (Device::Cpu, precision) => {
                Self::Cpu(Cpu::new(cpu::Options { bf16: precision == Some(DType::BF16), ..Default::default() })?)
            }
            (Device::Gpu(gpu), _) => {
                let compiler =
                    if options.allows_tf32 { gpu::Compiler::allowing_tf32(gpu) } else { gpu::Compiler::new(gpu) };
                Self::Gpu(if options.tune { compiler.with_tuning() } else { compiler }.into())
            }
        })
    }

    /// `like` is from a schedule of the same family.
    pub(crate) fn compile(
        &self,
        schedule: &Schedule,
        pool: &ThreadPool,
        like: Option<&Executable>,
    ) -> Result<Executable> {
        match self {
            Self::Cpu(cpu) => {
                let like = if let Some(Executable::Cpu(like)) = like { Some(&**like) } else { None };
                cpu.compile(schedule.clone(), pool, like).map(|executable| Executable::Cpu(executable.into()))
            }
            Self::Gpu(compiler) => Ok(Executable::Gpu(Arc::new(compiler.compile(schedule)?))),
        }
    }

    /// Notes what `schedule` needs, if this back end has kernels to compile. Returns whether it has.
    pub(crate) fn require(&self, schedule: &Schedule) -> Result<bool> {
        match self {
            Self::Cpu(_) => Ok(false),
            Self::Gpu(compiler) => compiler.require(schedule).map(|_| true),
        }
    }
}

impl Executable {
    /// Each kernel's name and steps.
    pub(crate) fn kernels(&self) -> Vec<(String, Range<usize>)> {
        match self {
            Self::Cpu(executable) => executable.kernels(),
            Self::Gpu(executable) => executable.kernels().map(|kernel| (kernel.name, kernel.steps)).collect(),
        }
    }

    pub(crate) fn workspace_bytes(&self, threads: usize) -> usize {
        match self {
            Self::Cpu(executable) => executable.workspace_bytes(threads),
            Self::Gpu(executable) => executable.workspace_bytes(),
        }
    }

    pub(crate) fn own_bytes(&self) -> usize {
        match self {
            Self::Cpu(executable) => executable.own_bytes(),
            Self::Gpu(executable) => executable.own_bytes(),
        }
    }

    pub(crate) fn compile_time(&self) -> Duration {
        match self {
            Self::Cpu(_) => Duration::ZERO,
            Self::Gpu(executable) => executable.compile_time(),
        }
    }
}
