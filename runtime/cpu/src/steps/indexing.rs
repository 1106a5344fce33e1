//! Operators whose positions come from data, and are checked as they are read.

use std::cmp::Ordering;
use std::ops::Range;

use megenginelite_graph::op::Combine;
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Expr, Mode, Result, Scalar, shape};

use super::{Split, map};
use crate::kernels::typed;
use crate::planner::Planner;

/// Indices into an axis of `size` elements.
#[derive(Clone, Copy)]
pub(super) struct Indices {
    pub first: *const u8,
    pub wide: bool,
    pub size: usize,
}

impl Indices {
    /// # Safety
    /// There is an index number `at`.
    #[inline(always)]
    pub unsafe fn get(self, at: usize) -> Result<usize> {
        let Self { first, wide, size } = self;
        // SAFETY: the caller's promise.
        let index = unsafe { if wide { *first.cast::<i64>().add(at) } else { (*first.cast::<i32>().add(at)).into() } };
        shape::wrap_index(index, size).ok_or_else(move || shape::index_error(index, Some(size)))
    }

    /// Copies the rows that some indices name, each of `length` bytes. A constant length spares a call for each.
    #[inline(always)]
    unsafe fn gather(self, which: Range<usize>, from: *const u8, to: *mut u8, length: usize) -> Result<()> {
        for at in which {
            // SAFETY: the caller's promise, and the index is checked.
            unsafe { from.add(self.get(at)? * length).copy_to_nonoverlapping(to.add(at * length), length) };
        }
        Ok(())
    }
}

pub fn gather(planner: &mut Planner, axis: usize, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let [outer, size, inner] = shape::around(&inputs[0].layout.shape, axis);
    let (count, length, wide) = (inputs[1].layout.count(), inner * output.dtype.size(), inputs[1].dtype == DType::I64);
    let (data, indices, output) =
        (planner.address(&inputs[0])?, planner.address(&inputs[1])?, planner.address(output)?);
    Split::push(planner, outer * count, (outer * count).saturating_mul(2 + length / 8), 0, move |frame, rows, _| {
        let indices = Indices { first: frame.at(&indices), wide, size };
        for block in rows.start / count..rows.end.div_ceil(count) {
            let which = rows.start.saturating_sub(block * count)..count.min(rows.end - block * count);
            // SAFETY: the block is within the data and the output, and these rows are this task's.
            unsafe {
                let (from, to) =
                    (frame.at(&data).add(block * size * length), frame.at(&output).add(block * count * length));
                match length {
                    1 => indices.gather(which, from, to, 1),
                    4 => indices.gather(which, from, to, 4),
                    8 => indices.gather(which, from, to, 8),
                    _ => indices.gather(which, from, to, length),
                }?;
            }
        }
        Ok(())
    });
    Ok("")
}

pub fn scatter(planner: &mut Planner, combine: Combine, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (dtype, [_, size, inner]) = (output.dtype, shape::around(&output.layout.shape, 0));
    map::plan(planner, &Expr::identity(dtype), &inputs[..1], output)?;
    let (count, length, wide) = (inputs[1].layout.count(), inner * dtype.size(), inputs[1].dtype == DType::I64);
    let (indices, updates, output) =
        (planner.address(&inputs[1])?, planner.address(&inputs[2])?, planner.address(output)?);
    let mode = match combine {
        Combine::Replace => None,
        Combine::Add => Some(Mode::Add),
        Combine::Mul => Some(Mode::Mul),
        Combine::Min => Some(Mode::Min),
        Combine::Max => Some(Mode::Max),
    };
    // One task, since updates to the same row apply in order.
    Split::push(planner, 1, 0, 0, move |frame, _, _| {
        let indices = Indices { first: frame.at(&indices), wide, size };
        for at in 0..count {
            // SAFETY: there is a row of updates for each index, which is checked.
            unsafe {
                let (from, to) =
                    (frame.at(&updates).add(at * length), frame.at(&output).add(indices.get(at)? * length));
                let Some(mode) = mode else {
                    from.copy_to_nonoverlapping(to, length);
                    continue;
                };
                for (from, to) in (0..length).step_by(dtype.size()).map(|offset| (from.add(offset), to.add(offset))) {
                    typed::write(
                        dtype,
                        to,
                        typed::apply(mode, dtype, typed::read(dtype, to), typed::read(dtype, from)),
                    );
                }
            }
        }
        Ok(())
    });
    Ok("")
}

/// A number that sorts as `value` does, with NaN greatest and the two zeros equal.
fn sort_key(value: Scalar, dtype: DType) -> u64 {
    const TOP: u64 = 1 << 63;
    match value {
        Scalar::Int(value) if dtype == DType::U64 => value as u64,
        Scalar::Int(value) => value as u64 ^ TOP,
        Scalar::Float(value) => match value.partial_cmp(&0.0) {
            None => u64::MAX,
            Some(Ordering::Less) => !value.to_bits(),
            Some(_) => value.to_bits() | TOP,
        },
    }
}

pub fn argsort(planner: &mut Planner, descending: bool, input: &Operand, output: &Operand) -> Result<&'static str> {
    let (dtype, count, width) = (input.dtype, input.layout.count(), input.layout.shape[input.layout.shape.len() - 1]);
    let (input, output) = (planner.address(input)?, planner.address(output)?);
    Split::push(
        planner,
        count / width,
        count.saturating_mul(50),
        width.saturating_mul(16),
        move |frame, rows, scratch| {
            // SAFETY: the scratch has room for a row of entries; the rows are within both operands, and are ours.
            unsafe {
                let entries = std::slice::from_raw_parts_mut(scratch.cast::<u128>(), width);
                for first in rows.map(|row| row * width) {
                    for (position, entry) in entries.iter_mut().enumerate() {
                        let key = sort_key(
                            typed::read(dtype, frame.at(&input).add((first + position) * dtype.size())),
                            dtype,
                        );
                        // The position breaks ties, which makes the sort stable without memory of its own.
                        *entry = u128::from(if descending { !key } else { key }) << 64 | position as u128;
                    }
                    entries.sort_unstable();
                    for (position, &entry) in entries.iter().enumerate() {
                        *frame.at(&output).cast::<i64>().add(first + position) = entry as i64;
                    }
                }
            }
            Ok(())
        },
    );
    Ok("")
}
