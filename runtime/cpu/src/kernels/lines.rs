//! Reductions and running totals outside the vector type, as plain loops that the compiler vectorises where it can.

use std::hint::select_unpredictable;

use megenginelite_graph::DType;
use megenginelite_graph::op::ReduceMode;

use crate::simd::InstructionSet;

/// `columns` lines that lie side by side, each of `size` elements that are `stride` apart. A reduction writes an
/// element for each, side by side; a running total writes lines like these.
#[derive(Clone, Copy)]
pub struct Lines {
    pub set: InstructionSet,
    pub input: *const u8,
    pub size: usize,
    pub stride: usize,
    pub columns: usize,
    pub output: *mut u8,
}

/// The most lines at once.
pub const MOST_COLUMNS: usize = 256;

/// # Safety
/// The pointers are valid as [`Lines`] documents, with 1 to [`MOST_COLUMNS`] lines of some elements.
pub type LineLoop = unsafe fn(&Lines);

/// Folds each line from `start`, with `add` of the total so far, an element and its position. With `RUNNING`, every
/// total is written.
#[inline(always)]
unsafe fn fold<T: Copy, Total: Copy, Out, const RUNNING: bool>(
    lines: &Lines,
    start: Total,
    add: impl Fn(Total, T, usize) -> Total,
    result: impl Fn(Total) -> Out,
) {
    let Lines { size, stride, columns, .. } = *lines;
    let (input, output) = (lines.input.cast::<T>(), lines.output.cast::<Out>());
    // SAFETY: the caller's promise.
    unsafe {
        if stride == 1 {
            let mut total = start;
            for at in 0..size {
                total = add(total, *input.add(at), at);
                if RUNNING {
                    *output.add(at) = result(total);
                }
            }
            return *output.add(if RUNNING { size - 1 } else { 0 }) = result(total);
        }
        let totals = &mut [start; MOST_COLUMNS][..columns];
        for at in 0..size {
            for (column, total) in totals.iter_mut().enumerate() {
                *total = add(*total, *input.add(at * stride + column), at);
                if RUNNING {
                    *output.add(at * stride + column) = result(*total);
                }
            }
        }
        if !RUNNING {
            totals.iter().enumerate().for_each(|(column, &total)| *output.add(column) = result(total));
        }
    }
}

/// [`fold`] for a reduction of `f64`. The compiler may not reorder that, so a long line is cut into interleaved parts.
#[inline(always)]
unsafe fn fold_doubles(lines: &Lines, start: f64, join: impl Fn(f64, f64) -> f64, divisor: f64) {
    const PARTS: usize = 16;
    if lines.stride > 1 || lines.size < 2 * PARTS {
        // SAFETY: the caller's promise.
        return unsafe { fold::<_, _, _, false>(lines, start, |total, x, _| join(total, x), |total| total / divisor) };
    }
    // SAFETY: the caller's promise.
    let (rows, rest) =
        unsafe { std::slice::from_raw_parts(lines.input.cast::<f64>(), lines.size) }.as_chunks::<PARTS>();
    let mut totals = [start; PARTS];
    for row in rows {
        totals.iter_mut().zip(row).for_each(|(total, &x)| *total = join(*total, x));
    }
    // SAFETY: the caller's promise.
    unsafe { *lines.output.cast() = totals.iter().chain(rest).copied().fold(start, &join) / divisor };
}

/// Writes the position of the first element of each line that nothing `beats`.
#[inline(always)]
unsafe fn find_best<T: Copy>(lines: &Lines, start: T, beats: impl Fn(T, T) -> bool) {
    let Lines { size, stride, columns, .. } = *lines;
    if stride == 1 {
        let keep = |(best, found), x, at| if beats(x, best) { (x, at as i64) } else { (best, found) };
        // SAFETY: the caller's promise.
        return unsafe { fold::<_, _, _, false>(lines, (start, 0), keep, |(_, found)| found) };
    }
    let bests = &mut [start; MOST_COLUMNS][..columns];
    // SAFETY: the caller's promise.
    let positions = unsafe { std::slice::from_raw_parts_mut(lines.output.cast::<i64>(), columns) };
    positions.fill(0);
    for at in 0..size {
        // SAFETY: the caller's promise.
        let row = unsafe { std::slice::from_raw_parts(lines.input.cast::<T>().add(at * stride), columns) };
        for ((best, found), &x) in bests.iter_mut().zip(&mut *positions).zip(row) {
            let wins = beats(x, *best);
            (*best, *found) = (select_unpredictable(wins, x, *best), select_unpredictable(wins, at as i64, *found));
        }
    }
}

macro_rules! line_loop {
    (|$lines:ident| $body:expr) => {
        Some(|lines| {
            let each = autovectorized!(lines.set, |$lines: &Lines| $body);
            // SAFETY: the promise of the loop's caller.
            unsafe { each(lines) }
        })
    };
}

macro_rules! doubles {
    ($start:expr, |$total:ident, $x:ident| $join:expr, |$size:pat_param| $divisor:expr) => {
        line_loop!(|lines| {
            let $size = lines.size;
            fold_doubles(lines, $start, |$total, $x| $join, $divisor)
        })
    };
}

