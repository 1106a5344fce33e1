//! Convolutions and matrix products.

use megenginelite_cpu::{Cpu, Options};
use megenginelite_graph::op::{Conv, MatMul, PoolMode, ReduceMode, Window};
use megenginelite_graph::{DType, Expr, Mode, Op, Result, Scalar, Tensor, TensorType, Value};

use crate::case::{Case, EXACT, SUMS, Tolerance, byte_options, check, check_with, on_each_set};

type Product = fn(&mut Case, DType) -> Result<Value>;

/// A random chain after the sums, and its operands.
pub fn epilogue(case: &mut Case, sums: DType, shape: &[usize]) -> Result<(Expr, Vec<Value>)> {
    let (mut expr, mut operands, columns) = (Expr::identity(sums), Vec::new(), &shape[shape.len() - 1..]);
    let mut value = 0;
    for _ in 0..case.size(0..=4) {
        let thinned = case.thinned(shape);
        let operand = match case.size(0..=5) {
            0 | 1 => case.constant(sums, columns)?,
            2 => case.spaced(sums, shape)?,
            3 => case.shuffled(sums, &thinned, false)?,
            _ => {
                let (mode, bound) = case.pick(&[(Mode::Max, 0.0), (Mode::Max, -9.0), (Mode::Min, 60.0)]);
                let bound = expr.literal(Scalar::Float(bound), sums);
                value = expr.apply(mode, &[value, bound])?;
                continue;
            }
        };
        operands.push(operand);
        let operand = expr.input(operands.len(), sums);
        value = expr.apply(case.pick(&[Mode::Add, Mode::Add, Mode::Add, Mode::Sub]), &[operand, value])?;
    }
    if case.one_in(3) {
        value = match sums {
            DType::I32 => expr.cast(value, case.pick(&[DType::F32, DType::I8])),
            _ => expr.apply(Mode::Silu, &[value])?,
        };
    }
    Ok((expr.ending_at(value), operands))
}

/// Weights as models hold them: mostly constant, in any order, and perhaps with a scale folded in.
fn weights(case: &mut Case, data: DType, shape: &[usize], columns: usize) -> Result<Value> {
    let (dtype, constant) = (if data == DType::U8 { DType::I8 } else { data }, !case.one_in(5));
    case.zeros = 0.0;
    let weights = case.shuffled(dtype, shape, constant)?;
    if !(constant && dtype == DType::F32 && case.one_in(3)) {
        return Ok(weights);
    }
    let axis = if case.one_in(4) { case.size(0..=shape.len() - 1) } else { columns };
    let scale = case.constant(dtype, &shape[axis..=axis])?;
    let scale = case.builder.along_axis(scale, axis, shape.len())?;
    case.builder.mul(weights, scale)
}

pub fn window(case: &mut Case) -> Window {
    let size = case.pick(&[1, 1, 2, 3, 3, 3, 5, 7]);
    let [pad_before, pad_after] = [(); 2].map(|()| case.pick(&[0, 0, size / 2, size / 2, 1, 4]));
    Window { size, stride: case.pick(&[1, 1, 2, 3]), dilation: case.pick(&[1, 1, 1, 2]), pad_before, pad_after }
}

/// An input size on which `window` has about `output` positions.
pub fn input_size(window: Window, output: usize) -> usize {
    ((output - 1) * window.stride + window.extent()).saturating_sub(window.pad_before + window.pad_after).max(1)
}

/// `[depth, filters]` are of one group.
fn conv(
    case: &mut Case,
    dtype: DType,
    window: [Window; 2],
    groups: usize,
    [depth, filters]: [usize; 2],
    output: [usize; 2],
) -> Result<Value> {
    let (batch, [height, width]) = (case.pick(&[1, 1, 2]), [0, 1].map(|axis| input_size(window[axis], output[axis])));
    let data = case.spaced(dtype, &[batch, height, width, groups * depth])?;
    let weights = weights(case, dtype, &[groups * filters, window[0].size, window[1].size, depth], 0)?;
    let shape = [batch, window[0].output(height)?, window[1].output(width)?, groups * filters];
    let (epilogue, operands) = epilogue(case, dtype.accumulator(), &shape)?;
    let result = case.builder.push(
        Op::Conv(Conv { window, groups, epilogue, local_error: false }).sized(),
        &[&[data, weights], &operands[..]].concat(),
    )?;
    case.place(result)
}

fn any_conv(case: &mut Case, dtype: DType) -> Result<Value> {
    let window = if case.one_in(4) { [Window::dense(1); 2] } else { [window(case), window(case)] };
    let (groups, most_filters) = case.pick(&[(1, 70), (1, 70), (1, 70), (2, 70), (3, 20), (12, 5)]);
    let sizes = [case.pick(&[1, 3, 4, 7, 16, 21]), case.size(1..=most_filters)];
    let output = [case.size(1..=6), case.size(1..=9)];
    conv(case, dtype, window, groups, sizes, output)
}

