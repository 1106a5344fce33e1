//! Operators that rearrange elements.

use crate::op::{Op, Range};
use crate::{Builder, DType, IntoSize, Result, Size, Value, ensure, shape, size, sizes};

impl Builder {
    pub fn reshape(&mut self, x: Value, shape: &[impl IntoSize]) -> Result<Value> {
        self.push(Op::Reshape(size::list(shape)), &[x])
    }

    /// The one element of `x`, with rank 0.
    pub fn reshape_to_scalar(&mut self, x: Value) -> Result<Value> {
        self.reshape(x, &sizes![])
    }

    /// Replaces `axes` by `sizes`: merges, splits, inserts or removes axes.
    pub fn reshape_axes(&mut self, x: Value, axes: std::ops::Range<usize>, sizes: &[impl IntoSize]) -> Result<Value> {
        let old = self.shape(x);
        ensure!(axes.start <= axes.end && axes.end <= old.len(), InvalidModel, "{} has no axes {axes:?}", self.ty(x));
        self.reshape(x, &[&old[..axes.start], &size::list(sizes), &old[axes.end..]].concat())
    }

    /// Merges `axes` into one.
    pub fn flatten(&mut self, x: Value, axes: std::ops::Range<usize>) -> Result<Value> {
        let size: Size = self.ty(x).shape().get(axes.clone()).unwrap_or_default().iter().product();
        self.reshape_axes(x, axes, &[size])
    }

    /// Inserts an axis of size 1.
    pub fn unsqueeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.reshape_axes(x, axis..axis, &[1])
    }

    /// Removes an axis of size 1.
    pub fn squeeze(&mut self, x: Value, axis: usize) -> Result<Value> {
        ensure!(self.size(x, axis)? == 1, InvalidModel, "axis {axis} of {} does not have size 1", self.ty(x));
        self.reshape_axes(x, axis..axis + 1, &sizes![])
    }

    /// Adds leading axes of size 1 up to `rank`.
    pub fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        self.reshape(x, &shape::with_rank(self.ty(x).shape(), rank))
    }

    /// The elements of `x` along `axis` of a tensor of `rank`, with every other size 1: ready to broadcast.
    pub fn along_axis(&mut self, x: Value, axis: usize, rank: usize) -> Result<Value> {
        ensure!(axis < rank, InvalidModel, "rank {rank} has no axis {axis}");
        let mut sizes = vec![Size::ONE; rank];
        sizes[axis] = self.ty(x).count();
        self.reshape(x, &sizes)
    }

    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        self.push(Op::Transpose(order.to_vec()), &[x])
    }

    /// Makes axis `from` axis `to`; the others keep their order.
    pub fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        self.size(x, from.max(to))?;
        let mut order: Vec<_> = (0..self.rank(x)).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// Swaps the last two axes.
    pub fn transpose_matrix(&mut self, x: Value) -> Result<Value> {
        let last = self.rank(x).max(2) - 1;
        self.move_axis(x, last, last - 1)
    }

    pub fn broadcast(&mut self, x: Value, shape: &[impl IntoSize]) -> Result<Value> {
        self.push(Op::Broadcast(size::list(shape)), &[x])
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        self.push(Op::Concat { axis }, parts)
    }

    /// Joins `parts` along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, axis)).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    /// `count` neighbouring elements of `axis`.
    pub fn narrow(&mut self, x: Value, axis: usize, start: impl IntoSize, count: impl IntoSize) -> Result<Value> {
        self.slice(x, axis, start, 1, count)
    }

    /// The elements `start, start + step, ...` of `axis`, `count` of them. The step may be negative.
    pub fn slice(
        &mut self,
        x: Value,
        axis: usize,
        start: impl IntoSize,
        step: i64,
        count: impl IntoSize,
    ) -> Result<Value> {
        let (start, count): (Size, Size) = (start.into(), count.into());
        self.size(x, axis)?;
        if step < 0 && count > 1 {
            ensure!(start + (count - 1) * step >= 0, InvalidModel, "a slice runs off the front of {}", self.ty(x));
            let indices = self.arange(DType::I64, start, step, count)?;
            return self.gather(x, indices, axis);
        }
        let mut ranges: Vec<_> = self.ty(x).shape().iter().map(|&size| Range::all(size)).collect();
        ranges[axis] = Range { start, step: step.unsigned_abs() as usize, count };
        self.push(Op::Slice(ranges), &[x])
    }

    /// Consecutive parts of `axis`, whose `sizes` must add up to its length.
    pub fn split(&mut self, x: Value, axis: usize, sizes: &[impl IntoSize]) -> Result<Vec<Value>> {
        let sizes = size::list(sizes);
        let total: Size = sizes.iter().sum();
        ensure!(
            total == self.size(x, axis)?,
            InvalidModel,
            "cannot split axis {axis} of {} into {sizes:?}",
            self.ty(x)
        );
        let mut end = Size::ZERO;
        let parts = sizes.iter().map(|&size| {
            end += size;
            self.narrow(x, axis, end - size, size)
        });
        parts.collect()
    }

    pub fn flip(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.size(x, axis)?;
        self.slice(x, axis, size.saturating_sub(1), -1, size)
    }

    /// `a b` becomes `a a b b` along `axis`.
    pub fn repeat_each(&mut self, x: Value, axis: usize, times: impl IntoSize) -> Result<Value> {
        self.repeat(x, axis, axis + 1, times.into())
    }

    /// `a b` becomes `a b a b` along `axis`.
    pub fn tile(&mut self, x: Value, axis: usize, times: impl IntoSize) -> Result<Value> {
        self.repeat(x, axis, axis, times.into())
    }

    fn repeat(&mut self, x: Value, axis: usize, new_axis: usize, times: Size) -> Result<Value> {
        self.size(x, axis)?;
        if times == 1 {
            return Ok(x);
        }
        let x = self.unsqueeze(x, new_axis)?;
        let mut sizes = self.shape(x);
        sizes[new_axis] = times;
        let repeated = self.broadcast(x, &sizes)?;
        self.flatten(repeated, axis..axis + 2)
    }
}
