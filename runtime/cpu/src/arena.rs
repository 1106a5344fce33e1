//! Where temporaries lie in the workspace.

use std::collections::{BTreeSet, HashMap};

use megenginelite_graph::schedule::{Buffer, MemoryPlan};
use megenginelite_graph::{Result, Schedule};

use crate::executable::Stage;
use crate::memory::ALIGNMENT;

/// Memory is worth spending on this only while tensors are small enough to stay in the caches.
const LARGEST_ROOMY_ARENA: usize = 32 << 20;

/// Writing a cache line that another core holds costs as much as reading one. Threads take the same part of every
/// tensor, so if memory is reused only by tensors of the same size, each line stays with its core.
pub fn plan(schedule: &Schedule, stages: &[Stage], threads: usize) -> Result<MemoryPlan> {
    let tight = schedule.plan_memory_for(stages.iter().map(|stage| stage.buffers.clone()))?;
    if threads == 1 || tight.arena_bytes > LARGEST_ROOMY_ARENA {
        return Ok(tight);
    }
    let roomy = by_size(schedule, stages);
    Ok(if roomy.arena_bytes <= LARGEST_ROOMY_ARENA.min(schedule.limits.memory) { roomy } else { tight })
}

fn by_size(schedule: &Schedule, stages: &[Stage]) -> MemoryPlan {
    let mut last_use = vec![0; schedule.buffers.len()];
    for (position, stage) in stages.iter().enumerate() {
        stage.buffers.iter().for_each(|&buffer| last_use[buffer] = position);
    }
    let size = |&buffer: &usize| match schedule.buffers[buffer] {
        Buffer::Temporary { bytes } => Some((buffer, bytes.next_multiple_of(2 * ALIGNMENT))),
        _ => None,
    };
    let (mut offsets, mut free, mut end) = (vec![None; last_use.len()], HashMap::<_, Vec<_>>::new(), 0_usize);
    for (position, stage) in stages.iter().enumerate() {
        let temporaries: BTreeSet<_> = stage.buffers.iter().filter_map(size).collect();
        for &(buffer, bytes) in &temporaries {
            offsets[buffer].get_or_insert_with(|| {
                let reused = free.get_mut(&bytes).and_then(Vec::pop);
                reused.unwrap_or_else(|| {
                    let start = end;
                    end = end.saturating_add(bytes);
                    start
                })
            });
        }
        for (buffer, bytes) in temporaries.into_iter().filter(|&(buffer, _)| last_use[buffer] == position) {
            free.entry(bytes).or_default().extend(offsets[buffer]);
        }
    }
    MemoryPlan { offsets: offsets.into_iter().map(|offset| offset.unwrap_or(0)).collect(), arena_bytes: end }
}
