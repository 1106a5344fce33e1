//! Sliding windows as tensors, and the convolution that moves their taps.

use megenginelite_graph::builder::Padding;
use megenginelite_graph::op::{Combine, Window};
use megenginelite_graph::{Builder, DType, Result, Size, Value, ensure, sizes};

use super::formula::formula;
use super::sample::{Border, Kernel, positions, sample};

/// `[outputs, window.size]`: where each tap of each window lies on the padded axis.
fn tap_positions(builder: &mut Builder, window: Window, outputs: Size) -> Result<Value> {
    let starts = builder.arange(DType::I64, 0, window.stride as i64, outputs)?;
    let starts = builder.unsqueeze(starts, 1)?;
    let taps = builder.arange(DType::I64, 0, window.dilation as i64, window.size)?;
    builder.add(starts, taps)
}

/// The windows of `x [n, c, spatial..]` as `[n, c, window.., tap..]`, with zeros for padding.
pub(crate) fn unfold(builder: &mut Builder, mut x: Value, windows: &[Window]) -> Result<Value> {
    ensure!(
        builder.rank(x) == windows.len() + 2,
        InvalidModel,
        "{} has not {} spatial axes",
        builder.ty(x),
        windows.len()
    );
    let zero = Padding::Constant(builder.scalar(0, builder.dtype(x))?);
    for (axis, &window) in (2..).zip(windows) {
        let taps = tap_positions(builder, window, window.sized().output(builder.size(x, axis)?)?)?;
        x = builder.pad(x, axis, window.pad_before, window.pad_after, zero)?;
        x = builder.gather(x, taps, axis)?;
        x = builder.move_axis(x, axis + 1, builder.rank(x) - 1)?;
    }
    Ok(x)
}

/// Adds `patches [n, c, window.., tap..]` up into `[n, c, sizes..]`: the transpose of [`unfold`].
pub(crate) fn fold(builder: &mut Builder, patches: Value, windows: &[Window], sizes: &[Size]) -> Result<Value> {
    let fits = builder.rank(patches) == 2 * windows.len() + 2 && sizes.len() == windows.len();
    ensure!(fits, InvalidModel, "{} holds no windows of {sizes:?}", builder.ty(patches));
    let mut x = patches;
    for (axis, (&window, &size)) in (2..).zip(windows.iter().zip(sizes)) {
        builder.check_size(DType::U8, &[size])?;
        let taps = tap_positions(builder, window, window.sized().output(size)?)?;
        x = builder.move_axis(x, 2 + windows.len(), 0)?;
        x = builder.move_axis(x, axis + 1, 0)?;
        let fits = builder.shape(x).starts_with(&builder.shape(taps));
        ensure!(fits, InvalidModel, "{} are not the windows of {sizes:?}", builder.ty(patches));
        let padded = [&[size + window.pad_before + window.pad_after], &builder.shape(x)[2..]].concat();
        let zeros = builder.full(0, builder.dtype(x), &padded)?;
        x = builder.scatter_nd(zeros, &[taps], x, Combine::Add)?;
        x = builder.narrow(x, 0, window.pad_before, size)?;
        x = builder.move_axis(x, 0, axis)?;
    }
    Ok(x)
}

/// A 2-D convolution whose taps are moved and weighted for each output pixel.
///
/// `weights` is `[out, c / groups, kh, kw]`, `offsets` is `[n, sets * kh * kw * 2, oh, ow]` with the row before the
/// column, and `mask` is `[n, sets * kh * kw, oh, ow]`. The channels are shared evenly among the sets.
pub(crate) fn deformable_conv(
    builder: &mut Builder,
    [x, weights, offsets]: [Value; 3],
    mask: Option<Value>,
    windows: [Window<Size>; 2],
    groups: usize,
) -> Result<Value> {
    let ([n, channels, height, width], [_, _, kh, kw]) = (builder.dims(x)?, builder.dims(weights)?);
    let (oh, ow) = (windows[0].output(height)?, windows[1].output(width)?);
    let sets = builder.size(offsets, 1)? / (kh * kw * 2);
    let fits = builder.shape(offsets) == [n, sets * kh * kw * 2, oh, ow] && channels.is_multiple_of(sets);
    ensure!(fits, InvalidModel, "offsets {} do not fit an output of {oh}x{ow}", builder.ty(offsets));
    let images = builder.reshape(x, &[n * sets, channels / sets, height, width])?;
    let images = builder.move_axis(images, 1, 3)?;

    // The points are `[n * sets, kh, kw, oh, ow]`.
    let offsets = builder.reshape(offsets, &sizes![n * sets, kh, kw, 2, oh, ow])?;
    let mut coordinates = Vec::new();
    for (axis, (window, outputs)) in windows.into_iter().zip([oh, ow]).enumerate() {
        let offset = builder.narrow(offsets, 3, axis, 1)?;
        let offset = builder.squeeze(offset, 3)?;
        let tap = positions(builder, DType::I64, window.size, 1 + axis, 5)?;
        let output = positions(builder, DType::I64, outputs, 3 + axis, 5)?;
        coordinates.push(formula(builder, [offset, tap, output], |[offset, tap, output]| {
            let regular = output * window.stride as f64 + tap * window.dilation as f64 - window.pad_before;
            regular.cast(offset.widened().dtype()) + offset.widened()
        })?);
    }
    let image = positions(builder, DType::I64, n * sets, 0, 5)?;
    let taps = sample(builder, images, image, &coordinates, Kernel::Linear, Border::Constant(0.0))?;
    let mut taps = builder.cast(taps, builder.dtype(x))?;
    if let Some(mask) = mask {
        let mask = builder.reshape(mask, &sizes![n * sets, kh, kw, oh, ow, 1])?;
        taps = builder.mul(taps, mask)?;
    }

    // With the taps among the channels, what is left is a 1x1 convolution.
    let taps = builder.move_axis(taps, 5, 1)?;
    let taps = builder.reshape(taps, &[n, channels * kh * kw, oh, ow])?;
    let weights = builder.flatten(weights, 1..4)?;
    let weights = builder.reshape_axes(weights, 2..2, &[1, 1])?;
    builder.conv(taps, weights, &[Window::dense(1); 2], groups)
}
