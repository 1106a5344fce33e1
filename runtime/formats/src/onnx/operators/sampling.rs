//! Operators that read images at given points or in given boxes.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Size, TensorType, Value, bail, ensure, sizes};

use super::{Operator, host, known, op};
use crate::lower::formula::{Term, formula, formulas};
use crate::lower::region::roi_pool;
use crate::lower::sample::{Border, Kernel, positions, sample};
use crate::lower::types::certain;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("AffineGrid", 2, affine_grid),
    op("GridSample", 2, grid_sample),
    host("MaxRoiPool", 2, max_roi_pool),
    op("RoiAlign", 3, roi_align).counting(count_samples),
];

fn affine_grid(site: &mut Site) -> Result<Action> {
    let align_corners = site.flag("align_corners")?;
    Ok(Action::lower(move |builder, args| {
        let ([theta, sizes], dtype) = (args.first()?, builder.dtype(args.get(0)?));
        let sizes = known::sizes(builder, sizes)?;
        let [batch, _, space @ ..] = &sizes[..] else { bail!(InvalidModel, "{sizes:?} is not the shape of images") };
        let axes = space.len();
        // Each point is `x, y, .., 1`, with the last axis first.
        let mut columns = Vec::new();
        for (axis, &size) in space.iter().enumerate().rev() {
            let along = builder.table(dtype, &[size], [size], move |at, [size]| {
                let (at, size) = (at as f64, size as f64);
                (if align_corners { 2.0 * at / (size - 1.0).max(1.0) - 1.0 } else { (2.0 * at + 1.0) / size - 1.0 })
                    .into()
            })?;
            let along = builder.along_axis(along, axis, axes)?;
            columns.push(builder.broadcast(along, space)?);
        }
        columns.push(builder.full(1, dtype, space)?);
        let points = builder.stack(&columns, axes)?;
        let points = builder.flatten(points, 0..axes)?;
        let theta = builder.transpose_matrix(theta)?;
        let grid = builder.matmul(points, theta)?;
        builder.reshape(grid, &[&[*batch], space, &sizes![axes]].concat())
    }))
}

