//! How a block-quantized matrix lies on the device: rows of codes in whole chunks, then the scales, then the zero
//! points or the codebook.

use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use megenginelite_graph::{BlockFormat, BlockMatrix, DType, Tensor};

use crate::{DeviceBuffer, Gpu, Result};

/// All that a kernel's choice and arguments depend on.
#[derive(Clone, Copy, Hash)]
pub(crate) struct BlockLayout {
    pub format: BlockFormat,
    pub rows: usize,
    pub depth: usize,
    /// Whether the constant's last two axes are the depth and then the rows.
    pub transposed: bool,
    pub scales: DType,
    pub zero_points: Option<DType>,
}

impl BlockLayout {
    pub fn of(matrix: &BlockMatrix) -> Self {
        let (scales, zero_points) = (matrix.scale_dtype(), matrix.zero_point_dtype());
        let BlockMatrix { format, depth, transposed, .. } = *matrix;
        Self { format, rows: matrix.rows(), depth, transposed, scales, zero_points }
    }

    /// In a row.
    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.format.block)
    }

    pub fn row_bytes(&self) -> usize {
        (self.blocks() * self.format.block_bytes()).next_multiple_of(16)
    }

    pub fn scales_offset(&self) -> usize {
        self.rows * self.row_bytes()
    }

    pub fn zero_points_offset(&self) -> usize {
        (self.scales_offset() + self.rows * self.blocks() * self.scales.size()).next_multiple_of(16)
    }

    pub fn bytes(&self) -> usize {
        let codebook = self.format.codebook.map_or(0, |codebook| size_of_val(&codebook.values()));
        self.zero_points_offset() + self.zero_points.map_or(codebook, |dtype| self.rows * self.blocks() * dtype.size())
    }
}

pub(crate) fn upload(gpu: &Arc<Gpu>, matrix: &BlockMatrix) -> Result<DeviceBuffer> {
    let (layout, data) = (BlockLayout::of(matrix), matrix.data()?);
    let (buffer, codes) = (DeviceBuffer::new(gpu, layout.bytes())?, data.codes.bytes());
    if codes.len() == layout.scales_offset() {
        buffer.write(0, codes)?;
    } else {
        let mut padded = vec![0; layout.scales_offset()];
        for (padded, row) in padded.chunks_mut(layout.row_bytes()).zip(codes.chunks(codes.len() / layout.rows)) {
            padded[..row.len()].copy_from_slice(row);
        }
        buffer.write(0, &padded)?;
    }
    buffer.write(layout.scales_offset(), narrowed(&data.scales, layout.scales)?.bytes())?;
    if let Some((zero_points, dtype)) = data.zero_points.zip(layout.zero_points) {
        buffer.write(layout.zero_points_offset(), narrowed(&zero_points, dtype)?.bytes())?;
    }
    if let Some(codebook) = layout.format.codebook {
        buffer.write(layout.zero_points_offset(), bytemuck::cast_slice(&codebook.values()))?;
    }
    Ok(buffer)
}

/// f32 numbers in the dtype that they were widened from.
fn narrowed(numbers: &Tensor, dtype: DType) -> Result<Tensor> {
    let wide = numbers.as_slice::<f32>()?;
    Tensor::build(numbers.ty().with_dtype(dtype), |bytes: &mut [u8]| {
        match dtype {
            DType::U8 => bytes.iter_mut().zip(wide).for_each(|(byte, &number)| *byte = number as u8),
            DType::F16 => bytemuck::cast_slice_mut::<_, f16>(bytes).convert_from_f32_slice(wide),
            DType::BF16 => bytemuck::cast_slice_mut::<_, bf16>(bytes).convert_from_f32_slice(wide),
            _ => bytes.copy_from_slice(numbers.bytes()),
        }
        Ok(())
    })
}
