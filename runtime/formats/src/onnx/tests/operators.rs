use std::f32::consts::TAU;

use megenginelite_graph::{DType, Op};

use super::write::*;
use super::*;

fn result(opset: i64, node: Message, x: Tensor) -> Tensor {
    run(&single(opset, node), &[x]).unwrap().remove(0)
}

#[test]
fn softmax_flattens_before_opset_13() {
    let softmax = |opset| result(opset, node("Softmax", "x", "y").int("axis", 1), tensor(&[1, 2, 2], &[0_f32; 4]));
    assert_close(&softmax(12), &tensor(&[1, 2, 2], &[0.25_f32; 4]));
    assert_close(&softmax(13), &tensor(&[1, 2, 2], &[0.5_f32; 4]));
}

#[test]
fn old_opsets_give_attributes_for_inputs() {
    let x = || floats(&[1.0, 2.0, 3.0]);
    let cases = [
        (node("Clip", "x", "y").float("max", 2.0), floats(&[1.0, 2.0, 2.0])),
        (node("Slice", "x", "y").ints("starts", &[-2]).ints("ends", &[i64::MAX]), floats(&[2.0, 3.0])),
        (node("Pad", "x", "y").ints("pads", &[1, -1]).float("value", 9.0), floats(&[9.0, 1.0, 2.0])),
        (node("Split", "x", "z,y").ints("split", &[2, 1]), floats(&[3.0])),
        (node("TopK", "x", "y,z").int("k", 2), floats(&[3.0, 2.0])),
        (node("Unsqueeze", "x", "y").ints("axes", &[0]), tensor(&[1, 3], &[1_f32, 2.0, 3.0])),
        (node("ReduceSum", "x", "y").ints("axes", &[0]).int("keepdims", 0), tensor(&[], &[6_f32])),
        (
            node("Upsample", "x", "y").floats("scales", &[2.0]).text("mode", "linear"),
            floats(&[1.0, 1.5, 2.0, 2.5, 3.0, 3.0]),
        ),
    ];
    for (node, expected) in cases {
        assert_close(&result(7, node, x()), &expected);
    }
}

#[test]
fn nodes_may_come_in_any_order() {
    let nodes = [node("Add", "a,b", "y"), node("Neg", "a", "b"), node("Abs", "x", "a")];
    assert_eq!(run(&model(13, graph("x", &nodes, "y")), &[floats(&[-2.0])]).unwrap(), [floats(&[0.0])]);
}

#[test]
fn an_empty_batch_reshapes_with_an_open_size() {
    let flatten = graph("x", &[node("Reshape", "x,to", "y")], "y").weight("to", &tensor(&[2], &[0_i64, -1]));
    assert_eq!(run(&model(13, flatten), &[tensor::<f32>(&[0, 2, 3], &[])]).unwrap()[0].shape(), [0, 6]);
}

#[test]
fn a_long_transform_is_factored_rightly() {
    let (length, frequency) = (1050, 37);
    let wave: Vec<_> = (0..length).map(|at| (TAU * (at * frequency % length) as f32 / length as f32).sin()).collect();
    let mut expected = vec![0_f32; (length / 2 + 1) * 2];
    expected[2 * frequency + 1] = -(length as f32) / 2.0;
    let spectrum = result(17, node("DFT", "x", "y").int("onesided", 1), tensor(&[1, length, 1], &wave));
    assert_close(&spectrum, &tensor(&[1, length / 2 + 1, 2], &expected));
}

