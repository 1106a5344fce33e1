//! Recognises decomposed softmax, layer norm and RMS norm.

use super::rewrite::{Rewrite, rewrite};
use crate::op::ReduceMode;
use crate::{DType, Graph, Mode, Op, Result, Size, Value};

pub(super) fn recognise(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, value, node| {
        if !node.ty.dtype().is_float() {
            return Ok(None);
        }
        if let Some((x, axis)) = softmax(graph, value) {
            return frame.new.softmax(frame.get(x), axis, false).map(Some);
        }
        let found = normalised(graph, value).or_else(|| distributed(graph, value));
        found.map(|found| found.build(frame, node.ty.shape())).transpose()
    })
}

/// A norm computes in f32 whatever it reads and writes, so casts from halves and back are needless.
pub(super) fn absorb_casts(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, _, node| {
        let is_wide_norm =
            |&norm: &Value| matches!(graph[norm].op, Op::Norm(_)) && graph[norm].ty.dtype() == DType::F32;
        let Some(norm) = node.cast_source().filter(is_wide_norm).map(|norm| &graph[norm]) else { return Ok(None) };
        let (half, [wide, scale, bias]) = (node.ty.dtype(), &norm.inputs[..]) else { return Ok(None) };
        let source = graph[*wide].cast_source().filter(|&x| half.is_half() && graph[x].ty.dtype() == half);
        source.map(|x| frame.new.push(norm.op.clone(), &[x, *scale, *bias].map(|input| frame.get(input)))).transpose()
    })
}

/// `exp(x - max(x)) / sum(exp(x - max(x)))`
fn softmax(graph: &Graph, value: Value) -> Option<(Value, usize)> {
    let Fraction { above, below } = Fraction::of(graph, value)?;
    let (&[powers], &[total]) = (&above[..], &below[..]) else { return None };
    let (summed, axis) = graph.reduced(ReduceMode::Sum, total)?;
    let [shifted] = graph.applied(Mode::Exp, powers)?;
    let [x, greatest] = graph.applied(Mode::Sub, shifted)?;
    (summed == powers && graph.reduced(ReduceMode::Max, greatest)? == (x, axis)).then_some((x, axis))
}

/// A tree of multiplications and divisions, flattened.
#[derive(Default)]
struct Fraction {
    above: Vec<Value>,
    below: Vec<Value>,
}

impl Fraction {
    fn of(graph: &Graph, value: Value) -> Option<Self> {
        const DEPTH: usize = 3;
        let mut fraction = Self::default();
        matches!(graph[value].mode()?, Mode::Mul | Mode::Div).then(|| fraction.add(graph, value, false, DEPTH))?;
        Some(fraction)
    }

    fn add(&mut self, graph: &Graph, value: Value, inverted: bool, depth: usize) {
        match graph[value].mode() {
            Some(mode @ (Mode::Mul | Mode::Div)) if depth > 0 => {
                self.add(graph, graph[value].inputs[0], inverted, depth - 1);
                self.add(graph, graph[value].inputs[1], inverted != (mode == Mode::Div), depth - 1);
            }
            _ if graph.number(value) == Some(1.0) => {}
            _ if inverted => self.below.push(value),
            _ => self.above.push(value),
        }
    }

    /// Takes `value` out of the numerator, all of whose own factors must be there.
    fn cancel(&mut self, graph: &Graph, value: Value) -> Option<()> {
        fn remove(factors: &mut Vec<Value>, value: Value) -> Option<()> {
            factors.iter().position(|&factor| factor == value).map(|found| _ = factors.remove(found))
        }
        if remove(&mut self.above, value).is_none() {
            let parts = Self::of(graph, value)?;
            parts.above.iter().try_for_each(|&part| remove(&mut self.above, part))?;
            parts.below.iter().try_for_each(|&part| remove(&mut self.below, part))?;
        }
        Some(())
    }
}

/// `sqrt(variance + epsilon)` of `x` along `axis`; without `mean`, the root mean square.
struct Deviation {
    x: Value,
    axis: usize,
    epsilon: f64,
    mean: Option<Value>,
}

