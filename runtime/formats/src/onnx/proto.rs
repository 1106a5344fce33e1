//! The messages of an ONNX file, as far as running it needs them.
//!
//! A nested message that can be large or recursive stays a slice until its user decodes it, so nothing here recurses.

use std::fmt;

use megenginelite_graph::{Result, error};

use super::wire::{Field, fields, find};

/// The name of a value or node. Exporters write these in any encoding, so they are compared as bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Name<'a>(pub &'a [u8]);

impl Name<'_> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Fit for a message.
    pub fn quoted(self) -> String {
        crate::quoted(&self.to_string())
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(self.0))
    }
}

/// The version of each operator domain.
#[derive(Default)]
pub struct Opsets<'a>(std::collections::HashMap<&'a str, i64>);

impl<'a> Opsets<'a> {
    fn add(&mut self, message: &'a [u8]) -> Result<()> {
        let (mut domain, mut version) = ("", 0);
        for field in fields(message) {
            match field? {
                (1, field) => domain = canonical_domain(field.text()?),
                (2, field) => version = field.int()?,
                _ => {}
            }
        }
        self.0.insert(domain, version);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn version(&self, domain: &str) -> Option<i64> {
        self.0.get(domain).copied()
    }
}

fn canonical_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

#[derive(Default)]
pub struct Model<'a> {
    pub ir_version: i64,
    pub graph: Option<&'a [u8]>,
    pub opsets: Opsets<'a>,
    pub functions: Vec<&'a [u8]>,
}

impl<'a> Model<'a> {
    pub fn decode(message: &'a [u8]) -> Result<Self> {
        let mut model = Self::default();
        for field in fields(message) {
            match field? {
                (1, field) => model.ir_version = field.int()?,
                (7, field) => model.graph = Some(field.bytes()?),
                (8, field) => model.opsets.add(field.bytes()?)?,
                (25, field) => model.functions.push(field.bytes()?),
                _ => {}
            }
        }
        Ok(model)
    }
}

#[derive(Default)]
pub struct Graph<'a> {
    pub nodes: Vec<&'a [u8]>,
    pub initializers: Vec<&'a [u8]>,
    pub sparse_initializers: Vec<&'a [u8]>,
    pub inputs: Vec<ValueInfo<'a>>,
    pub outputs: Vec<ValueInfo<'a>>,
}

impl<'a> Graph<'a> {
    pub fn decode(message: &'a [u8]) -> Result<Self> {
        let mut graph = Self::default();
        for field in fields(message) {
            match field? {
                (1, field) => graph.nodes.push(field.bytes()?),
                (5, field) => graph.initializers.push(field.bytes()?),
                (15, field) => graph.sparse_initializers.push(field.bytes()?),
                (11, field) => graph.inputs.push(ValueInfo::decode(field.bytes()?)?),
                (12, field) => graph.outputs.push(ValueInfo::decode(field.bytes()?)?),
                _ => {}
            }
        }
        Ok(graph)
    }
}

/// What a node calls: an operator, or one of the model's own functions.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Callee<'a> {
    pub domain: &'a str,
    pub name: &'a str,
    pub overload: &'a str,
}

impl fmt::Display for Callee<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.domain.is_empty() { "" } else { "." };
        write!(formatter, "{}{separator}{}", self.domain, self.name)
    }
}

#[derive(Default)]
pub struct Node<'a> {
    pub name: Name<'a>,
    pub callee: Callee<'a>,
    pub inputs: Vec<Name<'a>>,
    pub outputs: Vec<Name<'a>>,
    pub attributes: Vec<Attribute<'a>>,
}

impl<'a> Node<'a> {
    pub fn decode(message: &'a [u8]) -> Result<Self> {
        let mut node = Self::default();
        for field in fields(message) {
            match field? {
                (1, field) => node.inputs.push(Name(field.bytes()?)),
                (2, field) => node.outputs.push(Name(field.bytes()?)),
                (3, field) => node.name = Name(field.bytes()?),
                (4, field) => node.callee.name = field.text()?,
                (5, field) => node.attributes.push(Attribute::decode(field.bytes()?)?),
                (7, field) => node.callee.domain = canonical_domain(field.text()?),
                (8, field) => node.callee.overload = field.text()?,
                _ => {}
            }
        }
        Ok(node)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Attribute<'a> {
    pub name: &'a str,
    /// Inside a function, the attribute of the calling node that gives this one its value.
    pub reference: &'a str,
    /// The number of the value's type, or 0 where an old writer gave none.
    pub kind: i64,
    /// The whole message, from which the value is read once its type is known.
    pub message: &'a [u8],
}

impl<'a> Attribute<'a> {
    fn decode(message: &'a [u8]) -> Result<Self> {
        let mut attribute = Self { message, ..Self::default() };
        for field in fields(message) {
            match field? {
                (1, field) => attribute.name = field.text()?,
                (20, field) => attribute.kind = field.int()?,
                (21, field) => attribute.reference = field.text()?,
                _ => {}
            }
        }
        Ok(attribute)
    }
}

#[derive(Default)]
pub struct Function<'a> {
    pub callee: Callee<'a>,
    pub inputs: Vec<Name<'a>>,
    pub outputs: Vec<Name<'a>>,
    pub defaults: Vec<Attribute<'a>>,
    pub nodes: Vec<&'a [u8]>,
    pub opsets: Opsets<'a>,
}

