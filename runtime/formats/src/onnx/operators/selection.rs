//! Operators whose result's shape depends on data. They run on the CPU, between two segments.

use megenginelite_graph::program::Action;
use megenginelite_graph::{
    Builder, DType, Op, Result, Scalar, Size, Tensor, TensorType, Value, bail, ensure, reference, shape, sizes,
};

use super::{Operator, host, op};
use crate::lower::nonzero::coordinates;
use crate::lower::region::suppress;
use crate::lower::types::{certain, counted};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("Compress", 2, compress).after_host(chosen_positions),
    host("NonMaxSuppression", 5, non_max_suppression),
    host("NonZero", 1, non_zero),
    host("Unique", 1, unique),
];

fn non_zero(site: &mut Site) -> Result<Action> {
    let limits = site.limits();
    let action = Action::host(move |args| {
        let x = args.get(0)?;
        coordinates(&x, &shape::with_rank(x.shape(), 1), limits)
    });
    Ok(action.with_types(|builder, args, count| {
        Ok(vec![counted(DType::I64, &sizes![builder.rank(args.get(0)?).max(1)], count, &[])?])
    }))
}

/// `x` and the axis to work along; without an axis, all of `x` is one.
fn along(x: Tensor, axis: Option<i64>) -> Result<(Tensor, usize)> {
    match axis {
        Some(axis) => shape::axis(axis, x.shape().len()).map(|axis| (x, axis)),
        None => Ok((x.reshape(&[x.count()])?, 0)),
    }
}

/// The shape and the axis that [`along`] gives.
fn shape_along(builder: &Builder, x: Value, axis: Option<i64>) -> Result<(Vec<Size>, usize)> {
    match axis {
        Some(axis) => Ok((builder.shape(x), builder.axis(x, axis)?)),
        None => Ok((vec![builder.ty(x).count()], 0)),
    }
}

fn chosen_positions(site: &mut Site) -> Result<Action> {
    let limits = site.limits();
    let action = Action::host(move |args| {
        let condition = args.get(0)?;
        let positions = coordinates(&condition, &[condition.count()], limits)?;
        positions.reshape(&[positions.count()])
    });
    Ok(action.with_types(|_, _, count| Ok(vec![counted(DType::I64, &[], count, &[])?])))
}

fn compress(site: &mut Site) -> Result<Action> {
    let axis = site.int("axis")?;
    Ok(Action::lower(move |builder, args| {
        let [x, _, positions] = args.first()?;
        let (sizes, axis) = shape_along(builder, x, axis)?;
        let x = builder.reshape(x, &sizes)?;
        builder.gather(x, positions, axis)
    }))
}

fn unique(site: &mut Site) -> Result<Action> {
    let (axis, sorted, limits) = (site.int("axis")?, site.int_or("sorted", 1)? != 0, site.limits());
    let action = Action::host(move |args| {
        let (x, axis) = along(args.get(0)?, axis)?;
        let [outer, count, inner] = shape::around(x.shape(), axis);
        limits.check_memory(count.saturating_mul(6 * size_of::<i64>()).saturating_add(x.count().saturating_mul(16)))?;
        let width = outer * inner;
        let element = |index: usize, at: usize| x.get((at / inner * count + index) * inner + at % inner);
        let keys: Vec<_> = (0..count * width).map(|at| sort_key(element(at / width, at % width))).collect();
        let entry = |&index: &usize| &keys[index * width..][..width];
        let mut indices: Vec<_> = (0..count).collect();
        indices.sort_by_key(entry);
        let mut groups: Vec<_> = indices.chunk_by(|one, other| entry(one) == entry(other)).collect();
        if !sorted {
            groups.sort_by_key(|group| group[0]);
        }
        let mut group_of = vec![0; count];
        groups.iter().zip(0_i64..).for_each(|(group, number)| group.iter().for_each(|&index| group_of[index] = number));
        let for_each_group = |value: fn(&[usize]) -> usize| {
            Tensor::from_fn(TensorType::new(DType::I64, [groups.len()])?, |at| (value(groups[at]) as u64).into())
        };
        let firsts = for_each_group(|group| group[0])?;
        let values = reference::evaluate(&Op::Gather { axis }, &[x.clone(), firsts.clone()])?;
        Ok([values, firsts, Tensor::from_slice(&[count], &group_of)?, for_each_group(<[usize]>::len)?])
    });
    Ok(action.with_types(move |builder, args, count| {
        let x = args.get(0)?;
        let (sizes, axis) = shape_along(builder, x, axis)?;
        let values = counted(builder.dtype(x), &sizes[..axis], count, &sizes[axis + 1..])?;
        let for_each_group = counted(DType::I64, &[], count, &[])?;
        Ok(vec![values, for_each_group.clone(), certain(DType::I64, &[sizes[axis]])?, for_each_group])
    }))
}

/// Orders the numbers of one dtype, with NaN last.
fn sort_key(value: Scalar) -> i128 {
    match value {
        Scalar::Float(real) if real.is_nan() => i128::MAX,
        Scalar::Float(real) => i128::from(real.abs().to_bits()) * if real < 0.0 { -1 } else { 1 },
        whole => whole.to_i128(),
    }
}

fn non_max_suppression(site: &mut Site) -> Result<Action> {
    let is_centred = site.flag("center_point_box")?;
    let corners = move |&[first, second, third, fourth]: &[f32; 4]| {
        if is_centred {
            // A box with a negative size is empty, and overlaps nothing.
            let [across, down] = [third, fourth].map(|size| size.max(0.0) / 2.0);
            [first - across, second - down, first + across, second + down]
        } else {
            [first.min(third), second.min(fourth), first.max(third), second.max(fourth)]
        }
    };
    let action = Action::host(move |args| {
        let [boxes, scores] = args.first()?;
        let (classes, count) = match *scores.shape() {
            [batch, classes, count] if boxes.shape() == [batch, count, 4] => (classes, count),
            _ => bail!(InvalidModel, "the boxes do not fit the scores"),
        };
        let option = |index| {
            Ok(args.optional(index)?.filter(|it| it.count() > 0).map(|it| it.item()).transpose()?.map(Scalar::to_f64))
        };
        let [most, overlap, least_score] = [option(2)?, option(3)?, option(4)?];
        let overlap = overlap.unwrap_or(0.0) as f32;
        ensure!((0.0..=1.0).contains(&overlap), InvalidModel, "the overlap threshold {overlap} is not from 0 to 1");
        let (boxes, scores, mut selected) = (boxes.to_vec::<f32>()?, scores.to_vec::<f32>()?, Vec::new());
        for (row, scores) in scores.chunks(count.max(1)).enumerate() {
            let (image, class) = (row / classes, row % classes);
            let mut ranked: Vec<_> =
                (0..count).filter(|&at| least_score.is_none_or(|least| f64::from(scores[at]) > least)).collect();
            ranked.sort_by(|&one, &other| scores[other].total_cmp(&scores[one]));
            let candidates: Vec<_> =
                ranked.iter().map(|at| corners(&boxes.as_chunks().0[image * count + at])).collect();
            let kept = suppress(&candidates, overlap, most.unwrap_or(0.0) as usize)?;
            selected.extend(kept.into_iter().flat_map(|rank| [image, class, ranked[rank]].map(|index| index as i64)));
        }
        Tensor::from_slice(&[selected.len() / 3, 3], &selected)
    });
    Ok(action.with_types(|_, _, count| Ok(vec![counted(DType::I64, &[], count, &sizes![3])?])))
}
