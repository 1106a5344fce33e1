//! Convolution along one axis by Winograd's method, with about half of the multiplications, for any dilation.
//!
//! A long filter is cut into pieces of four taps. That is also the step from tile to tile, so each piece reads the
//! transformed tiles of the piece before, one span further on, and their products are one sum.

use std::ops::Range;

use megenginelite_graph::op::{Conv, Window};
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{Constant, DType, Op, Result, TensorType};

use super::epilogue::Epilogue;
use super::{conv, right};
use crate::blocking::{Blocking, CACHE_BYTES, Problem};
use crate::frame::{Address, Frame, Scratch};
use crate::kernels::dots::Words;
use crate::kernels::gemm::{Finish, Gemm, Left, Panel, Rows};
use crate::kernels::winograd_1d::{InputSpans, OutputSpans, Points, TILE};
use crate::packing::Packing;
use crate::planner::Planner;
use crate::simd::InstructionSet;
use crate::tasks::Kernel;
use crate::weights::Weights;

/// The columns that are transformed back at once.
const COLUMNS: usize = 64;
/// The tiles of a task, at least, unless the line is shorter: each task reads all the weights.
const FEWEST_TILES: usize = 48;

/// The side of an input tile, and the pieces, for a filter of `size` taps.
fn cut(size: usize) -> (usize, usize) {
    (size.min(TILE) + TILE - 1, size.div_ceil(TILE))
}

/// The weights, if this method is the faster.
pub fn weights(planner: &Planner, op: &Conv, inputs: &[Operand], output: &Operand) -> Option<Constant> {
    let ([down, across], shape) = (op.window, &output.layout.shape);
    let floats = inputs[0].dtype == DType::F32 && planner.gemm(DType::F32).words == Words::F32;
    let fits = down == Window::dense(1) && across.stride == 1 && across.dilation <= FEWEST_TILES && op.groups == 1;
    let constant = planner.whole_constant(&inputs[1]).filter(|_| floats && fits)?;
    let ((side, pieces), channels, filters) = (cut(across.size), inputs[0].layout.shape[3], shape[3]);
    // Multiply-adds for a tile. Transforming a value takes as long as about 12.
    let [direct, products] = [TILE * across.size, side * pieces].map(|taps| (taps * channels) as f64 * filters as f64);
    let gains = products + (12 * side * (channels + filters)) as f64 <= 0.85 * direct;
    // The transformed weights are larger, which must not matter beside the data.
    let is_long = shape[2] >= TILE * FEWEST_TILES.max(2 * pieces * across.dilation)
        && (shape[..3].iter().product::<usize>() * (channels + filters)) as f64 >= products;
    (gains && is_long && filters >= planner.set.lanes()).then_some(constant)
}

pub fn plan(
    planner: &mut Planner,
    weights: &Constant,
    op: &Conv,
    inputs: &[Operand],
    output: &Operand,
) -> Result<&'static str> {
    match cut(op.window[1].size).0 {
        5 => Winograd1d::<5>::plan(planner, weights, op, inputs, output),
        6 => Winograd1d::<6>::plan(planner, weights, op, inputs, output),
        _ => Winograd1d::<7>::plan(planner, weights, op, inputs, output),
    }
    .map(|()| "winograd 1x4")
}

struct Winograd1d<const SIDE: usize> {
    set: InstructionSet,
    gemm: &'static Gemm,
    input: Address,
    padding: Address,
    window: Window,
    lines: usize,
    /// Of the input and of the output.
    widths: [usize; 2],
    pixel_stride: usize,
    weights: Weights,
    epilogue: Epilogue,
    /// Its rows are spans.
    blocking: Blocking,
    /// The transformed input, `[point, tile, channel]`, and its first two strides.
    tiles: (Scratch<f32>, [usize; 2]),
    /// Where each piece of each tile is, at the first point.
    table: Scratch<*const f32>,
    /// `[point, tile, column]`, and its first stride.
    sums: (Scratch<f32>, usize),
    /// For an epilogue that is interpreted.
    pixels: Scratch<f32>,
    rest: Scratch<u8>,
}

