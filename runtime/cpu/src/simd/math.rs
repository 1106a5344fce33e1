//! Elementary functions on vectors. The polynomials are minimax fits; the tests below check each stated error.
//! An error "in units" is relative, in multiples of 2^-23.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::Vector;

/// Adding this rounds a small number to an integer, and leaves that integer plus 127 in the low bits of the sum.
const ROUNDER: f32 = 12_582_912.0 + 127.0;
// ln 2 in two parts; the first is short, so that its product with an exponent is exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = -2.121_944_4e-4;

/// The coefficients run from the constant term up.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = x.constant(coefficients[N - 1]);
    for index in (0..N - 1).rev() {
        sum = sum.mul_add(x, x.constant(coefficients[index]));
    }
    sum
}

/// `e^x / 2^n`, where `n` is the whole number nearest to `x / ln 2`.
#[inline(always)]
fn reduced_exp<V: Vector>(x: V, n: V) -> V {
    let rest = n.mul_add(x.constant(-LN_2_LOW), n.mul_add(x.constant(-LN_2_HIGH), x));
    polynomial(rest, [1.0, 1.0, 0.499_999_94, 0.166_665_21, 0.041_668_39, 0.008_368_719, 0.001_381_461_7])
}

/// `e^x` within 1.5 units, with overflow and gradual underflow where they belong.
#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    let (x, rounder) = (x.clamp(x.constant(-105.0), x.constant(89.0)), x.constant(ROUNDER));
    let n = x.mul_add(x.constant(LOG2_E), rounder) - rounder;
    // 2^n itself may be out of range, but its two halves are not.
    let half = n.mul_add(x.constant(0.5), rounder);
    let other_half = n - (half - rounder) + rounder;
    reduced_exp(x, n) * half.shift_to_exponent() * other_half.shift_to_exponent()
}

/// `2^fraction` for `fraction` within a half of 0.
#[inline(always)]
fn reduced_exp2<V: Vector>(fraction: V) -> V {
    polynomial(fraction, [1.0, LN_2 - 1.8e-7, 0.240_222_42, 0.055_507_336, 0.009_671_52, 0.001_326_475])
}

/// `e^x` for `x` from -88 to 89. The rounding of `log2(e)` makes the error grow with `x`.
#[inline(always)]
fn unclamped_exp<V: Vector>(x: V) -> V {
    let (log2_e, rounder) = (x.constant(LOG2_E), x.constant(ROUNDER));
    let rounded = x.mul_add(log2_e, rounder);
    let reduced =
        if V::FUSES { reduced_exp2(x.mul_add(log2_e, rounder - rounded)) } else { reduced_exp(x, rounded - rounder) };
    reduced * rounded.shift_to_exponent()
}

/// `e^x` within `2 + |x| / 8` units, but 0 below -87.6 and infinite above 88.3.
#[inline(always)]
pub fn quick_exp<V: Vector>(x: V) -> V {
    unclamped_exp(x.clamp(x.constant(-88.0), x.constant(89.0)))
}

/// [`quick_exp`] for `x <= 0`.
#[inline(always)]
pub fn exp_of_negative<V: Vector>(x: V) -> V {
    unclamped_exp(x.at_least(x.constant(-88.0)))
}

/// `1 / (1 + e^-x)` within `3 + |x| / 8` units.
#[inline(always)]
pub fn sigmoid<V: Vector>(x: V) -> V {
    x.constant(1.0) / (quick_exp(x.negate()) + x.constant(1.0))
}

/// `x / (1 + e^-x)` within `3 + |x| / 8` units.
#[inline(always)]
pub fn silu<V: Vector>(x: V) -> V {
    x / (quick_exp(x.negate()) + x.constant(1.0))
}

/// The hyperbolic tangent within 2 units.
#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    // `e^2x - 1`, put together so that nothing cancels near 0. From 10 on the result is 1.
    let (size, rounder) = (x.abs().at_most(x.constant(10.0)), x.constant(ROUNDER));
    let rounded = size.mul_add(x.constant(2.0 * LOG2_E), rounder);
    let (rest, power) = ((rounded - rounder).mul_add(x.constant(-LN_2), size + size), rounded.shift_to_exponent());
    let series = polynomial(rest, [0.499_999_97, 0.166_665_43, 0.041_667_2, 0.008_366_54, 0.001_388_25]);
    let growth = (series * rest).mul_add(rest, rest).mul_add(power, power - x.constant(1.0));
    (growth / (growth + x.constant(2.0))).times_sign_of(x)
}

/// `1 - erf(x)` for `x >= 0`, as a power of two whose exponent is a polynomial. It is 0 from about 7.5 on.
#[inline(always)]
fn erfc<V: Vector>(x: V) -> V {
    let rounder = x.constant(ROUNDER);
    let series = [
        -1.627_913,
        -0.918_345_15,
        -0.148_853_02,
        0.029_124_92,
        -0.001_815_900_2,
        -8.3548e-4,
        2.413_379_3e-4,
        -2.053_499_2e-5,
    ];
    let exponent = (polynomial(x, series) * x).at_least(x.constant(-127.0));
    let rounded = exponent + rounder;
    let fraction = exponent - (rounded - rounder);
    reduced_exp2(fraction) * rounded.shift_to_exponent()
}

/// The error function within 3 units.
#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    let size = x.abs();
    let series =
        [std::f32::consts::FRAC_2_SQRT_PI, -0.376_126_2, 0.112_833_93, -0.026_835_43, 0.005_115_974, -6.761_039e-4];
    let near_zero = polynomial(x * x, series) * size;
    size.if_less(x.constant(0.75), near_zero, x.constant(1.0) - erfc(size)).times_sign_of(x)
}

