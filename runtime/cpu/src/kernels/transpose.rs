//! Transposition of 32-bit words, which also packs weights and shuffles channels.

use super::gemm::Rows;
use crate::simd::{MAX_LANES, Vector, Vectorized};

/// Writes the `rows` by `columns` matrix `input` as `columns` rows of `output`.
pub struct Transpose {
    pub input: Rows,
    pub rows: usize,
    pub columns: usize,
    pub output: *mut f32,
    pub output_stride: usize,
}

/// Interleaves the first `count` vectors, a power of two, so that they hold lane 0 of each, then lane 1 of each...
#[inline(always)]
fn interleave<V: Vector>(vectors: &mut [V; MAX_LANES], count: usize) {
    for _ in 0..count.ilog2() {
        let before = *vectors;
        for index in 0..count / 2 {
            (vectors[2 * index], vectors[2 * index + 1]) = before[index].zip(before[index + count / 2]);
        }
    }
}

impl Transpose {
    /// Interleaves the three planes of an image as if there were four, and lets each pixel overwrite the spare word
    /// of the one before.
    #[inline(always)]
    unsafe fn triples<V: Vector>(&self) {
        let overlapped = (self.columns - 1) / V::LANES * V::LANES;
        // SAFETY: within the two matrices; the last pixel is not among the overlapped.
        unsafe {
            for column in (0..overlapped).step_by(V::LANES) {
                let mut vectors = [V::load(self.input.first.add(column)); MAX_LANES];
                (vectors[1], vectors[2]) =
                    (V::load(self.input.row(1).add(column)), V::load(self.input.row(2).add(column)));
                interleave(&mut vectors, 4);
                for (index, vector) in vectors[..4].iter().enumerate() {
                    for (pixel, words) in vector.lanes()[..V::LANES].as_chunks::<4>().0.iter().enumerate() {
                        *self.output.add(3 * (column + index * V::LANES / 4 + pixel)).cast() = *words;
                    }
                }
            }
            for at in 3 * overlapped..3 * self.columns {
                *self.output.add(at) = *self.input.row(at % 3).add(at / 3);
            }
        }
    }

    #[inline(always)]
    unsafe fn square<V: Vector>(&self, row: usize, rows: usize, column: usize, columns: usize) {
        // SAFETY: the caller keeps the square within the matrix.
        unsafe {
            let mut vectors = [V::splat(0.0); MAX_LANES];
            for (index, vector) in vectors[..V::LANES].iter_mut().enumerate() {
                if index < rows {
                    *vector = V::load_up_to(self.input.row(row + index).add(column), columns);
                }
            }
            interleave(&mut vectors, V::LANES);
            for (index, vector) in vectors[..V::LANES].iter().enumerate() {
                if index < columns {
                    vector.store_up_to(self.output.add((column + index) * self.output_stride + row), rows);
                }
            }
        }
    }
}

impl Vectorized for Transpose {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let this = Self { ..*self };
        // SAFETY: all accesses are within the two matrices.
        unsafe {
            if this.rows == 2 && this.output_stride == 2 {
                return for_each_vector!(V, this.columns, |column, count| {
                    let (first, second) = (this.input.row(0).add(column), this.input.row(1).add(column));
                    let (low, high) = V::load_up_to(first, count).zip(V::load_up_to(second, count));
                    low.store_up_to(this.output.add(2 * column), 2 * count);
                    if 2 * count > V::LANES {
                        high.store_up_to(this.output.add(2 * column + V::LANES), 2 * count - V::LANES);
                    }
                });
            }
            if this.rows == 3 && this.output_stride == 3 {
                return this.triples::<V>();
            }
            // Distant rows compete for the same cache sets, so those of the side that has them are finished first.
            let downwards = this.output_stride > this.input.stride;
            let [outer, inner] = if downwards { [this.columns, this.rows] } else { [this.rows, this.columns] };
            for slow in (0..outer).step_by(V::LANES) {
                for fast in (0..inner).step_by(V::LANES) {
                    let [row, column] = if downwards { [fast, slow] } else { [slow, fast] };
                    if row + V::LANES <= this.rows && column + V::LANES <= this.columns {
                        this.square::<V>(row, V::LANES, column, V::LANES);
                    } else {
                        this.square::<V>(row, this.rows - row, column, this.columns - column);
                    }
                }
            }
        }
    }
}
