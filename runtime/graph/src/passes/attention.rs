//! Recognises decomposed attention, so that its scores are never stored.

use super::rewrite::{Rewrite, reshaped_operand, rewrite};
use crate::op::{Attention, Unseen};
use crate::{Builder, DType, Graph, Mode, Op, Result, Size, Value, shape};

/// So far below any score that adding the score changes nothing in f32.
const SWAMPING: f64 = -1e30;

pub(super) fn recognise(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, _, node| {
        let found =
            matches!(node.op, Op::MatMul(_)).then(|| AttentionPattern::before(frame, node.inputs[0], node.inputs[1]));
        let Some(found) = found.flatten().filter(|_| node.ty.dtype().is_float()) else { return Ok(None) };
        let output = found.build(frame)?;
        let output = frame.new.cast(output, node.ty.dtype())?;
        frame.new.reshape(output, node.ty.shape()).map(Some)
    })
}

enum Masking {
    /// This value, times a factor, is added.
    Add(Value, f64),
    /// Scores are replaced by the number wherever the condition is `hides`.
    Fill { condition: Value, hides: bool, number: f64 },
}

struct AttentionPattern {
    /// `[.., queries, d]`, `[.., d, keys]` and `[.., keys, dv]`, with equally many matrices.
    qkv: [Value; 3],
    scale: f64,
    unseen: Unseen,
    /// Each with the value whose shape it broadcasts to.
    masks: Vec<(Masking, Value)>,
}

fn matrix(graph: &Graph, value: Value) -> Option<[Size; 2]> {
    graph[value].ty.shape().last_chunk().copied()
}

fn matrices(graph: &Graph, value: Value) -> Size {
    graph[value].ty.shape().iter().rev().skip(2).product()
}

/// What `value` was before a cast between floats, or a reshape that only regroups the matrices.
fn regrouped(graph: &Graph, value: Value) -> Option<Value> {
    let source = *graph[value].inputs.first()?;
    let is_cast = graph[value].cast_source().is_some() && graph[source].ty.dtype().is_float();
    let is_reshape = matches!(graph[value].op, Op::Reshape(_))
        && matrix(graph, source).zip(matrix(graph, value)).is_some_and(|(from, to)| shape::matches(&from, &to));
    (is_cast || is_reshape).then_some(source)
}

/// `x` of `select(is_nan(x), 0, x)`, which is how exporters make a query that sees no key give zeros.
fn before_nan_guard(graph: &Graph, value: Value) -> Option<Value> {
    let [condition, zero, x] = graph.applied(Mode::Select, value)?;
    (graph.applied(Mode::IsNan, condition)? == [x] && graph.number(zero)? == 0.0).then_some(x)
}

impl AttentionPattern {
    /// Walks back from the product of `weights` and `values`.
    fn before(frame: &Rewrite, mut weights: Value, values: Value) -> Option<Self> {
        let graph = frame.old;
        let count = matrices(graph, weights);
        let (mut is_private, mut unseen) = (frame.is_private(weights), Unseen::Nan);
        while graph[weights].op != (Op::Softmax { log: false }) {
            let guarded = before_nan_guard(graph, weights);
            weights = guarded.or_else(|| regrouped(graph, weights))?;
            unseen = if guarded.is_some() { Unseen::Zero } else { unseen };
            is_private &= guarded.is_some() || frame.is_private(weights);
        }
        let mut found = Self { qkv: [values; 3], scale: 1.0, unseen, masks: Vec::new() };
        let product = found.scores(frame, graph[weights].inputs[0], &mut 32).filter(|_| is_private)?;
        for (side, &factor) in graph[product].inputs.iter().enumerate() {
            let (unscaled, scale) = graph.scaled(factor).unwrap_or((factor, 1.0));
            (found.qkv[side], found.scale) = (unscaled, found.scale * scale);
        }
        // The model would hide a score that is NaN, where adding a mask to it does not.
        let hides_scores =
            unseen == Unseen::Zero || found.masks.iter().any(|(masking, _)| matches!(masking, Masking::Fill { .. }));
        if hides_scores && graph.local_errors {
            return None;
        }
        // Kernels keep a row of the output in registers.
        let narrow = matrix(graph, found.qkv[0])?[1] <= 256 && matrix(graph, values)?[1] <= 256;
        let alike = |&x: &Value| matrices(graph, x).matches(count) && graph[x].ty.dtype() == graph[values].ty.dtype();
        (narrow && found.scale > 0.0 && found.scale.is_finite() && found.qkv.iter().all(alike)).then_some(found)
    }

