//! The frame of every pass: walk an old graph in order while building a new one.

use crate::op::ReduceMode;
use crate::schedule::Layout;
use crate::{Builder, DType, Graph, Mode, Node, Op, Result, Size, Term, Value};

pub(super) struct Rewrite<'a> {
    pub old: &'a Graph,
    pub new: Builder,
    readers: Vec<Vec<Option<Value>>>,
    replacements: Vec<Value>,
}

/// `rule` gives each old node's replacement in the new graph, or `None` to keep it. Unused nodes are dropped,
/// and outputs keep their dtypes.
pub(super) fn rewrite<'a>(
    old: &'a Graph,
    rule: impl FnMut(&mut Rewrite<'a>, Value, &'a Node) -> Result<Option<Value>>,
) -> Result<Graph> {
    rewrite_as(old, &Signature::of(old), rule)
}

/// The dtypes of a graph's inputs and outputs.
#[derive(Clone, PartialEq)]
pub struct Signature {
    pub inputs: Vec<DType>,
    pub outputs: Vec<DType>,
}

impl Signature {
    pub fn of(graph: &Graph) -> Self {
        let outputs = graph.outputs().iter().map(|&output| graph[output].ty.dtype()).collect();
        Self { inputs: graph.inputs().iter().map(|ty| ty.dtype()).collect(), outputs }
    }
}

/// [`rewrite`] into a graph with another signature.
pub(super) fn rewrite_as<'a>(
    old: &'a Graph,
    signature: &Signature,
    mut rule: impl FnMut(&mut Rewrite<'a>, Value, &'a Node) -> Result<Option<Value>>,
) -> Result<Graph> {
    walk(old, signature, &mut rule)
}

type Rule<'a, 'rule> = dyn FnMut(&mut Rewrite<'a>, Value, &'a Node) -> Result<Option<Value>> + 'rule;

fn walk<'a>(old: &'a Graph, signature: &Signature, rule: &mut Rule<'a, '_>) -> Result<Graph> {
    let mut frame = Rewrite { old, new: Builder::new(old.limits()), readers: old.readers(), replacements: Vec::new() };
    if old.local_errors {
        frame.new.keep_errors_local();
    }
    let inputs = old.inputs().iter().zip(&signature.inputs).map(|(ty, &dtype)| frame.new.input(ty.with_dtype(dtype)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    for (value, node) in old.nodes() {
        frame.new.set_origin(node.origin.clone());
        let replacement = match node.op {
            Op::Input(index) => inputs[index],
            _ => match rule(&mut frame, value, node)? {
                Some(replacement) => replacement,
                None => frame.new.push(node.op.clone(), &frame.inputs(node))?,
            },
        };
        frame.replacements.push(replacement);
    }
    let restore = |(&output, &dtype): (&Value, &DType)| frame.new.cast(frame.get(output), dtype);
    let outputs = old.outputs().iter().zip(&signature.outputs).map(restore).collect::<Result<Vec<_>>>()?;
    Ok(frame.new.finish(&outputs))
}

impl Rewrite<'_> {
    /// What an earlier value of the old graph has become.
    pub fn get(&self, old: Value) -> Value {
        self.replacements[old.index()]
    }

    /// What the inputs of an old node have become.
    pub fn inputs(&self, node: &Node) -> Vec<Value> {
        node.inputs.iter().map(|&input| self.get(input)).collect()
    }

    /// The old nodes that read an old value; `None` is the caller.
    pub fn readers(&self, old: Value) -> impl Iterator<Item = Option<&Node>> {
        self.readers[old.index()].iter().map(|reader| reader.map(|reader| &self.old[reader]))
    }

    /// Whether one node, and not the caller, reads an old value.
    pub fn is_private(&self, old: Value) -> bool {
        matches!(self.readers[old.index()][..], [Some(_)])
    }
}

impl Node {
    /// The mode of a `Map` that applies just that to its inputs, in order.
    pub(super) fn mode(&self) -> Option<Mode> {
        let Op::Map(expr) = &self.op else { return None };
        match expr.terms().split_last()? {
            ((Term::Apply(mode, arguments), _), inputs) if arguments.iter().copied().eq(0..self.inputs.len()) => {
                inputs.iter().map(|(term, _)| term.clone()).eq((0..self.inputs.len()).map(Term::Input)).then_some(*mode)
            }
            _ => None,
        }
    }

    /// The input of a `Map` that only casts.
    pub(super) fn cast_source(&self) -> Option<Value> {
        let Op::Map(expr) = &self.op else { return None };
        matches!((expr.terms(), &self.inputs[..]), ([(Term::Input(0), _), (Term::Cast(0), _)], [_]))
            .then(|| self.inputs[0])
    }
}

/// Patterns.
impl Graph {
    /// The arguments of `value`, if it is `mode` of them.
    pub(super) fn applied<const N: usize>(&self, mode: Mode, value: Value) -> Option<[Value; N]> {
        (self[value].mode()? == mode).then(|| self[value].inputs[..].try_into().ok())?
    }

    /// The arguments of a commutative `mode`, both ways round.
    pub(super) fn either_way(&self, mode: Mode, value: Value) -> impl Iterator<Item = [Value; 2]> {
        self.applied(mode, value).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The input and axis of `value`, if it is such a reduction.
    pub(super) fn reduced(&self, wanted: ReduceMode, value: Value) -> Option<(Value, usize)> {
        match self[value].op {
            Op::Reduce { mode, axis } if mode == wanted => Some((self[value].inputs[0], axis)),
            _ => None,
        }
    }

    /// The number in every element of a constant.
    pub(super) fn number(&self, value: Value) -> Option<f64> {
        let value = if let Op::Broadcast(_) = self[value].op { self[value].inputs[0] } else { value };
        Some(self[value].constant()?.uniform()?.to_f64())
    }

    /// `value` as `x * factor`, if it is `x` times or over a number.
    pub(super) fn scaled(&self, value: Value) -> Option<(Value, f64)> {
        let times = self.either_way(Mode::Mul, value).find_map(|[x, factor]| Some((x, self.number(factor)?)));
        let over = || self.applied(Mode::Div, value).and_then(|[x, divisor]| Some((x, self.number(divisor)?.recip())));
        times.or_else(over).filter(|&(x, _)| self[x].ty.matches(&self[value].ty) && self[x].ty.dtype().is_float())
    }
}

/// An operand of shape `operand` broadcasts to `from`, which is reshaped to `to`: the shape that the operand needs
/// to broadcast to `to` with the same effect, if there is one.
pub(super) fn reshaped_operand(operand: &[Size], from: &[Size], to: &[Size]) -> Option<Vec<Size>> {
    let layout = Layout::contiguous(operand).broadcast(from).reshape(to)?;
    Some(to.iter().zip(layout.strides).map(|(&size, stride)| if stride == 0 { Size::ONE } else { size }).collect())
}
