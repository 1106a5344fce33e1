//! The blocked matrix product behind `MatMul` and direct convolution.

use std::ops::Range;

use megenginelite_graph::op::Window;
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{Expr, Result, shape};

use super::blocking::{Blocking, CACHE_BYTES, Problem};
use super::chain::Banded;
use super::epilogue::Epilogue;
use super::{Kernel, part};
use crate::frame::{Address, Frame, Scratch};
use crate::kernels::gemm::{Finish, Gemm, Left, Panel, Rows};
use crate::kernels::sparse::{MASK_BITS, Masks, SparsePanel};
use crate::packing::Packing;
use crate::planner::Planner;
use crate::simd::InstructionSet;
use crate::weights::Weights;

/// The most words of depth that are summed before moving to the next panel.
const DEPTH_BLOCK: usize = 512;

/// Where the rows of the left operand are. Strides are in words.
pub enum Source {
    /// The rows of one matrix are `stride` apart, and matrices are strided over the batch.
    Matrices { stride: usize, batch: Vec<usize> },
    /// A row is the pixels under one position of a window.
    Windows(Windows),
}

pub struct Windows {
    pub window: [Window; 2],
    pub input: [usize; 2],
    pub output: [usize; 2],
    /// Of images, rows and pixels.
    pub strides: [usize; 3],
    /// Stands in for a pixel of the padding.
    pub padding: Address,
}

