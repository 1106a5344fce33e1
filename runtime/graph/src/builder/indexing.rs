//! Operators that read or write at positions. Indices are i32 or i64, and count from the end when negative.

use crate::op::{Border, Combine, Op, ReduceMode};
use crate::{Builder, DType, IntoSize, Result, Scalar, Size, Value, ensure};

/// What lies beyond the ends of an axis holding `a b c`.
#[derive(Clone, Copy, Debug)]
pub enum Padding {
    /// A value of one element and the data's dtype.
    Constant(Value),
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

impl Builder {
    /// Replaces `axis` by the shape of `indices`.
    pub fn gather(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value> {
        let op = Op::Gather { axis };
        let ty = op.infer(&[self.ty(x), self.ty(indices)])?;
        // Regular indices need no lookup, and often no copy.
        match if ty.is_empty() { None } else { self.regular_gather(x, indices, axis)? } {
            Some(picked) => self.reshape(picked, ty.shape()),
            None => self.push(op, &[x, indices]),
        }
    }

    fn regular_gather(&mut self, x: Value, indices: Value, axis: usize) -> Result<Option<Value>> {
        let size = self.size(x, axis)?;
        if let Some((start, step, count)) = self.progression(indices) {
            let is_inside = step > 0 && start >= 0 && start + (count - 1) * step < size;
            return is_inside.then(|| self.slice(x, axis, start, step, count)).transpose();
        }
        let Some(constant) = self.as_constant(indices) else { return Ok(None) };
        let indices = constant.tensor()?.to_vec::<i64>()?;
        let (first, count) = (indices[0], indices.len());
        let (least, most) = indices.iter().fold((first, first), |(least, most), &at| (least.min(at), most.max(at)));
        if size <= most || -size > least {
            return Ok(None);
        }
        // Indices from both ends are evenly spaced for one length at most.
        let shift = if least < 0 && most >= 0 { size.fixed().unwrap_or(0) } else { 0 };
        let position = |at: usize| if indices[at] < 0 { indices[at] + shift } else { indices[at] };
        let step = if count > 1 { position(1) - position(0) } else { 1 };
        let follows = |rule: &dyn Fn(i64) -> i64| (0..count).all(|at| position(at) == rule(at as i64));
        let is_one_sided = least >= 0 || most < 0 || shift > 0;
        if is_one_sided && step > 0 && follows(&|at| position(0) + at * step) {
            let start = if first < 0 { size + first } else { first.into() };
            return self.slice(x, axis, start, step, count).map(Some);
        }
        let times = count as i64 / size.present();
        let repeats =
            count as i64 == times * size.present() && follows(&|at| at / times) && size.matches(count as i64 / times);
        repeats.then(|| self.repeat_each(x, axis, times)).transpose()
    }

    /// Element `i` of `axis` is the input's element `index(i)`, for `count` elements.
    pub fn pick(
        &mut self,
        x: Value,
        axis: usize,
        count: usize,
        mut index: impl FnMut(usize) -> usize,
    ) -> Result<Value> {
        let indices = self.generate(DType::I64, &[count], |position| Scalar::Int(index(position) as i128))?;
        self.gather(x, indices, axis)
    }

    /// [`Self::pick`], where the count and the indices depend on `parameters`.
    pub fn pick_by<const N: usize>(
        &mut self,
        x: Value,
        axis: usize,
        count: Size,
        parameters: [Size; N],
        index: impl Fn(i64, [i64; N]) -> i64 + Send + Sync + 'static,
    ) -> Result<Value> {
        let indices =
            self.table(DType::I64, &[count], parameters, move |at, values| index(at as i64, values).into())?;
        self.gather(x, indices, axis)
    }

    /// Extends `axis` at both ends.
    pub fn pad(
        &mut self,
        x: Value,
        axis: usize,
        before: impl IntoSize,
        after: impl IntoSize,
        padding: Padding,
    ) -> Result<Value> {
        let (size, before, after): (Size, Size, Size) = (self.size(x, axis)?, before.into(), after.into());
        if before == 0 && after == 0 {
            return Ok(x);
        }
        let border = match padding {
            Padding::Constant(fill) => {
                let (fill, mut sizes) = (self.reshape_to_scalar(fill)?, self.shape(x));
                let mut margin = |size| {
                    sizes[axis] = size;
                    self.broadcast(fill, &sizes)
                };
                let parts = [margin(before)?, x, margin(after)?];
                return self.concat(&parts, axis);
            }
            Padding::Edge => Border::Edge,
            Padding::Reflect => Border::Reflect,
            Padding::Symmetric => Border::Symmetric,
            Padding::Wrap => Border::Wrap,
        };
        ensure!(size > 0, InvalidModel, "cannot extend the empty axis {axis} of {}", self.ty(x));
        self.pick_by(x, axis, before + size + after, [before, size], move |position, [before, size]| {
            border.source(position - before, size).unwrap_or(0) as i64
        })
    }

    /// Integers as i32 if they all are, or else as i64.
    fn common_indices(&mut self, indices: &[Value]) -> Result<Vec<Value>> {
        let dtype = if indices.iter().all(|&index| self.dtype(index) == DType::I32) { DType::I32 } else { DType::I64 };
        let converted = indices.iter().map(|&index| {
            ensure!(self.dtype(index).is_integer(), InvalidModel, "indices are {}, not integers", self.ty(index));
            self.cast(index, dtype)
        });
        converted.collect()
    }

    /// `x[.., indices[0], indices[1], ..]` from `axis` on: those axes are replaced by the indices' broadcast shape.
    pub fn gather_nd(&mut self, x: Value, indices: &[Value], axis: usize) -> Result<Value> {
        if let [index] = indices {
            return self.gather(x, *index, axis);
        }
        let rank = axis + indices.iter().map(|&index| self.rank(index)).max().unwrap_or(0);
        let mut all =
            (0..axis).map(|kept| self.every_index(self.size(x, kept)?, kept, rank)).collect::<Result<Vec<_>>>()?;
        all.extend(indices);
        let inputs = [vec![x], self.common_indices(&all)?].concat();
        self.push(Op::GatherNd, &inputs)
    }

    /// Combines `updates` into the elements that `gather_nd(x, indices, 0)` reads. The updates broadcast to those.
    pub fn scatter_nd(&mut self, x: Value, indices: &[Value], updates: Value, combine: Combine) -> Result<Value> {
        let mut inputs = [vec![x], self.common_indices(indices)?].concat();
        let addressed = Op::<Size>::GatherNd.infer(&inputs.iter().map(|&input| self.ty(input)).collect::<Vec<_>>())?;
        inputs.push(self.broadcast(updates, addressed.shape())?);
        self.push(Op::Scatter(combine), &inputs)
    }

    /// `0, 1, ..` along `axis` of a tensor of `rank`.
    fn every_index(&mut self, count: Size, axis: usize, rank: usize) -> Result<Value> {
        let positions = self.iota(DType::I64, count)?;
        self.along_axis(positions, axis, rank)
    }

    /// The output has the shape of `indices`, which replace the position along `axis`.
    pub fn gather_elements(&mut self, x: Value, indices: Value, axis: usize) -> Result<Value> {
        let indices = self.element_indices(x, indices, axis)?;
        self.gather_nd(x, &indices, 0)
    }

    /// Combines `updates` into the elements that [`Self::gather_elements`] reads.
    pub fn scatter_elements(
        &mut self,
        x: Value,
        indices: Value,
        updates: Value,
        axis: usize,
        combine: Combine,
    ) -> Result<Value> {
        let indices = self.element_indices(x, indices, axis)?;
        self.scatter_nd(x, &indices, updates, combine)
    }

    fn element_indices(&mut self, x: Value, indices: Value, axis: usize) -> Result<Vec<Value>> {
        let (sizes, rank) = (self.shape(indices), self.rank(x));
        ensure!(sizes.len() == rank && axis < rank, InvalidModel, "{} cannot index {}", self.ty(indices), self.ty(x));
        (0..rank)
            .map(|other| if other == axis { Ok(indices) } else { self.every_index(sizes[other], other, rank) })
            .collect()
    }

    /// The `k` greatest or least elements along `axis`, in order, and their i64 positions. Ties keep their order.
    pub fn top_k(&mut self, x: Value, axis: usize, k: impl IntoSize, greatest: bool) -> Result<[Value; 2]> {
        let (size, k): (Size, Size) = (self.size(x, axis)?, k.into());
        ensure!(k <= size, InvalidModel, "cannot take {k} of the {size} elements on axis {axis} of {}", self.ty(x));
        let positions = if greatest && k.matches(1) {
            self.push(Op::Reduce { mode: ReduceMode::ArgMax, axis }, &[x])?
        } else {
            self.argsort(x, axis, greatest, k)?
        };
        Ok([self.gather_elements(x, positions, axis)?, positions])
    }
}
