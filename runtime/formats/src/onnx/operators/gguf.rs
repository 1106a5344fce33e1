//! `DequantizePacked`: the block formats of GGUF, but for those that need a codebook of lattice points.

use half::f16;
use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Result, Tensor, TensorType, ensure, error};

use super::{Operator, host};
use crate::onnx::site::Site;
use crate::quoted;

pub const OPERATORS: &[Operator] = &[host("DequantizePacked", 1, dequantize_packed)];

/// A name, the elements and the bytes of a block, and what gives one element of a block.
struct BlockFormat(&'static str, usize, usize, fn(&[u8], usize) -> f32);

const FORMATS: &[BlockFormat] = &[
    BlockFormat("q1_0", 128, 18, |block, at| half(block, 0) * (2 * code(&block[2..], 1, 1, at) - 1) as f32),
    BlockFormat("q2_0", 64, 18, |block, at| half(block, 0) * (code(&block[2..], 2, 1, at) - 1) as f32),
    BlockFormat("q4_0", 32, 18, |block, at| half(block, 0) * (code(&block[2..], 4, 16, at) - 8) as f32),
    BlockFormat("q4_1", 32, 20, |block, at| half(block, 0) * code(&block[4..], 4, 16, at) as f32 + half(block, 2)),
    BlockFormat("q5_0", 32, 22, |block, at| half(block, 0) * (five_bits(&block[2..], at) - 16) as f32),
    BlockFormat("q5_1", 32, 24, |block, at| half(block, 0) * five_bits(&block[4..], at) as f32 + half(block, 2)),
    BlockFormat("q8_0", 32, 34, |block, at| half(block, 0) * signed(block[2 + at])),
    BlockFormat("q8_1", 32, 36, |block, at| half(block, 0) * signed(block[4 + at])),
    BlockFormat("q2_k", 256, 84, q2_k),
    BlockFormat("q3_k", 256, 110, q3_k),
    BlockFormat("q4_k", 256, 144, |block, at| with_six_bit_scales(block, at, code(&block[16..], 4, 32, at))),
    BlockFormat("q5_k", 256, 176, q5_k),
    BlockFormat("q6_k", 256, 210, q6_k),
    BlockFormat("q8_k", 256, 292, |block, at| {
        f32::from_le_bytes([0, 1, 2, 3].map(|byte| block[byte])) * signed(block[4 + at])
    }),
    BlockFormat("iq4_nl", 32, 18, |block, at| half(block, 0) * uneven(code(&block[2..], 4, 16, at))),
    BlockFormat("iq4_xs", 256, 136, iq4_xs),
    BlockFormat("tq1_0", 256, 54, tq1_0),
    BlockFormat("tq2_0", 256, 66, |block, at| half(block, 64) * (code(block, 2, 32, at) - 1) as f32),
    BlockFormat("mxfp4", 32, 17, |block, at| {
        libm::ldexpf(float4(code(&block[1..], 4, 16, at)), i32::from(block[0]) - 127)
    }),
    BlockFormat("nvfp4", 64, 36, |block, at| float8_scale(block[at / 16]) * float4(code(&block[4..], 4, 8, at))),
];

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).into()
}

fn signed(byte: u8) -> f32 {
    byte.cast_signed().into()
}

/// Code `at`, where each `stride` bytes hold as many codes in their lowest `bits`, then as many in the next, and so on.
fn code(bytes: &[u8], bits: usize, stride: usize, at: usize) -> i32 {
    let (layer, layers) = (at / stride, 8 / bits);
    i32::from(bytes[layer / layers * stride + at % stride] >> (layer % layers * bits)) & ((1 << bits) - 1)
}

/// The top bits of 32 codes come first.
fn five_bits(bytes: &[u8], at: usize) -> i32 {
    code(bytes, 1, 1, at) << 4 | code(&bytes[4..], 4, 16, at)
}

fn uneven(code: i32) -> f32 {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    LEVELS[code as usize].into()
}

fn float4(code: i32) -> f32 {
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code as usize % 8] * if code < 8 { 1.0 } else { -1.0 }
}

