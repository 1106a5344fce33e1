//! Convolutions whose filters or taps change from place to place, and sliding windows.

use megenginelite_graph::op::{PoolMode, Window};
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Size, Value, ensure};

use super::conv::{Filters, Geometry, in_groups};
use crate::lower::formula::formula;
use crate::lower::patches::{deformable_conv, fold, unfold};
use crate::mge::layout::{Format, NHWCD4, into_blocks, rearrange};
use crate::mge::node::{Node, window};
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("LocalV2", 3, (2, 2), local),
    op("GroupLocalV2", 3, (2, 2), local),
    op("LocalShareForwardV1", 47, (2, 2), local_share),
    op("DeformableConvForwardV1", 3, (4, 4), deformable),
    op("RegionRestrictedConvolution", 3, (4, 4), region_restricted),
    op("MaskConvolutionV2", 3, (3, 3), masked),
    op("MaskPropagate", 4, (1, 1), propagate_mask),
    op("Images2Neibs", 8, (1, 1), sliding_window).quantized(),
    op("SlidingWindowTranspose", 81, (1, 1), sliding_window_transpose),
];

/// The geometry of an operator that has only the NCHW format.
fn plain_geometry(node: &mut Node) -> Result<Geometry<2>> {
    let geometry = Geometry::read(node)?;
    Format::expect_nchw(node)?;
    Ok(geometry)
}

fn plain_filters(builder: &mut Builder, weights: Value, geometry: Geometry<2>) -> Result<Filters<2>> {
    geometry.filters(builder, weights, if geometry.grouped { "goihw" } else { "oihw" })
}

/// The result is a grid of cells, each with its own filters: `[groups, rows, columns, in, kh, kw, out]`, where the
/// axis of groups is optional.
fn locally_connected(geometry: Geometry<2>) -> Action {
    Action::lower(move |builder, inputs| {
        let weights = builder.with_rank(inputs.get(1)?, 7)?;
        let [groups, rows, columns, _, kh, kw, outputs] = builder.dims(weights)?;
        let weights = geometry.unflip(builder, weights, 4)?;
        let patches = unfold(builder, inputs.get(0)?, &geometry.windows_of(&[kh, kw].map(Size::pin_count)))?;
        let [n, _, height, width, ..] = builder.dims::<6>(patches)?;
        let fits = height.is_multiple_of(rows) && width.is_multiple_of(columns);
        ensure!(fits, InvalidModel, "a result of {height}x{width} is not {rows}x{columns} equal cells");
        let cell = [height / rows, width / columns];
        let patches = builder.reshape_axes(patches, 2..4, &[rows, cell[0], columns, cell[1]])?;
        let patches = in_groups(builder, patches, groups)?;
        let patches = rearrange(builder, patches, "ngirycxhw", "grc nyx ihw")?;
        let weights = rearrange(builder, weights, "grcihwo", "grc ihw o")?;
        let sums = builder.matmul(patches, weights)?;
        let sums = builder.reshape(sums, &[groups, rows, columns, n, cell[0], cell[1], outputs])?;
        rearrange(builder, sums, "grcnyxo", "n go ry cx")
    })
}

fn local(node: &mut Node) -> Result<Action> {
    plain_geometry(node).map(locally_connected)
}

fn local_share(node: &mut Node) -> Result<Action> {
    let geometry = Geometry { flipped: node.is_second("mode")?, windows: node.windows()?, grouped: false };
    // The filters' shape gives the grid and the groups.
    node.skip(3);
    Format::expect_nchw(node)?;
    Ok(locally_connected(geometry))
}

fn deformable(node: &mut Node) -> Result<Action> {
    // MegEngine's kernels never flip these filters.
    let geometry = Geometry { flipped: false, ..plain_geometry(node)? };
    Ok(Action::lower(move |builder, inputs| {
        let [x, weights, offsets, mask] = inputs.first()?;
        let Filters { weights, windows, groups } = plain_filters(builder, weights, geometry)?;
        deformable_conv(builder, [x, weights, offsets], Some(mask), windows.map(Window::sized), groups)
    }))
}

