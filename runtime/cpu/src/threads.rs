//! A fork-join pool for steps that last microseconds: workers spin briefly between steps and sleep between runs.

use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use megenginelite_common::Process;
use megenginelite_graph::{Result, bail};

/// Called once on each worker as it starts, with its number (from 1: the caller is thread 0).
pub type ThreadStart = Arc<dyn Fn(usize) + Send + Sync>;

/// The most threads that a pool may have.
pub const MAX_THREADS: usize = 1024;

/// How long a worker looks for the next step before it sleeps. Waking it costs some tens of microseconds.
const SPIN: Duration = Duration::from_micros(300);

// The gate's low bits count the workers inside the job; then come a flag and the job's serial number.
const OPEN: u64 = 1 << 16;
const INSIDE: u64 = OPEN - 1;
const SERIAL: u64 = OPEN << 1;

/// The number of threads that this process may keep busy, given its affinity mask and CPU quota.
pub fn default_threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS)
}

type Job<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// One thread's part of a job's tasks. A thread starts with its own, so that it meets the data it wrote in the step
/// before, and then helps the others.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

struct Shared {
    gate: AtomicU64,
    job: UnsafeCell<Option<&'static Job<'static>>>,
    shares: Box<[Share]>,
    sleepers: AtomicUsize,
    stop: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `job` is written only by the holder of `ThreadPool::busy` while the gate is closed and empty, and read only
// by workers inside the gate.
unsafe impl Sync for Shared {}

/// Threads that share the steps of a run. The calling thread is one of them.
///
/// Several callers may use one pool: whoever finds it busy does that step alone, so no call ever waits for another.
pub struct ThreadPool {
    shared: Arc<Shared>,
    busy: AtomicBool,
    start: Option<ThreadStart>,
    /// Spawned by the first step that is worth sharing, so a tiny model never pays for them.
    workers: Mutex<Workers>,
}

#[derive(Default)]
struct Workers {
    handles: Vec<JoinHandle<()>>,
    spawned_in: Option<Process>,
}

impl Workers {
    /// A forked child has none of its parent's threads, and can neither join nor detach them.
    fn forget_inherited(&mut self) -> bool {
        let inherited = self.spawned_in.take_if(|process| !process.is_current());
        inherited.map(|_| std::mem::forget(std::mem::take(&mut self.handles))).is_some()
    }
}

impl ThreadPool {
    /// Makes a pool of `threads` threads, the caller included. With a `start` callback, the workers start at once
    /// and have all called it when this returns.
    pub fn new(threads: usize, start: Option<ThreadStart>) -> Result<Self> {
        if !(1..=MAX_THREADS).contains(&threads) {
            bail!(InvalidArgument, "{threads} threads were asked for; use 1 to {MAX_THREADS}");
        }
        let shared = Arc::new(Shared {
            gate: AtomicU64::new(0),
            job: UnsafeCell::new(None),
            shares: (0..threads).map(|_| Share::default()).collect(),
            sleepers: AtomicUsize::new(0),
            stop: AtomicBool::new(false),
            panic: Mutex::new(None),
        });
        let pool = Self { shared, busy: AtomicBool::new(false), start, workers: Mutex::default() };
        if pool.start.is_some() && pool.workers().handles.len() + 1 < threads {
            bail!(InvalidArgument, "the system refused to start {threads} threads");
        }
        Ok(pool)
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        self.shared.shares.len()
    }

    /// Workers that the system refuses to start are left out; the others take their shares.
    fn workers(&self) -> MutexGuard<'_, Workers> {
        let mut workers = self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        if workers.forget_inherited() {
            self.shared.sleepers.store(0, SeqCst);
        }
        if workers.spawned_in.is_none() {
            let (started, all_started) = std::sync::mpsc::channel::<()>();
            let spawn = |number| {
                let (shared, start, started) = (self.shared.clone(), self.start.clone(), started.clone());
                let body = move || {
                    if let Some(start) = start {
                        start(number);
                    }
                    drop(started);
                    shared.serve(number);
                };
                thread::Builder::new().name(format!("megenginelite-{number}")).spawn(body).ok()
            };
            *workers = Workers {
                handles: (1..self.threads()).map_while(spawn).collect(),
                spawned_in: Some(Process::current()),
            };
            drop(started);
            if self.start.is_some() {
                // Nothing is ever sent: this returns when the last sender is dropped.
                let _ = all_started.recv();
            }
        }
        workers
    }

