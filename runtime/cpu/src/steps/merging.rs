//! Turns a convolution with too few filters to fill a vector into an equal one that fills it.

use megenginelite_graph::op::{Conv, Window};
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Expr, Result, TensorType};

use crate::planner::Planner;

/// Takes neighbouring groups as one, with zero weights between them. That costs no more multiplications of vectors,
/// and makes the runs longer.
pub fn groups(planner: &mut Planner, op: &Conv, weights: &Operand) -> Result<Option<(Conv, Operand)>> {
    let shape = &weights.layout.shape;
    let filters = shape[0] / op.groups;
    let merged = (2..=planner.set.lanes() / filters).rev().find(|&count| op.groups.is_multiple_of(count));
    let constant = planner.whole_constant(weights);
    let Some((merged, constant)) = merged.zip(constant) else { return Ok(None) };
    let (taps, run) = (shape[1] * shape[2], shape[3] * weights.dtype.size());
    let wider = TensorType::new(weights.dtype, [shape[0], shape[1], shape[2], merged * shape[3]])?;
    let constant = planner.store.derived(&constant, ("groups", filters), wider, move |source, bytes| {
        for (index, (to, from)) in bytes.chunks_mut(merged * run).zip(source.chunks(run)).enumerate() {
            let group = index / taps / filters;
            to[group % merged * run..][..run].copy_from_slice(from);
        }
    });
    Ok(Some((Conv { groups: op.groups / merged, ..op.clone() }, planner.constant_operand(constant))))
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
    let (pixel_bytes, filter_rows) = (4 * shape[3], shape[0] * down.size);
    let wider = TensorType::new(DType::F32, [merged * shape[0], down.size, size, shape[3]])?;
    let constant = planner.store.derived(&constant, ("pixels", merged), wider, move |source, bytes| {
        let rows = source.chunks(across.size * pixel_bytes).cycle();
        for (index, (to, from)) in bytes.chunks_mut(size * pixel_bytes).zip(rows).enumerate() {
            to[index / filter_rows * pixel_bytes..][..from.len()].copy_from_slice(from);
        }
    });
    let pad_after = across.pad_after + width.next_multiple_of(merged) - width;
    let window = [down, Window { size, stride: merged, pad_after, ..across }];
    Ok(Some((
        Conv { window, groups: 1, epilogue: Expr::identity(DType::F32), ..*op },
        planner.constant_operand(constant),
    )))
}
