//! The runs that `LITE_forward` starts, and `LITE_wait` waits for.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use megenginelite_common::{Process, Worker};
use megenginelite_graph::{Error, Result, error};

use super::Network;
use crate::lock;

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    idle: Condvar,
    worker: Mutex<Option<Worker<Arc<Network>>>>,
}

#[derive(Default)]
struct State {
    running_in: Option<Process>,
    /// Of the last `LITE_forward`, until `LITE_wait` takes it.
    outcome: Option<Result<()>>,
}

pub(super) fn forked_while_running() -> Error {
    error!(InvalidArgument, "the network was running when this process was forked; load it again")
}

impl Queue {
    fn when_idle(&self) -> MutexGuard<'_, State> {
        let is_running = |state: &mut State| state.running_in.as_ref().is_some_and(Process::is_current);
        self.idle.wait_while(lock(&self.state), is_running).unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take_outcome(&self) -> Option<Result<()>> {
        let State { running_in, outcome } = std::mem::take(&mut *self.when_idle());
        running_in.map(|_| Err(forked_while_running())).or(outcome)
    }

    pub(super) fn finish(&self, outcome: Result<()>) {
        *lock(&self.state) = State { running_in: None, outcome: Some(outcome) };
        self.idle.notify_all();
    }

    /// Has the worker call [`Network::run_queued`], which must [`finish`](Self::finish).
    pub(super) fn submit(&self, network: Arc<Network>) -> Result<()> {
        *self.when_idle() = State { running_in: Some(Process::current()), outcome: None };
        let new_worker = || Worker::new("megenginelite-forward", |network: Arc<Network>| network.run_queued());
        let sent = lock(&self.worker).get_or_insert_with(new_worker).submit(network);
        let sent = sent.map_err(|(_, cause)| error!(OutOfMemory, "no thread to run on: {cause}"));
        sent.inspect_err(|error| self.finish(Err(error.clone())))
    }

    /// Waits for the worker and its callbacks, unless it is one of them that is asking.
    pub(super) fn shut_down(&self) {
        let worker = lock(&self.worker).take();
        drop(worker);
    }
}
