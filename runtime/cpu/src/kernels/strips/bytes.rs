//! Multiplies quantized weights with [int8 data](super::quantize), by dot products of four bytes.

use super::quantize::{Group, LONGEST_GROUP};
use super::{Tile, load_numbers};
use crate::simd::{InstructionSet, Level, Vector, prefetch_near};
use crate::strips::Blocks;

/// How unsigned codes of `BITS` bits, each in a byte, are multiplied with signed bytes and summed over one group.
trait ByteDot {
    type Vector: Vector;

    /// The sum of no products, given [`Group::start`].
    #[inline(always)]
    fn first<const BITS: usize>(start: Self::Vector) -> Self::Vector {
        start
    }

    /// # Safety
    /// The instructions of the implementation are supported.
    unsafe fn add<const BITS: usize>(sum: Self::Vector, codes: Self::Vector, data: Self::Vector) -> Self::Vector;

    /// The `i32` sums of products with centred codes.
    #[inline(always)]
    fn last<const BITS: usize>(sum: Self::Vector, _start: Self::Vector) -> Self::Vector {
        sum
    }
}

/// Computes a tile from the interleaved groups of its rows.
pub type Multiply = unsafe fn(&Tile, &Blocks, *const Group);

/// The kernels for one width of codes, each with its number of rows. The tallest is first, and the last has one row.
pub type ByteTiles = [(usize, Multiply); 3];

/// The elements of data that share a scale, for weights in such blocks.
#[inline]
pub fn group_length(blocks: &Blocks) -> usize {
    if blocks.length.is_multiple_of(LONGEST_GROUP) { LONGEST_GROUP } else { LONGEST_GROUP / 2 }
}

#[inline(always)]
unsafe fn multiply<D: ByteDot, const BITS: usize, const ROWS: usize, const STRIPS: usize>(
    tile: &Tile,
    blocks: &Blocks,
    data: *const Group,
) {
    let (lanes, length) = (D::Vector::LANES, group_length(blocks));
    let (groups, count) = (blocks.length / length, tile.strips.depth.div_ceil(blocks.length));
    // SAFETY: the caller promises whole strips, and a group for each row of each part of their blocks.
    unsafe {
        let zero = D::Vector::splat(0.0);
        for pass in 0..tile.passes::<D::Vector, STRIPS>() {
            let (columns, weights) = tile.streams::<D::Vector, STRIPS>(pass);
            let (mut totals, mut data) = ([[zero; STRIPS]; ROWS], data.cast::<[Group; ROWS]>());
            for block in 0..count {
                let mut offset = block * lanes * blocks.bytes();
                let scales = offset + lanes * blocks.code_bytes();
                for _ in 0..groups {
                    let mut sums = [[zero; STRIPS]; ROWS];
                    for (row, sums) in sums.iter_mut().enumerate() {
                        *sums = [D::first::<BITS>(D::Vector::splat((*data)[row].start)); STRIPS];
                    }
                    // A constant bound, so that the loop is unrolled.
                    for word in 0..LONGEST_GROUP * BITS / 32 {
                        if word == LONGEST_GROUP * BITS / 64 && length < LONGEST_GROUP {
                            break;
                        }
                        add_word::<D, BITS, ROWS, STRIPS>(&mut sums, &weights, offset, tile.ahead, data, word);
                        offset += 4 * lanes;
                    }
                    for stream in 0..STRIPS {
                        let (from, mut dots) = (weights[stream].add(scales), [zero; ROWS]);
                        prefetch_near(from.wrapping_add(tile.ahead));
                        for row in 0..ROWS {
                            let start = D::Vector::splat((*data)[row].start);
                            dots[row] = D::last::<BITS>(sums[row][stream], start).ints_to_floats();
                        }
                        if let Some(dtype) = blocks.zero_points {
                            let zero_points = load_numbers(dtype, from.add(lanes * blocks.scales.size()));
                            let shift = D::Vector::splat(blocks.middle()) - zero_points;
                            for (row, dot) in dots.iter_mut().enumerate() {
                                *dot = shift.mul_add(D::Vector::splat((*data)[row].sum), *dot);
                            }
                        }
                        let scales: D::Vector = load_numbers(blocks.scales, from);
                        for row in 0..ROWS {
                            let scales = scales * D::Vector::splat((*data)[row].scale);
                            totals[row][stream] = dots[row].mul_add(scales, totals[row][stream]);
                        }
                    }
                    data = data.add(1);
                }
            }
            tile.store(columns, totals);
        }
    }
}

