//! What every operator computes, in plain scalar code. Folds constants, and is what kernels are tested against.
//!
//! Floats are computed in f64 and rounded once; integers in i128 and wrapped.

mod axis;
mod layout;
mod map;
mod modes;
mod number;
mod products;
mod rows;

pub use modes::{apply_float, apply_integer};

use self::number::with_number;
use crate::op::Op;
use crate::program::{Executor, SegmentCache};
use crate::{AlignedBytes, Graph, Limits, Program, Result, Tensor, bail, ensure};

/// One operator on host tensors.
pub fn evaluate(op: &Op, inputs: &[Tensor]) -> Result<Tensor> {
    let ty = op.infer(&inputs.iter().map(Tensor::ty).collect::<Vec<_>>())?;
    if ty.count() == 0 {
        return Tensor::new(ty, AlignedBytes::default());
    }
    match op {
        Op::Input(_) => bail!(Internal, "an input has no value of its own"),
        Op::Constant(constant) => constant.tensor(),
        Op::Map(expr) => map::map(expr, inputs, ty),
        Op::Conv(conv) => with_number!(inputs[0].dtype(), N => products::conv::<N>(conv, inputs, ty)),
        Op::MatMul(matmul) => with_number!(inputs[0].dtype(), N => products::matmul::<N>(matmul, inputs, ty)),
        Op::Pool(pool) => with_number!(ty.dtype(), N => products::pool::<N>(pool, &inputs[0], ty)),
        &Op::Reduce { mode, axis } => {
            with_number!(inputs[0].dtype(), N => axis::reduce::<N>(mode, axis, &inputs[0], ty))
        }
        &Op::Cumulative { product, axis } => {
            with_number!(ty.dtype(), N => axis::cumulative::<N>(product, axis, &inputs[0]))
        }
        &Op::Argsort { descending } => {
            with_number!(inputs[0].dtype(), N => axis::argsort::<N>(descending, &inputs[0], ty))
        }
        &Op::Softmax { log } => rows::softmax(log, &inputs[0]),
        Op::Norm(norm) => rows::norm(norm, inputs),
        Op::Attention(attention) => rows::attention(attention, inputs, ty),
        &Op::Gather { axis } => layout::gather(axis, &inputs[0], &inputs[1], ty),
        &Op::Scatter(combine) => with_number!(ty.dtype(), N => axis::scatter::<N>(combine, inputs)),
        Op::Reshape(shape) => inputs[0].reshape(shape),
        Op::Transpose(_) | Op::Slice(_) | Op::Broadcast(_) => layout::view(op, &inputs[0], ty),
        &Op::Concat { axis } => layout::concat(axis, inputs, ty),
    }
}

/// A whole graph, node by node.
pub fn run_graph(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    ensure!(inputs.iter().map(Tensor::ty).eq(graph.inputs()), InvalidArgument, "the inputs do not fit the graph");
    let mut unread: Vec<_> = graph.readers().iter().map(Vec::len).collect();
    let mut values: Vec<Option<Tensor>> = Vec::new();
    for (_, node) in graph.nodes() {
        let arguments: Vec<_> = node.inputs.iter().filter_map(|input| values[input.index()].clone()).collect();
        values.push(Some(match node.op {
            Op::Input(index) => inputs[index].clone(),
            _ => {
                evaluate(&node.op, &arguments).map_err(|error| error.context(format_args!("node {:?}", node.origin)))?
            }
        }));
        for input in node.inputs.iter().collect::<std::collections::BTreeSet<_>>() {
            unread[input.index()] -= 1;
            if unread[input.index()] == 0 {
                values[input.index()] = None;
            }
        }
    }
    Ok(graph.outputs().iter().filter_map(|output| values[output.index()].clone()).collect())
}

/// A whole program, with no passes.
pub fn run(program: &Program, inputs: &[Tensor], limits: Limits) -> Result<Vec<Tensor>> {
    program.run(inputs, limits, &SegmentCache::default(), &mut Plain)
}

struct Plain;

impl Executor for Plain {
    type Compiled = Graph;

    fn compile(&mut self, graph: Graph) -> Result<Graph> {
        Ok(graph)
    }

    fn execute(&mut self, graph: &std::sync::Arc<Graph>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        run_graph(graph, inputs)
    }
}