fn depthwise(case: &mut Case, dtype: DType) -> Result<Value> {
    let (window, channels) = ([window(case), window(case)], case.size(2..=40));
    let output = if case.one_in(10) { [2, 130] } else { [case.size(1..=5), case.size(1..=16)] };
    conv(case, dtype, window, channels, [1, 1], output)
}

fn matmul(case: &mut Case, dtype: DType, [rows, depth, columns]: [usize; 3], batch: &[usize]) -> Result<Value> {
    let (left, right) = (case.thinned(batch), case.thinned(batch));
    let a = case.spaced(dtype, &[&left[..], &[rows, depth]].concat())?;
    let b = weights(case, dtype, &[&right[..], &[depth, columns]].concat(), batch.len() + 1)?;
    let batch = megenginelite_graph::shape::broadcast(&left, &right)?;
    let (epilogue, operands) = epilogue(case, dtype.accumulator(), &[&batch[..], &[rows, columns]].concat())?;
    let result = case.builder.push(Op::MatMul(MatMul { epilogue }), &[&[a, b], &operands[..]].concat())?;
    case.place(result)
}

fn any_matmul(case: &mut Case, dtype: DType) -> Result<Value> {
    let (sizes, batch): ([usize; 3], &[usize]) = match case.size(0..=15) {
        0 => ([case.size(1..=8), case.size(500..=1300), case.size(1..=140)], &[]),
        1 => ([case.size(90..=300), case.size(1..=9), case.size(1..=140)], &[]),
        _ => ([case.size(1..=14), case.size(1..=40), case.size(1..=70)], case.pick(&[&[][..], &[3], &[2, 3]])),
    };
    matmul(case, dtype, sizes, batch)
}

/// Large enough to fill a matrix unit several times each way.
fn deep(case: &mut Case, dtype: DType) -> Result<Value> {
    let sizes = [case.size(17..=70), case.pick(&[64, 300, 1100, 2100]), case.size(33..=100)];
    if case.one_in(2) {
        return matmul(case, dtype, sizes, &[]);
    }
    conv(case, dtype, [Window { pad_before: 1, ..Window::dense(3) }; 2], 1, [sizes[1] / 9, sizes[2]], [5, 7])
}

#[test]
fn convolutions() {
    check(200, SUMS, &["(f32)"], |case| any_conv(case, DType::F32));
}

#[test]
fn convolutions_with_few_filters() {
    check(60, SUMS, &["merged pixels"], |case| {
        let across = Window { stride: 1, dilation: 1, ..window(case) };
        let (window, sizes) = ([window(case), across], [case.pick(&[1, 3, 20]), case.size(1..=4)]);
        let output = [case.size(1..=3), case.size(8..=45)];
        conv(case, DType::F32, window, 1, sizes, output)
    });
}

#[test]
fn winograd_convolutions() {
    check(40, SUMS, &["winograd 2x2", "winograd 4x4"], |case| {
        let window =
            [(); 2].map(|()| Window { pad_before: case.size(0..=2), pad_after: case.size(0..=1), ..Window::dense(3) });
        let (sizes, output) = ([case.size(20..=50), case.size(17..=90)], [case.size(4..=14), case.size(6..=18)]);
        conv(case, DType::F32, window, 1, sizes, output)
    });
}

#[test]
fn winograd_convolutions_in_groups() {
    check(24, SUMS, &["groups (winograd 4x4)"], |case| {
        let window = [(); 2].map(|()| Window { pad_before: case.size(0..=2), ..Window::dense(3) });
        let (groups, sizes) = (case.size(2..=5), [case.pick(&[17, 24, 40]), case.pick(&[16, 19, 24, 40, 64])]);
        let output = [case.size(7..=14), case.size(8..=18)];
        conv(case, DType::F32, window, groups, sizes, output)
    });
}

#[test]
fn winograd_convolutions_along_one_axis() {
    check(36, SUMS, &["winograd 1x4"], |case| {
        let (size, dilation) = (case.pick(&[2, 3, 3, 4, 7, 7, 11]), case.pick(&[1, 1, 2, 5]));
        let [pad_before, pad_after] = [(); 2].map(|()| case.size(0..=size * dilation));
        let least = if size == 2 {
            140
        } else if size == 3 {
            48
        } else {
            33
        };
        let (sizes, width) = ([(); 2].map(|()| case.size(least..=least + 40)), if size == 2 { 480 } else { 400 });
        let output = [if size == 2 { 1 } else { case.size(1..=2) }, case.size(width..=width + 20)];
        let window = [Window::dense(1), Window { size, stride: 1, dilation, pad_before, pad_after }];
        conv(case, DType::F32, window, 1, sizes, output)
    });
}

