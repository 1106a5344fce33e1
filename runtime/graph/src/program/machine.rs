//! Runs a program: segments through an executor, and jumps, lists and host functions between them.

use super::held::Variable;
use super::segments::Rehearsal;
use super::{Action, Arguments, Executor, Held, Instruction, Item, ListOp, PlanCache, Program, Resident, Slot};
use crate::{Builder, Limits, Result, Scalar, Tensor, TensorType, bail, ensure, error};

/// Later trips of a loop show a rehearsal nothing new.
const REHEARSED_TRIPS: usize = 4;

pub(super) struct Machine<'a, E: Executor> {
    pub program: &'a Program,
    pub limits: Limits,
    pub cache: &'a PlanCache<E::Compiled, E::Plan>,
    pub lifetimes: &'a [usize],
    pub executor: &'a mut E,
    pub rehearsal: Option<&'a mut Rehearsal>,
    pub slots: Vec<Variable<Held<E::Resident>>>,
    /// The outputs that have gone to the caller.
    pub delivered: Vec<usize>,
    trips: usize,
}

impl Program {
    /// Runs the program. It returns each output that the executor did not deliver to the caller itself.
    pub fn run<E: Executor>(
        &self,
        inputs: Vec<Held<E::Resident>>,
        limits: Limits,
        cache: &PlanCache<E::Compiled, E::Plan>,
        executor: &mut E,
    ) -> Result<Vec<(usize, Held<E::Resident>)>> {
        let mut machine = Machine::new(self, inputs, limits, cache, executor)?;
        machine.run()?;
        let mut is_delivered = vec![false; self.outputs.len()];
        machine.delivered.iter().for_each(|&number| is_delivered[number] = true);
        let rest = self.outputs.iter().enumerate().filter(|(number, _)| !is_delivered[*number]);
        rest.map(|(number, port)| Ok((number, port.tensor(machine.read(port.slot).to_item())?))).collect()
    }

    /// The plan that is the whole program for inputs of these types; `None` if shapes or control depend on data.
    pub fn plan<E: Executor>(
        &self,
        inputs: &[TensorType],
        limits: Limits,
        cache: &PlanCache<E::Compiled, E::Plan>,
        executor: &mut E,
    ) -> Result<Option<std::sync::Arc<E::Plan>>> {
        Machine::new(self, inputs.iter().cloned().map(Held::Blank).collect(), limits, cache, executor)?.whole_plan()
    }

    /// Goes through a run on inputs of these types, with no data and no kernel, so that the executor sees each segment.
    pub fn rehearse<E: Executor>(
        &self,
        inputs: &[TensorType],
        rehearsal: &mut Rehearsal,
        limits: Limits,
        cache: &PlanCache<E::Compiled, E::Plan>,
        executor: &mut E,
    ) -> Result<()> {
        let machine = Machine::new(self, inputs.iter().cloned().map(Held::Blank).collect(), limits, cache, executor)?;
        Machine { rehearsal: Some(rehearsal), ..machine }.run()
    }
}

/// The contents of `held`, or `None` if it is blank and this is no rehearsal.
pub(super) fn fetch<E: Executor>(
    executor: &mut E,
    rehearsal: Option<&mut Rehearsal>,
    held: &Held<E::Resident>,
) -> Result<Option<Tensor>> {
    Ok(Some(match (held, rehearsal) {
        (Held::Constant(constant), _) => constant.tensor()?,
        (Held::Sizes(tensor) | Held::Host(tensor), _) => tensor.clone(),
        (Held::Resident(resident), _) => executor.fetch(resident)?,
        (Held::Blank(ty), Some(rehearsal)) => {
            let count = rehearsal.take_count() as i128;
            Tensor::from_fn(ty.clone(), |_| {
                Scalar::Int(if ty.dtype() == crate::DType::Bool { count % 2 } else { count })
            })?
        }
        (Held::Blank(_), None) => return Ok(None),
    }))
}

