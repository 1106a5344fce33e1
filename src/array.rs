//! An array in host memory, and conversions between element types that refuse to lose a value.

use std::fmt;

use anyhow::{Context, Result, anyhow};
use half::{bf16, f16};
use megenginelite::{DType, DynTensor, TensorRef};

/// A number type. The sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Bool,
    Signed(usize),
    Unsigned(usize),
    Float(usize),
    Bfloat16,
}

const DTYPES: [(DType, Element); 13] = [
    (DType::Bool, Element::Bool),
    (DType::I8, Element::Signed(1)),
    (DType::I16, Element::Signed(2)),
    (DType::I32, Element::Signed(4)),
    (DType::I64, Element::Signed(8)),
    (DType::U8, Element::Unsigned(1)),
    (DType::U16, Element::Unsigned(2)),
    (DType::U32, Element::Unsigned(4)),
    (DType::U64, Element::Unsigned(8)),
    (DType::BF16, Element::Bfloat16),
    (DType::F16, Element::Float(2)),
    (DType::F32, Element::Float(4)),
    (DType::F64, Element::Float(8)),
];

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

impl Element {
    pub const F32: Self = Self::Float(4);

    /// The safe crate and the runtime each have a `DType`, and print them alike.
    pub fn of(dtype: impl fmt::Display) -> Result<Self> {
        let name = dtype.to_string();
        let known = DTYPES.into_iter().map(|(_, element)| element).find(|element| element.to_string() == name);
        known.with_context(|| format!("the command cannot handle {name}"))
    }

    pub fn size(self) -> usize {
        match self {
            Self::Bool => 1,
            Self::Bfloat16 => 2,
            Self::Signed(size) | Self::Unsigned(size) | Self::Float(size) => size,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_) | Self::Bfloat16)
    }

    pub fn bytes_for(self, shape: &[usize]) -> Result<usize> {
        let size = shape.iter().try_fold(self.size(), |size, &length| size.checked_mul(length));
        size.with_context(|| format!("the shape {shape:?} is too large"))
    }

    fn decode(self, bytes: &[u8]) -> Number {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match self {
            Self::Bool => Number::Integer((bits != 0).into()),
            Self::Unsigned(_) => Number::Integer(bits.into()),
            Self::Signed(size) => Number::Integer(i128::from(bits) << (128 - 8 * size) >> (128 - 8 * size)),
            Self::Bfloat16 => Number::Real(bf16::from_bits(bits as u16).into()),
            Self::Float(2) => Number::Real(f16::from_bits(bits as u16).into()),
            Self::Float(4) => Number::Real(f32::from_bits(bits as u32).into()),
            Self::Float(_) => Number::Real(f64::from_bits(bits)),
        }
    }

    /// A real number may round to a narrower float, but not overflow. Every other value must stay exact.
    fn encode(self, number: Number) -> Option<[u8; 8]> {
        let bits = match self {
            Self::Bool | Self::Signed(_) | Self::Unsigned(_) => number.integer()? as u64,
            Self::Bfloat16 => bf16::from_f64(number.real()).to_bits().into(),
            Self::Float(2) => f16::from_f64(number.real()).to_bits().into(),
            Self::Float(4) => (number.real() as f32).to_bits().into(),
            Self::Float(_) => number.real().to_bits(),
        };
        let stored = self.decode(&bits.to_le_bytes()[..self.size()]);
        let fits = match number {
            Number::Real(value) if self.is_float() => stored.real().is_finite() == value.is_finite(),
            _ => stored.integer() == number.integer(),
        };
        fits.then_some(bits.to_le_bytes())
    }
}

impl fmt::Display for Element {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool => write!(out, "bool"),
            Self::Bfloat16 => write!(out, "bf16"),
            Self::Signed(size) => write!(out, "i{}", 8 * size),
            Self::Unsigned(size) => write!(out, "u{}", 8 * size),
            Self::Float(size) => write!(out, "f{}", 8 * size),
        }
    }
}

/// Row-major and little-endian.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub element: Element,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Array {
    /// Takes as many of `numbers` as the shape holds.
    pub fn collect(element: Element, shape: &[usize], numbers: impl Iterator<Item = Number>) -> Result<Self> {
        let size = element.bytes_for(shape)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size).map_err(|_| anyhow!("there is no memory for the shape {shape:?}"))?;
        for number in numbers.take(size / element.size()) {
            let encoded = element.encode(number).with_context(|| format!("{number} does not fit in {element}"))?;
            bytes.extend_from_slice(&encoded[..element.size()]);
        }
        Ok(Self { element, shape: shape.to_vec(), bytes })
    }

    /// Values that suit most models: floats in -1..1, any bytes, and 1 for whatever may be an index or a mask.
    pub fn generate(element: Element, shape: &[usize]) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(0);
        let number = || match element {
            _ if element.is_float() => Number::Real(2.0 * random.f64() - 1.0),
            Element::Unsigned(1) => Number::Integer(random.u8(..).into()),
            _ => Number::Integer(1),
        };
        Self::collect(element, shape, std::iter::repeat_with(number))
    }

    pub fn from_tensor(tensor: &TensorRef) -> Result<Self> {
        let (element, shape) = (Element::of(tensor.dtype())?, tensor.shape().to_vec());
        Ok(Self { element, shape, bytes: tensor.as_bytes()?.to_vec() })
    }

    pub fn to_tensor(&self) -> Result<DynTensor> {
        let (dtype, _) = DTYPES.into_iter().find(|pair| pair.1 == self.element).context("no tensor has this type")?;
        Ok(DynTensor::from_bytes(dtype, &self.shape, &self.bytes)?)
    }

    pub fn numbers(&self) -> impl ExactSizeIterator<Item = Number> {
        self.bytes.chunks_exact(self.element.size()).map(|bytes| self.element.decode(bytes))
    }

    pub fn convert(&self, element: Element) -> Result<Self> {
        Self::collect(element, &self.shape, self.numbers())
    }
}

#[cfg(test)]
mod tests {
    use super::Element::*;
    use super::Number::*;

    #[test]
    fn only_values_that_fit_convert() {
        for (element, number, fits) in [
            (Signed(4), Integer(-1 << 31), true),
            (Signed(4), Integer(1 << 31), false),
            (Unsigned(8), Integer(-1), false),
            (Signed(8), Integer(u64::MAX.into()), false),
            (Signed(1), Real(-3.0), true),
            (Signed(4), Real(0.5), false),
            (Signed(8), Real(f64::NAN), false),
            (Signed(8), Real(1e300), false),
            (Bool, Integer(1), true),
            (Bool, Integer(2), false),
            (Float(4), Real(0.1), true),
            (Float(4), Real(1e39), false),
            (Float(4), Real(f64::NEG_INFINITY), true),
            (Float(4), Integer((1 << 24) + 1), false),
            (Float(2), Real(70000.0), false),
            (Bfloat16, Real(70000.0), true),
        ] {
            assert_eq!(element.encode(number).is_some(), fits, "{number:?} as {element}");
        }
    }
}
