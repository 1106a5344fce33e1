//! Changing a network's settings.

use std::ffi::{c_int, c_uint, c_void};

use megenginelite_graph::{Result, ensure};
use megenginelite_sys::lite::*;

use super::network;
use crate::global::needs_upstream;
use crate::network::Setup;
use crate::network::allocator::Allocator;
use crate::network::hooks::{Completion, Hooks, Observer};
use crate::{args, lock};

/// Changes a setting that must come before loading.
unsafe fn configure(handle: LiteNetwork, change: impl FnOnce(&mut Setup)) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let network = unsafe { network(handle) }?;
    change(&mut *network.unloaded()?);
    Ok(())
}

pub(crate) unsafe fn LITE_extra_configure(handle: LiteNetwork, config: LiteExtraConfig) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { configure(handle, |setup| setup.ignore_packed_settings = config.disable_configure_by_model_info != 0) }
}

pub(crate) unsafe fn LITE_set_cpu_inplace_mode(handle: LiteNetwork) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { configure(handle, |setup| setup.inplace = true) }
}

pub(crate) unsafe fn LITE_set_cpu_threads_number(handle: LiteNetwork, threads: usize) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { configure(handle, |setup| setup.threads = threads.max(1)) }
}

pub(crate) unsafe fn LITE_set_device_id(handle: LiteNetwork, device_id: c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { configure(handle, |setup| setup.device_id = device_id.max(0)) }
}

pub(crate) unsafe fn LITE_set_stream_id(handle: LiteNetwork, stream_id: c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { configure(handle, |setup| setup.stream_id = stream_id) }
}

pub(crate) unsafe fn LITE_enable_global_layout_transform(handle: LiteNetwork) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { configure(handle, |setup| setup.keep_source = true) }
}

pub(crate) unsafe fn LITE_set_memory_allocator(
    handle: LiteNetwork,
    allocate: LiteAllocate,
    free: LiteFree,
) -> Result<()> {
    ensure!(allocate.is_some() && free.is_some(), InvalidArgument, "a function of the allocator is null");
    // SAFETY: the caller keeps to the header.
    unsafe { configure(handle, |setup| setup.allocator = Some(Allocator(allocate, free))) }
}

pub(crate) unsafe fn LITE_share_runtime_memroy(target: LiteNetwork, source: LiteNetwork) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (source, target) = unsafe { (network(source)?, network(target)?) };
    drop(target.unloaded()?);
    let shared = source.workspace()?;
    target.unloaded()?.workspace = Some(shared);
    Ok(())
}

pub(crate) unsafe fn LITE_ext_set_option(handle: LiteNetwork, option: LiteExtOption, value: u64) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle) }?.unloaded()?.set_option(option, value)
}

pub(crate) fn LITE_use_tensorrt(_: LiteNetwork) -> Result<()> {
    needs_upstream("TensorRT")
}

/// Accepts tuning that is meant for MegEngine's kernels. Ours are chosen by the planner.
unsafe fn hint(handle: LiteNetwork, what: &str) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle) }?;
    tracing::debug!("{what} is a hint, and has no effect here");
    Ok(())
}

pub(crate) unsafe fn LITE_set_network_algo_policy(handle: LiteNetwork, strategy: LiteAlgoSelectStrategy) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        configure(handle, |setup| setup.tune = strategy & LITE_ALGO_PROFILE != 0)
            .or_else(|_| hint(handle, "an algorithm policy after loading"))
    }
}

pub(crate) unsafe fn LITE_set_network_algo_fastrun_config(handle: LiteNetwork, _: c_uint, _: c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { hint(handle, "the fast-run configuration") }
}

pub(crate) unsafe fn LITE_set_network_algo_workspace_limit(handle: LiteNetwork, _: usize) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { hint(handle, "the workspace limit") }
}

pub(crate) unsafe fn LITE_set_runtime_thread_affinity(
    handle: LiteNetwork,
    callback: LiteThreadAffinityCallback,
) -> Result<()> {
    let callback = callback.ok_or_else(|| args::null("the callback"))?;
    // SAFETY: the caller keeps to the header.
    unsafe { network(handle)?.loaded()?.set_affinity(move |thread| _ = callback(thread as c_int)) }
}

unsafe fn hook<F>(handle: LiteNetwork, callback: Option<F>, install: impl FnOnce(&mut Hooks)) -> Result<()> {
    callback.ok_or_else(|| args::null("the callback"))?;
    // SAFETY: the caller keeps to the header.
    let network = unsafe { network(handle) }?;
    install(&mut lock(&network.hooks));
    Ok(())
}

pub(crate) unsafe fn LITE_set_async_callback(handle: LiteNetwork, callback: LiteAsyncCallback) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { hook(handle, callback, |hooks| hooks.completion = Some(Completion::Plain(callback))) }
}

pub(crate) unsafe fn LITE_set_async_callback_with_userdata(
    handle: LiteNetwork,
    callback: LiteAsyncCallbackWithData,
    data: *mut c_void,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { hook(handle, callback, |hooks| hooks.completion = Some(Completion::WithData(callback, data))) }
}

pub(crate) unsafe fn LITE_set_start_callback(handle: LiteNetwork, callback: LiteStartCallback) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { hook(handle, callback, |hooks| hooks.start = Some(Observer::Plain(callback))) }
}

pub(crate) unsafe fn LITE_set_start_callback_with_userdata(
    handle: LiteNetwork,
    callback: LiteStartCallbackWithData,
    data: *mut c_void,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { hook(handle, callback, |hooks| hooks.start = Some(Observer::WithData(callback, data))) }
}

pub(crate) unsafe fn LITE_set_finish_callback(handle: LiteNetwork, callback: LiteFinishCallback) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { hook(handle, callback, |hooks| hooks.finish = Some(Observer::Plain(callback))) }
}

pub(crate) unsafe fn LITE_set_finish_callback_with_userdata(
    handle: LiteNetwork,
    callback: LiteFinishCallbackWithData,
    data: *mut c_void,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { hook(handle, callback, |hooks| hooks.finish = Some(Observer::WithData(callback, data))) }
}
