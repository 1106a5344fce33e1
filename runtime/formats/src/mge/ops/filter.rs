//! Whole-picture operators: turning, blurring, the block DCT and correlation.

use std::f64::consts::PI;

use megenginelite_graph::builder::Padding;
use megenginelite_graph::op::Border;
use megenginelite_graph::op::{PoolMode, ReduceMode, Window};
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Value, ensure};

use super::warp::BORDERS;
use crate::lower::formula::formula;
use crate::mge::dtype::Kind;
use crate::mge::layout::{Format, rearrange};
use crate::mge::node::{Node, window};
use crate::mge::quantize::{convert, round_to};
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("Flip", 34, (1, 1), flip).quantized(),
    op("Rotate", 35, (1, 1), rotate).quantized(),
    op("GaussianBlur", 39, (1, 1), gaussian_blur),
    op("DctChannelSelectV1", 72, (1, 3), block_dct),
    op("CorrelationForward", 75, (2, 2), correlation),
];

fn flip(node: &mut Node) -> Result<Action> {
    let axes = [(1, node.next(false)?), (2, node.next(false)?)];
    Ok(Action::lower(move |builder, inputs| {
        axes.iter().filter(|(_, flips)| *flips).try_fold(inputs.get(0)?, |x, &(axis, _)| builder.flip(x, axis))
    }))
}

fn rotate(node: &mut Node) -> Result<Action> {
    let clockwise = node.next(true)?;
    Ok(Action::lower(move |builder, inputs| {
        let turned = builder.transpose(inputs.get(0)?, &[0, 2, 1, 3])?;
        builder.flip(turned, if clockwise { 2 } else { 1 })
    }))
}

/// OpenCV's weights: without a deviation, short kernels are fixed and longer ones derive it from their size.
fn gaussian(size: usize, sigma: f64) -> Vec<f32> {
    const FIXED: [&[f64]; 4] =
        [&[1.0], &[1.0, 2.0, 1.0], &[1.0, 4.0, 6.0, 4.0, 1.0], &[2.0, 7.0, 14.0, 18.0, 14.0, 7.0, 2.0]];
    let centre = (size - 1) as f64 / 2.0;
    let deviation = if sigma > 0.0 { sigma } else { (centre - 1.0) * 0.3 + 0.8 };
    let weight = |tap: usize| match FIXED.get(size / 2) {
        Some(fixed) if sigma <= 0.0 => fixed[tap],
        _ => (-0.5 * ((tap as f64 - centre) / deviation).powi(2)).exp(),
    };
    let total: f64 = (0..size).map(weight).sum();
    (0..size).map(|tap| (weight(tap) / total) as f32).collect()
}

fn gaussian_blur(node: &mut Node) -> Result<Action> {
    const LONGEST: usize = 1 << 16;
    let (border, sizes) = (node.choice("border mode", &BORDERS, 0)?, node.sizes::<2>(0)?);
    let (across, down) = (node.float(0.0)?, node.float(0.0)?);
    let sigmas = [if down > 0.0 { down } else { across }, across];
    let sizes = [0, 1].map(|axis| match sizes[axis] {
        0 if sigmas[axis] > 0.0 => (sigmas[axis] * 8.0 + 1.0).round() as usize | 1,
        size => size,
    });
    ensure!(sizes.iter().all(|&size| size % 2 == 1 && size < LONGEST), InvalidModel, "a blur cannot be {sizes:?} wide");
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        let ([n, height, width, channels], dtype) = (builder.dims(x)?, builder.dtype(x));
        let planes = rearrange(builder, x, "nhwc", "nc i h w")?;
        let mut planes = builder.cast(planes, DType::F32)?;
        let padding = match border {
            Border::Constant(fill) => Padding::Constant(builder.scalar(fill, DType::F32)?),
            Border::Edge => Padding::Edge,
            Border::Reflect => Padding::Reflect,
            Border::Symmetric => Padding::Symmetric,
            Border::Wrap => Padding::Wrap,
        };
        for axis in 0..2 {
            let mut weights = gaussian(sizes[axis], sigmas[axis]);
            if dtype == DType::U8 {
                weights.iter_mut().for_each(|weight| *weight = (*weight * 256.0).trunc() / 256.0);
            }
            let weights = builder.vector(&weights)?;
            let weights = builder.along_axis(weights, 2 + axis, 4)?;
            let windows = [0, 1].map(|other| Window::dense(if other == axis { sizes[axis] } else { 1 }));
            planes = builder.pad(planes, 2 + axis, sizes[axis] / 2, sizes[axis] / 2, padding)?;
            planes = builder.conv(planes, weights, &windows, 1)?;
        }
        let y = builder.reshape(planes, &[n, channels, height, width])?;
        let y = builder.move_axis(y, 1, 3)?;
        round_to(builder, y, dtype)
    }))
}

