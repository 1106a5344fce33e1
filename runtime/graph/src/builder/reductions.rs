//! Operators along any axes, lowered to those along one.

use crate::op::{GraphOp, Norm, Op, ReduceMode};
use crate::{Builder, DType, Mode, Result, Size, Value, ensure};

impl Builder {
    /// Reduces `axes`, keeping each with size 1. `ArgMax` and `ArgMin` take one axis.
    pub fn reduce(&mut self, mode: ReduceMode, x: Value, axes: &[usize]) -> Result<Value> {
        let is_position = matches!(mode, ReduceMode::ArgMax | ReduceMode::ArgMin);
        ensure!(!is_position || axes.len() == 1, InvalidModel, "{mode:?} takes one axis");
        let (dtype, mut axes) = (self.dtype(x), axes.to_vec());
        axes.sort_unstable();
        axes.dedup();
        let count = axes.iter().map(|&axis| self.size(x, axis)).product::<Result<Size>>()?;
        if mode == ReduceMode::Mean && dtype.is_integer() {
            let wide = self.cast(x, if dtype == DType::U64 { dtype } else { DType::I64 })?;
            let sum = self.reduce(ReduceMode::Sum, wide, &axes)?;
            let mean = self.map_size(Mode::Div, sum, count)?;
            return self.cast(mean, dtype);
        }
        if count.matches(1) && !is_position {
            return Ok(x);
        }
        let runs: Vec<_> = axes.chunk_by(|a, b| a + 1 == *b).collect();
        // Partial results are not rounded to half precision.
        let mut x = if runs.len() > 1 && dtype.is_half() { self.cast(x, DType::F32)? } else { x };
        for run in runs.into_iter().rev() {
            let axis = run[0];
            let merged = self.flatten(x, axis..axis + run.len())?;
            let reduced = self.push(Op::Reduce { mode, axis }, &[merged])?;
            x = self.reshape_axes(reduced, axis..axis + 1, &vec![1; run.len()])?;
        }
        if is_position { Ok(x) } else { self.cast(x, dtype) }
    }

    pub fn softmax(&mut self, x: Value, axis: usize, log: bool) -> Result<Value> {
        self.along_last(Op::Softmax { log }, x, axis)
    }

    /// The first `count` of the i64 positions that sort `axis`. Equal elements keep their order.
    pub fn argsort(&mut self, x: Value, axis: usize, descending: bool, count: Size) -> Result<Value> {
        self.along_last(Op::Argsort { descending, count }, x, axis)
    }

    fn along_last(&mut self, op: GraphOp, x: Value, axis: usize) -> Result<Value> {
        let last = self.rank(x).saturating_sub(1);
        let rows = self.move_axis(x, axis, last)?;
        let result = self.push(op, &[rows])?;
        self.move_axis(result, last, axis)
    }

    /// Layer norm (or RMS norm, without `centre`) over `first_axis` and all after it. The scale and bias broadcast
    /// against `x`, and may have any float dtype.
    pub fn norm(
        &mut self,
        x: Value,
        first_axis: usize,
        affine: [Option<Value>; 2],
        epsilon: f64,
        centre: bool,
    ) -> Result<Value> {
        let (sizes, dtype) = (self.shape(x), self.dtype(x));
        let rows = self.flatten(x, first_axis..sizes.len())?;
        let width = self.size(rows, first_axis)?;
        let is_row =
            |value: Value| self.ty(value).shape().iter().rev().skip(sizes.len() - first_axis).all(|&size| size == 1);
        let fused = affine.into_iter().flatten().all(|value| is_row(value) && self.rank(value) <= sizes.len());
        let has_f32 = affine.into_iter().flatten().any(|value| self.dtype(value) == DType::F32);
        let weight_dtype = if has_f32 && dtype.is_half() { DType::F32 } else { dtype };
        let mut inputs = vec![rows];
        for (value, neutral) in affine.into_iter().zip([1, 0]) {
            inputs.push(match value.filter(|_| fused) {
                Some(value) => {
                    let value = self.cast(value, weight_dtype)?;
                    let value = self.broadcast(value, &crate::shape::with_rank(&sizes[first_axis..], sizes.len()))?;
                    self.reshape(value, &[width])?
                }
                None => self.full(neutral, weight_dtype, &[width])?,
            });
        }
        let normal = self.push(Op::Norm(Norm { centre, epsilon: epsilon.into() }), &inputs)?;
        let mut result = self.reshape(normal, &sizes)?;
        for (value, mode) in affine.into_iter().zip([Mode::Mul, Mode::Add]) {
            if let Some(value) = value.filter(|_| !fused) {
                let value = self.cast(value, dtype)?;
                result = self.map(mode, &[result, value])?;
            }
        }
        Ok(result)
    }
}
