//! Elements of any dtype, one at a time, by the reference's definitions. Planes may have any strides.

use megenginelite_graph::{DType, Mode, Scalar, reference, with_element};

use super::elementwise::{Block, Plane};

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
/// The planes are valid as [`Block`] documents, and the target overlaps no source.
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
