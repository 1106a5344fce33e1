//! The attention operators of ONNX Runtime's transformer optimiser and model builder.

use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, Mode, Result, Size, Value, bail, ensure, size};

use crate::lower::formula::formula;
use crate::lower::sample::positions;
use crate::onnx::operators::attention::{
    Attention, Offset, Rotary, after_past, merge_heads, rotate, split_heads, with_heads, within_lengths,
};
use crate::onnx::operators::indexing::write_cache;
use crate::onnx::operators::matrix::add_bias;
use crate::onnx::operators::quantization::Quantized;
use crate::onnx::operators::slicing::fit_length;
use crate::onnx::operators::{Operator, known, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("Attention", 6, attention),
    op("GroupQueryAttention", 16, group_query_attention),
    op("MultiHeadAttention", 9, multi_head_attention),
    op("QAttention", 9, quantized_attention),
    op("RotaryEmbedding", 4, rotary_embedding),
];

/// What `Attention`, `QAttention` and `MultiHeadAttention` share.
#[derive(Clone, Copy)]
struct MultiHead {
    attention: Attention,
    heads: usize,
    /// Added to the scores of padding keys.
    filter: f64,
}

impl MultiHead {
    fn read(site: &mut Site) -> Result<Self> {
        let is_causal = site.flag("unidirectional")?;
        let (heads, filter) =
            (site.required("num_heads", Site::count)?, site.float_or("mask_filter_value", -10_000.0)?);
        Ok(Self { attention: Attention::read(site, is_causal)?, heads, filter })
    }

    /// The output, and all keys and values.
    fn apply(
        mut self,
        builder: &mut Builder,
        qkv: [Value; 3],
        past: [Option<Value>; 2],
        [padding, bias]: [Option<Value>; 2],
    ) -> Result<[Value; 3]> {
        let heads = Some(self.heads);
        let (q, new_k, v) = (
            split_heads(builder, qkv[0], self.heads)?,
            with_heads(builder, qkv[1], heads)?,
            with_heads(builder, qkv[2], heads)?,
        );
        // ONNX Runtime's causal mask leaves the last query's row empty, however many keys follow it.
        if self.attention.reach[1].is_some() && builder.size(new_k, 2)? > builder.size(q, 2)? {
            ensure!(builder.size(q, 2)? == 1, Unsupported, "causal attention to more new keys than queries");
            self.attention.reach[1] = None;
        }
        let (k, v) = (after_past(builder, past[0], new_k)?, after_past(builder, past[1], v)?);
        let [batch, _, keys, _] = builder.dims(k)?;
        let padding = padding.map(|padding| self.padding_bias(builder, padding, batch, keys)).transpose()?;
        let offset = Offset::Shared(keys - builder.size(new_k, 2)?);
        let (output, _) =
            self.attention.apply(builder, [q, k, v], padding.into_iter().chain(bias).collect(), offset)?;
        Ok([merge_heads(builder, output)?, k, v])
    }

    /// [`Self::apply`], for caches of which only the first `filled` positions count. They keep their size.
    fn with_fixed_cache(
        self,
        builder: &mut Builder,
        qkv: [Value; 3],
        [keys, values]: [Value; 2],
        filled: Value,
        masks: [Option<Value>; 2],
    ) -> Result<[Value; 3]> {
        let (filled, capacity) = (known::size(builder, filled)?, builder.size(keys, 2)?);
        let past = [builder.narrow(keys, 2, 0, filled)?, builder.narrow(values, 2, 0, filled)?];
        let [output, k, v] = self.apply(builder, qkv, past.map(Some), masks)?;
        let total = builder.size(k, 2)?;
        ensure!(total <= capacity, InvalidModel, "{total} keys do not fit a cache of {capacity}");
        let mut with_rest = |front, cache| {
            let rest = builder.narrow(cache, 2, total, capacity - total)?;
            builder.concat(&[front, rest], 2)
        };
        Ok([output, with_rest(k, keys)?, with_rest(v, values)?])
    }

