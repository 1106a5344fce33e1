//! Packs temporary buffers into one arena.

use std::collections::{BTreeMap, BTreeSet};

use super::{Buffer, Schedule};
use crate::Result;

/// Enough for a cache line, and for any GPU's widest access.
const ALIGNMENT: usize = 256;

#[derive(Clone, Debug)]
pub struct MemoryPlan {
    /// Each buffer's offset in the arena, a multiple of 256 bytes; 0 for those that are not temporaries in use.
    pub offsets: Vec<usize>,
    pub arena_bytes: usize,
}

impl Schedule {
    /// Plans memory for running the steps one after another.
    pub fn plan_memory(&self) -> Result<MemoryPlan> {
        self.plan_memory_for(self.steps.iter().map(|step| step.operands().map(|operand| operand.buffer).collect()))
    }

    /// Plans memory for a back end that merges steps: `kernels` gives, in order, the buffers that each one touches.
    pub fn plan_memory_for(&self, kernels: impl Iterator<Item = Vec<usize>>) -> Result<MemoryPlan> {
        let kernels: Vec<_> = kernels.collect();
        let mut last_use = vec![0; self.buffers.len()];
        for (position, buffers) in kernels.iter().enumerate() {
            buffers.iter().for_each(|&buffer| last_use[buffer] = position);
        }
        let size = |buffer: usize| match self.buffers[buffer] {
            Buffer::Temporary { bytes } => Some((buffer, bytes.max(1).next_multiple_of(ALIGNMENT))),
            _ => None,
        };
        let (mut arena, mut offsets) = (Arena::default(), vec![None; self.buffers.len()]);
        for (position, buffers) in kernels.into_iter().enumerate() {
            let temporaries: BTreeSet<_> = buffers.into_iter().filter_map(size).collect();
            for &(buffer, bytes) in &temporaries {
                offsets[buffer].get_or_insert_with(|| arena.take(bytes));
                self.limits.check_memory(arena.end).map_err(|error| error.context("working memory"))?;
            }
            for (buffer, bytes) in temporaries.into_iter().filter(|&(buffer, _)| last_use[buffer] == position) {
                arena.give_back(offsets[buffer].unwrap_or(0), bytes);
            }
        }
        Ok(MemoryPlan {
            offsets: offsets.into_iter().map(|offset| offset.unwrap_or(0)).collect(),
            arena_bytes: arena.end,
        })
    }
}

/// A best-fit allocator of offsets.
#[derive(Default)]
struct Arena {
    end: usize,
    /// Each gap's length, by its start.
    gaps: BTreeMap<usize, usize>,
    /// The same gaps as `(length, start)`.
    by_length: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn take(&mut self, bytes: usize) -> usize {
        let fitting = self.by_length.range((bytes, 0)..).next().map(|&(_, start)| start);
        let last = self.gaps.last_key_value().filter(|(start, length)| *start + *length == self.end);
        let start = fitting.or(last.map(|(&start, _)| start)).unwrap_or(self.end);
        let length = self.close(start);
        if length > bytes {
            self.open(start + bytes, length - bytes);
        }
        self.end = self.end.max(start.saturating_add(bytes));
        start
    }

    fn give_back(&mut self, mut start: usize, mut bytes: usize) {
        bytes += self.close(start + bytes);
        if let Some((&before, &length)) = self.gaps.range(..start).next_back()
            && before + length == start
        {
            (start, bytes) = (before, bytes + self.close(before));
        }
        self.open(start, bytes);
    }

    fn open(&mut self, start: usize, length: usize) {
        self.gaps.insert(start, length);
        self.by_length.insert((length, start));
    }

    /// Removes the gap at `start` and returns its length, or 0 if there is none.
    fn close(&mut self, start: usize) -> usize {
        let length = self.gaps.remove(&start).unwrap_or(0);
        self.by_length.remove(&(length, start));
        length
    }
}
