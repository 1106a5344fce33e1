//! Convolutions in every format and dtype, and their transposes.

use megenginelite_graph::builder::Transposed;
use megenginelite_graph::op::Window;
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, IntoSize, Mode, Result, Size, Value, bail, ensure, sizes};

use crate::lower::patches::unfold;
use crate::mge::dtype::{Kind, Quantized};
use crate::mge::layout::{Format, into_blocks, rearrange};
use crate::mge::node::Node;
use crate::mge::quantize::{convert, dequantize, zero_point};
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("ConvolutionV2", 3, (2, 2), convolution).quantized(),
    op("ConvBiasForwardV4", 6, (2, 4), conv_bias).quantized(),
    op("BatchConvBiasForwardV1", 50, (2, 4), batch_conv_bias).quantized(),
    op("ConvolutionBackwardDataV2", 3, (2, 3), deconvolution).quantized(),
    op("ConvolutionBackwardFilterV2", 3, (3, 3), filter_gradient),
    op("Convolution3D", 41, (2, 2), convolution_3d),
    op("Convolution3DBackwardData", 41, (2, 3), deconvolution_3d),
];

/// What all convolutions over `N` axes share.
#[derive(Clone, Copy)]
pub(super) struct Geometry<const N: usize> {
    /// A true convolution, not a cross-correlation.
    pub flipped: bool,
    /// Their sizes come from the filters.
    pub windows: [Window; N],
    /// The filters have a leading axis of groups.
    pub grouped: bool,
}

/// Filters `[out, in / groups, kernel..]` ready for cross-correlation.
pub(super) struct Filters<const N: usize> {
    pub weights: Value,
    pub windows: [Window; N],
    pub groups: usize,
}

impl<const N: usize> Geometry<N> {
    pub fn read(node: &mut Node) -> Result<Self> {
        Ok(Self { flipped: node.is_second("mode")?, windows: node.windows()?, grouped: node.is_second("sparsity")? })
    }

    pub fn windows_of(self, kernel: &[usize]) -> [Window; N] {
        std::array::from_fn(|axis| Window { size: kernel[axis], ..self.windows[axis] })
    }

    /// Flips the `N` axes from `first` on, if this is a true convolution.
    pub fn unflip(self, builder: &mut Builder, weights: Value, first: usize) -> Result<Value> {
        (first..first + N).filter(|_| self.flipped).try_fold(weights, |weights, axis| builder.flip(weights, axis))
    }

    /// `axes` is the stored layout, of the letters `g o i d h w`.
    pub fn filters(self, builder: &mut Builder, weights: Value, axes: &str) -> Result<Filters<N>> {
        let weights = rearrange(builder, weights, axes, if N == 2 { "g o i h w" } else { "g o i d h w" })?;
        let sizes = builder.pinned_shape(weights);
        let weights = builder.flatten(weights, 0..2)?;
        Ok(Filters {
            weights: self.unflip(builder, weights, 2)?,
            windows: self.windows_of(&sizes[3..]),
            groups: sizes[0],
        })
    }
}

impl Geometry<2> {
    pub fn filters_in(self, builder: &mut Builder, weights: Value, format: Format) -> Result<Filters<2>> {
        self.filters(builder, weights, &format.filter_axes(builder.rank(weights), self.grouped))
    }
}

/// The dtypes around a sum of products, where they are quantized.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub operands: [Option<Quantized>; 2],
    sums: Option<Quantized>,
    /// `None` leaves the sums as they are.
    result: Option<Kind>,
}

impl Product {
    /// For an operator whose first two inputs are multiplied. Sets the output's dtype.
    pub fn read(node: &mut Node) -> Result<Self> {
        let operands = [node.inputs[0], node.inputs[1]];
        let sums = match operands {
            [Some(a), Some(b)] => Some(a.product(b)),
            [None, None] => None,
            _ => bail!(InvalidModel, "only one of its operands is quantized"),
        };
        let result = node.output_dtype()?.or(sums.map(Kind::Quantized));
        node.outputs[0] = result.and_then(Kind::quantized);
        Ok(Self { operands, sums, result })
    }

    pub fn zero_points(self, builder: &mut Builder) -> Result<[Option<Value>; 2]> {
        Ok([zero_point(builder, self.operands[0])?, zero_point(builder, self.operands[1])?])
    }

    /// The sums as the result's dtype.
    pub fn finish(self, builder: &mut Builder, sums: Value) -> Result<Value> {
        self.finish_from(builder, sums, self.sums)
    }

    fn finish_from(self, builder: &mut Builder, x: Value, from: Option<Quantized>) -> Result<Value> {
        match (self.result, from) {
            // The file's scale for sums may differ from the product of the operands' in its last bit.
            (Some(Kind::Quantized(to)), Some(from)) if to.bits == 32 && (to.scale / from.scale - 1.0).abs() < 1e-5 => {
                Ok(x)
            }
            (Some(result), _) => convert(builder, x, from, result),
            (None, _) => Ok(x),
        }
    }
}

