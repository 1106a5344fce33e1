//! Expressions, casts and copies.

use megenginelite_graph::{DType, Expr, Mode, Op, Result, Scalar, Tensor, TensorType, Value};

use crate::case::{Case, EXACT, SUMS, Tolerance, check};

const SPECIAL: [f64; 24] = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    1.5,
    2.5,
    -2.5,
    0.499_999_97,
    3.0,
    -7.0,
    20.0,
    -30.0,
    127.5,
    255.0,
    300.7,
    -1e4,
    8_388_609.0,
    3e9,
    1e19,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// A row or a column of awkward values.
fn special(case: &mut Case, dtype: DType, shape: &[usize]) -> Result<Value> {
    case.feed(Tensor::from_fn(TensorType::new(dtype, shape)?, |at| Scalar::Float(SPECIAL[at % SPECIAL.len()]))?)
}

#[test]
fn every_mode_on_every_dtype() {
    for &mode in Mode::ALL {
        for dtype in DType::ALL.into_iter().filter(|&dtype| mode.domain().contains(dtype)) {
            check(1, Tolerance { relative: 1e-6, absolute: 0.0 }.with_floor(mode), &[], |case| {
                let mut inputs = vec![special(case, dtype, &[1, 27])?, special(case, dtype, &[24, 1])?];
                inputs.truncate(mode.arity());
                if mode == Mode::Select {
                    inputs.insert(0, case.input(DType::Bool, &[24, 27])?);
                }
                case.builder.map(mode, &inputs)
            });
        }
    }
}

#[test]
fn integer_modes_on_long_rows_of_any_values() {
    for &mode in Mode::ALL.iter().filter(|mode| mode.arity() == 2) {
        for dtype in DType::ALL.into_iter().filter(|&dtype| !dtype.is_float() && mode.domain().contains(dtype)) {
            check(3, EXACT, &[], |case| {
                let mut inputs =
                    [case.thinned(&[2, 300]), vec![2, 300]].map(|shape| case.input(dtype, &shape).unwrap());
                case.random.shuffle(&mut inputs);
                case.builder.map(mode, &inputs)
            });
        }
    }
}

impl Tolerance {
    /// These modes state an absolute error in their tails, which the inputs' largest value of 1e19 must not scale.
    fn with_floor(self, mode: Mode) -> Self {
        if matches!(mode, Mode::Gelu | Mode::GeluTanh) { Self { absolute: 2e-26, ..self } } else { self }
    }
}

#[test]
fn every_cast() {
    for (from, to) in DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to))) {
        check(3, EXACT, &[], |case| {
            let data = match case.random.get_seed() {
                0 => special(case, from, &[50]),
                // All within the range of `i32`.
                1 => special(case, from, &[19]),
                _ => case.input(from, &[50]),
            }?;
            case.builder.cast(data, to)
        });
    }
}

fn shape(case: &mut Case) -> Vec<usize> {
    match case.size(0..=9) {
        0 => vec![case.size(1..=3), case.size(1000..=20000)],
        1 => vec![case.size(60..=200), case.size(60..=200)],
        _ => (0..case.size(1..=4)).map(|_| case.pick(&[1, 2, 2, 3, 4, 5, 8, 16, 19])).collect(),
    }
}

#[test]
fn copies() {
    check(300, EXACT, &[], |case| {
        let (dtype, shape) =
            (case.pick(&[DType::F32, DType::F32, DType::F32, DType::U8, DType::F16, DType::I64]), shape(case));
        let stored = if case.one_in(4) { case.thinned(&shape) } else { shape.clone() };
        let data = case.shuffled(dtype, &stored, false)?;
        let data = case.builder.broadcast(data, &shape)?;
        let (axis, step) = (case.size(0..=shape.len() - 1), case.pick(&[1, 1, 1, 2, 3, 4]));
        let data = case.builder.slice(data, axis, 0, step as i64, shape[axis].div_ceil(step))?;
        case.place(data)
    });
}

