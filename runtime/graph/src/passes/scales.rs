//! Folds per-channel constants into the operator before them: a batch norm into a convolution's weights and one
//! bias, a scale and bias into a norm's own.

use std::collections::HashMap;

use super::rewrite::{Rewrite, rewrite};
use super::sensitivity::{Sensitivity, has_whole_weights, sensitivities};
use crate::{Builder, Constant, DType, Graph, Mode, Node, Op, Result, Value};

/// `op(inputs) + bias`, in the new graph.
#[derive(Clone)]
struct Affine<'a> {
    /// The old node that `op` is from.
    source: &'a Node,
    inputs: Vec<Value>,
    bias: Option<Value>,
}

pub(super) fn fold(graph: &Graph) -> Result<Graph> {
    let (mut affines, sensitivities) = (HashMap::<Value, Affine>::new(), sensitivities(graph));
    rewrite(graph, |frame, value, node| {
        if has_foldable_weights(graph, node) {
            affines.insert(value, Affine { source: node, inputs: frame.inputs(node), bias: None });
            return Ok(None);
        }
        let Some((x, mode, constant)) = per_channel(frame, node) else { return Ok(None) };
        let Some(mut affine) = affines.remove(&x) else { return Ok(None) };
        // Scaled weights round before the sum, where the model rounds after it: nine ninths need not make 1.
        let is_scaled_product = matches!(mode, Mode::Mul | Mode::Div) && affine.source.op.epilogue().is_some();
        if is_scaled_product
            && (sensitivities[value.index()] > Sensitivity::None || has_whole_weights(graph, affine.source))
        {
            return Ok(None);
        }
        let (constant, new) = (frame.get(constant), &mut frame.new);
        affine.apply(new, mode, constant)?;
        new.set_origin(affine.source.origin.clone());
        let result = new.push(affine.source.op.clone(), &affine.inputs)?;
        let result = affine.bias.map_or(Ok(result), |bias| new.add(result, bias))?;
        affines.insert(value, affine);
        Ok(Some(result))
    })
}

/// Half-precision weights are left alone, as scaling them could overflow or lose their small values. So are
/// those of a matrix product that are quantized or were widened, since a back end keeps them as they are stored.
fn has_foldable_weights(graph: &Graph, node: &Node) -> bool {
    let are_constants = node.inputs.iter().skip(1).all(|&input| graph[input].constant().is_some());
    match node.op {
        Op::Conv(_) | Op::MatMul(_) => {
            let stays_small = |weights: &Constant| {
                matches!(node.op, Op::MatMul(_))
                    && (weights.stacked_blocks().is_some() || weights.before_widening().is_some())
            };
            are_constants && node.ty.dtype() == DType::F32 && !graph[node.inputs[1]].constant().is_some_and(stays_small)
        }
        Op::Norm(_) => are_constants && node.inputs.len() == 3,
        _ => false,
    }
}

/// `node` as `mode(x, constant)`, with a constant that varies along the last axis at most.
fn per_channel(frame: &Rewrite, node: &Node) -> Option<(Value, Mode, Value)> {
    let (graph, mode) = (frame.old, node.mode()?);
    let (x, constant) = match (mode, &node.inputs[..]) {
        (Mode::Add | Mode::Mul, &[a, b]) if graph[a].constant().is_some() => (b, a),
        (Mode::Add | Mode::Sub | Mode::Mul | Mode::Div, &[a, b]) => (a, b),
        _ => return None,
    };
    let values = graph[constant].constant()?;
    let is_row = values.ty().count() == values.ty().shape().last().copied().unwrap_or(1);
    if !(is_row && frame.is_private(x) && graph[x].ty.matches(&node.ty)) {
        return None;
    }
    // Infinite weights would give NaN where the model gives an infinity.
    let is_tame = |value: &f64| value.abs() < 1e18 && (mode != Mode::Div || value.abs() > 1e-18);
    values.tensor().ok()?.to_vec::<f64>().ok()?.iter().all(is_tame).then_some((x, mode, constant))
}

impl Affine<'_> {
    fn apply(&mut self, new: &mut Builder, mode: Mode, constant: Value) -> Result<()> {
        let row = new.along_axis(constant, 0, 1)?;
        let scales = matches!(mode, Mode::Mul | Mode::Div);
        if let Op::Norm(_) = self.source.op {
            let wide = new.dtype(row).accumulator();
            let row = new.cast(row, wide)?;
            for position in [1, 2] {
                let weights = new.cast(self.inputs[position], wide)?;
                self.inputs[position] = if scales || position == 2 { new.map(mode, &[weights, row])? } else { weights };
            }
            return Ok(());
        }
        if scales {
            let factors = if let Op::Conv(_) = self.source.op { new.along_axis(row, 0, 4)? } else { row };
            self.inputs[1] = new.map(mode, &[self.inputs[1], factors])?;
        }
        self.bias = match (self.bias, mode) {
            (Some(bias), _) => Some(new.map(mode, &[bias, row])?),
            (None, Mode::Add) => Some(row),
            (None, Mode::Sub) => Some(new.unary(Mode::Neg, row)?),
            (None, _) => None,
        };
        Ok(())
    }
}
