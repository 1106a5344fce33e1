//! `If`, `Loop`, `Scan` and `SequenceMap` as jumps. A `Scan` skips those if its body fits one graph.

use megenginelite_graph::program::{Action, Item, ListOp, ScanBody, Slot};
use megenginelite_graph::{Constant, DType, Result, Scalar, Tensor, TensorType, Value, ensure, error};

use super::compiler::Compiler;
use super::element::ElementType;
use super::proto::{Dimension, Graph, ValueInfo};
use super::site::Site;

/// Writes one trip, given the trip number, the condition and the carried values. Returns the next condition and
/// carried values.
type Body<'b, 'a> = dyn FnMut(&mut Compiler<'a>, &[Slot]) -> Result<Vec<Slot>> + 'b;

impl<'a> Compiler<'a> {
    pub fn branch(&mut self, site: &mut Site<'a>, inputs: &[Slot]) -> Result<Vec<Slot>> {
        let branches = [site.required("then_branch", Site::graph)?, site.required("else_branch", Site::graph)?];
        ensure!(inputs.len() == 1, InvalidModel, "it takes one input, not {}", inputs.len());
        ensure!(
            branches[0].outputs.len() == branches[1].outputs.len(),
            InvalidModel,
            "its branches' outputs differ in number"
        );
        let outputs = self.slots(branches[0].outputs.len());
        let to_else = self.emit_into(Action::JumpUnless(0), inputs, &[]);
        let results = self.subgraph(&branches[0], &[])?;
        self.emit_into(Action::Move, &results, &outputs);
        let to_end = self.emit_into(Action::Jump(0), &[], &[]);
        self.land(to_else, Action::JumpUnless);
        let results = self.subgraph(&branches[1], &[])?;
        self.emit_into(Action::Move, &results, &outputs);
        self.land(to_end, Action::Jump);
        Ok(outputs)
    }

    pub fn repeat(&mut self, site: &mut Site<'a>, inputs: &[Slot]) -> Result<Vec<Slot>> {
        let body = site.required("body", Site::graph)?;
        let [trips, condition] = [0, 1].map(|index| inputs.get(index).copied().unwrap_or(self.absent));
        let initial = inputs.get(2..).unwrap_or_default();
        let collected = declared_after(&body, 1 + initial.len())?;
        self.collecting_loop([trips, condition], initial, collected, &mut |this, state| {
            // A body may declare the trip number and the condition as vectors of one element.
            let mut state = state.to_vec();
            for (slot, info) in state[..2].iter_mut().zip(&body.inputs) {
                if info.tensor_type()?.shape.is_some_and(|sizes| sizes.len() == 1) {
                    *slot =
                        this.emit(Action::lower(|builder, args| builder.reshape(args.get(0)?, &[1])), &[*slot], 1)[0];
                }
            }
            this.subgraph(&body, &state)
        })
    }

    pub fn scan(&mut self, site: &mut Site<'a>, inputs: &[Slot]) -> Result<Vec<Slot>> {
        let body = site.required("body", Site::graph)?;
        let scanned = site.required("num_scan_inputs", Site::count)?;
        let is_batched = site.opset < 9;
        ensure!(!is_batched || !site.has_input(0), Unsupported, "sequence_lens");
        let inputs = inputs.get(usize::from(is_batched)..).unwrap_or_default();
        ensure!(scanned <= inputs.len(), InvalidModel, "it cannot scan {scanned} of {} inputs", inputs.len());
        let states = inputs.len() - scanned;
        let collected = declared_after(&body, states)?;
        let directions = if is_batched { "directions" } else { "scan_input_directions" };
        let input_walks = ScanAxis::read(site, "scan_input_axes", directions, scanned)?;
        let output_walks = ScanAxis::read(site, "scan_output_axes", "scan_output_directions", collected.len())?;
        let mut scan_once = |this: &mut Self, inputs: &[Slot]| {
            let walks = inputs[states..].iter().zip(&input_walks);
            let sequences: Vec<_> = walks.flat_map(|(&input, walk)| this.emit(walk.enter(), &[input], 1)).collect();
            let mut step = |this: &mut Self, inputs: &[Slot]| this.subgraph(&body, inputs);
            let mut outputs = this.scan_rows(&inputs[..states], &sequences, collected, &mut step)?;
            for (output, walk) in outputs[states..].iter_mut().zip(&output_walks) {
                *output = this.emit(walk.leave(), &[*output], 1)[0];
            }
            Ok(outputs)
        };
        // Opset 8 scans each entry of a leading batch axis by itself.
        if is_batched { self.scan_rows(&[], inputs, &body.outputs, &mut scan_once) } else { scan_once(self, inputs) }
    }

    /// Scans the first axis of `sequences`. `step` maps the states and one row of each to the next states and the
    /// collected values.
    fn scan_rows(
        &mut self,
        initial: &[Slot],
        sequences: &[Slot],
        collected: &[ValueInfo],
        step: &mut Body<'_, 'a>,
    ) -> Result<Vec<Slot>> {
        let length = Action::lower(|builder, args| {
            let lengths = args.all()?.into_iter().map(|x| builder.size(x, 0)).collect::<Result<Vec<_>>>()?;
            ensure!(lengths.is_sorted_by(PartialEq::eq), InvalidModel, "the scanned inputs have lengths {lengths:?}");
            builder.size_scalar(lengths[0], DType::I64)
        });
        let trips = self.emit(length, sequences, 1)[0];
        let (states, outputs) = (initial.len(), self.slots(initial.len() + collected.len()));
        let traced = self.slots(1 + outputs.len());
        let attempt = self.emit_into(Action::Move, &[initial, sequences].concat(), &traced);
        let to_loop = self.emit_into(Action::JumpUnless(0), &traced[..1], &[]);
        self.emit_into(Action::Move, &traced[1..], &outputs);
        let to_end = self.emit_into(Action::Jump(0), &[], &[]);
        self.land(to_loop, Action::JumpUnless);
        let results = self.collecting_loop([trips, self.absent], initial, collected, &mut |this, state| {
            let rows = this.emit(rows(), &[&state[..1], sequences].concat(), sequences.len());
            let (parameters, start) = ([&state[2..], &rows].concat(), this.program.instructions.len());
            let results = step(this, &parameters)?;
            let instructions = this.program.instructions[start..].to_vec();
            let (action, captured) =
                ScanBody { instructions, parameters, results: results.clone(), states }.into_action();
            let attempt = &mut this.program.instructions[attempt];
            attempt.action = action;
            attempt.inputs.extend(captured);
            Ok([&state[1..2], &results].concat())
        })?;
        self.emit_into(Action::Move, &results, &outputs);
        self.land(to_end, Action::Jump);
        Ok(outputs)
    }

    pub fn map_sequence(&mut self, site: &mut Site<'a>, inputs: &[Slot]) -> Result<Vec<Slot>> {
        let body = site.required("body", Site::graph)?;
        let trips = self.emit(Action::List(ListOp::Length), inputs, 1)[0];
        let lists = self.empty_lists(body.outputs.len());
        self.counted_loop([trips, self.absent], &lists, &mut |this, state| {
            let items = this.emit(Action::List(ListOp::ReadEach), &[&state[..1], inputs].concat(), inputs.len());
            let results = this.subgraph(&body, &items)?;
            let append = Action::List(ListOp::Insert);
            let grown =
                state[2..].iter().zip(results).flat_map(|(&list, item)| this.emit(append.clone(), &[list, item], 1));
            Ok([state[1]].into_iter().chain(grown).collect())
        })
    }

    /// A loop whose body also returns one value for each of `collected`. These are stacked and follow the final state.
    fn collecting_loop(
        &mut self,
        bounds: [Slot; 2],
        initial: &[Slot],
        collected: &[ValueInfo],
        body: &mut Body<'_, 'a>,
    ) -> Result<Vec<Slot>> {
        let states = initial.len();
        let piles = self.empty_lists(collected.len());
        let mut outputs = self.counted_loop(bounds, &[initial, &piles].concat(), &mut |this, state| {
            let (state, piles) = state.split_at(2 + states);
            let mut results = body(this, state)?;
            for (result, &pile) in results[1 + states..].iter_mut().zip(piles) {
                *result = this.emit(Action::List(ListOp::Insert), &[pile, *result], 1)[0];
            }
            Ok(results)
        })?;
        for (output, info) in outputs[states..].iter_mut().zip(collected) {
            *output = self.emit(Action::Stack(without_trips(info)?), &[*output], 1)[0];
        }
        Ok(outputs)
    }

    /// Runs `body` while the trip count and the condition, either of which may be absent, allow. Returns the final state.
    fn counted_loop(
        &mut self,
        [trips, condition]: [Slot; 2],
        initial: &[Slot],
        body: &mut Body<'_, 'a>,
    ) -> Result<Vec<Slot>> {
        let zero = self.program.constant(Constant::new(Tensor::from_slice(&[], &[0_i64])?));
        let condition =
            if condition == self.absent { self.program.constant(Constant::new(truth(true)?)) } else { condition };
        let state = self.emit(Action::Move, &[&[zero, condition], initial].concat(), 2 + initial.len());
        let start = self.program.instructions.len();
        let check = Action::host(|args| {
            let (trip, holds) = (args.get(0)?.item()?.to_i128(), args.get(1)?.item()?.to_i128() != 0);
            let limit = args.optional(2)?.map(|trips| trips.item()).transpose()?.map_or(i128::MAX, Scalar::to_i128);
            Ok([truth(holds && trip < limit)?, Tensor::from_slice(&[], &[trip as i64 + 1])?])
        });
        let checked = self.emit(check, &[state[0], state[1], trips], 2);
        let exit = self.emit_into(Action::JumpUnless(0), &checked[..1], &[]);
        let results = body(self, &state)?;
        self.emit_into(Action::Move, &[&checked[1..], &results].concat(), &state);
        self.emit_into(Action::Repeat(start), &state, &[]);
        self.land(exit, Action::JumpUnless);
        Ok(state[2..].to_vec())
    }

    fn empty_lists(&mut self, count: usize) -> Vec<Slot> {
        self.emit(Action::lower(move |_, _| Ok(vec![Item::<Value>::List(Vec::new()); count])), &[], count)
    }

    /// Points the jump at position `from` to the next instruction.
    fn land(&mut self, from: usize, jump: fn(usize) -> Action) {
        self.program.instructions[from].action = jump(self.program.instructions.len());
    }
}

fn declared_after<'g, 'a>(body: &'g Graph<'a>, count: usize) -> Result<&'g [ValueInfo<'a>]> {
    let found = body.outputs.len();
    body.outputs
        .get(count..)
        .ok_or_else(|| error!(InvalidModel, "its body has {found} outputs, but needs at least {count}"))
}

