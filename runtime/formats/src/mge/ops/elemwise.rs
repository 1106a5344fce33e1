//! Elementwise operators on one dtype, and casts.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Value, bail, ensure, error};

use crate::lower::formula::{Term, formula};
use crate::mge::dtype::Kind;
use crate::mge::node::Node;
use crate::mge::quantize::convert;
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("Elemwise", 17, (1, 4), elemwise).quantized(),
    op("PowC", 19, (1, 1), power),
    op("TypeCvtV2", 67, (1, 1), type_cvt).quantized(),
    op("FakeQuant", 73, (3, 3), fake_quant),
    op("TQT", 74, (2, 2), trained_threshold),
    op("LSQ", 76, (4, 4), learned_step),
];

/// What an elementwise mode computes.
#[derive(Clone, Copy)]
pub(super) enum Function {
    /// One of the graph's modes, with its result in the inputs' dtype.
    Graph(Mode),
    Unary(for<'a> fn([Term<'a>; 1]) -> Term<'a>),
    Binary(for<'a> fn([Term<'a>; 2]) -> Term<'a>),
    Ternary(for<'a> fn([Term<'a>; 3]) -> Term<'a>),
    /// `a b + c d`
    TwoProducts,
}

use Function::{Binary, Graph, Ternary, Unary};

