//! AVX-512 as on Skylake servers and later: F, BW, DQ and VL.

use std::arch::x86_64::*;

use super::{Vector, Vectorized};

#[derive(Clone, Copy)]
pub struct Avx512(pub(crate) __m512);

pub fn detected() -> bool {
    super::avx2::detected()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi1,popcnt")]
pub unsafe fn run(kernel: &impl Vectorized) {
    // SAFETY: the caller's promise.
    unsafe { kernel.run::<Avx512>() }
}

arithmetic!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Avx512 {
    intrinsics! {
        pub fn ints(self) -> __m512i { _mm512_castps_si512(self.0) }
        pub unsafe fn from_ints(ints: __m512i) -> Self { Self(_mm512_castsi512_ps(ints)) }
    }
}

#[inline(always)]
fn first(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Vector for Avx512 {
    const LANES: usize = 16;
    const PANEL_VECTORS: usize = 4;

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        unsafe fn load(from: *const f32) -> Self { Self(_mm512_loadu_ps(from)) }
        unsafe fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self.0) }
        unsafe fn load_part(from: *const f32, count: usize) -> Self { Self(_mm512_maskz_loadu_ps(first(count), from)) }
        unsafe fn store_part(self, to: *mut f32, count: usize) { _mm512_mask_storeu_ps(to, first(count), self.0) }
        unsafe fn load_bytes(from: *const u8, signed: bool) -> Self {
            let bytes = from.cast::<__m128i>().read_unaligned();
            Self::from_ints(if signed { _mm512_cvtepi8_epi32(bytes) } else { _mm512_cvtepu8_epi32(bytes) })
        }
        unsafe fn load_widened(from: *const i8) -> Self {
            Self::from_ints(_mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast())))
        }
        unsafe fn load_f16(from: *const u16) -> Self { Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) }
        unsafe fn load_bf16(from: *const u16) -> Self {
            Self::from_ints(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))))
        }
        unsafe fn store_bytes(self, to: *mut u8) {
            to.cast::<__m128i>().write_unaligned(_mm512_cvtepi32_epi8(self.ints()))
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn at_least(self, floor: Self) -> Self { Self(_mm512_max_ps(floor.0, self.0)) }
        fn at_most(self, ceiling: Self) -> Self { Self(_mm512_min_ps(ceiling.0, self.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn round(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_NO_EXC }>(self.0)) }
        fn floor(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0), otherwise.0, then.0))
        }
        fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0), otherwise.0, then.0))
        }
        fn and(self, other: Self) -> Self { Self(_mm512_and_ps(self.0, other.0)) }
        fn xor(self, other: Self) -> Self { Self(_mm512_xor_ps(self.0, other.0)) }
        fn add_ints(self, other: Self) -> Self { Self::from_ints(_mm512_add_epi32(self.ints(), other.ints())) }
        fn subtract_ints(self, other: Self) -> Self { Self::from_ints(_mm512_sub_epi32(self.ints(), other.ints())) }
        fn dot_pairs(self, other: Self) -> Self { Self::from_ints(_mm512_madd_epi16(self.ints(), other.ints())) }
        fn shift_to_exponent(self) -> Self { Self::from_ints(_mm512_slli_epi32::<23>(self.ints())) }
        fn shift_right(self, count: u32) -> Self {
            Self::from_ints(_mm512_srlv_epi32(self.ints(), _mm512_set1_epi32(count as i32)))
        }
        fn look_up(self, table: &[f32; 16]) -> Self {
            Self(_mm512_permutexvar_ps(self.ints(), _mm512_loadu_ps(table.as_ptr())))
        }
        fn ints_to_floats(self) -> Self { Self(_mm512_cvtepi32_ps(self.ints())) }
        fn floats_to_ints(self) -> Self { Self::from_ints(_mm512_cvttps_epi32(self.0)) }
        fn zip(self, other: Self) -> (Self, Self) {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            (Self(_mm512_permutex2var_ps(self.0, low, other.0)), Self(_mm512_permutex2var_ps(self.0, high, other.0)))
        }
        fn nonzero_bits(self) -> u32 { _mm512_test_epi32_mask(self.ints(), _mm512_set1_epi32(i32::MAX)).into() }
        fn greatest(self) -> f32 { _mm512_reduce_max_ps(self.0) }
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
    }
}