impl<'a> Function<'a> {
    pub fn decode(message: &'a [u8]) -> Result<Self> {
        let mut function = Self::default();
        for field in fields(message) {
            match field? {
                (1, field) => function.callee.name = field.text()?,
                (4, field) => function.inputs.push(Name(field.bytes()?)),
                (5, field) => function.outputs.push(Name(field.bytes()?)),
                (7, field) => function.nodes.push(field.bytes()?),
                (9, field) => function.opsets.add(field.bytes()?)?,
                (10, field) => function.callee.domain = canonical_domain(field.text()?),
                (11, field) => function.defaults.push(Attribute::decode(field.bytes()?)?),
                (13, field) => function.callee.overload = field.text()?,
                _ => {}
            }
        }
        Ok(function)
    }
}

#[derive(Clone, Copy)]
pub enum Dimension<'a> {
    Fixed(i64),
    Named(Name<'a>),
    Unknown,
}

#[derive(Default)]
pub struct TensorType<'a> {
    pub element: i64,
    pub shape: Option<Vec<Dimension<'a>>>,
}

#[derive(Clone, Copy, Default)]
pub struct ValueInfo<'a> {
    pub name: Name<'a>,
    value_type: &'a [u8],
}

impl<'a> ValueInfo<'a> {
    fn decode(message: &'a [u8]) -> Result<Self> {
        let mut info = Self::default();
        for field in fields(message) {
            match field? {
                (1, field) => info.name = Name(field.bytes()?),
                (2, field) => info.value_type = field.bytes()?,
                _ => {}
            }
        }
        Ok(info)
    }

    /// The declared type, as far as the file gives one. Anything but a tensor, optional or not, is an error.
    pub fn tensor_type(&self) -> Result<TensorType<'a>> {
        let value_type = match find(self.value_type, 9)? {
            Some(optional) => find(optional.bytes()?, 1)?.map_or(Ok(&[][..]), Field::bytes)?,
            None => self.value_type,
        };
        for field in fields(value_type) {
            let other = match field? {
                (1, field) => return TensorType::decode(field.bytes()?),
                (4, _) => "a sequence",
                (5, _) => "a map",
                (7, _) => "an opaque value",
                (8, _) => "a sparse tensor",
                (9, _) => "an optional",
                _ => continue,
            };
            return Err(error!(Unsupported, "{other} as an input or output"));
        }
        Ok(TensorType::default())
    }
}

impl<'a> TensorType<'a> {
    fn decode(message: &'a [u8]) -> Result<Self> {
        let mut tensor = Self::default();
        for field in fields(message) {
            match field? {
                (1, field) => tensor.element = field.int()?,
                (2, field) => tensor.shape = Some(decode_shape(field.bytes()?)?),
                _ => {}
            }
        }
        Ok(tensor)
    }
}

fn decode_shape(message: &[u8]) -> Result<Vec<Dimension<'_>>> {
    let mut shape = Vec::new();
    for field in fields(message) {
        let (1, field) = field? else { continue };
        let mut dimension = Dimension::Unknown;
        for field in fields(field.bytes()?) {
            match field? {
                (1, field) => dimension = Dimension::Fixed(field.int()?),
                (2, field) => dimension = Dimension::Named(Name(field.bytes()?)),
                _ => {}
            }
        }
        shape.push(dimension);
    }
    Ok(shape)
}

#[derive(Default)]
pub struct Tensor<'a> {
    pub name: Name<'a>,
    pub element: i64,
    pub dims: Vec<i64>,
    pub raw: Option<&'a [u8]>,
    pub external: Option<External<'a>>,
    /// The whole message, which holds the elements when neither of the above does.
    pub message: &'a [u8],
}

/// Where in another file a tensor's bytes lie.
#[derive(Default)]
pub struct External<'a> {
    pub location: &'a str,
    pub offset: u64,
    pub length: Option<u64>,
}

impl<'a> Tensor<'a> {
    pub fn decode(message: &'a [u8]) -> Result<Self> {
        let mut tensor = Self { message, ..Self::default() };
        let (mut external, mut is_external) = (External::default(), false);
        for field in fields(message) {
            match field? {
                (1, field) => field.for_each_int(|dim| tensor.dims.push(dim))?,
                (2, field) => tensor.element = field.int()?,
                (3, _) => return Err(error!(Unsupported, "a tensor stored in segments")),
                (8, field) => tensor.name = Name(field.bytes()?),
                (9, field) => tensor.raw = Some(field.bytes()?),
                (13, field) => external.set(field.bytes()?)?,
                (14, field) => is_external = field.int()? == 1,
                _ => {}
            }
        }
        tensor.external = is_external.then_some(external);
        Ok(tensor)
    }
}

impl<'a> External<'a> {
    fn set(&mut self, entry: &'a [u8]) -> Result<()> {
        let (mut key, mut value) = ("", "");
        for field in fields(entry) {
            match field? {
                (1, field) => key = field.text()?,
                (2, field) => value = field.text()?,
                _ => {}
            }
        }
        let number =
            || value.parse().map_err(|_| error!(InvalidModel, "external data has the {key} {}", crate::quoted(value)));
        match key {
            "location" => self.location = value,
            "offset" => self.offset = number()?,
            "length" => self.length = Some(number()?),
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct SparseTensor<'a> {
    pub values: Tensor<'a>,
    pub indices: Tensor<'a>,
    pub dims: Vec<i64>,
}

impl<'a> SparseTensor<'a> {
    pub fn decode(message: &'a [u8]) -> Result<Self> {
        let mut sparse = Self::default();
        for field in fields(message) {
            match field? {
                (1, field) => sparse.values = Tensor::decode(field.bytes()?)?,
                (2, field) => sparse.indices = Tensor::decode(field.bytes()?)?,
                (3, field) => field.for_each_int(|dim| sparse.dims.push(dim))?,
                _ => {}
            }
        }
        Ok(sparse)
    }
}
