//! Arithmetic, logic, casts and activations.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Value, bail, ensure, shape};

use super::small_floats::round_to;
use super::{MANY, Operator, host, op};
use crate::lower::formula::{Term, formula};
use crate::lower::types::like_input;
use crate::onnx::site::Site;
use crate::quoted;

pub const OPERATORS: &[Operator] = &[
    op("Abs", 1, |_| direct(Mode::Abs)),
    op("Acos", 1, |_| direct(Mode::Acos)),
    op("Acosh", 1, |_| direct(Mode::Acosh)),
    op("Add", 2, |_| direct(Mode::Add)),
    op("And", 2, |_| direct(Mode::And)),
    op("Asin", 1, |_| direct(Mode::Asin)),
    op("Asinh", 1, |_| direct(Mode::Asinh)),
    op("Atan", 1, |_| direct(Mode::Atan)),
    op("Atanh", 1, |_| direct(Mode::Atanh)),
    host("BitCast", 1, bit_cast),
    op("BitShift", 2, |site| direct(site.choice("direction", &[("LEFT", Mode::Shl), ("RIGHT", Mode::Shr)])?)),
    op("BitwiseAnd", 2, |_| direct(Mode::And)),
    op("BitwiseNot", 1, |_| direct(Mode::Not)),
    op("BitwiseOr", 2, |_| direct(Mode::Or)),
    op("BitwiseXor", 2, |_| direct(Mode::Xor)),
    op("Cast", 1, cast),
    op("CastLike", 2, cast_like),
    op("Ceil", 1, |_| rounding(Mode::Ceil)),
    op("Celu", 1, |site| activation(site, "Celu")),
    op("Clip", 3, clip),
    op("Cos", 1, |_| direct(Mode::Cos)),
    op("Cosh", 1, |_| direct(Mode::Cosh)),
    op("Div", 2, |_| direct(Mode::Div)),
    op("Dropout", 3, dropout),
    op("Elu", 1, |site| activation(site, "Elu")),
    op("Equal", 2, |_| direct(Mode::Eq)),
    op("Erf", 1, |_| direct(Mode::Erf)),
    op("Exp", 1, |_| direct(Mode::Exp)),
    op("Expm1", 1, |_| direct(Mode::Expm1)),
    op("Floor", 1, |_| rounding(Mode::Floor)),
    op("GeGLU", 2, |site| gelu_mode(site).and_then(|mode| gated(move |x| x.unary(mode)))),
    op("Gelu", 1, |site| direct(gelu_mode(site)?)),
    op("Greater", 2, |_| swapped(Mode::Lt)),
    op("GreaterOrEqual", 2, |_| swapped(Mode::Le)),
    op("HardSigmoid", 1, |site| activation(site, "HardSigmoid")),
    op("HardSwish", 1, |_| direct(Mode::HardSwish)),
    op("IsInf", 1, is_inf),
    op("IsNaN", 1, |_| direct(Mode::IsNan)),
    op("LeakyRelu", 1, |site| activation(site, "LeakyRelu")),
    op("Less", 2, |_| direct(Mode::Lt)),
    op("LessOrEqual", 2, |_| direct(Mode::Le)),
    op("Log", 1, |_| direct(Mode::Log)),
    op("Log1p", 1, |_| direct(Mode::Log1p)),
    op("Max", MANY, |_| variadic(Mode::Max)),
    op("Mean", MANY, mean),
    op("Min", MANY, |_| variadic(Mode::Min)),
    op("Mish", 1, |_| function(|x| x * x.unary(Mode::Softplus).tanh())),
    op("Mod", 2, |site| direct(if site.flag("fmod")? { Mode::Rem } else { Mode::Mod })),
    op("Mul", 2, |_| direct(Mode::Mul)),
    op("Neg", 1, |_| direct(Mode::Neg)),
    op("Not", 1, |_| direct(Mode::Not)),
    op("Or", 2, |_| direct(Mode::Or)),
    op("PRelu", 2, parametric_relu),
    op("Pow", 2, power),
    op("Reciprocal", 1, |_| function(|x| 1.0 / x)),
    op("Relu", 1, |site| activation(site, "Relu")),
    op("Round", 1, |_| rounding(Mode::RoundEven)),
    op("Selu", 1, |site| activation(site, "Selu")),
    op("Shrink", 1, shrink),
    op("Sigmoid", 1, |_| direct(Mode::Sigmoid)),
    op("Sign", 1, |_| direct(Mode::Sign)),
    op("Sin", 1, |_| direct(Mode::Sin)),
    op("Sinh", 1, |_| direct(Mode::Sinh)),
    op("Softplus", 1, |_| direct(Mode::Softplus)),
    op("Softsign", 1, |site| activation(site, "Softsign")),
    op("Sqrt", 1, |_| direct(Mode::Sqrt)),
    op("Sub", 2, |_| direct(Mode::Sub)),
    op("Sum", MANY, |_| variadic(Mode::Add)),
    op("SwiGLU", 2, |site| site.float_or("alpha", 1.0).and_then(|alpha| gated(move |x| swish_of(x, alpha)))),
    op("Swish", 1, |site| swish(site.float_or("alpha", 1.0)?)),
    op("Tan", 1, |_| direct(Mode::Tan)),
    op("Tanh", 1, |_| direct(Mode::Tanh)),
    op("ThresholdedRelu", 1, |site| activation(site, "ThresholdedRelu")),
    op("Where", 3, |_| direct(Mode::Select)),
    op("Xor", 2, |_| direct(Mode::Xor)),
];