/// Four bits of exponent and three of mantissa. The sign is ignored, and the code of NaN gives 0.
fn float8_scale(byte: u8) -> f32 {
    match (i32::from(byte >> 3 & 15), f32::from(byte & 7)) {
        _ if byte == 0x7f => 0.0,
        (0, fraction) => libm::ldexpf(fraction, -9),
        (exponent, fraction) => libm::ldexpf(8.0 + fraction, exponent - 10),
    }
}

fn q2_k(block: &[u8], at: usize) -> f32 {
    let (scale, offset) = (block[at / 16] & 15, block[at / 16] >> 4);
    half(block, 80) * f32::from(scale) * code(&block[16..], 2, 32, at) as f32 - half(block, 82) * f32::from(offset)
}

fn q3_k(block: &[u8], at: usize) -> f32 {
    let scale = code(&block[104..], 2, 4, at / 16) << 4 | code(&block[96..], 4, 8, at / 16);
    let value = code(block, 1, 32, at) << 2 | code(&block[32..], 2, 32, at);
    half(block, 108) * (scale - 32) as f32 * (value - 4) as f32
}

/// Each 32 values have a scale and an offset. The first four of each fill the low bits of a byte; the last four
/// take the bits above those, and half a byte further on.
fn with_six_bit_scales(block: &[u8], at: usize, value: i32) -> f32 {
    let [scale, offset] = [0, 4].map(|side| match at / 32 {
        part @ ..4 => block[4 + side + part] & 63,
        part => block[side + part] >> 6 << 4 | block[8 + part] >> side & 15,
    });
    half(block, 0) * f32::from(scale) * value as f32 - half(block, 2) * f32::from(offset)
}

fn q5_k(block: &[u8], at: usize) -> f32 {
    with_six_bit_scales(block, at, code(&block[16..], 1, 32, at) << 4 | code(&block[48..], 4, 32, at))
}

fn q6_k(block: &[u8], at: usize) -> f32 {
    let value = code(&block[128..], 2, 32, at) << 4 | code(block, 4, 64, at);
    half(block, 208) * signed(block[192 + at / 16]) * (value - 32) as f32
}

fn iq4_xs(block: &[u8], at: usize) -> f32 {
    let scale = code(&block[2..], 2, 1, at / 32) << 4 | code(&block[4..], 4, 1, at / 32);
    half(block, 0) * (scale - 32) as f32 * uneven(code(&block[8..], 4, 16, at))
}

/// A byte is a fraction whose first ternary digits are the codes. Three runs of bytes hold 160, 80 and 16 of them.
fn tq1_0(block: &[u8], at: usize) -> f32 {
    let (first, stride, at) = match at {
        ..160 => (0, 32, at),
        160..240 => (32, 16, at - 160),
        _ => (48, 4, at - 240),
    };
    let fraction = block[first + at % stride].wrapping_mul(3_u8.pow((at / stride) as u32));
    half(block, 52) * (i32::from(fraction) * 3 / 256 - 1) as f32
}

fn dequantize_packed(site: &mut Site) -> Result<Action> {
    let name = site.required("format", Site::text)?;
    let format = FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0));
    let &BlockFormat(_, elements, bytes, element) =
        format.ok_or_else(|| error!(Unsupported, "format = {}", quoted(name)))?;
    let ty = TensorType::new(site.dtype("output_dtype")?.unwrap_or(DType::F32), site.counts("shape", 0)?)?;
    let is_whole = ty.shape().last().is_some_and(|width| width.is_multiple_of(elements));
    ensure!(is_whole, InvalidModel, "the rows of {ty} are not whole blocks of {elements}");
    site.limits().check_memory(ty.bytes())?;
    Ok(Action::host(move |args| {
        let (x, needed) = (args.get(0)?, ty.count() / elements * bytes);
        ensure!(
            x.dtype() == DType::U8 && x.count() == needed,
            InvalidModel,
            "{ty} takes {needed} bytes, not {}",
            x.ty()
        );
        let data = x.bytes();
        Tensor::from_fn(ty.clone(), |at| f64::from(element(&data[at / elements * bytes..], at % elements)).into())
    }))
}
