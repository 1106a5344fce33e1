//! What every operator computes, in plain scalar code. Folds constants, and is what kernels are tested against.
//!
//! Floats are computed in f64 and rounded once; integers in i128 and wrapped.

mod axis;
mod graph;
mod layout;
mod map;
mod modes;
mod number;
mod products;
mod rows;
mod sampling;

pub use graph::{run, run_graph};
pub use modes::{apply_float, apply_integer};

use self::number::with_number;
use crate::op::Op;
use crate::{AlignedBytes, Result, Tensor, bail};

/// One operator on host tensors.
pub fn evaluate(op: &Op, inputs: &[Tensor]) -> Result<Tensor> {
    let ty = op.infer(&inputs.iter().map(Tensor::ty).collect::<Vec<_>>())?;
    if ty.count() == 0 {
        return Tensor::new(ty, AlignedBytes::default());
    }
    match op {
        Op::Input(_) | Op::Table(_) | Op::Scan(_) | Op::ScanOutput(_) => bail!(Internal, "{op} needs its graph"),
        Op::Constant(constant) => constant.tensor(),
        Op::Map(expr) => map::map(expr, inputs, ty),
        Op::Conv(conv) => with_number!(inputs[0].dtype(), N => products::conv::<N>(conv, inputs, ty)),
        Op::MatMul(matmul) => with_number!(inputs[0].dtype(), N => products::matmul::<N>(matmul, inputs, ty)),
        Op::Pool(pool) => with_number!(ty.dtype(), N => products::pool::<N>(pool, &inputs[0], ty)),
        &Op::Reduce { mode, axis } => {
            with_number!(inputs[0].dtype(), N => axis::reduce::<N>(mode, axis, &inputs[0], ty))
        }
        &Op::Cumulative { product, axis } => {
            with_number!(ty.dtype(), N => axis::cumulative::<N>(product, axis, &inputs[0]))
        }
        &Op::Argsort { descending, .. } => {
            with_number!(inputs[0].dtype(), N => axis::argsort::<N>(descending, &inputs[0], ty))
        }
        &Op::Softmax { log } => rows::softmax(log, &inputs[0]),
        Op::Norm(norm) => rows::norm(norm, inputs),
        Op::Attention(attention) => rows::attention(attention, inputs, ty),
        &Op::Gather { axis } => layout::gather(axis, &inputs[0], &inputs[1], ty),
        Op::GatherNd => layout::gather_nd(&inputs[0], &inputs[1..], ty),
        &Op::Resample { axis, step } => with_number!(ty.dtype(), N => sampling::resample::<N>(axis, step, inputs, ty)),
        Op::Sample(sample) => with_number!(ty.dtype(), N => sampling::sample::<N>(sample, inputs, ty)),
        Op::RoiAlign(align) => sampling::roi_align(align, inputs, ty),
        &Op::Scatter(combine) => with_number!(ty.dtype(), N => axis::scatter::<N>(combine, inputs)),
        Op::Reshape(shape) => inputs[0].reshape(shape),
        Op::Transpose(_) | Op::Slice(_) | Op::Broadcast(_) => layout::view(op, &inputs[0], ty),
        &Op::Concat { axis } => layout::concat(axis, inputs, ty),
    }
}
