//! Convolutions, and the folding of patches into an image.

use megenginelite_graph::builder::Transposed;
use megenginelite_graph::op::Window;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Result, Size, Value, bail, ensure};

use super::geometry::{Geometry, covered, kernel_sizes, spatial_sizes};
use super::matrix::add_bias;
use super::quantization::Quantized;
use super::{Operator, known, op};
use crate::lower::patches::{deformable_conv, fold};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("Col2Im", 3, columns_to_image),
    op("Conv", 3, conv),
    op("ConvTranspose", 3, conv_transpose),
    op("DeformConv", 5, deform_conv),
];

pub struct Convolution {
    geometry: Geometry,
    groups: usize,
}

impl Convolution {
    pub fn read(site: &mut Site) -> Result<Self> {
        Ok(Self { geometry: Geometry::read(site)?, groups: site.count("group")?.unwrap_or(1) })
    }

    fn windows(&self, builder: &Builder, [x, weights]: [Value; 2]) -> Result<Vec<Window<Size>>> {
        self.geometry.windows(builder, x, &kernel_sizes(builder, weights))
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
        let (windows, sizes) = (geometry.stated(&kernel_sizes(builder, weights))?, spatial_sizes(builder, x));
        // Some exporters put the batch and the channels in front.
        let wanted = if wanted.len() == builder.rank(x) { wanted.get(2..).unwrap_or_default() } else { &wanted };
        let fits = [extra.len(), wanted.len()].iter().all(|&length| length == 0 || length == sizes.len());
        ensure!(fits, InvalidModel, "the output's shape or padding does not fit {} axes", sizes.len());
        let axis = |(axis, (&window, size)): (usize, (&Window, Size))| {
            let full = covered(window.sized(), size) + extra.get(axis).copied().unwrap_or(0);
            let same = || geometry.keeps_size().then(|| (size * window.stride).min(full));
            let (crop, output) = match wanted.get(axis).map(|&output| output.into()).or_else(same) {
                Some(output) => (geometry.front_share(full.saturating_sub(output)), output),
                None => (window.pad_before.into(), full.saturating_sub(window.pad_before + window.pad_after)),
            };
            Transposed { stride: window.stride, dilation: window.dilation, crop, output }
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
        let windows = geometry.stated(&kernel.iter().map(|size| size.pin_count()).collect::<Vec<_>>())?;
        let counts = windows
            .iter()
            .zip(&sizes)
            .map(|(window, &size)| window.sized().output(size))
            .collect::<Result<Vec<_>>>()?;
        let channels = kernel.iter().fold(depth, |rest, &size| rest / size);
        let patches = builder.reshape(x, &[&[batch, channels], &kernel[..], &counts].concat())?;
        fold(builder, patches, &windows, &sizes)
    }))
}
