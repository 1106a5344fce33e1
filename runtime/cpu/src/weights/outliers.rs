//! Keeps AVX2's quick product of bytes exact.
//!
//! It sums four products in 16 bits, which any `u8` data fits if the positive weights among the four add up to at most
//! 128, and the negative ones to at least -128. Packing takes out the few weights that break this, and their products
//! are added one by one.

use megenginelite_graph::{Constant, Op, Result};

use super::folding;
use crate::packing::Packing;
use crate::simd::InstructionSet;

/// A weight that is 0 in its panel.
#[derive(Clone, Copy)]
pub struct Outlier {
    /// Counted over all matrices.
    pub column: usize,
    pub tap: usize,
    pub element: usize,
    pub weight: i8,
}

#[inline(always)]
fn may_overflow(weights: [i8; 4]) -> bool {
    let [a, b, c, d] = weights.map(i16::from);
    // Twice the greater of the two sums.
    a.abs() + b.abs() + c.abs() + d.abs() + (a + b + c + d).abs() > 256
}

/// Whether a sample of these `i8` weights has so few outliers that the quick product gains. They are rare in weights of
/// 7 bits, and in those with one scale for all columns.
pub fn are_rare(set: InstructionSet, mut weights: &Constant) -> Result<bool> {
    const SAMPLES: usize = 2048;
    while let Some((op, [first, ..])) = weights.recipe()
        && (op.is_view() || matches!(op, Op::Concat { .. }))
    {
        weights = first;
    }
    let tensor = folding::tensor(set, weights)?;
    let (fours, _) = tensor.as_slice::<i8>()?.as_chunks::<4>();
    let samples = fours.iter().step_by((fours.len() / SAMPLES) | 1);
    Ok(samples.len() >= 100 * samples.filter(|&&four| may_overflow(four)).count())
}

/// Moves the outliers of a packed panel, which starts at `column`, to `outliers`. Its rows of `stride` words are summed
/// in twos, half a word with half a word.
pub fn extract(packing: &Packing, panel: &mut [i8], column: usize, stride: usize, outliers: &mut Vec<Outlier>) {
    let (row_bytes, start) = (4 * stride, outliers.len());
    let mut zeros = vec![0; row_bytes];
    for (tap, rows) in panel.chunks_exact_mut(packing.depth_words() * row_bytes).enumerate() {
        for (step, rows) in rows.chunks_mut(2 * row_bytes).enumerate() {
            let (first, second) = rows.split_at_mut(row_bytes);
            let second = if second.is_empty() { &mut zeros[..] } else { second };
            let (first, second) = (first.as_chunks_mut::<2>().0, second.as_chunks_mut::<2>().0);
            // With no branch, so that it is vectorised.
            let halves = first.iter().zip(&*second);
            if !halves.fold(false, |any, (&[a, b], &[c, d])| any | may_overflow([a, b, c, d])) {
                continue;
            }
            for (half, ([a, b], [c, d])) in first.iter_mut().zip(second).enumerate() {
                let mut four = [*a, *b, *c, *d];
                while may_overflow(four) {
                    let largest = (0..4).max_by_key(|&at| four[at].unsigned_abs()).unwrap_or(0);
                    let element = 8 * step + largest / 2 * 4 + half % 2 * 2 + largest % 2;
                    let weight = std::mem::take(&mut four[largest]);
                    outliers.push(Outlier { column: column + half / 2, tap, element, weight });
                }
                [*a, *b, *c, *d] = four;
            }
        }
    }
    outliers[start..].sort_by_key(|outlier| outlier.column);
}
