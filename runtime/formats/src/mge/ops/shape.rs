//! Operators that move elements without changing them.

use megenginelite_graph::builder::Padding;
use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Result, Size, Tensor, ensure, shape};

use super::common::{at_least_vector, known_dims, known_shape, to_size};
use crate::lower::types::like_input;
use crate::mge::node::Node;
use crate::mge::spec::{ANY, NO_PARAM, Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("Identity", NO_PARAM, (1, 1), identity).quantized(),
    op("Copy", NO_PARAM, (1, 1), identity).quantized(),
    op("MarkDynamicVar", NO_PARAM, (1, 1), identity).quantized(),
    op("MarkNoBroadcastElemwise", NO_PARAM, (1, 1), identity).quantized(),
    op("PersistentOutputStorage", NO_PARAM, (1, 1), identity).quantized(),
    op("Sleep", NO_PARAM, (1, 1), identity).quantized(),
    op("VirtualDep", NO_PARAM, (1, ANY), identity).quantized(),
    op("AssertEqual", 56, (3, 3), assert_equal).quantized().on_host(),
    op("GetVarShapeV1", 54, (1, ANY), get_shape).quantized(),
    op("ReshapeV1", 54, (2, 2), reshape).quantized(),
    op("Broadcast", NO_PARAM, (2, 2), broadcast).quantized(),
    op("Dimshuffle", 64, (1, 1), dimshuffle).quantized(),
    op("AxisAddRemove", 65, (1, 1), add_and_remove_axes).quantized(),
    op("Concat", 2, (1, ANY), concat).quantized(),
    op("Split", 2, (2, ANY), split).quantized(),
    op("Padding", 82, (1, 1), padding).quantized(),
];

/// MegEngine's greatest rank. As an axis it means none.
pub(super) const NO_AXIS: i64 = 7;

fn optional_axis(node: &mut Node) -> Result<Option<i64>> {
    Ok(Some(node.integer(NO_AXIS as i32)?).filter(|&axis| axis != NO_AXIS))
}

fn identity(_: &mut Node) -> Result<Action> {
    Ok(Action::lower(|_, inputs| inputs.get(0)))
}

/// The inputs are the expected value, the computed one, and their difference as the graph measured it.
fn assert_equal(node: &mut Node) -> Result<Action> {
    let allowed = node.float(1e-4)?;
    let action = Action::host(move |inputs| {
        let [expected, _, difference]: [Tensor; 3] = inputs.first()?;
        let difference = difference.item()?.to_f64();
        let holds = (0.0..=allowed).contains(&difference);
        ensure!(holds, InvalidArgument, "the model's own check failed: the error {difference} is above {allowed}");
        Ok(expected)
    });
    Ok(action.with_types(like_input(None)))
}

/// Several inputs give the shape that they broadcast to.
fn get_shape(node: &mut Node) -> Result<Action> {
    let axis = optional_axis(node)?;
    node.outputs[0] = None;
    Ok(Action::lower(move |builder, inputs| {
        let mut sizes =
            inputs.all()?.iter().try_fold(Vec::new(), |all, &x| shape::broadcast(&all, &builder.shape(x)))?;
        if let Some(axis) = axis {
            sizes = vec![sizes[shape::axis(axis, sizes.len())?]];
        }
        ensure!(sizes.iter().all(|&size| size <= i32::MAX), Limit, "the shape {sizes:?} does not fit i32");
        builder.size_vector(&sizes, DType::I32)
    }))
}

