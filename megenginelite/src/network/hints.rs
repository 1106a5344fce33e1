//! Tuning that a library may leave unused.

use megenginelite_sys::lite::*;

/// Tuning, named as in MegEngine Lite.
///
/// The embedded runtime acts on [`AlgoProfile`](Self::AlgoProfile). For the rest it decides itself: it always packs
/// weights, fuses operators and picks its own layouts.
///
/// ```
/// use megenginelite::{Hint, Network};
///
/// let builder = Network::builder().hint(Hint::WeightPreprocess).hint(Hint::Nchw88);
/// let network = builder.load("tests/models/linear.mge")?;
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Hint {
    /// Pack weights on the first run.
    WeightPreprocess,
    /// Fuse casts, padding and transposes of the inputs.
    FusePreprocess,
    /// Skip the first run's memory checks.
    NoVarSanityCheck,
    /// The input shapes will not change.
    ConstShape,
    /// Allocate each tensor as it is needed, with no memory plan.
    ForceDynamicAlloc,
    /// Keep the chosen kernels when shapes change.
    NoProfilingOnShapeChange,
    /// Choose options from the processor.
    AutoOptimize,
    /// Search for each operator's best layout.
    GlobalLayoutTransform,
    /// Compute on the calling thread, as the embedded runtime does.
    CpuInplace,
    /// 1 compiles elementwise operators, and 2 reductions too.
    JitLevel(i32),
    /// 1 records the kernels of the first run and replays them; 2 also frees the graph.
    RecordLevel(i32),
    /// From 0, no optimisation, to 3.
    GraphOptLevel(i32),
    /// When to dispatch to several devices from separate threads.
    AsyncExecLevel(i32),
    /// A blocked layout for Arm.
    Nchw44,
    /// A blocked layout for Arm's dot product.
    Nchw44Dot,
    /// A blocked layout for x86.
    Nchw88,
    /// A blocked layout for OpenCL.
    Nhwcd4,
    /// A blocked layout for int8 on CUDA.
    Nchw4,
    /// A blocked layout for int8 on tensor cores.
    Nchw32,
    /// A blocked layout for int4 on tensor cores.
    Nchw64,
    /// Choose kernels by rule.
    AlgoHeuristic,
    /// Choose kernels by timing them. The embedded runtime does so on a GPU, and keeps the results in its cache.
    AlgoProfile,
    /// Choose only kernels whose results repeat exactly.
    AlgoReproducible,
    /// Time only the kernels that are likely to win.
    AlgoOptimized,
    /// Time kernels at this batch size, whatever the input's is.
    SharedBatchSize(u32),
    /// Equal batch items must give bitwise equal results.
    BinaryEqualBetweenBatch,
    /// Choose only kernels that need at most this many bytes of scratch memory.
    WorkspaceLimit(usize),
}

/// Hints, sorted into the arguments of the calls that give them.
#[derive(Default)]
pub(super) struct Tuning {
    pub(super) config: LiteConfig,
    pub(super) layout_transform: bool,
    pub(super) inplace: bool,
    pub(super) strategy: LiteAlgoSelectStrategy,
    pub(super) shared_batch_size: u32,
    pub(super) binary_equal: bool,
    pub(super) workspace_limit: Option<usize>,
}

impl Tuning {
    pub(super) fn new(hints: &[Hint]) -> Self {
        let mut tuning = Self { config: DEFAULT_CONFIG, ..Default::default() };
        for &hint in hints {
            let options = &mut tuning.config.options;
            match hint {
                Hint::WeightPreprocess => options.weight_preprocess = 1,
                Hint::FusePreprocess => options.fuse_preprocess = 1,
                Hint::NoVarSanityCheck => options.var_sanity_check_first_run = 0,
                Hint::ConstShape => options.const_shape = 1,
                Hint::ForceDynamicAlloc => options.force_dynamic_alloc = 1,
                Hint::NoProfilingOnShapeChange => options.no_profiling_on_shape_change = 1,
                Hint::AutoOptimize => tuning.config.auto_optimize_inference = 1,
                Hint::GlobalLayoutTransform => tuning.layout_transform = true,
                Hint::CpuInplace => tuning.inplace = true,
                Hint::JitLevel(level) => options.jit_level = level,
                Hint::RecordLevel(level) => options.comp_node_seq_record_level = level,
                Hint::GraphOptLevel(level) => options.graph_opt_level = level,
                Hint::AsyncExecLevel(level) => options.async_exec_level = level,
                Hint::Nchw44 => options.enable_nchw44 = 1,
                Hint::Nchw44Dot => options.enable_nchw44_dot = 1,
                Hint::Nchw88 => options.enable_nchw88 = 1,
                Hint::Nhwcd4 => options.enable_nhwcd4 = 1,
                Hint::Nchw4 => options.enable_nchw4 = 1,
                Hint::Nchw32 => options.enable_nchw32 = 1,
                Hint::Nchw64 => options.enable_nchw64 = 1,
                Hint::AlgoHeuristic => tuning.strategy |= LITE_ALGO_HEURISTIC,
                Hint::AlgoProfile => tuning.strategy |= LITE_ALGO_PROFILE,
                Hint::AlgoReproducible => tuning.strategy |= LITE_ALGO_REPRODUCIBLE,
                Hint::AlgoOptimized => tuning.strategy |= LITE_ALGO_OPTIMIZED,
                Hint::SharedBatchSize(size) => tuning.shared_batch_size = size,
                Hint::BinaryEqualBetweenBatch => tuning.binary_equal = true,
                Hint::WorkspaceLimit(bytes) => tuning.workspace_limit = Some(bytes),
            }
        }
        tuning
    }
}
