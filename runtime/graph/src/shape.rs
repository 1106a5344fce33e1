//! Shapes and strides. Tensors are row-major.

use std::fmt;

use smallvec::{SmallVec, smallvec};

use crate::size::{Extent, Size};
use crate::{DType, Result, bail, error};

/// A number for each axis. Every new shape copies thousands, so the usual ranks take no allocation.
pub type Dims<S = usize> = SmallVec<[S; 4]>;

/// A dtype and a shape whose size in bytes is known not to overflow, even with empty axes left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType<S = usize> {
    dtype: DType,
    shape: Dims<S>,
}

/// The type of a graph's value, whose sizes may be open.
pub type GraphType = TensorType<Size>;

impl TensorType {
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Result<Self> {
        Self::of(dtype, shape)
    }
}

impl<S: Extent> TensorType<S> {
    pub fn of(dtype: DType, shape: impl Into<Vec<S>>) -> Result<Self> {
        Self::checked(dtype, shape.into().into())
    }

    fn checked(dtype: DType, shape: Dims<S>) -> Result<Self> {
        if shape.iter().any(|&size| size < S::ZERO) {
            bail!(InvalidModel, "a shape cannot be {shape:?}");
        }
        // Counted at the widest dtype, so that no cast can overflow either.
        let bytes = shape.iter().try_fold(8_usize, |bytes, &size| bytes.checked_mul(size.present_count().max(1)));
        match bytes {
            Some(bytes) if isize::try_from(bytes).is_ok() => Ok(Self { dtype, shape }),
            _ => bail!(Limit, "a tensor of shape {shape:?} exceeds the address space"),
        }
    }

    /// A vector of no elements.
    pub fn empty(dtype: DType) -> Self {
        Self { dtype, shape: smallvec![S::ZERO] }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[S] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn count(&self) -> S {
        self.shape.iter().copied().product()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&S::ZERO)
    }

    pub fn bytes(&self) -> S {
        self.count() * S::from(self.dtype.size())
    }

    /// The number of elements at present, with no guard.
    pub fn present_count(&self) -> usize {
        self.shape.iter().map(|size| size.present_count()).product()
    }

    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, shape: self.shape.clone() }
    }

    /// The type of one row. The rank must be 1 or more.
    #[must_use]
    pub fn without_first_axis(&self) -> Self {
        Self { dtype: self.dtype, shape: self.shape[1..].into() }
    }

    /// As [`Size::matches`].
    pub fn matches(&self, other: &Self) -> bool {
        self.dtype == other.dtype && matches(&self.shape, &other.shape)
    }
}

impl GraphType {
    /// The type, if it is the same for the whole family.
    pub fn fixed(&self) -> Option<TensorType> {
        let shape = self.shape.iter().map(|size| size.fixed().map(|size| size as usize)).collect::<Option<_>>()?;
        Some(TensorType { dtype: self.dtype, shape })
    }

    /// The type at present, with no guard.
    pub fn present(&self) -> TensorType {
        TensorType { dtype: self.dtype, shape: self.shape.iter().map(|size| size.present_count()).collect() }
    }

    /// The type with `value` of each size.
    pub fn evaluate(&self, value: impl Fn(Size) -> i64) -> Result<TensorType> {
        TensorType::checked(self.dtype, self.shape.iter().map(|&size| value(size) as usize).collect())
    }
}

impl From<TensorType> for GraphType {
    fn from(ty: TensorType) -> Self {
        Self::from(&ty)
    }
}

impl From<&TensorType> for GraphType {
    fn from(ty: &TensorType) -> Self {
        Self { dtype: ty.dtype, shape: crate::size::list(&ty.shape).into() }
    }
}

impl<S: Extent> fmt::Display for TensorType<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// [`Size::matches`] of whole shapes.
pub fn matches<S: Extent>(a: &[S], b: &[S]) -> bool {
    a.iter().map(|size| size.present_count()).eq(b.iter().map(|size| size.present_count())) && a == b
}

