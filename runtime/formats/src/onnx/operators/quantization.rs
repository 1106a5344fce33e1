//! Quantization, and products of quantized tensors.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{BlockData, Builder, Constant, DType, Mode, Result, Scalar, Size, Value, ensure, shape};

use super::convolution::Convolution;
use super::matrix::add_bias;
use super::small_floats::round_to;
use super::{Operator, codes, op};
use crate::lower::formula::{formula, formulas};
use crate::onnx::element::ElementType;
use crate::onnx::qdq::QUANTIZED_INPUTS;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("ConvInteger", 4, conv_integer),
    op("DequantizeLinear", 3, dequantize_linear),
    op("DynamicQuantizeLinear", 1, dynamic_quantize_linear),
    op("MatMulInteger", 4, matmul_integer),
    op("QLinearConv", 9, qlinear_conv),
    op("QLinearMatMul", 8, qlinear_matmul),
    op("QuantizeLinear", 3, quantize_linear),
];

/// Integers that stand for `(values - zero) * scale`.
#[derive(Clone, Copy)]
pub struct Quantized {
    pub values: Value,
    pub scale: Value,
    pub zero: Option<Value>,
}

impl Quantized {
    /// From three inputs in a row.
    pub fn at(args: Arguments<Value>, first: usize) -> Result<Self> {
        Ok(Self { values: args.get(first)?, scale: args.get(first + 1)?, zero: args.optional(first + 2)? })
    }

    /// Its parts, if all are known before a run.
    pub fn constants(self, builder: &Builder) -> Option<BlockData<Constant>> {
        let constant = |value| builder.as_constant(value).cloned();
        let zero_points = match self.zero {
            Some(zero) => Some(constant(zero)?),
            None => None,
        };
        Some(BlockData { codes: constant(self.values)?, scales: constant(self.scale)?, zero_points })
    }

    /// Both operands of a product: the first two inputs, with a pair of scales and a pair of zero points further on.
    pub fn pair(args: Arguments<Value>, scales: usize, zeros: usize) -> Result<[Self; 2]> {
        let operand = |side| -> Result<Self> {
            Ok(Self { values: args.get(side)?, scale: args.get(scales + side)?, zero: args.optional(zeros + side)? })
        };
        Ok([operand(0)?, operand(1)?])
    }

    /// What the two operands of a product in QDQ form were dequantized from, along `axes`, if the product can be
    /// taken of that: bytes, with scales that differ at most along the weights' `output_axis`.
    pub fn behind(
        builder: &Builder,
        args: Arguments<Value>,
        axes: Option<[i64; 2]>,
        output_axis: i64,
    ) -> Result<Option<[Self; 2]>> {
        /// More products of two bytes could overflow their sum.
        const DEEPEST: usize = 1 << 15;
        let Some([_, axis]) = axes else { return Ok(None) };
        let (data, weights) = (Self::at(args, QUANTIZED_INPUTS)?, Self::at(args, QUANTIZED_INPUTS + 3)?);
        let is_byte = |operand: Self| matches!(builder.dtype(operand.values), DType::U8 | DType::I8);
        let is_uniform = |operand: Self| builder.ty(operand.scale).count() == 1;
        let output_axis = builder.axis(weights.values, output_axis)?;
        let fits = is_byte(data)
            && is_byte(weights)
            && is_uniform(data)
            && (is_uniform(weights) || builder.axis(weights.values, axis)? == output_axis)
            && builder.ty(weights.values).count() / builder.size(weights.values, output_axis)?.max(1) <= DEEPEST;
        Ok(fits.then_some([data, weights]))
    }

