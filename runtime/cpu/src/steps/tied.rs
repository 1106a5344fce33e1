//! Looks up embeddings in the packed weights of the product that shares them, as a language model's last one does,
//! so that the largest matrix of the model is held once.

use megenginelite_graph::schedule::{Buffer, Operand, Step};
use megenginelite_graph::{DType, Op, Result};

use super::indexing::Indices;
use super::{Split, right};
use crate::kernels::dots::Words;
use crate::packing::Packing;
use crate::planner::Planner;
use crate::weights;

/// A smaller table is worth a copy with whole rows.
const LARGE: usize = 1 << 20;

/// Whether some product of the schedule has the transpose of `table` as its weights, and keeps them exact.
pub fn is_tied(planner: &Planner, table: &Operand) -> bool {
    let exact = table.dtype == DType::F32 && planner.gemm(DType::F32).words == Words::F32;
    let large = table.layout.shape.len() == 2 && table.layout.count() * 4 >= LARGE;
    let constant =
        planner.whole_constant(table).filter(|it| exact && large && it.ty().shape() == &table.layout.shape[..]);
    let Some(table) = constant else { return false };
    let shares = |step: &Step| {
        matches!(step.op, Op::MatMul(_))
            && matches!(
                step.inputs.get(1).and_then(|right| planner.schedule.buffers.get(right.buffer)),
                Some(Buffer::Constant(right)) if weights::are_transposes(&table, right)
            )
    };
    planner.schedule.steps.iter().any(|step| shares(step))
}

pub fn gather(planner: &mut Planner, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let [size, depth] = [0, 1].map(|axis| inputs[0].layout.shape[axis]);
    let packing = Packing::new(planner.gemm(DType::F32), size, 1, depth);
    let packed = right::pack(planner, &inputs[0], &[Op::Reshape(vec![size, 1, 1, depth])], packing, false)?.address;
    let (count, wide) = (inputs[1].layout.count(), inputs[1].dtype == DType::I64);
    let (indices, output) = (planner.address(&inputs[1])?, planner.address(output)?);
    Split::push(planner, count, count.saturating_mul(8 * depth), 0, move |frame, rows, _| {
        let indices = Indices { first: frame.at(&indices), wide, size };
        for row in rows {
            // SAFETY: the index is checked, so its column is in a panel; this row of the output is this task's.
            unsafe {
                let column = indices.get(row)?;
                let (offset, stride) = packing.panel(column - column % packing.width);
                let from = frame.at(&packed).cast::<f32>().add(offset + column % packing.width);
                let to = frame.at(&output).cast::<f32>().add(row * depth);
                (0..depth).for_each(|at| *to.add(at) = *from.add(at * stride));
            }
        }
        Ok(())
    });
    Ok("packed")
}