    fn padding_bias(self, builder: &mut Builder, mask: Value, batch: Size, keys: Size) -> Result<Value> {
        let seen = match builder.shape(mask)[..] {
            [count] if count == batch => within_lengths(builder, mask, keys)?,
            [count] if count == batch * 2 => {
                let halves = builder.split(mask, 0, &[batch, batch])?;
                let bounds = [within_lengths(builder, halves[0], keys)?, within_lengths(builder, halves[1], keys)?];
                formula(builder, bounds, |[before_end, before_start]| before_end & before_start.unary(Mode::Not))?
            }
            [_, _] => builder.reshape_axes(mask, 1..1, &[1, 1])?,
            [_, _, _] => builder.unsqueeze(mask, 1)?,
            _ => bail!(Unsupported, "a padding mask of {}", builder.ty(mask)),
        };
        let filter = builder.scalar(self.filter, DType::F32)?;
        formula(builder, [seen, filter], |[seen, filter]| seen.gt(0.0).select(0.0, filter))
    }

    /// For queries, keys and values side by side, and a past of `[2, batch, heads, length, size]`.
    fn packed(
        self,
        builder: &mut Builder,
        qkv: Value,
        widths: &[usize],
        past: Option<Value>,
        masks: [Option<Value>; 2],
    ) -> Result<Vec<Value>> {
        let widths = if widths.is_empty() { vec![builder.size(qkv, 2)? / 3; 3] } else { size::list(widths) };
        let [q, k, v] = builder.split(qkv, 2, &widths)?[..] else {
            bail!(InvalidModel, "qkv_hidden_sizes needs three sizes");
        };
        let mut half = |index| {
            past.map(|past| builder.narrow(past, 0, index, 1).and_then(|half| builder.squeeze(half, 0))).transpose()
        };
        let past = [half(0)?, half(1)?];
        let [output, k, v] = self.apply(builder, [q, k, v], past, masks)?;
        Ok(if builder.ty(k) == builder.ty(v) { vec![output, builder.stack(&[k, v], 0)?] } else { vec![output] })
    }
}

fn attention(site: &mut Site) -> Result<Action> {
    site.only("do_rotary", 0)?;
    site.without_effect(&["rotary_embedding_dim"]);
    site.only("past_present_share_buffer", 0)?;
    let (multi_head, widths) = (MultiHead::read(site)?, site.counts("qkv_hidden_sizes", 1)?);
    Ok(Action::lower(move |builder, args| {
        let qkv = builder.matmul(args.get(0)?, args.get(1)?)?;
        let qkv = add_bias(builder, qkv, args.optional(2)?)?;
        multi_head.packed(builder, qkv, &widths, args.optional(4)?, [args.optional(3)?, args.optional(5)?])
    }))
}

fn quantized_attention(site: &mut Site) -> Result<Action> {
    site.only("do_rotary", 0)?;
    site.only("past_present_share_buffer", 0)?;
    let multi_head = MultiHead::read(site)?;
    Ok(Action::lower(move |builder, args| {
        let [data, weights] = Quantized::pair(args, 3, 6)?;
        let qkv = data.matmul(builder, weights, None)?;
        let qkv = builder.cast(qkv, builder.dtype(data.scale))?;
        let qkv = add_bias(builder, qkv, args.optional(2)?)?;
        multi_head.packed(builder, qkv, &[], args.optional(8)?, [args.optional(5)?, None])
    }))
}

fn multi_head_attention(site: &mut Site) -> Result<Action> {
    ensure!(site.outputs.len() <= 3, Unsupported, "the scores as an output");
    let multi_head = MultiHead::read(site)?;
    Ok(Action::lower(move |builder, args| {
        let mut qkv = unpacked(builder, args)?;
        if let Some(bias) = args.optional(3)? {
            let (mut start, depth) = (Size::ZERO, builder.size(qkv[0], 2)?);
            for x in &mut qkv {
                // Keys and values that already have heads come from a cache, with their bias added.
                if let [_, _, width] = builder.shape(*x)[..] {
                    let part = builder.narrow(bias, 0, start, width)?;
                    *x = builder.add(*x, part)?;
                }
                start += depth;
            }
        }
        let masks = [args.optional(4)?, args.optional(5)?];
        match ([args.optional(6)?, args.optional(7)?], args.optional(8)?) {
            ([Some(keys), Some(values)], Some(filled)) => {
                multi_head.with_fixed_cache(builder, qkv, [keys, values], filled, masks)
            }
            (past, _) => multi_head.apply(builder, qkv, past, masks),
        }
    }))
}

