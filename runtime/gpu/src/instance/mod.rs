//! What one caller needs to run executables: a stream, working memory, and graphs to replay.

mod arena;
mod binding;
mod faults;
mod launcher;
mod recordings;
mod timing;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use megenginelite_graph::{Watch, ensure, error};

pub use self::arena::Allocator;
use self::arena::Arena;
use self::binding::Binding;
pub use self::binding::{Input, Output};
use self::faults::Faults;
use self::launcher::{Addresses, Launcher};
use self::recordings::Recordings;
pub(crate) use self::timing::Bench;
use crate::driver::Driver;
use crate::stream::Stopwatch;
use crate::{Executable, Gpu, PinnedBuffer, Result, Stream};

/// Runs any [`Executable`] of its GPU, one at a time and all in the same memory. A new one is launched kernel by
/// kernel; one that comes back with its tensors where it had them is recorded as a graph, and replayed.
pub struct Instance {
    recordings: Recordings,
    stream: Stream,
    arena: Arena,
    /// Mirrors the part of the arena that holds the tables and the small tensors, which travel together.
    staging: Option<PinnedBuffer>,
    faults: Faults,
    /// The executable whose tables the arena holds.
    tables_of: Weak<Executable>,
}

impl Instance {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Self::with_allocator(gpu, None)
    }

    /// With an arena that comes from `allocator`, if there is one.
    pub fn with_allocator(gpu: &Arc<Gpu>, allocator: Option<Allocator>) -> Result<Self> {
        Ok(Self {
            recordings: Recordings::default(),
            stream: Stream::new(gpu)?,
            arena: Arena::new(gpu, allocator),
            staging: None,
            faults: Faults::default(),
            tables_of: Weak::new(),
        })
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        self.stream.gpu()
    }

    /// Frees the working memory and the graphs. The next run makes what it needs.
    pub fn release(&mut self) {
        self.recordings = Recordings::default();
        self.tables_of = Weak::new();
        self.staging = None;
        self.arena.release();
        self.gpu().pinned.release_spare(self.gpu());
    }

    /// Runs once, and returns when the outputs are complete. Kernels that are queued cannot be cancelled.
    pub fn run(
        &mut self,
        executable: &Arc<Executable>,
        inputs: &[Input<'_>],
        outputs: &mut [Output<'_>],
        watch: &mut Watch<'_>,
    ) -> Result<()> {
        self.run_beside(executable, inputs, outputs, watch, &mut || {})
    }

    /// [`Self::run`], which calls `meanwhile` once the kernels are queued.
    pub fn run_beside(
        &mut self,
        executable: &Arc<Executable>,
        inputs: &[Input<'_>],
        outputs: &mut [Output<'_>],
        watch: &mut Watch<'_>,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<()> {
        let (gpu, plan) = (&executable.gpu, &executable.plan);
        ensure!(Arc::ptr_eq(gpu, self.gpu()), InvalidArgument, "the instance is not on {}", gpu.info().id());
        watch.check()?;
        let binding = Binding::new(executable, inputs, outputs)?;
        let addresses = self.make_room(executable, &binding)?;

        let Self { recordings, stream, arena, staging, .. } = self;
        let recording = if watch.times.is_none() { recordings.find_or_record(executable, &addresses) } else { None };
        let reads_arena_tables = recording.is_none_or(|recording| !recording.has_tables());
        let had_tables = std::mem::take(&mut self.tables_of).as_ptr() == Arc::as_ptr(executable);
        let staging = staging.as_deref_mut().unwrap_or_default();
        if plan.decodes {
            addresses.write_arguments(executable, bytemuck::cast_slice_mut(&mut staging[..plan.table_bytes]));
        }
        let sends_tables = plan.decodes || (reads_arena_tables && !had_tables);
        let uploads = binding.uploads(plan, addresses.temporaries, staging, sends_tables);
        let downloads = binding.downloads(addresses.temporaries, staging);

        let driver = gpu.enter()?;
        // SAFETY: the binding checked the callers' ends and laid out ours, and the stream is waited for below.
        let copy = |&(ends, bytes): &_| unsafe { driver.copy(ends, bytes, stream.handle) };
        let mut queue = || {
            arena.clear_counters(plan, &*driver, stream)?;
            uploads.iter().try_for_each(copy)?;
            match recording {
                // SAFETY: it was recorded for these launches, with these arguments or with their address.
                Some(recording) => unsafe { driver.launch_graph(recording.graph.handle, stream.handle) }?,
                // SAFETY: the addresses are those of the binding, in an arena with room for it.
                None => unsafe { launch(executable, &addresses, &*driver, stream, watch) }?,
            }
            // A download to pageable memory would wait for the kernels.
            catch_unwind(AssertUnwindSafe(&mut *meanwhile)).map_err(|_| error!(Internal, "planning ahead panicked"))?;
            downloads.iter().try_for_each(copy)
        };
        let queued = queue();
        // Even after a failure: what was queued uses the caller's memory.
        // SAFETY: the stream is alive.
        queued.and(unsafe { driver.drain(stream.handle) }).inspect_err(|_| arena.distrust_counters())?;

        if reads_arena_tables && plan.table_bytes > 0 {
            self.tables_of = Arc::downgrade(executable);
        }
        binding.unpack(staging, outputs);
        self.faults.check(plan)
    }

    fn make_room(&mut self, executable: &Executable, binding: &Binding<'_>) -> Result<Addresses> {
        let (gpu, plan) = (&executable.gpu, &executable.plan);
        if !self.arena.has_room(plan, binding.arena_bytes) {
            // They point into the arena.
            self.recordings.drop_graphs();
            self.tables_of = Weak::new();
            self.arena.grow(plan, binding.arena_bytes)?;
        }
        if self.staging.as_ref().map_or(0, |staging| staging.len()) < binding.staging_bytes() {
            self.staging = None;
            self.staging = Some(PinnedBuffer::new(gpu, binding.staging_bytes().next_power_of_two())?);
        }
        let temporaries = self.arena.temporaries();
        Ok(Addresses {
            counters: self.arena.counters(),
            temporaries,
            tables: temporaries + plan.arena_bytes as u64,
            faults: self.faults.reset(gpu, plan)?,
            tensors: binding.addresses(temporaries),
        })
    }
}

/// Queues the kernels one by one.
///
/// # Safety
/// As for [`Launcher::new`].
unsafe fn launch(
    executable: &Executable,
    addresses: &Addresses,
    driver: &dyn Driver,
    stream: &Stream,
    watch: &mut Watch<'_>,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let mut launcher = unsafe { Launcher::new(executable, addresses, driver, stream.handle) };
    let stopwatch = watch.times.is_some().then(|| Stopwatch::new(&executable.gpu)).transpose()?;
    let mut times = vec![Duration::ZERO; if stopwatch.is_some() { executable.plan.stages.len() } else { 0 }];
    for (stage, trip) in executable.plan.order() {
        watch.check()?;
        match &stopwatch {
            Some(stopwatch) => times[stage] += stopwatch.time(stream, || launcher.queue(stage, trip))?,
            None => launcher.queue(stage, trip)?,
        }
    }
    watch.times.iter_mut().for_each(|all| all.extend(&times));
    Ok(())
}
