//! Runs an f32 graph's products in f16 or bf16, and stores the activations between them that way.
//!
//! It comes after fusion, so each node is a kernel: sums, biases and all that happens inside an expression stay in
//! f32, and only what is written to memory is rounded. Values that are no activations (masks, positions, coordinates)
//! and values that may leave the range of f16 stay in f32 throughout.

use super::rewrite::{Signature, rewrite_as};
use crate::op::{ReduceMode, Scan};
use crate::{Builder, DType, Expr, Graph, Mode, Node, Op, Result, Term, Value};

/// A constant beyond this leaves too little of the range of f16 for what it is combined with.
const HUGE: f64 = 8192.0;
/// A shorter product gains nothing, and is usually geometry.
const SHORTEST_PRODUCT: usize = 16;

/// How far a value can be trusted to fit f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Risk {
    None,
    /// A square, sum or quotient. It is stored in f32, but a product may round it.
    Some,
    /// An exponential, or made from a huge constant. In f16 even a product of it stays in f32.
    Overflow,
}

#[derive(Clone, Copy)]
struct Facts {
    risk: Risk,
    /// Whether it descends from a product or a normalisation.
    is_activation: bool,
}

/// `half` is f16 or bf16. Inputs and outputs keep their dtypes.
pub fn narrow(graph: &Graph, half: DType) -> Result<Graph> {
    narrow_to(graph, half, &Signature::of(graph))
}

/// [`narrow`], with inputs and outputs of other float types.
pub fn narrow_to(graph: &Graph, half: DType, signature: &Signature) -> Result<Graph> {
    narrow_as(graph, half, signature, &facts(graph, &[]))
}

fn narrow_as(graph: &Graph, half: DType, signature: &Signature, facts: &[Facts]) -> Result<Graph> {
    let wanted_wide = wanted_wide(graph, signature);
    let worst = |values: &[Value]| values.iter().map(|value| facts[value.index()].risk).max().unwrap_or(Risk::None);
    let rounds = |values: &[Value]| half == DType::BF16 || worst(values) < Risk::Overflow;
    rewrite_as(graph, signature, |frame, value, node| {
        let (mut inputs, new) = (frame.inputs(node), &mut frame.new);
        let old: Vec<_> = node.inputs.iter().map(|&input| graph[input].ty.dtype()).collect();
        if let Op::Scan(scan) = &node.op {
            let given: Vec<_> = node.inputs.iter().map(|input| facts[input.index()]).collect();
            return narrow_scan(new, scan, inputs, &given, half).map(Some);
        }
        let Facts { risk, is_activation } = facts[value.index()];
        let stays_wide = node.ty.dtype() != DType::F32 || risk > Risk::None || wanted_wide[value.index()];
        let stored = if is_activation && !stays_wide { half } else { node.ty.dtype() };
        let is_f32 = old.first() == Some(&DType::F32);
        let any_narrowed = inputs.iter().zip(&old).any(|(&input, &old)| new.dtype(input) != old);
        let mut convert = |positions: &mut dyn Iterator<Item = usize>, narrow: bool| -> Result<()> {
            for position in positions {
                inputs[position] = new.cast(inputs[position], if narrow { half } else { old[position] })?;
            }
            Ok(())
        };
        match &node.op {
            Op::Conv(_) | Op::MatMul(_) => {
                convert(&mut (0..2), is_f32 && is_worth_narrowing(graph, node) && rounds(&node.inputs[..2]))?;
            }
            Op::Attention(_) => {
                convert(&mut (0..3), is_f32 && rounds(&node.inputs[..3]))?;
                convert(&mut (3..old.len()), false)?;
            }
            Op::Norm(_) => {
                let data = || (0..old.len()).step_by(3);
                let safe = data().all(|position| worst(&node.inputs[position..=position]) == Risk::None);
                convert(&mut data(), is_f32 && any_narrowed && safe)?;
                convert(&mut (1..3), false)?;
            }
            Op::Concat { .. } => convert(&mut (0..old.len()), any_narrowed && !stays_wide)?,
            Op::Resample { .. } | Op::Sample(_) | Op::RoiAlign(_) => convert(&mut (1..old.len()), false)?,
            Op::Scatter(_) | Op::Cumulative { .. } | Op::Softmax { .. } => convert(&mut (0..old.len()), false)?,
            Op::Reduce { mode: ReduceMode::Sum | ReduceMode::Product, .. } => convert(&mut (0..1), false)?,
            _ => {}
        }
        let mut op = node.op.clone();
        if let Op::Map(expr) = &mut op {
            *expr = adapted(expr, dtypes(new, &inputs), stored);
        } else if let Some(epilogue) = op.epilogue_mut() {
            *epilogue = adapted(epilogue, [old[0].accumulator()].into_iter().chain(dtypes(new, &inputs[2..])), stored);
        }
        new.push(op, &inputs).map(Some)
    })
}

