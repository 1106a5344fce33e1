//! Conversions between tensor formats.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Result, Value, ensure};

use super::conv::in_groups;
use crate::mge::dtype::{Kind, Quantized};
use crate::mge::layout::{into_blocks, pad_to_multiple, rearrange};
use crate::mge::node::Node;
use crate::mge::quantize::convert;
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[op("RelayoutFormatV1", 45, (1, 1), relayout).quantized()];

#[derive(Clone, Copy)]
enum Change {
    /// From a plain layout to one with blocks of this size.
    Block(&'static str, &'static str, usize),
    /// Reorders and merges axes.
    Merge(&'static str, &'static str),
    /// NCHW to blocks of this size, with each group of channels filled up to whole blocks.
    BlockGroups(usize),
    /// The reverse, keeping the parameters' number of channels.
    MergeGroups,
    /// Filters to NCHWc, with the output channels filled up too.
    BlockFilters,
    /// Dense filters to NHWCD4, whose input channels are filled up but not blocked.
    ImageFilters,
}

use Change::{Block, BlockGroups, Merge};

/// The modes in the schema's order. An image format differs from its plain twin only in memory.
const MODES: [Change; 32] = [
    Block("nhwc", "nhcwc", 4),
    Merge("nhcwc", "n h w c"),
    Block("nhwc", "nhcwc", 4),
    Block("nchw", "nhcwc", 4),
    Block("nchw", "nhcwc", 4),
    Merge("nhcwc", "n c h w"),
    Merge("nhcwc", "n c h w"),
    Change::ImageFilters,
    Change::ImageFilters,
    Block("goihw", "gohwio", 4),
    Block("goihw", "gohwio", 4),
    Block("goihw", "gohwg", 4),
    Block("goihw", "gohwg", 4),
    Block("oihw", "ohwioi", 4),
    Block("goihw", "gohwioi", 4),
    Merge("nchwb", "c h w n b"),
    Merge("chwnb", "n c h w b"),
    Block("oihw", "oihwio", 8),
    Block("goihw", "goihwg", 8),
    Block("goihw", "goihwio", 8),
    Block("nchw", "nchwc", 8),
    Merge("nchwc", "n c h w"),
    Block("nchw", "nchwc", 4),
    Block("oihw", "oihwi", 4),
    BlockGroups(4),
    Change::MergeGroups,
    Change::BlockFilters,
    BlockGroups(64),
    Change::MergeGroups,
    Merge("nchw", "n h w c"),
    Merge("nhwc", "n c h w"),
    Merge("nhcwc", "n h w c"),
];

impl Change {
    fn apply(self, builder: &mut Builder, x: Value, channels: usize, groups: usize) -> Result<Value> {
        match self {
            Block(from, to, block) => into_blocks(builder, x, from, to, block),
            Merge(from, to) => rearrange(builder, x, from, to),
            BlockGroups(block) => {
                let x = in_groups(builder, x, groups)?;
                let x = into_blocks(builder, x, "ngchw", "ngchwc", block)?;
                builder.flatten(x, 1..3)
            }
            Self::MergeGroups => {
                let x = rearrange(builder, x, "nchwc", "n c h w")?;
                let kept = if channels == 0 { builder.size(x, 1)? } else { channels.into() };
                let x = in_groups(builder, x, groups)?;
                ensure!(kept % groups == 0, InvalidModel, "{kept} channels do not make {groups} groups");
                let x = builder.narrow(x, 2, 0, kept / groups)?;
                builder.flatten(x, 1..3)
            }
            Self::BlockFilters => {
                let (from, to) = if builder.rank(x) == 5 { ("goihw", "goihwi") } else { ("oihw", "oihwi") };
                let x = pad_to_multiple(builder, x, from.len() - 4, 4)?;
                into_blocks(builder, x, from, to, 4)
            }
            Self::ImageFilters => {
                let x = pad_to_multiple(builder, x, 1, 4)?;
                into_blocks(builder, x, "oihw", "ohwio", 4)
            }
        }
    }
}

/// It may also change the dtype. Plain bytes then count from 128.
fn relayout(node: &mut Node) -> Result<Action> {
    let (change, channels, groups) = (node.choice("mode", &MODES, 0)?, node.size(0)?, node.size(1)?);
    let (source, result) = (node.inputs[0], node.output_dtype()?);
    node.outputs[0] = result.map_or(source, Kind::quantized);
    Ok(Action::lower(move |builder, inputs| {
        let mut x = inputs.get(0)?;
        if let Some(result) = result {
            let centred = builder.dtype(x) == DType::U8 && result.quantized().is_some();
            let bytes = Quantized { storage: DType::U8, scale: 1.0, zero_point: 128, bits: 8 };
            x = convert(builder, x, source.or(centred.then_some(bytes)), result)?;
        }
        change.apply(builder, x, channels, groups)
    }))
}