/// The modes in the schema's order.
const MODES: [(&str, Function); 86] = [
    ("RELU", Unary(|[x]| x.max(0.0))),
    ("ABS", Graph(Mode::Abs)),
    ("ACOS", Graph(Mode::Acos)),
    ("ASIN", Graph(Mode::Asin)),
    ("CEIL", Graph(Mode::Ceil)),
    ("COS", Graph(Mode::Cos)),
    ("EXP", Graph(Mode::Exp)),
    ("EXPM1", Graph(Mode::Expm1)),
    ("FLOOR", Graph(Mode::Floor)),
    ("LOG", Graph(Mode::Log)),
    ("LOG1P", Graph(Mode::Log1p)),
    ("NEGATE", Graph(Mode::Neg)),
    ("SIGMOID", Graph(Mode::Sigmoid)),
    ("SIN", Graph(Mode::Sin)),
    ("TANH", Graph(Mode::Tanh)),
    ("ABS_GRAD", Binary(|[x, y]| x.gt(0.0).select(y, -y))),
    ("ADD", Graph(Mode::Add)),
    ("FLOOR_DIV", Graph(Mode::FloorDiv)),
    ("MAX", Graph(Mode::Max)),
    ("MIN", Graph(Mode::Min)),
    ("MOD", Binary(|[x, y]| x.binary(if x.dtype().is_float() { Mode::Rem } else { Mode::Mod }, y))),
    ("MUL", Graph(Mode::Mul)),
    ("POW", Graph(Mode::Pow)),
    ("SIGMOID_GRAD", Binary(|[x, y]| x * (1.0 - x) * y)),
    ("SUB", Graph(Mode::Sub)),
    ("SWITCH_GT0", Binary(|[x, y]| x.gt(0.0).select(y, 0.0))),
    ("TANH_GRAD", Binary(|[x, y]| (1.0 - x * x) * y)),
    ("TRUE_DIV", Graph(Mode::Div)),
    ("LOG_SUM_EXP", Binary(|[x, y]| x.max(y) + (x.min(y) - x.max(y)).exp().unary(Mode::Log1p))),
    ("LT", Graph(Mode::Lt)),
    ("LEQ", Graph(Mode::Le)),
    ("EQ", Graph(Mode::Eq)),
    ("SHL", Graph(Mode::Shl)),
    ("SHR", Graph(Mode::Shr)),
    ("COND_LEQ_MOV", Ternary(|[x, y, z]| x.le(y).select(z, 0.0))),
    ("FUSE_MUL_ADD3", Ternary(|[x, y, z]| x * y + z)),
    ("FUSE_MUL_ADD4", Function::TwoProducts),
    ("FUSE_ADD_RELU", Binary(|[x, y]| sum_for_relu(x, y).max(0.0))),
    ("FUSE_ADD_SIGMOID", Binary(|[x, y]| (x + y).sigmoid())),
    ("FUSE_ADD_TANH", Binary(|[x, y]| (x + y).tanh())),
    ("FAST_TANH", Unary(|[x]| fast_tanh(x.widened()))),
    ("FAST_TANH_GRAD", Binary(|[x, y]| fast_tanh_slope(x.widened()) * y.widened())),
    ("ROUND", Graph(Mode::RoundAway)),
    ("RMULH", Binary(|[x, y]| high_product(x, y))),
    ("ATAN2", Graph(Mode::Atan2)),
    ("ERF", Graph(Mode::Erf)),
    ("ERFINV", Graph(Mode::ErfInv)),
    ("ERFC", Graph(Mode::Erfc)),
    ("ERFCINV", Graph(Mode::ErfcInv)),
    ("H_SWISH", Graph(Mode::HardSwish)),
    ("H_SWISH_GRAD", Binary(|[x, y]| x.lt(-3.0).select(0.0, x.gt(3.0).select(y, (2.0 * x + 3.0) / 6.0 * y)))),
    ("FUSE_ADD_H_SWISH", Binary(|[x, y]| (x + y).unary(Mode::HardSwish))),
    ("NOT", Graph(Mode::Not)),
    ("AND", Graph(Mode::And)),
    ("OR", Graph(Mode::Or)),
    ("XOR", Graph(Mode::Xor)),
    ("SILU", Graph(Mode::Silu)),
    ("SILU_GRAD", Binary(|[x, y]| y * x.sigmoid() * (1.0 + x * (1.0 - x.sigmoid())))),
    ("GELU", Graph(Mode::Gelu)),
    ("GELU_GRAD", Binary(|[x, y]| gelu_slope(x.widened()) * y.widened())),
    ("COND_LT_MOV", Ternary(|[x, y, z]| x.lt(y).select(z, 0.0))),
    ("NEQ", Graph(Mode::Ne)),
    ("ISNAN", Graph(Mode::IsNan)),
    ("ISINF", Graph(Mode::IsInf)),
    ("SINH", Graph(Mode::Sinh)),
    ("COSH", Graph(Mode::Cosh)),
    ("ASINH", Graph(Mode::Asinh)),
    ("ACOSH", Graph(Mode::Acosh)),
    ("ATANH", Graph(Mode::Atanh)),
    ("TAN", Graph(Mode::Tan)),
    ("ASINH_GRAD", Binary(|[x, y]| y.widened() / (x.widened() * x.widened() + 1.0).sqrt())),
    ("ACOSH_GRAD", Binary(|[x, y]| y.widened() / (x.widened() * x.widened() - 1.0).sqrt())),
    ("ATANH_GRAD", Binary(|[x, y]| y.widened() / (1.0 - x.widened() * x.widened()))),
    ("PRELU", Binary(|[x, y]| x.gt(0.0).select(x, x * y))),
    ("CLIP", Ternary(|[x, low, high]| x.le(low).select(low, x.min(high)))),
    ("PRELU_GRAD", Ternary(|[x, y, z]| x.ge(0.0).select(y, y * z))),
    ("SOFTPLUS", Graph(Mode::Softplus)),
    ("SOFTPLUS_GRAD", Binary(|[x, y]| x.sigmoid() * y)),
    ("RELU6", Unary(|[x]| x.clamp(0.0, 6.0))),
    ("RELU6_GRAD", Binary(|[x, y]| (x.gt(0.0) & x.lt(6.0)).select(y, 0.0))),
    ("HSIGMOID", Unary(|[x]| (x + 3.0).clamp(0.0, 6.0) / 6.0)),
    ("HSIGMOID_GRAD", Binary(|[x, y]| x.abs().lt(3.0).select(y / 6.0, 0.0))),
    ("LOGSIGMOID", Unary(|[x]| -(-x).unary(Mode::Softplus))),
    ("SQRT", Graph(Mode::Sqrt)),
    ("SQUARE", Unary(|[x]| x * x)),
    ("SIGN", Graph(Mode::Sign)),
];

/// Narrow integers are summed in i32, as C does, so a sum that would wrap keeps its sign.
fn sum_for_relu<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    if x.dtype().is_integer() { x.cast(DType::I32) + y.cast(DType::I32) } else { x + y }
}

fn fast_tanh(x: Term) -> Term {
    x * (27.0 + x * x) / (27.0 + 9.0 * x * x)
}

fn fast_tanh_slope(x: Term) -> Term {
    let (square, divisor) = (x * x, 3.0 + x * x);
    (-48.0 * square / divisor + 27.0 + square) / (divisor * 9.0)
}

