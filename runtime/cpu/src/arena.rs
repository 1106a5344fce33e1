//! Where temporaries lie in the workspace.

use std::collections::BTreeMap;

use megenginelite_graph::Result;
use megenginelite_graph::schedule::{Allocator, Lifetimes, MemoryPlan};

/// Memory is worth spending on this only while tensors are small enough to stay in the caches.
const LARGEST_ROOMY_ARENA: usize = 32 << 20;

/// Writing a cache line that another core holds costs as much as reading one. Threads take the same part of every
/// tensor, so if memory is reused only by tensors of the same size, each line stays with its core.
pub fn plan(lifetimes: &Lifetimes, threads: usize) -> Result<MemoryPlan> {
    let roomy = (threads > 1).then(|| lifetimes.place(BySize::default()).ok()).flatten();
    roomy.filter(|roomy| roomy.arena_bytes <= LARGEST_ROOMY_ARENA).map_or_else(|| lifetimes.pack(), Ok)
}

#[derive(Default)]
struct BySize {
    end: usize,
    free: BTreeMap<usize, Vec<usize>>,
}

impl Allocator for BySize {
    fn take(&mut self, bytes: usize) -> usize {
        self.free.get_mut(&bytes).and_then(Vec::pop).unwrap_or_else(|| {
            let start = self.end;
            self.end = start.saturating_add(bytes);
            start
        })
    }

    fn give_back(&mut self, offset: usize, bytes: usize) {
        self.free.entry(bytes).or_default().push(offset);
    }
}
