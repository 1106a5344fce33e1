//! Finds or traces the segment that starts at a position, and runs it.

use std::sync::Arc;

use super::assumptions::{Assumptions, Opener, Symbols};
use super::cache::{Planned, Segment};
use super::machine::{Machine, fetch};
use super::trace::{Product, Tracer, Wiring};
use super::{Destination, Executor, Held, MakePlan, Program, StatePorts};
use crate::size::{self, Family, Member};
use crate::{Error, ErrorKind, Result, ensure, error};

/// What the [rehearsals](super::Program::rehearse) of one program share.
#[derive(Default)]
pub struct Rehearsal {
    count: usize,
    has_counted: bool,
    /// Shapes that the model refuses, by the start of the segment, so that each of them need not be traced.
    refused: Vec<(usize, Assumptions, Family, Error)>,
}

impl Rehearsal {
    /// From now on, every count and every number that would come from data is `count`, and a condition holds if it is odd.
    pub fn set_count(&mut self, count: usize) {
        (self.count, self.has_counted) = (count, false);
    }

    /// Whether the count has been needed since it was set.
    pub fn has_counted(&self) -> bool {
        self.has_counted
    }

    pub(super) fn take_count(&mut self) -> usize {
        self.has_counted = true;
        self.count
    }
}

/// A segment whose family has the present shapes.
struct Found<E: Executor> {
    segment: Arc<Segment<E::Compiled>>,
    symbols: Symbols,
    state: State<E::Plan>,
    is_new: bool,
}

enum State<P> {
    Unplanned(Member),
    Planned(Arc<Planned<P>>),
}

impl<P> State<P> {
    fn member(&self) -> &Member {
        match self {
            Self::Unplanned(member) => member,
            Self::Planned(planned) => &planned.member,
        }
    }
}

