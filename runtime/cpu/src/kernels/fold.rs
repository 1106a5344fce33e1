//! Folds a grid of rows into one row, for pooling and for reductions.

use crate::simd::{Vector, Vectorized};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Sum,
    Max,
    Min,
    MaxOfBytes { signed: bool },
}

/// Element `i` of `output` is `factor` times the fold of element `i` of the `counts[0] * counts[1]` rows that start
/// at `input` and are `strides` bytes apart. Rows have `length` elements, which are `f32` unless the fold is of bytes.
#[derive(Clone, Copy)]
pub struct FoldRows {
    pub fold: Fold,
    pub input: *const u8,
    pub counts: [usize; 2],
    pub strides: [usize; 2],
    pub length: usize,
    pub factor: f32,
    pub output: *mut u8,
}

impl FoldRows {
    /// Folds `N` vectors from `start` on, the last with `count` lanes.
    #[inline(always)]
    unsafe fn vectors<V: Vector, const N: usize, const SUM: bool>(&self, start: usize, count: usize) {
        // The least is the negated greatest of the negated values.
        let sign = if self.fold == Fold::Min { -1.0 } else { 1.0 };
        // SAFETY: within the rows that the type documents.
        unsafe {
            let mut totals = [V::splat(if SUM { 0.0 } else { f32::NEG_INFINITY }); N];
            for outer in 0..self.counts[0] {
                for inner in 0..self.counts[1] {
                    let row = self.input.add(outer * self.strides[0] + inner * self.strides[1]).cast::<f32>();
                    for (index, total) in totals.iter_mut().enumerate() {
                        let value = V::load_up_to(row.add(start + index * V::LANES), count);
                        *total = if SUM { *total + value } else { total.max(value.times_sign_of(V::splat(sign))) };
                    }
                }
            }
            for (index, total) in totals.into_iter().enumerate() {
                let to = self.output.cast::<f32>().add(start + index * V::LANES);
                (total * V::splat(sign * self.factor)).store_up_to(to, count);
            }
        }
    }

    #[inline(always)]
    unsafe fn floats<V: Vector, const SUM: bool>(&self) {
        let whole = self.length / (4 * V::LANES) * (4 * V::LANES);
        // SAFETY: the caller's promise.
        unsafe {
            for start in (0..whole).step_by(4 * V::LANES) {
                self.vectors::<V, 4, SUM>(start, V::LANES);
            }
            for start in (whole..self.length).step_by(V::LANES) {
                self.vectors::<V, 1, SUM>(start, self.length - start);
            }
        }
    }

    /// Folds `N` bytes from `start` on, in a loop that the compiler vectorises.
    #[inline(always)]
    unsafe fn bytes<const N: usize>(&self, start: usize, flip: u8) {
        let mut greatest = [0_u8; N];
        // SAFETY: within the rows that the type documents.
        unsafe {
            for outer in 0..self.counts[0] {
                for inner in 0..self.counts[1] {
                    let row =
                        *self.input.add(outer * self.strides[0] + inner * self.strides[1] + start).cast::<[u8; N]>();
                    for index in 0..N {
                        greatest[index] = greatest[index].max(row[index] ^ flip);
                    }
                }
            }
            for (index, byte) in greatest.into_iter().enumerate() {
                *self.output.add(start + index) = byte ^ flip;
            }
        }
    }
}

impl Vectorized for FoldRows {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let this = *self;
        // SAFETY: the caller's promise.
        unsafe {
            match this.fold {
                Fold::Sum => this.floats::<V, true>(),
                Fold::Max | Fold::Min => this.floats::<V, false>(),
                Fold::MaxOfBytes { signed } => {
                    let (whole, flip) = (this.length / 32 * 32, u8::from(signed) << 7);
                    for start in (0..whole).step_by(32) {
                        this.bytes::<32>(start, flip);
                    }
                    for start in whole..this.length {
                        this.bytes::<1>(start, flip);
                    }
                }
            }
        }
    }
}