fn grid_sample(site: &mut Site) -> Result<Action> {
    use Kernel::{Cubic, Linear, Nearest};
    let align_corners = site.flag("align_corners")?;
    let kernels =
        [("linear", Linear), ("bilinear", Linear), ("nearest", Nearest), ("cubic", Cubic), ("bicubic", Cubic)];
    let mirror = if align_corners { Border::Reflect } else { Border::Symmetric };
    let borders = [("zeros", Border::Constant(0.0)), ("border", Border::Edge), ("reflection", mirror)];
    let (kernel, border) = (site.choice("mode", &kernels)?, site.choice("padding_mode", &borders)?);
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
        let values = sample(builder, images, image, &coordinates, kernel, border)?;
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

/// Unlike MegEngine's, this one can give each box its own number of sampling points, clamps points that are less than
/// a pixel off the image, and takes a maximum over the weighted pixels rather than over the samples.
#[derive(Clone, Copy)]
struct RoiAlign {
    bins: [usize; 2],
    /// Along each axis of a bin; without it, one for each pixel of the bin.
    samples: Option<usize>,
    scale: f64,
    half_pixel: bool,
    average: bool,
}

impl RoiAlign {
    fn read(site: &mut Site) -> Result<Self> {
        let mut transforms = [("half_pixel", true), ("output_half_pixel", false)];
        if site.opset < 16 {
            transforms.reverse();
        }
        Ok(Self {
            bins: [site.count("output_height")?.unwrap_or(1), site.count("output_width")?.unwrap_or(1)],
            samples: site.count_unless_zero("sampling_ratio")?,
            scale: site.float_or("spatial_scale", 1.0)?,
            half_pixel: site.choice("coordinate_transformation_mode", &transforms)?,
            average: site.choice("mode", &[("avg", true), ("max", false)])?,
        })
    }

    /// The start and the end of each box along the rows, then along the columns, as `[box, 1, 1, 1, 1]`.
    fn edges(self, builder: &mut Builder, boxes: Value) -> Result<[[Value; 2]; 2]> {
        let ([count, _], offset) = (builder.dims(boxes)?, if self.half_pixel { 0.5 } else { 0.0 });
        let boxes = formula(builder, [boxes], |[boxes]| boxes.widened() * self.scale - offset)?;
        let boxes = builder.reshape(boxes, &sizes![count, 4, 1, 1, 1])?;
        let edges = builder.split(boxes, 1, &[1; 4])?;
        Ok([[edges[1], edges[3]], [edges[0], edges[2]]])
    }

    /// The size of each box's bins along `axis` (0 for rows), and the number of sampling points in one.
    fn spacing(self, builder: &mut Builder, edges: [Value; 2], axis: usize) -> Result<[Value; 2]> {
        formulas(builder, edges, |[start, end]| {
            let bin_size =
                (if self.half_pixel { end - start } else { (end - start).max(1.0) }) / self.bins[axis] as f64;
            [bin_size, self.samples.map_or(bin_size.unary(Mode::Ceil), |samples| bin_size * 0.0 + samples as f64)]
        })
    }

    /// For rows and for columns, the most sampling points that any box has in a bin.
    fn most_samples(self, builder: &mut Builder, boxes: Value) -> Result<Value> {
        if let Some(samples) = self.samples {
            return builder.vector(&[samples as i64; 2]);
        }
        let mut most = Vec::new();
        for (axis, edges) in self.edges(builder, boxes)?.into_iter().enumerate() {
            let [_, samples] = self.spacing(builder, edges, axis)?;
            let samples =
                formula(builder, [samples], |[samples]| samples.gt(1.0).select(samples, 1.0).cast(DType::I64))?;
            // The 1 is for when there is no box.
            let parts = [builder.flatten(samples, 0..5)?, builder.vector(&[1_i64])?];
            let samples = builder.concat(&parts, 0)?;
            most.push(builder.reduce(ReduceMode::Max, samples, &[0])?);
        }
        builder.concat(&most, 0)
    }

    /// The two pixels around each of `most` sampling points along `axis`, as positions and weights that broadcast to
    /// `[box, bin row, bin column, row, column]`; and which points a box uses.
    fn taps(
        self,
        builder: &mut Builder,
        edges @ [start, _]: [Value; 2],
        axis: usize,
        [size, most]: [Size; 2],
    ) -> Result<([[Value; 2]; 2], Value)> {
        let (dtype, bins) = (builder.dtype(start), self.bins[axis]);
        let [bin_size, samples] = self.spacing(builder, edges, axis)?;
        let (bin, point) =
            (positions(builder, dtype, bins, 1 + axis, 5)?, positions(builder, dtype, most, 3 + axis, 5)?);
        let last = size - 1;
        let [low, low_weight, high, high_weight, used] =
            formulas(builder, [start, bin_size, samples, bin, point], |[start, bin_size, samples, bin, point]| {
                let at = start + bin * bin_size + (point + 0.5) * bin_size / samples;
                let counts = point.lt(samples) & at.ge(-1.0) & at.le(size);
                let at = counts.select(at.clamp(0.0, last), 0.0);
                let (low, fraction) = (at.floor(), at - at.floor());
                let share = |weight| counts.select(if self.average { weight / samples } else { weight }, 0.0);
                let index = |position| Term::cast(position, DType::I64);
                [
                    index(low),
                    share(1.0 - fraction),
                    index((low + 1.0).min(last)),
                    share(fraction),
                    point.lt(samples.max(1.0)),
                ]
            })?;
        Ok(([[low, low_weight], [high, high_weight]], used))
    }

    fn apply(self, builder: &mut Builder, [x, boxes, image, most]: [Value; 4]) -> Result<Value> {
        let ([_, _, height, width], most) = (builder.dims(x)?, builder.known_sizes(most)?);
        let [down, across] = self.edges(builder, boxes)?;
        let (rows, rows_used) = self.taps(builder, down, 0, [height, most[0]])?;
        let (columns, columns_used) = self.taps(builder, across, 1, [width, most[1]])?;
        let (images, image) = (builder.move_axis(x, 1, 3)?, builder.along_axis(image, 0, 5)?);
        let mut terms = Vec::new();
        for ([row, row_weight], [column, column_weight]) in
            rows.into_iter().flat_map(|row| columns.map(|column| (row, column)))
        {
            let (pixels, weight) =
                (builder.gather_nd(images, &[image, row, column], 0)?, builder.mul(row_weight, column_weight)?);
            let weight = builder.unsqueeze(weight, 5)?;
            terms.push(formula(builder, [pixels, weight], |[pixels, weight]| pixels.widened() * weight)?);
        }
        let used = builder.map(Mode::And, &[rows_used, columns_used])?;
        let inputs = [terms[0], terms[1], terms[2], terms[3], builder.unsqueeze(used, 5)?];
        let samples = formula(builder, inputs, |[first, second, third, fourth, used]| match self.average {
            true => first + second + third + fourth,
            false => used.select(first.max(second).max(third).max(fourth), f64::NEG_INFINITY),
        })?;
        let pooled = builder.reduce(if self.average { ReduceMode::Sum } else { ReduceMode::Max }, samples, &[3, 4])?;
        let pooled = builder.reshape_axes(pooled, 3..5, &sizes![])?;
        let pooled = builder.cast(pooled, builder.dtype(x))?;
        builder.move_axis(pooled, 3, 1)
    }
}

fn roi_align(site: &mut Site) -> Result<Action> {
    let align = RoiAlign::read(site)?;
    Ok(Action::lower(move |builder, args| align.apply(builder, args.first()?)))
}

fn count_samples(site: &mut Site) -> Result<Action> {
    let align = RoiAlign::read(site)?;
    Ok(Action::lower(move |builder, args| align.most_samples(builder, args.get(1)?)))
}
