//! Casts.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use megenginelite_graph::DType;

use super::{Loop, Row};
use crate::simd::InstructionSet;

/// Half floats are cast only to and from `f32`.
pub fn of_cast(set: InstructionSet, from: DType, to: DType) -> Option<Loop> {
    macro_rules! nonzero {
        ($T:ty) => {
            each!(set, |x: $T| -> bool { x != 0 as $T })
        };
    }
    macro_rules! from_bool {
        ($T:ty) => {
            each!(set, |x: u8| -> $T { u8::from(x != 0) as $T })
        };
    }
    macro_rules! plain {
        ($To:ty, $From:ty) => {
            each!(set, |x: $From| -> $To { x as $To })
        };
    }
    // Processors convert vectors of `i32`, and seldom of wider integers.
    macro_rules! to_float {
        ($To:ty, $From:ty) => {
            each!(set, |x: $From| -> $To, [all i32::try_from(x).is_ok() => x as i32 as $To, else x as $To])
        };
    }
    macro_rules! to_integer {
        ($To:ty, $From:ty) => {
            each!(set, |x: $From| -> $To, [all x.abs() < 2e9 => x.to_int_unchecked::<i32>() as $To, else x as i64 as $To])
        };
    }
    macro_rules! from_integer {
        ($T:ty) => {
            match to {
                DType::F32 => to_float!(f32, $T),
                DType::F64 => to_float!(f64, $T),
                _ => by_size!(to.size(), plain, $T),
            }
        };
    }
    use DType::{BF16, Bool, F16, F32, F64, U64};
    match (from, to) {
        (F32, BF16) => each!(set, |x: f32| -> bf16 { bf16::from_f32(x) }),
        (BF16, F32) => each!(set, |x: bf16| -> f32 { x.to_f32() }),
        #[cfg(target_arch = "x86_64")]
        (F32, F16) if set.has_avx2() => Some(Loop { row: f16c::narrow, sizes: &[4], target_size: 2 }),
        #[cfg(target_arch = "x86_64")]
        (F16, F32) if set.has_avx2() => Some(Loop { row: f16c::widen, sizes: &[2], target_size: 4 }),
        (F32, F16) => each!(@rows set, [f32], f16, |count, sources, target| {
            let from = std::slice::from_raw_parts(sources[0].cast(), count);
            std::slice::from_raw_parts_mut(target.cast::<f16>(), count).convert_from_f32_slice(from)
        }),
        (F16, F32) => each!(@rows set, [f16], f32, |count, sources, target| {
            let to = std::slice::from_raw_parts_mut(target.cast(), count);
            std::slice::from_raw_parts(sources[0].cast::<f16>(), count).convert_to_f32_slice(to)
        }),
        (F16 | BF16, _) | (_, F16 | BF16) | (F32 | F64, U64) => None,
        (F32, Bool) => nonzero!(f32),
        (F64, Bool) => nonzero!(f64),
        (_, Bool) => by_size!(from.size(), nonzero),
        (Bool, F32) => from_bool!(f32),
        (Bool, F64) => from_bool!(f64),
        (Bool, _) => by_size!(to.size(), from_bool),
        (F32, F64) => plain!(f64, f32),
        (F64, F32) => plain!(f32, f64),
        (F32, _) => by_size!(to.size(), to_integer, f32),
        (F64, _) => by_size!(to.size(), to_integer, f64),
        _ => by_integer!(from, from_integer),
    }
}

/// `half` has these instructions too, but behind a call for each vector.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::{Pod, cast};

    #[inline(always)]
    unsafe fn by_eights<From: Pod, To: Pod>(
        count: usize,
        from: *const u8,
        to: *mut u8,
        each: impl Fn([From; 8]) -> [To; 8],
    ) {
        // SAFETY: the promise of a row's caller.
        let ((from, last), (to, rest)) = unsafe {
            let from = std::slice::from_raw_parts(from.cast::<From>(), count);
            (from.as_chunks(), std::slice::from_raw_parts_mut(to.cast::<To>(), count).as_chunks_mut())
        };
        to.iter_mut().zip(from).for_each(|(to, &from)| *to = each(from));
        rest.iter_mut().zip(last).for_each(|(to, &from)| *to = each([from; 8])[0]);
    }

    #[target_feature(enable = "avx2,f16c")]
    pub unsafe fn narrow(count: usize, [from, ..]: [*const u8; 3], to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            by_eights::<f32, u16>(count, from, to, |x| cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(x))))
        }
    }

    #[target_feature(enable = "avx2,f16c")]
    pub unsafe fn widen(count: usize, [from, ..]: [*const u8; 3], to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { by_eights::<u16, f32>(count, from, to, |x| cast(_mm256_cvtph_ps(cast(x)))) }
    }
}
