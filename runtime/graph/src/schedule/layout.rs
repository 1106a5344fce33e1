//! Where a tensor's elements lie in a buffer.

use crate::op::{Op, Range};
use crate::shape::Dims;
use crate::{Extent, shape};

/// The element at `index` is at `offset + sum(index * strides)`, counted in elements. The stride of an axis of size 1
/// means nothing, and may be anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout<S = usize> {
    pub shape: Dims<S>,
    pub strides: Dims<S>,
    pub offset: S,
}

impl Layout {
    /// One past the last element.
    pub fn end(&self) -> usize {
        let last: usize =
            self.shape.iter().zip(&self.strides).map(|(size, stride)| size.saturating_sub(1) * stride).sum();
        self.offset + last + 1
    }
}

/// With open sizes, each test may say no where only some members of the family would pass it.
impl<S: Extent> Layout<S> {
    pub fn new(shape: impl Into<Dims<S>>, strides: impl Into<Dims<S>>, offset: S) -> Self {
        Self { shape: shape.into(), strides: strides.into(), offset }
    }

    pub fn contiguous(shape: &[S]) -> Self {
        Self::new(shape, shape::strides(shape), S::ZERO)
    }

    pub fn count(&self) -> S {
        self.shape.iter().copied().product()
    }

    /// Whether the elements follow one another in row-major order, from `offset` on.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = S::ONE;
        let mut axes = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size != S::ONE);
        axes.all(|(&size, stride)| {
            let follows = stride.matches(expected);
            expected = expected * size;
            follows
        })
    }

    /// Whether neighbours on `axis` are neighbours in memory.
    pub fn is_dense_along(&self, axis: usize) -> bool {
        self.strides[axis].matches(S::ONE) || self.shape[axis].matches(S::ONE)
    }

    pub fn has_dense_rows(&self) -> bool {
        self.shape.is_empty() || self.is_dense_along(self.shape.len() - 1)
    }

    /// The distance between rows, if the tensor is a matrix: dense along its last axis, with all other axes as one,
    /// and no two rows overlapping.
    pub fn row_stride(&self) -> Option<S> {
        let (&width, outer) = self.shape.split_last()?;
        let (sizes, strides) = shape::coalesce(outer, &[&self.strides]);
        match (&sizes[..], strides[0][0]) {
            _ if !self.has_dense_rows() => None,
            (&[rows], _) if rows == S::ONE => Some(width),
            ([_], stride) if stride >= width => Some(stride),
            _ => None,
        }
    }

    #[must_use]
    pub fn broadcast(&self, shape: &[S]) -> Self {
        let strides = shape::broadcast_strides(&self.shape, &self.strides, shape);
        Self::new(shape, strides, self.offset)
    }

    /// The same elements in the same order under another shape, if strides can say that.
    pub fn reshape(&self, shape: &[S]) -> Option<Self> {
        let (mut sizes, mut steps) = shape::coalesce(&self.shape, &[&self.strides]);
        let (mut left, mut stride) = (S::ONE, S::ONE);
        let mut strides = Dims::from_elem(S::ZERO, shape.len());
        for (axis, &size) in shape.iter().enumerate().rev() {
            if left == S::ONE && size != S::ONE {
                (left, stride) = (sizes.pop()?, steps[0].pop()?);
            }
            strides[axis] = stride;
            left = match size {
                _ if left.matches(size) => S::ONE,
                _ if size > S::ZERO && (left % size).matches(S::ZERO) => left / size,
                _ => return None,
            };
            stride = stride * size;
        }
        Some(Self::new(shape, strides, self.offset))
    }

    #[must_use]
    pub fn slice(&self, ranges: &[Range<S>]) -> Self {
        let axes = || ranges.iter().zip(self.strides.iter().copied());
        let stride = |(range, stride): (&Range<S>, S)| {
            if range.step > 1 && range.count > S::ONE { stride * range.step.into() } else { stride }
        };
        Self {
            shape: ranges.iter().map(|range| range.count).collect(),
            strides: axes().map(stride).collect(),
            offset: self.offset + axes().map(|(range, stride)| range.start * stride).sum(),
        }
    }

    /// The layout of the output of `op`, if it is a view of this one.
    pub fn after(&self, op: &Op<S>) -> Option<Self> {
        match op {
            Op::Reshape(shape) => self.reshape(shape),
            Op::Broadcast(shape) => Some(self.broadcast(shape)),
            Op::Transpose(order) => {
                Some(Self::new(shape::permute(&self.shape, order), shape::permute(&self.strides, order), self.offset))
            }
            Op::Slice(ranges) => Some(self.slice(ranges)),
            _ => None,
        }
    }
}
