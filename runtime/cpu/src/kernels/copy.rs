//! Copies between planes with any strides.

use super::elementwise::{Block, Plane};
use super::gemm::Rows;
use super::transpose::Transpose;
use crate::simd::{InstructionSet, Vector, Vectorized};

/// Copies the first source of `block`, whose elements have `size` bytes, to its target.
///
/// # Safety
/// The two planes are valid as [`Block`] documents, and do not overlap.
pub unsafe fn copy(set: InstructionSet, size: usize, block: &Block) {
    let flipped = block.flipped();
    // Along the target's rows, unless they are too short to be worth a loop.
    let (along, across) =
        if block.target.column <= block.target.row || block.rows == 1 { (block, &flipped) } else { (&flipped, block) };
    let (from, to) = (along.sources[0], along.target);
    // SAFETY: the caller's promise.
    unsafe {
        if from.column == 1 && to.column == 1 && along.columns * size >= 16 {
            if size == 4 && along.columns <= 256 {
                return set.run(&ShortRows(along));
            }
            let bytes = |plane: Plane, row: usize| plane.first.add(row * plane.row * size);
            return (0..along.rows).for_each(|row| bytes(from, row).copy_to(bytes(to, row), along.columns * size));
        }
        let interleaves = along.columns <= 3 && along.columns > 1 && to.row == along.columns;
        if size == 4
            && from.row == 1
            && to.column == 1
            && (interleaves || along.rows.min(along.columns) > set.lanes() / 3)
        {
            return set.run(&Transpose {
                input: Rows::new(from.first.cast(), from.column),
                rows: along.columns,
                columns: along.rows,
                output: to.first.cast(),
                output_stride: to.row,
            });
        }
        let block = if along.columns < along.rows.min(8) { across } else { along };
        match size {
            1 => elements::<u8>(block),
            2 => elements::<u16>(block),
            4 => elements::<u32>(block),
            _ => elements::<u64>(block),
        }
    }
}

impl Block {
    fn flipped(&self) -> Self {
        let flip = |plane: Plane| Plane { row: plane.column, column: plane.row, ..plane };
        Self { rows: self.columns, columns: self.rows, sources: self.sources.map(flip), target: flip(self.target) }
    }
}

unsafe fn elements<T: Copy>(block: &Block) {
    let Block { rows, columns, sources: [from, ..], target: to } = *block;
    for row in 0..rows {
        // SAFETY: the caller's promise.
        unsafe {
            if from.column == 0 && to.column == 1 {
                let (value, to) = (*from.at::<T>(row, 0), to.at::<T>(row, 0));
                (0..columns).for_each(|column| *to.add(column) = value);
            } else {
                (0..columns).for_each(|column| *to.at::<T>(row, column) = *from.at::<T>(row, column));
            }
        }
    }
}

/// Rows of words for which a call to `memcpy` would cost as much as the copy.
struct ShortRows<'a>(&'a Block);

impl Vectorized for ShortRows<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Block { rows, columns, sources: [from, ..], target: to } = *self.0;
        for row in 0..rows {
            let (from, to) = (from.at::<f32>(row, 0), to.at::<f32>(row, 0));
            // SAFETY: within the planes that `Block` documents.
            unsafe {
                for_each_vector!(V, columns, |start, count| {
                    V::load_up_to(from.add(start), count).store_up_to(to.add(start), count)
                });
            }
        }
    }
}
