//! One output row of a depthwise convolution.

use super::gemm::{Finish, Rows};
use crate::simd::{Vector, Vectorized};

/// Output pixels computed together. With the weights of a filter row, they fill the 16 registers of AVX2.
const PIXELS: usize = 7;
/// The most taps that are held in registers. A wider filter is taken so many at a time.
const WIDEST: usize = 7;

/// `input` is the first pixel of the first input row under the filter, of which `filter_rows` lie inside the image,
/// `row_stride` floats apart. `weights` has a row, in whole vectors, for each tap of those filter rows. The output and
/// the residual have `output_width` rows; `finish.start` is one row.
#[derive(Clone, Copy)]
pub struct DepthwiseRow {
    pub input: Rows,
    pub row_stride: usize,
    pub input_width: usize,
    pub channels: usize,
    pub weights: Rows,
    pub filter_rows: usize,
    pub filter_width: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The input column of the first tap, which wraps around when it is in the padding.
    pub first_column: usize,
    pub output: *mut f32,
    pub output_stride: usize,
    pub output_width: usize,
    pub finish: Finish,
}

impl DepthwiseRow {
    /// Every `dilation`-th output pixel from `phase` on. With a stride of 1 these read only every `dilation`-th input
    /// pixel, on which the filter is dense.
    pub fn phase(&self, phase: usize) -> Self {
        let (dilation, first) = (self.dilation, self.first_column.wrapping_add(phase) as isize);
        let skipped = first.rem_euclid(dilation as isize) as usize;
        let spread = |rows: Rows, first| Rows { stride: rows.stride * dilation, ..rows.from(first, 0) };
        Self {
            input: spread(self.input, skipped),
            input_width: self.input_width.saturating_sub(skipped).div_ceil(dilation),
            dilation: 1,
            first_column: first.div_euclid(dilation as isize) as usize,
            output: self.output.wrapping_add(phase * self.output_stride),
            output_stride: self.output_stride * dilation,
            output_width: (self.output_width - phase).div_ceil(dilation),
            finish: Finish { residual: spread(self.finish.residual, phase), ..self.finish },
            ..*self
        }
    }

    /// Adds `TAPS` neighbouring taps of one filter row, loading each input once. `first` is the first input column,
    /// which wraps around when it is in the padding. With `STRIDE` 0, there is one tap and the stride is `self`'s.
    #[inline(always)]
    unsafe fn accumulate<V: Vector, const TAPS: usize, const STRIDE: usize>(
        &self,
        sums: &mut [V; PIXELS],
        input: Rows,
        first: usize,
        weights: Rows,
        count: usize,
    ) {
        // SAFETY: columns outside the image are skipped.
        unsafe {
            let mut taps = [V::splat(0.0); TAPS];
            for (index, tap) in taps.iter_mut().enumerate() {
                *tap = V::load(weights.row(index));
            }
            let (step, spacing) = if STRIDE == 0 { (self.stride, 1) } else { (1, STRIDE) };
            let (mut column, mut from) = (first, input.first.wrapping_add(first.wrapping_mul(input.stride)));
            // Unrolled by hand: the compiler gives up on the longer rows, and then keeps the sums in memory.
            macro_rules! columns {
                ($($offset:literal)*) => {$(
                    if $offset < (PIXELS - 1) * spacing + TAPS {
                        if column < self.input_width {
                            let value = V::load_up_to(from, count);
                            for (pixel, sum) in sums.iter_mut().enumerate() {
                                if let Some(tap) = taps.get(usize::wrapping_sub($offset, pixel * spacing)) {
                                    *sum = value.mul_add(*tap, *sum);
                                }
                            }
                        }
                        (column, from) = (column.wrapping_add(step), from.wrapping_add(step * input.stride));
                    }
                )*};
            }
            columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
            let _ = (column, from);
        }
    }

    #[inline(always)]
    unsafe fn block<V: Vector, const TAPS: usize, const STRIDE: usize>(&self, x: usize, channel: usize, count: usize) {
        let finish = self.finish.from(x, channel);
        let (low, high) = finish.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        // SAFETY: within the rows that the type documents.
        unsafe {
            let bias = if finish.start.is_some() { V::load_up_to(finish.start.first, count) } else { V::splat(0.0) };
            let mut sums = [bias; PIXELS];
            for y in 0..self.filter_rows {
                let input = Rows::new(self.input.first.wrapping_add(y * self.row_stride + channel), self.input.stride);
                let weights = Rows::new(self.weights.row(y * self.filter_width).add(channel), self.weights.stride);
                let (first, mut tap) = ((x * self.stride).wrapping_add(self.first_column), 0);
                for _ in 0..if TAPS == WIDEST { self.filter_width / TAPS } else { usize::from(STRIDE > 0) } {
                    let weights = Rows::new(weights.row(tap), weights.stride);
                    self.accumulate::<V, TAPS, STRIDE>(&mut sums, input, first.wrapping_add(tap), weights, count);
                    tap += TAPS;
                }
                while (STRIDE == 0 || TAPS == WIDEST) && tap < self.filter_width {
                    let (first, weights) = (first.wrapping_add(tap * self.dilation), Rows::new(weights.row(tap), 0));
                    self.accumulate::<V, 1, STRIDE>(&mut sums, input, first, weights, count);
                    tap += 1;
                }
            }
            for (pixel, mut sum) in sums.into_iter().enumerate() {
                if x + pixel < self.output_width {
                    if finish.residual.is_some() {
                        sum = sum + V::load_up_to(finish.residual.row(pixel), count);
                    }
                    let to = self.output.add((x + pixel) * self.output_stride + channel);
                    sum.clamp(V::splat(low), V::splat(high)).store_up_to(to, count);
                }
            }
        }
    }
}

/// A row whose filter is `TAPS` wide, or wider if that is [`WIDEST`], with stride `STRIDE` and no dilation; `<1, 0>` takes
/// any filter.
pub struct Shaped<'a, const TAPS: usize, const STRIDE: usize>(pub &'a DepthwiseRow);

impl<const TAPS: usize, const STRIDE: usize> Vectorized for Shaped<'_, TAPS, STRIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let row = *self.0;
        for x in (0..row.output_width).step_by(PIXELS) {
            // SAFETY: the caller's promise.
            unsafe {
                for_each_vector!(V, row.channels, |channel, count| row.block::<V, TAPS, STRIDE>(x, channel, count))
            }
        }
    }
}
