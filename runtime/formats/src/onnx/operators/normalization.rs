//! Normalisations.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Result, Size, Value, ensure};

use super::reduction::lp_norm;
use super::{Operator, known, op};
use crate::lower::formula::{formula, formulas};
use crate::lower::norm::{batch_norm, group_norm, local_response_norm, moments};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("BatchNormalization", 5, batch),
    op("GroupNormalization", 3, group),
    op("InstanceNormalization", 3, instance),
    op("LRN", 1, local_response),
    op("LayerNormalization", 3, |site| layer(site, true)),
    op("LpNormalization", 1, lp),
    op("MeanVarianceNormalization", 1, mean_variance),
    op("RMSNormalization", 2, |site| layer(site, false)),
    // ONNX Runtime's own RMS norm, which it puts in the default domain.
    op("SimplifiedLayerNormalization", 2, |site| layer(site, false)),
];

fn epsilon(site: &mut Site) -> Result<f64> {
    site.float_or("epsilon", 1e-5)
}

/// The dtype of the statistics. They are computed in at least f32 whatever it is.
fn stash_type(site: &mut Site) -> Result<DType> {
    Ok(site.dtype("stash_type")?.unwrap_or(DType::F32))
}

fn batch(site: &mut Site) -> Result<Action> {
    site.only("is_test", 1)?;
    let (epsilon, per_channel) = (epsilon(site)?, site.int_or("spatial", 1)? != 0);
    // Before opset 14, only its outputs say that a node uses the batch's own statistics.
    let (momentum, is_training) = (site.float_or("momentum", 0.9)?, site.flag("training_mode")?);
    if is_training || site.outputs.len() > 1 {
        ensure!(per_channel && (is_training || site.opset < 14), Unsupported, "the outputs of training");
        return Ok(Action::lower(move |builder, args| by_own_statistics(builder, args.first()?, momentum, epsilon)));
    }
    Ok(Action::lower(move |builder, args| {
        let [x, mut parameters @ ..] = args.first::<5>()?;
        let mut sizes = builder.shape(x).get(1..).unwrap_or_default().to_vec();
        sizes.iter_mut().skip(1).filter(|_| per_channel).for_each(|size| *size = Size::ONE);
        for parameter in &mut parameters {
            *parameter = builder.reshape(*parameter, &sizes)?;
        }
        batch_norm(builder, x, parameters, epsilon)
    }))
}

/// The result, the running mean and variance, and the batch's mean and reciprocal deviation.
fn by_own_statistics(builder: &mut Builder, inputs: [Value; 5], momentum: f64, epsilon: f64) -> Result<[Value; 5]> {
    let ([x, scale, bias, old_mean, old_variance], rank) = (inputs, builder.rank(inputs[0]));
    ensure!(rank >= 2, InvalidModel, "{} has no channels", builder.ty(x));
    let [mean, variance] = moments(builder, x, &(0..rank).filter(|&axis| axis != 1).collect::<Vec<_>>())?;
    let parameters = [builder.along_axis(scale, 1, rank)?, builder.along_axis(bias, 1, rank)?, mean, variance];
    let y = batch_norm(builder, x, parameters, epsilon)?;
    let statistics = [builder.flatten(mean, 0..rank)?, builder.flatten(variance, 0..rank)?, old_mean, old_variance];
    let [running_mean, running_variance, mean, inverse_deviation] =
        formulas(builder, statistics, |[mean, variance, old_mean, old_variance]| {
            let [running_mean, running_variance] = [(old_mean, mean), (old_variance, variance)]
                .map(|(old, new)| old.cast(new.dtype()) * momentum + new * (1.0 - momentum));
            [running_mean, running_variance, mean, 1.0 / (variance + epsilon).sqrt()]
                .map(|it| it.cast(old_mean.dtype()))
        })?;
    Ok([y, running_mean, running_variance, mean, inverse_deviation])
}

fn instance(site: &mut Site) -> Result<Action> {
    let epsilon = epsilon(site)?;
    Ok(Action::lower(move |builder, args| {
        let [x, scale, bias] = args.first()?;
        group_norm(builder, x, builder.size(x, 1)?, [Some(scale), Some(bias)], epsilon)
    }))
}

