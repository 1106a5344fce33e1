//! Operators that cut axes short or extend them.

use megenginelite_graph::builder::Padding;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, Result, Value, ensure, error};

use super::{Operator, known, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] =
    &[op("CenterCropPad", 2, center_crop_pad), op("Pad", 4, pad), op("Slice", 5, slice), op("Split", 2, split)];

fn slice(site: &mut Site) -> Result<Action> {
    let attributes = [site.ints("starts")?, site.ints("ends")?, site.ints("axes")?, None];
    Ok(Action::lower(move |builder, args| {
        let mut x = args.get(0)?;
        let mut list = |index: usize| known::attribute_or_input(builder, &attributes[index], args, 1 + index);
        let (starts, ends) =
            list(0)?.zip(list(1)?).ok_or_else(|| error!(InvalidModel, "no starts and ends are given"))?;
        let axes = list(2)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
        let steps = list(3)?.unwrap_or_else(|| vec![1; starts.len()]);
        let fits = [ends.len(), axes.len(), steps.len()] == [starts.len(); 3];
        ensure!(fits, InvalidModel, "the starts, ends, axes and steps differ in length");
        for (index, axis) in known::axes(Some(&axes), builder.rank(x))?.into_iter().enumerate() {
            let (size, step) = (builder.size(x, axis)? as i64, steps[index]);
            ensure!(step != 0, InvalidModel, "a step is 0");
            let [start, end] = [starts[index], ends[index]].map(|at| if at < 0 { at + size } else { at });
            let (start, distance) = if step > 0 || size == 0 {
                (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size))
            } else {
                (start.clamp(0, size - 1), start.clamp(0, size - 1) - end.clamp(-1, size - 1))
            };
            let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs());
            x = builder.slice(x, axis, start as usize, step, count as usize)?;
        }
        Ok(x)
    }))
}

fn split(site: &mut Site) -> Result<Action> {
    let (axis, attribute, outputs) = (site.int_or("axis", 0)?, site.ints("split")?, site.outputs.len());
    let parts = site.count("num_outputs")?.unwrap_or(outputs.max(1));
    site.limits().check_nodes(parts)?;
    Ok(Action::lower(move |builder, args| {
        let (x, axis) = (args.get(0)?, builder.axis(args.get(0)?, axis)?);
        let sizes = match known::attribute_or_input(builder, &attribute, args, 1)?.filter(|sizes| !sizes.is_empty()) {
            Some(sizes) => sizes.into_iter().map(known::non_negative).collect::<Result<_>>()?,
            None => {
                let size = builder.size(x, axis)?;
                chunk_sizes(size, size.div_ceil(parts), parts)
            }
        };
        builder.split(x, axis, &sizes)
    }))
}

/// `count` parts of `chunk` elements each, until `size` elements are used up.
pub fn chunk_sizes(size: usize, chunk: usize, count: usize) -> Vec<usize> {
    (0..count).map(|part| size.saturating_sub(part * chunk).min(chunk)).collect()
}

/// Adds elements at both ends of an axis, or removes them where a count is negative.
pub fn pad_or_crop(builder: &mut Builder, x: Value, axis: usize, ends: [i64; 2], padding: Padding) -> Result<Value> {
    let [front, back] = ends.map(|count| count.min(0).unsigned_abs() as usize);
    let kept = builder.size(x, axis)?.checked_sub(front.saturating_add(back));
    let kept = kept.ok_or_else(|| error!(InvalidModel, "the padding {ends:?} removes more than all of axis {axis}"))?;
    let cropped = builder.narrow(x, axis, front, kept)?;
    builder.pad(cropped, axis, ends[0].max(0) as usize, ends[1].max(0) as usize, padding)
}

/// Makes `axis` this long, by cutting off its end or by adding `fill`.
pub fn fit_length(builder: &mut Builder, x: Value, axis: usize, length: usize, fill: f64) -> Result<Value> {
    let (fill, size) = (builder.scalar(fill, builder.dtype(x))?, builder.size(x, axis)?);
    let cropped = builder.narrow(x, axis, 0, size.min(length))?;
    builder.pad(cropped, axis, 0, length.saturating_sub(size), Padding::Constant(fill))
}

fn pad(site: &mut Site) -> Result<Action> {
    let modes = [
        ("constant", None),
        ("reflect", Some(Padding::Reflect)),
        ("edge", Some(Padding::Edge)),
        ("wrap", Some(Padding::Wrap)),
    ];
    let (mode, attribute, fill) = (site.choice("mode", &modes)?, site.ints("pads")?, site.float_or("value", 0.0)?);
    Ok(Action::lower(move |builder, args| {
        let mut x = args.get(0)?;
        let pads = known::attribute_or_input(builder, &attribute, args, 1)?.unwrap_or_default();
        let axes = known::axes(known::optional(builder, args, 3)?.as_deref(), builder.rank(x))?;
        ensure!(pads.len() == 2 * axes.len(), InvalidModel, "{} pads do not fit {} axes", pads.len(), axes.len());
        let fill = args
            .optional(2)?
            .filter(|&fill| builder.ty(fill).count() > 0)
            .map_or_else(|| builder.scalar(fill, builder.dtype(x)), Ok)?;
        for (index, &axis) in axes.iter().enumerate() {
            x = pad_or_crop(
                builder,
                x,
                axis,
                [pads[index], pads[axes.len() + index]],
                mode.unwrap_or(Padding::Constant(fill)),
            )?;
        }
        Ok(x)
    }))
}

fn center_crop_pad(site: &mut Site) -> Result<Action> {
    let axes = site.ints("axes")?;
    Ok(Action::lower(move |builder, args| {
        let [mut x, sizes] = args.first()?;
        let (axes, sizes) = (known::axes(axes.as_deref(), builder.rank(x))?, known::sizes(builder, sizes)?);
        ensure!(axes.len() == sizes.len(), InvalidModel, "the sizes {sizes:?} do not fit {} axes", axes.len());
        let zero = Padding::Constant(builder.scalar(0, builder.dtype(x))?);
        for (axis, size) in axes.into_iter().zip(sizes) {
            let extra = size as i64 - builder.size(x, axis)? as i64;
            x = pad_or_crop(builder, x, axis, [extra / 2, extra - extra / 2], zero)?;
        }
        Ok(x)
    }))
}