#[test]
fn random_numbers_have_their_distribution_and_change_between_runs() {
    let noise = node("RandomNormalLike", "x", "y").float("mean", 3.0).float("scale", 2.0).float("seed", 1.0);
    let program = read(&single(13, noise)).unwrap();
    let draw =
        || reference::run(&program, &[floats(&[0.0; 10_000])], Limits::default()).unwrap()[0].to_vec::<f64>().unwrap();
    let values = draw();
    let mean = values.iter().sum::<f64>() / 1e4;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / 1e4;
    assert!((mean - 3.0).abs() < 0.1 && (variance - 4.0).abs() < 0.3, "{mean} {variance}");
    assert_ne!(values, draw());

    let certain = tensor(&[1, 3], &[-99_f32, 0.0, -99.0]);
    assert_eq!(result(13, node("Multinomial", "x", "y").int("sample_size", 4), certain), tensor(&[1, 4], &[1_i32; 4]));
    assert_eq!(result(15, node("Bernoulli", "x", "y"), floats(&[0.0, 1.0])), floats(&[0.0, 1.0]));
}

#[test]
fn qdq_form_multiplies_and_pools_integers() {
    let nodes = [
        node("DequantizeLinear", "x,scale,zero", "real"),
        node("MaxPool", "real", "pooled").ints("kernel_shape", &[1, 2]),
        node("QuantizeLinear", "pooled,scale,zero", "again"),
        node("DequantizeLinear", "again,scale,zero", "data"),
        node("DequantizeLinear", "filters,scales", "weights").int("axis", 0),
        node("Conv", "data,weights", "y"),
    ];
    let graph = graph("x", &nodes, "y")
        .weight("scale", &tensor(&[], &[0.5_f32]))
        .weight("zero", &tensor(&[], &[10_u8]))
        .weight("filters", &tensor(&[2, 1, 1, 1], &[3_i8, -4]))
        .weight("scales", &floats(&[1.0, 0.25]));
    let (model, x) = (model(13, graph), tensor(&[1, 1, 1, 3], &[8_u8, 6, 14]));
    let traced = read(&model).unwrap().trace(&[x.ty().clone()], Limits::default()).unwrap().unwrap();
    let heavy = traced.nodes().filter(|(_, node)| matches!(node.op, Op::Conv(_) | Op::Pool(_)));
    assert_eq!(heavy.map(|(_, node)| traced[node.inputs[0]].ty.dtype()).collect::<Vec<_>>(), [DType::U8; 2]);
    assert_close(&run(&model, &[x]).unwrap()[0], &tensor(&[1, 2, 1, 2], &[-3_f32, 6.0, 1.0, -2.0]));
}

#[test]
fn qdq_scales_along_the_summed_axis_stay_floats() {
    let nodes = [
        node("DequantizeLinear", "x,one", "data"),
        node("DequantizeLinear", "matrix,scales", "weights").int("axis", 0),
        node("MatMul", "data,weights", "y"),
    ];
    let graph = graph("x", &nodes, "y")
        .weight("one", &tensor(&[], &[1_f32]))
        .weight("matrix", &tensor(&[2, 2], &[1_i8, 2, 3, 4]))
        .weight("scales", &floats(&[1.0, 10.0]));
    assert_close(
        &run(&model(13, graph), &[tensor(&[1, 2], &[1_u8, 1])]).unwrap()[0],
        &tensor(&[1, 2], &[31_f32, 42.0]),
    );
}

#[test]
fn one_hot_counts_from_the_end_only_since_opset_11() {
    let one_hot = |opset| {
        let graph = graph("x", &[node("OneHot", "x,depth,values", "y")], "y")
            .weight("depth", &tensor(&[], &[2_i64]))
            .weight("values", &floats(&[0.0, 1.0]));
        run(&model(opset, graph), &[tensor(&[], &[-1_i64])]).unwrap()
    };
    assert_eq!([one_hot(10), one_hot(11)], [[floats(&[0.0, 0.0])], [floats(&[0.0, 1.0])]]);
}

#[test]
fn an_input_with_an_initializer_is_a_constant() {
    let model = model(13, graph("x,w", &[node("Add", "x,w", "y")], "y").weight("w", &floats(&[2.0])));
    assert_eq!(read(&model).unwrap().inputs.iter().map(|port| &port.name).collect::<Vec<_>>(), ["x"]);
    assert_eq!(run(&model, &[floats(&[1.0])]).unwrap(), [floats(&[3.0])]);
}
