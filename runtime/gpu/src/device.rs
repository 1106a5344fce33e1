//! Finding and opening GPUs.

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::compile::Modules;
use crate::driver::rtc::Rtc;
use crate::driver::{self, Driver, Handle};
use crate::fork::{check_not_forked, note_driver_started};
use crate::pinned::PinnedPool;
use crate::{Error, ErrorKind, Result, Target};

/// A way of talking to GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    /// AMD GPUs and Hygon DCUs.
    Hip,
    /// NVIDIA GPUs.
    Cuda,
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Api::Hip { "hip" } else { "cuda" })
    }
}

/// What a driver says about one GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    pub api: Api,
    pub index: usize,
    pub name: String,
    /// The full target, as in `gfx906:sramecc+:xnack-` or `sm_90`.
    pub arch: String,
    pub memory_bytes: u64,
    pub compute_units: usize,
    pub wave_width: usize,
    /// Whether it is part of the processor, and so likely slower than a card beside it.
    pub integrated: bool,
}

impl DeviceInfo {
    /// As in `hip:0`.
    pub fn id(&self) -> String {
        format!("{}:{}", self.api, self.index)
    }

    /// The version and file of the compiler for it. A driver may come without one; the error says what to install.
    pub fn compiler(&self) -> Result<String> {
        Rtc::for_device(&Target::of_device(self)?).map(|rtc| rtc.description)
    }
}

/// The GPUs that `api` can use. The list is never empty: the error says why there are none.
pub fn devices(api: Api) -> Result<Vec<DeviceInfo>> {
    check_not_forked()?;
    driver::devices(api).inspect(|_| note_driver_started())
}

/// An open GPU. Any thread may use it, and keeps the current device that it had.
pub struct Gpu {
    info: DeviceInfo,
    target: Target,
    driver: Box<dyn Driver>,
    /// Carries the copies that belong to no run.
    transfers: Handle,
    /// Held while a stream is captured, and by calls that wait for the whole device and would spoil the capture.
    capture: Mutex<()>,
    /// False if `MEGENGINELITE_GRAPHS` is 0, and once a recording has failed.
    pub(crate) uses_graphs: AtomicBool,
    pub(crate) modules: Modules,
    pub(crate) pinned: PinnedPool,
}

impl Gpu {
    /// Opens a device, or shares it if this process has it open.
    pub fn open(api: Api, index: usize) -> Result<Arc<Gpu>> {
        static OPEN: Mutex<Vec<Weak<Gpu>>> = Mutex::new(Vec::new());
        check_not_forked()?;
        let mut open = lock(&OPEN);
        open.retain(|gpu| gpu.strong_count() > 0);
        if let Some(gpu) = open.iter().filter_map(Weak::upgrade).find(|g| (g.info.api, g.info.index) == (api, index)) {
            return Ok(gpu);
        }
        let found = devices(api)?;
        let Some(info) = found.get(index).cloned() else {
            let ids: Vec<_> = found.iter().map(DeviceInfo::id).collect();
            return Err(Error::new(ErrorKind::Device, format!("there is no {api}:{index}, only {}", ids.join(", "))));
        };
        let target = Target::of_device(&info)?;
        let driver = driver::open(&info)?;
        let transfers = Current::enter(&*driver)?.create_stream()?;
        let uses_graphs = AtomicBool::new(std::env::var_os("MEGENGINELITE_GRAPHS").is_none_or(|value| value != "0"));
        let (capture, modules, pinned) = Default::default();
        let gpu = Arc::new(Gpu { info, target, driver, transfers, capture, uses_graphs, modules, pinned });
        open.push(Arc::downgrade(&gpu));
        Ok(gpu)
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn enter(&self) -> Result<Current<'_>> {
        check_not_forked()?;
        Current::enter(&*self.driver)
    }

    /// Makes calls that must not overlap a capture on another thread, or a capture itself.
    pub(crate) fn exclusively<T>(&self, calls: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
        let _alone = lock(&self.capture);
        calls(&*self.enter()?)
    }

    /// Gives something back to the driver, in a `drop` that has nobody to report to.
    pub(crate) fn release(&self, call: impl Fn(&dyn Driver) -> Result<()>) {
        // What a forked child holds is its parent's.
        if check_not_forked().is_err() {
            return;
        }
        let _alone = lock(&self.capture);
        // Both drivers free by handle, so it is worth trying even if the device could not be made current.
        let warn = |error| tracing::warn!("{}: {error}", self.info.id());
        let _current = self.enter().map_err(warn);
        call(&*self.driver).unwrap_or_else(warn);
    }

    /// Queues a copy or fill, and waits for it.
    pub(crate) fn transfer(&self, queue: impl FnOnce(&dyn Driver, Handle) -> Result<()>) -> Result<()> {
        let driver = self.enter()?;
        queue(&*driver, self.transfers)?;
        // SAFETY: the stream lives as long as `self`.
        unsafe { driver.drain(self.transfers) }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.pinned.release_spare(self);
        for module in self.modules.take_all() {
            // SAFETY: whatever could launch one of its kernels held this `Gpu`.
            self.release(|driver| unsafe { driver.unload_module(module.handle) });
        }
        // SAFETY: the stream is ours and idle.
        self.release(|driver| unsafe { driver.destroy_stream(self.transfers) });
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.fmt(f)
    }
}

/// A driver whose device is the thread's current one.
pub(crate) struct Current<'a> {
    driver: &'a (dyn Driver + 'static),
    previous: i32,
}

impl<'a> Current<'a> {
    fn enter(driver: &'a (dyn Driver + 'static)) -> Result<Self> {
        Ok(Self { driver, previous: driver.enter()? })
    }

    /// Waits for a stream. If that fails it waits once more, as queued copies may point at memory about to be freed.
    ///
    /// # Safety
    /// `stream` must be a live stream of this device.
    pub unsafe fn drain(&self, stream: Handle) -> Result<()> {
        // SAFETY: passed on to the caller.
        let wait = || unsafe { self.synchronize(stream) };
        wait().inspect_err(|_| drop(wait()))
    }
}

impl Deref for Current<'_> {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        self.driver
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        self.driver.leave(self.previous);
    }
}

/// Our locks guard caches, which a panic elsewhere leaves whole.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