/// Each square block's frequencies become channels. With two more inputs only some are kept: for channel `c`, those
/// that the third input lists from `offsets[c]` to `offsets[c + 1]`.
fn block_dct(node: &mut Node) -> Result<Action> {
    let format = Format::read(node, Format::NCHW)?;
    node.skip(1);
    let (side, result) = (node.size(8)?, node.output_dtype()?.unwrap_or(Kind::Plain(DType::F32)));
    ensure!((1..=64).contains(&side), InvalidModel, "a block cannot be {side} wide");
    node.outputs[0] = result.quantized();
    Ok(Action::lower(move |builder, inputs| {
        let x = builder.cast(inputs.get(0)?, DType::F32)?;
        let ([n, channels, ..], area) = (builder.dims::<4>(x)?, side * side);
        let basis = |frequency: usize, pixel: usize| {
            let gain = (if frequency == 0 { 1.0 } else { 2.0 } / side as f64).sqrt();
            gain * (PI * (2 * pixel + 1) as f64 * frequency as f64 / (2 * side) as f64).cos()
        };
        let filters = builder.generate(DType::F32, &[area, 1, side, side], |at| {
            (basis(at / area / side, at / side % side) * basis(at / area % side, at % side)).into()
        })?;
        let planes = rearrange(builder, x, "nchw", "nc i h w")?;
        let y = builder.conv(planes, filters, &[window(side, 0, side, 1); 2], 1)?;
        let mut y = builder.reshape_axes(y, 0..2, &[n, channels * area])?;
        if let Some(offsets) = inputs.optional(1)? {
            let (offsets, listed) = (builder.known_vec::<u32>(offsets)?, builder.known_vec::<u32>(inputs.get(2)?)?);
            let fits = channels + 1 == offsets.len() && offsets.is_sorted() && offsets[0] == 0;
            let fits = fits
                && offsets[offsets.len() - 1] as usize == listed.len()
                && listed.iter().all(|&at| (at as usize) < area);
            ensure!(fits, InvalidModel, "the selection does not fit {channels} channels of {area} frequencies");
            let channel = |at: usize| offsets.partition_point(|&offset| offset as usize <= at) - 1;
            y = builder.pick(y, 1, listed.len(), |at| channel(at) * area + listed[at] as usize)?;
        }
        let y = convert(builder, y, None, result)?;
        format.result.pack(builder, y)
    }))
}

/// FlowNet's cost volume: one channel for each displacement of the second picture against the first.
fn correlation(node: &mut Node) -> Result<Action> {
    Format::expect_nchw(node)?;
    let ([kernel, reach, stride, spacing], pad, multiplies) = (node.sizes::<4>(1)?, node.size(0)?, node.next(true)?);
    ensure!(kernel.min(spacing) > 0, InvalidModel, "a kernel size or stride is 0");
    let (patch, steps) = (window((kernel - 1) | 1, 0, stride, 1), reach / spacing);
    Ok(Action::lower(move |builder, inputs| {
        let [a, b] = inputs.first()?;
        ensure!(builder.ty(a) == builder.ty(b), InvalidModel, "the two pictures differ in shape");
        let [_, _, sizes @ ..] = builder.dims::<4>(a)?;
        let inner = sizes.map(|size| (size + 2 * pad).saturating_sub(2 * reach));
        let output = [patch.sized().output(inner[0])?, patch.sized().output(inner[1])?];
        let zero = Padding::Constant(builder.scalar(0, builder.dtype(a))?);
        let displaced = |builder: &mut Builder, x: Value, starts: [usize; 2]| {
            (0..2).try_fold(x, |x, axis| {
                let padded = builder.pad(x, 2 + axis, pad, pad, zero)?;
                builder.narrow(padded, 2 + axis, starts[axis], inner[axis])
            })
        };
        let (a, side) = (displaced(builder, a, [reach; 2])?, 2 * steps + 1);
        builder.limits().check_nodes(side.saturating_mul(side))?;
        let costs = (0..side * side).map(|at| {
            let b = displaced(builder, b, [at / side, at % side].map(|step| reach % spacing + step * spacing))?;
            let cost = formula(builder, [a, b], |[a, b]| if multiplies { a * b } else { (a - b).unary(Mode::Abs) })?;
            builder.reduce(ReduceMode::Mean, cost, &[1])
        });
        let costs = costs.collect::<Result<Vec<_>>>()?;
        let costs = builder.concat(&costs, 1)?;
        builder.pool(costs, &[patch; 2], &output, PoolMode::Average)
    }))
}
