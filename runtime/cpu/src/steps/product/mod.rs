//! The blocked matrix product behind `MatMul` and direct convolution.

mod block;
mod windows;

use std::ops::Range;

use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{Expr, Result, shape};

use self::block::Block;
pub use self::windows::Windows;
use super::epilogue::Epilogue;
use crate::blocking::{Blocking, CACHE_BYTES, Problem};
use crate::frame::{Address, Frame, Scratch};
use crate::kernels::gemm::{Gemm, Left, Rows};
use crate::kernels::sparse::MASK_BITS;
use crate::packing::Packing;
use crate::planner::Planner;
use crate::simd::InstructionSet;
use crate::tasks::{Banded, Kernel, part};
use crate::weights::Weights;

/// The most words of depth that are summed before moving to the next panel.
const DEPTH_BLOCK: usize = 512;

/// Where the rows of the left operand are. Strides are in words.
pub enum LeftRows {
    /// The rows of one matrix are `stride` apart, and matrices are strided over the batch.
    Matrices { stride: usize, batch: Vec<usize> },
    /// A row is the pixels under one position of a window.
    Windows(Windows),
}

/// A batch of products, each of them in groups that take their own part of the depth and columns.
pub struct Operands {
    pub left: Address,
    pub source: LeftRows,
    pub batch: Vec<usize>,
    pub rows: usize,
    pub groups: usize,
    pub weights: Weights,
    /// The strides of the packed matrices over the batch.
    pub weights_batch: Vec<usize>,
}

pub struct Product {
    set: InstructionSet,
    gemm: &'static Gemm,
    operands: Operands,
    packing: Packing,
    /// Those that are not in the padding for every row.
    taps: Range<usize>,
    blocking: Blocking,
    epilogue: Epilogue,
    /// The pixels in a row of a convolution's output.
    image_width: usize,
    sums_stride: usize,
    /// Whether the left operand, and the output, are too large to be in the cache, and so are prefetched.
    streams: [bool; 2],
    table: Scratch<*const f32>,
    sums: Scratch<f32>,
    masks: Scratch<u64>,
    /// A part of a narrow panel.
    widened: Scratch<f32>,
    rest: Scratch<u8>,
}

impl Product {
    pub fn new(
        planner: &mut Planner,
        gemm: &'static Gemm,
        operands: Operands,
        epilogue: &Expr,
        extra: &[Operand],
        output: &Operand,
    ) -> Result<Self> {
        let packing = operands.weights.packing;
        let depth = packing.taps * packing.depth_words();
        // While the weights stay in cache, short blocks keep the rows there too. Larger weights are read from memory
        // once for each block of rows. A lone thread gains more from the fewer panels of tall blocks.
        let is_shared = planner.threads > 1;
        let most_rows = if is_shared && depth * packing.columns * 4 <= CACHE_BYTES { 96 } else { 256 };
        let most_rows = most_rows.min((CACHE_BYTES / 8 / packing.taps).max(6));
        let problem = Problem {
            matrices: operands.batch.iter().product::<usize>() * operands.groups,
            rows: operands.rows,
            depth,
            row_words: packing.depth_words(),
            columns: packing.columns,
            width: packing.width,
            most_rows,
            most_panels: (CACHE_BYTES / 4 / operands.rows.min(most_rows) / 128 * 128).clamp(128, 8192) / packing.width,
            row_cost: 2.0,
        };
        let blocking = planner.blockings.choose(problem, planner.threads);
        // An odd number of cache lines, so that rows do not compete for the same sets.
        let sums_stride = blocking.most_columns().next_multiple_of(16) | 16;
        let epilogue = Epilogue::new(planner, epilogue, extra, output, sums_stride)?;
        let words = [packing.depth_words() * operands.groups * operands.rows, output.layout.count()];
        // Stores wait for their lines only if those are in another core's cache, or far beyond this one's.
        let largest_output = if is_shared { CACHE_BYTES / 3 } else { 4 * CACHE_BYTES };
        let streams = [words[0] * 4 > CACHE_BYTES / 3 && packing.depth_words() >= 32, words[1] * 4 > largest_output];
        let rows = blocking.most_rows();
        let table = Scratch::first(rows * packing.taps);
        let sums = table.then(rows * sums_stride);
        let masks = sums.then(rows * DEPTH_BLOCK / MASK_BITS);
        let widened = masks.then(if packing.narrow { DEPTH_BLOCK * packing.width } else { 0 });
        let taps = match &operands.source {
            // With a shift, the padding is not zero.
            LeftRows::Windows(windows) if packing.shift == 0 => windows.taps_on_data(),
            _ => 0..packing.taps,
        };
        let rest = widened.then(epilogue.scratch_bytes());
        Ok(Self {
            set: planner.set,
            gemm,
            operands,
            packing,
            taps,
            blocking,
            epilogue,
            image_width: output.layout.shape[output.layout.shape.len() - 2],
            sums_stride,
            streams,
            table,
            sums,
            masks,
            widened,
            rest,
        })
    }

