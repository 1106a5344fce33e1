//! Turns `--input` arguments into arrays of the types that the model takes.

mod argument;
pub mod embedded;

use anyhow::{Context, Result, bail, ensure};
use megenginelite::Network;
use megenginelite_engine::DType;

use self::argument::Content;
pub use self::argument::Given;
use crate::args::{self, Pixels};
use crate::array::Array;
use crate::files::{self, Data};
use crate::shapes::{self, Declared, Known};
use crate::text::{self, note, quoted_list};

/// What becomes of an input that no file gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    Refuse,
    Generate,
    /// As `Generate`, but the caller replaces most of them, so the shapes chosen are not worth a note.
    Placeholder,
}

/// Reads what the arguments give.
pub fn read<'a>(network: &Network, args: &'a args::Session) -> Result<Vec<Given<'a>>> {
    let required = network.inputs().iter().map(|input| &input.name);
    let names: Vec<_> = required.chain(&network.metadata().inputs_with_defaults).map(String::as_str).collect();
    let lists = args.inputs.iter().map(|argument| argument::read(&names, argument)).collect::<Result<Vec<_>>>()?;
    Ok(lists.into_iter().flatten().collect())
}

/// Whether an argument sets the input of this name.
pub fn sets(given: &Given, input: &str) -> bool {
    match (&given.name, &given.content) {
        (None, Content::Data(Data::Archive(arrays))) => arrays.iter().any(|(name, _)| name == input),
        (name, _) => name.as_deref() == Some(input),
    }
}

/// One array for each of the model's inputs, of which the first `required` have no default.
pub fn gather(
    inputs: &[Declared],
    required: usize,
    given: Vec<Given>,
    args: &args::Session,
    missing: Missing,
) -> Result<Vec<Array>> {
    let mut known = shapes::from_flags(inputs, &args.model.shapes)?;
    let mut arrays: Vec<Option<Array>> = vec![None; inputs.len()];
    for Given { name, text, content } in given {
        let origin = text::shorten(&text.to_string_lossy(), 200);
        let target = match (name, &content) {
            (Some(name), _) => Some(shapes::position(inputs, &name)?),
            (None, Content::Data(Data::Archive(_))) => (inputs.len() == 1).then_some(0),
            // `load_and_run` takes the name "data" for granted.
            (None, _) => (required == 1).then_some(0).or(shapes::position(inputs, "data").ok()),
        };
        let found = assign(inputs, target, content, &known, args.pixels);
        for (index, array) in found.with_context(|| format!("cannot use {origin}"))? {
            let name = &inputs[index].name;
            ensure!(arrays[index].is_none(), "the input {name:?} is given twice");
            let shape = known[index].get_or_insert_with(|| array.shape.clone());
            let [asked, actual] = [shape, &array.shape].map(text::shape);
            ensure!(asked == actual, "--shape makes {name:?} {asked}, but {origin} holds {actual}");
            arrays[index] = Some(convert(&inputs[index], array)?);
        }
    }
    let absent: Vec<_> = inputs.iter().zip(&arrays).filter(|(_, array)| array.is_none()).map(|it| &it.0.name).collect();
    if missing == Missing::Refuse && !absent.is_empty() {
        bail!("no value was given for {}; use --input NAME=FILE", quoted_list(absent));
    }
    let filled = arrays.into_iter().zip(inputs).zip(shapes::complete(inputs, &known, missing != Missing::Placeholder)?);
    filled.map(|((array, input), shape)| array.map_or_else(|| Array::generate(dtype_of(input), &shape), Ok)).collect()
}

fn dtype_of(input: &Declared) -> DType {
    input.dtype.unwrap_or(DType::F32)
}

/// Says which input each of an argument's arrays is for. `target` is the one that it names or implies.
fn assign(
    inputs: &[Declared],
    target: Option<usize>,
    content: Content,
    known: &Known,
    pixels: Option<Pixels>,
) -> Result<Vec<(usize, Array)>> {
    let required = || target.with_context(|| format!("write NAME=FILE; the inputs are {}", shapes::names(inputs)));
    let data = match content {
        Content::Data(data) => data,
        Content::Shape(shape) => Data::Array(Array::generate(dtype_of(&inputs[required()?]), &shape)?),
    };
    match (data, target) {
        (Data::Array(array), _) => Ok(vec![(required()?, array)]),
        (Data::Literal(literal), _) => {
            let index = required()?;
            // `sr=16000` suits an input of shape [1] too.
            let missing_axes = inputs[index].dims.as_ref().map_or(0, Vec::len).saturating_sub(literal.shape.len());
            let shape = known[index].clone().unwrap_or([&vec![1; missing_axes][..], &literal.shape].concat());
            Ok(vec![(index, literal.to_array(dtype_of(&inputs[index]), &shape)?)])
        }
        (Data::Picture(picture), _) => {
            let index = required()?;
            let Declared { name, dims, .. } = &inputs[index];
            let lengths: Vec<_> = match &known[index] {
                Some(shape) => shape.iter().copied().map(Some).collect(),
                None => dims.iter().flatten().map(shapes::fixed_length).collect(),
            };
            let (array, treatment) = files::image::to_array(&picture, dtype_of(&inputs[index]), &lengths, pixels)?;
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

fn convert(Declared { name, dtype, .. }: &Declared, array: Array) -> Result<Array> {
    let Some(wanted) = dtype.filter(|dtype| *dtype != array.dtype) else { return Ok(array) };
    let given = array.dtype;
    let converted = array.convert(wanted).with_context(|| format!("the input {name:?} is {wanted}, not {given}"))?;
    note(format!("{name:?}: converted from {given} to {wanted}"));
    Ok(converted)
}