impl<E: Executor> Machine<'_, E> {
    /// Returns the next position.
    pub(super) fn run_segment(&mut self, start: usize) -> Result<usize> {
        let mut found = self.segment(start, false)?.ok_or_else(|| error!(Internal, "a segment was not traced"))?;
        let segment = found.segment.clone();
        let wiring = &segment.wiring;
        let mut outputs = Vec::new();
        if self.rehearsal.is_some() {
            self.cache.mark_prepared(&segment);
            if let Some(compiled) = &segment.compiled {
                outputs.extend(self.executor.rehearse(compiled, found.state.member())?.into_iter().map(Held::Blank));
            }
        } else if let Some(plan) = self.plan(&mut found)? {
            let inputs = wiring.inputs.iter().map(|&(slot, entry)| self.slots[slot.0].entry(entry));
            let destination = match &wiring.delivers {
                None => Destination::Slots,
                Some(_) if start == 0 && !segment.assumptions.reads_contents() => Destination::Whole,
                Some(numbers) => Destination::Caller(numbers),
            };
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let results = self.execute(&found, &plan, &inputs, destination)?;
            outputs.extend(results.into_iter().map(Held::Resident));
            self.delivered.extend(wiring.delivers.iter().flatten());
        }
        if found.is_new {
            self.cache.trim_segments();
        }

        let member = found.state.member();
        let produce = |product: &Product| match product {
            Product::Constant(constant) => Ok(Held::Constant(constant.clone())),
            Product::Sizes(table) => table.evaluate(|size| member.get(size)).map(Held::Sizes),
            &Product::Forwarded((slot, entry)) => self.slots[slot.0].entry(entry),
            Product::Output(index) => Ok(outputs[*index].clone()),
        };
        let written = wiring.writes.iter().map(|(_, item)| item.try_map(produce)).collect::<Result<Vec<_>>>()?;
        self.release(segment.assumptions.reads.iter().map(|(slot, _)| *slot), wiring.end);
        for ((slot, _), item) in wiring.writes.iter().zip(written) {
            self.slots[slot.0] = item.into();
        }
        Ok(wiring.end)
    }

    fn execute(
        &mut self,
        Found { segment, symbols, .. }: &Found<E>,
        plan: &Arc<E::Plan>,
        inputs: &[Held<E::Resident>],
        destination: Destination,
    ) -> Result<Vec<E::Resident>> {
        let (cache, variant) = (self.cache, self.executor.variant());
        // Whatever fails here fails again, and is reported, if that shape does come.
        let plan_next = |make: &MakePlan<E>| {
            let next = segment.predict(symbols).filter(|next| cache.plan(segment, variant, next).is_none())?;
            let member = segment.family.member(&next)?;
            let plan = make(segment.compiled.as_ref()?, &member).ok()?;
            cache.add_plan(segment, variant, next, Arc::new(Planned { plan, member }));
            Some(())
        };
        self.executor.execute(plan, inputs, destination, &|make| _ = plan_next(make))
    }

    pub(super) fn whole_plan(&mut self) -> Result<Option<Arc<E::Plan>>> {
        // With no data such a segment is never found, and would be traced again for every shape.
        let needs_data = self.cache.segments(0).iter().any(|segment| segment.assumptions.reads_contents());
        let found = if self.starts_with_segment() && !needs_data { self.segment(0, true)? } else { None };
        let Some(mut found) = found.filter(|found| found.segment.wiring.delivers.is_some()) else { return Ok(None) };
        let plan = self.plan(&mut found)?;
        if found.is_new {
            self.cache.trim_segments();
        }
        Ok(plan)
    }

    fn plan(&mut self, found: &mut Found<E>) -> Result<Option<Arc<E::Plan>>> {
        let Some(compiled) = &found.segment.compiled else { return Ok(None) };
        let planned = match std::mem::replace(&mut found.state, State::Unplanned(Member::FIXED)) {
            State::Planned(planned) => planned,
            State::Unplanned(member) => {
                let planned = Arc::new(Planned { plan: self.executor.plan(compiled, &member)?, member });
                self.cache.add_plan(&found.segment, self.executor.variant(), found.symbols.clone(), planned.clone());
                planned
            }
        };
        found.state = State::Planned(planned.clone());
        Ok(Some(planned.plan.clone()))
    }

    /// With `only_whole`, a trace that does not reach the program's end is dropped.
    fn segment(&mut self, start: usize, only_whole: bool) -> Result<Option<Found<E>>> {
        if let Some(found) = self.find(start)? {
            return Ok(Some(found));
        }
        self.check_not_refused(start)?;
        let cache = self.cache;
        cache.with_history(start, |history| match self.find(start)? {
            Some(found) => Ok(Some(found)),
            None => self.trace(start, Opener::new(history), only_whole),
        })
    }

    fn bind(&mut self, assumptions: &Assumptions) -> Result<Option<Symbols>> {
        assumptions.bind(&self.slots, &mut |held| fetch(self.executor, self.rehearsal.as_deref_mut(), held))
    }

    fn find(&mut self, start: usize) -> Result<Option<Found<E>>> {
        for segment in &*self.cache.segments(start) {
            let Some(symbols) = self.bind(&segment.assumptions)? else { continue };
            let planned = self.cache.plan(segment, self.executor.variant(), &symbols).map(State::Planned);
            if let Some(state) = planned.or_else(|| segment.family.member(&symbols).map(State::Unplanned)) {
                self.cache.touch(segment);
                return Ok(Some(Found { segment: segment.clone(), symbols, state, is_new: false }));
            }
        }
        Ok(None)
    }

    fn check_not_refused(&mut self, start: usize) -> Result<()> {
        let Some(rehearsal) = self.rehearsal.as_deref_mut() else { return Ok(()) };
        let refused = std::mem::take(&mut rehearsal.refused);
        let outcome = refused.iter().filter(|(at, ..)| *at == start).try_for_each(|(_, assumptions, family, error)| {
            let is_member = self.bind(assumptions)?.is_some_and(|symbols| family.member(&symbols).is_some());
            if is_member { Err(error.clone()) } else { Ok(()) }
        });
        self.rehearsal.as_deref_mut().into_iter().zip([refused]).for_each(|(rehearsal, all)| rehearsal.refused = all);
        outcome
    }

    fn trace(&mut self, start: usize, opener: Opener, only_whole: bool) -> Result<Option<Found<E>>> {
        self.executor.begin_trace();
        let ((assumptions, traced), family) = size::trace(|| {
            let mut fetch = |held: &Held<E::Resident>| fetch(self.executor, self.rehearsal.as_deref_mut(), held);
            let mut tracer = Tracer::new(self.program, &self.slots, opener, &mut fetch, self.limits);
            let traced = tracer.segment(start, self.lifetimes);
            let assumptions = tracer.into_assumptions();
            let compiled = traced.and_then(|(graph, wiring)| {
                let is_whole = start == 0 && wiring.delivers.is_some();
                let is_needed = is_whole || (!only_whole && !graph.outputs().is_empty());
                Ok((
                    is_needed.then(|| self.executor.compile(graph, state_ports(self.program, &wiring))).transpose()?,
                    wiring,
                ))
            });
            (assumptions, compiled)
        });
        let (compiled, wiring) = match (traced, &mut self.rehearsal) {
            (Err(error), Some(rehearsal)) if error.kind() == ErrorKind::InvalidModel => {
                rehearsal.refused.push((start, assumptions, family, error.clone()));
                return Err(error);
            }
            (traced, _) => traced?,
        };
        if only_whole && wiring.delivers.is_none() {
            return Ok(None);
        }
        let is_stuck = wiring.end == start && wiring.delivers.is_none();
        ensure!(
            !is_stuck,
            Internal,
            "node {:?} needs a value that cannot be had",
            self.program.instructions[start].name
        );
        let symbols =
            self.bind(&assumptions)?.ok_or_else(|| error!(Internal, "a trace does not fit its own inputs"))?;
        let member = family.member(&symbols).ok_or_else(|| error!(Limit, "a size exceeds the address space"))?;
        let segment = self.cache.add_segment(start, assumptions, family, wiring, compiled);
        Ok(Some(Found { segment, symbols, state: State::Unplanned(member), is_new: true }))
    }
}

fn state_ports(program: &Program, wiring: &Wiring) -> StatePorts {
    let fed = &program.inputs[program.inputs.len() - program.states..];
    let inputs = wiring.inputs.iter().map(|(slot, _)| fed.iter().position(|port| port.slot == *slot));
    let state_of = |number: &usize| number.checked_sub(program.outputs.len() - program.states);
    StatePorts { inputs: inputs.collect(), outputs: wiring.delivers.iter().flatten().map(state_of).collect() }
}
