//! Operators that exporters took from this domain before the standard had their like.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Mode, Result, ensure};

use crate::lower::formula::formula;
use crate::onnx::operators::{Operator, as_standard, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("CDist", 2, distances),
    op("ExpandDims", 2, |site| as_standard(site, "Unsqueeze", 13)),
    op("GatherND", 2, |site| as_standard(site, "GatherND", 11)),
    op("GridSample", 2, |site| as_standard(site, "GridSample", 16)),
    op("MatMulInteger16", 2, matmul_of_words),
    op("Pad", 3, |site| as_standard(site, "Pad", 11)),
    op("Range", 3, |site| as_standard(site, "Range", 11)),
    op("Trilu", 2, |site| as_standard(site, "Trilu", 14)),
    op("UnfoldTensor", 1, unfold),
];

/// From each row of the first matrix to each row of the second.
fn distances(site: &mut Site) -> Result<Action> {
    let takes_root = site.choice("metric", &[("sqeuclidean", false), ("euclidean", true)])?;
    Ok(Action::lower(move |builder, args| {
        let [a, b] = args.first()?;
        let columns = builder.transpose(b, &[1, 0])?;
        let mut squared_lengths = |x, axis| {
            let squares = builder.mul(x, x)?;
            builder.reduce(ReduceMode::Sum, squares, &[axis])
        };
        let inputs = [squared_lengths(a, 1)?, squared_lengths(columns, 0)?, builder.matmul(a, columns)?];
        let squares = formula(builder, inputs, |[a, b, products]| (a + b - products * 2.0).max(0.0))?;
        if takes_root { builder.unary(Mode::Sqrt, squares) } else { Ok(squares) }
    }))
}

fn matmul_of_words(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let [a, b] = args.first()?;
        let dtype = if [a, b].map(|x| builder.dtype(x)) == [DType::U16; 2] { DType::U32 } else { DType::I32 };
        let (a, b) = (builder.cast(a, dtype)?, builder.cast(b, dtype)?);
        builder.matmul(a, b)
    }))
}

/// Windows along an axis, whose elements go on a new last axis.
fn unfold(site: &mut Site) -> Result<Action> {
    let (axis, size) = (site.int_or("dim", -1)?, site.required("size", Site::count)?);
    let step = site.count("step")?.unwrap_or(1) as i64;
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let axis = builder.axis(x, axis)?;
        let room = builder.size(x, axis)? - size as i64;
        ensure!(room >= 0, InvalidModel, "a window of {size} is longer than axis {axis}");
        let (starts, within) = (builder.arange(DType::I64, 0, step, room / step + 1)?, builder.iota(DType::I64, size)?);
        let starts = builder.unsqueeze(starts, 1)?;
        let positions = builder.add(starts, within)?;
        let windows = builder.gather(x, positions, axis)?;
        builder.move_axis(windows, axis + 1, builder.rank(x))
    }))
}