/// Queries, keys and values, of which the last two or all may be packed as `[batch, length, heads, 2 or 3, size]`.
fn unpacked(builder: &mut Builder, args: Arguments<Value>) -> Result<[Value; 3]> {
    let (first, second) = (args.get(0)?, args.optional(1)?);
    if args.optional(2)?.is_some() {
        return args.first();
    }
    let (packed, count) = second.map_or((first, 3), |pair| (pair, 2));
    ensure!(
        builder.dims::<5>(packed)?[3] == count,
        InvalidModel,
        "{} does not pack {count} tensors",
        builder.ty(packed)
    );
    let mut qkv = [first; 3];
    for (position, x) in qkv[3 - count..].iter_mut().enumerate() {
        let part = builder.narrow(packed, 3, position, 1)?;
        *x = builder.flatten(part, 2..5)?;
    }
    Ok(qkv)
}

fn rotary_embedding(site: &mut Site) -> Result<Action> {
    site.only("is_packed_batching", 0)?;
    ensure!(site.float_or("scale", 1.0)? == 1.0, Unsupported, "a scale");
    let rotary = Rotary::read(site)?;
    Ok(Action::lower(move |builder, args| {
        let [x, mut at, cosines, sines] = args.first()?;
        // ONNX Runtime would read such a table as if it were narrower and had more rows.
        let fits = rotary.turned.is_none_or(|turned| builder.size(cosines, 1).is_ok_and(|width| width <= turned / 2));
        ensure!(fits, Unsupported, "a rotary cache that is wider than the rotated part of a head");
        let mut rotary = rotary;
        if rotary.heads.is_none() && builder.rank(x) != 4 {
            rotary.heads = Some((builder.size(x, 2)? / 2 / builder.size(cosines, 1)?).pin_count());
        }
        if builder.rank(at) < 2 {
            let steps = positions(builder, builder.dtype(at), builder.size(x, builder.axis(x, -2)?)?, 1, 2)?;
            let first = builder.reshape_to_scalar(at)?;
            at = builder.add(steps, first)?;
        }
        rotary.apply(builder, x, [cosines, sines], Some(at))
    }))
}

#[derive(Clone, Copy)]
struct GroupQuery {
    attention: Attention,
    heads: [usize; 3],
    /// With rotary embedding, whether its pairs are interleaved.
    rotary: Option<bool>,
    /// Whether each head has a sink of 0 where the node gives none.
    is_smooth: bool,
    /// For normalising each head of the queries and of the keys.
    epsilons: [f64; 2],
}

impl GroupQuery {
    fn inputs(self, builder: &mut Builder, args: Arguments<Value>) -> Result<Vec<Value>> {
        if args.optional(1)?.is_some() {
            return (0..3).map(|index| split_heads(builder, args.get(index)?, self.heads[index])).collect();
        }
        let packed = split_heads(builder, args.get(0)?, self.heads.iter().sum::<usize>())?;
        builder.split(packed, 1, &self.heads)
    }

    /// Whether each batch entry has filled the caches, so that the new keys go at their end. Finding out takes a look
    /// at data, which pays only where the caches then stay in place.
    fn appends(builder: &mut Builder, args: Arguments<Value>, [new, total]: [Size; 2]) -> Result<bool> {
        const LARGEST_BATCH: usize = 64;
        let (Some(past), last_keys) = (args.optional(3)?.filter(|_| builder.has_state), args.get(5)?) else {
            return Ok(false);
        };
        if new == total || builder.size(past, 2)? + new != total || builder.ty(last_keys).count() > LARGEST_BATCH {
            return Ok(false);
        }
        Ok(builder.known_sizes(last_keys)?.into_iter().all(|last| last + 1 == total))
    }

