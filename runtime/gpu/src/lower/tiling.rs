//! The tile shapes of `gemm`, and a cost model that ranks them for a problem.

mod amd;
mod nvidia;

use megenginelite_graph::DType;

use self::amd::Rates;
use crate::target::Unit;
use crate::tensor_map::ROW_BYTES;
use crate::{Api, Target};

/// What the speed of a batch of products depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    /// Of the left operand.
    pub dtype: DType,
    pub right_is_unsigned: bool,
    pub batches: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// In a convolution's window; 1 for a plain product.
    pub taps: usize,
    /// What the epilogue reads and writes for each result.
    pub epilogue_bytes: usize,
    pub epilogue_instructions: usize,
    /// Whether the target has a bulk copy engine, and that can read the operands.
    pub suits_bulk_copy: bool,
}

/// What one block computes, and how. Each is a kernel of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tile {
    pub rows: usize,
    pub columns: usize,
    /// Down and across. Without a matrix unit only their product matters, counted in waves of 32.
    pub waves: [usize; 2],
    /// 16-byte chunks of k in one step.
    pub chunks: usize,
    /// Steps that shared memory holds at once.
    pub stages: usize,
    /// Blocks that should fit a compute unit's registers.
    pub resident: usize,
    /// Whether it uses `wgmma`.
    pub grouped: bool,
    /// If the kernel is `bulk_gemm`.
    pub bulk: Option<BulkSchedule>,
    on_unit: bool,
}

/// Who shares the work in `bulk_gemm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BulkSchedule {
    /// How many tiles a block works on at a time.
    pub teams: usize,
    /// How many blocks share their copies of the right operand.
    pub cluster: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tiling {
    pub tile: Tile,
    /// How many blocks share a tile, each taking a part of k.
    pub splits: usize,
}

const fn unit(rows: usize, columns: usize, waves: [usize; 2], chunks: usize, stages: usize, resident: usize) -> Tile {
    Tile { rows, columns, waves, chunks, stages, resident, grouped: false, bulk: None, on_unit: true }
}

const fn grouped(rows: usize, columns: usize, waves: [usize; 2], stages: usize, resident: usize) -> Tile {
    Tile { grouped: true, ..unit(rows, columns, waves, 8, stages, resident) }
}

/// With as many stages as fit Hopper's 228 KiB, of which each block loses a little.
const fn bulk(rows: usize, columns: usize, waves: usize, schedule: BulkSchedule, resident: usize) -> Tile {
    let stages = (228 / resident - 2) * 1024 / ((rows + columns) * ROW_BYTES);
    Tile { bulk: Some(schedule), ..grouped(rows, columns, [waves, 1], stages, resident) }
}

const fn dot(rows: usize, columns: usize, waves: usize, chunks: usize, stages: usize, resident: usize) -> Tile {
    Tile { on_unit: false, ..unit(rows, columns, [waves, 1], chunks, stages, resident) }
}

