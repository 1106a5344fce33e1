//! Streams, and the events and graphs that go with them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::driver::{Driver, Handle};
use crate::{Gpu, Result};

/// A queue of work on one GPU. Work on different streams may overlap.
#[derive(Debug)]
pub(crate) struct Stream {
    gpu: Arc<Gpu>,
    pub(crate) handle: Handle,
}

impl Stream {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), handle: gpu.exclusively(|driver| driver.create_stream())? })
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    /// Waits until all that was queued is done.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        unsafe { self.gpu.enter()?.drain(self.handle) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and is not used again.
        self.gpu.release(|driver| unsafe { driver.destroy_stream(self.handle) });
    }
}

/// Recorded launches, which replay with one call.
pub(crate) struct Graph {
    gpu: Arc<Gpu>,
    pub handle: Handle,
}

impl Graph {
    /// Records what `queue` puts on the stream that it is given. With `None`, the caller launches the kernels itself:
    /// graphs are off, the driver has none, or this recording was spoiled or failed.
    pub fn capture(gpu: &Arc<Gpu>, queue: impl FnOnce(&dyn Driver, Handle) -> Result<()>) -> Option<Self> {
        if !gpu.uses_graphs.load(Ordering::Relaxed) {
            return None;
        }
        Self::try_capture(gpu, queue).unwrap_or_else(|error| {
            // Otherwise every run would try, and fail, again.
            gpu.uses_graphs.store(false, Ordering::Relaxed);
            tracing::warn!("{} cannot record a graph, so kernels are launched one by one: {error}", gpu.info().id());
            None
        })
    }

    fn try_capture(gpu: &Arc<Gpu>, queue: impl FnOnce(&dyn Driver, Handle) -> Result<()>) -> Result<Option<Self>> {
        // A stream of its own, so that nobody else's work is recorded and a failure leaves nothing half captured.
        let stream = Stream::new(gpu)?;
        let recorded = gpu.exclusively(|driver| {
            // SAFETY: the stream is ours.
            if !unsafe { driver.begin_capture(stream.handle) }? {
                return Ok(None);
            }
            let queued = queue(driver, stream.handle);
            // SAFETY: as above.
            Ok(unsafe { driver.end_capture(stream.handle) }.transpose().map(|handle| (handle, queued)))
        })?;
        let Some((handle, queued)) = recorded else { return Ok(None) };
        let graph = handle.map(|handle| Self { gpu: gpu.clone(), handle });
        queued.and(graph).map(Some)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and its last launch was waited for.
        self.gpu.release(|driver| unsafe { driver.destroy_graph(self.handle) });
    }
}

/// Times work by the device's own clock.
pub(crate) struct Stopwatch {
    start: Event,
    stop: Event,
}

impl Stopwatch {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Ok(Self { start: Event::new(gpu)?, stop: Event::new(gpu)? })
    }

    /// Waits for what `queue` puts on `stream`, and says how long the device took over it.
    pub fn time(&self, stream: &Stream, queue: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let driver = stream.gpu.enter()?;
        // SAFETY: the events and the stream are alive.
        let record = |event: &Event| unsafe { driver.record(event.handle, stream.handle) };
        let queued = record(&self.start).and_then(|()| queue()).and_then(|()| record(&self.stop));
        queued.and(stream.synchronize())?;
        // SAFETY: both events were recorded and have passed.
        let milliseconds = unsafe { driver.milliseconds_between(self.start.handle, self.stop.handle) }?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1e3).unwrap_or_default())
    }
}

struct Event {
    gpu: Arc<Gpu>,
    handle: Handle,
}

impl Event {
    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), handle: gpu.enter()?.create_event()? })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        self.gpu.release(|driver| unsafe { driver.destroy_event(self.handle) });
    }
}
