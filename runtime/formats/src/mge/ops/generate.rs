//! Operators that make a tensor from positions.

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Result, ensure};

use super::{known_integer, known_shape, known_sizes, to_size};
use crate::lower::formula::formula;
use crate::lower::matrix::diagonal_mask;
use crate::lower::sample::positions;
use crate::mge::dtype;
use crate::mge::node::Node;
use crate::mge::registry::{Spec, op};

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
        let count = to_size(known_integer(builder, count)?)?;
        let (start, stop): (f64, f64) = (builder.known_item(start)?, builder.known_item(stop)?);
        let step = (stop - start) / count.saturating_sub(has_endpoint.into()).max(1) as f64;
        builder.generate(DType::F32, &[count], |position| (start + step * position as f64).into())
    }))
}

fn eye(node: &mut Node) -> Result<Action> {
    let (offset, dtype) = (node.integer(0)?, dtype::plain(node.next(0)?)?);
    Ok(Action::lower(move |builder, inputs| {
        let sizes: [usize; 2] = known_sizes(builder, inputs.get(0)?)?;
        let mask = diagonal_mask(builder, sizes.map(Into::into), offset)?;
        builder.cast(mask, dtype)
    }))
}

/// A vector becomes a diagonal of a matrix, and a matrix gives up one of its diagonals.
fn diag(node: &mut Node) -> Result<Action> {
    let offset = node.integer(0)?;
    let (down, right) = ((-offset).max(0) as usize, offset.max(0) as usize);
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        if let [count] = builder.pinned_shape(x)[..] {
            ensure!(count > 0, InvalidModel, "the diagonal is empty");
            let side = count + down + right;
            let mask = diagonal_mask(builder, [side.into(); 2], offset)?;
            let columns = positions(builder, DType::I64, side, 1, 2)?;
            let index = formula(builder, [columns], |[column]| (column - right as f64).clamp(0.0, count as f64 - 1.0))?;
            let spread = builder.gather(x, index, 0)?;
            return formula(builder, [mask, spread], |[mask, spread]| mask.select(spread, 0.0));
        }
        let [rows, columns] = builder.pinned_dims(x)?;
        let count = rows.saturating_sub(down).min(columns.saturating_sub(right));
        let flat = builder.flatten(x, 0..2)?;
        builder.slice(flat, 0, down.saturating_mul(columns).saturating_add(right), columns as i64 + 1, count)
    }))
}