const HOPPER_TILES: &[Tile] = &[
    grouped(128, 256, [8, 1], 4, 1),
    grouped(256, 128, [8, 1], 4, 1),
    grouped(128, 128, [8, 1], 3, 2),
    grouped(128, 128, [4, 1], 3, 2),
    grouped(128, 128, [8, 1], 5, 1),
    grouped(256, 64, [8, 1], 2, 2),
    grouped(128, 64, [4, 1], 3, 3),
    grouped(128, 64, [4, 1], 2, 4),
    grouped(128, 64, [8, 1], 4, 2),
    grouped(64, 128, [4, 1], 4, 2),
    grouped(64, 128, [4, 1], 3, 3),
    grouped(64, 128, [4, 1], 2, 4),
    grouped(64, 64, [4, 1], 3, 4),
    grouped(64, 64, [4, 1], 6, 2),
    unit(128, 32, [4, 1], 8, 3, 3),
    unit(128, 16, [4, 1], 8, 3, 4),
    unit(64, 32, [2, 2], 8, 4, 4),
    unit(64, 32, [4, 2], 8, 8, 2),
    unit(32, 64, [2, 4], 8, 8, 2),
    unit(32, 32, [2, 2], 8, 6, 4),
    unit(32, 32, [2, 2], 8, 12, 2),
    unit(16, 32, [1, 2], 8, 12, 3),
];
const COOPERATIVE: BulkSchedule = BulkSchedule { teams: 1, cluster: 1 };
const PING_PONG: BulkSchedule = BulkSchedule { teams: 2, cluster: 1 };
const BULK_TILES: &[Tile] = &[
    bulk(128, 256, 8, BulkSchedule { cluster: 2, ..COOPERATIVE }, 1),
    bulk(128, 192, 8, COOPERATIVE, 1),
    bulk(128, 160, 8, COOPERATIVE, 1),
    bulk(128, 160, 4, PING_PONG, 1),
    bulk(128, 128, 4, PING_PONG, 1),
    bulk(128, 128, 4, BulkSchedule { cluster: 2, ..PING_PONG }, 1),
    bulk(64, 192, 4, PING_PONG, 1),
    bulk(128, 64, 8, COOPERATIVE, 1),
    bulk(64, 128, 4, COOPERATIVE, 1),
    bulk(64, 64, 4, COOPERATIVE, 1),
    bulk(128, 96, 8, COOPERATIVE, 2),
    bulk(128, 64, 8, COOPERATIVE, 2),
    bulk(128, 32, 8, COOPERATIVE, 2),
    bulk(64, 128, 4, COOPERATIVE, 2),
    bulk(64, 64, 4, COOPERATIVE, 2),
];
const MMA_TILES: &[Tile] = &[
    unit(128, 128, [2, 2], 4, 4, 2),
    unit(128, 64, [2, 2], 8, 3, 2),
    unit(64, 64, [2, 2], 8, 3, 3),
    unit(64, 32, [2, 2], 8, 4, 4),
    unit(32, 32, [2, 2], 8, 6, 4),
];
const DOT_TILES: &[Tile] = &[
    dot(128, 128, 4, 8, 3, 2),
    dot(128, 128, 8, 4, 2, 2),
    dot(128, 64, 4, 8, 2, 3),
    dot(64, 64, 8, 8, 2, 3),
    dot(32, 32, 4, 8, 2, 4),
];

// On AMD the next step waits in registers, so one stage will do. Two blocks or more fit 64 KiB of shared memory.
const MFMA_TILES: &[Tile] = &[
    unit(256, 128, [2, 2], 4, 1, 2),
    unit(128, 128, [2, 2], 8, 1, 2),
    unit(128, 64, [2, 2], 8, 1, 2),
    unit(64, 64, [2, 2], 8, 1, 3),
    unit(32, 32, [2, 2], 8, 1, 4),
];
/// gfx908 has half the registers for sums, and gfx90a needs a little more shared memory for f16. Both multiply at half
/// the later rate, so a step of half the depth lasts as long.
const EARLY_MFMA_TILES: &[Tile] = &[unit(128, 128, [2, 2], 4, 1, 2), MFMA_TILES[2], MFMA_TILES[3], MFMA_TILES[4]];
const WMMA_TILES: &[Tile] = &[
    unit(128, 128, [2, 4], 8, 1, 2),
    unit(128, 64, [4, 2], 8, 1, 2),
    unit(64, 64, [2, 2], 8, 1, 4),
    unit(32, 32, [2, 2], 8, 1, 6),
];
const AMD_DOT_TILES: &[Tile] =
    &[dot(128, 128, 8, 4, 1, 2), dot(128, 64, 8, 4, 1, 2), dot(64, 64, 8, 8, 1, 2), dot(32, 32, 4, 8, 1, 4)];

impl Tile {
    pub fn threads(&self, target: &Target) -> usize {
        let team = self.waves[0] * self.waves[1] * if self.on_unit { target.wave } else { 32 };
        match self.bulk {
            None => team,
            // The copying thread comes with a whole warpgroup where the others need its registers.
            Some(BulkSchedule { teams, .. }) => teams * team + if self.sums_per_thread() > 96 { 128 } else { 32 },
        }
    }

    /// On NVIDIA.
    pub fn sums_per_thread(&self) -> usize {
        self.rows * self.columns / (32 * self.waves[0] * self.waves[1])
    }
}

impl Problem {
    pub fn uses_matrix_unit(&self, target: &Target) -> bool {
        target.multiplies_on_unit(self.dtype) && !self.right_is_unsigned
    }

    pub fn is_tf32(&self, target: &Target) -> bool {
        self.dtype == DType::F32 && target.takes_tf32
    }

    pub fn steps(&self, tile: Tile) -> usize {
        (self.k * self.dtype.size()).div_ceil(tile.chunks * 16)
    }

