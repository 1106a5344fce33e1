//! Reductions, running sums and orderings.

use megenginelite_graph::op::{Op, ReduceMode};
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Size, Value, bail, builder::Padding, ensure};

use super::common::known_shape;
use super::shape::NO_AXIS;
use crate::lower::formula::formula;
use crate::mge::dtype::{Kind, Quantized};
use crate::mge::node::Node;
use crate::mge::quantize::{convert, dequantize, round_to};
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("ReduceV2", 23, (1, 2), reduce).quantized(),
    op("Argmax", 2, (1, 1), |node| extreme_position(node, ReduceMode::ArgMax)).quantized(),
    op("Argmin", 2, (1, 1), |node| extreme_position(node, ReduceMode::ArgMin)).quantized(),
    op("CumsumV1", 24, (1, 1), cumsum),
    op("Argsort", 26, (1, 1), argsort).outputs(2).quantized(),
    op("TopK", 44, (2, 2), top_k).outputs(2).quantized(),
];

/// Along one axis, or with a second input down to that shape.
fn reduce(node: &mut Node) -> Result<Action> {
    use ReduceMode::{Max, Mean, Min, Product, Sum};
    let modes = [(Sum, false), (Sum, true), (Product, false), (Min, false), (Max, false), (Mean, false)];
    let ((mode, squares), axis, quantized) = (node.choice("mode", &modes, 0)?, node.integer(i32::MAX)?, node.inputs[0]);
    ensure!(
        (-NO_AXIS..NO_AXIS).contains(&axis) == (node.inputs.len() == 1),
        InvalidModel,
        "it needs an axis or a shape"
    );
    let result = match (node.size(0)?, quantized) {
        (0, _) => quantized.map(Kind::Quantized),
        (1 | 3, None) => Some(Kind::Plain(DType::F16)),
        (2, None) => Some(Kind::Plain(DType::F32)),
        (4 | 5, Some(quantized)) => Some(Kind::Quantized(Quantized::sums(quantized.scale))),
        (other, _) => bail!(Unsupported, "data type {other}"),
    };
    node.outputs[0] = result.and_then(Kind::quantized);
    // These commute with quantization, and are exact on the stored integers.
    let on_stored = quantized.is_some() && quantized == node.outputs[0] && matches!(mode, Min | Max | Mean);
    Ok(Action::lower(move |builder, inputs| {
        let mut x = dequantize(builder, inputs.get(0)?, quantized.filter(|_| !on_stored))?;
        let (sizes, dtype) = (builder.shape(x), builder.dtype(x));
        let (axes, target) = match inputs.optional(1)? {
            None => (vec![builder.axis(x, axis)?], None),
            Some(target) => {
                let target = known_shape(builder, target)?;
                (axes_reduced_to(&sizes, &target)?, Some(target))
            }
        };
        if result.is_some() || (squares && dtype.is_half()) {
            x = builder.cast(x, DType::F32)?;
        }
        if squares {
            x = builder.mul(x, x)?;
        }
        // The mean of integers divides a sum that has wrapped.
        let in_place_mean = mode == Mean && !builder.dtype(x).is_float();
        x = builder.reduce(if in_place_mean { Sum } else { mode }, x, &axes)?;
        if in_place_mean {
            x = builder.map_size(Mode::Div, x, axes.iter().map(|&axis| sizes[axis]).product::<Size>())?;
        }
        x = builder.reshape(x, &target.unwrap_or(builder.shape(x)))?;
        if on_stored {
            return round_to(builder, x, dtype);
        }
        convert(builder, x, None, result.unwrap_or(Kind::Plain(dtype)))
    }))
}

/// The shape `[1]` stands for a reduction of everything.
fn axes_reduced_to(sizes: &[Size], target: &[Size]) -> Result<Vec<usize>> {
    if target == [1] {
        return Ok((0..sizes.len()).collect());
    }
    let fits = sizes.len() == target.len() && sizes.iter().zip(target).all(|(size, kept)| *kept == 1 || size == kept);
    ensure!(fits, InvalidModel, "cannot reduce {sizes:?} to {target:?}");
    Ok((0..sizes.len()).filter(|&axis| target[axis] == 1).collect())
}

