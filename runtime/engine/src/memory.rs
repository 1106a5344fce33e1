//! Memory on any device, for callers that keep their own tensors.

use megenginelite_gpu::{DeviceBuffer, PinnedBuffer};
use megenginelite_graph::{AlignedBytes, Result};

use crate::Device;

/// Zeroed bytes at a fixed address, which are reached only through [`Memory::as_ptr`].
pub struct Memory {
    pointer: *mut u8,
    len: usize,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: the pointer is into `_owner`, which is `Send`; this type never dereferences it.
unsafe impl Send for Memory {}
// SAFETY: as above; whoever uses the pointer orders their own accesses.
unsafe impl Sync for Memory {}

impl Memory {
    /// `len` bytes in the memory of `device`.
    pub fn new(device: &Device, len: usize) -> Result<Self> {
        match device {
            Device::Cpu => {
                let mut bytes = AlignedBytes::zeroed(len)?;
                Ok(Self { pointer: bytes.as_mut_ptr(), len, _owner: Box::new(bytes) })
            }
            Device::Gpu(gpu) => {
                let buffer = DeviceBuffer::new(gpu, len)?;
                buffer.fill(0, len, 0)?;
                Ok(Self { pointer: buffer.as_ptr(), len, _owner: Box::new(buffer) })
            }
        }
    }

    /// As [`Self::new`], but a GPU's are not set to zeros.
    pub(crate) fn unfilled(device: &Device, len: usize) -> Result<Self> {
        let Device::Gpu(gpu) = device else { return Self::new(device, len) };
        let buffer = DeviceBuffer::new(gpu, len)?;
        Ok(Self { pointer: buffer.as_ptr(), len, _owner: Box::new(buffer) })
    }

    /// `len` bytes of host memory that `device` copies quickly.
    pub fn pinned(device: &Device, len: usize) -> Result<Self> {
        let Device::Gpu(gpu) = device else { return Self::new(device, len) };
        let buffer = PinnedBuffer::new(gpu, len)?;
        Ok(Self { pointer: buffer.as_raw(), len, _owner: Box::new(buffer) })
    }

    /// Someone else's memory, which is given back by dropping `owner`.
    ///
    /// # Safety
    /// `pointer` must be that of `len` initialised bytes, which nothing else uses while `owner` lives.
    pub unsafe fn external(pointer: *mut u8, len: usize, owner: impl Send + Sync + 'static) -> Self {
        Self { pointer, len, _owner: Box::new(owner) }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.pointer
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Copies `len` bytes, and waits for that. The two ranges may overlap.
    ///
    /// # Safety
    /// Each pointer must be valid for `len` bytes on its device, and nothing else may be using what is written.
    pub unsafe fn copy(to: (&Device, *mut u8), from: (&Device, *const u8), len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for both ranges. Host slices are made only where the other end is a GPU's.
        unsafe {
            let wrap = |gpu, pointer: *const u8| DeviceBuffer::from_raw(gpu, pointer.cast_mut(), len);
            match (to.0, from.0) {
                (Device::Cpu, Device::Cpu) => std::ptr::copy(from.1, to.1, len),
                (Device::Cpu, Device::Gpu(gpu)) => {
                    wrap(gpu, from.1).read(0, std::slice::from_raw_parts_mut(to.1, len))?
                }
                (Device::Gpu(gpu), Device::Cpu) => wrap(gpu, to.1).write(0, std::slice::from_raw_parts(from.1, len))?,
                (Device::Gpu(gpu), Device::Gpu(source)) => {
                    wrap(gpu, to.1).copy_from(0, &wrap(source, from.1), 0, len)?
                }
            }
        }
        Ok(())
    }

    /// Sets `len` bytes to 0, and waits for that.
    ///
    /// # Safety
    /// As for the target of [`Memory::copy`].
    pub unsafe fn zero(device: &Device, pointer: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe {
            match device {
                _ if len == 0 => {}
                Device::Cpu => pointer.write_bytes(0, len),
                Device::Gpu(gpu) => DeviceBuffer::from_raw(gpu, pointer, len).fill(0, len, 0)?,
            }
        }
        Ok(())
    }
}
