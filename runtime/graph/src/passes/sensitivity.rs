//! Finds the values in which a rounding error would change more than a last digit, and keeps the convolutions that
//! make them to methods that add up just what the model says.

use super::rewrite::rewrite;
use crate::op::{Conv, Filter, ReduceMode};
use crate::{Graph, Mode, Node, Op, Result, Value};

/// Ordered by how far back it reaches.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sensitivity {
    None,
    /// Something is divided by it, so a 0 must stay one.
    Divisor,
    /// It is compared, rounded or cast to integers.
    Decisive,
}

pub(super) fn mark(graph: &Graph) -> Result<Graph> {
    let sensitivities = sensitivities(graph);
    rewrite(graph, |frame, value, node| {
        let Op::Conv(conv) = &node.op else { return Ok(None) };
        let is_exact = sensitivities[value.index()] > Sensitivity::None || has_whole_weights(graph, node);
        let conv = Conv { local_error: conv.local_error || (is_exact && node.ty.dtype().is_float()), ..conv.clone() };
        frame.new.push(Op::Conv(conv), &frame.inputs(node)).map(Some)
    })
}

/// Such a product counts things or filters a mask, and its results are exact if it is left as it is.
pub(super) fn has_whole_weights(graph: &Graph, product: &Node) -> bool {
    graph[product.inputs[1]].constant().is_some_and(|weights| weights.ty().dtype().is_float() && weights.is_whole())
}

/// By the value's index. It passes back through elementwise and layout operators, as far as the nearest product.
pub(super) fn sensitivities(graph: &Graph) -> Vec<Sensitivity> {
    let (readers, mut all) = (graph.readers(), vec![Sensitivity::None; graph.nodes().len()]);
    for (value, node) in graph.nodes().rev() {
        let own = all[value.index()];
        let decisive_only = if own == Sensitivity::Decisive { own } else { Sensitivity::None };
        let of_input = |position: usize| match (&node.op, node.mode()) {
            (_, Some(Mode::Lt | Mode::Le)) if is_seamless(graph, node, &readers[value.index()]) => Sensitivity::None,
            (
                _,
                Some(Mode::Eq | Mode::Ne | Mode::Lt | Mode::Le | Mode::Sign | Mode::Rem | Mode::Mod | Mode::FloorDiv),
            ) => Sensitivity::Decisive,
            (_, Some(Mode::Floor | Mode::Ceil | Mode::Trunc | Mode::RoundEven | Mode::RoundAway)) => {
                Sensitivity::Decisive
            }
            (_, Some(Mode::Div)) if position == 1 => own.max(Sensitivity::Divisor),
            (_, Some(Mode::Pow)) if graph.number(node.inputs[1]).is_some_and(|power| power < 0.0) => {
                own.max(Sensitivity::Divisor)
            }
            (Op::Map(_), _) if node.cast_source().is_some() && !node.ty.dtype().is_float() => Sensitivity::Decisive,
            (Op::Argsort { .. } | Op::Reduce { mode: ReduceMode::ArgMax | ReduceMode::ArgMin, .. }, _) => {
                Sensitivity::Decisive
            }
            (Op::Sample(sample), _) if position > 0 && sample.filter == Filter::Nearest => Sensitivity::Decisive,
            // These make the divisors of activations and of norms, which are far from 0.
            (_, Some(Mode::Exp)) | (Op::Reduce { .. }, _) => decisive_only,
            (Op::Conv(_) | Op::MatMul(_) | Op::Norm(_) | Op::Attention(_) | Op::Softmax { .. } | Op::Scan(_), _) => {
                Sensitivity::None
            }
            _ => own,
        };
        for (position, input) in
            node.inputs.iter().enumerate().filter(|(_, input)| graph[**input].ty.dtype().is_float())
        {
            all[input.index()] = all[input.index()].max(of_input(position));
        }
    }
    all
}

/// Whether a comparison of `x` only chooses between two pieces of a function of `x`, as in a leaky ReLU.
fn is_seamless(graph: &Graph, comparison: &Node, readers: &[Option<Value>]) -> bool {
    let Some((x, threshold)) = [[0, 1], [1, 0]]
        .into_iter()
        .find_map(|[x, other]| Some((comparison.inputs[x], graph.number(comparison.inputs[other])?)))
    else {
        return false;
    };
    readers.iter().all(|reader| {
        let Some([_, a, b]) = reader.and_then(|reader| graph.applied(Mode::Select, reader)) else { return false };
        let clamps = |[kept, other]: [Value; 2]| kept == x && graph.number(other) == Some(threshold);
        (is_function_of(graph, a, x, 6) && is_function_of(graph, b, x, 6)) || clamps([a, b]) || clamps([b, a])
    })
}

fn is_function_of(graph: &Graph, value: Value, x: Value, depth: usize) -> bool {
    let is_map = depth > 0 && matches!(graph[value].op, Op::Map(_));
    value == x || (is_map && graph[value].inputs.iter().any(|&input| is_function_of(graph, input, x, depth - 1)))
}
