//! Elementwise operations on types other than the vector's: integers, bools, `f64`, comparisons and casts. Each is a
//! plain loop over contiguous elements, which the compiler vectorises.

use std::mem::MaybeUninit;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use megenginelite_graph::{DType, Mode};

use super::elementwise::Block;
use crate::simd::InstructionSet;

/// Writes `count` results from as many elements of each source.
type Row = unsafe fn(count: usize, sources: [*const u8; 3], target: *mut u8);

#[derive(Clone, Copy, Debug)]
pub struct Loop {
    row: Row,
    /// Of the elements of each source.
    sizes: &'static [usize],
    target_size: usize,
}

/// The most elements that are computed at once from a source that is the same in every column.
const REPEATS: usize = 256;

impl Loop {
    /// # Safety
    /// The planes are valid as [`Block`] documents, and have a column stride of 0 or 1. The target overlaps no source.
    pub unsafe fn run(&self, block: &Block) {
        let Block { rows, columns, sources, target } = *block;
        let repeated = |index: usize| sources[index].column == 0 && columns > 1;
        let step = if (0..self.sizes.len()).any(repeated) { REPEATS } else { columns };
        let mut repeats = [[MaybeUninit::<u64>::uninit(); REPEATS]; 3];
        let repeats = repeats.each_mut().map(|repeats| repeats.as_mut_ptr().cast::<u8>());
        for row in 0..rows {
            let (mut starts, mut strides) = ([std::ptr::null(); 3], [0; 3]);
            for (index, &size) in self.sizes.iter().enumerate() {
                let first = sources[index].first.wrapping_add(row * sources[index].row * size).cast_const();
                (starts[index], strides[index]) =
                    if repeated(index) { (repeats[index].cast_const(), 0) } else { (first, size) };
                if repeated(index) && (row == 0 || sources[index].row != 0) {
                    // SAFETY: the row has an element, and `repeats` has room for this many of any size.
                    unsafe { super::copy::repeat(first, size, repeats[index], columns.min(REPEATS)) };
                }
            }
            let mut column = 0;
            while column < columns {
                let from = std::array::from_fn(|index| starts[index].wrapping_add(column * strides[index]));
                let to = target.first.wrapping_add((row * target.row + column) * self.target_size);
                // SAFETY: the caller's promise, and the loop was chosen for a supported instruction set.
                unsafe { (self.row)(step.min(columns - column), from, to) };
                column += step;
            }
        }
    }
}

/// Makes a [`Loop`] of an expression. With `all`, the first expression serves each row that meets the condition
/// throughout.
macro_rules! each {
    ($set:ident, |$($x:ident: $from:ty),+| -> $to:ty { $result:expr }) => {
        each!(@rows $set, [$($from),+], $to, |count, sources, target| {
            let [$($x),+, ..] = sources;
            for at in 0..count {
                $(let $x = *$x.cast::<$from>().add(at);)+
                *target.cast::<$to>().add(at) = $result;
            }
        })
    };
    ($set:ident, |$x:ident: $from:ty| -> $to:ty, [all $holds:expr => $quick:expr, else $result:expr]) => {
        each!(@rows $set, [$from], $to, |count, sources, target| {
            let from = std::slice::from_raw_parts(sources[0].cast::<$from>(), count);
            let mut all = true;
            for &$x in from {
                all &= $holds;
            }
            for (at, &$x) in from.iter().enumerate().take(if all { count } else { 0 }) {
                *target.cast::<$to>().add(at) = $quick;
            }
            for (at, &$x) in from.iter().enumerate().take(if all { 0 } else { count }) {
                *target.cast::<$to>().add(at) = $result;
            }
        })
    };
    (@rows $set:ident, [$($from:ty),+], $to:ty, |$count:ident, $sources:ident, $target:ident| $body:block) => {{
        #[inline(always)]
        unsafe fn plain($count: usize, $sources: [*const u8; 3], $target: *mut u8) {
            // SAFETY: the caller's promise.
            unsafe { $body }
        }
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
        unsafe fn wide(count: usize, sources: [*const u8; 3], target: *mut u8) {
            // SAFETY: the caller's promise.
            unsafe { plain(count, sources, target) }
        }
        // Vectors of eight lanes or more mean AVX2, which is as fast as the cache for these loops.
        let row = if cfg!(target_arch = "x86_64") && $set.lanes() >= 8 { wide as Row } else { plain };
        Some(Loop { row, sizes: const { &[$(size_of::<$from>()),+] }, target_size: size_of::<$to>() })
    }};
}

