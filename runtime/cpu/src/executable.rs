//! A compiled schedule, and how it runs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use megenginelite_graph::schedule::Buffer;
use megenginelite_graph::{Result, Schedule, TensorType, Watch, ensure};

use crate::chain::StepGroup;
use crate::frame::{Frame, Scratch};
use crate::memory::{ALIGNMENT, Pointer};
use crate::planner::PlannedStep;
use crate::tasks::Kernel;
use crate::threads::ThreadPool;
use crate::weights::Stored;

/// Where a slot of a step is. Offsets are in bytes.
#[derive(Clone, Copy)]
pub(crate) enum SlotSource {
    Operand {
        buffer: usize,
        offset: usize,
        end: usize,
        read: bool,
    },
    /// Within the stage's temporary memory.
    Temporary(usize),
    /// Memory that the step's plan keeps alive.
    Stored(Pointer),
}

impl SlotSource {
    #[inline]
    pub fn buffer(&self) -> Option<usize> {
        if let Self::Operand { buffer, .. } = *self { Some(buffer) } else { None }
    }
}

/// Kernels for one set of shapes. All that a run changes is in the caller's workspace, so any number of threads may
/// run one at once.
pub struct Executable {
    /// What it was planned for.
    pub(crate) cpu: u64,
    pub(crate) threads: usize,
    pub(crate) schedule: Schedule,
    pub(crate) steps: Vec<PlannedStep>,
    pub(crate) slots: Vec<SlotSource>,
    pub(crate) stages: Vec<StepGroup>,
    /// By buffer: the constants that are read as they are, and where temporaries are in the arena.
    pub(crate) stored: Vec<Option<Arc<Stored>>>,
    pub(crate) offsets: Vec<usize>,
    /// The buffers that hold only the numbers of chosen matrices.
    pub(crate) choices: Vec<usize>,
    /// Of one stage.
    pub(crate) most_slots: usize,
    pub(crate) arena_bytes: usize,
    /// For each thread.
    pub(crate) scratch_bytes: usize,
    pub(crate) own_bytes: usize,
}

impl Executable {
    /// What it was compiled from.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Roughly the bytes that only this plan holds, or that it added to the shared weights.
    pub fn own_bytes(&self) -> usize {
        self.own_bytes
    }

    /// What each kernel does and by which method, in the order of a run's times.
    pub fn kernel_names(&self) -> impl ExactSizeIterator<Item = String> {
        let name = |position: usize| match (&self.schedule.steps[position].op, self.steps[position].plan.method) {
            (op, "") => op.to_string(),
            (op, method) => format!("{op} ({method})"),
        };
        self.stages.iter().map(move |stage| stage.steps.clone().map(name).collect::<Vec<_>>().join(", "))
    }

    /// Each kernel's name, and the steps of the schedule that it carries out.
    pub fn kernels(&self) -> Vec<(String, Range<usize>)> {
        self.kernel_names().zip(self.stages.iter().map(|stage| stage.steps.clone())).collect()
    }

    /// The table of the outputs and of a stage's slots, the arena, and each thread's scratch memory.
    fn workspace(&self, threads: usize) -> (Scratch<*mut u8>, Scratch<u8>, Scratch<u8>) {
        let table = Scratch::first(self.schedule.outputs.len() + self.most_slots);
        let arena = table.then(self.arena_bytes);
        (table, arena, arena.then(self.scratch_bytes.saturating_mul(threads)))
    }

    /// The workspace that a run needs on a pool of `threads`. It may hold anything, and have any alignment.
    pub fn workspace_bytes(&self, threads: usize) -> usize {
        self.workspace(threads).2.end().saturating_add(ALIGNMENT)
    }

    /// Inputs and outputs have exactly their type's size, and are aligned for its elements. A kernel in a loop
    /// gets one time, the sum over all trips.
    pub fn run(
        &self,
        pool: &ThreadPool,
        workspace: &mut [u8],
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        watch: &mut Watch<'_>,
    ) -> Result<()> {
        check_tensors("input", &self.schedule.inputs, inputs.iter().copied())?;
        check_tensors("output", &self.schedule.outputs, outputs.iter().map(|output| &**output))?;
        let needed = self.workspace_bytes(pool.threads());
        ensure!(workspace.len() >= needed, InvalidArgument, "the workspace has {} of {needed} bytes", workspace.len());

        let base = workspace.as_mut_ptr();
        let base = base.wrapping_add(base.addr().wrapping_neg() % ALIGNMENT);
        let (table, arena, scratch) = self.workspace(pool.threads());
        // SAFETY: the table is an aligned part of the workspace, which is ours, and nothing else refers to it.
        let table = unsafe { std::slice::from_raw_parts_mut(table.within(base), outputs.len() + self.most_slots) };
        let (targets, starts) = table.split_at_mut(outputs.len());
        targets.iter_mut().zip(outputs).for_each(|(target, output)| *target = output.as_mut_ptr());
        let (arena, scratch) = (arena.within(base), scratch.within(base).into());
        let mut run = Run { executable: self, pool, inputs, outputs: targets, starts, arena, scratch };

        let mut rest = &self.stages[..];
        for repeated in &self.schedule.loops {
            let (before, from_body) = rest.split_at(rest.partition_point(|at| at.steps.start < repeated.steps.start));
            let body = from_body.partition_point(|stage| stage.steps.start < repeated.steps.end);
            run.stages(before, 1, watch)?;
            run.stages(&from_body[..body], repeated.trips, watch)?;
            rest = &from_body[body..];
        }
        run.stages(rest, 1, watch)
    }
}

