//! Operators spelled with `Gather` and `Scatter`. Indices are i32 or i64, and count from the end when negative.

use std::sync::Arc;

use crate::op::{Combine, Op, ReduceMode};
use crate::{Builder, DType, IntoSize, Mode, Result, Scalar, Size, Value, ensure, shape, size};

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

/// One input element's share of an output element.
#[derive(Clone, Copy, Debug)]
pub struct Tap {
    pub index: usize,
    pub weight: f64,
}

/// Past the last tap, one that adds nothing and reads no other element.
fn nth_tap(taps: &[Tap], number: usize) -> Tap {
    taps.get(number).copied().unwrap_or(Tap { index: taps.first().map_or(0, |tap| tap.index), weight: 0.0 })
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

    /// Element `i` of `axis` is the weighted sum of `taps(i, parameters)`, which are never more than `most`, for
    /// `count` elements. The data must be floats.
    pub fn resample<const N: usize>(
        &mut self,
        x: Value,
        axis: usize,
        (count, most): (Size, usize),
        parameters: [Size; N],
        taps: impl Fn(usize, [i64; N]) -> Vec<Tap> + Send + Sync + 'static,
    ) -> Result<Value> {
        // For one shape the taps are listed once, which also shows how many there really are.
        let is_fixed = parameters.iter().chain([&count]).all(|size| size.fixed().is_some());
        let listed: Option<Vec<_>> =
            is_fixed.then(|| (0..count.pin_count()).map(|at| taps(at, parameters.map(Size::pin))).collect());
        let most = listed.as_ref().map_or(most, |listed| listed.iter().map(Vec::len).max().unwrap_or(0));
        let is_copy =
            most == 1 && listed.as_ref().is_some_and(|listed| listed.iter().all(|taps| nth_tap(taps, 0).weight == 1.0));
        let tap = Arc::new(move |at: usize, number, values| match &listed {
            Some(listed) => nth_tap(&listed[at], number),
            None => nth_tap(&taps(at, values), number),
        });
        let mut total = None;
        for number in 0..most.max(1) {
            let (for_index, for_weight) = (tap.clone(), tap.clone());
            let index = move |at: i64, values| for_index(at as usize, number, values).index as i64;
            let mut term = self.pick_by(x, axis, count, parameters, index)?;
            if !is_copy {
                let weight = move |at, values| for_weight(at, number, values).weight.into();
                let weights = self.table(self.dtype(x), &[count], parameters, weight)?;
                let weights = self.along_axis(weights, axis, self.rank(x))?;
                term = self.mul(term, weights)?;
            }
            total = Some(total.map_or(Ok(term), |total| self.add(total, term))?);
        }
        Ok(total.unwrap_or(x))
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
        if let Padding::Constant(fill) = padding {
            let (fill, mut sizes) = (self.reshape_to_scalar(fill)?, self.shape(x));
            let mut margin = |size| {
                sizes[axis] = size;
                self.broadcast(fill, &sizes)
            };
            let parts = [margin(before)?, x, margin(after)?];
            return self.concat(&parts, axis);
        }
        ensure!(size > 0, InvalidModel, "cannot extend the empty axis {axis} of {}", self.ty(x));
        self.pick_by(x, axis, before + size + after, [before, size], move |position, [before, size]| {
            let at = position - before;
            let mirrored = |period: i64, end: i64| at.rem_euclid(period).min(end - at.rem_euclid(period));
            match padding {
                Padding::Reflect if size > 1 => mirrored(2 * size - 2, 2 * size - 2),
                Padding::Symmetric => mirrored(2 * size, 2 * size - 1),
                Padding::Wrap => at.rem_euclid(size),
                _ => at.clamp(0, size - 1),
            }
        })
    }

    /// Row-major i64 positions in axes of `sizes`, from one index tensor for each; the tensors broadcast together.
    /// An index out of range gives a position out of range, from which [`shape::index_error`] recovers it.
    pub fn flat_index(&mut self, indices: &[Value], sizes: &[impl IntoSize]) -> Result<Value> {
        let sizes = &size::list(sizes);
        ensure!(indices.len() == sizes.len(), InvalidModel, "{} indices for {} axes", indices.len(), sizes.len());
        let zero = self.scalar(0, DType::I64)?;
        let (mut flat, mut bad) = (zero, zero);
        for ((&index, &size), stride) in indices.iter().zip(sizes).zip(shape::strides(sizes)) {
            ensure!(self.dtype(index).is_integer(), InvalidModel, "indices are {}, not integers", self.ty(index));
            let index = self.cast(index, DType::I64)?;
            let tag = size.min((1 << 28) - 1) * (1_i64 << 32) + (shape::BAD_INDEX_TAG - i64::from(i32::MIN));
            let tagged =
                self.clamp(index, i32::MIN, i32::MAX).and_then(|index| self.map_size(Mode::Add, index, tag))?;
            let negative = self.map_scalar(Mode::Lt, index, 0)?;
            let from_end = self.map_size(Mode::Add, index, size)?;
            let index = self.select(negative, from_end, index)?;
            // As unsigned, a negative index is too large.
            let unsigned = self.cast(index, DType::U64)?;
            let inside = self.map_size(Mode::Lt, unsigned, size)?;
            bad = self.select(inside, bad, tagged)?;
            let offset = self.map_size(Mode::Mul, index, stride)?;
            flat = self.add(flat, offset)?;
        }
        // With a bad index, `flat` may be anything.
        let is_valid = self.map(Mode::Eq, &[bad, zero])?;
        self.select(is_valid, flat, bad)
    }

    /// `x[.., indices[0], indices[1], ..]` from `axis` on: those axes are replaced by the indices' broadcast shape.
    pub fn gather_nd(&mut self, x: Value, indices: &[Value], axis: usize) -> Result<Value> {
        if let [index] = indices {
            return self.gather(x, *index, axis);
        }
        let axes = axis..axis + indices.len();
        let rows = self.flatten(x, axes.clone())?;
        let flat = self.flat_index(indices, &self.shape(x)[axes])?;
        self.gather(rows, flat, axis)
    }

    /// Combines `updates` into the elements that `gather_nd(x, indices, 0)` reads. The updates broadcast to those.
    pub fn scatter_nd(&mut self, x: Value, indices: &[Value], updates: Value, combine: Combine) -> Result<Value> {
        let (sizes, rows) = (self.shape(x), self.flatten(x, 0..indices.len())?);
        let flat = self.flat_index(indices, &sizes[..indices.len()])?;
        let index_rank = self.rank(flat);
        let updates = self.broadcast(updates, &[&self.shape(flat), &sizes[indices.len()..]].concat())?;
        let inputs = [rows, self.flatten(flat, 0..index_rank)?, self.flatten(updates, 0..index_rank)?];
        let scattered = self.push(Op::Scatter(combine), &inputs)?;
        self.reshape(scattered, &sizes)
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
        let index = |other: usize| {
            if other == axis {
                return Ok(indices);
            }
            let positions = self.iota(DType::I64, sizes[other])?;
            self.along_axis(positions, other, rank)
        };
        (0..rank).map(index).collect()
    }

    /// The `k` greatest or least elements along `axis`, in order, and their i64 positions. Ties keep their order.
    pub fn top_k(&mut self, x: Value, axis: usize, k: impl IntoSize, greatest: bool) -> Result<[Value; 2]> {
        let (size, k): (Size, Size) = (self.size(x, axis)?, k.into());
        ensure!(k <= size, InvalidModel, "cannot take {k} of the {size} elements on axis {axis} of {}", self.ty(x));
        let positions = if greatest && k.matches(1) {
            self.push(Op::Reduce { mode: ReduceMode::ArgMax, axis }, &[x])?
        } else {
            let order = self.argsort(x, axis, greatest)?;
            self.narrow(order, axis, 0, k)?
        };
        Ok([self.gather_elements(x, positions, axis)?, positions])
    }
}
