//! What several families of operators need.

use megenginelite_graph::{Builder, Result, Size, Value, ensure, error};

/// The numbers in a value that stands for a shape.
pub(super) fn known_dims(builder: &mut Builder, shape: Value) -> Result<Vec<Size>> {
    ensure!(builder.rank(shape) == 1, InvalidModel, "a shape must have one axis, and this is {}", builder.ty(shape));
    builder.limits().check_rank(builder.ty(shape).present_count())?;
    builder.known_sizes(shape)
}

pub(super) fn to_size(size: Size) -> Result<Size> {
    ensure!(size >= 0 && size < 1_i64 << 31, InvalidModel, "{size} is not a size");
    Ok(size)
}

/// [`to_size`], in a host function.
pub(super) fn to_count(size: i64) -> Result<usize> {
    to_size(size.into()).map(Size::pin_count)
}

pub(super) fn known_shape(builder: &mut Builder, shape: Value) -> Result<Vec<Size>> {
    known_dims(builder, shape)?.into_iter().map(to_size).collect()
}

/// A shape of `N` axes, where one number stands for all.
pub(super) fn known_sizes<const N: usize>(builder: &mut Builder, shape: Value) -> Result<[Size; N]> {
    match known_shape(builder, shape)?[..] {
        [size] => Ok([size; N]),
        ref sizes => sizes.try_into().map_err(|_| error!(InvalidModel, "expected {N} sizes, found {sizes:?}")),
    }
}

/// MegEngine has no rank 0: a single number has shape `[1]`.
pub(super) fn at_least_vector(builder: &mut Builder, x: Value) -> Result<Value> {
    builder.with_rank(x, 1)
}

/// `count` elements from `*offset` on of a flat buffer of weights, as `shape`. Advances the offset.
pub(super) fn take_weights(builder: &mut Builder, flat: Value, offset: &mut usize, shape: &[usize]) -> Result<Value> {
    let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
    let part = builder.narrow(flat, 0, *offset, count)?;
    *offset += count;
    builder.reshape(part, shape)
}
