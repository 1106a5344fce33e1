//! The contents of a value, for a lowering whose shapes depend on them.
//!
//! If they depend on data that is not at hand, these methods fail. Pass the error on: the tracer then fetches the
//! input, or runs what came before, and calls the lowering again.

use std::collections::{BTreeMap, BTreeSet};

use super::tables::{Elements, MOST_ELEMENTS};
use crate::size::decode;
use crate::{Builder, Element, Op, Result, Size, Tensor, Value, bail, ensure, reference};

/// What a lowering lacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// The contents of the graph's input with this number.
    Input(usize),
    /// A result of the kernels before it.
    Result,
}

/// What is known of an input's contents.
pub(crate) enum Contents {
    /// A few integers, each of which may be open.
    Sizes(Vec<Size>),
    Tensor(Tensor),
}

impl Builder {
    /// The elements of `value` as integers, which stay open where they depend on open axes or on a few integers of data.
    pub fn known_sizes(&mut self, value: Value) -> Result<Vec<Size>> {
        let integers = self.cast(value, crate::DType::I64)?;
        match self.known_elements(integers)? {
            Some(elements) => Ok(elements.sizes),
            None => Ok(self.known_vec::<i64>(integers)?.into_iter().map(Size::from).collect()),
        }
    }

    /// [`Self::known_sizes`], for a value of one element.
    pub fn known_size(&mut self, value: Value) -> Result<Size> {
        ensure!(self.ty(value).count() == 1, InvalidModel, "expected one element, found {}", self.ty(value));
        Ok(self.known_sizes(value)?[0])
    }

    /// The contents of `value`, pinned: other contents are traced anew, so ask only for small values.
    pub fn known(&mut self, value: Value) -> Result<Tensor> {
        if let Some(constant) = self.as_constant(value) {
            return constant.tensor();
        }
        if let Some(elements) = self.known_elements(value)? {
            return elements.pin();
        }
        let sources = self.sources(value, usize::MAX).unwrap_or_default();
        let reads_data = sources.iter().any(|&source| matches!(self.node(source).op, Op::Input(_)));
        // Kernels compute what earlier operators make of data. Doing it here would pin that data, and not the result.
        let is_for_kernels = |&source: &Value| match self.node(source).op {
            Op::Input(_) | Op::Constant(_) | Op::Table(_) => false,
            Op::Scan(_) => true,
            _ => reads_data && source.0 < self.origin_start,
        };
        if sources.iter().any(is_for_kernels) {
            return self.lack(Need::Result);
        }
        let mut values = BTreeMap::<Value, Tensor>::new();
        for source in sources {
            let node = self.node(source);
            let tensor = match &node.op {
                Op::Table(table) => table.evaluate(Size::pin)?,
                Op::Input(index) => match self.contents.get(index) {
                    Some(Contents::Tensor(tensor)) => tensor.clone(),
                    Some(Contents::Sizes(sizes)) => {
                        Tensor::from_fn(node.ty.evaluate(Size::pin)?, |at| decode(sizes[at].pin(), node.ty.dtype()))?
                    }
                    None => return self.lack(Need::Input(*index)),
                },
                op => {
                    let inputs: Vec<_> = node.inputs.iter().map(|input| values[input].clone()).collect();
                    reference::evaluate(&op.evaluate(Size::pin), &inputs)?
                }
            };
            values.insert(source, tensor);
        }
        Ok(values[&value].clone())
    }

    /// [`Self::known`], with each element cast to `T`.
    pub fn known_vec<T: Element>(&mut self, value: Value) -> Result<Vec<T>> {
        self.known(value)?.to_vec()
    }

    /// [`Self::known`], for a value of one element.
    pub fn known_item<T: Element>(&mut self, value: Value) -> Result<T> {
        Ok(self.known(value)?.item()?.to_element())
    }

    /// `value`, if shape arithmetic makes it from sizes and from inputs of a few integers.
    fn known_elements(&mut self, value: Value) -> Result<Option<Elements>> {
        const LONGEST_CHAIN: usize = 256;
        let is_small = |&source: &Value| {
            let node = self.node(source);
            let is_few = node.ty.fixed().is_some_and(|ty| ty.count() <= MOST_ELEMENTS);
            is_few && (!matches!(node.op, Op::Input(_)) || node.ty.dtype().is_integer())
        };
        let Some(sources) = self.sources(value, LONGEST_CHAIN).filter(|sources| sources.iter().all(is_small)) else {
            return Ok(None);
        };
        let mut values = BTreeMap::<Value, Elements>::new();
        for source in sources {
            let node = self.node(source);
            let elements = match &node.op {
                Op::Constant(_) | Op::Table(_) => self.elements(source)?,
                Op::Input(index) => match self.contents.get(index) {
                    Some(Contents::Sizes(sizes)) => Some(Elements { ty: node.ty.present(), sizes: sizes.clone() }),
                    Some(Contents::Tensor(tensor)) => Some(Elements::of(tensor)),
                    None => return self.lack(Need::Input(*index)),
                },
                op => {
                    let inputs: Vec<_> = node.inputs.iter().map(|input| values[input].clone()).collect();
                    Elements::apply(op, &inputs, &node.ty)?
                }
            };
            let Some(elements) = elements else { return Ok(None) };
            values.insert(source, elements);
        }
        Ok(values.remove(&value))
    }

    /// `value` and all that it is made from, in order, unless those are more than `most`.
    fn sources(&self, value: Value, most: usize) -> Option<BTreeSet<Value>> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![value]);
        while let Some(next) = pending.pop() {
            if found.insert(next) {
                pending.extend(&self.node(next).inputs);
            }
            if found.len() > most {
                return None;
            }
        }
        Some(found)
    }

    fn lack<T>(&mut self, need: Need) -> Result<T> {
        self.need = Some(need);
        bail!(Unsupported, "a shape depends on data")
    }

    pub(crate) fn take_need(&mut self) -> Option<Need> {
        self.need.take()
    }

    pub(crate) fn supply(&mut self, input: usize, contents: Contents) {
        self.contents.insert(input, contents);
    }
}
