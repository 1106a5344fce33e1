//! Composite operators against their definitions.

use megenginelite_graph::builder::{Padding, Transposed};
use megenginelite_graph::op::{Combine, PoolMode, Window};
use megenginelite_graph::{Builder, DType, ErrorKind, Tensor, TensorType, reference};

use crate::{assert_close, graph, noise, values};

#[test]
fn transposed_convolution_scatters_each_input() {
    let inputs = [noise(&[1, 4, 5], 0), noise(&[4, 3, 3], 1)];
    let [x, weights] = inputs.clone().map(|tensor| tensor.to_vec::<f64>().unwrap());
    for (stride, dilation, crop, output) in [(1, 1, 0, 7), (2, 1, 1, 10), (3, 2, 2, 17), (4, 1, -2, 24), (2, 2, 0, 13)]
    {
        let mut expected = vec![0.0; 6 * output];
        for (channel, at, filter, tap) in (0..4 * 5 * 9).map(|n| (n / 45, n / 9 % 5, n / 3 % 3, n % 3)) {
            let target = (at * stride + tap * dilation) as i64 - crop;
            if (0..output as i64).contains(&target) {
                expected[(channel / 2 * 3 + filter) * output + target as usize] +=
                    x[channel * 5 + at] * weights[channel * 9 + filter * 3 + tap];
            }
        }
        let axes = [Transposed { stride, dilation, crop: crop.into(), output: output.into() }];
        assert_close(&values(&graph(&inputs, |b, x| b.conv_transposed(x[0], x[1], &axes, 2)), &inputs), &expected);
    }
}

#[test]
fn integer_products_equal_those_of_the_shifted_values() {
    let bytes = |shape: &[usize], seed: usize| {
        Tensor::from_fn(TensorType::new(DType::U8, shape).unwrap(), |at| ((at * at * 37 + seed) as u8).into()).unwrap()
    };
    let shifted = |b: &mut Builder, x, zero| {
        let (x, zero) = (b.cast(x, DType::I32)?, b.cast(zero, DType::I32)?);
        b.sub(x, zero)
    };
    let inputs = [bytes(&[1, 4, 5, 5], 1), bytes(&[], 90), bytes(&[6, 2, 3, 3], 2), bytes(&[6, 1, 1, 1], 7)];
    let windows = [Window { pad_before: 1, pad_after: 2, ..Window::dense(3) }; 2];
    let direct = graph(&inputs, |b, x| b.integer_conv([x[0], x[2]], [Some(x[1]), Some(x[3])], &windows, 2));
    let defined = graph(&inputs, |b, x| {
        let (data, weights) = (shifted(b, x[0], x[1])?, shifted(b, x[2], x[3])?);
        b.conv(data, weights, &windows, 2)
    });
    assert_eq!(values(&direct, &inputs), values(&defined, &inputs));

    let inputs = [bytes(&[2, 3, 7], 1), bytes(&[3, 1], 90), bytes(&[7, 4], 2), bytes(&[4], 7)];
    let direct = graph(&inputs, |b, x| b.integer_matmul(x[0], Some(x[1]), x[2], Some(x[3])));
    let defined = graph(&inputs, |b, x| {
        let (left, right) = (shifted(b, x[0], x[1])?, shifted(b, x[2], x[3])?);
        b.matmul(left, right)
    });
    assert_eq!(values(&direct, &inputs), values(&defined, &inputs));
}

#[test]
fn each_padding_extends_as_documented() {
    let inputs = [Tensor::from_slice(&[3], &[1.0_f32, 2.0, 3.0]).unwrap()];
    for (padding, expected) in [
        (Padding::Edge, [1, 1, 1, 2, 3, 3, 3]),
        (Padding::Reflect, [3, 2, 1, 2, 3, 2, 1]),
        (Padding::Symmetric, [2, 1, 1, 2, 3, 3, 2]),
        (Padding::Wrap, [2, 3, 1, 2, 3, 1, 2]),
    ] {
        assert_eq!(values(&graph(&inputs, |b, x| b.pad(x[0], 0, 2, 2, padding)), &inputs), expected.map(f64::from));
    }
}

#[test]
fn pooling_in_three_dimensions_takes_each_cube() {
    let inputs = [Tensor::from_slice(&[1, 1, 2, 2, 4], &std::array::from_fn::<f32, 16, _>(|at| at as f32)).unwrap()];
    let windows = [Window { stride: 2, ..Window::dense(2) }; 3];
    let pool = |mode| values(&graph(&inputs, |b, x| b.pool(x[0], &windows, &[1, 1, 2], mode)), &inputs);
    assert_eq!((pool(PoolMode::Max), pool(PoolMode::Average)), (vec![13.0, 15.0], vec![6.5, 8.5]));
}

#[test]
fn an_index_past_its_own_axis_is_an_error_even_inside_the_tensor() {
    let inputs = [noise(&[3, 3], 0), Tensor::from_slice(&[1, 1], &[4_i64]).unwrap(), noise(&[1, 1], 1)];
    let gather = graph(&inputs, |b, x| b.gather_elements(x[0], x[1], 1));
    let scatter = graph(&inputs, |b, x| b.scatter_elements(x[0], x[1], x[2], 1, Combine::Add));
    for graph in [gather, scatter] {
        assert_eq!(reference::run_graph(&graph, &inputs).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[test]
fn oversized_tensors_are_refused_before_they_are_made() {
    let mut builder = Builder::default();
    assert_eq!(builder.iota(DType::I64, 1_usize << 40).unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(builder.full(0, DType::F32, &[usize::MAX, 2, 0]).unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(builder.full(0, DType::F32, &[1; 17]).unwrap_err().kind(), ErrorKind::Limit);
}
