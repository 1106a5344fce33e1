//! Sequences and optionals, inside a model. An optional is its content, or an absent item.

use megenginelite_graph::program::{Action, Item, ListOp};
use megenginelite_graph::{DType, Result, Size, Value, ensure, error, shape};

use super::slicing::chunk_sizes;
use super::{MANY, Operator, known, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("ConcatFromSequence", 1, concat),
    op("Optional", 1, |site| content(site, false)),
    op("OptionalGetElement", 1, |site| content(site, true)),
    op("OptionalHasElement", 1, has_element),
    op("SequenceAt", 2, |_| Ok(Action::List(ListOp::Read))),
    op("SequenceConstruct", MANY, |_| Ok(Action::lower(|_, args| Ok(Item::List(args.all()?))))),
    op("SequenceEmpty", 0, empty),
    op("SequenceErase", 2, |_| Ok(Action::List(ListOp::Erase))),
    op("SequenceInsert", 3, |_| Ok(Action::List(ListOp::Insert))),
    op("SequenceLength", 1, |_| Ok(Action::List(ListOp::Length))),
    op("SplitToSequence", 2, split),
];

fn content(site: &mut Site, is_required: bool) -> Result<Action> {
    site.without_effect(&["type"]);
    Ok(Action::lower(move |_, args| {
        let item = args.0.first().cloned().unwrap_or_default();
        ensure!(!is_required || item != Item::Absent, InvalidModel, "the optional is empty");
        Ok(item)
    }))
}

fn has_element(_: &mut Site) -> Result<Action> {
    Ok(Action::lower(|builder, args| {
        builder.scalar(u8::from(args.0.first().is_some_and(|item| *item != Item::Absent)), DType::Bool)
    }))
}

fn empty(site: &mut Site) -> Result<Action> {
    site.dtype("dtype")?;
    Ok(Action::lower(|_, _| Ok(Item::<Value>::List(Vec::new()))))
}

fn concat(site: &mut Site) -> Result<Action> {
    let (axis, stacks) = (site.required("axis", Site::int)?, site.flag("new_axis")?);
    Ok(Action::lower(move |builder, args| {
        let parts = args.list(0)?;
        let first = *parts.first().ok_or_else(|| error!(InvalidModel, "the sequence is empty"))?;
        let axis = shape::axis(axis, builder.rank(first) + usize::from(stacks))?;
        if stacks { builder.stack(parts, axis) } else { builder.concat(parts, axis) }
    }))
}

fn split(site: &mut Site) -> Result<Action> {
    let (axis, keep) = (site.int_or("axis", 0)?, site.int_or("keepdims", 1)? != 0 || site.has_input(1));
    Ok(Action::lower(move |builder, args| {
        let (x, axis) = (args.get(0)?, builder.axis(args.get(0)?, axis)?);
        let sizes = match args.optional(1)? {
            Some(sizes) if builder.rank(sizes) > 0 => {
                known::open_list(builder, sizes)?.into_iter().map(known::non_negative).collect::<Result<_>>()?
            }
            chunk => {
                let (size, chunk) =
                    (builder.size(x, axis)?, chunk.map_or(Ok(Size::ONE), |chunk| known::size(builder, chunk))?);
                ensure!(chunk > 0, InvalidModel, "the parts cannot have size 0");
                let count = size.div_ceil(chunk).pin_count();
                builder.limits().check_nodes(count)?;
                chunk_sizes(size, chunk, count)
            }
        };
        let parts = builder
            .split(x, axis, &sizes)?
            .into_iter()
            .map(|part| if keep { Ok(part) } else { builder.squeeze(part, axis) });
        Ok(Item::List(parts.collect::<Result<_>>()?))
    }))
}