    /// Quantizes to u8 with the range that `x` really has.
    pub fn dynamic(builder: &mut Builder, x: Value) -> Result<Self> {
        let axes: Vec<_> = (0..builder.rank(x)).collect();
        // The last axis first, which leaves rows for threads to share.
        let mut extreme = |mode| {
            let rows = builder.reduce(mode, x, &axes[axes.len().saturating_sub(1)..])?;
            let one = builder.reduce(mode, rows, &axes)?;
            builder.reshape_to_scalar(one)
        };
        let extremes = [extreme(ReduceMode::Min)?, extreme(ReduceMode::Max)?];
        let [scale, zero] = formulas(builder, extremes, |[least, greatest]| {
            let span = greatest.max(0.0) - least.min(0.0);
            let scale = span.eq(0.0).select(1.0, span / 255.0);
            [scale, (-least / scale).clamp(0.0, 255.0).unary(Mode::RoundEven).cast(DType::U8)]
        })?;
        Ok(Self { values: quantize(builder, x, scale, Some(zero), Target::of(DType::U8))?, scale, zero: Some(zero) })
    }

    /// In f32. The scale and the zero point must broadcast against the values.
    pub fn real(self, builder: &mut Builder) -> Result<Value> {
        let mut centred = builder.cast(self.values, DType::F32)?;
        if let Some(zero) = nonzero(builder, self.zero) {
            centred = formula(builder, [centred, zero], |[values, zero]| values - zero.cast(DType::F32))?;
        }
        formula(builder, [centred, self.scale], |[centred, scale]| centred * scale.cast(DType::F32))
    }

    /// `self` times `weights`, plus an i32 `bias`, in f32. A vector of scales runs along the rows of `self`, or the
    /// columns of `weights`.
    pub fn matmul(self, builder: &mut Builder, weights: Self, bias: Option<Value>) -> Result<Value> {
        let sums = integer_matmul(builder, [self.values, weights.values], [self.zero, weights.zero])?;
        let (sums, row_scale) = (add_bias(builder, sums, bias)?, as_column(builder, self.scale)?);
        rescale(builder, sums, [row_scale, weights.scale])
    }

    /// `self` convolved with `weights`, plus an i32 `bias`, in f32.
    pub fn conv(
        self,
        builder: &mut Builder,
        convolution: &Convolution,
        weights: Self,
        bias: Option<Value>,
    ) -> Result<Value> {
        let sums = convolution.integer(builder, [self.values, weights.values], [self.zero, weights.zero])?;
        let sums = Convolution::add_bias(builder, sums, bias)?;
        let scales =
            [builder.reshape_to_scalar(self.scale)?, builder.along_axis(weights.scale, 1, builder.rank(sums))?];
        rescale(builder, sums, scales)
    }
}

fn nonzero(builder: &Builder, zero: Option<Value>) -> Option<Value> {
    zero.filter(|&zero| builder.uniform(zero).is_none_or(|value| value.to_f64() != 0.0))
}

fn rescale(builder: &mut Builder, sums: Value, [first, second]: [Value; 2]) -> Result<Value> {
    formula(builder, [sums, first, second], |[sums, first, second]| {
        sums.cast(DType::F32) * (first.widened() * second.widened())
    })
}

fn as_column(builder: &mut Builder, parameter: Value) -> Result<Value> {
    match builder.shape(parameter)[..] {
        [size] if size == 1 => builder.reshape_to_scalar(parameter),
        [_] => builder.unsqueeze(parameter, 1),
        _ => Ok(parameter),
    }
}

fn integer_matmul(
    builder: &mut Builder,
    [left, right]: [Value; 2],
    [left_zero, right_zero]: [Option<Value>; 2],
) -> Result<Value> {
    let (is_row, is_column) = (builder.rank(left) == 1, builder.rank(right) == 1);
    let left = if is_row { builder.unsqueeze(left, 0)? } else { left };
    let right = if is_column { builder.unsqueeze(right, 1)? } else { right };
    let left_zero = left_zero.map(|zero| as_column(builder, zero)).transpose()?;
    let mut sums = builder.integer_matmul(left, left_zero, right, right_zero)?;
    if is_row {
        sums = builder.squeeze(sums, builder.axis(sums, -2)?)?;
    }
    if is_column { builder.squeeze(sums, builder.axis(sums, -1)?) } else { Ok(sums) }
}

