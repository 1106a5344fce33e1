//! Lays a scan out as a loop: its body's steps, on buffers that move from row to row.

use super::build::Scheduler;
use super::open::OpenBuffer;
use super::{Buffer, Layout, Moving, Operand, Step};
use crate::op::{Range, Scan};
use crate::{Graph, GraphType, Node, Size, Value, shape};

/// A GPU's widest access.
const ROW_ALIGNMENT: usize = 16;

/// Contiguous rows that are equally far apart, as `[rows, ..]`.
struct Rows(Operand<Size>);

impl Rows {
    fn row_layout(&self) -> Layout<Size> {
        let Layout { shape, strides, offset } = &self.0.layout;
        Layout::new(&shape[1..], &strides[1..], *offset)
    }

    fn row(&self, index: Size) -> Operand<Size> {
        let layout = self.row_layout();
        Operand { layout: Layout { offset: layout.offset + index * self.0.layout.strides[0], ..layout }, ..self.0 }
    }

    fn range(&self, start: Size, count: Size) -> Operand<Size> {
        let mut ranges: Vec<_> = self.0.layout.shape.iter().map(|&size| Range::all(size)).collect();
        ranges[0] = Range { start, step: 1, count };
        Operand { layout: self.0.layout.slice(&ranges), ..self.0 }
    }

    fn moving(&self, first: Size, reversed: bool) -> OpenBuffer {
        let (Operand { buffer, dtype, layout }, bytes) = (&self.0, self.row_layout().count() * self.0.dtype.size());
        let (start, stride) = (layout.offset * dtype.size(), layout.strides[0] * dtype.size());
        OpenBuffer::Moving(Moving { within: *buffer, bytes, start, stride, rows: layout.shape[0], first, reversed })
    }
}

/// What an input or output of the body stands for.
enum Binding {
    Moving(OpenBuffer),
    /// A contiguous operand.
    Still(Operand<Size>),
}

impl Scheduler<'_> {
    /// Returns where each of the scan's outputs is afterwards.
    pub(super) fn scan(&mut self, scan: &Scan, node: &Node) -> Vec<Operand<Size>> {
        let (body, reversed) = (&*scan.body, scan.reversed);
        let trips = self.graph[node.inputs[scan.states]].ty.shape()[0];
        let (next_states, collected) = body.outputs().split_at(scan.states);
        let (mut inputs, mut outputs, mut results) = (Vec::new(), Vec::new(), Vec::new());

        // A state that is also collected keeps all its values, each trip reading the row that the last one wrote.
        // Any other goes back and forth between two rows.
        let mut histories = Vec::new();
        for ((&initial, &next), ty) in node.inputs.iter().zip(next_states).zip(body.inputs()) {
            let is_kept = collected.contains(&next);
            let rows = self.new_rows(if is_kept { trips + 1 } else { 2.into() }, ty);
            let (first, second, last) = match (is_kept, reversed) {
                (true, true) => (trips, trips - 1, Size::ZERO),
                (true, false) => (Size::ZERO, Size::ONE, trips),
                (false, _) => (Size::ZERO, Size::ONE, trips % 2),
            };
            self.copy(initial, rows.row(first), node);
            inputs.push(Binding::Moving(rows.moving(first, reversed)));
            outputs.push((next, rows.moving(second, reversed)));
            results.push(rows.row(last));
            histories.push(is_kept.then(|| rows.range(if reversed { Size::ZERO } else { Size::ONE }, trips)));
        }
        let first = if reversed { trips - 1 } else { Size::ZERO };
        for &value in collected {
            let history = next_states.iter().position(|&next| next == value).and_then(|state| histories[state].clone());
            results.push(history.unwrap_or_else(|| {
                let rows = self.new_rows(trips, &body[value].ty);
                outputs.push((value, rows.moving(first, reversed)));
                rows.0
            }));
        }
        for (position, &input) in node.inputs.iter().enumerate().skip(scan.states) {
            inputs.push(if position < scan.states + scan.sequences {
                Binding::Moving(self.rows_of(input, node).moving(first, reversed))
            } else {
                Binding::Still(self.whole_input(input, node))
            });
        }
        self.repeat(body, &inputs, outputs, trips);
        results
    }

    fn new_rows(&mut self, count: Size, row: &GraphType) -> Rows {
        let (dtype, stride) = (row.dtype(), row.count().next_multiple_of(ROW_ALIGNMENT / row.dtype().size()));
        let buffer = self.add_buffer(OpenBuffer::Temporary { bytes: count * stride * dtype.size() });
        let (shape, strides) =
            ([&[count], row.shape()].concat(), [&[stride], &shape::strides(row.shape())[..]].concat());
        Rows(Operand { buffer, dtype, layout: Layout::new(shape, strides, Size::ZERO) })
    }

    /// A sequence where it is, if its rows suit a moving buffer, and else a copy.
    fn rows_of(&mut self, sequence: Value, reader: &Node) -> Rows {
        let rows = Rows(self.viewed(self.places[sequence.index()].clone()));
        let Operand { dtype, layout, .. } = &rows.0;
        let is_aligned = |elements: Size| (elements * dtype.size() % ROW_ALIGNMENT).matches(0);
        if rows.row_layout().is_contiguous() && is_aligned(layout.offset) && is_aligned(layout.strides[0]) {
            return rows;
        }
        let copy = self.new_rows(layout.shape[0], &self.graph[sequence].ty.without_first_axis());
        self.copy(sequence, copy.0.clone(), reader);
        copy
    }

    fn whole_input(&mut self, input: Value, reader: &Node) -> Operand<Size> {
        let place = self.places[input.index()].clone();
        if place.layout.is_contiguous() { self.viewed(place) } else { self.contiguous(input, reader) }
    }

    /// Appends the steps of `body` as a loop. Each of `outputs` is a value of it, and the buffer to write that to.
    fn repeat(&mut self, body: &Graph, inputs: &[Binding], outputs: Vec<(Value, OpenBuffer)>, trips: Size) {
        let (values, targets): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
        let inner = Scheduler::run(body, &values, None);
        let mut place = |buffer: OpenBuffer| match buffer {
            OpenBuffer::Fixed(Buffer::Input(index)) => match &inputs[index] {
                Binding::Moving(moving) => (self.add_buffer(moving.clone()), Size::ZERO),
                Binding::Still(operand) => (operand.buffer, operand.layout.offset),
            },
            OpenBuffer::Fixed(Buffer::Output(index)) => (self.add_buffer(targets[index].clone()), Size::ZERO),
            other => (self.add_buffer(other), Size::ZERO),
        };
        let places: Vec<_> = inner.buffers.into_iter().map(&mut place).collect();
        let relocate = |operand: Operand<Size>| {
            let (buffer, offset) = places[operand.buffer];
            Operand {
                buffer,
                dtype: operand.dtype,
                layout: Layout { offset: operand.layout.offset + offset, ..operand.layout },
            }
        };
        let start = self.steps.len();
        for Step { op, inputs, output, origin } in inner.steps {
            self.steps.push(Step {
                op,
                inputs: inputs.into_iter().map(relocate).collect(),
                output: relocate(output),
                origin,
            });
        }
        if start < self.steps.len() {
            self.loops.push((start..self.steps.len(), trips));
        }
    }
}