#[test]
fn expressions() {
    check(300, SUMS, &[], |case| {
        let (shape, mut expr, mut inputs, mut terms) = (shape(case), Expr::default(), Vec::new(), Vec::new());
        for index in 0..case.size(1..=4) {
            let (dtype, stored) = (case.pick(&[DType::F32, DType::F32, DType::F16, DType::Bool]), case.thinned(&shape));
            inputs.push(case.shuffled(dtype, if index == 0 { &shape } else { &stored }, false)?);
            let input = expr.input(index, dtype);
            terms.push(expr.cast(input, DType::F32));
        }
        for _ in 0..case.size(1..=8) {
            let mode =
                case.pick(&[Mode::Add, Mode::Add, Mode::Mul, Mode::Sub, Mode::Min, Mode::Max, Mode::Tanh, Mode::Sin]);
            let literal = Scalar::Float(case.pick(&[-1.0, 0.0, 0.5]));
            let other = if case.one_in(3) { expr.literal(literal, DType::F32) } else { case.pick(&terms) };
            terms.push(expr.apply(mode, &[terms[terms.len() - 1], other][..mode.arity()])?);
        }
        let result = case.builder.push(Op::Map(expr.ending_at(terms[terms.len() - 1])), &inputs)?;
        case.place(result)
    });
}

#[test]
fn requantization_is_exact() {
    check(200, EXACT, &[], |case| {
        let shape = [case.size(1..=9), case.pick(&[1, 7, 16, 64, 100, 300])];
        let (mut expr, mut inputs) = (Expr::default(), Vec::new());
        let mut operand = |case: &mut Case, expr: &mut Expr, dtype| {
            if !inputs.is_empty() && case.one_in(3) {
                return Ok(expr.literal(Scalar::Float(case.pick(&[-128.0, 0.5, 3.0, 0.2, 6.0])), dtype));
            }
            let stored = if inputs.is_empty() { shape.to_vec() } else { case.thinned(&shape) };
            inputs.push(case.shuffled(dtype, &stored, false)?);
            Result::Ok(expr.input(inputs.len() - 1, dtype))
        };
        let dtype = case.pick(&[DType::I32, DType::U8, DType::I8]);
        let mut value = operand(case, &mut expr, dtype)?;
        for _ in 0..case.size(1..=3) {
            // No sum follows a product, as the two may be rounded as one.
            for (dtype, modes) in [
                (DType::I32, [Mode::Add, Mode::Sub]),
                (DType::F32, [Mode::Add, Mode::Sub]),
                (DType::F32, [Mode::Mul, Mode::Div]),
            ] {
                let stored = if case.one_in(4) { DType::U8 } else { dtype };
                let other = operand(case, &mut expr, stored)?;
                let mut arguments = [expr.cast(value, dtype), expr.cast(other, dtype)];
                case.random.shuffle(&mut arguments);
                value = expr.apply(case.pick(&modes), &arguments)?;
            }
            value = expr.apply(case.pick(&[Mode::RoundEven, Mode::RoundAway]), &[value])?;
            let (low, high) = case.pick(&[(-128.0, 127.0), (0.0, 255.0), (-128.0, 255.0)]);
            for (mode, bound) in [(Mode::Max, low), (Mode::Min, high)].into_iter().take(case.pick(&[0, 1, 2, 2])) {
                let bound = expr.literal(Scalar::Float(bound), DType::F32);
                value = expr.apply(mode, &[value, bound])?;
            }
            value = expr.cast(value, case.pick(&[DType::U8, DType::I8, DType::I32]));
        }
        case.builder.push(Op::Map(expr.ending_at(value)), &inputs)
    });
}

#[test]
fn a_residual_connection_of_bytes() {
    check(40, SUMS, &[], |case| {
        let (shape, dtype) = ([case.size(1..=9), case.size(1..=150)], case.pick(&[DType::U8, DType::I8]));
        let stored = case.thinned(&shape);
        let inputs = [case.input(DType::F32, &shape)?, case.spaced(dtype, &stored)?];
        let mut expr = Expr::identity(DType::F32);
        let (bytes, scale) = (expr.input(1, dtype), expr.literal(Scalar::Float(0.3), DType::F32));
        let floats = expr.cast(bytes, DType::F32);
        let mut terms = [expr.apply(Mode::Mul, &[0, 0])?, expr.apply(Mode::Mul, &[floats, scale])?];
        case.random.shuffle(&mut terms);
        expr.apply(Mode::Add, &terms)?;
        case.builder.push(Op::Map(expr), &inputs)
    });
}

