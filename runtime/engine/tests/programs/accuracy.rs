//! Results that a faster method could change by more than a last digit.

use megenginelite_engine::{Device, Options};
use megenginelite_graph::builder::Transposed;
use megenginelite_graph::op::{PoolMode, ReduceMode, Window};
use megenginelite_graph::{Builder, DType, Mode, Program, Result, Scalar, Tensor, TensorType, Value};

use crate::{gpu, load, one_operator, run};

type Lowering = fn(&mut Builder, Value) -> Result<Value>;

const PADDED: [Window; 2] = [Window { pad_before: 1, pad_after: 1, ..Window::dense(3) }; 2];
const SIDE: usize = 32;

fn tensor(shape: &[usize], element: impl Fn(usize) -> f64) -> Tensor {
    Tensor::from_fn(TensorType::new(DType::F32, shape).unwrap(), |at| Scalar::Float(element(at))).unwrap()
}

/// 16 channels, each with `pixel(row, column)`.
fn image(pixel: impl Fn(usize, usize) -> f64) -> Tensor {
    tensor(&[1, 16, SIDE, SIDE], |at| pixel(at / SIDE % SIDE, at % SIDE))
}

fn filter(b: &mut Builder, x: Value, weight: fn(usize) -> f64) -> Result<Value> {
    let weights = b.tensor(tensor(&[16, 16, 3, 3], weight))?;
    b.conv(x, weights, &PADDED, 1)
}

fn trained(at: usize) -> f64 {
    0.1 + (at as f64).sin() / 20.0
}

fn values(device: &Device, local_errors: bool, program: Program, input: Tensor) -> Vec<f64> {
    run(&mut load(program, Options { device: device.clone(), local_errors, ..Options::default() }), input)
        .to_vec()
        .unwrap()
}

fn whole_weights_count_exactly(device: &Device) {
    let has_data = |row: usize, column: usize| !(9..22).contains(&row) || !(5..19).contains(&column);
    let count = |at: usize| {
        let around = |centre: usize| centre.saturating_sub(1)..(centre + 2).min(SIDE);
        16.0 * around(at / SIDE % SIDE)
            .map(|row| around(at % SIDE).filter(|&column| has_data(row, column)).count())
            .sum::<usize>() as f64
    };
    let mask = image(|row, column| has_data(row, column).into());
    let counts = values(device, false, one_operator(|b, x| filter(b, x, |_| 1.0)), mask.clone());
    assert!(counts.iter().enumerate().all(|(at, &found)| found == count(at)));
    let share = |b: &mut Builder, x| filter(b, x, |_| 1.0).and_then(|sums| b.map_scalar(Mode::Div, sums, 144));
    let shares = values(device, false, one_operator(share), mask.clone());
    assert!(shares.iter().enumerate().all(|(at, &found)| found == f64::from(count(at) as f32 / 144.0)));

    // Any weights give 0 in the hole, if that is then tested for or divided by.
    let is_hole = |b: &mut Builder, x| filter(b, x, trained).and_then(|sums| b.map_scalar(Mode::Eq, sums, 0));
    let inverse = |b: &mut Builder, x| filter(b, x, trained).and_then(|sums| b.scalar_map(Mode::Div, 1, sums));
    let [holes, inverses] =
        [is_hole as Lowering, inverse].map(|lowering| values(device, false, one_operator(lowering), mask.clone()));
    assert!((0..holes.len()).all(|at| [holes[at] == 1.0, inverses[at].is_infinite()] == [count(at) == 0.0; 2]));
}

fn the_mean_of_equal_numbers_is_that_number(device: &Device) {
    let means: [Lowering; 4] = [
        |b, x| b.reduce(ReduceMode::Mean, x, &[2]),
        |b, x| b.reduce(ReduceMode::Mean, x, &[3]),
        |b, x| b.pool(x, &[Window::dense(41); 2], &[1, 1], PoolMode::Average),
        |b, x| b.pool(x, &[Window::dense(41), Window::dense(1)], &[1, 41], PoolMode::Average),
    ];
    for mean in means {
        let means =
            values(device, false, one_operator(mean), tensor(&[1, 8, 41, 41], |at| (1 + at / (41 * 41)) as f64));
        assert!(means.iter().enumerate().all(|(at, &mean)| mean == (1 + at * 8 / means.len()) as f64), "{means:?}");
    }
}

fn errors_can_be_kept_local(device: &Device) {
    let upsample = |b: &mut Builder, x| {
        let axes = [Transposed { stride: 2, dilation: 1, crop: 1.into(), output: (2 * SIDE).into() }; 2];
        let weights = b.tensor(tensor(&[16, 4, 3, 3], trained))?;
        b.conv_transposed(x, weights, &axes, 1)
    };
    let in_pairs = |b: &mut Builder, x| {
        b.tensor(tensor(&[16, 2, 3, 3], trained)).and_then(|weights| b.conv(x, weights, &PADDED, 8))
    };
    let cases: [(Lowering, _); 3] = [(|b, x| filter(b, x, trained), 16), (upsample, 4), (in_pairs, 2)];
    for (lowering, filters) in cases {
        let with_pixel =
            |value: f64| tensor(&[1, 16, SIDE, SIDE], move |at| if at == 13 * SIDE + 14 { value } else { 0.5 });
        let usual = values(device, false, one_operator(lowering), with_pixel(0.5));
        for outlier in [1e6, f64::INFINITY] {
            let results = values(device, true, one_operator(lowering), with_pixel(outlier));
            let is_kept = |(found, usual): &(&f64, &f64)| (*found - *usual).abs() < 1e-3;
            assert_eq!(results.len() - results.iter().zip(&usual).filter(is_kept).count(), 9 * filters);
        }
    }
}