#[test]
fn wide_and_dilated_depthwise_filters() {
    check(60, SUMS, &["depthwise"], |case| {
        let (size, dilation) = (case.pick(&[3, 5, 7, 9, 14, 31]), case.pick(&[1, 2, 3, 6]));
        let [pad_before, pad_after] = [(); 2].map(|()| case.size(0..=size * dilation));
        let window = [window(case), Window { size, stride: 1, dilation, pad_before, pad_after }];
        let (channels, output) = (case.size(2..=20), [case.size(1..=3), case.pick(&[9, 25, 38, 141])]);
        conv(case, DType::F32, window, channels, [1, 1], output)
    });
}

#[test]
fn depthwise_convolutions() {
    check(200, SUMS, &["depthwise"], |case| depthwise(case, DType::F32));
}

#[test]
fn chains_of_convolutions_and_pools() {
    check(12, SUMS, &["(depthwise), Conv", "), Pool"], |case| {
        let shape = [case.size(1..=2), 3, case.size(60..=70), 64];
        let mut value = case.input(DType::F32, &shape)?;
        for (filters, depthwise) in [(48, false), (48, true), (5, false)] {
            let windows =
                if depthwise || case.one_in(6) { [window(case), Window::dense(1)] } else { [Window::dense(1); 2] };
            let [_, channels, height, width] = case.builder.pinned_dims(value)?;
            value = if depthwise && case.one_in(3) {
                case.builder.pool(value, &windows, &[windows[0].output(height)?, width], PoolMode::Average)?
            } else {
                let weights =
                    case.constant(DType::F32, &[filters, if depthwise { 1 } else { channels }, windows[0].size, 1])?;
                case.builder.conv(value, weights, &windows, if depthwise { channels } else { 1 })?
            };
        }
        Ok(value)
    });
}

#[test]
fn matrix_products() {
    check(200, SUMS, &["(f32)"], |case| any_matmul(case, DType::F32));
}

#[test]
fn few_rows_by_large_weights() {
    for dtype in [DType::F32, DType::U8] {
        check(16, if dtype == DType::F32 { SUMS } else { EXACT }, &[], |case| {
            let sizes = [case.pick(&[1, 1, 2, 3, 4, 9]), case.pick(&[161, 600]), case.size(410..=530)];
            matmul(case, dtype, sizes, &[])
        });
    }
}

#[test]
fn filters_larger_than_the_image() {
    check(60, SUMS, &[], |case| {
        let window = [(); 2].map(|()| {
            let (size, dilation) = (case.size(1..=5), case.size(1..=2));
            let (pad_before, pad_after) = (case.size(0..=size), case.size(0..=size));
            Window { size, stride: case.size(1..=3), dilation, pad_before, pad_after }
        });
        let (sizes, output) = ([case.pick(&[3, 20, 150]), case.pick(&[9, 140])], [case.size(1..=2), case.size(1..=2)]);
        conv(case, DType::F32, window, 1, sizes, output)
    });
}

#[test]
fn products_of_sparse_data() {
    check(30, SUMS, &[], |case| {
        case.zeros = case.pick(&[0.45, 0.7, 0.98]);
        if case.one_in(3) {
            let window = [Window { stride: 2, pad_before: 1, ..Window::dense(3) }; 2];
            let sizes = [case.pick(&[48, 64, 100]), case.pick(&[64, 130])];
            return conv(case, DType::F32, window, 1, sizes, [3, 4]);
        }
        let sizes = [case.size(8..=24), case.pick(&[48, 64, 200, 600]), case.pick(&[64, 96, 128, 170, 200, 256])];
        matmul(case, DType::F32, sizes, &[])
    });
}

#[test]
fn zero_times_an_infinite_weight_is_not_skipped() {
    check(1, EXACT, &[], |case| {
        let data = case.feed(Tensor::from_slice(&[16, 64], &[0.0_f32; 1024])?)?;
        let infinite_at_5 = |at| Scalar::Float(if at == 5 { f64::INFINITY } else { at as f64 });
        let weights = case.builder.generate(DType::F32, &[64, 128], infinite_at_5)?;
        case.builder.matmul(data, weights)
    });
}

#[test]
fn products_of_bytes_are_exact() {
    check_with(&byte_options(), 200, EXACT, &["i16", "depthwise"], |case| {
        let dtype = case.pick(&[DType::U8, DType::I8]);
        case.pick::<Product>(&[any_conv, any_conv, any_matmul, any_matmul, depthwise])(case, dtype)
    });
}

#[test]
fn deep_products_of_bytes_are_exact() {
    check_with(&byte_options(), 24, EXACT, &[], |case| {
        let dtype = case.pick(&[DType::U8, DType::I8]);
        case.zeros = case.pick(&[0.0, 0.7, 0.95]);
        deep(case, dtype)
    });
}

