//! Reads a lazy constant through its recipe, so that packing makes the only copy.

use megenginelite_graph::schedule::Layout;
use megenginelite_graph::{Constant, DType, Expr, Mode, Op, Result, Tensor, error, shape};

use super::folding;
use crate::simd::InstructionSet;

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
    /// The view of `constant` with `layout`. A scale, if one is `allowed`, is constant along the last three axes.
    pub fn new(set: InstructionSet, constant: &Constant, layout: &Layout, allowed: bool) -> Result<Self> {
        let per_column = |View { layout, .. }: &View| {
            layout.shape.iter().zip(&layout.strides).rev().take(3).all(|(&size, &stride)| size == 1 || stride == 0)
        };
        // A view that only reorders the elements can be written in operators, and so be applied to both factors.
        let mut order: Vec<_> = (0..layout.shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(layout.strides[axis]));
        let sorted = layout.after(&Op::Transpose(order.clone()));
        let whole = sorted.filter(|sorted| sorted.is_contiguous() && sorted.count() == constant.ty().count());
        if let Some(sorted) = whole {
            let ops = [Op::Reshape(sorted.shape.to_vec()), Op::Transpose(shape::invert(&order))];
            let followed = ops.iter().try_fold(Self::follow(set, constant)?, Self::after);
            if let Some(scaled) = followed.filter(|it| it.scale.as_ref().is_none_or(|it| allowed && per_column(it))) {
                return Ok(scaled);
            }
        }
        Ok(Self { data: View { tensor: folding::tensor(set, constant)?, layout: layout.clone() }, scale: None })
    }

    fn computed(set: InstructionSet, constant: &Constant) -> Result<Self> {
        let layout = Layout::contiguous(constant.ty().shape());
        Ok(Self { data: View { tensor: folding::tensor(set, constant)?, layout }, scale: None })
    }

    fn follow(set: InstructionSet, constant: &Constant) -> Result<Self> {
        let followed = match constant.recipe() {
            Some((op @ (Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Broadcast(_)), [input])) => {
                Self::follow(set, input)?.after(op)
            }
            Some((Op::Map(expr), [a, b])) if *expr == Expr::of_mode(Mode::Mul, &[DType::F32; 2])? => {
                let (data, scale) = if a.ty().count() < b.ty().count() { (b, a) } else { (a, b) };
                let whole = Op::Broadcast(constant.ty().shape().to_vec());
                let (data, scale) = (Self::follow(set, data)?.after(&whole), Self::computed(set, scale)?.after(&whole));
                let unscaled = data.filter(|data| data.scale.is_none());
                unscaled.zip(scale).map(|(data, scale)| Self { scale: Some(scale.data), ..data })
            }
            _ => None,
        };
        followed.map_or_else(|| Self::computed(set, constant), Ok)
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

/// What `constant` is a reshaped or transposed view of, or else itself.
pub fn root(constant: &Constant) -> &Constant {
    match constant.recipe() {
        Some((Op::Reshape(_) | Op::Transpose(_), [input])) => root(input),
        _ => constant,
    }
}

fn layout_in_root(constant: &Constant) -> Option<Layout> {
    match constant.recipe() {
        Some((op @ (Op::Reshape(_) | Op::Transpose(_)), [input])) => layout_in_root(input)?.after(op),
        _ => Some(Layout::contiguous(constant.ty().shape())),
    }
}

/// Whether the last two axes of `b` are the matrix `a` transposed, in the same data.
pub fn are_transposes(a: &Constant, b: &Constant) -> bool {
    let matrix = |constant| {
        let Layout { shape, strides, .. } = layout_in_root(constant)?;
        Some([*shape.last_chunk::<2>()?, *strides.last_chunk::<2>()?])
    };
    root(a) == root(b) && matrix(a).is_some_and(|a| Some(a.map(|[down, across]| [across, down])) == matrix(b))
}

/// `constant` after the layout operators `ops`, as a view of its root if strides can say that. Equal views are written
/// alike: no axis of size 1 has a stride, and only the last four may be such axes.
pub fn arranged<'a>(constant: &'a Constant, ops: &[Op]) -> Result<(&'a Constant, Layout)> {
    let arrange = |layout| ops.iter().try_fold(layout, |layout: Layout, op| layout.after(op));
    let in_root = layout_in_root(constant).and_then(arrange).map(|layout| (root(constant), layout));
    let found = in_root.or_else(|| Some((constant, arrange(Layout::contiguous(constant.ty().shape()))?)));
    let (constant, mut layout) = found.ok_or_else(|| error!(Internal, "weights do not have their shape"))?;
    let rank = layout.shape.len();
    for axis in (0..rank).rev() {
        if layout.shape[axis] == 1 && axis + 4 < rank {
            layout.shape.remove(axis);
            layout.strides.remove(axis);
        } else if layout.shape[axis] == 1 {
            layout.strides[axis] = 0;
        }
    }
    Ok((constant, layout))
}