/// A state that a product reads is stored as that wants it, which saves a cast on each trip. Others stay as they are.
fn narrow_scan(new: &mut Builder, scan: &Scan, mut inputs: Vec<Value>, given: &[Facts], half: DType) -> Result<Value> {
    let (body, mut signature) = (&*scan.body, Signature::of(&scan.body));
    let facts = facts(body, given);
    for (state, &next) in body.outputs()[..scan.states].iter().enumerate() {
        let multiplies_it = |node: &Node| {
            matches!(node.op, Op::MatMul(_))
                && body[node.inputs[0]].op == Op::Input(state)
                && is_worth_narrowing(body, node)
        };
        let is_safe = given[state].risk.max(facts[next.index()].risk) == Risk::None;
        if body[next].ty.dtype() == DType::F32 && is_safe && body.nodes().any(|(_, node)| multiplies_it(node)) {
            let is_same = |(output, _): &(&Value, &mut DType)| **output == next;
            body.outputs().iter().zip(&mut signature.outputs).filter(is_same).for_each(|(_, dtype)| *dtype = half);
        }
    }
    for (input, &dtype) in inputs.iter_mut().zip(&signature.outputs[..scan.states]) {
        *input = new.cast(*input, dtype)?;
    }
    signature.inputs = dtypes(new, &inputs).collect();
    new.push(Op::Scan(Scan { body: narrow_as(body, half, &signature, &facts)?.into(), ..*scan }), &inputs)
}

fn dtypes<'a>(builder: &'a Builder, values: &'a [Value]) -> impl Iterator<Item = DType> + 'a {
    values.iter().map(|&value| builder.dtype(value))
}

/// `expr` for inputs of other dtypes, which it converts as it reads, and with its result stored as `result`.
fn adapted(expr: &Expr, inputs: impl Iterator<Item = DType>, result: DType) -> Expr {
    let mut new = Expr::default();
    let mut read: Vec<_> = inputs.enumerate().map(|(index, dtype)| new.input(index, dtype)).collect();
    for (term, dtype) in expr.terms() {
        if let Term::Input(index) = *term {
            read[index] = new.cast(read[index], *dtype);
        }
    }
    let value = new.inline(expr, &read);
    let stored = new.cast(value, result);
    new.ending_at(stored)
}

fn is_worth_narrowing(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Conv(_))
        || graph[node.inputs[0]].ty.shape().last().is_some_and(|&depth| depth >= SHORTEST_PRODUCT)
}

/// `given` are the facts of the inputs, where any are known.
fn facts(graph: &Graph, given: &[Facts]) -> Vec<Facts> {
    let mut all: Vec<Facts> = Vec::new();
    for (_, node) in graph.nodes() {
        let inputs: Vec<_> = match node.op {
            Op::Input(index) => given.get(index).copied().into_iter().collect(),
            _ => node.inputs.iter().map(|input| all[input.index()]).collect(),
        };
        let risks = || inputs.iter().map(|input| input.risk);
        let inherited = risks().max().unwrap_or(Risk::None);
        let is_constant = |position: usize| graph[node.inputs[position]].constant().is_some();
        let risk = match &node.op {
            _ if node.ty.dtype() != DType::F32 => Risk::None,
            Op::Constant(constant) if constant.magnitude() > HUGE => Risk::Overflow,
            Op::Table(table) if table.holds_sizes() => Risk::Some,
            Op::Scan(scan) => {
                let inside = facts(&scan.body, &inputs);
                scan.body.outputs().iter().map(|output| inside[output.index()].risk).max().unwrap_or(Risk::None)
            }
            Op::Map(expr) => risk_of(expr, |input| {
                let normalises = inputs[input].risk == Risk::Some && is_inverse_deviation(graph, node.inputs[input]);
                (if normalises { Risk::None } else { inputs[input].risk }, is_constant(input))
            }),
            Op::Conv(_) | Op::MatMul(_) => {
                let sum = risks().take(2).max().filter(|&risk| risk == Risk::Overflow).unwrap_or(Risk::None);
                let input = |input: usize| {
                    if input == 0 { (sum, false) } else { (inputs[input + 1].risk, is_constant(input + 1)) }
                };
                node.op.epilogue().map_or(sum, |epilogue| risk_of(epilogue, input))
            }
            Op::Softmax { log: false } => Risk::None,
            Op::Norm(_) => inputs[1].risk.max(inputs[2].risk),
            Op::Attention(_) => inputs[2].risk,
            Op::Sample(sample) if sample.border.fill().to_f64().abs() > HUGE => Risk::Overflow,
            Op::Resample { .. } | Op::Sample(_) | Op::RoiAlign(_) => inputs[0].risk,
            Op::Reduce { mode: ReduceMode::Sum | ReduceMode::Product, .. } | Op::Cumulative { .. } => {
                inherited.max(Risk::Some)
            }
            _ => inherited,
        };
        let starts = match node.op {
            Op::Conv(_) | Op::MatMul(_) => is_worth_narrowing(graph, node),
            Op::Norm(_) | Op::Attention(_) => true,
            _ => false,
        };
        all.push(Facts { risk, is_activation: starts || inputs.iter().any(|input| input.is_activation) });
    }
    all
}