impl Deviation {
    fn of(graph: &Graph, value: Value) -> Option<Self> {
        let [sum] = graph.applied(Mode::Sqrt, value)?;
        let (variance, epsilon) = graph.either_way(Mode::Add, sum).find_map(|[a, b]| Some((a, graph.number(b)?)))?;
        let square_of = |value| graph.applied(Mode::Mul, value).filter(|[a, b]| a == b).map(|[a, _]| a);
        let mean_square =
            |value| graph.reduced(ReduceMode::Mean, value).and_then(|(x, axis)| Some((square_of(x)?, axis)));
        let is_mean = |mean, x, axis| graph.reduced(ReduceMode::Mean, mean) == Some((x, axis));
        if let Some((x, axis)) = mean_square(variance) {
            return Some(match graph.applied(Mode::Sub, x) {
                Some([x, mean]) if is_mean(mean, x, axis) => Self { x, axis, epsilon, mean: Some(mean) },
                _ => Self { x, axis, epsilon, mean: None },
            });
        }
        // mean(x^2) - mean(x)^2, which some frameworks keep from going below 0.
        let clamped = graph.either_way(Mode::Max, variance).find(|&[_, floor]| graph.number(floor) == Some(0.0));
        let [squares, squared] = graph.applied(Mode::Sub, clamped.map_or(variance, |[variance, _]| variance))?;
        let ((x, axis), mean) = (mean_square(squares)?, square_of(squared)?);
        is_mean(mean, x, axis).then_some(Self { x, axis, epsilon, mean: Some(mean) })
    }
}

/// A normalisation, times `factors`, plus `bias`.
struct Normalised {
    deviation: Deviation,
    factors: Vec<Value>,
    bias: Option<Value>,
}

/// Splits off the deviation that `value` is divided by.
fn over_deviation(graph: &Graph, value: Value) -> Option<(Fraction, Deviation)> {
    let mut fraction = Fraction::of(graph, value)?;
    let (position, deviation) = fraction
        .below
        .iter()
        .enumerate()
        .find_map(|(position, &below)| Some((position, Deviation::of(graph, below)?)))?;
    fraction.below.remove(position);
    Some((fraction, deviation))
}

/// `(x - mean) / deviation` or `x / deviation`, times anything.
fn normalised(graph: &Graph, value: Value) -> Option<Normalised> {
    let (mut fraction, deviation) = over_deviation(graph, value)?;
    let is_centred = |mean| move |factor: &&Value| graph.applied(Mode::Sub, **factor) == Some([deviation.x, mean]);
    let numerator = match deviation.mean {
        Some(mean) => *fraction.above.iter().find(is_centred(mean))?,
        None => deviation.x,
    };
    fraction.cancel(graph, numerator)?;
    fraction.below.is_empty().then_some(Normalised { deviation, factors: fraction.above, bias: None })
}

/// TensorFlow's `x * gain + (bias - mean * gain)`, where `gain` is something over the deviation.
fn distributed(graph: &Graph, value: Value) -> Option<Normalised> {
    graph.either_way(Mode::Add, value).find_map(|[product, shift]| {
        let [bias, offset] = graph.applied(Mode::Sub, shift)?;
        graph.either_way(Mode::Mul, product).find_map(|[x, gain]| {
            let (fraction, deviation) = over_deviation(graph, gain)?;
            let centred =
                graph.either_way(Mode::Mul, offset).any(|[mean, by]| Some(mean) == deviation.mean && by == gain);
            let fits = centred && x == deviation.x && fraction.below.is_empty();
            fits.then_some(Normalised { deviation, factors: fraction.above, bias: Some(bias) })
        })
    })
}

impl Normalised {
    fn build(self, frame: &mut Rewrite, shape: &[Size]) -> Result<Value> {
        let Deviation { x, axis, epsilon, mean } = self.deviation;
        let last = frame.old[x].ty.rank() - 1;
        let rows = frame.new.move_axis(frame.get(x), axis, last)?;
        let normal = frame.new.norm(rows, last, [None, None], epsilon, mean.is_some())?;
        let mut result = frame.new.move_axis(normal, last, axis)?;
        let steps =
            self.factors.into_iter().map(|factor| (Mode::Mul, factor)).chain(self.bias.map(|bias| (Mode::Add, bias)));
        for (mode, operand) in steps {
            result = frame.new.map(mode, &[result, frame.get(operand)])?;
        }
        frame.new.broadcast(result, shape)
    }
}
