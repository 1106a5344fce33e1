//! Capture of one stream into a graph, and the calls that HIP forbids meanwhile.

use std::thread::{self, ThreadId};

use crate::runtime::{Handle, Runtime};
use crate::status::{Error, Result, misuse};
use crate::stream::Work;

const GLOBAL: i32 = 0;
const RELAXED: i32 = 2;

#[derive(Clone)]
pub struct Graph {
    device: usize,
    work: Vec<Work>,
}

pub struct Capture {
    /// A `hipStreamCaptureMode`.
    mode: i32,
    thread: ThreadId,
    work: Result<Vec<Work>>,
}

impl Capture {
    pub fn add(&mut self, work: Work) -> Result {
        if matches!(work, Work::Reach(_) | Work::Await(_)) {
            return Err(self.spoil("events in a capture are not modelled"));
        }
        self.work.as_mut().map(|list| list.push(work)).map_err(|error| *error)
    }

    pub fn spoil(&mut self, why: &str) -> Error {
        self.work = Err(Error::StreamCaptureInvalidated);
        misuse(Error::StreamCaptureUnsupported, why)
    }
}

impl Runtime {
    pub fn begin_capture(&mut self, handle: Handle, mode: i32) -> Result {
        if self.null_streams.contains(&handle) || !(GLOBAL..=RELAXED).contains(&mode) {
            return Err(misuse(Error::InvalidValue, "a capture needs a created stream and a valid mode"));
        }
        let stream = self.streams.get(handle)?;
        if stream.capture.is_some() {
            return Err(misuse(Error::IllegalState, "the stream is already capturing"));
        }
        stream.capture = Some(Capture { mode, thread: thread::current().id(), work: Ok(Vec::new()) });
        Ok(())
    }

    pub fn end_capture(&mut self, handle: Handle) -> Result<Graph> {
        let stream = self.streams.get(handle)?;
        let capture =
            stream.capture.take().ok_or_else(|| misuse(Error::IllegalState, "the stream is not capturing"))?;
        if capture.mode != RELAXED && capture.thread != thread::current().id() {
            return Err(misuse(Error::StreamCaptureWrongThread, "a capture ended on another thread"));
        }
        Ok(Graph { device: stream.device, work: capture.work? })
    }

    /// Makes this thread's captures end in an error, through no fault of the caller's.
    pub fn spoil_own_captures(&mut self) {
        let captures = self.streams.items.values_mut().filter_map(|stream| stream.capture.as_mut());
        for capture in captures.filter(|capture| capture.thread == thread::current().id()) {
            capture.work = Err(Error::StreamCaptureInvalidated);
        }
    }

    pub fn launch_graph(&mut self, executable: Handle, stream: Handle) -> Result {
        let graph = self.executables.get(executable)?.clone();
        if graph.device != self.streams.get(stream)?.device {
            return Err(misuse(Error::InvalidHandle, "the graph was captured on another device"));
        }
        graph.work.into_iter().try_for_each(|work| self.enqueue(stream, work))
    }

    /// Allocating, freeing and waiting for the device spoil this thread's captures, and all global ones.
    pub fn forbid_in_capture(&mut self) -> Result {
        let mut captures = self.streams.items.values_mut().filter_map(|stream| stream.capture.as_mut());
        let affected = |mode, thread| mode == GLOBAL || mode != RELAXED && thread == thread::current().id();
        match captures.find(|capture| affected(capture.mode, capture.thread)) {
            Some(capture) => Err(capture.spoil("an allocation, release or wait during a capture")),
            None => Ok(()),
        }
    }

    pub fn forbid_null_stream_in_capture(&mut self, device: usize) -> Result {
        let blocking = self.streams.items.values_mut().filter(|stream| stream.device == device && stream.blocking);
        let Some(capture) = blocking.filter_map(|stream| stream.capture.as_mut()).next() else { return Ok(()) };
        capture.spoil("work on the null stream while a blocking stream captures");
        Err(Error::StreamCaptureImplicit)
    }
}
