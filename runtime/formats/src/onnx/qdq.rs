//! Makes models in QDQ form, where float operators sit between `DequantizeLinear` and `QuantizeLinear`, run in integers.
//!
//! - `Conv`, `MatMul` and `Gemm` are also given what their operands were dequantized from, and multiply that if they can.
//! - An operator that only moves or picks elements runs before the dequantization instead of after it.
//! - Quantizing what was just dequantized, with the same parameters, is dropped.
//!
//! Dequantizations that nothing reads any more vanish when the graph is traced. What remains around an addition or an
//! activation is elementwise, and fuses into one kernel.

use megenginelite_graph::Result;
use megenginelite_graph::program::{Action, Slot};

use super::compiler::Compiler;
use super::operators::Operator;
use super::site::Site;

/// Where the six quantized inputs of a product start: data, scale and zero point, for each operand.
pub const QUANTIZED_INPUTS: usize = 3;

/// A `DequantizeLinear` without blocks.
#[derive(Clone)]
pub struct Dequantized {
    /// The data, the scale and the zero point.
    inputs: [Slot; 3],
    axis: i64,
    action: Action,
}

impl<'a> Compiler<'a> {
    /// Compiles the node if any of the above applies to it.
    pub fn keep_quantized(
        &mut self,
        operator: &Operator,
        site: &mut Site<'a>,
        inputs: &[Slot],
    ) -> Result<Option<Vec<Slot>>> {
        let padded: [Slot; 3] = std::array::from_fn(|index| inputs.get(index).copied().unwrap_or(self.absent));
        let [first, second] = [0, 1].map(|index| self.dequantized.get(&padded[index]).cloned());
        Ok(Some(match (operator.name, first, second) {
            ("DequantizeLinear", ..) if site.clone().int_or("block_size", 0)? == 0 => {
                let axis = site.clone().int_or("axis", 1)?;
                vec![self.dequantize(Dequantized { inputs: padded, axis, action: (operator.read)(site)? })]
            }
            ("Conv" | "MatMul" | "Gemm", Some(first), Some(second)) => {
                site.dequantized_axes = Some([first.axis, second.axis]);
                self.emit((operator.read)(site)?, &[padded, first.inputs, second.inputs].concat(), 1)
            }
            ("MaxPool" | "Reshape" | "Transpose" | "Flatten" | "Squeeze" | "Unsqueeze", Some(mut source), _)
                if site.outputs.len() == 1 && self.is_uniform(&source) =>
            {
                source.inputs[0] =
                    self.emit((operator.read)(site)?, &[&source.inputs[..1], &inputs[1..]].concat(), 1)[0];
                vec![self.dequantize(source)]
            }
            ("QuantizeLinear", Some(source), _) if self.is_uniform(&source) && self.undoes(&source, site, padded) => {
                (operator.read)(site)?;
                vec![source.inputs[0]]
            }
            _ => return Ok(None),
        }))
    }

    fn dequantize(&mut self, source: Dequantized) -> Slot {
        let output = self.emit(source.action.clone(), &source.inputs, 1)[0];
        self.dequantized.insert(output, source);
        output
    }

    /// Whether one positive scale serves every element, so that dequantizing keeps their order.
    fn is_uniform(&self, source: &Dequantized) -> bool {
        let scale = self.program.as_constant(source.inputs[1]).filter(|scale| scale.ty().count() == 1);
        scale.and_then(|scale| scale.uniform()).is_some_and(|scale| scale.to_f64() > 0.0)
    }

    fn undoes(&self, source: &Dequantized, site: &Site, inputs: [Slot; 3]) -> bool {
        let constant = |slot| self.program.as_constant(slot);
        let same = |index: usize| constant(inputs[index]).is_some_and(|it| Some(it) == constant(source.inputs[index]));
        let is_byte = constant(inputs[2]).is_some_and(|zero| zero.ty().dtype().size() == 1);
        same(1) && same(2) && is_byte && site.inputs.iter().all(|input| input.narrow.is_none())
    }
}
