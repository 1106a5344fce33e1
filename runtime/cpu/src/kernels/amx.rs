//! Products of bytes and of `bf16` on Intel's matrix unit, which multiplies 16 rows by 16 words by 16 columns at once.
//!
//! Packed weights already have the form that it reads. Rows of the left operand are copied side by side first, unless
//! they are evenly spaced and fill its registers.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::LazyLock;

use super::gemm::{Left, Panel, Rows};
use crate::simd::avx512::Avx512;
use crate::simd::{Vector, prefetch};

/// The rows, columns and words of depth of one of the unit's registers.
const SIDE: usize = 16;
/// The rows and the depth that are copied at a time. They stay in the first-level cache.
const ROWS: usize = 2 * SIDE;
const DEPTH: usize = 256;
const COLUMNS: usize = 4 * SIDE;
/// With fewer rows, vector instructions are as fast.
const FEWEST_ROWS: usize = 5;

/// Whether the processor has the unit, for both types. It may still be refused to the process.
pub fn is_present() -> bool {
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    static PRESENT: LazyLock<bool> =
        LazyLock::new(|| __cpuid_count(7, 0).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8);
    cfg!(target_os = "linux") && *PRESENT
}

/// Linux wants to be asked, as the registers make every signal's frame larger. So a process asks only once it has a use.
static PERMITTED: LazyLock<bool> = LazyLock::new(|| {
    const ARCH_PRCTL: isize = 158;
    const REQUEST_PERMISSION: usize = 0x1023;
    const TILE_DATA: usize = 18;
    let mut status = ARCH_PRCTL;
    is_present() && {
        // SAFETY: this is Linux, where that call touches no memory.
        unsafe {
            asm!(
                "syscall",
                inout("rax") status, in("rdi") REQUEST_PERMISSION, in("rsi") TILE_DATA, out("rcx") _, out("r11") _,
                options(nostack),
            );
        }
        status == 0
    }
});

/// Computes the panel if the unit is the faster way, and says whether it did.
///
/// # Safety
/// As for [`Gemm::run`](super::gemm::Gemm::run), with AVX-512.
#[target_feature(enable = "avx512f")]
pub unsafe fn try_run<const INTEGER: bool>(panel: &Panel) -> bool {
    #[repr(C, align(64))]
    struct Shapes([u8; 16], [u16; 16], [u8; 16]);
    /// Palette 1, with eight registers of 16 rows of 64 bytes.
    static SHAPES: Shapes = Shapes(
        [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
        [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
    );
    if panel.rows < FEWEST_ROWS || panel.taps * panel.depth < SIDE / 2 || !*PERMITTED {
        return false;
    }
    // SAFETY: the unit is ours to use, compiled code keeps nothing in it, and the caller vouches for the panel.
    unsafe {
        asm!("ldtilecfg [{}]", in(reg) &SHAPES, options(nostack, readonly, preserves_flags));
        multiply::<Avx512, INTEGER>(panel, |block| block.run::<INTEGER>());
        asm!("tilerelease", options(nostack, nomem, preserves_flags));
    }
    true
}

/// One or two registers down by one or two across: `sums += left * right`.
#[derive(Clone, Copy)]
struct TileProduct {
    tall: bool,
    wide: bool,
    /// Whether the sums start at zero instead.
    fresh: bool,
    /// Its rows are [`COLUMNS`] apart.
    sums: *mut f32,
    left: Rows,
    /// Two runs of the depth, each with its number of registers.
    right: [(Rows, usize); 2],
    /// What to prefetch, and how many cache lines of it for each register of depth.
    ahead: (*const f32, usize),
}

impl TileProduct {
    #[inline(always)]
    unsafe fn run<const INTEGER: bool>(&self) {
        let Self { tall, wide, fresh, sums, mut left, right, ahead: (mut ahead, pace) } = *self;
        macro_rules! transfer {
            ($instruction:expr, $address:expr, $stride:expr) => {
                asm!($instruction, in(reg) $address, in(reg) 4 * $stride, options(nostack, preserves_flags))
            };
        }
        macro_rules! each_sum {
            ($before:literal, $after:literal) => {
                transfer!(concat!($before, "tmm0", $after), sums, COLUMNS);
                if wide {
                    transfer!(concat!($before, "tmm1", $after), sums.add(SIDE), COLUMNS);
                }
                if tall {
                    transfer!(concat!($before, "tmm2", $after), sums.add(SIDE * COLUMNS), COLUMNS);
                }
                if tall && wide {
                    transfer!(concat!($before, "tmm3", $after), sums.add(SIDE * COLUMNS + SIDE), COLUMNS);
                }
            };
        }
        macro_rules! dot {
            ($registers:literal) => {
                if INTEGER {
                    asm!(concat!("tdpbusd ", $registers), options(nostack, nomem, preserves_flags))
                } else {
                    asm!(concat!("tdpbf16ps ", $registers), options(nostack, nomem, preserves_flags))
                }
            };
        }
        // SAFETY: the caller has set the unit up, and every register lies within the rows that the fields document.
        unsafe {
            if fresh {
                asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack, nomem));
            } else {
                each_sum!("tileloadd ", ", [{} + {}]");
            }
            for (right, steps) in right {
                for weights in (0..steps).map(|step| right.row(step * SIDE)) {
                    transfer!("tileloadd tmm4, [{} + {}]", left.first, left.stride);
                    transfer!("tileloadd tmm6, [{} + {}]", weights, right.stride);
                    dot!("tmm0, tmm4, tmm6");
                    if wide {
                        transfer!("tileloadd tmm7, [{} + {}]", weights.add(SIDE), right.stride);
                        dot!("tmm1, tmm4, tmm7");
                    }
                    if tall {
                        transfer!("tileloadd tmm5, [{} + {}]", left.row(SIDE), left.stride);
                        dot!("tmm2, tmm5, tmm6");
                    }
                    if tall && wide {
                        dot!("tmm3, tmm5, tmm7");
                    }
                    for _ in 0..pace {
                        prefetch(ahead);
                        ahead = ahead.wrapping_add(SIDE);
                    }
                    left = left.from(0, SIDE);
                }
            }
            each_sum!("tilestored [{} + {}], ", "");
        }
    }
}

