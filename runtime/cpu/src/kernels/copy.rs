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
    let along = if block.target.column <= block.target.row || block.rows == 1 { block } else { &flipped };
    let (from, to) = (along.sources[0], along.target);
    // SAFETY: the caller's promise.
    unsafe {
        if from.column == 1 && to.column == 1 && along.columns * size >= 16 {
            if size == 4 && along.columns <= 256 {
                return set.run(&ShortRows(along));
            }
            let start = |plane: Plane, row: usize| plane.first.add(row * plane.row * size);
            return (0..along.rows).for_each(|row| bytes(start(from, row), start(to, row), along.columns * size));
        }
        let interleaves = along.columns <= 3 && along.columns > 1 && to.row == along.columns;
        if size == 4
            && from.row == 1
            && from.column != 0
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
        match size {
            1 | 2 if from.row == 1 && from.column > 1 && to.column == 1 && along.rows.min(along.columns) >= 8 => {
                if size == 1 { transpose_in_words::<u8, 8>(along) } else { transpose_in_words::<u16, 4>(along) }
            }
            1 => elements::<u8>(along),
            2 => elements::<u16>(along),
            4 => elements::<u32>(along),
            _ => elements::<u64>(along),
        }
    }
}

/// `memcpy`, but for long copies between places that lie a little apart in their pages. The C library would use
/// `rep movsb`, which is then ten times slower on AMD's Zen 3, so these go in pieces that are too short for it.
///
/// # Safety
/// Both pointers are valid for `count` bytes, which do not overlap.
#[inline(always)]
pub unsafe fn bytes(from: *const u8, to: *mut u8, count: usize) {
    const PIECE: usize = 2048;
    // SAFETY: the caller's promise.
    unsafe {
        if count <= PIECE || !(1..64).contains(&(to.addr().wrapping_sub(from.addr()) % 4096)) {
            return from.copy_to_nonoverlapping(to, count);
        }
        (0..count).step_by(PIECE).for_each(|at| from.add(at).copy_to_nonoverlapping(to.add(at), PIECE.min(count - at)));
    }
}

/// Writes `count` copies of an element of `size` bytes.
///
/// # Safety
/// Both pointers are valid for that, and aligned for the element.
#[inline]
pub unsafe fn repeat(from: *const u8, size: usize, to: *mut u8, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match size {
            1 => to.write_bytes(*from, count),
            2 => line::<u16, 0>(from.cast(), to.cast(), count),
            4 => line::<u32, 0>(from.cast(), to.cast(), count),
            _ => line::<u64, 0>(from.cast(), to.cast(), count),
        }
    }
}

impl Block {
    fn flipped(&self) -> Self {
        let flip = |plane: Plane| Plane { row: plane.column, column: plane.row, ..plane };
        Self { rows: self.columns, columns: self.rows, sources: self.sources.map(flip), target: flip(self.target) }
    }
}

/// Transposes squares of `N` by `N` elements, each of whose rows fills a `u64`. Both sides have at least `N`, and the
/// last squares overlap those before.
unsafe fn transpose_in_words<T: Copy, const N: usize>(block: &Block) {
    let Block { rows, columns, sources: [from, ..], target: to } = *block;
    let starts = |count: usize| (0..count).step_by(N).map(move |start| start.min(count - N));
    for (row, column) in starts(rows).flat_map(|row| starts(columns).map(move |column| (row, column))) {
        let mut words: [u64; N] = std::array::from_fn(|at| {
            // SAFETY: the square is within the plane.
            u64::from_le(unsafe { from.at::<T>(row, column + at).cast::<u64>().read_unaligned() })
        });
        // Swaps the corners of ever smaller squares.
        for (bits, low) in [(32, 0x0000_0000_ffff_ffff), (16, 0x0000_ffff_0000_ffff), (8, 0x00ff_00ff_00ff_00ff)] {
            let distance = bits * N / 64;
            for at in (0..N).filter(|at| distance > 0 && at & distance == 0) {
                let change = (words[at] >> bits ^ words[at + distance]) & low;
                words[at] ^= change << bits;
                words[at + distance] ^= change;
            }
        }
        for (at, word) in words.into_iter().enumerate() {
            // SAFETY: the square is within the plane.
            unsafe { to.at::<T>(row + at, column).cast::<u64>().write_unaligned(word.to_le()) };
        }
    }
}

/// Known strides and lengths let the compiler vectorise these loops.
unsafe fn elements<T: Copy>(block: &Block) {
    let Block { rows, columns, sources: [from, ..], target: to } = *block;
    // SAFETY: the caller's promise.
    unsafe {
        match (columns, from.column, to.column) {
            (2, 0 | 1, 1) => return short_rows::<T, 2>(block),
            (3, 0 | 1, 1) => return short_rows::<T, 3>(block),
            (4, 0 | 1, 1) => return short_rows::<T, 4>(block),
            (8, 0 | 1, 1) => return short_rows::<T, 8>(block),
            _ => {}
        }
        let Block { rows, columns, sources: [from, ..], target: to } =
            if columns < rows.min(8) { block.flipped() } else { *block };
        for row in 0..rows {
            let (first, target) = (from.at::<T>(row, 0), to.at::<T>(row, 0));
            match (from.column, to.column) {
                (0, 1) => line::<T, 0>(first, target, columns),
                (2, 1) => line::<T, 2>(first, target, columns),
                (3, 1) => line::<T, 3>(first, target, columns),
                (4, 1) => line::<T, 4>(first, target, columns),
                _ => (0..columns).for_each(|column| *to.at::<T>(row, column) = *from.at::<T>(row, column)),
            }
        }
    }
}

#[inline(always)]
unsafe fn line<T: Copy, const STRIDE: usize>(from: *const T, to: *mut T, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let first = *from;
        (0..count).for_each(|at| *to.add(at) = if STRIDE == 0 { first } else { *from.add(at * STRIDE) });
    }
}

/// Rows of `N` adjacent elements, from as many or from one.
unsafe fn short_rows<T: Copy, const N: usize>(block: &Block) {
    let Block { rows, sources: [from, ..], target: to, .. } = *block;
    let (first, target) = (from.first.cast::<T>(), to.first.cast::<[T; N]>());
    let at = |row| to.at::<T>(row, 0).cast::<[T; N]>();
    // SAFETY: the caller's promise.
    unsafe {
        match (from.column, from.row, to.row == N) {
            (0, 1, true) => (0..rows).for_each(|row| *target.add(row) = [*first.add(row); N]),
            (0, ..) => (0..rows).for_each(|row| *at(row) = [*from.at(row, 0); N]),
            _ => (0..rows).for_each(|row| *at(row) = *from.at::<T>(row, 0).cast()),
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_copy_in_pieces_moves_just_its_bytes() {
        let mut memory: Vec<_> = (0..16384).map(|at| (at % 251) as u8).collect();
        let (mut expected, start) = (memory.clone(), memory.as_mut_ptr());
        expected.copy_within(..5000, 8192 + 16);
        // SAFETY: both ranges are within `memory`, and apart.
        unsafe { super::bytes(start, start.add(8192 + 16), 5000) };
        assert!(memory == expected);
    }
}
