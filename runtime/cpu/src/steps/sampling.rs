//! Operators that blend neighbouring elements of `f32` data.

use megenginelite_graph::op::{RoiAlign, Sample};
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Result, shape};

use super::Split;
use super::indexing::Indices;
use super::points::{Points, RUN};
use crate::frame::Scratch;
use crate::kernels::blend::{AlignRow, ResampleRows, SamplePoints, Term};
use crate::kernels::gemm::Rows;
use crate::kernels::transpose::Transpose;
use crate::planner::Planner;

/// Along the last axis, so many lines are transposed, blended side by side and transposed back.
const BAND: usize = 32;
/// Unless their elements before and after are more than this, and would overflow the cache.
const LONGEST_BANDED: usize = 8192;

pub fn resample(
    planner: &mut Planner,
    axis: usize,
    step: i64,
    inputs: &[Operand],
    output: &Operand,
) -> Result<&'static str> {
    let (set, [outer, size, inner]) = (planner.set, shape::around(&inputs[0].layout.shape, axis));
    let (count, taps) = (inputs[2].layout.shape[0], inputs[2].layout.shape[1]);
    let (cycles, terms) = (output.layout.count().saturating_mul(taps).div_ceil(2), Scratch::<Term>::first(taps));
    let [data, starts, weights, output] = [&inputs[0], &inputs[1], &inputs[2], output].map(|it| planner.address(it));
    let (data, starts, weights, output) = (data?, starts?, weights?, output?);
    let is_banded = inner == 1 && outer >= 4 && size + count <= LONGEST_BANDED;
    let before = terms.then::<f32>(if is_banded { size * BAND } else { 0 });
    let after = before.then::<f32>(if is_banded { count * BAND } else { 0 });
    let items = if is_banded { outer.div_ceil(BAND) } else { outer * count };
    Split::push(planner, items, cycles, after.end(), move |frame, items, scratch| {
        let (data, output) = (frame.at(&data).cast::<f32>(), frame.at(&output).cast::<f32>());
        // SAFETY: the tables have these sizes. The rows are within the data and the output, and are this task's.
        unsafe {
            let starts = std::slice::from_raw_parts(frame.at(&starts).cast::<i64>(), count);
            let weights = std::slice::from_raw_parts(frame.at(&weights).cast::<f32>(), count * taps);
            let terms = terms.within(scratch);
            let all = ResampleRows { data, size, length: inner, starts, weights, taps, step, terms, output };
            if is_banded {
                for first in items.map(|band| band * BAND) {
                    let (lines, before, after) =
                        (BAND.min(outer - first), before.within(scratch), after.within(scratch));
                    let input = Rows::new(data.add(first * size), size);
                    set.run(&Transpose { input, rows: lines, columns: size, output: before, output_stride: lines });
                    set.run(&ResampleRows { data: before, length: lines, output: after, ..all });
                    let (input, output) = (Rows::new(after, lines), output.add(first * count));
                    set.run(&Transpose { input, rows: count, columns: lines, output, output_stride: count });
                }
                return Ok(());
            }
            for block in items.start / count..items.end.div_ceil(count) {
                let (first, end) = (items.start.saturating_sub(block * count), count.min(items.end - block * count));
                set.run(&ResampleRows {
                    data: data.add(block * size * inner),
                    starts: &starts[first..end],
                    weights: &weights[first * taps..],
                    output: output.add((block * count + first) * inner),
                    ..all
                });
            }
        }
        Ok(())
    });
    Ok("")
}

pub fn sample(planner: &mut Planner, op: Sample, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (set, shape, axes) = (planner.set, inputs[0].layout.shape.clone(), inputs.len() - 2);
    let (points, most_terms) = (Points::new(planner, &inputs[1..])?, SamplePoints::most_terms(op.filter, axes));
    let (channels, terms) = (shape[axes + 1], Scratch::<Term>::first(most_terms));
    let cycles = points.count().saturating_mul(most_terms * (4 + channels / 16));
    let (images, output) = (planner.address(&inputs[0])?, planner.address(output)?);
    Split::push(planner, points.count(), cycles, terms.end(), move |frame, ours, scratch| {
        let (mut room, mut coordinates) = ([0; RUN], [0.0; 4 * RUN]);
        for run in points.runs(ours) {
            // SAFETY: the images' numbers are checked, and these points of the output are this task's.
            unsafe {
                for (axis, values) in coordinates.chunks_mut(run.len()).take(axes).enumerate() {
                    points.floats(frame, 1 + axis, &run, values);
                }
                set.run(&SamplePoints {
                    op,
                    images: frame.at(&images).cast(),
                    sizes: &shape[1..=axes],
                    channels,
                    numbers: points.positions(frame, &shape[..1], &run, &mut room)?,
                    coordinates: &coordinates,
                    terms: terms.within(scratch),
                    output: frame.at(&output).cast::<f32>().add(run.start * channels),
                });
            }
        }
        Ok(())
    });
    Ok("")
}

pub fn roi_align(planner: &mut Planner, op: RoiAlign, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (set, wide) = (planner.set, inputs[1].dtype == DType::I64);
    let [count, height, width, channels] = std::array::from_fn(|axis| inputs[0].layout.shape[axis]);
    let down = Scratch::<Term>::first(op.most_points(height).saturating_mul(2));
    let across = down.then::<Term>(op.most_points(width).saturating_mul(2));
    let (rows, cycles) = (inputs[1].layout.count() * op.bins[0], output.layout.count().saturating_mul(4));
    let [images, numbers, grids, output] = [&inputs[0], &inputs[1], &inputs[2], output].map(|it| planner.address(it));
    let (images, numbers, grids, output) = (images?, numbers?, grids?, output?);
    Split::push(planner, rows, cycles, across.end(), move |frame, rows, scratch| {
        let numbers = Indices { first: frame.at(&numbers), wide, size: count };
        for row in rows {
            let number = row / op.bins[0];
            // SAFETY: each box has a grid and an image number, which is checked. This row of bins is this task's.
            unsafe {
                set.run(&AlignRow {
                    op,
                    image: frame.at(&images).cast::<f32>().add(numbers.get(number)? * height * width * channels),
                    sizes: [height, width],
                    channels,
                    grid: *frame.at(&grids).cast::<[f32; 4]>().add(number),
                    row: row % op.bins[0],
                    terms: [down.within(scratch), across.within(scratch)],
                    output: frame.at(&output).cast::<f32>().add(row * op.bins[1] * channels),
                });
            }
        }
        Ok(())
    });
    Ok("")
}