impl<'a, E: Executor> Machine<'a, E> {
    fn new(
        program: &'a Program,
        inputs: Vec<Held<E::Resident>>,
        limits: Limits,
        cache: &'a PlanCache<E::Compiled, E::Plan>,
        executor: &'a mut E,
    ) -> Result<Self> {
        let (slots, lifetimes) =
            (program.first_slots(inputs.into_iter())?, cache.lifetimes.get_or_init(|| program.lifetimes()));
        Ok(Self {
            program,
            limits,
            cache,
            lifetimes,
            executor,
            rehearsal: None,
            slots,
            delivered: Vec::new(),
            trips: 0,
        })
    }

    fn run(&mut self) -> Result<()> {
        let instructions = &self.program.instructions;
        self.executor.proceed(None)?;
        let mut position = if self.starts_with_segment() { self.run_segment(0)? } else { 0 };
        while let Some(instruction) = instructions.get(position) {
            self.executor.proceed(Some(instruction))?;
            position = self.step(instruction, position)?;
        }
        self.executor.proceed(None)
    }

    /// Whether tracing can begin at once, even with no lowering, so that the program may turn out to be one graph.
    pub fn starts_with_segment(&self) -> bool {
        self.program.instructions.first().is_none_or(|first| match first.action {
            Action::Lower { .. } | Action::Move | Action::Jump(_) => true,
            Action::Host { pure: true, .. } | Action::JumpUnless(_) => {
                first.inputs.iter().all(|slot| matches!(self.slots[slot.0], Variable::Absent))
            }
            _ => false,
        })
    }

    fn read(&self, slot: Slot) -> Variable<Held<E::Resident>> {
        match self.program.as_constant(slot) {
            Some(constant) => Variable::Tensor(Held::Constant(constant.clone())),
            None => self.slots[slot.0].clone(),
        }
    }

    fn fetch(&mut self, held: &Held<E::Resident>) -> Result<Tensor> {
        fetch(self.executor, self.rehearsal.as_deref_mut(), held)?.ok_or_else(|| error!(Internal, "a run has no data"))
    }

    /// Empties the slots that nothing reads from `position` on.
    pub fn release(&mut self, slots: impl Iterator<Item = Slot>, position: usize) {
        for slot in slots.filter(|slot| self.lifetimes[slot.0] <= position) {
            self.slots[slot.0] = Variable::Absent;
        }
    }

    /// Returns the next position.
    fn step(&mut self, instruction: &Instruction, position: usize) -> Result<usize> {
        match instruction.action {
            Action::Lower { .. } => return self.run_segment(position),
            Action::Repeat(start) => return Ok(if self.repeat(&instruction.inputs)? { start } else { position + 1 }),
            _ => {}
        }
        let inputs: Vec<_> = instruction.inputs.iter().map(|&slot| self.read(slot)).collect();
        let outcome = match &instruction.action {
            Action::Move => Ok((inputs.clone(), position + 1)),
            Action::List(op) => self.on_lists(*op, &inputs).map(|results| (results, position + 1)),
            Action::Stack(empty) => {
                self.stack(&inputs, empty).map(|stacked| (vec![Variable::Tensor(stacked)], position + 1))
            }
            _ => self.on_host(instruction, position, &inputs),
        };
        let types = inputs.iter().map(|input| input.to_item().into_map(|held| held.ty().clone()));
        let (results, next) = outcome.map_err(|error| instruction.locate(error, types))?;
        self.release(instruction.inputs.iter().copied(), next);
        for (slot, result) in instruction.assign(results)? {
            self.slots[slot.0] = result;
        }
        Ok(next)
    }

    /// Returns whether to make another trip.
    fn repeat(&mut self, carried: &[Slot]) -> Result<bool> {
        self.trips += 1;
        let limit = self.limits.loop_trips;
        ensure!(self.trips <= limit, Limit, "the run exceeds the limit of {limit} loop trips");
        for slot in carried {
            match &mut self.slots[slot.0] {
                Variable::Tensor(Held::Constant(constant)) => {
                    self.slots[slot.0] = Variable::Tensor(Held::Host(constant.tensor()?))
                }
                Variable::Tensor(Held::Sizes(tensor)) => {
                    self.slots[slot.0] = Variable::Tensor(Held::Host(tensor.clone()))
                }
                _ => {}
            }
        }
        Ok(self.rehearsal.is_none() || !self.trips.is_multiple_of(REHEARSED_TRIPS))
    }

