//! Outputs that are inputs of the next run, and that are appended to where they lie.

use super::build::Scheduler;
use super::open::OpenBuffer;
use super::{Buffer, Layout, Operand, Step};
use crate::program::StatePorts;
use crate::{GraphType, Op, Size, shape};

/// A run that appends no more positions than this is a step of decoding.
const FEW_TOKENS: usize = 8;

/// How a graph's states lie in memory.
#[derive(Clone, Copy)]
pub struct Storage<'a> {
    pub ports: &'a StatePorts,
    /// For each state, the axis that is stored outermost. A cache that grows along it then starts with its old bytes.
    pub outer_axes: &'a [usize],
}

impl Storage<'_> {
    pub fn layout<S: crate::Extent>(shape: &[S], outer_axis: usize) -> Layout<S> {
        if outer_axis >= shape.len() {
            return Layout::contiguous(shape);
        }
        let order: Vec<_> = [outer_axis].into_iter().chain((0..shape.len()).filter(|&at| at != outer_axis)).collect();
        let strides = shape::permute(&shape::strides(&shape::permute(shape, &order)), &shape::invert(&order));
        Layout::new(shape, strides, S::ZERO)
    }

    /// Of the port with this number among `states`.
    pub(super) fn port_layout(&self, states: &[Option<usize>], number: usize, ty: &GraphType) -> Layout<Size> {
        let state = states.get(number).copied().flatten();
        Self::layout(ty.shape(), state.map_or(0, |state| self.outer_axes[state]))
    }
}

impl Scheduler<'_> {
    /// Drops the copies that only carry a state's elements over to the same places in its next value, and reads that
    /// input from the output. Returns the numbers of each such input and output.
    pub fn append_in_place(&mut self, Storage { ports, .. }: Storage) -> Vec<[usize; 2]> {
        let mut copies = vec![Vec::new(); ports.inputs.len()];
        for (position, step) in self.steps.iter().enumerate() {
            let is_one_state = |&[input, output]: &[usize; 2]| {
                ports.inputs[input].is_some() && ports.outputs.get(output) == Some(&ports.inputs[input])
            };
            if let Some([input, output]) = self.carries_over(step).filter(is_one_state) {
                copies[input].push((position, output));
            }
        }
        let (mut appended, mut is_dropped) = (Vec::new(), vec![false; self.steps.len()]);
        for (input, copies) in copies.iter().enumerate().filter(|(_, copies)| !copies.is_empty()) {
            // Each element of an output is written once, so the copies do not overlap.
            let copied: Size = copies.iter().map(|&(position, _)| self.steps[position].output.layout.count()).sum();
            if copied.matches(self.graph.inputs()[input].count()) {
                copies.iter().for_each(|&(position, _)| is_dropped[position] = true);
                appended.push([input, copies[0].1]);
            }
        }
        for buffer in &mut self.buffers {
            if let OpenBuffer::Fixed(Buffer::Input(input)) = *buffer
                && let Some(&[_, output]) = appended.iter().find(|pair| pair[0] == input)
            {
                *buffer = OpenBuffer::Fixed(Buffer::Output(output));
            }
        }
        let kept_before = |position: usize| is_dropped[..position].iter().filter(|&&dropped| !dropped).count();
        self.loops.iter_mut().for_each(|(steps, _)| *steps = kept_before(steps.start)..kept_before(steps.end));
        let mut is_dropped = is_dropped.into_iter();
        self.steps.retain(|_| is_dropped.next() == Some(false));
        appended
    }

    /// The input and the output, if `step` copies elements of one to the same offsets in the other.
    fn carries_over(&self, step: &Step<Size>) -> Option<[usize; 2]> {
        let (Op::Map(expr), [source]) = (&step.op, &step.inputs[..]) else { return None };
        let (OpenBuffer::Fixed(Buffer::Input(input)), OpenBuffer::Fixed(Buffer::Output(output))) =
            (&self.buffers[source.buffer], &self.buffers[step.output.buffer])
        else {
            return None;
        };
        (expr.is_identity() && lie_alike(source, &step.output)).then_some([*input, *output])
    }

    /// Whether the output grows by a small and fixed number of positions.
    pub fn appends_tokens(&self, Storage { ports, outer_axes }: Storage, [input, output]: [usize; 2]) -> bool {
        let length = |ty: &GraphType| ty.shape().get(outer_axes[ports.inputs[input]?]).copied();
        let lengths = length(&self.graph.inputs()[input]).zip(length(&self.graph[self.graph.outputs()[output]].ty));
        lengths.is_some_and(|(before, after)| (1..=FEW_TOKENS).any(|tokens| after.matches(before + tokens)))
    }
}

fn lie_alike(Operand { layout: a, .. }: &Operand<Size>, Operand { layout: b, .. }: &Operand<Size>) -> bool {
    let mut axes = a.shape.iter().zip(a.strides.iter().zip(&b.strides));
    a.offset.matches(b.offset) && axes.all(|(size, (a, &b))| size.matches(1) || a.matches(b))
}
