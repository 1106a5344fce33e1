//! Operators that cut axes short or extend them.

use megenginelite_graph::builder::Padding;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, IntoSize, Result, Size, Value, ensure, error};

use super::{Operator, known, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] =
    &[op("CenterCropPad", 2, center_crop_pad), op("Pad", 4, pad), op("Slice", 5, slice), op("Split", 2, split)];

fn slice(site: &mut Site) -> Result<Action> {
    let attributes = [site.ints("starts")?, site.ints("ends")?, site.ints("axes")?, None];
    Ok(Action::lower(move |builder, args| {
        let mut x = args.get(0)?;
        let mut bounds = |index: usize| known::open_attribute_or_input(builder, &attributes[index], args, 1 + index);
        let (starts, ends) =
            bounds(0)?.zip(bounds(1)?).ok_or_else(|| error!(InvalidModel, "no starts and ends are given"))?;
        let mut list = |index: usize| known::attribute_or_input(builder, &attributes[index], args, 1 + index);
        let axes = list(2)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
        let steps = list(3)?.unwrap_or_else(|| vec![1; starts.len()]);
        let fits = [ends.len(), axes.len(), steps.len()] == [starts.len(); 3];
        ensure!(fits, InvalidModel, "the starts, ends, axes and steps differ in length");
        for (index, axis) in known::axes(Some(&axes), builder.rank(x))?.into_iter().enumerate() {
            let (size, step) = (builder.size(x, axis)?, steps[index]);
            ensure!(step != 0, InvalidModel, "a step is 0");
            let [start, end] =
                [starts[index], ends[index]].map(|at| if at < 0 { at.max(-size - 1) + size } else { at });
            let (start, distance) = if step > 0 || size == 0 {
                (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size))
            } else {
                (start.clamp(0, size - 1), start.clamp(0, size - 1) - end.clamp(-1, size - 1))
            };
            let count = if distance > 0 { (distance - 1) / step.saturating_abs() + 1 } else { Size::ZERO };
            x = builder.slice(x, axis, start, step, count)?;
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
        let sizes =
            match known::open_attribute_or_input(builder, &attribute, args, 1)?.filter(|sizes| !sizes.is_empty()) {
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
pub fn chunk_sizes(size: Size, chunk: Size, count: usize) -> Vec<Size> {
    (0..count).map(|part| chunk.min(size.saturating_sub(chunk * part))).collect()
}

/// Adds elements at both ends of an axis, or removes them where a count is negative.
pub fn pad_or_crop(
    builder: &mut Builder,
    x: Value,
    axis: usize,
    ends: [impl IntoSize; 2],
    padding: Padding,
) -> Result<Value> {
    let ends: [Size; 2] = ends.map(Into::into);
    let added = ends.map(|count| count.max(0));
    let [front, back] = [0, 1].map(|end| added[end] - ends[end]);
    let kept = builder.size(x, axis)?.checked_sub(front + back);
    let kept = kept.ok_or_else(|| error!(InvalidModel, "the padding {ends:?} removes more than all of axis {axis}"))?;
    let cropped = builder.narrow(x, axis, front, kept)?;
    builder.pad(cropped, axis, added[0], added[1], padding)
}

/// Makes `axis` this long, by cutting off its end or by adding `fill`.
pub fn fit_length(builder: &mut Builder, x: Value, axis: usize, length: impl IntoSize, fill: f64) -> Result<Value> {
    let length: Size = length.into();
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
        let pads = known::open_attribute_or_input(builder, &attribute, args, 1)?.unwrap_or_default();
        let axes = known::axes(known::optional(builder, args, 3)?.as_deref(), builder.rank(x))?;
        ensure!(pads.len() == 2 * axes.len(), InvalidModel, "{} pads do not fit {} axes", pads.len(), axes.len());
        let fill = args
            .optional(2)?
            .filter(|&fill| !builder.ty(fill).is_empty())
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
            let extra = size - builder.size(x, axis)?;
            let before = if extra < 0 { -(-extra / 2) } else { extra / 2 };
            x = pad_or_crop(builder, x, axis, [before, extra - before], zero)?;
        }
        Ok(x)
    }))
}
