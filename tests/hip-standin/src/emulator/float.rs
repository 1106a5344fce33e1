//! Floating-point instructions that are more than one of Rust's operators.

use half::f16;

/// Transcendental instructions take and give denormals as zero.
pub fn flushing(function: fn(f64) -> f64) -> impl Fn(f32) -> f32 {
    let flush = |x: f32| if x.is_subnormal() { 0.0_f32.copysign(x) } else { x };
    move |x| flush(function(flush(x).into()) as f32)
}

/// gfx90a's dot products and matrix instructions take f16 denormals as zero.
pub fn widen(x: f16, flushes: bool) -> f32 {
    if flushes && x.to_f32().abs() < f16::MIN_POSITIVE.to_f32() { 0.0 } else { x.to_f32() }
}

pub fn dot2(a: u32, b: u32, sum: f32, flushes: bool) -> f32 {
    let half = |word: u32, shift: u32| f64::from(widen(f16::from_bits((word >> shift) as u16), flushes));
    (half(a, 0) * half(b, 0) + half(a, 16) * half(b, 16) + f64::from(sum)) as f32
}

pub fn round_towards_zero(x: f32) -> u32 {
    let nearest = f16::from_f32(x);
    u32::from(nearest.to_bits()) - u32::from(nearest.to_f32().abs() > x.abs())
}

/// Whether `x`, of a type whose least normal number is `least_normal`, is of one of the classes in `mask`.
pub fn is_of_class(x: f64, least_normal: f64, mask: u32) -> bool {
    const NANS: u32 = 0b11;
    let rank = [0.0 < x.abs(), least_normal <= x.abs(), x.is_infinite()].into_iter().map(u32::from).sum::<u32>();
    mask & if x.is_nan() { NANS } else { 1 << if x.is_sign_negative() { 5 - rank } else { 6 + rank } } != 0
}

/// The fraction and exponent, which leave infinities and NaN alone.
pub fn frexp(x: f64) -> (f64, i32) {
    if x.is_finite() { libm::frexp(x) } else { (x, 0) }
}

/// 53 bits of 2 / pi, for reducing the argument `x` of a sine.
pub fn trig_preop(x: f64, segment: u32) -> f64 {
    const TWO_OVER_PI: [u64; 19] = [
        0xa2f9836e4e441529,
        0xfc2757d1f534ddc0,
        0xdb6295993c439041,
        0xfe5163abdebbc561,
        0xb7246e3a424dd2e0,
        0x06492eea09d1921c,
        0xfe1deb1cb129a73e,
        0xe88235f52ebb4484,
        0xe99c7026b45f7e41,
        0x3991d639835339f4,
        0x9c845f8bbdf9283b,
        0x1ff897ffde05980f,
        0xef2f118b5a0a6d1f,
        0x6d367ecf27cb09b7,
        0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b,
        0x3d0739f78a5292ea,
        0x6bfb5fb11f8d5d08,
        0x56033046fc7b6bab,
    ];
    let exponent = (x.to_bits() >> 52 & 0x7ff) as usize;
    let skipped = 53 * (segment as usize % 32) + exponent.saturating_sub(1077);
    let bit = |at: usize| if at < 1201 { TWO_OVER_PI[at / 64] >> (63 - at % 64) & 1 } else { 0 };
    let bits = (skipped..skipped + 53).fold(0, |bits, at| 2 * bits + bit(at));
    libm::ldexp(bits as f64, -53 - skipped as i32 + if exponent >= 1968 { 128 } else { 0 })
}
