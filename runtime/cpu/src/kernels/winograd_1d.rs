//! The transforms of Winograd's minimal filtering along one axis: `SIDE` pixels and `SIDE - 3` taps give [`TILE`] pixels.
//!
//! With a dilation, that many tiles interleave to cover a *span* of neighbouring pixels.

use super::gemm::{Finish, Rows};
use crate::simd::{Vector, Vectorized, prefetch_words};

pub const TILE: usize = 4;
/// How many pixels ahead rows are prefetched.
const AHEAD: usize = 32;

/// Interpolation at `SIDE` points: pairs of opposite ones, then 0 if `SIDE` is even, and last infinity.
pub struct Points<const SIDE: usize>;

impl<const SIDE: usize> Points<SIDE> {
    pub const TAPS: usize = SIDE + 1 - TILE;
    const PAIRS: usize = (SIDE - 1) / 2;
    /// Of all short binary fractions, these lose the least precision.
    const FINITE: [f32; 6] = match SIDE {
        5 => [0.375, -0.375, 1.25, -1.25, 0.0, 0.0],
        6 => [0.625, -0.625, 1.5, -1.5, 0.0, 0.0],
        _ => [0.375, -0.375, 0.75, -0.75, 2.0, -2.0],
    };
    /// For each point, the coefficients of the polynomial whose roots are the other finite points.
    const POLYNOMIALS: [[f32; SIDE]; SIDE] = {
        let (mut all, mut index) = ([[0.0; SIDE]; SIDE], 0);
        while index < SIDE * SIDE {
            let (point, root) = (index / SIDE, index % SIDE);
            if root == 0 {
                all[point][0] = 1.0;
            }
            let mut power = if root == point || root == SIDE - 1 { 0 } else { SIDE };
            while power > 0 {
                power -= 1;
                let lower = if power == 0 { 0.0 } else { all[point][power - 1] };
                all[point][power] = lower - Self::FINITE[root] * all[point][power];
            }
            index += 1;
        }
        all
    };

    /// What each tap counts for at `point`.
    pub fn weight_factors(point: usize) -> [f32; TILE] {
        if point == SIDE - 1 {
            return std::array::from_fn(|tap| f32::from(tap + 1 == Self::TAPS));
        }
        // `input` uses the mirror image of a pair's first polynomial for its second point.
        let first = f64::from(Self::FINITE[point & !1]);
        let divisor = Self::POLYNOMIALS[point & !1].iter().rev().fold(0.0, |sum, &term| sum * first + f64::from(term));
        std::array::from_fn(|tap| (f64::from(Self::FINITE[point]).powi(tap as i32) / divisor) as f32)
    }

    /// The even or the odd terms of a point's polynomial, with pixels for the powers.
    #[inline(always)]
    fn terms<V: Vector>(point: usize, parity: usize, pixels: &[V; SIDE]) -> V {
        let mut sum = None;
        for power in (0..SIDE).rev() {
            let (pixel, factor) = (pixels[power], Self::POLYNOMIALS[point][power]);
            if power % 2 == parity && factor != 0.0 {
                sum = Some(match sum {
                    Some(sum) => pixel.mul_add(pixel.constant(factor), sum),
                    None => pixel * pixel.constant(factor),
                });
            }
        }
        sum.unwrap_or(pixels[0].constant(0.0))
    }

    #[inline(always)]
    fn input<V: Vector>(pixels: &[V; SIDE]) -> [V; SIDE] {
        let mut values = *pixels;
        for pair in 0..Self::PAIRS {
            let (even, odd) = (Self::terms(2 * pair, 0, pixels), Self::terms(2 * pair, 1, pixels));
            (values[2 * pair], values[2 * pair + 1]) = (even + odd, even - odd);
        }
        if SIDE.is_multiple_of(2) {
            values[SIDE - 2] = Self::terms(SIDE - 2, 0, pixels);
        }
        values[SIDE - 1] = Self::terms(SIDE - 1, (SIDE - 1) % 2, pixels);
        values
    }

