//! The functions of `global_c.h` about versions, devices and logging.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use megenginelite_graph::{Result, bail, error};
use megenginelite_sys::lite::*;
use tracing::Level;

use crate::convert::{c_string, from_lite_device, to_lite_device};
use crate::{Shared, args};

/// Indexed by `LiteLogLevel`.
const LOG_LEVELS: [Level; 4] = [Level::DEBUG, Level::INFO, Level::WARN, Level::ERROR];
static LOG_LEVEL: AtomicUsize = AtomicUsize::new(WARN as usize);

/// The least severe message that C callers want to see.
pub(crate) fn log_level() -> Level {
    LOG_LEVELS[LOG_LEVEL.load(Ordering::Relaxed)]
}

struct Survey {
    devices: Vec<Shared<LiteExtDevice>>,
    notes: CString,
    _strings: Vec<[CString; 2]>,
}

static SURVEY: LazyLock<Survey> = LazyLock::new(|| {
    let found = megenginelite_engine::survey();
    let strings: Vec<_> = found.devices.iter().map(|device| [c_string(&device.name), c_string(&device.arch)]).collect();
    let devices = found.devices.iter().zip(&strings).map(|(device, [name, arch])| {
        let (device_type, device_id) = to_lite_device(device.id);
        Shared(LiteExtDevice { device_type, device_id, name: name.as_ptr(), arch: arch.as_ptr() })
    });
    let notes: Vec<_> = found.notes.iter().map(|note| note.replace('\n', " ")).collect();
    Survey { devices: devices.collect(), notes: c_string(&notes.join("\n")), _strings: strings }
});

pub(crate) unsafe fn LITE_get_version(major: *mut c_int, minor: *mut c_int, patch: *mut c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { args::put(major, 1).and(args::put(minor, 13)).and(args::put(patch, 0)) }
}

pub(crate) fn LITE_set_log_level(level: LiteLogLevel) -> Result<()> {
    LOG_LEVELS.get(level as usize).ok_or_else(|| error!(InvalidArgument, "{level} is not a log level"))?;
    LOG_LEVEL.store(level as usize, Ordering::Relaxed);
    Ok(())
}

pub(crate) unsafe fn LITE_get_log_level(level: *mut LiteLogLevel) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { args::put(level, LOG_LEVEL.load(Ordering::Relaxed) as LiteLogLevel) }
}

pub(crate) unsafe fn LITE_get_device_count(device_type: LiteDeviceType, count: *mut usize) -> Result<()> {
    let found = match device_type {
        LITE_ATLAS | LITE_NPU | LITE_CAMBRICON => 0,
        // Lite counts the cores.
        LITE_CPU | LITE_DEVICE_DEFAULT => megenginelite_engine::default_threads(),
        _ => {
            let any = from_lite_device(device_type, 0)?.is_none();
            SURVEY.devices.iter().filter(|device| any || device.0.device_type == device_type).count()
        }
    };
    // SAFETY: the caller keeps to the header.
    unsafe { args::put(count, found) }
}

pub(crate) unsafe fn LITE_ext_get_devices(
    devices: *mut *const LiteExtDevice,
    count: *mut usize,
    notes: *mut *const c_char,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        args::out(devices)?.write(SURVEY.devices.as_ptr().cast());
        args::put(count, SURVEY.devices.len())?;
        args::put(notes, SURVEY.notes.as_ptr())
    }
}

/// No free memory is cached outside a network, so there is none to give back.
pub(crate) fn LITE_try_coalesce_all_free_memory() -> Result<()> {
    Ok(())
}

pub(crate) fn needs_upstream(what: &str) -> Result<()> {
    bail!(Unsupported, "{what} needs MegEngine Lite's own library")
}

pub(crate) fn LITE_set_loader_lib_path(_: *const c_char) -> Result<()> {
    needs_upstream("an NPU loader")
}

pub(crate) fn LITE_set_tensor_rt_cache(_: *const c_char) -> Result<()> {
    needs_upstream("TensorRT")
}

pub(crate) fn LITE_dump_tensor_rt_cache() -> Result<()> {
    needs_upstream("TensorRT")
}

type Address = *mut c_void;

pub(crate) fn LITE_register_memory_pair(
    _: Address,
    _: Address,
    _: usize,
    _: LiteDeviceType,
    _: LiteBackend,
) -> Result<()> {
    needs_upstream("physical addressing")
}

pub(crate) fn LITE_clear_memory_pair(_: Address, _: Address, _: LiteDeviceType, _: LiteBackend) -> Result<()> {
    needs_upstream("physical addressing")
}

pub(crate) fn LITE_lookup_physic_ptr(_: Address, _: *mut Address, _: LiteDeviceType, _: LiteBackend) -> Result<()> {
    needs_upstream("physical addressing")
}
