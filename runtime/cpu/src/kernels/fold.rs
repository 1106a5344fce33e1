//! Folds a grid of rows into one row, or a line into one number, for pooling and for reductions.

use std::hint::select_unpredictable;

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
        // SAFETY: within the rows that the type documents.
        unsafe {
            let mut totals = [V::splat(fold.neutral()); N];
            for outer in 0..self.counts[0] {
                for inner in 0..self.counts[1] {
                    let row = self.input.add(outer * self.strides[0] + inner * self.strides[1]).cast::<f32>();
                    for (index, total) in totals.iter_mut().enumerate() {
                        let value = V::load_up_to(
                            row.add(start + index * V::LANES),
                            if index + 1 < N { V::LANES } else { count },
                        );
                        *total = fold.join(*total, value);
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

/// Folds each of `count` lines of `length` words, which follow one another, into a word of `output`.
/// `divisor` is as for [`FoldRows`]. With `positions`, it writes the `i64` position of each first extreme or NaN.
pub struct FoldLines {
    pub fold: Fold,
    pub input: *const f32,
    pub count: usize,
    pub length: usize,
    pub divisor: f32,
    pub positions: bool,
    pub output: *mut u8,
}

impl Fold {
    #[inline(always)]
    fn neutral(self) -> f32 {
        match self {
            Self::Sum | Self::SumOfInts => 0.0,
            Self::Min => f32::INFINITY,
            _ => f32::NEG_INFINITY,
        }
    }

    #[inline(always)]
    fn join<V: Vector>(self, total: V, value: V) -> V {
        match self {
            Self::Sum => total + value,
            Self::SumOfInts => total.add_ints(value),
            Self::Min => total.min(value),
            _ => total.max(value),
        }
    }

    #[inline(always)]
    fn join_words(self, total: f32, value: f32) -> f32 {
        let beats = match self {
            Self::Sum => return total + value,
            Self::SumOfInts => return f32::from_bits(total.to_bits().wrapping_add(value.to_bits())),
            Self::Min => value < total,
            _ => value > total,
        };
        // As bits, since x86 chooses between floats with a branch.
        f32::from_bits(select_unpredictable(beats | value.is_nan(), value.to_bits(), total.to_bits()))
    }
}

impl FoldLines {
    #[inline(always)]
    unsafe fn line<V: Vector>(&self, fold: Fold, line: *const f32) -> f32 {
        let (mut total, mut at) = (fold.neutral(), 0);
        // SAFETY: within the line.
        unsafe {
            if self.length >= 2 * V::LANES {
                let mut totals = [V::splat(total); 4];
                while at + 4 * V::LANES <= self.length {
                    for (index, total) in totals.iter_mut().enumerate() {
                        *total = fold.join(*total, V::load(line.add(at + index * V::LANES)));
                    }
                    at += 4 * V::LANES;
                }
                let mut all = fold.join(fold.join(totals[0], totals[1]), fold.join(totals[2], totals[3]));
                while at + V::LANES <= self.length {
                    all = fold.join(all, V::load(line.add(at)));
                    at += V::LANES;
                }
                let zero = V::splat(0.0);
                total = match fold {
                    Fold::Sum => all.sum(),
                    Fold::SumOfInts => {
                        f32::from_bits(all.lanes().map(f32::to_bits).into_iter().fold(0, u32::wrapping_add))
                    }
                    _ if all.if_equal(all, zero, all).nonzero_bits() != 0 => f32::NAN,
                    Fold::Min => -all.negate().greatest(),
                    _ => all.greatest(),
                };
            }
            for at in at..self.length {
                total = fold.join_words(total, *line.add(at));
            }
        }
        total
    }

    /// `wanted` is in the line.
    #[inline(always)]
    unsafe fn position<V: Vector>(&self, line: *const f32, wanted: f32) -> usize {
        let mut at = 0;
        // SAFETY: within the line.
        unsafe {
            let (sought, one, zero) = (V::splat(wanted), V::splat(1.0), V::splat(0.0));
            while at + V::LANES <= self.length && !wanted.is_nan() {
                let found = V::load(line.add(at)).if_equal(sought, one, zero).nonzero_bits();
                if found != 0 {
                    return at + found.trailing_zeros() as usize;
                }
                at += V::LANES;
            }
            let mut first = at;
            for at in (at..self.length).rev() {
                first = select_unpredictable((*line.add(at) == wanted) | (*line.add(at)).is_nan(), at, first);
            }
            first
        }
    }

    #[inline(always)]
    unsafe fn lines<V: Vector>(&self, fold: Fold) {
        for number in 0..self.count {
            // SAFETY: within the lines and the output that the type documents.
            unsafe {
                let line = self.input.add(number * self.length);
                let total = self.line::<V>(fold, line);
                if matches!(fold, Fold::Max | Fold::Min) && self.positions {
                    *self.output.cast::<i64>().add(number) = self.position::<V>(line, total) as i64;
                } else {
                    *self.output.cast::<f32>().add(number) =
                        if fold == Fold::Sum { total / self.divisor } else { total };
                }
            }
        }
    }
}

impl Vectorized for FoldLines {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.fold {
                Fold::Sum => self.lines::<V>(Fold::Sum),
                Fold::SumOfInts => self.lines::<V>(Fold::SumOfInts),
                Fold::Min => self.lines::<V>(Fold::Min),
                _ => self.lines::<V>(Fold::Max),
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
                // Written out, so that each gets a loop of its own.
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
