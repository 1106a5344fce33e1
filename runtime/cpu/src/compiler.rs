//! Turns a schedule into an executable, planning only the steps for which no kernels are at hand.

use std::sync::Arc;

use megenginelite_graph::schedule::{Buffer, Lifetimes, Operand, Step, check};
use megenginelite_graph::{Result, Schedule};

use crate::chain::{self, StepGroup};
use crate::executable::{Executable, SlotSource};
use crate::memory::ALIGNMENT;
use crate::planner::{Context, PlannedStep, Planner, Source, StepPlan, Zeros};
use crate::steps::compact::experts;
use crate::threads::ThreadPool;
use crate::weights::{Store, Stored};
use crate::{Caches, Cpu, arena, steps};

/// How many of the steps planned last are searched for a twin. A model's layers repeat with a shorter period.
const RECENT: usize = 48;
/// Roughly what a step's kernels take.
const PLAN_BYTES: usize = 768;

struct Compiler<'a> {
    schedule: &'a Schedule,
    like: Option<&'a Executable>,
    planner: Planner<'a>,
    steps: Vec<PlannedStep>,
    slots: Vec<SlotSource>,
    /// By buffer.
    stored: Vec<Option<Arc<Stored>>>,
    notes: Vec<Note>,
    /// The steps that were planned anew and may have twins, each with whether the kernel before it was shared.
    recent: Vec<(usize, bool)>,
    own_bytes: usize,
}

#[derive(Clone, Copy)]
struct Note {
    bounds: check::Bounds,
    /// Whether it is the same constant as in `like`, or a constant in neither.
    as_before: bool,
    /// Whether it holds only the numbers of chosen matrices.
    holds_choices: bool,
    /// Whether a ReLU wrote it last.
    rectified: bool,
}

pub fn compile(
    cpu: &Cpu,
    caches: &mut Caches,
    mut schedule: Schedule,
    pool: &ThreadPool,
    like: Option<&Executable>,
) -> Result<Executable> {
    let (threads, buffers) = (pool.threads(), schedule.buffers.len());
    let like = like.filter(|like| {
        let alike = like.steps.len() == schedule.steps.len() && like.schedule.buffers.len() == buffers;
        alike && (like.cpu, like.threads) == (cpu.serial, threads)
    });
    check::loops(&schedule)?;
    let store = Store::new(cpu.set, &mut caches.weights, schedule.limits);
    let stacks = experts::find(cpu.set, &schedule);
    let mut compiler = Compiler {
        schedule: &schedule,
        like,
        planner: Planner::new(cpu, &schedule, &stacks, store, &mut caches.programs, threads),
        steps: Vec::with_capacity(schedule.steps.len()),
        slots: Vec::with_capacity(like.map_or(0, |like| like.slots.len())),
        stored: Vec::with_capacity(buffers),
        notes: Vec::with_capacity(buffers),
        recent: Vec::new(),
        own_bytes: 0,
    };
    (0..buffers).try_for_each(|buffer| compiler.add_buffer(buffer))?;
    // The plans of steps that choose weights, and multiply by them, serve no other step.
    stacks.keys().for_each(|&buffer| compiler.notes[buffer].holds_choices = true);
    for &buffer in stacks.keys().chain(like.iter().flat_map(|like| &like.choices)) {
        compiler.notes[buffer].as_before = false;
    }
    for (position, step) in schedule.steps.iter().enumerate() {
        compiler.add_step(position).map_err(|error| error.context(format_args!("node {:?}", step.origin)))?;
    }
    let Compiler { planner, steps, slots, stored, own_bytes, .. } = compiler;
    let weights = planner.store.finish();

    let mut stages = chain::stages(&schedule, &steps, threads);
    let scratch = stages.iter().map(|stage| stage.scratch_bytes(&steps)).max().unwrap_or(0);
    schedule.limits.check_memory(scratch).map_err(|error| error.context("working memory"))?;
    let (offsets, arena_bytes) = place_temporaries(&mut schedule, &steps, &slots, &mut stages, threads)?;
    let tables = size_of_val(&steps[..]) + size_of_val(&slots[..]) + size_of_val(&stages[..]) + 16 * buffers;
    let own_bytes = own_bytes + tables + weights.pack(&mut caches.weights, pool)?;
    Ok(Executable {
        cpu: cpu.serial,
        threads,
        most_slots: stages.iter().map(|stage| stage.slots.len()).max().unwrap_or(0),
        schedule,
        steps,
        slots,
        stages,
        stored,
        offsets,
        choices: stacks.into_keys().collect(),
        arena_bytes,
        // Two lines apart, since cores fetch them in pairs.
        scratch_bytes: scratch.next_multiple_of(2 * ALIGNMENT),
        own_bytes,
    })
}

