//! The CPU and GPU back ends behind one interface.

use std::ops::Range;
use std::sync::Arc;

use megenginelite_cpu::{self as cpu, Cpu, InstructionSet, ThreadPool};
use megenginelite_gpu as gpu;
use megenginelite_graph::{DType, Graph, Result, Schedule, bail, passes};

use crate::{Device, Options, Plan};

pub(crate) enum Backend {
    Cpu(Cpu),
    Gpu(Box<gpu::Compiler>),
}

pub(crate) enum Executable {
    Cpu(Box<cpu::Executable>),
    Gpu(Arc<gpu::Executable>),
}

pub(crate) fn cpu_arch() -> String {
    InstructionSet::detect().map_or_else(|error| error.to_string(), |set| set.name().to_owned())
}

pub(crate) fn gpu_schedule(graph: &Graph, precision: Option<DType>) -> Result<Schedule> {
    let graph = match precision {
        None => passes::restructure(graph)?,
        Some(DType::F32) => passes::restructure(&passes::widen(graph)?)?,
        Some(half) if half.is_half() => {
            let graph = passes::fuse(&passes::restructure(&passes::widen(graph)?)?)?;
            return Ok(Schedule::new(&passes::narrow(&graph, half)?));
        }
        Some(other) => bail!(Unsupported, "a GPU computes in f32, f16 or bf16, not {other}"),
    };
    Ok(Schedule::new(&passes::fuse(&graph)?))
}

impl Backend {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        Ok(match (&options.device, options.precision) {
            (Device::Cpu, Some(DType::F16)) => bail!(Unsupported, "the CPU computes in f32 or bf16; f16 needs a GPU"),
            (Device::Cpu, precision) => {
                Self::Cpu(Cpu::new(cpu::Options { bf16: precision == Some(DType::BF16), ..Default::default() })?)
            }
            (Device::Gpu(gpu), _) if options.tune => Self::Gpu(gpu::Compiler::new(gpu).with_tuning().into()),
            (Device::Gpu(gpu), _) => Self::Gpu(gpu::Compiler::new(gpu).into()),
        })
    }

    pub(crate) fn compile(&self, graph: &Graph, precision: Option<DType>, pool: &ThreadPool) -> Result<Plan> {
        match self {
            Self::Cpu(cpu) => {
                let schedule = Schedule::new(&passes::fuse(&passes::restructure(&passes::widen(graph)?)?)?);
                Ok(Plan { executable: Executable::Cpu(Box::new(cpu.compile(schedule.clone(), pool, None)?)), schedule })
            }
            Self::Gpu(compiler) => {
                let schedule = gpu_schedule(graph, precision)?;
                Ok(Plan { executable: Executable::Gpu(Arc::new(compiler.compile(&schedule)?)), schedule })
            }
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
}
