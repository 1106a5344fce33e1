//! Running a network, and its diagnostics.

use std::ffi::{c_char, c_int};
use std::sync::atomic::Ordering;

use megenginelite_graph::{Result, error};
use megenginelite_sys::lite::*;

use super::network;
use crate::{args, files};

pub(crate) unsafe fn LITE_forward(handle: LiteNetwork) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle) }?.forward()
}

pub(crate) unsafe fn LITE_wait(handle: LiteNetwork) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle) }?.wait()
}

pub(crate) unsafe fn LITE_ext_run(handle: LiteNetwork) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle) }?.run()
}

pub(crate) unsafe fn LITE_ext_prepare(handle: LiteNetwork, ranges: *const LiteExtRange, count: usize) -> Result<()> {
    let read = |&LiteExtRange { name, least, most, ndim }: &LiteExtRange| {
        // SAFETY: the caller keeps to the header.
        let (name, least, most) = unsafe {
            (
                args::text("an input's name", name)?,
                args::array("the least lengths", least, ndim)?,
                args::array("the greatest lengths", most, ndim)?,
            )
        };
        Ok((name, least.iter().zip(most).map(|(&least, &most)| least..=most).collect()))
    };
    // SAFETY: the caller keeps to the header.
    let (network, ranges) = unsafe { (network(handle)?, args::array("the list of ranges", ranges, count)?) };
    network.loaded()?.prepare(ranges.iter().map(read).collect::<Result<_>>()?)
}

pub(crate) unsafe fn LITE_ext_set_cancelled(handle: LiteNetwork, cancelled: c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle) }?.cancelled.store(cancelled != 0, Ordering::Relaxed);
    Ok(())
}

pub(crate) unsafe fn LITE_enable_profile_performance(handle: LiteNetwork, path: *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (network, path) = unsafe { (network(handle)?, args::path(path)?) };
    network.diagnostics().profile = Some(path);
    Ok(())
}

pub(crate) unsafe fn LITE_enable_io_txt_dump(handle: LiteNetwork, path: *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle)?.diagnostics().enable_text(args::path(path)?) }
}

pub(crate) unsafe fn LITE_enable_io_bin_dump(handle: LiteNetwork, folder: *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle)?.diagnostics().enable_binary(args::path(folder)?) }
}

pub(crate) unsafe fn LITE_get_static_memory_alloc_info(handle: LiteNetwork, folder: *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle)?.loaded()?.write_memory_plan(&args::path(folder)?) }
}

pub(crate) unsafe fn LITE_dump_layout_transform_model(handle: LiteNetwork, path: *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (network, path) = unsafe { (network(handle)?, args::path(path)?) };
    let source = network.loaded()?.weights.source.as_ref();
    let missing = || error!(InvalidArgument, "the global layout transform must be enabled before loading");
    files::write(&path, source.ok_or_else(missing)?)
}