impl<const SIDE: usize> Winograd1d<SIDE> {
    /// `[filters, taps, channels]` to `[filters, point, piece, channels]`.
    fn transformed(
        planner: &mut Planner,
        weights: &Constant,
        [filters, taps, channels]: [usize; 3],
    ) -> Result<Operand> {
        let pieces = cut(taps).1;
        let ty = TensorType::new(DType::F32, [filters, SIDE, pieces, channels])?;
        let constant = planner.store.derived(weights, ("winograd", taps), ty, move |source, bytes| {
            let factors: [_; SIDE] = std::array::from_fn(Points::<SIDE>::weight_factors);
            let (source, target) = (bytemuck::cast_slice::<_, f32>(source), bytemuck::cast_slice_mut::<_, f32>(bytes));
            for (filter, target) in source.chunks(taps * channels).zip(target.chunks_mut(SIDE * pieces * channels)) {
                for (index, sums) in target.chunks_mut(channels).enumerate() {
                    let piece = filter.chunks(channels).skip(index % pieces * TILE);
                    for (tap, factor) in piece.zip(factors[index / pieces]) {
                        sums.iter_mut().zip(tap).for_each(|(sum, weight)| *sum += weight * factor);
                    }
                }
            }
        });
        Ok(planner.constant_operand(constant))
    }

    fn plan(planner: &mut Planner, weights: &Constant, op: &Conv, inputs: &[Operand], output: &Operand) -> Result<()> {
        let (gemm, shape, result) = (planner.gemm(DType::F32), &inputs[0].layout.shape, &output.layout.shape);
        let (window, channels, filters) = (op.window[1], shape[3], result[3]);
        let (pieces, padded) = (cut(window.size).1, channels.next_multiple_of(16));
        let packing = Packing::new(gemm, filters, SIDE * pieces, channels);
        let weights = Self::transformed(planner, weights, [filters, window.size, channels])?;
        let most_tiles = (CACHE_BYTES / 2 / (4 * SIDE * (padded + COLUMNS))).max(FEWEST_TILES);
        let problem = Problem {
            matrices: result[0] * result[1],
            rows: result[2].div_ceil(TILE * window.dilation),
            depth: packing.taps * channels * window.dilation,
            row_words: TILE * window.dilation * (channels + filters / 2),
            columns: filters,
            width: packing.width,
            most_rows: (most_tiles / window.dilation).max(2 * pieces),
            most_panels: packing.panels(),
            row_cost: 8.0,
        };
        let (lines, blocking) = (problem.matrices, planner.blockings.choose(problem, planner.threads));
        let epilogue = Epilogue::new(planner, &op.epilogue, &inputs[2..], output, COLUMNS)?;
        let [count, transformed] = [0, pieces - 1].map(|more| (blocking.most_rows() + more) * window.dilation);
        // Points are an odd number of cache lines apart, so that they do not compete for the same sets.
        let (tiles_stride, sums_stride) = ((transformed * padded) | 16, (count * COLUMNS) | 16);
        let tiles = Scratch::first(SIDE * tiles_stride);
        let table = tiles.then(count * pieces);
        let sums = table.then(SIDE * sums_stride);
        let pixels = sums.then(count * TILE * COLUMNS);
        let arrangement = [Op::Reshape(vec![1, filters, SIDE, pieces, channels])];
        let kernel = Self {
            set: planner.set,
            gemm,
            input: planner.address(&inputs[0])?,
            padding: conv::padding(planner, 0, 4 * channels)?,
            window,
            lines,
            widths: [shape[2], result[2]],
            pixel_stride: inputs[0].layout.row_stride().unwrap_or(channels),
            weights: right::pack(planner, &weights, &arrangement, packing, false)?,
            blocking,
            tiles: (tiles, [tiles_stride, padded]),
            table,
            sums: (sums, sums_stride),
            pixels,
            rest: pixels.then(epilogue.scratch_bytes()),
            epilogue,
        };
        planner.push(kernel);
        Ok(())
    }

