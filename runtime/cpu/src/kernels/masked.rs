//! Finds the last keys of attention that a mask hides, as an exported causal or padding mask does. They are skipped only
//! where their weights are sure to be 0 and their values finite, so the result is the same.

use std::cell::Cell;

use super::gemm::Rows;
use crate::simd::{Vector, Vectorized};

/// A key whose mask is above this is in plain view.
const IN_VIEW: f32 = -1000.0;

/// Whether the first row of a mask, which may be `Rows::NONE`, seems to hide the last of `keys`.
///
/// # Safety
/// The row has that many.
pub unsafe fn ends_hidden(mask: Rows, keys: usize) -> bool {
    // SAFETY: the caller's promise.
    mask.is_some() && keys > 0 && unsafe { *mask.first.add(keys - 1) } < IN_VIEW
}

/// Finds the mask below which a key gets a weight of 0 beside one that is in view. It is minus infinity or NaN unless
/// all operands are finite.
pub struct Floor {
    /// The queries, keys and values, each with its number of rows and their length.
    pub operands: [(Rows, usize, usize); 3],
    pub scale: f32,
    pub found: Cell<Option<f32>>,
}

impl Vectorized for Floor {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        /// Over twice the distance at which the exponential is 0.
        const UNDERFLOW: f32 = 200.0;
        let mut sizes = [0.0; 3];
        for (size, &(rows, count, length)) in sizes.iter_mut().zip(&self.operands) {
            // SAFETY: within the rows that the type documents.
            unsafe {
                let (mut top, mut nans) = (V::splat(0.0), V::splat(0.0));
                for row in 0..count {
                    for_each_vector!(V, length, |start, lanes| {
                        let size = V::load_up_to(rows.row(row).add(start), lanes).abs();
                        (top, nans) = (top.at_least(size), size.mul_add(V::splat(0.0), nans));
                    });
                }
                *size = top.greatest() + nans.sum();
            }
        }
        let score = sizes[0] * sizes[1] * self.operands[0].2 as f32 * self.scale.abs() + sizes[2] * 0.0;
        // Both keys have a score, and rounding its sum with the mask can double it.
        self.found.set(Some(IN_VIEW - UNDERFLOW - 4.0 * score));
    }
}

/// Raises `needed` to the number of `keys` that are left in a row of `mask` without the last ones below `floor`.
pub struct Trim<'a> {
    pub mask: *const f32,
    pub keys: usize,
    pub floor: f32,
    pub needed: &'a Cell<usize>,
}

impl Vectorized for Trim<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { mask, keys, floor, needed } = *self;
        let mut count = keys;
        // SAFETY: the row has `keys` floats.
        unsafe {
            let (hidden, shown, floors) = (V::splat(0.0), V::splat(1.0), V::splat(floor));
            while count >= V::LANES
                && V::load(mask.add(count - V::LANES)).if_less(floors, hidden, shown).nonzero_bits() == 0
            {
                count -= V::LANES;
            }
            while count > 0 && *mask.add(count - 1) < floor {
                count -= 1;
            }
            let has_one_in_view = count > 0 && *mask.add(count - 1) > IN_VIEW;
            needed.set(needed.get().max(if has_one_in_view { count } else { keys }));
        }
    }
}
