//! Operators on weights of a few bits, with a scale for each block of them.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Value, bail, ensure};

use crate::lower::formula::formula;
use crate::lower::recurrent::linear;
use crate::onnx::operators::quantization::{Granularity, Quantized};
use crate::onnx::operators::{Operator, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("GatherBlockQuantized", 4, gather_blocks),
    op("MatMulBnb4", 3, matmul_codebook),
    op("MatMulNBits", 6, matmul_n_bits),
];

fn bit_width(site: &mut Site) -> Result<usize> {
    let bits = site.count("bits")?.unwrap_or(4);
    ensure!([2, 4, 8].contains(&bits), Unsupported, "bits = {bits}");
    Ok(bits)
}

/// The first `count` numbers of `bits` bits along the last axis of the u8 `x`, lowest bits first.
fn unpack(builder: &mut Builder, x: Value, bits: usize, count: usize) -> Result<Value> {
    let last = builder.axis(x, -1)?;
    let shifts = builder.generate(DType::U8, &[8 / bits], |at| ((at * bits) as u8).into())?;
    let bytes = builder.unsqueeze(x, last + 1)?;
    let numbers =
        formula(builder, [bytes, shifts], |[byte, shift]| byte.binary(Mode::Shr, shift) & f64::from((1 << bits) - 1))?;
    let numbers = builder.flatten(numbers, last..last + 2)?;
    builder.narrow(numbers, last, 0, count)
}

/// The weights are expanded to floats once, when they are packed for the kernels.
fn matmul_n_bits(site: &mut Site) -> Result<Action> {
    // This allows a runtime to quantize the data too, and does not require it.
    site.without_effect(&["accuracy_level"]);
    site.only("weight_prepacked", 0)?;
    ensure!(!site.has_input(4), Unsupported, "the input g_idx");
    let (depth, outputs) = (site.required("K", Site::count)?, site.required("N", Site::count)?);
    let (bits, block) = (bit_width(site)?, site.required("block_size", Site::count)?);
    Ok(Action::lower(move |builder, args| {
        let ([x, packed, scales], blocks) = (args.first()?, depth.div_ceil(block));
        let packed = builder.reshape(packed, &[outputs, blocks, block * bits / 8])?;
        let zero = match args.optional(3)? {
            None => builder.scalar(1 << (bits - 1), DType::U8)?,
            Some(zero) if builder.dtype(zero) == DType::U8 => {
                let rows = builder.reshape(zero, &[outputs, (blocks * bits).div_ceil(8)])?;
                let zero = unpack(builder, rows, bits, blocks)?;
                builder.unsqueeze(zero, 2)?
            }
            Some(zero) => builder.reshape(zero, &[outputs, blocks, 1])?,
        };
        let (values, scale) = (unpack(builder, packed, bits, block)?, builder.reshape(scales, &[outputs, blocks, 1])?);
        let weights = Quantized { values, scale, zero: Some(zero) }.real(builder)?;
        let weights = builder.flatten(weights, 1..3)?;
        let weights = builder.narrow(weights, 1, 0, depth)?;
        let weights = builder.cast(weights, builder.dtype(x))?;
        linear(builder, x, weights, args.optional(5)?)
    }))
}

/// What the first eight FP4 codes of bitsandbytes stand for. The other eight are their negatives.
const FP4: [f32; 8] = [0.0, 1.0 / 192.0, 2.0 / 3.0, 1.0, 1.0 / 3.0, 0.5, 1.0 / 6.0, 0.25];

/// What the NF4 codes stand for: quantiles of the normal distribution.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// The blocks run through the flattened weights, and a byte's high half comes first.
fn matmul_codebook(site: &mut Site) -> Result<Action> {
    site.without_effect(&["training_mode"]);
    site.only("transB", 1)?;
    let (depth, outputs) = (site.required("K", Site::count)?, site.required("N", Site::count)?);
    let granularity = Granularity { axis: 0, block: Some(site.required("block_size", Site::count)?) };
    let codebook = match site.required("quant_type", Site::int)? {
        0 => [FP4, FP4.map(|value| -value)].concat(),
        1 => NF4.to_vec(),
        other => bail!(Unsupported, "quant_type = {other}"),
    };
    Ok(Action::lower(move |builder, args| {
        let [x, packed, scale] = args.first()?;
        let pairs = builder.generate(DType::F32, &[256, 2], |at| codebook[[at / 32, at / 2 % 16][at % 2]].into())?;
        let bytes = builder.cast(packed, DType::I32)?;
        let values = builder.gather(pairs, bytes, 0)?;
        let values = builder.along_axis(values, 0, 1)?;
        let values = builder.narrow(values, 0, 0, outputs.saturating_mul(depth))?;
        let weights = granularity.spread(builder, Quantized { values, scale, zero: None })?.real(builder)?;
        let weights = builder.reshape(weights, &[outputs, depth])?;
        let weights = builder.cast(weights, builder.dtype(x))?;
        linear(builder, x, weights, None)
    }))
}

fn gather_blocks(site: &mut Site) -> Result<Action> {
    let is_packed = site.accept_narrow(0).is_none();
    site.accept_narrow(3);
    let (bits, gather_axis) = (bit_width(site)?, site.int_or("gather_axis", 0)?);
    let granularity =
        Granularity { axis: site.int_or("quantize_axis", 1)?, block: Some(site.count("block_size")?.unwrap_or(128)) };
    Ok(Action::lower(move |builder, args| {
        let [mut values, indices, scale] = args.first()?;
        let (axis, blocked, last) =
            (builder.axis(values, gather_axis)?, builder.axis(values, granularity.axis)?, builder.axis(values, -1)?);
        ensure!(axis < blocked && (!is_packed || blocked == last), Unsupported, "these gathered and quantized axes");
        // Gathering first leaves the table packed.
        let (scale, mut zero) = (
            builder.gather(scale, indices, axis)?,
            args.optional(3)?.map(|zero| builder.gather(zero, indices, axis)).transpose()?,
        );
        let count = builder.pinned_size(values, last)?.saturating_mul(8 / bits);
        values = builder.gather(values, indices, axis)?;
        if is_packed {
            values = unpack(builder, values, bits, count)?;
            zero = Some(match zero {
                Some(zero) => unpack(builder, zero, bits, builder.pinned_size(scale, builder.axis(scale, -1)?)?)?,
                None => builder.scalar(1 << (bits - 1), DType::U8)?,
            });
        }
        let from_end = Granularity { axis: blocked as i64 - last as i64 - 1, ..granularity };
        let real = from_end.spread(builder, Quantized { values, scale, zero })?.real(builder)?;
        builder.cast(real, builder.dtype(scale))
    }))
}
