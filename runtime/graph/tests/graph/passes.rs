//! Each decomposition reaches its fused kernel, with the same results.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use megenginelite_graph::builder::Padding;
use megenginelite_graph::op::{ReduceMode, Window};
use megenginelite_graph::{Builder, Constant, DType, Mode, Op, Result, Schedule, Value, passes, sizes};

use crate::{assert_close, graph, noise, values};

/// The steps that the graph runs as.
#[track_caller]
fn steps(shape: &[usize], build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Vec<String> {
    let inputs = [noise(shape, 0)];
    let plain = graph(&inputs, |b, x| build(b, x[0]));
    let fused = passes::fuse(&passes::restructure(&plain).unwrap()).unwrap();
    assert_close(&values(&fused, &inputs), &values(&plain, &inputs));
    Schedule::new(&fused).steps.iter().map(|step| step.op.to_string()).collect()
}

fn weights(b: &mut Builder, shape: &[usize], seed: usize) -> Result<Value> {
    let large = b.tensor(noise(shape, seed))?;
    b.map_scalar(Mode::Mul, large, 0.25)
}

#[test]
fn a_residual_block_stays_channels_last_with_its_batch_norms_folded() {
    let found = steps(&[1, 4, 6, 6], |b, x| {
        let conv = |b: &mut Builder, x, seed| {
            let zero = Padding::Constant(b.scalar(0, DType::F32)?);
            let x = b.pad(x, 2, 1, 1, zero)?;
            let (x, filters) = (b.pad(x, 3, 1, 1, zero)?, weights(b, &[4, 4, 3, 3], seed)?);
            let mut y = b.conv(x, filters, &[Window::dense(3); 2], 1)?;
            for (mode, seed) in [Mode::Sub, Mode::Mul, Mode::Add].into_iter().zip(seed + 1..) {
                let statistic = weights(b, &[1, 4, 1, 1], seed)?;
                y = b.map(mode, &[y, statistic])?;
            }
            Ok(y)
        };
        let first = conv(b, x, 10).and_then(|y| b.relu(y))?;
        let second = conv(b, first, 20)?;
        let output = b.add(second, first).and_then(|sum| b.relu(sum))?;
        b.reduce(ReduceMode::Mean, output, &[2, 3])
    });
    assert_eq!(found, ["Map copy", "Conv 3x3 + add, max", "Conv 3x3 + add, add, max", "Reduce Mean"]);
}

/// As PyTorch exports it, between two convolutions.
fn group_norm_block(b: &mut Builder, x: Value, groups: usize) -> Result<Value> {
    let (shape, filters) = (b.shape(x), weights(b, &[8, 8, 1, 1], 1)?);
    let (y, offset) = (b.conv(x, filters, &[Window::dense(1); 2], 1)?, weights(b, &[8, 1, 1], 2)?);
    let rows =
        b.add(y, offset).and_then(|y| b.reshape(y, &sizes![shape[0], groups, shape[2] * shape[3] * 8 / groups]))?;
    let normal = b.norm(rows, 2, [None, None], 1e-2, true).and_then(|y| b.reshape(y, &shape))?;
    let (scale, bias) = (weights(b, &[8, 1, 1], 3)?, weights(b, &[8, 1, 1], 4)?);
    let y = b.mul(normal, scale).and_then(|y| b.add(y, bias)).and_then(|y| b.unary(Mode::Silu, y))?;
    b.conv(y, filters, &[Window::dense(1); 2], 1)
}

#[test]
fn group_and_instance_norms_stay_channels_last() {
    for groups in [1, 2, 8] {
        let found = steps(&[2, 8, 45, 47], |b, x| group_norm_block(b, x, groups));
        assert!(!found.iter().any(|step| step == "LayerNorm"), "{found:?}");
        assert_eq!(found[1..3], ["Conv 1x1 + add", "Reduce Mean"]);
        assert_eq!(found[found.len() - 3..], ["Map sub, mul, mul, add, silu", "Conv 1x1", "Map copy"]);
    }
}

#[test]
fn a_group_norm_stores_its_result_in_half_precision_but_not_its_variance() {
    let plain = graph(&[noise(&[2, 8, 45, 47], 0)], |b, x| group_norm_block(b, x[0], 2));
    let fused = passes::fuse(&passes::restructure(&plain).unwrap()).unwrap();
    let schedule = Schedule::new(&passes::narrow(&fused, DType::F16).unwrap());
    let stored =
        |name: &str| schedule.steps.iter().find(|step| step.op.to_string().contains(name)).unwrap().output.dtype;
    assert_eq!([stored("sqrt"), stored("silu")], [DType::F32, DType::F16]);
}

#[test]
fn a_dense_block_copies_nothing() {
    let found = steps(&[1, 3, 4, 5], |b, x| {
        let mut features = Vec::new();
        for seed in 0..4 {
            let input = if seed == 0 { x } else { b.concat(&features, 1).and_then(|all| b.relu(all))? };
            let filters = weights(b, &[3, 3 * seed.max(1), 1, 1], seed)?;
            features.push(b.conv(input, filters, &[Window::dense(1); 2], 1)?);
        }
        b.concat(&features, 1).and_then(|all| b.reduce(ReduceMode::Mean, all, &[2, 3]))
    });
    assert_eq!(found.iter().filter(|step| *step == "Map copy").count(), 1, "only the input is copied: {found:?}");
}

#[test]
fn activations_are_recognised_in_any_order_of_arithmetic() {
    type Decomposition = fn(&mut Builder, Value) -> Result<Value>;
    let one_plus = |b: &mut Builder, mode, x| b.unary(mode, x).and_then(|y| b.map_scalar(Mode::Add, y, 1));
    let gelu = |b: &mut Builder, x, mode, root: f32, half_first| {
        let gate = b.map_scalar(mode, x, root).and_then(|y| one_plus(b, Mode::Erf, y))?;
        let [first, second] = if half_first { [x, gate] } else { [gate, x] };
        b.map_scalar(Mode::Mul, first, 0.5).and_then(|half| b.mul(half, second))
    };
    assert_eq!(steps(&[50], |b, x| gelu(b, x, Mode::Div, SQRT_2, true)), ["Map gelu"]);
    assert_eq!(steps(&[50], |b, x| gelu(b, x, Mode::Mul, FRAC_1_SQRT_2, false)), ["Map gelu"]);
    assert_eq!(steps(&[50], |b, x| gelu(b, x, Mode::Mul, 0.7072, false)), ["Map mul, erf, add, mul, mul"]);
    let decompositions: [(Decomposition, &str); 3] = [
        (|b, x| b.unary(Mode::Sigmoid, x).and_then(|gate| b.mul(gate, x)), "Map silu"),
        (
            |b, x| {
                let line = b.map_scalar(Mode::Mul, x, 1.0_f32 / 6.0).and_then(|y| b.map_scalar(Mode::Add, y, 0.5))?;
                b.clamp(line, 0, 1).and_then(|gate| b.mul(x, gate))
            },
            "Map hard_swish",
        ),
        (
            |b, x| {
                let cubic = b.map_scalar(Mode::Pow, x, 3).and_then(|y| b.map_scalar(Mode::Mul, y, 0.044715))?;
                let inner = b.add(x, cubic).and_then(|y| b.map_scalar(Mode::Mul, y, 0.797_884_6))?;
                let gate = b.unary(Mode::Tanh, inner).and_then(|y| b.map_scalar(Mode::Add, y, 1))?;
                b.map_scalar(Mode::Mul, x, 0.5).and_then(|half| b.mul(half, gate))
            },
            "Map gelu_tanh",
        ),
    ];
    for (decomposition, expected) in decompositions {
        assert_eq!(steps(&[50], decomposition), [expected]);
    }
}

#[test]
fn gelu_is_recognised_with_constants_rounded_to_f16() {
    let plain = graph(&[noise(&[50], 0)], |b, x| {
        let x = b.cast(x[0], DType::F16)?;
        let error = b.map_scalar(Mode::Div, x, SQRT_2).and_then(|y| b.unary(Mode::Erf, y))?;
        let product = b.map_scalar(Mode::Add, error, 1).and_then(|gate| b.mul(x, gate))?;
        b.map_scalar(Mode::Mul, product, 0.5)
    });
    assert_eq!(Schedule::new(&passes::fuse(&plain).unwrap()).steps[0].op.to_string(), "Map f16, gelu");
}

#[test]
fn norms_are_recognised_as_each_framework_writes_them() {
    let mean = |b: &mut Builder, x| b.reduce(ReduceMode::Mean, x, &[2]);
    let mean_square = |b: &mut Builder, x| b.map_scalar(Mode::Pow, x, 2).and_then(|square| mean(b, square));
    let inverse_root =
        |b: &mut Builder, x| b.map_scalar(Mode::Add, x, 1e-5).and_then(|y| b.map_scalar(Mode::Pow, y, -0.5));
    for style in ["pytorch", "tensorflow", "moments", "rms"] {
        let found = steps(&[2, 3, 8], |b, x| {
            let (scale, bias, centre) = (weights(b, &[8], 1)?, weights(b, &[8], 2)?, mean(b, x)?);
            let centred = if style == "rms" { x } else { b.sub(x, centre)? };
            let variance = if style == "moments" {
                let (squares, squared) = (mean_square(b, x)?, b.mul(centre, centre)?);
                b.sub(squares, squared)?
            } else {
                mean_square(b, centred)?
            };
            let inverse = inverse_root(b, variance)?;
            if style == "tensorflow" {
                let gain = b.mul(inverse, scale)?;
                let (product, offset) = (b.mul(x, gain)?, b.mul(centre, gain)?);
                return b.sub(bias, offset).and_then(|shift| b.add(product, shift));
            }
            b.mul(centred, inverse).and_then(|y| b.mul(scale, y)).and_then(|y| b.add(y, bias))
        });
        assert_eq!(found, [if style == "rms" { "RMSNorm" } else { "LayerNorm" }], "{style}");
    }
}

#[test]
fn statistics_may_lose_their_axis_on_the_way() {
    let reduce = |b: &mut Builder, mode, x| b.reduce(mode, x, &[1]).and_then(|y| b.squeeze(y, 1));
    let mean = |b: &mut Builder, x| reduce(b, ReduceMode::Sum, x).and_then(|sum| b.map_scalar(Mode::Mul, sum, 0.125));
    let across = |b: &mut Builder, mode, x, statistic| b.unsqueeze(statistic, 1).and_then(|y| b.map(mode, &[x, y]));
    let found = steps(&[3, 8], |b, x| {
        let (centre, squares) = (mean(b, x)?, b.mul(x, x).and_then(|squares| mean(b, squares))?);
        let variance = b.mul(centre, centre).and_then(|squared| b.sub(squares, squared))?;
        let deviation = b.map_scalar(Mode::Add, variance, 1e-6).and_then(|y| b.unary(Mode::Sqrt, y))?;
        let normal = across(b, Mode::Sub, x, centre).and_then(|y| across(b, Mode::Div, y, deviation))?;
        let greatest =
            reduce(b, ReduceMode::Max, normal).and_then(|y| b.scalar_map(Mode::Max, f64::NEG_INFINITY, y))?;
        let powers = across(b, Mode::Sub, normal, greatest).and_then(|y| b.unary(Mode::Exp, y))?;
        reduce(b, ReduceMode::Sum, powers).and_then(|total| across(b, Mode::Div, powers, total))
    });
    assert_eq!(found, ["LayerNorm", "Softmax"]);
}

#[test]
fn attention_becomes_one_product_and_one_kernel_with_no_copies() {
    for merged_heads in [false, true] {
        let found = steps(&[2, 5, 8], |b, x| {
            let mut heads = |seed| {
                let (projection, bias) = (weights(b, &[8, 8], seed)?, weights(b, &[8], seed + 1)?);
                let y = b.matmul(x, projection).and_then(|y| b.add(y, bias))?;
                let y = b.reshape(y, &[2, 5, 2, 4]).and_then(|y| b.transpose(y, &[0, 2, 1, 3]))?;
                if merged_heads { b.flatten(y, 0..2) } else { Ok(y) }
            };
            let (q, k, v) = (heads(1)?, heads(3)?, heads(5)?);
            let scores = b.transpose_matrix(k).and_then(|k| b.matmul(q, k))?;
            let (scores, mask) = (b.map_scalar(Mode::Div, scores, 2)?, weights(b, &[2, 1, 1, 5], 7)?);
            let masked = b.reshape(scores, &[2, 2, 5, 5]).and_then(|scores| b.add(scores, mask))?;
            let shares = b.softmax(masked, 3, false).and_then(|shares| b.reshape(shares, &b.shape(scores)))?;
            let output = b.matmul(shares, v).and_then(|y| b.reshape(y, &[2, 2, 5, 4]))?;
            b.transpose(output, &[0, 2, 1, 3]).and_then(|y| b.flatten(y, 2..4))
        });
        assert_eq!(found, ["MatMul + add", "Attention"]);
    }
}

#[test]
fn a_last_layer_computes_only_the_token_that_is_taken() {
    for shares_hidden in [false, true] {
        let inputs = [noise(&[2, 5, 8], 0)];
        let plain = graph(&inputs, |b, x| {
            let linear = |b: &mut Builder, x, shape: [usize; 2], seed| {
                let (matrix, bias) = (weights(b, &shape, seed)?, weights(b, &shape[1..], seed + 1)?);
                b.matmul(x, matrix).and_then(|y| b.add(y, bias))
            };
            let hidden = linear(b, x[0], [8, 8], 1).and_then(|y| b.add(y, x[0]))?;
            let normal = b.norm(hidden, 2, [None, None], 1e-5, true).and_then(|y| b.flatten(y, 0..2))?;
            let wide = linear(b, normal, [8, 12], 3).and_then(|y| b.unary(Mode::Gelu, y))?;
            let narrow = linear(b, wide, [12, 8], 5).and_then(|y| b.reshape(y, &[2, 5, 8]))?;
            let (sum, mean) = (b.add(narrow, hidden)?, b.reduce(ReduceMode::Mean, narrow, &[2])?);
            let token = b.sub(sum, mean).and_then(|y| b.narrow(y, 1, 3, 1))?;
            if shares_hidden { b.add(token, hidden) } else { Ok(token) }
        });
        let fused = passes::fuse(&passes::restructure(&plain).unwrap()).unwrap();
        assert_close(&values(&fused, &inputs), &values(&plain, &inputs));
        let steps = Schedule::new(&fused).steps;
        let products = steps.iter().filter(|step| step.op.epilogue().is_some()).map(|step| step.output.layout.count());
        assert_eq!(products.collect::<Vec<_>>(), [if shares_hidden { 80 } else { 16 }, 24, 16]);
    }
}

#[test]
fn folded_weights_have_one_key_in_every_plan() {
    let filters = Constant::new(noise(&[32, 32, 3, 3], 1));
    let key = |size| {
        let plain = graph(&[noise(&[1, 32, size, size], 0)], |b, x| {
            let (filters, scale) = (b.constant(filters.clone())?, weights(b, &[32, 1, 1], 2)?);
            b.conv(x[0], filters, &[Window::dense(3); 2], 1).and_then(|y| b.mul(y, scale))
        });
        let schedule = Schedule::new(&passes::restructure(&plain).unwrap());
        let folded = schedule.constant(&schedule.steps[1].inputs[1]).unwrap();
        assert!(folded.recipe().is_some(), "planning must not touch weights");
        folded.key()
    };
    assert_eq!(key(4), key(9));
}

#[test]
fn requantizing_a_sum_needs_no_division() {
    let requantized = |terms: usize| {
        steps(&[4, 8], |b, x| {
            let large = b.map_scalar(Mode::Mul, x, 50.0)?;
            let bytes = b.cast(large, DType::I8)?;
            let floats = b.cast(bytes, DType::F32)?;
            let mut sum = b.map_scalar(Mode::Mul, floats, 0.37)?;
            for seed in 1..terms {
                let bias = weights(b, &[8], seed)?;
                sum = b.add(sum, bias)?;
            }
            let quotient = b.map_scalar(Mode::Div, sum, 0.21)?;
            b.unary(Mode::RoundEven, quotient)
        })
    };
    assert_eq!(requantized(2), ["Map mul, i8, f32, mul, add, round_even"]);
    assert_eq!(requantized(1), ["Map mul, i8, f32, mul, div, round_even"]);
}

#[test]
fn requantizing_a_product_needs_no_division() {
    let found = steps(&[4, 8], |b, x| {
        let mut dequantized = |size, scale| {
            let bytes = b.map_scalar(Mode::Mul, x, size).and_then(|large| b.cast(large, DType::I8))?;
            b.cast(bytes, DType::F32).and_then(|floats| b.map_scalar(Mode::Mul, floats, scale))
        };
        let (first, second) = (dequantized(50.0, 0.37)?, dequantized(-9.0, 0.13)?);
        let quotient = b.mul(first, second).and_then(|product| b.map_scalar(Mode::Div, product, 0.21))?;
        b.unary(Mode::RoundEven, quotient)
    });
    assert_eq!(found, ["Map mul, i8, f32, mul, i8, f32, mul, mul, round_even"]);
}

#[test]
fn bytes_are_summed_where_they_lie() {
    for (dtype, expected) in [(DType::I8, "Reduce SumOfBytes"), (DType::I16, "Reduce Sum")] {
        let inputs = [noise(&[2, 30, 40], 0)];
        let plain = graph(&inputs, |b, x| {
            let narrow = b.map_scalar(Mode::Mul, x[0], 50.0).and_then(|large| b.cast(large, dtype))?;
            b.cast(narrow, DType::I32).and_then(|wide| b.reduce(ReduceMode::Sum, wide, &[1, 2]))
        });
        let fused = passes::restructure(&plain).and_then(passes::sum_bytes).and_then(|it| passes::fuse(&it)).unwrap();
        assert_eq!(values(&fused, &inputs), values(&plain, &inputs));
        assert_eq!(Schedule::new(&fused).steps[1].op.to_string(), expected);
    }
}

#[test]
fn bytes_that_keep_their_scale_are_not_scaled() {
    let requantized = |zero: f64| {
        steps(&[4, 8], |b, x| {
            let bytes = b.map_scalar(Mode::Mul, x, 50.0).and_then(|large| b.cast(large, DType::I8))?;
            let centred = b.cast(bytes, DType::F32).and_then(|floats| b.map_scalar(Mode::Sub, floats, zero))?;
            let quotient =
                b.map_scalar(Mode::Mul, centred, 0.37).and_then(|real| b.map_scalar(Mode::Div, real, 0.37))?;
            b.unary(Mode::RoundEven, quotient)
        })
    };
    assert_eq!(requantized(3.0), ["Map mul, i8, f32, sub"]);
    assert_eq!(requantized(3.25), ["Map mul, i8, f32, sub, mul, div, round_even"]);
}

#[test]
fn an_upsampled_output_is_transposed_while_it_is_small() {
    let resampled = |side: usize| {
        steps(&[1, 4, 6, 6], |b, x| {
            let mut y =
                weights(b, &[3, 4, 1, 1], 1).and_then(|filters| b.conv(x, filters, &[Window::dense(1); 2], 1))?;
            for axis in [3, 2] {
                let (starts, shares) = (b.arange(DType::I64, -1, 1, side)?, weights(b, &[side, 2], axis)?);
                y = b.push(Op::Resample { axis, step: 1.into() }, &[y, starts, shares])?;
            }
            Ok(y)
        })
    };
    assert_eq!(resampled(12)[2..], ["Map copy", "Resample", "Resample"]);
    assert_eq!(resampled(4)[2..], ["Resample", "Resample", "Map copy"]);
}

#[test]
fn each_of_two_summed_products_keeps_its_requantization() {
    let found = steps(&[4, 8], |b, x| {
        let mut requantized = |seed| {
            let right = weights(b, &[8, 8], seed)?;
            let bytes = b.matmul(x, right).and_then(|sums| b.cast(sums, DType::I8))?;
            b.cast(bytes, DType::F32)
        };
        let (first, second) = (requantized(1)?, requantized(2)?);
        b.add(first, second)
    });
    assert_eq!(found, ["MatMul + i8", "MatMul + f32, i8, f32, add"]);
}