/// The integers that quantization gives.
#[derive(Clone, Copy)]
pub struct Target {
    dtype: DType,
    range: (f64, f64),
}

impl Target {
    pub fn of(dtype: DType) -> Self {
        let (low, high) = dtype.range();
        Self { dtype, range: (Scalar::to_f64(low), Scalar::to_f64(high)) }
    }
}

/// The scale and the zero point must broadcast against `x`.
pub fn quantize(builder: &mut Builder, x: Value, scale: Value, zero: Option<Value>, target: Target) -> Result<Value> {
    ensure!(target.dtype.is_integer() && target.dtype.size() <= 2, InvalidModel, "cannot quantize to {}", target.dtype);
    let mut steps = formula(builder, [x, scale], |[x, scale]| {
        (x.cast(DType::F32) / scale.cast(DType::F32)).unary(Mode::RoundEven)
    })?;
    if let Some(zero) = nonzero(builder, zero) {
        steps = formula(builder, [steps, zero], |[steps, zero]| steps + zero.cast(DType::F32))?;
    }
    formula(builder, [steps], |[steps]| steps.clamp(target.range.0, target.range.1).cast(target.dtype))
}

/// Quantizes a result with the scale at input `first` and the zero point after it; without that, to the dtype of `like`.
pub fn requantize(
    builder: &mut Builder,
    x: Value,
    args: Arguments<Value>,
    first: usize,
    like: Quantized,
) -> Result<Value> {
    let (scale, zero) = (builder.reshape_to_scalar(args.get(first)?)?, args.optional(first + 1)?);
    let zero = zero.map(|zero| builder.reshape_to_scalar(zero)).transpose()?;
    quantize(builder, x, scale, zero, Target::of(builder.dtype(zero.unwrap_or(like.values))))
}

/// Which elements share a scale and a zero point.
#[derive(Clone, Copy)]
pub struct Granularity {
    pub axis: i64,
    pub block: Option<usize>,
}

impl Granularity {
    fn read(site: &mut Site) -> Result<Self> {
        Ok(Self { axis: site.int_or("axis", 1)?, block: site.count_unless_zero("block_size")? })
    }

    /// What `stored` stands for, as a constant that stays packed, if it is a stored matrix of integers of `bits` bits in
    /// blocks that kernels take.
    pub fn packed(self, builder: &mut Builder, stored: Quantized, bits: usize, dtype: DType) -> Result<Option<Value>> {
        let (Some(block), Some(data)) = (self.block, stored.constants(builder)) else { return Ok(None) };
        let axis = builder.axis(stored.values, self.axis)?;
        let Some(matrix) = codes::matrix(data, bits, block, axis, dtype)? else { return Ok(None) };
        let matrix = builder.constant(matrix)?;
        builder.move_axis(matrix, 1, axis).map(Some)
    }

    /// Makes the scale and the zero point broadcast against the values.
    pub fn spread(self, builder: &mut Builder, Quantized { values, scale, zero }: Quantized) -> Result<Quantized> {
        let mut spread = |parameter: Value| {
            if builder.ty(parameter).count() == 1 {
                return builder.reshape_to_scalar(parameter);
            }
            let axis = builder.axis(values, self.axis)?;
            let size = builder.size(values, axis)?;
            let spread = match self.block {
                None => builder.along_axis(parameter, axis, builder.rank(values))?,
                Some(block) => {
                    let fits = builder.size(parameter, axis)? == size.div_ceil(block);
                    ensure!(fits, InvalidModel, "{} does not fit blocks of {block}", builder.ty(parameter));
                    let repeated = builder.repeat_each(parameter, axis, Size::from(block).min(size))?;
                    builder.narrow(repeated, axis, 0, size)?
                }
            };
            let fits = shape::broadcasts_to(&builder.shape(spread), &builder.shape(values));
            ensure!(fits, InvalidModel, "{} does not fit axis {axis} of {}", builder.ty(parameter), builder.ty(values));
            Ok(spread)
        };
        Ok(Quantized { values, scale: spread(scale)?, zero: zero.map(spread).transpose()? })
    }
}

