//! Loops over the rows of sequences, as recurrent layers do. The body is traced once, however many the rows.

use std::collections::HashMap;

use crate::op::Scan;
use crate::{Builder, DType, GraphType, Op, Result, Size, Value, bail, ensure};

/// One trip of a [`Builder::scan`]: given a row of each sequence, it updates the states and gives the values to collect.
pub type Trip<'a> = dyn FnMut(&mut Builder, &[Value], &mut [Value]) -> Result<Vec<Value>> + 'a;

impl Builder {
    /// Runs `trip` along the first axis of `sequences`. It leaves the last states in `states`, and returns what it
    /// collected as `[trips, ..]`, in the sequences' order. `trip` may read any value that was made before.
    pub fn scan(
        &mut self,
        sequences: &[Value],
        states: &mut [Value],
        reversed: bool,
        trip: &mut Trip,
    ) -> Result<Vec<Value>> {
        let lengths = sequences.iter().map(|&sequence| self.size(sequence, 0)).collect::<Result<Vec<_>>>()?;
        let Some(&trips) = lengths.first().filter(|&&first| lengths.iter().all(|&length| length == first)) else {
            bail!(InvalidModel, "cannot scan sequences of lengths {lengths:?}");
        };
        if trips.matches(1) {
            let rows = sequences.iter().map(|&sequence| self.squeeze(sequence, 0)).collect::<Result<Vec<_>>>()?;
            return trip(self, &rows, states)?.into_iter().map(|value| self.unsqueeze(value, 0)).collect();
        }

        // The trip is traced here on placeholders, and what depends on those then moves to a graph of its own.
        let first = self.nodes.len();
        let mut placeholders = Vec::new();
        for (position, &outer) in states.iter().chain(sequences).enumerate() {
            let shape = &self.ty(outer).shape()[usize::from(position >= states.len())..];
            placeholders.push(self.placeholder(GraphType::of(self.dtype(outer), shape)?)?);
        }
        let mut results = placeholders[..states.len()].to_vec();
        let collected = trip(self, &placeholders[states.len()..], &mut results)?;
        results.extend(collected);
        if trips == 0 {
            let none = |builder: &mut Self, row: Value| {
                builder.empty(GraphType::of(builder.dtype(row), [&[Size::ZERO], builder.ty(row).shape()].concat())?)
            };
            return results[states.len()..].iter().map(|&row| none(self, row)).collect();
        }

        let mut inputs = [states, sequences].concat();
        let body = self.extract(first, &placeholders, &results, &mut inputs)?.into();
        let scan =
            self.push(Op::Scan(Scan { body, states: states.len(), sequences: sequences.len(), reversed }), &inputs)?;
        let mut outputs =
            (0..results.len()).map(|index| self.push(Op::ScanOutput(index), &[scan])).collect::<Result<Vec<_>>>()?;
        let collected = outputs.split_off(states.len());
        states.copy_from_slice(&outputs);
        Ok(collected)
    }

    /// An input with a number that no real one has.
    fn placeholder(&mut self, ty: GraphType) -> Result<Value> {
        if ty.is_empty() {
            self.empty(ty)
        } else {
            self.insert(Op::Input(usize::MAX - self.nodes.len()), Vec::new(), ty)
        }
    }

    /// The graph from `placeholders` to `results`. The other values that it reads are added to `captured`.
    fn extract(
        &self,
        first: usize,
        placeholders: &[Value],
        results: &[Value],
        captured: &mut Vec<Value>,
    ) -> Result<crate::Graph> {
        let (mut body, mut moved, mut copied) = (Self::new(self.limits), HashMap::new(), HashMap::new());
        body.local_errors = self.local_errors;
        for &placeholder in placeholders {
            let input = body.input(self.ty(placeholder).clone())?;
            moved.insert(placeholder, input);
        }
        let mut outside = |body: &mut Self, value: Value| {
            if let Some(&copy) = copied.get(&value) {
                return Ok(copy);
            }
            let copy = match self.as_constant(value) {
                Some(constant) => body.constant(constant.clone())?,
                None => {
                    captured.push(value);
                    body.input(self.ty(value).clone())?
                }
            };
            Ok(*copied.entry(value).or_insert(copy))
        };
        for (index, node) in self.nodes.iter().enumerate().skip(first) {
            if node.inputs.iter().any(|input| moved.contains_key(input)) {
                ensure!(!matches!(node.op, Op::Scan(_)), Internal, "a scan inside a scan");
                let inputs = node
                    .inputs
                    .iter()
                    .map(|input| moved.get(input).copied().map_or_else(|| outside(&mut body, *input), Ok));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                body.set_origin(node.origin.clone());
                moved.insert(Value(index), body.push(node.op.clone(), &inputs)?);
            }
        }
        let outputs =
            results.iter().map(|result| moved.get(result).copied().map_or_else(|| outside(&mut body, *result), Ok));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        Ok(body.finish(&outputs))
    }

    pub(super) fn push_scan(&mut self, scan: &Scan, inputs: &[Value]) -> Result<Value> {
        let (body, sequences) = (&*scan.body, scan.states..scan.states + scan.sequences);
        let takes = |(position, (&input, ty)): (usize, (&Value, &GraphType))| {
            let shape = self.ty(input).shape().get(usize::from(sequences.contains(&position))..);
            self.dtype(input) == ty.dtype() && shape == Some(ty.shape())
        };
        let fits = inputs.len() == body.inputs().len() && inputs.iter().zip(body.inputs()).enumerate().all(takes);
        ensure!(fits, Internal, "a scan's inputs do not fit its body");
        for (before, &after) in body.inputs()[..scan.states].iter().zip(body.outputs()) {
            ensure!(*before == body[after].ty, InvalidModel, "a state turns from {before} into {}", body[after].ty);
        }
        self.insert(Op::Scan(scan.clone()), inputs.to_vec(), GraphType::of(DType::F32, [])?)
    }

    pub(super) fn scan_output_type(&self, inputs: &[Value], index: usize) -> Result<GraphType> {
        let node = self.node(inputs[0]);
        let Op::Scan(scan) = &node.op else { bail!(Internal, "{} is not a scan", node.op) };
        let row = &scan.body[scan.body.outputs()[index]].ty;
        if index < scan.states {
            return Ok(row.clone());
        }
        GraphType::of(row.dtype(), [&[self.size(node.inputs[scan.states], 0)?], row.shape()].concat())
    }
}
