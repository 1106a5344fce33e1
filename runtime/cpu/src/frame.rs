//! How a planned kernel finds its memory during a run.

use std::marker::PhantomData;

use crate::memory::ALIGNMENT;

/// A byte in one of a step's slots: its operands in order, and then memory of its own.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub slot: usize,
    pub offset: usize,
}

/// The start of each slot of a step.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    starts: &'a [*mut u8],
    /// Slots that this thread keeps elsewhere.
    moved: [(usize, *mut u8); 2],
    /// Of the loop that the step is in.
    pub trip: usize,
}

// SAFETY: a frame only computes addresses; whoever follows them answers for that.
unsafe impl Sync for Frame<'_> {}

impl<'a> Frame<'a> {
    pub fn new(starts: &'a [*mut u8]) -> Self {
        Self { starts, moved: [(usize::MAX, std::ptr::null_mut()); 2], trip: 0 }
    }

    pub fn on_trip(self, trip: usize) -> Self {
        Self { trip, ..self }
    }

    /// The frame of the next step of a chain, after one that has `slots`.
    pub fn after(self, slots: usize) -> Self {
        Self::new(&self.starts[slots..])
    }

    /// This frame with `slot` starting at `start`. Only the last two such moves hold.
    pub fn with(self, slot: usize, start: *mut u8) -> Self {
        Self { moved: [self.moved[1], (slot, start)], ..self }
    }

    pub fn has_moved(&self, address: &Address) -> bool {
        self.moved.iter().any(|(slot, _)| *slot == address.slot)
    }

    #[inline]
    pub fn at(&self, address: &Address) -> *mut u8 {
        let moved = self.moved.iter().find(|(slot, _)| *slot == address.slot);
        moved.map_or_else(|| self.starts[address.slot], |&(_, start)| start).wrapping_add(address.offset)
    }
}

/// An array in a task's scratch memory. Sizes saturate, and are checked against the memory limit once planned.
#[derive(Clone, Copy)]
pub struct Scratch<T> {
    offset: usize,
    count: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Scratch<T> {
    pub fn first(count: usize) -> Self {
        Self { offset: 0, count, element: PhantomData }
    }

    /// An array that follows this one.
    pub fn then<U>(self, count: usize) -> Scratch<U> {
        Scratch { offset: self.end(), count, element: PhantomData }
    }

    pub fn end(self) -> usize {
        let end = self.offset.saturating_add(self.count.saturating_mul(size_of::<T>()));
        end.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
    }

    #[inline]
    pub fn within(self, scratch: *mut u8) -> *mut T {
        scratch.wrapping_add(self.offset).cast()
    }
}