/// Expands `$apply!(type)` for the unsigned integer of `$size` bytes.
macro_rules! by_size {
    ($size:expr, $apply:ident $(, $extra:ty)?) => {
        match $size {
            1 => $apply!(u8 $(, $extra)?),
            2 => $apply!(u16 $(, $extra)?),
            4 => $apply!(u32 $(, $extra)?),
            _ => $apply!(u64 $(, $extra)?),
        }
    };
}

/// Expands `$apply!(type)` for an integer dtype.
macro_rules! by_integer {
    ($dtype:expr, $apply:ident) => {
        match $dtype {
            DType::I8 => $apply!(i8),
            DType::I16 => $apply!(i16),
            DType::I32 => $apply!(i32),
            DType::I64 => $apply!(i64),
            unsigned => by_size!(unsigned.size(), $apply),
        }
    };
}

pub fn of_mode(set: InstructionSet, mode: Mode, dtype: DType) -> Option<Loop> {
    macro_rules! select {
        ($T:ty) => {
            each!(set, |holds: u8, a: $T, b: $T| -> $T { std::hint::select_unpredictable(holds != 0, a, b) })
        };
    }
    match dtype {
        _ if mode == Mode::Select => by_size!(dtype.size(), select),
        DType::Bool => of_bools(set, mode),
        _ if dtype.is_integer() => of_bits(set, mode, dtype.size()).or_else(|| of_integers(set, mode, dtype)),
        _ => of_floats(set, mode, dtype),
    }
}

fn of_bools(set: InstructionSet, mode: Mode) -> Option<Loop> {
    match mode {
        Mode::Not => each!(set, |a: u8| -> bool { a == 0 }),
        Mode::And | Mode::Min => each!(set, |a: u8, b: u8| -> bool { (a != 0) & (b != 0) }),
        Mode::Or | Mode::Max => each!(set, |a: u8, b: u8| -> bool { (a | b) != 0 }),
        Mode::Xor | Mode::Ne => each!(set, |a: u8, b: u8| -> bool { (a != 0) ^ (b != 0) }),
        Mode::Eq => each!(set, |a: u8, b: u8| -> bool { (a != 0) == (b != 0) }),
        Mode::Lt => each!(set, |a: u8, b: u8| -> bool { (a == 0) & (b != 0) }),
        Mode::Le => each!(set, |a: u8, b: u8| -> bool { (a == 0) | (b != 0) }),
        _ => None,
    }
}

/// The modes of integers that do not depend on whether they are signed.
fn of_bits(set: InstructionSet, mode: Mode, size: usize) -> Option<Loop> {
    macro_rules! modes {
        ($T:ty) => {
            match mode {
                Mode::Neg => each!(set, |a: $T| -> $T { a.wrapping_neg() }),
                Mode::Not => each!(set, |a: $T| -> $T { !a }),
                Mode::Add => each!(set, |a: $T, b: $T| -> $T { a.wrapping_add(b) }),
                Mode::Sub => each!(set, |a: $T, b: $T| -> $T { a.wrapping_sub(b) }),
                Mode::Mul => each!(set, |a: $T, b: $T| -> $T { a.wrapping_mul(b) }),
                Mode::And => each!(set, |a: $T, b: $T| -> $T { a & b }),
                Mode::Or => each!(set, |a: $T, b: $T| -> $T { a | b }),
                Mode::Xor => each!(set, |a: $T, b: $T| -> $T { a ^ b }),
                Mode::Eq => each!(set, |a: $T, b: $T| -> bool { a == b }),
                Mode::Ne => each!(set, |a: $T, b: $T| -> bool { a != b }),
                Mode::Shl => each!(set, |a: $T, b: $T| -> $T { if b < <$T>::BITS as $T { a << b } else { 0 } }),
                _ => None,
            }
        };
    }
    by_size!(size, modes)
}

