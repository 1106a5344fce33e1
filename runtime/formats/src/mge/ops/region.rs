//! Operators on regions of interest, each a row `picture, x0, y0, x1, y1`, and on detected boxes.

use megenginelite_graph::op::{Border, ReduceMode};
use megenginelite_graph::program::Action;
use megenginelite_graph::{
    Builder, DType, Limits, Mode, Result, Scalar, Tensor, TensorType, Value, bail, ensure, sizes,
};

use super::common::{known_sizes, to_count};
use super::conv::in_groups;
use crate::lower::formula::{formula, formulas};
use crate::lower::region::{RoiAlign, roi_pool, sample_bins, suppress};
use crate::lower::sample::positions;
use crate::lower::types::certain;
use crate::mge::layout::{Format, rearrange};
use crate::mge::node::Node;
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("ROIAlignV1", 48, (2, 2), align).outputs(2),
    op("ROIPooling", 12, (3, 3), pool).outputs(2).on_host(),
    op("DeformablePSROIPoolingForward", 49, (3, 3), deformable_pool).outputs(2),
    op("NMSKeepMGB", 69, (1, 1), keep_boxes).outputs(2).on_host(),
];

/// Each region's picture, and its box.
fn split_regions(builder: &mut Builder, regions: Value) -> Result<[Value; 2]> {
    builder.dims::<2>(regions)?;
    let parts = builder.split(regions, 1, &[1, 4])?;
    Ok([parts[0], parts[1]])
}

/// `[region, row, column, 1, c]` as NCHW of `dtype`.
fn bins_as_planes(builder: &mut Builder, bins: Value, dtype: DType) -> Result<Value> {
    let planes = rearrange(builder, bins, "nhwpc", "n c h wp")?;
    builder.cast(planes, dtype)
}

/// The second output is the number of each bin's greatest sample.
fn align(node: &mut Node) -> Result<Action> {
    let mode = node.choice("mode", &[ReduceMode::Max, ReduceMode::Mean], 0)?;
    Format::expect_nchw(node)?;
    let (scale, offset, bins, samples) = (node.float(1.0)?, node.float(0.0)?, node.sizes(1)?, node.sizes(2)?);
    let grid = RoiAlign { bins, samples, scale, offset, least_size: 0.0 };
    Ok(Action::lower(move |builder, inputs| {
        let (x, [picture, boxes]) = (inputs.get(0)?, split_regions(builder, inputs.get(1)?)?);
        builder.check_size(DType::F32, &sizes![builder.size(boxes, 0)?, bins[0], bins[1], samples[0], samples[1]])?;
        let points = grid.points(builder, boxes)?;
        let values = sample_bins(builder, x, picture, points, Border::ZEROS)?;
        let (pooled, best) = (builder.reduce(mode, values, &[3])?, builder.reduce(ReduceMode::ArgMax, values, &[3])?);
        Ok([bins_as_planes(builder, pooled, builder.dtype(x))?, bins_as_planes(builder, best, DType::I32)?])
    }))
}

fn pool(node: &mut Node) -> Result<Action> {
    let (average, scale, limits) = (node.is_second("mode")?, node.next(1.0_f32)?, node.limits);
    let action = Action::host(move |inputs| {
        let [x, regions, bins]: [Tensor; 3] = inputs.first()?;
        let (&[_, channels, ..], &[count, _], &[rows, columns]) = (x.shape(), regions.shape(), &bins.to_vec()?[..])
        else {
            bail!(InvalidModel, "expected pictures, regions and two sizes");
        };
        let bins = [to_count(rows)?, to_count(columns)?];
        checked(&limits, &[count, channels, bins[0], bins[1]])?;
        roi_pool(&x, &regions, bins, scale, average)
    });
    Ok(action.with_types(|builder, inputs, _| {
        let [x, regions, bins] = inputs.first()?;
        let [rows, columns] = known_sizes(builder, bins)?;
        let shape = [builder.size(regions, 0)?, builder.size(x, 1)?, rows, columns];
        Ok(vec![certain(builder.dtype(x), &shape)?, certain(DType::I32, &shape)?])
    }))
}

/// The type of an i32 result that a host function is about to make.
fn checked(limits: &Limits, shape: &[usize]) -> Result<TensorType> {
    let ty = TensorType::new(DType::I32, shape)?;
    limits.check_memory(ty.bytes())?;
    Ok(ty)
}

