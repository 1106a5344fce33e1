//! The thread behind an asynchronous run.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use crate::Process;

thread_local! {
    /// The worker that this thread is, or 0. `thread::current` would leave an allocation on a C program's thread.
    static SERVED: Cell<u64> = const { Cell::new(0) };
}

/// Does jobs in order. Its thread starts with the first job of each process, and is waited for on drop.
pub struct Worker<Job> {
    name: &'static str,
    /// Must not panic.
    serve: fn(Job),
    thread: Option<Thread<Job>>,
}

struct Thread<Job> {
    id: u64,
    process: Process,
    jobs: Sender<Job>,
    handle: JoinHandle<()>,
}

impl<Job: Send + 'static> Worker<Job> {
    pub fn new(name: &'static str, serve: fn(Job)) -> Self {
        Self { name, serve, thread: None }
    }

    /// Gives the job back if there is no thread to do it.
    pub fn submit(&mut self, job: Job) -> Result<(), (Job, io::Error)> {
        self.forget_inherited_thread();
        let thread = match self.thread.take().map_or_else(|| self.spawn(), Ok) {
            Ok(thread) => self.thread.insert(thread),
            Err(cause) => return Err((job, cause)),
        };
        thread.jobs.send(job).map_err(|unsent| (unsent.0, io::Error::other("the worker has died")))
    }

    fn spawn(&self) -> io::Result<Thread<Job>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (id, serve) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), self.serve);
        let (jobs, queue) = channel();
        let handle = thread::Builder::new().name(self.name.into()).spawn(move || {
            SERVED.set(id);
            queue.into_iter().for_each(serve);
        })?;
        Ok(Thread { id, process: Process::current(), jobs, handle })
    }
}

impl<Job> Worker<Job> {
    /// Whether its thread stayed behind in the parent of this process, so that jobs sent there never end.
    pub fn is_inherited(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.process.is_current())
    }

    /// Such a thread cannot be joined or detached, and may have held the channel's lock.
    fn forget_inherited_thread(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.thread.take());
        }
    }
}

impl<Job> Drop for Worker<Job> {
    /// Waits for the jobs, unless it is one of them that drops the worker.
    fn drop(&mut self) {
        self.forget_inherited_thread();
        let Some(Thread { id, jobs, handle, .. }) = self.thread.take() else { return };
        drop(jobs);
        if SERVED.get() != id {
            let _ = handle.join();
        }
    }
}
