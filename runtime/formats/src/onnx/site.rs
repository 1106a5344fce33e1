//! One node, as the reader of its operator sees it.
//!
//! The site remembers which attributes were asked for, so that one that would be ignored is refused instead.

use std::collections::BTreeMap;

use megenginelite_graph::{Constant, DType, Limits, Result, Tensor, bail, ensure, error};

use super::element::{ElementType, Narrow};
use super::proto::{self, Attribute, Name};
use super::tensor;
use super::wire::{Field, find, repeated};
use crate::{ReadOptions, quoted};

/// An attribute type: its name, its number, and the number of the field that holds a value of it.
struct Kind(&'static str, i64, u64);

const FLOAT: Kind = Kind("a float", 1, 2);
const INT: Kind = Kind("an integer", 2, 3);
const TEXT: Kind = Kind("a string", 3, 4);
const TENSOR: Kind = Kind("a tensor", 4, 5);
const GRAPH: Kind = Kind("a graph", 5, 6);
const FLOATS: Kind = Kind("a list of floats", 6, 7);
const INTS: Kind = Kind("a list of integers", 7, 8);
const TEXTS: Kind = Kind("a list of strings", 8, 9);
const SPARSE_TENSOR: Kind = Kind("a sparse tensor", 11, 22);

/// What is known at load about one of a node's inputs.
#[derive(Clone, Copy, Default)]
pub struct Input {
    pub given: bool,
    /// The type in the file of a stored tensor that was widened.
    pub narrow: Option<Narrow>,
}

#[derive(Clone)]
pub struct Site<'a> {
    /// The version of the operator's domain.
    pub opset: i64,
    /// Where both operands come straight from `DequantizeLinear`, its axis for each. See [`super::qdq`].
    pub dequantized_axes: Option<[i64; 2]>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Name<'a>>,
    /// Those not yet read.
    pub attributes: BTreeMap<&'a str, Attribute<'a>>,
    pub options: &'a ReadOptions,
}

impl<'a> Site<'a> {
    pub fn limits(&self) -> Limits {
        self.options.limits
    }

    pub fn has_input(&self, index: usize) -> bool {
        self.inputs.get(index).is_some_and(|input| input.given)
    }

    pub fn wants_output(&self, index: usize) -> bool {
        self.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// Allows an input to be a widened tensor, and gives its type in the file if it is one.
    pub fn accept_narrow(&mut self, index: usize) -> Option<Narrow> {
        self.inputs.get_mut(index)?.narrow.take()
    }

    /// Accepts attributes that cannot change the result of inference.
    pub fn without_effect(&mut self, names: &[&str]) {
        self.attributes.retain(|name, _| !names.contains(name));
    }

    /// Accepts an integer attribute only with the one value that is implemented.
    pub fn only(&mut self, name: &str, supported: i64) -> Result<()> {
        let value = self.int_or(name, supported)?;
        ensure!(value == supported, Unsupported, "{name} = {value}");
        Ok(())
    }

    /// The message of an attribute, which must have this type.
    fn take(&mut self, name: &str, kind: &Kind) -> Result<Option<&'a [u8]>> {
        let Some(attribute) = self.attributes.remove(name) else { return Ok(None) };
        ensure!(attribute.kind == kind.1, InvalidModel, "the attribute {name} is not {}", kind.0);
        Ok(Some(attribute.message))
    }

    /// Writers may leave out a value that is zero or empty, which is `default`.
    fn single(&mut self, name: &str, kind: Kind, default: Field<'a>) -> Result<Option<Field<'a>>> {
        self.take(name, &kind)?.map(|message| Ok(find(message, kind.2)?.unwrap_or(default))).transpose()
    }

    fn message(&mut self, name: &str, kind: Kind) -> Result<Option<&'a [u8]>> {
        self.single(name, kind, Field::Bytes(&[]))?.map(Field::bytes).transpose()
    }

    pub fn int(&mut self, name: &str) -> Result<Option<i64>> {
        self.single(name, INT, Field::Varint(0))?.map(Field::int).transpose()
    }

