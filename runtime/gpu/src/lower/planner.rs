//! Makes the plans of one model: finds or lowers each step, links them, and places the temporaries.
//!
//! This runs for every new shape.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use megenginelite_graph::Schedule;
use megenginelite_graph::schedule::check::{self, Bounds};
use megenginelite_graph::schedule::{Buffer, Lifetimes, Loop, Step};

use super::memo::{Key, Memo};
use super::{Choose, Lowering, grouping, in_node, quantized};
use crate::compile::Kernels;
use crate::plan::{ALIGNMENT, LibraryConvolution, Local, Lowered, Plan, PlanBuffer, Stage};
use crate::{Result, Target};

/// The convolutions that a library does, by their position among the steps.
pub(crate) type Forwarded = HashMap<usize, Arc<dyn LibraryConvolution>>;

/// Its plans share their kernels, so all of them must be loaded on the same GPU.
pub(crate) struct Planner {
    target: Target,
    kernels: Kernels,
    memo: Memo,
    key: Key,
    /// Of the last plan, by the position of their first step. Plans of one family share the steps that no open axis
    /// reaches, and those need not even be looked up.
    last_groups: Vec<Option<LastGroup>>,
    /// Whether a product takes a slower tiling whose kernel is loaded, rather than have one compiled.
    pub prefers_loaded: bool,
}

struct LastGroup {
    steps: Vec<Arc<Step>>,
    /// [`Planner::prefers_loaded`] and [`Schedule::decodes`], as they were.
    settings: [bool; 2],
    lowered: Arc<Lowered>,
}

/// One plan, by a planner of its own.
pub(crate) fn plan(schedule: &Schedule, target: &Target, choose: Choose<'_>) -> Result<Plan> {
    Planner::new(target).plan(schedule, &Forwarded::new(), choose)
}

impl Planner {
    pub fn new(target: &Target) -> Self {
        let (kernels, memo, key, last_groups) = Default::default();
        Self { target: target.clone(), kernels, memo, key, last_groups, prefers_loaded: false }
    }

    /// `choose` is asked only about steps that are new, so call this when it changes its mind.
    pub fn forget_steps(&mut self) {
        (self.memo, self.last_groups) = Default::default();
    }

    pub fn plan(&mut self, schedule: &Schedule, forwarded: &Forwarded, choose: Choose<'_>) -> Result<Plan> {
        let mut plan = self.link(schedule, forwarded, choose)?;
        place_temporaries(&mut plan, schedule)?;
        if plan.decodes {
            place_arguments(&mut plan);
        }
        (plan.inputs, plan.outputs) = (schedule.inputs.clone(), schedule.outputs.clone());
        plan.steps = schedule.steps.clone();
        Ok(plan)
    }

    /// Enough of a plan to tell its kernels and weights.
    pub fn link(&mut self, schedule: &Schedule, forwarded: &Forwarded, choose: Choose<'_>) -> Result<Plan> {
        check::loops(schedule)?;
        let bounds: Vec<_> =
            schedule.buffers.iter().map(|buffer| check::bounds(schedule, buffer)).collect::<Result<_>>()?;
        let mut plan = Plan::default();
        plan.bindings.reserve(5 * schedule.steps.len());
        plan.buffers.reserve(schedule.buffers.len() + schedule.steps.len());
        plan.stages.reserve(schedule.steps.len());
        plan.buffers.extend(schedule.buffers.iter().map(|buffer| plan_buffer(buffer, &mut plan.table_bytes)));
        let uses = grouping::count_uses(schedule);
        for Section { steps, trips } in sections(schedule) {
            let (first_stage, body) = (plan.stages.len(), &schedule.steps[steps.clone()]);
            if let Some(trips) = trips
                && let Some(lowered) =
                    Lowering::lower_loop(body, trips, schedule, &self.target, &mut self.kernels, choose)?
            {
                plan.lowered_bytes += lowered.host_bytes();
                add_stage(&mut plan, lowered.into(), steps.start, body);
                end_section(&mut plan, first_stage, 1);
                continue;
            }
            let mut position = steps.start;
            while position < steps.end {
                let end = if forwarded.contains_key(&(position + 1)) { position + 1 } else { steps.end };
                let group = grouping::next_group(&schedule.steps[position..end], schedule, &uses);
                let lowered = match self.shared_with_last(position, group, schedule).filter(|_| forwarded.is_empty()) {
                    Some(lowered) => lowered,
                    None => self.find_or_lower(position, group, schedule, forwarded, choose, &mut plan)?,
                };
                let done = lowered.steps;
                add_stage(&mut plan, lowered, position, group);
                position += done;
            }
            end_section(&mut plan, first_stage, trips.unwrap_or(1));
        }
        check_bounds(&plan, schedule, &bounds)?;
        (plan.calls_library, plan.decodes) = (!forwarded.is_empty(), grouping::decodes(schedule));
        list_weights(&mut plan);
        Ok(plan)
    }

