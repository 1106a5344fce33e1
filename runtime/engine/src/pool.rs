//! Memory for the tensors that pass between segments, which come and go at every run.

use std::sync::{Arc, Mutex};

use megenginelite_gpu::Spares;
use megenginelite_graph::Result;

use crate::{Device, DeviceId, Memory, lock};

/// On each device.
const MOST_SPARE_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<(DeviceId, Spares<Memory>)>>);

impl Pool {
    fn with_spares<T>(&self, device: DeviceId, work: impl FnOnce(&mut Spares<Memory>) -> T) -> T {
        let mut devices = lock(&self.0);
        let position = devices.iter().position(|(id, _)| *id == device).unwrap_or_else(|| {
            devices.push((device, Spares::new(MOST_SPARE_BYTES)));
            devices.len() - 1
        });
        work(&mut devices[position].1)
    }

    pub(crate) fn take(self: &Arc<Self>, device: &Device, bytes: usize) -> Result<Pooled> {
        let id = device.id();
        let memory = match self.with_spares(id, |spares| spares.take(bytes).ok_or_else(|| spares.block_bytes(bytes))) {
            Ok(memory) => memory,
            Err(block_bytes) => {
                let memory = Memory::unfilled(device, block_bytes)?;
                self.with_spares(id, |spares| spares.note_in_use(bytes));
                memory
            }
        };
        Ok(Pooled { memory: Some(memory), bytes, device: id, pool: self.clone() })
    }

    pub(crate) fn release_spare(&self) {
        let spare: Vec<_> = lock(&self.0).iter_mut().map(|(_, spares)| spares.drain()).collect();
        drop(spare);
    }
}

/// Bytes of unspecified content, which go back to their [`Workspace`](crate::Workspace) when dropped.
pub struct Pooled {
    memory: Option<Memory>,
    bytes: usize,
    device: DeviceId,
    pool: Arc<Pool>,
}

impl Pooled {
    /// Aligned to 64 bytes. Host memory is initialised, so it may be made a slice.
    pub fn as_ptr(&self) -> *mut u8 {
        self.memory.as_ref().map_or(std::ptr::null_mut(), Memory::as_ptr)
    }

    /// As many as were asked for.
    pub fn len(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take() {
            // The surplus is freed once the pool is unlocked.
            drop(self.pool.with_spares(self.device, |spares| spares.give_back(self.bytes, memory)));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Device, Workspace};

    #[test]
    fn a_buffer_is_handed_out_again_only_once_it_is_back() {
        let workspace = Workspace::default();
        let take = |bytes| workspace.buffer(&Device::Cpu, bytes).unwrap();
        let (first, second) = (take(1000), take(1000));
        let (address, other) = (first.as_ptr(), second.as_ptr());
        // SAFETY: the buffer has this byte.
        let byte = |buffer: &crate::Pooled| unsafe { buffer.as_ptr().replace(7) };
        assert!(address != other && byte(&first) == 0);
        drop(first);
        let again = take(990);
        assert_eq!((again.as_ptr(), again.len(), byte(&again)), (address, 990, 7));
        drop(again);
        workspace.release_spare();
        assert_eq!(byte(&take(1000)), 0);
        assert!(take(0).is_empty() && workspace.buffer(&Device::Cpu, usize::MAX).is_err());
    }
}
