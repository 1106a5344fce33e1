//! Pooling in every format and dtype.

use megenginelite_graph::op::{PoolMode, Window};
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Value, ensure};

use super::known_sizes;
use crate::lower::formula::formula;
use crate::mge::dtype::Quantized;
use crate::mge::layout::Format;
use crate::mge::node::{Node, window};
use crate::mge::registry::{Spec, op};

pub(super) const OPERATORS: &[Spec] =
    &[op("PoolingV1", 9, (1, 1), pooling).quantized(), op("AdaptivePoolingV1", 70, (2, 2), adaptive).quantized()];

const MODES: [PoolMode; 3] = [PoolMode::Max, PoolMode::AverageWithPadding, PoolMode::Average];

/// Pools NCHW data. Integers are averaged as floats, with padding at the zero point.
fn pool(
    builder: &mut Builder,
    x: Value,
    windows: [Window; 2],
    mode: PoolMode,
    quantized: Option<Quantized>,
) -> Result<Value> {
    let ([_, _, height, width], dtype) = (builder.pinned_dims(x)?, builder.dtype(x));
    let output = [windows[0].output(height)?, windows[1].output(width)?];
    if mode == PoolMode::Max || dtype.is_float() {
        return builder.pool(x, &windows, &output, mode);
    }
    let zero_point = quantized.map_or(0.0, |quantized| quantized.zero_point.into());
    let centred = formula(builder, [x], |[x]| x.cast(DType::F32) - zero_point)?;
    let means = builder.pool(centred, &windows, &output, mode)?;
    let truncates = quantized.is_none() && (mode == PoolMode::AverageWithPadding || dtype != DType::I8);
    formula(builder, [means], |[means]| {
        // A mean that is exactly whole, or half way, must not fall short of that by a rounding error.
        let means = means + zero_point;
        let means = means + means.unary(Mode::Sign) * 1e-4;
        if truncates { means } else { means.round() }.cast(dtype)
    })
}

fn pooling(node: &mut Node) -> Result<Action> {
    let mode = node.choice("mode", &MODES, 0)?;
    let (pad, stride, size) = (node.sizes::<2>(0)?, node.sizes::<2>(2)?, node.sizes::<2>(2)?);
    let (format, quantized) = (Format::read(node, Format::NCHW)?, node.inputs[0]);
    let windows = [0, 1].map(|axis| window(size[axis], pad[axis], stride[axis], 1));
    windows.iter().try_for_each(Window::check)?;
    Ok(Action::lower(move |builder, inputs| {
        let x = format.data.unpack(builder, inputs.get(0)?)?;
        let y = pool(builder, x, windows, mode, quantized)?;
        format.result.pack(builder, y)
    }))
}

/// Ordinary pooling, with the stride and the window that give the size asked for.
fn adaptive(node: &mut Node) -> Result<Action> {
    let (mode, format, quantized) =
        (node.choice("mode", &MODES, 0)?, Format::read(node, Format::NCHW)?, node.inputs[0]);
    Ok(Action::lower(move |builder, inputs| {
        let x = format.data.unpack(builder, inputs.get(0)?)?;
        let ([n, channels, sizes @ ..], output) =
            (builder.pinned_dims::<4>(x)?, known_sizes::<2>(builder, inputs.get(1)?)?);
        ensure!(!output.contains(&0), InvalidModel, "cannot pool to {output:?}");
        let windows = [0, 1].map(|axis| {
            // With more outputs than inputs the stride is 0: every output covers the whole axis.
            let stride = sizes[axis] / output[axis];
            let size = sizes[axis] - (output[axis] - 1) * stride;
            window(size, 0, if size == sizes[axis] { 1 } else { stride }, 1)
        });
        let y = pool(builder, x, windows, mode, quantized)?;
        let y = builder.broadcast(y, &[n, channels, output[0], output[1]])?;
        format.result.pack(builder, y)
    }))
}
