//! Plain and LSTM cells and layers.

use megenginelite_graph::program::{Action, Item};
use megenginelite_graph::{Builder, DType, Mode, Result, Value, ensure, sizes};

use super::common::take_weights;
use crate::lower::formula::formulas;
use crate::lower::recurrent::{gates, linear};
use crate::mge::node::Node;
use crate::mge::spec::{NO_PARAM, Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("RNNCellForward", 87, (6, 6), |node| Cell::read_plain(node).map(one_step)),
    op("LSTMCellForward", NO_PARAM, (7, 7), |_| Ok(one_step(Cell::Lstm))).outputs(3),
    op("RNNForward", 88, (3, 3), plain_layers).outputs(3),
    op("LSTMForward", 89, (4, 4), lstm_layers).outputs(4),
];

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Linear,
    Relu,
    Tanh,
    Lstm,
}

impl Cell {
    fn read_plain(node: &mut Node) -> Result<Self> {
        node.choice("activation", &[Self::Linear, Self::Relu, Self::Tanh], 0)
    }

    /// Updates the hidden state, and an LSTM's cell state after it, from the projected input.
    fn step(self, builder: &mut Builder, projected: Value, recurrent: Value, states: &mut [Value]) -> Result<()> {
        let sums = linear(builder, states[0], recurrent, Some(projected))?;
        match self {
            Self::Linear => states[0] = sums,
            Self::Relu => states[0] = builder.relu(sums)?,
            Self::Tanh => states[0] = builder.unary(Mode::Tanh, sums)?,
            Self::Lstm => {
                let [input, forget, update, output] = gates(builder, sums)?;
                [states[0], states[1]] =
                    formulas(builder, [input, forget, update, output, states[1]], |[i, f, g, o, c]| {
                        let c = f.sigmoid() * c + i.sigmoid() * g.tanh();
                        [o.sigmoid() * c.tanh(), c]
                    })?;
            }
        }
        Ok(())
    }
}

/// After the results comes an output that only training reads.
fn with_reserve(results: Vec<Value>) -> Vec<Item<Value>> {
    results.into_iter().map(Item::Tensor).chain([Item::Absent]).collect()
}

fn one_step(cell: Cell) -> Action {
    Action::lower(move |builder, inputs| {
        let [x, weights, bias, hidden, recurrent, recurrent_bias] = inputs.first()?;
        let bias = builder.add(bias, recurrent_bias)?;
        let projected = linear(builder, x, weights, Some(bias))?;
        let mut states: Vec<_> = [hidden].into_iter().chain(inputs.optional(6)?).collect();
        cell.step(builder, projected, recurrent, &mut states)?;
        Ok(with_reserve(states))
    })
}

struct Stack {
    layers: usize,
    directions: usize,
    has_bias: bool,
    hidden: usize,
}

impl Stack {
    fn read(node: &mut Node) -> Result<Self> {
        let (layers, directions) = (node.size(1)?, if node.next(false)? { 2 } else { 1 });
        Ok(Self { layers, directions, has_bias: node.next(true)?, hidden: node.size(128)? })
    }

    /// The inputs are the sequence, the initial states, and every weight in one buffer.
    fn action(self, cell: Cell) -> Action {
        let Self { layers, directions, has_bias, hidden } = self;
        let rows = if cell == Cell::Lstm { hidden.saturating_mul(4) } else { hidden };
        Action::lower(move |builder, inputs| {
            let all = inputs.all()?;
            let (mut x, initial, flat) = (all[0], &all[1..all.len() - 1], all[all.len() - 1]);
            let expected = sizes![layers.saturating_mul(directions), builder.dims::<3>(x)?[1], hidden];
            let fits = initial.iter().all(|&state| builder.shape(state) == expected) && layers.min(hidden) > 0;
            ensure!(fits, InvalidModel, "the initial states must have the shape {expected:?}");
            let (flat, mut offset) = (builder.flatten(flat, 0..builder.rank(flat))?, 0);
            let mut finals = vec![Vec::new(); initial.len()];
            for layer in 0..layers {
                let mut outputs = Vec::new();
                for direction in 0..directions {
                    let weights = take_weights(builder, flat, &mut offset, &[rows, builder.pinned_size(x, 2)?])?;
                    let recurrent = take_weights(builder, flat, &mut offset, &[rows, hidden])?;
                    let mut bias = || take_weights(builder, flat, &mut offset, &[rows]);
                    let biases = if has_bias { Some((bias()?, bias()?)) } else { None };
                    let bias = biases.map(|(a, b)| builder.add(a, b)).transpose()?;
                    let projected = linear(builder, x, weights, bias)?;
                    let own = builder.scalar((layer * directions + direction) as i64, DType::I64)?;
                    let mut states =
                        initial.iter().map(|&all| builder.gather(all, own, 0)).collect::<Result<Vec<_>>>()?;
                    outputs.extend(builder.scan(
                        &[projected],
                        &mut states,
                        direction == 1,
                        &mut |builder, rows, states| {
                            cell.step(builder, rows[0], recurrent, states).map(|()| vec![states[0]])
                        },
                    )?);
                    finals.iter_mut().zip(states).for_each(|(all, state)| all.push(state));
                }
                x = builder.concat(&outputs, 2)?;
            }
            let finals = finals.iter().map(|states| builder.stack(states, 0));
            Ok(with_reserve([Ok(x)].into_iter().chain(finals).collect::<Result<_>>()?))
        })
    }
}

fn plain_layers(node: &mut Node) -> Result<Action> {
    let stack = Stack::read(node)?;
    // MegEngine applies no dropout here.
    node.skip(1);
    Ok(stack.action(Cell::read_plain(node)?))
}

fn lstm_layers(node: &mut Node) -> Result<Action> {
    let stack = Stack::read(node)?;
    ensure!(node.size(0)? == 0, Unsupported, "a projection");
    Ok(stack.action(Cell::Lstm))
}
