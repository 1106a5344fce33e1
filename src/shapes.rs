//! Chooses each input's shape from what the model declares and what the user gave.

use std::collections::HashMap;

use anyhow::{Context, Error, Result, anyhow, ensure};
use megenginelite::{Dim, IoInfo};
use megenginelite_engine::{self as engine, DType, InputRange, Port};

use crate::args::NamedShape;
use crate::dtypes;
use crate::text::{self, note, quoted_list};

/// An input, as the model declares it.
pub struct Declared {
    pub name: String,
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Dim>>,
}

impl Declared {
    pub fn from_info(info: &IoInfo) -> Result<Self> {
        Ok(Self {
            name: info.name.clone(),
            dtype: info.dtype.map(dtypes::to_runtime).transpose()?,
            dims: info.dims.clone(),
        })
    }

    pub fn from_port(port: &Port) -> Self {
        let dim = |dim: &engine::Dim| match dim {
            engine::Dim::Fixed(length) | engine::Dim::Usual(length) => Dim::Fixed(*length),
            engine::Dim::Named(name) if name.is_empty() => Dim::Unknown,
            engine::Dim::Named(name) => Dim::Named(name.clone()),
        };
        let dims = port.shape.as_ref().map(|dims| dims.iter().map(dim).collect());
        Self { name: port.name.clone(), dtype: port.dtype, dims }
    }
}

/// For each input, its shape if that is settled.
pub type Known = Vec<Option<Vec<usize>>>;

pub fn fixed_length(dim: &Dim) -> Option<usize> {
    if let Dim::Fixed(length) = dim { Some(*length) } else { None }
}

pub fn position(inputs: &[Declared], name: &str) -> Result<usize> {
    inputs.iter().position(|input| input.name == name).ok_or_else(|| no_such_input(inputs, name))
}

pub fn no_such_input(inputs: &[Declared], name: &str) -> Error {
    anyhow!("the model has no input {name:?}; its inputs are {}", names(inputs))
}

pub fn names(inputs: &[Declared]) -> String {
    quoted_list(inputs.iter().map(|input| &input.name))
}

pub fn has_ranges(flags: &[NamedShape]) -> bool {
    flags.iter().flat_map(|(_, axes)| axes).any(|axis| axis.start() < axis.end())
}

/// For a command that takes one shape.
pub fn refuse_ranges(flags: &[NamedShape]) -> Result<()> {
    ensure!(!has_ranges(flags), "this command takes one length for each axis of --shape, not a range");
    Ok(())
}

/// Where a flag gives ranges, the largest shape.
pub fn from_flags(inputs: &[Declared], flags: &[NamedShape]) -> Result<Known> {
    let mut known = vec![None; inputs.len()];
    for (name, shape) in flags {
        let largest = shape.iter().map(|axis| *axis.end()).collect();
        ensure!(known[position(inputs, name)?].replace(largest).is_none(), "--shape gives {name:?} twice");
    }
    Ok(known)
}

/// Fills in the other shapes. A named length is the same in every input; one that nothing settles is 1.
pub fn complete(inputs: &[Declared], known: &Known, notes_guesses: bool) -> Result<Vec<Vec<usize>>> {
    let mut named = HashMap::new();
    for (input, shape) in inputs.iter().zip(known) {
        for (dim, length) in input.dims.iter().flatten().zip(shape.iter().flatten()) {
            if let Dim::Named(name) = dim {
                named.insert(name, *length);
            }
        }
    }
    let choose = |Declared { name, dims, .. }: &Declared| {
        let dims = dims.as_ref().with_context(|| format!("the input {name:?} has no declared shape; give --shape"))?;
        let settled = |dim: &Dim| if let Dim::Named(name) = dim { named.get(name).copied() } else { fixed_length(dim) };
        let shape: Vec<_> = dims.iter().map(|dim| settled(dim).unwrap_or(1)).collect();
        if notes_guesses && dims.iter().any(|dim| settled(dim).is_none()) {
            note(format!("{name:?} is {}: taking {}, as --shape gives none", text::dims(dims), text::shape(&shape)));
        }
        Ok(shape)
    };
    inputs.iter().zip(known).map(|(input, shape)| shape.clone().map_or_else(|| choose(input), Ok)).collect()
}

/// Each input's ranges, of which `largest` are the upper ends. A named length has the same range in every input.
pub fn ranges(inputs: &[Declared], flags: &[NamedShape], largest: &[&[usize]]) -> Result<Vec<InputRange>> {
    let mut program = engine::graph::Program::default();
    let dim = |dim: &Dim| engine::Dim::Named(if let Dim::Named(name) = dim { name.clone() } else { String::new() });
    let port = |input: &Declared| {
        let shape = input.dims.as_ref().map(|dims| dims.iter().map(dim).collect());
        Port { name: input.name.clone(), slot: program.slot(), dtype: None, shape }
    };
    let ports: Vec<_> = inputs.iter().map(port).collect();
    let present: Vec<_> = largest.iter().map(|shape| (DType::U8, Some(shape.to_vec()))).collect();
    Ok(InputRange::complete(&ports, flags, &present)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_length_carries_over_to_other_inputs() {
        let input = |name: &str, dims: &[Dim]| Declared { name: name.into(), dtype: None, dims: Some(dims.to_vec()) };
        let length = Dim::Named("length".into());
        let inputs = [input("mask", &[Dim::Unknown, Dim::Fixed(4), length.clone()]), input("ids", &[length])];
        let known = from_flags(&inputs, &[("ids".into(), vec![5..=128])]).unwrap();
        assert_eq!(complete(&inputs, &known, false).unwrap(), [vec![1, 4, 128], vec![128]]);
    }
}