/// The shape that both broadcast to, with trailing axes aligned.
pub fn broadcast<S: Extent>(a: &[S], b: &[S]) -> Result<Vec<S>> {
    let rank = a.len().max(b.len());
    let sizes = with_rank(a, rank).into_iter().zip(with_rank(b, rank));
    sizes
        .map(|sizes| match sizes {
            (left, right) if left.matches(right) || right == S::ONE => Ok(left),
            (left, right) if left == S::ONE || left == right => Ok(right),
            _ => Err(error!(InvalidModel, "shapes {a:?} and {b:?} do not broadcast")),
        })
        .collect()
}

pub fn broadcasts_to<S: Extent>(from: &[S], to: &[S]) -> bool {
    let fits = |(&from, &to): (&S, &S)| from.matches(to) || from == S::ONE || from == to;
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(fits)
}

/// `shape` with leading 1s up to `rank`.
pub fn with_rank<S: Extent>(shape: &[S], rank: usize) -> Vec<S> {
    let mut padded = vec![S::ONE; rank.saturating_sub(shape.len())];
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

/// The error for `index` into an axis of `size` elements.
#[cold]
pub fn index_error(index: i64, size: usize) -> crate::Error {
    error!(InvalidArgument, "index {index} is out of range for an axis of size {size}")
}

/// Element strides of a contiguous tensor.
pub fn strides<S: Extent>(shape: &[S]) -> Vec<S> {
    let mut strides = vec![S::ONE; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis] * shape[axis];
    }
    strides
}

/// The strides that read a tensor of shape `from` as if it had shape `to`.
pub fn broadcast_strides<S: Extent>(from: &[S], strides: &[S], to: &[S]) -> Vec<S> {
    let mut result = vec![S::ZERO; to.len() - from.len()];
    result.extend(from.iter().zip(strides).map(|(&size, &stride)| if size == S::ONE { S::ZERO } else { stride }));
    result
}

/// Element counts before, along and after `axis`.
pub fn around<S: Extent>(shape: &[S], axis: usize) -> [S; 3] {
    [shape[..axis].iter().copied().product(), shape[axis], shape[axis + 1..].iter().copied().product()]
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
pub fn coalesce<S: Extent>(shape: &[S], strides: &[&[S]]) -> (Dims<S>, Vec<Dims<S>>) {
    let mut sizes = Dims::<S>::new();
    let mut merged = vec![Dims::<S>::new(); strides.len()];
    for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size != S::ONE) {
        let continues = merged
            .iter()
            .zip(strides)
            .all(|(kept, all)| kept.last().is_some_and(|last| last.matches(all[axis] * size)));
        let outer = if continues { sizes.pop() } else { None };
        sizes.push(outer.unwrap_or(S::ONE) * size);
        for (kept, all) in merged.iter_mut().zip(strides) {
            if outer.is_some() {
                kept.pop();
            }
            kept.push(all[axis]);
        }
    }
    if sizes.is_empty() {
        return (smallvec![S::ONE], vec![smallvec![S::ONE]; strides.len()]);
    }
    (sizes, merged)
}

/// Left matrices that follow one another and share their right matrix are one tall matrix. `left` and `right` are the
/// strides of the `batch` axes. Returns how many of those axes remain, and the new `[rows, row_stride]`.
pub fn fold_batches(batch: &[usize], left: &[usize], right: &[usize], matrix: [usize; 2]) -> (usize, [usize; 2]) {
    let [mut rows, mut stride] = matrix;
    for (axis, &size) in batch.iter().enumerate().rev().filter(|(_, size)| **size > 1) {
        if right[axis] != 0 || (rows > 1 && left[axis] != rows * stride) {
            return (axis + 1, [rows, stride]);
        }
        if rows == 1 {
            stride = left[axis];
        }
        rows *= size;
    }
    (0, [rows, stride])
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
