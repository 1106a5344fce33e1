//! The packed form of weights that stay as small as the model stores them: quantized, or in 16 bits.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use megenginelite_graph::{BlockData, BlockMatrix, Codebook, DType, Result, Tensor, shape};

use crate::kernels::copy::copy;
use crate::kernels::elementwise::{Block, Plane};
use crate::packing::Unpacked;
use crate::simd::InstructionSet;

/// A matrix is strips of `lanes` columns, one after another. Each lane of a vector is a column, so that a product needs
/// no sums across lanes, and a scale is applied to a whole vector of them at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strips {
    pub lanes: usize,
    pub columns: usize,
    pub depth: usize,
    pub encoding: Encoding,
}

/// What a strip holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// A vector for each element of the depth.
    Floats(DType),
    Blocks(Blocks),
}

/// For each block, vectors of 32-bit words of codes, a vector of scales, and perhaps one of zero points. Within a word,
/// codes are where [`code_shift`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks {
    pub bits: usize,
    /// The codes in a block.
    pub length: usize,
    pub scales: DType,
    pub zero_points: Option<DType>,
    pub codebook: Option<Codebook>,
}

/// Where code number `index` of a word starts. One shift and one mask give four neighbours as bytes, for a dot product.
#[inline(always)]
pub const fn code_shift(bits: usize, index: usize) -> u32 {
    (index % 4 * 8 + index / 4 * bits) as u32
}

/// Moves the codes of a word that has them in order to their [`code_shift`]s.
#[inline(always)]
fn interleave(word: u32, bits: usize) -> u32 {
    let swap = |word: u32, mask: u32, distance: u32| {
        let differing = (word ^ word >> distance) & mask;
        word ^ differing ^ differing << distance
    };
    match bits {
        2 => swap(swap(word, 0x0000_f0f0, 12), 0x00cc_00cc, 6),
        4 => swap(swap(word, 0x0000_ff00, 8), 0x00f0_00f0, 4),
        _ => word,
    }
}

/// Sizes are for one lane.
impl Blocks {
    #[inline(always)]
    pub fn code_bytes(&self) -> usize {
        self.length * self.bits / 8
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.code_bytes() + self.scales.size() + self.zero_points.map_or(0, DType::size)
    }

    /// The zero point where there are none.
    #[inline(always)]
    pub fn middle(&self) -> f32 {
        (1 << (self.bits - 1)) as f32
    }
}

impl Strips {
    pub fn of_blocks(set: InstructionSet, matrix: &BlockMatrix) -> Self {
        let blocks = Blocks {
            bits: matrix.format.bits,
            length: matrix.format.block,
            scales: matrix.exact_scale_dtype(),
            zero_points: matrix.zero_point_dtype(),
            codebook: matrix.format.codebook,
        };
        Self { lanes: set.lanes(), columns: matrix.outputs, depth: matrix.depth, encoding: Encoding::Blocks(blocks) }
    }

    pub fn count(&self) -> usize {
        self.columns.div_ceil(self.lanes)
    }

    #[inline(always)]
    pub fn strip_bytes(&self) -> usize {
        match &self.encoding {
            Encoding::Floats(dtype) => self.lanes * self.depth * dtype.size(),
            Encoding::Blocks(blocks) => self.lanes * self.depth.div_ceil(blocks.length) * blocks.bytes(),
        }
    }

    pub fn matrix_bytes(&self) -> usize {
        self.count().saturating_mul(self.strip_bytes())
    }

    /// Packs whole matrices into `packed`. Lanes past the last column are left as they are.
    pub fn pack_blocks(&self, blocks: &Blocks, data: &BlockData, packed: &mut [u8]) -> Result<()> {
        let (lanes, count, words) = (self.lanes, self.depth.div_ceil(blocks.length), blocks.code_bytes() / 4);
        let (codes, scales) = (data.codes.bytes().as_chunks::<4>().0, data.scales.as_slice::<f32>()?);
        let zero_points = data.zero_points.as_ref().map(Tensor::as_slice::<f32>).transpose()?;
        for (index, strip) in packed.chunks_exact_mut(self.strip_bytes()).enumerate() {
            let (matrix, column) = (index / self.count(), index % self.count() * lanes);
            for (block, record) in strip.chunks_exact_mut(lanes * blocks.bytes()).enumerate() {
                let (to_codes, rest) = record.split_at_mut(lanes * blocks.code_bytes());
                let (to_scales, to_zero_points) = rest.split_at_mut(lanes * blocks.scales.size());
                let to_codes = to_codes.as_chunks_mut::<4>().0;
                for lane in 0..lanes.min(self.columns - column) {
                    let source = (matrix * self.columns + column + lane) * count + block;
                    for (word, &from) in codes[source * words..][..words].iter().enumerate() {
                        to_codes[word * lanes + lane] = from;
                    }
                    write(blocks.scales, to_scales, lane, scales[source]);
                    if let Some((dtype, zero_points)) = blocks.zero_points.zip(zero_points) {
                        write(dtype, to_zero_points, lane, zero_points[source]);
                    }
                }
                for word in to_codes {
                    *word = interleave(u32::from_le_bytes(*word), blocks.bits).to_ne_bytes();
                }
            }
        }
        Ok(())
    }