/// The axis and direction in which `Scan` goes through one input or output.
#[derive(Clone, Copy)]
struct ScanAxis {
    axis: i64,
    backwards: bool,
}

impl ScanAxis {
    fn read(site: &mut Site, axes: &str, directions: &str, count: usize) -> Result<Vec<Self>> {
        let mut list = |name| {
            let values = site.ints(name)?.unwrap_or_else(|| vec![0; count]);
            ensure!(values.len() == count, InvalidModel, "{name} has {} entries, not {count}", values.len());
            Ok(values)
        };
        let pairs = list(axes)?.into_iter().zip(list(directions)?);
        Ok(pairs.map(|(axis, direction)| Self { axis, backwards: direction != 0 }).collect())
    }

    /// Rearranges an input, so that its first axis is walked forwards.
    fn enter(self) -> Action {
        Action::lower(move |builder, args| {
            let x = builder.move_axis(args.get(0)?, builder.axis(args.get(0)?, self.axis)?, 0)?;
            if self.backwards { builder.flip(x, 0) } else { Ok(x) }
        })
    }

    fn leave(self) -> Action {
        Action::lower(move |builder, args| {
            let x = if self.backwards { builder.flip(args.get(0)?, 0)? } else { args.get(0)? };
            builder.move_axis(x, 0, builder.axis(x, self.axis)?)
        })
    }
}

fn truth(value: bool) -> Result<Tensor> {
    Tensor::from_bytes(TensorType::new(DType::Bool, [])?, &[value.into()])
}

/// Input 0 picks a row from each of the others.
fn rows() -> Action {
    Action::lower(|builder, args| {
        let trip = builder.known_size(args.get(0)?)?;
        let row = |&sequence: &Value| builder.narrow(sequence, 0, trip, 1).and_then(|row| builder.squeeze(row, 0));
        args.all()?[1..].iter().map(row).collect::<Result<Vec<_>>>()
    })
}

/// The type of a collected output when the loop makes no trip, which only the body's declaration can give.
fn without_trips(info: &ValueInfo) -> Result<TensorType> {
    let declared = info.tensor_type()?;
    let dtype =
        if declared.element == 0 { DType::F32 } else { ElementType::from_number(declared.element)?.computed()? };
    let size = |dimension| if let Dimension::Fixed(size @ 0..) = dimension { size as usize } else { 0 };
    TensorType::new(dtype, [0].into_iter().chain(declared.shape.into_iter().flatten().map(size)).collect::<Vec<_>>())
}
