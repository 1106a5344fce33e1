//! Rounds rows of data to int8, with a scale for each short group, for the [products of bytes](super::bytes).

use crate::kernels::gemm::Rows;
use crate::simd::{Vector, Vectorized};

/// The most elements that share a scale. More would let one outlier blur too many others.
pub const LONGEST_GROUP: usize = 32;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Group {
    /// Four bytes in each.
    pub words: [f32; LONGEST_GROUP / 4],
    pub scale: f32,
    /// The sum of the bytes.
    pub sum: f32,
    /// An `i32`: that sum times minus the weights' middle code. A dot product that starts from it is one with centred
    /// codes.
    pub start: f32,
}

/// Writes `groups` groups of `length` elements for each of `rows` rows, which count as zeros after their `depth`. The
/// rows' groups are interleaved. A group with an infinity or a NaN gets a NaN as its scale.
pub struct Quantize {
    pub input: Rows,
    pub rows: usize,
    pub depth: usize,
    pub groups: usize,
    /// [`LONGEST_GROUP`], or half of it.
    pub length: usize,
    pub middle: i32,
    pub output: *mut Group,
}

impl Vectorized for Quantize {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { input, rows, depth, groups, length, output, .. } = *self;
        for row in 0..rows {
            for group in 0..groups {
                let (from, rest) = (input.row(row).wrapping_add(group * length), depth.saturating_sub(group * length));
                // SAFETY: the caller's promise; nothing is read past the depth. The first call has constant sizes.
                unsafe {
                    let to = output.add(group * rows + row);
                    if length == LONGEST_GROUP && rest >= LONGEST_GROUP {
                        self.group::<V>(from, LONGEST_GROUP, LONGEST_GROUP, to);
                    } else {
                        self.group::<V>(from, rest, length, to);
                    }
                }
            }
        }
    }
}

impl Quantize {
    /// `given` elements may be read.
    #[inline(always)]
    unsafe fn group<V: Vector>(&self, from: *const f32, given: usize, length: usize, to: *mut Group) {
        /// Keeps the reciprocal of the scale finite.
        const LEAST_RANGE: f32 = 1e-36;
        // SAFETY: the caller's promise, and `length` is a whole number of vectors that fits a group.
        unsafe {
            let mut range = V::splat(LEAST_RANGE);
            for vector in 0..length / V::LANES {
                let at = vector * V::LANES;
                range = V::load_up_to(from.wrapping_add(at), given.saturating_sub(at)).abs().at_least(range);
            }
            let range = range.greatest();
            let (factor, mut sums) = (V::splat(127.0 / range), V::splat(0.0));
            for vector in 0..length / V::LANES {
                let at = vector * V::LANES;
                let steps = (V::load_up_to(from.wrapping_add(at), given.saturating_sub(at)) * factor).round();
                steps.floats_to_ints().store_bytes((&raw mut (*to).words).cast::<u8>().add(at));
                sums = sums + steps;
            }
            let sum = sums.sum();
            (*to).scale = range * (1.0 / 127.0) + sum * 0.0;
            (*to).sum = sum;
            (*to).start = f32::from_bits((-self.middle * sum as i32) as u32);
        }
    }
}