#[test]
fn quantizing_is_exact() {
    check(80, EXACT, &[], |case| {
        let (dtype, mut expr) = (case.pick(&[DType::U8, DType::I8]), Expr::default());
        let data = if case.one_in(2) { case.input(dtype, &[3, 150]) } else { special(case, DType::F32, &[3, 150]) }?;
        let input = expr.input(0, case.builder.dtype(data));
        let mut value = expr.cast(input, DType::F32);
        let [before, after] = [(); 2].map(|()| case.pick(&[None, Some(3.0), Some(100.0), Some(-2.0)]));
        let (low, high) = dtype.range();
        let steps = [
            before.map(|zero| (Mode::Sub, zero)),
            Some((Mode::Mul, case.pick(&[0.5, 1.75, -0.5]))),
            Some((Mode::RoundEven, 0.0)),
            after.map(|zero| (Mode::Add, zero)),
            Some((Mode::Max, low.to_f64())),
            Some((Mode::Min, high.to_f64())),
        ];
        for (mode, number) in steps.into_iter().flatten() {
            let number = expr.literal(Scalar::Float(number), DType::F32);
            value = expr.apply(mode, &[value, number][..mode.arity()])?;
        }
        let result = expr.cast(value, dtype);
        case.builder.push(Op::Map(expr.ending_at(result)), &[data])
    });
}

#[test]
fn narrow_elements_are_transposed() {
    check(40, EXACT, &[], |case| {
        let (dtype, shape) = (case.pick(&[DType::U8, DType::I16]), [case.size(7..=70), case.size(7..=70)]);
        let data = case.input(dtype, &shape)?;
        case.builder.transpose(data, &[1, 0])
    });
}

#[test]
fn a_function_of_many_bytes() {
    check(8, EXACT, &[], |case| {
        let (dtype, mut expr) = (case.pick(&[DType::U8, DType::I8]), Expr::default());
        let byte = expr.input(0, dtype);
        let real = expr.cast(byte, DType::F32);
        // An odd factor wraps each byte to one of its own.
        let factor = expr.literal(Scalar::Float(37.0), DType::F32);
        let result =
            if case.one_in(2) { expr.apply(Mode::Sqrt, &[real]) } else { expr.apply(Mode::Mul, &[real, factor]) }?;
        expr.cast(result, dtype);
        let data = case.input(dtype, &[3, 1500])?;
        case.builder.push(Op::Map(expr), &[data])
    });
}

/// Rows of ordinary values take a vectorised way that one awkward value in them rules out.
#[test]
fn modes_on_ordinary_values() {
    use Mode::{Cos, Div, FloorDiv, Mod, Pow, Rem, Sin, Tan};
    for mode in [Sin, Cos, Tan, Pow, Div, FloorDiv, Rem, Mod] {
        let dtypes = [DType::F32, DType::F64, DType::I8, DType::U16, DType::I32, DType::U32, DType::I64];
        for dtype in dtypes.into_iter().filter(|&dtype| mode.domain().contains(dtype)) {
            check(4, Tolerance { relative: 1e-6, absolute: 0.0 }, &[], |case| {
                let mut inputs = Vec::new();
                for largest in [120.0, 7.0].into_iter().take(mode.arity()) {
                    let may_be_negative = mode != Pow && dtype.range().0.to_f64() < 0.0;
                    let value = |_| {
                        let sign = if may_be_negative && case.random.bool() { -1.0 } else { 1.0 };
                        Scalar::Float(sign * (1.0 + case.random.f64() * (largest - 0.1)))
                    };
                    let tensor = Tensor::from_fn(TensorType::new(dtype, [1100])?, value)?;
                    inputs.push(case.feed(tensor)?);
                }
                case.builder.map(mode, &inputs)
            });
        }
    }
}
