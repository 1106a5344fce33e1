//! Inputs whose values a lowering needs while it is traced: shapes, axes and counts.

use megenginelite_graph::program::Arguments;
use megenginelite_graph::{Builder, Element, Result, Size, Value, ensure, shape};

fn check_length(builder: &Builder, value: Value) -> Result<()> {
    ensure!(
        builder.ty(value).present_count() <= builder.limits().nodes,
        InvalidModel,
        "{} is too long for a list of sizes",
        builder.ty(value)
    );
    Ok(())
}

/// The elements of a short list, pinned. This is for axes and steps; [`open_list`] is for sizes and positions.
pub fn list<T: Element>(builder: &mut Builder, value: Value) -> Result<Vec<T>> {
    check_length(builder, value)?;
    builder.known_vec(value)
}

/// The elements of a short list of integers, which may be open.
pub fn open_list(builder: &mut Builder, value: Value) -> Result<Vec<Size>> {
    check_length(builder, value)?;
    builder.known_sizes(value)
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

/// [`attribute_or_input`], of integers that may be open.
pub fn open_attribute_or_input(
    builder: &mut Builder,
    attribute: &Option<Vec<i64>>,
    args: Arguments<Value>,
    index: usize,
) -> Result<Option<Vec<Size>>> {
    match attribute {
        Some(values) => Ok(Some(megenginelite_graph::size::list(values))),
        None => args.optional(index)?.map(|value| open_list(builder, value)).transpose(),
    }
}

pub fn non_negative(size: Size) -> Result<Size> {
    ensure!(size >= 0, InvalidModel, "a size cannot be {size}");
    Ok(size)
}

/// An attribute that counts something.
pub fn count(value: i64) -> Result<usize> {
    non_negative(value.into()).map(Size::pin_count)
}

pub fn size(builder: &mut Builder, value: Value) -> Result<Size> {
    non_negative(builder.known_size(value)?)
}

/// One size for each of some axes.
pub fn sizes(builder: &mut Builder, value: Value) -> Result<Vec<Size>> {
    builder.limits().check_rank(builder.ty(value).present_count())?;
    open_list(builder, value)?.into_iter().map(non_negative).collect()
}

pub fn pinned_size(builder: &mut Builder, value: Value) -> Result<usize> {
    size(builder, value).map(Size::pin_count)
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
