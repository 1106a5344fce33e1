//! Loops along contiguous rows: softmax, normalisation and dot products.

use super::gemm::Rows;
use crate::simd::math::exp_of_negative;
use crate::simd::pair::Pair;
use crate::simd::{MAX_LANES, Vector, Vectorized, prefetch_words};

/// Loads `count` lanes and fills the rest from `filler`.
#[inline(always)]
unsafe fn load_or<V: Vector>(from: *const f32, count: usize, filler: V) -> V {
    // SAFETY: the caller's promise.
    keep(unsafe { V::load_up_to(from, count) }, count, filler)
}

/// Keeps `count` lanes and fills the rest from `filler`.
#[inline(always)]
fn keep<V: Vector>(value: V, count: usize, filler: V) -> V {
    static NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    if count >= V::LANES {
        return value;
    }
    // SAFETY: `value` proves the instruction set, and `NUMBERS` holds a whole vector.
    unsafe { V::load(NUMBERS.as_ptr()) }.if_less(value.constant(count as f32), value, filler)
}

/// The largest lane, in every lane.
#[inline(always)]
fn largest_lane<V: Vector>(mut value: V) -> V {
    for _ in 0..V::LANES.ilog2() {
        let (low, high) = value.zip(value);
        value = low.at_least(high);
    }
    value
}

/// The softmax of `input * scale + mask` over the first `length` floats of each row. The input may be the output.
#[derive(Clone, Copy)]
pub struct Softmax {
    pub input: Rows,
    pub rows: usize,
    pub length: usize,
    pub scale: f32,
    /// May be `Rows::NONE`.
    pub mask: Rows,
    pub logarithm: bool,
    /// Whether a row that is all minus infinity gives zeros, rather than NaNs.
    pub empty_rows_are_zero: bool,
    pub output: *mut f32,
    pub output_stride: usize,
}

impl Vectorized for Softmax {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        const ROWS: usize = 8;
        let Self { input, rows, length, scale, mask, logarithm, empty_rows_are_zero, output, output_stride } = *self;
        // Each pass ends in a reduction that the next one waits for, so several short rows take each pass together.
        let together = (4096 / length.max(1)).clamp(1, ROWS);
        // SAFETY: within the rows that the type documents.
        unsafe {
            let (zero, lowest, scale) = (V::splat(0.0), V::splat(f32::NEG_INFINITY), V::splat(scale));
            for first in (0..rows).step_by(together) {
                let (mut tops, mut totals, rows) = ([zero; ROWS], [0.0; ROWS], first..rows.min(first + together));
                for (row, result) in rows.clone().zip(&mut tops) {
                    let (from, to, mut top) = (input.row(row), output.add(row * output_stride), lowest);
                    for_each_vector!(V, length, |start, count| {
                        let bias = if mask.is_some() { V::load_up_to(mask.row(row).add(start), count) } else { zero };
                        let value = V::load_up_to(from.add(start), count).mul_add(scale, bias);
                        value.store_up_to(to.add(start), count);
                        // A NaN may be lost here, but still reaches the total.
                        top = top.at_least(keep(value, count, lowest));
                    });
                    top = largest_lane(top);
                    *result = if empty_rows_are_zero { top.if_equal(lowest, zero, top) } else { top };
                }
                for ((row, top), result) in rows.clone().zip(tops).zip(&mut totals) {
                    let (mut to, mut total) = (output.add(row * output_stride), zero);
                    let pairs = if logarithm { 0 } else { length / (2 * V::LANES) };
                    let (tops, mut totals) = (Pair(top, top), Pair(zero, zero));
                    for _ in 0..pairs {
                        let powers = exp_of_negative(Pair::<V>::load(to) - tops);
                        powers.store(to);
                        (totals, to) = (totals + powers, to.add(2 * V::LANES));
                    }
                    total = total + totals.0 + totals.1;
                    for_each_vector!(V, length - pairs * 2 * V::LANES, |start, count| {
                        let shifted = load_or(to.add(start), count, lowest) - top;
                        let power = exp_of_negative(shifted);
                        total = total + power;
                        if logarithm { shifted } else { power }.store_up_to(to.add(start), count);
                    });
                    *result = total.sum();
                }
                for (row, total) in rows.zip(totals) {
                    let to = output.add(row * output_stride);
                    let (factor, term) = if logarithm {
                        (1.0, -total.ln())
                    } else {
                        (if total == 0.0 { 0.0 } else { 1.0 / total }, 0.0)
                    };
                    for_each_vector!(V, length, |start, count| {
                        let value = V::load_up_to(to.add(start), count).mul_add(V::splat(factor), V::splat(term));
                        value.store_up_to(to.add(start), count)
                    });
                }
            }
        }
    }
}

