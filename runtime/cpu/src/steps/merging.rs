//! Turns a convolution with too few filters to fill a vector into an equal one that fills it.

use megenginelite_graph::op::{Conv, Window};
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Expr, Result, Tensor, TensorType};

use crate::planner::Planner;

/// Takes neighbouring groups as one, with zero weights between them. That costs no more multiplications of vectors,
/// and makes the runs longer.
pub fn groups(planner: &mut Planner, op: &Conv, weights: &Operand) -> Result<Option<(Conv, Operand)>> {
    let shape = &weights.layout.shape;
    let filters = shape[0] / op.groups;
    let merged = (2..=planner.set.lanes() / filters).rev().find(|&count| op.groups.is_multiple_of(count));
    let constant = planner.whole_constant(weights);
    let Some((merged, constant)) = merged.zip(constant) else { return Ok(None) };
    let (source, run) = (constant.tensor()?, shape[3] * weights.dtype.size());
    let wider = TensorType::new(weights.dtype, [shape[0], shape[1], shape[2], merged * shape[3]])?;
    let tensor = Tensor::build(wider, |bytes: &mut [u8]| {
        for (index, (to, from)) in bytes.chunks_mut(merged * run).zip(source.bytes().chunks(run)).enumerate() {
            let group = index / (shape[1] * shape[2]) / filters;
            to[group % merged * run..][..run].copy_from_slice(from);
        }
        Ok(())
    })?;
    Ok(Some((Conv { groups: op.groups / merged, ..op.clone() }, planner.constant_operand(tensor))))
}

/// Takes neighbouring pixels of an output `width` wide as the channels of one, under a window that covers them all.
/// The result has no epilogue, and its stride across is the number of pixels.
pub fn pixels(planner: &mut Planner, op: &Conv, weights: &Operand, width: usize) -> Result<Option<(Conv, Operand)>> {
    let (shape, [down, across]) = (&weights.layout.shape, op.window);
    let merged = (planner.set.lanes() / shape[0]).clamp(1, 8);
    let size = across.size + merged - 1;
    let saves_half = 2 * size <= merged * across.size;
    let fits = op.groups == 1 && (across.stride, across.dilation) == (1, 1) && weights.dtype == DType::F32;
    let constant = planner.whole_constant(weights).filter(|_| saves_half && fits && width >= 4 * merged);
    let Some(constant) = constant else { return Ok(None) };
    let (source, depth) = (constant.tensor()?, shape[3]);
    let rows = source.as_slice::<f32>()?.chunks(across.size * depth);
    let tensor = Tensor::build(
        TensorType::new(DType::F32, [merged * shape[0], down.size, size, depth])?,
        |wide: &mut [f32]| {
            for (index, (to, from)) in wide.chunks_mut(size * depth).zip(rows.cycle()).enumerate() {
                let pixel = index / (shape[0] * down.size);
                to[pixel * depth..][..from.len()].copy_from_slice(from);
            }
            Ok(())
        },
    )?;
    let pad_after = across.pad_after + width.next_multiple_of(merged) - width;
    let window = [down, Window { size, stride: merged, pad_after, ..across }];
    Ok(Some((Conv { window, groups: 1, epilogue: Expr::identity(DType::F32) }, planner.constant_operand(tensor))))
}
