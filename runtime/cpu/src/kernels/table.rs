//! Replaces each byte by its entry in a table.

use crate::simd::InstructionSet;

/// Whether [`look_up`] takes a vector of bytes at a time, and so beats any arithmetic on floats.
pub fn is_vectorised(set: InstructionSet) -> bool {
    set.has_avx2()
}

pub fn look_up(set: InstructionSet, table: &[u8; 256], input: &[u8], output: &mut [u8]) {
    let done = match is_vectorised(set) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: such a set includes AVX2.
        true => unsafe { shuffle(table, input, output) },
        _ => 0,
    };
    output[done..].iter_mut().zip(&input[done..]).for_each(|(to, &byte)| *to = table[usize::from(byte)]);
}

/// Looks up the whole vectors, and counts their bytes.
///
/// A shuffle picks from one row of 16 entries, and gives 0 for a negative index. An index that drops by 16 for each row
/// thus picks from all rows up to its own, so each row is held as its difference from the one before. The upper half of
/// the table is a second such table, for the negative bytes.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn shuffle(table: &[u8; 256], input: &[u8], output: &mut [u8]) -> usize {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    let mut rows = cast::<_, [[u128; 8]; 2]>(*table);
    rows.iter_mut().for_each(|half| (1..8).rev().for_each(|row| half[row] ^= half[row - 1]));
    let rows = rows.map(|half| half.map(|row| cast::<_, __m256i>([row; 2])));
    for (to, &from) in output.as_chunks_mut::<32>().0.iter_mut().zip(input.as_chunks::<32>().0) {
        let mut entries = _mm256_setzero_si256();
        for (half, flip) in rows.iter().zip([0, i8::MIN]) {
            let mut index = _mm256_xor_si256(cast(from), _mm256_set1_epi8(flip));
            for &row in half {
                entries = _mm256_xor_si256(entries, _mm256_shuffle_epi8(row, index));
                index = _mm256_subs_epi8(index, _mm256_set1_epi8(16));
            }
        }
        *to = cast(entries);
    }
    input.len() / 32 * 32
}
