//! Where a tensor's elements lie in a buffer.

use crate::op::Op;
use crate::shape;

/// The element at `index` is at `offset + sum(index * strides)`, counted in elements. The stride of an axis of size 1
/// means nothing, and may be anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub offset: usize,
}

impl Layout {
    pub fn contiguous(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), strides: shape::strides(shape), offset: 0 }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// One past the last element.
    pub fn end(&self) -> usize {
        let last: usize =
            self.shape.iter().zip(&self.strides).map(|(size, stride)| size.saturating_sub(1) * stride).sum();
        self.offset + last + 1
    }

    /// Whether the elements follow one another in row-major order, from `offset` on.
    pub fn is_contiguous(&self) -> bool {
        shape::coalesce(&self.shape, &[&self.strides]).1[0] == [1]
    }

    /// Whether neighbours on `axis` are neighbours in memory.
    pub fn is_dense_along(&self, axis: usize) -> bool {
        self.shape[axis] == 1 || self.strides[axis] == 1
    }

    pub fn has_dense_rows(&self) -> bool {
        self.shape.is_empty() || self.is_dense_along(self.shape.len() - 1)
    }

    /// The distance between rows, if the tensor is a matrix: dense along its last axis, with all other axes as one,
    /// and no two rows overlapping.
    pub fn row_stride(&self) -> Option<usize> {
        let (&width, outer) = self.shape.split_last()?;
        let (sizes, strides) = shape::coalesce(outer, &[&self.strides]);
        match (&sizes[..], strides[0][0]) {
            _ if !self.has_dense_rows() => None,
            ([1], _) => Some(width),
            ([_], stride) if stride >= width => Some(stride),
            _ => None,
        }
    }

    #[must_use]
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let strides = shape::broadcast_strides(&self.shape, &self.strides, shape);
        Self { shape: shape.to_vec(), strides, offset: self.offset }
    }

    /// The same elements in the same order under another shape, if strides can say that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let (mut sizes, mut steps) = shape::coalesce(&self.shape, &[&self.strides]);
        let (mut left, mut stride) = (1, 1);
        let mut strides = vec![0; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev() {
            if left == 1 && size != 1 {
                (left, stride) = (sizes.pop()?, steps[0].pop()?);
            }
            if left.checked_rem(size)? != 0 {
                return None;
            }
            strides[axis] = stride;
            (left, stride) = (left / size, stride * size);
        }
        Some(Self { shape: shape.to_vec(), strides, offset: self.offset })
    }

    /// The layout of the output of `op`, if it is a view of this one.
    pub fn after(&self, op: &Op) -> Option<Self> {
        match op {
            Op::Reshape(shape) => self.reshape(shape),
            Op::Broadcast(shape) => Some(self.broadcast(shape)),
            Op::Transpose(order) => Some(Self {
                shape: shape::permute(&self.shape, order),
                strides: shape::permute(&self.strides, order),
                offset: self.offset,
            }),
            Op::Slice(ranges) => {
                let axes = || ranges.iter().zip(&self.strides);
                Some(Self {
                    shape: ranges.iter().map(|range| range.count).collect(),
                    strides: axes()
                        .map(|(range, stride)| if range.count > 1 { stride * range.step } else { *stride })
                        .collect(),
                    offset: self.offset + axes().map(|(range, stride)| range.start * stride).sum::<usize>(),
                })
            }
            _ => None,
        }
    }
}
