//! Products with weights that are packed as [`Strips`], and decoded in registers.

pub mod bytes;
pub mod floats;
pub mod quantize;

use megenginelite_graph::DType;

use super::gemm::{Finish, Rows};
use crate::simd::Vector;
use crate::strips::Strips;

/// Some neighbouring columns of a product, from the start of a strip on, for the rows of one register tile.
///
/// `output` and the operands of `finish` have that many rows of `columns` floats.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub strips: &'a Strips,
    /// The first strip.
    pub weights: *const u8,
    pub columns: usize,
    pub output: Rows,
    pub finish: Finish,
    /// How many bytes ahead weights are prefetched.
    pub ahead: usize,
}

impl Tile<'_> {
    /// How often a kernel must take `STRIPS` strips.
    #[inline(always)]
    fn passes<V: Vector, const STRIPS: usize>(&self) -> usize {
        self.columns.div_ceil(V::LANES * STRIPS)
    }

    /// The first columns of the strips of one pass, and their weights. They lie far apart, so that each goes on where
    /// it ended in the pass before: memory gives a core the most from a few long streams. A stream with no strip left
    /// takes the last one again.
    #[inline(always)]
    fn streams<V: Vector, const STRIPS: usize>(&self, pass: usize) -> ([usize; STRIPS], [*const u8; STRIPS]) {
        let (mut columns, mut weights) = ([0; STRIPS], [self.weights; STRIPS]);
        for stream in 0..STRIPS {
            let strip = (stream * self.passes::<V, STRIPS>() + pass).min((self.columns - 1) / V::LANES);
            columns[stream] = strip * V::LANES;
            weights[stream] = self.weights.wrapping_add(strip * self.strips.strip_bytes());
        }
        (columns, weights)
    }

    /// Finishes and stores the sums of the strips that start at `columns`.
    #[inline(always)]
    unsafe fn store<V: Vector, const ROWS: usize, const STRIPS: usize>(
        &self,
        columns: [usize; STRIPS],
        sums: [[V; STRIPS]; ROWS],
    ) {
        for (row, sums) in sums.iter().enumerate() {
            for stream in 0..STRIPS {
                let (mut sum, column) = (sums[stream], columns[stream]);
                // SAFETY: the caller promises the rows, and only lanes before the last column are touched.
                unsafe {
                    for addend in [self.finish.start, self.finish.residual] {
                        if addend.is_some() {
                            sum = sum + V::load_up_to(addend.row(row).add(column), self.columns - column);
                        }
                    }
                    if let Some((low, high)) = self.finish.clamp {
                        sum = sum.clamp(sum.constant(low), sum.constant(high));
                    }
                    sum.store_up_to(self.output.row(row).add(column).cast_mut(), self.columns - column);
                }
            }
        }
    }
}

/// A vector of u8 or of floats, as f32.
#[inline(always)]
unsafe fn load_numbers<V: Vector>(dtype: DType, from: *const u8) -> V {
    // SAFETY: the caller's promise.
    unsafe {
        match dtype {
            DType::F32 => V::load(from.cast()),
            DType::F16 => V::load_f16(from.cast()),
            DType::BF16 => V::load_bf16(from.cast()),
            _ => V::load_bytes(from, false).ints_to_floats(),
        }
    }
}