#[repr(align(64))]
struct Buffer<const WORDS: usize>(MaybeUninit<[f32; WORDS]>);

impl<const WORDS: usize> Buffer<WORDS> {
    const EMPTY: Self = Self(MaybeUninit::uninit());

    fn start(&mut self) -> *mut f32 {
        self.0.as_mut_ptr().cast()
    }
}

/// Cuts a panel into blocks for `unit`. Rows past the panel's last are left unwritten, and their sums are not read.
#[inline(always)]
unsafe fn multiply<V: Vector, const INTEGER: bool>(panel: &Panel, mut unit: impl FnMut(&TileProduct)) {
    let mut buffers =
        (Buffer::<{ ROWS * DEPTH }>::EMPTY, Buffer::<{ ROWS * COLUMNS }>::EMPTY, Buffer::<{ SIDE * COLUMNS }>::EMPTY);
    let (copied, sums, last_weights) = (buffers.0.start(), buffers.1.start(), buffers.2.start());
    let (depth, columns) = (panel.taps * panel.depth, panel.columns.next_multiple_of(SIDE));
    let whole = depth / SIDE * SIDE;
    let (mut ahead, pace) =
        (panel.upcoming, (columns / columns.div_ceil(2 * SIDE)).div_ceil(panel.rows.div_ceil(ROWS)));
    // SAFETY: within the rows that `Panel` documents, and within the buffers, as it has at most `COLUMNS` columns.
    unsafe {
        if whole < depth {
            last_weights.write_bytes(0, SIDE * COLUMNS);
            for row in whole..depth {
                copy::<V>(panel.right.row(row), last_weights.add((row - whole) * COLUMNS), columns);
            }
        }
        for first_row in (0..panel.rows).step_by(ROWS) {
            let rows = first_row..panel.rows.min(first_row + ROWS);
            for first in (0..depth).step_by(DEPTH) {
                let words = first..depth.min(first + DEPTH);
                let fills = rows.len().is_multiple_of(SIDE) && words.len().is_multiple_of(SIDE);
                let left = match panel.left {
                    Left::Strided(all) if fills => all.from(first_row, first),
                    _ => gather::<V>(panel, rows.clone(), words.clone(), copied),
                };
                for column in (0..columns).step_by(2 * SIDE) {
                    let right = [
                        (panel.right.from(first, column), words.len() / SIDE),
                        (Rows::new(last_weights.add(column), COLUMNS), usize::from(words.end > whole)),
                    ];
                    let (tall, wide, fresh) = (rows.len() > SIDE, column + SIDE < columns, first == 0);
                    unit(&TileProduct { tall, wide, fresh, sums: sums.add(column), left, right, ahead: (ahead, pace) });
                    ahead = ahead.wrapping_add(words.len().div_ceil(SIDE) * pace * SIDE);
                }
            }
            finish::<V, INTEGER>(panel, rows, sums);
        }
    }
}

#[inline(always)]
unsafe fn copy<V: Vector>(from: *const f32, to: *mut f32, words: usize) {
    // SAFETY: the caller's promise.
    unsafe { for_each_vector!(V, words, |at, count| V::load_up_to(from.add(at), count).store_up_to(to.add(at), count)) }
}

