//! Recurrent layers.

use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, Mode, Result, Value, ensure, sizes};

use super::elementwise::Activation;
use super::{Operator, op};
use crate::lower::formula::{Term, formula, formulas};
use crate::lower::recurrent::{gates, linear};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("GRU", 6, |site| Cell::Gru { linear_before_reset: site.flag("linear_before_reset")? }.lower(site)),
    op("LSTM", 8, |site| Cell::lstm(site)?.lower(site)),
    op("RNN", 6, |site| Cell::Plain.lower(site)),
];

#[derive(Clone, Copy)]
pub enum Cell {
    Plain,
    Gru { linear_before_reset: bool },
    Lstm { coupled: bool },
}

impl Cell {
    pub fn lstm(site: &mut Site) -> Result<Self> {
        Ok(Self::Lstm { coupled: site.flag("input_forget")? })
    }

    fn lower(self, site: &mut Site) -> Result<Action> {
        let layer = Layer::read(site, self)?;
        Ok(Action::lower(move |builder, args| layer.apply(builder, args, args.first()?)))
    }
}

pub struct Layer {
    cell: Cell,
    /// For each direction: whether it runs backwards, and its activations.
    directions: Vec<(bool, Vec<Activation>)>,
    hidden: Option<usize>,
    clip: Option<f32>,
    batch_first: bool,
}

/// What one direction's steps share.
struct Direction<'a> {
    recurrent: Value,
    recurrent_bias: Option<Value>,
    peepholes: Option<[Value; 3]>,
    activations: &'a [Activation],
}

impl Layer {
    pub fn read(site: &mut Site, cell: Cell) -> Result<Self> {
        let choices: [(&str, &[bool]); 3] =
            [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
        let backwards = site.choice("direction", &choices)?;
        let usual: &[&str] = match cell {
            Cell::Plain => &["Tanh"],
            Cell::Gru { .. } => &["Sigmoid", "Tanh"],
            Cell::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        };
        let names = site.texts("activations")?.filter(|names| !names.is_empty()).unwrap_or_else(|| usual.repeat(2));
        let needed = usual.len() * backwards.len();
        ensure!(names.len() >= needed, InvalidModel, "{needed} activations are needed, not {}", names.len());
        let mut alphas = site.floats("activation_alpha")?.unwrap_or_default().into_iter();
        let mut betas = site.floats("activation_beta")?.unwrap_or_default().into_iter();
        let mut next = |parameter: &str| Ok(if parameter == "alpha" { alphas.next() } else { betas.next() });
        let activations =
            names[..needed].iter().map(|name| Activation::named(name, &mut next)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            cell,
            directions: backwards.iter().copied().zip(activations.chunks(usual.len()).map(<[_]>::to_vec)).collect(),
            hidden: site.count("hidden_size")?,
            clip: site.float("clip")?,
            batch_first: site.flag("layout")?,
        })
    }

    /// The other inputs are taken from `args`.
    pub fn apply(
        &self,
        builder: &mut Builder,
        args: Arguments<Value>,
        [x, weights, recurrent]: [Value; 3],
    ) -> Result<Vec<Value>> {
        let batch_axis = usize::from(!self.batch_first);
        let x = builder.move_axis(x, batch_axis, 1)?;
        let ([steps, batch, _], [count, _, hidden]) = (builder.dims(x)?, builder.dims(recurrent)?);
        let fits = count == self.directions.len() && self.hidden.is_none_or(|stated| hidden == stated);
        ensure!(fits, InvalidModel, "the weights do not fit the directions or the hidden size");
        let lengths = args.optional(4)?.map(|lengths| builder.reshape(lengths, &sizes![batch, 1])).transpose()?;
        let mut results = vec![Vec::new(); if matches!(self.cell, Cell::Lstm { .. }) { 3 } else { 2 }];
        for (direction, (backwards, activations)) in self.directions.iter().enumerate() {
            let own = |builder: &mut Builder, x: Value, axis: usize| {
                let part = builder.narrow(x, axis, direction, 1)?;
                builder.squeeze(part, axis)
            };
            let mut states = Vec::new();
            for index in 5..4 + results.len() {
                states.push(match args.optional(index)? {
                    Some(initial) => own(builder, initial, 1 - batch_axis)
                        .and_then(|state| builder.broadcast(state, &[batch, hidden]))?,
                    None => builder.full(0, builder.dtype(x), &[batch, hidden])?,
                });
            }
            let (bias, recurrent_bias) = match args
                .optional(3)?
                .map(|both| own(builder, both, 0).and_then(|both| gates(builder, both)))
                .transpose()?
            {
                None => (None, None),
                Some([bias, recurrent]) if matches!(self.cell, Cell::Gru { linear_before_reset: true }) => {
                    (Some(bias), Some(recurrent))
                }
                Some([bias, recurrent]) => (Some(builder.add(bias, recurrent)?), None),
            };
            let peepholes =
                args.optional(7)?.map(|all| own(builder, all, 0).and_then(|all| gates(builder, all))).transpose()?;
            let shared = Direction { recurrent: own(builder, recurrent, 0)?, recurrent_bias, peepholes, activations };
            let weights = own(builder, weights, 0)?;
            let projected = linear(builder, x, weights, bias)?;
            let mut sequences = vec![projected];
            if let Some(lengths) = lengths {
                let times = builder.iota(builder.dtype(lengths), steps)?;
                let times = builder.along_axis(times, 0, 3)?;
                sequences.push(builder.map(Mode::Lt, &[times, lengths])?);
            }
            let mut all = builder.scan(&sequences, &mut states, *backwards, &mut |builder, rows, states| {
                let next = self.step(builder, &shared, rows[0], states)?;
                // Past the end of a sequence the state stays.
                for (state, next) in states.iter_mut().zip(next) {
                    *state = rows.get(1).map_or(Ok(next), |&running| builder.select(running, next, *state))?;
                }
                Ok(vec![states[0]])
            })?[0];
            if let Some(lengths) = lengths {
                all = formula(builder, [sequences[1], all], |[running, all]| running.select(all, 0.0))?;
                for state in &mut states {
                    *state = formula(builder, [lengths, *state], |[length, state]| length.gt(0.0).select(state, 0.0))?;
                }
            }
            states.insert(0, all);
            results.iter_mut().zip(states).for_each(|(result, state)| result.push(state));
        }
        let all = builder.stack(&results[0], 1)?;
        let mut outputs = vec![if self.batch_first { builder.move_axis(all, 2, 0)? } else { all }];
        for last in &results[1..] {
            outputs.push(builder.stack(last, 1 - batch_axis)?);
        }
        Ok(outputs)
    }

