//! Batched matrix products.

use megenginelite_graph::op::MatMul;
use megenginelite_graph::schedule::{Layout, Operand};
use megenginelite_graph::{Constant, DType, Op, Result, shape};

use super::compact::{self, NARROW_WEIGHTS};
use super::product::{LeftRows, Operands, Product};
use super::{left, right};
use crate::kernels::dots::Words;
use crate::packing::Packing;
use crate::planner::Planner;

/// `operand` with its broadcast batch axes back at size 1.
fn distinct(operand: &Operand) -> Operand {
    let Layout { mut shape, strides, offset } = operand.layout.clone();
    (0..shape.len() - 2).filter(|&axis| strides[axis] == 0).for_each(|axis| shape[axis] = 1);
    Operand { layout: Layout::new(shape, strides, offset), ..*operand }
}

pub fn plan(planner: &mut Planner, op: &MatMul, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (a, b) = (distinct(&inputs[0]), distinct(&inputs[1]));
    if let Some(stack) = planner.stack_behind(&b) {
        return compact::product::plan(planner, op, (stack, true), inputs, output);
    }
    let rank = a.layout.shape.len() - 2;
    let is_as_stored =
        |right: &Constant| b.layout.is_contiguous() && right.ty().shape().ends_with(&b.layout.shape[rank..]);
    let constant = planner.whole_constant(&b).filter(|right| b.dtype == DType::F32 && is_as_stored(right));
    if let Some(weights) = constant.and_then(|right| compact::weights(planner, &right)) {
        return compact::product::plan(planner, op, (&weights, false), inputs, output);
    }
    let (mut batch, rows) = (output.layout.shape[..rank].to_vec(), a.layout.shape[rank]);
    let (b_batch, depth, columns) = (&b.layout.shape[..rank], b.layout.shape[rank], b.layout.shape[rank + 1]);

    let gemm = planner.gemm_for(&b, depth)?;
    let (a, shift) = left::in_words(planner, &a, gemm.words, None)?;
    let narrow = gemm.words == Words::I16 && depth * columns >= NARROW_WEIGHTS && planner.constant(&b).is_some();
    let packing = Packing { shift, narrow, ..Packing::new(gemm, columns, 1, depth) };
    let arrangement = [
        Op::Transpose((0..rank).chain([rank + 1, rank]).collect()),
        Op::Reshape([b_batch, &[columns, 1, 1, depth]].concat()),
    ];
    let weights = right::pack(planner, &b, &arrangement, packing, false)?;

    let mut weights_batch = shape::broadcast_strides(b_batch, &shape::strides(b_batch), &batch);
    let in_words: Vec<_> = a.layout.strides.iter().map(|stride| stride / gemm.words.elements()).collect();
    let mut a_batch = shape::broadcast_strides(&a.layout.shape[..rank], &in_words, &batch);
    let (kept, [rows, stride]) = shape::fold_batches(&batch, &a_batch, &weights_batch, [rows, in_words[rank]]);
    for axes in [&mut batch, &mut weights_batch, &mut a_batch] {
        axes.truncate(kept);
    }
    let (left, source) = (planner.address(&a)?, LeftRows::Matrices { stride, batch: a_batch });
    let operands = Operands { left, source, batch, rows, groups: 1, weights, weights_batch };
    let product = Product::new(planner, gemm, operands, &op.epilogue, &inputs[2..], output)?;
    planner.push(product);
    Ok(gemm.name)
}