fn group(site: &mut Site) -> Result<Action> {
    stash_type(site)?;
    let (groups, epsilon) = (site.required("num_groups", Site::count)?, epsilon(site)?);
    Ok(Action::lower(move |builder, args| {
        let [x, scale, bias] = args.first()?;
        // Opset 18 gives one value for each group, and opset 21 one for each channel.
        let times = if builder.ty(scale).count() == groups { builder.size(x, 1)? / groups } else { Size::ONE };
        let affine = [Some(builder.repeat_each(scale, 0, times)?), Some(builder.repeat_each(bias, 0, times)?)];
        group_norm(builder, x, groups, affine, epsilon)
    }))
}

/// The mean (0 without `centre`) and the reciprocal of the deviation, over `first_axis` and all after it.
pub fn statistics(
    builder: &mut Builder,
    x: Value,
    first_axis: usize,
    epsilon: f64,
    centre: bool,
) -> Result<[Value; 2]> {
    let axes: Vec<_> = (first_axis..builder.rank(x)).collect();
    let [mean, variance] = if centre {
        moments(builder, x, &axes)?
    } else {
        let squares = formula(builder, [x], |[x]| x.widened() * x.widened())?;
        let variance = builder.reduce(ReduceMode::Mean, squares, &axes)?;
        [builder.full(0, builder.dtype(variance), &builder.shape(variance))?, variance]
    };
    Ok([mean, formula(builder, [variance], |[variance]| 1.0 / (variance + epsilon).sqrt())?])
}

fn layer(site: &mut Site, centre: bool) -> Result<Action> {
    let (axis, epsilon, stash, wants_statistics) =
        (site.int_or("axis", -1)?, epsilon(site)?, stash_type(site)?, site.outputs.len() > 1);
    Ok(Action::lower(move |builder, args| {
        let [x, scale] = args.first()?;
        let axis = builder.axis(x, axis)?;
        let normal = builder.norm(x, axis, [Some(scale), args.optional(2)?], epsilon, centre)?;
        let mut outputs = vec![builder.cast(normal, builder.dtype(if centre { x } else { scale }))?];
        if wants_statistics {
            for statistic in statistics(builder, x, axis, epsilon, centre)?.into_iter().skip(usize::from(!centre)) {
                outputs.push(builder.cast(statistic, stash)?);
            }
        }
        Ok(outputs)
    }))
}

fn local_response(site: &mut Site) -> Result<Action> {
    let size = site.required("size", Site::count)?;
    let parameters = [site.float_or("bias", 1.0)?, site.float_or("alpha", 1e-4)?, site.float_or("beta", 0.75)?];
    Ok(Action::lower(move |builder, args| local_response_norm(builder, args.get(0)?, size, parameters)))
}

fn lp(site: &mut Site) -> Result<Action> {
    let (axis, p) = (site.int_or("axis", -1)?, site.count("p")?.unwrap_or(2));
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let norm = lp_norm(builder, x, &[builder.axis(x, axis)?], p)?;
        formula(builder, [x, norm], |[x, norm]| norm.eq(0.0).select(0.0, x.widened() / norm).cast(x.dtype()))
    }))
}

fn mean_variance(site: &mut Site) -> Result<Action> {
    // These two are from before opset 9.
    let (across_channels, divides) = (site.flag("across_channels")?, site.int_or("normalize_variance", 1)? != 0);
    let axes = site.ints("axes")?.unwrap_or_else(|| if across_channels { vec![0, 1, 2, 3] } else { vec![0, 2, 3] });
    let epsilon = site.float_or("epsilon", 1e-9)?;
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let axes = known::axes((!axes.is_empty()).then_some(&axes), builder.rank(x))?;
        let [mean, variance] = moments(builder, x, &axes)?;
        formula(builder, [x, mean, variance], |[x, mean, variance]| {
            let centred = x.widened() - mean;
            if divides { centred / (variance.sqrt() + epsilon) } else { centred }.cast(x.dtype())
        })
    }))
}