    unsafe fn transform_input(&self, frame: &Frame, line: usize, spans: Range<usize>, scratch: *mut u8) {
        let (Window { size, dilation, pad_before, .. }, (tiles, [point_stride, padded])) = (self.window, self.tiles);
        let (pieces, output) = (cut(size).1, Rows::new(tiles.within(scratch), padded));
        // SAFETY: the line is within the input, and the scratch has room for a task's tiles and their table.
        unsafe {
            self.set.run(&InputSpans::<SIDE> {
                line: Rows::new(frame.at(&self.input).cast(), self.pixel_stride).from(line * self.widths[0], 0),
                width: self.widths[0],
                padding: frame.at(&self.padding).cast(),
                first: (spans.start * TILE * dilation).wrapping_sub(pad_before),
                spans: spans.len() + pieces - 1,
                dilation,
                channels: self.weights.packing.depth,
                output,
                point_stride,
            });
            for tile in 0..spans.len() * dilation {
                for piece in 0..pieces {
                    *self.table.within(scratch).add(tile * pieces + piece) = output.row(tile + piece * dilation);
                }
            }
        }
    }

    unsafe fn multiply(&self, frame: &Frame, rows: usize, columns: Range<usize>, scratch: *mut u8) {
        let (packing, pieces, (sums, sums_stride)) = (&self.weights.packing, cut(self.window.size).1, self.sums);
        let right = |column: usize, point: usize| {
            let (offset, stride) = packing.panel(column);
            let panel = frame.at(&self.weights.address).cast::<f32>().wrapping_add(offset);
            Rows::new(panel, stride).from(point * pieces * packing.depth, 0)
        };
        for point in 0..SIDE {
            for column in columns.clone().step_by(packing.width) {
                let upcoming = if point + 1 < SIDE { right(column, point + 1) } else { right(column + COLUMNS, 0) };
                let table = self.table.within(scratch);
                let panel = Panel {
                    rows,
                    columns: packing.width.min(columns.end - column),
                    taps: pieces,
                    depth: packing.depth,
                    left: Left::Indirect { table, stride: pieces, offset: point * self.tiles.1[0] },
                    right: right(column, point),
                    output: sums.within(scratch).wrapping_add(point * sums_stride + column - columns.start),
                    output_stride: COLUMNS,
                    finish: Finish::NONE,
                    upcoming: upcoming.first,
                    destination: Rows::NONE,
                    left_is_cold: false,
                };
                // SAFETY: the tiles were just transformed, and the sums have room for as many.
                unsafe { self.gemm.run(&panel) };
            }
        }
    }

    /// `corner` and `size` are in pixels of all lines, and in columns.
    unsafe fn transform_output(&self, frame: &Frame, corner: [usize; 2], size: [usize; 2], scratch: *mut u8) {
        let (epilogue, [pixel, column]) = (&self.epilogue, corner);
        let output = match epilogue.direct() {
            Some(stride) => Rows::new(frame.at(&epilogue.output).cast(), stride).from(pixel, column),
            None => Rows::new(self.pixels.within(scratch), COLUMNS),
        };
        // SAFETY: these pixels and columns are this task's.
        unsafe {
            self.set.run(&OutputSpans::<SIDE> {
                sums: Rows::new(self.sums.0.within(scratch), COLUMNS),
                point_stride: self.sums.1,
                dilation: self.window.dilation,
                width: size[0],
                channels: size[1],
                output,
                finish: epilogue.finish(frame).from(pixel, column),
                destination: epilogue.destination(frame).from(pixel, column),
            });
            epilogue.complete(frame, output.first, corner, size, self.rest.within(scratch));
        }
    }
}

impl<const SIDE: usize> Kernel for Winograd1d<SIDE> {
    fn tasks(&self) -> usize {
        self.lines * self.blocking.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        self.rest.end()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()> {
        let (line, [spans, columns]) = (task / self.blocking.tasks(), self.blocking.task(task % self.blocking.tasks()));
        let [first, end] = [spans.start, spans.end].map(|span| self.widths[1].min(span * TILE * self.window.dilation));
        // SAFETY: the caller's promise.
        unsafe {
            self.transform_input(frame, line, spans.clone(), scratch);
            for column in columns.clone().step_by(COLUMNS) {
                let columns = column..columns.end.min(column + COLUMNS);
                self.multiply(frame, spans.len() * self.window.dilation, columns.clone(), scratch);
                self.transform_output(
                    frame,
                    [line * self.widths[1] + first, column],
                    [end - first, columns.len()],
                    scratch,
                );
            }
        }
        Ok(())
    }
}
