//! What a network carries from one run to the next.

use std::ffi::{c_char, c_int};

use megenginelite_engine::{StatePair, States};
use megenginelite_graph::{Result, ensure};
use megenginelite_sys::lite::*;

use super::network;
use crate::args;
use crate::tensor::functions::with as with_tensor;

/// Waits for a run in progress.
unsafe fn with_states<T>(handle: LiteNetwork, work: impl FnOnce(&mut States) -> Result<T>) -> Result<T> {
    // SAFETY: the caller keeps to the header.
    let network = unsafe { network(handle) }?;
    work(network.loaded()?.state().session.states())
}

pub(crate) unsafe fn LITE_ext_add_state(
    handle: LiteNetwork,
    output: *const c_char,
    input: *const c_char,
    axis: c_int,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let network = unsafe { network(handle) }?;
    let state = &mut network.unloaded()?.model.state;
    if output.is_null() && input.is_null() {
        state.usual_names = true;
        return Ok(());
    }
    ensure!(axis >= -1, InvalidArgument, "{axis} is not an axis");
    // SAFETY: the caller keeps to the header.
    let (output, input) = unsafe { (args::text("the output's name", output)?, args::text("the input's name", input)?) };
    state.pairs.push(StatePair { output, input, axis: axis.try_into().ok() });
    Ok(())
}

pub(crate) unsafe fn LITE_ext_keep_last_position(handle: LiteNetwork, output: *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (network, output) = unsafe { (network(handle)?, args::text("the output's name", output)?) };
    network.unloaded()?.model.state.last_position.push(output);
    Ok(())
}

pub(crate) unsafe fn LITE_ext_get_states(
    handle: LiteNetwork,
    names: *mut *const *const c_char,
    count: *mut usize,
    length: *mut usize,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let network = network(handle)?;
        let (_, pointers) = &network.loaded()?.state_names;
        args::put(names, pointers.as_ptr().cast())?;
        args::put(count, pointers.len())?;
        args::put(length, with_states(handle, |states| Ok(states.length()))?)
    }
}

pub(crate) unsafe fn LITE_ext_reset_state(handle: LiteNetwork) -> Result<()> {
    let reset = |states: &mut States| {
        states.reset();
        Ok(())
    };
    // SAFETY: the caller keeps to the header.
    unsafe { with_states(handle, reset) }
}

pub(crate) unsafe fn LITE_ext_truncate_state(handle: LiteNetwork, length: usize) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { with_states(handle, |states| states.truncate(length)) }
}

pub(crate) unsafe fn LITE_ext_read_state(handle: LiteNetwork, name: *const c_char, tensor: LiteTensor) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let name = args::text("the state's name", name)?;
        let value = with_states(handle, |states| states.read(&name))?;
        with_tensor(tensor, |view| view.assign(&value))
    }
}

pub(crate) unsafe fn LITE_ext_write_state(handle: LiteNetwork, name: *const c_char, tensor: LiteTensor) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let (name, value) = (args::text("the state's name", name)?, with_tensor(tensor, |view| view.download())?);
        with_states(handle, |states| states.write(&name, &value))
    }
}
