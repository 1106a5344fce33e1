//! Recurrent layers and other operators that carry a state along a sequence. They are unrolled.

use megenginelite_graph::op::Window;
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, Mode, Result, Value, bail, ensure};

use super::attention::split_heads;
use super::elementwise::Activation;
use super::spatial::Convolution;
use super::{Operator, op};
use crate::lower::formula::{Term, formula, formulas};
use crate::lower::recurrent::{gates, linear, scan};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[
    op("CausalConvWithState", 4, causal_conv),
    op("GRU", 6, |site| Cell::Gru { linear_before_reset: site.flag("linear_before_reset")? }.lower(site)),
    op("LSTM", 8, |site| Cell::lstm(site)?.lower(site)),
    op("LinearAttention", 6, linear_attention),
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
struct Weights<'a> {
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
        let ([_, batch, _], [count, _, hidden]) = (builder.dims(x)?, builder.dims(recurrent)?);
        let fits = count == self.directions.len() && self.hidden.is_none_or(|stated| stated == hidden);
        ensure!(fits, InvalidModel, "the weights do not fit the directions or the hidden size");
        let lengths = args.optional(4)?.map(|lengths| builder.reshape(lengths, &[batch, 1])).transpose()?;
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
            let shared = Weights { recurrent: own(builder, recurrent, 0)?, recurrent_bias, peepholes, activations };
            let weights = own(builder, weights, 0)?;
            let projected = linear(builder, x, weights, bias)?;
            // What each step gives comes first: past the end of a sequence that is 0, while the state stays.
            states.insert(0, states[0]);
            let all = scan(builder, projected, &mut states, *backwards, &mut |builder, time, input, states| {
                let next = self.step(builder, &shared, input, &states[1..])?;
                let Some(lengths) = lengths else {
                    states[0] = next[0];
                    states[1..].copy_from_slice(&next);
                    return Ok(());
                };
                let running = builder.scalar_map(Mode::Lt, time as u64, lengths)?;
                states[0] = formula(builder, [running, next[0]], |[running, next]| running.select(next, 0.0))?;
                states[1..]
                    .iter_mut()
                    .zip(next)
                    .try_for_each(|(state, next)| builder.select(running, next, *state).map(|kept| *state = kept))
            })?;
            states[0] = all;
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

    fn step(&self, builder: &mut Builder, weights: &Weights, input: Value, states: &[Value]) -> Result<Vec<Value>> {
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
        weights: &Weights,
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
            let parts = builder.split(weights.recurrent, 0, &[2 * size, size])?;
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

fn causal_conv(site: &mut Site) -> Result<Action> {
    let has_silu = site.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let dilation = site.count("dilation")?.unwrap_or(1);
    Ok(Action::lower(move |builder, args| {
        let [x, weights] = args.first()?;
        let ([batch, channels, length], [_, _, size]) = (builder.dims(x)?, builder.dims(weights)?);
        let window = Window { dilation, ..Window::dense(size) };
        window.check()?;
        let history = [batch, channels, window.extent() - 1];
        let past = args.optional(3)?.map_or_else(|| builder.scalar(0, builder.dtype(x)), Ok)?;
        let past = builder.broadcast(past, &history)?;
        let whole = builder.concat(&[past, x], 2)?;
        let sums = builder.conv(whole, weights, &[window], channels)?;
        let sums = Convolution::add_bias(builder, sums, args.optional(2)?)?;
        Ok([
            if has_silu { builder.unary(Mode::Silu, sums)? } else { sums },
            builder.narrow(whole, 2, length, history[2])?,
        ])
    }))
}

fn linear_attention(site: &mut Site) -> Result<Action> {
    site.without_effect(&["chunk_size"]);
    site.only("v_num_heads", 0)?;
    let (heads, kv_heads) = (site.required("q_num_heads", Site::count)?, site.required("kv_num_heads", Site::count)?);
    let scale = site.float_or("scale", 0.0)?;
    let rules =
        [("gated_delta", [true, true]), ("linear", [false, false]), ("gated", [true, false]), ("delta", [false, true])];
    let fits = site.choice("update_rule", &rules)? == [site.has_input(4), site.has_input(5)];
    ensure!(fits, InvalidModel, "the decay and beta inputs do not fit the update rule");
    ensure!(site.outputs.len() <= 2, Unsupported, "every step's state as an output");
    Ok(Action::lower(move |builder, args| {
        // Each input becomes `[time, batch, head, 1, size]` in f32.
        let mut by_time = |index: usize, heads: Option<usize>| {
            let Some(x) = args.optional(index)? else { return Ok(None) };
            let wide = builder.cast(x, DType::F32)?;
            let split = split_heads(builder, wide, heads.map_or_else(|| builder.size(x, 2), Ok)?)?;
            let rows = builder.unsqueeze(split, 3)?;
            builder.move_axis(rows, 2, 0).map(Some)
        };
        let (queries, keys, values) =
            (by_time(0, Some(heads))?, by_time(1, Some(kv_heads))?, by_time(2, Some(kv_heads))?);
        let (decays, rates) = (by_time(4, Some(kv_heads))?, by_time(5, None)?);
        let (Some(queries), Some(keys), Some(values)) = (queries, keys, values) else {
            bail!(InvalidModel, "the queries, keys or values are missing");
        };
        let ([length, batch, _, _, depth], width) = (builder.dims(keys)?, builder.size(values, 4)?);
        let queries = builder.reshape(queries, &[length, batch, kv_heads, heads / kv_heads, depth])?;
        let past = args.optional(3)?.map_or_else(|| builder.scalar(0, builder.dtype(args.get(0)?)), Ok)?;
        let state = builder.cast(past, DType::F32)?;
        let mut states = [
            builder.full(0, DType::F32, &[batch, kv_heads, heads / kv_heads, width])?,
            builder.broadcast(state, &[batch, kv_heads, depth, width])?,
        ];
        let outputs = scan(builder, queries, &mut states, false, &mut |builder, time, query, states| {
            let mut now = |all: Value| builder.narrow(all, 0, time, 1).and_then(|one| builder.squeeze(one, 0));
            let (key, mut value, decay, rate) =
                (now(keys)?, now(values)?, decays.map(&mut now).transpose()?, rates.map(now).transpose()?);
            if let Some(decay) = decay {
                let decay = builder.transpose_matrix(decay)?;
                states[1] = formula(builder, [states[1], decay], |[state, decay]| state * decay.exp())?;
            }
            if let Some(rate) = rate {
                let recalled = builder.matmul(key, states[1])?;
                value = formula(builder, [rate, value, recalled], |[rate, value, recalled]| rate * (value - recalled))?;
            }
            let key = builder.transpose_matrix(key)?;
            states[1] = formula(builder, [states[1], key, value], |[state, key, value]| state + key * value)?;
            states[0] = builder.matmul(query, states[1])?;
            Ok(())
        })?;
        let outputs =
            builder.map_scalar(Mode::Mul, outputs, if scale == 0.0 { (depth as f64).sqrt().recip() } else { scale })?;
        let outputs = builder.flatten(outputs, 2..5)?;
        let outputs = builder.move_axis(outputs, 0, 1)?;
        Ok([builder.cast(outputs, builder.dtype(args.get(0)?))?, builder.cast(states[1], builder.dtype(past))?])
    }))
}
