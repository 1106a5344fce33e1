//! Chooses where each value of a graph lives.

use std::collections::HashMap;

use super::open::{OpenBuffer, OpenSchedule};
use super::{Buffer, Step, Storage};
use crate::op::{GraphOp, Op, Range};
use crate::{Expr, Graph, GraphType, Node, Size, Value, shape};

type Layout = super::Layout<Size>;
type Operand = super::Operand<Size>;

pub(super) struct Scheduler<'a> {
    pub graph: &'a Graph,
    storage: Option<Storage<'a>>,
    pub buffers: Vec<OpenBuffer>,
    pub steps: Vec<Step<Size>>,
    pub loops: Vec<(std::ops::Range<usize>, Size)>,
    /// Where each value's readers would like it to be made.
    preferred: Vec<Option<Operand>>,
    /// Where each value handled so far is.
    pub places: Vec<Operand>,
    /// Contiguous copies, made for kernels that cannot read a value where it is.
    copies: HashMap<Value, Operand>,
    /// Where the outputs of each scan are.
    scans: HashMap<Value, Vec<Operand>>,
}

impl OpenSchedule {
    /// It must be called inside the graph's [trace](crate::size::trace), as it adds guards.
    pub fn new(graph: &Graph) -> Self {
        Self::with_state(graph, None)
    }

    /// [`Self::new`], for a graph some of whose inputs and outputs may be states.
    pub fn with_state(graph: &Graph, storage: Option<Storage>) -> Self {
        let mut scheduler = Scheduler::run(graph, graph.outputs(), storage);
        let appended = storage.map(|storage| scheduler.append_in_place(storage)).unwrap_or_default();
        let decodes =
            storage.is_some_and(|storage| appended.iter().any(|&pair| scheduler.appends_tokens(storage, pair)));
        let Scheduler { buffers, steps, loops, .. } = scheduler;
        let steps: Vec<_> = steps.into_iter().map(Into::into).collect();
        let mut inputs = graph.inputs().to_vec();
        appended.iter().for_each(|&[input, _]| inputs[input] = GraphType::empty(inputs[input].dtype()));
        let outputs = graph.outputs().iter().map(|&output| graph[output].ty.clone()).collect();
        Self { inputs, outputs, buffers, steps, loops, appended, decodes, limits: graph.limits() }
    }
}

fn can_write(op: &GraphOp, layout: &Layout) -> bool {
    match op {
        Op::Map(_) | Op::Concat { .. } => true,
        Op::Conv(_) | Op::Pool(_) | Op::MatMul(_) => layout.row_stride().is_some(),
        _ => layout.is_contiguous(),
    }
}

fn can_read(op: &GraphOp, position: usize, layout: &Layout) -> bool {
    match (op, position) {
        (Op::Map(_), _) | (Op::Conv(_) | Op::MatMul(_), 2..) | (Op::Attention(_), 3) => true,
        (Op::Conv(_) | Op::Pool(_), 0) => layout.row_stride().is_some(),
        (Op::MatMul(_), 1) => layout.has_dense_rows() || layout.is_dense_along(layout.shape.len() - 2),
        (Op::MatMul(_) | Op::Attention(_), _) => layout.has_dense_rows(),
        _ => layout.is_contiguous(),
    }
}

impl<'a> Scheduler<'a> {
    /// Schedules `graph` so that `outputs`, which are its own in some order, end up in the output buffers.
    pub fn run(graph: &'a Graph, outputs: &[Value], storage: Option<Storage<'a>>) -> Self {
        let (buffers, steps, loops, places, copies, scans) = Default::default();
        let preferred = vec![None; graph.nodes().len()];
        let mut this = Self { graph, storage, buffers, steps, loops, preferred, places, copies, scans };
        let results: Vec<_> =
            (0..).zip(outputs).map(|(index, &output)| this.port(Buffer::Output(index), &graph[output].ty)).collect();
        for (output, result) in outputs.iter().zip(&results) {
            this.preferred[output.index()].get_or_insert_with(|| result.clone());
        }
        graph.nodes().rev().for_each(|(value, node)| this.pass_preference_back(value, node));
        for (value, node) in graph.nodes() {
            let place = this.place(value, node);
            this.places.push(place);
        }
        for (&output, result) in outputs.iter().zip(results) {
            this.copy(output, result, &graph[output]);
        }
        this
    }

