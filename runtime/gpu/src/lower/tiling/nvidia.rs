//! The cycles that a product takes on NVIDIA. The numbers for the matrix unit are fitted to timings of 120 products on an
//! H100.

use super::{BulkSchedule, Problem, Tile, Tiling};
use crate::Target;
use crate::tensor_map::ROW_BYTES;

pub(super) fn cycles(problem: &Problem, tiling: Tiling, target: &Target) -> f64 {
    match tiling.tile.bulk {
        Some(schedule) => in_bulk(problem, tiling.tile, schedule, target),
        None => with_a_block_for_each_tile(problem, tiling, target),
    }
}

fn in_bulk(problem: &Problem, tile: Tile, schedule: BulkSchedule, target: &Target) -> f64 {
    let row_tiles = problem.m.div_ceil(tile.rows).next_multiple_of(schedule.cluster);
    let share = (problem.batches * row_tiles * problem.n.div_ceil(tile.columns)) as f64 / target.compute_units as f64;
    let (area, steps) = ((tile.rows * tile.columns) as f64, problem.steps(tile) as f64);
    // The copy engine is slow over rows that end early, and all the units share the L2 cache.
    let is_ragged = !(problem.k * problem.dtype.size()).is_multiple_of(ROW_BYTES);
    let copying_a_row = steps * (1.5 + 0.62 * share.min(1.0)) + if is_ragged { 1.6 } else { 0.0 };
    let copying = (tile.rows + tile.columns / schedule.cluster) as f64 * copying_a_row;
    let multiplying = copying.max(steps * (area / 34.0 + 40.0));
    let finishing = 550.0 + area * (problem.epilogue_bytes as f64 / 28.0 + problem.epilogue_instructions as f64 / 90.0);

    let hidden = if schedule.teams * tile.resident > 1 { 0.2 * multiplying.min(finishing) } else { 0.0 };
    let starting = if schedule.cluster > 1 { 2600.0 } else { 1500.0 };
    let with_one_warpgroup = if tile.waves[0] == 4 { 0.08 * finishing } else { 0.0 };
    // Blocks start while the kernel before still runs, so two may take one unit and leave another idle.
    let crowding = match tile.resident {
        1 if share <= 1.0 && area <= 8192.0 => 700.0,
        2 if share <= 1.0 => 0.35 * multiplying,
        _ => 0.0,
    };
    starting + crowding + with_one_warpgroup + share.ceil() * (multiplying + finishing - hidden) + hidden
}

fn with_a_block_for_each_tile(problem: &Problem, Tiling { tile, splits }: Tiling, target: &Target) -> f64 {
    let (area, row_bytes) = ((tile.rows * tile.columns) as f64, (tile.chunks * 16) as f64);
    let edge = tile.rows as f64 * if problem.taps > 1 { 1.22 } else { 1.0 } + tile.columns as f64;
    let step = row_bytes
        * match tile {
            Tile { grouped: true, .. } => area / 15_000.0 + edge / 75.0,
            Tile { on_unit: true, .. } => area / 1400.0 + edge / 75.0,
            _ => area / (80 * problem.dtype.size()) as f64 + edge / 16.0,
        };
    let steps = problem.steps(tile).div_ceil(splits) as f64;
    let blocks = (problem.tiles(tile) * splits).div_ceil(target.compute_units);
    // With one block to a unit, nothing overlaps its epilogue.
    let bytes_per_cycle = if tile.resident == 1 { 16.3 } else { 28.0 };
    let finishing = problem.epilogue_bytes as f64 / bytes_per_cycle + problem.epilogue_instructions as f64 / 120.0;
    let busy = blocks as f64 * (steps * step + area * finishing);
    let waiting = blocks.div_ceil(tile.resident) as f64 * (2800.0 + steps * (48.0 + 290.0 / (tile.stages - 1) as f64));
    let gathering = if splits > 1 { 3300.0 + area * (splits + 1) as f64 / 15.0 } else { 0.0 };
    busy + waiting + gathering
}
