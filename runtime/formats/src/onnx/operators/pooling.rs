//! Pooling, and its inverse.

use megenginelite_graph::op::{Combine, PoolMode, ReduceMode, Window};
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Size, Value, ensure, sizes};

use super::geometry::{Geometry, covered, spatial_sizes};
use super::reduction::{lp_norm, norm_over};
use super::{Operator, known, op};
use crate::lower::sample::positions;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("AveragePool", 1, average_pool),
    op("GlobalAveragePool", 1, |_| {
        Ok(Action::lower(|builder, args| global_pool(builder, args.get(0)?, ReduceMode::Mean)))
    }),
    op("GlobalLpPool", 1, global_lp_pool),
    op("GlobalMaxPool", 1, |_| Ok(Action::lower(|builder, args| global_pool(builder, args.get(0)?, ReduceMode::Max)))),
    op("LpPool", 1, lp_pool),
    op("MaxPool", 1, max_pool),
    op("MaxUnpool", 3, max_unpool),
];

pub struct Pooling {
    geometry: Geometry,
    round_up: bool,
}

impl Pooling {
    pub fn read(site: &mut Site) -> Result<Self> {
        let geometry = Geometry::read(site)?;
        ensure!(!geometry.kernel.is_empty(), InvalidModel, "the attribute kernel_shape is missing");
        Ok(Self { round_up: site.flag("ceil_mode")? && !geometry.keeps_size(), geometry })
    }

    /// The window and the output size for each spatial axis.
    fn place(&self, builder: &Builder, x: Value) -> Result<(Vec<Window<Size>>, Vec<Size>)> {
        let windows = self.geometry.windows(builder, x, &self.geometry.kernel)?;
        let output = |(window, size): (&Window<Size>, Size)| {
            // ONNX's shape inference rounds towards 0, so a lone window may overhang by less than a stride.
            if !self.round_up
                && let Ok(whole) = window.output(size)
            {
                return Ok(whole);
            }
            // A partial window counts, unless it starts past the data.
            let count = Window { pad_after: window.pad_after + window.stride - 1, ..*window }.output(size)?;
            Ok(count - usize::from((count - 1) * window.stride >= size + window.pad_before))
        };
        let outputs = windows.iter().zip(spatial_sizes(builder, x)).map(output).collect::<Result<_>>()?;
        Ok((windows, outputs))
    }

    pub fn apply(&self, builder: &mut Builder, x: Value, mode: PoolMode) -> Result<Value> {
        let (windows, outputs) = self.place(builder, x)?;
        if mode == PoolMode::AverageWithPadding && !self.round_up {
            // Nothing defines whether an overhang counts as padding.
            windows
                .iter()
                .zip(spatial_sizes(builder, x))
                .try_for_each(|(window, size)| window.output(size).map(drop))?;
        }
        builder.pool(x, &windows, &outputs, mode)
    }

    /// Where in the flattened `x` each window's first greatest element lies. That is in the first row that holds it, so
    /// the axes are searched one at a time, from the last.
    fn greatest_positions(&self, builder: &mut Builder, x: Value, column_major: bool) -> Result<Value> {
        let ((windows, outputs), sizes) = (self.place(builder, x)?, spatial_sizes(builder, x));
        let (rank, plane) = (builder.rank(x), sizes.iter().product::<Size>());
        let (mut values, mut within_plane) = (x, None);
        for index in (0..sizes.len()).rev() {
            let (axis, count) = (2 + index, outputs[index]);
            let taps = clamped_taps(builder, windows[index], sizes[index], count)?;
            let candidates = builder.gather(values, taps, axis)?;
            let [greatest, best] = [ReduceMode::Max, ReduceMode::ArgMax].map(|mode| {
                let reduced = builder.reduce(mode, candidates, &[axis])?;
                builder.squeeze(reduced, axis)
            });
            let window_numbers = positions(builder, DType::I64, count, axis, rank)?;
            let along = builder.gather_nd(taps, &[best?, window_numbers], 0)?;
            let faster_axes = if column_major { &sizes[..index] } else { &sizes[index + 1..] };
            let mut offsets = builder.map_size(Mode::Mul, along, faster_axes.iter().product::<Size>())?;
            if let Some(within_rows) = within_plane {
                let chosen = builder.gather_elements(within_rows, along, axis)?;
                offsets = builder.add(offsets, chosen)?;
            }
            (values, within_plane) = (greatest?, Some(offsets));
        }
        let planes = &builder.shape(x)[..2];
        let plane_numbers = positions(builder, DType::I64, planes[0] * planes[1], 0, rank - 1)?;
        let plane_numbers = builder.reshape_axes(plane_numbers, 0..1, planes)?;
        let plane_starts = builder.map_size(Mode::Mul, plane_numbers, plane)?;
        within_plane.map_or(Ok(plane_starts), |offsets| builder.add(plane_starts, offsets))
    }
}