/// Adds the products of the vector at `offset` of each strip, which is word number `word` of the groups `data`.
#[inline(always)]
unsafe fn add_word<D: ByteDot, const BITS: usize, const ROWS: usize, const STRIPS: usize>(
    sums: &mut [[D::Vector; STRIPS]; ROWS],
    weights: &[*const u8; STRIPS],
    offset: usize,
    ahead: usize,
    data: *const [Group; ROWS],
    word: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let mask = D::Vector::splat(f32::from_bits(((1 << BITS) - 1) * 0x0101_0101));
        let (mut words, mut codes) = ([mask; STRIPS], [mask; STRIPS]);
        for stream in 0..STRIPS {
            words[stream] = D::Vector::load(weights[stream].add(offset).cast());
            prefetch_near(weights[stream].wrapping_add(offset + ahead));
        }
        for field in 0..8 / BITS {
            for stream in 0..STRIPS {
                codes[stream] = words[stream].shift_right((field * BITS) as u32).and(mask);
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                let four = (&raw const (*data)[row].words).cast::<f32>().add(word * 8 / BITS + field);
                let four = D::Vector::splat(*four);
                for stream in 0..STRIPS {
                    sums[stream] = D::add::<BITS>(sums[stream], codes[stream], four);
                }
            }
        }
    }
}

/// The [`ByteTiles`] of a [`ByteDot`] for codes of `$bits` bits.
macro_rules! tiles {
    ($dot:ty, $bits:expr, $tallest:literal, $features:literal) => {{
        #[target_feature(enable = $features)]
        unsafe fn run<const BITS: usize, const ROWS: usize, const STRIPS: usize>(
            tile: &Tile,
            blocks: &Blocks,
            data: *const Group,
        ) {
            // SAFETY: the caller's promise.
            unsafe { multiply::<$dot, BITS, ROWS, STRIPS>(tile, blocks, data) }
        }
        fn all<const BITS: usize>() -> ByteTiles {
            [($tallest, run::<BITS, $tallest, 2>), (2, run::<BITS, 2, 2>), (1, run::<BITS, 1, 4>)]
        }
        match $bits {
            2 => all::<2>(),
            4 => all::<4>(),
            _ => all::<8>(),
        }
    }};
}

