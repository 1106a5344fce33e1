//! The worker thread behind `LITE_forward`.

use std::cell::Cell;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use megenginelite_graph::{Result, error};

use super::Network;
use crate::lock;

thread_local! {
    /// The queue whose worker this thread is. `thread::current` would leave an allocation on a C program's thread.
    static SERVED: Cell<*const Queue> = const { Cell::new(std::ptr::null()) };
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    idle: Condvar,
    worker: Mutex<Option<Worker>>,
}

type Worker = (Sender<Arc<Network>>, JoinHandle<()>);

#[derive(Default)]
struct State {
    running: bool,
    /// Of the last `LITE_forward`, until `LITE_wait` takes it.
    outcome: Option<Result<()>>,
}

impl Queue {
    fn when_idle(&self) -> MutexGuard<'_, State> {
        self.idle.wait_while(lock(&self.state), |state| state.running).unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take_outcome(&self) -> Option<Result<()>> {
        self.when_idle().outcome.take()
    }

    pub(super) fn finish(&self, outcome: Result<()>) {
        *lock(&self.state) = State { running: false, outcome: Some(outcome) };
        self.idle.notify_all();
    }

    /// Has the worker call [`Network::run_queued`], which must [`finish`](Self::finish).
    pub(super) fn submit(&self, network: Arc<Network>) -> Result<()> {
        *self.when_idle() = State { running: true, outcome: None };
        self.send(network).inspect_err(|error| self.finish(Err(error.clone())))
    }

    fn send(&self, network: Arc<Network>) -> Result<()> {
        let mut worker = lock(&self.worker);
        let (jobs, _) = match &mut *worker {
            Some(worker) => worker,
            empty => {
                let (jobs, queue) = channel::<Arc<Network>>();
                let serve = move || {
                    for network in queue {
                        SERVED.set(&network.queue);
                        network.run_queued();
                    }
                };
                let thread = thread::Builder::new().name("megenginelite-forward".into()).spawn(serve);
                empty.insert((jobs, thread.map_err(|cause| error!(OutOfMemory, "no new thread: {cause}"))?))
            }
        };
        jobs.send(network).map_err(|_| error!(Internal, "the network's worker thread has died"))
    }

    /// Waits for the worker and its callbacks, unless it is one of them that is asking.
    pub(super) fn shut_down(&self) {
        let Some((jobs, thread)) = lock(&self.worker).take() else { return };
        drop(jobs);
        if !std::ptr::eq(SERVED.get(), self) {
            let _ = thread.join();
        }
    }
}
