//! Device memory.

use std::any::Any;
use std::sync::Arc;

use crate::driver::Transfer;
use crate::{Error, ErrorKind, Gpu, PinnedBuffer, Result};

/// Bytes on a GPU. Copies and fills are checked against its length, and are complete when they return.
#[derive(Debug)]
pub struct DeviceBuffer {
    gpu: Arc<Gpu>,
    address: u64,
    len: usize,
    owner: Owner,
}

#[derive(Debug)]
enum Owner {
    Buffer,
    Caller,
    /// Frees the memory when it is dropped.
    Guard {
        _guard: Box<dyn Any + Send + Sync>,
    },
}

impl DeviceBuffer {
    /// Allocates `len` bytes, of unspecified content.
    pub fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let address = gpu.exclusively(|driver| driver.allocate(len.max(1))).map_err(|error| {
            Error::new(error.kind(), format!("cannot allocate {len} bytes on {}: {error}", gpu.info().id()))
        })?;
        Ok(Self { gpu: gpu.clone(), address, len, owner: Owner::Buffer })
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
        Self { gpu: gpu.clone(), address: address as u64, len, owner: Owner::Caller }
    }

    /// Wraps memory that is given back by dropping `guard`.
    ///
    /// # Safety
    /// `address` must be that of `len` bytes on `gpu`, which last as long as `guard`.
    pub unsafe fn external(gpu: &Arc<Gpu>, address: *mut u8, len: usize, guard: impl Any + Send + Sync) -> Self {
        Self { gpu: gpu.clone(), address: address as u64, len, owner: Owner::Guard { _guard: Box::new(guard) } }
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
        if let Owner::Buffer = self.owner {
            // SAFETY: we allocated it, and every run that borrowed it has been waited for.
            self.gpu.release(|driver| unsafe { driver.free(self.address) });
        }
    }
}