/// Each bin is moved by a shift from the third input, `[region, 2 * classes, parts, parts]`; the classes share the
/// channels evenly. The second output counts each bin's samples that lie on the picture.
fn deformable_pool(node: &mut Node) -> Result<Action> {
    let (is_fixed, scale, shift_scale) = (node.next(true)?, node.float(1.0)?, node.float(1.0)?);
    let (bins, [parts, samples]) = (node.sizes::<2>(1)?, node.sizes(1)?);
    Ok(Action::lower(move |builder, inputs| {
        let (x, [picture, boxes], shifts) = (inputs.get(0)?, split_regions(builder, inputs.get(1)?)?, inputs.get(2)?);
        let ([_, _, sizes @ ..], count) = (builder.dims::<4>(x)?, builder.size(boxes, 0)?);
        builder.check_size(DType::F32, &sizes![count, bins[0], bins[1], samples, samples])?;
        let classes = if is_fixed { 1 } else { builder.pinned_size(shifts, 1)? / 2 };
        let mut shifts = if is_fixed { builder.full(0, DType::F32, &sizes![count, 2, parts, parts])? } else { shifts };
        for (axis, bins) in (2..).zip(bins) {
            shifts = builder.pick(shifts, axis, bins, |bin| (bin as f32 / bins as f32 * parts as f32) as usize)?;
        }
        let shifts = builder.reshape(shifts, &sizes![count * classes, 2, bins[0], bins[1], 1, 1])?;

        // Each class of each picture becomes a picture, and each class of each region a region.
        let x = in_groups(builder, x, classes)?;
        let x = builder.flatten(x, 0..2)?;
        let class = positions(builder, DType::F32, classes, 1, 2)?;
        let picture = formula(builder, [picture, class], |[picture, class]| picture.floor() * classes as f64 + class)?;
        let boxes = builder.repeat_each(boxes, 0, classes)?;
        let boxes = builder.reshape_axes(boxes, 2..2, &[1; 3])?;
        let edges = builder.split(boxes, 1, &[1; 4])?;
        let mut along = |axis: usize| {
            let shift = builder.narrow(shifts, 1, 1 - axis, 1)?;
            let shift = builder.squeeze(shift, 1)?;
            let bin = positions(builder, DType::F32, bins[axis], 1 + axis, 5)?;
            let point = positions(builder, DType::F32, samples, 3 + axis, 5)?;
            formulas(
                builder,
                [edges[1 - axis], edges[3 - axis], shift, bin, point],
                |[start, end, shift, bin, point]| {
                    let (start, end) = (start.round() * scale - 0.5, (end.round() + 1.0) * scale - 0.5);
                    let length = (end - start).max(0.1);
                    let step = length / bins[axis] as f64;
                    let at = bin * step + start + shift * shift_scale * length + point * (step / samples as f64);
                    [at, (at.ge(-0.5) & at.le(at.size(sizes[axis]) - 0.5)).cast(DType::F32)]
                },
            )
        };
        let ([rows, row_counts], [columns, column_counts]) = (along(0)?, along(1)?);
        let values = sample_bins(builder, x, picture, [rows, columns], Border::Edge)?;
        let counts = builder.mul(row_counts, column_counts)?;
        let counts = rearrange(builder, counts, "nhwyx", "n h w yx c")?;
        let values = builder.mul(values, counts)?;
        let (sums, counts) =
            (builder.reduce(ReduceMode::Sum, values, &[3])?, builder.reduce(ReduceMode::Sum, counts, &[3])?);
        let divisors = builder.map_scalar(Mode::Max, counts, 1)?;
        let (means, counts) = (builder.div(sums, divisors)?, builder.broadcast(counts, &builder.shape(sums))?);
        let mut per_region = |bins| {
            let planes = bins_as_planes(builder, bins, DType::F32)?;
            builder.reshape_axes(planes, 0..2, &[count, builder.size(planes, 1)? * classes])
        };
        Ok([per_region(means)?, per_region(counts)?])
    }))
}

/// For each batch of boxes, sorted with the best first: the positions of those kept, filled up with the last of them,
/// and their number.
fn keep_boxes(node: &mut Node) -> Result<Action> {
    let (threshold, most, limits) = (node.next(0.0_f32)?, node.size(0)?, node.limits);
    let action = Action::host(move |inputs| {
        let boxes: Tensor = inputs.get(0)?;
        let &[batch, count, 4] = boxes.shape() else { bail!(InvalidModel, "expected batches of boxes") };
        ensure!(most > 0, InvalidModel, "it may keep no box");
        let (ty, corners) = (checked(&limits, &[batch, most])?, boxes.to_vec::<f32>()?);
        let kept = corners.as_chunks().0.chunks(count.max(1)).map(|boxes| suppress(boxes, threshold, most));
        let kept = kept.collect::<Result<Vec<_>>>()?;
        let of_batch = |number: usize| kept.get(number).map_or(&[][..], Vec::as_slice);
        let positions = Tensor::from_fn(ty, |at| {
            let kept = of_batch(at / most);
            Scalar::Int(kept.get(at % most).or(kept.last()).map_or(0, |&position| position as i128))
        })?;
        Ok([
            positions,
            Tensor::from_fn(checked(&limits, &[batch])?, |number| Scalar::Int(of_batch(number).len() as i128))?,
        ])
    });
    Ok(action.with_types(move |builder, inputs, _| {
        let batch = builder.size(inputs.get(0)?, 0)?;
        Ok(vec![certain(DType::I32, &sizes![batch, most])?, certain(DType::I32, &[batch])?])
    }))
}
