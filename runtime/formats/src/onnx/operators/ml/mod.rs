//! The operators of `ai.onnx.ml` on numbers, which scikit-learn, XGBoost and LightGBM models are exported to.
//!
//! The specification says little about two classes with one score. There they do as ONNX Runtime does.

mod features;
mod linear;
mod scores;
mod svm;
mod trees;

use super::Operator;

pub const FAMILIES: &[&[Operator]] = &[features::OPERATORS, linear::OPERATORS, svm::OPERATORS, trees::OPERATORS];
