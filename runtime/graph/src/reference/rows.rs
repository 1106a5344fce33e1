//! Float operators along the last axis.

use super::number::{narrow, widen, zeros};
use crate::op::{Attention, Norm};
use crate::{Result, Tensor, TensorType, shape};

fn width(data: &Tensor) -> usize {
    data.shape()[data.shape().len() - 1]
}

fn softmax_row(row: &mut [f64], log: bool) {
    let greatest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = row.iter().map(|value| (value - greatest).exp()).sum();
    for value in row {
        *value = if log { *value - greatest - total.ln() } else { (*value - greatest).exp() / total };
    }
}

pub(super) fn softmax(log: bool, data: &Tensor) -> Result<Tensor> {
    let mut values = widen::<f64>(data)?;
    values.chunks_mut(width(data)).for_each(|row| softmax_row(row, log));
    narrow(&values, data.ty().clone())
}

pub(super) fn norm(op: &Norm, inputs: &[Tensor]) -> Result<Tensor> {
    let (mut values, scale, bias) = (widen::<f64>(&inputs[0])?, widen::<f64>(&inputs[1])?, widen::<f64>(&inputs[2])?);
    if let Some(residual) = inputs.get(3) {
        values.iter_mut().zip(widen::<f64>(residual)?).for_each(|(value, residual)| *value += residual);
    }
    let count = scale.len() as f64;
    for row in values.chunks_mut(scale.len()) {
        let mean = if op.centre { row.iter().sum::<f64>() / count } else { 0.0 };
        let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
        let deviation = (variance + op.epsilon.to_f64()).sqrt();
        for ((value, scale), bias) in row.iter_mut().zip(&scale).zip(&bias) {
            *value = (*value - mean) / deviation * scale + bias;
        }
    }
    narrow(&values, inputs[0].ty().clone())
}

pub(super) fn attention(op: &Attention, inputs: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let (q, k, v) = (widen::<f64>(&inputs[0])?, widen::<f64>(&inputs[1])?, widen::<f64>(&inputs[2])?);
    let (queries, heads, keys, kv_heads) = (ty.shape()[1], ty.shape()[2], inputs[1].shape()[1], inputs[1].shape()[2]);
    let (depth, width) = (width(&inputs[0]), width(&inputs[2]));
    let mask = inputs.get(3).map(|mask| {
        let scores = [ty.shape()[0], heads, queries, keys];
        (mask, shape::broadcast_strides(mask.shape(), &shape::strides(mask.shape()), &scores))
    });
    let (mut results, mut scores) = (zeros::<f64>(ty.count())?, zeros::<f64>(keys)?);
    for (row, results) in results.chunks_mut(width).enumerate() {
        let (batch, query, head) = (row / (queries * heads), row / heads % queries, row % heads);
        let key_row = |key: usize| (batch * keys + key) * kv_heads + head / (heads / kv_heads);
        let visible = op.causal.map_or(keys, |offset| (query as i64 + offset + 1).clamp(0, keys as i64) as usize);
        let scores = &mut scores[..visible];
        for (key, score) in scores.iter_mut().enumerate() {
            let products = q[row * depth..][..depth].iter().zip(&k[key_row(key) * depth..]).map(|(q, k)| q * k);
            *score = products.sum::<f64>() * op.scale.to_f64();
            if let Some((mask, strides)) = &mask {
                *score +=
                    mask.get([batch, head, query, key].iter().zip(strides).map(|(at, by)| at * by).sum()).to_f64();
            }
        }
        if op.unseen == crate::op::Unseen::Zero && scores.iter().all(|&score| score == f64::NEG_INFINITY) {
            continue;
        }
        softmax_row(scores, false);
        for (key, weight) in scores.iter().enumerate() {
            results.iter_mut().zip(&v[key_row(key) * width..]).for_each(|(result, value)| *result += weight * value);
        }
    }
    narrow(&results, ty)
}
