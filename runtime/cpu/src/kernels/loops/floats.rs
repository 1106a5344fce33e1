//! The modes of `f64`, and those of `f32` that the vector type lacks.

use std::f64::consts::FRAC_2_PI;

use megenginelite_graph::{DType, Mode, reference};

use super::functions::{self as f, LARGEST_ANGLE};
use super::{Loop, Row};
use crate::simd::InstructionSet;

pub(super) fn of_floats(set: InstructionSet, mode: Mode, dtype: DType) -> Option<Loop> {
    macro_rules! of_angle {
        ($T:ty, $function:ident, |$sine:ident, $cosine:ident| $result:expr) => {
            each!(set, |a: $T| -> $T, [
                all a.abs() < LARGEST_ANGLE as $T => { let ($sine, $cosine) = f::sin_cos(a); $result },
                else a.$function()
            ])
        };
    }
    macro_rules! modes {
        ($T:ty) => {
            match mode {
                Mode::Eq => each!(set, |a: $T, b: $T| -> bool { a == b }),
                Mode::Ne => each!(set, |a: $T, b: $T| -> bool { a != b }),
                Mode::Lt => each!(set, |a: $T, b: $T| -> bool { a < b }),
                Mode::Le => each!(set, |a: $T, b: $T| -> bool { a <= b }),
                Mode::IsNan => each!(set, |a: $T| -> bool { a.is_nan() }),
                Mode::IsInf => each!(set, |a: $T| -> bool { a.is_infinite() }),
                Mode::Sign => each!(set, |a: $T| -> $T { if a == 0.0 { 0.0 } else { a.signum() } }),
                Mode::Expm1 => each!(set, |a: $T| -> $T { f::expm1(a) }),
                Mode::Log1p => each!(set, |a: $T| -> $T { f::log1p(a) }),
                Mode::Sin => of_angle!($T, sin, |sine, _cosine| sine),
                Mode::Cos => of_angle!($T, cos, |_sine, cosine| cosine),
                Mode::Tan => of_angle!($T, tan, |sine, cosine| sine / cosine),
                Mode::Asin => each!(set, |a: $T| -> $T { f::asin(a) }),
                Mode::Acos => each!(set, |a: $T| -> $T { f::acos(a) }),
                Mode::Atan => each!(set, |a: $T| -> $T { f::atan2(a, 1.0) }),
                Mode::Atan2 => each!(set, |a: $T, b: $T| -> $T { f::atan2(a, b) }),
                Mode::Sinh => each!(set, |a: $T| -> $T { f::sinh(a) }),
                Mode::Cosh => each!(set, |a: $T| -> $T { f::cosh(a) }),
                Mode::Asinh => each!(set, |a: $T| -> $T { f::asinh(a) }),
                Mode::Acosh => each!(set, |a: $T| -> $T { f::acosh(a) }),
                Mode::Atanh => each!(set, |a: $T| -> $T { f::atanh(a) }),
                Mode::FloorDiv => each!(set, |a: $T, b: $T| -> $T { (f64::from(a) / f64::from(b)).floor() as $T }),
                _ => None,
            }
        };
    }
    match dtype {
        DType::F32 => of_f32(set, mode).or_else(|| modes!(f32)),
        DType::F64 => of_f64(set, mode).or_else(|| modes!(f64)),
        _ => None,
    }
}

/// `a % b` as `Mode::Mod` has it.
macro_rules! with_sign_of_divisor {
    ($T:ty, $rest:expr, $b:ident) => {{
        let rest = $rest;
        if rest == 0.0 { <$T>::copysign(0.0, $b) } else { rest + if (rest < 0.0) != ($b < 0.0) { $b } else { 0.0 } }
    }};
}

