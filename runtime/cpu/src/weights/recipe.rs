//! Reads a lazy constant through its recipe, so that packing makes the only copy.

use megenginelite_graph::schedule::Layout;
use megenginelite_graph::{Constant, DType, Expr, Mode, Op, Result, Tensor, error};

#[derive(Clone)]
pub struct View {
    pub tensor: Tensor,
    pub layout: Layout,
}

/// The elements of `data`, each times that of `scale`.
#[derive(Clone)]
pub struct Scaled {
    pub data: View,
    pub scale: Option<View>,
}

impl Scaled {
    /// `constant` after the layout operators `ops`. A scale is constant along the last three axes.
    pub fn new(constant: &Constant, ops: &[Op]) -> Result<Self> {
        let arrange = |scaled: Self| ops.iter().try_fold(scaled, Self::after);
        let per_column = |View { layout, .. }: &View| {
            layout.shape.iter().zip(&layout.strides).rev().take(3).all(|(&size, &stride)| size == 1 || stride == 0)
        };
        match arrange(Self::follow(constant)?) {
            Some(scaled) if scaled.scale.as_ref().is_none_or(per_column) => Ok(scaled),
            _ => arrange(Self::computed(constant)?).ok_or_else(|| error!(Internal, "weights do not have their shape")),
        }
    }

    fn computed(constant: &Constant) -> Result<Self> {
        let layout = Layout::contiguous(constant.ty().shape());
        Ok(Self { data: View { tensor: constant.tensor()?, layout }, scale: None })
    }

    fn follow(constant: &Constant) -> Result<Self> {
        let followed = match constant.recipe() {
            Some((op @ (Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Broadcast(_)), [input])) => {
                Self::follow(input)?.after(op)
            }
            Some((Op::Map(expr), [a, b])) if *expr == Expr::of_mode(Mode::Mul, &[DType::F32; 2])? => {
                let (data, scale) = if a.ty().count() < b.ty().count() { (b, a) } else { (a, b) };
                let whole = Op::Broadcast(constant.ty().shape().to_vec());
                let (data, scale) = (Self::follow(data)?.after(&whole), Self::computed(scale)?.after(&whole));
                let unscaled = data.filter(|data| data.scale.is_none());
                unscaled.zip(scale).map(|(data, scale)| Self { scale: Some(scale.data), ..data })
            }
            _ => None,
        };
        followed.map_or_else(|| Self::computed(constant), Ok)
    }

    fn after(self, op: &Op) -> Option<Self> {
        let view = |View { tensor, layout }| Some(View { tensor, layout: layout.after(op)? });
        let scale = match self.scale {
            Some(scale) => Some(view(scale)?),
            None => None,
        };
        Some(Self { data: view(self.data)?, scale })
    }
}
