//! Makes graphs. Checks each node, folds constants, drops operators that do nothing and shares equal nodes.
//!
//! The methods here add one node; the submodules spell richer operators in the few that a graph holds. Everything
//! takes concrete shapes, and reports bad arguments as errors. No node but a constant ever has an empty operand.

mod elementwise;
mod indexing;
mod layout;
mod products;
mod quantized;
mod reductions;
mod spatial;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

pub use indexing::{Padding, Tap};
pub use spatial::Transposed;

use crate::op::{Op, Range};
use crate::{
    AlignedBytes, Constant, DType, Element, Graph, Limits, Node, Result, Scalar, Tensor, TensorType, Value, bail,
    reference, shape,
};

pub struct Builder {
    nodes: Vec<Node>,
    /// The latest node with each hash of operator and inputs.
    existing: HashMap<u64, Value>,
    inputs: Vec<Input>,
    limits: Limits,
    origin: Arc<str>,
    /// Nodes from here on belong to the operator being lowered.
    origin_start: usize,
    /// Whether `known` has failed for want of data.
    starved: bool,
}

struct Input {
    ty: TensorType,
    data: Option<Tensor>,
    /// Whether the graph is only right for `data`.
    assumed: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl Builder {
    pub fn new(limits: Limits) -> Self {
        let (nodes, existing, inputs) = Default::default();
        Self { nodes, existing, inputs, limits, origin: "".into(), origin_start: 0, starved: false }
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Names the nodes made from now on.
    pub fn set_origin(&mut self, origin: Arc<str>) {
        (self.origin, self.origin_start) = (origin, self.nodes.len());
    }

    /// The graph's next input.
    pub fn input(&mut self, ty: TensorType) -> Result<Value> {
        self.input_with_data(ty, None)
    }

    pub(crate) fn input_with_data(&mut self, ty: TensorType, data: Option<Tensor>) -> Result<Value> {
        self.check(&ty)?;
        self.inputs.push(Input { ty: ty.clone(), data, assumed: false });
        if ty.count() == 0 {
            return self.tensor(Tensor::new(ty, AlignedBytes::default())?);
        }
        self.insert(Op::Input(self.inputs.len() - 1), Vec::new(), ty)
    }

    pub fn constant(&mut self, constant: Constant) -> Result<Value> {
        let ty = constant.ty().clone();
        self.check(&ty)?;
        self.insert(Op::Constant(constant), Vec::new(), ty)
    }

    /// A constant computed while lowering. Weights are made once, with [`Constant::new`].
    pub fn tensor(&mut self, tensor: Tensor) -> Result<Value> {
        self.constant(Constant::generated(tensor))
    }

    /// A constant whose element at each row-major position is `value(position)`, cast to `dtype`.
    pub fn generate(&mut self, dtype: DType, shape: &[usize], value: impl FnMut(usize) -> Scalar) -> Result<Value> {
        let ty = TensorType::new(dtype, shape)?;
        self.check(&ty)?;
        self.tensor(Tensor::from_fn(ty, value)?)
    }

    /// A constant of rank 1.
    pub fn vector<T: Element>(&mut self, values: &[T]) -> Result<Value> {
        self.tensor(Tensor::from_slice(&[values.len()], values)?)
    }

    /// A constant of rank 0.
    pub fn scalar(&mut self, value: impl Into<Scalar>, dtype: DType) -> Result<Value> {
        let value = value.into();
        self.generate(dtype, &[], |_| value)
    }

    pub fn full(&mut self, value: impl Into<Scalar>, dtype: DType, shape: &[usize]) -> Result<Value> {
        let scalar = self.scalar(value, dtype)?;
        self.broadcast(scalar, shape)
    }

    /// `0, 1, ..., count - 1`.
    pub fn iota(&mut self, dtype: DType, count: usize) -> Result<Value> {
        self.generate(dtype, &[count], |position| Scalar::Int(position as i128))
    }

    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.node(value).ty
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype()
    }

    pub fn shape(&self, value: Value) -> Vec<usize> {
        self.ty(value).shape().to_vec()
    }

    pub fn rank(&self, value: Value) -> usize {
        self.ty(value).rank()
    }

    /// The shape, which must have rank `N`.
    pub fn dims<const N: usize>(&self, value: Value) -> Result<[usize; N]> {
        match self.ty(value).shape().try_into() {
            Ok(sizes) => Ok(sizes),
            Err(_) => bail!(InvalidModel, "expected rank {N}, found {}", self.ty(value)),
        }
    }

    /// The length of `axis`, which must exist.
    pub fn size(&self, value: Value, axis: usize) -> Result<usize> {
        match self.ty(value).shape().get(axis) {
            Some(&size) => Ok(size),
            None => bail!(InvalidModel, "{} has no axis {axis}", self.ty(value)),
        }
    }

    /// An axis of `value`, counted from the back if negative.
    pub fn axis(&self, value: Value, axis: i64) -> Result<usize> {
        shape::axis(axis, self.rank(value))
    }

    pub fn as_constant(&self, value: Value) -> Option<&Constant> {
        self.node(value).constant()
    }

    /// The one number in every element of `value`, if it is plainly such a constant.
    pub fn uniform(&self, value: Value) -> Option<Scalar> {
        self.as_constant(value)?.uniform()
    }

    /// The contents of `value`, for a lowering whose shapes depend on them.
    ///
    /// If they depend on data not yet computed, this fails. Pass the error on: the tracer then runs what came before,
    /// and calls the lowering again. The plan is made anew whenever the contents differ, so ask only for small values.
    pub fn known(&mut self, value: Value) -> Result<Tensor> {
        let (mut needed, mut pending) = (BTreeSet::new(), vec![value]);
        while let Some(next) = pending.pop() {
            let node = self.node(next);
            let available = match node.op {
                Op::Constant(_) => true,
                Op::Input(index) => self.inputs[index].data.is_some(),
                _ => next.0 >= self.origin_start,
            };
            if !available {
                self.starved = true;
                bail!(Unsupported, "a shape depends on data");
            }
            if needed.insert(next) {
                pending.extend(&node.inputs);
            }
        }
        let mut values = BTreeMap::<Value, Tensor>::new();
        for next in needed {
            let node = &self.nodes[next.0];
            if let Op::Input(index) = node.op {
                self.inputs[index].assumed = true;
                values.extend(self.inputs[index].data.clone().map(|data| (next, data)));
            } else {
                let inputs: Vec<_> = node.inputs.iter().map(|input| values[input].clone()).collect();
                values.insert(next, reference::evaluate(&node.op, &inputs)?);
            }
        }
        Ok(values[&value].clone())
    }

    /// [`Self::known`], with each element cast to `T`.
    pub fn known_vec<T: Element>(&mut self, value: Value) -> Result<Vec<T>> {
        self.known(value)?.to_vec()
    }

    /// [`Self::known`], for a value of one element.
    pub fn known_item<T: Element>(&mut self, value: Value) -> Result<T> {
        Ok(self.known(value)?.item()?.to_element())
    }

    pub(crate) fn take_starved(&mut self) -> bool {
        std::mem::take(&mut self.starved)
    }

    /// The data of input `index`, if the graph is only right for it.
    pub(crate) fn assumption(&self, index: usize) -> Option<&Tensor> {
        self.inputs[index].data.as_ref().filter(|_| self.inputs[index].assumed)
    }

    /// Adds any operator but `Input`.
    pub fn push(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        let ty = op.infer(&inputs.iter().map(|&input| self.ty(input)).collect::<Vec<_>>())?;
        self.check(&ty)?;
        if let Op::Constant(constant) = op {
            return self.constant(constant);
        }
        if ty.count() == 0 {
            return self.tensor(Tensor::new(ty, AlignedBytes::default())?);
        }
        if let Some(simpler) = self.simplify(&op, inputs, &ty)? {
            return Ok(simpler);
        }
        match inputs.iter().map(|&input| self.as_constant(input).cloned()).collect() {
            Some(constants) if !self.is_heavy(&op, inputs, &ty) => self.constant(Constant::derive(op, constants, ty)?),
            _ => self.insert(op, inputs.to_vec(), ty),
        }
    }

    /// Work that the reference would take seconds over, with no way to cancel it, is left to the kernels.
    fn is_heavy(&self, op: &Op, inputs: &[Value], ty: &TensorType) -> bool {
        const MOST_FOLDED_TERMS: usize = 1 << 28;
        let shape = |input: usize| self.ty(inputs[input]).shape();
        let terms = match op {
            Op::Conv(_) => shape(1)[1..].iter().product(),
            Op::MatMul(_) => shape(0)[ty.rank() - 1],
            Op::Attention(_) => shape(1)[1].saturating_mul(shape(1)[3]),
            Op::Pool(pool) if !shape(0).contains(&0) => pool.window[0].size.saturating_mul(pool.window[1].size),
            _ => 0,
        };
        ty.count().saturating_mul(terms) > MOST_FOLDED_TERMS
    }

    fn simplify(&mut self, op: &Op, inputs: &[Value], ty: &TensorType) -> Result<Option<Value>> {
        let Some(&first) = inputs.first() else { return Ok(None) };
        let unchanged = self.ty(first) == ty;
        let is_empty = |builder: &Self, input: Value| builder.ty(input).count() == 0;
        let has_empty = inputs.iter().any(|&input| is_empty(self, input));
        let source = self.node(first).inputs.first().copied().unwrap_or(first);
        let simpler = match (op, &self.node(first).op) {
            (Op::Reshape(_) | Op::Broadcast(_) | Op::Slice(_) | Op::Concat { .. }, _) if unchanged => first,
            (Op::Transpose(order), _) if order.is_sorted() => first,
            (Op::Reshape(_), Op::Reshape(_)) | (Op::Broadcast(_), Op::Broadcast(_)) => {
                self.push(op.clone(), &[source])?
            }
            (Op::Transpose(outer), Op::Transpose(inner)) => {
                self.push(Op::Transpose(shape::permute(inner, outer)), &[source])?
            }
            (Op::Broadcast(sizes), _) if self.ty(first).count() == ty.count() => self.reshape(first, sizes)?,
            (Op::Slice(ranges), _) if ranges.iter().any(|range| range.count == 1 && range.step > 1) => {
                let dense = |&range: &Range| if range.count == 1 { Range { step: 1, ..range } } else { range };
                self.push(Op::Slice(ranges.iter().map(dense).collect()), inputs)?
            }
            (Op::Concat { .. }, _) if has_empty => {
                let parts: Vec<_> = inputs.iter().copied().filter(|&input| !is_empty(self, input)).collect();
                self.push(op.clone(), &parts)?
            }
            (Op::Scatter(_), _) if has_empty => first,
            (Op::Conv(_) | Op::Attention(_), _) if has_empty => self.full(0, ty.dtype(), ty.shape())?,
            (Op::Map(expr), _) if expr.is_identity() => self.broadcast(first, ty.shape())?,
            (Op::Map(_), _) => return self.map_before_broadcast(op, inputs, ty),
            _ => return Ok(None),
        };
        Ok(Some(simpler))
    }

    fn check(&self, ty: &TensorType) -> Result<()> {
        self.limits.check_rank(ty.rank())?;
        self.limits.check_memory(ty.bytes()).map_err(|error| error.context(ty))
    }

    fn insert(&mut self, op: Op, inputs: Vec<Value>, ty: TensorType) -> Result<Value> {
        self.limits.check_nodes(self.nodes.len())?;
        let hash = self.existing.hasher().hash_one((&op, &inputs));
        let is_same = |value: &Value| self.node(*value).op == op && self.node(*value).inputs == inputs;
        if let Some(value) = self.existing.get(&hash).copied().filter(is_same) {
            return Ok(value);
        }
        let value = Value(self.nodes.len());
        self.existing.insert(hash, value);
        self.nodes.push(Node { op, inputs, ty, origin: self.origin.clone() });
        Ok(value)
    }

    /// The graph that computes `outputs`, and nothing else.
    pub fn finish(self, outputs: &[Value]) -> Graph {
        let mut needed = vec![false; self.nodes.len()];
        outputs.iter().for_each(|output| needed[output.0] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if needed[index] {
                node.inputs.iter().for_each(|input| needed[input.0] = true);
            }
        }
        let (mut nodes, mut placed, mut kept) = (self.nodes, Vec::<Value>::with_capacity(needed.len()), 0);
        nodes.retain_mut(|node| {
            let is_needed = needed[placed.len()];
            node.inputs.iter_mut().for_each(|input| *input = placed[input.0]);
            placed.push(Value(kept));
            kept += usize::from(is_needed);
            is_needed
        });
        let inputs = self.inputs.into_iter().map(|input| input.ty).collect();
        Graph { nodes, inputs, outputs: outputs.iter().map(|output| placed[output.0]).collect(), limits: self.limits }
    }
}
