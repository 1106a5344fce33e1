//! Streams and events. Work is put off until something waits for it, so a missing wait gives stale data.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::capture::Capture;
use crate::memory::Place;
use crate::module::Launch;
use crate::runtime::{Handle, Runtime};
use crate::status::{Error, Result, misuse};

/// A longer queue is run, so that a caller who never waits does not fill memory.
const MAX_PENDING: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct Span {
    pub address: usize,
    pub place: Place,
}

/// A point in a stream, and when the stream reached it.
pub struct Mark {
    stream: Handle,
    reached: OnceLock<Instant>,
}

#[derive(Clone)]
pub enum Work {
    Copy { to: Span, from: Span, size: usize },
    Fill { to: Span, byte: u8, size: usize },
    Launch(Arc<Launch>),
    Reach(Arc<Mark>),
    Await(Arc<Mark>),
}

pub struct Stream {
    pub device: usize,
    /// Whether it keeps order with the null stream.
    pub blocking: bool,
    pub capture: Option<Capture>,
    pending: VecDeque<Work>,
}

impl Stream {
    pub fn new(device: usize, blocking: bool) -> Self {
        Self { device, blocking, capture: None, pending: VecDeque::new() }
    }
}

pub struct Event {
    pub timed: bool,
    pub mark: Option<Arc<Mark>>,
}

impl Runtime {
    pub fn enqueue(&mut self, handle: Handle, work: Work) -> Result {
        let stream = self.streams.get(handle)?;
        if let Some(capture) = &mut stream.capture {
            return capture.add(work);
        }
        let (device, blocking) = (stream.device, stream.blocking);
        let null = self.null_streams[device];
        if handle == null {
            self.forbid_null_stream_in_capture(device)?;
            self.run_streams(|stream| stream.device == device && stream.blocking);
        } else if blocking {
            self.run(null, None);
        }
        let pending = &mut self.streams.get(handle)?.pending;
        pending.push_back(work);
        if pending.len() > MAX_PENDING {
            self.run(handle, None);
        }
        Ok(())
    }

    /// `kind` is a `hipMemcpyKind`. A copy with pageable memory is finished on return, as HIP documents.
    pub fn copy(&mut self, stream: Handle, to: usize, from: usize, size: usize, kind: i32, wait: bool) -> Result {
        if size == 0 {
            return Ok(());
        }
        let to = Span { address: to, place: self.memory.locate(to, size)? };
        let from = Span { address: from, place: self.memory.locate(from, size)? };
        let on_device = |span: Span| matches!(span.place, Place::Device(_));
        let actual = 2 * i32::from(on_device(from)) + i32::from(on_device(to));
        if kind != 4 && kind != actual {
            let what = format!("a copy of kind {kind} goes from {:?} to {:?} memory", from.place, to.place);
            return Err(misuse(Error::InvalidMemcpyDirection, what));
        }
        if to.address.abs_diff(from.address) < size {
            return Err(misuse(Error::InvalidValue, "the two sides of a copy overlap"));
        }
        self.enqueue(stream, Work::Copy { to, from, size })?;
        let pageable = to.place == Place::Pageable || from.place == Place::Pageable;
        // Even `hipMemcpy` does not wait for a copy within the device.
        if (pageable || wait && actual != 3) && self.streams.get(stream)?.capture.is_none() {
            return self.synchronize(stream);
        }
        Ok(())
    }

    pub fn fill(&mut self, stream: Handle, address: usize, byte: u8, size: usize) -> Result {
        if size == 0 {
            return Ok(());
        }
        match self.memory.locate(address, size)? {
            Place::Pageable => Err(misuse(Error::InvalidValue, "a fill of memory that HIP did not allocate")),
            place => self.enqueue(stream, Work::Fill { to: Span { address, place }, byte, size }),
        }
    }

    pub fn synchronize(&mut self, handle: Handle) -> Result {
        let stream = self.streams.get(handle)?;
        if let Some(capture) = &mut stream.capture {
            return Err(capture.spoil("a wait for a capturing stream"));
        }
        let device = stream.device;
        if handle == self.null_streams[device] {
            self.run_streams(|stream| stream.device == device && stream.blocking);
        }
        self.run(handle, None);
        self.fault
    }

    /// Pending work is "not ready" once, and is done by the next time.
    pub fn query(&mut self, stream: Handle) -> Result {
        let idle = self.streams.get(stream)?.pending.is_empty();
        self.synchronize(stream)?;
        if idle { Ok(()) } else { Err(Error::NotReady) }
    }

    pub fn record(&mut self, event: Handle, stream: Handle) -> Result {
        let mark = Arc::new(Mark { stream, reached: OnceLock::new() });
        self.events.get(event)?.mark = Some(mark.clone());
        self.enqueue(stream, Work::Reach(mark))
    }

    pub fn wait_on_stream(&mut self, stream: Handle, event: Handle) -> Result {
        self.events.get(event)?.mark.clone().map_or(Ok(()), |mark| self.enqueue(stream, Work::Await(mark)))
    }

    /// Returns whether the event had already been reached.
    pub fn wait_on_host(&mut self, event: Handle) -> Result<bool> {
        let Some(mark) = self.events.get(event)?.mark.clone() else { return Ok(true) };
        let reached = mark.reached.get().is_some();
        self.run(mark.stream, Some(&mark));
        self.fault.map(|()| reached)
    }

    pub fn event_time(&mut self, event: Handle) -> Result<Instant> {
        match self.events.get(event)? {
            Event { timed: true, mark: Some(mark) } => mark.reached.get().copied().ok_or(Error::NotReady),
            _ => Err(misuse(Error::InvalidHandle, "the event is untimed, or was never recorded")),
        }
    }

    pub fn run_streams(&mut self, chosen: impl Fn(&Stream) -> bool) {
        let streams = self.streams.items.iter().filter(|(_, stream)| !stream.pending.is_empty() && chosen(stream));
        for handle in streams.map(|(handle, _)| *handle).collect::<Vec<_>>() {
            self.run(handle, None);
        }
    }

    /// Runs a stream's work: all of it, or as far as a mark.
    fn run(&mut self, handle: Handle, until: Option<&Mark>) {
        while until.is_none_or(|mark| mark.reached.get().is_none()) {
            let Some(work) = self.streams.items.get_mut(&handle).and_then(|stream| stream.pending.pop_front()) else {
                return;
            };
            if self.fault.is_ok() {
                self.fault = self.perform(work);
            }
        }
    }

    fn perform(&mut self, work: Work) -> Result {
        match work {
            Work::Copy { to, from, size } => {
                self.check_still_allocated(to, size)?;
                self.check_still_allocated(from, size)?;
                // SAFETY: our own memory was just checked, and HIP's caller answers for pageable memory.
                unsafe { std::ptr::copy(from.address as *const u8, to.address as *mut u8, size) };
            }
            Work::Fill { to, byte, size } => {
                self.check_still_allocated(to, size)?;
                // SAFETY: the range lies in one of our allocations.
                unsafe { std::ptr::write_bytes(to.address as *mut u8, byte, size) };
            }
            Work::Launch(launch) => launch.run(&self.memory)?,
            Work::Reach(mark) => _ = mark.reached.set(Instant::now()),
            Work::Await(mark) => self.run(mark.stream, Some(&mark)),
        }
        Ok(())
    }

    /// A graph can outlive the memory that it was captured with.
    fn check_still_allocated(&self, span: Span, size: usize) -> Result {
        if self.memory.locate(span.address, size)? == span.place {
            return Ok(());
        }
        Err(misuse(Error::LaunchFailure, "a graph uses memory that has been freed"))
    }
}
