//! Operators on weights of a few bits, with a scale for each block of them.

use megenginelite_graph::program::Action;
use megenginelite_graph::{
    BlockData, BlockFormat, Builder, Codebook, Constant, DType, Mode, Result, Value, bail, ensure,
};

use crate::lower::formula::formula;
use crate::lower::recurrent::linear;
use crate::onnx::operators::quantization::{Granularity, Quantized};
use crate::onnx::operators::{Operator, codes, op};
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
pub fn unpack(builder: &mut Builder, x: Value, bits: usize, count: usize) -> Result<Value> {
    let last = builder.axis(x, -1)?;
    let shifts = builder.generate(DType::U8, &[8 / bits], |at| ((at * bits) as u8).into())?;
    let bytes = builder.unsqueeze(x, last + 1)?;
    let numbers =
        formula(builder, [bytes, shifts], |[byte, shift]| byte.binary(Mode::Shr, shift) & f64::from((1 << bits) - 1))?;
    let numbers = builder.flatten(numbers, last..last + 2)?;
    builder.narrow(numbers, last, 0, count)
}

/// A matrix `[outputs, depth]` as `MatMulNBits` stores it.
#[derive(Clone, Copy)]
pub struct NBits {
    pub outputs: usize,
    pub depth: usize,
    pub bits: usize,
    pub block: usize,
    pub allows_int8: bool,
}

impl NBits {
    fn blocks(self) -> usize {
        self.depth.div_ceil(self.block)
    }

    /// The matrix as a constant that stays packed, if it is stored in the model, in blocks that kernels take.
    fn packed(self, builder: &mut Builder, stored: Quantized, dtype: DType) -> Result<Option<Value>> {
        let Self { outputs, depth, bits, block, allows_int8 } = self;
        let format = BlockFormat { bits, block, has_zero_points: stored.zero.is_some(), codebook: None, allows_int8 };
        let Some(mut data) = stored.constants(builder).filter(|_| format.is_valid()) else { return Ok(None) };
        if let Some(zero_points) = data.zero_points.as_mut().filter(|zero| zero.ty().dtype() == DType::U8) {
            *zero_points = codes::unpacked(zero_points, [outputs, self.blocks()], bits)?;
        }
        builder.constant(Constant::from_blocks(dtype, [outputs, depth], format, data)?).map(Some)
    }

    /// The matrix made by plain operators. `groups` has the block of each column, if they are not in order.
    fn expanded(self, builder: &mut Builder, stored: Quantized, groups: Option<Value>, dtype: DType) -> Result<Value> {
        let (Self { outputs, depth, bits, block, .. }, blocks) = (self, self.blocks());
        let packed = builder.reshape(stored.values, &[outputs, (blocks * block * bits).div_ceil(8)])?;
        let values = unpack(builder, packed, bits, depth)?;
        let zero = match stored.zero {
            None => builder.full(1 << (bits - 1), DType::U8, &[outputs, blocks])?,
            Some(zero) if builder.dtype(zero) == DType::U8 => {
                let rows = builder.reshape(zero, &[outputs, (blocks * bits).div_ceil(8)])?;
                unpack(builder, rows, bits, blocks)?
            }
            Some(zero) => builder.reshape(zero, &[outputs, blocks])?,
        };
        let scale = builder.reshape(stored.scale, &[outputs, blocks])?;
        let spread = match groups {
            None => Granularity { axis: 1, block: Some(block) }
                .spread(builder, Quantized { values, scale, zero: Some(zero) })?,
            Some(groups) => {
                let (scale, zero) = (builder.gather(scale, groups, 1)?, builder.gather(zero, groups, 1)?);
                Quantized { values, scale, zero: Some(zero) }
            }
        };
        let weights = spread.real(builder)?;
        builder.cast(weights, dtype)
    }

    pub fn weights(self, builder: &mut Builder, stored: Quantized, dtype: DType) -> Result<Value> {
        self.packed(builder, stored, dtype)?.map_or_else(|| self.expanded(builder, stored, None, dtype), Ok)
    }

    /// The order of the columns that puts each into the block that `groups` names, if the blocks have room for that.
    fn order(self, groups: &Constant) -> Result<Option<Vec<i32>>> {
        let groups = groups.tensor()?.to_vec::<i64>()?;
        if let Some(group) = groups.iter().find(|&group| !(0..self.blocks() as i64).contains(group)) {
            bail!(InvalidModel, "g_idx holds {group}, but there are {} blocks", self.blocks());
        }
        let mut order: Vec<_> = (0..self.depth as i32).collect();
        order.sort_by_key(|&column| groups[column as usize]);
        let fits = order.iter().enumerate().all(|(at, &column)| groups[column as usize] == (at / self.block) as i64);
        Ok(fits.then_some(order))
    }

