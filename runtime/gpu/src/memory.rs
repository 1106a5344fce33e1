//! Device memory and pinned host memory.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::driver::Transfer;
use crate::{Error, ErrorKind, Gpu, Result};

/// Bytes on a GPU. Copies and fills are checked against its length, and are complete when they return.
#[derive(Debug)]
pub struct DeviceBuffer {
    gpu: Arc<Gpu>,
    address: u64,
    len: usize,
    owned: bool,
}

impl DeviceBuffer {
    /// Allocates `len` bytes, of unspecified content.
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let address = gpu.exclusively(|driver| driver.allocate(len.max(1))).map_err(|error| {
            Error::new(error.kind(), format!("cannot allocate {len} bytes on {}: {error}", gpu.info().id()))
        })?;
        Ok(Self { gpu: gpu.clone(), address, len, owned: true })
    }

    /// Allocates a copy of `bytes`.
    pub fn from_bytes(gpu: &Arc<Gpu>, bytes: &[u8]) -> Result<Self> {
        let buffer = Self::new(gpu, bytes.len())?;
        buffer.write(0, bytes)?;
        Ok(buffer)
    }

    /// Wraps memory that someone else allocated, and never frees it.
    ///
    /// # Safety
    /// `address` must be that of `len` bytes on `gpu`, which outlive the result.
    pub unsafe fn from_raw(gpu: &Arc<Gpu>, address: *mut u8, len: usize) -> Self {
        Self { gpu: gpu.clone(), address: address as u64, len, owned: false }
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    /// The device address, which the host must not dereference.
    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of `len` bytes from `offset`, if they lie inside.
    pub(crate) fn range(&self, offset: usize, len: usize) -> Result<u64> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            let message = format!("{len} bytes at offset {offset} do not fit a device buffer of {}", self.len);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(self.address + offset as u64)
    }

    /// Copies `bytes` in, starting at `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.transfer(Transfer::Upload { to: self.range(offset, bytes.len())?, from: bytes.as_ptr() }, bytes.len())
    }

    /// Fills `bytes` with what lies at `offset`.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.transfer(
            Transfer::Download { to: bytes.as_mut_ptr(), from: self.range(offset, bytes.len())? },
            bytes.len(),
        )
    }

    /// Copies `len` bytes of `source` in. It may be on another GPU, or overlap.
    pub fn copy_from(&self, offset: usize, source: &DeviceBuffer, source_offset: usize, len: usize) -> Result<()> {
        let (to, from) = (self.range(offset, len)?, source.range(source_offset, len)?);
        if Arc::ptr_eq(&self.gpu, &source.gpu) && to.abs_diff(from) >= len as u64 {
            return self.transfer(Transfer::Within { to, from }, len);
        }
        let mut staged = PinnedBuffer::new(&source.gpu, len)?;
        source.read(source_offset, &mut staged)?;
        self.write(offset, &staged)
    }

    /// Sets `len` bytes from `offset` to `value`.
    pub fn fill(&self, offset: usize, len: usize, value: u8) -> Result<()> {
        let address = self.range(offset, len)?;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the range is ours, and `transfer` waits for the fill.
        self.gpu.transfer(|driver, stream| unsafe { driver.fill(address, value, len, stream) })
    }

    fn transfer(&self, ends: Transfer, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: each caller above checked both ends and borrows them until the copy is over.
        self.gpu.transfer(|driver, stream| unsafe { driver.copy(ends, len, stream) })
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: we allocated it, and every run that borrowed it has been waited for.
            self.gpu.release(|driver| unsafe { driver.free(self.address) });
        }
    }
}

/// Page-locked host memory, which a GPU copies faster. It starts as zeros, and dereferences to its bytes.
#[derive(Debug)]
pub struct PinnedBuffer {
    gpu: Arc<Gpu>,
    pointer: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for PinnedBuffer {}
// SAFETY: as above.
unsafe impl Sync for PinnedBuffer {}

impl PinnedBuffer {
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let pointer = gpu.exclusively(|driver| driver.allocate_pinned(len.max(1)))?;
        let pointer = NonNull::new(pointer)
            .ok_or_else(|| Error::new(ErrorKind::OutOfMemory, format!("cannot pin {len} bytes of host memory")))?;
        // SAFETY: the driver gave us `len` writable bytes.
        unsafe { pointer.write_bytes(0, len) };
        Ok(Self { gpu: gpu.clone(), pointer, len })
    }

    /// The address of the bytes, for the host and for kernels.
    pub fn as_raw(&self) -> *mut u8 {
        self.pointer.as_ptr()
    }
}

impl Deref for PinnedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: we own `len` initialised bytes.
        unsafe { std::slice::from_raw_parts(self.pointer.as_ptr(), self.len) }
    }
}

impl DerefMut for PinnedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.pointer.as_ptr(), self.len) }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: we allocated it, and nothing borrows it.
        self.gpu.release(|driver| unsafe { driver.free_pinned(self.pointer.as_ptr()) });
    }
}
