//! Convolution and pooling.

use megenginelite_graph::builder::Transposed;
use megenginelite_graph::op::{Combine, PoolMode, ReduceMode, Window};
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Scalar, Value, bail, ensure, shape};

use super::matrix::add_bias;
use super::quantization::Quantized;
use super::reduction::{lp_norm, norm_over};
use super::{Operator, known, op};
use crate::lower::patches::{deformable_conv, fold};
use crate::lower::sample::positions;
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("AveragePool", 1, average_pool),
    op("Col2Im", 3, columns_to_image),
    op("Conv", 3, conv),
    op("ConvTranspose", 3, conv_transpose),
    op("DeformConv", 5, deform_conv),
    op("GlobalAveragePool", 1, |_| {
        Ok(Action::lower(|builder, args| global_pool(builder, args.get(0)?, ReduceMode::Mean)))
    }),
    op("GlobalLpPool", 1, global_lp_pool),
    op("GlobalMaxPool", 1, |_| Ok(Action::lower(|builder, args| global_pool(builder, args.get(0)?, ReduceMode::Max)))),
    op("LpPool", 1, lp_pool),
    op("MaxPool", 1, max_pool),
    op("MaxUnpool", 3, max_unpool),
];

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Off,
    Valid,
    /// An odd element of padding goes at the end.
    SameUpper,
    SameLower,
}

/// The attributes that place a kernel. A list that is empty has its default on every axis.
struct Geometry {
    kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    pads: Vec<usize>,
    auto_pad: AutoPad,
}

impl Geometry {
    fn read(site: &mut Site) -> Result<Self> {
        use AutoPad::{Off, SameLower, SameUpper, Valid};
        let modes = [("NOTSET", Off), ("VALID", Valid), ("SAME_UPPER", SameUpper), ("SAME_LOWER", SameLower)];
        let (auto_pad, pads) = (site.choice("auto_pad", &modes)?, site.counts("pads", 0)?);
        let (kernel, strides, dilations) =
            (site.counts("kernel_shape", 1)?, site.counts("strides", 1)?, site.counts("dilations", 1)?);
        [&kernel, &strides, &dilations].iter().try_for_each(|list| site.limits().check_rank(list.len()))?;
        Ok(Self { kernel, strides, dilations, pads: if auto_pad == Off { pads } else { Vec::new() }, auto_pad })
    }

    /// One window for each axis of `kernel`, with the padding that is stated.
    fn stated(&self, kernel: &[usize]) -> Result<Vec<Window>> {
        let axes = kernel.len();
        ensure!(
            self.kernel.is_empty() || self.kernel == kernel,
            InvalidModel,
            "the kernel is {kernel:?}, not {:?}",
            self.kernel
        );
        let lists = [(&self.strides, axes), (&self.dilations, axes), (&self.pads, 2 * axes)];
        let fits = lists.iter().all(|(list, length)| list.is_empty() || list.len() == *length);
        ensure!(fits, InvalidModel, "the strides, dilations or pads do not fit a kernel of {kernel:?}");
        let at = |list: &[usize], index: usize, default| list.get(index).copied().unwrap_or(default);
        let window = |(axis, &size): (usize, &usize)| {
            let (stride, dilation) = (at(&self.strides, axis, 1), at(&self.dilations, axis, 1));
            let (pad_before, pad_after) = (at(&self.pads, axis, 0), at(&self.pads, axes + axis, 0));
            let window = Window { size, stride, dilation, pad_before, pad_after };
            window.check().map(|()| window)
        };
        kernel.iter().enumerate().map(window).collect()
    }

    /// The windows for `x`, with automatic padding worked out.
    fn windows(&self, builder: &Builder, x: Value, kernel: &[usize]) -> Result<Vec<Window>> {
        let mut windows = self.stated(kernel)?;
        ensure!(
            builder.rank(x) == kernel.len() + 2,
            InvalidModel,
            "a kernel of {kernel:?} does not fit {}",
            builder.ty(x)
        );
        for (window, size) in windows.iter_mut().zip(spatial_sizes(builder, x)).filter(|_| self.keeps_size()) {
            let last_start = size.saturating_sub(1) / window.stride * window.stride;
            let total = (last_start + window.extent()).saturating_sub(size);
            window.pad_before = self.front_share(total);
            window.pad_after = total - window.pad_before;
        }
        Ok(windows)
    }

    fn keeps_size(&self) -> bool {
        matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
    }

    fn front_share(&self, padding: usize) -> usize {
        if self.auto_pad == AutoPad::SameUpper { padding / 2 } else { padding.div_ceil(2) }
    }
}