fn of_integers(set: InstructionSet, mode: Mode, dtype: DType) -> Option<Loop> {
    macro_rules! negative {
        ($x:expr) => {
            ($x.leading_zeros() == 0 && $x < 1)
        };
    }
    // Whether rounding a quotient down differs from truncating it.
    macro_rules! inexact_below_zero {
        ($a:ident, $b:ident) => {
            ($a.wrapping_rem($b) != 0 && negative!($a ^ $b))
        };
    }
    macro_rules! modes {
        ($T:ty) => {
            match mode {
                Mode::Abs => each!(set, |a: $T| -> $T { if a < 1 && <$T>::MIN != 0 { a.wrapping_neg() } else { a } }),
                Mode::Sign => each!(set, |a: $T| -> $T { a.cmp(&0) as $T }),
                Mode::Min => each!(set, |a: $T, b: $T| -> $T { a.min(b) }),
                Mode::Max => each!(set, |a: $T, b: $T| -> $T { a.max(b) }),
                Mode::Lt => each!(set, |a: $T, b: $T| -> bool { a < b }),
                Mode::Le => each!(set, |a: $T, b: $T| -> bool { a <= b }),
                Mode::Shr => each!(set, |a: $T, b: $T| -> $T {
                    if (0..<$T>::BITS as $T).contains(&b) { a >> b } else { a >> (<$T>::BITS - 1) >> 1 }
                }),
                Mode::Div => each!(set, |a: $T, b: $T| -> $T { if b == 0 { 0 } else { a.wrapping_div(b) } }),
                Mode::Rem => each!(set, |a: $T, b: $T| -> $T { a.checked_rem(b).unwrap_or(0) }),
                Mode::FloorDiv => each!(set, |a: $T, b: $T| -> $T {
                    if b == 0 { 0 } else { a.wrapping_div(b) - <$T>::from(inexact_below_zero!(a, b)) }
                }),
                Mode::Mod => each!(set, |a: $T, b: $T| -> $T {
                    if b == 0 { 0 } else { a.wrapping_rem(b) + if inexact_below_zero!(a, b) { b } else { 0 } }
                }),
                _ => None,
            }
        };
    }
    by_integer!(dtype, modes)
}

fn of_floats(set: InstructionSet, mode: Mode, dtype: DType) -> Option<Loop> {
    macro_rules! modes {
        ($T:ty) => {
            match mode {
                Mode::Eq => each!(set, |a: $T, b: $T| -> bool { a == b }),
                Mode::Ne => each!(set, |a: $T, b: $T| -> bool { a != b }),
                Mode::Lt => each!(set, |a: $T, b: $T| -> bool { a < b }),
                Mode::Le => each!(set, |a: $T, b: $T| -> bool { a <= b }),
                Mode::IsNan => each!(set, |a: $T| -> bool { a.is_nan() }),
                Mode::IsInf => each!(set, |a: $T| -> bool { a.is_infinite() }),
                Mode::Sign => each!(set, |a: $T| -> $T { if a == 0.0 { 0.0 } else { a.signum() } }),
                Mode::Sin => each!(set, |a: $T| -> $T { a.sin() }),
                Mode::Cos => each!(set, |a: $T| -> $T { a.cos() }),
                Mode::Pow => each!(set, |a: $T, b: $T| -> $T { a.powf(b) }),
                _ => None,
            }
        };
    }
    match (dtype, mode) {
        (DType::F64, Mode::Neg) => each!(set, |a: f64| -> f64 { -a }),
        (DType::F64, Mode::Abs) => each!(set, |a: f64| -> f64 { a.abs() }),
        (DType::F64, Mode::Floor) => each!(set, |a: f64| -> f64 { a.floor() }),
        (DType::F64, Mode::Ceil) => each!(set, |a: f64| -> f64 { a.ceil() }),
        (DType::F64, Mode::RoundEven) => each!(set, |a: f64| -> f64 { a.round_ties_even() }),
        (DType::F64, Mode::Sqrt) => each!(set, |a: f64| -> f64 { a.sqrt() }),
        (DType::F64, Mode::Add) => each!(set, |a: f64, b: f64| -> f64 { a + b }),
        (DType::F64, Mode::Sub) => each!(set, |a: f64, b: f64| -> f64 { a - b }),
        (DType::F64, Mode::Mul) => each!(set, |a: f64, b: f64| -> f64 { a * b }),
        (DType::F64, Mode::Div) => each!(set, |a: f64, b: f64| -> f64 { a / b }),
        (DType::F64, Mode::Min) => each!(set, |a: f64, b: f64| -> f64 { if a < b || a.is_nan() { a } else { b } }),
        (DType::F64, Mode::Max) => each!(set, |a: f64, b: f64| -> f64 { if a > b || a.is_nan() { a } else { b } }),
        (DType::F64, _) => modes!(f64),
        (DType::F32, _) => modes!(f32),
        _ => None,
    }
}

