//! Pooling, attention, and the operators along one axis.

use megenginelite_graph::op::{Attention, Norm, Pool, PoolMode, ReduceMode};
use megenginelite_graph::{DType, Op, Result, Scalar, Tensor, Value};

use crate::case::{Case, EXACT, SUMS, check};
use crate::products::{input_size, window};

/// Now and then, an input with some of `values` scattered in it.
pub fn spiked(case: &mut Case, dtype: DType, shape: &[usize], values: &[f64]) -> Result<Value> {
    let (plain, spiky) = (case.tensor(dtype, shape)?, dtype.is_float() && case.one_in(4));
    let element = |at| if spiky && case.one_in(20) { Scalar::Float(case.pick(values)) } else { plain.get(at) };
    let tensor = Tensor::from_fn(plain.ty().clone(), element)?;
    case.feed(tensor)
}

#[test]
fn pooling() {
    check(400, SUMS, &["separated"], |case| {
        let mode = case.pick(&[PoolMode::Max, PoolMode::Max, PoolMode::Average, PoolMode::AverageWithPadding]);
        let dtype =
            if mode == PoolMode::Max { case.pick(&[DType::F32, DType::U8, DType::I8, DType::I32]) } else { DType::F32 };
        let (mut window, mut output) = ([window(case), window(case)], [case.size(1..=6), case.size(1..=6)]);
        let mut channels = case.size(1..=90);
        match case.size(0..=3) {
            0 => window.iter_mut().for_each(|window| window.size += 4),
            1 => (channels, output[1]) = (case.size(1..=3), case.size(4..=200)),
            _ => {}
        }
        // One short, so that the last window may reach past the padding.
        let [height, width] = [0, 1].map(|axis| (input_size(window[axis], output[axis]) - case.size(0..=1)).max(1));
        let shape = [case.size(1..=2), height, width, channels];
        let data = if case.one_in(2) { case.spaced(dtype, &shape) } else { spiked(case, dtype, &shape, &[f64::NAN]) }?;
        let result = case.builder.push(Op::Pool(Pool { window, output, mode }).sized(), &[data])?;
        case.place(result)
    });
}

fn rows(case: &mut Case) -> [usize; 2] {
    if case.one_in(10) { [3, case.size(4000..=9000)] } else { [case.size(1..=9), case.size(1..=70)] }
}

#[test]
fn softmax() {
    check(140, SUMS, &[], |case| {
        let shape = if case.one_in(3) { [case.size(1..=200), case.size(1..=13)] } else { rows(case) };
        let dtype = case.pick(&[DType::F32, DType::F32, DType::F32, DType::F64]);
        let data = spiked(case, dtype, &shape, &[f64::NEG_INFINITY, f64::NEG_INFINITY, 500.0, -1e30, f64::NAN])?;
        case.builder.push(Op::Softmax { log: case.random.bool() }, &[data])
    });
}

#[test]
fn normalisation() {
    check(100, SUMS, &[], |case| {
        let shape = rows(case);
        let shapes = [&shape[..], &shape[1..], &shape[1..], &shape[..]];
        let inputs =
            shapes[..case.size(3..=4)].iter().map(|shape| case.input(DType::F32, shape)).collect::<Result<Vec<_>>>()?;
        case.builder.push(Op::Norm(Norm { centre: case.random.bool(), epsilon: Scalar::Float(1e-3) }), &inputs)
    });
}

#[test]
fn attention() {
    check(150, SUMS, &[], |case| {
        let (batch, key_heads, queries) = (case.size(1..=2), case.size(1..=2), case.pick(&[1, 2, 3, 7, 25, 50]));
        let (heads, keys) = (key_heads * case.size(1..=3), case.size(1..=80));
        let [depth, width] = [(); 2].map(|()| case.pick(&[1, 5, 16, 32, 70]));
        let shapes = [[batch, queries, heads, depth], [batch, keys, key_heads, depth], [batch, keys, key_heads, width]];
        let mut inputs = shapes.iter().map(|shape| case.spaced(DType::F32, shape)).collect::<Result<Vec<_>>>()?;
        if case.random.bool() {
            let shape = case.thinned(&[batch, heads, queries, keys]);
            let mask = if case.one_in(2) {
                case.shuffled(DType::F32, &shape, false)
            } else {
                spiked(case, DType::F32, &shape, &[f64::NEG_INFINITY])
            };
            inputs.push(mask?);
        }
        let causal = case.pick(&[None, None, Some(0), Some(-2), Some(keys as i64 - queries as i64)]);
        case.builder.push(
            Op::Attention(Attention {
                scale: Scalar::Float(0.25),
                causal,
                unseen: megenginelite_graph::op::Unseen::Zero,
            })
            .sized(),
            &inputs,
        )
    });
}

