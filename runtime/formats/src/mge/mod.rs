//! MegEngine's `.mge` dumps.

mod dtype;
mod file;
mod layout;
mod node;
mod ops;
mod quantize;
mod registry;
mod spec;
mod test_cases;

use std::collections::HashSet;

use megenginelite_graph::program::{Action, Dim, Instruction, Port, Slot};
use megenginelite_graph::{ErrorKind, Program, Result, bail, ensure, error};

use self::dtype::Quantized;
pub use self::file::TEST_CARRIER;
pub(crate) use self::file::is_mge;
use self::file::{File, Operator, Output};
use self::spec::{Role, Spec};
pub use self::test_cases::test_cases;
use crate::missing::Missing;
use crate::{ReadOptions, quoted};

/// One of the file's numbered values.
#[derive(Clone, Copy)]
struct Variable<'a> {
    slot: Slot,
    quantized: Option<Quantized>,
    name: &'a [u8],
}

struct Reader<'a> {
    options: &'a ReadOptions,
    program: Program,
    variables: Vec<Variable<'a>>,
    input_names: HashSet<String>,
}

pub(crate) fn read(bytes: &[u8], options: &ReadOptions) -> Result<Program> {
    let file = File::read(bytes, &options.limits)?;
    let mut reader =
        Reader { options, program: Program::default(), variables: Vec::new(), input_names: HashSet::new() };
    let mut missing = Missing::default();
    for (position, operator) in file.operators.iter().enumerate() {
        let (name, first_output) = (node_name(operator, position), reader.variables.len());
        let spec = registry::find(operator.type_id);
        match spec.map(|spec| (spec, reader.operator(spec, operator, &name))) {
            Some((_, Ok(()))) => continue,
            None => missing.add(registry::name_of_unknown(operator), &name),
            Some((spec, Err(error))) if error.kind() == ErrorKind::Unsupported => {
                missing.add(format!("{} with {error}", spec.title()), &name);
            }
            Some((spec, Err(error))) if missing.is_empty() => {
                return Err(error.context(format_args!("node {} ({})", quoted(&name), spec.title())));
            }
            // After a refusal the values' numbers and dtypes are guesses, so other errors mean nothing.
            Some(_) => {}
        }
        reader.variables.truncate(first_output);
        for _ in 0..operator.output_count.unwrap_or(1) {
            reader.variables.push(Variable { slot: reader.program.slot(), quantized: None, name: &[] });
        }
    }
    missing.check()?;
    reader.outputs(&file.outputs)?;
    reader.program.prune();
    if options.intermediates {
        let named = |(number, value): (usize, &Variable)| (short_name(value.name, number), value.slot);
        crate::intermediates::expose(&mut reader.program, reader.variables.iter().enumerate().map(named));
    }
    Ok(reader.program)
}

/// Each operator's name without its version, and whether it runs as a host function.
pub(crate) fn operators() -> Vec<(String, bool)> {
    registry::all().map(|spec| (spec.title().into(), spec.on_host)).collect()
}

fn node_name(operator: &Operator, position: usize) -> String {
    let names = [operator.name, operator.output_names.last().copied().unwrap_or_default()];
    short_name(names.into_iter().find(|name| !name.is_empty()).unwrap_or_default(), position)
}

/// MegEngine names a value after the whole expression that made it, so only the start is kept.
fn short_name(name: &[u8], position: usize) -> String {
    const LONGEST: usize = 80;
    if name.is_empty() {
        format!("#{position}")
    } else {
        String::from_utf8_lossy(&name[..name.len().min(LONGEST)]).into()
    }
}

