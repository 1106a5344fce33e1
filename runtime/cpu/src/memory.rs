//! Aligned, zeroed memory for packed weights.

use std::ptr::NonNull;

use megenginelite_graph::{Result, error};

/// The alignment of weights, temporaries and scratch space: one cache line.
pub const ALIGNMENT: usize = 64;

/// Zeroed bytes aligned to [`ALIGNMENT`].
pub struct Aligned {
    start: NonNull<u8>,
    _owner: Owner,
}

#[expect(dead_code, reason = "held only to be dropped")]
enum Owner {
    Heap(Vec<u8>),
    Pages(memmap2::MmapMut),
}

// SAFETY: `start` points into memory that the owner holds alone; whoever writes through it keeps others out.
unsafe impl Send for Aligned {}
// SAFETY: as above.
unsafe impl Sync for Aligned {}

/// Packing a large model spends more time in page faults than in copying, unless pages are this large.
const HUGE_PAGE: usize = 2 << 20;

impl Aligned {
    pub fn zeroed(bytes: usize) -> Result<Self> {
        let refused = || error!(OutOfMemory, "cannot allocate {bytes} bytes for packed weights");
        let alignment = if bytes >= HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT };
        let padded = bytes.checked_add(alignment).ok_or_else(refused)?;
        let (base, owner) = if bytes >= HUGE_PAGE {
            let mut pages = memmap2::MmapMut::map_anon(padded).map_err(|_| refused())?;
            // Only advice: without huge pages, everything still works.
            #[cfg(target_os = "linux")]
            if crate::knob(23, 1) == 1 {
                let _ = pages.advise_range(memmap2::Advice::HugePage, pages.as_ptr().align_offset(HUGE_PAGE), bytes);
            }
            (pages.as_mut_ptr(), Owner::Pages(pages))
        } else {
            let mut heap = bytemuck::try_zeroed_vec(padded).map_err(|()| refused())?;
            (heap.as_mut_ptr(), Owner::Heap(heap))
        };
        let start = NonNull::new(base.wrapping_add(base.align_offset(alignment))).ok_or_else(refused)?;
        Ok(Self { start, _owner: owner })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}