/// A run in progress, whose arguments have been checked.
struct Run<'a> {
    executable: &'a Executable,
    pool: &'a ThreadPool,
    inputs: &'a [&'a [u8]],
    outputs: &'a [*mut u8],
    starts: &'a mut [*mut u8],
    arena: *mut u8,
    scratch: Pointer,
}

impl Run<'_> {
    fn stages(&mut self, stages: &[StepGroup], trips: usize, watch: &mut Watch<'_>) -> Result<()> {
        let first_time = watch.times.as_mut().map_or(0, |times| {
            times.extend(stages.iter().map(|_| Duration::ZERO));
            times.len() - stages.len()
        });
        for trip in 0..trips {
            for (position, stage) in stages.iter().enumerate() {
                watch.check()?;
                let started = watch.times.is_some().then(Instant::now);
                self.stage(stage, trip).map_err(|error| {
                    error.context(format_args!("node {:?}", self.executable.schedule.steps[stage.steps.start].origin))
                })?;
                if let Some((times, started)) = watch.times.as_mut().zip(started) {
                    times[first_time + position] += started.elapsed();
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn start(&self, buffer: usize, trip: usize) -> *mut u8 {
        let Executable { schedule, stored, offsets, .. } = self.executable;
        let (buffer, offset) = match &schedule.buffers[buffer] {
            Buffer::Moving(moving) => (moving.within, moving.offset(trip)),
            _ => (buffer, 0),
        };
        let start = match &schedule.buffers[buffer] {
            Buffer::Temporary { .. } => self.arena.wrapping_add(offsets[buffer]),
            Buffer::Input(index) => self.inputs[*index].as_ptr().cast_mut(),
            Buffer::Output(index) => self.outputs[*index],
            Buffer::Table(tensor) => tensor.bytes().as_ptr().cast_mut(),
            _ => stored[buffer].as_ref().map_or(std::ptr::null_mut(), |stored| stored.start()),
        };
        start.wrapping_add(offset)
    }

    fn stage(&mut self, stage: &StepGroup, trip: usize) -> Result<()> {
        let executable = self.executable;
        for (position, slot) in executable.slots[stage.slots.clone()].iter().enumerate() {
            self.starts[position] = match *slot {
                SlotSource::Operand { buffer, offset, .. } => self.start(buffer, trip).wrapping_add(offset),
                SlotSource::Temporary(offset) => self.arena.wrapping_add(stage.temporary + offset),
                SlotSource::Stored(start) => start.at(0),
            };
        }
        let kernels = &executable.steps[stage.steps.start].plan.kernels;
        for kernel in &kernels[..kernels.len() - usize::from(stage.chain.is_some())] {
            self.kernel(&**kernel, trip)?;
        }
        stage.chain.as_deref().map_or(Ok(()), |chain| self.kernel(chain, trip))
    }

    #[inline]
    fn kernel(&self, kernel: &dyn Kernel, trip: usize) -> Result<()> {
        let (frame, scratch, stride) =
            (Frame::new(self.starts).on_trip(trip), self.scratch, self.executable.scratch_bytes);
        // SAFETY: the slots were checked when they were bound, and their buffers when the run began. Each task, and
        // each `thread` at a time, is given to one caller.
        let run = |task, thread: usize| unsafe { kernel.run(&frame, task, scratch.at(thread * stride)) };
        let (tasks, failure) = (kernel.tasks(), OnceLock::new());
        if tasks == 1 {
            return run(0, 0);
        }
        self.pool.run(tasks, &|task, thread| {
            if let Err(error) = run(task, thread) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.kernel_names()).finish()
    }
}

fn check_tensors<'a>(kind: &str, types: &[TensorType], tensors: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<()> {
    ensure!(tensors.len() == types.len(), InvalidArgument, "expected {} {kind}s, not {}", types.len(), tensors.len());
    for (index, (ty, bytes)) in types.iter().zip(tensors).enumerate() {
        let (wanted, given) = (ty.bytes(), bytes.len());
        ensure!(given == wanted, InvalidArgument, "{kind} {index} is {ty}, which takes {wanted} bytes, not {given}");
        let aligned = bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(ty.dtype().size());
        ensure!(aligned, InvalidArgument, "{kind} {index} is not aligned for {}", ty.dtype());
    }
    Ok(())
}
