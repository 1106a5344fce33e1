//! Matrix products and sliding windows.

use super::map::map;
use super::number::{Number, narrow, widen, zeros};
use crate::op::{Conv, MatMul, Pool, PoolMode, Window};
use crate::{Expr, Mode, Result, Tensor, TensorType, shape};

fn finish<N: Number>(sums: &[N], epilogue: &Expr, inputs: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let sums = narrow(sums, ty.with_dtype(inputs[0].dtype().accumulator()))?;
    map(epilogue, &[&[sums], &inputs[2..]].concat(), ty)
}

/// For output pixel number `pixel`, each tap that falls on data: its number and the input pixel's.
fn taps(window: [Window; 2], input: &[usize], output: &[usize], pixel: usize) -> impl Iterator<Item = (usize, usize)> {
    let (image, y, x) = (pixel / (output[1] * output[2]), pixel / output[2] % output[1], pixel % output[2]);
    let (height, width) = (input[1], input[2]);
    let on_data =
        |window: Window, at, size| (0..window.size).filter_map(move |tap| Some((tap, window.source(at, tap, size)?)));
    on_data(window[0], y, height).flat_map(move |(down, row)| {
        on_data(window[1], x, width)
            .map(move |(across, column)| (down * window[1].size + across, (image * height + row) * width + column))
    })
}

pub(super) fn conv<N: Number>(op: &Conv, inputs: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let (data, weights) = (widen::<N>(&inputs[0])?, widen::<N>(&inputs[1])?);
    let (channels, filters, depth) = (inputs[0].shape()[3], ty.shape()[3], inputs[1].shape()[3]);
    let filter_len = weights.len() / filters;
    let mut sums = zeros::<N>(ty.count())?;
    for (pixel, sums) in sums.chunks_mut(filters).enumerate() {
        for (tap, source) in taps(op.window, inputs[0].shape(), ty.shape(), pixel) {
            for (filter, sum) in sums.iter_mut().enumerate() {
                let group = filter / (filters / op.groups);
                let values = &data[source * channels + group * depth..][..depth];
                let pairs = values.iter().zip(&weights[filter * filter_len + tap * depth..]);
                *sum = pairs.fold(*sum, |sum, (&value, &weight)| sum.plus(value.times(weight)));
            }
        }
    }
    finish(&sums, &op.epilogue, inputs, ty)
}

pub(super) fn matmul<N: Number>(op: &MatMul, inputs: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let (a, b) = (widen::<N>(&inputs[0])?, widen::<N>(&inputs[1])?);
    let batch_rank = ty.rank() - 2;
    let (batch, m, n) = (&ty.shape()[..batch_rank], ty.shape()[batch_rank], ty.shape()[batch_rank + 1]);
    let k = inputs[1].shape()[batch_rank];
    let [a_strides, b_strides] = [0, 1].map(|side| {
        let sizes = inputs[side].shape();
        shape::broadcast_strides(&sizes[..batch_rank], &shape::strides(sizes), batch)
    });
    let mut sums = zeros::<N>(ty.count())?;
    for (row, sums) in sums.chunks_mut(n).enumerate() {
        let a = &a[shape::offset_of(row / m, batch, &a_strides) + row % m * k..][..k];
        for (&left, b) in a.iter().zip(b[shape::offset_of(row / m, batch, &b_strides)..].chunks(n)) {
            sums.iter_mut().zip(b).for_each(|(sum, &right)| *sum = sum.plus(left.times(right)));
        }
    }
    finish(&sums, &op.epilogue, inputs, ty)
}

pub(super) fn pool<N: Number>(op: &Pool, data: &Tensor, ty: TensorType) -> Result<Tensor> {
    let (values, channels, dtype) = (widen::<N>(data)?, ty.shape()[3], ty.dtype());
    let (fold, start) = match op.mode {
        PoolMode::Max => (Mode::Max, N::from_scalar(dtype.range().0)),
        PoolMode::Average | PoolMode::AverageWithPadding => (Mode::Add, N::default()),
    };
    let taps_within_padding = |axis: usize, at: usize| {
        let window = op.window[axis];
        let padded = data.shape()[axis + 1] + window.pad_before + window.pad_after;
        (padded - at * window.stride).div_ceil(window.dilation).min(window.size)
    };
    let mut results = zeros::<N>(ty.count())?;
    for (pixel, results) in results.chunks_mut(channels).enumerate() {
        results.fill(start);
        let mut count = 0;
        for (_, source) in taps(op.window, data.shape(), ty.shape(), pixel) {
            count += 1;
            for (result, &value) in results.iter_mut().zip(&values[source * channels..]) {
                *result = N::apply(fold, dtype, *result, value);
            }
        }
        if op.mode == PoolMode::AverageWithPadding {
            count = taps_within_padding(0, pixel / op.output[1] % op.output[0])
                * taps_within_padding(1, pixel % op.output[1]);
        }
        if op.mode != PoolMode::Max {
            results.iter_mut().for_each(|result| *result = N::apply(Mode::Div, dtype, *result, N::count(count.max(1))));
        }
    }
    narrow(&results, ty)
}
