//! Makes graphs. Checks each node, folds constants, drops operators that do nothing and shares equal nodes.
//!
//! The methods here add one node; the submodules lower richer operators to the few that a graph holds. Everything
//! takes [`Size`]s or plain numbers, and reports bad arguments as errors. No node but a constant ever has an empty operand.

mod elementwise;
mod indexing;
mod known;
mod layout;
mod products;
mod quantized;
mod reductions;
mod scan;
mod spatial;
mod tables;

use std::hash::BuildHasher;
use std::sync::Arc;

pub use indexing::Padding;
pub(crate) use known::{Contents, Need};
use rustc_hash::FxHashMap;
pub use scan::Trip;
pub use spatial::Transposed;
pub(crate) use tables::MOST_ELEMENTS;

use crate::op::{GraphOp, Op, Range};
use crate::{
    AlignedBytes, Constant, DType, Element, Graph, GraphType, IntoSize, Limits, Node, Result, Scalar, Size, Tensor,
    TensorType, Value, bail, shape, size,
};

pub struct Builder {
    nodes: Vec<Node>,
    /// The latest node with each hash of operator and inputs.
    existing: FxHashMap<u64, Value>,
    inputs: Vec<GraphType>,
    /// What the tracer has told of the inputs' contents, by their numbers.
    contents: FxHashMap<usize, Contents>,
    limits: Limits,
    local_errors: bool,
    /// Whether the program keeps its caches in place, which makes appending to one worth a look at data.
    pub has_state: bool,
    origin: Arc<str>,
    /// Nodes from here on belong to the operator being lowered.
    origin_start: usize,
    /// Why `known` last failed.
    need: Option<Need>,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl Builder {
    pub fn new(limits: Limits) -> Self {
        let (nodes, existing, inputs, contents) = Default::default();
        Self {
            nodes,
            existing,
            inputs,
            contents,
            limits,
            local_errors: false,
            has_state: false,
            origin: "".into(),
            origin_start: 0,
            need: None,
        }
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// From now on, no result is touched by a huge or infinite value that it does not depend on.
    pub fn keep_errors_local(&mut self) {
        self.local_errors = true;
    }

    /// Names the nodes made from now on.
    pub fn set_origin(&mut self, origin: Arc<str>) {
        (self.origin, self.origin_start) = (origin, self.nodes.len());
    }

    /// The graph's next input.
    pub fn input(&mut self, ty: impl Into<GraphType>) -> Result<Value> {
        let ty = ty.into();
        self.check(&ty)?;
        self.inputs.push(ty.clone());
        if ty.is_empty() {
            return self.empty(ty);
        }
        self.insert(Op::Input(self.inputs.len() - 1), Vec::new(), ty)
    }

    pub fn constant(&mut self, constant: Constant) -> Result<Value> {
        let ty = constant.ty().into();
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
        self.check(&(&ty).into())?;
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

    pub fn full(&mut self, value: impl Into<Scalar>, dtype: DType, shape: &[impl IntoSize]) -> Result<Value> {
        let scalar = self.scalar(value, dtype)?;
        self.broadcast(scalar, shape)
    }

    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    pub fn ty(&self, value: Value) -> &GraphType {
        &self.node(value).ty
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype()
    }

    pub fn shape(&self, value: Value) -> Vec<Size> {
        self.ty(value).shape().to_vec()
    }

    pub fn rank(&self, value: Value) -> usize {
        self.ty(value).rank()
    }

    /// The shape, which must have rank `N`.
    pub fn dims<const N: usize>(&self, value: Value) -> Result<[Size; N]> {
        match self.ty(value).shape().try_into() {
            Ok(sizes) => Ok(sizes),
            Err(_) => bail!(InvalidModel, "expected rank {N}, found {}", self.ty(value)),
        }
    }

    /// The length of `axis`, which must exist.
    pub fn size(&self, value: Value, axis: usize) -> Result<Size> {
        match self.ty(value).shape().get(axis) {
            Some(&size) => Ok(size),
            None => bail!(InvalidModel, "{} has no axis {axis}", self.ty(value)),
        }
    }

    /// The shape as plain numbers, [pinned](Size::pin). Another shape is then traced anew, so this is for weights, and
    /// for lowerings that cannot do without.
    pub fn pinned_shape(&self, value: Value) -> Vec<usize> {
        self.ty(value).shape().iter().map(|size| size.pin_count()).collect()
    }

    /// [`Self::dims`], pinned.
    pub fn pinned_dims<const N: usize>(&self, value: Value) -> Result<[usize; N]> {
        Ok(self.dims(value)?.map(Size::pin_count))
    }

    /// [`Self::size`], pinned.
    pub fn pinned_size(&self, value: Value, axis: usize) -> Result<usize> {
        self.size(value, axis).map(Size::pin_count)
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
        let node = self.node(value);
        self.as_constant(if let Op::Broadcast(_) = node.op { node.inputs[0] } else { value })?.uniform()
    }

    /// Adds any operator but `Input`.
    pub fn push(&mut self, op: GraphOp, inputs: &[Value]) -> Result<Value> {
        let ty = match &op {
            Op::Constant(constant) => return self.constant(constant.clone()),
            Op::Table(table) => table.ty().clone(),
            Op::Scan(scan) => return self.push_scan(scan, inputs),
            &Op::ScanOutput(index) => self.scan_output_type(inputs, index)?,
            _ => op.infer(&inputs.iter().map(|&input| self.ty(input)).collect::<Vec<_>>())?,
        };
        self.check(&ty)?;
        if ty.is_empty() {
            return self.empty(ty);
        }
        if let Some(simpler) = self.simplify(&op, inputs, &ty)? {
            return Ok(simpler);
        }
        match self.fold(&op, inputs, &ty)? {
            Some(folded) => Ok(folded),
            None => self.insert(op, inputs.to_vec(), ty),
        }
    }

    fn empty(&mut self, ty: GraphType) -> Result<Value> {
        match ty.fixed() {
            Some(ty) => self.tensor(Tensor::new(ty, AlignedBytes::default())?),
            None => self.insert(Op::Table(crate::Table::empty(ty.clone()).into()), Vec::new(), ty),
        }
    }

    /// `op` of constants as a constant, or of a few sizes as sizes.
    fn fold(&mut self, op: &GraphOp, inputs: &[Value], ty: &GraphType) -> Result<Option<Value>> {
        let constants = inputs.iter().map(|&input| self.as_constant(input).cloned()).collect::<Option<Vec<_>>>();
        let Some(constants) = constants.filter(|_| !matches!(op, Op::Table(_))) else {
            return self.fold_sizes(op, inputs, ty);
        };
        // A constant has a fixed number of elements, so its new shape is hardly open.
        let op = if let Op::Reshape(_) = op { Some(op.evaluate(Size::pin)) } else { op.fixed() };
        match op.zip(ty.fixed()) {
            Some((op, ty)) if !is_heavy(&op, &constants, &ty) => {
                self.constant(Constant::derive(op, constants, ty)?).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn simplify(&mut self, op: &GraphOp, inputs: &[Value], ty: &GraphType) -> Result<Option<Value>> {
        let Some(&first) = inputs.first() else { return Ok(None) };
        let has_empty = inputs.iter().any(|&input| self.ty(input).is_empty());
        let source = self.node(first).inputs.first().copied().unwrap_or(first);
        let is_lone_step = |range: &Range<Size>| range.step > 1 && range.count == 1;
        let simpler = match (op, &self.node(first).op) {
            (Op::Reshape(_) | Op::Broadcast(_) | Op::Slice(_) | Op::Concat { .. }, _) if self.ty(first).matches(ty) => {
                first
            }
            (Op::Transpose(order), _) if order.is_sorted() => first,
            (Op::Reshape(_), Op::Reshape(_)) | (Op::Broadcast(_), Op::Broadcast(_)) => {
                self.push(op.clone(), &[source])?
            }
            (Op::Transpose(outer), Op::Transpose(inner)) => {
                self.push(Op::Transpose(shape::permute(inner, outer)), &[source])?
            }
            (_, Op::Broadcast(_))
                if op.is_view() && self.as_constant(source).is_some() && self.ty(source).count() == 1 =>
            {
                let number = self.reshape(source, &crate::sizes![])?;
                self.broadcast(number, ty.shape())?
            }
            (Op::Broadcast(sizes), _) if self.ty(first).count().matches(ty.count()) => self.reshape(first, sizes)?,
            (Op::Slice(ranges), _) if ranges.iter().any(is_lone_step) => {
                let dense =
                    |range: &Range<Size>| if is_lone_step(range) { Range { step: 1, ..*range } } else { *range };
                self.push(Op::Slice(ranges.iter().map(dense).collect()), inputs)?
            }
            (Op::Concat { .. }, _) if has_empty => {
                let parts: Vec<_> = inputs.iter().copied().filter(|&input| !self.ty(input).is_empty()).collect();
                self.push(op.clone(), &parts)?
            }
            (Op::Scatter(_), _) if has_empty => first,
            (Op::Conv(_) | Op::Attention(_), _) if has_empty => self.full(0, ty.dtype(), ty.shape())?,
            (Op::Map(expr), _) if expr.is_identity() => self.broadcast(first, ty.shape())?,
            (Op::Map(_), _) => return self.map_before_broadcast(op, inputs, ty),
            (Op::MatMul(product), _) if has_empty => {
                let sums = self.full(0, self.dtype(first).accumulator(), ty.shape())?;
                self.push(Op::Map(product.epilogue.clone()), &[&[sums], &inputs[2..]].concat())?
            }
            // What is left with an empty operand reduces it, and only folding can do that.
            (Op::Reduce { .. } | Op::Pool(_), _) if has_empty => self.fold_empty(op, inputs)?,
            _ => return Ok(None),
        };
        Ok(Some(simpler))
    }

    fn fold_empty(&mut self, op: &GraphOp, inputs: &[Value]) -> Result<Value> {
        let mut constants = Vec::new();
        for &input in inputs {
            constants.push(match self.as_constant(input) {
                Some(constant) => constant.clone(),
                None => Constant::generated(self.known(input)?),
            });
        }
        let op = op.evaluate(Size::pin);
        let ty = op.infer(&constants.iter().map(Constant::ty).collect::<Vec<_>>())?;
        self.constant(Constant::derive(op, constants, ty)?)
    }

    /// The limits are checked again for each member of the family.
    fn check(&self, ty: &GraphType) -> Result<()> {
        self.limits.check_rank(ty.rank())?;
        self.limits.check_memory(ty.present_count() * ty.dtype().size()).map_err(|error| error.context(ty))
    }

    /// Checks that a tensor of this type may be made, before a lowering loops over or allocates that much itself.
    pub fn check_size(&self, dtype: DType, shape: &[impl IntoSize]) -> Result<()> {
        self.check(&GraphType::of(dtype, size::list(shape))?)
    }

    fn insert(&mut self, op: GraphOp, inputs: Vec<Value>, ty: GraphType) -> Result<Value> {
        self.limits.check_nodes(self.nodes.len())?;
        let hash = self.existing.hasher().hash_one((&op, &inputs));
        let is_same = |value: &Value| self.node(*value).inputs == inputs && self.node(*value).op == op;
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
        let outputs = outputs.iter().map(|output| placed[output.0]).collect();
        Graph { nodes, inputs: self.inputs, outputs, limits: self.limits, local_errors: self.local_errors }
    }
}

/// Work that the reference would take seconds over, with no way to cancel it, is left to the kernels.
fn is_heavy(op: &Op, inputs: &[Constant], ty: &TensorType) -> bool {
    const MOST_FOLDED_TERMS: usize = 1 << 28;
    let shape = |input: usize| inputs[input].ty().shape();
    let terms = match op {
        Op::Conv(_) => shape(1)[1..].iter().product(),
        Op::MatMul(_) => shape(0)[ty.rank() - 1],
        Op::Attention(_) => shape(1)[1].saturating_mul(shape(1)[3]),
        Op::Pool(pool) => pool.window[0].size.saturating_mul(pool.window[1].size),
        Op::Resample { .. } => shape(2)[1],
        Op::Sample(sample) => sample.filter.taps().pow(inputs.len() as u32 - 2),
        Op::RoiAlign(align) => {
            shape(0)[1..3].iter().map(|&size| 2 * align.most_points(size)).fold(1, usize::saturating_mul)
        }
        _ => 0,
    };
    ty.count().saturating_mul(terms) > MOST_FOLDED_TERMS
}
