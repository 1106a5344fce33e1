//! The requests that wait for one device, and those that its workers are running.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use hyper::StatusCode;
use megenginelite::{Canceller, Device, DynTensor};
use prometheus::IntGauge;
use tokio::sync::oneshot;

use super::batch::{Extent, Gathering};
use super::metrics::Metrics;
use super::models::Model;
use super::refusal::Refusal;

pub type Outcome = Result<Vec<DynTensor>, Refusal>;

pub struct Job {
    id: u64,
    pub model: usize,
    pub inputs: Vec<DynTensor>,
    /// The positions of the outputs to give back.
    pub outputs: Vec<usize>,
    /// `None` if it must run alone.
    pub extent: Option<Extent>,
    pub reply: oneshot::Sender<Outcome>,
}

pub struct Queue {
    pub device: Device,
    pub models: Arc<[Model]>,
    pub metrics: Metrics,
    capacity: usize,
    state: Mutex<State>,
    arrived: Condvar,
    waiting_gauge: IntGauge,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    workers: Vec<Worker>,
    last_id: u64,
}

struct Worker {
    /// One for each model.
    cancellers: Vec<Canceller>,
    /// The jobs of its batch that are still wanted.
    running: Vec<u64>,
}

fn full() -> Refusal {
    Refusal::unavailable("too many requests are waiting")
}

/// The queue with the fewest requests for each worker, among those that have room. Equals take turns.
pub fn least_busy(queues: &[Arc<Queue>]) -> Result<&Queue, Refusal> {
    let load = |queue: &Arc<Queue>| {
        let State { waiting, workers, last_id } = &*queue.state();
        let requests = waiting.len() + workers.iter().map(|worker| worker.running.len()).sum::<usize>();
        (waiting.len() < queue.capacity).then_some((requests / workers.len(), *last_id))
    };
    let open = queues.iter().filter_map(|queue| Some((load(queue)?, queue)));
    open.min_by_key(|(load, _)| *load).map(|(_, queue)| &**queue).ok_or_else(full)
}

impl Queue {
    pub fn new(device: Device, models: Arc<[Model]>, capacity: usize, metrics: Metrics) -> Self {
        let waiting_gauge = metrics.waiting.with_label_values(&[device.to_string()]);
        Self { device, models, metrics, capacity, state: Mutex::default(), arrived: Condvar::new(), waiting_gauge }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the worker's number.
    pub fn add_worker(&self, cancellers: Vec<Canceller>) -> usize {
        let workers = &mut self.state().workers;
        workers.push(Worker { cancellers, running: Vec::new() });
        workers.len() - 1
    }

    /// Dropping the future withdraws the request, and stops its run if no other request shares that.
    pub async fn run(&self, model: usize, inputs: Vec<DynTensor>, outputs: Vec<usize>) -> Outcome {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
        let extent = self.models[model].batching.as_ref().and_then(|batching| batching.measure(&inputs));
        let (reply, outcome) = oneshot::channel();
        self.push(Job { id, model, inputs, outputs, extent, reply })?;
        let mut ticket = Ticket { queue: self, id, model, outcome };
        let lost = |_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the worker failed");
        (&mut ticket.outcome).await.map_err(lost)?
    }

    fn push(&self, job: Job) -> Result<(), Refusal> {
        let mut state = self.state();
        if state.waiting.len() >= self.capacity {
            return Err(full());
        }
        state.last_id = job.id;
        state.waiting.push_back(job);
        self.waiting_gauge.inc();
        drop(state);
        self.arrived.notify_one();
        Ok(())
    }

    /// Waits for the oldest request, and takes with it all that can share its run.
    pub fn next_batch(&self, worker: usize) -> Vec<Job> {
        let mut state = self.state();
        state.workers[worker].running.clear();
        let mut state =
            self.arrived.wait_while(state, |state| state.waiting.is_empty()).unwrap_or_else(PoisonError::into_inner);
        let first = state.waiting.pop_front().expect("the queue is not empty");
        let mut companions = Vec::new();
        if let Some((batching, extent)) = self.models[first.model].batching.as_ref().zip(first.extent.as_ref()) {
            let mut gathering = Gathering::new(batching, &first.inputs, extent, self.device);
            for job in std::mem::take(&mut state.waiting) {
                match &job.extent {
                    Some(extent) if job.model == first.model && gathering.admits(&job.inputs, extent) => {
                        companions.push(job)
                    }
                    _ => state.waiting.push_back(job),
                }
            }
        }
        let batch: Vec<_> = std::iter::once(first).chain(companions).collect();
        state.workers[worker].running.extend(batch.iter().map(|job| job.id));
        self.waiting_gauge.set(state.waiting.len() as i64);
        batch
    }

    fn withdraw(&self, id: u64, model: usize) {
        self.metrics.cancelled.with_label_values(&[&self.models[model].name]).inc();
        let State { waiting, workers, .. } = &mut *self.state();
        waiting.retain(|job| job.id != id);
        self.waiting_gauge.set(waiting.len() as i64);
        for worker in workers.iter_mut().filter(|worker| worker.running.contains(&id)) {
            worker.running.retain(|&running| running != id);
            // The lock keeps the worker from starting on other requests meanwhile.
            if worker.running.is_empty() {
                worker.cancellers[model].cancel();
            }
        }
    }
}

struct Ticket<'a> {
    queue: &'a Queue,
    id: u64,
    model: usize,
    outcome: oneshot::Receiver<Outcome>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if !self.outcome.is_terminated() {
            self.outcome.close();
            self.queue.withdraw(self.id, self.model);
        }
    }
}
