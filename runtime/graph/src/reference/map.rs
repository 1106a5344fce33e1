//! Elementwise expressions, a term at a time over a run of elements.

use super::number::{Number, read, round, write};
use crate::{DType, Expr, Mode, Result, Tensor, TensorType, Term, shape, with_element};

const RUN: usize = 256;

/// One term's values; only the half for its dtype is used.
#[derive(Clone)]
struct Column {
    floats: Vec<f64>,
    integers: Vec<i128>,
}

pub(super) fn map(expr: &Expr, inputs: &[Tensor], ty: TensorType) -> Result<Tensor> {
    let strides: Vec<_> =
        inputs.iter().map(|x| shape::broadcast_strides(x.shape(), &shape::strides(x.shape()), ty.shape())).collect();
    let (sizes, strides) = shape::coalesce(ty.shape(), &strides.iter().map(|strides| &strides[..]).collect::<Vec<_>>());
    let last = sizes.len() - 1;
    let run = sizes[last].min(RUN);
    let mut columns = vec![Column { floats: vec![0.0; run], integers: vec![0; run] }; expr.terms().len()];
    let dtype = ty.dtype();
    Tensor::build(ty, |bytes: &mut [u8]| {
        for (row, bytes) in bytes.chunks_mut(sizes[last] * dtype.size()).enumerate() {
            for (part, bytes) in bytes.chunks_mut(run * dtype.size()).enumerate() {
                let locate = |input: usize| {
                    let strides = &strides[input];
                    (
                        shape::offset_of(row, &sizes[..last], &strides[..last]) + part * run * strides[last],
                        strides[last],
                    )
                };
                evaluate(expr, inputs, locate, bytes.len() / dtype.size(), &mut columns);
                let result = &columns[columns.len() - 1];
                if dtype.is_float() {
                    write(&result.floats, dtype, bytes)
                } else {
                    write(&result.integers, dtype, bytes)
                }
            }
        }
        Ok(())
    })
}

fn evaluate(expr: &Expr, inputs: &[Tensor], locate: impl Fn(usize) -> (usize, usize), len: usize, all: &mut [Column]) {
    for (position, (term, dtype)) in expr.terms().iter().enumerate() {
        let (earlier, rest) = all.split_at_mut(position);
        let (floats, integers) = (&mut rest[0].floats[..len], &mut rest[0].integers[..len]);
        let source = term.arguments().last().map_or(*dtype, |&argument| expr.terms()[argument].1);
        match term {
            Term::Input(index) => {
                let (start, stride) = locate(*index);
                let input = &inputs[*index];
                if dtype.is_float() {
                    read(input, start, stride, floats)
                } else {
                    read(input, start, stride, integers)
                }
                continue;
            }
            Term::Literal(value) if dtype.is_float() => floats.fill(value.to_f64()),
            Term::Literal(value) => integers.fill(value.to_i128()),
            Term::Cast(argument) => match (source.is_float(), dtype.is_float()) {
                (true, true) => cast(&earlier[*argument].floats, *dtype, floats),
                (true, false) => cast(&earlier[*argument].floats, *dtype, integers),
                (false, true) => cast(&earlier[*argument].integers, *dtype, floats),
                (false, false) => cast(&earlier[*argument].integers, *dtype, integers),
            },
            Term::Apply(Mode::Select, arguments) => {
                for index in 0..len {
                    let chosen = &earlier[arguments[if earlier[arguments[0]].integers[index] != 0 { 1 } else { 2 }]];
                    (floats[index], integers[index]) = (chosen.floats[index], chosen.integers[index]);
                }
            }
            Term::Apply(mode, arguments) => {
                let (a, b) = (&earlier[arguments[0]], &earlier[arguments[arguments.len() - 1]]);
                if !source.is_float() {
                    apply(*mode, source, &a.integers, &b.integers, integers);
                } else {
                    apply(*mode, source, &a.floats, &b.floats, floats);
                    if mode.is_predicate() {
                        cast(floats, DType::Bool, integers);
                    }
                }
            }
        }
        if dtype.is_float() { round(floats, *dtype) } else { round(integers, *dtype) }
    }
}

fn cast<From: Number, To: Number>(values: &[From], dtype: DType, results: &mut [To]) {
    let pairs = results.iter_mut().zip(values);
    if dtype == DType::Bool {
        pairs.for_each(|(result, &value)| *result = To::count((value != From::default()).into()));
    } else {
        with_element!(dtype, T => pairs.for_each(|(result, value)| *result = To::of(value.to::<T>())));
    }
}

fn apply<N: Number>(mode: Mode, dtype: DType, a: &[N], b: &[N], results: &mut [N]) {
    let triples = results.iter_mut().zip(a).zip(b);
    // Folding a scale into weights is a multiplication of every weight, so that loop is kept free of branches.
    match mode {
        Mode::Mul => triples.for_each(|((result, &a), &b)| *result = a.times(b)),
        _ => triples.for_each(|((result, &a), &b)| *result = N::apply(mode, dtype, a, b)),
    }
}
