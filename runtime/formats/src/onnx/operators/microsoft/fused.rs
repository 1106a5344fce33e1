//! Activations, norms and products with their neighbours fused in.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, Mode, Result, Value, ensure};

use crate::lower::norm::group_norm;
use crate::onnx::operators::convolution::Convolution;
use crate::onnx::operators::elementwise::{Activation, direct, swish};
use crate::onnx::operators::matrix::{Gemm, add_bias, gemm, scaled};
use crate::onnx::operators::normalization::statistics;
use crate::onnx::operators::{Operator, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("BiasGelu", 2, |_| biased(Mode::Gelu)),
    op("FastGelu", 2, |_| biased(Mode::GeluTanh)),
    op("FusedConv", 4, fused_conv),
    op("FusedGemm", 3, fused_gemm),
    op("FusedMatMul", 2, fused_matmul),
    op("Gelu", 1, |_| direct(Mode::Gelu)),
    op("GroupNorm", 3, group),
    op("QuickGelu", 1, |site| swish(site.float_or("alpha", 1.702)?)),
    op("SkipLayerNormalization", 5, |site| skip_norm(site, true)),
    op("SkipSimplifiedLayerNormalization", 4, |site| skip_norm(site, false)),
    op("TransposeMatMul", 2, fused_matmul),
];

fn biased(mode: Mode) -> Result<Action> {
    Ok(Action::lower(move |builder, args| {
        let sum = add_bias(builder, args.get(0)?, args.optional(1)?)?;
        builder.unary(mode, sum)
    }))
}

fn skip_norm(site: &mut Site, centre: bool) -> Result<Action> {
    let epsilon = site.float_or("epsilon", 1e-12)?;
    Ok(Action::lower(move |builder, args| {
        let [x, skip, scale] = args.first()?;
        let (shift, bias) = if centre { (args.optional(3)?, args.optional(4)?) } else { (None, args.optional(3)?) };
        let biased = add_bias(builder, x, bias)?;
        let (sum, last) = (add_bias(builder, biased, Some(skip))?, builder.axis(x, -1)?);
        let [mean, inverse_deviation] = statistics(builder, sum, last, epsilon, centre)?;
        Ok([builder.norm(sum, last, [Some(scale), shift], epsilon, centre)?, mean, inverse_deviation, sum])
    }))
}

fn group(site: &mut Site) -> Result<Action> {
    let (groups, epsilon) = (site.required("groups", Site::count)?, site.float_or("epsilon", 1e-5)?);
    let (has_silu, channels_last) = (site.flag("activation")?, site.int_or("channels_last", 1)? != 0);
    Ok(Action::lower(move |builder, args| {
        let [x, scale, bias] = args.first()?;
        let normal = channels_first(builder, x, channels_last, &|builder, x| {
            group_norm(builder, x, groups, [Some(scale), Some(bias)], epsilon)
        })?;
        if has_silu { builder.unary(Mode::Silu, normal) } else { Ok(normal) }
    }))
}

/// Applies `operator` with the channels on axis 1, wherever they are in `x`.
pub fn channels_first(
    builder: &mut Builder,
    x: Value,
    are_last: bool,
    operator: &dyn Fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let axis = if are_last { builder.axis(x, -1)? } else { 1 };
    let moved = builder.move_axis(x, axis, 1)?;
    let result = operator(builder, moved)?;
    builder.move_axis(result, 1, axis)
}

fn fused_conv(site: &mut Site) -> Result<Action> {
    let mut parameters = site.floats("activation_params")?.unwrap_or_default().into_iter();
    let activation =
        site.text("activation")?.map(|name| Activation::named(name, |_| Ok(parameters.next()))).transpose()?;
    let convolution = Convolution::read(site)?;
    Ok(Action::lower(move |builder, args| {
        let product = convolution.float(builder, args.first()?)?;
        let biased = Convolution::add_bias(builder, product, args.optional(2)?)?;
        let sum = add_bias(builder, biased, args.optional(3)?)?;
        activation.map_or(Ok(sum), |activation| activation.apply(builder, sum))
    }))
}

fn fused_gemm(site: &mut Site) -> Result<Action> {
    let name = site.required("activation", Site::text)?;
    let activation = Activation::named(name, |parameter| site.float(&format!("activation_{parameter}")))?;
    gemm(site, Some(activation))
}

fn fused_matmul(site: &mut Site) -> Result<Action> {
    let (gemm, batch_is_inside) = (Gemm::read(site)?, [site.flag("transBatchA")?, site.flag("transBatchB")?]);
    Ok(Action::lower(move |builder, args| {
        let mut operands: [Value; 2] = args.first()?;
        for (operand, _) in operands.iter_mut().zip(batch_is_inside).filter(|(_, inside)| *inside) {
            ensure!(builder.rank(*operand) > 2, InvalidModel, "{} has no batch axes to move", builder.ty(*operand));
            *operand = builder.move_axis(*operand, 0, builder.rank(*operand) - 2)?;
        }
        let [left, right] = gemm.orient(builder, operands)?;
        let product = builder.matmul(left, right)?;
        scaled(builder, product, gemm.alpha)
    }))
}
