//! The command computes with the runtime's `DType`. The safe crate, being bindings, has its own.

use anyhow::{Context, Result};
use megenginelite::DType as Public;
use megenginelite_engine::DType;

pub fn to_public(dtype: DType) -> Public {
    match dtype {
        DType::Bool => Public::Bool,
        DType::U8 => Public::U8,
        DType::I8 => Public::I8,
        DType::U16 => Public::U16,
        DType::I16 => Public::I16,
        DType::U32 => Public::U32,
        DType::I32 => Public::I32,
        DType::U64 => Public::U64,
        DType::I64 => Public::I64,
        DType::F16 => Public::F16,
        DType::BF16 => Public::BF16,
        DType::F32 => Public::F32,
        DType::F64 => Public::F64,
    }
}

pub fn to_runtime(public: Public) -> Result<DType> {
    let found = DType::ALL.into_iter().find(|&dtype| to_public(dtype) == public);
    found.with_context(|| format!("the command cannot handle {public}"))
}