fn extreme_position(node: &mut Node, mode: ReduceMode) -> Result<Action> {
    let axis = node.integer(0)?;
    node.outputs[0] = None;
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        let axis = builder.axis(x, axis)?;
        let position = builder.reduce(mode, x, &[axis])?;
        let position = builder.cast(position, DType::I32)?;
        if !builder.dtype(x).is_float() {
            return Ok(position);
        }
        // The graph takes the first NaN of a row, and MegEngine the last.
        let steps = builder.iota(DType::F32, builder.size(x, axis)?)?;
        let steps = builder.along_axis(steps, axis, builder.rank(x))?;
        let nans = formula(builder, [x, steps], |[x, steps]| x.unary(Mode::IsNan).select(steps, 0.0))?;
        let last_nan = builder.reduce(ReduceMode::Max, nans, &[axis])?;
        formula(builder, [position, last_nan], |[position, last_nan]| position.max(last_nan.cast(DType::I32)))
    }))
}

fn cumsum(node: &mut Node) -> Result<Action> {
    let (axis, exclusive, reverse) = (node.integer(i32::MAX)?, node.next(true)?, node.next(false)?);
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        let axis = builder.axis(x, axis)?;
        let turn = |builder: &mut Builder, x| if reverse { builder.flip(x, axis) } else { Ok(x) };
        let (forwards, zero) = (turn(builder, x)?, builder.scalar(0, builder.dtype(x))?);
        let sums = builder.push(Op::Cumulative { product: false, axis }, &[forwards])?;
        let sums = builder.pad(sums, axis, usize::from(exclusive), 0, Padding::Constant(zero))?;
        let sums = builder.narrow(sums, axis, 0, builder.size(x, axis)?)?;
        turn(builder, sums)
    }))
}

/// The elements at ranks `first..first + count` of each row, and their positions. Descending is ascending reversed,
/// ties included.
fn ranked(builder: &mut Builder, x: Value, descending: bool, first: Size, count: Size) -> Result<[Value; 2]> {
    let [_, size] = builder.dims(x)?;
    let end = first + count;
    let order = if descending {
        // Of equal elements, the last comes first.
        let flipped = builder.flip(x, 1)?;
        let (order, last) = (builder.argsort(flipped, 1, true, end)?, builder.size_scalar(size - 1, DType::I64)?);
        builder.sub(last, order)?
    } else {
        builder.argsort(x, 1, false, end)?
    };
    let order = builder.narrow(order, 1, first, count)?;
    Ok([builder.gather_elements(x, order, 1)?, builder.cast(order, DType::I32)?])
}

fn argsort(node: &mut Node) -> Result<Action> {
    let descending = node.is_second("order")?;
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        ranked(builder, x, descending, Size::ZERO, builder.size(x, 1)?)
    }))
}

/// A negative `k` asks for the greatest elements. They come sorted even where the mode leaves their order open.
fn top_k(node: &mut Node) -> Result<Action> {
    let kth_only = node.choice("mode", &[true, false, false], 0)?;
    node.outputs.truncate(if kth_only { 1 } else { 2 });
    Ok(Action::lower(move |builder, inputs| {
        let [x, k] = inputs.first()?;
        let k = builder.known_size(k)?;
        ensure!(k != 0, InvalidModel, "k is 0");
        let count = k.max(-k).min(builder.size(x, 1)?);
        if !kth_only {
            return ranked(builder, x, k < 0, Size::ZERO, count).map(Vec::from);
        }
        let [values, _] = ranked(builder, x, k < 0, count.saturating_sub(1), Size::ONE)?;
        Ok(vec![builder.squeeze(values, 1)?])
    }))
}