/// Copies these words of these rows, counting through all taps, and fills each row's last register with zeros.
#[inline(always)]
unsafe fn gather<V: Vector>(panel: &Panel, rows: Range<usize>, words: Range<usize>, to: *mut f32) -> Rows {
    let (first_tap, first_word) = (words.start / panel.depth, words.start % panel.depth);
    // SAFETY: the caller's promise.
    unsafe {
        for (index, row) in rows.enumerate() {
            let (to, mut tap, mut word, mut done) = (to.add(index * DEPTH), first_tap, first_word, 0);
            if !words.len().is_multiple_of(SIDE) {
                to.add(words.len() / SIDE * SIDE).write_bytes(0, SIDE);
            }
            while done < words.len() {
                let count = (panel.depth - word).min(words.len() - done);
                copy::<V>(panel.left.run(row, tap).add(word), to.add(done), count);
                (tap, word, done) = (tap + 1, 0, done + count);
            }
        }
    }
    Rows::new(to, DEPTH)
}

#[inline(always)]
unsafe fn finish<V: Vector, const INTEGER: bool>(panel: &Panel, rows: Range<usize>, sums: *const f32) {
    let finish = panel.finish;
    // SAFETY: the caller's promise.
    unsafe {
        for (index, row) in rows.enumerate() {
            for_each_vector!(V, panel.columns, |at, count| {
                let mut sum = V::load(sums.add(index * COLUMNS + at));
                if finish.start.is_some() {
                    let start = V::load_up_to(finish.start.row(row).add(at), count);
                    sum = if INTEGER { sum.add_ints(start) } else { sum + start };
                }
                if !INTEGER && finish.residual.is_some() {
                    sum = sum + V::load_up_to(finish.residual.row(row).add(at), count);
                }
                if let (false, Some((low, high))) = (INTEGER, finish.clamp) {
                    sum = sum.clamp(V::splat(low), V::splat(high));
                }
                sum.store_up_to(panel.output.add(row * panel.output_stride + at), count)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::gemm::Finish;
    use super::*;
    use crate::simd::scalar::Scalar;

    fn dot(left: f32, right: f32) -> i32 {
        let pairs = left.to_le_bytes().into_iter().zip(right.to_le_bytes());
        pairs.map(|(left, right)| i32::from(left) * i32::from(right as i8)).sum()
    }

    /// What the unit does with bytes, for the first `rows` rows, so that the rest can be tested on any processor.
    unsafe fn imitate(block: &TileProduct, rows: usize) {
        assert_eq!(block.tall, rows > SIDE);
        let weights = block.right.map(|(right, steps)| (0..steps * SIDE).map(move |word| right.row(word)));
        for (row, column) in (0..rows).flat_map(|row| (0..SIDE << u8::from(block.wide)).map(move |at| (row, at))) {
            // SAFETY: the unit reads and writes the same.
            unsafe {
                let terms = weights.clone().into_iter().flatten().enumerate();
                let total: i32 = terms.map(|(at, right)| dot(*block.left.row(row).add(at), *right.add(column))).sum();
                let sum = block.sums.add(row * COLUMNS + column).cast::<i32>();
                *sum = total + if block.fresh { 0 } else { *sum };
            }
        }
    }

    #[test]
    fn blocks_add_up_to_the_panel() {
        let mut random = fastrand::Rng::with_seed(0);
        for (rows, columns, taps, depth) in
            [(32, 64, 1, 16), (17, 33, 7, 7), (96, 20, 9, 50), (5, 1, 1, 9), (64, 48, 1, 512)]
        {
            let stride = usize::next_multiple_of(columns, SIDE);
            let mut words = |count| -> Vec<f32> { (0..count).map(|_| f32::from_bits(random.u32(..))).collect() };
            let (runs, right): (Vec<_>, _) =
                ((0..rows * taps).map(|_| words(depth)).collect(), words(taps * depth * stride));
            let (table, together): (Vec<_>, _) = (runs.iter().map(Vec::as_ptr).collect(), runs.concat());
            let (start, mut output) = (words(columns), vec![0_i32; rows * columns]);
            let panel = Panel {
                rows,
                columns,
                taps,
                depth,
                left: match taps {
                    1 => Left::Strided(Rows::new(together.as_ptr(), depth)),
                    _ => Left::Indirect { table: table.as_ptr(), stride: taps, offset: 0 },
                },
                right: Rows::new(right.as_ptr(), stride),
                output: output.as_mut_ptr().cast(),
                output_stride: columns,
                finish: Finish { start: Rows::new(start.as_ptr(), 0), ..Finish::NONE },
                upcoming: right.as_ptr(),
                destination: Rows::NONE,
                left_is_cold: false,
            };
            // SAFETY: the panel describes the vectors above.
            unsafe { multiply::<Scalar, true>(&panel, |block| imitate(block, rows.min(ROWS))) };
            for (at, &found) in output.iter().enumerate() {
                let left = runs[at / columns * taps..][..taps].iter().flatten();
                let sum: i32 =
                    left.zip(right.chunks(stride)).map(|(&left, right)| dot(left, right[at % columns])).sum();
                assert_eq!(found, sum.wrapping_add(start[at % columns].to_bits() as i32), "{rows} rows, at {at}");
            }
        }
    }
}
