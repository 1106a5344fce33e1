//! The product of one, two or three rows with many panels, as in a decoder or a recurrent layer.
//!
//! Each weight is used so few times that memory sets the pace, and a core gets the most from memory when it reads
//! several streams at once. So the registers that a tile gives to rows go to panels that lie far apart.

use super::gemm::{Dot, Finish, Left, Rows, TILE_ROWS, load_row};
use crate::simd::{Vector, Vectorized};

/// The most rows that leave registers for a second panel.
pub const FEW_ROWS: usize = TILE_ROWS / 2;

/// As a [`Panel`](super::gemm::Panel), for several whole ones side by side.
pub struct Panels {
    pub count: usize,
    pub taps: usize,
    pub depth: usize,
    pub left: Left,
    /// The first panel, and the words from one to the next.
    pub right: Rows,
    pub panel_stride: usize,
    pub output: Rows,
    pub finish: Finish,
    /// Whether the last panels come first, which changes no result.
    pub backwards: bool,
}

/// By the number of rows, from 1.
pub type FewRows = [unsafe fn(&Panels); FEW_ROWS];

/// The body of [`FewRows`], for panels of `VECTORS` vectors. `NARROW` ones hold bytes in place of `i16`.
#[inline(always)]
pub unsafe fn multiply<D: Dot, const ROWS: usize, const VECTORS: usize, const NARROW: bool>(panels: &Panels) {
    let Panels { count, taps, depth, left, right, panel_stride, output, finish, backwards } = *panels;
    let (lanes, streams) = (D::Vector::LANES, TILE_ROWS / ROWS);
    let groups = count.div_ceil(streams);
    // SAFETY: all accesses stay within the rows and panels that `Panels` documents.
    unsafe {
        for turn in 0..groups {
            let group = if backwards { groups - 1 - turn } else { turn };
            // Sums are by stream, then by row. A stream with no panel left computes the last one again.
            let (mut sums, mut columns) = ([[D::Vector::splat(0.0); VECTORS]; TILE_ROWS], [0; TILE_ROWS]);
            let mut starts = [right.first; TILE_ROWS];
            for index in 0..TILE_ROWS {
                let panel = (index / ROWS * groups + group).min(count - 1);
                (starts[index], columns[index]) = (right.first.add(panel * panel_stride), panel * VECTORS * lanes);
                if finish.start.is_some() {
                    sums[index] = load_row(finish.start.row(index % ROWS).add(columns[index]), lanes);
                }
            }
            let mut offset = 0;
            for tap in 0..taps {
                let mut runs = [right.first; ROWS];
                for (row, run) in runs.iter_mut().enumerate() {
                    *run = left.run(row, tap);
                }
                for word in 0..depth {
                    for stream in 0..streams {
                        let from = starts[stream * ROWS].add(offset);
                        let mut weights = [D::Vector::splat(0.0); VECTORS];
                        for (vector, weights) in weights.iter_mut().enumerate() {
                            *weights = match NARROW {
                                true => D::Vector::load_widened(from.add(vector * lanes / 2).cast()),
                                false => D::Vector::load(from.add(vector * lanes)),
                            };
                        }
                        for (row, run) in runs.iter().enumerate() {
                            let (left, index) = (D::Vector::splat(run.add(word).read_unaligned()), stream * ROWS + row);
                            for vector in 0..VECTORS {
                                sums[index][vector] = D::dot(sums[index][vector], left, weights[vector]);
                            }
                        }
                    }
                    offset += right.stride;
                }
            }
            for index in 0..TILE_ROWS {
                for (vector, &sum) in sums[index].iter().enumerate() {
                    let (mut sum, row, column) = (sum, index % ROWS, columns[index] + vector * lanes);
                    if !D::INTEGER && finish.residual.is_some() {
                        sum = sum + D::Vector::load(finish.residual.row(row).add(column));
                    }
                    if let (false, Some((low, high))) = (D::INTEGER, finish.clamp) {
                        sum = sum.clamp(sum.constant(low), sum.constant(high));
                    }
                    sum.store(output.row(row).add(column).cast_mut());
                }
            }
        }
    }
}

/// Turns a narrow panel into `words` words of `i16`, a whole number of vectors, for a tile of many rows.
pub struct Widen {
    pub input: *const i8,
    pub words: usize,
    pub output: *mut f32,
}

impl Vectorized for Widen {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let Self { input, words, output } = *self;
        for word in (0..words / V::LANES).map(|vector| vector * V::LANES) {
            // SAFETY: within the two panels.
            unsafe { V::load_widened(input.add(2 * word)).store(output.add(word)) };
        }
    }
}
