//! Aligned host memory.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::{Result, error};

const CACHE_LINE: usize = 64;
/// Filling a large buffer spends more time in page faults than in copying, unless pages are this large.
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes that start on a cache line. Pages that are never touched cost nothing.
#[derive(Default)]
pub struct AlignedBytes {
    heap: Vec<u8>,
    /// Used instead of the heap for a large buffer.
    pages: Option<MmapMut>,
    start: usize,
    len: usize,
}

impl AlignedBytes {
    pub fn zeroed(len: usize) -> Result<Self> {
        let refused = || error!(OutOfMemory, "cannot allocate {len} bytes of host memory");
        if len < HUGE_PAGE {
            let heap = bytemuck::try_zeroed_vec::<u8>(len + CACHE_LINE).map_err(|()| refused())?;
            return Ok(Self { start: heap.as_ptr().addr().wrapping_neg() % CACHE_LINE, heap, pages: None, len });
        }
        let pages = MmapMut::map_anon(len.saturating_add(HUGE_PAGE)).map_err(|_| refused())?;
        let start = pages.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        // Only advice: without huge pages, everything still works.
        #[cfg(target_os = "linux")]
        let _ = pages.advise_range(memmap2::Advice::HugePage, start, len);
        Ok(Self { heap: Vec::new(), pages: Some(pages), start, len })
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages.as_deref().unwrap_or(&self.heap)[self.start..][..self.len]
    }
}

impl DerefMut for AlignedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages.as_deref_mut().unwrap_or(&mut self.heap)[self.start..][..self.len]
    }
}
