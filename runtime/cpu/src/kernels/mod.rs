//! Single-threaded loops over raw memory. They know nothing of graphs; each argument type says what must be valid.

/// Runs `$body` for each vector of a row of `$length` floats, given its start and its number of lanes. Whole vectors
/// and the last partial one get separate copies, so that the former are free of masks.
macro_rules! for_each_vector {
    ($vector:ident, $length:expr, |$start:ident, $count:ident| $body:expr) => {{
        let (length, mut $start) = ($length, 0);
        while $start + $vector::LANES <= length {
            let $count = $vector::LANES;
            $body;
            $start += $vector::LANES;
        }
        if $start < length {
            let $count = length % $vector::LANES;
            $body;
        }
    }};
}

/// A plain loop as an `unsafe fn` for an instruction set, which the compiler vectorises. On x86 that is for AVX2 at most,
/// which is as fast as the cache for such loops.
macro_rules! autovectorized {
    ($set:expr, |$($argument:ident: $ty:ty),+| $body:expr) => {{
        #[inline(always)]
        unsafe fn plain($($argument: $ty),+) {
            // SAFETY: the caller's promise.
            unsafe { $body }
        }
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
        unsafe fn wide($($argument: $ty),+) {
            // SAFETY: the caller's promise.
            unsafe { plain($($argument),+) }
        }
        if $set.has_avx2() { wide as unsafe fn($($ty),+) } else { plain }
    }};
}

#[cfg(target_arch = "x86_64")]
pub mod amx;
pub mod blend;
pub mod copy;
pub mod depthwise;
pub mod dots;
pub mod elementwise;
pub mod few_rows;
pub mod fold;
pub mod gemm;
pub mod lines;
pub mod loops;
pub mod masked;
pub mod rows;
pub mod sequence;
pub mod sort;
pub mod sparse;
pub mod strips;
pub mod table;
pub mod transpose;
pub mod typed;
pub mod winograd;
pub mod winograd_1d;