/// `x (1 + erf(x / sqrt 2)) / 2`, within 2e-7 times the larger of 1 and `x`.
#[inline(always)]
pub fn gelu<V: Vector>(x: V) -> V {
    // Past 6 the correction is lost in rounding; dropping it keeps slow subnormal numbers out of the result.
    let (size, zero) = (x.abs(), x.constant(0.0));
    let size = size.if_less(x.constant(6.0), size, zero);
    (size * x.constant(-0.5)).mul_add(erfc(size * x.constant(FRAC_1_SQRT_2)), x.if_less(zero, x * zero, x))
}

/// GELU in its `tanh` form, within 2e-7 times the larger of 1 and `x`.
#[inline(always)]
pub fn gelu_tanh<V: Vector>(x: V) -> V {
    const SLOPE: f32 = -1.595_769_2; // -2 sqrt(2 / pi)
    x / (quick_exp(polynomial(x * x, [SLOPE, SLOPE * 0.044_715]) * x) + x.constant(1.0))
}

/// The natural logarithm within 2 units.
#[inline(always)]
pub fn log<V: Vector>(x: V) -> V {
    let (zero, one, infinity) = (x.constant(0.0), x.constant(1.0), x.constant(f32::INFINITY));
    let smallest = x.constant(f32::MIN_POSITIVE);
    let normal = x.if_less(smallest, x * x.constant(8_388_608.0), x);
    // Splits `normal` into 2^n times a mantissa between sqrt(1/2) and sqrt(2).
    let root = FRAC_1_SQRT_2.to_bits();
    let shifted = normal.add_ints(x.constant(f32::from_bits(root.wrapping_neg())));
    let fraction = shifted.and(x.constant(f32::from_bits((1 << 23) - 1)));
    let mantissa = fraction.add_ints(x.constant(FRAC_1_SQRT_2));
    let unscale = x.if_less(smallest, x.constant(-23.0), zero);
    let n = shifted.xor(fraction).ints_to_floats().mul_add(x.constant(1.0 / 8_388_608.0), unscale);
    let ratio = (mantissa - one) / (mantissa + one);
    let series = polynomial(ratio * ratio, [2.0, 0.666_667_76, 0.399_775_24, 0.298_722_57]);
    let result = n.mul_add(x.constant(LN_2_HIGH), ratio.mul_add(series, n * x.constant(LN_2_LOW)));
    let special = x.if_equal(zero, infinity.negate(), x.constant(f32::NAN));
    zero.if_less(x, x.if_less(infinity, result, x), special)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::simd::{InstructionSet, Vectorized};

    const UNIT: f64 = f32::EPSILON as f64;

    /// Checks `$function` against `$exact` on every 4,099th `f32` within `$range`, and on special values.
    macro_rules! bound {
        ($function:ident, $range:expr, $exact:expr, $allowed:expr) => {
            #[test]
            fn $function() {
                struct Apply(Cell<f32>);
                impl Vectorized for Apply {
                    #[inline(always)]
                    unsafe fn run<V: Vector>(&self) {
                        // SAFETY: the caller's promise.
                        self.0.set(super::$function(unsafe { V::splat(self.0.get()) }).lanes()[0]);
                    }
                }
                let (exact, allowed): (fn(f64) -> f64, fn(f64, f64) -> f64) = ($exact, $allowed);
                let special = [f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, f32::NAN, -0.0, 1.0];
                let inputs = (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(special);
                for x in inputs.filter(|x| x.is_nan() || $range.contains(x)) {
                    let want = exact(x.into());
                    for set in InstructionSet::supported() {
                        let apply = Apply(Cell::new(x));
                        // SAFETY: `Apply` holds no pointer.
                        unsafe { set.run(&apply) };
                        let got = apply.0.get();
                        let close = (f64::from(got) - want).abs() <= allowed(x.into(), want.abs()) + 1.5e-45;
                        let same = got == want as f32 || (got.is_nan() && want.is_nan());
                        assert!(close || same, "{}: at {x:e}, {got:e} is not {want:e}", set.name());
                    }
                }
            }
        };
    }

    const ALL: std::ops::RangeInclusive<f32> = f32::NEG_INFINITY..=f32::INFINITY;

    fn exact_gelu_tanh(x: f64) -> f64 {
        0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
    }

    bound!(exp, ALL, f64::exp, |_, y| 1.5 * UNIT * y.min(f32::MAX.into()));
    bound!(quick_exp, (f32::NEG_INFINITY..88.3), f64::exp, |x, y| (2.0 + x.abs().min(90.0) / 8.0) * UNIT * y + 1e-38);
    bound!(sigmoid, ALL, |x| 1.0 / (1.0 + (-x).exp()), |x, y| (3.0 + x.abs().min(90.0) / 8.0) * UNIT * y + 1e-38);
    bound!(silu, ALL, |x| x / (1.0 + (-x).exp()), |x, y| (3.0 + x.abs().min(90.0) / 8.0) * UNIT * y + 1e-36);
    bound!(tanh, ALL, f64::tanh, |_, y| 2.0 * UNIT * y);
    bound!(erf, ALL, libm::erf, |_, y| 3.0 * UNIT * y);
    bound!(gelu, (f32::MIN..), |x| 0.5 * x * libm::erfc(-x / 2f64.sqrt()), |x, _| 2e-7 * x.max(1.0));
    bound!(gelu_tanh, ALL, exact_gelu_tanh, |x, _| 2e-7 * x.max(1.0));
    bound!(log, ALL, f64::ln, |_, y| 2.0 * UNIT * y.min(200.0));
}
