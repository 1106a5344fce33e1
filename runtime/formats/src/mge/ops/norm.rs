//! Normalisations.

use megenginelite_graph::program::{Action, Arguments, Item};
use megenginelite_graph::{Builder, Result, Size, Value, ensure};

use super::common::at_least_vector;
use super::conv::in_groups;
use crate::lower::formula::formula;
use crate::lower::norm::{batch_norm, group_norm, local_response_norm, moments};
use crate::mge::layout::Format;
use crate::mge::node::Node;
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("BatchNormV1", 11, (3, 5), batch).outputs(4),
    op("LayerNorm", 85, (1, 3), layer).outputs(3),
    op("GeneralNorm", 94, (1, 3), general).outputs(3),
    op("GroupNorm", 92, (1, 3), |node| grouped(node, false)).outputs(3),
    op("InstanceNorm", 92, (1, 3), |node| grouped(node, true)).outputs(3),
    op("LRN", 10, (1, 1), local_response),
    op("Softmax", 90, (1, 1), softmax),
];

/// The result is the last output. Those before it serve training, and are not computed.
fn batch(node: &mut Node) -> Result<Action> {
    // The parameters' shapes say which axes they cover.
    node.skip(1);
    let (inference, epsilon) = (node.is_second("mode")?, node.next(f64::from(1e-4_f32))?);
    let has_statistics = node.inputs.len() == 5;
    ensure!(has_statistics || (node.inputs.len() == 3 && !inference), InvalidModel, "it lacks its statistics");
    // Early releases had one output fewer.
    let count = node.stored_outputs.unwrap_or(if has_statistics && !inference { 6 } else { 4 }).clamp(3, 6);
    node.outputs = vec![None; count];
    Ok(Action::lower(move |builder, inputs| {
        let [x, scale, bias] = inputs.first()?;
        let [mean, variance] = if inference {
            [inputs.get(3)?, inputs.get(4)?]
        } else {
            let sizes = builder.shape(scale);
            moments(builder, x, &(0..sizes.len()).filter(|&axis| sizes[axis] == 1).collect::<Vec<_>>())?
        };
        let y = batch_norm(builder, x, [scale, bias, mean, variance], epsilon)?;
        ensure!(builder.shape(y) == builder.shape(x), InvalidModel, "its parameters do not fit the data");
        let mut outputs = vec![Item::Absent; count - 1];
        outputs.push(Item::Tensor(y));
        Ok(outputs)
    }))
}

/// Reads `affine` and `eps`, and gives the second.
fn epsilon(node: &mut Node) -> Result<f64> {
    let needed = if node.next(true)? { 3 } else { 1 };
    ensure!(node.inputs.len() == needed, InvalidModel, "it takes {needed} inputs, not {}", node.inputs.len());
    node.float(1e-5)
}

/// Normalises the axes `start..end`. Also gives the mean and the inverse deviation, without those axes.
fn normalise(
    builder: &mut Builder,
    inputs: Arguments<Value>,
    [start, end]: [usize; 2],
    epsilon: f64,
) -> Result<[Value; 3]> {
    let x = inputs.get(0)?;
    let (sizes, merged) = (builder.shape(x), builder.flatten(x, start..end)?);
    let last = builder.rank(merged) - 1;
    let rows = builder.move_axis(merged, start, last)?;
    let mut flat =
        |index| inputs.optional(index)?.map(|value| builder.flatten(value, 0..builder.rank(value))).transpose();
    let affine = [flat(1)?, flat(2)?];
    let y = builder.norm(rows, last, affine, epsilon, true)?;
    let y = builder.move_axis(y, last, start)?;
    let [mean, variance] = moments(builder, rows, &[last])?;
    let inverse = formula(builder, [variance], |[variance]| 1.0 / (variance + epsilon).sqrt())?;
    let mut per_row = |value| builder.squeeze(value, last).and_then(|value| at_least_vector(builder, value));
    let (mean, inverse) = (per_row(mean)?, per_row(inverse)?);
    Ok([builder.reshape(y, &sizes)?, mean, inverse])
}

fn layer(node: &mut Node) -> Result<Action> {
    let (epsilon, axes, size) = (epsilon(node)?, node.next(1_u64)?, node.next(1_u64)?);
    Ok(Action::lower(move |builder, inputs| {
        let sizes = builder.shape(inputs.get(0)?);
        let start = (sizes.len() as u64).saturating_sub(axes) as usize;
        let fits = axes <= sizes.len() as u64 && sizes[start..].iter().product::<Size>().pin() as u64 == size;
        ensure!(fits, InvalidModel, "its last {axes} axes must hold {size} elements");
        normalise(builder, inputs, [start, sizes.len()], epsilon)
    }))
}

fn general(node: &mut Node) -> Result<Action> {
    let (epsilon, axes) = (epsilon(node)?, [node.next(0_u64)?, node.next(0_u64)?]);
    let axes = axes.map(|axis| usize::try_from(axis).unwrap_or(usize::MAX));
    Ok(Action::lower(move |builder, inputs| normalise(builder, inputs, axes, epsilon)))
}

/// Also gives each group's mean and variance.
fn grouped(node: &mut Node, per_channel: bool) -> Result<Action> {
    let (epsilon, groups) = (epsilon(node)?, node.size(1)?);
    Format::expect_nchw(node)?;
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        let groups = if per_channel { builder.size(x, 1)? } else { groups.into() };
        let y = group_norm(builder, x, groups, [inputs.optional(1)?, inputs.optional(2)?], epsilon)?;
        let rows = in_groups(builder, x, groups)?;
        let rows = builder.flatten(rows, 2..builder.rank(rows))?;
        let [mean, variance] = moments(builder, rows, &[2])?;
        Ok([y, builder.squeeze(mean, 2)?, builder.squeeze(variance, 2)?])
    }))
}

/// MegEngine's `alpha` scales the window's sum, not its mean.
fn local_response(node: &mut Node) -> Result<Action> {
    let (size, bias, alpha, beta) = (node.size(5)? | 1, node.float(2.0)?, node.float(1e-4)?, node.float(0.75)?);
    Ok(Action::lower(move |builder, inputs| {
        local_response_norm(builder, inputs.get(0)?, size, [bias, alpha * size as f64, beta])
    }))
}

fn softmax(node: &mut Node) -> Result<Action> {
    let axis = node.integer(-1)?;
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        builder.softmax(x, builder.axis(x, axis)?, false)
    }))
}