fn of_f32(set: InstructionSet, mode: Mode) -> Option<Loop> {
    /// Exact in `f64`, if the quotient is no longer than an `f32`.
    #[inline(always)]
    fn remainder(a: f32, b: f32) -> f32 {
        let (wide, divisor) = (f64::from(a), f64::from(b));
        ((wide - (wide / divisor).trunc() * divisor) as f32).copysign(a)
    }
    match mode {
        Mode::Pow => each!(set, |a: f32, b: f32| -> f32, [
            all (a > 0.0) & a.is_finite() & b.is_finite() => f::exp(f::log(f64::from(a)) * f64::from(b)) as f32,
            else a.powf(b)
        ]),
        Mode::Rem => each!(set, |a: f32, b: f32| -> f32, [all has_short_quotient(a, b) => remainder(a, b), else a % b]),
        Mode::Mod => each!(set, |a: f32, b: f32| -> f32, [
            all has_short_quotient(a, b) => with_sign_of_divisor!(f32, remainder(a, b), b),
            else with_sign_of_divisor!(f32, a % b, b)
        ]),
        _ => None,
    }
}

#[inline(always)]
fn has_short_quotient(a: f32, b: f32) -> bool {
    (a.abs() < b.abs() * 16_777_216.0) & (b.abs() < 1e30)
}

/// The last few call the C library for each element.
fn of_f64(set: InstructionSet, mode: Mode) -> Option<Loop> {
    match mode {
        Mode::Neg => each!(set, |a: f64| -> f64 { -a }),
        Mode::Abs => each!(set, |a: f64| -> f64 { a.abs() }),
        Mode::Floor => each!(set, |a: f64| -> f64 { a.floor() }),
        Mode::Ceil => each!(set, |a: f64| -> f64 { a.ceil() }),
        Mode::Trunc => each!(set, |a: f64| -> f64 { a.trunc() }),
        Mode::RoundEven => each!(set, |a: f64| -> f64 { a.round_ties_even() }),
        Mode::RoundAway => each!(set, |a: f64| -> f64 { a.round() }),
        Mode::Sqrt => each!(set, |a: f64| -> f64 { a.sqrt() }),
        Mode::Add => each!(set, |a: f64, b: f64| -> f64 { a + b }),
        Mode::Sub => each!(set, |a: f64, b: f64| -> f64 { a - b }),
        Mode::Mul => each!(set, |a: f64, b: f64| -> f64 { a * b }),
        Mode::Div => each!(set, |a: f64, b: f64| -> f64 { a / b }),
        Mode::Min => each!(set, |a: f64, b: f64| -> f64 { if a < b || a.is_nan() { a } else { b } }),
        Mode::Max => each!(set, |a: f64, b: f64| -> f64 { if a > b || a.is_nan() { a } else { b } }),
        Mode::Exp => each!(set, |a: f64| -> f64 { f::exp(a) }),
        Mode::Log => each!(set, |a: f64| -> f64 { f::log(a) }),
        Mode::Tanh => each!(set, |a: f64| -> f64 { f::tanh(a) }),
        Mode::Sigmoid => each!(set, |a: f64| -> f64 { 1.0 / (1.0 + f::exp(-a)) }),
        Mode::Silu => each!(set, |a: f64| -> f64 { a / (1.0 + f::exp(-a)) }),
        Mode::Softplus => each!(set, |a: f64| -> f64 { f::softplus(a) }),
        Mode::HardSwish => each!(set, |a: f64| -> f64 { a * (a + 3.0).clamp(0.0, 6.0) / 6.0 }),
        Mode::GeluTanh => {
            each!(set, |a: f64| -> f64 { 0.5 * a * (1.0 + f::tanh(FRAC_2_PI.sqrt() * (a + 0.044715 * a * a * a))) })
        }
        Mode::Pow => each!(set, |a: f64, b: f64| -> f64 { a.powf(b) }),
        Mode::Rem => each!(set, |a: f64, b: f64| -> f64 { a % b }),
        Mode::Mod => each!(set, |a: f64, b: f64| -> f64 { with_sign_of_divisor!(f64, a % b, b) }),
        Mode::Erf => each!(set, |a: f64| -> f64 { reference::apply_float(Mode::Erf, a, a) }),
        _ => None,
    }
}
