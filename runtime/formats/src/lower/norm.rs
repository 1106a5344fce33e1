//! Normalisations of `[n, c, ..]` data.

use megenginelite_graph::op::{PoolMode, ReduceMode, Window};
use megenginelite_graph::{Builder, IntoSize, Mode, Result, Size, Value, ensure, sizes};

use super::formula::{formula, formulas};

/// The mean and the variance over `axes`, which are kept with size 1. Half floats give f32.
pub(crate) fn moments(builder: &mut Builder, x: Value, axes: &[usize]) -> Result<[Value; 2]> {
    let x = formula(builder, [x], |[x]| x.widened())?;
    let mean = builder.reduce(ReduceMode::Mean, x, axes)?;
    let squares = formula(builder, [x, mean], |[x, mean]| (x - mean) * (x - mean))?;
    Ok([mean, builder.reduce(ReduceMode::Mean, squares, axes)?])
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, as one product and one sum so that it folds into a
/// convolution. The four broadcast against `x`, and may have any float dtype.
pub(crate) fn batch_norm(builder: &mut Builder, x: Value, parameters: [Value; 4], epsilon: f64) -> Result<Value> {
    let dtype = builder.dtype(x);
    let [factor, shift] = formulas(builder, parameters, |parameters| {
        let [scale, bias, mean, variance] = parameters.map(|term| term.cast(dtype.accumulator()));
        let factor = scale / (variance + epsilon).sqrt();
        [factor, bias - mean * factor]
    })?;
    formula(builder, [x, factor, shift], |[x, factor, shift]| (x.widened() * factor + shift).cast(dtype))
}

/// Normalises each of `groups` runs of channels. The scale and the bias have one element for each channel.
pub(crate) fn group_norm(
    builder: &mut Builder,
    x: Value,
    groups: impl IntoSize,
    affine: [Option<Value>; 2],
    epsilon: f64,
) -> Result<Value> {
    let (sizes, channels, groups): (_, _, Size) = (builder.shape(x), builder.size(x, 1)?, groups.into());
    ensure!(channels.is_multiple_of(groups), InvalidModel, "{channels} channels do not make {groups} groups");
    let grouped = builder.reshape_axes(x, 1..2, &[groups, channels / groups])?;
    let normal = builder.norm(grouped, 2, [None, None], epsilon, true)?;
    let mut result = builder.reshape(normal, &sizes)?;
    for (value, mode) in affine.into_iter().zip([Mode::Mul, Mode::Add]) {
        if let Some(value) = value {
            let value = builder.reshape(value, &[channels])?;
            let value = builder.along_axis(value, 1, sizes.len())?;
            let value = builder.cast(value, builder.dtype(x))?;
            result = builder.map(mode, &[result, value])?;
        }
    }
    Ok(result)
}

/// `x / (bias + alpha * mean) ^ beta`, with the mean of the squares of `size` channels, `(size - 1) / 2` of them
/// before the element's own. Channels beyond the ends count as zeros.
pub(crate) fn local_response_norm(
    builder: &mut Builder,
    x: Value,
    size: usize,
    [bias, alpha, beta]: [f64; 3],
) -> Result<Value> {
    let (sizes, channels) = (builder.shape(x), builder.size(x, 1)?);
    let pixels: Size = sizes[2..].iter().product();
    let squares = formula(builder, [x], |[x]| x.widened() * x.widened())?;
    let squares = builder.reshape(squares, &sizes![sizes[0], 1, channels, pixels])?;
    // A window never needs to reach further than across all channels.
    let [pad_before, pad_after] =
        [size.saturating_sub(1) / 2, size / 2].map(|reach| Size::from(reach).min(channels).pin_count());
    let window = Window { pad_before, pad_after, ..Window::dense(pad_before + pad_after + 1) };
    let means =
        builder.pool(squares, &[window, Window::dense(1)], &[channels, pixels], PoolMode::AverageWithPadding)?;
    let means = builder.reshape(means, &sizes)?;
    let alpha = alpha * window.size as f64 / size as f64;
    formula(builder, [x, means], |[x, means]| {
        (x.widened() * (bias + alpha * means).binary(Mode::Pow, -beta)).cast(x.dtype())
    })
}