impl<'a> Reader<'a> {
    fn variable(&self, number: usize) -> Result<Variable<'a>> {
        let variable = self.variables.get(number).copied();
        variable.ok_or_else(|| error!(InvalidModel, "value {number} is used, but nothing before makes it"))
    }

    fn operator(&mut self, spec: &Spec, operator: &Operator<'a>, name: &str) -> Result<()> {
        let (given, (least, most)) = (operator.inputs.len(), spec.inputs);
        ensure!((least..=most).contains(&given), InvalidModel, "it cannot take {given} inputs");
        let outputs = match spec.role {
            Role::Input => vec![self.input(operator, name)?],
            Role::Constants => self.constants(operator)?,
            Role::Compute(read) => {
                let inputs = operator.inputs.iter().map(|&number| self.variable(number)).collect::<Result<Vec<_>>>()?;
                let quantized = inputs.iter().map(|input| input.quantized).collect();
                let mut node = spec.node(operator, quantized, self.options.limits)?;
                let mut action = read(&mut node)?;
                // Whoever wants every value is looking for the cause of a failed check.
                if self.options.intermediates && spec.title() == "AssertEqual" {
                    action = Action::host(|inputs| inputs.get(0));
                }
                let outputs: Vec<_> = node.outputs.into_iter().map(|kind| (self.program.slot(), kind)).collect();
                self.program.instructions.push(Instruction {
                    name: name.into(),
                    operator: spec.title().into(),
                    inputs: inputs.iter().map(|input| input.slot).collect(),
                    outputs: outputs.iter().map(|(slot, _)| *slot).collect(),
                    action,
                });
                outputs
            }
        };
        let stored = operator.output_count.unwrap_or(outputs.len());
        ensure!(stored == outputs.len(), InvalidModel, "it has {} outputs, not {stored}", outputs.len());
        for (position, (slot, quantized)) in outputs.into_iter().enumerate() {
            let name = operator.output_names.get(position).copied().unwrap_or_default();
            self.variables.push(Variable { slot, quantized, name });
        }
        Ok(())
    }

    fn input(&mut self, operator: &Operator, fallback_name: &str) -> Result<(Slot, Option<Quantized>)> {
        let [tensor] = &operator.tensors[..] else { bail!(InvalidModel, "it must describe one tensor") };
        let (ty, kind) = tensor.ty(&self.options.limits)?;
        let name = if tensor.name.is_empty() { fallback_name.into() } else { String::from_utf8_lossy(tensor.name) };
        ensure!(self.input_names.insert(name.to_string()), InvalidModel, "two inputs are named {}", quoted(&name));
        let shape = (!tensor.shape.is_empty()).then(|| ty.shape().iter().copied().map(Dim::Usual).collect());
        let slot = self.program.slot();
        self.program.inputs.push(Port { name: name.into_owned(), slot, dtype: Some(ty.dtype()), shape });
        Ok((slot, kind.quantized()))
    }

    fn constants(&mut self, operator: &Operator) -> Result<Vec<(Slot, Option<Quantized>)>> {
        let constants = operator.tensors.iter().map(|stored| {
            let (constant, kind) = stored.load(self.options)?;
            Ok((self.program.constant(constant), kind.quantized()))
        });
        constants.collect()
    }

    fn outputs(&mut self, outputs: &[Output]) -> Result<()> {
        ensure!(!outputs.is_empty(), InvalidModel, "the model has no outputs");
        let (mut names, mut seen) = (HashSet::new(), HashSet::new());
        for (position, &(number, alias)) in outputs.iter().enumerate() {
            let Variable { slot, name, .. } = self.variable(number).map_err(|error| error.context("the outputs"))?;
            let name = alias.unwrap_or(name);
            // A value that is listed twice under one name is one output.
            if !name.is_empty() && !seen.insert((number, alias)) {
                continue;
            }
            let name = if name.is_empty() { format!("output{position}") } else { String::from_utf8_lossy(name).into() };
            ensure!(names.insert(name.clone()), InvalidModel, "two outputs are named {}", quoted(&name));
            self.program.outputs.push(Port { name, slot, dtype: None, shape: None });
        }
        Ok(())
    }
}