/// Whether `value` is one over the root of a mean of squares. What it scales is as safe as the output of a `Norm`.
fn is_inverse_deviation(graph: &Graph, value: Value) -> bool {
    let skip = |mut value: Value| {
        while graph[value].op.is_view() || matches!(graph[value].op, Op::Reduce { mode: ReduceMode::Mean, .. }) {
            value = graph[value].inputs[0];
        }
        &graph[value]
    };
    let Node { op: Op::Map(root), inputs, .. } = skip(value) else { return false };
    let modes =
        root.terms().iter().filter_map(|(term, _)| if let Term::Apply(mode, _) = term { Some(*mode) } else { None });
    let (&[mean], true) = (&inputs[..], modes.eq([Mode::Add, Mode::Sqrt, Mode::Div])) else { return false };
    let Op::Map(squares) = &skip(mean).op else { return false };
    let is_square = matches!(squares.terms(), [.., (Term::Apply(Mode::Mul, of), _)] if of[0] == of[1]);
    let divides_a_number =
        matches!(root.terms(), [.., (Term::Apply(_, of), _)] if matches!(root.terms()[of[0]].0, Term::Literal(_)));
    is_square && divides_a_number && !matches!(graph[mean].op, Op::Map(_))
}

/// `input` gives each input's risk, and whether it is constant.
fn risk_of(expr: &Expr, input: impl Fn(usize) -> (Risk, bool)) -> Risk {
    let terms = expr.terms();
    let is_literal = |term: usize| matches!(terms[term].0, Term::Literal(_));
    let is_constant = |term: usize| is_literal(term) || matches!(terms[term].0, Term::Input(index) if input(index).1);
    let mut risks: Vec<Risk> = Vec::new();
    for (term, dtype) in terms {
        let inherited = term.arguments().iter().map(|&argument| risks[argument]).max().unwrap_or(Risk::None);
        risks.push(match term {
            _ if !dtype.is_float() => Risk::None,
            Term::Input(index) => input(*index).0,
            Term::Literal(value) if (HUGE..f64::INFINITY).contains(&value.to_f64().abs()) => Risk::Overflow,
            // It may count past the 2048 up to which f16 is exact.
            Term::Cast(from) if terms[*from].1.is_integer() && terms[*from].1.size() > 1 => Risk::Some,
            Term::Literal(_) | Term::Cast(_) => inherited,
            Term::Apply(mode, of) => match mode {
                Mode::Sigmoid | Mode::Tanh | Mode::Erf | Mode::Sin | Mode::Cos | Mode::Atan | Mode::Sign => Risk::None,
                Mode::Log | Mode::Log1p => inherited.min(Risk::Some),
                Mode::Exp | Mode::Expm1 | Mode::Sinh | Mode::Cosh => Risk::Overflow,
                // A huge bound bounds nothing.
                Mode::Min | Mode::Max if is_literal(of[1]) => risks[of[0]],
                // Something is being normalised.
                Mode::Div if !is_constant(of[1]) => Risk::Some,
                Mode::Pow | Mode::Tan => inherited.max(Risk::Some),
                Mode::Mul if of[0] == of[1] => inherited.max(Risk::Some),
                _ => inherited,
            },
        });
    }
    risks[risks.len() - 1]
}

