//! Arrays in NumPy's .npy format.

use std::io::{Read, Write};

use anyhow::Result;
use megenginelite_engine::DType;
use megenginelite_engine::formats::npy;

use crate::array::Array;

pub fn read(reader: impl Read) -> Result<Array> {
    let (ty, bytes) = npy::read(reader)?;
    Ok(Array { dtype: ty.dtype(), shape: ty.shape().to_vec(), bytes })
}

/// Writes bf16 as f32, which holds it exactly.
pub fn write(out: &mut dyn Write, array: &Array) -> Result<()> {
    if array.dtype == DType::BF16 {
        return write(out, &array.convert(DType::F32)?);
    }
    out.write_all(&npy::header(array.dtype, &array.shape))?;
    Ok(out.write_all(&array.bytes)?)
}
