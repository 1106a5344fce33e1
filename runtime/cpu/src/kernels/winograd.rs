//! The transforms of Winograd's minimal filtering, F(2x2, 3x3) and F(4x4, 3x3). `SIDE` is the side of an input
//! tile, 4 or 6; an output tile is 2 smaller.

use super::gemm::{Finish, Rows};
use crate::simd::{Vector, Vectorized};

// F(4, 3) interpolates at 0, ±A, ±B and infinity. These points lose several times less precision than ±1 and ±2,
// and their powers are exact in binary.
const A: f32 = 0.625;
const B: f32 = 1.5;

#[inline(always)]
fn scaled_sum<V: Vector>(x: V, factor: f32, addend: V) -> V {
    x.mul_add(x.constant(factor), addend)
}

#[inline(always)]
fn input_line<V: Vector, const SIDE: usize>(d: [V; 6]) -> [V; 6] {
    if SIDE == 4 {
        return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3], d[0], d[0]];
    }
    let (even_a, odd_a) = (scaled_sum(d[2], -B * B, d[4]), scaled_sum(d[1], -B * B, d[3]));
    let (even_b, odd_b) = (scaled_sum(d[2], -A * A, d[4]), scaled_sum(d[1], -A * A, d[3]));
    [
        scaled_sum(d[0], A * A * B * B, scaled_sum(d[2], -A * A - B * B, d[4])),
        scaled_sum(odd_a, A, even_a),
        scaled_sum(odd_a, -A, even_a),
        scaled_sum(odd_b, B, even_b),
        scaled_sum(odd_b, -B, even_b),
        scaled_sum(d[1], A * A * B * B, scaled_sum(d[3], -A * A - B * B, d[5])),
    ]
}

#[inline(always)]
fn weight_line<V: Vector, const SIDE: usize>(g: [V; 3]) -> [V; 6] {
    if SIDE == 4 {
        let half = g[0].constant(0.5);
        return [g[0], (g[0] + g[2] + g[1]) * half, (g[0] + g[2] - g[1]) * half, g[2], g[0], g[0]];
    }
    let (even_a, even_b) = (scaled_sum(g[2], A * A, g[0]), scaled_sum(g[2], B * B, g[0]));
    let scale_a = g[0].constant(1.0 / (2.0 * A * A * (A * A - B * B)));
    let scale_b = g[0].constant(1.0 / (2.0 * B * B * (B * B - A * A)));
    [
        g[0] * g[0].constant(1.0 / (A * A * B * B)),
        scaled_sum(g[1], A, even_a) * scale_a,
        scaled_sum(g[1], -A, even_a) * scale_a,
        scaled_sum(g[1], B, even_b) * scale_b,
        scaled_sum(g[1], -B, even_b) * scale_b,
        g[2],
    ]
}

#[inline(always)]
fn output_line<V: Vector, const SIDE: usize>(m: [V; 6]) -> [V; 4] {
    let (sum_a, difference_a) = (m[1] + m[2], m[1] - m[2]);
    if SIDE == 4 {
        return [m[0] + sum_a, difference_a - m[3], m[0], m[0]];
    }
    let (sum_b, difference_b) = (m[3] + m[4], m[3] - m[4]);
    [
        m[0] + sum_a + sum_b,
        scaled_sum(difference_a, A, difference_b * m[0].constant(B)),
        scaled_sum(sum_a, A * A, sum_b * m[0].constant(B * B)),
        scaled_sum(difference_a, A * A * A, scaled_sum(difference_b, B * B * B, m[5])),
    ]
}

/// Transforms one tile. Each of the first `SIDE * SIDE` pixels has `channels` floats. `output` has as many rows,
/// `stride` apart, with room for whole vectors.
pub struct InputTile<'a, const SIDE: usize> {
    pub pixels: &'a [*const f32; 36],
    pub channels: usize,
    pub output: *mut f32,
    pub stride: usize,
}

impl<const SIDE: usize> InputTile<'_, SIDE> {
    #[inline(always)]
    unsafe fn vector<V: Vector>(&self, channel: usize, count: usize) {
        let Self { pixels, output, stride, .. } = *self;
        // SAFETY: within the pixels and rows that the type documents.
        unsafe {
            let mut columns = [[V::splat(0.0); 6]; 6];
            for x in 0..SIDE {
                for y in 0..SIDE {
                    columns[x][y] = V::load_up_to(pixels[y * SIDE + x].add(channel), count);
                }
                columns[x] = input_line::<V, SIDE>(columns[x]);
            }
            let mut to = output.add(channel);
            for y in 0..SIDE {
                for value in &input_line::<V, SIDE>(across(&columns, y))[..SIDE] {
                    value.store(to);
                    to = to.wrapping_add(stride);
                }
            }
        }
    }
}