    #[inline(always)]
    fn output<V: Vector>(sums: &[V; SIDE], bias: V) -> [V; TILE] {
        let first = if SIDE.is_multiple_of(2) { bias + sums[SIDE - 2] } else { bias };
        let mut pixels = [first, bias, bias, bias + sums[SIDE - 1]];
        for pair in 0..Self::PAIRS {
            let (point, plus, minus) = (Self::FINITE[2 * pair], sums[2 * pair], sums[2 * pair + 1]);
            let (even, odd) = (plus + minus, plus - minus);
            pixels = [
                even + pixels[0],
                odd.mul_add(bias.constant(point), pixels[1]),
                even.mul_add(bias.constant(point * point), pixels[2]),
                odd.mul_add(bias.constant(point * point * point), pixels[3]),
            ];
        }
        pixels
    }
}

/// Transforms the tiles of some spans of a `line` of `width` pixels, each of `channels` floats, as is `padding`.
/// `output` has a row, in whole vectors, for each tile at the first point; the others follow `point_stride` apart.
#[derive(Clone, Copy)]
pub struct InputSpans<const SIDE: usize> {
    pub line: Rows,
    pub width: usize,
    pub padding: *const f32,
    /// The first pixel, which wraps around when it is in the padding.
    pub first: usize,
    pub spans: usize,
    pub dilation: usize,
    pub channels: usize,
    pub output: Rows,
    pub point_stride: usize,
}

impl<const SIDE: usize> Vectorized for InputSpans<SIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { line, width, padding, first, spans, dilation, channels, output, point_stride } = *self;
        for span in 0..spans {
            for phase in 0..dilation {
                let (mut sources, to) = ([padding; SIDE], output.row(span * dilation + phase).cast_mut());
                for (index, source) in sources.iter_mut().enumerate() {
                    let pixel = first.wrapping_add((span * TILE + index) * dilation + phase);
                    if pixel < width {
                        *source = line.row(pixel);
                        if index >= SIDE - TILE {
                            prefetch_words(line.row(pixel + AHEAD), channels.min(128));
                        }
                    }
                }
                // SAFETY: within the pixels and rows that the type documents.
                for_each_vector!(V, channels, |channel, count| unsafe {
                    let mut pixels = [V::splat(0.0); SIDE];
                    for (pixel, source) in pixels.iter_mut().zip(sources) {
                        *pixel = V::load_up_to(source.add(channel), count);
                    }
                    for (point, value) in Points::input(&pixels).iter().enumerate() {
                        value.store(to.add(point * point_stride + channel));
                    }
                });
            }
        }
    }
}

/// Turns `sums`, laid out as [`InputSpans::output`], into `width` pixels of `channels` floats. `finish.start` is one row.
#[derive(Clone, Copy)]
pub struct OutputSpans<const SIDE: usize> {
    pub sums: Rows,
    pub point_stride: usize,
    pub dilation: usize,
    pub width: usize,
    pub channels: usize,
    pub output: Rows,
    pub finish: Finish,
    /// Rows like the output's that are worth fetching; may be `Rows::NONE`.
    pub destination: Rows,
}

impl<const SIDE: usize> Vectorized for OutputSpans<SIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { sums, point_stride, dilation, width, channels, output, finish, destination } = *self;
        let (low, high) = finish.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        for span in 0..width.div_ceil(TILE * dilation) {
            for phase in 0..dilation {
                let (from, first) = (sums.row(span * dilation + phase), span * TILE * dilation + phase);
                for rows in [destination, finish.residual] {
                    for index in 0..if rows.is_some() { TILE } else { 0 } {
                        prefetch_words(rows.row(first + index * dilation + AHEAD), channels);
                    }
                }
                // SAFETY: within the rows and pixels that the type documents.
                for_each_vector!(V, channels, |channel, count| unsafe {
                    let mut values = [V::splat(0.0); SIDE];
                    let bias = if finish.start.is_some() {
                        V::load_up_to(finish.start.first.add(channel), count)
                    } else {
                        values[0]
                    };
                    for (point, value) in values.iter_mut().enumerate() {
                        *value = V::load(from.add(point * point_stride + channel));
                    }
                    for (index, &value) in Points::output(&values, bias).iter().enumerate() {
                        let (pixel, mut value) = (first + index * dilation, value);
                        if pixel < width {
                            if finish.residual.is_some() {
                                value = value + V::load_up_to(finish.residual.row(pixel).add(channel), count);
                            }
                            let to = output.row(pixel).add(channel).cast_mut();
                            value.clamp(V::splat(low), V::splat(high)).store_up_to(to, count);
                        }
                    }
                });
            }
        }
    }
}
