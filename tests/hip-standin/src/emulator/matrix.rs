//! MFMA and WMMA with a 16x16 result, laid out as AMD's matrix instruction calculator gives them.

use half::{bf16, f16};

use super::Result;
use super::float::widen;
use super::syntax::{Operand, Place, Syntax};
use super::wave::Wave;
use crate::settings::Target;

#[derive(Clone, Copy, PartialEq)]
enum Element {
    F32,
    /// f32 with a mantissa of 10 bits.
    Xf32,
    F16 {
        flushes: bool,
    },
    Bf16,
    Byte {
        signed: bool,
    },
}

/// D = A x B + C. Lane `l` holds values of row `l % 16` of A, and of column `l % 16` of B, C and D.
pub struct Matrix {
    /// D, A, B and C.
    operands: [Operand; 4],
    elements: [Element; 2],
    /// gfx11's layout: both halves of the wave hold all of A and B, and take the rows of D in turns.
    repeated: bool,
}

impl Matrix {
    pub fn decode(syntax: &Syntax, target: &Target) -> Result<Self> {
        syntax.allow(if syntax.name.ends_with("iu8") { "neg_lo" } else { "" })?;
        let (_, form) = syntax.name.split_once("32_16x16x").ok_or("its shape is unknown")?;
        let element = |side: usize| match form.replace('_', "").as_str() {
            "4f32" => Ok(Element::F32),
            "8xf32" => Ok(Element::Xf32),
            "16f16" => Ok(Element::F16 { flushes: target.flushes_f16() }),
            "16bf16" | "16bf161k" => Ok(Element::Bf16),
            "16i8" | "32i8" => Ok(Element::Byte { signed: true }),
            "16iu8" => Ok(Element::Byte { signed: syntax.bit("neg_lo", side) == Some(true) }),
            _ => Err("its type is unknown"),
        };
        let operands = [syntax.operand(0)?, syntax.operand(1)?, syntax.operand(2)?, syntax.operand(3)?];
        Ok(Self { operands, elements: [element(0)?, element(1)?], repeated: target.generation == 11 })
    }

    pub fn execute(&self, wave: &mut Wave) -> Result {
        self.operands.iter().try_for_each(|operand| wave.check_ready(operand))?;
        if wave.active_lanes().count() < wave.lanes {
            return Err("some lanes are idle".into());
        }
        let ((a, depth), (b, _)) = (self.gather(wave, 0)?, self.gather(wave, 1)?);
        // In f64, bytes add up exactly, and floats with one rounding.
        let mut product = [[0.0; 16]; 16];
        for (a, b) in a[..depth].iter().zip(&b) {
            for (row, a) in product.iter_mut().zip(a) {
                row.iter_mut().zip(b).for_each(|(sum, b)| *sum += a * b);
            }
        }
        let Operand { place: Place::Vector(first), words, .. } = self.operands[0] else {
            return Err("the result is not in vector registers".into());
        };
        let before = (0..words).map(|word| register(wave, &self.operands[3], word)).collect::<Result<Vec<_>>>()?;
        for (word, before) in before.iter().enumerate() {
            for (lane, &before) in before[..wave.lanes].iter().enumerate() {
                let row = if self.repeated { 2 * word + lane / 16 } else { lane / 16 * words + word };
                wave.vectors[first + word][lane] = match self.elements[0] {
                    Element::Byte { .. } => before.wrapping_add_signed(product[row][lane % 16] as i32),
                    _ => ((f64::from(f32::from_bits(before)) + product[row][lane % 16]) as f32).to_bits(),
                };
            }
        }
        Ok(())
    }

    /// A or B, by k and then by row or column; and the depth. gfx12 orders k otherwise, but alike on both sides.
    fn gather(&self, wave: &Wave, side: usize) -> Result<([[f64; 16]; 32], usize)> {
        let (operand, element) = (&self.operands[1 + side], self.elements[side]);
        let per_word = match element {
            Element::F32 | Element::Xf32 => 1,
            Element::Byte { .. } => 4,
            _ => 2,
        };
        let (held, lanes) = (operand.words * per_word, if self.repeated { 16 } else { wave.lanes });
        let mut values = [[0.0; 16]; 32];
        for word in 0..operand.words {
            let register = register(wave, operand, word)?;
            if self.repeated && register[..16] != register[16..32] {
                return Err("an operand differs between the halves of the wave".into());
            }
            for (lane, bits) in register[..lanes].iter().enumerate() {
                for index in 0..per_word {
                    let bits = bits >> (32 / per_word * index);
                    values[lane / 16 * held + word * per_word + index][lane % 16] = match element {
                        Element::F32 => f32::from_bits(bits).into(),
                        Element::Xf32 => f32::from_bits(bits & !0x1fff).into(),
                        Element::F16 { flushes } => widen(f16::from_bits(bits as u16), flushes).into(),
                        Element::Bf16 => bf16::from_bits(bits as u16).to_f32().into(),
                        Element::Byte { signed: true } => (bits as i8).into(),
                        Element::Byte { signed: false } => (bits as u8).into(),
                    };
                }
            }
        }
        Ok((values, lanes / 16 * held))
    }
}

fn register(wave: &Wave, operand: &Operand, word: usize) -> Result<[u32; 64]> {
    match operand.place {
        Place::Vector(first) => Ok(wave.vectors[first + word]),
        Place::Integer(value) => Ok([value as u32; 64]),
        Place::Float(value) => Ok([(value as f32).to_bits(); 64]),
        other => Err(format!("{other:?} cannot be its operand")),
    }
}
