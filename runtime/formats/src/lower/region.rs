//! Operators on boxes. A box is `x0, y0, x1, y1`.

use std::ops::Range;

use megenginelite_graph::op::{Border, Filter};
use megenginelite_graph::{Builder, DType, Result, Tensor, TensorType, Value, bail, ensure, sizes};

use super::formula::formula;
use super::sample::{positions, sample};

/// A grid of sampling points in each bin of each box.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RoiAlign {
    /// Rows, then columns; so for `samples`.
    pub bins: [usize; 2],
    pub samples: [usize; 2],
    /// A box's coordinate `c` is pixel `c * scale - offset`.
    pub scale: f64,
    pub offset: f64,
    /// Smaller boxes grow to this many pixels.
    pub least_size: f64,
}

impl RoiAlign {
    /// The row and the column of each point, which broadcast to `[box, bin row, bin column, row, column]`.
    pub fn points(self, builder: &mut Builder, boxes: Value) -> Result<[Value; 2]> {
        let [count, _] = builder.dims(boxes)?;
        let boxes = formula(builder, [boxes], |[boxes]| boxes.widened() * self.scale - self.offset)?;
        let boxes = builder.reshape(boxes, &sizes![count, 4, 1, 1, 1])?;
        let (dtype, edges) = (builder.dtype(boxes), builder.split(boxes, 1, &[1; 4])?);
        let mut along = |axis: usize| {
            let (bins, samples) = (self.bins[axis], self.samples[axis]);
            let bin = positions(builder, dtype, bins, 1 + axis, 5)?;
            let point = positions(builder, dtype, samples, 3 + axis, 5)?;
            formula(builder, [edges[1 - axis], edges[3 - axis], bin, point], |[start, end, bin, point]| {
                start + (end - start).max(self.least_size) / bins as f64 * (bin + (point + 0.5) / samples as f64)
            })
        };
        Ok([along(0)?, along(1)?])
    }
}

/// Reads `x [n, c, h, w]` at `points` of rank 5, from the image that `image [box]` names for each box. The result is
/// `[box, bin row, bin column, point, c]`, for the caller to reduce.
pub(crate) fn sample_bins(
    builder: &mut Builder,
    x: Value,
    image: Value,
    points: [Value; 2],
    border: Border,
) -> Result<Value> {
    let (images, image) = (builder.move_axis(x, 1, 3)?, builder.along_axis(image, 0, 5)?);
    let values = sample(builder, images, image, &points, Filter::Linear, border)?;
    builder.flatten(values, 3..5)
}

/// Pools whole pixels of `x [n, c, h, w]` into `bins` for each row `image, box` of `rois`. Returns the greatest
/// values or the means, and the i32 position in its plane of each greatest value. An empty bin gives 0 and -1.
pub(crate) fn roi_pool(x: &Tensor, rois: &Tensor, bins: [usize; 2], scale: f32, average: bool) -> Result<[Tensor; 2]> {
    let (&[images, channels, height, width], &[count, 5]) = (x.shape(), rois.shape()) else {
        bail!(InvalidModel, "expected images of rank 4 and rows of 5, found {} and {}", x.ty(), rois.ty());
    };
    let (pixels, rois) = (x.to_vec::<f32>()?, rois.to_vec::<f32>()?);
    let rois = rois.as_chunks::<5>().0;
    if let Some([image, ..]) = rois.iter().find(|[image, ..]| !(0.0..images as f32).contains(image)) {
        bail!(InvalidArgument, "a box is in image {image}, of {images}");
    }
    let span = |start: f32, end: f32, bin: usize, bins: usize, size: usize| {
        let (start, end) = ((start * scale).round(), (end * scale).round());
        let step = (end - start + 1.0).max(1.0) / bins as f32;
        let [first, last] = [(bin as f32 * step).floor(), ((bin + 1) as f32 * step).ceil()];
        ((start + first) as usize).min(size)..((start + last) as usize).min(size)
    };
    let ty = TensorType::new(x.dtype(), [count, channels, bins[0], bins[1]])?;
    let (mut values, mut positions) = (Vec::with_capacity(ty.count()), Vec::with_capacity(ty.count()));
    for &[image, x0, y0, x1, y1] in rois.iter().filter(|_| ty.count() > 0) {
        let all_rows: Vec<_> = (0..bins[0]).map(|row| span(y0, y1, row, bins[0], height)).collect();
        let all_columns: Vec<_> = (0..bins[1]).map(|column| span(x0, x1, column, bins[1], width)).collect();
        for channel in 0..channels {
            let plane = &pixels[(image as usize * channels + channel) * height * width..];
            for (rows, columns) in all_rows.iter().flat_map(|rows| all_columns.iter().map(move |it| (rows, it))) {
                let (value, position) = pool_bin(plane, width, [rows, columns], average);
                values.push(value);
                positions.push(position);
            }
        }
    }
    let values = match x.dtype() {
        DType::F32 => Tensor::from_slice(ty.shape(), &values)?,
        _ => Tensor::from_fn(ty.clone(), |at| values[at].into())?,
    };
    Ok([values, Tensor::from_slice(ty.shape(), &positions)?])
}

#[inline]
fn pool_bin(plane: &[f32], width: usize, [rows, columns]: [&Range<usize>; 2], average: bool) -> (f32, i32) {
    if rows.is_empty() || columns.is_empty() {
        return (0.0, if average { 0 } else { -1 });
    }
    let lines = rows.clone().map(|row| (row * width + columns.start, &plane[row * width..][columns.clone()]));
    if average {
        return (lines.flat_map(|(_, line)| line).sum::<f32>() / (rows.len() * columns.len()) as f32, 0);
    }
    let mut position = rows.start * width + columns.start;
    let mut greatest = plane[position];
    for (start, line) in lines {
        for (at, &pixel) in (start..).zip(line) {
            position = std::hint::select_unpredictable(pixel > greatest, at, position);
            greatest = if pixel > greatest { pixel } else { greatest };
        }
    }
    (greatest, position as i32)
}

/// Non-maximum suppression of `boxes`, the best first: the positions of up to `most` boxes, none of which has an
/// intersection over union above `threshold` with an earlier one of them.
pub(crate) fn suppress(boxes: &[[f32; 4]], threshold: f32, most: usize) -> Result<Vec<usize>> {
    ensure!(!threshold.is_nan(), InvalidModel, "the overlap threshold is not a number");
    let area = |[x0, y0, x1, y1]: [f32; 4]| (x1 - x0) * (y1 - y0);
    let overlaps = |a: [f32; 4], b: [f32; 4]| {
        let [width, height] = [0, 1].map(|axis| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).max(0.0));
        width * height > (area(a) + area(b) - width * height) * threshold
    };
    let mut kept: Vec<usize> = Vec::new();
    for (position, &candidate) in boxes.iter().enumerate() {
        if kept.len() == most {
            break;
        }
        if !kept.iter().any(|&earlier| overlaps(candidate, boxes[earlier])) {
            kept.push(position);
        }
    }
    Ok(kept)
}
