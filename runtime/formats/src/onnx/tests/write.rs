//! Writes ONNX messages. Lists of names are separated by commas.

use megenginelite_graph::{DType, Tensor};

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn number(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn numbers(self, field: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.number(field, value))
    }

    pub fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(value.as_ref().len() as u64);
        message.0.extend(value.as_ref());
        message
    }

    pub fn each(self, field: u64, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }

    fn attribute(self, name: &str, kind: i64, value: Message) -> Self {
        self.bytes(5, value.bytes(1, name).number(20, kind))
    }

    pub fn int(self, name: &str, value: i64) -> Self {
        self.attribute(name, 2, new().number(3, value))
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.attribute(name, 7, new().numbers(8, values))
    }

    pub fn float(self, name: &str, value: f32) -> Self {
        self.attribute(name, 1, new().bytes(2, value.to_le_bytes()))
    }

    pub fn floats(self, name: &str, values: &[f32]) -> Self {
        self.attribute(name, 6, new().bytes(7, bytemuck::cast_slice(values)))
    }

    pub fn text(self, name: &str, value: &str) -> Self {
        self.attribute(name, 3, new().bytes(4, value))
    }

    pub fn texts(self, name: &str, list: &str) -> Self {
        self.attribute(name, 8, new().each(9, names(list)))
    }

    pub fn graph(self, name: &str, value: Message) -> Self {
        self.attribute(name, 5, new().bytes(6, value))
    }

    /// A float attribute that takes its value from the function's caller.
    pub fn reference(self, name: &str, outer: &str) -> Self {
        self.attribute(name, 1, new().bytes(21, outer))
    }

    /// Adds an initializer to a graph.
    pub fn weight(self, name: &str, tensor: &Tensor) -> Self {
        let element = match tensor.dtype() {
            DType::U8 => 2,
            DType::I8 => 3,
            DType::I64 => 7,
            _ => 1,
        };
        let dims: Vec<_> = tensor.shape().iter().map(|&size| size as i64).collect();
        self.bytes(5, stored(name, element, &dims).bytes(9, tensor.bytes()))
    }
}

pub fn new() -> Message {
    Message::default()
}

fn names(list: &str) -> impl Iterator<Item = &str> {
    list.split_terminator(',')
}

/// A tensor without its elements.
pub fn stored(name: &str, element: i64, dims: &[i64]) -> Message {
    new().bytes(8, name).number(2, element).numbers(1, dims)
}

pub fn node(operator: &str, inputs: &str, outputs: &str) -> Message {
    new().bytes(4, operator).each(1, names(inputs)).each(2, names(outputs))
}

/// Every input and output is declared as floats of any shape, which nothing in this crate checks.
pub fn graph(inputs: &str, nodes: &[Message], outputs: &str) -> Message {
    let declare = |name| new().bytes(1, name).bytes(2, new().bytes(1, new().number(1, 1)));
    new().each(1, nodes).each(11, names(inputs).map(declare)).each(12, names(outputs).map(declare))
}

pub fn function(name: &str, inputs: &str, nodes: &[Message], outputs: &str) -> Message {
    new().bytes(1, name).each(4, names(inputs)).each(7, nodes).each(5, names(outputs))
}

pub fn model(opset: i64, graph: Message) -> Message {
    new().number(1, 10).bytes(7, graph).bytes(8, new().number(2, opset))
}

/// A model of one node from `x` to `y`.
pub fn single(opset: i64, node: Message) -> Message {
    model(opset, graph("x", &[node], "y"))
}