    fn on_lists(&mut self, op: ListOp, inputs: &[Variable<Held<E::Resident>>]) -> Result<Variables<E>> {
        let position = match op.position_input().and_then(|input| inputs.get(input)) {
            None | Some(Variable::Absent) => None,
            Some(Variable::Tensor(held)) => Some(self.fetch(held)?.item()?.to_element()),
            Some(Variable::List(_)) => bail!(InvalidModel, "the position is a list"),
        };
        op.apply(inputs, position, |length| Tensor::from_slice(&[], &[length]).map(Held::Host))
    }

    fn stack(&mut self, inputs: &[Variable<Held<E::Resident>>], empty: &TensorType) -> Result<Held<E::Resident>> {
        let [Variable::List(list)] = inputs else { bail!(Internal, "only a list can be stacked") };
        let rows = list.entries();
        let Some(row) = rows.first().map(Held::ty) else {
            return Tensor::from_bytes(empty.clone(), &[]).map(Held::Host);
        };
        let is_alike = rows.iter().all(|other| other.ty() == row);
        ensure!(is_alike, InvalidModel, "an output of the loop is {row} on one trip, but not on another");
        let mut ty = TensorType::new(row.dtype(), [&[rows.len()], row.shape()].concat())?;
        self.limits.check_memory(ty.bytes())?;
        let Some(rehearsal) = &mut self.rehearsal else { return self.executor.join(&rows, ty).map(Held::Resident) };
        ty = TensorType::new(row.dtype(), [&[rehearsal.take_count()], row.shape()].concat())?;
        Ok(Held::Blank(ty))
    }

    fn on_host(
        &mut self,
        instruction: &Instruction,
        position: usize,
        inputs: &[Variable<Held<E::Resident>>],
    ) -> Result<(Variables<E>, usize)> {
        if let (Some(_), Action::Host { pure, types, .. }) = (&self.rehearsal, &instruction.action) {
            if let Some(types) = types {
                return Ok((self.rehearse_host(&**types, inputs)?, position + 1));
            }
            if !pure {
                self.rehearsal.as_mut().map(|rehearsal| rehearsal.take_count());
                bail!(Unsupported, "it cannot be rehearsed");
            }
        }
        if let (&Action::Host { reinterprets: Some(dtype), .. }, [Variable::Tensor(Held::Resident(input))]) =
            (&instruction.action, inputs)
            && let Some(result) = self.executor.reinterpret(input, dtype)
        {
            return Ok((vec![Variable::Tensor(Held::Resident(result))], position + 1));
        }
        let tensors = inputs.iter().map(|input| input.to_item().try_map(|held| self.fetch(held)));
        let (results, next) = instruction.on_host(position, &tensors.collect::<Result<Vec<_>>>()?)?;
        Ok((results.into_iter().map(|item| item.into_map(Held::Host).into()).collect(), next))
    }

    fn rehearse_host(
        &mut self,
        types: &super::HostTypes,
        inputs: &[Variable<Held<E::Resident>>],
    ) -> Result<Variables<E>> {
        let mut builder = Builder::new(self.limits);
        let mut value = |held: &Held<E::Resident>| match held {
            Held::Constant(constant) => builder.constant(constant.clone()),
            Held::Sizes(tensor) | Held::Host(tensor) => builder.tensor(tensor.clone()),
            Held::Resident(resident) => builder.input(resident.ty()),
            Held::Blank(ty) => builder.input(ty),
        };
        let values =
            inputs.iter().map(|input| input.to_item().try_map(&mut value)).collect::<Result<Vec<Item<_>>>>()?;
        let count = self.rehearsal.as_mut().map(|rehearsal| rehearsal.take_count());
        let types = types(&mut builder, Arguments(&values), count)?.into_iter();
        Ok(types.map(|ty| ty.map_or(Variable::Absent, |ty| Variable::Tensor(Held::Blank(ty.present())))).collect())
    }
}

type Variables<E> = Vec<Variable<Held<<E as Executor>::Resident>>>;
