//! 3x3 convolution by Winograd's method, with up to a quarter of the multiplications.
//!
//! A task transforms a block of input tiles; then, a panel at a time, it multiplies them at each position of a tile
//! and transforms the sums back. Nothing between the three leaves the cache. With groups, a task has a few whole ones.

use std::ops::Range;

use megenginelite_graph::op::{Conv, Window};
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Op, Result};

use super::epilogue::Epilogue;
use super::{conv, right};
use crate::blocking::{Blocking, CACHE_BYTES, Problem};
use crate::frame::{Address, Frame, Scratch};
use crate::kernels::dots::Words;
use crate::kernels::gemm::{Finish, Gemm, Left, Panel, Rows, TILE_ROWS};
use crate::kernels::winograd::{InputTile, OutputTile};
use crate::packing::Packing;
use crate::planner::Planner;
use crate::simd::{InstructionSet, prefetch_words};
use crate::tasks::Kernel;
use crate::weights::Weights;

/// The columns that are transformed back at once, where panels are narrower.
const COLUMNS: usize = 64;
/// Weights of up to this many bytes may be held for each method.
const SMALL_WEIGHTS: usize = 64 << 10;
/// Larger ones are packed again only for a method that is this many times as fast as those that they are held for.
const SECOND_COPY: f64 = 2.0;

/// The side of the input tile that is fastest, unless the direct method is faster still.
pub fn side(planner: &Planner, op: &Conv, inputs: &[Operand], output: &Operand) -> Option<usize> {
    let fits = |window: &Window| (window.size, window.stride, window.dilation) == (3, 1, 1);
    let floats = inputs[0].dtype == DType::F32 && planner.gemm(DType::F32).words == Words::F32;
    let groups_fit = op.groups == 1 || output.layout.shape[3] / op.groups <= COLUMNS;
    let applies = floats && groups_fit && op.window.iter().all(fits);
    let constant = planner.whole_constant(&inputs[1]).filter(|_| applies)?;
    let (shape, lanes) = (&output.layout.shape, planner.set.lanes());
    let (channels, filters) = (inputs[0].layout.shape[3], shape[3].next_multiple_of(lanes) as f64);
    let depth = channels / op.groups;
    // The direct method skips the zeros that a ReLU leaves, which a transformed tile no longer has.
    let skips_zeros = planner.input_is_rectified() && lanes >= 8 && depth >= 64 && shape[3] / op.groups >= 128;
    // Cycles of a core that does 16 multiply-adds in each, and gets about 4 bytes from memory.
    let cost = |tile: usize, taps: usize| {
        let tiles = (shape[0] * shape[1].div_ceil(tile) * shape[2].div_ceil(tile)) as f64;
        let weights = (taps * depth) as f64 * filters;
        let transforms =
            if tile == 1 { 0.0 } else { taps as f64 * (channels.next_multiple_of(lanes) as f64 + filters) / 2.0 };
        let products = tiles * weights / 16.0 * if tile == 1 && skips_zeros { 0.55 } else { 1.0 };
        // Threads share the weights only by panels, and the products by panels and by tiles of registers.
        let (threads, panels) = (planner.threads as f64, shape[3].div_ceil(planner.gemm(DType::F32).width()) as f64);
        let (weights, working) =
            (weights / panels.min(threads), threads.min(panels * (tiles / TILE_ROWS as f64).ceil()));
        (products / working).max(weights) + weights / 4.0 + tiles * transforms / working
    };
    let methods = [(None, cost(1, 9)), (Some(4), cost(2, 16)), (Some(6), cost(4, 36))];
    // Packing large weights a second time must be worth their memory.
    let handicap = |side: Option<usize>| {
        let large = depth * shape[3] * 9 * 4 > SMALL_WEIGHTS;
        let mut held = planner.store.packings(&constant).peekable();
        let second = large && held.peek().is_some() && held.all(|held| held.taps != side.map_or(9, |side| side * side));
        if second { SECOND_COPY } else { 1.0 }
    };
    methods.into_iter().map(|(side, cost)| (side, cost * handicap(side))).min_by(|a, b| a.1.total_cmp(&b.1))?.0
}

struct Winograd<const SIDE: usize> {
    set: InstructionSet,
    gemm: &'static Gemm,
    input: Address,
    padding: Address,
    window: [Window; 2],
    input_size: [usize; 2],
    output_size: [usize; 2],
    pixel_stride: usize,
    /// A matrix for each group.
    weights: Weights,
    epilogue: Epilogue,
    blocking: Blocking,
    /// The transformed input, `[position, tile, channel]`, and its first two strides.
    tiles: (Scratch<f32>, [usize; 2]),
    /// `[position, tile, column]`, and its first stride.
    sums: (Scratch<f32>, usize),
    /// One row of tiles, for an epilogue that is interpreted.
    pixels: Scratch<f32>,
    rest: Scratch<u8>,
}

pub fn plan(
    planner: &mut Planner,
    side: usize,
    op: &Conv,
    inputs: &[Operand],
    output: &Operand,
) -> Result<&'static str> {
    match side {
        4 => Winograd::<4>::plan(planner, op, inputs, output).map(|()| "winograd 2x2"),
        _ => Winograd::<6>::plan(planner, op, inputs, output).map(|()| "winograd 4x4"),
    }
}

