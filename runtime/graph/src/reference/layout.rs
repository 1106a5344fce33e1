//! Operators that only move elements.

use super::number::zeros;
use crate::schedule::Layout;
use crate::{Op, Result, Tensor, TensorType, error, shape};

pub(super) fn view(op: &Op, data: &Tensor, ty: TensorType) -> Result<Tensor> {
    let view = Layout::contiguous(data.shape()).after(op).ok_or_else(|| error!(Internal, "{op} is not a view"))?;
    match ty.dtype().size() {
        1 => copy::<u8>(&view, data, ty),
        2 => copy::<u16>(&view, data, ty),
        4 => copy::<u32>(&view, data, ty),
        _ => copy::<u64>(&view, data, ty),
    }
}

/// Copies one plane of the last two axes at a time, in blocks, so that transposing a large weight stays in cache.
fn copy<T: bytemuck::Pod>(view: &Layout, data: &Tensor, ty: TensorType) -> Result<Tensor> {
    const BLOCK: usize = 32;
    let (sizes, strides) = shape::coalesce(&view.shape, &[&view.strides]);
    let rank = sizes.len().max(2);
    let (sizes, strides) = (shape::with_rank(&sizes, rank), shape::with_rank(&strides[0], rank));
    let (rows, columns, down, across) = (sizes[rank - 2], sizes[rank - 1], strides[rank - 2], strides[rank - 1]);
    let elements = &bytemuck::cast_slice::<u8, T>(data.bytes())[view.offset..];
    Tensor::build(ty, |output: &mut [T]| {
        for (index, plane) in output.chunks_mut(rows * columns).enumerate() {
            let source = &elements[shape::offset_of(index, &sizes[..rank - 2], &strides[..rank - 2])..];
            if across == 1 {
                for (row, values) in plane.chunks_mut(columns).enumerate() {
                    values.copy_from_slice(&source[row * down..][..columns]);
                }
                continue;
            }
            for (band, plane) in plane.chunks_mut(BLOCK * columns).enumerate() {
                for first in (0..columns).step_by(BLOCK) {
                    for (row, values) in plane.chunks_mut(columns).enumerate() {
                        let source = &source[(band * BLOCK + row) * down + first * across..];
                        for (column, value) in values[first..].iter_mut().take(BLOCK).enumerate() {
                            *value = source[column * across];
                        }
                    }
                }
            }
        }
        Ok(())
    })
}

pub(super) fn concat(axis: usize, parts: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let [outer, _, _] = shape::around(ty.shape(), axis);
    Tensor::build(ty, |output: &mut [u8]| {
        let mut written = 0;
        for row in 0..outer {
            for part in parts {
                let len = part.bytes().len() / outer;
                output[written..][..len].copy_from_slice(&part.bytes()[row * len..][..len]);
                written += len;
            }
        }
        Ok(())
    })
}

/// The indices, counted from the front of an axis of `size` elements.
pub(super) fn positions(indices: &Tensor, size: usize) -> Result<Vec<usize>> {
    let wrap = |index| shape::wrap_index(index, size).ok_or_else(|| shape::index_error(index, size));
    indices.to_vec::<i64>()?.into_iter().map(wrap).collect()
}

/// Row-major positions in the first axes of `sizes`, from indices for each that broadcast together.
pub(super) fn flat_positions(indices: &[Tensor], sizes: &[usize]) -> Result<Vec<usize>> {
    let points = indices.iter().try_fold(Vec::new(), |points, index| shape::broadcast(&points, index.shape()))?;
    let mut flat = zeros::<usize>(points.iter().product())?;
    for (index, &size) in indices.iter().zip(sizes) {
        let along = positions(&broadcast(index, &points)?, size)?;
        flat.iter_mut().zip(along).for_each(|(flat, along)| *flat = *flat * size + along);
    }
    Ok(flat)
}

pub(super) fn broadcast(data: &Tensor, sizes: &[usize]) -> Result<Tensor> {
    super::evaluate(&Op::Broadcast(sizes.to_vec()), std::slice::from_ref(data))
}

pub(super) fn gather(axis: usize, data: &Tensor, indices: &Tensor, ty: TensorType) -> Result<Tensor> {
    let [_, size, inner] = shape::around(data.shape(), axis);
    pick(data, [size, inner], &positions(indices, size)?, ty)
}

pub(super) fn gather_nd(data: &Tensor, indices: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let (addressed, row) = data.shape().split_at(indices.len());
    pick(data, [addressed, row].map(|sizes| sizes.iter().product()), &flat_positions(indices, addressed)?, ty)
}

/// The rows at `positions` in each block of `size` rows with `inner` elements.
fn pick(data: &Tensor, [size, inner]: [usize; 2], positions: &[usize], ty: TensorType) -> Result<Tensor> {
    let len = inner * ty.dtype().size();
    Tensor::build(ty, |output: &mut [u8]| {
        for (output, source) in output.chunks_mut(positions.len() * len).zip(data.bytes().chunks(size * len)) {
            match len {
                4 => copy_rows(source, positions, output, 4),
                8 => copy_rows(source, positions, output, 8),
                _ => copy_rows(source, positions, output, len),
            }
        }
        Ok(())
    })
}

/// A constant `len` spares a call for each row.
#[inline(always)]
fn copy_rows(source: &[u8], positions: &[usize], output: &mut [u8], len: usize) {
    for (row, position) in output.chunks_exact_mut(len).zip(positions) {
        row.copy_from_slice(&source[position * len..][..len]);
    }
}