fn gelu_slope(x: Term) -> Term {
    0.5 * (1.0 + (x * FRAC_1_SQRT_2).unary(Mode::Erf)) + x * (-0.5 * x * x).exp() / (2.0 * PI).sqrt()
}

/// The product of two fixed-point fractions, with halves rounded up.
pub(super) fn high_product<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let (dtype, greatest) = (x.dtype(), x.dtype().range().1.to_f64());
    let product = x.cast(DType::I64) * y.cast(DType::I64) + (greatest + 1.0) / 2.0;
    product.binary(Mode::Shr, (greatest + 1.0).log2()).min(greatest).cast(dtype)
}

impl Function {
    pub fn named(name: &str) -> Result<Self> {
        let mode = MODES.iter().find(|(known, _)| *known == name);
        mode.map(|(_, function)| *function).ok_or_else(|| error!(Internal, "no mode is named {name}"))
    }

    pub fn check_arity(self, inputs: usize) -> Result<()> {
        let arity = match self {
            Graph(mode) => mode.arity(),
            Unary(_) => 1,
            Binary(_) => 2,
            Ternary(_) => 3,
            Self::TwoProducts => 4,
        };
        ensure!(arity == inputs, InvalidModel, "its mode takes {arity} inputs, not {inputs}");
        Ok(())
    }

    pub fn apply(self, builder: &mut Builder, inputs: &[Value]) -> Result<Value> {
        let result = match (self, inputs) {
            (Graph(mode), _) => builder.map(mode, inputs),
            (Unary(body), &[x]) => formula(builder, [x], body),
            (Binary(body), &[x, y]) => formula(builder, [x, y], body),
            (Ternary(body), &[x, y, z]) => formula(builder, [x, y, z], body),
            (Self::TwoProducts, &[a, b, c, d]) => formula(builder, [a, b, c, d], |[a, b, c, d]| a * b + c * d),
            _ => bail!(InvalidModel, "its mode cannot take {} inputs", inputs.len()),
        }?;
        builder.cast(result, builder.dtype(inputs[0]))
    }
}

/// Quantized values are taken as the integers that store them.
fn elemwise(node: &mut Node) -> Result<Action> {
    let (_, function) = node.choice("mode", &MODES, 0)?;
    function.check_arity(node.inputs.len())?;
    Ok(Action::lower(move |builder, inputs| function.apply(builder, &inputs.all()?)))
}

fn power(node: &mut Node) -> Result<Action> {
    let exponent = node.float(0.0)?;
    Ok(Action::lower(move |builder, inputs| {
        formula(builder, inputs.first()?, |[x]| match exponent {
            1.0 => x,
            2.0 => x * x,
            3.0 => x * x * x,
            -1.0 => 1.0 / x,
            0.5 => x.sqrt(),
            -0.5 => 1.0 / x.sqrt(),
            _ => x.widened().binary(Mode::Pow, exponent).cast(x.dtype()),
        })
    }))
}

fn type_cvt(node: &mut Node) -> Result<Action> {
    let (from, to) = (node.inputs[0], Kind::read(node.param)?);
    node.outputs[0] = to.quantized();
    Ok(Action::lower(move |builder, inputs| convert(builder, inputs.get(0)?, from, to)))
}

fn levels(node: &mut Node) -> Result<(f64, f64)> {
    Ok((node.next(i32::MIN)?.into(), node.next(i32::MAX)?.into()))
}

fn fake_quant(node: &mut Node) -> Result<Action> {
    let (low, high) = levels(node)?;
    Ok(Action::lower(move |builder, inputs| {
        formula(builder, inputs.first()?, |[x, scale, zero]| {
            (((x / scale).round() + zero).clamp(low, high) - zero) * scale
        })
    }))
}

fn trained_threshold(node: &mut Node) -> Result<Action> {
    let (low, high) = levels(node)?;
    Ok(Action::lower(move |builder, inputs| {
        let scale = builder.scalar_map(Mode::Pow, 2, inputs.get(1)?)?;
        formula(builder, [inputs.get(0)?, scale], |[x, scale]| (x / scale).round().clamp(low, high) * scale)
    }))
}

fn learned_step(node: &mut Node) -> Result<Action> {
    let (low, high) = levels(node)?;
    Ok(Action::lower(move |builder, inputs| {
        formula(builder, inputs.first()?, |[x, scale, zero]| {
            ((x / scale + zero).clamp(low, high).round() - zero) * scale
        })
    }))
}
