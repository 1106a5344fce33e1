//! Spreads the slow parts of loading, compiling kernels and folding weights, over threads.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Result;

pub(crate) fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// `work` of each item, in order. After a failure no further item is started.
pub(crate) fn map<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    /// The GPU compilers recurse deeply, on the thread that calls them.
    const STACK_BYTES: usize = 16 << 20;
    let next = AtomicUsize::new(0);
    let share = || -> Result<Vec<(usize, R)>> {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let results = claims.map_while(|index| Some(work(items.get(index)?).map(|result| (index, result))));
        results.collect::<Result<_>>().inspect_err(|_| next.store(items.len(), Ordering::Relaxed))
    };
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, share).ok();
        let workers: Vec<_> = (0..threads.min(items.len())).filter_map(spawn).collect();
        let mut results = if workers.is_empty() { share()? } else { Vec::new() };
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        results.sort_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    })
}