/// A batch of products, each of them in groups that take their own part of the depth and columns.
pub struct Operands {
    pub left: Address,
    pub source: Source,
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
        // once for each block of rows.
        let most_rows =
            if depth * packing.columns * 4 <= CACHE_BYTES { crate::knob(18, 96) } else { crate::knob(19, 256) };
        let most_rows = most_rows.min((CACHE_BYTES / 8 / packing.taps).max(6));
        let blocking = Problem {
            matrices: operands.batch.iter().product::<usize>() * operands.groups,
            rows: operands.rows,
            depth,
            columns: packing.columns,
            width: packing.width,
            most_rows,
            most_panels: (crate::knob(20, 384) * 256 / operands.rows.min(most_rows) / 128 * 128).clamp(128, 8192)
                / packing.width,
            row_cost: 2.0,
        }
        .block(planner.threads);
        // An odd number of cache lines, so that rows do not compete for the same sets.
        let sums_stride = blocking.most_columns().next_multiple_of(16) | 16;
        let epilogue = Epilogue::new(planner, epilogue, extra, output, sums_stride)?;
        let words = [packing.depth_words() * operands.groups * operands.rows, output.layout.count()];
        let streams = words.map(|words| words * 4 > crate::knob(9, 128) * 1024);
        let streams = [streams[0] && packing.depth_words() >= 32, streams[1]];
        let rows = blocking.most_rows();
        let table = Scratch::first(rows * packing.taps);
        let sums = table.then(rows * sums_stride);
        let masks = sums.then(rows * DEPTH_BLOCK / MASK_BITS);
        let rest = masks.then(epilogue.scratch_bytes());
        Ok(Self {
            set: planner.set,
            gemm,
            operands,
            packing,
            blocking,
            epilogue,
            image_width: output.layout.shape[output.layout.shape.len() - 2],
            sums_stride,
            streams,
            table,
            sums,
            masks,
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
            Source::Matrices { stride, batch } => {
                Left::Strided(Rows::new(data.wrapping_add(shape::offset_of(index, &operands.batch, batch)), *stride))
                    .from(rows.start, 0, group * words)
            }
            Source::Windows(windows) => {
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
        let block = Block {
            product: self,
            rows: rows.len(),
            columns: columns.clone(),
            left,
            weights,
            finish,
            sums,
            output,
            destination: epilogue.destination(frame).from(corner[0], corner[1]),
        };

        // Depth is cut between taps, and within them where they are long.
        let (pieces, taps_at_once) =
            (words.div_ceil(crate::knob(21, DEPTH_BLOCK)), (crate::knob(21, DEPTH_BLOCK) / words).max(1));
        let length = words.div_ceil(pieces).next_multiple_of(MASK_BITS);
        // SAFETY: the caller's promise.
        unsafe {
            for tap in (0..packing.taps).step_by(taps_at_once) {
                for word in (0..words).step_by(length) {
                    let (taps, words) = (tap..packing.taps.min(tap + taps_at_once), word..words.min(word + length));
                    block.accumulate(taps, words, self.masks.within(scratch));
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

impl Windows {
    /// Writes the address of each tap of each of the output's `pixels`.
    unsafe fn locate(&self, data: *const f32, padding: *const f32, pixels: Range<usize>, mut table: *mut *const f32) {
        let Self { window: [vertical, horizontal], input: [height, width], output, strides, .. } = *self;
        let taps = vertical.size * horizontal.size;
        let mut pixel = pixels.start;
        while pixel < pixels.end {
            let (image, y, first) = (pixel / output[1] / output[0], pixel / output[1] % output[0], pixel % output[1]);
            let count = (output[1] - first).min(pixels.end - pixel);
            for down in 0..vertical.size {
                let row =
                    vertical.source(y, down, height).map(|y| data.wrapping_add(image * strides[0] + y * strides[1]));
                for across in 0..horizontal.size {
                    for index in 0..count {
                        let source = row.zip(horizontal.source(first + index, across, width));
                        let address = source.map_or(padding, |(row, x)| row.wrapping_add(x * strides[2]));
                        // SAFETY: the caller's table has an entry for each tap of each pixel.
                        unsafe { *table.add(index * taps + down * horizontal.size + across) = address };
                    }
                }
            }
            (pixel, table) = (pixel + count, table.wrapping_add(count * taps));
        }
    }
}

/// The operands of one task. All but `weights` start at its first row and column.
struct Block<'a> {
    product: &'a Product,
    rows: usize,
    columns: Range<usize>,
    left: Left,
    weights: *const f32,
    finish: Finish,
    /// Holds the sums between the parts of the depth.
    sums: Rows,
    output: Rows,
    /// Where the results end up, if they are words.
    destination: Rows,
}

impl Block<'_> {
    /// The packed weights of `column` from this point of the depth on.
    fn right(&self, column: usize, tap: usize, word: usize) -> Rows {
        let packing = &self.product.packing;
        let (offset, stride) = packing.panel(column);
        Rows::new(self.weights.wrapping_add(offset), stride).from(tap * packing.depth_words() + word, 0)
    }

    /// One part of the depth for some columns, which take up the sums so far and, at the end, are finished.
    fn panel(&self, columns: Range<usize>, taps: Range<usize>, words: Range<usize>) -> Panel {
        let packing = &self.product.packing;
        let (first, last) =
            (taps.start + words.start == 0, (taps.end, words.end) == (packing.taps, packing.depth_words()));
        let start = if first { self.finish.start } else { self.sums };
        let (finish, output) = if last { (self.finish, self.output) } else { (Finish::NONE, self.sums) };
        let offset = columns.start - self.columns.start;
        let upcoming = match (columns.end < self.columns.end, last) {
            (true, _) => self.right(columns.end, taps.start, words.start).first,
            (false, false) => self.right(self.columns.start, taps.end - 1, words.end).first,
            // Whatever is packed next is most likely needed next.
            (false, true) => self.weights.wrapping_add(packing.panel(columns.end.next_multiple_of(packing.lanes)).0),
        };
        Panel {
            rows: self.rows,
            columns: columns.len(),
            taps: taps.len(),
            depth: words.len(),
            left: self.left.from(0, taps.start, words.start),
            right: self.right(columns.start, taps.start, words.start),
            output: output.from(0, offset).first.cast_mut(),
            output_stride: output.stride,
            finish: Finish { start, ..finish }.from(0, offset),
            upcoming,
            destination: if last && self.product.streams[1] { self.destination.from(0, offset) } else { Rows::NONE },
            left_is_cold: offset == 0 && self.product.streams[0],
        }
    }

    unsafe fn accumulate(&self, taps: Range<usize>, words: Range<usize>, masks: *mut u64) {
        let Product { gemm, packing, .. } = self.product;
        // SAFETY: every panel is within the task.
        unsafe {
            let skipped = self.accumulate_sparse(&taps, &words, masks);
            for column in (self.columns.start + skipped..self.columns.end).step_by(packing.width) {
                let columns = column..self.columns.end.min(column + packing.width);
                gemm.run(&self.panel(columns, taps.clone(), words.clone()));
            }
        }
    }

    /// If enough of this part of the left operand is zero, multiplies it with the leading columns, and counts those.
    unsafe fn accumulate_sparse(&self, taps: &Range<usize>, words: &Range<usize>, masks: *mut u64) -> usize {
        const SAMPLES: usize = 4;
        let Product { set, packing, operands, .. } = self.product;
        let narrowest = if packing.width == 64 { 64 } else { 8 * packing.lanes };
        let columns = self.columns.len() / narrowest * narrowest;
        let pieces = || {
            let starts = taps.clone().flat_map(|tap| words.clone().step_by(MASK_BITS).map(move |word| (tap, word)));
            starts.map(|(tap, word)| (tap, word..words.end.min(word + MASK_BITS))).enumerate()
        };
        let fits = taps.len() * words.len().div_ceil(MASK_BITS) <= DEPTH_BLOCK / MASK_BITS;
        if columns == 0 || self.rows < 2 * SAMPLES || words.len() < 48 || !fits || !operands.weights.may_skip_zeros() {
            return 0;
        }
        // SAFETY: there is a mask for each row of each piece, and every panel is within the task.
        unsafe {
            let mut nonzero = 0;
            for (_, (tap, words)) in pieces() {
                for sample in 0..SAMPLES {
                    let left = self.left.from((2 * sample + 1) * self.rows / (2 * SAMPLES), tap, words.start);
                    set.run(&Masks { left, rows: 1, depth: words.len(), masks });
                    nonzero += (*masks).count_ones() as usize;
                }
            }
            let percent = if columns >= 8 * packing.lanes { crate::knob(0, 62) } else { crate::knob(1, 52) };
            if nonzero * 100 >= SAMPLES * taps.len() * words.len() * percent {
                return 0;
            }
            for (index, (tap, words)) in pieces() {
                let left = self.left.from(0, tap, words.start);
                set.run(&Masks { left, rows: self.rows, depth: words.len(), masks: masks.add(index * self.rows) });
            }
            let (end, panel_stride) = (self.columns.start + columns, packing.panel(packing.width).0);
            for column in (self.columns.start..end).step_by(crate::knob(22, 8) * packing.lanes) {
                let columns = column..end.min(column + crate::knob(22, 8) * packing.lanes);
                let next_columns = self.panel(columns.clone(), taps.clone(), words.clone()).upcoming;
                for (index, (tap, piece)) in pieces() {
                    let mut panel = self.panel(columns.clone(), tap..tap + 1, piece.clone());
                    let last = (tap + 1, piece.end) == (taps.end, words.end);
                    panel.upcoming = if last { next_columns } else { panel.right.row(piece.len()) };
                    let (panel, masks) = (&panel, masks.add(index * self.rows).cast_const());
                    if columns.len() == 8 * packing.lanes {
                        set.run(&SparsePanel::<8> { panel, panel_stride, masks });
                    } else {
                        set.run(&SparsePanel::<4> { panel, panel_stride, masks });
                    }
                }
            }
        }
        columns
    }
}
