//! The working memory of an instance: the counters of split products, and after them whatever the running plan needs.

use std::sync::Arc;

use megenginelite_graph::{ErrorKind, ensure};

use crate::driver::Driver;
use crate::plan::Plan;
use crate::{DeviceBuffer, Gpu, Result, Stream};

/// Gives a buffer of the size that it is asked for, on the instance's GPU and aligned to 256 bytes.
pub type Allocator = Box<dyn Fn(usize) -> Result<DeviceBuffer> + Send>;

/// More than a large GPU's split products need, so that the rest seldom has to move for them.
const LEAST_COUNTER_BYTES: usize = 2048;
/// The arena doubles up to this size, and then grows by a quarter.
const SMALL: usize = 256 << 20;

pub(super) struct Arena {
    gpu: Arc<Gpu>,
    memory: Option<DeviceBuffer>,
    allocator: Option<Allocator>,
    counter_bytes: usize,
    /// Kernels leave them so, unless a run fails.
    counters_are_zero: bool,
}

impl Arena {
    pub fn new(gpu: &Arc<Gpu>, allocator: Option<Allocator>) -> Self {
        Self { gpu: gpu.clone(), memory: None, allocator, counter_bytes: LEAST_COUNTER_BYTES, counters_are_zero: false }
    }

    fn len(&self) -> usize {
        self.memory.as_ref().map_or(0, DeviceBuffer::len)
    }

    /// For the counters of `plan`, and `bytes` after them.
    pub fn has_room(&self, plan: &Plan, bytes: usize) -> bool {
        4 * plan.counters <= self.counter_bytes && self.counter_bytes + bytes <= self.len()
    }

    /// The content is lost. The old memory is freed first, and spare room is taken only if it can be had.
    pub fn grow(&mut self, plan: &Plan, bytes: usize) -> Result<()> {
        let old = self.len();
        self.release();
        self.counter_bytes = self.counter_bytes.max((4 * plan.counters).next_power_of_two());
        let needed = self.counter_bytes + bytes;
        let roomy = old + if old < SMALL { old } else { old / 4 };
        let roomy = (roomy > needed).then(|| self.allocate(roomy));
        self.memory = Some(match roomy {
            Some(Err(error)) if error.kind() == ErrorKind::OutOfMemory => self.allocate(needed)?,
            Some(memory) => memory?,
            None => self.allocate(needed)?,
        });
        Ok(())
    }

    fn allocate(&self, bytes: usize) -> Result<DeviceBuffer> {
        let Some(allocate) = &self.allocator else { return DeviceBuffer::new(&self.gpu, bytes) };
        let memory = allocate(bytes)?;
        let fits = memory.len() >= bytes && Arc::ptr_eq(memory.gpu(), &self.gpu);
        ensure!(fits, InvalidArgument, "the allocator gave no {bytes} bytes of this GPU");
        Ok(memory)
    }

    pub fn release(&mut self) {
        (self.memory, self.counters_are_zero) = (None, false);
    }

    pub fn memory(&self) -> Option<&DeviceBuffer> {
        self.memory.as_ref()
    }

    pub fn counters(&self) -> u64 {
        self.memory.as_ref().map_or(0, |memory| memory.as_ptr() as u64)
    }

    /// The address of what follows the counters.
    pub fn temporaries(&self) -> u64 {
        self.counters() + self.counter_bytes as u64
    }

    /// Queues a fill if `plan` needs one. The stream must be waited for before the arena is released.
    pub fn clear_counters(&mut self, plan: &Plan, driver: &dyn Driver, stream: &Stream) -> Result<()> {
        if plan.counters > 0 && !self.counters_are_zero && self.memory.is_some() {
            // SAFETY: the counters are the start of our memory.
            unsafe { driver.fill(self.counters(), 0, self.counter_bytes, stream.handle) }?;
            self.counters_are_zero = true;
        }
        Ok(())
    }

    pub fn distrust_counters(&mut self) {
        self.counters_are_zero = false;
    }
}
