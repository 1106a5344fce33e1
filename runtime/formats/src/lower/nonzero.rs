//! Finds the elements that are not 0.

use megenginelite_graph::{DType, Element, Limits, Result, Tensor, TensorType, with_element};

/// Their i64 coordinates in row-major order, as `[axes, found]`, with `x` taken to have the shape `sizes`.
pub(crate) fn coordinates(x: &Tensor, sizes: &[usize], limits: Limits) -> Result<Tensor> {
    with_element!(x.dtype(), T => find(x.as_slice::<T>()?, sizes, limits))
}

fn find<T: Element + PartialEq + Default>(elements: &[T], sizes: &[usize], limits: Limits) -> Result<Tensor> {
    /// Elements are counted so many at a time, which passes quickly over those of a sparse tensor.
    const CHUNK: usize = 32;
    let count = |chunk: &[T]| usize::from(chunk.iter().map(|&x| u8::from(x != T::default())).sum::<u8>());
    let found = elements.chunks(CHUNK).map(count).sum();
    let ty = TensorType::new(DType::I64, [sizes.len(), found])?;
    limits.check_memory(ty.bytes())?;
    Tensor::build(ty, |all: &mut [i64]| {
        let Some((&width, outer)) = sizes.split_last().filter(|_| found > 0) else { return Ok(()) };
        let (leading, columns) = all.split_at_mut(outer.len() * found);
        let (mut row_coordinates, mut written) = (vec![0; outer.len()], 0);
        for row in elements.chunks(width) {
            let first = written;
            for (start, chunk) in (0..).step_by(CHUNK).zip(row.chunks(CHUNK)).filter(|(_, chunk)| count(chunk) > 0) {
                // A branch on the data would be mispredicted, so each column is written, and kept or overwritten.
                for (column, &x) in (start..).zip(chunk) {
                    if let Some(place) = columns.get_mut(written) {
                        *place = column;
                    }
                    written += usize::from(x != T::default());
                }
            }
            for (axis, &coordinate) in row_coordinates.iter().enumerate() {
                leading[axis * found..][first..written].fill(coordinate as i64);
            }
            for (coordinate, &size) in row_coordinates.iter_mut().zip(outer).rev() {
                *coordinate = if *coordinate + 1 == size { 0 } else { *coordinate + 1 };
                if *coordinate > 0 {
                    break;
                }
            }
        }
        Ok(())
    })
}
