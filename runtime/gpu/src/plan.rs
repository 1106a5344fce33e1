//! A schedule as kernel launches. Making one needs no GPU.
//!
//! Each step is [`Lowered`] alone, against [`Local`] buffers, so that equal steps of any plan share their launches. A
//! [`Stage`] binds those to the [`PlanBuffer`]s of one plan.

use std::ops::Range;
use std::sync::Arc;

use megenginelite_graph::schedule::{Loop, Moving, Step};
use megenginelite_graph::{Constant, Tensor, TensorType};

use crate::Result;
use crate::compile::Kernel;
use crate::driver::{Driver, Geometry, Handle};
use crate::lower::Problem;
use crate::tensor_map::{self, TensorMap};

/// Of everything in an arena.
pub(crate) const ALIGNMENT: usize = 256;

/// A piece of memory that the launches of one step are pointed at.
pub(crate) enum Local {
    /// These come first, in the order of the step's operands.
    Operand {
        is_constant: bool,
        is_written: bool,
        /// What it spans of its buffer.
        bytes: Range<usize>,
    },
    Packed(Arc<Packing>),
    /// The block-quantized form of the constant in this local.
    Blocks {
        source: usize,
    },
    Temporary {
        bytes: usize,
    },
    /// Counters for a product that is split along k. They are 0 between kernels.
    Counters {
        count: usize,
    },
    /// Where an index out of range is reported.
    Fault,
}

/// How a constant gets, once, the form that a kernel wants.
pub(crate) struct Packing {
    /// Equal for packings that make the same of the same constant.
    pub form: u128,
    pub bytes: usize,
    /// The local that `launch` reads. It writes its only other one.
    pub source: usize,
    pub launch: Launch,
}

/// A piece of memory that the launches of a plan are pointed at.
pub(crate) enum PlanBuffer {
    Input(usize),
    Output(usize),
    Constant(Constant),
    Packed {
        /// The constant's buffer.
        source: usize,
        packing: Arc<Packing>,
    },
    Blocks {
        /// The constant's buffer.
        source: usize,
    },
    /// `offset` is among the plan's tables, which travel together.
    Table {
        values: Tensor,
        offset: usize,
    },
    Temporary {
        bytes: usize,
        offset: usize,
    },
    Moving(Moving),
    Counters,
    /// A position in [`Plan::faults`].
    Fault(usize),
}

/// A vendor library's way of doing one convolution, without its epilogue.
pub(crate) trait LibraryConvolution: Send + Sync {
    fn name(&self) -> &'static str;
    fn workspace_bytes(&self) -> usize;

    /// # Safety
    /// `addresses` must be those of the data, the weights, the sums and the workspace, until the stream has done the
    /// work. The stream's device must be current.
    unsafe fn queue(&self, addresses: &[u64], stream: Handle) -> Result<()>;
}

pub(crate) enum Callee {
    Kernel(Arc<Kernel>),
    Library(Arc<dyn LibraryConvolution>),
}

pub(crate) struct Launch {
    pub callee: Callee,
    pub grid: [u32; 3],
    /// The kernel's struct. A pointer holds its offset in its buffer.
    pub words: Vec<u64>,
    /// The words that are pointers, and their locals.
    pub pointers: Vec<(usize, usize)>,
    /// The struct starts with these. Until it is launched, the first word of each is the tensor's pointer.
    pub tensor_maps: Vec<TensorMap>,
}

impl Launch {
    pub fn kernel(&self) -> Option<&Arc<Kernel>> {
        match &self.callee {
            Callee::Kernel(kernel) => Some(kernel),
            Callee::Library(_) => None,
        }
    }

    fn label(&self) -> &str {
        match &self.callee {
            Callee::Kernel(kernel) => kernel.label(),
            Callee::Library(library) => library.name(),
        }
    }

    /// Fills `words`, which has the length of ours, given the address of each local.
    pub fn resolve(&self, words: &mut [u64], address: impl Fn(usize) -> u64) {
        words.copy_from_slice(&self.words);
        self.pointers.iter().for_each(|&(word, local)| words[word] += address(local));
    }

    /// # Safety
    /// The kernel must have been loaded on this driver's device, if at all. `words` must be [resolved](Self::resolve), or
    /// for an indirect kernel the address of such words. Each buffer must be memory of its size, aligned to 16 bytes,
    /// that lasts until the stream has done the work.
    pub unsafe fn queue(&self, words: &mut [u64], driver: &dyn Driver, stream: Handle) -> Result<()> {
        let kernel = match &self.callee {
            Callee::Kernel(kernel) => kernel,
            // SAFETY: the lowering gave it these four buffers, and the caller vouches for them.
            Callee::Library(library) => return unsafe { library.queue(words, stream) },
        };
        for (map, encoded) in self.tensor_maps.iter().zip(words.as_chunks_mut::<{ tensor_map::WORDS }>().0) {
            *encoded = driver.encode(map, encoded[0])?;
        }
        let (threads, shared_bytes) = (kernel.block.threads as u32, kernel.block.shared_bytes as u32);
        let geometry = Geometry { grid: self.grid, threads, shared_bytes };
        // SAFETY: the lowering wrote arguments that stay inside their buffers, and the caller vouches for those.
        unsafe { driver.launch(kernel.function()?, geometry, words, stream) }
            .map_err(|error| error.context(format_args!("kernel {}", kernel.name)))
    }
}

