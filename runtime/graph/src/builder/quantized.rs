//! Products of 8-bit integers with zero points. The kernels multiply the stored values; the zero points become
//! corrections that fuse into the epilogue.

use super::Padding;
use crate::op::{ReduceMode, Window};
use crate::{Builder, DType, Extent, Mode, Result, Value, ensure};

impl Builder {
    /// `(a - a_zero) (b - b_zero)` in i32, for u8 or i8 matrices of rank 2 or more. Each zero point has its matrix's
    /// dtype and broadcasts against it: one number, one for each row of `a`, or one for each column of `b`.
    pub fn integer_matmul(
        &mut self,
        a: Value,
        a_zero: Option<Value>,
        b: Value,
        b_zero: Option<Value>,
    ) -> Result<Value> {
        let (b, b_zero) = self.signed(b, b_zero)?;
        let a_zero = self.offset(a_zero)?;
        let mut sums = self.matmul(a, b)?;
        if let Some(a_zero) = a_zero {
            let columns = self.integer_sums(b, &[self.axis(b, -2)?])?;
            sums = self.subtract_product(sums, a_zero, columns)?;
        }
        if let Some(b_zero) = b_zero {
            let depth_axis = self.axis(a, -1)?;
            let mut rows = self.integer_sums(a, &[depth_axis])?;
            if let Some(a_zero) = a_zero {
                let depth = self.size_scalar(self.size(a, depth_axis)?, DType::I32)?;
                rows = self.subtract_product(rows, a_zero, depth)?;
            }
            sums = self.subtract_product(sums, b_zero, rows)?;
        }
        Ok(sums)
    }

    /// [`Self::conv`] of `x - x_zero` and `weights - weight_zero` in i32, for u8 or i8 operands. The data's zero point
    /// is one number; the weights' is one number or one for each filter.
    pub fn integer_conv(
        &mut self,
        [mut x, weights]: [Value; 2],
        [x_zero, weight_zero]: [Option<Value>; 2],
        windows: &[Window<impl Extent>],
        groups: usize,
    ) -> Result<Value> {
        let (rank, mut windows) = (self.rank(x), windows.iter().map(|window| window.sized()).collect::<Vec<_>>());
        let (weights, weight_zero) = self.signed(weights, weight_zero)?;
        let x_offset = self.offset(x_zero)?.map(|zero| self.reshape_to_scalar(zero)).transpose()?;
        if let Some(zero) = x_zero.filter(|_| x_offset.is_some()) {
            for (axis, window) in (2..).zip(&mut windows) {
                x = self.pad(x, axis, window.pad_before, window.pad_after, Padding::Constant(zero))?;
                *window = window.padded(0, 0);
            }
        }
        let product = |builder: &mut Self, weights: Value| {
            let sums = builder.conv(x, weights, &windows, groups)?;
            let Some(x_offset) = x_offset else { return Ok(sums) };
            let totals = builder.integer_sums(weights, &(1..rank).collect::<Vec<_>>())?;
            let totals = builder.along_axis(totals, 1, rank)?;
            builder.subtract_product(sums, x_offset, totals)
        };
        let sums = product(self, weights)?;
        let Some(weight_zero) = weight_zero else { return Ok(sums) };
        let mut sizes = self.shape(weights);
        let filters = std::mem::replace(&mut sizes[0], groups.into());
        let ones = self.full(1, DType::I8, &sizes)?;
        let patches = product(self, ones)?;
        let patches = if groups > 1 { self.repeat_each(patches, 1, filters / groups)? } else { patches };
        let weight_zero = self.along_axis(weight_zero, 1, rank)?;
        self.subtract_product(sums, weight_zero, patches)
    }

    /// `x` as i8, and the i32 zero point that keeps its meaning, unless that is 0.
    fn signed(&mut self, x: Value, zero: Option<Value>) -> Result<(Value, Option<Value>)> {
        let dtype = self.dtype(x);
        ensure!(matches!(dtype, DType::U8 | DType::I8), InvalidModel, "expected u8 or i8, found {}", self.ty(x));
        if dtype == DType::I8 {
            return Ok((x, self.offset(zero)?));
        }
        let zero = zero.map_or_else(|| self.scalar(0, dtype), Ok)?;
        let mut shift = |value| {
            let flipped = self.map_scalar(Mode::Xor, value, 0x80)?;
            self.cast(flipped, DType::I8)
        };
        let (x, zero) = (shift(x)?, shift(zero)?);
        Ok((x, self.offset(Some(zero))?))
    }

    /// A zero point in i32, unless it is absent or 0.
    fn offset(&mut self, zero: Option<Value>) -> Result<Option<Value>> {
        let needed = zero.filter(|&zero| self.uniform(zero).is_none_or(|value| value.to_i128() != 0));
        needed.map(|zero| self.cast(zero, DType::I32)).transpose()
    }

    fn integer_sums(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let wide = self.cast(x, DType::I32)?;
        self.reduce(ReduceMode::Sum, wide, axes)
    }

    fn subtract_product(&mut self, from: Value, a: Value, b: Value) -> Result<Value> {
        let product = self.mul(a, b)?;
        self.sub(from, product)
    }
}
