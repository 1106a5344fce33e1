//! The caller's allocator, as a source of working memory.

use std::ffi::{c_int, c_void};

use megenginelite_engine::{Device, Memory, Workspace};
use megenginelite_graph::{Result, ensure};
use megenginelite_sys::lite::*;

use crate::Shared;
use crate::convert::to_lite_device;

/// What GPU drivers give, and what their kernels count on.
const ALIGN: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Allocator(pub(super) LiteAllocate, pub(super) LiteFree);

/// Frees its memory when dropped.
struct Block {
    memory: Shared<*mut c_void>,
    free: LiteFree,
    device: (LiteDeviceType, c_int),
}

impl Allocator {
    pub(super) fn workspace(self, device: Device) -> Workspace {
        // SAFETY: the allocator is told the size and the device, and only networks on that device share a workspace.
        unsafe { Workspace::with_allocator(move |bytes| self.allocate(&device, bytes)) }
    }

    fn allocate(self, device: &Device, bytes: usize) -> Result<Memory> {
        let (code, index) = to_lite_device(device.id());
        // SAFETY: the function keeps to the header.
        let memory = self.0.map(|allocate| unsafe { allocate(code, index, bytes, ALIGN) }).unwrap_or_default();
        ensure!(!memory.is_null(), OutOfMemory, "the network's allocator has no {bytes} bytes to give");
        let block = Block { memory: Shared(memory), free: self.1, device: (code, index) };
        // The CPU back end aligns its memory itself, so an allocator may be plain `malloc`.
        let aligned = code == LITE_CPU || memory.addr().is_multiple_of(ALIGN);
        ensure!(aligned, InvalidArgument, "the network's allocator gave {memory:p}, which is not aligned to {ALIGN}");
        // SAFETY: the memory is ours until the block is dropped.
        unsafe {
            Memory::zero(device, memory.cast(), bytes)?;
            Ok(Memory::external(memory.cast(), bytes, block))
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the memory came from the same allocator, and is not used again.
        self.free.inspect(|free| unsafe { free(self.device.0, self.device.1, self.memory.0) });
    }
}
