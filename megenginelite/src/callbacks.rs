//! Passes Rust closures through the C callbacks that carry no user data.
//!
//! Each kind has a fixed number of slots, and a C function for each slot. No panic leaves one.

use std::alloc::Layout;
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use megenginelite_sys::lite::*;

use crate::ffi::{array, text};
use crate::network::default_config;
use crate::{Device, Error, ErrorKind, Library, Result, lock};

const SLOTS: usize = 32;

/// The instance of a const-generic function for one slot.
macro_rules! instance {
    ($function:ident, $slot:expr) => {
        instance!($function, $slot, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    ($function:ident, $slot:expr, $($index:literal)*) => {{
        let instances: [_; SLOTS] = [$($function::<$index>),*];
        Some(instances[$slot])
    }};
}

struct Slots<T>(Mutex<[Option<Arc<T>>; SLOTS]>);

impl<T> Slots<T> {
    const fn new() -> Self {
        Self(Mutex::new([const { None }; SLOTS]))
    }

    fn claim(&'static self, what: &str, value: T) -> Result<Slot<T>> {
        let mut slots = lock(&self.0);
        let index = slots.iter().position(Option::is_none).ok_or_else(|| {
            Error::new(ErrorKind::Limit, format!("at most {SLOTS} different {what} can be in use at once"))
        })?;
        slots[index] = Some(Arc::new(value));
        Ok(Slot { slots: self, index })
    }

    /// `None` if the slot is empty or the call panics.
    fn call<R>(&self, index: usize, call: impl FnOnce(&T) -> R) -> Option<R> {
        let value = lock(&self.0)[index].clone()?;
        catch_unwind(AssertUnwindSafe(move || call(&value))).ok()
    }
}

/// Frees its slot when dropped.
pub(crate) struct Slot<T: 'static> {
    slots: &'static Slots<T>,
    index: usize,
}

impl<T> Slot<T> {
    /// Leaves the slot taken for the rest of the process.
    pub(crate) fn keep(self) {
        std::mem::forget(self);
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        // Dropped after the lock is released, since a closure may own other slots.
        let _closure = lock(&self.slots.0)[self.index].take();
    }
}

pub(crate) type Affinity = Box<dyn Fn(usize) + Send + Sync>;
static AFFINITIES: Slots<Affinity> = Slots::new();

pub(crate) type AffinityTrampoline = (Slot<Affinity>, LiteThreadAffinityCallback);

pub(crate) fn affinity_trampoline(callback: Affinity) -> Result<AffinityTrampoline> {
    extern "C" fn pin<const SLOT: usize>(thread: c_int) -> c_int {
        AFFINITIES.call(SLOT, |callback| callback(thread.unsigned_abs() as usize)).map_or(-1, |()| 0)
    }
    let slot = AFFINITIES.claim("affinity callbacks", callback)?;
    let function = instance!(pin, slot.index);
    Ok((slot, function.map(|function| function as _)))
}

pub(crate) type Cipher = Box<dyn Fn(&[u8], &[u8]) -> Option<Vec<u8>> + Send + Sync>;
static CIPHERS: Slots<Cipher> = Slots::new();

pub(crate) fn cipher_trampoline(cipher: Cipher) -> Result<(Slot<Cipher>, LiteDecryptionFunc)> {
    thread_local! {
        /// Lite asks for the size and then for the bytes. Decrypting once means that the two must agree.
        static PLAIN: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    }
    unsafe extern "C" fn decrypt<const SLOT: usize>(
        input: *const c_void,
        input_len: usize,
        key: *const u8,
        key_len: usize,
        output: *const c_void,
    ) -> usize {
        // SAFETY: Lite passes two valid arrays.
        let (input, key) = unsafe { (array(input.cast(), input_len), array(key, key_len)) };
        if output.is_null() {
            let plain = CIPHERS.call(SLOT, |cipher| cipher(input, key)).flatten().unwrap_or_default();
            let len = plain.len();
            PLAIN.set(plain);
            return len;
        }
        let plain = PLAIN.take();
        // SAFETY: the output has the size that the first call returned.
        unsafe { output.cast_mut().cast::<u8>().copy_from_nonoverlapping(plain.as_ptr(), plain.len()) };
        plain.len()
    }
    let slot = CIPHERS.claim("ciphers", cipher)?;
    let function = instance!(decrypt, slot.index);
    Ok((slot, function))
}

/// What a packed model asks for, as read by a parser given to
/// [`Library::register_info_parser`](crate::Library::register_info_parser).
///
/// ```
/// use megenginelite::{Library, PackedSettings};
///
/// Library::current()?.register_info_parser("thread_count", |info, _model_name| {
///     let mut settings = PackedSettings::default();
///     settings.threads = str::from_utf8(info).ok()?.parse().ok()?;
///     Some(settings)
/// })?;
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PackedSettings {
    /// The CPU by default.
    pub device: Device,
    /// 1 by default.
    pub threads: usize,
    /// Whether the weights were dumped with Lite's compression.
    pub compressed: bool,
}

impl Default for PackedSettings {
    fn default() -> Self {
        Self { device: Device::Cpu, threads: 1, compressed: false }
    }
}

/// A parser, and the library that calls it.
pub(crate) type InfoParser = (Box<dyn Fn(&[u8], &str) -> Option<PackedSettings> + Send + Sync>, Library);
static INFO_PARSERS: Slots<InfoParser> = Slots::new();

pub(crate) fn info_parser_trampoline(parser: InfoParser) -> Result<(Slot<InfoParser>, LiteParseInfoFunc)> {
    unsafe extern "C" fn parse<const SLOT: usize>(
        info: *const c_void,
        info_len: usize,
        model_name: *const c_char,
        config: *mut LiteConfig,
        io: *mut LiteNetworkIO,
        device_id: *mut c_int,
        threads: *mut usize,
        _inplace: *mut c_int,
        _tensorrt: *mut c_int,
    ) -> c_int {
        // SAFETY: Lite passes valid pointers. Upstream reads both structs back even after a refusal, and does not
        // initialise them. Only the fields that its version has are written.
        unsafe {
            let (info, model_name) = (array(info.cast(), info_len), text(model_name));
            let parsed = INFO_PARSERS.call(SLOT, |(parser, _)| parser(info, &model_name)).flatten();
            let settings = parsed.clone().unwrap_or_default();
            ((*config).device_type, (*config).device_id) = settings.device.to_lite();
            (*config).has_compression = settings.compressed.into();
            (*config).backend = LITE_DEFAULT;
            (*config).bare_model_cryption_name = null();
            (*config).options = default_config().options;
            let version = INFO_PARSERS.call(SLOT, |(_, library)| library.version()).unwrap_or_default();
            if version >= (1, 11, 0) {
                (*config).auto_optimize_inference = 0;
            }
            if version >= (1, 11, 1) {
                (*config).discrete_input_name = null();
            }
            io.write(LiteNetworkIO::default());
            device_id.write((*config).device_id);
            threads.write(settings.threads);
            parsed.is_some().into()
        }
    }
    let slot = INFO_PARSERS.claim("info parsers", parser)?;
    let function = instance!(parse, slot.index);
    Ok((slot, function))
}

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
