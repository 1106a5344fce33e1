//! Folds the division that quantizes a sum or product of dequantized integers into their scales, as quantized runtimes do:
//! `round((a * s + b) / d)` becomes `round(a * (s / d) + b / d)`. A result within rounding of a tie may move by one.

use super::rewrite::{Rewrite, rewrite};
use crate::{DType, Graph, Mode, Result, Value};

const DEEPEST_SUM: usize = 2;

pub(super) fn fold(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, value, _| {
        let Some([quotient]) = graph.applied(Mode::RoundEven, value) else { return Ok(None) };
        let Some([sum, divisor]) = graph.applied(Mode::Div, quotient) else { return Ok(None) };
        let is_tame = graph.number(divisor).is_some_and(|divisor| (1e-12..1e12).contains(&divisor));
        let fits = is_tame && graph[sum].ty.matches(&graph[quotient].ty) && graph[sum].ty.dtype() == DType::F32;
        // Quantizing a lone dequantized byte has an exact definition, which is kept.
        if let Some([centred, scale, stored]) = scaled_integers(graph, sum)
            && graph[stored].ty.dtype().size() == 1
        {
            let cancels = fits && graph.number(scale) == graph.number(divisor) && is_small_and_whole(graph, centred);
            return Ok((cancels && graph[centred].ty.matches(&graph[sum].ty)).then(|| frame.get(centred)));
        }
        if !fits || !is_foldable(frame, sum, DEEPEST_SUM) {
            return Ok(None);
        }
        let scaled = divided(frame, sum, frame.get(divisor))?;
        frame.new.unary(Mode::RoundEven, scaled).map(Some)
    })
}

/// `value` as a float times a constant, and the integers that the float was cast from, less any zero point.
fn scaled_integers(graph: &Graph, value: Value) -> Option<[Value; 3]> {
    graph.either_way(Mode::Mul, value).find_map(|[floats, scale]| {
        let cast = graph.applied(Mode::Sub, floats).map_or(floats, |[cast, _]| cast);
        let stored = graph[cast].cast_source().filter(|&stored| graph[stored].ty.dtype().is_integer())?;
        graph[scale].constant().map(|_| [floats, scale, stored])
    })
}

/// [`scaled_integers`] of both factors of `value`, if each is bytes with one scale.
fn scaled_factors(graph: &Graph, value: Value) -> Option<[[Value; 3]; 2]> {
    let fits = |&[_, scale, stored]: &[Value; 3]| graph.number(scale).is_some() && graph[stored].ty.dtype().size() == 1;
    let uniform = |factor| scaled_integers(graph, factor).filter(fits);
    let [a, b] = graph.applied(Mode::Mul, value)?;
    Some([uniform(a)?, uniform(b)?])
}

/// Whether bytes as floats have no zero point, or one that a byte could hold.
fn is_small_and_whole(graph: &Graph, centred: Value) -> bool {
    let is_byte = |zero: f64| zero.fract() == 0.0 && zero.abs() < 256.0;
    graph.applied(Mode::Sub, centred).is_none_or(|[_, zero]| graph.number(zero).is_some_and(is_byte))
}

fn is_foldable(frame: &Rewrite, value: Value, depth: usize) -> bool {
    match frame.old.applied::<2>(Mode::Add, value) {
        Some(terms) => {
            depth > 0 && frame.is_private(value) && terms.iter().all(|&term| is_foldable(frame, term, depth - 1))
        }
        None if frame.old[value].constant().is_some() || scaled_integers(frame.old, value).is_some() => true,
        None => frame.is_private(value) && scaled_factors(frame.old, value).is_some(),
    }
}

fn divided(frame: &mut Rewrite, value: Value, divisor: Value) -> Result<Value> {
    if let Some([a, b]) = frame.old.applied(Mode::Add, value) {
        let (a, b) = (divided(frame, a, divisor)?, divided(frame, b, divisor)?);
        return frame.new.add(a, b);
    }
    if let Some([[a, a_scale, _], [b, b_scale, _]]) = scaled_factors(frame.old, value) {
        let (product, scale) =
            (frame.new.mul(frame.get(a), frame.get(b))?, frame.new.div(frame.get(a_scale), divisor)?);
        let scale = frame.new.mul(scale, frame.get(b_scale))?;
        return frame.new.mul(product, scale);
    }
    let Some([floats, scale, _]) = scaled_integers(frame.old, value) else {
        return frame.new.div(frame.get(value), divisor);
    };
    let scale = frame.new.div(frame.get(scale), divisor)?;
    frame.new.mul(frame.get(floats), scale)
}
