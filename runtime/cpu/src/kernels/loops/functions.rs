//! Elementary functions of `f32` and `f64` with no branch or call, so that a loop over them vectorises. Each reduces
//! its argument until a Taylor series is short. The tests check the errors that `docs/cpu.md` states.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};
use std::hint::select_unpredictable as select;
use std::ops::{Add, Div, Mul, Neg, Sub};

pub trait Real:
    Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    const ZERO: Self;
    const ONE: Self;
    /// Of the significand.
    const DIGITS: u32;
    const LEAST_NORMAL: Self;
    /// The exponential of anything larger overflows, and of its negative is 0.
    const EXP_LIMIT: Self;

    fn of(value: f64) -> Self;
    fn wide(self) -> f64;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    /// The nearest whole number, for a small one.
    fn nearest(self) -> Self;
    /// 2 to the power of a whole number, if that is normal.
    fn power_of_two(self) -> Self;
    /// A positive normal number's exponent, and its significand from 1 up to 2.
    fn split(self) -> (Self, Self);
}

macro_rules! inline {
    ($($function:item)*) => { $(#[inline(always)] $function)* };
}

macro_rules! real {
    ($T:ident, $exp_limit:expr) => {
        impl Real for $T {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const DIGITS: u32 = $T::MANTISSA_DIGITS;
            const LEAST_NORMAL: Self = $T::MIN_POSITIVE;
            const EXP_LIMIT: Self = $exp_limit;

            inline! {
                fn of(value: f64) -> Self { value as $T }
                fn wide(self) -> f64 { self.into() }
                fn abs(self) -> Self { $T::abs(self) }
                fn sqrt(self) -> Self { $T::sqrt(self) }
                fn copysign(self, sign: Self) -> Self { $T::copysign(self, sign) }
                // Floats from 1 / EPSILON on are whole, and hold that whole number in their low bits.
                fn nearest(self) -> Self { self + 1.5 / $T::EPSILON - 1.5 / $T::EPSILON }
                fn power_of_two(self) -> Self {
                    let biased = self + (1.5 / $T::EPSILON + ($T::MAX_EXP - 1) as $T);
                    $T::from_bits(biased.to_bits() << (<Self as Real>::DIGITS - 1))
                }
                fn split(self) -> (Self, Self) {
                    let (bits, whole, shift) = (self.to_bits(), 1.0 / $T::EPSILON, <Self as Real>::DIGITS - 1);
                    let exponent = $T::from_bits(bits >> shift | whole.to_bits()) - (whole + ($T::MAX_EXP - 1) as $T);
                    (exponent, $T::from_bits(bits & ((1 << shift) - 1) | Self::ONE.to_bits()))
                }
            }
        }
    };
}

real!(f32, 105.0);
real!(f64, 746.0);

// ln 2 and pi / 2 in parts that are short, so that their products with a whole number are exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;
const QUARTER_TURN: [f64; 3] = [1.570_796_326_734_125_6, 6.077_100_506_303_966e-11, 2.022_266_248_795_950_6e-21];
/// The largest angle for which that holds.
pub const LARGEST_ANGLE: f64 = 1e6;

/// `1 / first!, 1 / (first + step)!, ..`
const fn inverse_factorials<const N: usize>(first: usize, step: usize) -> [f64; N] {
    let (mut all, mut factorial, mut n) = ([0.0; N], 1.0, 1);
    while n < first + N * step {
        factorial *= n as f64;
        if n >= first && (n - first).is_multiple_of(step) {
            all[(n - first) / step] = 1.0 / factorial;
        }
        n += 1;
    }
    all
}

/// `1 / 3, 1 / 5, ..`
const INVERSE_ODDS: [f64; 20] = {
    let (mut all, mut n) = ([0.0; 20], 0);
    while n < all.len() {
        all[n] = 1.0 / (2 * n + 3) as f64;
        n += 1;
    }
    all
};

/// The arcsine's coefficients from that of `x^3` on, dealt to two lists in turn.
const ARCSINE: [[f64; 12]; 2] = {
    let (mut all, mut ratio, mut n) = ([[0.0; 12]; 2], 1.0, 0);
    while n < 24 {
        ratio *= (2 * n + 1) as f64 / (2 * n + 2) as f64;
        all[n % 2][n / 2] = ratio / (2 * n + 3) as f64;
        n += 1;
    }
    all
};

/// The first `single` or `double` terms of a power series, as the type needs.
#[inline(always)]
fn series<T: Real>(x: T, coefficients: &[f64], [single, double]: [usize; 2]) -> T {
    let count = if T::DIGITS > 24 { double } else { single };
    let mut sum = T::of(coefficients[count - 1]);
    for index in (0..count - 1).rev() {
        sum = sum * x + T::of(coefficients[index]);
    }
    sum
}

/// NaN stays.
#[inline(always)]
fn clamp<T: Real>(x: T, low: T, high: T) -> T {
    select(x > high, high, select(x < low, low, x))
}

/// `e^x` as `(1 + growth) * a * b`. The two factors are powers of two, as one might be out of range.
#[inline(always)]
fn exponential<T: Real>(x: T) -> (T, [T; 2]) {
    let n = (x * T::of(LOG2_E)).nearest();
    let (rest, half) = (x - n * T::of(LN_2_HIGH) - n * T::of(LN_2_LOW), (n * T::of(0.5)).nearest());
    let growth = rest + rest * rest * series(rest, &const { inverse_factorials::<12>(2, 1) }, [6, 12]);
    (growth, [half.power_of_two(), (n - half).power_of_two()])
}

#[inline(always)]
pub fn exp<T: Real>(x: T) -> T {
    let (growth, [a, b]) = exponential(clamp(x, -T::EXP_LIMIT, T::EXP_LIMIT));
    (T::ONE + growth) * a * b
}

#[inline(always)]
pub fn expm1<T: Real>(x: T) -> T {
    let (growth, [a, b]) = exponential(clamp(x, T::of(-40.0), T::EXP_LIMIT));
    select(x > T::of(40.0), (T::ONE + growth) * a * b, growth * (a * b) + (a * b - T::ONE)).copysign(x)
}

#[inline(always)]
pub fn log<T: Real>(x: T) -> T {
    let (is_tiny, infinity) = (x < T::LEAST_NORMAL, T::of(f64::INFINITY));
    let (exponent, significand) = select(is_tiny, x * T::of((1_u64 << 54) as f64), x).split();
    let is_large = significand > T::of(SQRT_2);
    let n = exponent + select(is_large, T::ONE, T::ZERO) - select(is_tiny, T::of(54.0), T::ZERO);
    let excess = select(is_large, significand * T::of(0.5), significand) - T::ONE;
    // The logarithm is twice the inverse hyperbolic tangent of this, and twice this is `excess - excess * ratio`.
    let ratio = excess / (excess + T::of(2.0));
    let rest = ratio * (T::of(2.0) * ratio * ratio * series(ratio * ratio, &INVERSE_ODDS, [4, 10]) - excess);
    let result = n * T::of(LN_2_HIGH) + (excess + (rest + n * T::of(LN_2_LOW)));
    select(x > T::ZERO, select(x < infinity, result, x), select(x == T::ZERO, -infinity, T::of(f64::NAN)))
}

#[inline(always)]
pub fn log1p<T: Real>(x: T) -> T {
    // The correction makes up for the part of `x` that rounding lost.
    let sum = T::ONE + x;
    let needs_correction = (sum > T::ZERO) & (sum < T::of(1e18));
    (log(sum) + select(needs_correction, (x - (sum - T::ONE)) / sum, T::ZERO)).copysign(x)
}

/// Twice the hyperbolic sine and cosine of `|x| / 2`, which overflow no sooner than those of `x` do.
#[inline(always)]
fn halves<T: Real>(x: T) -> (T, T) {
    let growth = expm1(clamp(x.abs(), T::ZERO, T::EXP_LIMIT) * T::of(0.5));
    let shrinkage = growth / (growth + T::ONE);
    (growth + shrinkage, T::of(2.0) + growth * shrinkage)
}

#[inline(always)]
pub fn sinh<T: Real>(x: T) -> T {
    let (sine, cosine) = halves(x);
    select(x.abs() < T::of(1e-10), x, (sine * (cosine * T::of(0.5))).copysign(x))
}

#[inline(always)]
pub fn cosh<T: Real>(x: T) -> T {
    let (sine, _) = halves(x);
    T::ONE + sine * (sine * T::of(0.5))
}

#[inline(always)]
pub fn tanh<T: Real>(x: T) -> T {
    let growth = expm1(clamp(x.abs(), T::ZERO, T::of(20.0)) * T::of(2.0));
    (growth / (growth + T::of(2.0))).copysign(x)
}

/// `log1p(near)`, or for a huge `x` the logarithm of twice that.
#[inline(always)]
fn inverse_hyperbolic<T: Real>(x: T, near: T) -> T {
    let is_huge = x > T::of(1e9);
    log1p(select(is_huge, x - T::ONE, near)) + select(is_huge, T::of(LN_2), T::ZERO)
}

#[inline(always)]
pub fn asinh<T: Real>(x: T) -> T {
    inverse_hyperbolic(x.abs(), x.abs() + x * x / (T::ONE + (T::ONE + x * x).sqrt())).copysign(x)
}

#[inline(always)]
pub fn acosh<T: Real>(x: T) -> T {
    let excess = x - T::ONE;
    select(x < T::ONE, T::of(f64::NAN), inverse_hyperbolic(x, excess + (excess * (x + T::ONE)).sqrt()))
}

#[inline(always)]
pub fn atanh<T: Real>(x: T) -> T {
    let size = x.abs();
    select(size > T::ONE, T::of(f64::NAN), (log1p((size + size) / (T::ONE - size)) * T::of(0.5)).copysign(x))
}

#[inline(always)]
pub fn atan2<T: Real>(y: T, x: T) -> T {
    let is_steep = y.abs() > x.abs();
    let (short, long) = (select(is_steep, x.abs(), y.abs()), select(is_steep, y.abs(), x.abs()));
    // Two zeros give 0, and two infinities 1.
    let slope = select(short == long, select(long == T::ZERO, T::ZERO, T::ONE), short / long);
    let is_turned = slope > T::of(SQRT_2 - 1.0);
    let tangent = select(is_turned, (slope - T::ONE) / (slope + T::ONE), slope);
    let square = -tangent * tangent;
    let small = tangent + tangent * square * series(square, &INVERSE_ODDS, [8, 20]);
    let in_octant = select(is_turned, T::of(FRAC_PI_4), T::ZERO) + small;
    let in_quadrant = select(is_steep, T::of(FRAC_PI_2) - in_octant, in_octant);
    select(T::ONE.copysign(x) < T::ZERO, T::of(PI) - in_quadrant, in_quadrant).copysign(y)
}

/// Whether `|x|` is over a half. If so, half the arccosine of `|x|`, and otherwise its arcsine.
#[inline(always)]
fn small_arc<T: Real>(x: T) -> (bool, T) {
    let is_large = x.abs() > T::of(0.5);
    let square = select(is_large, (T::ONE - x.abs()) * T::of(0.5), x * x);
    let sine = select(is_large, square.sqrt(), x.abs());
    // Even and odd terms apart, so that neither waits for the other.
    let even = series(square * square, &ARCSINE[0], [4, 12]);
    let odd = series(square * square, &ARCSINE[1], [4, 11]);
    (is_large, sine + sine * square * (even + square * odd))
}

#[inline(always)]
pub fn asin<T: Real>(x: T) -> T {
    let (is_large, arc) = small_arc(x);
    select(is_large, T::of(FRAC_PI_2) - (arc + arc), arc).copysign(x)
}

#[inline(always)]
pub fn acos<T: Real>(x: T) -> T {
    let (is_large, arc) = small_arc(x);
    let arc = arc.copysign(x);
    select(is_large, select(x < T::ZERO, T::of(PI), T::ZERO) + (arc + arc), T::of(FRAC_PI_2) - arc)
}

/// The sine and the cosine, for angles up to [`LARGEST_ANGLE`].
#[inline(always)]
pub fn sin_cos<T: Real>(x: T) -> (T, T) {
    let quarters = (x.wide() * FRAC_2_PI).nearest();
    let rest = T::of(x.wide() - quarters * QUARTER_TURN[0] - quarters * QUARTER_TURN[1] - quarters * QUARTER_TURN[2]);
    let (square, quarters) = (-rest * rest, T::of(quarters));
    let sine = rest + rest * square * series(square, &const { inverse_factorials::<8>(3, 2) }, [4, 8]);
    let cosine = T::ONE + square * series(square, &const { inverse_factorials::<8>(2, 2) }, [5, 8]);
    // From -2 to 2.
    let quadrant = quarters - (quarters * T::of(0.25)).nearest() * T::of(4.0);
    let (is_odd, sign) = (quadrant.abs() == T::ONE, T::ONE - quadrant.abs());
    let sine_of_x = select(is_odd, cosine * quadrant, sine * sign);
    (select(x == T::ZERO, x, sine_of_x), select(is_odd, -sine * quadrant, cosine * sign))
}

#[inline(always)]
pub fn softplus<T: Real>(x: T) -> T {
    select(x > T::ZERO, x, T::ZERO) + log1p(exp(-x.abs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The greatest error in units of the type's epsilon, over a million arguments of all sizes and signs.
    fn worst<T: Real + std::fmt::Debug>(function: fn(T) -> T, exact: fn(f64) -> f64, largest: f64) -> (f64, T) {
        let by_bits = (0..=u32::MAX).step_by(8191).map(|bits| match T::DIGITS {
            24 => f32::from_bits(bits).into(),
            _ => f64::from_bits(u64::from(bits) * 0x1_0000_0001),
        });
        let ordinary = (-250_000..250_000).map(|step| f64::from(step).powi(3) * 5e-14 + f64::from(step) * 1e-5);
        let special = [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, PI, FRAC_PI_2, 88.5, 709.5];
        let arguments = by_bits.chain(ordinary).chain(special).filter(|x| x.is_nan() || x.abs() <= largest).map(T::of);
        let error = |x: T| {
            let (got, want) = (function(x).wide(), exact(x.wide()));
            let rounded = T::of(want).wide();
            let is_same = got.to_bits() == rounded.to_bits() || (got.is_nan() && want.is_nan());
            let unit = want.abs().max(T::LEAST_NORMAL.wide()) / 2_f64.powi(T::DIGITS as i32 - 1);
            let units = if got == rounded { f64::INFINITY } else { ((got - want).abs() / unit).min(f64::INFINITY) };
            if is_same { 0.0 } else { units }
        };
        arguments.map(|x| (error(x), x)).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
    }

    fn check<T: Real + std::fmt::Debug>() {
        type Case<T> = (&'static str, fn(T) -> T, fn(f64) -> f64, f64);
        let any = f64::INFINITY;
        let cases: [Case<T>; 18] = [
            ("exp", exp, f64::exp, any),
            ("expm1", expm1, f64::exp_m1, any),
            ("log", log, f64::ln, any),
            ("log1p", log1p, f64::ln_1p, any),
            ("sinh", sinh, f64::sinh, any),
            ("cosh", cosh, f64::cosh, any),
            ("tanh", tanh, f64::tanh, any),
            ("asinh", asinh, libm::asinh, any),
            ("acosh", acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, any),
            ("atanh", atanh, libm::atanh, any),
            ("atan", |x| atan2(x, T::ONE), f64::atan, any),
            ("atan2", |x| atan2(T::of(-0.75), x), |x| f64::atan2(-0.75, x), any),
            ("asin", asin, f64::asin, any),
            ("acos", acos, f64::acos, any),
            // MinGW's own sine and cosine are wrong near their zeros.
            ("sin", |x| sin_cos(x).0, libm::sin, LARGEST_ANGLE),
            ("cos", |x| sin_cos(x).1, libm::cos, LARGEST_ANGLE),
            ("tan", |x| sin_cos(x).0 / sin_cos(x).1, libm::tan, LARGEST_ANGLE),
            ("softplus", softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p(), any),
        ];
        let errors = cases.map(|(name, function, exact, largest)| (name, worst(function, exact, largest)));
        assert!(errors.iter().all(|(_, (units, _))| *units <= 4.0), "{errors:?}");
    }

    #[test]
    fn single_precision_is_within_four_units() {
        check::<f32>();
    }

    #[test]
    fn double_precision_is_within_four_units() {
        check::<f64>();
    }
}
