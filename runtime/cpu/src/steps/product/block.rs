//! One task of a product: its panels, multiplied densely or with zeros skipped.

use std::ops::Range;

use super::{DEPTH_BLOCK, Product};
use crate::kernels::dots::Words;
use crate::kernels::few_rows::{Panels, Widen};
use crate::kernels::gemm::{Finish, Left, Panel, Rows};
use crate::kernels::sparse::{MASK_BITS, Masks, SparsePanel};

/// The operands of one task. All but `weights` start at its first row and column.
pub(super) struct Block<'a> {
    pub product: &'a Product,
    pub rows: usize,
    pub columns: Range<usize>,
    pub left: Left,
    pub weights: *const f32,
    pub finish: Finish,
    /// Holds the sums between the parts of the depth.
    pub sums: Rows,
    pub output: Rows,
    /// Where the results end up, if they are words.
    pub destination: Rows,
    pub left_is_cold: bool,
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
        let Product { packing, taps: all, .. } = self.product;
        let first = (taps.start, words.start) == (all.start, 0);
        let last = (taps.end, words.end) == (all.end, packing.depth_words());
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
            left_is_cold: offset == 0 && self.left_is_cold,
        }
    }

    /// With few rows, computes all the whole panels at once, and leaves this block the columns after those.
    pub(super) unsafe fn take_if_few_rows(&mut self, trip: usize) {
        let Product { gemm, packing, taps, .. } = self.product;
        let kernels = if packing.narrow { &gemm.few_rows_narrow } else { &gemm.few_rows };
        let Some(multiply) = kernels.get(self.rows - 1).filter(|_| self.columns.len() >= 2 * packing.width) else {
            return;
        };
        let panels = Panels {
            count: self.columns.len() / packing.width,
            taps: taps.len(),
            depth: packing.depth_words(),
            left: self.left.from(0, taps.start, 0),
            right: self.right(self.columns.start, taps.start, 0),
            panel_stride: packing.panel(packing.width).0,
            output: self.output,
            finish: self.finish,
            // Each trip of a loop starts with the weights that the one before left in the cache.
            backwards: trip % 2 == 1,
        };
        // SAFETY: the panels are within the task.
        unsafe { multiply(&panels) };
        let done = panels.count * packing.width;
        (self.columns.start, self.finish) = (self.columns.start + done, self.finish.from(0, done));
        for rows in [&mut self.sums, &mut self.output, &mut self.destination] {
            *rows = rows.from(0, done);
        }
    }

    /// Adds one part of the depth to the sums.
    pub(super) unsafe fn accumulate(&self, taps: Range<usize>, words: Range<usize>, scratch: *mut u8) {
        let Product { set, gemm, packing, masks, widened, .. } = self.product;
        // SAFETY: every panel is within the task. The scratch memory has a mask for each row of each 64 words of this
        // part, and room for this part of a narrow panel, which has one tap.
        unsafe {
            let skipped = self.accumulate_sparse(&taps, &words, masks.within(scratch));
            for column in (self.columns.start + skipped..self.columns.end).step_by(packing.width) {
                let columns = column..self.columns.end.min(column + packing.width);
                let mut panel = self.panel(columns, taps.clone(), words.clone());
                if packing.narrow {
                    let (output, stride) = (widened.within(scratch), 2 * panel.right.stride);
                    set.run(&Widen { input: panel.right.first.cast(), words: words.len() * stride, output });
                    panel.right = Rows::new(output, stride);
                }
                gemm.run(&panel);
            }
        }
    }

    /// If enough of this part of the left operand is zero, multiplies it with the leading columns, and counts those.
    unsafe fn accumulate_sparse(&self, taps: &Range<usize>, words: &Range<usize>, masks: *mut u64) -> usize {
        const SAMPLES: usize = 4;
        let Product { set, packing, operands, .. } = self.product;
        let narrowest = if packing.width == 64 { 64 } else { 8 * packing.lanes };
        let mut columns = self.columns.len() / narrowest * narrowest;
        // Half a panel more is too narrow alone, but can join the last one.
        let (half, whole) = (4 * packing.lanes, 8 * packing.lanes);
        if narrowest == whole && columns > 0 && self.columns.len() - columns >= half && packing.words == Words::F32 {
            columns += half;
        }
        let pieces = || {
            let starts = taps.clone().flat_map(|tap| words.clone().step_by(MASK_BITS).map(move |word| (tap, word)));
            starts.map(|(tap, word)| (tap, word..words.end.min(word + MASK_BITS))).enumerate()
        };
        let fits = taps.len() * words.len().div_ceil(MASK_BITS) <= DEPTH_BLOCK / MASK_BITS;
        // Pairs take two instructions to multiply, which hide the load that skipping adds.
        let pairs = packing.words == Words::I16;
        let too_small = columns == 0 || self.rows < 2 * SAMPLES || words.len() < if pairs { 32 } else { 48 };
        if too_small || !fits || !operands.weights.may_skip_zeros() {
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
            // The share of non-zeros at which skipping was measured to break even, less a margin.
            let percent = if columns >= 8 * packing.lanes { 65 } else { 55 } + if pairs { 20 } else { 0 };
            if nonzero * 100 >= SAMPLES * taps.len() * words.len() * percent {
                return 0;
            }
            for (index, (tap, words)) in pieces() {
                let left = self.left.from(0, tap, words.start);
                set.run(&Masks { left, rows: self.rows, depth: words.len(), masks: masks.add(index * self.rows) });
            }
            let (end, panel_stride) = (self.columns.start + columns, packing.panel(packing.width).0);
            let mut column = self.columns.start;
            while column < end {
                let joins = narrowest == whole && end - column == whole + half;
                let columns = column..if joins { end } else { end.min(column + whole) };
                column = columns.end;
                let next_columns = self.panel(columns.clone(), taps.clone(), words.clone()).upcoming;
                for (index, (tap, piece)) in pieces() {
                    let mut panel = self.panel(columns.clone(), tap..tap + 1, piece.clone());
                    let last = (tap + 1, piece.end) == (taps.end, words.end);
                    panel.upcoming = if last { next_columns } else { panel.right.row(piece.len()) };
                    let (panel, masks) = (&panel, masks.add(index * self.rows).cast_const());
                    match (columns.len() == 8 * packing.lanes, pairs) {
                        _ if joins => set.run(&SparsePanel::<12, false> { panel, panel_stride, masks }),
                        (true, false) => set.run(&SparsePanel::<8, false> { panel, panel_stride, masks }),
                        (false, false) => set.run(&SparsePanel::<4, false> { panel, panel_stride, masks }),
                        (true, true) => set.run(&SparsePanel::<8, true> { panel, panel_stride, masks }),
                        (false, true) => set.run(&SparsePanel::<4, true> { panel, panel_stride, masks }),
                    }
                }
            }
        }
        columns
    }
}