/// Decomposed attention whose first query has `fill` for every score.
fn attention(b: &mut Builder, x: Value, fill: f32, is_guarded: bool) -> Result<Value> {
    let scores = b.transpose_matrix(x).and_then(|keys| b.matmul(x, keys))?;
    let mask = b.tensor(tensor(&[8, 8], |at| if at < 8 { fill.into() } else { 0.0 }))?;
    let mut weights = b.add(scores, mask).and_then(|scores| b.softmax(scores, 3, false))?;
    if is_guarded {
        let (is_nan, zero) = (b.unary(Mode::IsNan, weights)?, b.scalar(0, DType::F32)?);
        weights = b.select(is_nan, zero, weights)?;
    }
    b.matmul(weights, x)
}

fn a_query_that_sees_no_key_gives_what_its_operators_do(device: &Device, precision: Option<DType>) {
    let cases: [(Lowering, f64); 3] = [
        (|b, x| attention(b, x, f32::NEG_INFINITY, false), f64::NAN),
        (|b, x| attention(b, x, f32::NEG_INFINITY, true), 0.0),
        (|b, x| attention(b, x, f32::MIN, false), 0.4375),
    ];
    for (lowering, expected) in cases {
        let input = tensor(&[1, 1, 8, 16], |at| (at / 16) as f64 / 8.0);
        let mut session =
            load(one_operator(lowering), Options { device: device.clone(), precision, ..Options::default() });
        let plan = session.plan(std::slice::from_ref(input.ty())).unwrap().unwrap();
        assert!(plan.schedule().steps.iter().any(|step| step.op.name() == "Attention"));
        let results = run(&mut session, input).to_vec::<f64>().unwrap();
        let is_expected = |found: &f64| (found - expected).abs() < 1e-3 || (found.is_nan() && expected.is_nan());
        assert!(
            results[..16].iter().all(is_expected) && results[16..].iter().all(|found| found.is_finite()),
            "{results:?}"
        );
    }
}

fn an_index_error_names_the_index_that_was_given(device: &Device) {
    let lookup = |b: &mut Builder, x| {
        let (table, indices) = (b.tensor(tensor(&[4, 6], |at| at as f64))?, b.split(x, 0, &[1, 1])?);
        b.gather_nd(table, &indices, 0)
    };
    let mut session = load(one_operator(lookup), Options { device: device.clone(), ..Options::default() });
    for (indices, message) in [
        ([0, 7], "index 7 is out of range for an axis of size 6"),
        ([-5, 2], "index -5 is out of range for an axis of size 4"),
    ] {
        let error = session.run_tensors(&[Tensor::from_slice::<i64>(&[2], &indices).unwrap()]).unwrap_err();
        assert!(error.to_string().ends_with(message), "{error}");
    }
    assert_eq!(run(&mut session, Tensor::from_slice(&[2], &[-1_i64, 2]).unwrap()).to_vec::<f64>().unwrap(), [20.0]);
}

macro_rules! on_each_device {
    ($($check:ident $(($on_cpu:expr, $on_gpu:expr))?),*) => {
        mod on_the_cpu {$(
            #[test]
            fn $check() {
                super::$check(&super::Device::Cpu $(, $on_cpu)?);
            }
        )*}

        mod on_a_gpu {$(
            #[test]
            #[ignore = "needs a GPU, or the HIP stand-in and a C++ compiler"]
            fn $check() {
                super::$check(&super::gpu() $(, $on_cpu)?);
                $(super::$check(&super::gpu(), $on_gpu);)?
            }
        )*}
    };
}

on_each_device!(
    whole_weights_count_exactly,
    the_mean_of_equal_numbers_is_that_number,
    errors_can_be_kept_local,
    a_query_that_sees_no_key_gives_what_its_operators_do(None, Some(super::DType::F16)),
    an_index_error_names_the_index_that_was_given
);

#[test]
fn a_leaky_relu_leaves_its_convolution_free() {
    let leaky = |b: &mut Builder, x| {
        let sums = filter(b, x, trained)?;
        let (is_negative, scaled) = (b.map_scalar(Mode::Lt, sums, 0)?, b.map_scalar(Mode::Mul, sums, 0.1)?);
        b.select(is_negative, scaled, sums)
    };
    let plan = load(one_operator(leaky), Options::default()).plan(&[image(|_, _| 0.0).ty().clone()]).unwrap().unwrap();
    assert!(plan.kernels().iter().any(|kernel| kernel.name.contains("winograd")));
}