/// The kernels and their name, where the processor multiplies bytes faster than floats. With `widen`, they use no
/// instruction that sums four products at once.
pub fn tiles(set: InstructionSet, bits: usize, widen: bool) -> Option<(&'static str, ByteTiles)> {
    match set.level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 if !widen && is_x86_feature_detected!("avx512vnni") => {
            Some(("int8 vnni", tiles!(x86::Vnni512, bits, 6, "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
        }
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => Some(("int8", tiles!(x86::Pairs512, bits, 5, "avx512f,avx512bw,avx512dq,avx512vl"))),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 if !widen && is_x86_feature_detected!("avxvnni") => {
            Some(("int8 vnni", tiles!(x86::Vnni256, bits, 4, "avx2,fma,f16c,avxvnni")))
        }
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => Some(("int8", tiles!(x86::Pairs256, bits, 4, "avx2,fma,f16c"))),
        #[cfg(target_arch = "aarch64")]
        Level::Neon if !widen && std::arch::is_aarch64_feature_detected!("dotprod") => {
            Some(("int8 sdot", tiles!(arm::Sdot, bits, 6, "neon,dotprod")))
        }
        _ => None,
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::ByteDot;
    use crate::simd::Vector;
    use crate::simd::avx2::Avx2;
    use crate::simd::avx512::Avx512;

    macro_rules! vnni {
        ($name:ident, $vector:ident, $dot:ident) => {
            pub struct $name;

            impl ByteDot for $name {
                type Vector = $vector;

                #[inline(always)]
                unsafe fn add<const BITS: usize>(sum: $vector, codes: $vector, data: $vector) -> $vector {
                    // SAFETY: the caller promises the instruction.
                    unsafe { $vector::from_ints($dot(sum.ints(), codes.ints(), data.ints())) }
                }
            }
        };
    }

    vnni!(Vnni256, Avx2, _mm256_dpbusd_avx_epi32);
    vnni!(Vnni512, Avx512, _mm512_dpbusd_epi32);

    /// Sums pairs of products as `i16`, which holds a whole group of them for codes of up to 4 bits: 16 * 15 * 127.
    /// One pair with codes of 8 bits could saturate, so those are multiplied one at a time.
    macro_rules! pairs {
        ($name:ident, $vector:ident, $register:ident, $features:literal, $pairs:ident) => {
            pub struct $name;

            impl $name {
                /// Assembly, because the compiler reorders integer sums, and then runs out of registers.
                #[inline]
                #[target_feature(enable = $features)]
                fn add_pairs(sum: $vector, codes: $vector, data: $vector) -> $vector {
                    // An output with no type would be taken for an `i32`, and could be given no vector register.
                    let (mut sum, mut _products) = (sum.ints(), sum.ints());
                    // SAFETY: the instructions touch only these registers, and the arguments prove them supported.
                    unsafe {
                        std::arch::asm!(
                            "vpmaddubsw {products}, {codes}, {data}",
                            "vpaddw {sum}, {sum}, {products}",
                            sum = inout($register) sum, codes = in($register) codes.ints(),
                            data = in($register) data.ints(), products = out($register) _products,
                            options(pure, nomem, nostack, preserves_flags),
                        );
                        $vector::from_ints(sum)
                    }
                }

                #[inline(always)]
                fn widen(pairs: $vector) -> $vector {
                    pairs.dot_pairs(pairs.constant(f32::from_bits(0x0001_0001)))
                }
            }

            impl ByteDot for $name {
                type Vector = $vector;

                #[inline(always)]
                fn first<const BITS: usize>(start: $vector) -> $vector {
                    start.constant(0.0)
                }

                #[inline(always)]
                unsafe fn add<const BITS: usize>(sum: $vector, codes: $vector, data: $vector) -> $vector {
                    // SAFETY: the caller promises the instructions.
                    unsafe {
                        if BITS < 8 {
                            return Self::add_pairs(sum, codes, data);
                        }
                        let even = codes.and(codes.constant(f32::from_bits(0x00ff_00ff)));
                        let odd = Self::widen($vector::from_ints($pairs(codes.xor(even).ints(), data.ints())));
                        sum.add_ints(Self::widen($vector::from_ints($pairs(even.ints(), data.ints()))).add_ints(odd))
                    }
                }

                #[inline(always)]
                fn last<const BITS: usize>(sum: $vector, start: $vector) -> $vector {
                    start.add_ints(if BITS < 8 { Self::widen(sum) } else { sum })
                }
            }
        };
    }

    pairs!(Pairs256, Avx2, ymm_reg, "avx2", _mm256_maddubs_epi16);
    pairs!(Pairs512, Avx512, zmm_reg, "avx512f,avx512bw", _mm512_maddubs_epi16);
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use super::ByteDot;
    use crate::kernels::dots::arm;
    use crate::kernels::gemm::Dot;
    use crate::simd::Vector;
    use crate::simd::neon::Neon;

    /// Both operands are signed, so codes of 8 bits are centred before they are multiplied.
    pub struct Sdot;

    impl ByteDot for Sdot {
        type Vector = Neon;

        #[inline(always)]
        fn first<const BITS: usize>(start: Neon) -> Neon {
            if BITS < 8 { start } else { start.constant(0.0) }
        }

        #[inline(always)]
        unsafe fn add<const BITS: usize>(sum: Neon, codes: Neon, data: Neon) -> Neon {
            let codes = if BITS < 8 { codes } else { codes.xor(codes.constant(f32::from_bits(0x8080_8080))) };
            // SAFETY: the caller promises the instruction.
            unsafe { arm::Sdot::dot(sum, codes, data) }
        }
    }
}
