//! Turns `--input` arguments into arrays of the types that the model takes.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::args::{self, Pixels};
use crate::array::{Array, Element};
use crate::files::{self, Data};
use crate::shapes::{self, Declared, Known};
use crate::text::{self, note, quoted_list};

/// What becomes of an input that no file gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    Refuse,
    Generate,
}

/// Splits `NAME=FILE`. Either side may hold an equals sign, so the model's own names decide.
pub fn split<'a>(inputs: &[Declared], argument: &'a OsStr) -> Result<(Option<usize>, &'a Path)> {
    let bytes = argument.as_encoded_bytes();
    let file_after = |(index, input): (usize, &Declared)| {
        Some((index, bytes.strip_prefix(input.name.as_bytes())?.strip_prefix(b"=")?))
    };
    if let Some((index, file)) = inputs.iter().enumerate().filter_map(file_after).min_by_key(|(_, file)| file.len()) {
        // SAFETY: the bytes are an `OsStr`'s, split just after UTF-8 text.
        return Ok((Some(index), Path::new(unsafe { OsStr::from_encoded_bytes_unchecked(file) })));
    }
    match argument.to_string_lossy().split_once('=') {
        Some((name, _)) if !Path::new(argument).exists() => Err(shapes::no_such_input(inputs, name)),
        _ => Ok((None, Path::new(argument))),
    }
}

/// One array for each of the model's inputs.
pub fn gather(inputs: &[Declared], args: &args::Session, missing: Missing) -> Result<Vec<Array>> {
    let mut known = shapes::from_flags(inputs, &args.model.shapes)?;
    let mut given: Vec<Option<Array>> = vec![None; inputs.len()];
    for argument in &args.inputs {
        let (index, path) = split(inputs, argument)?;
        let found = assign(inputs, index, files::read(path)?, &known, args.pixels);
        for (index, array) in found.with_context(|| format!("cannot use {}", path.display()))? {
            let name = &inputs[index].name;
            ensure!(given[index].is_none(), "the input {name:?} is given twice");
            let shape = known[index].get_or_insert_with(|| array.shape.clone());
            let [asked, actual] = [shape, &array.shape].map(text::shape);
            ensure!(asked == actual, "--shape makes {name:?} {asked}, but {} holds {actual}", path.display());
            given[index] = Some(convert(&inputs[index], array)?);
        }
    }
    let absent: Vec<_> = inputs.iter().zip(&given).filter(|(_, array)| array.is_none()).map(|it| &it.0.name).collect();
    if missing == Missing::Refuse && !absent.is_empty() {
        bail!("no value was given for {}; use --input NAME=FILE", quoted_list(absent));
    }
    let filled = given.into_iter().zip(inputs).zip(shapes::complete(inputs, &known)?);
    let generate = |input: &Declared, shape: &[usize]| Array::generate(input.element.unwrap_or(Element::F32), shape);
    filled.map(|((array, input), shape)| array.map_or_else(|| generate(input, &shape), Ok)).collect()
}

/// Says which input each of a file's arrays is for. `named` is the one that the argument named.
fn assign(
    inputs: &[Declared],
    named: Option<usize>,
    data: Data,
    known: &Known,
    pixels: Option<Pixels>,
) -> Result<Vec<(usize, Array)>> {
    let target = named.or((inputs.len() == 1).then_some(0));
    let required = || target.with_context(|| format!("write NAME=FILE; the inputs are {}", shapes::names(inputs)));
    match (data, target) {
        (Data::Array(array), _) => Ok(vec![(required()?, array)]),
        (Data::Picture(picture), _) => {
            let index = required()?;
            let Declared { name, element, dims } = &inputs[index];
            let lengths: Vec<_> = match &known[index] {
                Some(shape) => shape.iter().copied().map(Some).collect(),
                None => dims.iter().flatten().map(shapes::fixed_length).collect(),
            };
            let (array, treatment) =
                files::image::to_array(&picture, element.unwrap_or(Element::F32), &lengths, pixels)?;
            note(format!("{name:?}: the picture becomes {}, {treatment} (see --pixels)", text::shape(&array.shape)));
            Ok(vec![(index, array)])
        }
        (Data::Archive(mut arrays), Some(index)) => {
            let name = &inputs[index].name;
            let member = arrays.iter().position(|array| array.0 == *name).or((arrays.len() == 1).then_some(0));
            let held = quoted_list(arrays.iter().map(|array| &array.0));
            let member = member.with_context(|| format!("it has no array {name:?}, only {held}"))?;
            Ok(vec![(index, arrays.swap_remove(member).1?)])
        }
        (Data::Archive(arrays), None) => {
            let mut assigned = Vec::new();
            for (name, array) in arrays {
                match shapes::position(inputs, &name) {
                    Ok(index) => assigned.push((index, array?)),
                    Err(_) => note(format!("the array {name:?} is left out, as no input has its name")),
                }
            }
            ensure!(!assigned.is_empty(), "none of its arrays is named as an input: {}", shapes::names(inputs));
            Ok(assigned)
        }
    }
}

fn convert(Declared { name, element, .. }: &Declared, array: Array) -> Result<Array> {
    let Some(wanted) = element.filter(|element| *element != array.element) else { return Ok(array) };
    let given = array.element;
    let converted = array.convert(wanted).with_context(|| format!("the input {name:?} is {wanted}, not {given}"))?;
    note(format!("{name:?}: converted from {given} to {wanted}"));
    Ok(converted)
}
