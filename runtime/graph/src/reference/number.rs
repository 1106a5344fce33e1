//! The two wide types that the reference computes in.

use crate::{DType, Element, Mode, Result, Scalar, Tensor, TensorType, error, with_element};

/// Evaluates `$body` with `$N` as the [`Number`] that holds `$dtype`.
macro_rules! with_number {
    ($dtype:expr, $N:ident => $body:expr) => {
        if $dtype.is_float() {
            type $N = f64;
            $body
        } else {
            type $N = i128;
            $body
        }
    };
}
pub(super) use with_number;

pub(super) trait Number: Copy + PartialOrd + Default {
    fn of<T: Element>(element: T) -> Self;
    fn to<T: Element>(self) -> T;
    fn from_scalar(scalar: Scalar) -> Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn apply(mode: Mode, dtype: DType, a: Self, b: Self) -> Self;

    fn count(count: usize) -> Self {
        Self::of(count as u64)
    }

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

impl Number for f64 {
    fn of<T: Element>(element: T) -> Self {
        element.to_f64()
    }

    fn to<T: Element>(self) -> T {
        T::from_f64(self)
    }

    fn from_scalar(scalar: Scalar) -> Self {
        scalar.to_f64()
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }

    fn apply(mode: Mode, _: DType, a: Self, b: Self) -> Self {
        super::apply_float(mode, a, b)
    }
}

impl Number for i128 {
    fn of<T: Element>(element: T) -> Self {
        element.to_i128()
    }

    fn to<T: Element>(self) -> T {
        T::from_i128(self)
    }

    fn from_scalar(scalar: Scalar) -> Self {
        scalar.to_i128()
    }

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    fn apply(mode: Mode, dtype: DType, a: Self, b: Self) -> Self {
        super::apply_integer(mode, dtype, a, b)
    }
}

/// `count` zeros, or an error where there is no room for them.
pub(super) fn zeros<N: Clone + Default>(count: usize) -> Result<Vec<N>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| error!(OutOfMemory, "cannot allocate {count} values"))?;
    values.resize(count, N::default());
    Ok(values)
}

/// Reads the elements at `start, start + stride, ...`.
pub(super) fn read<N: Number>(tensor: &Tensor, start: usize, stride: usize, values: &mut [N]) {
    with_element!(tensor.dtype(), T => {
        let elements = &bytemuck::cast_slice::<u8, T>(tensor.bytes())[start..];
        match stride {
            0 => values.fill(N::of(elements[0])),
            1 => values.iter_mut().zip(elements).for_each(|(value, &element)| *value = N::of(element)),
            _ => values.iter_mut().enumerate().for_each(|(index, value)| *value = N::of(elements[index * stride])),
        }
    });
    if tensor.dtype() == DType::Bool {
        round(values, DType::Bool);
    }
}

/// Stores `values` as the first elements of `bytes`.
pub(super) fn write<N: Number>(values: &[N], dtype: DType, bytes: &mut [u8]) {
    with_element!(dtype, T => {
        let elements = bytemuck::cast_slice_mut::<u8, T>(bytes);
        elements.iter_mut().zip(values).for_each(|(element, value)| *element = value.to());
    });
}

/// Rounds or wraps each value to what `dtype` holds.
pub(super) fn round<N: Number>(values: &mut [N], dtype: DType) {
    if dtype == DType::Bool {
        values.iter_mut().for_each(|value| *value = N::count((*value != N::default()).into()));
    } else {
        with_element!(dtype, T => values.iter_mut().for_each(|value| *value = N::of(value.to::<T>())));
    }
}

pub(super) fn widen<N: Number>(tensor: &Tensor) -> Result<Vec<N>> {
    let mut values = zeros(tensor.count())?;
    read(tensor, 0, 1, &mut values);
    Ok(values)
}

pub(super) fn narrow<N: Number>(values: &[N], ty: TensorType) -> Result<Tensor> {
    let dtype = ty.dtype();
    Tensor::build(ty, |bytes| {
        write(values, dtype, bytes);
        Ok(())
    })
}