/// An activation that recurrent and fused operators name in an attribute.
#[derive(Clone, Copy)]
pub struct Activation {
    function: for<'a> fn(Term<'a>, f64, f64) -> Term<'a>,
    alpha: f64,
    beta: f64,
}

impl Activation {
    /// `parameter` is asked for each that the activation takes, in order, by its name as an attribute.
    pub fn named(name: &str, mut parameter: impl FnMut(&str) -> Result<Option<f32>>) -> Result<Self> {
        type Function = for<'a> fn(Term<'a>, f64, f64) -> Term<'a>;
        let lowercase = name.to_ascii_lowercase();
        let (function, defaults): (Function, &[f32]) = match lowercase.as_str() {
            "affine" => (|x, alpha, beta| x * alpha + beta, &[1.0, 0.0]),
            "celu" => (|x, alpha, _| x.gt(0.0).select(x, (x / alpha).unary(Mode::Expm1) * alpha), &[1.0]),
            "clip" => (|x, low, high| x.clamp(low, high), &[f32::MIN, f32::MAX]),
            "elu" => (|x, alpha, _| elu(x, alpha), &[1.0]),
            "hardsigmoid" => (|x, alpha, beta| (x * alpha + beta).clamp(0.0, 1.0), &[0.2, 0.5]),
            "hardswish" => (|x, _, _| x.unary(Mode::HardSwish), &[]),
            "leakyrelu" => (leaky_relu, &[0.01]),
            "relu" => (|x, _, _| x.max(0.0), &[]),
            "scaledtanh" => (|x, alpha, beta| (x * beta).tanh() * alpha, &[1.0, 1.0]),
            "selu" => (|x, alpha, gamma| elu(x, alpha) * gamma, &[1.673_263_2, 1.050_701]),
            "sigmoid" => (|x, _, _| x.sigmoid(), &[]),
            "softplus" => (|x, _, _| x.unary(Mode::Softplus), &[]),
            "softsign" => (|x, _, _| x / (x.abs() + 1.0), &[]),
            "tanh" => (|x, _, _| x.tanh(), &[]),
            "thresholdedrelu" => (|x, alpha, _| x.gt(alpha).select(x, 0.0), &[1.0]),
            _ => bail!(Unsupported, "the activation {}", quoted(name)),
        };
        let (mut values, names) = ([0.0; 2], ["alpha", if lowercase == "selu" { "gamma" } else { "beta" }]);
        for ((value, name), &default) in values.iter_mut().zip(names).zip(defaults) {
            *value = parameter(name)?.unwrap_or(default).into();
        }
        Ok(Self { function, alpha: values[0], beta: values[1] })
    }

    pub fn of(self, x: Term) -> Term {
        (self.function)(x, self.alpha, self.beta)
    }

    pub fn apply(self, builder: &mut Builder, x: Value) -> Result<Value> {
        formula(builder, [x], |[x]| self.of(x))
    }
}

