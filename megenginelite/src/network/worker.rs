//! Runs on another thread. The worker owns all that a run touches, so the future is safe to drop or forget.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread;

use megenginelite_common::Worker;

use super::runner::Runner;
use crate::{Error, ErrorKind, Network, Result, lock};

#[derive(Default)]
struct Mailbox {
    /// The runner, with the run's result or the panic of an observer.
    finished: Option<(Box<Runner>, thread::Result<Result<()>>)>,
    waker: Option<Waker>,
}

type SharedMailbox = Arc<(Mutex<Mailbox>, Condvar)>;

/// A network's thread, and where it leaves a finished run.
pub(super) struct Background {
    worker: Worker<(Box<Runner>, SharedMailbox)>,
    mailbox: SharedMailbox,
}

fn serve((mut runner, shared): (Box<Runner>, SharedMailbox)) {
    let outcome = catch_unwind(AssertUnwindSafe(|| runner.run(&[], &mut [])));
    let mut mailbox = lock(&shared.0);
    mailbox.finished = Some((runner, outcome));
    let waker = mailbox.waker.take();
    drop(mailbox);
    shared.1.notify_one();
    // A waker that panics must not take the worker with it.
    let _ = catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake)));
}

impl Background {
    pub(super) fn new() -> Self {
        Self { worker: Worker::new("megenginelite-run", serve), mailbox: SharedMailbox::default() }
    }

    /// Fails if the run that was handed over can never end, as its thread stayed in the parent of this process.
    fn check_alive(&self) -> Result<()> {
        if self.worker.is_inherited() && !self.mailbox.0.try_lock().is_ok_and(|mailbox| mailbox.finished.is_some()) {
            return Err(Error::invalid("the network was running when this process was forked; load it again"));
        }
        Ok(())
    }

    /// Waits for a run whose result nobody will ask for.
    pub(super) fn wait(&self) -> Result<Box<Runner>> {
        self.check_alive()?;
        let mut mailbox = lock(&self.mailbox.0);
        loop {
            if let Some((mut runner, _)) = mailbox.finished.take() {
                runner.forget_outputs();
                return Ok(runner);
            }
            mailbox = self.mailbox.1.wait(mailbox).unwrap_or_else(PoisonError::into_inner);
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
        let mut runner = network.take_runner()?;
        runner.prepare();
        let Background { worker, mailbox } = &mut network.background;
        worker.submit((runner, mailbox.clone())).map_err(|((runner, _), cause)| {
            network.runner = Some(runner);
            Error::new(ErrorKind::OutOfMemory, format!("no thread to run on: {cause}"))
        })
    }
}

impl Future for Run<'_> {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { network, started } = self.get_mut();
        started.take().unwrap_or_else(|| Err(Error::invalid("the run was polled after it ended")))?;
        network.background.check_alive()?;
        let mut mailbox = lock(&network.background.mailbox.0);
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
