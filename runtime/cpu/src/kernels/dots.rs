//! The multiply-add of each precision on each instruction set, and the choice among them.

use std::marker::PhantomData;

use super::few_rows::{self, Panels};
use super::gemm::{Dot, Gemm, Panel, tiles};
use crate::simd::scalar::Scalar;
use crate::simd::{InstructionSet, Level, Vector};

/// What a 32-bit word of the two operands holds. All integer forms are exact: none saturates a pair of products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Words {
    F32,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Bf16,
    /// Bytes widened to `i16`.
    I16,
    /// `u8` on the left, `i8` on the right.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    U8,
    /// As `U8`, but products are summed in 16 bits first, so the right operand is a constant whose outliers are taken out.
    SmallBytes,
    #[cfg_attr(not(target_arch = "aarch64"), expect(dead_code))]
    I8,
}

impl Words {
    /// The elements in a word.
    pub fn elements(self) -> usize {
        match self {
            Self::F32 => 1,
            Self::Bf16 | Self::I16 => 2,
            Self::U8 | Self::SmallBytes | Self::I8 => 4,
        }
    }
}

/// Makes the [`Gemm`] of a [`Dot`], with rows of each listed number of vectors. `$heights` is `every`; `five`, where
/// a sixth row has no registers; or `two` for the less used, which then compile three times as fast.
macro_rules! gemm {
    (@every $vectors:literal) => {
        &[
            run::<1, $vectors>, run::<2, $vectors>, run::<3, $vectors>,
            run::<4, $vectors>, run::<5, $vectors>, run::<6, $vectors>,
        ]
    };
    (@five $vectors:literal) => {
        &[run::<1, $vectors>, run::<2, $vectors>, run::<3, $vectors>, run::<4, $vectors>, run::<5, $vectors>]
    };
    (@two $vectors:literal) => {
        &[run::<1, $vectors>, run::<6, $vectors>]
    };
    ($name:literal, $words:ident, $dot:ty, $heights:ident, [$($vectors:literal),*] $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn run<const ROWS: usize, const VECTORS: usize>(
            panel: &Panel,
            first: usize,
            count: usize,
            ahead: *const u8,
            pace: usize,
        ) {
            // SAFETY: the caller's promise.
            unsafe { tiles::<$dot, ROWS, VECTORS>(panel, first, count, ahead, pace) }
        }
        const WIDEST: usize = [$($vectors),*].len();
        const WIDENS: bool = matches!(Words::$words, Words::I16);
        $(#[target_feature(enable = $features)])?
        unsafe fn few<const ROWS: usize, const NARROW: bool>(panels: &Panels) {
            // SAFETY: the caller's promise.
            unsafe { few_rows::multiply::<$dot, ROWS, WIDEST, NARROW>(panels) }
        }
        static GEMM: Gemm = Gemm {
            name: $name,
            words: Words::$words,
            lanes: <<$dot as Dot>::Vector as Vector>::LANES,
            tiles: &[$(gemm!(@$heights $vectors)),*],
            few_rows: [few::<1, false>, few::<2, false>, few::<3, false>],
            few_rows_narrow: [few::<1, WIDENS>, few::<2, WIDENS>, few::<3, WIDENS>],
            matrix_unit: None,
        };
        &GEMM
    }};
}

/// Defines a [`Dot`] from an expression over `sum`, `left` and `right`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! dot {
    ($name:ident, $vector:ty, integer: $integer:literal, unroll: $unroll:literal,
     |$sum:ident, $left:ident, $right:ident| $body:expr) => {
        pub struct $name;

        impl Dot for $name {
            type Vector = $vector;
            const INTEGER: bool = $integer;
            const UNROLL: usize = $unroll;

            #[inline(always)]
            unsafe fn dot($sum: $vector, $left: $vector, $right: $vector) -> $vector {
                // SAFETY: the caller promises the instructions.
                unsafe { $body }
            }
        }
    };
}

struct Fma<V, const UNROLL: usize>(PhantomData<V>);

impl<V: Vector, const UNROLL: usize> Dot for Fma<V, UNROLL> {
    type Vector = V;
    const INTEGER: bool = false;
    const UNROLL: usize = UNROLL;

    #[inline(always)]
    unsafe fn dot(sum: V, left: V, right: V) -> V {
        left.mul_add(right, sum)
    }
}

