//! Memory that several threads fill.

use megenginelite_graph::{AlignedBytes, Result};

/// The alignment of weights, temporaries and scratch space: one cache line.
pub const ALIGNMENT: usize = 64;

/// Zeroed bytes that are reached only through a pointer.
pub struct Aligned {
    start: *mut u8,
    _owner: AlignedBytes,
}

// SAFETY: `start` points into memory that the owner holds alone; whoever writes through it keeps others out.
unsafe impl Send for Aligned {}
// SAFETY: as above.
unsafe impl Sync for Aligned {}

impl Aligned {
    pub fn zeroed(bytes: usize) -> Result<Self> {
        let mut owner = AlignedBytes::zeroed(bytes)?;
        Ok(Self { start: owner.as_mut_ptr(), _owner: owner })
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }
}
