//! Learns how a model is batched: its inputs from what it declares, and its outputs by trying it.
//!
//! Exporters give an output's axes names of their own, or none, so only a run tells which follow the inputs'.

use anyhow::{Context, Result, bail, ensure};
use megenginelite::{DType, Dim, DynTensor, IoInfo, Network};

use super::batch::{Axis, Batching, Extent, Member, Roles};
use super::worker::run_alone;
use crate::array::Array;
use crate::dtypes;
use crate::shapes::fixed_length;
use crate::text::{self, note};

/// Rows of a second trial, beside one.
const MORE_ROWS: usize = 3;
/// How far, against an output's largest value, half precision may move a result from one shape to another.
const TOLERANCE: f64 = 0.05;

/// The meaning of each input's axes, and how many lengths are padded.
pub fn input_roles(inputs: &[IoInfo], pad: bool) -> (Vec<Roles>, usize) {
    let is_open = |dim: &Dim| fixed_length(dim).is_none();
    let batch_dim = inputs.iter().filter_map(|input| input.dims.as_ref()?.first()).find(|dim| is_open(dim));
    // Lengths are told apart by their names, or else by their axes.
    let mut lengths: Vec<Result<&str, usize>> = Vec::new();
    let mut roles = Vec::new();
    for input in inputs {
        let Some(dims) = &input.dims else {
            roles.push(Roles(vec![Axis::Rows]));
            continue;
        };
        let by_name = dims.iter().position(|dim| matches!(dim, Dim::Named(_)) && Some(dim) == batch_dim);
        // A .mge file gives every size, and still runs with other rows.
        let rows = by_name.or(dims.first().filter(|dim| is_open(dim) || batch_dim.is_none()).map(|_| 0));
        let mut axes = Vec::new();
        for (axis, dim) in dims.iter().enumerate() {
            axes.push(if rows == Some(axis) {
                Axis::Rows
            } else if pad && rows.is_some() && is_open(dim) {
                let length = if let Dim::Named(name) = dim { Ok(name.as_str()) } else { Err(axis) };
                lengths.extend((!lengths.contains(&length)).then_some(length));
                Axis::Padded(lengths.iter().position(|known| *known == length).expect("it was just added"))
            } else {
                Axis::Whole
            });
        }
        roles.push(Roles(axes));
    }
    (roles, lengths.len())
}

/// A run on generated inputs.
struct Trial {
    extent: Extent,
    inputs: Vec<DynTensor>,
    outputs: Vec<DynTensor>,
}

/// `smallest` and `largest` are shapes of each input that the model should take.
pub fn batching(
    name: &str,
    network: &mut Network,
    (inputs, length_count): (Vec<Roles>, usize),
    [smallest, largest]: [Vec<Vec<usize>>; 2],
    max_rows: usize,
) -> Result<Batching> {
    ensure!(inputs.iter().any(Roles::has_rows), "no input has an axis for rows");
    let (long, short) = (lengths_of(&inputs, &largest, length_count), lengths_of(&inputs, &smallest, length_count));
    let mut trial = |extent: Extent| try_model(network, &inputs, &largest, extent);
    let base = trial(Extent { rows: 1, lengths: long.clone() }).context("it fails on a trial input; give --shape")?;
    let mut others = vec![(Axis::Rows, trial(Extent { rows: MORE_ROWS, lengths: long.clone() })?)];
    for length in 0..length_count {
        let mut lengths = long.clone();
        lengths[length] = [short[length].max(long[length] / 2), long[length] / 2, 2]
            .into_iter()
            .find(|&other| other != long[length] && other > 0)
            .expect("1 and 2 differ");
        others.push((Axis::Padded(length), trial(Extent { rows: 1, lengths })?));
    }
    let roles = |(position, output): (usize, &IoInfo)| {
        output_roles(position, &base, &others).with_context(|| format!("the output {:?} cannot be split", output.name))
    };
    let outputs = network.outputs().iter().enumerate().map(roles).collect::<Result<_>>()?;
    let batching = Batching { inputs, outputs, max_rows, longest: long.into_iter().map(Into::into).collect() };
    let trials: Vec<_> = std::iter::once(&base).chain(others.iter().map(|(_, trial)| trial)).collect();
    if let Some(output) = changed_output(network, &batching, &trials)? {
        note(format!("warning: {name}: in a batch, {output:?} is not what each request gets alone"));
    }
    Ok(batching)
}

