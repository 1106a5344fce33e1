//! Operators that make a tensor from positions.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Scalar, Value, ensure, shape};

use super::{Operator, known, op};
use crate::lower::formula::formula;
use crate::lower::matrix::diagonal_mask;
use crate::lower::sample::positions;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("ConstantOfShape", 1, constant_of_shape),
    op("EyeLike", 1, eye_like),
    op("OneHot", 3, one_hot),
    op("Range", 3, range),
    op("Trilu", 2, triangle),
];

fn constant_of_shape(site: &mut Site) -> Result<Action> {
    let (value, dtype) = match site.stored("value")? {
        Some(stored) => {
            ensure!(stored.narrow.is_none(), Unsupported, "a value of fewer than 16 bits");
            (stored.constant.tensor()?.item()?, stored.constant.ty().dtype())
        }
        None => (Scalar::Int(0), DType::F32),
    };
    Ok(Action::lower(move |builder, args| {
        let sizes = known::sizes(builder, args.get(0)?)?;
        builder.full(value, dtype, &sizes)
    }))
}

fn eye_like(site: &mut Site) -> Result<Action> {
    let (dtype, offset) = (site.dtype("dtype")?, site.int_or("k", 0)?);
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let diagonal = diagonal_mask(builder, builder.dims(x)?, offset)?;
        builder.cast(diagonal, dtype.unwrap_or(builder.dtype(x)))
    }))
}

fn one_hot(site: &mut Site) -> Result<Action> {
    let (axis, counts_from_end) = (site.int_or("axis", -1)?, site.opset >= 11);
    Ok(Action::lower(move |builder, args| {
        let [indices, depth, values] = args.first()?;
        let (depth, rank) = (known::size(builder, depth)?, builder.rank(indices) + 1);
        let axis = shape::axis(axis, rank)?;
        let (indices, classes) =
            (builder.unsqueeze(indices, axis)?, positions(builder, DType::I64, depth, axis, rank)?);
        let (values, depth) = (builder.reshape(values, &[2])?, builder.size_scalar(depth, DType::I64)?);
        let values = builder.split(values, 0, &[1, 1])?;
        formula(builder, [indices, classes, values[0], values[1], depth], |[index, class, off, on, depth]| {
            let index = index.cast(DType::I64);
            let index = if counts_from_end { index.lt(0.0).select(index + depth, index) } else { index };
            index.eq(class).select(on, off)
        })
    }))
}

fn range(site: &mut Site) -> Result<Action> {
    // Elements are computed in f64, which is at least the precision that this can ask for.
    site.without_effect(&["stash_type"]);
    Ok(Action::lower(|builder, args| {
        let [start, limit, step] = args.first()?;
        let (dtype, step) = (builder.dtype(start), builder.known(step)?.item()?);
        ensure!(step.to_f64() != 0.0, InvalidModel, "the step is 0");
        if dtype.is_float() {
            return float_range(builder, start, limit, step.to_f64());
        }
        let (start, limit, step) = (builder.known_size(start)?, builder.known_size(limit)?, step.to_element::<i64>());
        let distance = if step > 0 { limit - start } else { start - limit };
        let count = if distance > 0 { (distance - 1) / step.saturating_abs() + 1 } else { 0.into() };
        builder.arange(dtype, start, step, count)
    }))
}

fn float_range(builder: &mut Builder, start: Value, limit: Value, step: f64) -> Result<Value> {
    let (dtype, start) = (builder.dtype(start), builder.known_item::<f64>(start)?);
    // In f64, as ONNX's reference and ONNX Runtime count: 0 to 0.3 in f32 steps of 0.1 has four elements.
    let limit = builder.cast(limit, DType::F64)?;
    let distance = builder.map_scalar(Mode::Sub, limit, start)?;
    let steps = builder.map_scalar(Mode::Div, distance, step)?;
    let count = builder.unary(Mode::Ceil, steps).and_then(|count| builder.known_size(count))?.max(0);
    builder.table(dtype, &[count], [], move |at, []| Scalar::Float(start + at as f64 * step))
}

fn triangle(site: &mut Site) -> Result<Action> {
    let upper = site.int_or("upper", 1)? != 0;
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let offset = args.optional(1)?.map_or_else(|| builder.scalar(0, DType::I64), Ok)?;
        let offset = builder.reshape_to_scalar(offset)?;
        let (height, width) = (builder.size(x, builder.axis(x, -2)?)?, builder.size(x, builder.axis(x, -1)?)?);
        let (rows, columns) =
            (positions(builder, DType::I64, height, 0, 2)?, positions(builder, DType::I64, width, 1, 2)?);
        formula(builder, [x, rows, columns, offset], |[x, row, column, offset]| {
            let (low, high) = if upper { (offset, column - row) } else { (column - row, offset) };
            low.le(high).select(x, 0.0)
        })
    }))
}
