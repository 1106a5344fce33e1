//! Block-quantized matrices: weights of a few bits, with a scale for each block of them along the depth.
//!
//! Such a [`Constant`] means its dequantized floats, so passes and back ends may ignore all this. One that has kernels
//! for the packed form asks for [`Constant::blocks`].

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::constant::digest;
use crate::half_floats::Halves;
use crate::schedule::Layout;
use crate::{Constant, DType, Element, Expr, Op, Result, Tensor, TensorType, ensure, with_element};

/// The numbers that the 16 codes of 4 bits stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Codebook([u32; 16]);

impl Codebook {
    pub fn new(values: [f32; 16]) -> Self {
        Self(values.map(f32::to_bits))
    }

    pub fn values(&self) -> [f32; 16] {
        self.0.map(f32::from_bits)
    }
}

/// A weight is `(code - zero point) * scale`, or `codebook[code] * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockFormat {
    /// 2, 4 or 8.
    pub bits: usize,
    /// How many weights share a scale: a multiple of [`Self::BLOCK_STEP`].
    pub block: usize,
    /// Without them, each is [`Self::middle`].
    pub has_zero_points: bool,
    /// Only with 4 bits and no zero points.
    pub codebook: Option<Codebook>,
    /// Whether the model allows the other operand of a product to be quantized to int8, a block at a time.
    pub allows_int8: bool,
}

impl BlockFormat {
    pub const BLOCK_STEP: usize = 16;

    pub fn is_valid(&self) -> bool {
        [2, 4, 8].contains(&self.bits)
            && self.block > 0
            && self.block.is_multiple_of(Self::BLOCK_STEP)
            && (self.codebook.is_none() || (self.bits == 4 && !self.has_zero_points))
    }

    /// The zero point of symmetric weights.
    pub fn middle(&self) -> u8 {
        1 << (self.bits - 1)
    }

    pub fn block_bytes(&self) -> usize {
        self.block * self.bits / 8
    }
}

/// A matrix in the one form that back ends pack from, with a row for each output.
#[derive(Clone, Debug, Hash)]
pub struct BlockData<T = Tensor> {
    /// u8 `[rows, blocks * block_bytes]`: unsigned codes, lowest bits first. Those past the depth may be anything.
    pub codes: T,
    /// f32 `[rows, blocks]`.
    pub scales: T,
    /// f32 `[rows, blocks]`, which need not be whole.
    pub zero_points: Option<T>,
}

/// What a constant is, if it is block-quantized. Only [`Self::data`] touches the weights.
#[derive(Clone, Debug)]
pub struct BlockMatrix {
    /// How many matrices are stacked along the constant's leading axes. Their rows follow one another in the data.
    pub matrices: usize,
    pub outputs: usize,
    pub depth: usize,
    pub format: BlockFormat,
    /// Whether the constant is `[.., depth, outputs]`, as a product's right operand is, and not `[.., outputs, depth]`,
    /// as a table of embeddings is.
    pub transposed: bool,
    /// Joined along the outputs.
    parts: Vec<BlockData<Constant>>,
}

impl BlockMatrix {
    /// Checks that `data` has the bytes of a matrix `[outputs, depth]`, in any shapes. Its scales and zero points may be
    /// floats of any width, and its zero points also a u8 each.
    pub(crate) fn new([outputs, depth]: [usize; 2], format: BlockFormat, data: BlockData<Constant>) -> Result<Self> {
        ensure!(format.is_valid(), Unsupported, "blocks of {} weights of {} bits", format.block, format.bits);
        ensure!(format.has_zero_points == data.zero_points.is_some(), Internal, "zero points do not fit their format");
        let (blocks, codes) = (outputs.saturating_mul(depth.div_ceil(format.block)), data.codes.ty());
        let bytes = blocks.saturating_mul(format.block_bytes());
        let fits = codes.dtype() == DType::U8 && codes.count() == bytes && bytes > 0;
        ensure!(fits, InvalidModel, "{outputs} by {depth} weights take {bytes} bytes, but they are {codes}");
        let scales = data.scales.ty();
        ensure!(
            scales.dtype().is_float() && scales.count() == blocks,
            InvalidModel,
            "{blocks} blocks have the scales {scales}"
        );
        if let Some(ty) = data.zero_points.as_ref().map(Constant::ty) {
            let fits = (ty.dtype().is_float() || ty.dtype() == DType::U8) && ty.count() == blocks;
            ensure!(fits, InvalidModel, "{blocks} blocks have the zero points {ty}");
        }
        // So that a table and a product that share their data are seen to.
        let data = BlockData {
            codes: data.codes.before_reshape().clone(),
            scales: data.scales.before_reshape().clone(),
            zero_points: data.zero_points.map(|zero_points| zero_points.before_reshape().clone()),
        };
        Ok(Self { matrices: 1, outputs, depth, format, transposed: false, parts: vec![data] })
    }

