//! Steps on weights that stay in memory as small as the model stores them: quantized, or in 16 bits.

pub mod experts;
pub mod lookup;
pub mod product;

use megenginelite_graph::Constant;

use crate::kernels::dots::Words;
use crate::planner::Planner;
use crate::weights::Compact;

/// From this many on, weights are worth more as they are stored than ready to multiply.
pub const NARROW_WEIGHTS: usize = 64 << 10;

/// The right operand of a product of floats, if it is one to keep small.
pub fn weights(planner: &Planner, right: &Constant) -> Option<Compact> {
    // With bf16 as the precision, the usual panels have 16 bits too.
    let keeps_halves = || {
        let is_large = right.ty().count() >= NARROW_WEIGHTS;
        is_large && planner.gemm(right.ty().dtype()).words == Words::F32 && right.exact_half().is_some()
    };
    Compact::of_blocks(planner.set, right, true)
        .or_else(|| keeps_halves().then(|| Compact::of_floats(planner.set, right, true))?)
}
