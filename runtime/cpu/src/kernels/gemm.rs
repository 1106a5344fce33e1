//! The register tile behind convolution, matrix products and attention.
//!
//! Every precision is the same loop over 32-bit *words*: a word of the left operand is broadcast and multiplied with
//! a row of words of the right. A word is one `f32`, two `bf16` or `i16`, or four bytes. Words travel as `f32`.

use std::ptr::null;

use super::dots::Words;
use super::few_rows::FewRows;
use crate::simd::{Vector, prefetch, prefetch_words};

/// The rows of a register tile.
pub const TILE_ROWS: usize = 6;

/// How words are multiplied and summed.
pub trait Dot {
    type Vector: Vector;
    /// Whether sums are `i32`, which takes no residual and no clamp.
    const INTEGER: bool;
    /// Words per turn of the inner loop: narrow tiles need several to hide the loop's own instructions.
    const UNROLL: usize;
    /// Whether [`Self::dot_two`] is the faster. It takes words 0 and 1 of a run, 2 and 3, and so on.
    const IN_TWOS: bool = false;

    /// # Safety
    /// The instructions of the implementation are supported.
    unsafe fn dot(sum: Self::Vector, left: Self::Vector, right: Self::Vector) -> Self::Vector;

    /// Two words of depth, with one `vector` of each of two rows of the right operand.
    ///
    /// # Safety
    /// As for [`Self::dot`], and the rows have that vector.
    #[inline(always)]
    unsafe fn dot_two(
        sum: Self::Vector,
        left: [Self::Vector; 2],
        right: [*const f32; 2],
        vector: usize,
    ) -> Self::Vector {
        let offset = vector * Self::Vector::LANES;
        // SAFETY: the caller's promise.
        unsafe {
            let sum = Self::dot(sum, left[0], Self::Vector::load(right[0].add(offset)));
            Self::dot(sum, left[1], Self::Vector::load(right[1].add(offset)))
        }
    }
}

/// Rows of words, `stride` words apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub first: *const f32,
    pub stride: usize,
}

impl Rows {
    pub const NONE: Self = Self { first: null(), stride: 0 };

    pub fn new(first: *const f32, stride: usize) -> Self {
        Self { first, stride }
    }

    #[inline(always)]
    pub fn is_some(self) -> bool {
        !self.first.is_null()
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> *const f32 {
        self.first.wrapping_add(row * self.stride)
    }

    /// The rows from this position on; `NONE` stays so.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        if self.is_some() { Self { first: self.row(row).wrapping_add(column), ..self } } else { self }
    }
}

/// The left operand. Each row is `taps` runs of `depth` words.
#[derive(Clone, Copy)]
pub enum Left {
    /// One run per row.
    Strided(Rows),
    /// Run `tap` of row `row` starts `offset` words after the address `table[row * stride + tap]`.
    Indirect { table: *const *const f32, stride: usize, offset: usize },
}

impl Left {
    /// # Safety
    /// The table, if any, has this entry.
    #[inline(always)]
    pub unsafe fn run(self, row: usize, tap: usize) -> *const f32 {
        match self {
            Self::Strided(rows) => rows.row(row),
            // SAFETY: the caller's promise.
            Self::Indirect { table, stride, offset } => unsafe { *table.add(row * stride + tap) }.wrapping_add(offset),
        }
    }

    /// The rows from `row` on, each starting at word `word` of run `tap`.
    #[inline(always)]
    pub fn from(self, row: usize, tap: usize, word: usize) -> Self {
        match self {
            Self::Strided(rows) => Self::Strided(rows.from(row, word)),
            Self::Indirect { table, stride, offset } => {
                Self::Indirect { table: table.wrapping_add(row * stride + tap), stride, offset: offset + word }
            }
        }
    }
}

/// What is done to sums while they are in registers: `clamp(start + products + residual)`.
#[derive(Clone, Copy)]
pub struct Finish {
    pub start: Rows,
    pub residual: Rows,
    pub clamp: Option<(f32, f32)>,
}

impl Finish {
    pub const NONE: Self = Self { start: Rows::NONE, residual: Rows::NONE, clamp: None };

    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.start.from(row, column), residual: self.residual.from(row, column), ..self }
    }
}