struct Pairs<V>(PhantomData<V>);

impl<V: Vector> Dot for Pairs<V> {
    type Vector = V;
    const INTEGER: bool = true;
    const UNROLL: usize = 1;

    #[inline(always)]
    unsafe fn dot(sum: V, left: V, right: V) -> V {
        sum.add_ints(left.dot_pairs(right))
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::Dot;
    pub use crate::simd::{avx2::Avx2, avx512::Avx512};

    dot!(Pairs256, Avx2, integer: true, unroll: 4, |sum, left, right| {
        Avx2::from_ints(add_pairs(sum.ints(), left.ints(), right.ints()))
    });

    /// Assembly, because the compiler reorders integer sums, and then runs out of registers.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_pairs(mut sum: __m256i, left: __m256i, right: __m256i) -> __m256i {
        // An output with no type would be taken for an `i32`, and could be given no vector register.
        let mut _products = sum;
        // SAFETY: the instructions touch only these registers.
        unsafe {
            std::arch::asm!(
                "vpmaddwd {products}, {left}, {right}",
                "vpaddd {sum}, {sum}, {products}",
                sum = inout(ymm_reg) sum, left = in(ymm_reg) left, right = in(ymm_reg) right,
                products = out(ymm_reg) _products,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }

    pub struct SmallBytes;

    impl Dot for SmallBytes {
        type Vector = Avx2;
        const INTEGER: bool = true;
        const UNROLL: usize = 4;
        const IN_TWOS: bool = true;

        #[inline(always)]
        unsafe fn dot(sum: Avx2, left: Avx2, right: Avx2) -> Avx2 {
            // SAFETY: the caller promises the instructions.
            unsafe {
                let halves = _mm256_maddubs_epi16(left.ints(), right.ints());
                Avx2::from_ints(_mm256_add_epi32(sum.ints(), _mm256_madd_epi16(halves, _mm256_set1_epi16(1))))
            }
        }

        #[inline(always)]
        unsafe fn dot_two(sum: Avx2, left: [Avx2; 2], right: [*const f32; 2], vector: usize) -> Avx2 {
            let (sum, left) = (sum.ints(), [left[0].ints(), left[1].ints()]);
            // SAFETY: the caller's promise; a row has at most two vectors.
            unsafe {
                Avx2::from_ints(if vector == 0 {
                    add_eight::<0>(sum, left, right)
                } else {
                    add_eight::<32>(sum, left, right)
                })
            }
        }
    }

    /// Assembly, because the compiler would keep the weights in registers, and the sums in memory.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add_eight<const OFFSET: usize>(mut sum: __m256i, left: [__m256i; 2], right: [*const f32; 2]) -> __m256i {
        let (mut _first, mut _second) = (sum, sum);
        // SAFETY: the caller's rows have a vector at this offset, and nothing else is touched but these registers.
        unsafe {
            std::arch::asm!(
                "vpmaddubsw {first}, {left0}, [{right0} + {offset}]",
                "vpmaddubsw {second}, {left1}, [{right1} + {offset}]",
                "vpaddw {first}, {first}, {second}",
                "vpmaddwd {first}, {first}, {ones}",
                "vpaddd {sum}, {sum}, {first}",
                sum = inout(ymm_reg) sum, left0 = in(ymm_reg) left[0], left1 = in(ymm_reg) left[1],
                right0 = in(reg) right[0], right1 = in(reg) right[1], offset = const OFFSET,
                ones = in(ymm_reg) _mm256_set1_epi16(1), first = out(ymm_reg) _first, second = out(ymm_reg) _second,
                options(pure, readonly, nostack, preserves_flags),
            );
        }
        sum
    }

    dot!(Vnni256, Avx2, integer: true, unroll: 2, |sum, left, right| {
        Avx2::from_ints(_mm256_dpbusd_avx_epi32(sum.ints(), left.ints(), right.ints()))
    });
    dot!(Vnni512, Avx512, integer: true, unroll: 1, |sum, left, right| {
        Avx512::from_ints(_mm512_dpbusd_epi32(sum.ints(), left.ints(), right.ints()))
    });
    dot!(Bf16, Avx512, integer: false, unroll: 1, |sum, left, right| {
        Avx512(_mm512_dpbf16_ps(sum.0, transmute::<__m512, __m512bh>(left.0), transmute::<__m512, __m512bh>(right.0)))
    });
}

#[cfg(target_arch = "aarch64")]
pub(super) mod arm {
    use std::arch::aarch64::*;

