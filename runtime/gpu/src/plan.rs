//! A schedule as kernel launches. Making one needs no GPU.

use std::ops::Range;
use std::sync::Arc;

use megenginelite_graph::{Constant, TensorType};

use crate::Result;
use crate::compile::Kernel;
use crate::driver::{Driver, Geometry, Handle};
use crate::lower::Problem;

/// A piece of memory that kernels are pointed at.
pub(crate) enum Slot {
    Input(usize),
    Output(usize),
    Constant(Constant),
    /// A constant in the form that a kernel wants, which `launch` makes once.
    Packed {
        key: u128,
        bytes: usize,
        launch: Launch,
    },
    Temporary {
        bytes: usize,
        offset: usize,
    },
    /// Counters for products that are split along k. They are 0 between kernels.
    Arrivals,
    /// Where an index out of range is reported.
    Fault,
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
    /// A position in [`Plan::kernels`].
    Kernel(usize),
    Library(Arc<dyn LibraryConvolution>),
}

pub(crate) struct Launch {
    pub callee: Callee,
    pub grid: [u32; 3],
    /// The kernel's struct. A pointer holds its offset in its slot.
    pub words: Vec<u64>,
    /// The words that are pointers, and their slots.
    pub pointers: Vec<(usize, usize)>,
}

impl Launch {
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.pointers.iter().map(|&(_, slot)| slot)
    }
}

/// One entry of a plan or a profile: the launches that do a step, or two merged steps.
#[derive(Clone, Debug)]
pub struct KernelInfo {
    /// The operation and its kernels, as in `Conv 3x3 + max: gemm_f16_128x64`.
    pub name: String,
    /// The schedule's steps that it carries out.
    pub steps: Range<usize>,
    /// The name of the model's operator.
    pub origin: Arc<str>,
    pub output: TensorType,
    /// As [`Step::operations`](megenginelite_graph::schedule::Step::operations) counts them.
    pub operations: u64,
}

pub(crate) struct Stage {
    pub info: KernelInfo,
    pub launches: Vec<Launch>,
    /// What the tuner may choose a tiling for.
    pub problem: Option<Problem>,
}

pub(crate) struct Plan {
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
    pub slots: Vec<Slot>,
    /// Each is listed once.
    pub kernels: Vec<Kernel>,
    pub stages: Vec<Stage>,
    pub arena_bytes: usize,
    /// How many counters [`Slot::Arrivals`] has.
    pub arrivals: usize,
}

impl Plan {
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        self.stages.iter().flat_map(|stage| &stage.launches)
    }

    pub fn kernel_list(&self) -> Vec<&Kernel> {
        self.kernels.iter().collect()
    }

    /// Queues one of this plan's launches.
    ///
    /// # Safety
    /// `functions` must be those of `kernels`, and `address` must give memory of each slot's size, aligned to 16 bytes,
    /// that lasts until the stream has done the work.
    pub unsafe fn queue(
        &self,
        launch: &Launch,
        functions: &[Handle],
        address: impl Fn(usize) -> u64,
        driver: &dyn Driver,
        stream: Handle,
    ) -> Result<()> {
        let mut words = launch.words.clone();
        launch.pointers.iter().for_each(|&(word, slot)| words[word] += address(slot));
        let (kernel, function) = match &launch.callee {
            &Callee::Kernel(number) => (&self.kernels[number], functions[number]),
            // SAFETY: the lowering gave it these four slots, and the caller vouches for them.
            Callee::Library(library) => return unsafe { library.queue(&words, stream) },
        };
        let (threads, shared_bytes) = (kernel.block.threads as u32, kernel.block.shared_bytes as u32);
        let geometry = Geometry { grid: launch.grid, threads, shared_bytes };
        // SAFETY: the lowering wrote arguments that stay inside their slots, and the caller vouches for those.
        unsafe { driver.launch(function, geometry, &words, stream) }
            .map_err(|error| error.context(format_args!("kernel {}", kernel.name)))
    }
}
