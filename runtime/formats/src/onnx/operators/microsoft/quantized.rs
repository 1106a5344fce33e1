//! Operators on quantized data or weights.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, Mode, Result, Value, ensure};

use super::fused::channels_first;
use crate::lower::formula::formula;
use crate::lower::recurrent::linear;
use crate::onnx::operators::elementwise::Activation;
use crate::onnx::operators::matrix::{Gemm, add_bias, scaled};
use crate::onnx::operators::quantization::{Granularity, Quantized, dequantize_linear, quantize_linear, requantize};
use crate::onnx::operators::recurrent::{Cell, Layer};
use crate::onnx::operators::reduction::apply_to_rows;
use crate::onnx::operators::spatial::{Pooling, average_mode, global_pool};
use crate::onnx::operators::{MANY, Operator, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("DequantizeLinear", 3, dequantize_linear),
    op("DynamicQuantizeLSTM", 12, dynamic_lstm),
    op("DynamicQuantizeMatMul", 5, dynamic_matmul),
    op("GatherBlockQuantized", 4, gather_blocks),
    op("MatMulIntegerToFloat", 7, matmul_to_float),
    op("MatMulNBits", 6, matmul_n_bits),
    op("QGemm", 9, gemm),
    op("QLinearAdd", 8, |_| binary(Mode::Add)),
    op("QLinearAveragePool", 5, average_pool),
    op("QLinearConcat", MANY, concat),
    op("QLinearGlobalAveragePool", 5, global_average_pool),
    op("QLinearLeakyRelu", 5, |site| activation(site, "LeakyRelu")),
    op("QLinearMul", 8, |_| binary(Mode::Mul)),
    op("QLinearSigmoid", 5, |site| activation(site, "Sigmoid")),
    op("QLinearSoftmax", 5, softmax),
    op("QuantizeLinear", 3, quantize_linear),
];

/// Dequantizes three inputs in a row, with one scale for all elements.
fn real(builder: &mut Builder, args: Arguments<Value>, first: usize) -> Result<Value> {
    let Quantized { values, scale, zero } = Quantized::at(args, first)?;
    Quantized {
        values,
        scale: builder.reshape(scale, &[])?,
        zero: zero.map(|zero| builder.reshape(zero, &[])).transpose()?,
    }
    .real(builder)
}

/// A float operator between a dequantization and a quantization.
fn unary(operator: impl Fn(&mut Builder, Value) -> Result<Value> + Send + Sync + 'static) -> Result<Action> {
    Ok(Action::lower(move |builder, args| {
        let x = real(builder, args, 0)?;
        let result = operator(builder, x)?;
        requantize(builder, result, args, 3, Quantized::at(args, 0)?)
    }))
}

fn binary(mode: Mode) -> Result<Action> {
    Ok(Action::lower(move |builder, args| {
        let operands = [real(builder, args, 0)?, real(builder, args, 3)?];
        let result = builder.map(mode, &operands)?;
        requantize(builder, result, args, 6, Quantized::at(args, 0)?)
    }))
}

fn activation(site: &mut Site, name: &str) -> Result<Action> {
    let activation = Activation::named(name, |parameter| site.float(parameter))?;
    unary(move |builder, x| activation.apply(builder, x))
}

fn softmax(site: &mut Site) -> Result<Action> {
    let (axis, opset) = (site.int_or("axis", -1)?, site.required("opset", Site::int)?);
    unary(move |builder, x| {
        apply_to_rows(builder, x, axis, opset, |builder, rows, axis| builder.softmax(rows, axis, false))
    })
}

fn average_pool(site: &mut Site) -> Result<Action> {
    let (pooling, mode, channels_last) = (Pooling::read(site)?, average_mode(site)?, site.flag("channels_last")?);
    unary(move |builder, x| channels_first(builder, x, channels_last, &|builder, x| pooling.apply(builder, x, mode)))
}

fn global_average_pool(site: &mut Site) -> Result<Action> {
    let channels_last = site.flag("channels_last")?;
    unary(move |builder, x| {
        channels_first(builder, x, channels_last, &|builder, x| global_pool(builder, x, ReduceMode::Mean))
    })
}

fn concat(site: &mut Site) -> Result<Action> {
    let axis = site.required("axis", Site::int)?;
    Ok(Action::lower(move |builder, args| {
        let like = Quantized::at(args, 2)?;
        let parts = (2..args.len())
            .step_by(3)
            .map(|first| real(builder, args, first).and_then(|part| requantize(builder, part, args, 0, like)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        builder.concat(&parts, builder.axis(like.values, axis)?)
    }))
}

fn gemm(site: &mut Site) -> Result<Action> {
    let gemm = Gemm::read(site)?;
    Ok(Action::lower(move |builder, args| {
        let data = Quantized::at(args, 0)?;
        let product = gemm.quantized(builder, [data, Quantized::at(args, 3)?], args.optional(6)?)?;
        let product = scaled(builder, product, gemm.alpha)?;
        if args.optional(7)?.is_some() { requantize(builder, product, args, 7, data) } else { Ok(product) }
    }))
}

fn dynamic_matmul(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let product = Quantized::dynamic(builder, args.get(0)?)?.matmul(builder, Quantized::at(args, 1)?, None)?;
        add_bias(builder, product, args.optional(4)?)
    }))
}

fn matmul_to_float(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let operand = |side| {
            Ok(Quantized { values: args.get(side)?, scale: args.get(2 + side)?, zero: args.optional(4 + side)? })
        };
        let (data, weights): (Quantized, Quantized) = (operand(0)?, operand(1)?);
        let product = data.matmul(builder, weights, None)?;
        let product = builder.cast(product, builder.dtype(data.scale))?;
        add_bias(builder, product, args.optional(6)?)
    }))
}

