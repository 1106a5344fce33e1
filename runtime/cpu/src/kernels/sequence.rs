//! A run of cheap elementwise operations on one running value, which stays in registers from the first to the last.
//! Each operation is dispatched once for many vectors. Requantizing an integer product takes a dozen of them.

use super::elementwise::Plane;
use crate::simd::{Vector, Vectorized};

/// The most planes that a sequence reads.
pub const MOST_SOURCES: usize = 8;

/// An operation on the running value and another. Lanes are `f32`, unless the name says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Subtract,
    SubtractFrom,
    Multiply,
    Divide,
    DivideInto,
    Min,
    Max,
    AddInts,
    SubtractInts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// With these bits in every lane.
    Number(Binary, f32),
    /// With the source of this number.
    Source(Binary, usize),
    /// Times the first source and plus the second, which both vary along a row.
    MulAdd(usize, usize),
    /// Plus a source of bytes, which varies along a row, less `zero` and times `scale`.
    AddScaledBytes {
        source: usize,
        signed: bool,
        zero: f32,
        scale: f32,
    },
    /// `FromInts`, less `zero` and times `scale`.
    Dequantize {
        zero: f32,
        scale: f32,
    },
    /// `RoundEven`, plus `zero`, `Clamp` and `ToInts`.
    Quantize {
        zero: f32,
        low: f32,
        high: f32,
    },
    Clamp(f32, f32),
    NanToZero,
    RoundEven,
    RoundAway,
    FromInts,
    /// To an `i32`, for values in its range. NaN gives one whose low byte is 0.
    ToInts,
    /// Replaces a value beyond the range of `i32` by one whose low byte is the same once both are truncated.
    LimitForByte,
    /// Extends the low byte of an `i32` over the rest.
    WrapToByte {
        signed: bool,
    },
}

impl Operation {
    /// The simple operations that it stands for.
    pub fn steps(&self) -> usize {
        match self {
            Self::Dequantize { .. } => 3,
            Self::Quantize { .. } => 4,
            _ => 1,
        }
    }
}

/// Loads the first source, applies `operations` and stores the result. Each plane has `rows` by `columns` elements
/// and a column stride of 1, or of 0 if it has only one column or is a source of words. Bytes are `i32` in between.
pub struct Sequence<'a> {
    pub operations: &'a [Operation],
    /// Whether the first source is signed, if it holds bytes.
    pub from_bytes: Option<bool>,
    pub to_bytes: bool,
    pub rows: usize,
    pub columns: usize,
    pub sources: &'a [Plane; MOST_SOURCES],
    pub target: Plane,
}