impl Compiler<'_> {
    fn add_buffer(&mut self, index: usize) -> Result<()> {
        let buffer = &self.schedule.buffers[index];
        let (as_before, kept) =
            match (buffer, self.like.map(|like| (&like.schedule.buffers[index], &like.stored[index]))) {
                (Buffer::Constant(now), Some((Buffer::Constant(before), kept)))
                | (Buffer::Viewed(now), Some((Buffer::Viewed(before), kept)))
                    if now == before =>
                {
                    (true, kept.clone())
                }
                (Buffer::Constant(_), _) | (_, Some((Buffer::Constant(_), _))) => (false, None),
                _ => (true, None),
            };
        if let Buffer::Table(table) = buffer {
            self.own_bytes += table.bytes().len();
        }
        self.stored.push(kept);
        self.notes.push(Note {
            bounds: check::bounds(self.schedule, buffer)?,
            as_before,
            holds_choices: false,
            rectified: false,
        });
        Ok(())
    }

    fn add_step(&mut self, position: usize) -> Result<()> {
        let (step, first_slot) = (&self.schedule.steps[position], self.slots.len());
        let earlier = self.like.map(|like| (like, &like.schedule.steps[position], &like.steps[position]));
        let planned = match earlier {
            // Without a look at the step, which is unlikely to be in the cache.
            Some((like, before, planned)) if Arc::ptr_eq(step, before) && self.is_as_before(like, planned) => {
                self.slots.extend_from_slice(&like.slots[planned.slots.clone()]);
                planned.clone()
            }
            _ => {
                let same_buffers = |before: &Step| {
                    let mut pairs = step.operands().zip(before.operands());
                    let keeps = |now: &Operand, before: &Operand| {
                        let unchanged = now.buffer == before.buffer && self.notes[now.buffer].as_before;
                        unchanged || !steps::reads_constants(&step.op)
                    };
                    pairs.all(|(now, before)| keeps(now, before))
                };
                let planned = match earlier {
                    Some((_, before, planned)) if are_twins(step, before) && same_buffers(before) => planned.clone(),
                    _ => self.plan(position)?,
                };
                self.bind(step, &planned.plan)?;
                planned
            }
        };
        let planned = PlannedStep { slots: first_slot..self.slots.len(), ..planned };
        self.use_buffers(&planned)?;
        self.steps.push(planned);
        Ok(())
    }

    fn is_as_before(&self, like: &Executable, planned: &PlannedStep) -> bool {
        like.slots[planned.slots.clone()]
            .iter()
            .filter_map(SlotSource::buffer)
            .all(|buffer| self.notes[buffer].as_before)
    }

    fn plan(&mut self, position: usize) -> Result<PlannedStep> {
        let (schedule, spread) = (self.schedule, self.steps.last().is_some_and(|last| last.spread));
        let step = &*schedule.steps[position];
        step.operands().try_for_each(|operand| check::bytes(schedule, operand).map(drop))?;
        let is_data = |input: &Operand| schedule.constant(input).is_none() && !self.notes[input.buffer].holds_choices;
        let shareable = !steps::reads_constants(&step.op) || step.inputs.iter().all(is_data);
        let mut recent = self.recent.iter().rev().take(if shareable { RECENT } else { 0 });
        if let Some(&(twin, _)) = recent.find(|&&(at, then)| then == spread && are_twins(step, &schedule.steps[at])) {
            return Ok(self.steps[twin].clone());
        }
        check::step(step)?;
        let rectified = step.inputs.first().is_some_and(|input| self.notes[input.buffer].rectified);
        let plan = self.planner.plan(step, Context { spread, rectified }, steps::plan)?;
        if shareable {
            self.recent.push((position, spread));
        }
        self.own_bytes += PLAN_BYTES;
        Ok(PlannedStep::new(step, plan))
    }

    /// Says where each slot of `plan` is for `step`.
    fn bind(&mut self, step: &Step, plan: &StepPlan) -> Result<()> {
        let mut sources = plan.sources.iter();
        for (operand, source) in step.operands().zip(&mut sources) {
            let (bytes, read) = (check::bytes(self.schedule, operand)?, matches!(source, Source::Operand));
            self.slots.push(SlotSource::Operand { buffer: operand.buffer, offset: bytes.start, end: bytes.end, read });
        }
        self.slots.extend(sources.map(|source| match source {
            Source::Stored(stored) => SlotSource::Stored(stored.start().into()),
            Source::Temporary(offset) => SlotSource::Temporary(*offset),
            Source::Operand | Source::Unread => SlotSource::Temporary(0),
        }));
        Ok(())
    }

    /// Checks a step against this schedule's buffers, and fetches the constants that it reads as they are.
    fn use_buffers(&mut self, planned: &PlannedStep) -> Result<()> {
        let mut input_is_rectified = false;
        for (position, slot) in self.slots[planned.slots.clone()].iter().enumerate() {
            let &SlotSource::Operand { buffer, offset, end, read } = slot else { break };
            let note = &mut self.notes[buffer];
            note.bounds.check(offset..end, position == planned.output)?;
            input_is_rectified |= position == 0 && note.rectified;
            if position == planned.output {
                note.rectified = match planned.zeros {
                    Zeros::Few => false,
                    Zeros::Many => true,
                    Zeros::AsInput => input_is_rectified,
                };
            } else if read {
                let buffer = match &self.schedule.buffers[buffer] {
                    Buffer::Moving(moving) => moving.within,
                    _ => buffer,
                };
                if let Buffer::Constant(constant) | Buffer::Viewed(constant) = &self.schedule.buffers[buffer]
                    && self.stored[buffer].is_none()
                {
                    self.stored[buffer] = Some(self.planner.store.plain(constant)?);
                }
            }
        }
        Ok(())
    }
}

