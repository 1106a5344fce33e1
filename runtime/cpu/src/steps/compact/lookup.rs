//! Looks up embeddings in a table that is packed as strips, which a product with the same weights shares.

use megenginelite_graph::schedule::{Buffer, Operand, Step};
use megenginelite_graph::{DType, Expr, Op, Result};

use crate::planner::Planner;
use crate::steps::indexing::Indices;
use crate::steps::{Split, map};
use crate::weights::Compact;

/// `data` if it is quantized, or fits 16 bits and is packed for a product anyway.
pub fn table(planner: &Planner, data: &Operand) -> Option<Compact> {
    let constant = planner.whole_constant(data).filter(|constant| constant.ty().shape() == &data.layout.shape[..])?;
    if let Some(table) = Compact::of_blocks(planner.set, &constant, false) {
        return Some(table);
    }
    let table = constant.exact_half().and_then(|_| Compact::of_floats(planner.set, &constant, false))?;
    let shares = |step: &Step| {
        let right = step.inputs.get(1).filter(|_| matches!(step.op, Op::MatMul(_)));
        let Some(Buffer::Constant(right)) = right.and_then(|right| planner.schedule.buffers.get(right.buffer)) else {
            return false;
        };
        right.ty().count() == constant.ty().count()
            && super::weights(planner, right).is_some_and(|weights| weights.identity() == table.identity())
    };
    planner.schedule.steps.iter().any(|step| shares(step)).then_some(table)
}

pub fn plan(planner: &mut Planner, table: &Compact, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (strips, bytes, size) = (table.strips, table.bytes(), inputs[0].layout.shape[0]);
    let (rows, rows_per_index) = (output.layout.count() / strips.depth, table.matrices * strips.columns / size);
    let floats = if output.dtype == DType::F32 {
        output.clone()
    } else {
        planner.temporary(DType::F32, &output.layout.shape)?
    };
    let stored = planner.store.compact(table)?;
    let (packed, indices, target) = (planner.keep(stored), planner.address(&inputs[1])?, planner.address(&floats)?);
    let wide = inputs[1].dtype == DType::I64;
    Split::push(planner, rows, rows.saturating_mul(8 * strips.depth), 0, move |frame, rows, _| {
        let indices = Indices { first: frame.at(&indices), wide, size };
        for row in rows {
            // SAFETY: each row has an index, the packed table has its size, and this row of the output is this task's.
            let (index, packed, weights) = unsafe {
                let to = frame.at(&target).cast::<f32>().add(row * strips.depth);
                let packed = std::slice::from_raw_parts(frame.at(&packed), bytes);
                (indices.get(row / rows_per_index)?, packed, std::slice::from_raw_parts_mut(to, strips.depth))
            };
            let source = index * rows_per_index + row % rows_per_index;
            let matrix = &packed[source / strips.columns * strips.matrix_bytes()..];
            strips.unpack_column(matrix, source % strips.columns, weights);
        }
        Ok(())
    });
    if output.dtype != DType::F32 {
        map::plan(planner, &Expr::conversion(DType::F32, output.dtype), &[floats], output)?;
    }
    Ok("packed")
}
