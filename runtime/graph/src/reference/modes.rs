//! Each elementwise mode on one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI};

use crate::{DType, Mode};

/// A mode of one or two floats (`b` is ignored for one). Predicates give 0 or 1; other domains' modes give NaN.
#[inline]
pub fn apply_float(mode: Mode, a: f64, b: f64) -> f64 {
    match mode {
        Mode::Neg => -a,
        Mode::Abs => a.abs(),
        Mode::Sign if a == 0.0 => 0.0,
        Mode::Sign => a.signum(),
        Mode::Floor => a.floor(),
        Mode::Ceil => a.ceil(),
        Mode::Trunc => a.trunc(),
        Mode::RoundEven => a.round_ties_even(),
        Mode::RoundAway => a.round(),
        Mode::Sqrt => a.sqrt(),
        Mode::Exp => a.exp(),
        Mode::Expm1 => a.exp_m1(),
        Mode::Log => a.ln(),
        Mode::Log1p => a.ln_1p(),
        Mode::Sin => a.sin(),
        Mode::Cos => a.cos(),
        Mode::Tan => a.tan(),
        Mode::Asin => a.asin(),
        Mode::Acos => a.acos(),
        Mode::Atan => a.atan(),
        Mode::Sinh => a.sinh(),
        Mode::Cosh => a.cosh(),
        Mode::Tanh => a.tanh(),
        Mode::Asinh => libm::asinh(a),
        Mode::Acosh => libm::acosh(a),
        Mode::Atanh => libm::atanh(a),
        Mode::Erf => libm::erf(a),
        Mode::Erfc => libm::erfc(a),
        Mode::ErfInv if a.abs() < 1e-6 => a / FRAC_2_SQRT_PI,
        Mode::ErfInv => erfc_inverse(1.0 - a.abs()).copysign(a),
        Mode::ErfcInv if a > 1.0 => -erfc_inverse(2.0 - a),
        Mode::ErfcInv => erfc_inverse(a),
        Mode::Sigmoid => 1.0 / (1.0 + (-a).exp()),
        Mode::Silu => a / (1.0 + (-a).exp()),
        Mode::Gelu => 0.5 * a * libm::erfc(-a * FRAC_1_SQRT_2),
        Mode::GeluTanh => 0.5 * a * (1.0 + (FRAC_2_PI.sqrt() * (a + 0.044715 * a * a * a)).tanh()),
        Mode::HardSwish => a * (a + 3.0).clamp(0.0, 6.0) / 6.0,
        Mode::Softplus => a.max(0.0) + (-a.abs()).exp().ln_1p(),
        Mode::IsNan => a.is_nan().into(),
        Mode::IsInf => a.is_infinite().into(),
        Mode::Add => a + b,
        Mode::Sub => a - b,
        Mode::Mul => a * b,
        Mode::Div => a / b,
        Mode::FloorDiv => (a / b).floor(),
        Mode::Rem => a % b,
        Mode::Mod => match a % b {
            0.0 => 0.0_f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        },
        Mode::Pow => a.powf(b),
        Mode::Min | Mode::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Mode::Min => a.min(b),
        Mode::Max => a.max(b),
        Mode::Atan2 => a.atan2(b),
        Mode::Eq => (a == b).into(),
        Mode::Ne => (a != b).into(),
        Mode::Lt => (a < b).into(),
        Mode::Le => (a <= b).into(),
        Mode::Not | Mode::And | Mode::Or | Mode::Xor | Mode::Shl | Mode::Shr | Mode::Select => f64::NAN,
    }
}

/// The `x >= 0` with `erfc(x) = y`, by Newton's method on `ln erfc`, which is concave and so cannot overshoot twice.
fn erfc_inverse(y: f64) -> f64 {
    let mut x = (-y.ln()).sqrt();
    if x.is_finite() {
        for _ in 0..12 {
            let value = libm::erfc(x);
            x += (value.ln() - y.ln()) * value / (FRAC_2_SQRT_PI * (-x * x).exp());
        }
    }
    x
}

/// A mode of one or two integers or bools of `dtype`, not yet wrapped to it. Other domains' modes give 0.
#[inline]
pub fn apply_integer(mode: Mode, dtype: DType, a: i128, b: i128) -> i128 {
    let shift = || if (0..64).contains(&b) { b as u32 } else { 64 };
    match mode {
        Mode::Neg => -a,
        Mode::Abs => a.abs(),
        Mode::Sign => a.signum(),
        Mode::Not if dtype == DType::Bool => (a == 0).into(),
        Mode::Not => !a,
        Mode::Add => a.wrapping_add(b),
        Mode::Sub => a.wrapping_sub(b),
        Mode::Mul => a.wrapping_mul(b),
        Mode::Div | Mode::FloorDiv | Mode::Rem | Mode::Mod if b == 0 => 0,
        Mode::Div => a / b,
        Mode::FloorDiv => a / b - i128::from(a % b != 0 && (a < 0) != (b < 0)),
        Mode::Rem => a % b,
        Mode::Mod => (a % b + b) % b,
        Mode::Pow if b < 0 && a.abs() != 1 => 0,
        Mode::Pow => (0..64).rev().fold(1_i128, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if (b.abs() >> bit) & 1 == 1 { a } else { 1 })
        }),
        Mode::Min => a.min(b),
        Mode::Max => a.max(b),
        Mode::Eq => (a == b).into(),
        Mode::Ne => (a != b).into(),
        Mode::Lt => (a < b).into(),
        Mode::Le => (a <= b).into(),
        Mode::And => a & b,
        Mode::Or => a | b,
        Mode::Xor => a ^ b,
        Mode::Shl => a << shift(),
        Mode::Shr => a >> shift(),
        _ => 0,
    }
}