pub fn quantize_linear(site: &mut Site) -> Result<Action> {
    let (precision, saturate) = (site.dtype("precision")?, site.int_or("saturate", 1)? != 0);
    ensure!(precision.is_none_or(|dtype| dtype == DType::F32), Unsupported, "a precision other than f32");
    let (granularity, stated) = (Granularity::read(site)?, site.element("output_dtype")?);
    let element = site.accept_narrow(2).map(ElementType::Narrow).or(stated);
    if let Some(format) = element.and_then(ElementType::small_float) {
        return Ok(Action::lower(move |builder, args| {
            // The zero point of a float is always 0, and only gives the type.
            let Quantized { values, scale, .. } = granularity.spread(builder, Quantized::at(args, 0)?)?;
            let steps = formula(builder, [values, scale], |[x, scale]| x.cast(DType::F32) / scale.cast(DType::F32))?;
            round_to(builder, steps, format, saturate)
        }));
    }
    let target = match element {
        Some(ElementType::Narrow(narrow)) if narrow.integer_range().is_some() => {
            narrow.integer_range().map(|range| Target { dtype: narrow.widened(), range })
        }
        other => other.map(ElementType::computed).transpose()?.map(Target::of),
    };
    Ok(Action::lower(move |builder, args| {
        let Quantized { values, scale, zero } = granularity.spread(builder, Quantized::at(args, 0)?)?;
        let target = target.unwrap_or_else(|| Target::of(zero.map_or(DType::U8, |zero| builder.dtype(zero))));
        quantize(builder, values, scale, zero, target)
    }))
}

pub fn dequantize_linear(site: &mut Site) -> Result<Action> {
    let bits = site.accept_narrow(0).map_or(8, |narrow| narrow.bits as usize);
    site.accept_narrow(1);
    site.accept_narrow(2);
    let (granularity, dtype) = (Granularity::read(site)?, site.dtype("output_dtype")?);
    Ok(Action::lower(move |builder, args| {
        let stored = Quantized::at(args, 0)?;
        let dtype = dtype.unwrap_or(builder.dtype(stored.scale));
        if let Some(matrix) = granularity.packed(builder, stored, bits, dtype)? {
            return Ok(matrix);
        }
        let real = granularity.spread(builder, stored)?.real(builder)?;
        builder.cast(real, dtype)
    }))
}

fn dynamic_quantize_linear(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let Quantized { values, scale, zero } = Quantized::dynamic(builder, args.get(0)?)?;
        Ok([values, scale].into_iter().chain(zero).collect::<Vec<_>>())
    }))
}

fn matmul_integer(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| integer_matmul(builder, args.first()?, [args.optional(2)?, args.optional(3)?])))
}

fn conv_integer(site: &mut Site) -> Result<Action> {
    let convolution = Convolution::read(site)?;
    Ok(Action::lower(move |builder, args| {
        convolution.integer(builder, args.first()?, [args.optional(2)?, args.optional(3)?])
    }))
}

fn qlinear_matmul(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let data = Quantized::at(args, 0)?;
        let product = data.matmul(builder, Quantized::at(args, 3)?, None)?;
        requantize(builder, product, args, 6, data)
    }))
}

fn qlinear_conv(site: &mut Site) -> Result<Action> {
    let convolution = Convolution::read(site)?;
    Ok(Action::lower(move |builder, args| {
        let data = Quantized::at(args, 0)?;
        let product = data.conv(builder, &convolution, Quantized::at(args, 3)?, args.optional(8)?)?;
        requantize(builder, product, args, 6, data)
    }))
}
