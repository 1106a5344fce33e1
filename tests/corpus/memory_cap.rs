//! Refuses allocations past a cap, as a small machine would. Code that cannot take a refusal then aborts the tests.
//!
//! Large buffers are mapped and never reach the allocator, so the system is asked about those.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CAP: usize = 1 << 30;

/// Whether the process has ever had more than the cap in memory. Only Linux says.
pub fn was_exceeded() -> bool {
    cfg!(target_os = "linux") && {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        peak.trim().parse::<usize>().unwrap() * 1024 > CAP
    }
}

struct Capped(AtomicUsize);

#[global_allocator]
static ALLOCATOR: Capped = Capped(AtomicUsize::new(0));

impl Capped {
    fn within_cap(&self, size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        let reserved = self.0.fetch_update(Relaxed, Relaxed, |used| used.checked_add(size).filter(|&used| used <= CAP));
        if reserved.is_ok() { allocate() } else { std::ptr::null_mut() }
    }
}

// SAFETY: every call goes to the system allocator unchanged, or fails with null as any allocation may.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract, which is the system allocator's too.
        self.within_cap(layout.size(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for `alloc`.
        self.within_cap(layout.size(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the pointer came from the system allocator with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
