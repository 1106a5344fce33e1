//! Recognises decomposed activations inside an expression.
//!
//! Exporters order the same arithmetic in many ways, so this compares values rather than structure: a part of the
//! expression that is a smooth or clamped function of one term is that activation if the two agree at every probe.

use crate::reference::apply_float;
use crate::{DType, Expr, Mode, Result, Term};

const ACTIVATIONS: [Mode; 5] = [Mode::Gelu, Mode::GeluTanh, Mode::Silu, Mode::HardSwish, Mode::Sigmoid];

/// Allows for constants that were rounded to f32, and is far below the difference between the two forms of GELU.
const TOLERANCE: f64 = 3e-7;
/// The same for f16, where it is half of that difference and below the rounding of the result.
const F16_TOLERANCE: f64 = 2.5e-4;

/// Dense where activations bend, then far enough out to find any clamp.
fn probes() -> impl Iterator<Item = f64> {
    let near = (0..48).map(|step| 0.03 + f64::from(step) * 0.17);
    near.chain([10.0, 20.0, 50.0, 1e3, 1e6, 1e12, 1e38]).flat_map(|x| [x, -x])
}

pub(super) fn recognise(expr: &Expr) -> Result<Expr> {
    let (mut new, mut placed) = (Expr::default(), Vec::<usize>::new());
    for (position, (term, dtype)) in expr.terms().iter().enumerate() {
        placed.push(match activation(expr, position) {
            Some((mode, x)) => new.apply(mode, &[placed[x]])?,
            None => new.add(term, *dtype, &placed)?,
        });
    }
    Ok(new.ending_at(placed[placed.len() - 1]))
}

/// The activation that the term `result` is, and of which term.
fn activation(expr: &Expr, result: usize) -> Option<(Mode, usize)> {
    let (Term::Apply(Mode::Mul | Mode::Div, _), dtype) = &expr.terms()[result] else { return None };
    let tolerance = if *dtype == DType::F16 { F16_TOLERANCE } else { TOLERANCE };
    let candidates = (0..result).filter(|&x| dtype.is_float() && dtype.size() < 8 && expr.terms()[x].1 == *dtype);
    candidates.flat_map(|x| ACTIVATIONS.map(|mode| (mode, x))).find(|&(mode, x)| {
        probes().all(|probe| {
            let (expected, found) = (apply_float(mode, probe, 0.0), evaluate(expr, x, probe, result));
            let scale = expected.abs().max(probe.abs().min(1.0));
            found.is_some_and(|found| (found - expected).abs() <= tolerance * scale)
        })
    })
}

/// The term `result` when the term `x` is `probe`, if nothing else matters to it and it has no jumps.
fn evaluate(expr: &Expr, x: usize, probe: f64, result: usize) -> Option<f64> {
    use Mode::*;
    let mut values: Vec<Option<f64>> = Vec::with_capacity(result + 1);
    for (position, (term, _)) in expr.terms()[..=result].iter().enumerate() {
        values.push(match term {
            Term::Literal(value) => Some(value.to_f64()),
            _ if position == x => Some(probe),
            Term::Apply(
                mode @ (Neg | Add | Sub | Mul | Div | Min | Max | Exp | Erf | Erfc | Tanh | Sigmoid),
                arguments,
            ) => {
                let (a, b) = (values[arguments[0]], values[arguments[arguments.len() - 1]]);
                a.zip(b).map(|(a, b)| apply_float(*mode, a, b))
            }
            _ => None,
        });
    }
    values[result]
}