    /// The `MatMul` that the scores `value` come from. Records the scaling and masking since then.
    fn scores(&mut self, frame: &Rewrite, value: Value, budget: &mut usize) -> Option<Value> {
        let graph = frame.old;
        *budget = budget.checked_sub(1).filter(|_| frame.is_private(value))?;
        if let Op::MatMul(_) = graph[value].op {
            return Some(value);
        }
        let (scale, masks) = (self.scale, self.masks.len());
        let mut ways: Vec<(Value, f64, Option<Masking>)> = Vec::new();
        ways.extend(regrouped(graph, value).map(|source| (source, 1.0, None)));
        ways.extend(graph.scaled(value).map(|(source, factor)| (source, factor, None)));
        ways.extend(
            graph.either_way(Mode::Add, value).map(|[source, mask]| (source, 1.0, Some(Masking::Add(mask, scale)))),
        );
        ways.extend(
            graph.applied(Mode::Sub, value).map(|[source, mask]| (source, 1.0, Some(Masking::Add(mask, -scale)))),
        );
        if let Some([condition, if_true, if_false]) = graph.applied(Mode::Select, value) {
            for (source, fill, hides) in [(if_false, if_true, true), (if_true, if_false, false)] {
                let number =
                    graph.number(fill).and_then(|fill| swamping(fill * scale, graph[value].ty.dtype(), masks == 0));
                ways.extend(number.map(|number| (source, 1.0, Some(Masking::Fill { condition, hides, number }))));
            }
        }
        ways.into_iter().filter(|(source, ..)| graph[*source].ty.count().matches(graph[value].ty.count())).find_map(
            |(source, factor, masking)| {
                self.scale = scale * factor;
                self.masks.truncate(masks);
                self.masks.extend(masking.map(|masking| (masking, value)));
                self.scores(frame, source, budget)
            },
        )
    }

    fn build(self, frame: &mut Rewrite) -> Result<Value> {
        let (old, [q, k, v]) = (frame.old, self.qkv);
        // Where heads were merged into the batch, take them apart again, so that no operand needs a copy.
        let unmerged = regrouped(old, q).filter(|_| old[q].ty.rank() < 4).unwrap_or(q);
        let heads = old[unmerged].ty.shape().iter().rev().nth(2).copied().unwrap_or(Size::ONE);
        let batch = [matrices(old, q) / heads, heads];
        let four_axes = |value: Value| [&batch[..], &matrix(old, value).unwrap_or_default()].concat();
        let mut inputs = [q, k, v].map(|value| frame.get(value));
        for (input, value) in inputs.iter_mut().zip(self.qkv) {
            *input = frame.new.reshape(*input, &four_axes(value))?;
        }
        inputs[1] = frame.new.transpose_matrix(inputs[1])?;
        if let (Some(keys), Some(values)) =
            (unrepeated(&mut frame.new, inputs[1])?, unrepeated(&mut frame.new, inputs[2])?)
            && frame.new.size(keys, 1)? == frame.new.size(values, 1)?
        {
            inputs[1..].copy_from_slice(&[keys, values]);
        }
        let mut total = None;
        for (masking, scores) in self.masks {
            let mask = masking.additive(frame)?;
            let (from, to) = (old[scores].ty.shape(), four_axes(scores));
            let mask = match reshaped_operand(frame.new.ty(mask).shape(), from, &to) {
                Some(shape) => frame.new.reshape(mask, &shape)?,
                None => frame.new.broadcast(mask, from).and_then(|mask| frame.new.reshape(mask, &to))?,
            };
            total = Some(total.map_or(Ok(mask), |total| frame.new.add(total, mask))?);
        }
        frame.new.attend(inputs, total, Attention { scale: self.scale.into(), causal: None, unseen: self.unseen })
    }
}

/// What to add to scores instead of replacing them by `fill`. Replaced scores all count alike, which matters for a
/// query that sees no key, so the number must swamp them; a milder fill is as good if nothing is added after it.
fn swamping(fill: f64, dtype: DType, is_last: bool) -> Option<f64> {
    let mild = if dtype == DType::F16 { -6e4 } else { -1e9 };
    (dtype != DType::F64 && (fill <= SWAMPING || (is_last && fill <= mild))).then(|| fill.min(SWAMPING))
}

impl Masking {
    fn additive(self, frame: &mut Rewrite) -> Result<Value> {
        let (Self::Add(source, _) | Self::Fill { condition: source, .. }) = self;
        let (source, new) = (frame.get(source), &mut frame.new);
        match self {
            Self::Add(_, factor) => {
                let mask = new.cast(source, new.dtype(source).accumulator())?;
                if factor == 1.0 { Ok(mask) } else { new.map_scalar(Mode::Mul, mask, factor) }
            }
            Self::Fill { hides, number, .. } => {
                let (hidden, seen) = (new.scalar(number, DType::F32)?, new.scalar(0, DType::F32)?);
                let mask = if hides { new.select(source, hidden, seen) } else { new.select(source, seen, hidden) }?;
                new.before_broadcast(mask)
            }
        }
    }
}

/// The heads that `[batch, heads, length, size]` was made from, by repeating each for a group of query heads.
fn unrepeated(new: &mut Builder, heads: Value) -> Result<Option<Value>> {
    let ([batch, _, length, size], node) = (new.dims(heads)?, new.node(heads));
    let Op::Reshape(_) = node.op else { return Ok(None) };
    let repeated = node.inputs[0];
    let source = new.before_broadcast(repeated)?;
    match (&new.shape(source)[..], &new.shape(repeated)[..]) {
        (&[b, fewer, one, l, s], &[_, groups, ..])
            if shape::matches(&[b, fewer, one, l, s], &[batch, groups, Size::ONE, length, size]) =>
        {
            new.squeeze(source, 2).map(Some)
        }
        _ => Ok(None),
    }
}
