//! Device and pinned memory: poisoned when fresh, and fenced by pages that fault.

use std::collections::BTreeMap;
use std::ptr;

use crate::status::{Error, Result, misuse};

/// NaN in every float type, and -1 in every integer.
pub const POISON: u8 = 0xff;
const ALIGNMENT: usize = 256;
/// Wide enough to catch an access that is whole rows out.
const GUARD: usize = 1 << 20;

pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Device(usize),
    Pinned,
    /// Host memory that we did not allocate.
    Pageable,
}

/// Ends as near to its upper guard as its alignment allows.
struct Allocation {
    mapping: usize,
    mapping_size: usize,
    start: usize,
    size: usize,
    place: Place,
}

impl Allocation {
    fn new(size: usize, place: Place) -> Option<Self> {
        let usable = size.checked_next_multiple_of(page_size())?;
        let mapping_size = usable.checked_add(2 * GUARD)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: this asks for new memory at no fixed address.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), mapping_size, libc::PROT_NONE, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return None;
        }
        let first = mapping as usize + GUARD;
        let start = first + usable - size.next_multiple_of(ALIGNMENT);
        let allocation = Self { mapping: mapping as usize, mapping_size, start, size, place };
        // SAFETY: the range lies within the new mapping, and is written only once it is writable.
        unsafe {
            if libc::mprotect(first as _, usable, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return None;
            }
            ptr::write_bytes(first as *mut u8, POISON, usable);
        }
        Some(allocation)
    }

    /// Whether the bytes on both sides that no guard page covers are untouched.
    fn margins_intact(&self) -> bool {
        let before = (self.start - ALIGNMENT).max(self.mapping + GUARD)..self.start;
        let after = self.start + self.size..self.mapping + self.mapping_size - GUARD;
        [before, after].into_iter().all(|margin| {
            // SAFETY: both margins lie in the readable part of the mapping.
            let bytes = unsafe { std::slice::from_raw_parts(margin.start as *const u8, margin.len()) };
            bytes == &[POISON; ALIGNMENT][..bytes.len()]
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: we own the mapping.
        unsafe { libc::munmap(self.mapping as _, self.mapping_size) };
    }
}

pub struct Memory {
    /// By the address of the mapping, guards included.
    allocations: BTreeMap<usize, Allocation>,
    pub capacity: usize,
    /// The most bytes ever in use on one device.
    pub peak: usize,
}

impl Memory {
    pub fn new(capacity: usize) -> Self {
        Self { allocations: BTreeMap::new(), capacity, peak: 0 }
    }

    pub fn count(&self) -> usize {
        self.allocations.len()
    }

    pub fn used(&self, place: Place) -> usize {
        self.allocations.values().filter(|block| block.place == place).map(|block| block.size).sum()
    }

    pub fn allocate(&mut self, size: usize, place: Place) -> Result<usize> {
        if size == 0 {
            return Ok(0);
        }
        let used = self.used(place).saturating_add(size);
        if place != Place::Pinned && used > self.capacity {
            return Err(Error::OutOfMemory);
        }
        let allocation = Allocation::new(size, place).ok_or(Error::OutOfMemory)?;
        if place != Place::Pinned {
            self.peak = self.peak.max(used);
        }
        let start = allocation.start;
        self.allocations.insert(allocation.mapping, allocation);
        Ok(start)
    }

    pub fn free(&mut self, address: usize, pinned: bool) -> Result {
        match self.find(address) {
            Some(block) if block.start == address && (block.place == Place::Pinned) == pinned => {
                let mapping = block.mapping;
                self.allocations.remove(&mapping);
                Ok(())
            }
            _ if address == 0 => Ok(()),
            _ => Err(misuse(Error::InvalidValue, format!("{address:#x} is not a live allocation of this kind"))),
        }
    }

    fn find(&self, address: usize) -> Option<&Allocation> {
        let (_, block) = self.allocations.range(..=address).next_back()?;
        (address - block.mapping < block.mapping_size).then_some(block)
    }

    /// Where a range lies. It is an error for it to lie partly outside an allocation.
    pub fn locate(&self, address: usize, size: usize) -> Result<Place> {
        let Some(block) = self.find(address) else {
            return if address == 0 { Err(misuse(Error::InvalidValue, "null pointer")) } else { Ok(Place::Pageable) };
        };
        if address < block.start || address.saturating_add(size) > block.start + block.size {
            return Err(misuse(Error::InvalidValue, format!("{size} bytes at {} do not fit", self.describe(address))));
        }
        Ok(block.place)
    }

    /// The allocation that `address` is in or near.
    pub fn extent(&self, address: usize) -> Option<std::ops::Range<usize>> {
        self.find(address).map(|block| block.start..block.start + block.size)
    }

    pub fn describe(&self, address: usize) -> String {
        match self.find(address) {
            Some(block) => {
                format!("offset {} of a {}-byte allocation", address.wrapping_sub(block.start) as isize, block.size)
            }
            None => format!("{address:#x} (in no live allocation)"),
        }
    }

    /// The size of an allocation that something wrote just outside of.
    pub fn overrun(&self) -> Option<usize> {
        self.allocations.values().find(|block| !block.margins_intact()).map(|block| block.size)
    }
}
