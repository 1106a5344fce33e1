//! Page-locked host memory. Locking and unlocking pages takes longer than many a run, so blocks are reused.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use crate::device::lock;
use crate::{Error, ErrorKind, Gpu, Result, Spares};

const MOST_SPARE_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug)]
struct Allocation(NonNull<u8>);

// SAFETY: whoever has a block owns its bytes, as with a `Box<[u8]>`.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

/// The pinned memory of one GPU.
pub(crate) struct PinnedPool {
    spares: Mutex<Spares<Allocation>>,
    /// The length of every block, by its address.
    blocks: Mutex<BTreeMap<usize, usize>>,
}

impl Default for PinnedPool {
    fn default() -> Self {
        Self { spares: Mutex::new(Spares::new(MOST_SPARE_BYTES)), blocks: Mutex::default() }
    }
}

impl PinnedPool {
    /// Whether `pointer` is into one of our blocks.
    pub fn holds(&self, pointer: *const u8) -> bool {
        lock(&self.blocks).range(..=pointer.addr()).next_back().is_some_and(|(start, len)| pointer.addr() < start + len)
    }

    /// Returns whether there was any.
    pub fn release_spare(&self, gpu: &Gpu) -> bool {
        let spare = lock(&self.spares).drain();
        self.free(gpu, &spare);
        !spare.is_empty()
    }

    fn take(&self, gpu: &Gpu, bytes: usize) -> Result<Allocation> {
        // A forked child does not inherit pinned pages.
        crate::check_not_forked()?;
        if let Some(block) = lock(&self.spares).take(bytes) {
            return Ok(block);
        }
        let len = lock(&self.spares).block_bytes(bytes);
        let allocate = || gpu.exclusively(|driver| driver.allocate_pinned(len));
        let pointer = match allocate() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.release_spare(gpu) => {
                tracing::warn!("{error}; freeing spare memory and trying again");
                allocate()?
            }
            outcome => outcome?,
        };
        let refused = || Error::new(ErrorKind::OutOfMemory, format!("cannot pin {bytes} bytes of host memory"));
        let block = Allocation(NonNull::new(pointer).ok_or_else(refused)?);
        lock(&self.blocks).insert(pointer.addr(), len);
        lock(&self.spares).note_in_use(bytes);
        Ok(block)
    }

    fn free(&self, gpu: &Gpu, blocks: &[Allocation]) {
        for Allocation(pointer) in blocks {
            lock(&self.blocks).remove(&pointer.addr().get());
            // SAFETY: we allocated it, and it was given back.
            gpu.release(|driver| unsafe { driver.free_pinned(pointer.as_ptr()) });
        }
    }
}

/// Page-locked host memory, which a GPU copies faster. It starts as zeros, and dereferences to its bytes.
#[derive(Debug)]
pub struct PinnedBuffer {
    gpu: Arc<Gpu>,
    block: Allocation,
    len: usize,
}

impl PinnedBuffer {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let block = gpu.pinned.take(gpu, len)?;
        // SAFETY: the block is ours, and has at least `len` writable bytes.
        unsafe { block.0.write_bytes(0, len) };
        Ok(Self { gpu: gpu.clone(), block, len })
    }

    /// The address of the bytes, for the host and for kernels.
    pub fn as_raw(&self) -> *mut u8 {
        self.block.0.as_ptr()
    }
}

impl Deref for PinnedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: we own `len` initialised bytes.
        unsafe { std::slice::from_raw_parts(self.as_raw(), self.len) }
    }
}

impl DerefMut for PinnedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.as_raw(), self.len) }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        let pool = &self.gpu.pinned;
        let surplus = lock(&pool.spares).give_back(self.len, self.block);
        pool.free(&self.gpu, &surplus);
    }
}
