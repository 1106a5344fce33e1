//! Elementwise operations that the vector type lacks: integers, bools, `f64`, comparisons, casts and the rarer
//! functions. Each is a plain loop over contiguous elements, which the compiler vectorises.

use std::mem::MaybeUninit;

use megenginelite_graph::{DType, Mode, reference};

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
/// And from any, so that a loop which reads its sources twice finds them in the cache.
const LONGEST_ROW: usize = 1024;

impl Loop {
    /// # Safety
    /// The planes are valid as [`Block`] documents, and have a column stride of 0 or 1. The target overlaps no source.
    pub unsafe fn run(&self, block: &Block) {
        let Block { rows, columns, sources, target } = *block;
        let repeated = |index: usize| sources[index].column == 0 && columns > 1;
        let step = if (0..self.sizes.len()).any(repeated) { REPEATS } else { LONGEST_ROW };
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
    ($set:ident, |$($x:ident: $from:ty),+| -> $to:ty, [all $holds:expr => $quick:expr, else $result:expr]) => {
        each!(@rows $set, [$($from),+], $to, |count, sources, target| {
            let ([$($x),+, ..], mut all) = (sources, true);
            for at in 0..count {
                $(#[allow(unused_variables)] let $x = *$x.cast::<$from>().add(at);)+
                all &= $holds;
            }
            for at in 0..if all { count } else { 0 } {
                $(let $x = *$x.cast::<$from>().add(at);)+
                *target.cast::<$to>().add(at) = $quick;
            }
            for at in 0..if all { 0 } else { count } {
                $(let $x = *$x.cast::<$from>().add(at);)+
                *target.cast::<$to>().add(at) = $result;
            }
        })
    };
    (@rows $set:ident, [$($from:ty),+], $to:ty, |$count:ident, $sources:ident, $target:ident| $body:block) => {{
        let row: Row = autovectorized!($set, |$count: usize, $sources: [*const u8; 3], $target: *mut u8| $body);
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

mod casts;
mod floats;
mod functions;

pub use casts::of_cast;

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
        _ => floats::of_floats(set, mode, dtype),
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

#[inline(always)]
fn is_short(x: impl TryInto<i32>) -> bool {
    x.try_into().is_ok_and(|x| x != i32::MIN)
}

fn of_integers(set: InstructionSet, mode: Mode, dtype: DType) -> Option<Loop> {
    macro_rules! negative {
        ($x:expr) => {
            (i128::from($x) < 0)
        };
    }
    // `$result` of the quotient, the remainder, and whether rounding down differs from truncating; 0 for a divisor of 0.
    // Processors divide vectors only of floats, which is exact for short integers.
    macro_rules! divided {
        ($T:ty, |$quotient:ident, $rest:ident, $down:ident, $b:ident| $result:expr) => {
            each!(set, |a: $T, $b: $T| -> $T, [
                all is_short(a) & is_short($b) & ($b != 0) => {
                    let $quotient = (f64::from(a as i32) / f64::from($b as i32)).to_int_unchecked::<i32>();
                    let ($quotient, $rest) = ($quotient as $T, (a as i32 - $quotient * $b as i32) as $T);
                    let $down = ($rest != 0) & negative!(a ^ $b);
                    $result
                },
                else if $b == 0 { 0 } else {
                    let ($quotient, $rest) = (a.wrapping_div($b), a.wrapping_rem($b));
                    let $down = ($rest != 0) & negative!(a ^ $b);
                    $result
                }
            ])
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
                Mode::Div => divided!($T, |quotient, _rest, _down, b| quotient),
                Mode::Rem => divided!($T, |_quotient, rest, _down, b| rest),
                Mode::FloorDiv => divided!($T, |quotient, _rest, down, b| quotient - <$T>::from(down)),
                Mode::Mod => divided!($T, |_quotient, rest, down, b| rest + if down { b } else { 0 }),
                Mode::Pow => each!(set, |a: $T, b: $T| -> $T, [
                    all (0..8).contains(&b) => {
                        let factor = |bit: $T, power: $T| if b & bit != 0 { power } else { 1 };
                        let square = a.wrapping_mul(a);
                        factor(1, a).wrapping_mul(factor(2, square)).wrapping_mul(factor(4, square.wrapping_mul(square)))
                    },
                    else reference::apply_integer(Mode::Pow, DType::I64, a.into(), b.into()) as $T
                ]),
                _ => None,
            }
        };
    }
    by_integer!(dtype, modes)
}