    /// Calls `job(task, thread)` for each task below `tasks`. No two calls in progress have the same `thread`, which
    /// is below `self.threads()`.
    pub(crate) fn run(&self, tasks: usize, job: &Job<'_>) {
        let threads = self.threads();
        if tasks < 2 || threads == 1 || self.busy.swap(true, Acquire) {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        let (shared, workers) = (&*self.shared, self.workers());
        for (thread, share) in shared.shares.iter().enumerate() {
            share.next.store((tasks * thread).div_ceil(threads), Relaxed);
            share.end.store((tasks * (thread + 1)).div_ceil(threads), Relaxed);
        }
        // SAFETY: we hold `busy` and the gate is closed and empty. The borrow outlives its use, since nothing below
        // unwinds or returns before the gate is closed and empty again.
        unsafe { *shared.job.get() = Some(std::mem::transmute::<&Job<'_>, &'static Job<'static>>(job)) };
        shared.gate.fetch_add(SERIAL | OPEN, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            workers.handles.iter().take(tasks - 1).for_each(|worker| worker.thread().unpark());
        }
        drop(workers);
        shared.work(job, 0);
        // Only workers that came in are waited for, never one that is asleep or has no core.
        shared.gate.fetch_and(!OPEN, SeqCst);
        let mut backoff = Backoff::default();
        while shared.gate.load(Acquire) & INSIDE != 0 {
            backoff.wait();
        }
        let panic = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.busy.store(false, Release);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
        let workers = self.workers.get_mut().unwrap_or_else(PoisonError::into_inner);
        workers.forget_inherited();
        for worker in workers.handles.drain(..) {
            worker.thread().unpark();
            // A worker can only have panicked in the start callback, which the panic hook has reported.
            let _ = worker.join();
        }
    }
}

impl std::fmt::Debug for ThreadPool {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("ThreadPool").field("threads", &self.threads()).finish_non_exhaustive()
    }
}

impl Shared {
    fn work(&self, job: &Job<'_>, thread: usize) {
        let (before, from_own) = self.shares.split_at(thread);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for share in from_own.iter().chain(before) {
                let end = share.end.load(Relaxed);
                while share.next.load(Relaxed) < end {
                    let task = share.next.fetch_add(1, Relaxed);
                    if task < end {
                        job(task, thread);
                    }
                }
            }
        }));
        if let Err(panic) = outcome {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }

    fn serve(&self, thread: usize) {
        let mut served = 0;
        while let Some(gate) = self.next_job(served) {
            if self.gate.compare_exchange_weak(gate, gate + 1, Acquire, Relaxed).is_ok() {
                served = gate / SERIAL;
                // SAFETY: we are inside the gate, so the job is set and stays alive until we leave.
                if let Some(job) = unsafe { *self.job.get() } {
                    self.work(job, thread);
                }
                self.gate.fetch_sub(1, Release);
            }
        }
    }

    /// Waits for the gate to open on a job other than `served`, or for the pool to stop.
    fn next_job(&self, served: u64) -> Option<u64> {
        let fresh = || Some(self.gate.load(SeqCst)).filter(|gate| gate & OPEN != 0 && gate / SERIAL != served);
        let (mut since, mut backoff) = (Instant::now(), Backoff::default());
        while !self.stop.load(SeqCst) {
            if let Some(gate) = fresh() {
                return Some(gate);
            }
            if backoff.wait() && since.elapsed() > SPIN {
                self.sleepers.fetch_add(1, SeqCst);
                if fresh().is_none() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                since = Instant::now();
            }
        }
        None
    }
}

/// Spins, and now and then offers the core to whoever else wants it.
#[derive(Default)]
struct Backoff(u32);

impl Backoff {
    /// Returns whether it yielded.
    fn wait(&mut self) -> bool {
        self.0 = (self.0 + 1) % 1024;
        if self.0 == 0 {
            thread::yield_now()
        } else {
            std::hint::spin_loop()
        }
        self.0 == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_each_task_runs_once(pool: &ThreadPool, tasks: usize) {
        let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        let in_use: Vec<_> = (0..pool.threads()).map(|_| AtomicBool::new(false)).collect();
        pool.run(tasks, &|task, thread| {
            assert!(!in_use[thread].swap(true, SeqCst));
            counts[task].fetch_add(1, Relaxed);
            in_use[thread].store(false, SeqCst);
        });
        assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
    }

    #[test]
    fn callers_share_a_pool() {
        let pool = ThreadPool::new(3, None).unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..500).for_each(|round| assert_each_task_runs_once(&pool, round % 40)));
            }
        });
    }

    #[test]
    fn sleeping_workers_wake() {
        let pool = ThreadPool::new(2, None).unwrap();
        assert_each_task_runs_once(&pool, 2);
        while pool.shared.sleepers.load(SeqCst) == 0 {
            thread::sleep(SPIN);
        }
        let both = std::sync::Barrier::new(2);
        pool.run(2, &|_, _| _ = both.wait());
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_survives() {
        let pool = ThreadPool::new(2, None).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(8, &|task, _| assert_ne!(task, 7)))).is_err());
        assert_each_task_runs_once(&pool, 8);
    }

    #[test]
    fn workers_start_late_unless_they_have_a_callback() {
        let pool = ThreadPool::new(4, None).unwrap();
        assert_each_task_runs_once(&pool, 1);
        assert!(pool.workers.lock().unwrap().handles.is_empty());

        let sum = Arc::new(AtomicUsize::new(0));
        let seen = sum.clone();
        let _pool = ThreadPool::new(4, Some(Arc::new(move |thread| _ = seen.fetch_add(thread, SeqCst)))).unwrap();
        assert_eq!(sum.load(SeqCst), 1 + 2 + 3);
        assert!(ThreadPool::new(0, None).is_err());
    }
}
