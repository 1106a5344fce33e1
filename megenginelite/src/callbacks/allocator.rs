//! The caller's allocators.

use std::alloc::Layout;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use megenginelite_sys::lite::*;

use super::{Slots, instance};
use crate::{Device, Result, lock};

/// Provides the working memory of networks. See [`NetworkBuilder::allocator`](crate::NetworkBuilder::allocator).
///
/// ```
/// use std::{alloc::Layout, collections::BTreeMap, sync::Mutex};
/// use megenginelite::{Allocator, Device, Network};
///
/// struct Tracking(Mutex<BTreeMap<usize, Layout>>);
///
/// // SAFETY: the system's allocator gives the memory, and only for the CPU.
/// unsafe impl Allocator for Tracking {
///     unsafe fn allocate(&self, device: Device, layout: Layout) -> *mut u8 {
///         assert_eq!(device, Device::Cpu);
///         let memory = unsafe { std::alloc::alloc(layout) };
///         self.0.lock().unwrap().insert(memory as usize, layout);
///         memory
///     }
///
///     unsafe fn free(&self, _: Device, memory: *mut u8) {
///         let layout = self.0.lock().unwrap().remove(&(memory as usize)).unwrap();
///         unsafe { std::alloc::dealloc(memory, layout) }
///     }
/// }
///
/// static TRACKING: Tracking = Tracking(Mutex::new(BTreeMap::new()));
/// let network = Network::builder().device(Device::Cpu).allocator(&TRACKING).load("tests/models/linear.mge")?;
/// drop(network);
/// assert!(TRACKING.0.lock().unwrap().is_empty());
/// # Ok::<(), megenginelite::Error>(())
/// ```
///
/// # Safety
/// `allocate` must return null, or memory of that device and layout that nothing else uses until it is freed.
pub unsafe trait Allocator: Sync {
    /// Returns null if there is no memory.
    ///
    /// # Safety
    /// The size is not 0.
    unsafe fn allocate(&self, device: Device, layout: Layout) -> *mut u8;

    /// Takes memory back.
    ///
    /// # Safety
    /// `memory` came from `allocate` with this device, and is not used again.
    unsafe fn free(&self, device: Device, memory: *mut u8);
}

/// An allocator, and the type and address that identify it: statics of no size can share an address.
#[derive(Clone, Copy)]
pub(crate) struct StaticAllocator(&'static dyn Allocator, (std::any::TypeId, usize));

impl StaticAllocator {
    pub(crate) fn new<A: Allocator>(allocator: &'static A) -> Self {
        Self(allocator, (std::any::TypeId::of::<A>(), std::ptr::from_ref(allocator).addr()))
    }
}

static ALLOCATORS: Slots<StaticAllocator> = Slots::new();

/// An allocator keeps its slot for good, since a library may free memory after the network is gone.
pub(crate) fn allocator_trampolines(allocator: StaticAllocator) -> Result<(LiteAllocate, LiteFree)> {
    extern "C" fn allocate<const SLOT: usize>(
        code: LiteDeviceType,
        id: c_int,
        size: usize,
        align: usize,
    ) -> *mut c_void {
        let (Ok(device), Ok(layout)) = (Device::from_lite(code, id), Layout::from_size_align(size.max(1), align))
        else {
            return null_mut();
        };
        // SAFETY: the size is not 0.
        ALLOCATORS.call(SLOT, |allocator| unsafe { allocator.0.allocate(device, layout) }.cast()).unwrap_or(null_mut())
    }
    unsafe extern "C" fn free<const SLOT: usize>(code: LiteDeviceType, id: c_int, memory: *mut c_void) {
        if let Ok(device) = Device::from_lite(code, id) {
            // SAFETY: Lite frees only what it allocated.
            ALLOCATORS.call(SLOT, |allocator| unsafe { allocator.0.free(device, memory.cast()) });
        }
    }
    static CLAIMING: Mutex<()> = Mutex::new(());
    let _claiming = lock(&CLAIMING);
    let known = lock(&ALLOCATORS.0).iter().position(|slot| slot.as_ref().is_some_and(|known| known.1 == allocator.1));
    let index = match known {
        Some(index) => index,
        None => std::mem::ManuallyDrop::new(ALLOCATORS.claim("allocators", allocator)?).index,
    };
    Ok((instance!(allocate, index).map(|function| function as _), instance!(free, index)))
}
