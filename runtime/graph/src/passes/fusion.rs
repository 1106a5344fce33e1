//! Merges each connected group of maps into one, or into the epilogue of the product that feeds it.

use std::collections::{BTreeSet, HashMap};

use super::activations;
use super::rewrite::{Rewrite, rewrite};
use crate::{Expr, Graph, Mode, Op, Result, Scalar, Value, shape};

/// Bounds on one kernel, which keep its values in registers or in the first-level cache.
const MAX_MEMBERS: usize = 32;
const MAX_OPERANDS: usize = 8;

/// Nodes that only the last of them is read from outside.
#[derive(Default)]
struct Group {
    /// From last to first.
    members: Vec<Value>,
    operands: BTreeSet<Value>,
    product: Option<Value>,
    /// Whether a member is the end of some product's requantization.
    requantizes: bool,
}

pub(super) fn fuse_maps(graph: &Graph) -> Result<Graph> {
    let groups = find_groups(graph);
    rewrite(graph, |frame, value, _| groups.get(&value).map(|group| group.build(frame)).transpose())
}

/// The number that a constant can be written as in an expression.
fn literal(graph: &Graph, value: Value) -> Option<Scalar> {
    let constant = graph[value].constant()?;
    constant.uniform().or_else(|| (constant.ty().count() == 1).then(|| constant.tensor().ok()?.item().ok())?)
}

/// Whether `value` is bytes that maps of constants make from the sums of a product.
fn ends_requantization(graph: &Graph, value: Value) -> bool {
    let source = |&map: &Value| {
        let mut varying = graph[map].inputs.iter().copied().filter(|&input| graph[input].constant().is_none());
        let is_inside = matches!(graph[map].op, Op::Map(_)) && (map == value || graph[map].ty.dtype().size() > 1);
        varying.next().filter(|_| is_inside && varying.next().is_none())
    };
    let mut chain = std::iter::successors(Some(value), source).take(MAX_MEMBERS);
    graph[value].ty.dtype().size() == 1 && chain.any(|earlier| graph[earlier].op.epilogue().is_some())
}

/// Going backwards, a node joins the group that holds all of its readers.
fn find_groups(graph: &Graph) -> HashMap<Value, Group> {
    let (readers, mut groups) = (graph.readers(), HashMap::<Value, Group>::new());
    let mut roots = HashMap::<Value, Value>::new();
    for (value, node) in graph.nodes().rev() {
        let is_map = matches!(node.op, Op::Map(_));
        if !is_map && node.op.epilogue().is_none() {
            continue;
        }
        let operands = || node.inputs.iter().copied().filter(|&input| is_map && literal(graph, input).is_none());
        let mut their_roots = readers[value.index()].iter().map(|reader| roots.get(&(*reader)?).copied());
        let shared = their_roots.next().flatten().filter(|&root| their_roots.all(|other| other == Some(root)));
        // A group takes only one product. Another's requantization stays with it, so that it writes bytes, not sums.
        let requantizes = is_map && ends_requantization(graph, value);
        let shared = shared.filter(|root| !(requantizes && groups[root].requantizes));
        let joined = shared.filter(|root| {
            let (group, output) = (&groups[root], &graph[*root].ty);
            if !is_map {
                return group.product.is_none()
                    && node.inputs.len() == 2
                    && shape::matches(node.ty.shape(), output.shape());
            }
            // A smaller map would be computed again for every element that it broadcasts to.
            let added = operands().filter(|operand| !group.operands.contains(operand)).count();
            node.ty.count().matches(output.count())
                && group.members.len() < MAX_MEMBERS
                && group.operands.len() + added <= MAX_OPERANDS + 1
        });
        let Some(root) = joined.or(is_map.then_some(value)) else { continue };
        let group = groups.entry(root).or_default();
        group.operands.remove(&value);
        group.operands.extend(operands());
        if is_map {
            group.members.push(value);
            group.requantizes |= requantizes && value != root;
            roots.insert(value, root);
        } else {
            group.product = Some(value);
        }
    }
    groups
}

impl Group {
    fn build(&self, frame: &mut Rewrite) -> Result<Value> {
        let (old, mut expr, mut terms) = (frame.old, Expr::default(), HashMap::new());
        if let Some((product, epilogue)) = self.product.and_then(|product| Some((product, old[product].op.epilogue()?)))
        {
            let sum = expr.input(0, old[old[product].inputs[0]].ty.dtype().accumulator());
            terms.insert(product, expr.inline(epilogue, &[sum]));
        }
        for (&operand, index) in self.operands.iter().zip(usize::from(self.product.is_some())..) {
            terms.insert(operand, expr.input(index, old[operand].ty.dtype()));
        }
        let mut result = 0;
        for &member in self.members.iter().rev() {
            let Op::Map(body) = &old[member].op else { continue };
            let term = |input: &Value| match terms.get(input) {
                Some(&term) => term,
                None => expr.literal(literal(old, *input).unwrap_or(Scalar::Int(0)), old[*input].ty.dtype()),
            };
            let arguments: Vec<_> = old[member].inputs.iter().map(term).collect();
            result = expr.inline(body, &arguments);
            terms.insert(member, result);
        }
        let expr = activations::recognise(&expr.ending_at(result))?;
        let operands = self.operands.iter().map(|&operand| frame.get(operand));
        let (op, inputs): (_, Vec<_>) = match self.product.map(|product| &old[product]) {
            Some(product) => {
                let mut op = product.op.clone();
                op.epilogue_mut().into_iter().for_each(|epilogue| *epilogue = expr.clone());
                (op, frame.inputs(product).into_iter().chain(operands).collect())
            }
            None => (Op::Map(expr), operands.collect()),
        };
        frame.new.set_origin(old[self.product.unwrap_or(self.members[0])].origin.clone());
        let fused = frame.new.push(op, &inputs)?;
        frame.new.broadcast(fused, old[self.members[0]].ty.shape())
    }
}

/// An addition that no epilogue took becomes the residual of the norm that reads it.
pub(super) fn fuse_residuals(graph: &Graph) -> Result<Graph> {
    rewrite(graph, |frame, _, node| {
        let (Op::Norm(_), &[sum, scale, bias]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
        let fits = |addends: &[Value; 2]| {
            frame.is_private(sum) && addends.iter().all(|&addend| graph[addend].ty.matches(&node.ty))
        };
        let Some([a, b]) = graph.applied(Mode::Add, sum).filter(fits) else { return Ok(None) };
        frame.new.push(node.op.clone(), &[a, scale, bias, b].map(|input| frame.get(input))).map(Some)
    })
}
