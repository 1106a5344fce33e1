//! The `com.microsoft` operators that ONNX Runtime's optimiser and quantizer leave in published models.

mod attention;
mod fused;
mod quantized;

use super::Operator;

pub const FAMILIES: &[&[Operator]] = &[attention::OPERATORS, fused::OPERATORS, quantized::OPERATORS];
