//! Resizing of pictures and volumes.

use megenginelite_graph::op::Filter;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Result, Size, Value, ensure};

use super::common::known_sizes;
use crate::lower::formula::formula;
use crate::lower::sample::{Taps, positions, resample, whole_factor};
use crate::mge::layout::{Format, NCHW, NHWC};
use crate::mge::node::Node;
use crate::mge::quantize::round_to;
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] =
    &[op("ResizeV2", 40, (2, 2), resize).quantized(), op("Resize3D", 96, (2, 2), resize_3d)];

/// The schema's interpolation modes. `None` is AREA.
pub(super) const FILTERS: [Option<Filter>; 5] =
    [Some(Filter::Nearest), Some(Filter::Linear), None, Some(Filter::Cubic), Some(Filter::Lanczos)];

/// Reads `axis` at `count` coordinates. `at` is given an output position, and the input's and the output's size.
fn interpolate(
    builder: &mut Builder,
    x: Value,
    axis: usize,
    count: Size,
    filter: Filter,
    at: impl Fn(f32, [i64; 2]) -> f32 + Clone + Send + Sync + 'static,
) -> Result<Value> {
    let sizes = [builder.size(x, axis)?, count];
    let taps = Taps { count, taps: filter.taps(), step: Size::ONE };
    resample(builder, x, axis, taps, sizes, move |position, sizes, weights| {
        filter.weigh(at(position as f32, sizes).into(), weights.unwrap_or(&mut [0.0; Filter::MOST_TAPS]))
    })
}

/// Integers are interpolated as floats.
fn as_float(builder: &mut Builder, x: Value) -> Result<Value> {
    if builder.dtype(x).is_float() { Ok(x) } else { builder.cast(x, DType::F32) }
}

fn scale([size, count]: [i64; 2]) -> f32 {
    count as f32 / size as f32
}

fn opencv_scale([size, count]: [i64; 2]) -> f64 {
    count as f64 / size as f64
}

/// The pixel in which an output position starts.
fn pixel(position: i64, sizes: [i64; 2]) -> i64 {
    ((position as f32 / scale(sizes)) as i64).min(sizes[0] - 1)
}

fn opencv_pixel(position: i64, sizes: [i64; 2]) -> i64 {
    ((position as f64 * opencv_scale(sizes).recip()) as i64).min(sizes[0] - 1)
}

fn nearest(builder: &mut Builder, x: Value, axis: usize, count: Size, like_opencv: bool) -> Result<Value> {
    let size = builder.size(x, axis)?;
    match whole_factor(size, count) {
        // OpenCV multiplies by a reciprocal, which only for a power of two is sure to be exact.
        Some(times) if !like_opencv || times.count_ones() == 1 => builder.repeat_each(x, axis, times),
        _ => builder.pick_by(x, axis, count, [size, count], if like_opencv { opencv_pixel } else { pixel }),
    }
}

fn resize(node: &mut Node) -> Result<Action> {
    let (filter, format) = (node.choice("interpolation", &FILTERS, 1)?, Format::read(node, Format::NHWC)?);
    Ok(Action::lower(move |builder, inputs| {
        let x = format.data.unpack(builder, inputs.get(0)?)?;
        let ([_, channels, sizes @ ..], output) = (builder.dims::<4>(x)?, known_sizes::<2>(builder, inputs.get(1)?)?);
        // Grey and colour pictures with channels last follow OpenCV. Elsewhere MegEngine has fewer filters, and takes
        // the linear one for those it lacks.
        let like_opencv = format.data == NHWC && (channels == 1 || channels == 3);
        let filter = match filter {
            Some(Filter::Nearest) => filter,
            Some(Filter::Cubic) if format.data == NCHW => filter,
            _ if like_opencv => filter,
            _ => Some(Filter::Linear),
        };
        // For any other filter than AREA this only chooses the order of the axes.
        let shrinks = (0..2).all(|axis| match filter {
            None => output[axis] <= sizes[axis],
            Some(_) => output[axis].present() <= sizes[axis].present(),
        });
        let mut y = if filter == Some(Filter::Nearest) { x } else { as_float(builder, x)? };
        // Whole rows are the cheaper to blend, so that is done where the image is the larger.
        for axis in if shrinks || filter == Some(Filter::Nearest) { [2, 3] } else { [3, 2] } {
            let count = output[axis - 2];
            y = match filter {
                _ if sizes[axis - 2] == count => y,
                Some(Filter::Nearest) => nearest(builder, y, axis, count, like_opencv)?,
                Some(filter) => interpolate(builder, y, axis, count, filter, |position, sizes| {
                    (position + 0.5) / scale(sizes) - 0.5
                })?,
                None if shrinks => average_areas(builder, y, axis, count)?,
                None => interpolate(builder, y, axis, count, Filter::Linear, |position, sizes| {
                    let pixel = opencv_pixel(position as i64, sizes) as f64;
                    (pixel + (f64::from(position) + 1.0 - (pixel + 1.0) * opencv_scale(sizes)).max(0.0).fract()) as f32
                })?,
            };
        }
        let y = round_to(builder, y, builder.dtype(x))?;
        format.result.pack(builder, y)
    }))
}

/// Each output is the mean over the stretch of the axis that it covers.
fn average_areas(builder: &mut Builder, x: Value, axis: usize, count: Size) -> Result<Value> {
    let (size, dtype) = (builder.size(x, axis)?, builder.dtype(x));
    let inputs = [positions(builder, DType::F64, size, 0, 2)?, positions(builder, DType::F64, count, 1, 2)?];
    let shares = formula(builder, inputs, |[pixel, output]| {
        let stretch = pixel.size(size) / count;
        let start = output * stretch;
        let overlap = (pixel + 1.0).min(start + stretch) - pixel.max(start);
        overlap.gt(1e-3).select(overlap / stretch, 0.0).cast(dtype)
    })?;
    let rows = builder.move_axis(x, axis, 3)?;
    let means = builder.matmul(rows, shares)?;
    builder.move_axis(means, 3, axis)
}

fn resize_3d(node: &mut Node) -> Result<Action> {
    ensure!(node.size(1)? == 1, Unsupported, "an interpolation other than linear");
    let (first_axis, aligns_corners) = (node.choice("format", &[2, 1], 1)?, node.next(false)?);
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        builder.dims::<5>(x)?;
        let mut y = as_float(builder, x)?;
        for (axis, count) in (first_axis..).zip(known_sizes::<3>(builder, inputs.get(1)?)?) {
            y = interpolate(builder, y, axis, count, Filter::Linear, move |position, sizes| {
                let [size, outputs] = sizes.map(|size| size as f32);
                match aligns_corners {
                    true if outputs > 1.0 => (size - 1.0) / (outputs - 1.0) * position,
                    true => 0.0,
                    false => size / outputs * (position + 0.5) - 0.5,
                }
            })?;
        }
        round_to(builder, y, builder.dtype(x))
    }))
}
