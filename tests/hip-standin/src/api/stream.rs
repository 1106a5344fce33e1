//! Streams, events and graphs.

use std::ffi::{c_int, c_uint};

use super::{DEVICE, Out, exports, or_null};
use crate::runtime::Handle;
use crate::status::Error;
use crate::stream::{Event, Stream};

const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;

exports! {
    fn hipStreamCreate(runtime, out: Out<Handle>) {
        out.set(runtime.streams.insert(Stream::new(DEVICE.get(), true)))
    }

    fn hipStreamCreateWithFlags(runtime, out: Out<Handle>, flags: c_uint) {
        out.set(runtime.streams.insert(Stream::new(DEVICE.get(), flags & STREAM_NON_BLOCKING == 0)))
    }

    fn hipStreamDestroy(runtime, stream: Handle) {
        // Its work still happens; a failure of that work is not this call's.
        _ = runtime.synchronize(stream);
        runtime.streams.remove(stream).map(drop)
    }

    fn hipStreamSynchronize(runtime, stream: Handle) {
        runtime.synchronize(or_null(runtime, stream))
    }

    fn hipStreamQuery(runtime, stream: Handle) {
        runtime.query(or_null(runtime, stream))
    }

    fn hipStreamWaitEvent(runtime, stream: Handle, event: Handle, _flags: c_uint) {
        runtime.wait_on_stream(or_null(runtime, stream), event)
    }

    fn hipEventCreate(runtime, out: Out<Handle>) {
        out.set(runtime.events.insert(Event { timed: true, mark: None }))
    }

    fn hipEventCreateWithFlags(runtime, out: Out<Handle>, flags: c_uint) {
        out.set(runtime.events.insert(Event { timed: flags & EVENT_DISABLE_TIMING == 0, mark: None }))
    }

    fn hipEventDestroy(runtime, event: Handle) {
        runtime.events.remove(event).map(drop)
    }

    fn hipEventRecord(runtime, event: Handle, stream: Handle) {
        runtime.record(event, or_null(runtime, stream))
    }

    fn hipEventSynchronize(runtime, event: Handle) {
        runtime.wait_on_host(event).map(drop)
    }

    fn hipEventQuery(runtime, event: Handle) {
        if runtime.wait_on_host(event)? { Ok(()) } else { Err(Error::NotReady) }
    }

    fn hipEventElapsedTime(runtime, milliseconds: Out<f32>, start: Handle, stop: Handle) {
        milliseconds.set((runtime.event_time(stop)? - runtime.event_time(start)?).as_secs_f32() * 1e3)
    }

    fn hipStreamBeginCapture(runtime, stream: Handle, mode: c_int) {
        runtime.begin_capture(or_null(runtime, stream), mode)
    }

    fn hipStreamEndCapture(runtime, stream: Handle, out: Out<Handle>) {
        let graph = runtime.end_capture(stream).map(|graph| runtime.graphs.insert(graph));
        out.set(graph.unwrap_or(0))?;
        graph.map(drop)
    }

    fn hipGraphInstantiate(runtime, out: Out<Handle>, graph: Handle, _bad_node: usize, _log: usize, _log_size: usize) {
        let graph = runtime.graphs.get(graph)?.clone();
        out.set(runtime.executables.insert(graph))
    }

    fn hipGraphInstantiateWithFlags(runtime, out: Out<Handle>, graph: Handle, _flags: u64) {
        let graph = runtime.graphs.get(graph)?.clone();
        out.set(runtime.executables.insert(graph))
    }

    fn hipGraphUpload(runtime, executable: Handle, _stream: Handle) {
        runtime.executables.get(executable).map(drop)
    }

    fn hipGraphLaunch(runtime, executable: Handle, stream: Handle) {
        runtime.launch_graph(executable, or_null(runtime, stream))
    }

    fn hipGraphDestroy(runtime, graph: Handle) {
        runtime.graphs.remove(graph).map(drop)
    }

    fn hipGraphExecDestroy(runtime, executable: Handle) {
        runtime.executables.remove(executable).map(drop)
    }
}
