//! Computes in f32 what a model computes in f16 or bf16.

use super::rewrite::{Signature, rewrite_as};
use crate::op::Scan;
use crate::{Builder, DType, Expr, Graph, Op, Result, Value};

/// A cast to half precision still rounds. Runs before any fusion.
pub fn widen(graph: &Graph) -> Result<Graph> {
    widen_as(graph, &Signature::of(graph))
}

/// [`widen`], with inputs and outputs of other float types.
pub fn widen_as(graph: &Graph, signature: &Signature) -> Result<Graph> {
    if *signature == Signature::of(graph) && !graph.nodes().any(|(_, node)| node.ty.dtype().is_half()) {
        return Ok(graph.clone());
    }
    let readers = graph.readers();
    rewrite_as(graph, signature, |frame, value, node| {
        let (inputs, new) = (frame.inputs(node), &mut frame.new);
        let op = match &node.op {
            // A table of embeddings stays small; the rows taken from it are widened by their readers. But no cast
            // comes between a product and the choice of its weights, which a back end does in one.
            Op::Gather { .. } if !is_right_operand(graph, &readers, value) => return Ok(None),
            _ if node.cast_source().is_some() => return new.cast(inputs[0], node.ty.dtype()).map(Some),
            Op::Scan(scan) => {
                let Signature { inputs, outputs } = Signature::of(&scan.body);
                let [inputs, outputs] = [inputs, outputs].map(|dtypes| dtypes.into_iter().map(wide).collect());
                Op::Scan(Scan { body: widen_as(&scan.body, &Signature { inputs, outputs })?.into(), ..*scan })
            }
            Op::Map(expr) => Op::Map(widen_expr(expr)?),
            other => {
                let mut op = other.clone();
                if let Some(epilogue) = op.epilogue_mut() {
                    *epilogue = widen_expr(epilogue)?;
                }
                op
            }
        };
        let inputs = inputs.into_iter().map(|input| widen_value(new, input)).collect::<Result<Vec<_>>>()?;
        new.push(op, &inputs).map(Some)
    })
}

/// Whether `value` is only read as the right operand of a product, perhaps transposed.
fn is_right_operand(graph: &Graph, readers: &[Vec<Option<Value>>], value: Value) -> bool {
    let [Some(reader)] = readers[value.index()][..] else { return false };
    match graph[reader].op {
        Op::Transpose(_) => is_right_operand(graph, readers, reader),
        Op::MatMul(_) => graph[reader].inputs[1] == value,
        _ => false,
    }
}

fn wide(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

fn widen_value(new: &mut Builder, value: Value) -> Result<Value> {
    new.cast(value, wide(new.dtype(value)))
}

fn widen_expr(expr: &Expr) -> Result<Expr> {
    let (mut new, mut placed) = (Expr::default(), Vec::<usize>::new());
    for (term, dtype) in expr.terms() {
        placed.push(new.add(term, wide(*dtype), &placed)?);
    }
    Ok(new.ending_at(placed[placed.len() - 1]))
}
