//! Runs the reference for dtypes that have no kernel, such as a convolution of `f64`. It allocates, and is slow.

use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{Expr, Op, Result, Tensor, TensorType, reference};

use super::{Split, map};
use crate::planner::Planner;

pub fn plan(planner: &mut Planner, op: &Op, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let mut sources = Vec::new();
    for input in inputs {
        let dense = map::converted(planner, &Expr::identity(input.dtype), input)?;
        sources.push((planner.address(&dense)?, TensorType::new(input.dtype, &input.layout.shape[..])?));
    }
    let result = planner.temporary(output.dtype, &output.layout.shape)?;
    let (op, target) = (op.clone(), planner.address(&result)?);
    Split::push(planner, 1, 0, 0, move |frame, _, _| {
        let tensors = sources.iter().map(|(address, ty)| {
            // SAFETY: the temporary has this type.
            Tensor::from_bytes(ty.clone(), unsafe { std::slice::from_raw_parts(frame.at(address), ty.bytes()) })
        });
        let result = reference::evaluate(&op, &tensors.collect::<Result<Vec<_>>>()?)?;
        // SAFETY: the temporary has the type that the operator gives for these inputs.
        unsafe { result.bytes().as_ptr().copy_to_nonoverlapping(frame.at(&target), result.bytes().len()) };
        Ok(())
    });
    map::plan(planner, &Expr::identity(output.dtype), &[result], output)?;
    Ok("reference")
}
