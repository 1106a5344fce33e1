//! Operators along one axis, for every dtype.

use std::cmp::Ordering;

use super::layout::flat_positions;
use super::number::{Number, narrow, read, widen, zeros};
use crate::op::{Combine, ReduceMode};
use crate::{Mode, Result, Tensor, TensorType, shape};

pub(super) fn reduce<N: Number>(mode: ReduceMode, axis: usize, data: &Tensor, ty: TensorType) -> Result<Tensor> {
    let [_, size, inner] = shape::around(data.shape(), axis);
    let dtype = data.dtype();
    let (least, greatest) = dtype.range();
    let (mut line, mut results) = (zeros::<N>(size)?, zeros::<N>(ty.count())?);
    for (index, result) in results.iter_mut().enumerate() {
        if size > 0 {
            read(data, index / inner * size * inner + index % inner, inner, &mut line);
        }
        let fold = |mode, start| line.iter().fold(start, |total, &value| N::apply(mode, dtype, total, value));
        let first = |beats: fn(&N, &N) -> bool| {
            let better =
                |at: usize, best: usize| !line[best].is_nan() && (line[at].is_nan() || beats(&line[at], &line[best]));
            N::count((1..size).fold(0, |best, at| if better(at, best) { at } else { best }))
        };
        let sum = || line.iter().fold(N::default(), |total, &value| total.plus(value));
        *result = match mode {
            ReduceMode::Sum | ReduceMode::SumOfBytes => sum(),
            ReduceMode::Mean => N::apply(Mode::Div, dtype, sum(), N::count(size)),
            ReduceMode::Product => fold(Mode::Mul, N::count(1)),
            ReduceMode::Max => fold(Mode::Max, N::from_scalar(least)),
            ReduceMode::Min => fold(Mode::Min, N::from_scalar(greatest)),
            ReduceMode::ArgMax => first(N::gt),
            ReduceMode::ArgMin => first(N::lt),
        };
    }
    narrow(&results, ty)
}

pub(super) fn cumulative<N: Number>(product: bool, axis: usize, data: &Tensor) -> Result<Tensor> {
    let [_, size, inner] = shape::around(data.shape(), axis);
    let mut values = widen::<N>(data)?;
    for block in values.chunks_mut(size * inner) {
        for at in inner..block.len() {
            block[at] = if product { block[at].times(block[at - inner]) } else { block[at].plus(block[at - inner]) };
        }
    }
    narrow(&values, data.ty().clone())
}

pub(super) fn argsort<N: Number>(descending: bool, data: &Tensor, ty: TensorType) -> Result<Tensor> {
    let width = data.shape()[data.shape().len() - 1];
    let values = widen::<N>(data)?;
    let compare = |a: N, b: N| -> Ordering { a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan())) };
    let (count, mut order) = (ty.shape()[ty.rank() - 1], zeros::<i64>(width)?);
    Tensor::build(ty, |output: &mut [i64]| {
        for (firsts, row) in output.chunks_mut(count).zip(values.chunks(width)) {
            order.iter_mut().zip(0..).for_each(|(slot, position)| *slot = position);
            order.sort_by(|&a, &b| {
                let ordering = compare(row[a as usize], row[b as usize]);
                if descending { ordering.reverse() } else { ordering }
            });
            firsts.copy_from_slice(&order[..count]);
        }
        Ok(())
    })
}

pub(super) fn scatter<N: Number>(combine: Combine, inputs: &[Tensor]) -> Result<Tensor> {
    let (data, indices) = (&inputs[0], &inputs[1..inputs.len() - 1]);
    let inner = data.shape()[indices.len()..].iter().product();
    let (mut values, updates) = (widen::<N>(data)?, widen::<N>(&inputs[inputs.len() - 1])?);
    for (position, row) in flat_positions(indices, data.shape())?.into_iter().zip(updates.chunks(inner)) {
        for (value, &update) in values[position * inner..].iter_mut().zip(row) {
            *value = match combine {
                Combine::Replace => update,
                Combine::Add => value.plus(update),
                Combine::Mul => value.times(update),
                Combine::Min => N::apply(Mode::Min, data.dtype(), *value, update),
                Combine::Max => N::apply(Mode::Max, data.dtype(), *value, update),
            };
        }
    }
    narrow(&values, data.ty().clone())
}
