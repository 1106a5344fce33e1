//! Rearranges stored codes of a few bits into the form of a block-quantized constant. Each result is made only when a
//! back end packs it, by a direct loop, since these are most of a model's bytes.

use megenginelite_graph::{BlockData, BlockFormat, Constant, DType, Result, Tensor, TensorType, ensure};

/// The code at `index` of a row that has its lowest bits first.
#[inline]
fn code(row: &[u8], index: usize, bits: usize) -> u8 {
    row[index * bits / 8] >> (index * bits % 8) & (u8::MAX >> (8 - bits))
}

/// The bytes in each of the `rows` rows of `packed`, which must hold `count` codes.
fn row_bytes(packed: &Constant, [rows, count]: [usize; 2], bits: usize) -> Result<usize> {
    let (ty, bytes) = (packed.ty(), packed.ty().count().checked_div(rows).unwrap_or(0));
    let fits = ty.dtype() == DType::U8 && bytes * rows == ty.count() && bytes >= (count * bits).div_ceil(8).max(1);
    ensure!(fits, InvalidModel, "{ty} does not hold {rows} rows of {count} numbers of {bits} bits");
    Ok(bytes)
}

/// The codes of `packed`, whose rows each start on a byte, as a u8 each.
pub fn unpacked(packed: &Constant, shape: [usize; 2], bits: usize) -> Result<Constant> {
    let (bytes, ty) = (row_bytes(packed, shape, bits)?, TensorType::new(DType::U8, shape)?);
    let is_tight = bytes == (shape[1] * bits).div_ceil(8);
    ensure!(is_tight, InvalidModel, "{} is too large for {shape:?} numbers of {bits} bits", packed.ty());
    Ok(Constant::converted(("unpacked codes", bits), [packed.clone()], ty, move |[packed], codes| {
        for (from, to) in packed.bytes().chunks(bytes).zip(codes.chunks_mut(shape[1])) {
            to.iter_mut().enumerate().for_each(|(at, byte)| *byte = code(from, at, bits));
        }
        Ok(())
    }))
}

/// `packed` with the codes of each row taken in `order`, a permutation.
pub fn reordered(packed: &Constant, rows: usize, bits: usize, order: Vec<i32>) -> Result<Constant> {
    let bytes = row_bytes(packed, [rows, order.len()], bits)?;
    let method = ("reordered codes", rows, bits, order.clone());
    Ok(Constant::converted(method, [packed.clone()], packed.ty().clone(), move |[packed], reordered| {
        for (from, to) in packed.bytes().chunks(bytes).zip(reordered.chunks_mut(bytes)) {
            for (at, &column) in order.iter().enumerate() {
                to[at * bits / 8] |= code(from, column as usize, bits) << (at * bits % 8);
            }
        }
        Ok(())
    }))
}

/// `packed` with the two codes of each byte swapped.
pub fn lowest_first(packed: &Constant) -> Constant {
    Constant::converted("swapped codes", [packed.clone()], packed.ty().clone(), |[packed], swapped| {
        swapped.iter_mut().zip(packed.bytes()).for_each(|(to, from)| *to = from.rotate_left(4));
        Ok(())
    })
}

/// Integers of `bits` bits that are held in a u8 or an i8 each, with blocks along `axis`, as a matrix whose last axis is
/// that one. `None` unless they are such a matrix, with a scale and perhaps a zero point for each block.
pub fn matrix(
    stored: BlockData<Constant>,
    bits: usize,
    block: usize,
    axis: usize,
    dtype: DType,
) -> Result<Option<Constant>> {
    let (ty, is_signed) = (stored.codes.ty(), stored.codes.ty().dtype() == DType::I8);
    let has_zero_points = stored.zero_points.is_some() || !is_signed;
    let format = BlockFormat { bits, block, has_zero_points, codebook: None, allows_int8: false };
    let is_bytes = is_signed || ty.dtype() == DType::U8;
    let (&[down, across], true) = (ty.shape(), is_bytes && format.is_valid() && ty.count() > 0) else {
        return Ok(None);
    };
    let ([outputs, depth], mut per_block) = (if axis == 0 { [across, down] } else { [down, across] }, [down, across]);
    per_block[axis] = depth.div_ceil(block);
    let scales_fit = stored.scales.ty().shape() == per_block && stored.scales.ty().dtype().is_float();
    let fits = |zero_points: &Constant| zero_points.ty().shape() == per_block && zero_points.ty().dtype() == ty.dtype();
    // Padding a short row to one long block would take more memory than floats.
    if !scales_fit || !stored.zero_points.as_ref().is_none_or(fits) || block > 4 * depth || !dtype.is_float() {
        return Ok(None);
    }
    let upright = |part: &Constant| if axis == 0 { transposed(part) } else { Ok(part.clone()) };
    let (offset, blocks) = (if is_signed { format.middle() } else { 0 }, per_block[axis]);
    let zero_points = match &stored.zero_points {
        Some(zero_points) => Some(packed(&upright(zero_points)?, blocks, 8, offset)?),
        None if is_signed => None,
        None => Some(Constant::converted("zeros", [], TensorType::new(DType::U8, per_block)?, |[], _| Ok(()))),
    };
    let codes = packed(&upright(&stored.codes)?, blocks * format.block_bytes(), bits, offset)?;
    let data = BlockData { codes, scales: upright(&stored.scales)?, zero_points };
    Constant::from_blocks(dtype, [outputs, depth], format, data).map(Some)
}

/// The matrix of bytes `values`, each plus `offset`, as rows of `bytes` bytes of codes.
fn packed(values: &Constant, bytes: usize, bits: usize, offset: u8) -> Result<Constant> {
    let [rows, count] = [0, 1].map(|axis| values.ty().shape()[axis]);
    let ty = TensorType::new(DType::U8, [rows, bytes])?;
    Ok(Constant::converted(("packed codes", bits, offset), [values.clone()], ty, move |[values], packed| {
        for (from, to) in values.bytes().chunks(count).zip(packed.chunks_mut(bytes)) {
            for (values, byte) in from.chunks(8 / bits).zip(to) {
                let code = |value: &u8| value.wrapping_add(offset) & (u8::MAX >> (8 - bits));
                *byte = values.iter().enumerate().fold(0, |byte, (at, value)| byte | code(value) << (at * bits));
            }
        }
        Ok(())
    }))
}

fn transposed(matrix: &Constant) -> Result<Constant> {
    let ty = TensorType::new(matrix.ty().dtype(), [1, 0].map(|axis| matrix.ty().shape()[axis]))?;
    Ok(Constant::converted("transposed", [matrix.clone()], ty, |[matrix], to| {
        match matrix.dtype().size() {
            1 => transpose::<1>(matrix, to),
            2 => transpose::<2>(matrix, to),
            4 => transpose::<4>(matrix, to),
            _ => transpose::<8>(matrix, to),
        }
        Ok(())
    }))
}

fn transpose<const SIZE: usize>(matrix: &Tensor, to: &mut [u8]) {
    /// The rows that are read side by side, and so stay in the cache.
    const BAND: usize = 64;
    let (rows, columns) = (matrix.shape()[0], matrix.shape()[1]);
    let (from, to) = (matrix.bytes().as_chunks::<SIZE>().0, to.as_chunks_mut::<SIZE>().0);
    for band in (0..rows).step_by(BAND) {
        for column in 0..columns {
            (band..rows.min(band + BAND)).for_each(|row| to[column * rows + row] = from[row * columns + column]);
        }
    }
}