/// The softmax of `rows` contiguous rows of at most [`Self::LONGEST`] floats, with a row in each lane.
pub struct ShortSoftmax {
    pub input: *const f32,
    pub rows: usize,
    pub length: usize,
    pub output: *mut f32,
}

impl ShortSoftmax {
    pub const LONGEST: usize = 12;
}

impl Vectorized for ShortSoftmax {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        /// Enough that a column's scalar stores are over before it is loaded whole.
        const ROWS: usize = 4 * MAX_LANES;
        let Self { input, rows, length, output } = *self;
        let mut columns = [[0.0; ROWS]; Self::LONGEST];
        let columns = &mut columns[..length];
        // SAFETY: within the rows that the type documents, and `ROWS` is a whole number of vectors.
        unsafe {
            for first in (0..rows).step_by(ROWS) {
                let count = ROWS.min(rows - first);
                for (at, column) in columns.iter_mut().enumerate() {
                    for (row, value) in column[..count].iter_mut().enumerate() {
                        *value = *input.add((first + row) * length + at);
                    }
                }
                for row in (0..count).step_by(V::LANES) {
                    let (mut top, mut total) = (V::splat(f32::NEG_INFINITY), V::splat(0.0));
                    for column in columns.iter() {
                        top = top.at_least(V::load(column.as_ptr().add(row)));
                    }
                    for column in columns.iter_mut() {
                        let power = exp_of_negative(V::load(column.as_ptr().add(row)) - top);
                        power.store(column.as_mut_ptr().add(row));
                        total = total + power;
                    }
                    let factor = V::splat(1.0) / total;
                    for column in columns.iter_mut() {
                        (V::load(column.as_ptr().add(row)) * factor).store(column.as_mut_ptr().add(row));
                    }
                }
                for (at, column) in columns.iter().enumerate() {
                    for (row, &value) in column[..count].iter().enumerate() {
                        *output.add((first + row) * length + at) = value;
                    }
                }
            }
        }
    }
}

/// Normalises `length` floats of each row of `input + residual`, then applies `weight` and `bias`. All three may be
/// `Rows::NONE`.
#[derive(Clone, Copy)]
pub struct Norm {
    pub input: Rows,
    pub residual: Rows,
    pub weight: Rows,
    pub bias: Rows,
    pub rows: usize,
    pub length: usize,
    /// Whether the mean is subtracted, as in a layer norm and not in an RMS norm.
    pub centre: bool,
    pub epsilon: f32,
    pub output: *mut f32,
    pub output_stride: usize,
}

/// Sums in two levels, so that the error does not grow with the length of the row.
const SUMMED_AT_ONCE: usize = 4096;