    /// The data and the weights of a product whose columns are in `groups`, as GPTQ's activation order leaves them.
    fn regrouped(self, builder: &mut Builder, x: Value, stored: Quantized, groups: Value) -> Result<[Value; 2]> {
        let (dtype, last) = (builder.dtype(x), builder.axis(x, -1)?);
        let is_list = builder.rank(groups) == 1 && builder.dtype(groups).is_integer();
        let fits = is_list && builder.size(groups, 0)? >= self.depth;
        ensure!(fits, InvalidModel, "g_idx is {}, but K is {}", builder.ty(groups), self.depth);
        ensure!(builder.size(x, last)? == self.depth, InvalidModel, "A is {}, but K is {}", builder.ty(x), self.depth);
        let groups = builder.narrow(groups, 0, 0, self.depth)?;
        let order = builder.as_constant(groups).map(|groups| self.order(groups)).transpose()?.flatten();
        let (Some(order), Some(packed)) = (order, builder.as_constant(stored.values)) else {
            return Ok([x, self.expanded(builder, stored, Some(groups), dtype)?]);
        };
        if order.is_sorted() {
            return Ok([x, self.weights(builder, stored, dtype)?]);
        }
        let reordered = codes::reordered(packed, self.outputs, self.bits, order.clone())?;
        let (values, order) = (builder.constant(reordered)?, builder.vector(&order)?);
        Ok([builder.gather(x, order, last)?, self.weights(builder, Quantized { values, ..stored }, dtype)?])
    }
}

/// The other levels allow floats of 32 or 16 bits.
pub fn allows_int8(site: &mut Site) -> Result<bool> {
    Ok(site.int_or("accuracy_level", 0)? == 4)
}

fn matmul_n_bits(site: &mut Site) -> Result<Action> {
    site.only("weight_prepacked", 0)?;
    let matrix = NBits {
        outputs: site.required("N", Site::count)?,
        depth: site.required("K", Site::count)?,
        bits: bit_width(site)?,
        block: site.required("block_size", Site::count)?,
        allows_int8: allows_int8(site)?,
    };
    Ok(Action::lower(move |builder, args| {
        let (x, stored) = (args.get(0)?, Quantized::at(args, 1)?);
        let [x, weights] = match args.optional(4)? {
            Some(groups) => matrix.regrouped(builder, x, stored, groups)?,
            None => [x, matrix.weights(builder, stored, builder.dtype(x))?],
        };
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
    let block = site.required("block_size", Site::count)?;
    let codebook = match site.required("quant_type", Site::int)? {
        0 => std::array::from_fn(|code| if code < 8 { FP4[code] } else { -FP4[code - 8] }),
        1 => NF4,
        other => bail!(Unsupported, "quant_type = {other}"),
    };
    Ok(Action::lower(move |builder, args| {
        let [x, packed, scale] = args.first()?;
        // The longest blocks that also start anew with each row.
        let part = 1 << block.trailing_zeros().min(depth.trailing_zeros());
        let format = BlockFormat {
            bits: 4,
            block: part,
            has_zero_points: false,
            codebook: Some(Codebook::new(codebook)),
            allows_int8: false,
        };
        if let Some(codes) = builder.as_constant(packed).filter(|_| format.is_valid()).map(codes::lowest_first) {
            let scales = builder.along_axis(scale, 0, 1)?;
            let scales = builder.repeat_each(scales, 0, block / part)?;
            let scales = builder.narrow(scales, 0, 0, outputs * depth / part)?;
            if let Some(scales) = builder.as_constant(scales).cloned() {
                let data = BlockData { codes, scales, zero_points: None };
                let weights =
                    builder.constant(Constant::from_blocks(builder.dtype(x), [outputs, depth], format, data)?)?;
                return linear(builder, x, weights, None);
            }
        }
        let granularity = Granularity { axis: 0, block: Some(block) };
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
    let narrow_bits = site.accept_narrow(0).map(|narrow| narrow.bits as usize);
    let is_packed = narrow_bits.is_none();
    site.accept_narrow(3);
    let (bits, gather_axis) = (bit_width(site)?, site.int_or("gather_axis", 0)?);
    let block = site.count("block_size")?.unwrap_or(128);
    let granularity = Granularity { axis: site.int_or("quantize_axis", 1)?, block: Some(block) };
    Ok(Action::lower(move |builder, args| {
        let [mut values, indices, scale] = args.first()?;
        let (axis, blocked, last) =
            (builder.axis(values, gather_axis)?, builder.axis(values, granularity.axis)?, builder.axis(values, -1)?);
        ensure!(axis < blocked && (!is_packed || blocked == last), Unsupported, "these gathered and quantized axes");
        let (stored, dtype) = (Quantized { values, scale, zero: args.optional(3)? }, builder.dtype(scale));
        let table = match (narrow_bits, &builder.pinned_shape(values)[..]) {
            (Some(bits), [_, _]) => granularity.packed(builder, stored, bits, dtype)?,
            (None, &[outputs, bytes]) if bytes > 0 && (bytes * 8 / bits).is_multiple_of(block) => {
                NBits { outputs, depth: bytes * 8 / bits, bits, block, allows_int8: false }
                    .packed(builder, stored, dtype)?
            }
            _ => None,
        };
        if let Some(table) = table {
            return builder.gather(table, indices, axis);
        }
        // Gathering first leaves any other table packed too.
        let (scale, mut zero) = (
            builder.gather(scale, indices, axis)?,
            stored.zero.map(|zero| builder.gather(zero, indices, axis)).transpose()?,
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
        builder.cast(real, dtype)
    }))
}
