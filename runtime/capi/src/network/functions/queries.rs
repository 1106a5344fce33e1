//! Asking a network about itself.

use std::ffi::{CStr, c_char, c_int};

use megenginelite_graph::{Result, bail, ensure, error};
use megenginelite_sys::lite::*;

use super::network;
use crate::convert::c_string;
use crate::network::Setup;
use crate::network::loaded::Loaded;
use crate::{args, lock};

unsafe fn setting<T>(handle: LiteNetwork, result: *mut T, read: fn(&Setup) -> T) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { args::put(result, read(&lock(&network(handle)?.setup))) }
}

/// Writes one fact about the model to `result`.
unsafe fn query<T>(handle: LiteNetwork, result: *mut T, fact: impl FnOnce(&Loaded) -> Result<T>) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { args::put(result, fact(network(handle)?.loaded()?)?) }
}

pub(crate) unsafe fn LITE_is_cpu_inplace_mode(handle: LiteNetwork, result: *mut c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { setting(handle, result, |setup| setup.inplace.into()) }
}

pub(crate) unsafe fn LITE_get_cpu_threads_number(handle: LiteNetwork, result: *mut usize) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { setting(handle, result, |setup| setup.threads) }
}

pub(crate) unsafe fn LITE_get_device_id(handle: LiteNetwork, result: *mut c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { setting(handle, result, |setup| setup.device_id) }
}

pub(crate) unsafe fn LITE_get_stream_id(handle: LiteNetwork, result: *mut c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { setting(handle, result, |setup| setup.stream_id) }
}

pub(crate) unsafe fn LITE_get_device_type(handle: LiteNetwork, result: *mut LiteDeviceType) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { setting(handle, result, |setup| setup.device_type) }
}

pub(crate) unsafe fn LITE_get_model_extra_info(
    handle: LiteNetwork,
    info: *mut *const c_char,
    len: *mut c_int,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        query(handle, info, |loaded| {
            args::put(len, loaded.extra_info.count_bytes().try_into().unwrap_or(c_int::MAX))?;
            Ok(loaded.extra_info.as_ptr())
        })
    }
}

fn name_at(loaded: &Loaded, phase: LiteTensorPhase, index: usize) -> Result<*const c_char> {
    let ports = loaded.listed(phase);
    let port = ports.get(index).ok_or_else(|| error!(InvalidArgument, "index {index} is not below {}", ports.len()))?;
    Ok(port.name.as_ptr())
}

pub(crate) unsafe fn LITE_get_input_name(handle: LiteNetwork, index: usize, name: *mut *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(handle, name, |loaded| name_at(loaded, LITE_INPUT, index)) }
}

pub(crate) unsafe fn LITE_get_output_name(handle: LiteNetwork, index: usize, name: *mut *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(handle, name, |loaded| name_at(loaded, LITE_OUTPUT, index)) }
}

unsafe fn all_names(
    handle: LiteNetwork,
    phase: LiteTensorPhase,
    count: *mut usize,
    names: *mut *const c_char,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let network = network(handle)?;
        let ports = network.loaded()?.listed(phase);
        if !count.is_null() {
            count.write(ports.len());
        }
        if !names.is_null() {
            (0..).zip(ports).for_each(|(index, port)| names.add(index).write(port.name.as_ptr()));
        }
    }
    Ok(())
}

pub(crate) unsafe fn LITE_get_all_input_name(
    handle: LiteNetwork,
    count: *mut usize,
    names: *mut *const c_char,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { all_names(handle, LITE_INPUT, count, names) }
}

pub(crate) unsafe fn LITE_get_all_output_name(
    handle: LiteNetwork,
    count: *mut usize,
    names: *mut *const c_char,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { all_names(handle, LITE_OUTPUT, count, names) }
}

fn io_tensor(loaded: &Loaded, name: &CStr, phase: LiteTensorPhase) -> Result<LiteTensor> {
    const SHOWN: usize = 12;
    let (what, ports): (_, Vec<_>) = match phase {
        LITE_INPUT => ("input", loaded.inputs.iter().collect()),
        LITE_OUTPUT => ("output", loaded.outputs.iter().collect()),
        LITE_IO => ("input or output", loaded.inputs.iter().chain(&loaded.outputs).collect()),
        _ => bail!(InvalidArgument, "{phase} is not a tensor phase"),
    };
    let Some(port) = ports.iter().find(|port| *port.name == *name) else {
        let names: Vec<_> = ports.iter().take(SHOWN).map(|port| &port.setup.name).collect();
        let more = if ports.len() > SHOWN { " and more" } else { "" };
        bail!(InvalidArgument, "the model has no {what} {name:?}; it has {names:?}{more}");
    };
    let is_discrete = loaded.discrete.as_ref().is_some_and(|(index, _)| std::ptr::eq(*port, &loaded.inputs[*index]));
    ensure!(!is_discrete, InvalidArgument, "{name:?} is discrete; use LITE_get_discrete_tensor");
    loaded.lay_out_outputs();
    Ok(port.tensor.handle())
}

pub(crate) unsafe fn LITE_get_io_tensor(
    handle: LiteNetwork,
    name: *const c_char,
    phase: LiteTensorPhase,
    tensor: *mut LiteTensor,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(handle, tensor, |loaded| io_tensor(loaded, args::c_str("the name", name)?, phase)) }
}

pub(crate) unsafe fn LITE_get_discrete_tensor(
    handle: LiteNetwork,
    name: *const c_char,
    index: usize,
    phase: LiteTensorPhase,
    tensor: *mut LiteTensor,
) -> Result<()> {
    let item = |loaded: &Loaded, name: &CStr| {
        let named = loaded.discrete.as_ref().filter(|(input, _)| *loaded.inputs[*input].name == *name);
        let Some((_, items)) = named.filter(|_| phase != LITE_OUTPUT) else {
            bail!(InvalidArgument, "{name:?} is not the discrete input");
        };
        ensure!(index < items.len(), InvalidArgument, "{name:?} has {} items, so none is at {index}", items.len());
        Ok(items[index].handle())
    };
    // SAFETY: the caller keeps to the header.
    unsafe { query(handle, tensor, |loaded| item(loaded, args::c_str("the name", name)?)) }
}

pub(crate) unsafe fn LITE_ext_get_io(
    handle: LiteNetwork,
    phase: LiteTensorPhase,
    io: *mut *const LiteExtIO,
    count: *mut usize,
) -> Result<()> {
    ensure!([LITE_INPUT, LITE_OUTPUT].contains(&phase), InvalidArgument, "the phase must be input or output");
    // SAFETY: the caller keeps to the header.
    unsafe {
        query(handle, io, |loaded| {
            let items = &loaded.declarations[usize::from(phase == LITE_OUTPUT)];
            args::put(count, items.len())?;
            Ok(items.as_ptr().cast())
        })
    }
}

pub(crate) unsafe fn LITE_ext_get_metadata(handle: LiteNetwork, metadata: *mut *const LiteExtMetadata) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(handle, metadata, |loaded| Ok(&raw const loaded.weights.metadata.raw.0)) }
}

pub(crate) unsafe fn LITE_ext_get_cpu_operators(handle: LiteNetwork, names: *mut *const c_char) -> Result<()> {
    let list = |loaded: &Loaded| {
        let text = c_string(&loaded.weights.model.cpu_operators(&loaded.input_types()?)?.join("\n"));
        let mut state = loaded.state();
        state.cpu_operators = text;
        Ok(state.cpu_operators.as_ptr())
    };
    // SAFETY: the caller keeps to the header.
    unsafe { query(handle, names, list) }
}
