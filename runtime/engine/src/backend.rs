//! The CPU and GPU back ends behind one interface.

use std::ops::Range;
use std::sync::Arc;

use megenginelite_cpu::{self as cpu, Cpu, InstructionSet, ThreadPool};
use megenginelite_gpu::{self as gpu, DeviceBuffer, Instance};
use megenginelite_graph::{DType, Graph, Result, Schedule, TensorType, Watch, bail, passes};

use crate::session::Few;
use crate::{Device, Memory, Options, Place, Plan};

pub(crate) enum Backend {
    Cpu(Cpu),
    Gpu(gpu::Compiler),
}

pub(crate) enum Executable {
    Cpu(cpu::Executable),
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
            (Device::Gpu(gpu), _) if options.tune => Self::Gpu(gpu::Compiler::new(gpu).with_tuning()),
            (Device::Gpu(gpu), _) => Self::Gpu(gpu::Compiler::new(gpu)),
        })
    }

    pub(crate) fn compile(&self, graph: &Graph, precision: Option<DType>, pool: &ThreadPool) -> Result<Plan> {
        match self {
            Self::Cpu(cpu) => {
                let schedule = Schedule::new(&passes::fuse(&passes::restructure(&passes::widen(graph)?)?)?);
                Ok(Plan { executable: Executable::Cpu(cpu.compile(schedule.clone(), pool, None)?), schedule })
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
            Self::Gpu(executable) => {
                executable.kernels().map(|kernel| (kernel.name.clone(), kernel.steps.clone())).collect()
            }
        }
    }

    pub(crate) fn workspace_bytes(&self, threads: usize) -> usize {
        match self {
            Self::Cpu(executable) => executable.workspace_bytes(threads),
            Self::Gpu(executable) => executable.workspace_bytes(),
        }
    }
}

/// Working memory that outlives a run.
#[derive(Default)]
pub(crate) struct Scratch {
    host: Option<Memory>,
    /// The latest first, each with its arena if that came from the allocator.
    instances: Vec<(Instance, Option<Memory>)>,
    /// The instances share one, as making a stream takes longer than a small run.
    stream: Option<Arc<gpu::Stream>>,
    allocator: Option<Allocator>,
}

type Allocator = Box<dyn Fn(usize) -> Result<Memory> + Send>;

impl Scratch {
    pub(crate) fn with_allocator(allocator: Allocator) -> Self {
        Self { allocator: Some(allocator), ..Self::default() }
    }

    fn host(&mut self, needed: usize) -> Result<&mut [u8]> {
        let allocate =
            || self.allocator.as_ref().map_or_else(|| Memory::new(&Device::Cpu, needed), |make| make(needed));
        let memory = self.host.take().filter(|memory| memory.len() >= needed).map_or_else(allocate, Ok)?;
        let memory = self.host.insert(memory);
        // SAFETY: it is host memory of this length, and only this workspace uses it.
        Ok(unsafe { std::slice::from_raw_parts_mut(memory.as_ptr(), memory.len()) })
    }

    /// # Safety
    /// As for [`Session::run`](crate::Session::run), with the plan's types. A CPU plan's places are on the host.
    pub(crate) unsafe fn run(
        &mut self,
        plan: &Plan,
        pool: &ThreadPool,
        inputs: &[Place],
        outputs: &[Place],
        watch: &mut Watch,
    ) -> Result<()> {
        let (inputs, outputs) = (inputs.iter().zip(&plan.schedule.inputs), outputs.iter().zip(&plan.schedule.outputs));
        // SAFETY: the caller vouches for the place, and this is called only for those on the host.
        let read = |(place, ty): (&Place, &TensorType)| unsafe { &*host_bytes(place, ty) };
        // SAFETY: as above, and an output is nobody else's.
        let write = |(place, ty): (&Place, &TensorType)| unsafe { &mut *host_bytes(place, ty) };
        match &plan.executable {
            Executable::Cpu(executable) => {
                let workspace = self.host(executable.workspace_bytes(pool.threads()))?;
                let (inputs, mut outputs): (Few<_>, Few<_>) =
                    (inputs.map(read).collect(), outputs.map(write).collect());
                executable.run(pool, workspace, &inputs, &mut outputs, watch)
            }
            Executable::Gpu(executable) => {
                let wrap = |(place, ty): (&Place, &TensorType)| {
                    // SAFETY: the caller vouches for the place.
                    place
                        .on_device
                        .then(|| unsafe { DeviceBuffer::from_raw(executable.gpu(), place.pointer, ty.bytes()) })
                };
                let sources: Few<_> = inputs.clone().map(wrap).collect();
                let targets: Few<_> = outputs.clone().map(wrap).collect();
                let inputs: Few<_> = (inputs.zip(&sources))
                    .map(|(input, buffer)| match buffer {
                        Some(buffer) => gpu::Input::Device(buffer, 0),
                        None => gpu::Input::Host(read(input)),
                    })
                    .collect();
                let mut outputs: Few<_> = (outputs.zip(&targets))
                    .map(|(output, buffer)| match buffer {
                        Some(buffer) => gpu::Output::Device(buffer, 0),
                        None => gpu::Output::Host(write(output)),
                    })
                    .collect();
                self.instance(executable)?.run(&inputs, &mut outputs, watch)
            }
        }
    }

    /// Keeps the instances of other plans too, as far as their memory is modest beside the largest one's.
    fn instance(&mut self, executable: &Arc<gpu::Executable>) -> Result<&mut Instance> {
        const MOST: usize = 64;
        const MODEST: usize = 256 << 20;
        if let Some(found) =
            self.instances.iter().position(|(instance, _)| Arc::ptr_eq(instance.executable(), executable))
        {
            self.instances[..=found].rotate_right(1);
            return Ok(&mut self.instances[0].0);
        }
        let size = |executable: &gpu::Executable| {
            executable.workspace_bytes()
                + executable.inputs().iter().chain(executable.outputs()).map(TensorType::bytes).sum::<usize>()
        };
        let largest = self.instances.iter().map(|(instance, _)| size(instance.executable())).max().unwrap_or(0);
        let mut room = MODEST.max(2 * largest).saturating_sub(size(executable));
        self.instances.truncate(MOST - 1);
        self.instances
            .retain(|(instance, _)| room.checked_sub(size(instance.executable())).map(|left| room = left).is_some());
        let (gpu, mut lent) = (executable.gpu(), None);
        let stream = self.stream.take().filter(|stream| Arc::ptr_eq(stream.gpu(), gpu));
        let stream = self.stream.insert(stream.map_or_else(|| gpu::Stream::new(gpu).map(Arc::new), Ok)?);
        let instance = Instance::in_arena(executable, stream, |bytes| {
            let Some(allocate) = &self.allocator else { return DeviceBuffer::new(gpu, bytes) };
            // SAFETY: the allocator gives this GPU's memory, which is kept until after the instance is dropped.
            Ok(unsafe { DeviceBuffer::from_raw(gpu, lent.insert(allocate(bytes.max(1))?).as_ptr(), bytes) })
        })?;
        self.instances.insert(0, (instance, lent));
        Ok(&mut self.instances[0].0)
    }
}

/// An empty tensor's pointer may be null, which no slice's may be.
fn host_bytes(place: &Place, ty: &TensorType) -> *mut [u8] {
    let pointer = if ty.bytes() == 0 { std::ptr::dangling_mut() } else { place.pointer };
    std::ptr::slice_from_raw_parts_mut(pointer, ty.bytes())
}
