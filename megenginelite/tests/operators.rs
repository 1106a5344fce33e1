//! Operators with no model, against their definitions.
#![cfg(feature = "embedded")]

mod common;

use megenginelite::ndarray::{Array, Array1, Array4, ArrayD, Axis, s};
use megenginelite::{Dyn, ErrorKind, Memory, Operator, Tensor, TensorRef};

fn resident<T: megenginelite::Element>(tensor: Tensor<T>) -> Tensor<T> {
    tensor.to_memory(Memory::Device(common::linear().device())).unwrap()
}

fn varied(shape: [usize; 4], seed: usize) -> Array4<f32> {
    let values = (0..shape.iter().product()).map(|index: usize| ((index * 37 + seed * 11) as f32).sin());
    Array::from_iter(values).into_shape_with_order(shape).unwrap()
}

fn upload(array: &Array4<f32>) -> Tensor<f32> {
    resident(Tensor::from_ndarray(array.clone()).unwrap())
}

fn assert_close(actual: &TensorRef<f32>, expected: ArrayD<f32>) {
    assert_eq!(actual.shape(), expected.shape());
    for (actual, expected) in actual.to_vec().unwrap().iter().zip(&expected) {
        assert!((actual - expected).abs() < 1e-4, "{actual} is not {expected}");
    }
}

#[test]
fn norms_match_their_definitions() {
    let (x, scale, bias) = (varied([2, 1, 3, 40], 0), varied([1, 1, 1, 40], 1), varied([1, 1, 1, 40], 2));
    let mean = |values: &Array4<f32>| values.mean_axis(Axis(3)).unwrap().insert_axis(Axis(3));
    let normalised = |values: &Array4<f32>| values / (mean(&(values * values)) + 1e-3).mapv(f32::sqrt);
    let inputs = [&x, &scale, &bias].map(upload);
    let inputs = inputs.each_ref().map(|input| input.as_dyn());

    let expected = normalised(&(&x - mean(&x))) * scale + bias;
    assert_close(&Operator::layer_norm(1e-3).run(&inputs).unwrap(), expected.into_dyn());
    let mut y = upload(&x);
    Operator::rms_norm(1e-3).run_into(&inputs[..1], &mut y).unwrap();
    assert_close(&y, normalised(&x).into_dyn());
}

#[test]
fn attention_matches_its_definition() {
    let (q, k, v) = (varied([1, 2, 3, 32], 0), varied([1, 1, 5, 32], 1), varied([1, 1, 5, 32], 2));
    let inputs = [&q, &k, &v].map(upload);
    for (mut operator, causal) in [(Operator::attention(), false), (Operator::causal_attention(), true)] {
        let mut expected = Array4::zeros(q.dim());
        for (head, query) in (0..2usize).flat_map(|head| (0..3usize).map(move |query| (head, query))) {
            let seen: usize = if causal { query + 3 } else { 5 };
            let scores: Array1<f32> =
                k.slice(s![0usize, 0usize, ..seen, ..]).dot(&q.slice(s![0usize, head, query, ..]));
            let weights = (scores / 32f32.sqrt()).mapv(f32::exp);
            let row = weights.dot(&v.slice(s![0usize, 0usize, ..seen, ..])) / weights.sum();
            expected.slice_mut(s![0usize, head, query, ..]).assign(&row);
        }
        assert_close(&operator.run(&inputs.each_ref().map(|input| input.as_dyn())).unwrap(), expected.into_dyn());
    }
}

#[test]
fn elementwise_functions_broadcast_scalars_and_any_rank() {
    let many = resident(Tensor::from_vec([1, 1, 1, 1, 1, 1, 1, 3], vec![1i64 << 40, 5, (1 << 40) + 1]).unwrap());
    let one = resident(Tensor::from_vec([], vec![(1i64 << 40) + 1]).unwrap());
    let mut less = Operator::elementwise("lt");
    let result = less.run::<bool>(&[many.as_dyn(), one.as_dyn()]).unwrap();
    assert_eq!((result.shape(), result.to_vec().unwrap()), (many.shape(), vec![true, true, false]));
    assert!(less.run::<bool>(&[one.as_dyn(), one.as_dyn()]).unwrap().shape().is_empty());
}

#[test]
fn mistakes_are_errors() {
    let x = Tensor::<f32>::zeros([2]).unwrap().into_dyn();
    let mistakes = [(Operator::elementwise("plus"), 2), (Operator::elementwise("add"), 1), (Operator::attention(), 3)];
    for (mut operator, inputs) in mistakes {
        assert_eq!(operator.run::<Dyn>(&vec![&*x; inputs]).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}
