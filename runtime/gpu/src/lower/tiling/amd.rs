//! The cost model for AMD's GPUs. Its rates are those that AMD publishes, and its latencies are guesses: none of it has
//! been fitted to a card.

use megenginelite_graph::DType;

use super::{Problem, Tiling};
use crate::Target;
use crate::target::Unit;

/// What a compute unit does in a cycle. From gfx10 the unit is a pair, as HIP counts them.
pub(super) struct Rates {
    multiply_adds: f64,
    /// Lanes of ordinary instructions.
    lanes: f64,
    /// Whether those run beside the multiply-adds.
    overlaps: bool,
    shared_bytes: f64,
    /// Its share of the L2 cache's bandwidth, and of the memory's.
    cache_bytes: f64,
    memory_bytes: f64,
}

/// From a load to its data.
const LATENCY: f64 = 700.0;
/// From a block's start to its first load, and from its last sum to its end.
const START_AND_END: f64 = 2000.0;
/// The fences and the atomic of a split.
const SPLIT_SYNC: f64 = 3000.0;

impl Rates {
    pub fn of(target: &Target, problem: &Problem) -> Self {
        // Multiply-adds of f32, f16, bf16 and bytes; then the cache and the memory.
        let ([single, half, brain, byte], cache_bytes, memory_bytes) = match (target.unit, target.chip()) {
            (Unit::Mfma, "908") => ([128.0, 512.0, 32.0, 512.0], 17.0, 7.0),
            (Unit::Mfma, "90a") => ([128.0, 512.0, 512.0, 512.0], 39.0, 9.0),
            (Unit::Mfma, _) => ([128.0, 1024.0, 1024.0, 2048.0], 54.0, 8.0),
            (Unit::Wmma11, _) => ([256.0, 512.0, 512.0, 512.0], 64.0, 8.0),
            (Unit::Wmma12, _) => ([256.0, 1024.0, 1024.0, 2048.0], 64.0, 7.0),
            (Unit::Dot, _) if target.wave == 32 => ([128.0, 256.0, 96.0, 512.0], 51.0, 6.0),
            (Unit::Dot, _) => ([64.0, 128.0, 48.0, 256.0], 17.0, 10.0),
            _ => ([64.0, 48.0, 48.0, 32.0], 16.0, 5.0),
        };
        let width = if target.wave == 32 { 2.0 } else { 1.0 };
        let multiply_adds = match problem.dtype {
            DType::F32 => single,
            DType::F16 => half,
            DType::BF16 => brain,
            DType::I8 | DType::U8 if !problem.right_is_unsigned => byte,
            _ => 16.0 * width,
        };
        let overlaps = target.unit == Unit::Mfma && problem.uses_matrix_unit(target);
        Self { multiply_adds, lanes: 64.0 * width, overlaps, shared_bytes: 128.0 * width, cache_bytes, memory_bytes }
    }

    pub fn cycles(&self, problem: &Problem, Tiling { tile, splits }: Tiling, target: &Target) -> f64 {
        let (area, edge) = ((tile.rows * tile.columns) as f64, (tile.rows + tile.columns) as f64);
        let row_bytes = (tile.chunks * 16) as f64;
        let rows_read = if tile.on_unit {
            let repeats = if target.unit == Unit::Wmma11 { 2 } else { 1 };
            repeats * (tile.rows * tile.waves[1] + tile.columns * tile.waves[0])
        } else {
            16 * tile.rows + tile.threads(target) / 16 * tile.columns
        };
        // Instructions to fetch a chunk of the left operand, and one of the right; and to finish a result.
        let (left, right, result) = (if problem.taps > 1 { 14 } else { 3 }, 3, 12.0);
        let addressing = (tile.chunks * (tile.rows * left + tile.columns * right)) as f64 / self.lanes;
        let multiplying = area * row_bytes / problem.dtype.size() as f64 / self.multiply_adds;
        let issuing = if self.overlaps { multiplying.max(addressing) } else { multiplying + addressing };
        let moving = ((rows_read as f64 + edge) / self.shared_bytes).max(edge / self.cache_bytes) * row_bytes;
        // The two never overlap wholly.
        let step = issuing.max(moving) + 0.1 * issuing.min(moving);

        let steps = problem.steps(tile).div_ceil(splits) as f64;
        let blocks = (problem.tiles(tile) * splits).div_ceil(target.compute_units);
        let finishing = area * (result / self.lanes).max(problem.epilogue_bytes as f64 / self.memory_bytes);
        let busy = blocks as f64 * (steps * step + finishing / splits as f64);
        // Blocks that are resident together hide each other's waits.
        let (rounds, together) = (blocks.div_ceil(tile.resident) as f64, blocks.min(tile.resident) as f64);
        let waiting = rounds * (START_AND_END / together + steps * (LATENCY - together * step).max(0.0));
        let partial_sums = area * 4.0 * (blocks + splits) as f64 / self.cache_bytes;
        busy + waiting + if splits > 1 { SPLIT_SYNC + partial_sums } else { 0.0 }
    }
}
