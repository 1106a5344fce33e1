//! Chooses where each value of a graph lives.

use std::collections::HashMap;

use super::{Buffer, Layout, Operand, Schedule, Step};
use crate::op::{Op, Range};
use crate::{Expr, Graph, Node, TensorType, Value, shape};

struct Scheduler<'a> {
    graph: &'a Graph,
    buffers: Vec<Buffer>,
    steps: Vec<Step>,
    /// Where each value's readers would like it to be made.
    wishes: Vec<Option<Operand>>,
    /// Where each value handled so far is.
    places: Vec<Operand>,
    /// Contiguous copies, made for kernels that cannot read a value where it is.
    copies: HashMap<Value, Operand>,
}

impl Schedule {
    pub fn new(graph: &Graph) -> Self {
        let mut scheduler = Scheduler {
            graph,
            buffers: Vec::new(),
            steps: Vec::new(),
            wishes: vec![None; graph.nodes().len()],
            places: Vec::new(),
            copies: HashMap::new(),
        };
        let outputs: Vec<_> = graph.outputs().iter().map(|&output| graph[output].ty.clone()).collect();
        let results: Vec<_> =
            (0..).zip(&outputs).map(|(index, ty)| scheduler.whole(Buffer::Output(index), ty)).collect();
        for (output, result) in graph.outputs().iter().zip(&results) {
            scheduler.wishes[output.index()].get_or_insert_with(|| result.clone());
        }
        graph.nodes().rev().for_each(|(value, node)| scheduler.pass_wish_back(value, node));
        for (value, node) in graph.nodes() {
            let place = scheduler.place(value, node);
            scheduler.places.push(place);
        }
        for (&output, result) in graph.outputs().iter().zip(results) {
            scheduler.copy(output, result, &graph[output]);
        }
        let Scheduler { buffers, steps, .. } = scheduler;
        let steps = steps.into_iter().map(Into::into).collect();
        Self { inputs: graph.inputs().to_vec(), outputs, buffers, steps, loops: Vec::new(), limits: graph.limits() }
    }
}

fn can_write(op: &Op, layout: &Layout) -> bool {
    match op {
        Op::Map(_) | Op::Concat { .. } => true,
        Op::Conv(_) | Op::Pool(_) | Op::MatMul(_) => layout.row_stride().is_some(),
        _ => layout.is_contiguous(),
    }
}

fn can_read(op: &Op, position: usize, layout: &Layout) -> bool {
    match (op, position) {
        (Op::Map(_), _) | (Op::Conv(_) | Op::MatMul(_), 2..) | (Op::Attention(_), 3) => true,
        (Op::Conv(_) | Op::Pool(_), 0) => layout.row_stride().is_some(),
        (Op::MatMul(_), 1) => layout.has_dense_rows() || layout.is_dense_along(layout.shape.len() - 2),
        (Op::MatMul(_) | Op::Attention(_), _) => layout.has_dense_rows(),
        _ => layout.is_contiguous(),
    }
}

impl Scheduler<'_> {
    fn whole(&mut self, buffer: Buffer, ty: &TensorType) -> Operand {
        self.buffers.push(buffer);
        Operand { buffer: self.buffers.len() - 1, dtype: ty.dtype(), layout: Layout::contiguous(ty.shape()) }
    }

    fn temporary(&mut self, ty: &TensorType) -> Operand {
        self.whole(Buffer::Temporary { bytes: ty.bytes() }, ty)
    }

    /// The part of `joined` that each input of a `Concat` fills.
    fn parts(&self, node: &Node, axis: usize, joined: &Operand) -> Vec<(Value, Operand)> {
        let mut ranges: Vec<_> = node.ty.shape().iter().map(|&size| Range::all(size)).collect();
        ranges[axis].count = 0;
        let parts = node.inputs.iter().filter_map(|&input| {
            ranges[axis].start += ranges[axis].count;
            ranges[axis].count = self.graph[input].ty.shape()[axis];
            Some((input, Operand { layout: joined.layout.after(&Op::Slice(ranges.clone()))?, ..*joined }))
        });
        parts.collect()
    }

    /// Asks for the inputs of a layout operator to be made where its output belongs.
    fn pass_wish_back(&mut self, value: Value, node: &Node) {
        let wish = self.wishes[value.index()].clone();
        let undo = match node.op {
            Op::Concat { axis } => {
                // Kernels slow down, or need a copy, on rows that are not dense.
                let joined =
                    wish.filter(|wish| wish.layout.has_dense_rows()).unwrap_or_else(|| self.temporary(&node.ty));
                for (input, part) in self.parts(node, axis, &joined) {
                    self.wishes[input.index()].get_or_insert(part);
                }
                self.wishes[value.index()] = Some(joined);
                return;
            }
            Op::Reshape(_) => Op::Reshape(self.graph[node.inputs[0]].ty.shape().to_vec()),
            Op::Transpose(ref order) => Op::Transpose(shape::invert(order)),
            _ => return,
        };
        let undone = wish.and_then(|wish| Some(Operand { layout: wish.layout.after(&undo)?, ..wish }));
        if let Some(undone) = undone.filter(|undone| undone.layout.has_dense_rows()) {
            self.wishes[node.inputs[0].index()].get_or_insert(undone);
        }
    }

    fn place(&mut self, value: Value, node: &Node) -> Operand {
        match &node.op {
            Op::Input(index) => return self.whole(Buffer::Input(*index), &node.ty),
            Op::Constant(constant) => return self.whole(Buffer::Constant(constant.clone()), &node.ty),
            Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Broadcast(_) => return self.view(value, node),
            _ => {}
        }
        let wish = self.wishes[value.index()].take().filter(|wish| can_write(&node.op, &wish.layout));
        let output = wish.unwrap_or_else(|| self.temporary(&node.ty));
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
        if let Some(layout) = source.layout.after(&node.op) {
            return Operand { layout, ..source };
        }
        // Only a reshape can fail to be a view. Its copy may as well go where the result is wanted.
        let wish = self.wishes[value.index()].take().filter(|wish| wish.layout.row_stride().is_some());
        if let Some((layout, wish)) = wish.and_then(|wish| Some((wish.layout.reshape(&source.layout.shape)?, wish))) {
            self.copy(input, Operand { layout, ..wish }, node);
            return wish;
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

    fn contiguous(&mut self, value: Value, reader: &Node) -> Operand {
        if let Some(copy) = self.copies.get(&value) {
            return copy.clone();
        }
        let copy = self.temporary(&self.graph[value].ty);
        self.copy(value, copy.clone(), reader);
        self.copies.insert(value, copy.clone());
        copy
    }

    /// Makes `target` hold `value`, unless it already does.
    fn copy(&mut self, value: Value, target: Operand, reader: &Node) {
        let source = self.places[value.index()].clone();
        let walk = |operand: &Operand| {
            (operand.buffer, operand.layout.offset, shape::coalesce(&operand.layout.shape, &[&operand.layout.strides]))
        };
        if target.layout.count() > 0 && walk(&source) != walk(&target) {
            let op = Op::Map(Expr::identity(source.dtype));
            self.steps.push(Step { op, inputs: vec![source], output: target, origin: reader.origin.clone() });
        }
    }
}
