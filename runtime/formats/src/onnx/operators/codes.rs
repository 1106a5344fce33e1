//! Rearranges stored codes of a few bits into the form of a block-quantized constant. Each result is made only when a
//! back end packs it, by a direct loop, since these are most of a model's bytes.

use megenginelite_graph::{Constant, DType, Result, TensorType, ensure};

/// The code at `index` of a row that has its lowest bits first.
#[inline]
fn code(row: &[u8], index: usize, bits: usize) -> u8 {
    row[index * bits / 8] >> (index * bits % 8) & (u8::MAX >> (8 - bits))
}

/// The bytes in each of the `rows` rows of `packed`, which must hold `count` codes.
fn row_bytes(packed: &Constant, [rows, count]: [usize; 2], bits: usize) -> Result<usize> {
    let (ty, bytes) = (packed.ty(), packed.ty().count() / rows);
    let fits = ty.dtype() == DType::U8 && bytes * rows == ty.count() && bytes >= (count * bits).div_ceil(8);
    ensure!(fits, InvalidModel, "{ty} does not hold {rows} rows of {count} numbers of {bits} bits");
    Ok(bytes)
}

/// The codes of `packed`, whose rows each start on a byte, as f32 of `shape`.
pub fn as_floats(packed: &Constant, shape: [usize; 2], bits: usize) -> Result<Constant> {
    let (bytes, ty) = (row_bytes(packed, shape, bits)?, TensorType::new(DType::F32, shape)?);
    let is_tight = bytes == (shape[1] * bits).div_ceil(8);
    ensure!(is_tight, InvalidModel, "{} is too large for {shape:?} zero points of {bits} bits", packed.ty());
    Ok(Constant::converted(("codes as floats", bits), [packed.clone()], ty, move |[packed], floats| {
        for (from, to) in packed.bytes().chunks(bytes).zip(floats.as_chunks_mut().0.chunks_mut(shape[1])) {
            to.iter_mut().enumerate().for_each(|(at, float)| *float = f32::from(code(from, at, bits)).to_ne_bytes());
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