impl Vectorized for Norm {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { input, residual, weight, bias, rows, length, centre, epsilon, output, output_stride } = *self;
        // SAFETY: within the rows that the type documents.
        unsafe {
            let zero = V::splat(0.0);
            for row in 0..rows {
                let (mut from, to) = (input.row(row), output.add(row * output_stride));
                if residual.is_some() {
                    for_each_vector!(V, length, |start, count| {
                        let extra = V::load_up_to(residual.row(row).add(start), count);
                        (V::load_up_to(from.add(start), count) + extra).store_up_to(to.add(start), count)
                    });
                    from = to;
                }
                let mean = if centre { V::splat(moment::<V, false>(from, length, zero)) } else { zero };
                let factor = V::splat(1.0 / (moment::<V, true>(from, length, mean) + epsilon).sqrt());
                for_each_vector!(V, length, |start, count| {
                    let mut value = (V::load_up_to(from.add(start), count) - mean) * factor;
                    if weight.is_some() {
                        value = value * V::load_up_to(weight.row(row).add(start), count);
                    }
                    if bias.is_some() {
                        value = value + V::load_up_to(bias.row(row).add(start), count);
                    }
                    value.store_up_to(to.add(start), count)
                });
            }
        }
    }
}

/// The mean distance from `centre`, or of its square.
#[inline(always)]
unsafe fn moment<V: Vector, const SQUARED: bool>(from: *const f32, length: usize, centre: V) -> f32 {
    let mut total = 0.0;
    for first in (0..length).step_by(SUMMED_AT_ONCE) {
        // Two sums take turns, which halves the wait for each addition.
        let mut sums = (centre.constant(0.0), centre.constant(0.0));
        for_each_vector!(V, SUMMED_AT_ONCE.min(length - first), |start, count| {
            // SAFETY: within the caller's row.
            let distance = unsafe { load_or(from.add(first + start), count, centre) } - centre;
            sums = (sums.1, if SQUARED { distance.mul_add(distance, sums.0) } else { distance + sums.0 });
        });
        total += f64::from((sums.0 + sums.1).sum());
    }
    (total / length as f64) as f32
}

/// Writes the dot product of each of `rows` rows of `queries` with each of `count` rows of `keys`, all `length` long.
#[derive(Clone, Copy)]
pub struct Dots {
    pub queries: Rows,
    pub rows: usize,
    pub keys: Rows,
    pub count: usize,
    pub length: usize,
    /// A row of so many floats for each key, which are needed next, and so are prefetched.
    pub values: (Rows, usize),
    pub output: Rows,
}

impl Vectorized for Dots {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        /// How many keys ahead they are prefetched: their rows may lie too far apart for the hardware to guess.
        const AHEAD: usize = 16;
        let Self { queries, rows, keys, count, length, values: (values, width), output } = *self;
        for first in (0..count).step_by(V::LANES) {
            for row in 0..rows {
                // Spread over the queries, so that memory is busy while they are computed.
                for key in (first + row..count.min(first + V::LANES)).step_by(rows) {
                    prefetch_words(keys.row(key + AHEAD), length);
                    prefetch_words(values.row(key), width);
                }
                // SAFETY: within the rows that the type documents; the last key is repeated to fill a vector.
                unsafe {
                    let mut sums = [V::splat(0.0); MAX_LANES];
                    for_each_vector!(V, length, |start, lanes| {
                        let query = V::load_up_to(queries.row(row).add(start), lanes);
                        for (index, sum) in sums[..V::LANES].iter_mut().enumerate() {
                            let key = keys.row((first + index).min(count - 1));
                            *sum = V::load_up_to(key.add(start), lanes).mul_add(query, *sum);
                        }
                    });
                    totals(sums).store_up_to(output.row(row).add(first).cast_mut(), count - first);
                }
            }
        }
    }
}

/// The vector whose lane `i` is the sum of the lanes of `vectors[i]`.
#[inline(always)]
fn totals<V: Vector>(mut vectors: [V; MAX_LANES]) -> V {
    for round in 1..=V::LANES.ilog2() {
        for index in 0..MAX_LANES / 2 {
            if index < V::LANES >> round {
                let (low, high) = vectors[index].zip(vectors[index + (V::LANES >> round)]);
                vectors[index] = low + high;
            }
        }
    }
    vectors[0]
}