/// Half floats are cast only to and from `f32`.
pub fn of_cast(set: InstructionSet, from: DType, to: DType) -> Option<Loop> {
    macro_rules! nonzero {
        ($T:ty) => {
            each!(set, |x: $T| -> bool { x != 0 as $T })
        };
    }
    macro_rules! from_bool {
        ($T:ty) => {
            each!(set, |x: u8| -> $T { u8::from(x != 0) as $T })
        };
    }
    macro_rules! plain {
        ($To:ty, $From:ty) => {
            each!(set, |x: $From| -> $To { x as $To })
        };
    }
    // Processors convert vectors of `i32`, and seldom of wider integers.
    macro_rules! to_float {
        ($To:ty, $From:ty) => {
            each!(set, |x: $From| -> $To, [all i32::try_from(x).is_ok() => x as i32 as $To, else x as $To])
        };
    }
    macro_rules! to_integer {
        ($To:ty, $From:ty) => {
            each!(set, |x: $From| -> $To, [all x.abs() < 2e9 => x.to_int_unchecked::<i32>() as $To, else x as i64 as $To])
        };
    }
    macro_rules! from_integer {
        ($T:ty) => {
            match to {
                DType::F32 => to_float!(f32, $T),
                DType::F64 => to_float!(f64, $T),
                _ => by_size!(to.size(), plain, $T),
            }
        };
    }
    use DType::{BF16, Bool, F16, F32, F64, U64};
    match (from, to) {
        (F32, BF16) => each!(set, |x: f32| -> bf16 { bf16::from_f32(x) }),
        (BF16, F32) => each!(set, |x: bf16| -> f32 { x.to_f32() }),
        // `half` uses the processor's own instructions for whole slices.
        (F32, F16) => each!(@rows set, [f32], f16, |count, sources, target| {
            let from = std::slice::from_raw_parts(sources[0].cast(), count);
            std::slice::from_raw_parts_mut(target.cast::<f16>(), count).convert_from_f32_slice(from)
        }),
        (F16, F32) => each!(@rows set, [f16], f32, |count, sources, target| {
            let to = std::slice::from_raw_parts_mut(target.cast(), count);
            std::slice::from_raw_parts(sources[0].cast::<f16>(), count).convert_to_f32_slice(to)
        }),
        (F16 | BF16, _) | (_, F16 | BF16) | (F32 | F64, U64) => None,
        (F32, Bool) => nonzero!(f32),
        (F64, Bool) => nonzero!(f64),
        (_, Bool) => by_size!(from.size(), nonzero),
        (Bool, F32) => from_bool!(f32),
        (Bool, F64) => from_bool!(f64),
        (Bool, _) => by_size!(to.size(), from_bool),
        (F32, F64) => plain!(f64, f32),
        (F64, F32) => plain!(f32, f64),
        (F32, _) => by_size!(to.size(), to_integer, f32),
        (F64, _) => by_size!(to.size(), to_integer, f64),
        _ => by_integer!(from, from_integer),
    }
}