    fn gate<'t>(&self, activation: Activation, x: Term<'t>) -> Term<'t> {
        activation.of(self.clip.map_or(x, |limit| x.clamp(-f64::from(limit), f64::from(limit))))
    }

    fn step(&self, builder: &mut Builder, weights: &Direction, input: Value, states: &[Value]) -> Result<Vec<Value>> {
        let (hidden, activations) = (states[0], weights.activations);
        if let Cell::Gru { linear_before_reset } = self.cell {
            return self.gru_step(builder, weights, [input, hidden], linear_before_reset).map(|next| vec![next]);
        }
        let sums = linear(builder, hidden, weights.recurrent, Some(input))?;
        let Cell::Lstm { coupled } = self.cell else {
            return Ok(vec![formula(builder, [sums], |[sums]| self.gate(activations[0], sums))?]);
        };
        let ([admit, emit, forget, new], cell) = (gates(builder, sums)?, states[1]);
        let [peep_admit, peep_emit, peep_forget] = weights.peepholes.unwrap_or([cell; 3]);
        let inputs = [admit, emit, forget, new, cell, peep_admit, peep_emit, peep_forget];
        let next =
            formulas(builder, inputs, |[admit, emit, forget, new, cell, peep_admit, peep_emit, peep_forget]| {
                let gate = |sum, peephole, cell| {
                    let [sum, peephole, cell]: [Term; 3] = [sum, peephole, cell];
                    self.gate(activations[0], if weights.peepholes.is_some() { sum + peephole * cell } else { sum })
                };
                let admit = gate(admit, peep_admit, cell);
                let forget = if coupled { 1.0 - admit } else { gate(forget, peep_forget, cell) };
                let cell = forget * cell + admit * self.gate(activations[1], new);
                [gate(emit, peep_emit, cell) * activations[2].of(cell), cell]
            })?;
        Ok(next.into())
    }

    fn gru_step(
        &self,
        builder: &mut Builder,
        weights: &Direction,
        [input, hidden]: [Value; 2],
        linear_before_reset: bool,
    ) -> Result<Value> {
        let ([update, reset, new], size) = (gates(builder, input)?, builder.size(hidden, 1)?);
        let gate = |builder: &mut Builder, sums| {
            formula(builder, sums, |[own, recurrent]| self.gate(weights.activations[0], own + recurrent))
        };
        let (recurrent_update, recurrent_new);
        if linear_before_reset {
            let sums = linear(builder, hidden, weights.recurrent, weights.recurrent_bias)?;
            let [for_update, for_reset, for_new] = gates(builder, sums)?;
            let reset = gate(builder, [reset, for_reset])?;
            (recurrent_update, recurrent_new) = (for_update, builder.mul(reset, for_new)?);
        } else {
            let parts = builder.split(weights.recurrent, 0, &[size * 2, size])?;
            let sums = linear(builder, hidden, parts[0], None)?;
            let [for_update, for_reset] = gates(builder, sums)?;
            let reset = gate(builder, [reset, for_reset])?;
            let kept = builder.mul(reset, hidden)?;
            (recurrent_update, recurrent_new) = (for_update, linear(builder, kept, parts[1], None)?);
        }
        let update = gate(builder, [update, recurrent_update])?;
        formula(builder, [update, new, recurrent_new, hidden], |[update, new, recurrent, hidden]| {
            (1.0 - update) * self.gate(weights.activations[1], new + recurrent) + update * hidden
        })
    }
}