    fn shared_with_last(&self, position: usize, group: &[Arc<Step>], schedule: &Schedule) -> Option<Arc<Lowered>> {
        let last = self.last_groups.get(position)?.as_ref()?;
        let is_same = last.steps.iter().map(Arc::as_ptr).eq(group.iter().map(Arc::as_ptr));
        (is_same && last.settings == [self.prefers_loaded, schedule.decodes]).then(|| last.lowered.clone())
    }

    fn find_or_lower(
        &mut self,
        position: usize,
        group: &[Arc<Step>],
        schedule: &Schedule,
        forwarded: &Forwarded,
        choose: Choose<'_>,
        plan: &mut Plan,
    ) -> Result<Arc<Lowered>> {
        if let library @ Some(_) = forwarded.get(&position) {
            return Lowering::lower(group, schedule, library, &self.target, &mut self.kernels, choose).map(Arc::new);
        }
        self.describe(group, schedule);
        let lowered = match self.memo.get(&self.key) {
            Some(lowered) => lowered,
            None => {
                let lowered = Arc::new(self.lower(group, schedule, choose)?);
                plan.lowered_bytes += lowered.host_bytes();
                self.memo.insert(self.key.clone(), lowered.clone());
                lowered
            }
        };
        // A step that only this schedule holds will not come again.
        if group.iter().all(|step| Arc::strong_count(step) > 1) {
            self.last_groups.resize_with(self.last_groups.len().max(position + 1), || None);
            let (prefers_loaded, decodes) = (self.prefers_loaded, schedule.decodes);
            self.last_groups[position] =
                Some(LastGroup { steps: group.into(), settings: [prefers_loaded, decodes], lowered: lowered.clone() });
        }
        Ok(lowered)
    }

    /// Sets the key to all that the lowering of `group` can see.
    fn describe(&mut self, group: &[Arc<Step>], schedule: &Schedule) {
        let key = &mut self.key;
        key.clear();
        key.add(&(self.prefers_loaded, grouping::decodes(schedule)));
        for step in group {
            key.add(&(&step.op, step.inputs.len(), quantized::packed_weights(step, schedule)));
            for operand in step.operands() {
                key.add(&(operand.dtype, schedule.constant(operand).is_some(), operand.layout.offset));
                key.add_numbers(&operand.layout.shape);
                key.add_numbers(&operand.layout.strides);
            }
        }
    }

    fn lower(&mut self, group: &[Arc<Step>], schedule: &Schedule, choose: Choose<'_>) -> Result<Lowered> {
        let Self { target, kernels, .. } = self;
        let mut lower = |choose: Choose<'_>| Lowering::lower(group, schedule, None, target, kernels, choose);
        let is_loaded = |lowered: &Lowered| lowered.kernels().all(|kernel| kernel.is_loaded());
        let best = lower(choose)?;
        let Some(problem) = best.problem.as_ref().filter(|_| self.prefers_loaded && !is_loaded(&best)) else {
            return Ok(best);
        };
        let mut others = problem.tilings(target).into_iter().filter_map(|tiling| lower(&mut |_| tiling).ok());
        Ok(others.find(is_loaded).unwrap_or(best))
    }
}

fn plan_buffer(buffer: &Buffer, table_bytes: &mut usize) -> PlanBuffer {
    match buffer {
        Buffer::Input(index) => PlanBuffer::Input(*index),
        Buffer::Output(index) => PlanBuffer::Output(*index),
        Buffer::Constant(constant) | Buffer::Viewed(constant) => PlanBuffer::Constant(constant.clone()),
        Buffer::Table(values) => {
            let offset = *table_bytes;
            *table_bytes += values.bytes().len().next_multiple_of(ALIGNMENT);
            PlanBuffer::Table { values: values.clone(), offset }
        }
        &Buffer::Temporary { bytes } => PlanBuffer::Temporary { bytes, offset: 0 },
        Buffer::Moving(moving) => PlanBuffer::Moving(moving.clone()),
    }
}

/// A loop of the schedule, or the steps between two loops.
struct Section {
    steps: Range<usize>,
    /// Of a loop.
    trips: Option<usize>,
}

fn sections(schedule: &Schedule) -> Vec<Section> {
    let straight = |steps: Range<usize>| (!steps.is_empty()).then_some(Section { steps, trips: None });
    let (mut sections, mut end) = (Vec::new(), 0);
    for Loop { steps, trips } in &schedule.loops {
        sections.extend(straight(end..steps.start));
        sections.push(Section { steps: steps.clone(), trips: Some(*trips) });
        end = steps.end;
    }
    sections.extend(straight(end..schedule.steps.len()));
    sections
}