/// `activation(convolution(data, weights) + bias + residual)`, of which the last two inputs are optional.
#[derive(Clone)]
struct Fused {
    geometry: Geometry<2>,
    format: Format,
    product: Product,
    addends: Vec<Option<Quantized>>,
    activation: Option<Mode>,
}

/// `Max` stands for ReLU.
const ACTIVATIONS: [Option<Mode>; 4] = [None, Some(Mode::Max), Some(Mode::Sigmoid), Some(Mode::HardSwish)];

impl Fused {
    fn new(node: &mut Node, geometry: Geometry<2>, format: Format, activation: Option<Mode>) -> Result<Self> {
        Ok(Self { geometry, format, product: Product::read(node)?, addends: node.inputs[2..].to_vec(), activation })
    }

    /// The sums in NCHW.
    fn sums(&self, builder: &mut Builder, x: Value, weights: Value) -> Result<Value> {
        let Filters { weights, windows, groups } = self.geometry.filters_in(builder, weights, self.format)?;
        if builder.dtype(x).is_float() {
            return builder.conv(x, weights, &windows, groups);
        }
        let zero_points = self.product.zero_points(builder)?;
        builder.integer_conv([x, weights], zero_points, &windows, groups)
    }

    fn finish(&self, builder: &mut Builder, mut y: Value, inputs: Arguments<Value>) -> Result<Value> {
        let (mut quantized, sizes) = (self.product.sums, builder.shape(y));
        for (position, &kind) in (2..).zip(&self.addends) {
            let mut addend = inputs.get(position)?;
            match builder.ty(addend).count() {
                count if builder.rank(addend) == 1 && count == 0 => continue,
                count if count == 1 => addend = builder.reshape_to_scalar(addend)?,
                _ => addend = self.format.result.unpack(builder, addend)?,
            }
            // A quantized bias has the sums' scale, and is added exactly.
            if position > 2 || kind.is_none() {
                y = dequantize(builder, y, quantized.take())?;
                addend = dequantize(builder, addend, kind)?;
            }
            let addend = builder.cast(addend, builder.dtype(y))?;
            y = builder.add(y, addend)?;
            ensure!(builder.shape(y) == sizes, InvalidModel, "input {position} does not fit a result of {sizes:?}");
        }
        if let Some(mode) = self.activation {
            y = dequantize(builder, y, quantized.take())?;
            y = if mode == Mode::Max { builder.relu(y)? } else { builder.unary(mode, y)? };
        }
        let y = self.product.finish_from(builder, y, quantized)?;
        self.format.result.pack(builder, y)
    }

    fn action(self) -> Result<Action> {
        Ok(Action::lower(move |builder, inputs| {
            let x = self.format.unpack_data(builder, inputs.get(0)?)?;
            let sums = self.sums(builder, x, inputs.get(1)?)?;
            self.finish(builder, sums, inputs)
        }))
    }
}

fn convolution(node: &mut Node) -> Result<Action> {
    let (geometry, format) = (Geometry::read(node)?, Format::read(node, Format::NCHW)?);
    Fused::new(node, geometry, format, None)?.action()
}

fn conv_bias(node: &mut Node) -> Result<Action> {
    let activation = node.choice("activation", &ACTIVATIONS, 0)?;
    let (flipped, grouped) = (node.is_second("mode")?, node.is_second("sparsity")?);
    let (format, windows) = (Format::read(node, Format::NCHW)?, node.windows()?);
    Fused::new(node, Geometry { flipped, windows, grouped }, format, activation)?.action()
}

/// Each picture has filters of its own.
fn batch_conv_bias(node: &mut Node) -> Result<Action> {
    let activation = node.choice("activation", &ACTIVATIONS, 0)?;
    let (geometry, format) = (Geometry::read(node)?, Format::read(node, Format::NCHW)?);
    let fused = Fused::new(node, geometry, format, activation)?;
    Ok(Action::lower(move |builder, inputs| {
        let (x, weights) = (format.unpack_data(builder, inputs.get(0)?)?, inputs.get(1)?);
        let count = builder.pinned_size(x, 0)?;
        ensure!(builder.size(weights, 0)? == count, InvalidModel, "the filters are not one set for each picture");
        builder.limits().check_nodes(count)?;
        let sums = (0..count).map(|picture| {
            let (x, weights) = (builder.narrow(x, 0, picture, 1)?, builder.narrow(weights, 0, picture, 1)?);
            let weights = builder.squeeze(weights, 0)?;
            fused.sums(builder, x, weights)
        });
        let sums = sums.collect::<Result<Vec<_>>>()?;
        let sums = builder.concat(&sums, 0)?;
        fused.finish(builder, sums, inputs)
    }))
}

