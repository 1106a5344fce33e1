//! Operators that rearrange a whole tensor, or report its shape.

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Result, Size, ensure, error, shape, sizes};

use super::{MANY, Operator, known, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("Concat", MANY, concat),
    op("DepthToSpace", 1, depth_to_space),
    op("Expand", 2, expand),
    op("Flatten", 1, flatten),
    op("Reshape", 2, reshape),
    op("Shape", 1, shape_of),
    op("Size", 1, |_| {
        Ok(Action::lower(|builder, args| builder.size_scalar(builder.ty(args.get(0)?).count(), DType::I64)))
    }),
    op("SpaceToDepth", 1, space_to_depth),
    op("Squeeze", 2, squeeze),
    op("Tile", 2, tile),
    op("Transpose", 1, transpose),
    op("Unsqueeze", 2, unsqueeze),
];

fn concat(site: &mut Site) -> Result<Action> {
    let axis = site.required("axis", Site::int)?;
    Ok(Action::lower(move |builder, args| {
        let (mut parts, axis) = (args.all()?, builder.axis(args.get(0)?, axis)?);
        // PyTorch lets an empty part have any other sizes.
        if parts.iter().any(|&part| !builder.ty(part).is_empty()) {
            parts.retain(|&part| builder.ty(part).shape().get(axis) != Some(&Size::ZERO));
        }
        builder.concat(&parts, axis)
    }))
}

fn expand(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let [x, target] = args.first()?;
        let target = known::sizes(builder, target)?;
        builder.broadcast(x, &shape::broadcast(&builder.shape(x), &target)?)
    }))
}

fn flatten(site: &mut Site) -> Result<Action> {
    let axis = site.int_or("axis", 1)?;
    Ok(Action::lower(move |builder, args| {
        let (x, sizes) = (args.get(0)?, builder.shape(args.get(0)?));
        let (outer, inner) =
            sizes.split_at(if axis == sizes.len() as i64 { sizes.len() } else { builder.axis(x, axis)? });
        builder.reshape(x, &[outer.iter().product::<Size>(), inner.iter().product()])
    }))
}

fn reshape(site: &mut Site) -> Result<Action> {
    let zero_is_a_size = site.flag("allowzero")?;
    Ok(Action::lower(move |builder, args| {
        let [x, target] = args.first()?;
        builder.limits().check_rank(builder.ty(target).present_count())?;
        let target = known::open_list(builder, target)?;
        let unfit = || error!(InvalidModel, "cannot reshape {} to {target:?}", builder.ty(x));
        let open = target.iter().position(|&size| size == -1);
        let size = |(axis, &size): (usize, &Size)| match size {
            _ if !zero_is_a_size && size == 0 => builder.ty(x).shape().get(axis).copied(),
            _ if Some(axis) == open => Some(Size::ONE),
            _ => Some(size).filter(|&size| size >= 0),
        };
        let mut sizes = target.iter().enumerate().map(size).collect::<Option<Vec<_>>>().ok_or_else(unfit)?;
        if let Some(open) = open {
            // With empty axes on both sides, the others decide.
            let has_empty = sizes.contains(&Size::ZERO);
            let volume = |sizes: &[Size]| -> Size { sizes.iter().filter(|&&size| size > 0 || !has_empty).product() };
            let (all, given) = (volume(builder.ty(x).shape()), volume(&sizes));
            sizes[open] = (all % given == 0).then(|| all / given).ok_or_else(unfit)?;
        }
        builder.reshape(x, &sizes)
    }))
}

fn shape_of(site: &mut Site) -> Result<Action> {
    let bounds = [site.int_or("start", 0)?, site.int_or("end", i64::MAX)?];
    Ok(Action::lower(move |builder, args| {
        let sizes = builder.shape(args.get(0)?);
        let rank = sizes.len() as i64;
        let [start, end] = bounds.map(|bound| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize);
        builder.size_vector(&sizes[start..end.max(start)], DType::I64)
    }))
}

fn squeeze(site: &mut Site) -> Result<Action> {
    let attribute = site.ints("axes")?;
    Ok(Action::lower(move |builder, args| {
        let (x, sizes) = (args.get(0)?, builder.shape(args.get(0)?));
        let given = known::attribute_or_input(builder, &attribute, args, 1)?.filter(|axes| !axes.is_empty());
        let mut axes = known::axes(given.as_deref(), sizes.len())?;
        axes.retain(|&axis| given.is_some() || sizes[axis] == 1);
        axes.sort_unstable();
        axes.into_iter().rev().try_fold(x, |x, axis| builder.squeeze(x, axis))
    }))
}

fn unsqueeze(site: &mut Site) -> Result<Action> {
    let attribute = site.ints("axes")?;
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let given = known::attribute_or_input(builder, &attribute, args, 1)?
            .ok_or_else(|| error!(InvalidModel, "no axes are given"))?;
        builder.limits().check_rank(builder.rank(x) + given.len())?;
        let mut axes = known::axes(Some(&given), builder.rank(x) + given.len())?;
        axes.sort_unstable();
        axes.into_iter().try_fold(x, |x, axis| builder.unsqueeze(x, axis))
    }))
}

fn tile(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        let [x, repeats] = args.first()?;
        let repeats = known::sizes(builder, repeats)?;
        ensure!(repeats.len() == builder.rank(x), InvalidModel, "{repeats:?} is not one count for each axis");
        repeats.into_iter().enumerate().try_fold(x, |x, (axis, times)| builder.tile(x, axis, times))
    }))
}

fn transpose(site: &mut Site) -> Result<Action> {
    let order = site.ints("perm")?;
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let mut axes = known::axes(order.as_deref(), builder.rank(x))?;
        if order.is_none() {
            axes.reverse();
        }
        builder.transpose(x, &axes)
    }))
}

/// The block size, and the order that takes the axes of depth to `[n, c, row, row in block, column, column in block]`.
fn blocks(site: &mut Site) -> Result<(usize, [usize; 6])> {
    let orders = [("DCR", [0, 3, 4, 1, 5, 2]), ("CRD", [0, 1, 4, 2, 5, 3])];
    Ok((site.required("blocksize", Site::count)?, site.choice("mode", &orders)?))
}

fn depth_to_space(site: &mut Site) -> Result<Action> {
    let (block, order) = blocks(site)?;
    Ok(Action::lower(move |builder, args| {
        let [batch, depth, height, width] = builder.dims(args.get(0)?)?;
        let spatial = sizes![batch, depth / block / block, height, block, width, block];
        let split = builder.reshape(args.get(0)?, &shape::permute(&spatial, &shape::invert(&order)))?;
        let moved = builder.transpose(split, &order)?;
        builder.reshape(moved, &[batch, spatial[1], height * block, width * block])
    }))
}

fn space_to_depth(site: &mut Site) -> Result<Action> {
    let (block, order) = blocks(site)?;
    Ok(Action::lower(move |builder, args| {
        let [batch, depth, height, width] = builder.dims(args.get(0)?)?;
        let split =
            builder.reshape(args.get(0)?, &sizes![batch, depth, height / block, block, width / block, block])?;
        let moved = builder.transpose(split, &shape::invert(&order))?;
        builder.flatten(moved, 1..4)
    }))
}
