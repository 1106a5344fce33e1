//! Operators that combine the elements along axes.

use megenginelite_graph::builder::Padding;
use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Op, Result, Value};

use super::slicing::pad_or_crop;
use super::{Operator, known, op};
use crate::lower::formula::formula;
use crate::lower::sample::positions;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("ArgMax", 1, |site| position(site, ReduceMode::ArgMax)),
    op("ArgMin", 1, |site| position(site, ReduceMode::ArgMin)),
    op("CumProd", 2, |site| cumulative(site, true)),
    op("CumSum", 2, |site| cumulative(site, false)),
    op("Hardmax", 1, |site| along_rows(site, hardmax)),
    op("LogSoftmax", 1, |site| along_rows(site, |builder, x, axis| builder.softmax(x, axis, true))),
    op("ReduceL1", 2, |site| reduce(site, |builder, x, axes| lp_norm(builder, x, axes, 1))),
    op("ReduceL2", 2, |site| reduce(site, |builder, x, axes| lp_norm(builder, x, axes, 2))),
    op("ReduceLogSum", 2, |site| reduce(site, log_sum)),
    op("ReduceLogSumExp", 2, |site| reduce(site, log_sum_exp)),
    op("ReduceMax", 2, |site| reduce(site, |builder, x, axes| builder.reduce(ReduceMode::Max, x, axes))),
    op("ReduceMean", 2, |site| reduce(site, |builder, x, axes| builder.reduce(ReduceMode::Mean, x, axes))),
    op("ReduceMin", 2, |site| reduce(site, |builder, x, axes| builder.reduce(ReduceMode::Min, x, axes))),
    op("ReduceProd", 2, |site| reduce(site, |builder, x, axes| builder.reduce(ReduceMode::Product, x, axes))),
    op("ReduceSum", 2, |site| reduce(site, |builder, x, axes| builder.reduce(ReduceMode::Sum, x, axes))),
    op("ReduceSumSquare", 2, |site| reduce(site, sum_of_squares)),
    op("Softmax", 1, softmax),
    op("TopK", 2, top_k),
];

/// `reduction` keeps the axes, and may return a wider dtype than it was given.
fn reduce(site: &mut Site, reduction: fn(&mut Builder, Value, &[usize]) -> Result<Value>) -> Result<Action> {
    let (attribute, keep) = (site.ints("axes")?, site.int_or("keepdims", 1)? != 0);
    let empty_means_none = site.flag("noop_with_empty_axes")?;
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let given = known::attribute_or_input(builder, &attribute, args, 1)?.unwrap_or_default();
        let axes = known::axes((empty_means_none || !given.is_empty()).then_some(&given), builder.rank(x))?;
        let reduced = reduction(builder, x, &axes)?;
        let reduced = builder.cast(reduced, builder.dtype(x))?;
        let kept = builder.shape(reduced).into_iter().enumerate().filter(|(axis, _)| keep || !axes.contains(axis));
        builder.reshape(reduced, &kept.map(|(_, size)| size).collect::<Vec<_>>())
    }))
}

/// `x` in a float dtype wide enough for sums of its powers.
pub fn real(builder: &mut Builder, x: Value) -> Result<Value> {
    let dtype = builder.dtype(x);
    builder.cast(x, if dtype.is_float() { dtype.accumulator() } else { DType::F64 })
}

fn sum_of_squares(builder: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = formula(builder, [x], |[x]| x.widened() * x.widened())?;
    builder.reduce(ReduceMode::Sum, squares, axes)
}

/// The `p`-norm of the elements that `sum` adds up, in the dtype that [`real`] gives.
pub fn norm_over(
    builder: &mut Builder,
    x: Value,
    p: usize,
    sum: &dyn Fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let x = real(builder, x)?;
    let powers = formula(builder, [x], |[x]| match p {
        1 => x.abs(),
        2 => x * x,
        _ => x.abs().binary(Mode::Pow, p as f64),
    })?;
    let total = sum(builder, powers)?;
    formula(builder, [total], |[total]| match p {
        1 => total,
        2 => total.sqrt(),
        _ => total.binary(Mode::Pow, 1.0 / p as f64),
    })
}

pub fn lp_norm(builder: &mut Builder, x: Value, axes: &[usize], p: usize) -> Result<Value> {
    norm_over(builder, x, p, &|builder, powers| builder.reduce(ReduceMode::Sum, powers, axes))
}

