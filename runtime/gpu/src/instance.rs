//! What one caller needs to run an executable: working memory, a stream, and a graph to replay.

use std::sync::Arc;
use std::time::Duration;

use megenginelite_graph::{TensorType, Watch, bail, ensure};

use crate::driver::{Driver, Handle, Transfer};
use crate::plan::{Callee, Slot, Stage};
use crate::stream::{Graph, Stopwatch};
use crate::{DeviceBuffer, Executable, PinnedBuffer, Result, Stream};

/// Where a contiguous input is.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// Exactly its bytes.
    Host(&'a [u8]),
    /// A buffer, and the input's offset in it.
    Device(&'a DeviceBuffer, usize),
}

/// Where a contiguous output goes.
pub enum Output<'a> {
    /// Exactly its bytes.
    Host(&'a mut [u8]),
    /// A buffer, and the output's offset in it.
    Device(&'a DeviceBuffer, usize),
}

/// Kernels use 16-byte accesses. A caller's buffer that is not so aligned is copied.
const ALIGNMENT: u64 = 16;
/// The `Fault` of `addressing.h`.
const FAULT_BYTES: usize = 16;

/// Runs an [`Executable`]. The first run launches kernels one by one; once a run finds its inputs and outputs where
/// the one before had them, it is recorded as a graph and replayed from then on.
pub struct Instance {
    /// A few recordings, the latest last, each with the addresses that it is for: callers often alternate buffers.
    graphs: Vec<(Vec<u64>, Graph)>,
    /// The inputs' and then the outputs' addresses in recent runs that had no graph, the latest last.
    seen: Vec<Vec<u64>>,
    executable: Arc<Executable>,
    stream: Arc<Stream>,
    /// The temporaries, and after them the arrival counters.
    arena: DeviceBuffer,
    counters_are_zero: bool,
    fault: Option<PinnedBuffer>,
    /// Device copies of the inputs and then the outputs, made when first needed.
    staging: Vec<Option<DeviceBuffer>>,
}

/// Where the kernels find each input and output in one run, and the copies around them.
#[derive(Default)]
struct Binding {
    addresses: Vec<u64>,
    before: Vec<(Transfer, usize)>,
    after: Vec<(Transfer, usize)>,
}

impl Instance {
    /// With a stream of its own.
    pub fn new(executable: &Arc<Executable>) -> Result<Self> {
        Self::on_stream(executable, &Arc::new(Stream::new(&executable.gpu)?))
    }

    pub fn on_stream(executable: &Arc<Executable>, stream: &Arc<Stream>) -> Result<Self> {
        Self::in_arena(executable, stream, |bytes| DeviceBuffer::new(&executable.gpu, bytes))
    }

    /// With its temporaries in the buffer that `arena` makes, which must have the size that it is given.
    pub fn in_arena(
        executable: &Arc<Executable>,
        stream: &Arc<Stream>,
        arena: impl FnOnce(usize) -> Result<DeviceBuffer>,
    ) -> Result<Self> {
        let (gpu, plan) = (&executable.gpu, &executable.plan);
        ensure!(Arc::ptr_eq(gpu, stream.gpu()), InvalidArgument, "the stream is not on {}", gpu.info().id());
        let can_fault = plan.slots.iter().any(|slot| matches!(slot, Slot::Fault));
        Ok(Self {
            graphs: Vec::new(),
            seen: Vec::new(),
            executable: executable.clone(),
            stream: stream.clone(),
            arena: arena(plan.arena_bytes + 4 * plan.arrivals)?,
            counters_are_zero: false,
            fault: can_fault.then(|| PinnedBuffer::new(gpu, FAULT_BYTES)).transpose()?,
            staging: plan.inputs.iter().chain(&plan.outputs).map(|_| None).collect(),
        })
    }

    pub fn executable(&self) -> &Arc<Executable> {
        &self.executable
    }

    /// Runs once, and returns when the outputs are complete. Kernels that are queued cannot be cancelled.
    pub fn run(&mut self, inputs: &[Input<'_>], outputs: &mut [Output<'_>], watch: &mut Watch<'_>) -> Result<()> {
        watch.check()?;
        let binding = self.bind(inputs, outputs)?;
        if !self.counters_are_zero {
            self.arena.fill(self.executable.plan.arena_bytes, 4 * self.executable.plan.arrivals, 0)?;
        }
        self.fault.iter_mut().for_each(|fault| fault.fill(0));
        let replays = watch.times.is_none() && self.prepare_graph(&binding.addresses)?;

        let driver = self.executable.gpu.enter()?;
        let queued = self.queue_run(&*driver, &binding, replays, watch);
        // Even after a failure: what was queued uses the caller's memory.
        // SAFETY: the stream is alive.
        let finished = queued.and(unsafe { driver.drain(self.stream.handle) });
        self.counters_are_zero = finished.is_ok();
        finished.and_then(|()| self.check_fault())
    }

    fn queue_run(&self, driver: &dyn Driver, binding: &Binding, replays: bool, watch: &mut Watch<'_>) -> Result<()> {
        let stream = self.stream.handle;
        // SAFETY: `bind` checked both ends of each copy, and `run` waits for the stream before they are released.
        let copy = |&(ends, bytes): &(Transfer, usize)| unsafe { driver.copy(ends, bytes, stream) };
        binding.before.iter().try_for_each(copy)?;
        if let Some((_, graph)) = self.graphs.last().filter(|_| replays) {
            // SAFETY: it was recorded for these addresses.
            unsafe { driver.launch_graph(graph.handle, stream) }?;
        } else {
            let stopwatch = watch.times.is_some().then(|| Stopwatch::new(&self.executable.gpu)).transpose()?;
            for stage in &self.executable.plan.stages {
                watch.check()?;
                let queue = || self.queue_stage(stage, &binding.addresses, driver, stream);
                match (&stopwatch, &mut watch.times) {
                    (Some(stopwatch), Some(times)) => times.push(stopwatch.time(&self.stream, queue)?),
                    _ => queue()?,
                }
            }
        }
        binding.after.iter().try_for_each(copy)
    }

    /// `addresses` come from `bind`, and the work must be waited for while they last.
    fn queue_stage(&self, stage: &Stage, addresses: &[u64], driver: &dyn Driver, stream: Handle) -> Result<()> {
        let Executable { plan, functions, resident, .. } = &*self.executable;
        let address = |slot: usize| match plan.slots[slot] {
            Slot::Input(index) => addresses[index],
            Slot::Output(index) => addresses[plan.inputs.len() + index],
            Slot::Constant(_) | Slot::Packed { .. } => resident[&slot].as_ptr() as u64,
            Slot::Temporary { offset, .. } => self.arena.as_ptr() as u64 + offset as u64,
            Slot::Arrivals => self.arena.as_ptr() as u64 + plan.arena_bytes as u64,
            Slot::Fault => self.fault.as_ref().map_or(0, |fault| fault.as_raw() as u64),
        };
        // SAFETY: each slot gets memory of its size: ours, the executable's, or what `bind` checked.
        stage.launches.iter().try_for_each(|launch| unsafe { plan.queue(launch, functions, address, driver, stream) })
    }

    /// Returns whether the last of `graphs` is now the one for `addresses`.
    fn prepare_graph(&mut self, addresses: &[u64]) -> Result<bool> {
        const KEPT: usize = 4;
        if let Some(position) = self.graphs.iter().position(|(known, _)| known == addresses) {
            self.graphs[position..].rotate_left(1);
            return Ok(true);
        }
        if !self.seen.iter().any(|seen| seen == addresses) {
            self.seen.drain(..(self.seen.len() + 1).saturating_sub(KEPT));
            self.seen.push(addresses.to_vec());
            return Ok(false);
        }
        let stages = &self.executable.plan.stages;
        if self.executable.plan.launches().nth(1).is_none() {
            return Ok(false);
        }
        let Some(graph) = self.record(stages.iter(), addresses)? else { return Ok(false) };
        self.graphs.drain(..(self.graphs.len() + 1).saturating_sub(KEPT));
        self.graphs.push((addresses.to_vec(), graph));
        Ok(true)
    }

    fn record<'a>(&self, mut stages: impl Iterator<Item = &'a Stage>, addresses: &[u64]) -> Result<Option<Graph>> {
        // A library may allocate or wait, which cannot be recorded.
        if self.executable.plan.launches().any(|launch| matches!(launch.callee, Callee::Library(_))) {
            return Ok(None);
        }
        Ok(Graph::capture(&self.executable.gpu, |driver, stream| {
            stages.try_for_each(|stage| self.queue_stage(stage, addresses, driver, stream))
        }))
    }

    fn bind(&mut self, inputs: &[Input<'_>], outputs: &mut [Output<'_>]) -> Result<Binding> {
        let executable = self.executable.clone();
        let (gpu, plan) = (&executable.gpu, &executable.plan);
        let (given, wanted) = ((inputs.len(), outputs.len()), (plan.inputs.len(), plan.outputs.len()));
        ensure!(given == wanted, InvalidArgument, "expected {wanted:?} inputs and outputs, not {given:?}");
        let on_host = |bytes: &[u8], ty: &TensorType| {
            ensure!(bytes.len() == ty.bytes(), InvalidArgument, "{ty} has {} bytes, not {}", ty.bytes(), bytes.len());
            Ok(())
        };
        let on_device = |buffer: &DeviceBuffer, offset: usize, ty: &TensorType| {
            let (found, id) = (buffer.gpu(), || gpu.info().id());
            ensure!(Arc::ptr_eq(found, gpu), InvalidArgument, "a tensor is on {}, not {}", found.info().id(), id());
            buffer.range(offset, ty.bytes())
        };

        let mut binding = Binding::default();
        for (input, ty) in inputs.iter().zip(&plan.inputs) {
            let mut stage = || self.staged(binding.addresses.len(), ty);
            let (address, ends) = match *input {
                Input::Host(bytes) => {
                    let to = on_host(bytes, ty).and_then(|()| stage())?;
                    (to, Some(Transfer::Upload { to, from: bytes.as_ptr() }))
                }
                Input::Device(buffer, offset) => match on_device(buffer, offset, ty)? {
                    from if from % ALIGNMENT == 0 => (from, None),
                    from => stage().map(|to| (to, Some(Transfer::Within { to, from })))?,
                },
            };
            binding.addresses.push(address);
            binding.before.extend(ends.filter(|_| ty.bytes() > 0).map(|ends| (ends, ty.bytes())));
        }
        for (output, ty) in outputs.iter_mut().zip(&plan.outputs) {
            let mut stage = || self.staged(binding.addresses.len(), ty);
            let overlaps = |start: u64| {
                let mut earlier = binding.addresses.iter().zip(plan.inputs.iter().chain(&plan.outputs));
                earlier.any(|(&other, its)| start < other + its.bytes() as u64 && other < start + ty.bytes() as u64)
            };
            let (address, ends) = match output {
                Output::Host(bytes) => {
                    let from = on_host(bytes, ty).and_then(|()| stage())?;
                    (from, Some(Transfer::Download { to: bytes.as_mut_ptr(), from }))
                }
                Output::Device(buffer, offset) => match on_device(buffer, *offset, ty)? {
                    to if to % ALIGNMENT == 0 && !overlaps(to) => (to, None),
                    to => stage().map(|from| (from, Some(Transfer::Within { to, from })))?,
                },
            };
            binding.addresses.push(address);
            binding.after.extend(ends.filter(|_| ty.bytes() > 0).map(|ends| (ends, ty.bytes())));
        }
        Ok(binding)
    }

    fn staged(&mut self, position: usize, ty: &TensorType) -> Result<u64> {
        let buffer = match &mut self.staging[position] {
            Some(buffer) => buffer,
            empty => empty.insert(DeviceBuffer::new(&self.executable.gpu, ty.bytes())?),
        };
        Ok(buffer.as_ptr() as u64)
    }

    fn check_fault(&self) -> Result<()> {
        let Some(fault) = &self.fault else { return Ok(()) };
        let index: i64 = bytemuck::pod_read_unaligned(&fault[..8]);
        let stage: u32 = bytemuck::pod_read_unaligned(&fault[8..12]);
        match stage.checked_sub(1).and_then(|stage| self.executable.plan.stages.get(stage as usize)) {
            Some(stage) => bail!(InvalidArgument, "node {:?}: index {index} is out of range", stage.info.origin),
            None => Ok(()),
        }
    }

    /// Leaves inputs in this instance's own buffers, for [`Self::time`]. Each is its pattern over and over, or zeros.
    pub(crate) fn stage_inputs(&mut self, patterns: &[&[u8]]) -> Result<Vec<u64>> {
        let executable = self.executable.clone();
        let plan = &executable.plan;
        let types = plan.inputs.iter().chain(&plan.outputs).enumerate();
        let addresses = types.map(|(position, ty)| self.staged(position, ty)).collect::<Result<_>>()?;
        for (position, buffer) in self.staging[..plan.inputs.len()].iter().flatten().enumerate() {
            let Some(pattern) = patterns.get(position) else {
                buffer.fill(0, buffer.len(), 0)?;
                continue;
            };
            for start in (0..buffer.len()).step_by(pattern.len()) {
                buffer.write(start, &pattern[..pattern.len().min(buffer.len() - start)])?;
            }
        }
        self.arena.fill(0, self.arena.len(), 0)?;
        Ok(addresses)
    }

    /// The least time that the device takes over `stages`, when they are repeated back to back. `addresses` come from
    /// [`Self::stage_inputs`].
    pub(crate) fn time(&self, stages: &[Stage], addresses: &[u64]) -> Result<Duration> {
        /// Long enough to drown the cost of starting and timing.
        const SAMPLE: Duration = Duration::from_micros(300);
        /// Slower than this, a first run is measurement enough.
        const SLOW: Duration = Duration::from_millis(30);
        let driver = self.executable.gpu.enter()?;
        let (stopwatch, stream) = (Stopwatch::new(&self.executable.gpu)?, self.stream.handle);
        let queue = |stage| self.queue_stage(stage, addresses, &*driver, stream);
        let once = || stopwatch.time(&self.stream, || stages.iter().try_for_each(queue));
        let first = once()?;
        if first > SLOW {
            return Ok(first);
        }
        let repeats = (SAMPLE.as_nanos() / once()?.as_nanos().max(1)).clamp(2, 32) as usize;
        let repeated = || std::iter::repeat_n(stages, repeats).flatten();
        let graph = self.record(repeated(), addresses)?;
        let sample = || match &graph {
            // SAFETY: it was recorded for our own buffers, and the stopwatch waits for it.
            Some(graph) => unsafe { driver.launch_graph(graph.handle, stream) },
            None => repeated().try_for_each(queue),
        };
        let least =
            (0..4).try_fold(Duration::MAX, |least, _| stopwatch.time(&self.stream, sample).map(|t| least.min(t)));
        Ok(least? / repeats as u32)
    }
}
