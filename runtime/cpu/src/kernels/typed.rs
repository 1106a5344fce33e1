//! Elementwise operations outside the vector type: plain loops for the common ones, and for all others the
//! reference's definition, an element at a time. Planes may have any strides.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use megenginelite_graph::{DType, Mode, Scalar, reference, with_element};

use super::elementwise::{Block, Plane};

/// # Safety
/// The planes are valid as [`Block`] documents, and the target overlaps no source.
pub type Loop = unsafe fn(&Block);

/// Branches on the strides outside the loops, so that the compiler vectorises the usual cases.
#[inline(always)]
unsafe fn binary<A: Copy, R>(block: &Block, apply: impl Fn(A, A) -> R) {
    let Block { rows, columns, sources: [a, b, _], target } = *block;
    for row in 0..rows {
        let (left, right, to) = (a.at::<A>(row, 0), b.at::<A>(row, 0), target.at::<R>(row, 0));
        // SAFETY: the caller's promise.
        unsafe {
            match (a.column, b.column, target.column, *right) {
                (1, 1, 1, _) => (0..columns).for_each(|at| *to.add(at) = apply(*left.add(at), *right.add(at))),
                (1, 0, 1, right) => (0..columns).for_each(|at| *to.add(at) = apply(*left.add(at), right)),
                _ => (0..columns).for_each(|at| *target.at(row, at) = apply(*a.at(row, at), *b.at(row, at))),
            }
        }
    }
}

#[inline(always)]
unsafe fn unary<A: Copy, R>(block: &Block, apply: impl Fn(A) -> R) {
    let Block { rows, columns, sources: [a, ..], target } = *block;
    for row in 0..rows {
        let (from, to) = (a.at::<A>(row, 0), target.at::<R>(row, 0));
        // SAFETY: the caller's promise.
        unsafe {
            match (a.column, target.column) {
                (1, 1) => (0..columns).for_each(|at| *to.add(at) = apply(*from.add(at))),
                _ => (0..columns).for_each(|at| *target.at(row, at) = apply(*a.at(row, at))),
            }
        }
    }
}

/// Makes a [`Loop`] of a closure.
macro_rules! looped {
    ($shape:ident, $apply:expr) => {
        // SAFETY: the promise of the loop's caller.
        Some(|block| unsafe { $shape(block, $apply) })
    };
}

pub fn mode_loop(mode: Mode, dtype: DType) -> Option<Loop> {
    macro_rules! integers {
        ($type:ty) => {
            match mode {
                Mode::Add => looped!(binary, <$type>::wrapping_add),
                Mode::Sub => looped!(binary, <$type>::wrapping_sub),
                Mode::Mul => looped!(binary, <$type>::wrapping_mul),
                Mode::Min => looped!(binary, <$type>::min),
                Mode::Max => looped!(binary, <$type>::max),
                _ => None,
            }
        };
    }
    match (dtype, mode) {
        (_, Mode::Select) => Some(match dtype.size() {
            1 => select::<u8>,
            2 => select::<u16>,
            4 => select::<u32>,
            _ => select::<u64>,
        }),
        (DType::F32, Mode::Eq) => looped!(binary, |a: f32, b| a == b),
        (DType::F32, Mode::Ne) => looped!(binary, |a: f32, b| a != b),
        (DType::F32, Mode::Lt) => looped!(binary, |a: f32, b| a < b),
        (DType::F32, Mode::Le) => looped!(binary, |a: f32, b| a <= b),
        (DType::F32, Mode::IsNan) => looped!(unary, f32::is_nan),
        (DType::F32, Mode::Sin) => looped!(unary, f32::sin),
        (DType::F32, Mode::Cos) => looped!(unary, f32::cos),
        (DType::F32, Mode::Pow) => looped!(binary, f32::powf),
        (DType::Bool, Mode::Not) => looped!(unary, |a: u8| a == 0),
        (DType::Bool, Mode::And) => looped!(binary, |a: u8, b| (a != 0) & (b != 0)),
        (DType::Bool, Mode::Or) => looped!(binary, |a: u8, b| (a | b) != 0),
        (DType::U8 | DType::I8, Mode::Xor) => looped!(binary, |a: u8, b| a ^ b),
        (DType::I32, _) => integers!(i32),
        (DType::I64, _) => integers!(i64),
        _ => None,
    }
}

