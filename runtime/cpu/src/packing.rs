//! Rearranges the right operand of a product into the panels that the register tile reads.

use half::bf16;
use megenginelite_graph::schedule::Layout;
use megenginelite_graph::{DType, shape};

use crate::kernels::copy::copy;
use crate::kernels::dots::Words;
use crate::kernels::elementwise::{Block, Plane};
use crate::kernels::gemm::Gemm;
use crate::simd::InstructionSet;

/// A packed matrix is panels of `width` columns, the last one cut to whole vectors. A panel has a row of words for
/// each word of depth of each tap. With a `shift`, a row of starting sums follows the panels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub words: Words,
    pub lanes: usize,
    pub width: usize,
    pub columns: usize,
    pub taps: usize,
    /// Elements in a tap.
    pub depth: usize,
    /// What is added to each element of the left operand, which the starting sums take away again.
    pub shift: i32,
    /// Whether words of `i16` are kept as their two bytes, which halves every offset and stride. They are widened as
    /// they are used.
    pub narrow: bool,
}

/// Unpacked matrices, with the shape `[.., columns, filter height, filter width, depth]`.
#[derive(Clone, Copy)]
pub struct Unpacked<'a> {
    /// Where the layout's offset points.
    pub first: *const u8,
    pub dtype: DType,
    pub layout: &'a Layout,
}

impl Packing {
    pub fn new(gemm: &Gemm, columns: usize, taps: usize, depth: usize) -> Self {
        Self {
            words: gemm.words,
            lanes: gemm.lanes,
            width: gemm.width(),
            columns,
            taps,
            depth,
            shift: 0,
            narrow: false,
        }
    }

    pub fn depth_words(&self) -> usize {
        self.depth.div_ceil(self.words.elements())
    }

    pub fn panels(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    fn padded_columns(&self) -> usize {
        self.columns.next_multiple_of(self.lanes)
    }

    /// The offset and the row stride of the panel that starts at `column`.
    #[inline]
    pub fn panel(&self, column: usize) -> (usize, usize) {
        let (columns, halved) = (self.width.min(self.padded_columns().saturating_sub(column)), u32::from(self.narrow));
        ((column >> halved) * self.taps * self.depth_words(), columns >> halved)
    }

    /// The offset of the starting sums.
    pub fn corrections(&self) -> usize {
        (self.padded_columns() >> u32::from(self.narrow)).saturating_mul(self.taps * self.depth_words())
    }

    pub fn matrix_words(&self) -> usize {
        self.corrections().saturating_add(if self.shift == 0 { 0 } else { self.padded_columns() })
    }

    /// Writes the panel that starts at `column` to `panel`, and its starting sums, if any, to `corrections`. Columns
    /// that pad the last vector are left as they are.
    ///
    /// # Safety
    /// `source` is valid and fits this packing, and the two targets have room.
    pub unsafe fn pack(
        &self,
        set: InstructionSet,
        source: Unpacked<'_>,
        [matrix, column]: [usize; 2],
        panel: *mut f32,
        corrections: *mut f32,
    ) {
        let Layout { shape, strides, .. } = source.layout;
        let axis = shape.len() - 4;
        let (columns, stride) = (self.width.min(self.columns - column), self.panel(column).1);
        let first = shape::offset_of(matrix, &shape[..axis], &strides[..axis]) + column * strides[axis];
        let words = self.depth_words();
        for tap in 0..self.taps {
            let offset = first + shape::offset_of(tap, &shape[axis + 1..axis + 3], &strides[axis + 1..axis + 3]);
            let first = source.first.wrapping_add(offset * source.dtype.size()).cast_mut();
            let from = Plane { first, row: strides[axis + 3], column: strides[axis] };
            let row = stride << u32::from(self.narrow);
            let target = Plane { first: panel.wrapping_add(tap * words * stride).cast(), row, column: 1 };
            let block = Block { rows: self.depth, columns, sources: [from; 3], target };
            // SAFETY: the caller's promise.
            unsafe {
                match (self.words, source.dtype) {
                    (Words::F32, DType::F32) => copy(set, 4, &block),
                    (Words::F32, _) => interleave::<i8, f32, 1>(&block, f32::from),
                    (Words::Bf16, _) => interleave::<f32, bf16, 2>(&block, bf16::from_f32),
                    (Words::I16, _) if self.narrow => interleave::<i8, i8, 2>(&block, |byte| byte),
                    (Words::I16, _) => interleave::<i8, i16, 2>(&block, i16::from),
                    (Words::U8 | Words::SmallBytes | Words::I8, _) => interleave::<i8, i8, 4>(&block, |byte| byte),
                }
            }
        }
        if self.shift != 0 {
            // SAFETY: the caller's promise.
            let sums = unsafe { std::slice::from_raw_parts_mut(corrections.cast::<i32>(), columns) };
            sums.fill(0);
            for row in 0..self.taps * words {
                // SAFETY: this row of the panel was just written.
                let row = unsafe { std::slice::from_raw_parts(panel.add(row * stride).cast::<[i8; 4]>(), columns) };
                for (sum, word) in sums.iter_mut().zip(row) {
                    *sum = sum.wrapping_sub(self.shift * word.iter().map(|&byte| i32::from(byte)).sum::<i32>());
                }
            }
        }
    }
}

/// Gathers each `N` rows of the source into one row of words, with zeros after the last.
unsafe fn interleave<From: Copy, To: Copy + Default, const N: usize>(block: &Block, convert: impl Fn(From) -> To) {
    let Block { rows, columns, sources: [from, ..], target } = *block;
    for (word, row) in (0..rows).step_by(N).enumerate() {
        if from.column == 1 && row + N <= rows {
            // The usual layout of a matrix, in a loop that the compiler vectorises.
            let lines: [*const From; N] = std::array::from_fn(|index| from.at::<From>(row + index, 0).cast_const());
            let to = target.at::<[To; N]>(word, 0);
            // SAFETY: the caller's promise.
            (0..columns).for_each(|at| unsafe { *to.add(at) = lines.map(|line| convert(*line.add(at))) });
            continue;
        }
        for column in 0..columns {
            // SAFETY: the caller's promise.
            unsafe {
                let element =
                    |index| if row + index < rows { convert(*from.at(row + index, column)) } else { To::default() };
                *target.at::<[To; N]>(word, column) = std::array::from_fn(element);
            }
        }
    }
}