fn lengths_of(roles: &[Roles], shapes: &[Vec<usize>], count: usize) -> Vec<usize> {
    let axes = || roles.iter().zip(shapes).flat_map(|(roles, shape)| roles.0.iter().zip(shape));
    (0..count).map(|length| axes().find(|axis| *axis.0 == Axis::Padded(length)).map_or(1, |axis| *axis.1)).collect()
}

fn try_model(network: &mut Network, roles: &[Roles], shapes: &[Vec<usize>], extent: Extent) -> Result<Trial> {
    let shapes: Vec<_> = roles.iter().zip(shapes).map(|(roles, shape)| roles.resized(shape, &extent)).collect();
    let generate = |(input, shape): (&IoInfo, &Vec<usize>)| {
        Array::generate(dtypes::to_runtime(input.dtype.unwrap_or(DType::F32))?, shape)?.to_tensor()
    };
    let inputs = network.inputs().iter().zip(&shapes).map(generate).collect::<Result<Vec<_>>>()?;
    let outputs = run_alone(network, &inputs, &Vec::from_iter(0..network.outputs().len()));
    let tried = || format!("with inputs of {}", shapes.iter().map(text::shape).collect::<Vec<_>>().join(", "));
    Ok(Trial { extent, inputs, outputs: outputs.with_context(tried)? })
}

/// Each of `others` differs from `base` along one axis.
fn output_roles(position: usize, base: &Trial, others: &[(Axis, Trial)]) -> Result<Roles> {
    let shape = base.outputs[position].shape();
    let mut roles = Roles(vec![Axis::Whole; shape.len()]);
    for (role, other) in others {
        let changed = other.outputs[position].shape();
        let (from, to) = (base.extent.along(*role), other.extent.along(*role));
        for (axis, sizes) in shape.iter().zip(changed).enumerate() {
            if (Some(*sizes.0), Some(*sizes.1)) == (from, to) && roles.0[axis] == Axis::Whole {
                roles.0[axis] = *role;
            }
        }
        if roles.resized(shape, &other.extent) != changed {
            let cause = if *role == Axis::Rows { "more rows" } else { "another length, which rules out --pad" };
            bail!("it goes from {} to {} with {cause}", text::shape(shape), text::shape(changed));
        }
    }
    ensure!(roles.0.iter().filter(|role| **role == Axis::Rows).count() == 1, "it has no one axis for rows");
    Ok(roles)
}

/// Runs the trials as one batch, and names an output that this changes.
fn changed_output(network: &mut Network, batching: &Batching, trials: &[&Trial]) -> Result<Option<String>> {
    let all = Vec::from_iter(0..network.outputs().len());
    let members = trials.iter().map(|trial| Member { inputs: &trial.inputs, extent: &trial.extent, outputs: &all });
    for (trial, together) in trials.iter().zip(batching.run(network, &members.collect::<Vec<_>>(), false)?) {
        for (output, (alone, together)) in network.outputs().iter().zip(trial.outputs.iter().zip(&together)) {
            let (alone, together) = (Array::from_tensor(alone)?, Array::from_tensor(together)?);
            let scale = alone.numbers().map(|number| number.real().abs()).fold(0.0, f64::max);
            if alone.numbers().zip(together.numbers()).any(|(a, b)| (a.real() - b.real()).abs() > TOLERANCE * scale) {
                return Ok(Some(output.name.clone()));
            }
        }
    }
    Ok(None)
}
