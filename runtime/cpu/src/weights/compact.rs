//! Finds the constants that are packed as [`Strips`], and packs them.

use megenginelite_graph::schedule::Layout;
use megenginelite_graph::{BlockMatrix, Constant, DType, Op, Result};

use super::recipe::{self, Scaled, View};
use crate::packing::Unpacked;
use crate::simd::InstructionSet;
use crate::strips::{Encoding, Strips};

/// A stack of matrices, often of one, as the model stores it.
#[derive(Clone)]
pub struct Compact {
    pub strips: Strips,
    pub matrices: usize,
    source: StoredWeights,
}

#[derive(Clone)]
enum StoredWeights {
    Blocks(BlockMatrix),
    /// A view with the shape `[.., columns, 1, 1, depth]`.
    Floats(Constant, Layout),
}

impl Compact {
    /// `constant` if it is quantized in blocks along the depth, which is its last axis unless it is `transposed`.
    pub fn of_blocks(set: InstructionSet, constant: &Constant, transposed: bool) -> Option<Self> {
        let blocks = constant.stacked_blocks().filter(|blocks| blocks.transposed == transposed)?;
        Some(Self {
            strips: Strips::of_blocks(set, &blocks),
            matrices: blocks.matrices,
            source: StoredWeights::Blocks(blocks),
        })
    }

    /// The same for floats, which take 16 bits if that loses nothing.
    pub fn of_floats(set: InstructionSet, constant: &Constant, transposed: bool) -> Option<Self> {
        let constant = constant.before_widening().unwrap_or_else(|| constant.clone());
        let dtype = constant.exact_half().unwrap_or(constant.ty().dtype());
        let (batch, &[down, across]) = constant.ty().shape().split_last_chunk()?;
        let (mut order, rank): (Vec<_>, _) = ((0..batch.len() + 2).collect(), batch.len());
        if transposed {
            order.swap(rank, rank + 1);
        }
        let [columns, depth] = if transposed { [across, down] } else { [down, across] };
        let arrangement = [Op::Transpose(order), Op::Reshape([batch, &[columns, 1, 1, depth]].concat())];
        let (root, layout) = recipe::arranged(&constant, &arrangement).ok()?;
        (dtype.is_half() || dtype == DType::F32).then(|| Self {
            strips: Strips { lanes: set.lanes(), columns, depth, encoding: Encoding::Floats(dtype) },
            matrices: batch.iter().product(),
            source: StoredWeights::Floats(root.clone(), layout),
        })
    }

    /// Whether the model allows the other operand of a product to be quantized.
    pub fn allows_int8(&self) -> bool {
        matches!(&self.source, StoredWeights::Blocks(blocks) if blocks.format.allows_int8)
    }

    pub fn bytes(&self) -> usize {
        self.strips.matrix_bytes().saturating_mul(self.matrices)
    }

    /// The key of its data, and the view of that, if there is a choice.
    pub fn identity(&self) -> (u128, Option<&Layout>) {
        match &self.source {
            StoredWeights::Blocks(blocks) => (blocks.key(), None),
            StoredWeights::Floats(root, layout) => (root.key(), Some(layout)),
        }
    }

    /// `packed` has [`Self::bytes`].
    pub(super) fn pack(&self, set: InstructionSet, packed: &mut [u8]) -> Result<()> {
        assert_eq!(packed.len(), self.bytes());
        match (&self.source, &self.strips.encoding) {
            (StoredWeights::Blocks(matrix), Encoding::Blocks(blocks)) => {
                self.strips.pack_blocks(blocks, &matrix.data()?, packed)
            }
            (StoredWeights::Floats(root, layout), &Encoding::Floats(packed_as)) => {
                let View { tensor, layout } = &Scaled::new(set, root, layout, false)?.data;
                let dtype = tensor.dtype();
                let source = Unpacked { first: tensor.bytes()[layout.offset * dtype.size()..].as_ptr(), dtype, layout };
                // SAFETY: the strips were made for this view, and the memory for the strips.
                unsafe { self.strips.pack_floats(set, source, packed_as, packed) };
                Ok(())
            }
            _ => unreachable!("each constructor pairs a source with its encoding"),
        }
    }
}
