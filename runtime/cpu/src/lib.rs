//! CPU kernels for the megenginelite runtime.
//!
//! A [`Cpu`] compiles a [`Schedule`] into an [`Executable`], which runs on a [`ThreadPool`]. Inside, `steps` plans
//! each operator as tasks, `kernels` holds the loops that they call, and `simd` the vector types under those.
//!
//! This crate promises no stable interface: applications use `megenginelite`.

mod arena;
mod blocking;
mod chain;
mod compiler;
mod executable;
mod expression;
mod frame;
mod kernels;
mod memory;
mod packing;
mod planner;
mod simd;
mod steps;
mod strips;
mod tasks;
mod threads;
mod weights;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use megenginelite_graph::{Result, Schedule, error};

pub use executable::Executable;
pub use simd::InstructionSet;
pub use threads::{ThreadPool, ThreadStart, default_threads};

use crate::kernels::gemm::Gemm;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// By default, the one that `MEGENGINELITE_CPU` names, or else the fastest.
    pub instruction_set: Option<InstructionSet>,
    /// Rounds the operands of `f32` convolutions and matrix products to `bf16`; sums stay `f32`. It is an error on a
    /// processor that cannot multiply `bf16`.
    pub bf16: bool,
    /// Multiplies bytes as `i16` even where the processor has a faster way. The results are the same.
    pub widen_bytes: bool,
}

/// The CPU as one model sees it: an instruction set, and the packed weights that all the model's plans share.
pub struct Cpu {
    set: InstructionSet,
    floats: &'static Gemm,
    bytes: &'static Gemm,
    widens_bytes: bool,
    /// Tells its executables from another's.
    serial: u64,
    caches: Mutex<Caches>,
}

#[derive(Default)]
struct Caches {
    weights: weights::Cache,
    programs: expression::Programs,
}

impl Cpu {
    pub fn new(options: Options) -> Result<Self> {
        let set = options.instruction_set.map_or_else(InstructionSet::detect, Ok)?;
        let no_bf16 =
            || error!(Unsupported, "bf16 on the CPU needs AVX-512 BF16, which {} here lacks; use f32", set.name());
        let floats = if options.bf16 { Gemm::bf16(set).ok_or_else(no_bf16)? } else { Gemm::f32(set) };
        let bytes = Gemm::bytes(set).filter(|_| !options.widen_bytes).unwrap_or_else(|| Gemm::i16(set));
        static MADE: AtomicU64 = AtomicU64::new(0);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        Ok(Self { set, floats, bytes, widens_bytes: options.widen_bytes, serial, caches: Mutex::default() })
    }

    pub fn instruction_set(&self) -> InstructionSet {
        self.set
    }

    /// Plans kernels for as many threads as `pool` has, and packs new weights on it.
    ///
    /// `like` is an executable from a schedule of the same family, whose kernels serve every step that has kept its
    /// shapes and strides. Any other is harmless.
    pub fn compile(&self, schedule: Schedule, pool: &ThreadPool, like: Option<&Executable>) -> Result<Executable> {
        // Held throughout, so that two plans made at once do not both pack the same weights.
        let mut caches = self.caches.lock().unwrap_or_else(PoisonError::into_inner);
        compiler::compile(self, &mut caches, schedule, pool, like)
    }
}

impl std::fmt::Debug for Cpu {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Cpu").field("instruction_set", &self.set).finish_non_exhaustive()
    }
}