fn spatial_sizes(builder: &Builder, x: Value) -> Vec<usize> {
    builder.ty(x).shape().get(2..).unwrap_or_default().to_vec()
}

/// How far the windows at `count` positions reach, with their padding.
fn covered(window: Window, count: usize) -> usize {
    count.saturating_sub(1).saturating_mul(window.stride).saturating_add(window.extent())
}

pub struct Convolution {
    geometry: Geometry,
    groups: usize,
}

impl Convolution {
    pub fn read(site: &mut Site) -> Result<Self> {
        Ok(Self { geometry: Geometry::read(site)?, groups: site.count("group")?.unwrap_or(1) })
    }

    fn windows(&self, builder: &Builder, [x, weights]: [Value; 2]) -> Result<Vec<Window>> {
        self.geometry.windows(builder, x, &spatial_sizes(builder, weights))
    }

    pub fn float(&self, builder: &mut Builder, operands: [Value; 2]) -> Result<Value> {
        builder.conv(operands[0], operands[1], &self.windows(builder, operands)?, self.groups)
    }

    pub fn integer(&self, builder: &mut Builder, operands: [Value; 2], zeros: [Option<Value>; 2]) -> Result<Value> {
        builder.integer_conv(operands, zeros, &self.windows(builder, operands)?, self.groups)
    }

    pub fn add_bias(builder: &mut Builder, x: Value, bias: Option<Value>) -> Result<Value> {
        let bias = bias.map(|bias| builder.along_axis(bias, 1, builder.rank(x))).transpose()?;
        add_bias(builder, x, bias)
    }
}

fn conv(site: &mut Site) -> Result<Action> {
    let (convolution, axes) = (Convolution::read(site)?, site.dequantized_axes);
    Ok(Action::lower(move |builder, args| {
        let product = match Quantized::behind(builder, args, axes, 0)? {
            Some([data, weights]) => {
                let product = data.conv(builder, &convolution, weights, None)?;
                builder.cast(product, builder.dtype(args.get(0)?))?
            }
            None => convolution.float(builder, args.first()?)?,
        };
        Convolution::add_bias(builder, product, args.optional(2)?)
    }))
}

fn conv_transpose(site: &mut Site) -> Result<Action> {
    let Convolution { geometry, groups } = Convolution::read(site)?;
    let (extra, wanted) = (site.counts("output_padding", 0)?, site.counts("output_shape", 0)?);
    Ok(Action::lower(move |builder, args| {
        let [x, weights] = args.first()?;
        let (windows, sizes) = (geometry.stated(&spatial_sizes(builder, weights))?, spatial_sizes(builder, x));
        // Some exporters put the batch and the channels in front.
        let wanted = if wanted.len() == builder.rank(x) { wanted.get(2..).unwrap_or_default() } else { &wanted };
        let fits = [extra.len(), wanted.len()].iter().all(|&length| length == 0 || length == sizes.len());
        ensure!(fits, InvalidModel, "the output's shape or padding does not fit {} axes", sizes.len());
        let axis = |(axis, (&window, size)): (usize, (&Window, usize))| {
            let full = covered(window, size).saturating_add(extra.get(axis).copied().unwrap_or(0));
            let same = geometry.keeps_size().then(|| size.saturating_mul(window.stride).min(full));
            let (crop, output) = match wanted.get(axis).copied().or(same) {
                Some(output) => (geometry.front_share(full.saturating_sub(output)), output),
                None => (window.pad_before, full.saturating_sub(window.pad_before + window.pad_after)),
            };
            Transposed { stride: window.stride, dilation: window.dilation, crop: crop as i64, output }
        };
        let axes: Vec<_> = windows.iter().zip(sizes).enumerate().map(axis).collect();
        let product = builder.conv_transposed(x, weights, &axes, groups)?;
        Convolution::add_bias(builder, product, args.optional(2)?)
    }))
}

fn deform_conv(site: &mut Site) -> Result<Action> {
    let (convolution, sets) = (Convolution::read(site)?, site.count("offset_group")?.unwrap_or(1));
    Ok(Action::lower(move |builder, args| {
        let [x, weights, offsets] = args.first()?;
        let [rows, columns] = convolution.windows(builder, [x, weights])?[..] else {
            bail!(Unsupported, "a deformable convolution needs two spatial axes");
        };
        let fits = builder.size(offsets, 1)? == (2 * rows.size * columns.size).saturating_mul(sets);
        ensure!(fits, InvalidModel, "the offsets do not make {sets} groups");
        let product =
            deformable_conv(builder, [x, weights, offsets], args.optional(4)?, [rows, columns], convolution.groups)?;
        Convolution::add_bias(builder, product, args.optional(3)?)
    }))
}