#[test]
fn extreme_bytes_do_not_saturate() {
    check_with(&byte_options(), 8, EXACT, &[], |case| {
        let (dtype, value) = case.pick(&[(DType::U8, 255), (DType::I8, -128)]);
        let data = case.feed(Tensor::from_fn(TensorType::new(dtype, [7, 600])?, |_| Scalar::Int(value))?)?;
        let weights = case.builder.generate(DType::I8, &[600, 20], |at| Scalar::Int([-128, 127][at % 2]))?;
        case.builder.push(Op::MatMul(MatMul { epilogue: Expr::identity(DType::I32) }), &[data, weights])
    });
}

#[test]
fn large_weights_among_small_ones_do_not_saturate() {
    #[cfg(target_arch = "x86_64")]
    let has_method = is_x86_feature_detected!("avx2") && !is_x86_feature_detected!("avxvnni");
    #[cfg(not(target_arch = "x86_64"))]
    let has_method = false;
    check_with(&byte_options(), 60, EXACT, if has_method { &["small bytes"] } else { &[] }, |case| {
        let (dtype, groups, taps) = (case.pick(&[DType::U8, DType::I8]), case.pick(&[1, 1, 2]), case.pick(&[1, 1, 3]));
        let (pixels, depth, filters) =
            (case.pick(&[1, 2, 3, 4, 23]), case.pick(&[64, 75, 300, 1100]), case.size(9..=70));
        let (top, random) = (if dtype == DType::U8 { 255 } else { 127 }, &mut case.random);
        let data = TensorType::new(dtype, [1, 1, pixels, groups * depth])?;
        let data = Tensor::from_fn(data, |_| Scalar::Int(top - random.i128(0..3)))?;
        // Mostly at the very limit of 16 bits, with some runs that are just over it, or far.
        let mut run = (0, 0);
        let weights = Tensor::from_fn(TensorType::new(DType::I8, [groups * filters, 1, taps, depth])?, |at| {
            if at % 8 == 0 {
                let large = random.usize(..250) == 0;
                run = if large {
                    random.choice([(33, 33), (-33, -32), (-128, 127), (127, 127)])
                } else {
                    random.choice([(32, 32), (-32, -32), (-32, 32)])
                }
                .unwrap();
            }
            Scalar::Int(random.i128(run.0..=run.1))
        })?;
        let inputs = [case.feed(data)?, case.builder.tensor(weights)?];
        let window = [Window::dense(1), Window { pad_before: taps - 1, ..Window::dense(taps) }];
        let (epilogue, operands) = epilogue(case, DType::I32, &[1, 1, pixels, groups * filters])?;
        let conv = Op::Conv(Conv { window, groups, epilogue, local_error: false }).sized();
        case.builder.push(conv, &[&inputs[..], &operands].concat())
    });
}

#[test]
fn bf16_is_close_or_refused() {
    let (usable, refused): (Vec<_>, Vec<_>) = on_each_set(Options { bf16: true, ..Options::default() })
        .into_iter()
        .partition(|&options| Cpu::new(options).is_ok());
    assert!(Cpu::new(refused[0]).unwrap_err().to_string().contains("needs AVX-512 BF16"));
    // Each operand keeps 8 bits; an epilogue may leave only the small sums, and with them the errors of the large.
    let tolerance = Tolerance { relative: 1e-2, absolute: 2e-2 };
    let methods: &[&str] = if usable.is_empty() { &[] } else { &["bf16"] };
    check_with(&usable, 80, tolerance, methods, |case| case.pick::<Product>(&[any_conv, any_matmul])(case, DType::F32));
    check_with(&usable, 12, SUMS, methods, |case| {
        case.coarse = true;
        deep(case, DType::F32)
    });
}

#[test]
fn rare_dtypes_use_the_reference() {
    check(10, SUMS, &["reference"], |case| case.pick::<Product>(&[any_conv, any_matmul])(case, DType::F64));
}

#[test]
fn large_weights_that_are_computed() {
    check(6, SUMS, &[], |case| {
        let (depth, columns) = (case.size(130..=150), case.size(130..=150));
        let (stored, zero) =
            (case.shuffled(DType::U8, &[depth, columns], true)?, case.constant(DType::U8, &[columns])?);
        let (stored, zero) = (case.builder.cast(stored, DType::F32)?, case.builder.cast(zero, DType::F32)?);
        let weights = case.builder.sub(stored, zero)?;
        let bias = case.builder.reduce(ReduceMode::Sum, weights, &[0])?;
        let data = case.input(DType::F32, &[2, depth])?;
        let product = case.builder.matmul(data, weights)?;
        case.builder.add(product, bias)
    });
}
