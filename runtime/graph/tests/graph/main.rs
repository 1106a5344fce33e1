//! The graph crate through its interface.

mod lowerings;
mod passes;
mod schedules;
mod sizes;

use megenginelite_graph::{Builder, DType, Graph, Result, Tensor, TensorType, Value, reference};

/// Values within -2..2 that follow no pattern an index mistake could keep.
fn noise(shape: &[usize], seed: usize) -> Tensor {
    let ty = TensorType::new(DType::F32, shape).unwrap();
    Tensor::from_fn(ty, |at| (2.0 * ((at * at + 31 * seed + 1) as f64 * 0.7).sin()).into()).unwrap()
}

fn graph(inputs: &[Tensor], build: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>) -> Graph {
    let mut builder = Builder::default();
    let values: Vec<_> = inputs.iter().map(|input| builder.input(input.ty().clone()).unwrap()).collect();
    let output = build(&mut builder, &values).unwrap();
    builder.finish(&[output])
}

fn values(graph: &Graph, inputs: &[Tensor]) -> Vec<f64> {
    reference::run_graph(graph, inputs).unwrap()[0].to_vec().unwrap()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() <= 2e-5 * expected.abs().max(1.0), "{found} is not {expected}");
    }
}
