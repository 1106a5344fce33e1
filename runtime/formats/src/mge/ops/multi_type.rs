//! Elementwise operators whose inputs and result differ in dtype.

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Mode, Result, bail, ensure};

use super::elemwise::{Function, high_product};
use crate::lower::formula::{Term, formula};
use crate::mge::node::Node;
use crate::mge::quantize::{convert, dequantize};
use crate::mge::spec::{NO_PARAM, Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("ElemwiseMultiType", 18, (1, 6), multi_type).quantized(),
    op("AffineInt", NO_PARAM, (3, 3), |node| mixed(node, affine_to_i8)),
];

/// From mode 6 on: the plain modes that the quantized ones apply to the numbers that their inputs stand for.
const QUANTIZED_MODES: &str = "ADD FUSE_ADD_RELU MUL MIN MAX SUB TRUE_DIV FUSE_ADD_SIGMOID FUSE_ADD_TANH RELU ABS \
    SIGMOID EXP TANH FUSE_MUL_ADD3 FAST_TANH NEGATE ACOS ASIN CEIL COS EXPM1 FLOOR LOG LOG1P SIN ROUND ERF ERFINV ERFC \
    ERFCINV ABS_GRAD FLOOR_DIV MOD SIGMOID_GRAD SWITCH_GT0 TANH_GRAD LT LEQ EQ POW LOG_SUM_EXP FAST_TANH_GRAD ATAN2 \
    COND_LEQ_MOV H_SWISH FUSE_ADD_H_SWISH H_SWISH_GRAD";

fn multi_type(node: &mut Node) -> Result<Action> {
    use DType::{F32, I8, I16, I32};
    match node.size(0)? {
        0 => mixed(node, |[x, scale, bias]| x.cast(I32) * scale + bias),
        1 => mixed(node, affine_to_i8),
        2 => mixed(node, |[x, shift]| shift_and_saturate(x, shift, I8)),
        3 | 4 => mixed(node, |[x, bias, factor, shift, low, high]| {
            shift_and_saturate(high_product(x + bias, factor), shift, I8).min(high).max(low)
        }),
        5 => mixed(node, |[x, shift]| shift_and_saturate(x, shift, I16)),
        54 | 56 => mixed(node, |[x, scale, bias]| x.cast(F32) * scale + bias),
        55 => mixed(node, |[x, scale]| x.cast(F32) * scale),
        57 => quantized(node, "COND_LT_MOV"),
        mode @ 58..=63 => {
            predicate(node, [Mode::Eq, Mode::Ne, Mode::Lt, Mode::Le, Mode::IsNan, Mode::IsInf][mode - 58])
        }
        mode => match QUANTIZED_MODES.split_whitespace().nth(mode - 6) {
            Some(name) => quantized(node, name),
            None => bail!(Unsupported, "mode {mode}"),
        },
    }
}

fn mixed<const N: usize>(node: &mut Node, body: for<'a> fn([Term<'a>; N]) -> Term<'a>) -> Result<Action> {
    ensure!(node.inputs.len() == N, InvalidModel, "its mode takes {N} inputs, not {}", node.inputs.len());
    node.outputs[0] = None;
    Ok(Action::lower(move |builder, inputs| formula(builder, inputs.first()?, body)))
}

fn affine_to_i8([x, scale, bias]: [Term; 3]) -> Term {
    (x.cast(DType::F32) * scale + bias).unary(Mode::RoundEven).clamp(-128.0, 127.0).cast(DType::I8)
}

/// `x / 2^shift` with halves rounded away from zero.
fn shift_and_saturate<'a>(x: Term<'a>, shift: Term<'a>, dtype: DType) -> Term<'a> {
    let (x, shift, (low, high)) = (x.cast(DType::I64), shift.cast(DType::I64), dtype.range());
    let halves = (x.abs() * 2.0).binary(Mode::Shr, shift);
    ((halves + 1.0).binary(Mode::Shr, 1.0) * x.unary(Mode::Sign)).clamp(low.to_f64(), high.to_f64()).cast(dtype)
}

fn quantized(node: &mut Node, name: &str) -> Result<Action> {
    let function = Function::named(name)?;
    function.check_arity(node.inputs.len())?;
    let Some(result) = node.output_dtype()? else { bail!(InvalidModel, "the mode Q{name} needs a result dtype") };
    node.outputs[0] = result.quantized();
    let kinds = node.inputs.clone();
    Ok(Action::lower(move |builder, inputs| {
        let reals = inputs.all()?.into_iter().zip(&kinds).map(|(x, &kind)| dequantize(builder, x, kind));
        let reals = reals.collect::<Result<Vec<_>>>()?;
        let real = function.apply(builder, &reals)?;
        convert(builder, real, None, result)
    }))
}

fn predicate(node: &mut Node, mode: Mode) -> Result<Action> {
    Function::Graph(mode).check_arity(node.inputs.len())?;
    ensure!(node.inputs.iter().all(Option::is_none), Unsupported, "a comparison of quantized values");
    Ok(Action::lower(move |builder, inputs| builder.map(mode, &inputs.all()?)))
}
