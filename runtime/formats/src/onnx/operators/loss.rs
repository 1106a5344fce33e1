//! Classification losses.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Result};

use super::{Operator, op};
use crate::lower::formula::{formula, formulas};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("NegativeLogLikelihoodLoss", 3, |site| loss(site, false)),
    op("SoftmaxCrossEntropyLoss", 3, |site| loss(site, true)),
];

fn loss(site: &mut Site, takes_scores: bool) -> Result<Action> {
    let ignored = site.int("ignore_index")?;
    let reduction = site.choice("reduction", &[("mean", Some(true)), ("sum", Some(false)), ("none", None)])?;
    Ok(Action::lower(move |builder, args| {
        let [x, labels] = args.first()?;
        let (dtype, classes) = (builder.dtype(x), builder.size(x, 1)?);
        let log_probabilities = if takes_scores { builder.softmax(x, 1, true)? } else { x };
        let ignored = builder.scalar(ignored.unwrap_or(i64::MIN), DType::I64)?;
        let [skipped, labels] = formulas(builder, [labels, ignored], |[label, ignored]| {
            let label = label.cast(DType::I64);
            [label.eq(ignored), label.eq(ignored).select(0.0, label)]
        })?;
        let class_weights = args.optional(2)?.map_or_else(|| builder.full(1, dtype, &[classes]), Ok)?;
        let weights = builder.gather(class_weights, labels, 0)?;
        let labels = builder.unsqueeze(labels, 1)?;
        let picked = builder.gather_elements(log_probabilities, labels, 1)?;
        let picked = builder.squeeze(picked, 1)?;
        let [mut losses, weights] = formulas(builder, [skipped, picked, weights], |[skipped, picked, weight]| {
            [skipped.select(0.0, -picked * weight).widened(), skipped.select(0.0, weight).widened()]
        })?;
        if let Some(is_mean) = reduction {
            let mut total = |x| {
                let flat = builder.flatten(x, 0..builder.rank(x))?;
                let sum = builder.reduce(ReduceMode::Sum, flat, &[0])?;
                builder.reshape_to_scalar(sum)
            };
            let totals = [total(losses)?, total(weights)?];
            losses = formula(builder, totals, |[loss, weight]| if is_mean { loss / weight } else { loss })?;
        }
        Ok([builder.cast(losses, dtype)?, log_probabilities])
    }))
}