/// The product of some rows with one panel of the right operand.
///
/// `right` has `taps * depth` rows, readable up to `columns` rounded up to whole vectors. `output` and the operands
/// of `finish` have `rows` rows of `columns` words.
#[derive(Clone, Copy)]
pub struct Panel {
    pub rows: usize,
    pub columns: usize,
    pub taps: usize,
    pub depth: usize,
    pub left: Left,
    pub right: Rows,
    pub output: *mut f32,
    pub output_stride: usize,
    pub finish: Finish,
    /// Where the next panel starts. It is fetched little by little, so that weights arrive while this one computes.
    pub upcoming: *const f32,
    /// Rows like the output's that will be written soon, and so are worth fetching; may be `Rows::NONE`.
    pub destination: Rows,
    /// Whether the left operand is likely to be out of the cache.
    pub left_is_cold: bool,
}

impl Panel {
    /// Prefetches the rows that a tile will finish with, and those that the next one will start with. Hardware does
    /// not foresee these: they come in bursts, from several rows at once.
    #[inline(never)]
    unsafe fn fetch_around(&self, first: usize, rows: usize) {
        for operand in [self.destination, self.finish.residual].into_iter().filter(|operand| operand.is_some()) {
            (first..first + rows).for_each(|row| prefetch_words(operand.row(row), self.columns));
        }
        if self.left_is_cold {
            for row in first + rows..first + 2 * rows {
                match self.left {
                    Left::Strided(left) => prefetch_words(left.row(row), self.depth),
                    // SAFETY: the table has this row. Earlier taps lie where earlier rows have already been.
                    left if row < self.rows => prefetch_words(unsafe { left.run(row, self.taps - 1) }, self.depth),
                    _ => {}
                }
            }
        }
    }
}

/// Computes `tiles` tiles from row `first` on, prefetching `pace` bytes for each word of depth.
pub type Tiles = unsafe fn(panel: &Panel, first: usize, tiles: usize, ahead: *const u8, pace: usize);

/// The tiles of one precision on one instruction set.
#[derive(Clone, Copy)]
pub struct Gemm {
    pub name: &'static str,
    pub words: Words,
    pub lanes: usize,
    /// By the vectors of a row, from 1. Each has every height from 1 on, or only 1 and [`TILE_ROWS`].
    pub tiles: &'static [&'static [Tiles]],
    pub few_rows: FewRows,
    /// The same for [narrow](crate::packing::Packing::narrow) panels, if words are `i16`.
    pub few_rows_narrow: FewRows,
    /// Is offered each panel first, and says whether it took it.
    pub matrix_unit: Option<unsafe fn(&Panel) -> bool>,
}

impl Gemm {
    /// The most columns of a panel.
    pub fn width(&self) -> usize {
        self.lanes * self.tiles.len()
    }

    /// # Safety
    /// The pointers are valid as [`Panel`] documents, and it has 1 to `self.width()` columns and some rows.
    #[inline]
    pub unsafe fn run(&self, panel: &Panel) {
        // SAFETY: the caller's promise.
        if self.matrix_unit.is_some_and(|try_run| unsafe { try_run(panel) }) {
            return;
        }
        let vectors = panel.columns.div_ceil(self.lanes);
        let kernels = &self.tiles[vectors - 1];
        let count = match kernels.len() {
            5 => panel.rows.div_ceil(5),
            _ => panel.rows.div_ceil(TILE_ROWS),
        };
        // Tiles of nearly equal height, as a last one of a row or two would wait on the latency of its sums.
        let (height, taller) = (panel.rows / count, panel.rows % count);
        let runs = match kernels.len() {
            2 => [(TILE_ROWS, panel.rows / TILE_ROWS), (1, panel.rows % TILE_ROWS)],
            _ => [(height + 1, taller), (height, count - taller)],
        };
        let pace = (vectors * self.lanes * 4).div_ceil(count).min(2 * self.width());
        let (mut row, mut ahead) = (0, panel.upcoming.cast::<u8>());
        for (height, tiles) in runs.into_iter().filter(|&(_, tiles)| tiles > 0) {
            // SAFETY: the caller's promise; a `Gemm` is handed out only for supported instructions.
            unsafe { kernels[height.min(kernels.len()) - 1](panel, row, tiles, ahead, pace) };
            (row, ahead) = (row + height * tiles, ahead.wrapping_add(tiles * pace * panel.taps * panel.depth));
        }
    }
}