    /// As [`Self::pack_blocks`], for floats that become `dtype`.
    ///
    /// # Safety
    /// `source` is valid, and is f32 or has that dtype. It has these strips' sizes, for as many matrices as `packed` has
    /// room for.
    pub unsafe fn pack_floats(&self, set: InstructionSet, source: Unpacked<'_>, dtype: DType, packed: &mut [u8]) {
        let (sizes, strides, size) = (&source.layout.shape, &source.layout.strides, source.dtype.size());
        let axis = sizes.len() - 4;
        let mut wide = vec![0.0_f32; if source.dtype == dtype { 0 } else { self.lanes * self.depth }];
        for (index, strip) in packed.chunks_exact_mut(self.strip_bytes()).enumerate() {
            let (matrix, column) = (index / self.count(), index % self.count() * self.lanes);
            let offset = shape::offset_of(matrix, &sizes[..axis], &strides[..axis]) + column * strides[axis];
            let first = source.first.wrapping_add(offset * size).cast_mut();
            let target = if wide.is_empty() { strip.as_mut_ptr() } else { wide.as_mut_ptr().cast() };
            let block = Block {
                rows: self.depth,
                columns: self.lanes.min(self.columns - column),
                sources: [Plane { first, row: strides[axis + 3], column: strides[axis] }; 3],
                target: Plane { first: target, row: self.lanes, column: 1 },
            };
            // SAFETY: the caller's promise, and the block fits its target.
            unsafe { copy(set, size, &block) };
            match dtype {
                _ if wide.is_empty() => {}
                DType::F16 => bytemuck::cast_slice_mut::<u8, f16>(strip).convert_from_f32_slice(&wide),
                _ => strip.as_chunks_mut().0.iter_mut().zip(&wide).for_each(|(to, &from)| *to = top_half(from)),
            }
        }
    }

    /// Writes the `depth` weights of one column of a packed matrix.
    pub fn unpack_column(&self, matrix: &[u8], column: usize, weights: &mut [f32]) {
        let (lanes, lane) = (self.lanes, column % self.lanes);
        let strip = &matrix[column / lanes * self.strip_bytes()..][..self.strip_bytes()];
        let blocks = match &self.encoding {
            Encoding::Blocks(blocks) => blocks,
            &Encoding::Floats(dtype) => {
                weights.iter_mut().enumerate().for_each(|(at, weight)| *weight = read(dtype, strip, at * lanes + lane));
                return;
            }
        };
        let (codebook, mask) = (blocks.codebook.map(|codebook| codebook.values()), (1 << blocks.bits) - 1);
        for (record, weights) in strip.chunks_exact(lanes * blocks.bytes()).zip(weights.chunks_mut(blocks.length)) {
            let (codes, rest) = record.split_at(lanes * blocks.code_bytes());
            let (scales, zero_points) = rest.split_at(lanes * blocks.scales.size());
            let scale = read(blocks.scales, scales, lane);
            let zero = blocks.zero_points.map_or(blocks.middle(), |dtype| read(dtype, zero_points, lane));
            for (word, weights) in weights.chunks_mut(32 / blocks.bits).enumerate() {
                let word = u32::from_ne_bytes(codes.as_chunks().0[word * lanes + lane]);
                for (index, weight) in weights.iter_mut().enumerate() {
                    let code = word >> code_shift(blocks.bits, index) & mask;
                    *weight = codebook.as_ref().map_or(code as f32 - zero, |values| values[code as usize]) * scale;
                }
            }
        }
    }
}

/// The bytes of a bf16, with no rounding.
#[inline]
fn top_half(value: f32) -> [u8; 2] {
    ((value.to_bits() >> 16) as u16).to_ne_bytes()
}

/// `value` is one that `dtype` holds exactly.
#[inline]
fn write(dtype: DType, numbers: &mut [u8], at: usize, value: f32) {
    match dtype {
        DType::U8 => numbers[at] = value as u8,
        DType::F16 => numbers.as_chunks_mut().0[at] = f16::from_f32(value).to_ne_bytes(),
        DType::BF16 => numbers.as_chunks_mut().0[at] = top_half(value),
        _ => numbers.as_chunks_mut().0[at] = value.to_ne_bytes(),
    }
}

#[inline]
fn read(dtype: DType, numbers: &[u8], at: usize) -> f32 {
    match dtype {
        DType::U8 => numbers[at].into(),
        DType::F16 => f16::from_ne_bytes(numbers.as_chunks().0[at]).into(),
        DType::BF16 => bf16::from_ne_bytes(numbers.as_chunks().0[at]).into(),
        _ => f32::from_ne_bytes(numbers.as_chunks().0[at]),
    }
}
