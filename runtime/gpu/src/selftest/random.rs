//! Checks whose parameters are drawn from a seed.

use megenginelite_graph::op::{Attention, Pool, PoolMode, ReduceMode, Window};
use megenginelite_graph::{Mode, Op, Scalar, Value};

use super::cases::Maker;
use crate::Result;

const DRAWS: usize = 6;

fn repeat(m: &mut Maker, build: fn(&mut Maker) -> Result<Value>) -> Result<()> {
    (0..DRAWS).try_for_each(|draw| m.output(format!("draw {draw}"), build))
}

/// An input of `shape` that is sometimes a slice of a wider one, and so has a row stride and an offset.
fn view(m: &mut Maker, shape: &[usize]) -> Result<Value> {
    let (last, margin) = (shape.len() - 1, m.pick(&[0, 0, 8, 3]));
    let whole = m.input(&[&shape[..last], &[shape[last] + 2 * margin]].concat())?;
    m.b.narrow(whole, last, margin, shape[last])
}

/// A window, and a size that it fits.
fn sweep(m: &mut Maker) -> (Window, usize) {
    let (size, stride, dilation) = (m.pick(&[1, 1, 2, 3, 3, 5]), m.pick(&[1, 1, 2, 3]), m.pick(&[1, 1, 1, 2]));
    let window = Window { size, stride, dilation, pad_before: m.pick(&[0, 0, 1, 4]), pad_after: m.pick(&[0, 0, 1, 2]) };
    (window, window.extent().saturating_sub(window.pad_before).max(1) + m.pick(&[0, 0, 1, 6, 11]))
}

pub(super) fn conv(m: &mut Maker) -> Result<()> {
    repeat(m, |m| {
        let ((down, height), (across, width)) = (sweep(m), sweep(m));
        let (groups, channels, filters) = (m.pick(&[1, 1, 2, 8]), m.pick(&[1, 3, 8, 20]), m.pick(&[1, 2, 8, 44]));
        let (batch, constant, residual) = (m.pick(&[1, 3]), m.pick(&[true, false]), m.pick(&[true, false]));
        let x = view(m, &[batch, height, width, groups * channels])?;
        let shape = [groups * filters, down.size, across.size, channels];
        let weights = m.weights(&shape, shape[1..].iter().product(), constant)?;
        m.conv(x, weights, [down, across], groups, residual)
    })
}

pub(super) fn matmul(m: &mut Maker) -> Result<()> {
    repeat(m, |m| {
        let [rows, depth, columns] = [(); 3].map(|()| m.pick(&[1, 1, 5, 16, 33, 72, 200]));
        let [left, right] = m.pick(&[[1, 1], [3, 1], [1, 2], [2, 2]]);
        let [constant, transposed, residual] = [(); 3].map(|()| m.pick(&[true, false]));
        let a = view(m, &[left, rows, depth])?;
        let b =
            m.weights(&if transposed { [right, columns, depth] } else { [right, depth, columns] }, depth, constant)?;
        let b = if transposed { m.b.transpose_matrix(b)? } else { b };
        m.matmul(a, b, residual)
    })
}

pub(super) fn pool(m: &mut Maker) -> Result<()> {
    repeat(m, |m| {
        let ((down, height), (across, width), channels) = (sweep(m), sweep(m), m.pick(&[1, 3, 16]));
        let mode = m.pick(&[PoolMode::Max, PoolMode::Average, PoolMode::AverageWithPadding]);
        let x = view(m, &[2, height, width, channels])?;
        let output = [down.output(height)?, across.output(width)?];
        m.b.push(Op::Pool(Pool { window: [down, across], output, mode }).sized(), &[x])
    })
}

pub(super) fn attention(m: &mut Maker) -> Result<()> {
    repeat(m, |m| {
        let [queries, keys] = [(); 2].map(|()| m.pick(&[1, 7, 64, 65, 131]));
        let (depth, [heads, key_heads]) = (m.pick(&[1, 24, 32, 64, 80, 160]), m.pick(&[[1, 1], [4, 2], [3, 1]]));
        let mut inputs = vec![view(m, &[2, queries, heads, depth])?];
        inputs.extend([m.input(&[2, keys, key_heads, depth])?, view(m, &[2, keys, key_heads, depth])?]);
        if let Some(shape) = m.pick(&[None, Some([2, 1, 1, keys]), Some([1, heads, queries, keys])]) {
            inputs.push(m.input(&shape)?);
        }
        let causal = m.pick(&[None, Some(0), Some(keys as i64 - queries as i64)]);
        m.b.push(
            Op::Attention(Attention {
                scale: Scalar::Float((depth as f64).powf(-0.5)),
                causal,
                unseen: megenginelite_graph::op::Unseen::Zero,
            })
            .sized(),
            &inputs,
        )
    })
}

/// A transposed, broadcast and reduced expression.
pub(super) fn reduce(m: &mut Maker) -> Result<()> {
    repeat(m, |m| {
        let shape = [(); 4].map(|()| m.pick(&[1, 1, 3, 8, 12]));
        let (x, partial) = (view(m, &shape)?, shape.map(|size| m.pick(&[1, size])));
        let y = m.input(&partial)?;
        let order = m.pick(&[[0, 1, 2, 3], [0, 2, 3, 1], [3, 1, 0, 2]]);
        let (x, y) = (m.b.transpose(x, &order)?, m.b.transpose(y, &order)?);
        let chosen = m.b.map(Mode::Max, &[x, y])?;
        let (mode, axis) = (m.pick(&[ReduceMode::Mean, ReduceMode::Min, ReduceMode::ArgMax]), m.pick(&[0, 1, 2, 3]));
        m.b.push(Op::Reduce { mode, axis }, &[chosen])
    })
}
