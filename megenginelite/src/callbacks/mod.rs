//! Passes Rust closures through the C callbacks that carry no user data.
//!
//! Each kind has a fixed number of slots, and a C function for each slot. No panic leaves one.

mod affinity;
mod allocator;
mod cipher;
mod info_parser;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

pub(crate) use affinity::{AffinityTrampoline, affinity_trampoline};
pub use allocator::Allocator;
pub(crate) use allocator::{StaticAllocator, allocator_trampolines};
pub(crate) use cipher::cipher_trampoline;
pub use info_parser::PackedSettings;
pub(crate) use info_parser::info_parser_trampoline;

use crate::{Error, ErrorKind, Result, lock};

const SLOTS: usize = 32;

/// The instance of a const-generic function for one slot.
macro_rules! instance {
    ($function:ident, $slot:expr) => {
        instance!($function, $slot, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    ($function:ident, $slot:expr, $($index:literal)*) => {{
        // In two steps, as Rust 1.94 would otherwise take the first function's own type for that of all.
        let instances = [$($function::<$index>),*];
        let instances: [_; super::SLOTS] = instances;
        Some(instances[$slot])
    }};
}
use instance;

struct Slots<T>(Mutex<[Option<Arc<T>>; SLOTS]>);

impl<T> Slots<T> {
    const fn new() -> Self {
        Self(Mutex::new([const { None }; SLOTS]))
    }

    fn claim(&'static self, what: &str, value: T) -> Result<Registration<T>> {
        let mut slots = lock(&self.0);
        let index = slots.iter().position(Option::is_none).ok_or_else(|| {
            Error::new(ErrorKind::Limit, format!("at most {SLOTS} different {what} can be in use at once"))
        })?;
        slots[index] = Some(Arc::new(value));
        Ok(Registration { slots: self, index })
    }

    /// `None` if the slot is empty or the call panics.
    fn call<R>(&self, index: usize, call: impl FnOnce(&T) -> R) -> Option<R> {
        let value = lock(&self.0)[index].clone()?;
        catch_unwind(AssertUnwindSafe(move || call(&value))).ok()
    }
}

/// Frees its slot when dropped.
pub(crate) struct Registration<T: 'static> {
    slots: &'static Slots<T>,
    index: usize,
}

impl<T> Registration<T> {
    /// Leaves the slot taken for the rest of the process.
    pub(crate) fn keep(self) {
        std::mem::forget(self);
    }
}

impl<T> Drop for Registration<T> {
    fn drop(&mut self) {
        // Dropped after the lock is released, since a closure may own other slots.
        let _closure = lock(&self.slots.0)[self.index].take();
    }
}
