//! Runs on another thread. The worker owns all that a run touches, so the future is safe to drop or forget.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread::{self, JoinHandle};

use super::runner::Runner;
use crate::{Error, ErrorKind, Network, Result, lock};

#[derive(Default)]
struct Mailbox {
    /// The runner, with the run's result or the panic of an observer.
    finished: Option<(Box<Runner>, thread::Result<Result<()>>)>,
    waker: Option<Waker>,
}

pub(super) struct Worker {
    /// `None` only while being dropped.
    thread: Option<(Sender<Box<Runner>>, JoinHandle<()>)>,
    mailbox: Arc<(Mutex<Mailbox>, Condvar)>,
}

pub(super) fn lost() -> Error {
    Error::new(ErrorKind::Internal, "the network's worker thread has died")
}

impl Worker {
    fn spawn() -> Result<Self> {
        let (jobs, queue) = channel::<Box<Runner>>();
        let mailbox = Arc::<(Mutex<Mailbox>, Condvar)>::default();
        let shared = mailbox.clone();
        let serve = move || {
            for mut runner in queue {
                let outcome = catch_unwind(AssertUnwindSafe(|| runner.run(&[], &mut [])));
                let mut mailbox = lock(&shared.0);
                mailbox.finished = Some((runner, outcome));
                let waker = mailbox.waker.take();
                drop(mailbox);
                shared.1.notify_one();
                // A waker that panics must not take the worker with it.
                let _ = catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake)));
            }
        };
        let thread = thread::Builder::new().name("megenginelite-run".into()).spawn(serve);
        let thread = thread.map_err(|error| Error::new(ErrorKind::OutOfMemory, format!("no new thread: {error}")))?;
        Ok(Self { thread: Some((jobs, thread)), mailbox })
    }

    /// Waits for a run whose result nobody will ask for.
    pub(super) fn wait(&self) -> Box<Runner> {
        let mut mailbox = lock(&self.mailbox.0);
        loop {
            if let Some((mut runner, _)) = mailbox.finished.take() {
                runner.forget_outputs();
                return runner;
            }
            mailbox = self.mailbox.1.wait(mailbox).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some((jobs, thread)) = self.thread.take() else { return };
        drop(jobs);
        // An executor that polls inside `wake` can drop the network on the worker itself.
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}

/// A run in flight, as a future for any executor. Made by [`Network::run_async`].
///
/// Dropping it cancels the run without waiting, and forgetting it is harmless. Either way there are no outputs, and
/// the network's next use waits for the run to end.
///
/// ```
/// use megenginelite::{Network, Result, Tensor};
///
/// async fn sum(network: &mut Network, a: f32, b: f32) -> Result<f32> {
///     network.set_input("x", &Tensor::from_vec([1, 2], vec![a, b])?)?;
///     network.run_async().await?;
///     Ok(network.output::<f32>("y")?.as_slice()?[2])
/// }
///
/// let mut network = Network::load("tests/models/linear.mge")?;
/// assert_eq!(pollster::block_on(sum(&mut network, 1.0, 2.0))?, 3.0);
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a run cancels it"]
pub struct Run<'a> {
    network: &'a mut Network,
    /// Whether the run began; `None` once its result has been given.
    started: Option<Result<()>>,
}

impl<'a> Run<'a> {
    pub(super) fn start(network: &'a mut Network) -> Self {
        let started = Some(Self::hand_over(network));
        Self { network, started }
    }

    fn hand_over(network: &mut Network) -> Result<()> {
        network.runner()?.prepare();
        let worker = match &mut network.worker {
            Some(worker) => worker,
            empty => empty.insert(Worker::spawn()?),
        };
        let ((jobs, _), runner) = worker.thread.as_ref().zip(network.runner.take()).ok_or_else(lost)?;
        jobs.send(runner).map_err(|unsent| {
            network.runner = Some(unsent.0);
            lost()
        })
    }
}

impl Future for Run<'_> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { network, started } = self.get_mut();
        started.take().unwrap_or_else(|| Err(Error::invalid("the run was polled after it ended")))?;
        let mut mailbox = lock(&network.worker.as_ref().ok_or_else(lost)?.mailbox.0);
        let Some((runner, outcome)) = mailbox.finished.take() else {
            mailbox.waker = Some(context.waker().clone());
            *started = Some(Ok(()));
            return Poll::Pending;
        };
        drop(mailbox);
        network.runner = Some(runner);
        Poll::Ready(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if self.network.runner.is_none() {
            self.network.handle.set_cancelled(true);
        }
    }
}