fn columns_to_image(site: &mut Site) -> Result<Action> {
    let geometry = Geometry::read(site)?;
    Ok(Action::lower(move |builder, args| {
        let [x, sizes, kernel] = args.first()?;
        let (sizes, kernel, [batch, depth, _]) =
            (known::sizes(builder, sizes)?, known::sizes(builder, kernel)?, builder.dims(x)?);
        builder.check_size(DType::U8, &sizes)?;
        let windows = geometry.stated(&kernel)?;
        let counts =
            windows.iter().zip(&sizes).map(|(window, &size)| window.output(size)).collect::<Result<Vec<_>>>()?;
        let channels = kernel.iter().fold(depth, |rest, size| rest / size);
        let patches = builder.reshape(x, &[&[batch, channels], &kernel[..], &counts].concat())?;
        let patches =
            kernel.iter().try_fold(patches, |patches, _| builder.move_axis(patches, 2, builder.rank(patches) - 1))?;
        fold(builder, patches, &windows, &sizes)
    }))
}

pub struct Pooling {
    geometry: Geometry,
    round_up: bool,
}

impl Pooling {
    pub fn read(site: &mut Site) -> Result<Self> {
        let geometry = Geometry::read(site)?;
        ensure!(!geometry.kernel.is_empty(), InvalidModel, "the attribute kernel_shape is missing");
        Ok(Self { round_up: site.flag("ceil_mode")? && geometry.auto_pad == AutoPad::Off, geometry })
    }

    /// The window and the output size for each spatial axis.
    fn place(&self, builder: &Builder, x: Value) -> Result<(Vec<Window>, Vec<usize>)> {
        let windows = self.geometry.windows(builder, x, &self.geometry.kernel)?;
        let output = |(window, size): (&Window, usize)| {
            if !self.round_up {
                return window.output(size);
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
        builder.pool(x, &windows, &outputs, mode)
    }

    /// Where in the flattened `x` each window's first greatest element lies.
    fn greatest_positions(&self, builder: &mut Builder, x: Value, column_major: bool) -> Result<Value> {
        let ((windows, outputs), sizes) = (self.place(builder, x)?, spatial_sizes(builder, x));
        let (rank, plane) = (builder.rank(x), sizes.iter().product::<usize>());
        let mut order: Vec<_> = (0..rank).collect();
        if column_major {
            order[2..].reverse();
        }
        let places = builder.iota(DType::I64, plane)?;
        let places = builder.reshape(places, &shape::permute(&shape::with_rank(&sizes, rank), &order))?;
        let mut unfolded = [x, builder.transpose(places, &order)?];
        for (axis, ((window, count), size)) in (2..).zip(windows.into_iter().zip(outputs).zip(sizes)) {
            // A tap in the padding repeats the nearest one on the data, so it can never be the only greatest.
            let taps = builder.generate(DType::I64, &[count, window.size], |at| {
                let start = (at / window.size * window.stride) as i64 - window.pad_before as i64;
                let dilation = window.dilation as i64;
                let (first, last) =
                    ((dilation - 1 - start).div_euclid(dilation), (size as i64 - 1 - start).div_euclid(dilation));
                let tap = ((at % window.size) as i64).max(first).min(last);
                Scalar::from((start + tap * dilation).max(0))
            })?;
            for tensor in &mut unfolded {
                let gathered = builder.gather(*tensor, taps, axis)?;
                *tensor = builder.move_axis(gathered, axis + 1, builder.rank(gathered) - 1)?;
            }
        }
        let [values, places] = unfolded;
        let (values, places) = (
            builder.flatten(values, rank..builder.rank(values))?,
            builder.flatten(places, rank..builder.rank(places))?,
        );
        let best = builder.reduce(ReduceMode::ArgMax, values, &[rank])?;
        let places = builder.broadcast(places, &builder.shape(values))?;
        let within_plane = builder.gather_elements(places, best, rank)?;
        let (within_plane, planes) = (builder.squeeze(within_plane, rank)?, &builder.shape(x)[..2]);
        let plane_numbers = positions(builder, DType::I64, planes[0] * planes[1], 0, rank - 1)?;
        let plane_numbers = builder.reshape_axes(plane_numbers, 0..1, planes)?;
        let plane_starts = builder.map_scalar(Mode::Mul, plane_numbers, plane as u64)?;
        builder.add(plane_starts, within_plane)
    }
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
