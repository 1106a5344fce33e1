//! The lowerings on open sizes: every case with its axes left open, at its stored shapes and at others.

use std::collections::BTreeSet;
use std::sync::Arc;

use megenginelite_engine::formats::{self, ReadOptions, UnpackOptions};
use megenginelite_engine::graph::program::Action;
use megenginelite_engine::graph::{Program, shape};
use megenginelite_engine::{Model, OpenAxes, Options, Session, Tensor, TensorType};

use crate::assert_all;
use crate::case::{Case, compare, to_runtime};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Parts of the names of cases in which an input's size is a kernel size, a number of heads or the like, as the page
/// on operators says.
const TIED_TO_A_SIZE: &[&str] = &["conv_runtime_weight"];

/// Parts of the names of `.mge` cases in which an output's shape depends on the contents of an input.
const SHAPED_BY_DATA: &[&str] = &[
    "cond_take",
    "empty_selection",
    "index_mask",
    "nms",
    "non_zero",
    "nonzero",
    "ordering",
    "subtensor_runtime_bounds",
];

/// The case's model, made to accept any shape, and its inputs.
fn load(case: &Case) -> Result<(Program, Vec<Tensor>)> {
    let bytes = std::fs::read(&case.model)?;
    let unpack = UnpackOptions { cryption: case.cryption().map(str::to_owned), ..Default::default() };
    let unpacked = formats::unpack(&bytes, &unpack)?;
    let info = unpacked.package.as_ref().map(|package| package.default_info()).transpose()?.flatten();
    let has_compression = info.is_some_and(|info| info.has_compression == Some(true));
    let options = ReadOptions { folder: case.model.parent().map(Into::into), has_compression, ..Default::default() };
    let mut program = formats::read(&unpacked.model, &options)?;
    program.inputs.iter_mut().for_each(|port| port.shape = None);
    let stored: Vec<_> = case.inputs().collect();
    let input = |name: &str| stored.iter().find(|(own, _)| *own == name).map(|(_, tensor)| to_runtime(tensor));
    let inputs = program.inputs.iter().map(|port| input(&port.name)).collect::<Option<_>>();
    Ok((program, inputs.ok_or("an input is not stored")?))
}

fn session(program: &Program, open_axes: OpenAxes) -> Result<Session> {
    let model: Arc<Model> = Model::from_program(program.clone(), Options { open_axes, ..Options::default() })?;
    Ok(Session::new(model, Some(1), None)?)
}

#[test]
fn every_case_gives_the_stored_outputs() {
    assert_all(|case| {
        let (program, inputs) = load(case)?;
        let outputs = session(&program, OpenAxes::AtOnce)?.run_tensors(&inputs)?;
        case.compare_each(outputs.len(), |position, name| {
            let position = position.or_else(|| program.outputs.iter().position(|port| port.name == name));
            Ok(outputs[position.ok_or(name)?].clone())
        })
    });
}

#[test]
fn output_types_are_known_before_the_first_run() {
    assert_all(|case| {
        let (program, inputs) = load(case)?;
        let mut session = session(&program, OpenAxes::default())?;
        let types = session.model().infer(&inputs.iter().map(|input| input.ty().clone()).collect::<Vec<_>>())?;
        // ONNX's cases feed even axes as inputs.
        let is_onnx = case.model.ends_with("model.onnx");
        let may_wait = is_onnx || SHAPED_BY_DATA.iter().any(|part| case.name.contains(part));
        for (ty, output) in types.iter().zip(session.run_tensors(&inputs)?) {
            if ty.as_ref().map_or(!may_wait, |ty| ty != output.ty()) {
                return Err(format!("an output of {} was said to be {ty:?}", output.ty()).into());
            }
        }
        Ok(())
    });
}

/// The axes of the inputs that change together: those of one size, and perhaps only at one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Axes {
    size: usize,
    position: Option<usize>,
}

impl Axes {
    fn all(inputs: &[Tensor]) -> Vec<Self> {
        let axes = || inputs.iter().flat_map(|input| input.shape().iter().copied().enumerate());
        let mut all = BTreeSet::new();
        for (position, size) in axes().filter(|&(position, size)| size > 1 || (position, size) == (0, 1)) {
            all.insert(Self { size, position: Some(position) });
            if size > 1 && axes().any(|other| other.1 == size && other.0 != position) {
                all.insert(Self { size, position: None });
            }
        }
        all.into_iter().collect()
    }