/// Whether two steps differ only in where their operands are.
fn are_twins(a: &Step, b: &Step) -> bool {
    let same = |a: &Operand, b: &Operand| {
        a.dtype == b.dtype && a.layout.shape == b.layout.shape && a.layout.strides == b.layout.strides
    };
    a.inputs.len() == b.inputs.len()
        && same(&a.output, &b.output)
        && a.inputs.iter().zip(&b.inputs).all(|(a, b)| same(a, b))
        && a.op == b.op
}

/// Returns each buffer's offset and the size of the arena, and gives stages their temporary memory.
fn place_temporaries(
    schedule: &mut Schedule,
    steps: &[PlannedStep],
    slots: &[SlotSource],
    stages: &mut [StepGroup],
    threads: usize,
) -> Result<(Vec<usize>, usize)> {
    let buffers = schedule.buffers.len();
    // Only the first step of a chain has any.
    let own = |stage: &StepGroup| steps[stage.steps.start].temporary_bytes;
    schedule.buffers.extend(stages.iter().map(own).filter(|&bytes| bytes > 0).map(|bytes| Buffer::Temporary { bytes }));
    let (mut lifetimes, mut next_own) = (Lifetimes::new(schedule), buffers..);
    for stage in &*stages {
        let position = stage.steps.start;
        let kernel = schedule.loop_of(position).map_or(position, |repeated| repeated.steps.start);
        let in_bands = |buffer| stage.chain.as_ref().is_some_and(|chain| chain.keeps(buffer));
        for buffer in
            slots[stage.slots.clone()].iter().filter_map(SlotSource::buffer).filter(|&buffer| !in_bands(buffer))
        {
            lifetimes.touch(kernel, buffer);
        }
        if own(stage) > 0 {
            next_own.by_ref().take(1).for_each(|buffer| lifetimes.touch(kernel, buffer));
        }
    }
    let memory = arena::plan(&lifetimes, threads)?;
    schedule.buffers.truncate(buffers);
    for (stage, &offset) in stages.iter_mut().filter(|stage| own(stage) > 0).zip(&memory.offsets[buffers..]) {
        stage.temporary = offset;
    }
    Ok((memory.offsets, memory.arena_bytes))
}