impl Sequence<'_> {
    /// Computes `ROWS` rows of `VECTORS` vectors, each with `count` lanes. `at` is the row and column where each row
    /// starts. With a `zero_of_store`, the store quantizes.
    #[inline(always)]
    unsafe fn group<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        (operations, zero_of_store): (&[Operation], Option<u8>),
        at: [[usize; 2]; ROWS],
        count: usize,
    ) {
        // SAFETY: the caller keeps the group within the planes.
        unsafe {
            let mut values = [[V::splat(0.0); VECTORS]; ROWS];
            macro_rules! each {
                (|$x:ident| $result:expr) => {
                    each!(|$x, _row, _column| $result)
                };
                (|$x:ident, $row:ident, $column:ident| $result:expr) => {
                    for index in 0..ROWS {
                        for vector in 0..VECTORS {
                            let ($x, $row, $column) =
                                (values[index][vector], at[index][0], at[index][1] + vector * V::LANES);
                            values[index][vector] = $result;
                        }
                    }
                };
            }
            macro_rules! binary {
                ($binary:expr, |$row:ident, $column:ident| $other:expr) => {
                    match $binary {
                        Binary::Add => each!(|x, $row, $column| x + $other),
                        Binary::Subtract => each!(|x, $row, $column| x - $other),
                        Binary::SubtractFrom => each!(|x, $row, $column| $other - x),
                        Binary::Multiply => each!(|x, $row, $column| x * $other),
                        Binary::Divide => each!(|x, $row, $column| x / $other),
                        Binary::DivideInto => each!(|x, $row, $column| $other / x),
                        Binary::Min => each!(|x, $row, $column| x.min($other)),
                        Binary::Max => each!(|x, $row, $column| x.max($other)),
                        Binary::AddInts => each!(|x, $row, $column| x.add_ints($other)),
                        Binary::SubtractInts => each!(|x, $row, $column| x.subtract_ints($other)),
                    }
                };
            }
            let first = self.sources[0];
            match self.from_bytes {
                Some(true) => each!(|_x, row, column| first.load_bytes(row, column, count, true)),
                Some(false) => each!(|_x, row, column| first.load_bytes(row, column, count, false)),
                None => each!(|_x, row, column| first.load(row, column, count)),
            }
            for operation in operations {
                match *operation {
                    Operation::Number(binary, number) => binary!(binary, |_row, _column| V::splat(number)),
                    Operation::Source(binary, index) => {
                        let plane = self.sources[index % MOST_SOURCES];
                        if plane.column == 0 {
                            binary!(binary, |row, _column| V::splat(*plane.at::<f32>(row, 0)))
                        } else {
                            binary!(binary, |row, column| V::load_up_to(plane.at::<f32>(row, 0).add(column), count))
                        }
                    }
                    Operation::Dequantize { zero, scale } => {
                        each!(|x| (x.ints_to_floats() - V::splat(zero)) * V::splat(scale))
                    }
                    Operation::Quantize { zero, low, high } => {
                        each!(|x| (x.round() + V::splat(zero)).clamp(V::splat(low), V::splat(high)).floats_to_ints())
                    }
                    Operation::Clamp(low, high) => each!(|x| x.clamp(V::splat(low), V::splat(high))),
                    Operation::RoundEven => each!(|x| x.round()),
                    // Just under a half, or the largest number below a half would be carried up to 1.
                    Operation::RoundAway => each!(|x| (x.abs() + V::splat(0.499_999_97)).floor().times_sign_of(x)),
                    Operation::FromInts => each!(|x| x.ints_to_floats()),
                    Operation::NanToZero => each!(|x| x.if_equal(x, x, V::splat(0.0))),
                    Operation::ToInts => each!(|x| x.floats_to_ints()),
                    Operation::MulAdd(factor, addend) => {
                        let (factor, addend) =
                            (self.sources[factor % MOST_SOURCES], self.sources[addend % MOST_SOURCES]);
                        each!(|x, row, column| {
                            let [factor, addend] = [factor.at::<f32>(row, 0), addend.at(row, 0)];
                            x.mul_add(
                                V::load_up_to(factor.add(column), count),
                                V::load_up_to(addend.add(column), count),
                            )
                        })
                    }
                    Operation::AddScaledBytes { source, signed, zero, scale } => {
                        let (bytes, zero, scale) =
                            (self.sources[source % MOST_SOURCES], V::splat(zero), V::splat(scale));
                        each!(|x, row, column| {
                            (bytes.load_bytes::<V>(row, column, count, signed).ints_to_floats() - zero)
                                .mul_add(scale, x)
                        })
                    }
                    // Larger floats are multiples of 256, until they saturate at `i64::MAX`.
                    Operation::LimitForByte => each!(|x| {
                        let huge = V::splat((i64::MAX as f32).next_down()).if_less(x, V::splat(-1.0), V::splat(0.0));
                        x.abs().if_less(V::splat(i32::MAX as f32), x, huge)
                    }),
                    Operation::WrapToByte { signed } => {
                        let (byte, sign) =
                            (V::splat(f32::from_bits(255)), V::splat(f32::from_bits(u32::from(signed) << 7)));
                        each!(|x| x.and(byte).xor(sign).subtract_ints(sign))
                    }
                }
            }
            let target = self.target;
            if let Some(zero) = zero_of_store.filter(|_| VECTORS == 4) {
                for (vectors, [row, column]) in values.iter().zip(at) {
                    V::store_quantized(vectors.as_chunks().0[0], zero, target.at::<u8>(row, 0).add(column));
                }
            } else if self.to_bytes {
                each!(|x, row, column| {
                    target.store_bytes(row, column, count, x);
                    x
                });
            } else {
                each!(|x, row, column| {
                    x.store_up_to(target.at::<f32>(row, 0).add(column), count);
                    x
                });
            }
        }
    }

    /// Covers the columns from `start` to `end` in groups. The last is filled up by repeating its first row.
    #[inline(always)]
    unsafe fn sweep<V: Vector, const ROWS: usize, const VECTORS: usize>(&self, start: usize, end: usize, count: usize) {
        let work = match *self.operations {
            [ref rest @ .., Operation::Quantize { zero, low: 0.0, high: 255.0 }]
                if VECTORS == 4 && self.to_bytes && f32::from(zero as u8) == zero =>
            {
                (rest, Some(zero as u8))
            }
            _ => (self.operations, None),
        };
        let (mut row, mut column) = (0, start);
        while start < end && row < self.rows {
            let mut at = [[row, column]; ROWS];
            for index in 0..ROWS {
                at[index] = if row < self.rows { [row, column] } else { at[0] };
                column += VECTORS * V::LANES;
                if column >= end {
                    (row, column) = (row + 1, start);
                }
            }
            // SAFETY: the caller's promise.
            unsafe { self.group::<V, ROWS, VECTORS>(work, at, count) };
        }
    }
}

impl Vectorized for Sequence<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let wide = self.columns / (4 * V::LANES) * (4 * V::LANES);
        // SAFETY: the caller's promise.
        unsafe {
            if V::LANES == 16 {
                self.sweep::<V, 4, 4>(0, wide, V::LANES)
            } else {
                self.sweep::<V, 2, 4>(0, wide, V::LANES)
            }
            for column in (wide..self.columns).step_by(V::LANES) {
                self.sweep::<V, 4, 1>(column, column + 1, self.columns - column);
            }
        }
    }
}
