//! `Attention` and `RotaryEmbedding`. Tensors with heads are `[batch, heads, length, size]`.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, IntoSize, Mode, Result, Size, Value, ensure, error, sizes};

use super::slicing::fit_length;
use super::{Operator, op};
use crate::lower::formula::{formula, formulas};
use crate::lower::sample::positions;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[op("Attention", 7, attention), op("RotaryEmbedding", 4, rotary_embedding)];

/// From `[batch, length, heads * size]`.
pub fn split_heads(builder: &mut Builder, x: Value, heads: impl IntoSize) -> Result<Value> {
    let ([batch, length, width], heads): (_, Size) = (builder.dims(x)?, heads.into());
    ensure!(width.is_multiple_of(heads), InvalidModel, "{} does not hold {heads} heads", builder.ty(x));
    let split = builder.reshape(x, &[batch, length, heads, width / heads])?;
    builder.move_axis(split, 2, 1)
}

pub fn merge_heads(builder: &mut Builder, x: Value) -> Result<Value> {
    let by_position = builder.move_axis(x, 1, 2)?;
    builder.flatten(by_position, 2..4)
}

/// Splits `x` into `heads` unless it has them already.
pub fn with_heads(builder: &mut Builder, x: Value, heads: Option<usize>) -> Result<Value> {
    match builder.rank(x) {
        4 => Ok(x),
        _ => split_heads(
            builder,
            x,
            heads.ok_or_else(|| error!(InvalidModel, "the number of heads in {} is not given", builder.ty(x)))?,
        ),
    }
}

pub fn after_past(builder: &mut Builder, past: Option<Value>, new: Value) -> Result<Value> {
    past.map_or(Ok(new), |past| builder.concat(&[past, new], 2))
}

/// How many keys come before the first query.
#[derive(Clone, Copy)]
pub enum Offset {
    Shared(Size),
    /// One i64 for each batch entry, as `[batch, 1, 1, 1]`.
    PerEntry(Value),
}

/// A step on the way from scores to probabilities, which can be an output.
#[derive(Clone, Copy, PartialEq)]
enum ScoreOutput {
    Products,
    Capped,
    Masked,
    Probabilities,
}

/// The options that all attention operators share.
#[derive(Clone, Copy)]
pub struct Attention {
    scale: Option<f64>,
    softcap: Option<f64>,
    /// How far back and how far ahead of its own position a query sees.
    pub reach: [Option<i64>; 2],
    /// One more score for each head, which takes a share of the softmax and has no value.
    pub sinks: Option<Value>,
    exposed: Option<ScoreOutput>,
}

impl Attention {
    pub fn read(site: &mut Site, is_causal: bool) -> Result<Self> {
        let scale = site.float("scale")?.filter(|&scale| scale != 0.0).map(f64::from);
        Ok(Self { scale, softcap: None, reach: [None, is_causal.then_some(0)], sinks: None, exposed: None })
    }

    pub fn with_softcap(self, site: &mut Site) -> Result<Self> {
        Ok(Self { softcap: site.float("softcap")?.filter(|&cap| cap > 0.0).map(f64::from), ..self })
    }