#[inline(always)]
fn across<V: Copy, const N: usize>(columns: &[[V; N]; 6], y: usize) -> [V; 6] {
    [columns[0][y], columns[1][y], columns[2][y], columns[3][y], columns[4][y], columns[5][y]]
}

impl<const SIDE: usize> Vectorized for InputTile<'_, SIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller's promise.
        unsafe { for_each_vector!(V, self.channels, |channel, count| self.vector::<V>(channel, count)) }
    }
}

/// Transforms `count` floats, a whole number of vectors, of each of 9 rows of weights into `SIDE * SIDE` rows.
pub struct WeightTransform<const SIDE: usize> {
    pub input: Rows,
    pub count: usize,
    pub output: *mut f32,
    pub stride: usize,
}

impl<const SIDE: usize> Vectorized for WeightTransform<SIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: within the rows that the type documents.
        unsafe {
            for index in (0..self.count).step_by(V::LANES) {
                let (input, mut columns) = (self.input.from(0, index), [[V::splat(0.0); 6]; 3]);
                for (x, column) in columns.iter_mut().enumerate() {
                    let taps = [V::load(input.row(x)), V::load(input.row(3 + x)), V::load(input.row(6 + x))];
                    *column = weight_line::<V, SIDE>(taps);
                }
                #[expect(clippy::needless_range_loop, reason = "`y` runs across the columns")]
                for y in 0..SIDE {
                    let line = weight_line::<V, SIDE>([columns[0][y], columns[1][y], columns[2][y]]);
                    for (x, value) in line[..SIDE].iter().enumerate() {
                        value.store(self.output.add((y * SIDE + x) * self.stride + index));
                    }
                }
            }
        }
    }
}

/// Turns `SIDE * SIDE` rows of sums, in whole vectors, into `height` by `width` pixels of `channels` floats.
/// Pixel `(y, x)` is row `y * output_width + x` of the output and row `y * image_width + x` of the residual;
/// `finish.start` is one row.
pub struct OutputTile<const SIDE: usize> {
    pub sums: Rows,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    pub image_width: usize,
    pub output: *mut f32,
    pub output_stride: usize,
    pub output_width: usize,
    pub finish: Finish,
}

impl<const SIDE: usize> OutputTile<SIDE> {
    #[inline(always)]
    unsafe fn vector<V: Vector>(&self, channel: usize, count: usize) {
        let Self { sums, height, width, image_width, output, output_stride, output_width, finish, .. } = *self;
        let (low, high) = finish.clamp.unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        // SAFETY: within the rows and pixels that the type documents.
        unsafe {
            let zero = V::splat(0.0);
            let bias =
                if finish.start.is_some() { V::load_up_to(finish.start.first.add(channel), count) } else { zero };
            let mut columns = [[zero; 4]; 6];
            for (x, column) in columns[..SIDE].iter_mut().enumerate() {
                let mut line = [zero; 6];
                for (y, value) in line[..SIDE].iter_mut().enumerate() {
                    *value = V::load(sums.row(y * SIDE + x).add(channel));
                }
                *column = output_line::<V, SIDE>(line);
            }
            for y in 0..SIDE - 2 {
                for (x, value) in output_line::<V, SIDE>(across(&columns, y))[..SIDE - 2].iter().enumerate() {
                    if y < height && x < width {
                        let (pixel, mut value) = (y * image_width + x, *value + bias);
                        if finish.residual.is_some() {
                            value = value + V::load_up_to(finish.residual.row(pixel).add(channel), count);
                        }
                        let value = value.clamp(V::splat(low), V::splat(high));
                        value.store_up_to(output.add((y * output_width + x) * output_stride + channel), count);
                    }
                }
            }
        }
    }
}

impl<const SIDE: usize> Vectorized for OutputTile<SIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller's promise.
        unsafe { for_each_vector!(V, self.channels, |channel, count| self.vector::<V>(channel, count)) }
    }
}