/// A mask of any strength whose rows end in hidden keys, which may have large scores or values that are not finite.
#[test]
fn attention_with_the_last_keys_hidden() {
    check(120, SUMS, &[], |case| {
        let (queries, keys) = (case.size(3..=60), case.size(2..=120));
        let hidden = case.pick(&[f32::NEG_INFINITY, f32::MIN, -65504.0, -2048.0]);
        // A row with only such keys has its greatest scores among them.
        let (blind, most) = (case.one_in(4) && hidden < -1e30, case.size(1..=keys - 1));
        let seen = |query: usize| if blind && query == 1 { 0 } else { most.min(query + 1) };
        let mask: Vec<_> =
            (0..queries * keys).map(|at| if at % keys < seen(at / keys) { 0.0 } else { hidden }).collect();
        let mut operands =
            [queries, keys, keys].map(|rows| (0..rows * 8).map(|_| case.random.f32() + 0.5).collect::<Vec<_>>());
        let spikes = [None, None, Some((1, 1e8)), Some((1, f32::NAN)), Some((2, f32::NAN))];
        if let Some((operand, spike)) = case.pick(&spikes).filter(|_| !blind) {
            operands[operand][keys * 8 - 1] = spike;
        }
        let mut inputs = Vec::new();
        for values in &operands {
            inputs.push(case.feed(Tensor::from_slice(&[1, values.len() / 8, 1, 8], values)?)?);
        }
        inputs.push(case.feed(Tensor::from_slice(&[1, 1, queries, keys], &mask)?)?);
        let op = Attention { scale: Scalar::Float(0.25), causal: None, unseen: megenginelite_graph::op::Unseen::Zero };
        case.builder.push(Op::Attention(op).sized(), &inputs)
    });
}

pub fn around_axis(case: &mut Case) -> [usize; 3] {
    let (size, inner) = case.pick(&[(1, 5), (9, 1), (40, 1), (700, 1), (20000, 1), (6, 70), (600, 3), (5, 300)]);
    [case.size(1..=3), size, inner]
}

pub const DTYPES: [DType; 7] = [DType::F32, DType::F32, DType::F32, DType::F64, DType::I32, DType::U8, DType::U64];

#[test]
fn reductions() {
    use ReduceMode::*;
    check(300, SUMS, &[], |case| {
        let (mode, shape) = (case.pick(&[Sum, SumOfBytes, Mean, Product, Max, Min, ArgMax, ArgMin]), around_axis(case));
        let dtype = match mode {
            Mean => case.pick(&[DType::F32, DType::F32, DType::F64]),
            SumOfBytes => case.pick(&[DType::U8, DType::I8]),
            Max | Min if case.one_in(4) => DType::Bool,
            _ if case.one_in(4) => case.pick(&[DType::I8, DType::I16, DType::I64]),
            _ => case.pick(&DTYPES),
        };
        let data = spiked(case, dtype, &shape, &[f64::NAN])?;
        case.builder.push(Op::Reduce { mode, axis: 1 }, &[data])
    });
}

#[test]
fn reductions_of_rows_that_share_cache_sets() {
    check(6, SUMS, &[], |case| {
        let (mode, size) = (case.pick(&[ReduceMode::Mean, ReduceMode::Max]), case.size(129..=150));
        let data = case.input(DType::F32, &[size, 1024])?;
        case.builder.push(Op::Reduce { mode, axis: 0 }, &[data])
    });
}

#[test]
fn running_totals() {
    check(30, EXACT, &[], |case| {
        let (dtype, shape) = (case.pick(&DTYPES), around_axis(case));
        let data = spiked(case, dtype, &shape, &[f64::NAN, 0.0, -0.0])?;
        let product = case.random.bool();
        case.builder.push(Op::Cumulative { product, axis: 1 }, &[data])
    });
}

#[test]
fn products_of_wide_numbers() {
    check(60, SUMS, &["plain"], |case| {
        let dtype = case.pick(&[DType::F64, DType::I16, DType::I32, DType::I64, DType::U64]);
        let (batch, [rows, depth, columns]) = ([2, 3], [(); 3].map(|()| case.size(1..=19)));
        let [left, right] =
            [[rows, depth], [depth, columns]].map(|matrix| [&case.thinned(&batch)[..], &matrix].concat());
        let (left, right) = (case.spaced(dtype, &left)?, case.shuffled(dtype, &right, false)?);
        let product = case.builder.matmul(left, right)?;
        case.place(product)
    });
}
