//! What host functions say of their results, through `Action::with_types`.

use megenginelite_graph::program::Arguments;
use megenginelite_graph::{Builder, DType, GraphType, Result, Size, Value};

pub(crate) type Types = Result<Vec<Option<GraphType>>>;

/// One result with the first input's shape, and with its dtype unless another is given.
pub(crate) fn like_input(dtype: Option<DType>) -> impl Fn(&mut Builder, Arguments<Value>, Option<usize>) -> Types {
    move |builder, args, _| {
        let like = builder.ty(args.get(0)?);
        Ok(vec![Some(like.with_dtype(dtype.unwrap_or(like.dtype())))])
    }
}

/// A type that no data changes.
pub(crate) fn certain(dtype: DType, shape: &[Size]) -> Result<Option<GraphType>> {
    GraphType::of(dtype, shape).map(Some)
}

/// A type that has a count from data, if one is assumed, as an axis between the sizes `before` and `after`.
pub(crate) fn counted(
    dtype: DType,
    before: &[Size],
    count: Option<usize>,
    after: &[Size],
) -> Result<Option<GraphType>> {
    count.map(|count| GraphType::of(dtype, [before, &[count.into()], after].concat())).transpose()
}
