//! Which outputs feed which inputs.

use megenginelite_graph::program::{Action, Dim, Instruction, Port};
use megenginelite_graph::{DType, Program, Result, TensorType, bail, ensure, error};

use crate::backend::Pipeline;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateOptions {
    /// Whether `past*` inputs are fed by the `present*` outputs of the same names.
    pub usual_names: bool,
    pub pairs: Vec<StatePair>,
    /// The most positions that a cache may hold.
    pub capacity: Option<usize>,
    /// Outputs of which only the last position is wanted.
    pub last_position: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StatePair {
    pub output: String,
    pub input: String,
    /// The axis along which it grows, if it is a cache.
    pub axis: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Cache {
        axis: usize,
    },
    /// It starts empty and is filled once, from an encoder.
    CrossCache {
        axis: usize,
    },
    Recurrent,
}

/// One state of a model.
pub(crate) struct Declared {
    pub input: Port,
    pub kind: Kind,
    pub dtype: DType,
    /// A cache is kept in the type that attention reads.
    pub stored: DType,
}

impl Declared {
    pub fn is_cache(&self) -> bool {
        self.kind != Kind::Recurrent
    }

    pub fn outer_axis(&self) -> usize {
        if let Kind::Cache { axis } = self.kind { axis } else { 0 }
    }

    /// Before the first run. An open axis is as long as one of the same name in `inputs`, or else as their batch.
    pub fn first_type(&self, ports: &[Port], inputs: &[TensorType]) -> Result<TensorType> {
        let namesake = |dim: &Dim| {
            let mut axes = ports.iter().zip(inputs).flat_map(|(port, ty)| port.shape.iter().flatten().zip(ty.shape()));
            axes.find(|(other, _)| *other == dim && *dim != Dim::Named(String::new())).map(|(_, &size)| size)
        };
        let batch = inputs.iter().find_map(|ty| ty.shape().first().copied()).unwrap_or(1);
        let size = |(at, dim): (usize, &Dim)| match (self.kind, dim) {
            (Kind::Cache { axis } | Kind::CrossCache { axis }, _) if axis == at => 0,
            (_, Dim::Fixed(size) | Dim::Usual(size)) => *size,
            (_, Dim::Named(_)) => namesake(dim).unwrap_or(batch),
        };
        TensorType::new(self.dtype, self.input.shape.iter().flatten().enumerate().map(size).collect::<Vec<_>>())
    }
}

/// Moves the ports of states behind the others.
pub(crate) fn declare(program: &mut Program, options: &StateOptions, pipeline: Pipeline) -> Result<Vec<Declared>> {
    options.last_position.iter().try_for_each(|output| keep_last_position(program, output))?;
    let named = |pair: &StatePair| (pair.clone(), pair.axis.map_or(Kind::Recurrent, |axis| Kind::Cache { axis }));
    let mut pairs: Vec<_> = options.pairs.iter().map(named).collect();
    if options.usual_names {
        let mut usual: Vec<_> = program.inputs.iter().filter_map(|input| usual_pair(input, &program.outputs)).collect();
        ensure!(!usual.is_empty(), InvalidArgument, "the model has no `past*` input with a `present*` output");
        usual.retain(|(pair, _)| options.pairs.iter().all(|given| given.input != pair.input));
        pairs.extend(usual);
    }
    let (mut declared, mut outputs) = (Vec::new(), Vec::new());
    for (pair, kind) in pairs {
        let input = take(&mut program.inputs, "input", &pair.input)?;
        let output = take(&mut program.outputs, "output", &pair.output)?;
        let (Some(dtype), Some(dims)) = (input.dtype, &input.shape) else {
            bail!(Unsupported, "input {:?} cannot be a state, as the model does not give its rank", input.name);
        };
        let fits = output.dtype.is_none_or(|own| own == dtype);
        ensure!(fits, InvalidArgument, "output {:?} is not {dtype}, as input {:?} is", output.name, input.name);
        if let Kind::Cache { axis } = kind {
            let is_open = dims.get(axis).is_some_and(|dim| !matches!(dim, Dim::Fixed(_)));
            ensure!(is_open, InvalidArgument, "input {:?} has no axis {axis} that can grow", input.name);
        }
        let stored = if kind == Kind::Recurrent { dtype } else { pipeline.activation_dtype(dtype) };
        declared.push(Declared { input, kind, dtype, stored });
        outputs.push(output);
    }
    program.states = declared.len();
    program.inputs.extend(declared.iter().map(|state| state.input.clone()));
    program.outputs.extend(outputs);
    Ok(declared)
}

fn take(ports: &mut Vec<Port>, what: &str, name: &str) -> Result<Port> {
    let position = ports.iter().position(|port| port.name == name);
    let missing = || error!(InvalidArgument, "the model has no {what} {name:?}, or it is in two states");
    Ok(ports.remove(position.ok_or_else(missing)?))
}

fn usual_pair(input: &Port, outputs: &[Port]) -> Option<(StatePair, Kind)> {
    let endings = ["past_key_values", "past"].into_iter().filter_map(|start| input.name.strip_prefix(start));
    let output =
        endings.map(|end| format!("present{end}")).find(|name| outputs.iter().any(|port| port.name == *name))?;
    let open = input.shape.iter().flatten().enumerate().skip(1).filter_map(|(axis, dim)| match dim {
        Dim::Named(name) if !name.contains("batch") => {
            Some((["seq", "len", "past"].iter().any(|word| name.contains(word)), axis))
        }
        _ => None,
    });
    let is_cross = ["encoder", "cross"].iter().any(|word| input.name.contains(word));
    let kind = match open.max() {
        Some((_, axis)) if is_cross => Kind::CrossCache { axis },
        Some((_, axis)) => Kind::Cache { axis },
        None => Kind::Recurrent,
    };
    Some((StatePair { output, input: input.name.clone(), axis: None }, kind))
}

/// Cuts an output's last axis but one down to its last entry.
fn keep_last_position(program: &mut Program, name: &str) -> Result<()> {
    let last = program.slot();
    let port = program.outputs.iter_mut().find(|port| port.name == name);
    let port = port.ok_or_else(|| error!(InvalidArgument, "the model has no output {name:?}"))?;
    if let Some([.., positions, _]) = port.shape.as_deref_mut() {
        *positions = Dim::Fixed(1);
    }
    let action = Action::lower(|builder, args| {
        let all = args.get(0)?;
        let axis = builder.axis(all, -2)?;
        builder.narrow(all, axis, builder.size(all, axis)? - 1, 1)
    });
    let (inputs, outputs) = (vec![std::mem::replace(&mut port.slot, last)], vec![last]);
    program.instructions.push(Instruction {
        name: name.into(),
        operator: "last position".into(),
        inputs,
        outputs,
        action,
    });
    Ok(())
}