unsafe fn select<T: Copy>(block: &Block) {
    let Block { rows, columns, sources: [condition, a, b], target } = *block;
    for (row, at) in (0..rows).flat_map(|row| (0..columns).map(move |at| (row, at))) {
        // SAFETY: the caller's promise.
        unsafe {
            let holds = *condition.at::<u8>(row, at) != 0;
            *target.at::<T>(row, at) = *std::hint::select_unpredictable(holds, a.at(row, at), b.at(row, at));
        }
    }
}

pub fn cast_loop(from: DType, to: DType) -> Option<Loop> {
    use DType::*;
    match (from, to) {
        (U8, I8) | (I8, U8) => looped!(unary, |x: u8| x),
        (U8, I16) => looped!(unary, |x: u8| i16::from(x)),
        (I8, I16) => looped!(unary, |x: i8| i16::from(x)),

        (I32, I64) => looped!(unary, |x: i32| i64::from(x)),
        (I64, I32) => looped!(unary, |x: i64| x as i32),
        (I64, F32) => looped!(unary, |x: i64| x as f32),
        (F32, I64) => looped!(unary, |x: f32| x as i64),
        (F32, I32) => looped!(unary, |x: f32| x as i64 as i32),
        (Bool, F32) => looped!(unary, |x: u8| f32::from(x.min(1))),
        (F32, BF16) => looped!(unary, bf16::from_f32),
        (BF16, F32) => looped!(unary, bf16::to_f32),
        (F32, F16) => Some(narrow_to_half),
        (F16, F32) => Some(widen_half),
        _ => None,
    }
}

/// Converts whole rows where they are contiguous, which `half` does with the processor's own instructions.
#[inline(always)]
unsafe fn by_rows<A: Copy, R>(block: &Block, row: impl Fn(&[A], &mut [R]), element: impl Fn(A) -> R) {
    let Block { rows, columns, sources: [from, ..], target } = *block;
    // SAFETY: the caller's promise.
    unsafe {
        if (from.column, target.column) != (1, 1) {
            return unary(block, element);
        }
        for index in 0..rows {
            let to = std::slice::from_raw_parts_mut(target.at(index, 0), columns);
            row(std::slice::from_raw_parts(from.at(index, 0), columns), to);
        }
    }
}

unsafe fn narrow_to_half(block: &Block) {
    // SAFETY: the caller's promise.
    unsafe { by_rows(block, |from, to| to.convert_from_f32_slice(from), f16::from_f32) }
}

unsafe fn widen_half(block: &Block) {
    // SAFETY: the caller's promise.
    unsafe { by_rows(block, |from, to| from.convert_to_f32_slice(to), f16::to_f32) }
}

/// # Safety
/// `from` holds an element of `dtype`.
pub unsafe fn read(dtype: DType, from: *const u8) -> Scalar {
    // SAFETY: the caller's promise.
    let value = with_element!(dtype, T => Scalar::of(unsafe { *from.cast::<T>() }));
    if dtype == DType::Bool { value.cast(dtype) } else { value }
}

/// Casts `value` and stores it.
///
/// # Safety
/// `to` has room for an element of `dtype`.
pub unsafe fn write(dtype: DType, to: *mut u8, value: Scalar) {
    let value = if dtype == DType::Bool { value.cast(dtype) } else { value };
    // SAFETY: the caller's promise.
    with_element!(dtype, T => unsafe { *to.cast::<T>() = value.to_element() })
}

/// A mode of one or two values of `dtype`, not yet rounded or wrapped.
pub fn apply(mode: Mode, dtype: DType, a: Scalar, b: Scalar) -> Scalar {
    if dtype.is_float() {
        Scalar::Float(reference::apply_float(mode, a.to_f64(), b.to_f64()))
    } else {
        Scalar::Int(reference::apply_integer(mode, dtype, a.to_i128(), b.to_i128()))
    }
}

/// Any mode but `Select`, or with `None` a cast. Unary operations repeat their source.
///
/// # Safety
/// As for a [`Loop`].
pub unsafe fn general(mode: Option<Mode>, from: DType, to: DType, block: &Block) {
    let Block { rows, columns, sources: [a, b, _], target } = *block;
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        // SAFETY: the caller's promise.
        unsafe {
            let at =
                |plane: Plane, dtype: DType| plane.first.add((row * plane.row + column * plane.column) * dtype.size());
            let value = read(from, at(a, from));
            write(to, at(target, to), mode.map_or(value, |mode| apply(mode, from, value, read(from, at(b, from)))));
        }
    }
}
