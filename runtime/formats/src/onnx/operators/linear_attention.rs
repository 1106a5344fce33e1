//! `LinearAttention`, and the convolution with a state that goes before it.

use megenginelite_graph::op::Window;
use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Mode, Result, Value, bail, ensure, sizes};

use super::attention::split_heads;
use super::convolution::Convolution;
use super::{Operator, op};
use crate::lower::formula::formula;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] =
    &[op("CausalConvWithState", 4, causal_conv), op("LinearAttention", 6, linear_attention)];

fn causal_conv(site: &mut Site) -> Result<Action> {
    let has_silu = site.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let dilation = site.count("dilation")?.unwrap_or(1);
    Ok(Action::lower(move |builder, args| {
        let [x, weights] = args.first()?;
        let ([batch, channels, length], [_, _, size]) = (builder.dims(x)?, builder.pinned_dims(weights)?);
        let window = Window { dilation, ..Window::dense(size) };
        window.check()?;
        let history = sizes![batch, channels, window.extent() - 1];
        let past = args.optional(3)?.map_or_else(|| builder.scalar(0, builder.dtype(x)), Ok)?;
        let past = builder.broadcast(past, &history)?;
        let whole = builder.concat(&[past, x], 2)?;
        let sums = builder.conv(whole, weights, &[window], channels.pin_count())?;
        let sums = Convolution::add_bias(builder, sums, args.optional(2)?)?;
        Ok([
            if has_silu { builder.unary(Mode::Silu, sums)? } else { sums },
            builder.narrow(whole, 2, length, history[2])?,
        ])
    }))
}

fn linear_attention(site: &mut Site) -> Result<Action> {
    site.without_effect(&["chunk_size"]);
    site.only("v_num_heads", 0)?;
    let (heads, kv_heads) = (site.required("q_num_heads", Site::count)?, site.required("kv_num_heads", Site::count)?);
    let scale = site.float_or("scale", 0.0)?;
    let rules =
        [("gated_delta", [true, true]), ("linear", [false, false]), ("gated", [true, false]), ("delta", [false, true])];
    let fits = site.choice("update_rule", &rules)? == [site.has_input(4), site.has_input(5)];
    ensure!(fits, InvalidModel, "the decay and beta inputs do not fit the update rule");
    ensure!(site.outputs.len() <= 2, Unsupported, "every step's state as an output");
    Ok(Action::lower(move |builder, args| {
        // Each input becomes `[time, batch, head, 1, size]` in f32.
        let mut by_time = |index: usize, heads: Option<usize>| {
            let Some(x) = args.optional(index)? else { return Ok(None) };
            let wide = builder.cast(x, DType::F32)?;
            let split =
                split_heads(builder, wide, heads.map_or_else(|| builder.size(x, 2), |heads| Ok(heads.into()))?)?;
            let rows = builder.unsqueeze(split, 3)?;
            builder.move_axis(rows, 2, 0).map(Some)
        };
        let (queries, keys, values) =
            (by_time(0, Some(heads))?, by_time(1, Some(kv_heads))?, by_time(2, Some(kv_heads))?);
        let (decays, rates) = (by_time(4, Some(kv_heads))?, by_time(5, None)?);
        let (Some(queries), Some(keys), Some(values)) = (queries, keys, values) else {
            bail!(InvalidModel, "the queries, keys or values are missing");
        };
        let ([length, batch, _, _, depth], width) = (builder.dims(keys)?, builder.size(values, 4)?);
        let queries = builder.reshape(queries, &sizes![length, batch, kv_heads, heads / kv_heads, depth])?;
        let past = args.optional(3)?.map_or_else(|| builder.scalar(0, builder.dtype(args.get(0)?)), Ok)?;
        let state = builder.cast(past, DType::F32)?;
        let mut states = [builder.broadcast(state, &sizes![batch, kv_heads, depth, width])?];
        let sequences: Vec<_> = [queries, keys, values].into_iter().chain(decays).chain(rates).collect();
        let outputs = builder.scan(&sequences, &mut states, false, &mut |builder, rows: &[Value], states| {
            let (query, key, mut value, mut state) = (rows[0], rows[1], rows[2], states[0]);
            if decays.is_some() {
                let decay = builder.transpose_matrix(rows[3])?;
                state = formula(builder, [state, decay], |[state, decay]| state * decay.exp())?;
            }
            if rates.is_some() {
                let (rate, recalled) = (rows[rows.len() - 1], builder.matmul(key, state)?);
                value = formula(builder, [rate, value, recalled], |[rate, value, recalled]| rate * (value - recalled))?;
            }
            let key = builder.transpose_matrix(key)?;
            states[0] = formula(builder, [state, key, value], |[state, key, value]| state + key * value)?;
            Ok(vec![builder.matmul(query, states[0])?])
        })?[0];
        let outputs = builder.map_scalar(
            Mode::Mul,
            outputs,
            if scale == 0.0 { (depth.pin() as f64).sqrt().recip() } else { scale },
        )?;
        let outputs = builder.flatten(outputs, 2..5)?;
        let outputs = builder.move_axis(outputs, 0, 1)?;
        Ok([builder.cast(outputs, builder.dtype(args.get(0)?))?, builder.cast(states[0], builder.dtype(past))?])
    }))
}
