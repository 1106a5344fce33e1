//! AVX2 with FMA and F16C.

use std::arch::x86_64::*;

use super::{Vector, Vectorized};

#[derive(Clone, Copy)]
pub struct Avx2(__m256);

pub fn detected() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("popcnt")
}

#[target_feature(enable = "avx2,fma,f16c,bmi1,popcnt")]
pub unsafe fn run(kernel: &impl Vectorized) {
    // SAFETY: the caller's promise.
    unsafe { kernel.run::<Avx2>() }
}

arithmetic!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Avx2 {
    intrinsics! {
        pub fn ints(self) -> __m256i { _mm256_castps_si256(self.0) }
        pub unsafe fn from_ints(ints: __m256i) -> Self { Self(_mm256_castsi256_ps(ints)) }
    }
}

impl Vector for Avx2 {
    const LANES: usize = 8;
    const PANEL_VECTORS: usize = 2;

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
        unsafe fn load(from: *const f32) -> Self { Self(_mm256_loadu_ps(from)) }
        unsafe fn store(self, to: *mut f32) { _mm256_storeu_ps(to, self.0) }
        unsafe fn load_part(from: *const f32, count: usize) -> Self {
            let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            Self(_mm256_maskload_ps(from, mask))
        }
        // In pieces, because a masked store is microcoded on AMD processors.
        unsafe fn store_part(self, to: *mut f32, count: usize) {
            let (mut to, mut rest) = (to, _mm256_castps256_ps128(self.0));
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(self.0));
            }
            if count & 2 != 0 {
                to.cast::<f64>().write_unaligned(_mm_cvtsd_f64(_mm_castps_pd(rest)));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
        unsafe fn load_bytes(from: *const u8, signed: bool) -> Self {
            let bytes = _mm_cvtsi64_si128(from.cast::<i64>().read_unaligned());
            Self::from_ints(if signed { _mm256_cvtepi8_epi32(bytes) } else { _mm256_cvtepu8_epi32(bytes) })
        }
        unsafe fn load_widened(from: *const i8) -> Self {
            Self::from_ints(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())))
        }
        unsafe fn load_f16(from: *const u16) -> Self { Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) }
        unsafe fn load_bf16(from: *const u16) -> Self {
            Self::from_ints(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))))
        }
        unsafe fn store_bytes(self, to: *mut u8) {
            let low_bytes = _mm256_shuffle_epi8(self.ints(), _mm256_set1_epi32(0x0c08_0400));
            let upper = _mm256_extracti128_si256::<1>(low_bytes);
            let joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(low_bytes), upper);
            to.cast::<i64>().write_unaligned(_mm_cvtsi128_si64(joined))
        }
        // Packing saturates. NaN and huge negative numbers become `i32::MIN`, and so 0.
        unsafe fn store_quantized(vectors: [Self; 4], zero: u8, to: *mut u8) {
            let (mut ints, zero) = ([_mm256_setzero_si256(); 4], _mm256_set1_epi16(zero.into()));
            for index in 0..4 {
                ints[index] = _mm256_cvtps_epi32(vectors[index].at_most(Self::splat(255.0)).0);
            }
            let first = _mm256_add_epi16(_mm256_packs_epi32(ints[0], ints[1]), zero);
            let second = _mm256_add_epi16(_mm256_packs_epi32(ints[2], ints[3]), zero);
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            _mm256_storeu_si256(to.cast(), _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), order))
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn at_least(self, floor: Self) -> Self { Self(_mm256_max_ps(floor.0, self.0)) }
        fn at_most(self, ceiling: Self) -> Self { Self(_mm256_min_ps(ceiling.0, self.0)) }
        fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
        fn round(self) -> Self { Self(_mm256_round_ps::<{ _MM_FROUND_NO_EXC }>(self.0)) }
        fn floor(self) -> Self { Self(_mm256_floor_ps(self.0)) }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)))
        }
        fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)))
        }
        fn and(self, other: Self) -> Self { Self(_mm256_and_ps(self.0, other.0)) }
        fn xor(self, other: Self) -> Self { Self(_mm256_xor_ps(self.0, other.0)) }
        fn add_ints(self, other: Self) -> Self { Self::from_ints(_mm256_add_epi32(self.ints(), other.ints())) }
        fn subtract_ints(self, other: Self) -> Self { Self::from_ints(_mm256_sub_epi32(self.ints(), other.ints())) }
        fn dot_pairs(self, other: Self) -> Self { Self::from_ints(_mm256_madd_epi16(self.ints(), other.ints())) }
        fn shift_to_exponent(self) -> Self { Self::from_ints(_mm256_slli_epi32::<23>(self.ints())) }
        fn shift_right(self, count: u32) -> Self {
            Self::from_ints(_mm256_srlv_epi32(self.ints(), _mm256_set1_epi32(count as i32)))
        }
        fn look_up(self, table: &[f32; 16]) -> Self {
            let low = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table.as_ptr()), self.ints());
            let high = _mm256_permutevar8x32_ps(_mm256_loadu_ps(table.as_ptr().add(8)), self.ints());
            Self(_mm256_blendv_ps(low, high, _mm256_castsi256_ps(_mm256_slli_epi32::<28>(self.ints()))))
        }
        fn ints_to_floats(self) -> Self { Self(_mm256_cvtepi32_ps(self.ints())) }
        fn floats_to_ints(self) -> Self { Self::from_ints(_mm256_cvttps_epi32(self.0)) }
        fn zip(self, other: Self) -> (Self, Self) {
            let (low, high) = (_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0));
            (Self(_mm256_permute2f128_ps::<0x20>(low, high)), Self(_mm256_permute2f128_ps::<0x31>(low, high)))
        }
        fn nonzero_bits(self) -> u32 {
            _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(self.abs().ints(), _mm256_setzero_si256()))) as u32
        }
        fn greatest(self) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
        fn sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }
}
