//! An array in host memory, and conversions between element types that refuse to lose a value.

use std::fmt;

use anyhow::{Context, Result, anyhow};
use half::{bf16, f16};
use megenginelite::{DynTensor, TensorRef};
use megenginelite_engine::{DType, Tensor, TensorType};

use crate::dtypes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    Real(f64),
}

impl Number {
    pub fn real(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    pub fn integer(self) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(value),
            Self::Real(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Integer(value) => write!(out, "{value}"),
            Self::Real(value) if value == 0.0 || (1e-3..1e6).contains(&value.abs()) => write!(out, "{value:.4}"),
            Self::Real(value) => write!(out, "{value:.3e}"),
        }
    }
}

fn decode(dtype: DType, bytes: &[u8]) -> Number {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let unused_bits = 128 - 8 * dtype.size();
    match dtype {
        DType::Bool => Number::Integer((bits != 0).into()),
        DType::BF16 => Number::Real(bf16::from_bits(bits as u16).into()),
        DType::F16 => Number::Real(f16::from_bits(bits as u16).into()),
        DType::F32 => Number::Real(f32::from_bits(bits as u32).into()),
        DType::F64 => Number::Real(f64::from_bits(bits)),
        _ if dtype.is_signed_integer() => Number::Integer(i128::from(bits) << unused_bits >> unused_bits),
        _ => Number::Integer(bits.into()),
    }
}

/// A real number may round to a narrower float, but not overflow. Every other value must stay exact.
pub fn encode(dtype: DType, number: Number) -> Option<[u8; 8]> {
    let bits = match dtype {
        DType::BF16 => bf16::from_f64(number.real()).to_bits().into(),
        DType::F16 => f16::from_f64(number.real()).to_bits().into(),
        DType::F32 => (number.real() as f32).to_bits().into(),
        DType::F64 => number.real().to_bits(),
        _ => number.integer()? as u64,
    };
    let stored = decode(dtype, &bits.to_le_bytes()[..dtype.size()]);
    let fits = match number {
        Number::Real(value) if dtype.is_float() => stored.real().is_finite() == value.is_finite(),
        _ => stored.integer() == number.integer(),
    };
    fits.then_some(bits.to_le_bytes())
}

/// Row-major and little-endian.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Array {
    /// Takes as many of `numbers` as the shape holds.
    pub fn collect(dtype: DType, shape: &[usize], numbers: impl Iterator<Item = Number>) -> Result<Self> {
        let size = TensorType::new(dtype, shape).context("the array is too large")?.bytes();
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size).map_err(|_| anyhow!("there is no memory for the shape {shape:?}"))?;
        for number in numbers.take(size / dtype.size()) {
            let encoded = encode(dtype, number).with_context(|| format!("{number} does not fit in {dtype}"))?;
            bytes.extend_from_slice(&encoded[..dtype.size()]);
        }
        Ok(Self { dtype, shape: shape.to_vec(), bytes })
    }

    /// Values that suit most models: floats in -1..1, any bytes, and 1 for whatever may be an index or a mask.
    pub fn generate(dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(0);
        let number = || match dtype {
            _ if dtype.is_float() => Number::Real(2.0 * random.f64() - 1.0),
            DType::U8 => Number::Integer(random.u8(..).into()),
            _ => Number::Integer(1),
        };
        Self::collect(dtype, shape, std::iter::repeat_with(number))
    }

    pub fn from_tensor(tensor: &TensorRef) -> Result<Self> {
        let (dtype, shape) = (dtypes::to_runtime(tensor.dtype())?, tensor.shape().to_vec());
        Ok(Self { dtype, shape, bytes: tensor.as_bytes()?.to_vec() })
    }

    pub fn to_tensor(&self) -> Result<DynTensor> {
        Ok(DynTensor::from_bytes(dtypes::to_public(self.dtype), &self.shape, &self.bytes)?)
    }

    pub fn from_runtime(tensor: &Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), bytes: tensor.bytes().to_vec() }
    }

    pub fn to_runtime(&self) -> Result<Tensor> {
        Ok(Tensor::from_bytes(TensorType::new(self.dtype, &*self.shape)?, &self.bytes)?)
    }

    pub fn numbers(&self) -> impl ExactSizeIterator<Item = Number> {
        self.bytes.chunks_exact(self.dtype.size()).map(|bytes| decode(self.dtype, bytes))
    }

    pub fn convert(&self, dtype: DType) -> Result<Self> {
        Self::collect(dtype, &self.shape, self.numbers())
    }
}

#[cfg(test)]
mod tests {
    use super::DType::*;
    use super::Number::*;

    #[test]
    fn only_values_that_fit_convert() {
        for (dtype, number, fits) in [
            (I32, Integer(-1 << 31), true),
            (I32, Integer(1 << 31), false),
            (U64, Integer(-1), false),
            (I64, Integer(u64::MAX.into()), false),
            (I8, Real(-3.0), true),
            (I32, Real(0.5), false),
            (I64, Real(f64::NAN), false),
            (I64, Real(1e300), false),
            (Bool, Integer(1), true),
            (Bool, Integer(2), false),
            (F32, Real(0.1), true),
            (F32, Real(1e39), false),
            (F32, Real(f64::NEG_INFINITY), true),
            (F32, Integer((1 << 24) + 1), false),
            (F16, Real(70000.0), false),
            (BF16, Real(70000.0), true),
        ] {
            assert_eq!(super::encode(dtype, number).is_some(), fits, "{number:?} as {dtype}");
        }
    }
}
