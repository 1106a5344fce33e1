//! Resizing of pictures and volumes.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Result, Value, ensure};

use super::known_sizes;
use crate::lower::sample::{Kernel, sample_axis};
use crate::mge::layout::{Format, NCHW, NHWC};
use crate::mge::node::Node;
use crate::mge::quantize::round_to;
use crate::mge::registry::{Spec, op};

pub(super) const OPERATORS: &[Spec] =
    &[op("ResizeV2", 40, (2, 2), resize).quantized(), op("Resize3D", 96, (2, 2), resize_3d)];

/// The schema's interpolation modes. `None` is AREA.
pub(super) const KERNELS: [Option<Kernel>; 5] =
    [Some(Kernel::Nearest), Some(Kernel::Linear), None, Some(Kernel::Cubic), Some(Kernel::Lanczos)];

fn interpolate(
    builder: &mut Builder,
    x: Value,
    axis: usize,
    count: usize,
    kernel: Kernel,
    at: &dyn Fn(f32) -> f32,
) -> Result<Value> {
    let coordinates = builder.generate(DType::F32, &[count], |position| at(position as f32).into())?;
    sample_axis(builder, x, axis, coordinates, kernel)
}

/// Integers are interpolated as floats.
fn as_float(builder: &mut Builder, x: Value) -> Result<Value> {
    if builder.dtype(x).is_float() { Ok(x) } else { builder.cast(x, DType::F32) }
}

fn resize(node: &mut Node) -> Result<Action> {
    let (kernel, format) = (node.choice("interpolation", &KERNELS, 1)?, Format::read(node, Format::NHWC)?);
    Ok(Action::lower(move |builder, inputs| {
        let x = format.data.unpack(builder, inputs.get(0)?)?;
        let ([_, channels, sizes @ ..], output) =
            (builder.pinned_dims::<4>(x)?, known_sizes::<2>(builder, inputs.get(1)?)?);
        // Grey and colour pictures with channels last follow OpenCV. Elsewhere MegEngine has fewer kernels, and takes
        // the linear one for those it lacks.
        let like_opencv = format.data == NHWC && [1, 3].contains(&channels);
        let kernel = match kernel {
            Some(Kernel::Nearest) => kernel,
            Some(Kernel::Cubic) if format.data == NCHW => kernel,
            _ if like_opencv => kernel,
            _ => Some(Kernel::Linear),
        };
        let shrinks = output[0] <= sizes[0] && output[1] <= sizes[1];
        let mut y = if kernel == Some(Kernel::Nearest) { x } else { as_float(builder, x)? };
        // Whole rows are the cheaper to blend, so that is done where the image is the larger.
        for axis in if shrinks || kernel == Some(Kernel::Nearest) { [2, 3] } else { [3, 2] } {
            let (size, count) = (sizes[axis - 2], output[axis - 2]);
            let (scale, exact_scale) = (count as f32 / size as f32, count as f64 / size as f64);
            let before =
                |position: usize| ((position as f64 * exact_scale.recip()) as usize).min(size.saturating_sub(1));
            y = match kernel {
                _ if size == count => y,
                Some(Kernel::Nearest) if like_opencv => builder.pick(y, axis, count, before)?,
                Some(Kernel::Nearest) => builder.pick(y, axis, count, |position| {
                    ((position as f32 / scale) as usize).min(size.saturating_sub(1))
                })?,
                Some(kernel) => {
                    interpolate(builder, y, axis, count, kernel, &|position| (position + 0.5) / scale - 0.5)?
                }
                None if shrinks => average_areas(builder, y, axis, count)?,
                None => interpolate(builder, y, axis, count, Kernel::Linear, &|position| {
                    let pixel = before(position as usize) as f64;
                    (pixel + (f64::from(position) + 1.0 - (pixel + 1.0) * exact_scale).max(0.0).fract()) as f32
                })?,
            };
        }
        let y = round_to(builder, y, builder.dtype(x))?;
        format.result.pack(builder, y)
    }))
}

/// Each output is the mean over the stretch of the axis that it covers.
fn average_areas(builder: &mut Builder, x: Value, axis: usize, count: usize) -> Result<Value> {
    let size = builder.pinned_size(x, axis)?;
    let stretch = size as f64 / count as f64;
    let shares = builder.generate(builder.dtype(x), &[size, count], |at| {
        let (pixel, start) = ((at / count) as f64, (at % count) as f64 * stretch);
        let overlap = (pixel + 1.0).min(start + stretch) - pixel.max(start);
        (if overlap > 1e-3 { overlap / stretch } else { 0.0 }).into()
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
        let (sizes, mut y) = (builder.pinned_dims::<5>(x)?, as_float(builder, x)?);
        for (axis, count) in (first_axis..).zip(known_sizes::<3>(builder, inputs.get(1)?)?) {
            let (size, outputs) = (sizes[axis] as f32, count as f32);
            y = interpolate(builder, y, axis, count, Kernel::Linear, &|position| match aligns_corners {
                true if count > 1 => (size - 1.0) / (outputs - 1.0) * position,
                true => 0.0,
                false => size / outputs * (position + 0.5) - 0.5,
            })?;
        }
        round_to(builder, y, builder.dtype(x))
    }))
}
