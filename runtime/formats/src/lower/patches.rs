//! Sliding windows as tensors, and the convolution that moves their taps.

use megenginelite_graph::builder::Padding;
use megenginelite_graph::op::{Border, Filter, Window};
use megenginelite_graph::{Builder, DType, Result, Size, Value, ensure, sizes};

use super::formula::formula;
use super::sample::{Taps, positions, resample, sample};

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

/// Adds `patches [n, c, tap.., window..]` up into `[n, c, sizes..]`: the transpose of [`unfold`], with the taps first.
pub(crate) fn fold(builder: &mut Builder, patches: Value, windows: &[Window], sizes: &[Size]) -> Result<Value> {
    builder.check_size(DType::U8, sizes)?;
    let counts = windows.iter().zip(sizes).map(|(window, &size)| window.sized().output(size));
    let expected = windows.iter().map(|window| Ok(window.size.into())).chain(counts).collect::<Result<Vec<Size>>>()?;
    let fits = sizes.len() == windows.len() && builder.shape(patches).get(2..) == Some(&expected);
    ensure!(fits, InvalidModel, "{} are not the windows of {sizes:?}", builder.ty(patches));
    let mut x = patches;
    for (number, (&window, &size)) in windows.iter().zip(sizes).enumerate() {
        // The taps of the later axes lie between this one's taps and its windows, and are kept.
        let (axis, later) = (2 + number, &expected[number + 1..windows.len()]);
        let (kept, count) = (later.iter().product::<Size>(), expected[windows.len() + number]);
        let overlap = Overlap::new(window);
        let step = kept * count * overlap.tap_step - overlap.window_step;
        let taps = Taps { count: size * kept, taps: window.size.div_ceil(overlap.tap_step), step };
        x = builder.flatten(x, axis..axis + later.len() + 2)?;
        x = resample(builder, x, axis, taps, [kept, count], move |at, [kept, count], weights| {
            let [tap, first] = overlap.first(at / kept as usize);
            for (next, weight) in weights.unwrap_or_default().iter_mut().enumerate() {
                let is_tap = tap as usize + next * overlap.tap_step < window.size;
                *weight = f64::from(is_tap && (0..count).contains(&(first - (next * overlap.window_step) as i64)));
            }
            (tap * kept + at as i64 % kept) * count + first
        })?;
        x = builder.reshape_axes(x, axis..axis + 1, &[&[size], later].concat())?;
    }
    Ok(x)
}

/// The taps that meet at one position. From each to the next, the tap's number rises and the window's falls.
#[derive(Clone, Copy)]
struct Overlap {
    window: Window,
    tap_step: usize,
    window_step: usize,
}

impl Overlap {
    fn new(window: Window) -> Self {
        let (mut common, mut other) = (window.stride, window.dilation);
        while other > 0 {
            (common, other) = (other, common % other);
        }
        Self { window, tap_step: window.stride / common, window_step: window.dilation / common }
    }

    /// The first tap that can fall on `position`, and the window in which it does. Either may be beyond the last.
    fn first(self, position: usize) -> [i64; 2] {
        let Window { size, stride, dilation, pad_before, .. } = self.window;
        let origin = |tap: usize| (position + pad_before) as i64 - (tap * dilation) as i64;
        let tap = (0..self.tap_step.min(size)).find(|&tap| origin(tap) % stride as i64 == 0).unwrap_or(size);
        [tap as i64, origin(tap) / stride as i64]
    }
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
    let taps = sample(builder, images, image, &coordinates, Filter::Linear, Border::ZEROS)?;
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
