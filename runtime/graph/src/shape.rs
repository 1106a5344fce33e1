//! Shapes and strides. Tensors are row-major.

use std::fmt;

use crate::{DType, Result, bail, error};

/// A dtype and a concrete shape whose size in bytes is known not to overflow, even with empty axes left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    dtype: DType,
    shape: Vec<usize>,
}

impl TensorType {
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let shape = shape.into();
        // Counted at the widest dtype, so that no cast can overflow either.
        let bytes = shape.iter().try_fold(8_usize, |bytes, &size| bytes.checked_mul(size.max(1)));
        match bytes {
            Some(bytes) if isize::try_from(bytes).is_ok() => Ok(Self { dtype, shape }),
            _ => bail!(Limit, "a tensor of shape {shape:?} exceeds the address space"),
        }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }

    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, shape: self.shape.clone() }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// The shape that both broadcast to, with trailing axes aligned.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let rank = a.len().max(b.len());
    let sizes = with_rank(a, rank).into_iter().zip(with_rank(b, rank));
    sizes
        .map(|sizes| match sizes {
            (size, 1) | (1, size) => Ok(size),
            (left, right) if left == right => Ok(left),
            _ => Err(error!(InvalidModel, "shapes {a:?} and {b:?} do not broadcast")),
        })
        .collect()
}

pub fn broadcasts_to(from: &[usize], to: &[usize]) -> bool {
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(&from, &to)| from == to || from == 1)
}

/// `shape` with leading 1s up to `rank`.
pub fn with_rank(shape: &[usize], rank: usize) -> Vec<usize> {
    let mut padded = vec![1; rank.saturating_sub(shape.len())];
    padded.extend(shape);
    padded
}

/// An axis counted from the front, or from the back if negative.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    wrap_index(axis, rank).ok_or_else(|| error!(InvalidModel, "axis {axis} is out of range for rank {rank}"))
}

/// An index into `size` elements, counted from the back if negative.
#[inline]
pub fn wrap_index(index: i64, size: usize) -> Option<usize> {
    let wrapped = if index < 0 { index + size as i64 } else { index };
    usize::try_from(wrapped).ok().filter(|&index| index < size)
}

/// Element strides of a contiguous tensor.
pub fn strides(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// The strides that read a tensor of shape `from` as if it had shape `to`.
pub fn broadcast_strides(from: &[usize], strides: &[usize], to: &[usize]) -> Vec<usize> {
    let mut result = vec![0; to.len() - from.len()];
    result.extend(from.iter().zip(strides).map(|(&size, &stride)| if size == 1 { 0 } else { stride }));
    result
}

/// Element counts before, along and after `axis`.
pub fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

/// `items[order[0]], items[order[1]], ...`
pub fn permute<T: Copy>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&index| items[index]).collect()
}

/// The permutation that undoes `order`.
pub fn invert(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    for (position, &axis) in order.iter().enumerate() {
        inverse[axis] = position;
    }
    inverse
}

/// Drops axes of size 1 and merges neighbours that every one of `strides` walks as one. At least one axis remains.
pub fn coalesce(shape: &[usize], strides: &[&[usize]]) -> (Vec<usize>, Vec<Vec<usize>>) {
    let mut sizes: Vec<usize> = Vec::new();
    let mut merged = vec![Vec::new(); strides.len()];
    for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size != 1) {
        let continues = merged.iter().zip(strides).all(|(kept, all)| kept.last() == Some(&(all[axis] * size)));
        let outer = if continues { sizes.pop() } else { None };
        sizes.push(outer.unwrap_or(1) * size);
        for (kept, all) in merged.iter_mut().zip(strides) {
            if outer.is_some() {
                kept.pop();
            }
            kept.push(all[axis]);
        }
    }
    if sizes.is_empty() {
        return (vec![1], vec![vec![1]; strides.len()]);
    }
    (sizes, merged)
}

/// The offset of the `position`th element, in row-major order, of a strided tensor.
#[inline]
pub fn offset_of(mut position: usize, shape: &[usize], strides: &[usize]) -> usize {
    let mut offset = 0;
    for (&size, &stride) in shape.iter().zip(strides).rev() {
        offset += position % size * stride;
        position /= size;
    }
    offset
}