    /// How many rows of sums pass through shared memory at a time, and the bytes that a block needs.
    pub fn shared_memory(&self, tile: Tile, target: &Target) -> (usize, usize) {
        let stages = tile.stages * (tile.rows + tile.columns) * tile.chunks * 16;
        let spilled = |rows: usize| rows * (tile.columns + 8) * self.dtype.accumulator().size();
        let least = if tile.on_unit { tile.waves[0] * 16 } else { tile.threads(target) / 8 };
        let mut rows = tile.rows;
        while rows > least && spilled(rows) > stages {
            rows /= 2;
        }
        (rows, stages.max(spilled(rows)))
    }

    /// The tilings that the target can run, the likely fastest first. There is always one.
    pub fn tilings(&self, target: &Target) -> Vec<Tiling> {
        let mut tilings: Vec<_> = self.tiles_for(target).flat_map(|tile| self.splits_of(tile, target)).collect();
        tilings.sort_by_cached_key(|&tiling| self.cycles(tiling, target) as u64);
        tilings
    }

    /// The first of [`Self::tilings`]. Each new shape asks this of most of its products.
    pub fn best_tiling(&self, target: &Target) -> Tiling {
        let tilings = self.tiles_for(target).flat_map(|tile| self.splits_of(tile, target));
        tilings.min_by_key(|&tiling| self.cycles(tiling, target) as u64).expect("the smallest tile fits every target")
    }

    fn tiles_for(&self, target: &Target) -> impl Iterator<Item = Tile> {
        let dot_tiles = match target.api {
            // Two blocks of the first must fit.
            Api::Cuda => &DOT_TILES[usize::from(target.shared_bytes < 192 << 10)..],
            // With waves of 64, the largest would leave no registers for a second block.
            Api::Hip => &AMD_DOT_TILES[usize::from(target.wave == 64)..],
        };
        let tiles = match target.unit {
            // The others are for the types that networks use, and would run out of registers.
            _ if !matches!(self.dtype, DType::F32 | DType::F16 | DType::BF16 | DType::I8 | DType::U8) => {
                &dot_tiles[dot_tiles.len() - 1..]
            }
            _ if !self.uses_matrix_unit(target) => dot_tiles,
            Unit::Wgmma => HOPPER_TILES,
            Unit::Mma => MMA_TILES,
            Unit::Mfma if ["908", "90a"].contains(&target.chip()) => EARLY_MFMA_TILES,
            Unit::Mfma => MFMA_TILES,
            _ => WMMA_TILES,
        };
        // `wgmma` cuts f32 down to tf32. The bulk copy engine rounds it first, and so do we for `mma.sync`.
        let is_tf32 = target.unit == Unit::Wgmma && self.is_tf32(target);
        let tiles = tiles.iter().filter(move |tile| !(is_tf32 && tile.grouped));
        let tiles = tiles.chain(if is_tf32 { &MMA_TILES[..3] } else { &[] });
        let bulk = if self.suits_bulk_copy && self.uses_matrix_unit(target) { BULK_TILES } else { &[] };
        let fitting = tiles.filter(|&&tile| self.shared_memory(tile, target).1 <= target.shared_bytes).chain(bulk);
        fitting.copied().filter(|tile| target.api == Api::Hip || tile.columns < 2 * self.n.max(1).next_multiple_of(32))
    }

    fn splits_of(&self, tile: Tile, target: &Target) -> impl Iterator<Item = Tiling> {
        const SPLITS: [usize; 9] = [1, 2, 3, 4, 6, 8, 12, 16, 32];
        let steps = self.steps(tile);
        let most =
            if tile.bulk.is_some() { 1 } else { (3 * target.compute_units / self.tiles(tile)).min(steps / 2).max(1) };
        let every_part_has_work = move |&splits: &usize| splits == 1 || steps.div_ceil(splits) * (splits - 1) < steps;
        let splits = SPLITS.into_iter().take_while(move |&splits| splits <= most).filter(every_part_has_work);
        splits.map(move |splits| Tiling { tile, splits })
    }

    fn tiles(&self, tile: Tile) -> usize {
        self.batches * self.m.div_ceil(tile.rows) * self.n.div_ceil(tile.columns)
    }

    /// A rough count of the cycles that the busiest compute unit takes.
    pub fn cycles(&self, tiling: Tiling, target: &Target) -> f64 {
        match target.api {
            Api::Hip => Rates::of(target, self).cycles(self, tiling, target),
            Api::Cuda => nvidia::cycles(self, tiling, target),
        }
    }
}
