//! The operators that sort, or that read and write where another input says.

use megenginelite_graph::builder::Padding;
use megenginelite_graph::op::{Border, Combine, Filter, RoiAlign, Sample};
use megenginelite_graph::{DType, Op, Result, Scalar, Tensor, TensorType, Value};

use crate::case::{Case, EXACT, SUMS, check};
use crate::rows::{DTYPES, around_axis, spiked};

fn given(case: &mut Case, dtype: DType, shape: &[usize], mut value: impl FnMut(&mut Case) -> f64) -> Result<Value> {
    let tensor = Tensor::from_fn(TensorType::new(dtype, shape)?, |_| Scalar::Float(value(case)))?;
    case.feed(tensor)
}

/// From both ends of an axis of `size`.
fn indices(case: &mut Case, dtype: DType, shape: &[usize], size: usize) -> Result<Value> {
    given(case, dtype, shape, |case| case.random.i64(-(size as i64)..size as i64) as f64)
}

#[test]
fn sorting() {
    check(200, EXACT, &[], |case| {
        let dtype = if case.one_in(2) { DType::F32 } else { case.pick(&DType::ALL) };
        let (width, descending) = (case.pick(&[1, 9, 40, 150, 700, 3000]), case.random.bool());
        let data = spiked(case, dtype, &[2, width], &[f64::NAN, -f64::NAN, 0.0, -0.0, f64::INFINITY])?;
        let count = case.pick(&[1, 3, 16, 17, 100, width]).min(width);
        case.builder.argsort(data, 1, descending, count.into())
    });
}

#[test]
fn gather() {
    check(60, EXACT, &[], |case| {
        let (dtype, shape, count) = (case.pick(&DTYPES), around_axis(case), case.size(1..=40));
        let (data, axis, index_dtype) =
            (case.input(dtype, &shape)?, case.size(0..=2), case.pick(&[DType::I32, DType::I64]));
        let indices = indices(case, index_dtype, &[count], shape[axis])?;
        case.builder.push(Op::Gather { axis }, &[data, indices])
    });
}

#[test]
fn padding_and_flipping() {
    check(60, EXACT, &[], |case| {
        let (dtype, shape) = (case.pick(&DType::ALL), [case.size(3..=40), case.size(2..=90), case.size(1..=2)]);
        let (data, [before, after]) = (case.input(dtype, &shape)?, [(); 2].map(|()| case.size(0..=5)));
        let padding = case.pick(&[Padding::Edge, Padding::Reflect, Padding::Symmetric, Padding::Wrap]);
        let data = if case.one_in(3) { case.builder.flip(data, 1)? } else { data };
        case.builder.pad(data, 1, before + 1, after, padding)
    });
}

#[test]
fn gather_and_scatter_at_points() {
    check(400, SUMS, &[], |case| {
        let (dtype, index_dtype) = (case.pick(&DType::ALL), case.pick(&[DType::I32, DType::I64]));
        let shape: Vec<_> = (0..3).map(|_| case.pick(&[1, 3, 7, 20])).collect();
        let points = [case.size(1..=3), case.size(1..=3), case.pick(&[1, 2, 9, 300])];
        let mut inputs = vec![spiked(case, dtype, &shape, &[f64::NAN])?];
        for &size in &shape[..case.size(1..=3)] {
            let thinned = case.thinned(&points);
            inputs.push(indices(case, index_dtype, &thinned, size)?);
        }
        let gathered = case.builder.push(Op::GatherNd, &inputs)?;
        let combines = [Combine::Replace, Combine::Min, Combine::Max, Combine::Add, Combine::Mul];
        let combine = case.pick(&combines[..if dtype == DType::Bool { 3 } else { 5 }]);
        if case.one_in(3) {
            return Ok(gathered);
        }
        let shape = case.builder.pinned_shape(gathered);
        inputs.push(match combine {
            Combine::Mul if dtype.is_float() => given(case, dtype, &shape, |case| case.pick(&[1.0, -1.0, 1.03125]))?,
            _ => spiked(case, dtype, &shape, &[f64::NAN])?,
        });
        case.builder.push(Op::Scatter(combine), &inputs)
    });
}

#[test]
fn resampling() {
    check(120, SUMS, &[], |case| {
        let shape = [case.pick(&[1, 3, 4, 37, 70]), case.size(1..=30), case.pick(&[1, 1, 1, 3, 16, 75])];
        let (count, taps, step) = (case.size(1..=50), case.size(1..=5), case.pick(&[1_i64, 1, 4, -3]));
        let data = spiked(case, DType::F32, &shape, &[f64::INFINITY])?;
        let starts = indices(case, DType::I64, &[count], shape[1] + 2)?;
        case.zeros = 0.3;
        let weights = case.input(DType::F32, &[count, taps])?;
        case.builder.push(Op::Resample { axis: 1, step: step.into() }, &[data, starts, weights])
    });
}

#[test]
fn sampling_at_points() {
    check(200, SUMS, &[], |case| {
        let filter = case.pick(&[Filter::Nearest, Filter::Linear, Filter::Cubic, Filter::Lanczos]);
        let border =
            case.pick(&[Border::Constant(0.5.into()), Border::Edge, Border::Reflect, Border::Symmetric, Border::Wrap]);
        let axes = case.size(1..=if filter == Filter::Lanczos { 2 } else { 3 });
        let sizes: Vec<_> = (0..axes).map(|_| case.size(1..=6)).collect();
        let (channels, points) = (case.pick(&[1, 3, 20, 70]), [case.size(1..=3), case.pick(&[1, 7, 270])]);
        let images = case.input(DType::F32, &[&[2], &sizes[..], &[channels]].concat())?;
        let mut inputs = vec![images, indices(case, DType::I64, &[points[0], 1], 2)?];
        let dtype = case.pick(&[DType::F32, DType::F64]);
        for _ in 0..axes {
            let thinned = case.thinned(&points);
            inputs.push(given(case, dtype, &thinned, |case| match case.one_in(5) {
                true => case.pick(&[f64::NAN, 1e20, f64::NEG_INFINITY, 2.5, 1.0]),
                false => case.random.f64() * 16.0 - 6.0,
            })?);
        }
        case.builder.push(Op::Sample(Sample { filter, border }), &inputs)
    });
}

#[test]
fn pooling_in_boxes() {
    check(100, SUMS, &[], |case| {
        let bins = [case.size(1..=3), case.size(1..=3)];
        let op = RoiAlign { bins, samples: case.pick(&[None, None, Some(1), Some(3)]), average: case.random.bool() };
        let (shape, boxes) = ([2, case.size(1..=9), case.size(1..=9), case.pick(&[1, 20, 70])], case.size(1..=9));
        let (images, numbers) = (case.input(DType::F32, &shape)?, indices(case, DType::I64, &[boxes], 2)?);
        let grids = given(case, DType::F32, &[boxes, 4], |case| match case.one_in(10) {
            true => case.pick(&[f64::NAN, 1e9, -1e9, 0.0, f64::INFINITY]),
            false => case.random.f64() * 8.0 - 2.0,
        })?;
        case.builder.push(Op::RoiAlign(op), &[images, numbers, grids])
    });
}
