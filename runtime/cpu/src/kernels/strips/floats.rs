//! Turns the weights of strips into f32: in registers as they are multiplied with a row or two, or into a panel for
//! the [register tile](crate::kernels::gemm) of many rows.

use std::marker::PhantomData;
use std::ops::Range;

use megenginelite_graph::DType;

use super::{Tile, load_numbers};
use crate::kernels::gemm::Rows;
use crate::simd::{InstructionSet, Vector, Vectorized, prefetch, prefetch_near};
use crate::strips::{Blocks, Encoding, Strips, code_shift};

/// With more rows, decoding the weights once for all of them is faster.
pub const MOST_ROWS: usize = 2;

/// How a *step* of a strip, a vector of words or of floats, becomes weights.
trait Decode {
    /// In each lane of a step.
    const WEIGHTS: usize;
    const BYTES: usize;

    /// Weight number `index` of the step at `from`, before its scale.
    unsafe fn level<V: Vector>(from: *const u8, index: usize, zero_points: V, table: &[f32; 16]) -> V;
}

/// Floats of the dtype with this position in [`DType::ALL`].
struct Plain<const DTYPE: usize>;

impl<const DTYPE: usize> Decode for Plain<DTYPE> {
    const WEIGHTS: usize = 1;
    const BYTES: usize = DType::ALL[DTYPE].size();

    #[inline(always)]
    unsafe fn level<V: Vector>(from: *const u8, _: usize, _: V, _: &[f32; 16]) -> V {
        // SAFETY: the caller's promise.
        unsafe { load_numbers(DType::ALL[DTYPE], from) }
    }
}

struct Linear<const BITS: usize>;

impl<const BITS: usize> Decode for Linear<BITS> {
    const WEIGHTS: usize = 32 / BITS;
    const BYTES: usize = 4;

    #[inline(always)]
    unsafe fn level<V: Vector>(from: *const u8, index: usize, zero_points: V, _: &[f32; 16]) -> V {
        // SAFETY: the caller's promise.
        let codes = unsafe { V::load(from.cast()) }.shift_right(code_shift(BITS, index));
        codes.and(codes.constant(f32::from_bits((1 << BITS) - 1))).ints_to_floats() - zero_points
    }
}

struct Table;

impl Decode for Table {
    const WEIGHTS: usize = 8;
    const BYTES: usize = 4;

    #[inline(always)]
    unsafe fn level<V: Vector>(from: *const u8, index: usize, _: V, table: &[f32; 16]) -> V {
        // SAFETY: the caller's promise.
        unsafe { V::load(from.cast()) }.shift_right(code_shift(4, index)).look_up(table)
    }
}

/// A loop that is compiled once for each way to decode, on each instruction set.
trait Decoding {
    unsafe fn run<V: Vector, D: Decode>(&self, table: &[f32; 16]);
}

struct With<'a, K, D>(&'a K, [f32; 16], PhantomData<D>);

impl<K: Decoding, D: Decode> Vectorized for With<'_, K, D> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.run::<V, D>(&self.1) }
    }
}

unsafe fn run(set: InstructionSet, encoding: &Encoding, kernel: &impl Decoding) {
    macro_rules! with {
        ($decode:ty, $table:expr) => {
            // SAFETY: the caller's promise.
            unsafe { set.run(&With::<_, $decode>(kernel, $table, PhantomData)) }
        };
    }
    const NONE: [f32; 16] = [0.0; 16];
    match encoding {
        Encoding::Floats(DType::F16) => with!(Plain<{ DType::F16 as usize }>, NONE),
        Encoding::Floats(DType::BF16) => with!(Plain<{ DType::BF16 as usize }>, NONE),
        Encoding::Floats(_) => with!(Plain<{ DType::F32 as usize }>, NONE),
        Encoding::Blocks(Blocks { codebook: Some(codebook), .. }) => with!(Table, codebook.values()),
        // Where a table fits one register, a lookup does the work of three instructions.
        Encoding::Blocks(Blocks { bits: 4, zero_points: None, .. }) if set.lanes() == 16 => {
            with!(Table, std::array::from_fn(|code| code as f32 - 8.0))
        }
        Encoding::Blocks(Blocks { bits: 2, .. }) => with!(Linear<2>, NONE),
        Encoding::Blocks(Blocks { bits: 4, .. }) => with!(Linear<4>, NONE),
        Encoding::Blocks(_) => with!(Linear<8>, NONE),
    }
}

/// The weights in a block, and its bytes in a strip. Floats are one block.
#[inline(always)]
fn block_size(strips: &Strips) -> (usize, usize) {
    match &strips.encoding {
        Encoding::Floats(_) => (strips.depth, strips.strip_bytes()),
        Encoding::Blocks(blocks) => (blocks.length, strips.lanes * blocks.bytes()),
    }
}

/// The scales and the zero points of the block at `block`.
#[inline(always)]
unsafe fn factors<V: Vector>(strips: &Strips, block: *const u8) -> [V; 2] {
    // SAFETY: the caller's promise.
    unsafe {
        let Encoding::Blocks(blocks) = &strips.encoding else { return [V::splat(1.0), V::splat(0.0)] };
        let scales = block.add(V::LANES * blocks.code_bytes());
        let zero_points = match blocks.zero_points {
            Some(dtype) => load_numbers(dtype, scales.add(V::LANES * blocks.scales.size())),
            None => V::splat(blocks.middle()),
        };
        [load_numbers(blocks.scales, scales), zero_points]
    }
}

