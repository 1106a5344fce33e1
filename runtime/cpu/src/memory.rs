//! Memory that several threads fill.

use megenginelite_graph::{AlignedBytes, Result};

/// The alignment of weights, temporaries and scratch space: one cache line.
pub const ALIGNMENT: usize = 64;

/// Zeroed bytes that are reached only through a pointer.
pub struct Aligned {
    start: Pointer,
    _owner: AlignedBytes,
}

impl Aligned {
    pub fn zeroed(bytes: usize) -> Result<Self> {
        let mut owner = AlignedBytes::zeroed(bytes)?;
        Ok(Self { start: owner.as_mut_ptr().into(), _owner: owner })
    }

    pub fn start(&self) -> *mut u8 {
        self.start.at(0)
    }
}

/// An address that threads may share.
#[derive(Clone, Copy)]
pub struct Pointer(*mut u8);

// SAFETY: this only computes addresses; whoever follows them answers for that.
unsafe impl Send for Pointer {}
// SAFETY: as above.
unsafe impl Sync for Pointer {}

impl From<*mut u8> for Pointer {
    fn from(address: *mut u8) -> Self {
        Self(address)
    }
}

impl Pointer {
    #[inline]
    pub fn at(self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }
}