/// The launches that do a step, or a few merged steps.
pub(crate) struct Lowered {
    pub steps: usize,
    pub output: TensorType,
    pub locals: Vec<Local>,
    pub launches: Vec<Launch>,
    /// What the tuner may choose a tiling for.
    pub problem: Option<Problem>,
}

impl Lowered {
    /// With those that pack constants.
    fn all_launches(&self) -> impl Iterator<Item = &Launch> {
        self.launches.iter().chain(self.locals.iter().filter_map(|local| match local {
            Local::Packed(packing) => Some(&packing.launch),
            _ => None,
        }))
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Arc<Kernel>> {
        self.all_launches().filter_map(Launch::kernel)
    }

    pub fn host_bytes(&self) -> usize {
        let held = |launch: &Launch| {
            let lists = 8 * launch.words.capacity() + 16 * launch.pointers.capacity();
            size_of::<Launch>() + lists + size_of::<TensorMap>() * launch.tensor_maps.capacity()
        };
        size_of::<Self>() + size_of::<Local>() * self.locals.capacity() + self.all_launches().map(held).sum::<usize>()
    }
}

/// One entry of a plan or a profile: the launches that do a step, or a few merged steps.
#[derive(Clone, Debug)]
pub struct KernelInfo {
    /// The operation and its kernels, as in `Conv 3x3 + max: gemm_f16_128x64`.
    pub name: String,
    /// The schedule's steps that it carries out.
    pub steps: Range<usize>,
    /// The name of the model's operator.
    pub origin: Arc<str>,
    pub output: TensorType,
    /// As [`Step::operations`] counts them, for one trip if it is in a loop.
    pub operations: u64,
}

pub(crate) struct Stage {
    pub lowered: Arc<Lowered>,
    pub first_step: usize,
    /// Where its part of [`Plan::bindings`] starts.
    pub first_binding: usize,
    /// Where its launches' arguments start, if the plan [decodes](Plan::decodes).
    pub first_word: usize,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
    pub steps: Vec<Arc<Step>>,
    /// The schedule's buffers come first.
    pub buffers: Vec<PlanBuffer>,
    pub stages: Vec<Stage>,
    /// The buffer that each local of each stage is bound to.
    pub bindings: Vec<usize>,
    /// All the stages in order, as loops over stages. What is not repeated has one trip.
    pub sections: Vec<Loop>,
    /// The constant and packed buffers that stages read, each once.
    pub weights: Vec<usize>,
    /// The stages that can find an index out of range.
    pub faults: Vec<usize>,
    /// Of the temporaries.
    pub arena_bytes: usize,
    pub table_bytes: usize,
    /// How many counters [`PlanBuffer::Counters`] has.
    pub counters: usize,
    /// In one run, with every trip.
    pub launch_count: usize,
    pub calls_library: bool,
    /// Whether it is a step of decoding. Its kernels then read their arguments from the start of the tables, so that
    /// one graph serves every length, and any addresses.
    pub decodes: bool,
    /// Of the steps that were lowered for this plan, not found in the cache.
    pub lowered_bytes: usize,
}

impl Plan {
    /// The buffer that each of the stage's locals is bound to.
    pub fn buffers_of(&self, stage: &Stage) -> &[usize] {
        &self.bindings[stage.first_binding..][..stage.lowered.locals.len()]
    }

    /// The stages as a run meets them: the position of each, and its trip.
    pub fn order(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        self.sections.iter().flat_map(|section| {
            (0..section.trips).flat_map(|trip| section.steps.clone().map(move |stage| (stage, trip)))
        })
    }

    /// With repeats.
    pub fn kernels(&self) -> impl Iterator<Item = &Arc<Kernel>> {
        self.stages.iter().flat_map(|stage| stage.lowered.kernels())
    }

    /// Each table's offset among the tables, and its values.
    pub fn tables(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.buffers.iter().filter_map(|buffer| match buffer {
            PlanBuffer::Table { values, offset } => Some((*offset, values.bytes())),
            _ => None,
        })
    }

    pub fn info(&self, stage: &Stage) -> KernelInfo {
        let steps = stage.first_step..stage.first_step + stage.lowered.steps;
        let operators: Vec<_> = self.steps[steps.clone()].iter().map(|step| step.op.to_string()).collect();
        let mut labels: Vec<_> = stage.lowered.launches.iter().map(Launch::label).collect();
        labels.dedup();
        let last = &self.steps[steps.end - 1];
        KernelInfo {
            name: format!("{}: {}", operators.join(", then "), labels.join(", ")),
            steps,
            origin: last.origin.clone(),
            output: stage.lowered.output.clone(),
            operations: last.operations(),
        }
    }

    /// Apart from the steps and tables, which are the schedule's.
    pub fn host_bytes(&self) -> usize {
        let types = self.inputs.iter().chain(&self.outputs).map(|ty| size_of::<TensorType>() + 8 * ty.rank());
        let numbers = self.steps.len() + self.bindings.capacity() + self.weights.capacity();
        let lists = size_of::<PlanBuffer>() * self.buffers.capacity() + size_of::<Stage>() * self.stages.capacity();
        types.sum::<usize>() + 8 * numbers + lists + self.lowered_bytes
    }
}
