//! Times a plan or one stage of it, with all its data on the device.

use std::time::Duration;

use super::arena::Arena;
use super::faults::Faults;
use super::launcher::{Addresses, Launcher};
use crate::driver::Driver;
use crate::plan::ALIGNMENT;
use crate::stream::{Graph, Stopwatch};
use crate::{Executable, Result, Stream};

/// Long enough to drown the cost of starting and timing.
const SAMPLE: Duration = Duration::from_micros(300);
/// Slower than this, a first run is measurement enough.
const SLOW: Duration = Duration::from_millis(30);

pub(crate) struct Bench<'a> {
    executable: &'a Executable,
    stream: Stream,
    addresses: Addresses,
    _memory: (Arena, Faults),
}

impl<'a> Bench<'a> {
    /// Each input is its pattern over and over, or zeros.
    pub fn new(executable: &'a Executable, patterns: &[&[u8]]) -> Result<Self> {
        let (gpu, plan) = (&executable.gpu, &executable.plan);
        let (mut offsets, mut end) = (Vec::new(), plan.arena_bytes + plan.table_bytes);
        for ty in plan.inputs.iter().chain(&plan.outputs) {
            offsets.push(end);
            end += ty.bytes().next_multiple_of(ALIGNMENT);
        }
        let (mut arena, mut faults) = (Arena::new(gpu, None), Faults::default());
        arena.grow(plan, end)?;
        let (counters, temporaries) = (arena.counters(), arena.temporaries());
        if let Some(memory) = arena.memory() {
            let write = |offset: usize, bytes: &[u8]| memory.write((temporaries - counters) as usize + offset, bytes);
            memory.fill(0, memory.len(), 0)?;
            plan.tables().try_for_each(|(offset, values)| write(plan.arena_bytes + offset, values))?;
            for ((ty, offset), pattern) in plan.inputs.iter().zip(&offsets).zip(patterns) {
                for start in (0..ty.bytes()).step_by(pattern.len()) {
                    write(offset + start, &pattern[..pattern.len().min(ty.bytes() - start)])?;
                }
            }
        }
        let addresses = Addresses {
            counters,
            temporaries,
            tables: temporaries + plan.arena_bytes as u64,
            faults: faults.reset(gpu, plan)?,
            tensors: offsets.iter().map(|&offset| temporaries + offset as u64).collect(),
        };
        if let Some(memory) = arena.memory().filter(|_| plan.decodes) {
            let first_table = plan.tables().map(|(offset, _)| offset).min();
            let mut words = vec![0; first_table.unwrap_or(plan.table_bytes) / 8];
            addresses.write_arguments(executable, &mut words);
            memory.write((addresses.tables - counters) as usize, bytemuck::cast_slice(&words))?;
        }
        Ok(Self { executable, stream: Stream::new(gpu)?, addresses, _memory: (arena, faults) })
    }

    pub fn time_plan(&self) -> Result<Duration> {
        self.time(self.executable.plan.order())
    }

    pub fn time_stage(&self, stage: usize) -> Result<Duration> {
        self.time([(stage, 0)].into_iter())
    }

    /// The least time that the device takes over `order`, when that is repeated back to back.
    fn time(&self, order: impl Iterator<Item = (usize, usize)> + Clone) -> Result<Duration> {
        let gpu = &self.executable.gpu;
        let (driver, stopwatch) = (gpu.enter()?, Stopwatch::new(gpu)?);
        let queue = |repeats: usize, driver: &dyn Driver, stream| {
            // SAFETY: the memory is our own, laid out for this plan, and the stopwatch waits for the stream.
            let mut launcher = unsafe { Launcher::new(self.executable, &self.addresses, driver, stream) };
            (0..repeats).try_for_each(|_| launcher.queue_all(order.clone()))
        };
        let once = || stopwatch.time(&self.stream, || queue(1, &*driver, self.stream.handle));
        let first = once()?;
        if first > SLOW {
            return Ok(first);
        }
        let repeats = (SAMPLE.as_nanos() / once()?.as_nanos().max(1)).clamp(2, 32) as usize;
        let record = || Graph::capture(gpu, |driver, stream| queue(repeats, driver, stream));
        let graph = if self.executable.plan.calls_library { None } else { record() };
        let sample = || match &graph {
            // SAFETY: it was recorded for our own memory, and the stopwatch waits for it.
            Some(graph) => unsafe { driver.launch_graph(graph.handle, self.stream.handle) },
            None => queue(repeats, &*driver, self.stream.handle),
        };
        let least =
            (0..4).try_fold(Duration::MAX, |least, _| stopwatch.time(&self.stream, sample).map(|t| least.min(t)));
        Ok(least? / repeats as u32)
    }
}