    /// Equal for equal data, whatever the constant's orientation, shape and dtype, and whether it allows int8.
    pub fn key(&self) -> u128 {
        digest((self.depth, BlockFormat { allows_int8: false, ..self.format }, &self.parts))
    }

    /// In a row.
    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.format.block)
    }

    /// In the data.
    pub fn rows(&self) -> usize {
        self.matrices * self.outputs
    }

    /// The narrowest dtype that the model stores all scales in.
    pub fn scale_dtype(&self) -> DType {
        let first = self.parts[0].scales.ty().dtype();
        if first.is_half() && self.parts.iter().all(|part| part.scales.ty().dtype() == first) {
            first
        } else {
            DType::F32
        }
    }

    /// The narrowest dtype that holds all scales exactly, however the model stores them.
    pub fn exact_scale_dtype(&self) -> DType {
        let halves = self.parts.iter().map(|part| part.scales.halves()).fold(Halves::BOTH, Halves::and);
        halves.dtype().unwrap_or(DType::F32)
    }

    /// U8 if all zero points are codes, and else F32.
    pub fn zero_point_dtype(&self) -> Option<DType> {
        let mut dtypes = self.parts.iter().flat_map(|part| &part.zero_points).map(|part| part.ty().dtype());
        self.format.has_zero_points.then(|| if dtypes.all(|dtype| dtype == DType::U8) { DType::U8 } else { DType::F32 })
    }

    /// Reads the weights, on every call.
    pub fn data(&self) -> Result<BlockData> {
        let codes = self.parts.iter().map(|part| part.codes.tensor()).collect::<Result<_>>()?;
        let codes =
            joined(codes, TensorType::new(DType::U8, [self.rows(), self.blocks() * self.format.block_bytes()])?)?;
        Ok(BlockData { codes, scales: self.scales()?, zero_points: self.zero_points()? })
    }

    fn scales(&self) -> Result<Tensor> {
        self.per_block(self.parts.iter().map(|part| &part.scales))
    }

    fn zero_points(&self) -> Result<Option<Tensor>> {
        let parts = self.parts.iter().flat_map(|part| &part.zero_points);
        self.format.has_zero_points.then(|| self.per_block(parts)).transpose()
    }

    fn per_block<'a>(&self, parts: impl Iterator<Item = &'a Constant>) -> Result<Tensor> {
        let parts = parts.map(|part| widened(part.tensor()?)).collect::<Result<_>>()?;
        joined(parts, TensorType::new(DType::F32, [self.rows(), self.blocks()])?)
    }

    /// `[rows, depth]`.
    pub(crate) fn dequantize(&self, ty: &TensorType) -> Result<Tensor> {
        let (format, data) = (self.format, self.data()?);
        let (scales, blocks) = (data.scales.as_slice::<f32>()?, self.blocks());
        let zero_points = data.zero_points.as_ref().map(Tensor::as_slice::<f32>).transpose()?;
        let codebook = format.codebook.map(|codebook| codebook.values());
        let mask = ((1_u32 << format.bits) - 1) as u8;
        with_element!(ty.dtype(), T => Tensor::build(ty.clone(), |weights: &mut [T]| {
            let rows = weights.chunks_mut(self.depth);
            for (index, block) in (0..self.rows() * blocks).zip(rows.flat_map(|row| row.chunks_mut(format.block))) {
                let codes = &data.codes.bytes()[index * format.block_bytes()..];
                let zero = zero_points.map_or(format.middle().into(), |zero_points| zero_points[index]);
                for (at, weight) in block.iter_mut().enumerate() {
                    let code = codes[at * format.bits / 8] >> (at * format.bits % 8) & mask;
                    let level = codebook.as_ref().map_or(f32::from(code) - zero, |values| values[usize::from(code)]);
                    *weight = <T as Element>::from_f64((level * scales[index]).into());
                }
            }
            Ok(())
        }))
    }

    /// A bound on the finite weights, from the scales and zero points alone.
    pub(crate) fn magnitude(&self) -> Result<f64> {
        let largest = |values: &[f32]| values.iter().filter(|x| x.is_finite()).fold(0.0, |most, x| x.abs().max(most));
        let level = match (self.format.codebook, self.zero_points()?) {
            (Some(codebook), _) => largest(&codebook.values()),
            (None, None) => self.format.middle().into(),
            (None, Some(zero_points)) => largest(zero_points.as_slice()?) + 2.0 * f32::from(self.format.middle()),
        };
        Ok(f64::from(level) * f64::from(largest(self.scales()?.as_slice()?)))
    }
}

