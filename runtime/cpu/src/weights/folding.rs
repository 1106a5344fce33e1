//! Computes large lazy constants, such as dequantized weights or their sums, with the kernels. The reference takes
//! ten times as long, which would be most of a model's start.

use std::collections::HashMap;

use megenginelite_graph::{AlignedBytes, Builder, Constant, Op, Result, Schedule, Tensor, Value, Watch, passes};

use crate::simd::InstructionSet;
use crate::{Cpu, Options, ThreadPool};

/// With fewer elements than this, planning would take longer than the reference.
const WORTH_PLANNING: usize = 16 << 10;

fn is_laborious(constant: &Constant) -> bool {
    let is_large = |constant: &Constant| constant.ty().count() >= WORTH_PLANNING;
    constant.recipe().is_some_and(|(op, inputs)| {
        let moves_data = !matches!(op, Op::Reshape(_)) && (is_large(constant) || inputs.iter().any(is_large));
        moves_data || inputs.iter().any(is_laborious)
    })
}

/// The contents of `constant`.
pub fn tensor(set: InstructionSet, constant: &Constant) -> Result<Tensor> {
    if !is_laborious(constant) || constant.ty().count() == 0 {
        return constant.tensor();
    }
    let mut recipe = Recipe::default();
    let result = recipe.add(constant)?;
    let schedule = Schedule::new(&passes::fuse(&recipe.builder.finish(&[result]))?);
    let (cpu, pool) =
        (Cpu::new(Options { instruction_set: Some(set), ..Options::default() })?, ThreadPool::new(1, None)?);
    let executable = cpu.compile(schedule, &pool, None)?;
    let mut workspace = AlignedBytes::zeroed(executable.workspace_bytes(1))?;
    let inputs: Vec<_> = recipe.inputs.iter().map(Tensor::bytes).collect();
    Tensor::build(constant.ty().clone(), |output| {
        executable.run(&pool, &mut workspace, &inputs, &mut [output], &mut Watch::default())
    })
}

/// A graph whose inputs are what a constant is made from. As constants they would only be folded again.
#[derive(Default)]
struct Recipe {
    builder: Builder,
    inputs: Vec<Tensor>,
    /// By the constant's key.
    values: HashMap<u128, Value>,
}

impl Recipe {
    fn add(&mut self, constant: &Constant) -> Result<Value> {
        if let Some(&value) = self.values.get(&constant.key()) {
            return Ok(value);
        }
        let value = match constant.recipe().filter(|_| is_laborious(constant)) {
            Some((op, inputs)) => {
                let inputs = inputs.iter().map(|input| self.add(input)).collect::<Result<Vec<_>>>()?;
                self.builder.push(op.sized(), &inputs)?
            }
            None => {
                self.inputs.push(constant.tensor()?);
                self.builder.input(constant.ty())?
            }
        };
        self.values.insert(constant.key(), value);
        Ok(value)
    }
}