    pub fn add_buffer(&mut self, buffer: OpenBuffer) -> usize {
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    fn whole(&mut self, buffer: OpenBuffer, ty: &GraphType) -> Operand {
        Operand { buffer: self.add_buffer(buffer), dtype: ty.dtype(), layout: Layout::contiguous(ty.shape()) }
    }

    fn port(&mut self, buffer: Buffer, ty: &GraphType) -> Operand {
        let layout = match (self.storage, &buffer) {
            (Some(storage), &Buffer::Input(number)) => storage.port_layout(&storage.ports.inputs, number, ty),
            (Some(storage), &Buffer::Output(number)) => storage.port_layout(&storage.ports.outputs, number, ty),
            _ => Layout::contiguous(ty.shape()),
        };
        Operand { layout, ..self.whole(OpenBuffer::Fixed(buffer), ty) }
    }

    fn temporary(&mut self, ty: &GraphType) -> Operand {
        self.whole(OpenBuffer::Temporary { bytes: ty.bytes() }, ty)
    }

    /// `operand`, in a buffer that may be read through any view.
    pub fn viewed(&mut self, operand: Operand) -> Operand {
        let OpenBuffer::Fixed(Buffer::Constant(constant)) = &self.buffers[operand.buffer] else { return operand };
        Operand { buffer: self.add_buffer(OpenBuffer::Fixed(Buffer::Viewed(constant.clone()))), ..operand }
    }

    /// The part of `joined` that each input of a `Concat` fills.
    fn parts(&self, node: &Node, axis: usize, joined: &Operand) -> Vec<(Value, Operand)> {
        let mut ranges: Vec<_> = node.ty.shape().iter().map(|&size| Range::all(size)).collect();
        ranges[axis].count = Size::ZERO;
        let parts = node.inputs.iter().map(|&input| {
            ranges[axis].start = ranges[axis].start + ranges[axis].count;
            ranges[axis].count = self.graph[input].ty.shape()[axis];
            (input, Operand { layout: joined.layout.slice(&ranges), ..*joined })
        });
        parts.collect()
    }

    /// Asks for the inputs of a layout operator to be made where its output belongs.
    fn pass_preference_back(&mut self, value: Value, node: &Node) {
        let preferred = self.preferred[value.index()].clone();
        let undo = match node.op {
            Op::Concat { axis } => {
                // Kernels slow down, or need a copy, on rows that are not dense.
                let joined = preferred
                    .filter(|preferred| preferred.layout.has_dense_rows())
                    .unwrap_or_else(|| self.temporary(&node.ty));
                for (input, part) in self.parts(node, axis, &joined) {
                    self.preferred[input.index()].get_or_insert(part);
                }
                self.preferred[value.index()] = Some(joined);
                return;
            }
            Op::Reshape(_) => Op::Reshape(self.graph[node.inputs[0]].ty.shape().to_vec()),
            Op::Transpose(ref order) => Op::Transpose(shape::invert(order)),
            _ => return,
        };
        let undone =
            preferred.and_then(|preferred| Some(Operand { layout: preferred.layout.after(&undo)?, ..preferred }));
        if let Some(undone) = undone.filter(|undone| undone.layout.has_dense_rows()) {
            self.preferred[node.inputs[0].index()].get_or_insert(undone);
        }
    }

    fn place(&mut self, value: Value, node: &Node) -> Operand {
        match &node.op {
            Op::Input(index) => return self.port(Buffer::Input(*index), &node.ty),
            Op::Constant(constant) => {
                return self.whole(OpenBuffer::Fixed(Buffer::Constant(constant.clone())), &node.ty);
            }
            Op::Table(table) => return self.whole(OpenBuffer::Table(table.clone()), &node.ty),
            Op::Scan(scan) => {
                let outputs = self.scan(scan, node);
                self.scans.insert(value, outputs);
                return self.temporary(&node.ty);
            }
            Op::ScanOutput(index) => return self.scans[&node.inputs[0]][*index].clone(),
            op if op.is_view() => return self.view(value, node),
            _ => {}
        }
        let preferred = self.preferred[value.index()].take().filter(|preferred| can_write(&node.op, &preferred.layout));
        let output = preferred.unwrap_or_else(|| self.temporary(&node.ty));
        if let Op::Concat { axis } = node.op {
            self.parts(node, axis, &output).into_iter().for_each(|(input, part)| self.copy(input, part, node));
        } else {
            let inputs = (0..node.inputs.len()).map(|position| self.operand(node, position)).collect();
            self.steps.push(Step { op: node.op.clone(), inputs, output: output.clone(), origin: node.origin.clone() });
        }
        output
    }

    fn view(&mut self, value: Value, node: &Node) -> Operand {
        let (input, source) = (node.inputs[0], self.places[node.inputs[0].index()].clone());
        let source = if let Op::Broadcast(_) = node.op { source } else { self.viewed(source) };
        if let Some(layout) = source.layout.after(&node.op) {
            return Operand { layout, ..source };
        }
        // Only a reshape can fail to be a view. Its copy may as well go where the result is wanted.
        let preferred =
            self.preferred[value.index()].take().filter(|preferred| preferred.layout.row_stride().is_some());
        if let Some((layout, preferred)) =
            preferred.and_then(|preferred| Some((preferred.layout.reshape(&source.layout.shape)?, preferred)))
        {
            self.copy(input, Operand { layout, ..preferred }, node);
            return preferred;
        }
        Operand { layout: Layout::contiguous(node.ty.shape()), ..self.contiguous(input, node) }
    }

    fn operand(&mut self, node: &Node, position: usize) -> Operand {
        let input = node.inputs[position];
        let place = self.places[input.index()].clone();
        let place = if can_read(&node.op, position, &place.layout) { place } else { self.contiguous(input, node) };
        let output = node.ty.shape();
        let sizes = match (&node.op, position) {
            (Op::Map(_), _) | (Op::Conv(_) | Op::MatMul(_), 2..) => output.to_vec(),
            (Op::MatMul(_), _) => [&output[..output.len() - 2], &place.layout.shape[output.len() - 2..]].concat(),
            (Op::Attention(_), 3) => vec![output[0], output[2], output[1], self.graph[node.inputs[1]].ty.shape()[1]],
            _ => return place,
        };
        let mut layout = place.layout.broadcast(&sizes);
        if matches!(node.op, Op::MatMul(_)) && position < 2 {
            layout.strides[sizes.len() - 2..].copy_from_slice(&place.layout.strides[sizes.len() - 2..]);
        }
        Operand { layout, ..place }
    }

    pub fn contiguous(&mut self, value: Value, reader: &Node) -> Operand {
        if let Some(copy) = self.copies.get(&value) {
            return copy.clone();
        }
        let copy = self.temporary(&self.graph[value].ty);
        self.copy(value, copy.clone(), reader);
        self.copies.insert(value, copy.clone());
        copy
    }

    /// Makes `target` hold `value`, unless it already does.
    pub fn copy(&mut self, value: Value, target: Operand, reader: &Node) {
        let source = self.places[value.index()].clone();
        let walk = |operand: &Operand| {
            (operand.layout.offset, shape::coalesce(&operand.layout.shape, &[&operand.layout.strides]))
        };
        let is_there = source.buffer == target.buffer && walk(&source) == walk(&target);
        if !is_there && !target.layout.shape.contains(&Size::ZERO) {
            let op = Op::Map(Expr::identity(source.dtype));
            self.steps.push(Step { op, inputs: vec![source], output: target, origin: reader.origin.clone() });
        }
    }
}
