//! Gets the right operand of a product packed: once if it is a constant, and else by a kernel in each run.

use megenginelite_graph::schedule::{Layout, Operand};
use megenginelite_graph::{DType, Op, Result, error};

use crate::frame::{Address, Frame};
use crate::packing::{Packing, Unpacked};
use crate::planner::Planner;
use crate::simd::InstructionSet;
use crate::tasks::{Kernel, part};
use crate::weights::Weights;

/// `arrangement` gives `operand` the shape `[.., columns, filter height, filter width, depth]`, and keeps the order
/// of the leading axes. Only a constant can be packed for `winograd`.
pub fn pack(
    planner: &mut Planner,
    operand: &Operand,
    arrangement: &[Op],
    packing: Packing,
    winograd: bool,
) -> Result<Weights> {
    if let Some(constant) = planner.whole_constant(operand).filter(|_| operand.layout.is_contiguous()) {
        let stored = if constant.ty().shape() == &operand.layout.shape[..] {
            planner.store.packed(&constant, arrangement, packing, winograd)?
        } else {
            let arrangement = [&[Op::Reshape(operand.layout.shape.to_vec())], arrangement].concat();
            planner.store.packed(&constant, &arrangement, packing, winograd)?
        };
        return Ok(Weights { address: planner.keep(stored.clone()), packing, stored: Some(stored) });
    }
    let layout = arrangement.iter().try_fold(operand.layout.clone(), |layout, op| layout.after(op));
    let layout = layout.ok_or_else(|| error!(Internal, "weights do not have their shape"))?;
    let matrices = layout.shape[..layout.shape.len() - 4].iter().product();
    megenginelite_graph::ensure!(!winograd, Internal, "weights that change cannot be transformed");
    let packed = planner.temporary(DType::F32, &[matrices, packing.matrix_words()])?;
    let (source, target) = (planner.address(operand)?, planner.address(&packed)?);
    let tasks = planner.tasks(layout.count() / 2);
    planner.push(Pack { set: planner.set, source, dtype: operand.dtype, layout, matrices, packing, target, tasks });
    Ok(Weights { address: target, packing, stored: None })
}

struct Pack {
    set: InstructionSet,
    source: Address,
    dtype: DType,
    layout: Layout,
    matrices: usize,
    packing: Packing,
    target: Address,
    tasks: usize,
}

impl Kernel for Pack {
    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, frame: &Frame, task: usize, _: *mut u8) -> Result<()> {
        let (packing, panels) = (&self.packing, self.packing.panels());
        let source = Unpacked { first: frame.at(&self.source), dtype: self.dtype, layout: &self.layout };
        for panel in part(self.matrices * panels, self.tasks, task) {
            let (matrix, column) = (panel / panels, panel % panels * packing.width);
            let start = frame.at(&self.target).cast::<f32>().wrapping_add(matrix * packing.matrix_words());
            let [panel, corrections] =
                [packing.panel(column).0, packing.corrections() + column].map(|at| start.wrapping_add(at));
            // SAFETY: the temporary has the packing's size, and this panel is this task's.
            unsafe { packing.pack(self.set, source, [matrix, column], panel, corrections) };
        }
        Ok(())
    }
}