/// Only the weights are quantized here; the data and the states keep their precision.
fn dynamic_lstm(site: &mut Site) -> Result<Action> {
    let cell = Cell::lstm(site)?;
    let layer = Layer::read(site, cell)?;
    Ok(Action::lower(move |builder, args| {
        let mut weights = |index: usize, parameters: usize| {
            let values = builder.transpose_matrix(args.get(index)?)?;
            let mut for_rows = |parameter: Value| {
                let padding = vec![1; 3_usize.saturating_sub(builder.rank(parameter))];
                builder.reshape(parameter, &[builder.shape(parameter), padding].concat())
            };
            let (scale, zero) = (for_rows(args.get(parameters)?)?, for_rows(args.get(parameters + 1)?)?);
            Quantized { values, scale, zero: Some(zero) }.real(builder)
        };
        let operands = [args.get(0)?, weights(1, 8)?, weights(2, 10)?];
        layer.apply(builder, args, operands)
    }))
}

fn bit_width(site: &mut Site) -> Result<usize> {
    let bits = site.count("bits")?.unwrap_or(4);
    ensure!([2, 4, 8].contains(&bits), Unsupported, "bits = {bits}");
    Ok(bits)
}

/// The first `count` numbers of `bits` bits along the last axis of the u8 `x`, lowest bits first.
fn unpack(builder: &mut Builder, x: Value, bits: usize, count: usize) -> Result<Value> {
    let last = builder.axis(x, -1)?;
    let shifts = builder.generate(DType::U8, &[8 / bits], |at| ((at * bits) as u8).into())?;
    let bytes = builder.unsqueeze(x, last + 1)?;
    let numbers =
        formula(builder, [bytes, shifts], |[byte, shift]| byte.binary(Mode::Shr, shift) & f64::from((1 << bits) - 1))?;
    let numbers = builder.flatten(numbers, last..last + 2)?;
    builder.narrow(numbers, last, 0, count)
}

/// The weights are expanded to floats once, when they are packed for the kernels.
fn matmul_n_bits(site: &mut Site) -> Result<Action> {
    // This allows a runtime to quantize the data too, and does not require it.
    site.without_effect(&["accuracy_level"]);
    site.only("weight_prepacked", 0)?;
    ensure!(!site.has_input(4), Unsupported, "the input g_idx");
    let (depth, outputs) = (site.required("K", Site::count)?, site.required("N", Site::count)?);
    let (bits, block) = (bit_width(site)?, site.required("block_size", Site::count)?);
    Ok(Action::lower(move |builder, args| {
        let ([x, packed, scales], blocks) = (args.first()?, depth.div_ceil(block));
        let packed = builder.reshape(packed, &[outputs, blocks, block * bits / 8])?;
        let zero = match args.optional(3)? {
            None => builder.scalar(1 << (bits - 1), DType::U8)?,
            Some(zero) if builder.dtype(zero) == DType::U8 => {
                let rows = builder.reshape(zero, &[outputs, (blocks * bits).div_ceil(8)])?;
                let zero = unpack(builder, rows, bits, blocks)?;
                builder.unsqueeze(zero, 2)?
            }
            Some(zero) => builder.reshape(zero, &[outputs, blocks, 1])?,
        };
        let (values, scale) = (unpack(builder, packed, bits, block)?, builder.reshape(scales, &[outputs, blocks, 1])?);
        let weights = Quantized { values, scale, zero: Some(zero) }.real(builder)?;
        let weights = builder.flatten(weights, 1..3)?;
        let weights = builder.narrow(weights, 1, 0, depth)?;
        let weights = builder.cast(weights, builder.dtype(x))?;
        linear(builder, x, weights, args.optional(5)?)
    }))
}

fn gather_blocks(site: &mut Site) -> Result<Action> {
    let is_packed = site.accept_narrow(0).is_none();
    site.accept_narrow(3);
    let (bits, gather_axis) = (bit_width(site)?, site.int_or("gather_axis", 0)?);
    let granularity =
        Granularity { axis: site.int_or("quantize_axis", 1)?, block: Some(site.count("block_size")?.unwrap_or(128)) };
    Ok(Action::lower(move |builder, args| {
        let [mut values, indices, scale] = args.first()?;
        let (axis, blocked, last) =
            (builder.axis(values, gather_axis)?, builder.axis(values, granularity.axis)?, builder.axis(values, -1)?);
        ensure!(axis < blocked && (!is_packed || blocked == last), Unsupported, "these gathered and quantized axes");
        // Gathering first leaves the table packed.
        let (scale, mut zero) = (
            builder.gather(scale, indices, axis)?,
            args.optional(3)?.map(|zero| builder.gather(zero, indices, axis)).transpose()?,
        );
        let count = builder.size(values, last)?.saturating_mul(8 / bits);
        values = builder.gather(values, indices, axis)?;
        if is_packed {
            values = unpack(builder, values, bits, count)?;
            zero = Some(match zero {
                Some(zero) => unpack(builder, zero, bits, builder.size(scale, builder.axis(scale, -1)?)?)?,
                None => builder.scalar(1 << (bits - 1), DType::U8)?,
            });
        }
        let from_end = Granularity { axis: blocked as i64 - last as i64 - 1, ..granularity };
        let real = from_end.spread(builder, Quantized { values, scale, zero })?.real(builder)?;
        builder.cast(real, builder.dtype(scale))
    }))
}