/// The values that the caller or a softmax reads, and those that say where to sample, as they are or rearranged.
fn wanted_wide(graph: &Graph, signature: &Signature) -> Vec<bool> {
    let mut wanted = vec![false; graph.nodes().len()];
    graph
        .outputs()
        .iter()
        .zip(&signature.outputs)
        .for_each(|(output, dtype)| wanted[output.index()] |= !dtype.is_half());
    for (value, node) in graph.nodes().rev() {
        let rearranges = matches!(node.op, Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Concat { .. });
        if matches!(node.op, Op::Softmax { .. }) || (rearranges && wanted[value.index()]) {
            node.inputs.iter().for_each(|input| wanted[input.index()] = true);
        }
        if matches!(node.op, Op::Resample { .. } | Op::Sample(_) | Op::RoiAlign(_)) {
            node.inputs[1..].iter().for_each(|input| wanted[input.index()] = true);
        }
    }
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::fuse;
    use crate::{Scalar, Tensor, TensorType, reference};

    /// Narrows `x -> linear -> between -> linear`, checks it against f32, and gives the dtypes that the products read.
    fn products(half: DType, gain: f64, between: fn(&mut Builder, Value) -> Result<Value>) -> Vec<DType> {
        let wave = |at: usize| (at as f64 * 0.7).sin();
        let ty = TensorType::new(DType::F32, [3, 32]).unwrap();
        let mut b = Builder::default();
        let build = |b: &mut Builder| {
            let x = b.input(ty.clone())?;
            let weights = b.generate(DType::F32, &[32, 32], |at| Scalar::Float(wave(at * at) * gain / 4.0))?;
            let hidden = b.matmul(x, weights).and_then(|hidden| between(b, hidden))?;
            let weights = b.generate(DType::F32, &[32, 8], |at| Scalar::Float(wave(at * 3) / 4.0))?;
            b.matmul(hidden, weights)
        };
        let output = build(&mut b).unwrap();
        let wide = fuse(&b.finish(&[output])).unwrap();
        let narrowed = narrow(&wide, half).unwrap();

        let input = [Tensor::from_fn(ty.clone(), |at| Scalar::Float(wave(at))).unwrap()];
        let [want, got] = [&wide, &narrowed].map(|graph| reference::run_graph(graph, &input).unwrap().remove(0));
        assert_eq!(got.ty(), want.ty());
        let [want, got] = [want, got].map(|tensor| tensor.to_vec::<f64>().unwrap());
        let scale = want.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
        assert!(want.iter().zip(&got).all(|(want, got)| (want - got).abs() < 0.05 * scale), "{got:?} is not {want:?}");
        let nodes = narrowed.nodes().filter(|(_, node)| matches!(node.op, Op::MatMul(_)));
        nodes.map(|(_, node)| narrowed[node.inputs[0]].ty.dtype()).collect()
    }

    #[test]
    fn plain_layers_are_narrowed() {
        assert_eq!(products(DType::F16, 1.0, Builder::relu), [DType::F16; 2]);
    }

    #[test]
    fn an_exponential_stays_out_of_f16_but_not_bf16() {
        let grow: fn(&mut Builder, Value) -> _ =
            |b, x| b.map_scalar(Mode::Add, x, 12).and_then(|x| b.unary(Mode::Exp, x));
        assert_eq!(products(DType::F16, 1.0, grow), [DType::F16, DType::F32]);
        assert_eq!(products(DType::BF16, 1.0, grow), [DType::BF16; 2]);
    }

    #[test]
    fn weights_beyond_f16_stay_in_f32() {
        assert_eq!(products(DType::F16, 1e6, Builder::relu), [DType::F32; 2]);
    }

    #[test]
    fn a_sum_of_squares_does_not_overflow() {
        let normalise: fn(&mut Builder, Value) -> _ = |b, x| {
            let total = b.mul(x, x).and_then(|squares| b.reduce(ReduceMode::Sum, squares, &[1]))?;
            b.unary(Mode::Sqrt, total).and_then(|length| b.div(x, length))
        };
        assert_eq!(products(DType::F16, 1000.0, normalise), [DType::F16; 2]);
    }
}