fn elu(x: Term, alpha: f64) -> Term {
    x.gt(0.0).select(x, x.unary(Mode::Expm1) * alpha)
}

fn leaky_relu(x: Term, alpha: f64, _: f64) -> Term {
    if alpha > 0.0 && alpha < 1.0 { x.max(x * alpha) } else { x.lt(0.0).select(x * alpha, x) }
}

/// An operator that is one mode of its inputs.
pub fn direct(mode: Mode) -> Result<Action> {
    Ok(Action::lower(move |builder, args| builder.map(mode, &args.all()?)))
}

fn swapped(mode: Mode) -> Result<Action> {
    Ok(Action::lower(move |builder, args| builder.map(mode, &[args.get(1)?, args.get(0)?])))
}

pub fn function(body: impl Fn(Term) -> Term + Send + Sync + 'static) -> Result<Action> {
    Ok(Action::lower(move |builder, args| formula(builder, args.first()?, |[x]| body(x))))
}

pub fn activation(site: &mut Site, name: &str) -> Result<Action> {
    let activation = Activation::named(name, |parameter| site.float(parameter))?;
    function(move |x| activation.of(x))
}

fn rounding(mode: Mode) -> Result<Action> {
    function(move |x| if x.dtype().is_integer() { x } else { x.unary(mode) })
}

fn fold(builder: &mut Builder, mode: Mode, first: Value, all: &[Value]) -> Result<Value> {
    all[1..].iter().try_fold(first, |total, &next| builder.map(mode, &[total, next]))
}

fn variadic(mode: Mode) -> Result<Action> {
    Ok(Action::lower(move |builder, args| fold(builder, mode, args.get(0)?, &args.all()?)))
}

fn mean(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let sum = fold(builder, Mode::Add, args.get(0)?, &args.all()?)?;
        builder.map_scalar(Mode::Div, sum, args.len() as u64)
    }))
}

fn swish_of(x: Term, alpha: f64) -> Term {
    if alpha == 1.0 { x.unary(Mode::Silu) } else { x * (x * alpha).sigmoid() }
}

pub fn swish(alpha: f64) -> Result<Action> {
    function(move |x| swish_of(x, alpha))
}

fn gelu_mode(site: &mut Site) -> Result<Mode> {
    site.choice("approximate", &[("none", Mode::Gelu), ("tanh", Mode::GeluTanh)])
}

/// The `activation` of the first input, times the second.
fn gated(activation: impl Fn(Term) -> Term + Send + Sync + 'static) -> Result<Action> {
    Ok(Action::lower(move |builder, args| {
        formula(builder, args.first()?, |[gate, x]| (activation(gate.widened()) * x.widened()).cast(x.dtype()))
    }))
}

fn shrink(site: &mut Site) -> Result<Action> {
    let (bias, limit) = (site.float_or("bias", 0.0)?, site.float_or("lambd", 0.5)?);
    function(move |x| {
        let real = if x.dtype().is_float() { x } else { x.cast(DType::F64) };
        real.lt(-limit).select(real + bias, real.gt(limit).select(real - bias, 0.0)).cast(x.dtype())
    })
}

