//! Lite's networks: configured, then loaded once, then run on the caller's thread or a worker.

mod allocator;
mod diagnostics;
pub(crate) mod functions;
mod hooks;
mod loaded;
mod metadata;
mod operator;
mod overlap;
mod ports;
mod queue;
mod setup;
mod weights;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use megenginelite_common::Process;
use megenginelite_graph::{Result, ensure, error};
use megenginelite_sys::lite::*;

use diagnostics::Diagnostics;
use hooks::{Hooks, Observer};
use loaded::Loaded;
use queue::Queue;
use setup::SharedWorkspace;
pub(crate) use setup::{IoSetup, Setup};
use weights::SharedModel;

use crate::convert::to_lite_device;
use crate::handles::Registry;
use crate::lock;
use crate::status::catch_panic;

static NETWORKS: Registry<Network> = Registry::new("the network");

#[derive(Default)]
struct Network {
    setup: Mutex<Setup>,
    loaded: OnceLock<Loaded>,
    hooks: Mutex<Hooks>,
    diagnostics: Mutex<Diagnostics>,
    cancelled: AtomicBool,
    queue: Queue,
    /// Set while a run holds the network's locks, which a forked child would wait on for ever.
    computing_in: Mutex<Option<Process>>,
}

impl Network {
    fn loaded(&self) -> Result<&Loaded> {
        if lock(&self.computing_in).as_ref().is_some_and(|process| !process.is_current()) {
            return Err(queue::forked_while_running());
        }
        self.loaded.get().ok_or_else(|| error!(InvalidArgument, "the network has no model yet"))
    }

    /// The settings, while they can still be changed.
    fn unloaded(&self) -> Result<MutexGuard<'_, Setup>> {
        let setup = lock(&self.setup);
        ensure!(self.loaded.get().is_none(), InvalidArgument, "the network has a model already; this must come before");
        Ok(setup)
    }

    /// After a failure the network is as it was.
    fn load(&self, read: &dyn Fn(&mut Setup) -> Result<Arc<SharedModel>>) -> Result<()> {
        let mut current = self.unloaded()?;
        let mut setup = current.clone();
        let weights = read(&mut setup)?;
        let loaded = Loaded::new(weights, &setup)?;
        let (device_type, gpu_index) = to_lite_device(loaded.device());
        if std::mem::replace(&mut setup.device_type, device_type) == LITE_EXT_AUTO {
            setup.device_id = gpu_index;
        }
        *current = setup;
        self.loaded.get_or_init(|| loaded);
        Ok(())
    }

    /// Its working memory, for another network to share. Lite allows that before either is loaded.
    fn workspace(&self) -> Result<SharedWorkspace> {
        if let Ok(mut setup) = self.unloaded() {
            ensure!(setup.allocator.is_none(), InvalidArgument, "load a network with an allocator before sharing it");
            return Ok(setup.workspace.get_or_insert_default().clone());
        }
        let loaded = self.loaded()?;
        Ok((Some(loaded.device()), loaded.state().session.workspace()))
    }

    fn diagnostics(&self) -> MutexGuard<'_, Diagnostics> {
        lock(&self.diagnostics)
    }

    fn hooks(&self) -> Hooks {
        *lock(&self.hooks)
    }

    fn observe(&self, observer: Option<Observer>, phase: LiteTensorPhase) -> Result<()> {
        observer.map_or(Ok(()), |observer| observer.call(&self.loaded()?.listed(phase)))
    }

    /// What every run does first, on the caller's thread.
    fn begin(&self) -> Result<&Loaded> {
        let loaded = self.loaded()?;
        // A failure that nobody waited for ends with the run that it belongs to.
        self.queue.take_outcome();
        loaded.gather_discrete()?;
        self.observe(self.hooks().start, LITE_INPUT)?;
        Ok(loaded)
    }

    fn compute(&self, loaded: &Loaded) -> Result<()> {
        let mut diagnostics = self.diagnostics();
        *lock(&self.computing_in) = Some(Process::current());
        let outcome = catch_panic(&mut || loaded.run(&mut diagnostics, &self.cancelled));
        *lock(&self.computing_in) = None;
        outcome
    }

    fn run(&self) -> Result<()> {
        self.compute(self.begin()?)?;
        self.observe(self.hooks().finish, LITE_OUTPUT)
    }

    fn forward(self: Arc<Self>) -> Result<()> {
        let loaded = self.begin()?;
        if lock(&self.setup).inplace && self.hooks().completion.is_none() {
            return self.compute(loaded).map(|()| self.queue.finish(Ok(())));
        }
        // Planning here lets `LITE_forward` itself report a wrong input, as upstream's does.
        let inputs = loaded.input_types()?;
        loaded.state().session.plan(&inputs)?;
        self.queue.submit(self.clone())
    }

    fn run_queued(&self) {
        let outcome = self.loaded().and_then(|loaded| self.compute(loaded));
        let Hooks { completion, finish, .. } = self.hooks();
        // The run is over before the callbacks, so that they can wait for it or start the next.
        self.queue.finish(outcome.clone());
        if let Some(completion) = completion {
            completion.call();
            if let Err(error) = outcome.and_then(|()| self.observe(finish, LITE_OUTPUT)) {
                tracing::error!("an asynchronous run failed: {error}");
            }
        }
    }

    fn wait(&self) -> Result<()> {
        self.loaded()?;
        let Some(outcome) = self.queue.take_outcome() else { return Ok(()) };
        let Hooks { completion, finish, .. } = self.hooks();
        outcome.and_then(|()| self.observe(finish.filter(|_| completion.is_none()), LITE_OUTPUT))
    }
}
