//! Packs temporary buffers into one arena. This runs for every new shape.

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

/// Hands out parts of an arena.
pub trait Allocator {
    /// Returns the offset of `bytes` that nothing else holds.
    fn take(&mut self, bytes: usize) -> usize;
    fn give_back(&mut self, offset: usize, bytes: usize);
}

/// From which kernel to which each temporary is needed.
pub struct Lifetimes<'a> {
    schedule: &'a Schedule,
    /// In the order of their first use.
    spans: Vec<Span>,
    /// Each buffer's position in `spans`, or `usize::MAX`.
    positions: Vec<usize>,
}

struct Span {
    buffer: usize,
    bytes: usize,
    first: usize,
    last: usize,
}

impl Schedule {
    /// Plans memory for running the steps one after another.
    pub fn plan_memory(&self) -> Result<MemoryPlan> {
        let mut lifetimes = Lifetimes::new(self);
        for (position, step) in self.steps.iter().enumerate() {
            let kernel = self.loop_of(position).map_or(position, |repeated| repeated.steps.start);
            step.operands().for_each(|operand| lifetimes.touch(kernel, operand.buffer));
        }
        lifetimes.pack()
    }

    /// Plans memory for a back end that merges steps: `kernels` gives, in order, the buffers that each one touches.
    /// A whole loop must be given as one kernel.
    pub fn plan_memory_for(&self, kernels: impl Iterator<Item = Vec<usize>>) -> Result<MemoryPlan> {
        let mut lifetimes = Lifetimes::new(self);
        for (kernel, buffers) in kernels.enumerate() {
            buffers.into_iter().for_each(|buffer| lifetimes.touch(kernel, buffer));
        }
        lifetimes.pack()
    }

    /// The loop that repeats the step at `position`.
    pub fn loop_of(&self, position: usize) -> Option<&super::Loop> {
        let next = self.loops.partition_point(|repeated| repeated.steps.end <= position);
        self.loops.get(next).filter(|repeated| repeated.steps.start <= position)
    }
}

impl<'a> Lifetimes<'a> {
    pub fn new(schedule: &'a Schedule) -> Self {
        let count = schedule.buffers.len();
        Self { schedule, spans: Vec::with_capacity(count), positions: vec![usize::MAX; count] }
    }

    /// Notes that `kernel` needs `buffer`, or what that moves within. Kernels come in order, a whole loop as one.
    #[inline]
    pub fn touch(&mut self, kernel: usize, buffer: usize) {
        let buffer = match &self.schedule.buffers[buffer] {
            Buffer::Moving(moving) => moving.within,
            _ => buffer,
        };
        if let Some(span) = self.spans.get_mut(self.positions[buffer]) {
            span.last = kernel;
        } else if let Buffer::Temporary { bytes } = self.schedule.buffers[buffer] {
            let bytes = bytes.max(1).checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
            self.positions[buffer] = self.spans.len();
            self.spans.push(Span { buffer, bytes, first: kernel, last: kernel });
        }
    }

    /// A small arena, by best fit.
    pub fn pack(&self) -> Result<MemoryPlan> {
        self.place(BestFit::default())
    }

    /// Asks `allocator` for multiples of 256 bytes, whose sum is within the memory limit.
    pub fn place(&self, mut allocator: impl Allocator) -> Result<MemoryPlan> {
        let mut plan = MemoryPlan { offsets: vec![0; self.positions.len()], arena_bytes: 0 };
        let mut by_end: Vec<_> = self.spans.iter().collect();
        by_end.sort_by_key(|span| span.last);
        let mut by_end = by_end.into_iter().peekable();
        for span in &self.spans {
            while let Some(over) = by_end.next_if(|earlier| earlier.last < span.first) {
                allocator.give_back(plan.offsets[over.buffer], over.bytes);
            }
            let offset = allocator.take(span.bytes);
            plan.offsets[span.buffer] = offset;
            plan.arena_bytes = plan.arena_bytes.max(offset.saturating_add(span.bytes));
            self.schedule.limits.check_memory(plan.arena_bytes).map_err(|error| error.context("working memory"))?;
        }
        Ok(plan)
    }
}

#[derive(Default)]
struct BestFit {
    end: usize,
    /// The start and length of each, in order. Real models have a handful, for which a list is quickest.
    gaps: Vec<(usize, usize)>,
}

impl BestFit {
    /// Beyond this the shortest gap is given up, which keeps the time linear for any graph.
    const MOST_GAPS: usize = 512;

    fn shortest_gap(&self, at_least: usize) -> Option<usize> {
        (0..self.gaps.len()).filter(|&at| self.gaps[at].1 >= at_least).min_by_key(|&at| self.gaps[at].1)
    }
}

impl Allocator for BestFit {
    fn take(&mut self, bytes: usize) -> usize {
        let Some(at) = self.shortest_gap(bytes) else {
            let last = self.gaps.pop_if(|(start, length)| *start + *length == self.end);
            let start = last.map_or(self.end, |(start, _)| start);
            self.end = start.saturating_add(bytes);
            return start;
        };
        let (start, length) = self.gaps[at];
        if length == bytes {
            self.gaps.remove(at);
        } else {
            self.gaps[at] = (start + bytes, length - bytes);
        }
        start
    }

    fn give_back(&mut self, offset: usize, mut bytes: usize) {
        let at = self.gaps.partition_point(|&(start, _)| start < offset);
        if self.gaps.get(at).is_some_and(|&(start, _)| start == offset + bytes) {
            bytes += self.gaps.remove(at).1;
        }
        match self.gaps[..at].last_mut() {
            Some((start, length)) if *start + *length == offset => *length += bytes,
            _ => self.gaps.insert(at, (offset, bytes)),
        }
        if self.gaps.len() > Self::MOST_GAPS {
            self.gaps.remove(self.shortest_gap(0).unwrap_or(0));
        }
    }
}