    /// The output, and the exposed stage if there is one. Each mask is added to the scores, or is a bool that is true
    /// where a key is seen.
    pub fn apply(
        self,
        builder: &mut Builder,
        [q, k, v]: [Value; 3],
        mut masks: Vec<Value>,
        offset: Offset,
    ) -> Result<(Value, Option<Value>)> {
        let ([_, heads, queries, depth], [_, kv_heads, keys, _]) = (builder.dims(q)?, builder.dims(k)?);
        let scale = self.scale.unwrap_or_else(|| (depth.pin() as f64).sqrt().recip());
        let is_fused = self.softcap.is_none() && self.sinks.is_none() && self.exposed.is_none();
        let (mut reach, mut causal) = (self.reach, None);
        if let (true, Offset::Shared(offset), Some(0)) = (is_fused, offset, reach[1]) {
            (reach[1], causal) = (None, Some(offset));
        }
        if reach != [None; 2] {
            let offset = match offset {
                Offset::Shared(offset) => builder.size_scalar(offset, DType::I64)?,
                Offset::PerEntry(offsets) => offsets,
            };
            let inputs =
                [positions(builder, DType::I64, queries, 0, 2)?, positions(builder, DType::I64, keys, 1, 2)?, offset];
            masks.push(formula(builder, inputs, |[query, key, offset]| {
                let [back, ahead] = reach.map(|limit| limit.unwrap_or(i64::MAX) as f64);
                (query + offset - key).le(back) & (key - query - offset).le(ahead)
            })?);
        }
        let wide = builder.dtype(q).accumulator();
        let mut bias = None;
        for mask in masks {
            let sum = bias.map_or_else(|| builder.scalar(0, wide), Ok)?;
            bias = Some(formula(builder, [sum, mask], |[sum, mask]| match mask.dtype() {
                DType::Bool => mask.select(sum, f64::NEG_INFINITY),
                _ if bias.is_none() => mask.cast(wide),
                _ => sum + mask.cast(wide),
            })?);
        }
        if is_fused {
            return Ok((builder.attention([q, k, v], bias, scale, causal)?, None));
        }

        let group = heads / kv_heads;
        let (k, v) = (builder.repeat_each(k, 1, group)?, builder.repeat_each(v, 1, group)?);
        let (wide_q, wide_k) = (builder.cast(q, wide)?, builder.cast(k, wide)?);
        let columns = builder.transpose_matrix(wide_k)?;
        let products = builder.matmul(wide_q, columns)?;
        let products = builder.map_scalar(Mode::Mul, products, scale)?;
        let capped =
            formula(builder, [products], |[score]| self.softcap.map_or(score, |cap| (score / cap).tanh() * cap))?;
        let masked = bias.map_or(Ok(capped), |bias| builder.add(capped, bias))?;
        let scores = self.sinks.map_or(Ok(masked), |sinks| with_sinks(builder, masked, sinks))?;
        let shares = builder.softmax(scores, 3, false)?;
        let rows = [builder.narrow(shares, 3, 0, keys)?, builder.reduce(ReduceMode::Max, masked, &[3])?];
        let probabilities =
            formula(builder, rows, |[probability, best]| best.eq(f64::NEG_INFINITY).select(0.0, probability))?;
        let exposed = self
            .exposed
            .map(|stage| builder.cast([products, capped, masked, probabilities][stage as usize], builder.dtype(q)));
        let probabilities = builder.cast(probabilities, builder.dtype(v))?;
        Ok((builder.matmul(probabilities, v)?, exposed.transpose()?))
    }
}

fn with_sinks(builder: &mut Builder, scores: Value, sinks: Value) -> Result<Value> {
    let [batch, heads, queries, _] = builder.dims(scores)?;
    let column = builder.cast(sinks, builder.dtype(scores))?;
    let column = builder.along_axis(column, 1, 4)?;
    let column = builder.broadcast(column, &sizes![batch, heads, queries, 1])?;
    builder.concat(&[scores, column], 3)
}

/// True for the first `lengths` of `keys` keys in each batch entry, as `[batch, 1, 1, keys]`.
pub fn within_lengths(builder: &mut Builder, lengths: Value, keys: Size) -> Result<Value> {
    let inputs = [positions(builder, DType::I64, keys, 3, 4)?, builder.along_axis(lengths, 0, 4)?];
    formula(builder, inputs, |[key, length]| key.lt(length.cast(DType::I64)))
}

fn attention(site: &mut Site) -> Result<Action> {
    // The softmax is in at least f32 whatever this asks for.
    site.dtype("softmax_precision")?;
    let (heads, kv_heads, is_causal) =
        (site.count("q_num_heads")?, site.count("kv_num_heads")?, site.flag("is_causal")?);
    let mut attention = Attention::read(site, is_causal)?.with_softcap(site)?;
    let [back, ahead] =
        [site.int("left_window_size")?, site.int("right_window_size")?].map(|size| size.filter(|&size| size >= 0));
    attention.reach = [back, attention.reach[1].or(ahead)];
    let mode = site.int_or("qk_matmul_output_mode", 0)?;
    let stage = [ScoreOutput::Products, ScoreOutput::Capped, ScoreOutput::Masked, ScoreOutput::Probabilities]
        .into_iter()
        .find(|&stage| stage as i64 == mode);
    let stage = stage.ok_or_else(|| error!(Unsupported, "qk_matmul_output_mode = {mode}"))?;
    attention.exposed = site.wants_output(3).then_some(stage);
    Ok(Action::lower(move |builder, args| {
        let [given_q, k, v] = args.first()?;
        let (q, k, v) = (
            with_heads(builder, given_q, heads)?,
            with_heads(builder, k, kv_heads)?,
            with_heads(builder, v, kv_heads)?,
        );
        let new_keys = builder.size(k, 2)?;
        let (k, v) = (after_past(builder, args.optional(4)?, k)?, after_past(builder, args.optional(5)?, v)?);
        let keys = builder.size(k, 2)?;
        let (mut masks, mut offset) = (Vec::new(), Offset::Shared(keys - new_keys));
        if let Some(mask) = args.optional(3)? {
            // A mask may stop short of the keys, and then hides the rest.
            let (last, hidden) =
                (builder.axis(mask, -1)?, if builder.dtype(mask) == DType::Bool { 0.0 } else { f64::NEG_INFINITY });
            let covered = builder.size(mask, last)?;
            masks.push(if covered >= 2 && covered < keys {
                fit_length(builder, mask, last, keys, hidden)?
            } else {
                mask
            });
        }
        if let Some(lengths) = args.optional(6)? {
            masks.push(within_lengths(builder, lengths, keys)?);
            let lengths = builder.along_axis(lengths, 0, 4)?;
            offset = Offset::PerEntry(builder.map_size(Mode::Sub, lengths, builder.size(q, 2)?)?);
        }
        let (output, exposed) = attention.apply(builder, [q, k, v], masks, offset)?;
        let output = if builder.rank(given_q) == 4 { output } else { merge_heads(builder, output)? };
        Ok([output, k, v].into_iter().chain(exposed).collect::<Vec<_>>())
    }))
}