/// A row for each tap, of its position in each of `count` windows. A tap in the padding repeats the nearest one on the
/// data, so it can never be the only greatest.
fn clamped_taps(builder: &mut Builder, window: Window<Size>, size: Size, count: Size) -> Result<Value> {
    let Window { size: taps, stride, dilation, pad_before, .. } = window;
    builder.table(DType::I64, &sizes![taps, count], [pad_before, size, count], move |at, [before, size, count]| {
        let (start, dilation) = (at as i64 % count * stride as i64 - before, dilation as i64);
        let (first, last) = ((dilation - 1 - start).div_euclid(dilation), (size - 1 - start).div_euclid(dilation));
        let tap = (at as i64 / count).max(first).min(last);
        (start + tap * dilation).max(0).into()
    })
}

pub fn average_mode(site: &mut Site) -> Result<PoolMode> {
    Ok(if site.flag("count_include_pad")? { PoolMode::AverageWithPadding } else { PoolMode::Average })
}

fn average_pool(site: &mut Site) -> Result<Action> {
    let (pooling, mode) = (Pooling::read(site)?, average_mode(site)?);
    Ok(Action::lower(move |builder, args| pooling.apply(builder, args.get(0)?, mode)))
}

fn max_pool(site: &mut Site) -> Result<Action> {
    let (pooling, column_major, wants_positions) =
        (Pooling::read(site)?, site.flag("storage_order")?, site.wants_output(1));
    Ok(Action::lower(move |builder, args| {
        let mut outputs = vec![pooling.apply(builder, args.get(0)?, PoolMode::Max)?];
        if wants_positions {
            outputs.push(pooling.greatest_positions(builder, args.get(0)?, column_major)?);
        }
        Ok(outputs)
    }))
}

fn lp_pool(site: &mut Site) -> Result<Action> {
    let (pooling, p) = (Pooling::read(site)?, site.count("p")?.unwrap_or(2));
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let (mut windows, outputs) = pooling.place(builder, x)?;
        // With every window wholly on data or padding, an average is a sum over one divisor.
        windows.iter_mut().for_each(|window| window.pad_after += window.stride - 1);
        let taps: f64 = windows.iter().map(|window| window.size as f64).product();
        let norms = norm_over(builder, x, p, &|builder, powers| {
            let means = builder.pool(powers, &windows, &outputs, PoolMode::AverageWithPadding)?;
            builder.map_scalar(Mode::Mul, means, taps)
        })?;
        builder.cast(norms, builder.dtype(x))
    }))
}

fn spatial_axes(builder: &Builder, x: Value) -> Vec<usize> {
    (2..builder.rank(x)).collect()
}

pub fn global_pool(builder: &mut Builder, x: Value, mode: ReduceMode) -> Result<Value> {
    builder.reduce(mode, x, &spatial_axes(builder, x))
}

fn global_lp_pool(site: &mut Site) -> Result<Action> {
    let p = site.count("p")?.unwrap_or(2);
    Ok(Action::lower(move |builder, args| {
        let x = args.get(0)?;
        let norms = lp_norm(builder, x, &spatial_axes(builder, x), p)?;
        builder.cast(norms, builder.dtype(x))
    }))
}

fn max_unpool(site: &mut Site) -> Result<Action> {
    let Pooling { geometry, .. } = Pooling::read(site)?;
    Ok(Action::lower(move |builder, args| {
        let [x, places] = args.first()?;
        let mut sizes = builder.shape(x);
        for (size, window) in sizes.iter_mut().skip(2).zip(geometry.windows(builder, x, &geometry.kernel)?) {
            *size = covered(window, *size).saturating_sub(window.pad_before + window.pad_after);
        }
        let sizes = args.optional(2)?.map_or(Ok(sizes), |given| known::sizes(builder, given))?;
        let zeros = builder.full(0, builder.dtype(x), &sizes)?;
        let zeros = builder.flatten(zeros, 0..sizes.len())?;
        let filled = builder.scatter_nd(zeros, &[places], x, Combine::Replace)?;
        builder.reshape(filled, &sizes)
    }))
}