    /// The cache either grows by the new keys or has a fixed size, and each batch entry is filled to its own length.
    fn apply(mut self, builder: &mut Builder, args: Arguments<Value>) -> Result<[Value; 3]> {
        let mut qkv = self.inputs(builder, args)?;
        let (new, total) = (builder.size(qkv[0], 2)?, known::size(builder, args.get(6)?)?);
        let appends = Self::appends(builder, args, [new, total])?;
        for (index, x) in qkv[..2].iter_mut().enumerate() {
            if let Some(scale) = args.optional(14 + index)? {
                let by_position = builder.move_axis(*x, 1, 2)?;
                let normalised = builder.norm(by_position, 3, [Some(scale), None], self.epsilons[index], false)?;
                *x = builder.move_axis(normalised, 2, 1)?;
            }
        }
        let last_keys = builder.along_axis(args.get(5)?, 0, 2)?;
        let lengths = formula(builder, [last_keys], |[last]| last.cast(DType::I64) + 1.0)?;
        // A prompt starts at 0 however much of it is padding.
        let is_prompt = new == total;
        let starts = if is_prompt {
            builder.full(0, DType::I64, &builder.shape(lengths))?
        } else {
            builder.map_size(Mode::Sub, lengths, new)?
        };
        if let Some(interleaved) = self.rotary {
            let steps = positions(builder, DType::I64, new, 1, 2)?;
            let at = match args.optional(9)? {
                // The positions of a prompt count up from the very first that is given.
                Some(given) if is_prompt => {
                    let all = builder.along_axis(given, 1, 2)?;
                    let first = builder.narrow(all, 1, 0, 1)?;
                    builder.add(first, steps)?
                }
                Some(given) => given,
                None => builder.add(starts, steps)?,
            };
            for x in &mut qkv[..2] {
                *x = rotate(builder, *x, [args.get(7)?, args.get(8)?], Some(at), interleaved)?;
            }
        }
        let mut present = [qkv[1], qkv[2]];
        for (index, present) in present.iter_mut().enumerate() {
            let past = args.optional(3 + index)?.map_or_else(|| builder.narrow(*present, 2, 0, 0), Ok)?;
            let capacity = total.max(builder.size(past, 2)?);
            *present = if is_prompt {
                fit_length(builder, *present, 2, capacity, 0.0)?
            } else if appends {
                builder.concat(&[past, *present], 2)?
            } else {
                let cache = fit_length(builder, past, 2, capacity, 0.0)?;
                write_cache(builder, [cache, *present, starts], 2, false)?
            };
        }
        let offset = if is_prompt || appends {
            Offset::Shared(total - new)
        } else {
            Offset::PerEntry(builder.along_axis(starts, 0, 4)?)
        };
        let seen = [qkv[0], builder.narrow(present[0], 2, 0, total)?, builder.narrow(present[1], 2, 0, total)?];
        let mut masks = Vec::from_iter(args.optional(10)?);
        // Being causal already hides the keys past the length, except from a prompt's padding.
        if is_prompt || self.attention.reach[1].is_none() {
            masks.push(within_lengths(builder, lengths, total)?);
        }
        self.attention.sinks = match args.optional(11)? {
            None if self.is_smooth => Some(builder.scalar(0, DType::F32)?),
            given => given,
        };
        let (output, _) = self.attention.apply(builder, seen, masks, offset)?;
        Ok([merge_heads(builder, output)?, present[0], present[1]])
    }
}

fn group_query_attention(site: &mut Site) -> Result<Action> {
    ensure!(!site.has_input(12) && !site.has_input(13), Unsupported, "a quantized cache");
    let shared = site.float_or("qk_norm_epsilon", 1e-6)?;
    let mut epsilon = |name| site.float(name).map(|own| own.map_or(shared, f64::from));
    let epsilons = [epsilon("q_norm_epsilon")?, epsilon("k_norm_epsilon")?];
    site.choice("k_quant_type", &[("NONE", ())])?;
    site.choice("v_quant_type", &[("NONE", ())])?;
    site.only("kv_cache_bit_width", 0)?;
    site.only("sliding_window_cache", 0)?;
    site.only("qk_output", 0)?;
    let (is_causal, is_smooth) = (site.int_or("causal", 1)? != 0, site.int_or("smooth_softmax", 0)? == 1);
    let mut attention = Attention::read(site, is_causal)?.with_softcap(site)?;
    let window = site.int("local_window_size")?;
    ensure!(window != Some(0), Unsupported, "local_window_size = 0");
    attention.reach[0] = window.filter(|&size| size > 0).map(|size| size - 1);
    let (heads, kv_heads) = (site.required("num_heads", Site::count)?, site.required("kv_num_heads", Site::count)?);
    let rotary = site.flag("do_rotary")?.then_some(site.flag("rotary_interleaved")?);
    let operator = GroupQuery { attention, heads: [heads, kv_heads, kv_heads], rotary, is_smooth, epsilons };
    Ok(Action::lower(move |builder, args| operator.apply(builder, args)))
}
