//! The `com.microsoft` operators that ONNX Runtime's optimiser and quantizer leave in published models.

mod attention;
mod blocks;
mod embedding;
mod experts;
mod fused;
mod precursors;
mod quantized;

use super::Operator;

pub const FAMILIES: &[&[Operator]] = &[
    attention::OPERATORS,
    blocks::OPERATORS,
    embedding::OPERATORS,
    experts::OPERATORS,
    fused::OPERATORS,
    precursors::OPERATORS,
    quantized::OPERATORS,
];
