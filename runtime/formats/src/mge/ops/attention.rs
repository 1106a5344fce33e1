//! Multi-head attention with its projections.

use megenginelite_graph::program::{Action, Item};
use megenginelite_graph::{Builder, Mode, Result, Value, ensure, sizes};

use super::common::take_weights;
use super::conv::in_groups;
use crate::mge::layout::rearrange;
use crate::mge::node::Node;
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[op("MultiHeadAttn", 95, (4, 7), multi_head).outputs(4)];

/// The inputs are the queries, keys and values, all weights and biases in one buffer, and optionally a mask to add to
/// the scores. The outputs are the result, the attention weights, and two that only training reads.
fn multi_head(node: &mut Node) -> Result<Action> {
    let (heads, [queries, keys, values], widths) = (node.size(1)?, node.sizes::<3>(0)?, node.sizes::<4>(0)?);
    let has_bias = [node.next(false)?, node.next(false)?, node.next(false)?, node.next(false)?];
    let scale = node.float(1.0)?;
    node.choice("input order", &[()], 0)?;
    let mask_type = node.choice("mask type", &[Some(false), Some(true), None, Some(true)], 0)?;
    ensure!(mask_type.is_some(), Unsupported, "a cuDNN-style mask");
    ensure!(node.size(0)? < 2, Unsupported, "biases appended to the keys and values");
    ensure!(!node.next(false)?, Unsupported, "add_zero_attn");
    node.skip(1);
    ensure!(!node.next(false)?, Unsupported, "reslink");
    let training = node.next(true)?;
    node.skip(1);
    ensure!(!training || [node.float(0.0)?, node.float(0.0)?] == [0.0; 2], Unsupported, "dropout");
    let depths = [queries, keys, values, if widths[2] > 0 { widths[2] } else { values.saturating_mul(heads) }];

    Ok(Action::lower(move |builder, inputs| {
        let [q, k, v, flat] = inputs.first()?;
        let (flat, mut offset) = (builder.flatten(flat, 0..builder.rank(flat))?, 0);
        let (mut weights, mut biases) = ([None; 4], [None; 4]);
        let present = || (0..4).filter(|&part| widths[part] > 0);
        for part in present() {
            weights[part] = Some(take_weights(builder, flat, &mut offset, &[depths[part], widths[part]])?);
        }
        for part in present().filter(|&part| has_bias[part]) {
            biases[part] = Some(take_weights(builder, flat, &mut offset, &[widths[part]])?);
        }
        let project = |builder: &mut Builder, x: Value, part: usize| {
            let y = weights[part].map_or(Ok(x), |weights| builder.matmul(x, weights))?;
            biases[part].map_or(Ok(y), |bias| builder.add(y, bias))
        };
        // An input without a projection is given whole to every head.
        let mut per_head = |x: Value, part: usize| {
            let [n, length, _] = builder.dims(x)?;
            let x = project(builder, x, part)?;
            let x = builder.flatten(x, 0..2)?;
            let x = in_groups(builder, x, if widths[part] > 0 { heads } else { 1 })?;
            let x = builder.reshape_axes(x, 0..1, &[n, length])?;
            let x = builder.broadcast(x, &sizes![n, length, heads, builder.size(x, 3)?])?;
            builder.move_axis(x, 2, 1)
        };
        let [q, k, v] = [per_head(q, 0)?, per_head(k, 1)?, per_head(v, 2)?];
        let mut mask = if mask_type == Some(true) { Some(inputs.get(4)?) } else { None };
        if let Some(batched) = mask.filter(|&mask| builder.rank(mask) == 3 && builder.shape(mask)[0] > 1) {
            mask = Some(builder.reshape_axes(batched, 0..1, &sizes![builder.size(q, 0)?, heads])?);
        }
        let y = builder.attention([q, k, v], mask, scale, None)?;
        let y = rearrange(builder, y, "nhld", "n l hd")?;
        let (y, shares) = (project(builder, y, 3)?, attention_weights(builder, q, k, mask, scale)?);
        Ok([Item::Tensor(y), Item::Tensor(shares), Item::Absent, Item::Absent])
    }))
}

/// `[n * heads, queries, keys]`. The graph drops this where nothing reads it.
fn attention_weights(builder: &mut Builder, q: Value, k: Value, mask: Option<Value>, scale: f64) -> Result<Value> {
    let k = builder.transpose_matrix(k)?;
    let scores = builder.matmul(q, k)?;
    let scores = builder.map_scalar(Mode::Mul, scores, scale)?;
    let scores = mask.map_or(Ok(scores), |mask| builder.add(scores, mask))?;
    let shares = builder.softmax(scores, 3, false)?;
    builder.flatten(shares, 0..2)
}