/// A remembered step has been checked, but not against this schedule's buffers.
fn check_bounds(plan: &Plan, schedule: &Schedule, bounds: &[Bounds]) -> Result<()> {
    for stage in &plan.stages {
        for (local, &buffer) in stage.lowered.locals.iter().zip(plan.buffers_of(stage)) {
            let Local::Operand { bytes, is_written, .. } = local else { break };
            bounds[buffer].check(bytes.clone(), *is_written).map_err(in_node(&schedule.steps[stage.first_step]))?;
        }
    }
    Ok(())
}

/// Makes a section of the stages from `first_stage` on.
fn end_section(plan: &mut Plan, first_stage: usize, trips: usize) {
    let launches: usize = plan.stages[first_stage..].iter().map(|stage| stage.lowered.launches.len()).sum();
    plan.launch_count = plan.launch_count.saturating_add(launches.saturating_mul(trips));
    plan.sections.push(Loop { steps: first_stage..plan.stages.len(), trips });
}

fn add_stage(plan: &mut Plan, lowered: Arc<Lowered>, first_step: usize, group: &[Arc<Step>]) {
    let first_binding = plan.bindings.len();
    for step in group {
        plan.bindings.extend(step.operands().map(|operand| operand.buffer));
    }
    for local in &lowered.locals {
        let buffer = match local {
            Local::Operand { .. } => continue,
            Local::Packed(packing) => {
                PlanBuffer::Packed { source: plan.bindings[first_binding + packing.source], packing: packing.clone() }
            }
            Local::Blocks { source } => PlanBuffer::Blocks { source: plan.bindings[first_binding + source] },
            &Local::Temporary { bytes } => PlanBuffer::Temporary { bytes, offset: 0 },
            &Local::Counters { count } => {
                plan.counters = plan.counters.max(count);
                PlanBuffer::Counters
            }
            Local::Fault => {
                plan.faults.push(plan.stages.len());
                PlanBuffer::Fault(plan.faults.len() - 1)
            }
        };
        plan.bindings.push(plan.buffers.len());
        plan.buffers.push(buffer);
    }
    plan.stages.push(Stage { lowered, first_step, first_binding, first_word: 0 });
}

/// Calls `touch` with each buffer that holds what a launch points at. Launches are numbered, a whole loop as one.
fn for_each_use(plan: &Plan, mut touch: impl FnMut(usize, usize)) {
    let mut number = 0;
    for section in &plan.sections {
        for stage in &plan.stages[section.steps.clone()] {
            let bound = plan.buffers_of(stage);
            for launch in &stage.lowered.launches {
                for &(_, local) in &launch.pointers {
                    match &plan.buffers[bound[local]] {
                        PlanBuffer::Moving(moving) => touch(number, moving.within),
                        _ => touch(number, bound[local]),
                    }
                }
                number += usize::from(section.trips == 1);
            }
        }
        number += usize::from(section.trips > 1);
    }
}

fn list_weights(plan: &mut Plan) {
    let mut is_read = vec![false; plan.buffers.len()];
    for_each_use(plan, |_, buffer| is_read[buffer] = true);
    let is_weight = |&buffer: &usize| {
        is_read[buffer]
            && matches!(
                plan.buffers[buffer],
                PlanBuffer::Constant(_) | PlanBuffer::Packed { .. } | PlanBuffer::Blocks { .. }
            )
    };
    plan.weights = (0..plan.buffers.len()).filter(is_weight).collect();
}

fn place_temporaries(plan: &mut Plan, schedule: &Schedule) -> Result<()> {
    let sized = plan.buffers.iter().map(|buffer| match *buffer {
        PlanBuffer::Temporary { bytes, .. } => Buffer::Temporary { bytes },
        _ => Buffer::Input(0),
    });
    let (inputs, outputs, steps, loops) = Default::default();
    let sizes =
        Schedule { inputs, outputs, steps, loops, buffers: sized.collect(), decodes: false, limits: schedule.limits };
    let mut lifetimes = Lifetimes::new(&sizes);
    for_each_use(plan, |launch, buffer| lifetimes.touch(launch, buffer));
    let memory = lifetimes.pack()?;
    for (buffer, placed) in plan.buffers.iter_mut().zip(memory.offsets) {
        if let PlanBuffer::Temporary { offset, .. } = buffer {
            *offset = placed;
        }
    }
    plan.arena_bytes = memory.arena_bytes;
    Ok(())
}

/// The arguments go before the tables, at an address that stays the same while the temporaries grow a little.
fn place_arguments(plan: &mut Plan) {
    const STEP: usize = 1 << 20;
    let mut words = 0;
    for stage in &mut plan.stages {
        stage.first_word = words;
        words += stage.lowered.launches.iter().map(|launch| launch.words.len()).sum::<usize>();
    }
    let bytes = (8 * words).next_multiple_of(ALIGNMENT);
    for buffer in &mut plan.buffers {
        if let PlanBuffer::Table { offset, .. } = buffer {
            *offset += bytes;
        }
    }
    plan.table_bytes += bytes;
    plan.arena_bytes = plan.arena_bytes.next_multiple_of(STEP.max(plan.arena_bytes.next_power_of_two() / 8));
}
