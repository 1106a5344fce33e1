//! Between a state as the model declares it and as it lies on the device, with a cache's positions outermost.

use megenginelite_graph::{DType, Expr, Op, Result, Tensor, reference, shape};

use super::Declared;

/// The result keeps the shape, and has the stored order and dtype.
pub(super) fn to_stored(state: &Declared, tensor: &Tensor) -> Result<Tensor> {
    let [outer, length, _] = around(state, tensor);
    swap_axes(&cast(tensor, state.stored)?, [outer, length])
}

pub(super) fn from_stored(state: &Declared, stored: &Tensor) -> Result<Tensor> {
    let [outer, length, _] = around(state, stored);
    cast(&swap_axes(stored, [length, outer])?, state.dtype)
}

fn around(state: &Declared, tensor: &Tensor) -> [usize; 3] {
    if state.outer_axis() == 0 { [1; 3] } else { shape::around(tensor.shape(), state.outer_axis()) }
}

fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    reference::evaluate(&Op::Map(Expr::conversion(tensor.dtype(), dtype)), std::slice::from_ref(tensor))
}

/// Transposes the bytes of `tensor`, taken as a matrix of equal runs.
fn swap_axes(tensor: &Tensor, [rows, columns]: [usize; 2]) -> Result<Tensor> {
    if rows == 1 || columns == 1 || tensor.count() == 0 {
        return Ok(tensor.clone());
    }
    let run = tensor.bytes().len() / (rows * columns);
    Tensor::build(tensor.ty().clone(), |bytes: &mut [u8]| {
        for (position, target) in bytes.chunks_exact_mut(run).enumerate() {
            target.copy_from_slice(&tensor.bytes()[(position % rows * columns + position / rows) * run..][..run]);
        }
        Ok(())
    })
}
