//! Operands that broadcast together, such as indices or coordinates, and are read a run of points at a time.

use std::ops::Range;

use megenginelite_graph::schedule::Operand;
use megenginelite_graph::shape::{self, Dims};
use megenginelite_graph::{DType, Result};

use crate::frame::{Address, Frame};
use crate::planner::Planner;

/// The most points in a run.
pub const RUN: usize = 256;

pub struct Points {
    rows: Dims,
    columns: usize,
    operands: Vec<PointInput>,
}

struct PointInput {
    address: Address,
    dtype: DType,
    /// Of the rows' axes, and then of the columns, where it is 0 or 1.
    strides: Dims,
}

impl Points {
    /// The operands are contiguous.
    pub fn new(planner: &mut Planner, operands: &[Operand]) -> Result<Self> {
        let all = operands.iter().try_fold(Vec::new(), |all, operand| shape::broadcast(&all, &operand.layout.shape))?;
        let layouts: Vec<_> = operands.iter().map(|operand| operand.layout.broadcast(&all)).collect();
        let (mut rows, strides) = shape::coalesce(&all, &layouts.iter().map(|it| &it.strides[..]).collect::<Vec<_>>());
        let sources = operands.iter().zip(strides).map(|(operand, strides)| {
            Ok(PointInput { address: planner.address(operand)?, dtype: operand.dtype, strides })
        });
        Ok(Self { columns: rows.pop().unwrap_or(1), rows, operands: sources.collect::<Result<_>>()? })
    }

    pub fn count(&self) -> usize {
        self.rows.iter().product::<usize>() * self.columns
    }

    /// Cuts `points` into runs that lie within a row.
    pub fn runs(&self, mut points: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let end = (points.start + 1).next_multiple_of(self.columns).min(points.start + RUN).min(points.end);
            Some(std::mem::replace(&mut points.start, end)..end).filter(|run| !run.is_empty())
        })
    }

    /// An operand's elements for a run: one for each point, or one for all.
    #[inline(always)]
    unsafe fn elements<T>(&self, frame: &Frame, operand: usize, run: &Range<usize>) -> &[T] {
        let PointInput { address, strides, .. } = &self.operands[operand];
        let (row, across) = (run.start / self.columns, strides[self.rows.len()]);
        let offset = shape::offset_of(row, &self.rows, &strides[..self.rows.len()]) + run.start % self.columns * across;
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(frame.at(address).cast::<T>().add(offset), (run.len() * across).max(1)) }
    }

    /// The row-major position of each point of a run in axes of `sizes`, which the first operands index.
    ///
    /// # Safety
    /// `frame` holds the operands, and `run` is from [`Self::runs`].
    #[inline]
    pub unsafe fn positions<'a>(
        &self,
        frame: &Frame,
        sizes: &[usize],
        run: &Range<usize>,
        room: &'a mut [usize; RUN],
    ) -> Result<&'a [usize]> {
        let positions = &mut room[..run.len()];
        positions.fill(0);
        let mut stride = 1_usize;
        for (operand, &size) in sizes.iter().enumerate().rev() {
            // SAFETY: the caller's promise.
            unsafe {
                match self.operands[operand].dtype {
                    DType::I64 => add_axis(positions, self.elements::<i64>(frame, operand, run), size, stride)?,
                    _ => add_axis(positions, self.elements::<i32>(frame, operand, run), size, stride)?,
                }
            }
            stride = stride.wrapping_mul(size);
        }
        Ok(positions)
    }

    /// Reads an operand of floats for each point of a run.
    ///
    /// # Safety
    /// As for [`Self::positions`].
    pub unsafe fn floats(&self, frame: &Frame, operand: usize, run: &Range<usize>, values: &mut [f64]) {
        fn copy<T: Copy + Into<f64>>(from: &[T], to: &mut [f64]) {
            match from {
                &[only] => to.fill(only.into()),
                _ => to.iter_mut().zip(from).for_each(|(to, &from)| *to = from.into()),
            }
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self.operands[operand].dtype {
                DType::F64 => copy(self.elements::<f64>(frame, operand, run), values),
                _ => copy(self.elements::<f32>(frame, operand, run), values),
            }
        }
    }
}

/// Has no branch for each index, so that the compiler vectorises it.
#[inline(always)]
fn add_axis<T: Copy + Into<i64>>(positions: &mut [usize], indices: &[T], size: usize, stride: usize) -> Result<()> {
    // Turns negative at an index that is out of range.
    let mut signs = 0;
    let mut wrap = |index: T| {
        let index: i64 = index.into();
        let wrapped = index + (index >> 63 & size as i64);
        signs |= wrapped | (size as i64 - 1).wrapping_sub(wrapped);
        wrapped as usize
    };
    let add = |position: &mut usize, offset: usize| *position = position.wrapping_add(offset);
    match (indices, stride) {
        (&[only], _) => {
            let offset = wrap(only).wrapping_mul(stride);
            positions.iter_mut().for_each(|position| add(position, offset));
        }
        (_, 1) => positions.iter_mut().zip(indices).for_each(|(position, &index)| add(position, wrap(index))),
        _ => positions.iter_mut().zip(indices).for_each(|(to, &index)| add(to, wrap(index).wrapping_mul(stride))),
    }
    if signs >= 0 {
        return Ok(());
    }
    let bad = indices.iter().map(|&index| index.into()).find(|&index| shape::wrap_index(index, size).is_none());
    bad.map_or(Ok(()), |index| Err(shape::index_error(index, size)))
}