    pub fn int_or(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.int(name)?.unwrap_or(default))
    }

    /// An integer used as a switch that is off by default.
    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.int_or(name, 0)? != 0)
    }

    /// An integer that counts something: at least 1, and small enough that the product of two cannot overflow.
    pub fn count(&mut self, name: &str) -> Result<Option<usize>> {
        self.int(name)?.map(|value| small(name, value, 1)).transpose()
    }

    /// As [`Self::count`], where 0 stands for no value.
    pub fn count_unless_zero(&mut self, name: &str) -> Result<Option<usize>> {
        self.int(name)?.filter(|&value| value != 0).map(|value| small(name, value, 1)).transpose()
    }

    /// A list of small integers, each at least `least`; empty if not given.
    pub fn counts(&mut self, name: &str, least: i64) -> Result<Vec<usize>> {
        self.ints(name)?.unwrap_or_default().into_iter().map(|value| small(name, value, least)).collect()
    }

    pub fn float(&mut self, name: &str) -> Result<Option<f32>> {
        let Some(field) = self.single(name, FLOAT, Field::Fixed(&[0; 4]))? else { return Ok(None) };
        Ok(field.fixed()?.last().copied().map(f32::from_le_bytes))
    }

    pub fn float_or(&mut self, name: &str, default: f32) -> Result<f64> {
        Ok(self.float(name)?.unwrap_or(default).into())
    }

    pub fn text(&mut self, name: &str) -> Result<Option<&'a str>> {
        self.single(name, TEXT, Field::Bytes(&[]))?.map(Field::text).transpose()
    }

    /// A string that names one of `choices`. The first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let given = self.text(name)?.filter(|text| !text.is_empty()).unwrap_or(choices[0].0);
        match choices.iter().find(|(text, _)| *text == given) {
            Some(&(_, choice)) => Ok(choice),
            None => bail!(Unsupported, "{name} = {}", quoted(given)),
        }
    }

    pub fn dtype(&mut self, name: &str) -> Result<Option<DType>> {
        self.element(name)?.map(ElementType::computed).transpose()
    }

    pub fn element(&mut self, name: &str) -> Result<Option<ElementType>> {
        self.int(name)?.filter(|&number| number != 0).map(ElementType::from_number).transpose()
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        let Some(message) = self.take(name, &INTS)? else { return Ok(None) };
        let mut values = Vec::new();
        repeated(message, INTS.2).try_for_each(|field| field?.for_each_int(|value| values.push(value)))?;
        Ok(Some(values))
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        let Some(message) = self.take(name, &FLOATS)? else { return Ok(None) };
        let mut values = Vec::new();
        for field in repeated(message, FLOATS.2) {
            values.extend(field?.fixed()?.iter().copied().map(f32::from_le_bytes));
        }
        Ok(Some(values))
    }

    pub fn texts(&mut self, name: &str) -> Result<Option<Vec<&'a str>>> {
        self.take(name, &TEXTS)?
            .map(|message| repeated(message, TEXTS.2).map(|field| field?.text()).collect())
            .transpose()
    }

    pub fn graph(&mut self, name: &str) -> Result<Option<proto::Graph<'a>>> {
        self.message(name, GRAPH)?.map(proto::Graph::decode).transpose()
    }

    pub fn stored(&mut self, name: &str) -> Result<Option<tensor::Stored>> {
        let Some(message) = self.message(name, TENSOR)? else { return Ok(None) };
        tensor::load(&proto::Tensor::decode(message)?, self.options).map(Some)
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Tensor>> {
        self.stored(name)?.map(|stored| stored.constant.tensor()).transpose()
    }

    /// The value of a `Constant` node, from whichever attribute holds it.
    pub fn constant(&mut self) -> Result<tensor::Stored> {
        let tensor = if let Some(stored) = self.stored("value")? {
            return Ok(stored);
        } else if let Some(message) = self.message("sparse_value", SPARSE_TENSOR)? {
            return tensor::load_sparse(&proto::SparseTensor::decode(message)?, self.options);
        } else if let Some(value) = self.int("value_int")? {
            Tensor::from_slice(&[], &[value])?
        } else if let Some(value) = self.float("value_float")? {
            Tensor::from_slice(&[], &[value])?
        } else if let Some(values) = self.ints("value_ints")? {
            Tensor::from_slice(&[values.len()], &values)?
        } else if let Some(values) = self.floats("value_floats")? {
            Tensor::from_slice(&[values.len()], &values)?
        } else {
            ensure!(self.attributes.is_empty(), Unsupported, "strings");
            bail!(InvalidModel, "there is no value");
        };
        Ok(tensor::Stored { constant: Constant::new(tensor), narrow: None })
    }

    /// An attribute that must be there: `site.required("axis", Site::int)`.
    pub fn required<T>(&mut self, name: &str, read: fn(&mut Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| error!(InvalidModel, "the attribute {name} is missing"))
    }
}

fn small(name: &str, value: i64, least: i64) -> Result<usize> {
    ensure!((least..1 << 30).contains(&value), InvalidModel, "the attribute {name} cannot hold {value}");
    Ok(value as usize)
}

/// The subgraph that an attribute holds, if any.
pub fn subgraph<'a>(attribute: &Attribute<'a>) -> Result<Option<&'a [u8]>> {
    if attribute.kind == GRAPH.1 { find(attribute.message, GRAPH.2)?.map(Field::bytes).transpose() } else { Ok(None) }
}
