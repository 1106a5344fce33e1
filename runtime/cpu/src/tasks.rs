//! Work as threads share it.

use std::ops::Range;

use megenginelite_graph::Result;

use crate::frame::Frame;

/// Work that is split into tasks, which write disjoint parts of the output.
pub trait Kernel: Send + Sync {
    fn tasks(&self) -> usize;

    /// The memory that a task needs for itself.
    fn scratch_bytes(&self) -> usize {
        0
    }

    fn banded(&self) -> Option<&dyn Banded> {
        None
    }

    /// # Safety
    /// `frame` holds the buffers that this kernel was planned for, and earlier kernels have finished. `task` is below
    /// `self.tasks()` and runs once. `scratch` is aligned, has `self.scratch_bytes()`, and is this thread's alone.
    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()>;
}

/// A kernel that can compute any whole rows of its output alone.
pub trait Banded {
    /// `rows` are counted over all images.
    ///
    /// # Safety
    /// As for [`Kernel::run`], but only the input rows under these need be there.
    unsafe fn run_rows(&self, frame: &Frame, rows: Range<usize>, scratch: *mut u8);
}

/// Part number `index` of `total` items in `parts` nearly equal parts.
pub fn part(total: usize, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| index * (total / parts) + index.min(total % parts);
    start(index)..start(index + 1)
}