/// A tap counts only where its pixel has the same region number as the result's pixel.
fn region_restricted(node: &mut Node) -> Result<Action> {
    let geometry = plain_geometry(node)?;
    Ok(Action::lower(move |builder, inputs| {
        let [x, weights, regions, result_regions] = inputs.first()?;
        let Filters { weights, windows, groups } = plain_filters(builder, weights, geometry)?;
        let (patches, regions) = (unfold(builder, x, &windows)?, builder.unsqueeze(regions, 1)?);
        let regions = unfold(builder, regions, &windows)?;
        let own = rearrange(builder, result_regions, "nyx", "n c y x h w")?;
        let patches =
            formula(builder, [patches, regions, own], |[patches, regions, own]| regions.eq(own).select(patches, 0.0))?;
        let (patches, weights) =
            (rearrange(builder, patches, "ncyxhw", "n chw y x")?, rearrange(builder, weights, "oihw", "o ihw y x")?);
        builder.conv(patches, weights, &[Window::dense(1); 2], groups)
    }))
}

/// The result is 0 wherever the mask `[height, width]` is.
fn masked(node: &mut Node) -> Result<Action> {
    let (geometry, format) = (Geometry::read(node)?, Format::read(node, Format::NCHW)?);
    Ok(Action::lower(move |builder, inputs| {
        let [x, weights, mask] = inputs.first()?;
        let Filters { weights, windows, groups } = geometry.filters_in(builder, weights, format)?;
        let x = format.unpack_data(builder, x)?;
        let y = builder.conv(x, weights, &windows, groups)?;
        let y = formula(builder, [y, mask], |[y, mask]| mask.eq(0.0).select(0.0, y))?;
        format.result.pack(builder, y)
    }))
}

/// 1 for each window that holds anything but 0.
fn propagate_mask(node: &mut Node) -> Result<Action> {
    let (pad, stride, size, dilation) =
        (node.sizes::<2>(0)?, node.sizes::<2>(1)?, node.sizes::<2>(1)?, node.sizes::<2>(1)?);
    let windows = [0, 1].map(|axis| window(size[axis], pad[axis], stride[axis], dilation[axis]).sized());
    Ok(Action::lower(move |builder, inputs| {
        let mask = inputs.get(0)?;
        let [height, width] = builder.dims(mask)?;
        let output = [windows[0].output(height)?, windows[1].output(width)?];
        let set = formula(builder, [mask], |[mask]| mask.binary(Mode::Ne, 0.0).cast(DType::U8))?;
        let set = builder.with_rank(set, 4)?;
        let any = builder.pool(set, &windows, &output, PoolMode::Max)?;
        let any = builder.reshape(any, &output)?;
        builder.cast(any, builder.dtype(mask))
    }))
}

fn sliding_windows(node: &mut Node) -> Result<[Window; 2]> {
    let (windows, sizes) = (node.windows::<2>()?, node.sizes::<2>(3)?);
    Ok([0, 1].map(|axis| Window { size: sizes[axis], ..windows[axis] }))
}

/// Data of rank 5 is in the format NHWCD4.
fn sliding_window(node: &mut Node) -> Result<Action> {
    let windows = sliding_windows(node)?;
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        if builder.rank(x) != 5 {
            return unfold(builder, x, &windows);
        }
        let x = NHWCD4.unpack(builder, x)?;
        let patches = unfold(builder, x, &windows)?;
        into_blocks(builder, patches, "ncyxhw", "nycxhwc", NHWCD4.block)
    }))
}

fn sliding_window_transpose(node: &mut Node) -> Result<Action> {
    let (sizes, windows) = (node.sizes::<2>(0)?, sliding_windows(node)?);
    Ok(Action::lower(move |builder, inputs| {
        let patches = builder.transpose(inputs.get(0)?, &[0, 1, 4, 5, 2, 3])?;
        fold(builder, patches, &windows, &sizes.map(Size::from))
    }))
}
