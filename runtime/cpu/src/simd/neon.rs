//! NEON on 64-bit Arm.

use std::arch::aarch64::*;

use super::{Vector, Vectorized};

#[derive(Clone, Copy)]
pub struct Neon(float32x4_t);

#[target_feature(enable = "neon")]
#[inline(never)]
pub unsafe fn run(kernel: &impl Vectorized) {
    // SAFETY: the caller's promise.
    unsafe { kernel.run::<Neon>() }
}

arithmetic!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Neon {
    intrinsics! {
        pub fn ints(self) -> int32x4_t { vreinterpretq_s32_f32(self.0) }
        pub unsafe fn from_ints(ints: int32x4_t) -> Self { Self(vreinterpretq_f32_s32(ints)) }
    }
}

impl Vector for Neon {
    const LANES: usize = 4;
    const PANEL_VECTORS: usize = 4;

    intrinsics! {
        unsafe fn splat(value: f32) -> Self { Self(vdupq_n_f32(value)) }
        unsafe fn load(from: *const f32) -> Self { Self(vld1q_f32(from)) }
        unsafe fn store(self, to: *mut f32) { vst1q_f32(to, self.0) }
        unsafe fn load_bytes(from: *const u8, signed: bool) -> Self {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            let halves =
                if signed { vmovl_s8(vreinterpret_s8_u8(bytes)) } else { vreinterpretq_s16_u16(vmovl_u8(bytes)) };
            Self::from_ints(vmovl_s16(vget_low_s16(halves)))
        }
        unsafe fn load_widened(from: *const i8) -> Self {
            Self::from_ints(vreinterpretq_s32_s16(vmovl_s8(vld1_s8(from))))
        }
        // Assembly, because the intrinsic is not stable.
        unsafe fn load_f16(from: *const u16) -> Self {
            let floats: float32x4_t;
            std::arch::asm!(
                "fcvtl {0:v}.4s, {1:v}.4h",
                lateout(vreg) floats, in(vreg) vld1_u16(from),
                options(pure, nomem, nostack, preserves_flags),
            );
            Self(floats)
        }
        unsafe fn load_bf16(from: *const u16) -> Self { Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from)))) }
        unsafe fn store_bytes(self, to: *mut u8) {
            let halves = vmovn_s32(self.ints());
            let bytes = vmovn_s16(vcombine_s16(halves, halves));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(vreinterpret_u32_s8(bytes)))
        }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn at_least(self, floor: Self) -> Self { Self(vmaxq_f32(self.0, floor.0)) }
        fn at_most(self, ceiling: Self) -> Self { Self(vminq_f32(self.0, ceiling.0)) }
        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }
        fn round(self) -> Self { Self(vrndnq_f32(self.0)) }
        fn floor(self) -> Self { Self(vrndmq_f32(self.0)) }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(vbslq_f32(vcltq_f32(self.0, other.0), then.0, otherwise.0))
        }
        fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
            Self(vbslq_f32(vceqq_f32(self.0, other.0), then.0, otherwise.0))
        }
        fn and(self, other: Self) -> Self { Self::from_ints(vandq_s32(self.ints(), other.ints())) }
        fn xor(self, other: Self) -> Self { Self::from_ints(veorq_s32(self.ints(), other.ints())) }
        fn add_ints(self, other: Self) -> Self { Self::from_ints(vaddq_s32(self.ints(), other.ints())) }
        fn subtract_ints(self, other: Self) -> Self { Self::from_ints(vsubq_s32(self.ints(), other.ints())) }
        fn dot_pairs(self, other: Self) -> Self {
            let (left, right) = (vreinterpretq_s16_s32(self.ints()), vreinterpretq_s16_s32(other.ints()));
            let (low, high) = (vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right));
            Self::from_ints(vpaddq_s32(low, high))
        }
        fn shift_to_exponent(self) -> Self { Self::from_ints(vshlq_n_s32::<23>(self.ints())) }
        fn shift_right(self, count: u32) -> Self {
            Self(vreinterpretq_f32_u32(vshlq_u32(vreinterpretq_u32_f32(self.0), vdupq_n_s32(-(count as i32)))))
        }
        fn look_up(self, table: &[f32; 16]) -> Self {
            let entries = vandq_s32(self.ints(), vdupq_n_s32(15));
            let bytes = vreinterpretq_u8_s32(vmlaq_n_s32(vdupq_n_s32(0x0302_0100), entries, 0x0404_0404));
            Self(vreinterpretq_f32_u8(vqtbl4q_u8(vld1q_u8_x4(table.as_ptr().cast()), bytes)))
        }
        fn ints_to_floats(self) -> Self { Self(vcvtq_f32_s32(self.ints())) }
        fn floats_to_ints(self) -> Self { Self::from_ints(vcvtq_s32_f32(self.0)) }
        fn zip(self, other: Self) -> (Self, Self) {
            (Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0)))
        }
        fn greatest(self) -> f32 { vmaxvq_f32(self.0) }
        fn sum(self) -> f32 { vaddvq_f32(self.0) }
    }
}
