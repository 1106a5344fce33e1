//! `Gather`, whose positions come from data, and are checked as they are read.

use std::ops::Range;

use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Result, shape};

use super::Split;
use crate::kernels::copy;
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
        shape::wrap_index(index, size).ok_or_else(move || shape::index_error(index, size))
    }

    /// Copies the rows that some indices name, each of `length` bytes. A constant length spares a call for each.
    #[inline(always)]
    unsafe fn gather(self, which: Range<usize>, from: *const u8, to: *mut u8, length: usize) -> Result<()> {
        for at in which {
            // SAFETY: the caller's promise, and the index is checked.
            unsafe { copy::bytes(from.add(self.get(at)? * length), to.add(at * length), length) };
        }
        Ok(())
    }
}

/// Indices that go up or down one by one, as those of padding and of a flip do.
#[derive(Clone, Copy)]
struct Stretch {
    first: usize,
    count: usize,
    is_reversed: bool,
}

impl Indices {
    /// Lists the stretches of `count` indices, and returns how many they are, unless `room` is too small.
    unsafe fn stretches(self, count: usize, room: &mut [Stretch]) -> Result<Option<usize>> {
        let mut listed = 0_usize;
        for at in 0..count {
            // SAFETY: the caller's promise.
            let index = unsafe { self.get(at) }?;
            if let Some(last) = room[..listed].last_mut() {
                let is_reversed = index < last.first;
                if index.abs_diff(last.first) == last.count && (last.count == 1 || is_reversed == last.is_reversed) {
                    *last = Stretch { count: last.count + 1, is_reversed, ..*last };
                    continue;
                }
            }
            let Some(next) = room.get_mut(listed) else { return Ok(None) };
            (*next, listed) = (Stretch { first: index, count: 1, is_reversed: false }, listed + 1);
        }
        Ok(Some(listed))
    }
}

/// Indices that were checked once for many blocks.
#[derive(Clone, Copy)]
enum Checked<'a> {
    Stretches(&'a [Stretch]),
    Positions(&'a [usize]),
}

type CopyBlocks = unsafe fn(Checked, blocks: usize, size: usize, from: *const u8, to: *mut u8);

/// Gathers from `blocks` of `size` rows that are one `T` each.
unsafe fn copy_blocks<T: Copy>(indices: Checked, blocks: usize, size: usize, from: *const u8, to: *mut u8) {
    let mut to = to.cast::<T>();
    // SAFETY: the caller's promise.
    unsafe {
        for from in (0..blocks).map(|block| from.cast::<T>().add(block * size)) {
            match indices {
                Checked::Positions(positions) => {
                    for (at, &position) in positions.iter().enumerate() {
                        to.add(at).write_unaligned(from.add(position).read_unaligned());
                    }
                    to = to.add(positions.len());
                }
                Checked::Stretches(stretches) => {
                    for &Stretch { first, count, is_reversed } in stretches {
                        if is_reversed || count == 1 {
                            (0..count).for_each(|at| to.add(at).write_unaligned(from.add(first - at).read_unaligned()));
                        } else {
                            copy::bytes(from.add(first).cast(), to.cast(), count * size_of::<T>());
                        }
                        to = to.add(count);
                    }
                }
            }
        }
    }
}

pub fn gather(planner: &mut Planner, axis: usize, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    const MOST_STRETCHES: usize = 32;
    const MOST_POSITIONS: usize = 1 << 14;
    let [outer, size, inner] = shape::around(&inputs[0].layout.shape, axis);
    let (count, length, wide) = (inputs[1].layout.count(), inner * output.dtype.size(), inputs[1].dtype == DType::I64);
    let by_blocks: Option<CopyBlocks> = match length {
        _ if outer < 4 => None,
        1 => Some(copy_blocks::<u8>),
        2 => Some(copy_blocks::<u16>),
        4 => Some(copy_blocks::<u32>),
        8 => Some(copy_blocks::<u64>),
        _ => None,
    };
    let (data, indices, output) =
        (planner.address(&inputs[0])?, planner.address(&inputs[1])?, planner.address(output)?);
    let keeps_positions = by_blocks.is_some() && count <= MOST_POSITIONS;
    let scratch_bytes = if keeps_positions { count * size_of::<usize>() } else { 0 };
    let cycles = (outer * count).saturating_mul(2 + length / 8);
    Split::push(planner, outer * count, cycles, scratch_bytes, move |frame, rows, scratch| {
        let indices = Indices { first: frame.at(&indices), wide, size };
        let mut room = [Stretch { first: 0, count: 0, is_reversed: false }; MOST_STRETCHES];
        let room = &mut room[..if by_blocks.is_some() { MOST_STRETCHES.min(count / 4) } else { 0 }];
        // SAFETY: there are this many indices, and the scratch memory has room for the positions that are kept.
        let checked = unsafe {
            match indices.stretches(count, room)? {
                Some(listed) => Some(Checked::Stretches(&room[..listed])),
                None if keeps_positions => {
                    (0..count)
                        .try_for_each(|at| indices.get(at).map(|it| scratch.cast::<usize>().add(at).write(it)))?;
                    Some(Checked::Positions(std::slice::from_raw_parts(scratch.cast(), count)))
                }
                None => None,
            }
        };
        let mut block = rows.start / count;
        while block * count < rows.end {
            let which = rows.start.saturating_sub(block * count)..count.min(rows.end - block * count);
            let whole = by_blocks.zip(checked).filter(|_| which.len() == count);
            let blocks = if whole.is_some() { rows.end / count - block } else { 1 };
            // SAFETY: the blocks are within the data and the output, and these rows are this task's.
            unsafe {
                let (from, to) =
                    (frame.at(&data).add(block * size * length), frame.at(&output).add(block * count * length));
                match (whole, length) {
                    (Some((copy, checked)), _) => copy(checked, blocks, size, from, to),
                    (_, 1) => indices.gather(which, from, to, 1)?,
                    (_, 2) => indices.gather(which, from, to, 2)?,
                    (_, 4) => indices.gather(which, from, to, 4)?,
                    (_, 8) => indices.gather(which, from, to, 8)?,
                    _ => indices.gather(which, from, to, length)?,
                }
            }
            block += blocks;
        }
        Ok(())
    });
    Ok("")
}
