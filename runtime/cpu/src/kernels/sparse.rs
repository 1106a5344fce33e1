//! Matrix products that skip the zeros of the left operand, such as those that a ReLU leaves.
//!
//! A row is computed alone, against weights that stay in the first-level cache, so every multiply-add needs a load.
//! That costs a quarter more than the dense tile per product, and wins where a third of the data is zero. Products are
//! summed in the same order as there, so with finite weights the results are the same.

use super::gemm::{Left, Panel};
use crate::simd::{Vector, Vectorized, prefetch, prefetch_near};

/// The words of depth that one mask covers.
pub const MASK_BITS: usize = 64;

/// Writes a mask of the non-zero words among the first `depth`, at most [`MASK_BITS`], of each row.
pub struct Masks {
    pub left: Left,
    pub rows: usize,
    pub depth: usize,
    pub masks: *mut u64,
}

impl Vectorized for Masks {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { left, rows, depth, masks } = *self;
        // SAFETY: within the rows and masks that the type documents.
        unsafe {
            for row in 0..rows {
                let (from, mut mask) = (left.run(row, 0), 0);
                let later = left.run((row + 8).min(rows - 1), 0);
                for line in 0..MASK_BITS / 16 {
                    prefetch(later.wrapping_add(16 * line));
                }
                for_each_vector!(V, depth, |start, count| {
                    mask |= u64::from(V::load_up_to(from.add(start), count).nonzero_bits()) << start
                });
                *masks.add(row) = mask;
            }
        }
    }
}

/// A [`Panel`] of one tap and at most [`MASK_BITS`] of depth, with a mask for each row. It is exactly `VECTORS` wide,
/// and so spans packed panels, which are `panel_stride` floats apart. Its words are floats, or else `PAIRS` of `i16`.
pub struct SparsePanel<'a, const VECTORS: usize, const PAIRS: bool> {
    pub panel: &'a Panel,
    pub panel_stride: usize,
    pub masks: *const u64,
}

impl<const VECTORS: usize, const PAIRS: bool> Vectorized for SparsePanel<'_, VECTORS, PAIRS> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let (panel, panel_stride, masks) = (*self.panel, self.panel_stride, self.masks);
        let width = V::PANEL_VECTORS * V::LANES;
        let panels = VECTORS.div_ceil(V::PANEL_VECTORS);
        let lines_per_row = (MASK_BITS * width / 16).div_ceil(panel.rows);
        let mut ahead = panel.upcoming;
        // SAFETY: within the rows that `Panel` documents; a mask has no bit beyond the depth.
        unsafe {
            for row in 0..panel.rows {
                let later = panel.left.run((row + 2).min(panel.rows - 1), 0);
                for line in 0..MASK_BITS / 16 {
                    prefetch_near(later.wrapping_add(line * 16));
                }
                for line in 0..VECTORS * V::LANES / 16 {
                    prefetch_near(panel.finish.start.row(row + 2).wrapping_add(line * 16));
                    if panel.destination.is_some() {
                        prefetch(panel.destination.row(row + 4).wrapping_add(line * 16));
                    }
                    if panel.finish.residual.is_some() {
                        prefetch_near(panel.finish.residual.row(row + 4).wrapping_add(line * 16));
                    }
                }
                for _ in 0..lines_per_row {
                    for index in 0..panels {
                        prefetch(ahead.wrapping_add(index * panel_stride));
                    }
                    ahead = ahead.wrapping_add(16);
                }

                let mut sums = [V::splat(0.0); VECTORS];
                if panel.finish.start.is_some() {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = V::load(panel.finish.start.row(row).add(vector * V::LANES));
                    }
                }
                let (left, mut mask) = (panel.left.run(row, 0), *masks.add(row));
                while mask != 0 {
                    let word = mask.trailing_zeros() as usize;
                    mask &= mask - 1;
                    let (value, right) = (V::splat(*left.add(word)), panel.right.first.add(word * width));
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        let offset = vector / V::PANEL_VECTORS * panel_stride + vector % V::PANEL_VECTORS * V::LANES;
                        let weights = V::load(right.add(offset));
                        *sum =
                            if PAIRS { sum.add_ints(value.dot_pairs(weights)) } else { value.mul_add(weights, *sum) };
                    }
                }
                if panel.finish.residual.is_some() {
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = *sum + V::load(panel.finish.residual.row(row).add(vector * V::LANES));
                    }
                }
                if let Some((low, high)) = panel.finish.clamp {
                    for sum in &mut sums {
                        *sum = sum.clamp(V::splat(low), V::splat(high));
                    }
                }
                for (vector, sum) in sums.iter().enumerate() {
                    sum.store(panel.output.add(row * panel.output_stride + vector * V::LANES));
                }
            }
        }
    }
}