fn reshape(node: &mut Node) -> Result<Action> {
    let inferred = optional_axis(node)?;
    Ok(Action::lower(move |builder, inputs| {
        let [x, target] = inputs.first()?;
        let mut dims = known_dims(builder, target)?;
        let inferred = inferred.map(|axis| shape::axis(axis, dims.len())).transpose()?;
        inferred.into_iter().for_each(|axis| dims[axis] = Size::ONE);
        let mut sizes = dims.iter().copied().map(to_size).collect::<Result<Vec<_>>>()?;
        if let Some(axis) = inferred {
            let (count, rest) = (builder.ty(x).count(), sizes.iter().product::<Size>());
            sizes[axis] = count / rest;
            dims[axis] = -Size::ONE;
            ensure!(sizes[axis] * rest == count, InvalidModel, "cannot reshape {} to {dims:?}", builder.ty(x));
        }
        let reshaped = builder.reshape(x, &sizes)?;
        at_least_vector(builder, reshaped)
    }))
}

fn broadcast(_: &mut Node) -> Result<Action> {
    Ok(Action::lower(|builder, inputs| {
        let target = known_shape(builder, inputs.get(1)?)?;
        builder.broadcast(inputs.get(0)?, &target)
    }))
}

/// A negative entry of the pattern is a new axis. Axes that it leaves out must have size 1.
fn dimshuffle(node: &mut Node) -> Result<Action> {
    let pattern: Vec<_> = node.list::<i32>()?.into_iter().map(|axis| usize::try_from(axis).ok()).collect();
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        let sizes = pattern.iter().map(|axis| axis.map_or(Ok(Size::ONE), |axis| builder.size(x, axis)));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        let dropped = (0..builder.rank(x)).filter(|&axis| !pattern.contains(&Some(axis)));
        let order: Vec<_> = pattern.iter().flatten().copied().chain(dropped).collect();
        let shuffled = builder.transpose(x, &order)?;
        builder.reshape(shuffled, &sizes)
    }))
}

fn add_and_remove_axes(node: &mut Node) -> Result<Action> {
    let steps = node.list::<[u8; 8]>()?;
    Ok(Action::lower(move |builder, inputs| {
        let mut x = inputs.get(0)?;
        for &[removes, _, _, _, a, b, c, d] in &steps {
            let axis = i32::from_le_bytes([a, b, c, d]).into();
            x = match removes {
                0 => builder.unsqueeze(x, shape::axis(axis, builder.rank(x) + 1)?)?,
                _ => builder.squeeze(x, builder.axis(x, axis)?)?,
            };
            x = at_least_vector(builder, x)?;
        }
        Ok(x)
    }))
}

fn concat(node: &mut Node) -> Result<Action> {
    let axis = node.integer(0)?;
    ensure!(node.inputs.iter().all(|&kind| kind == node.inputs[0]), InvalidModel, "its inputs differ in dtype");
    Ok(Action::lower(move |builder, inputs| builder.concat(&inputs.all()?, builder.axis(inputs.get(0)?, axis)?)))
}

/// After the data comes one input for each part, holding its size.
fn split(node: &mut Node) -> Result<Action> {
    let axis = node.integer(0)?;
    node.outputs = vec![node.inputs[0]; node.inputs.len() - 1];
    Ok(Action::lower(move |builder, inputs| {
        let (x, all) = (inputs.get(0)?, inputs.all()?);
        let sizes = all[1..].iter().map(|&size| to_size(builder.known_size(size)?)).collect::<Result<Vec<_>>>()?;
        builder.split(x, builder.axis(x, axis)?, &sizes)
    }))
}

fn padding(node: &mut Node) -> Result<Action> {
    let (before, after) = (node.sizes::<7>(0)?, node.sizes::<7>(0)?);
    let (fill, mode) =
        (node.float(0.0)?, node.choice("mode", &[Some(Padding::Edge), Some(Padding::Reflect), None], 2)?);
    Ok(Action::lower(move |builder, inputs| {
        let mut x = inputs.get(0)?;
        let mode = mode.unwrap_or(Padding::Constant(builder.scalar(fill, builder.dtype(x))?));
        for (axis, (before, after)) in before.into_iter().zip(after).take(builder.rank(x)).enumerate() {
            x = builder.pad(x, axis, before, after, mode)?;
        }
        Ok(x)
    }))
}
