//! Tests on models written here. ONNX's own cases and a comparison with ONNX Runtime run in `.ci/checks/onnx-operators`.

mod control;
mod operators;
mod refusals;
mod storage;
mod types;
mod write;

use megenginelite_graph::{Element, Limits, Program, Result, Tensor, reference};

use self::write::Message;
use crate::ReadOptions;

fn read(model: &Message) -> Result<Program> {
    super::read(&model.0, &ReadOptions::default())
}

fn run(model: &Message, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    reference::run(&read(model)?, inputs, Limits::default())
}

fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::from_slice(shape, values).unwrap()
}

fn floats(values: &[f32]) -> Tensor {
    tensor(&[values.len()], values)
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    let pairs = found.to_vec::<f64>().unwrap().into_iter().zip(expected.to_vec::<f64>().unwrap());
    let close = pairs.into_iter().all(|(found, expected)| (found - expected).abs() <= 1e-4 * expected.abs().max(1.0));
    assert!(found.ty() == expected.ty() && close, "found {found:?}, expected {expected:?}");
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}
