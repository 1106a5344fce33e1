//! Operators that read images at given points or in given boxes.

use megenginelite_graph::op::{Border, Filter, RoiAlign};
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Op, Result, Size, TensorType, bail, ensure, sizes};

use super::{Operator, host, known, op};
use crate::lower::formula::formula;
use crate::lower::region::roi_pool;
use crate::lower::sample::{positions, sample};
use crate::lower::types::certain;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("AffineGrid", 2, affine_grid),
    op("GridSample", 2, grid_sample),
    host("MaxRoiPool", 2, max_roi_pool),
    op("RoiAlign", 3, roi_align),
];

fn affine_grid(site: &mut Site) -> Result<Action> {
    let align_corners = site.flag("align_corners")?;
    Ok(Action::lower(move |builder, args| {
        let ([theta, sizes], dtype) = (args.first()?, builder.dtype(args.get(0)?));
        let sizes = known::sizes(builder, sizes)?;
        let [batch, _, space @ ..] = &sizes[..] else { bail!(InvalidModel, "{sizes:?} is not the shape of images") };
        let axes = space.len();
        let [_, _, columns] = builder.dims(theta)?;
        ensure!(axes > 0 && columns == axes + 1, InvalidModel, "{} does not fit {space:?}", builder.ty(theta));
        let (lines, width) = (&space[..axes - 1], space[axes - 1]);
        let coordinates = |builder: &mut Builder, size: Size, axis: usize, rank: usize| {
            let along = builder.table(dtype, &[size], [size], move |at, [size]| {
                let (at, size) = (at as f64, size as f64);
                (if align_corners { 2.0 * at / (size - 1.0).max(1.0) - 1.0 } else { (2.0 * at + 1.0) / size - 1.0 })
                    .into()
            })?;
            builder.along_axis(along, axis, rank)
        };
        // A point is `x, y, .., 1`, with the last axis first. So that the product has long rows, each line of points
        // is `y, .., 1`, and the transform is made for each `x`.
        let mut factors = Vec::new();
        for (axis, &size) in lines.iter().enumerate().rev() {
            let along = coordinates(builder, size, axis, axes - 1)?;
            factors.push(builder.broadcast(along, lines)?);
        }
        factors.push(builder.full(1, dtype, lines)?);
        let factors = builder.stack(&factors, axes - 1)?;
        let factors = builder.reshape(factors, &sizes![lines.iter().product::<Size>(), axes])?;
        let theta = builder.transpose_matrix(theta)?;
        let theta = builder.unsqueeze(theta, 2)?;
        let (parts, x) = (builder.split(theta, 1, &[1, axes - 1, 1])?, coordinates(builder, width, 2, 4)?);
        let offsets = formula(builder, [x, parts[0], parts[2]], |[x, slope, offset]| x * slope + offset)?;
        let slopes = builder.broadcast(parts[1], &sizes![builder.size(theta, 0)?, axes - 1, width, axes])?;
        let transforms = builder.concat(&[slopes, offsets], 1)?;
        let transforms = builder.flatten(transforms, 2..4)?;
        let grid = builder.matmul(factors, transforms)?;
        builder.reshape(grid, &[&[*batch], space, &sizes![axes]].concat())
    }))
}

fn grid_sample(site: &mut Site) -> Result<Action> {
    use Filter::{Cubic, Linear, Nearest};
    let align_corners = site.flag("align_corners")?;
    let filters =
        [("linear", Linear), ("bilinear", Linear), ("nearest", Nearest), ("cubic", Cubic), ("bicubic", Cubic)];
    let mirror = if align_corners { Border::Reflect } else { Border::Symmetric };
    let borders = [("zeros", Border::ZEROS), ("border", Border::Edge), ("reflection", mirror)];
    let (filter, border) = (site.choice("mode", &filters)?, site.choice("padding_mode", &borders)?);
    Ok(Action::lower(move |builder, args| {
        let [x, grid] = args.first()?;
        let (sizes, last) = (builder.shape(x), builder.axis(x, -1)?);
        let fits = last >= 2
            && builder.rank(grid) == last + 1
            && [builder.size(grid, 0)?, builder.size(grid, last)?] == sizes![sizes[0], last - 1];
        ensure!(fits, InvalidModel, "the grid does not fit the images");
        let mut coordinates = Vec::new();
        for (part, &size) in builder.split(grid, last, &vec![1; last - 1])?.into_iter().rev().zip(&sizes[2..]) {
            let part = builder.squeeze(part, last)?;
            coordinates.push(formula(builder, [part], |[at]| {
                let at = at.widened() + 1.0;
                if align_corners { at / 2.0 * (size - 1) } else { (at * size - 1.0) / 2.0 }
            })?);
        }
        let (images, image) = (builder.move_axis(x, 1, last)?, positions(builder, DType::I64, sizes[0], 0, last)?);
        let values = sample(builder, images, image, &coordinates, filter, border)?;
        let values = builder.cast(values, builder.dtype(x))?;
        builder.move_axis(values, last, 1)
    }))
}

fn max_roi_pool(site: &mut Site) -> Result<Action> {
    let [rows, columns] = site.counts("pooled_shape", 1)?[..] else {
        bail!(InvalidModel, "pooled_shape needs two sizes")
    };
    let (scale, limits) = (site.float_or("spatial_scale", 1.0)? as f32, site.limits());
    let action = Action::host(move |args| {
        let [x, boxes] = args.first()?;
        let channels = x.shape().get(1).copied().unwrap_or(0);
        limits.check_memory(TensorType::new(DType::F64, [boxes.count() / 5, channels, rows, columns])?.bytes())?;
        roi_pool(&x, &boxes, [rows, columns], scale, false).map(|[values, _]| values)
    });
    Ok(action.with_types(move |builder, args, _| {
        let [x, boxes] = args.first()?;
        let ([_, channels, _, _], [count, _]) = (builder.dims(x)?, builder.dims(boxes)?);
        Ok(vec![certain(builder.dtype(x), &sizes![count, channels, rows, columns])?])
    }))
}

fn roi_align(site: &mut Site) -> Result<Action> {
    let mut transforms = [("half_pixel", true), ("output_half_pixel", false)];
    if site.opset < 16 {
        transforms.reverse();
    }
    let half_pixel = site.choice("coordinate_transformation_mode", &transforms)?;
    let scale = site.float_or("spatial_scale", 1.0)?;
    let align = RoiAlign {
        bins: [site.count("output_height")?.unwrap_or(1), site.count("output_width")?.unwrap_or(1)],
        samples: site.count_unless_zero("sampling_ratio")?,
        average: site.choice("mode", &[("avg", true), ("max", false)])?,
    };
    Ok(Action::lower(move |builder, args| {
        let [x, boxes, numbers] = args.first()?;
        let (dtype, offset) = (builder.dtype(x).accumulator(), if half_pixel { 0.5 } else { 0.0 });
        let boxes = formula(builder, [boxes], |[boxes]| boxes.cast(dtype) * scale - offset)?;
        let edges = builder.split(boxes, 1, &[1; 4])?;
        let mut grids = vec![edges[1], edges[0]];
        for (axis, bins) in align.bins.into_iter().enumerate() {
            grids.push(formula(builder, [edges[1 - axis], edges[3 - axis]], |[start, end]| {
                (if half_pixel { end - start } else { (end - start).max(1.0) }) / bins as f64
            })?);
        }
        let inputs = [builder.move_axis(x, 1, 3)?, numbers, builder.concat(&grids, 1)?];
        let pooled = builder.push(Op::RoiAlign(align), &inputs)?;
        builder.move_axis(pooled, 3, 1)
    }))
}