/// The transpose of a convolution by `filters`, as large as `like` if that is given.
fn transposed<const N: usize>(
    builder: &mut Builder,
    x: Value,
    filters: Filters<N>,
    like: Option<Value>,
) -> Result<Value> {
    let mut axes = Vec::new();
    for (axis, window) in (2..).zip(filters.windows) {
        window.check()?;
        let size = builder.size(x, axis)?;
        let whole = size.saturating_sub(1) * window.stride + window.extent();
        let output = like.map_or(Ok(whole.saturating_sub(2 * window.pad_before)), |like| builder.size(like, axis))?;
        let fits = output < 1_i64 << 32 && window.sized().output(output)? == size;
        ensure!(fits, InvalidModel, "a convolution does not take {output} elements to {size}");
        axes.push(Transposed {
            stride: window.stride,
            dilation: window.dilation,
            crop: window.pad_before.into(),
            output,
        });
    }
    builder.conv_transposed(x, filters.weights, &axes, filters.groups)
}

/// The inputs are the filters, the data, and optionally a tensor with the result's shape.
fn deconvolution(node: &mut Node) -> Result<Action> {
    let (geometry, format, product) = (Geometry::read(node)?, Format::read(node, Format::NCHW)?, Product::read(node)?);
    Ok(Action::lower(move |builder, inputs| {
        let mut operands: [Value; 2] = inputs.first()?;
        if operands.iter().any(|&operand| builder.dtype(operand) == DType::U8) {
            for (operand, kind) in operands.iter_mut().zip(product.operands) {
                *operand = builder.cast(*operand, DType::I32)?;
                *operand = builder.map_scalar(Mode::Sub, *operand, kind.map_or(0, |kind| kind.zero_point))?;
            }
        }
        let (filters, x) =
            (geometry.filters_in(builder, operands[0], format)?, format.result.unpack(builder, operands[1])?);
        let like = inputs.optional(2)?.map(|like| format.unpack_data(builder, like)).transpose()?;
        let sums = transposed(builder, x, filters, like)?;
        let y = product.finish(builder, sums)?;
        format.data.pack(builder, y)
    }))
}

/// The inputs are the data, the result's gradient, and a tensor with the filters' shape.
fn filter_gradient(node: &mut Node) -> Result<Action> {
    let (geometry, format) = (Geometry::<2>::read(node)?, Format::read(node, Format::NCHW)?);
    Ok(Action::lower(move |builder, inputs| {
        let [x, gradient, like] = inputs.first()?;
        let Filters { windows, groups, .. } = geometry.filters_in(builder, like, format)?;
        let (x, gradient) = (format.unpack_data(builder, x)?, format.result.unpack(builder, gradient)?);
        let (x, gradient) = (unfold(builder, x, &windows)?, in_groups(builder, gradient, groups)?);
        let x = in_groups(builder, x, groups)?;
        let per_group = builder.size(x, 2)?;
        let (gradient, x) =
            (rearrange(builder, gradient, "ngoyx", "g o nyx")?, rearrange(builder, x, "ngiyxhw", "g nyx ihw")?);
        let sums = builder.matmul(gradient, x)?;
        let sums = builder.reshape_axes(sums, 2..3, &sizes![per_group, windows[0].size, windows[1].size])?;
        let sums = geometry.unflip(builder, sums, 3)?;
        into_blocks(
            builder,
            sums,
            "goihw",
            &format.filter_axes(builder.rank(like), geometry.grouped),
            format.data.block,
        )
    }))
}

/// Splits the channels of `[n, c, ..]` into `[n, groups, c / groups, ..]`.
pub(super) fn in_groups(builder: &mut Builder, x: Value, groups: impl IntoSize) -> Result<Value> {
    let (channels, groups): (_, Size) = (builder.size(x, 1)?, groups.into());
    ensure!(channels.is_multiple_of(groups), InvalidModel, "{channels} channels do not make {groups} groups");
    builder.reshape_axes(x, 1..2, &[groups, channels / groups])
}

/// The geometry, the axis of the channels, and the filters' layout.
fn read_3d(node: &mut Node) -> Result<(Geometry<3>, usize, String)> {
    let geometry = Geometry::read(node)?;
    node.skip(1);
    let (channel_axis, filters) = node.choice("format", &[(1, "oidhw"), (4, "odhwi")], 0)?;
    Ok((geometry, channel_axis, format!("{}{filters}", if geometry.grouped { "g" } else { "" })))
}

fn convolution_3d(node: &mut Node) -> Result<Action> {
    let (geometry, channel_axis, filter_axes) = read_3d(node)?;
    Ok(Action::lower(move |builder, inputs| {
        let x = builder.move_axis(inputs.get(0)?, channel_axis, 1)?;
        let Filters { weights, windows, groups } = geometry.filters(builder, inputs.get(1)?, &filter_axes)?;
        let y = builder.conv(x, weights, &windows, groups)?;
        builder.move_axis(y, 1, channel_axis)
    }))
}

fn deconvolution_3d(node: &mut Node) -> Result<Action> {
    let (geometry, channel_axis, filter_axes) = read_3d(node)?;
    Ok(Action::lower(move |builder, inputs| {
        let filters = geometry.filters(builder, inputs.get(0)?, &filter_axes)?;
        let x = builder.move_axis(inputs.get(1)?, channel_axis, 1)?;
        let like = inputs.optional(2)?.map(|like| builder.move_axis(like, channel_axis, 1)).transpose()?;
        let y = transposed(builder, x, filters, like)?;
        builder.move_axis(y, 1, channel_axis)
    }))
}
