//! Operators on 8-bit data or weights.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, Mode, Result, Size, Value};

use super::fused::channels_first;
use crate::onnx::operators::elementwise::Activation;
use crate::onnx::operators::matrix::{Gemm, add_bias, scaled};
use crate::onnx::operators::pooling::{Pooling, average_mode, global_pool};
use crate::onnx::operators::quantization::{Quantized, dequantize_linear, quantize_linear, requantize};
use crate::onnx::operators::recurrent::{Cell, Layer};
use crate::onnx::operators::reduction::apply_to_rows;
use crate::onnx::operators::{MANY, Operator, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("DequantizeLinear", 3, dequantize_linear),
    op("DynamicQuantizeLSTM", 12, dynamic_lstm),
    op("DynamicQuantizeMatMul", 5, dynamic_matmul),
    op("MatMulIntegerToFloat", 7, matmul_to_float),
    op("QGemm", 9, gemm),
    op("QLinearAdd", 8, |_| binary(Mode::Add)),
    op("QLinearAveragePool", 5, average_pool),
    op("QLinearConcat", MANY, concat),
    op("QLinearGlobalAveragePool", 5, global_average_pool),
    op("QLinearLeakyRelu", 5, |site| activation(site, "LeakyRelu")),
    op("QLinearMul", 8, |_| binary(Mode::Mul)),
    op("QLinearSigmoid", 5, |site| activation(site, "Sigmoid")),
    op("QLinearSoftmax", 5, softmax),
    op("QLinearWhere", 9, select),
    op("QuantizeLinear", 3, quantize_linear),
];

/// Three inputs in a row, with one scale for all elements.
fn per_tensor(builder: &mut Builder, args: Arguments<Value>, first: usize) -> Result<Quantized> {
    let Quantized { values, scale, zero } = Quantized::at(args, first)?;
    Ok(Quantized {
        values,
        scale: builder.reshape_to_scalar(scale)?,
        zero: zero.map(|zero| builder.reshape_to_scalar(zero)).transpose()?,
    })
}

fn real(builder: &mut Builder, args: Arguments<Value>, first: usize) -> Result<Value> {
    per_tensor(builder, args, first)?.real(builder)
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

fn select(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let (chosen, other) = (real(builder, args, 1)?, real(builder, args, 4)?);
        let result = builder.select(args.get(0)?, chosen, other)?;
        requantize(builder, result, args, 7, Quantized::at(args, 1)?)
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
    Ok(Action::lower(move |builder, args| {
        let data = per_tensor(builder, args, 0)?;
        let means = channels_first(builder, data.values, channels_last, &mean_of_integers)?;
        let means = Quantized { values: means, ..data }.real(builder)?;
        requantize(builder, means, args, 3, data)
    }))
}

/// In f32, for each channel.
fn mean_of_integers(builder: &mut Builder, x: Value) -> Result<Value> {
    /// More bytes could overflow their sum.
    const MOST: usize = 1 << 23;
    let count: Size = builder.shape(x).into_iter().skip(2).product();
    let fits = builder.dtype(x).size() == 1 && count <= MOST;
    let wide = builder.cast(x, if fits { DType::I32 } else { DType::F32 })?;
    let sums = global_pool(builder, wide, ReduceMode::Sum)?;
    let sums = builder.cast(sums, DType::F32)?;
    builder.map_size(Mode::Div, sums, count)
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
        let [data, weights] = Quantized::pair(args, 2, 4)?;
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
                builder.reshape(parameter, &[builder.pinned_shape(parameter), padding].concat())
            };
            let (scale, zero) = (for_rows(args.get(parameters)?)?, for_rows(args.get(parameters + 1)?)?);
            Quantized { values, scale, zero: Some(zero) }.real(builder)
        };
        let operands = [args.get(0)?, weights(1, 8)?, weights(2, 10)?];
        layer.apply(builder, args, operands)
    }))
}