/// The body of [`Tiles`], for `ROWS` rows of `VECTORS` vectors.
#[inline(always)]
pub unsafe fn tiles<D: Dot, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel,
    first: usize,
    tiles: usize,
    mut ahead: *const u8,
    pace: usize,
) {
    let lanes = D::Vector::LANES;
    let last_lanes = panel.columns - (VECTORS - 1) * lanes;
    // SAFETY: all accesses stay within the rows and columns that `Panel` documents.
    unsafe {
        for tile in 0..tiles {
            let row = first + tile * ROWS;
            if panel.left_is_cold || panel.destination.is_some() {
                panel.fetch_around(row, ROWS);
            }
            let mut sums = [[D::Vector::splat(0.0); VECTORS]; ROWS];
            if panel.finish.start.is_some() {
                for (index, sums) in sums.iter_mut().enumerate() {
                    *sums = load_row(panel.finish.start.row(row + index), last_lanes);
                }
            }
            let mut right = panel.right.first;
            for tap in 0..panel.taps {
                let mut left = [null(); ROWS];
                for (index, left) in left.iter_mut().enumerate() {
                    *left = panel.left.run(row + index, tap);
                }
                let mut word = 0;
                while word + D::UNROLL <= panel.depth {
                    prefetch(ahead);
                    prefetch(ahead.wrapping_add(64));
                    ahead = ahead.wrapping_add(pace * D::UNROLL);
                    for _ in 0..if D::IN_TWOS { D::UNROLL / 2 } else { 0 } {
                        let second = right.wrapping_add(panel.right.stride);
                        accumulate_two::<D, ROWS, VECTORS>(&mut sums, &left, word, [right, second]);
                        (word, right) = (word + 2, second.wrapping_add(panel.right.stride));
                    }
                    for _ in 0..if D::IN_TWOS { 0 } else { D::UNROLL } {
                        accumulate::<D, ROWS, VECTORS>(&mut sums, &left, word, right);
                        (word, right) = (word + 1, right.wrapping_add(panel.right.stride));
                    }
                }
                while D::UNROLL > 1 && word < panel.depth {
                    accumulate::<D, ROWS, VECTORS>(&mut sums, &left, word, right);
                    (word, right) = (word + 1, right.wrapping_add(panel.right.stride));
                }
            }
            if !D::INTEGER && panel.finish.residual.is_some() {
                for (index, sums) in sums.iter_mut().enumerate() {
                    let residual: [_; VECTORS] = load_row(panel.finish.residual.row(row + index), last_lanes);
                    for vector in 0..VECTORS {
                        sums[vector] = sums[vector] + residual[vector];
                    }
                }
            }
            if let (false, Some((low, high))) = (D::INTEGER, panel.finish.clamp) {
                for sums in &mut sums {
                    for sum in sums {
                        *sum = sum.clamp(sum.constant(low), sum.constant(high));
                    }
                }
            }
            let (output, stride) = (panel.output, panel.output_stride);
            for (index, sums) in sums.iter().enumerate() {
                let to = output.add((row + index) * stride);
                for (vector, sum) in sums.iter().enumerate() {
                    sum.store_up_to(to.add(vector * lanes), if vector + 1 < VECTORS { lanes } else { last_lanes });
                }
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn load_row<V: Vector, const VECTORS: usize>(from: *const f32, last_lanes: usize) -> [V; VECTORS] {
    // SAFETY: the caller's row has `VECTORS - 1` whole vectors and `last_lanes` more words.
    unsafe {
        let mut row = [V::load_up_to(from.add((VECTORS - 1) * V::LANES), last_lanes); VECTORS];
        for (vector, value) in row[..VECTORS - 1].iter_mut().enumerate() {
            *value = V::load(from.add(vector * V::LANES));
        }
        row
    }
}

#[inline(always)]
unsafe fn accumulate<D: Dot, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[D::Vector; VECTORS]; ROWS],
    left: &[*const f32; ROWS],
    word: usize,
    right: *const f32,
) {
    // SAFETY: `word` is within each run, and `right` is a row of whole vectors.
    unsafe {
        let right: [_; VECTORS] = load_row(right, D::Vector::LANES);
        for row in 0..ROWS {
            let left = D::Vector::splat(left[row].add(word).read_unaligned());
            for vector in 0..VECTORS {
                sums[row][vector] = D::dot(sums[row][vector], left, right[vector]);
            }
        }
    }
}

#[inline(always)]
unsafe fn accumulate_two<D: Dot, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[D::Vector; VECTORS]; ROWS],
    left: &[*const f32; ROWS],
    word: usize,
    right: [*const f32; 2],
) {
    // SAFETY: `word` and the next are within each run, and `right` is rows of whole vectors.
    unsafe {
        for (sums, left) in sums.iter_mut().zip(left) {
            let first = D::Vector::splat(left.add(word).read_unaligned());
            let second = D::Vector::splat(left.add(word + 1).read_unaligned());
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum = D::dot_two(*sum, [first, second], right, vector);
            }
        }
    }
}
