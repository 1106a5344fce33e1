//! Matrices made from positions.

use megenginelite_graph::{Builder, DType, Result, Size, Value};

use super::formula::formula;
use super::sample::positions;

/// A bool matrix that is true on the diagonal `offset` columns right of the main one.
pub(crate) fn diagonal_mask(builder: &mut Builder, [rows, columns]: [Size; 2], offset: i64) -> Result<Value> {
    builder.check_size(DType::Bool, &[rows, columns])?;
    let indices = [positions(builder, DType::I64, rows, 0, 2)?, positions(builder, DType::I64, columns, 1, 2)?];
    formula(builder, indices, |[row, column]| (column - row).eq(offset as f64))
}