fn is_inf(site: &mut Site) -> Result<Action> {
    let signs = [site.int_or("detect_negative", 1)? != 0, site.int_or("detect_positive", 1)? != 0];
    function(move |x| match signs {
        [true, true] => x.unary(Mode::IsInf),
        [true, false] => x.eq(f64::NEG_INFINITY),
        [false, true] => x.eq(f64::INFINITY),
        [false, false] => x.lt(x),
    })
}

fn parametric_relu(site: &mut Site) -> Result<Action> {
    ensure!(site.opset >= 7, Unsupported, "an opset before 7");
    Ok(Action::lower(|builder, args| {
        let [x, slope] = args.first()?;
        ensure!(
            shape::broadcasts_to(&builder.shape(slope), &builder.shape(x)),
            InvalidModel,
            "the slope does not broadcast to the data"
        );
        formula(builder, [x, slope], |[x, slope]| x.lt(0.0).select(x * slope, x))
    }))
}

fn power(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let [base, exponent] = args.first()?;
        let dtype = builder.dtype(base);
        let common = match builder.dtype(exponent) {
            other if dtype.is_integer() && other.is_float() => DType::F64,
            other if dtype.is_integer() && other != dtype => DType::I64,
            _ => dtype,
        };
        formula(builder, [base, exponent], |[base, exponent]| {
            base.cast(common).binary(Mode::Pow, exponent.cast(common)).cast(dtype)
        })
    }))
}

fn clip(site: &mut Site) -> Result<Action> {
    let attributes = if site.opset < 11 { [site.float("min")?, site.float("max")?] } else { [None; 2] };
    Ok(Action::lower(move |builder, args| {
        let mut x = args.get(0)?;
        for (index, mode) in [Mode::Max, Mode::Min].into_iter().enumerate() {
            if let Some(bound) = attributes[index] {
                x = builder.map_scalar(mode, x, bound)?;
            } else if let Some(bound) = args.optional(1 + index)? {
                let bound = builder.reshape_to_scalar(bound)?;
                x = builder.map(mode, &[x, bound])?;
            }
        }
        Ok(x)
    }))
}

fn dropout(site: &mut Site) -> Result<Action> {
    site.without_effect(&["ratio", "seed", "is_test"]);
    let has_bool_mask = site.opset >= 10;
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        if let Some(training) = args.optional(2)?
            && builder.known_item::<u8>(training)? != 0
        {
            let ratio = args.optional(1)?.map_or(Ok(0.5), |ratio| builder.known_item::<f64>(ratio))?;
            ensure!(ratio == 0.0, Unsupported, "dropout in training mode; export the model for inference");
        }
        Ok([x, builder.full(1, if has_bool_mask { DType::Bool } else { builder.dtype(x) }, &builder.shape(x))?])
    }))
}

/// These attributes only concern casts to 8-bit floats, which are refused.
const FLOAT8_OPTIONS: [&str; 2] = ["saturate", "round_mode"];

fn cast(site: &mut Site) -> Result<Action> {
    let (to, saturate) = (site.required("to", Site::element)?, site.int_or("saturate", 1)? != 0);
    site.without_effect(&FLOAT8_OPTIONS);
    site.accept_narrow(0);
    if let Some(format) = to.small_float() {
        return Ok(Action::lower(move |builder, args| round_to(builder, args.get(0)?, format, saturate)));
    }
    let to = to.computed()?;
    function(move |x| x.cast(to))
}

fn cast_like(site: &mut Site) -> Result<Action> {
    site.without_effect(&FLOAT8_OPTIONS);
    site.accept_narrow(0);
    Ok(Action::lower(|builder, args| builder.cast(args.get(0)?, builder.dtype(args.get(1)?))))
}

fn bit_cast(site: &mut Site) -> Result<Action> {
    let to = site.required("to", Site::dtype)?;
    Ok(Action::reinterpret(to).with_types(like_input(Some(to))))
}