macro_rules! folded {
    ($running:literal, $start:expr, |$total:ident, $x:ident: $T:ty| $add:expr, $result:expr) => {
        line_loop!(|lines| fold::<$T, _, _, $running>(lines, $start, |$total, $x, _| $add, $result))
    };
}

/// Sums and products of integers do not depend on whether they are signed.
macro_rules! wrapping {
    ($running:literal, $size:expr, $product:expr) => {
        match $size {
            1 => wrapping!(@of u8, $running, $product),
            2 => wrapping!(@of u16, $running, $product),
            4 => wrapping!(@of u32, $running, $product),
            _ => wrapping!(@of u64, $running, $product),
        }
    };
    (@of $T:ty, $running:literal, $product:expr) => {
        if $product {
            folded!($running, 1, |total, x: $T| x.wrapping_mul(total), |total| total)
        } else {
            folded!($running, 0, |total, x: $T| x.wrapping_add(total), |total| total)
        }
    };
}

pub fn reduction(mode: ReduceMode, dtype: DType) -> Option<LineLoop> {
    // The first NaN beats every number, and nothing beats it.
    macro_rules! position {
        ($T:ty, $start:expr, $beats:tt) => {
            line_loop!(|lines| {
                let is_nan = |x: $T| x.partial_cmp(&x).is_none();
                find_best(lines, $start, |x: $T, best| (x $beats best) | (is_nan(x) & !is_nan(best)))
            })
        };
    }
    macro_rules! ordered {
        ($T:ty) => {
            match mode {
                ReduceMode::Max => folded!(false, <$T>::MIN, |most, x: $T| x.max(most), |most| most),
                ReduceMode::Min => folded!(false, <$T>::MAX, |least, x: $T| x.min(least), |least| least),
                ReduceMode::ArgMax => position!($T, <$T>::MIN, >),
                ReduceMode::ArgMin => position!($T, <$T>::MAX, <),
                _ => None,
            }
        };
    }
    match (dtype, mode) {
        (_, ReduceMode::Sum | ReduceMode::Product) if dtype.is_integer() => {
            wrapping!(false, dtype.size(), mode == ReduceMode::Product)
        }
        (DType::U8, ReduceMode::SumOfBytes) => {
            folded!(false, 0, |sum, x: u8| i32::from(x).wrapping_add(sum), |sum| sum)
        }
        (DType::I8, ReduceMode::SumOfBytes) => {
            folded!(false, 0, |sum, x: i8| i32::from(x).wrapping_add(sum), |sum| sum)
        }
        (DType::Bool, ReduceMode::Max) => folded!(false, 0, |most, x: u8| x.max(most), |most| most != 0),
        (DType::Bool, ReduceMode::Min) => folded!(false, 1, |least, x: u8| x.min(least), |least| least != 0),
        (DType::F32, ReduceMode::ArgMax) => position!(f32, f32::NEG_INFINITY, >),
        (DType::F32, ReduceMode::ArgMin) => position!(f32, f32::INFINITY, <),
        (DType::F32, ReduceMode::Product) => {
            folded!(false, 1.0_f64, |total, x: f32| total * f64::from(x), |x| x as f32)
        }
        (DType::F64, ReduceMode::Sum) => doubles!(0.0, |total, x| total + x, |_| 1.0),
        (DType::F64, ReduceMode::Mean) => doubles!(0.0, |total, x| total + x, |size| size as f64),
        (DType::F64, ReduceMode::Product) => doubles!(1.0, |total, x| total * x, |_| 1.0),
        (DType::F64, ReduceMode::Max) => {
            doubles!(f64::NEG_INFINITY, |most, x| if (x > most) | x.is_nan() { x } else { most }, |_| 1.0)
        }
        (DType::F64, ReduceMode::Min) => {
            doubles!(f64::INFINITY, |least, x| if (x < least) | x.is_nan() { x } else { least }, |_| 1.0)
        }
        (DType::F64, ReduceMode::ArgMax) => position!(f64, f64::NEG_INFINITY, >),
        (DType::F64, ReduceMode::ArgMin) => position!(f64, f64::INFINITY, <),
        (DType::U8, _) => ordered!(u8),
        (DType::I8, _) => ordered!(i8),
        (DType::I32, _) => ordered!(i32),
        (DType::I64, _) => ordered!(i64),
        _ => None,
    }
}

pub fn running_total(product: bool, dtype: DType) -> Option<LineLoop> {
    match dtype {
        DType::F32 if product => folded!(true, 1.0_f64, |total, x: f32| total * f64::from(x), |total| total as f32),
        DType::F32 => folded!(true, -0.0_f64, |total, x: f32| total + f64::from(x), |total| total as f32),
        DType::F64 if product => folded!(true, 1.0, |total, x: f64| total * x, |total| total),
        DType::F64 => folded!(true, -0.0, |total, x: f64| total + x, |total| total),
        _ if dtype.is_integer() => wrapping!(true, dtype.size(), product),
        _ => None,
    }
}
