//! Inputs whose values a lowering needs while it is traced: shapes, axes and counts.

use megenginelite_graph::program::Arguments;
use megenginelite_graph::{Builder, Element, Result, Value, ensure, error, shape};

/// The elements of a short list.
pub fn list<T: Element>(builder: &mut Builder, value: Value) -> Result<Vec<T>> {
    ensure!(
        builder.ty(value).count() <= builder.limits().nodes,
        InvalidModel,
        "{} is too long for a list of sizes",
        builder.ty(value)
    );
    builder.known_vec(value)
}

/// [`list`] of an optional input.
pub fn optional<T: Element>(builder: &mut Builder, args: Arguments<Value>, index: usize) -> Result<Option<Vec<T>>> {
    args.optional(index)?.map(|value| list(builder, value)).transpose()
}

/// A list that older opsets give as an attribute, and newer ones as an input.
pub fn attribute_or_input<T: Element>(
    builder: &mut Builder,
    attribute: &Option<Vec<T>>,
    args: Arguments<Value>,
    index: usize,
) -> Result<Option<Vec<T>>> {
    if attribute.is_some() { Ok(attribute.clone()) } else { optional(builder, args, index) }
}

pub fn non_negative(value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| error!(InvalidModel, "a size cannot be {value}"))
}

pub fn size(builder: &mut Builder, value: Value) -> Result<usize> {
    non_negative(builder.known_item(value)?)
}

/// One size for each of some axes.
pub fn sizes(builder: &mut Builder, value: Value) -> Result<Vec<usize>> {
    builder.limits().check_rank(builder.ty(value).count())?;
    list(builder, value)?.into_iter().map(non_negative).collect()
}

/// Different axes of a tensor of `rank`, counted from the front; all of them if none are given.
pub fn axes(given: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    let Some(given) = given else { return Ok((0..rank).collect()) };
    let mut axes = Vec::new();
    for &axis in given {
        let axis = shape::axis(axis, rank)?;
        ensure!(!axes.contains(&axis), InvalidModel, "axis {axis} is given twice");
        axes.push(axis);
    }
    Ok(axes)
}