    /// # Safety
    /// As for [`Kernel::run`]; the block is no larger than a task.
    unsafe fn block(&self, frame: &Frame, matrix: usize, [rows, columns]: [Range<usize>; 2], scratch: *mut u8) {
        let Self { operands, packing, epilogue, .. } = self;
        let (index, group) = (matrix / operands.groups, matrix % operands.groups);
        let (words, data) = (packing.depth_words(), frame.at(&operands.left).cast_const().cast::<f32>());
        let left = match &operands.source {
            LeftRows::Matrices { stride, batch } => {
                Left::Strided(Rows::new(data.wrapping_add(shape::offset_of(index, &operands.batch, batch)), *stride))
                    .from(rows.start, 0, group * words)
            }
            LeftRows::Windows(windows) => {
                let table = self.table.within(scratch);
                // SAFETY: the table has room for every tap of a task's rows.
                unsafe { windows.locate(data, frame.at(&windows.padding).cast(), rows.clone(), table) };
                Left::Indirect { table, stride: packing.taps, offset: group * words }
            }
        };
        let packed = shape::offset_of(index, &operands.batch, &operands.weights_batch) + group;
        let weights = frame.at(&operands.weights.address).cast::<f32>().wrapping_add(packed * packing.matrix_words());
        let corner = [index * operands.rows + rows.start, group * packing.columns + columns.start];
        let mut finish = epilogue.finish(frame).from(corner[0], corner[1]);
        if packing.shift != 0 {
            finish.start = Rows::new(weights.wrapping_add(packing.corrections() + columns.start), 0);
        }
        let sums = Rows::new(self.sums.within(scratch), self.sums_stride);
        let output = match epilogue.direct() {
            Some(stride) => Rows::new(frame.at(&epilogue.output).cast(), stride).from(corner[0], corner[1]),
            None => sums,
        };
        let mut block = Block {
            product: self,
            rows: rows.len(),
            columns: columns.clone(),
            left,
            weights,
            finish,
            sums,
            output,
            destination: epilogue.destination(frame).from(corner[0], corner[1]),
            left_is_cold: self.streams[0] && !frame.has_moved(&operands.left),
        };

        // Depth is cut between taps, and within them where they are long.
        // Narrow panels are read so often that they must stay in the first-level cache.
        let deepest = if packing.width < 64 { DEPTH_BLOCK / 2 } else { DEPTH_BLOCK };
        let (pieces, taps_at_once) = (words.div_ceil(deepest), (deepest / words).max(1));
        let length = words.div_ceil(pieces).next_multiple_of(MASK_BITS);
        // SAFETY: the caller's promise.
        unsafe {
            block.take_if_few_rows(frame.trip);
            for tap in self.taps.clone().step_by(taps_at_once).take_while(|_| !block.columns.is_empty()) {
                for word in (0..words).step_by(length) {
                    let (taps, words) = (tap..self.taps.end.min(tap + taps_at_once), word..words.min(word + length));
                    block.accumulate(taps, words, scratch);
                }
            }
            let first = packed * packing.columns + columns.start;
            for outlier in operands.weights.outliers(first..first + columns.len()) {
                let (sums, weight) = (output.from(0, outlier.column - first), i32::from(outlier.weight));
                for row in 0..rows.len() {
                    let byte = *left.run(row, outlier.tap).cast::<u8>().add(outlier.element);
                    let sum = sums.row(row).cast::<i32>().cast_mut();
                    *sum = (*sum).wrapping_add(i32::from(byte) * weight);
                }
            }
            epilogue.complete(frame, sums.first, corner, [rows.len(), columns.len()], self.rest.within(scratch));
        }
    }
}

impl Kernel for Product {
    fn banded(&self) -> Option<&dyn Banded> {
        Some(self)
    }

    fn tasks(&self) -> usize {
        self.operands.batch.iter().product::<usize>() * self.operands.groups * self.blocking.tasks()
    }

    fn scratch_bytes(&self) -> usize {
        self.rest.end()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()> {
        // Groups vary fastest, as they share cache lines.
        let (group, task) = (task % self.operands.groups, task / self.operands.groups);
        let (index, task) = (task / self.blocking.tasks(), task % self.blocking.tasks());
        // SAFETY: the caller's promise.
        unsafe { self.block(frame, index * self.operands.groups + group, self.blocking.task(task), scratch) };
        Ok(())
    }
}

impl Banded for Product {
    unsafe fn run_rows(&self, frame: &Frame, rows: Range<usize>, scratch: *mut u8) {
        let (first, pixels) = (rows.start * self.image_width, rows.len() * self.image_width);
        let (blocks, step) = (pixels.div_ceil(self.blocking.most_rows()), self.blocking.most_columns());
        for (block, group) in (0..blocks).flat_map(|block| (0..self.operands.groups).map(move |group| (block, group))) {
            let rows = part(pixels, blocks, block);
            for column in (0..self.packing.columns).step_by(step) {
                let block = [first + rows.start..first + rows.end, column..self.packing.columns.min(column + step)];
                // SAFETY: the caller's promise.
                unsafe { self.block(frame, group, block, scratch) };
            }
        }
    }
}
