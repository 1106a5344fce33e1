//! Matrix products and attention.

use crate::op::{Attention, MatMul, Op, Unseen};
use crate::{Builder, DType, Expr, Result, Size, Value, ensure};

/// Floats come out as they went in; 8-bit integers as their i32 sums.
pub(super) fn plain_epilogue(dtype: DType) -> Expr {
    Expr::conversion(dtype.accumulator(), if dtype.is_float() { dtype } else { dtype.accumulator() })
}

impl Builder {
    /// As NumPy's `matmul`: batch axes broadcast, and a vector is a row on the left or a column on the right.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        let (a_rank, b_rank) = (self.rank(a), self.rank(b));
        ensure!(a_rank > 0 && b_rank > 0, InvalidModel, "cannot multiply matrices {} and {}", self.ty(a), self.ty(b));
        let rank = a_rank.max(b_rank).max(2);
        let b = if b_rank == 1 { self.unsqueeze(b, 1)? } else { b };
        let inputs = [self.with_rank(a, rank)?, self.with_rank(b, rank)?];
        let mut product = self.push(Op::MatMul(MatMul { epilogue: plain_epilogue(self.dtype(a)) }), &inputs)?;
        for (side_rank, axis) in [(b_rank, rank - 1), (a_rank, rank - 2)] {
            if side_rank == 1 {
                product = self.squeeze(product, axis)?;
            }
        }
        Ok(product)
    }

    /// [`Attention`] on `[batch, heads, length, size]` tensors. The mask is added to the scores, or, if bool, is true
    /// where a query may see a key.
    pub fn attention(
        &mut self,
        qkv: [Value; 3],
        mask: Option<Value>,
        scale: f64,
        causal: Option<Size>,
    ) -> Result<Value> {
        self.attend(qkv, mask, Attention { scale: scale.into(), causal, unseen: Unseen::Zero })
    }

    pub(crate) fn attend(&mut self, qkv: [Value; 3], mask: Option<Value>, op: Attention<Size>) -> Result<Value> {
        const SWAP: [usize; 4] = [0, 2, 1, 3];
        let dtype = self.dtype(qkv[0]);
        let mut inputs = qkv.iter().map(|&x| self.transpose(x, &SWAP)).collect::<Result<Vec<_>>>()?;
        if let Some(mask) = mask {
            let mask = self.before_broadcast(mask)?;
            inputs.push(match self.dtype(mask) {
                DType::Bool => {
                    let (seen, hidden) = (self.scalar(0, dtype)?, self.scalar(f64::NEG_INFINITY, dtype)?);
                    self.select(mask, seen, hidden)?
                }
                DType::F32 => mask,
                _ => self.cast(mask, dtype)?,
            });
        }
        let output = self.push(Op::Attention(op), &inputs)?;
        self.transpose(output, &SWAP)
    }
}