fn log_sum(builder: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let x = real(builder, x)?;
    let total = builder.reduce(ReduceMode::Sum, x, axes)?;
    builder.unary(Mode::Log, total)
}

fn log_sum_exp(builder: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let x = real(builder, x)?;
    let greatest = builder.reduce(ReduceMode::Max, x, axes)?;
    let shift = formula(builder, [greatest], |[greatest]| greatest.unary(Mode::IsInf).select(0.0, greatest))?;
    let powers = formula(builder, [x, shift], |[x, shift]| (x - shift).exp())?;
    let logarithm = log_sum(builder, powers, axes)?;
    builder.add(logarithm, shift)
}

fn position(site: &mut Site, mode: ReduceMode) -> Result<Action> {
    let (axis, keep, last) =
        (site.int_or("axis", 0)?, site.int_or("keepdims", 1)? != 0, site.flag("select_last_index")?);
    Ok(Action::lower(move |builder, args| {
        let (x, axis) = (args.get(0)?, builder.axis(args.get(0)?, axis)?);
        let searched = if last { builder.flip(x, axis)? } else { x };
        let mut found = builder.reduce(mode, searched, &[axis])?;
        if last {
            let end = builder.size_scalar(builder.size(x, axis)? - 1, DType::I64)?;
            found = builder.sub(end, found)?;
        }
        if keep { Ok(found) } else { builder.squeeze(found, axis) }
    }))
}

fn cumulative(site: &mut Site, product: bool) -> Result<Action> {
    let (exclusive, reverse) = (site.flag("exclusive")?, site.flag("reverse")?);
    Ok(Action::lower(move |builder, args| {
        let [mut x, axis] = args.first()?;
        let axis = builder.known_item(axis)?;
        let axis = builder.axis(x, axis)?;
        if reverse {
            x = builder.flip(x, axis)?;
        }
        if exclusive && builder.size(x, axis)? > 0 {
            let neutral = builder.scalar(u8::from(product), builder.dtype(x))?;
            x = pad_or_crop(builder, x, axis, [1, -1], Padding::Constant(neutral))?;
        }
        x = builder.push(Op::Cumulative { product, axis }, &[x])?;
        if reverse { builder.flip(x, axis) } else { Ok(x) }
    }))
}

type RowFunction = fn(&mut Builder, Value, usize) -> Result<Value>;

/// Before opset 13, a row is everything from the axis on.
pub fn apply_to_rows(builder: &mut Builder, x: Value, axis: i64, opset: i64, function: RowFunction) -> Result<Value> {
    let axis = builder.axis(x, axis)?;
    let rows = if opset < 13 { builder.flatten(x, axis..builder.rank(x))? } else { x };
    let result = function(builder, rows, axis)?;
    builder.reshape(result, &builder.shape(x))
}

fn along_rows(site: &mut Site, function: RowFunction) -> Result<Action> {
    let (opset, axis) = (site.opset, site.int_or("axis", if site.opset < 13 { 1 } else { -1 })?);
    Ok(Action::lower(move |builder, args| apply_to_rows(builder, args.get(0)?, axis, opset, function)))
}

fn softmax(site: &mut Site) -> Result<Action> {
    along_rows(site, |builder, x, axis| builder.softmax(x, axis, false))
}

fn hardmax(builder: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    let greatest = builder.reduce(ReduceMode::ArgMax, x, &[axis])?;
    let all = positions(builder, DType::I64, builder.size(x, axis)?, axis, builder.rank(x))?;
    formula(builder, [x, greatest, all], |[x, greatest, position]| position.eq(greatest).cast(x.dtype()))
}

fn top_k(site: &mut Site) -> Result<Action> {
    // Sorted results are valid when any order would do.
    site.without_effect(&["sorted"]);
    let (axis, greatest, attribute) = (site.int_or("axis", -1)?, site.int_or("largest", 1)? != 0, site.int("k")?);
    Ok(Action::lower(move |builder, args| {
        let k = attribute.map_or_else(|| known::size(builder, args.get(1)?), |k| known::non_negative(k.into()))?;
        builder.top_k(args.get(0)?, builder.axis(args.get(0)?, axis)?, k, greatest)
    }))
}
