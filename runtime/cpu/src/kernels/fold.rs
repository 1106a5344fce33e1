//! Folds a grid of rows into one row, for pooling and for reductions.

use crate::simd::{Vector, Vectorized};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Sum,
    SumOfInts,
    Max,
    Min,
    MaxOfBytes { signed: bool },
}

/// Element `i` of `output` is the fold of element `i` of the `counts[0] * counts[1]` rows that start
/// at `input` and are `strides` bytes apart. Rows have `length` elements, which are `f32` unless
/// the fold says otherwise. A `Sum` is divided by `divisor`: times a reciprocal, the mean of 41 ones is under 1.
#[derive(Clone, Copy)]
pub struct FoldRows {
    pub fold: Fold,
    pub input: *const u8,
    pub counts: [usize; 2],
    pub strides: [usize; 2],
    pub length: usize,
    pub divisor: f32,
    pub output: *mut u8,
}

impl FoldRows {
    /// Folds `N` vectors from `start` on, the last with `count` lanes.
    #[inline(always)]
    unsafe fn vectors<V: Vector, const N: usize>(&self, fold: Fold, start: usize, count: usize) {
        let neutral = match fold {
            Fold::Sum | Fold::SumOfInts => 0.0,
            Fold::Min => f32::INFINITY,
            _ => f32::NEG_INFINITY,
        };
        // SAFETY: within the rows that the type documents.
        unsafe {
            let mut totals = [V::splat(neutral); N];
            for outer in 0..self.counts[0] {
                for inner in 0..self.counts[1] {
                    let row = self.input.add(outer * self.strides[0] + inner * self.strides[1]).cast::<f32>();
                    for (index, total) in totals.iter_mut().enumerate() {
                        let value = V::load_up_to(
                            row.add(start + index * V::LANES),
                            if index + 1 < N { V::LANES } else { count },
                        );
                        *total = match fold {
                            Fold::Sum => *total + value,
                            Fold::SumOfInts => total.add_ints(value),
                            Fold::Min => total.min(value),
                            _ => total.max(value),
                        };
                    }
                }
            }
            for (index, total) in totals.into_iter().enumerate() {
                let to = self.output.cast::<f32>().add(start + index * V::LANES);
                let total =
                    if fold == Fold::Sum && self.divisor != 1.0 { total / V::splat(self.divisor) } else { total };
                total.store_up_to(to, if index + 1 < N { V::LANES } else { count });
            }
        }
    }

    #[inline(always)]
    unsafe fn words<V: Vector>(&self, fold: Fold) {
        let mut start = 0;
        while start < self.length {
            let rest = self.length - start;
            // SAFETY: the caller's promise.
            unsafe {
                if rest >= 4 * V::LANES {
                    self.vectors::<V, 4>(fold, start, V::LANES);
                    start += 2 * V::LANES;
                } else if rest > V::LANES {
                    self.vectors::<V, 2>(fold, start, rest - V::LANES);
                } else {
                    self.vectors::<V, 1>(fold, start, rest);
                }
            }
            start += 2 * V::LANES;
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

/// The same fold `count` times, with the input and the output moving on by `steps` bytes.
pub struct Repeated {
    pub first: FoldRows,
    pub count: usize,
    pub steps: [usize; 2],
}

impl FoldRows {
    pub fn once(self) -> Repeated {
        Repeated { first: self, count: 1, steps: [0, 0] }
    }
}

impl Vectorized for Repeated {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let mut fold = self.first;
        for _ in 0..self.count {
            // SAFETY: the caller's promise.
            unsafe { fold.apply::<V>() };
            (fold.input, fold.output) =
                (fold.input.wrapping_add(self.steps[0]), fold.output.wrapping_add(self.steps[1]));
        }
    }
}

impl FoldRows {
    #[inline(always)]
    unsafe fn apply<V: Vector>(&self) {
        let this = self;
        // SAFETY: the caller's promise.
        unsafe {
            match this.fold {
                // Spelled out, so that each gets a loop of its own.
                Fold::Sum => this.words::<V>(Fold::Sum),
                Fold::SumOfInts => this.words::<V>(Fold::SumOfInts),
                Fold::Max => this.words::<V>(Fold::Max),
                Fold::Min => this.words::<V>(Fold::Min),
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
