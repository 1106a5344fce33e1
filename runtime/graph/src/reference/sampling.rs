//! Operators that blend neighbouring elements.

use super::layout::{broadcast, positions};
use super::number::{Number, narrow, widen, zeros};
use crate::op::{Filter, RoiAlign, Sample};
use crate::{Mode, Result, Tensor, TensorType, shape};

pub(super) fn resample<N: Number>(axis: usize, step: i64, inputs: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let [_, size, inner] = shape::around(inputs[0].shape(), axis);
    let (data, starts, weights) = (widen::<N>(&inputs[0])?, inputs[1].as_slice::<i64>()?, widen::<N>(&inputs[2])?);
    let (taps, mut results) = (inputs[2].shape()[1], zeros::<N>(ty.count())?);
    for (row, totals) in results.chunks_mut(inner).enumerate() {
        let (block, position) = (row / starts.len(), row % starts.len());
        for (tap, &weight) in (0..).zip(&weights[position * taps..][..taps]).filter(|(_, w)| **w != N::default()) {
            let source = starts[position].wrapping_add(step.wrapping_mul(tap)).clamp(0, size as i64 - 1) as usize;
            for (total, &value) in totals.iter_mut().zip(&data[(block * size + source) * inner..]) {
                *total = total.plus(value.times(weight));
            }
        }
    }
    narrow(&results, ty)
}

pub(super) fn sample<N: Number>(op: &Sample, inputs: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let (sizes, (&channels, points)) = (inputs[0].shape(), ty.shape().split_last().unwrap_or((&1, &[])));
    let (pixels, images) = (widen::<N>(&inputs[0])?, positions(&broadcast(&inputs[1], points)?, sizes[0])?);
    let coordinates =
        inputs[2..].iter().map(|all| widen::<f64>(&broadcast(all, points)?)).collect::<Result<Vec<_>>>()?;
    let (fill, mut results) = (N::from_scalar(op.border.fill()), zeros::<N>(ty.count())?);
    for (point, totals) in results.chunks_mut(channels).enumerate() {
        // Each pixel of the neighbourhood, if it is on the image, and its weight.
        let mut corners = vec![(Some(images[point]), 1.0)];
        for (coordinates, &size) in coordinates.iter().zip(&sizes[1..]) {
            let mut weights = [0.0; Filter::MOST_TAPS];
            let first = op.filter.weigh(coordinates[point], &mut weights);
            for (row, weight) in std::mem::take(&mut corners) {
                for (position, share) in (first..).zip(&weights[..op.filter.taps()]) {
                    let pixel = row.zip(op.border.source(position, size as i64)).map(|(row, at)| row * size + at);
                    corners.push((pixel, weight * share));
                }
            }
        }
        for (channel, total) in totals.iter_mut().enumerate() {
            let terms = corners.iter().map(|&(pixel, weight)| {
                pixel.map_or(fill, |pixel| pixels[pixel * channels + channel]).times(N::of(weight))
            });
            *total = terms.reduce(N::plus).unwrap_or_default();
        }
    }
    narrow(&results, ty)
}

pub(super) fn roi_align(op: &RoiAlign, inputs: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let [count, height, width, channels] = std::array::from_fn(|axis| inputs[0].shape()[axis]);
    let (pixels, images, grids) = (widen::<f64>(&inputs[0])?, positions(&inputs[1], count)?, widen::<f64>(&inputs[2])?);
    let mut results = zeros::<f64>(ty.count())?;
    for (bin, totals) in results.chunks_mut(channels).enumerate() {
        let (number, place) = (bin / op.bins[1] / op.bins[0], [bin / op.bins[1] % op.bins[0], bin % op.bins[1]]);
        let grid = &grids[4 * number..];
        let points = [0, 1].map(|axis| op.points(grid[axis], grid[2 + axis], place[axis], [height, width][axis]));
        let [rows, columns] = points.each_ref().map(|points| points.taps().flatten().collect::<Vec<_>>());
        let (all, read) = (points[0].count * points[1].count, (rows.len() * columns.len() / 4) as f64);
        if read == 0.0 {
            continue;
        }
        for (channel, total) in totals.iter_mut().enumerate() {
            let pixel = |row, column| pixels[((images[number] * height + row) * width + column) * channels + channel];
            let terms = rows.iter().flat_map(|&(row, down)| {
                columns.iter().map(move |&(column, across)| pixel(row, column) * down * across)
            });
            *total = if op.average {
                terms.sum::<f64>() / all
            } else {
                let least = if read < all { 0.0 } else { f64::NEG_INFINITY };
                terms.fold(least, |most, term| super::apply_float(Mode::Max, most, term))
            };
        }
    }
    narrow(&results, ty)
}