impl<const SIDE: usize> Winograd<SIDE> {
    const TILE: usize = SIDE - 2;
    const POSITIONS: usize = SIDE * SIDE;

    fn plan(planner: &mut Planner, op: &Conv, inputs: &[Operand], output: &Operand) -> Result<()> {
        let (gemm, shape, result) = (planner.gemm(DType::F32), &inputs[0].layout.shape, &output.layout.shape);
        let (channels, filters) = (shape[3], result[3]);
        let (groups, depth, columns) = (op.groups, channels / op.groups, filters / op.groups);
        let packing = Packing::new(gemm, columns, Self::POSITIONS, depth);
        let weights =
            right::pack(planner, &inputs[1], &[Op::Reshape(vec![groups, columns, 3, 3, depth])], packing, true)?;
        let together = if groups == 1 { 1 } else { groups.min(COLUMNS / columns) };
        let (width, most_panels) = if groups == 1 { (packing.width, packing.panels()) } else { (columns, together) };
        let padded = (together * depth).next_multiple_of(16);
        // Each block of tiles reads all the weights, so large weights want tall blocks even beyond the cache.
        let least = if packing.matrix_words() * 4 > 8 * CACHE_BYTES { 48 } else { 30 };
        let problem = Problem {
            matrices: 1,
            rows: result[0] * result[1].div_ceil(Self::TILE) * result[2].div_ceil(Self::TILE),
            depth: Self::POSITIONS * depth,
            row_words: Self::TILE * Self::TILE * (channels + filters / 2),
            columns: filters,
            width,
            most_rows: (CACHE_BYTES / (4 * Self::POSITIONS * (padded + COLUMNS))).max(least),
            most_panels,
            row_cost: 8.0,
        };
        let blocking = planner.blockings.choose(problem, planner.threads);
        let epilogue = Epilogue::new(planner, &op.epilogue, &inputs[2..], output, COLUMNS)?;
        // Positions are an odd number of cache lines apart, so that they do not compete for the same sets.
        let count = blocking.most_rows();
        let (tiles_stride, sums_stride) = ((count * padded) | 16, (count * COLUMNS) | 16);
        let tiles = Scratch::first(Self::POSITIONS * tiles_stride);
        let sums = tiles.then(Self::POSITIONS * sums_stride);
        let pixels = sums.then(count * Self::TILE * Self::TILE * COLUMNS);
        let kernel = Self {
            set: planner.set,
            gemm,
            input: planner.address(&inputs[0])?,
            padding: conv::padding(planner, 0, 4 * channels)?,
            window: op.window,
            input_size: [shape[1], shape[2]],
            output_size: [result[1], result[2]],
            pixel_stride: inputs[0].layout.row_stride().unwrap_or(channels),
            weights,
            blocking,
            tiles: (tiles, [tiles_stride, padded]),
            sums: (sums, sums_stride),
            pixels,
            rest: pixels.then(epilogue.scratch_bytes()),
            epilogue,
        };
        planner.push(kernel);
        Ok(())
    }

    /// The image, row and column of a tile's first output pixel.
    fn corner(&self, tile: usize) -> [usize; 3] {
        let [down, across] = self.output_size.map(|size| size.div_ceil(Self::TILE));
        [tile / across / down, tile / across % down * Self::TILE, tile % across * Self::TILE]
    }

    /// The groups that have these columns.
    fn groups(&self, columns: &Range<usize>) -> Range<usize> {
        columns.start / self.weights.packing.columns..columns.end.div_ceil(self.weights.packing.columns)
    }

    unsafe fn transform_input(&self, frame: &Frame, tiles: Range<usize>, channels: Range<usize>, scratch: *mut u8) {
        let first = |address| frame.at(address).cast_const().cast::<f32>().wrapping_add(channels.start);
        let [input, padding] = [&self.input, &self.padding].map(first);
        let ([height, width], (buffer, [stride, padded])) = (self.input_size, self.tiles);
        let mut pixels = [padding; 36];
        for (index, tile) in tiles.enumerate() {
            let [image, top, left] = self.corner(tile);
            for down in 0..SIDE {
                let row = self.window[0].source(top, down, height);
                for across in 0..SIDE {
                    let source = row.zip(self.window[1].source(left, across, width));
                    let address = |(y, x)| input.wrapping_add(((image * height + y) * width + x) * self.pixel_stride);
                    pixels[down * SIDE + across] = source.map_or(padding, address);
                }
            }
            // The pixels that the tile after the next will add.
            for pixel in pixels[..Self::POSITIONS].chunks_exact(SIDE).flat_map(|row| &row[2..]) {
                prefetch_words(pixel.wrapping_add(2 * Self::TILE * self.pixel_stride), padded.min(128));
            }
            let (channels, output) = (channels.len(), buffer.within(scratch).wrapping_add(index * padded));
            // SAFETY: each pixel is in the image or is the padding, and the scratch has room for a block of tiles.
            unsafe { self.set.run(&InputTile::<SIDE> { pixels: &pixels, channels, output, stride }) };
        }
    }

