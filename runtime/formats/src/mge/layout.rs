//! MegEngine's tensor formats.
//!
//! A layout is written with one letter for each axis. A letter that comes twice is split into blocks, so NCHW4 is
//! `nchwc`.

use megenginelite_graph::builder::Padding;
use megenginelite_graph::{Builder, Result, Size, Value, ensure};

use super::node::Node;

/// Reorders `x`, whose axes are named by `from`, into the axes `to`. Each word of `to` is one axis that merges all
/// that its letters name; letters that `from` lacks count as size 1.
pub(super) fn rearrange(builder: &mut Builder, x: Value, from: &str, to: &str) -> Result<Value> {
    let sizes = builder.shape(x);
    ensure!(sizes.len() == from.len(), InvalidModel, "expected the layout {from}, found {}", builder.ty(x));
    let axes = |word: &str| -> Vec<_> {
        word.chars().flat_map(|letter| from.match_indices(letter).map(|(axis, _)| axis)).collect()
    };
    let x = builder.transpose(x, &axes(to))?;
    let merged = to.split(' ').map(|word| axes(word).into_iter().map(|axis| sizes[axis]).product::<Size>());
    builder.reshape(x, &merged.collect::<Vec<_>>())
}

/// Reorders `x`, whose axes are named by `from`, into `to`, splitting into blocks each letter that `to` has twice.
/// Zeros fill a last block that is not whole.
pub(super) fn into_blocks(builder: &mut Builder, mut x: Value, from: &str, to: &str, block: usize) -> Result<Value> {
    ensure!(builder.rank(x) == from.len(), InvalidModel, "expected the layout {from}, found {}", builder.ty(x));
    let mut order = vec![0; to.len()];
    let mut axis = 0;
    for letter in from.chars() {
        let places: Vec<_> = to.match_indices(letter).map(|(place, _)| place).collect();
        match places.len() {
            0 => x = builder.squeeze(x, axis)?,
            1 => {}
            _ => {
                x = pad_to_multiple(builder, x, axis, block)?;
                x = builder.reshape_axes(x, axis..axis + 1, &[builder.size(x, axis)? / block, block.into()])?;
            }
        }
        for place in places {
            order[place] = axis;
            axis += 1;
        }
    }
    builder.transpose(x, &order)
}

pub(super) fn pad_to_multiple(builder: &mut Builder, x: Value, axis: usize, block: usize) -> Result<Value> {
    let (size, zero) = (builder.size(x, axis)?, builder.scalar(0, builder.dtype(x))?);
    builder.pad(x, axis, 0, size.next_multiple_of(block) - size, Padding::Constant(zero))
}

/// How a batch of pictures is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub axes: &'static str,
    pub block: usize,
}

pub(super) const NCHW: Layout = Layout { axes: "nchw", block: 1 };
pub(super) const NHWC: Layout = Layout { axes: "nhwc", block: 1 };
pub(super) const NHWCD4: Layout = Layout { axes: "nhcwc", block: 4 };
pub(super) const CHWN4: Layout = Layout { axes: "chwnc", block: 4 };

pub(super) const fn blocked(block: usize) -> Layout {
    Layout { axes: "nchwc", block }
}

impl Layout {
    /// From this layout to NCHW.
    pub fn unpack(self, builder: &mut Builder, x: Value) -> Result<Value> {
        rearrange(builder, x, self.axes, "n c h w")
    }

    /// From NCHW to this layout.
    pub fn pack(self, builder: &mut Builder, x: Value) -> Result<Value> {
        into_blocks(builder, x, "nchw", self.axes, self.block)
    }
}

/// How a convolution's filters are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Filters {
    /// As one group is laid out, with `o` and `i` for the output and input channels.
    Plain(&'static str),
    /// Blocks of both kinds of channel, as given for a dense filter; depthwise and first layers have their own forms.
    Tiled(&'static str),
    /// The forms of NHWCD4.
    Image,
}

/// An operator's `format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Format {
    pub data: Layout,
    pub result: Layout,
    filters: Filters,
}

const fn same(layout: Layout, filters: Filters) -> Format {
    Format { data: layout, result: layout, filters }
}

const PLAIN: Filters = Filters::Plain("oihw");
const LAST: Filters = Filters::Plain("ohwi");
const BLOCKED: Filters = Filters::Plain("oihwi");

const FORMATS: [Format; 18] = [
    same(NCHW, PLAIN),
    same(NHWC, LAST),
    same(NHWCD4, Filters::Image),
    same(blocked(4), BLOCKED),
    same(blocked(8), BLOCKED),
    same(blocked(32), BLOCKED),
    same(blocked(8), Filters::Tiled("oihwio")),
    same(blocked(4), Filters::Tiled("oihwio")),
    same(blocked(4), Filters::Tiled("oihwoi")),
    Format { data: blocked(4), result: blocked(32), filters: BLOCKED },
    Format { data: blocked(32), result: blocked(4), filters: BLOCKED },
    Format { data: blocked(4), result: NCHW, filters: BLOCKED },
    Format { data: NHWC, result: NCHW, filters: LAST },
    Format { data: NHWC, result: blocked(4), filters: LAST },
    Format { data: NCHW, result: blocked(4), filters: PLAIN },
    same(CHWN4, Filters::Plain("ihwoi")),
    same(blocked(64), BLOCKED),
    Format { data: blocked(4), result: NHWC, filters: BLOCKED },
];

impl Format {
    /// The number of NCHW in the schema.
    pub const NCHW: u32 = 0;
    pub const NHWC: u32 = 1;

    pub fn read(node: &mut Node, default: u32) -> Result<Self> {
        node.choice("format", &FORMATS, default)
    }

    /// Reads a format that must be NCHW.
    pub fn expect_nchw(node: &mut Node) -> Result<()> {
        node.choice("format", &[()], Self::NCHW)
    }

    /// A convolution's data as NCHW. The first layer of a network in a tiled format takes it so already.
    pub fn unpack_data(self, builder: &mut Builder, x: Value) -> Result<Value> {
        match self.filters {
            Filters::Tiled(_) if builder.rank(x) == 4 => Ok(x),
            _ => self.data.unpack(builder, x),
        }
    }

    /// The layout of filters of this rank.
    pub fn filter_axes(self, rank: usize, grouped: bool) -> String {
        let group = match (self.filters, rank, grouped) {
            (Filters::Tiled(_), 6, true) => return "goihwg".into(),
            (Filters::Image, 5, true) => return "gohwg".into(),
            (Filters::Tiled(_) | Filters::Image, 5, false) | (Filters::Image, 6, true) => "ohwio",
            (Filters::Image, ..) => "ohwioi",
            (Filters::Plain(axes) | Filters::Tiled(axes), ..) => axes,
        };
        format!("{}{group}", if grouped { "g" } else { "" })
    }
}
