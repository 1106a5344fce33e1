//! MegEngine's dtypes, and its tensors as stored.

use crate::ReadOptions;
use megenginelite_graph::{Constant, DType, Limits, Result, Tensor, TensorType, bail, ensure, error};

use super::file::StoredTensor;
use crate::flatbuffer::Table;

/// What a quantized dtype adds to the integers that store it: a value means `(stored - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quantized {
    pub storage: DType,
    pub scale: f32,
    pub zero_point: i32,
    /// Four-bit values are held in bytes.
    pub bits: u32,
}

impl Quantized {
    /// The dtype of sums of products of `self` and `other`.
    pub fn product(self, other: Self) -> Self {
        Self::sums(self.scale * other.scale)
    }

    pub fn sums(scale: f32) -> Self {
        Self { storage: DType::I32, scale, zero_point: 0, bits: 32 }
    }

    /// The least and greatest stored values.
    pub fn range(self) -> (f64, f64) {
        let count = 2_f64.powi(self.bits as i32);
        if self.storage.is_signed_integer() { (-count / 2.0, count / 2.0 - 1.0) } else { (0.0, count - 1.0) }
    }
}

/// A dtype of the file. The graph knows only the plain ones, so quantized ones end in this reader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Plain(DType),
    Quantized(Quantized),
}

impl Kind {
    pub fn read(table: Table) -> Result<Self> {
        let parameters: Table = table.field(2)?;
        let quantized = |storage: DType, bits| {
            let scale: f32 = parameters.field(0)?;
            ensure!(scale.is_finite() && scale > 0.0, InvalidModel, "a quantized dtype has the scale {scale}");
            let zero_point = if storage == DType::U8 { parameters.field::<u8>(1)?.into() } else { 0 };
            Ok(Self::Quantized(Quantized { storage, scale, zero_point, bits }))
        };
        match table.field(0)? {
            11 => quantized(DType::U8, 8),
            12 => quantized(DType::I32, 32),
            13 => quantized(DType::I8, 8),
            14 => quantized(DType::U8, 4),
            15 => quantized(DType::I8, 4),
            16 => quantized(DType::I16, 16),
            code => plain(code).map(Self::Plain),
        }
    }

    pub fn storage(self) -> DType {
        match self {
            Self::Plain(dtype) => dtype,
            Self::Quantized(quantized) => quantized.storage,
        }
    }

    pub fn quantized(self) -> Option<Quantized> {
        match self {
            Self::Plain(_) => None,
            Self::Quantized(quantized) => Some(quantized),
        }
    }
}

/// The dtype with this number in the schema.
pub(super) fn plain(code: u8) -> Result<DType> {
    Ok(match code {
        0 => DType::F32,
        1 | 8 => DType::U8,
        2 => DType::I8,
        3 => DType::I16,
        4 => DType::I32,
        9 => DType::F16,
        17 => DType::BF16,
        18 => DType::Bool,
        19 => DType::U16,
        5..=7 | 10 | 20 => bail!(Unsupported, "integers of one, two or four bits (dtype {code})"),
        21 => bail!(Unsupported, "complex numbers"),
        _ => bail!(Unsupported, "dtype {code}"),
    })
}

impl StoredTensor<'_> {
    pub fn ty(&self, limits: &Limits) -> Result<(TensorType, Kind)> {
        let kind = Kind::read(self.dtype)?;
        limits.check_rank(self.shape.len())?;
        // MegEngine has no scalars: a tensor with no axes has no elements.
        let shape = if self.shape.is_empty() { &[0] } else { &self.shape[..] };
        let ty = TensorType::new(kind.storage(), shape)?;
        limits.check_memory(ty.bytes())?;
        Ok((ty, kind))
    }

    pub fn load(&self, options: &ReadOptions) -> Result<(Constant, Kind)> {
        let ((ty, kind), has_compression) = (self.ty(&options.limits)?, options.has_compression);
        let (method, data) = match self.data.split_first() {
            Some((&method, rest)) if has_compression => (method, rest),
            _ => (0, self.data),
        };
        let tensor = match method {
            0 if kind.quantized().is_some_and(|quantized| quantized.bits == 4) => nibbles(ty, data),
            0 => match options.file.as_ref().and_then(|file| file.constant(&ty, data)) {
                Some(deferred) => return Ok((deferred, kind)),
                None => Tensor::from_bytes(ty, data).map_err(|error| match has_compression {
                    true => error.context("has_compression is set"),
                    false => error.context("the file is damaged, or needs has_compression"),
                }),
            },
            1 | 2 => decompress(ty, data, method.into()),
            _ => bail!(InvalidModel, "has_compression is set, but a tensor starts with {method}, which is no method"),
        };
        Ok((Constant::new(tensor?), kind))
    }
}

/// Two values a byte, the first in its low half. Each row starts a new byte.
fn nibbles(ty: TensorType, data: &[u8]) -> Result<Tensor> {
    let row = ty.shape()[ty.rank() - 1].max(1);
    let needed = ty.count() / row * row.div_ceil(2);
    ensure!(data.len() == needed, InvalidModel, "four-bit {ty} takes {needed} bytes, not {}", data.len());
    let signed = ty.dtype() == DType::I8;
    Tensor::build(ty, |values: &mut [u8]| {
        for (values, packed) in values.chunks_mut(row).zip(data.chunks(row.div_ceil(2))) {
            for (position, value) in values.iter_mut().enumerate() {
                let high = packed[position / 2] >> (position % 2 * 4) << 4;
                *value = if signed { (high as i8 >> 4) as u8 } else { high >> 4 };
            }
        }
        Ok(())
    })
}

/// A step and a base, then for each value a count of steps that is `width` bytes wide.
fn decompress(ty: TensorType, data: &[u8], width: usize) -> Result<Tensor> {
    let mismatch = || error!(InvalidModel, "{} compressed bytes do not make {ty}", data.len());
    let (step, rest) = data.split_first_chunk().ok_or_else(mismatch)?;
    let (base, codes) = rest.split_first_chunk().ok_or_else(mismatch)?;
    if ty.dtype() != DType::F32 || codes.len() != ty.count() * width {
        return Err(mismatch());
    }
    let (step, base) = (f32::from_le_bytes(*step), f32::from_le_bytes(*base));
    Tensor::build(ty, |values: &mut [f32]| {
        for (value, code) in values.iter_mut().zip(codes.chunks_exact(width)) {
            *value = step * f32::from(u16::from_le_bytes([code[0], code.get(1).copied().unwrap_or(0)])) + base;
        }
        Ok(())
    })
}