    fn holds(self, shape: &[usize], axis: usize) -> bool {
        shape[axis] == self.size && self.position.is_none_or(|own| own == axis)
    }

    /// A single number is taken for a setting.
    fn change(self, input: &Tensor) -> bool {
        let shape = input.shape();
        shape != [1] && input.count() > 0 && (0..shape.len()).any(|axis| self.holds(shape, axis))
    }

    /// `program` with only the outputs that these axes can reach. Many cases are dozens of unrelated operators.
    fn part(self, program: &Program, inputs: &[Tensor]) -> Program {
        let mut part = program.clone();
        let ports = program.inputs.iter().zip(inputs);
        let mut reached: BTreeSet<_> =
            ports.filter(|(_, input)| self.change(input)).map(|(port, _)| port.slot).collect();
        for instruction in &program.instructions {
            if matches!(instruction.action, Action::Jump(_) | Action::JumpUnless(_) | Action::Repeat(_)) {
                return part;
            }
            if instruction.inputs.iter().any(|slot| reached.contains(slot)) {
                reached.extend(&instruction.outputs);
            }
        }
        part.outputs.retain(|port| reached.contains(&port.slot));
        part.prune();
        part
    }

    /// `input` with these axes `to` long, and its own elements repeated, so that indices stay small.
    fn resize(self, input: &Tensor, to: usize) -> Result<Tensor> {
        if !self.change(input) {
            return Ok(input.clone());
        }
        let old = input.shape();
        let new: Vec<_> = (0..old.len()).map(|axis| if self.holds(old, axis) { to } else { old[axis] }).collect();
        let (old_strides, new_strides) = (shape::strides(old), shape::strides(&new));
        let source = |at: usize| {
            (0..old.len()).map(|axis| at / new_strides[axis] % new[axis] % old[axis] * old_strides[axis]).sum()
        };
        Ok(Tensor::from_fn(TensorType::new(input.dtype(), &new[..])?, |at| input.get(source(at)))?)
    }

    /// Odd and even ones, multiples, and the smallest.
    fn sizes(self) -> Vec<usize> {
        let size = self.size;
        let mut sizes =
            vec![size, size + 1, size + 2, size + 3, size + 4, size + 8, 2 * size, size + 16, size / 2, 2, 1];
        let mut seen = BTreeSet::from([0]);
        sizes.retain(|&size| seen.insert(size));
        sizes
    }
}

/// Whether most of the sizes needed a trace of their own.
fn sweep(case: &Case, program: &Program, inputs: &[Tensor], axes: Axes) -> Result<bool> {
    let is_random = program.instructions.iter().any(|node| matches!(node.action, Action::Host { pure: false, .. }));
    let (mut open, mut fresh) = (session(program, OpenAxes::AtOnce)?, session(program, OpenAxes::Never)?);
    let mut traced = 0;
    for size in axes.sizes() {
        let inputs = inputs.iter().map(|input| axes.resize(input, size)).collect::<Result<Vec<_>>>()?;
        let (before, place) = (open.model().traces(), format!("with {axes:?} at {size}, the output"));
        let (found, expected) = match (open.run_tensors(&inputs), fresh.run_tensors(&inputs)) {
            (Ok(found), Ok(expected)) => (found, expected),
            (Err(_), Err(_)) => continue,
            (found, expected) => return Err(format!("{place} has {:?}, not {:?}", found.err(), expected.err()).into()),
        };
        traced += usize::from(size > 2 && open.model().traces() > before);
        for (found, expected) in found.iter().zip(&expected) {
            let tolerance = if is_random { [0.0, f64::INFINITY] } else { case.tolerance() };
            compare(&place, found, expected, tolerance)?;
        }
    }
    Ok(traced > 5)
}

#[test]
fn other_shapes_share_a_few_traces_and_equal_a_trace_of_their_own() {
    assert_all(|case| {
        let (program, inputs) = load(case)?;
        let mut tied = Vec::new();
        for axes in Axes::all(&inputs) {
            let part = axes.part(&program, &inputs);
            if !part.outputs.is_empty() && sweep(case, &part, &inputs, axes)? {
                tied.push(axes);
            }
        }
        if tied.is_empty() || TIED_TO_A_SIZE.iter().any(|part| case.name.contains(part)) {
            return Ok(());
        }
        let types: Vec<_> = inputs.iter().map(|input| input.ty().to_string()).collect();
        Err(format!("each size of {tied:?} in {types:?} is traced anew").into())
    });
}