    unsafe fn multiply(&self, frame: &Frame, rows: usize, columns: Range<usize>, scratch: *mut u8) {
        let (packing, (tiles, [tiles_stride, padded]), (sums, sums_stride)) =
            (&self.weights.packing, self.tiles, self.sums);
        let groups = self.groups(&columns);
        let right = |group: usize, column: usize, position: usize| {
            let (offset, stride) = packing.panel(column);
            let matrix = frame.at(&self.weights.address).cast::<f32>().wrapping_add(group * packing.matrix_words());
            Rows::new(matrix.wrapping_add(offset), stride).from(position * packing.depth, 0)
        };
        for (position, group) in (0..Self::POSITIONS).flat_map(|at| groups.clone().map(move |group| (at, group))) {
            let first = group * packing.columns;
            let end = packing.columns.min(columns.end - first);
            let left =
                tiles.within(scratch).wrapping_add(position * tiles_stride + (group - groups.start) * packing.depth);
            for column in (columns.start.saturating_sub(first)..end).step_by(packing.width) {
                let upcoming = match position + 1 {
                    next if next < Self::POSITIONS => right(group, column, next),
                    _ if packing.columns <= COLUMNS => right(group + groups.len(), column, 0),
                    _ => right(group, column + COLUMNS, 0),
                };
                let panel = Panel {
                    rows,
                    columns: packing.width.min(end - column),
                    taps: 1,
                    depth: packing.depth,
                    left: Left::Strided(Rows::new(left, padded)),
                    right: right(group, column, position),
                    output: sums.within(scratch).wrapping_add(position * sums_stride + first + column - columns.start),
                    output_stride: COLUMNS,
                    finish: Finish::NONE,
                    upcoming: upcoming.first,
                    destination: Rows::NONE,
                    left_is_cold: false,
                };
                // SAFETY: the tiles were just transformed, and the sums have room for a block of them.
                unsafe { self.gemm.run(&panel) };
            }
        }
    }

    unsafe fn transform_output(&self, frame: &Frame, tiles: Range<usize>, columns: Range<usize>, scratch: *mut u8) {
        let ([image_height, image_width], channels) = (self.output_size, columns.len());
        let mut tile = tiles.start;
        while tile < tiles.end {
            // The tiles that lie side by side.
            let [image, top, left] = self.corner(tile);
            let count = (image_width - left).div_ceil(Self::TILE).min(tiles.end - tile);
            let (height, width) = (Self::TILE.min(image_height - top), (count * Self::TILE).min(image_width - left));
            let pixel = (image * image_height + top) * image_width + left;
            let (output, output_width) = match self.epilogue.direct() {
                Some(stride) => {
                    (Rows::new(frame.at(&self.epilogue.output).cast(), stride).from(pixel, columns.start), image_width)
                }
                None => (Rows::new(self.pixels.within(scratch), COLUMNS), width),
            };
            let (finish, (sums, stride)) = (self.epilogue.finish(frame).from(pixel, columns.start), self.sums);
            let destination = self.epilogue.destination(frame).from(pixel, columns.start);
            // SAFETY: these pixels and columns are this task's.
            unsafe {
                for index in 0..count {
                    for rows in [destination, finish.residual].into_iter().filter(|rows| rows.is_some()) {
                        let next_tile = rows.from((index + 1) * Self::TILE, 0);
                        for y in 0..height {
                            (0..Self::TILE).for_each(|x| prefetch_words(next_tile.row(y * image_width + x), channels));
                        }
                    }
                    self.set.run(&OutputTile::<SIDE> {
                        sums: Rows::new(sums.within(scratch).add((tile - tiles.start + index) * COLUMNS), stride),
                        channels,
                        height,
                        width: Self::TILE.min(width - index * Self::TILE),
                        image_width,
                        output: output.row(index * Self::TILE).cast_mut(),
                        output_stride: output.stride,
                        output_width,
                        finish: finish.from(index * Self::TILE, 0),
                    });
                }
                for y in 0..height {
                    let corner = [pixel + y * image_width, columns.start];
                    self.epilogue.complete(
                        frame,
                        output.row(y * width),
                        corner,
                        [width, channels],
                        self.rest.within(scratch),
                    );
                }
            }
            tile += count;
        }
    }
}

impl<const SIDE: usize> Kernel for Winograd<SIDE> {
    fn tasks(&self) -> usize {
        self.blocking.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        self.rest.end()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()> {
        let [tiles, columns] = self.blocking.task(task);
        let (groups, depth) = (self.groups(&columns), self.weights.packing.depth);
        // SAFETY: the caller's promise.
        unsafe {
            self.transform_input(frame, tiles.clone(), groups.start * depth..groups.end * depth, scratch);
            for column in columns.clone().step_by(COLUMNS) {
                let columns = column..columns.end.min(column + COLUMNS);
                self.multiply(frame, tiles.len(), columns.clone(), scratch);
                self.transform_output(frame, tiles.clone(), columns, scratch);
            }
        }
        Ok(())
    }
}
