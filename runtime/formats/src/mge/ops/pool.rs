//! Pooling in every format and dtype.

use megenginelite_graph::op::{PoolMode, ReduceMode, Window};
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Size, Value, ensure};

use super::common::known_sizes;
use crate::lower::formula::formula;
use crate::lower::sample::positions;
use crate::mge::dtype::Quantized;
use crate::mge::layout::Format;
use crate::mge::node::{Node, window};
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] =
    &[op("PoolingV1", 9, (1, 1), pooling).quantized(), op("AdaptivePoolingV1", 70, (2, 2), adaptive).quantized()];

const MODES: [PoolMode; 3] = [PoolMode::Max, PoolMode::AverageWithPadding, PoolMode::Average];

/// Applies `pool` to NCHW data. Integers are averaged as floats, with padding at the zero point.
fn in_any_dtype(
    builder: &mut Builder,
    x: Value,
    mode: PoolMode,
    quantized: Option<Quantized>,
    pool: &dyn Fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let dtype = builder.dtype(x);
    if mode == PoolMode::Max || dtype.is_float() {
        return pool(builder, x);
    }
    let zero_point = quantized.map_or(0.0, |quantized| quantized.zero_point.into());
    let centred = formula(builder, [x], |[x]| x.cast(DType::F32) - zero_point)?;
    let means = pool(builder, centred)?;
    let truncates = quantized.is_none() && (mode == PoolMode::AverageWithPadding || dtype != DType::I8);
    formula(builder, [means], |[means]| {
        // A mean that is exactly whole, or half way, must not fall short of that by a rounding error.
        let means = means + zero_point;
        let means = means + means.unary(Mode::Sign) * 1e-4;
        if truncates { means } else { means.round() }.cast(dtype)
    })
}

fn pool(builder: &mut Builder, x: Value, windows: [Window; 2], mode: PoolMode) -> Result<Value> {
    let [_, _, height, width] = builder.dims(x)?;
    builder.pool(x, &windows, &[windows[0].sized().output(height)?, windows[1].sized().output(width)?], mode)
}

fn pooling(node: &mut Node) -> Result<Action> {
    let mode = node.choice("mode", &MODES, 0)?;
    let (pad, stride, size) = (node.sizes::<2>(0)?, node.sizes::<2>(2)?, node.sizes::<2>(2)?);
    let (format, quantized) = (Format::read(node, Format::NCHW)?, node.inputs[0]);
    let windows = [0, 1].map(|axis| window(size[axis], pad[axis], stride[axis], 1));
    windows.iter().try_for_each(Window::check)?;
    Ok(Action::lower(move |builder, inputs| {
        let x = format.data.unpack(builder, inputs.get(0)?)?;
        let y = in_any_dtype(builder, x, mode, quantized, &|builder, x| pool(builder, x, windows, mode))?;
        format.result.pack(builder, y)
    }))
}

/// Ordinary pooling, with the stride and the window that give the size asked for.
fn adaptive(node: &mut Node) -> Result<Action> {
    let (mode, format, quantized) =
        (node.choice("mode", &MODES, 0)?, Format::read(node, Format::NCHW)?, node.inputs[0]);
    Ok(Action::lower(move |builder, inputs| {
        let x = format.data.unpack(builder, inputs.get(0)?)?;
        let output = known_sizes::<2>(builder, inputs.get(1)?)?;
        ensure!(!output.contains(&Size::ZERO), InvalidModel, "cannot pool to {output:?}");
        let y = in_any_dtype(builder, x, mode, quantized, &|builder, x| pool_to(builder, x, output, mode))?;
        format.result.pack(builder, y)
    }))
}

fn pool_to(builder: &mut Builder, x: Value, output: [Size; 2], mode: PoolMode) -> Result<Value> {
    let [n, channels, sizes @ ..] = builder.dims::<4>(x)?;
    ensure!(!sizes.contains(&Size::ZERO), InvalidModel, "cannot pool a picture of {sizes:?}");
    // With more outputs than inputs the stride is 0: every output covers the whole axis.
    let strides = [0, 1].map(|axis| sizes[axis] / output[axis]);
    let extents = [0, 1].map(|axis| sizes[axis] - (output[axis] - 1) * strides[axis]);
    if sizes.iter().chain(&output).all(|size| size.fixed().is_some()) {
        let windows = [0, 1].map(|axis| {
            let stride = if extents[axis] == sizes[axis] { 1 } else { strides[axis].pin_count() };
            window(extents[axis].pin_count(), 0, stride, 1)
        });
        let y = pool(builder, x, windows, mode)?;
        return builder.broadcast(y, &[n, channels, output[0], output[1]]);
    }
    // A kernel's size cannot be open, so each window becomes an axis to reduce.
    let mut y = x;
    for axis in [1, 0] {
        y = if output[axis] == 1 {
            builder.unsqueeze(y, 2 + axis)?
        } else {
            let inputs =
                [positions(builder, DType::I64, output[axis], 0, 2)?, builder.iota(DType::I64, extents[axis])?];
            let taps = formula(builder, inputs, |[window, tap]| window * strides[axis] + tap)?;
            builder.gather(y, taps, 2 + axis)?
        };
    }
    let y = builder.move_axis(y, 3, 4)?;
    let y = builder.reduce(if mode == PoolMode::Max { ReduceMode::Max } else { ReduceMode::Mean }, y, &[4, 5])?;
    builder.reshape(y, &[n, channels, output[0], output[1]])
}
