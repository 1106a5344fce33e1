//! Operators that make a tensor from positions.

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Result, ensure};

use super::common::{known_shape, known_sizes, to_size};
use crate::lower::formula::formula;
use crate::lower::matrix::diagonal_mask;
use crate::lower::sample::positions;
use crate::mge::dtype;
use crate::mge::node::Node;
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("Alloc", 51, (1, 1), alloc),
    op("Linspace", 29, (3, 3), linspace),
    op("Eye", 31, (1, 1), eye),
    op("Diag", 91, (1, 1), diag),
];

/// MegEngine leaves the contents undefined; here they are zeros.
fn alloc(node: &mut Node) -> Result<Action> {
    let dtype = dtype::plain(node.next(8)?)?;
    Ok(Action::lower(move |builder, inputs| {
        let shape = known_shape(builder, inputs.get(0)?)?;
        builder.full(0, dtype, &shape)
    }))
}

fn linspace(node: &mut Node) -> Result<Action> {
    let has_endpoint = node.next(true)?;
    Ok(Action::lower(move |builder, inputs| {
        let [start, stop, count] = inputs.first()?;
        let count = to_size(builder.known_size(count)?)?;
        let steps = builder.size_scalar(count.saturating_sub(usize::from(has_endpoint)).max(1), DType::F64)?;
        let inputs = [
            builder.reshape_to_scalar(start)?,
            builder.reshape_to_scalar(stop)?,
            steps,
            builder.iota(DType::F64, count)?,
        ];
        formula(builder, inputs, |terms| {
            let [start, stop, steps, position] = terms.map(|term| term.cast(DType::F64));
            (start + (stop - start) / steps * position).cast(DType::F32)
        })
    }))
}

fn eye(node: &mut Node) -> Result<Action> {
    let (offset, dtype) = (node.integer(0)?, dtype::plain(node.next(0)?)?);
    Ok(Action::lower(move |builder, inputs| {
        let sizes = known_sizes(builder, inputs.get(0)?)?;
        let mask = diagonal_mask(builder, sizes, offset)?;
        builder.cast(mask, dtype)
    }))
}

/// A vector becomes a diagonal of a matrix, and a matrix gives up one of its diagonals.
fn diag(node: &mut Node) -> Result<Action> {
    let offset = node.integer(0)?;
    let (down, right) = ((-offset).max(0) as usize, offset.max(0) as usize);
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        if let [count] = builder.shape(x)[..] {
            ensure!(count > 0, InvalidModel, "the diagonal is empty");
            let side = count + down + right;
            let mask = diagonal_mask(builder, [side; 2], offset)?;
            let columns = positions(builder, DType::I64, side, 1, 2)?;
            let index = formula(builder, [columns], |[column]| (column - right as f64).clamp(0.0, count - 1))?;
            let spread = builder.gather(x, index, 0)?;
            return formula(builder, [mask, spread], |[mask, spread]| mask.select(spread, 0.0));
        }
        let [rows, columns] = builder.dims(x)?;
        let count = rows.saturating_sub(down).min(columns.saturating_sub(right));
        let flat = builder.flatten(x, 0..2)?;
        builder.pick_by(flat, 0, count, [columns * down + right, columns + 1], |at, [start, step]| start + at * step)
    }))
}