    use super::Dot;
    pub use crate::simd::neon::Neon;

    dot!(Sdot, Neon, integer: true, unroll: 2, |sum, left, right| {
        Neon::from_ints(sdot(sum.ints(), left.ints(), right.ints()))
    });

    /// Assembly, because the intrinsic is not stable.
    #[inline]
    #[target_feature(enable = "neon,dotprod")]
    fn sdot(mut sum: int32x4_t, left: int32x4_t, right: int32x4_t) -> int32x4_t {
        // SAFETY: the instruction touches only these registers.
        unsafe {
            std::arch::asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sum, in(vreg) left, in(vreg) right,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }
}

impl Gemm {
    /// The same with Intel's matrix unit, if the processor has it. There is one caller for each value of `INTEGER`.
    #[cfg(target_arch = "x86_64")]
    fn with_amx<const INTEGER: bool>(&'static self) -> &'static Self {
        use super::amx;
        static WITH: [std::sync::OnceLock<Gemm>; 2] = [const { std::sync::OnceLock::new() }; 2];
        let name = if INTEGER { "amx" } else { "amx bf16" };
        let with = || Self { name, matrix_unit: Some(amx::try_run::<INTEGER>), ..*self };
        if amx::is_present() { WITH[usize::from(INTEGER)].get_or_init(with) } else { self }
    }

    pub fn f32(set: InstructionSet) -> &'static Self {
        match set.level() {
            Level::Scalar => gemm!("f32", F32, Fma<Scalar, 1>, two, [1, 2]),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => gemm!("f32", F32, Fma<x86::Avx2, 4>, every, [1, 2], "avx2,fma"),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => gemm!("f32", F32, Fma<x86::Avx512, 1>, every, [1, 2, 3, 4], "avx512f"),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => gemm!("f32", F32, Fma<arm::Neon, 2>, every, [1, 2, 3, 4], "neon"),
        }
    }

    /// Only where the processor multiplies `bf16` natively.
    pub fn bf16(set: InstructionSet) -> Option<&'static Self> {
        match set.level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if is_x86_feature_detected!("avx512bf16") => {
                Some(gemm!("bf16", Bf16, x86::Bf16, two, [1, 2, 3, 4], "avx512f,avx512bf16").with_amx::<false>())
            }
            _ => None,
        }
    }

    /// The form that works on any processor with this instruction set.
    pub fn i16(set: InstructionSet) -> &'static Self {
        match set.level() {
            Level::Scalar => gemm!("i16", I16, Pairs<Scalar>, two, [1, 2]),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => gemm!("i16", I16, x86::Pairs256, every, [1, 2], "avx2"),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => gemm!("i16", I16, Pairs<x86::Avx512>, two, [1, 2, 3, 4], "avx512f,avx512bw"),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => gemm!("i16", I16, Pairs<arm::Neon>, two, [1, 2, 3], "neon"),
        }
    }

    /// Faster than [`Self::i16`], for the weights that suit it.
    pub fn small_bytes(set: InstructionSet) -> Option<&'static Self> {
        match set.level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => Some(gemm!("small bytes", SmallBytes, x86::SmallBytes, five, [1, 2], "avx2")),
            _ => None,
        }
    }

    /// Only where the processor sums four products of bytes at once.
    pub fn bytes(set: InstructionSet) -> Option<&'static Self> {
        match set.level() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 if is_x86_feature_detected!("avxvnni") => {
                Some(gemm!("vnni", U8, x86::Vnni256, two, [1, 2], "avx2,avxvnni"))
            }
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if is_x86_feature_detected!("avx512vnni") => {
                Some(gemm!("vnni", U8, x86::Vnni512, every, [1, 2, 3, 4], "avx512f,avx512vnni").with_amx::<true>())
            }
            #[cfg(target_arch = "aarch64")]
            Level::Neon if std::arch::is_aarch64_feature_detected!("dotprod") => {
                Some(gemm!("sdot", I8, arm::Sdot, every, [1, 2, 3, 4], "neon,dotprod"))
            }
            _ => None,
        }
    }
}