/// The number that the depth must be a multiple of for [`multiply`], and that the start of an [`Expand`] must be one of.
pub fn depth_step(strips: &Strips) -> usize {
    match &strips.encoding {
        Encoding::Floats(_) => 1,
        Encoding::Blocks(blocks) => 32 / blocks.bits,
    }
}

/// Computes a tile of up to [`MOST_ROWS`] rows.
///
/// # Safety
/// The tile is valid for `rows` rows, and `left` has as many of the strips' depth.
pub unsafe fn multiply(set: InstructionSet, tile: &Tile, left: Rows, rows: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match rows {
            1 => run(set, &tile.strips.encoding, &Multiply::<1, 4> { tile, left }),
            _ => run(set, &tile.strips.encoding, &Multiply::<MOST_ROWS, 2> { tile, left }),
        }
    }
}

struct Multiply<'a, const ROWS: usize, const STRIPS: usize> {
    tile: &'a Tile<'a>,
    left: Rows,
}

impl<const ROWS: usize, const STRIPS: usize> Decoding for Multiply<'_, ROWS, STRIPS> {
    #[inline(always)]
    unsafe fn run<V: Vector, D: Decode>(&self, table: &[f32; 16]) {
        let Self { tile, left } = *self;
        let (depth, (length, block_bytes)) = (tile.strips.depth, block_size(tile.strips));
        // SAFETY: all accesses stay within the tile's strips, and the depth of its rows.
        unsafe {
            let zero = V::splat(0.0);
            for pass in 0..tile.passes::<V, STRIPS>() {
                let (columns, weights) = tile.streams::<V, STRIPS>(pass);
                let mut totals = [[zero; STRIPS]; ROWS];
                for block in 0..depth.div_ceil(length) {
                    let (mut sums, mut block_factors) = ([[zero; STRIPS]; ROWS], [[zero; 2]; STRIPS]);
                    for stream in 0..STRIPS {
                        block_factors[stream] = factors(tile.strips, weights[stream].add(block * block_bytes));
                    }
                    for step in 0..length.min(depth - block * length) / D::WEIGHTS {
                        let offset = block * block_bytes + step * D::BYTES * V::LANES;
                        let left = left.from(0, block * length + step * D::WEIGHTS);
                        for weights in weights {
                            prefetch_near(weights.wrapping_add(offset + tile.ahead));
                        }
                        for index in 0..D::WEIGHTS {
                            for stream in 0..STRIPS {
                                let level =
                                    D::level(weights[stream].add(offset), index, block_factors[stream][1], table);
                                for (row, sums) in sums.iter_mut().enumerate() {
                                    sums[stream] = level.mul_add(V::splat(*left.row(row).add(index)), sums[stream]);
                                }
                            }
                        }
                    }
                    for row in 0..ROWS {
                        for stream in 0..STRIPS {
                            totals[row][stream] =
                                sums[row][stream].mul_add(block_factors[stream][0], totals[row][stream]);
                        }
                    }
                }
                tile.store(columns, totals);
            }
        }
    }
}

/// Writes a part of the depth of `count` strips as rows of f32. `output` has room for whole steps.
pub struct Expand<'a> {
    pub strips: &'a Strips,
    /// The first strip.
    pub weights: *const u8,
    pub count: usize,
    pub depth: Range<usize>,
    pub output: Rows,
}

impl Expand<'_> {
    /// # Safety
    /// The pointers are valid as the type documents.
    pub unsafe fn run(&self, set: InstructionSet) {
        // SAFETY: the caller's promise.
        unsafe { run(set, &self.strips.encoding, self) }
    }
}

impl Decoding for Expand<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector, D: Decode>(&self, table: &[f32; 16]) {
        let Self { strips, weights, count, depth: Range { start, end }, output } = *self;
        let ((length, block_bytes), strip_bytes) = (block_size(strips), strips.strip_bytes());
        for strip in 0..count {
            for block in start / length..end.div_ceil(length) {
                let first = start.max(block * length);
                // SAFETY: the block is within the strips, and its steps are within the output.
                unsafe {
                    let from = weights.add(strip * strip_bytes + block * block_bytes);
                    let [scales, zero_points] = factors::<V>(strips, from);
                    let mut from = from.add((first - block * length) / D::WEIGHTS * D::BYTES * V::LANES);
                    let mut to = output.from(first - start, strip * V::LANES);
                    for _ in 0..(end.min((block + 1) * length) - first).div_ceil(D::WEIGHTS) {
                        // The same part of the next panel.
                        prefetch(from.wrapping_add(count * strip_bytes));
                        let mut levels = [scales; 16];
                        for (index, level) in levels[..D::WEIGHTS].iter_mut().enumerate() {
                            *level = D::level(from, index, zero_points, table) * scales;
                        }
                        for (index, level) in levels[..D::WEIGHTS].iter().enumerate() {
                            level.store(to.row(index).cast_mut());
                        }
                        (from, to) = (from.add(D::BYTES * V::LANES), to.from(D::WEIGHTS, 0));
                    }
                }
            }
        }
    }
}
