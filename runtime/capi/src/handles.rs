//! Hands objects to C.
//!
//! For the safe crate a handle is the object's address. For C callers it is a number that is never reused, looked up
//! on each call: Lite's clients destroy handles that are already dead, which must not hit a newer object.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use megenginelite_graph::{Result, error};

use crate::{args, lock};

static CHECKED: AtomicBool = AtomicBool::new(false);
static NEXT_NUMBER: AtomicUsize = AtomicUsize::new(1);

/// Makes a dead or made-up handle an error. Call it before anything in the table.
pub fn check_handles() {
    CHECKED.store(true, Ordering::Relaxed);
}

pub(crate) struct Registry<T> {
    what: &'static str,
    live: Mutex<BTreeMap<usize, Arc<T>>>,
}

impl<T> Registry<T> {
    pub(crate) const fn new(what: &'static str) -> Self {
        Self { what, live: Mutex::new(BTreeMap::new()) }
    }

    pub(crate) fn insert(&self, object: Arc<T>) -> *mut c_void {
        if !CHECKED.load(Ordering::Relaxed) {
            return Arc::into_raw(object).cast_mut().cast();
        }
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        lock(&self.live).insert(number, object);
        std::ptr::without_provenance_mut(number)
    }

    /// # Safety
    /// Unless handles are checked, `handle` must be null or live.
    pub(crate) unsafe fn get(&self, handle: *mut c_void) -> Result<Arc<T>> {
        if handle.is_null() {
            return Err(args::null(self.what));
        }
        if CHECKED.load(Ordering::Relaxed) {
            let object = lock(&self.live).get(&handle.addr()).cloned();
            return object.ok_or_else(|| error!(InvalidArgument, "{} was destroyed, or never made", self.what));
        }
        // SAFETY: a live handle holds one count of its `Arc`.
        unsafe {
            Arc::increment_strong_count(handle.cast::<T>());
            Ok(Arc::from_raw(handle.cast()))
        }
    }

    /// # Safety
    /// Unless handles are checked, `handle` must be live. It is dead afterwards.
    pub(crate) unsafe fn remove(&self, handle: *mut c_void) -> Option<Arc<T>> {
        if CHECKED.load(Ordering::Relaxed) {
            return lock(&self.live).remove(&handle.addr());
        }
        // SAFETY: a live handle holds one count of its `Arc`.
        Some(unsafe { Arc::from_raw(handle.cast()) })
    }
}