fn widened(numbers: Tensor) -> Result<Tensor> {
    if numbers.dtype() == DType::F32 {
        return Ok(numbers);
    }
    Tensor::build(TensorType::new(DType::F32, numbers.shape())?, |wide: &mut [f32]| {
        match numbers.dtype() {
            DType::U8 => wide.iter_mut().zip(numbers.bytes()).for_each(|(wide, &byte)| *wide = byte.into()),
            DType::F16 => numbers.as_slice::<f16>()?.convert_to_f32_slice(wide),
            DType::BF16 => numbers.as_slice::<bf16>()?.convert_to_f32_slice(wide),
            _ => wide.copy_from_slice(&numbers.to_vec()?),
        }
        Ok(())
    })
}

fn joined(parts: Vec<Tensor>, ty: TensorType) -> Result<Tensor> {
    if let [whole] = &parts[..] {
        return whole.reshape(ty.shape());
    }
    Tensor::build(ty, |bytes: &mut [u8]| {
        let mut filled = 0;
        for part in parts {
            bytes[filled..][..part.bytes().len()].copy_from_slice(part.bytes());
            filled += part.bytes().len();
        }
        Ok(())
    })
}

/// A constant as a view of the row-major matrix `[rows, depth]` that some blocks mean.
struct View {
    whole: BlockMatrix,
    layout: Layout,
}

impl View {
    fn of(constant: &Constant) -> Option<Self> {
        if let Some(whole) = constant.stored_blocks() {
            return Some(Self { whole: whole.clone(), layout: Layout::contiguous(constant.ty().shape()) });
        }
        let dtype = constant.ty().dtype();
        match constant.recipe()? {
            (op @ (Op::Reshape(_) | Op::Transpose(_)), [input]) => {
                let Self { whole, layout } = Self::of(input)?;
                Some(Self { whole, layout: layout.after(op)? })
            }
            (Op::Map(expr), [input]) if dtype.is_float() => {
                Self::of(input).filter(|_| *expr == Expr::conversion(input.ty().dtype(), dtype))
            }
            (&Op::Concat { axis }, parts) => Self::of_parts(parts, axis, constant.ty().shape()),
            _ => None,
        }
    }

    fn of_parts(parts: &[Constant], axis: usize, shape: &[usize]) -> Option<Self> {
        let mut whole = parts.first()?.blocks()?;
        for part in &parts[1..] {
            let part = part.blocks()?;
            if (part.depth, part.format, part.transposed) != (whole.depth, whole.format, whole.transposed) {
                return None;
            }
            whole.outputs += part.outputs;
            whole.parts.extend(part.parts);
        }
        let (mut layout, rank) = (Layout::contiguous(shape), shape.len());
        if whole.transposed {
            layout.strides[rank - 2..].copy_from_slice(&[1, whole.depth]);
        }
        (axis + 2 == rank + usize::from(whole.transposed)).then_some(Self { whole, layout })
    }

    fn matrices(self) -> Option<BlockMatrix> {
        let Self { whole, mut layout } = self;
        let rank = Some(layout.shape.len()).filter(|&rank| rank >= 2)?;
        let is_upright = |layout: &Layout| layout.is_contiguous() && layout.shape[rank - 1] == whole.depth;
        let transposed = !is_upright(&layout);
        if transposed {
            layout.shape.swap(rank - 2, rank - 1);
            layout.strides.swap(rank - 2, rank - 1);
        }
        let (matrices, outputs) = (layout.shape[..rank - 2].iter().product(), layout.shape[rank - 2]);
        is_upright(&layout).then_some(BlockMatrix { matrices, outputs, transposed, ..whole })
    }
}

impl Constant {
    /// Its packed form, if it is one block-quantized matrix: perhaps transposed, with leading axes of size 1, cast to
    /// other floats, or joined with others like it along the outputs.
    pub fn blocks(&self) -> Option<BlockMatrix> {
        self.stacked_blocks().filter(|blocks| blocks.matrices == 1)
    }

    /// As [`Self::blocks`], with any number of matrices, such as one for each expert.
    pub fn stacked_blocks(&self) -> Option<BlockMatrix> {
        View::of(self)?.matrices()
    }
}