/// Turns pairs among the leading elements of each head. `tables` holds the cosines and the sines, with one column
/// for each pair: a row for each position in `at [batch, length]`, or without that already `[batch, length, pairs]`.
pub fn rotate(
    builder: &mut Builder,
    x: Value,
    mut tables: [Value; 2],
    at: Option<Value>,
    interleaved: bool,
) -> Result<Value> {
    for table in &mut tables {
        let rows = at.map_or(Ok(*table), |at| builder.gather(*table, at, 0))?;
        builder.dims::<3>(rows)?;
        *table = builder.unsqueeze(rows, 2)?;
    }
    // Position-major, which is how the data usually lies and how attention reads it.
    let x = builder.move_axis(x, 1, 2)?;
    let (pairs, size) = (builder.size(tables[0], 3)?, builder.size(x, 3)?);
    let (second, step) = if interleaved { (Size::ONE, 2) } else { (pairs, 1) };
    let inputs =
        [builder.slice(x, 3, 0, step, pairs)?, builder.slice(x, 3, second, step, pairs)?, tables[0], tables[1]];
    let turned = formulas(builder, inputs, |[first, second, cos, sin]| {
        [first * cos - second * sin, first * sin + second * cos]
    })?;
    // Halves are not stacked: where heads lie outside positions, their new axis would too, and cost a copy.
    let mut parts = turned.to_vec();
    if interleaved {
        let stacked = builder.stack(&turned, 4)?;
        parts = vec![builder.flatten(stacked, 3..5)?];
    }
    parts.push(builder.narrow(x, 3, pairs * 2, size.saturating_sub(pairs * 2))?);
    let whole = builder.concat(&parts, 3)?;
    builder.move_axis(whole, 2, 1)
}

/// The attributes of both domains' `RotaryEmbedding`.
#[derive(Clone, Copy)]
pub struct Rotary {
    interleaved: bool,
    pub heads: Option<usize>,
    pub turned: Option<usize>,
}

impl Rotary {
    pub fn read(site: &mut Site) -> Result<Self> {
        let (heads, turned) = (site.count_unless_zero("num_heads")?, site.count_unless_zero("rotary_embedding_dim")?);
        Ok(Self { interleaved: site.flag("interleaved")?, heads, turned })
    }

    pub fn apply(self, builder: &mut Builder, x: Value, mut tables: [Value; 2], at: Option<Value>) -> Result<Value> {
        let split = with_heads(builder, x, self.heads)?;
        let pairs = self.turned.map(Size::from).unwrap_or(builder.size(split, 3)?) / 2;
        for table in &mut tables {
            *table = builder.narrow(*table, builder.axis(*table, -1)?, 0, pairs)?;
        }
        let turned = rotate(builder, split, tables, at, self.interleaved)?;
        if builder.rank(x) == 4 { Ok(turned) } else { merge_heads(builder, turned) }
    }
}

fn rotary_embedding(site: &mut Site) -> Result<Action> {
    let rotary = Rotary::read(site)?;
    Ok(Action::lower(move |builder, args: Arguments<Value>| {
        rotary.apply(builder, args.get(0)?, [args.get(1)?, args.get(2)?], args.optional(3)?)
    }))
}
