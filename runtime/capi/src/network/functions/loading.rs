//! Making, loading and destroying networks.

use std::cell::UnsafeCell;
use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use megenginelite_engine::{Dim, Port};
use megenginelite_graph::{DType, Result, ensure};
use megenginelite_sys::lite::*;

use super::network;
use crate::convert::{c_string, from_lite_device, to_layout};
use crate::network::{NETWORKS, Network, Setup, SharedModel, operator};
use crate::status::Plain;
use crate::{Shared, args, lock};

const NO_IO: LiteNetworkIO = LiteNetworkIO { inputs: null_mut(), outputs: null_mut(), input_size: 0, output_size: 0 };

/// Lite's clients may write through this pointer. Only they read it.
pub(crate) fn default_config() -> Plain<*mut LiteConfig> {
    static CONFIG: Shared<UnsafeCell<LiteConfig>> = Shared(UnsafeCell::new(DEFAULT_CONFIG));
    Plain(CONFIG.0.get())
}

pub(crate) fn default_network_io() -> Plain<*mut LiteNetworkIO> {
    static IO: Shared<UnsafeCell<LiteNetworkIO>> = Shared(UnsafeCell::new(NO_IO));
    Plain(IO.0.get())
}

pub(crate) unsafe fn LITE_make_default_network(result: *mut LiteNetwork) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { LITE_make_network(result, DEFAULT_CONFIG, NO_IO) }
}

pub(crate) unsafe fn LITE_make_network_config(result: *mut LiteNetwork, config: LiteConfig) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { LITE_make_network(result, config, NO_IO) }
}

pub(crate) unsafe fn LITE_make_network(result: *mut LiteNetwork, config: LiteConfig, io: LiteNetworkIO) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (result, setup) = unsafe { (args::out(result)?, Setup::new(&config, &io)?) };
    result.write(NETWORKS.insert(Arc::new(Network { setup: Mutex::new(setup), ..Network::default() })));
    Ok(())
}

pub(crate) unsafe fn LITE_destroy_network(handle: LiteNetwork) -> Result<()> {
    if handle.is_null() {
        return Err(args::null("the network"));
    }
    // SAFETY: the caller keeps to the header.
    if let Some(network) = unsafe { NETWORKS.remove(handle) } {
        network.queue.shut_down();
    }
    Ok(())
}

pub(crate) unsafe fn LITE_load_model_from_path(handle: LiteNetwork, path: *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (network, path) = unsafe { (network(handle)?, args::path(path)?) };
    network.load(&|setup| SharedModel::from_path(&path, setup))
}

pub(crate) unsafe fn LITE_load_model_from_mem(handle: LiteNetwork, model: *mut c_void, len: usize) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (network, bytes) = unsafe { (network(handle)?, args::array("the model", model.cast(), len)?) };
    network.load(&|setup| SharedModel::from_bytes(bytes, None, setup))
}

pub(crate) unsafe fn LITE_ext_load_operator(
    handle: LiteNetwork,
    name: *const c_char,
    inputs: usize,
    parameter: f64,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (network, name) = unsafe { (network(handle)?, args::text("the name", name)?) };
    network.load(&|setup| SharedModel::from_program(operator::program(&name, inputs, parameter)?, setup))
}

pub(crate) unsafe fn LITE_shared_weight_with_network(target: LiteNetwork, source: LiteNetwork) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (target, source) = unsafe { (network(target)?, network(source)?) };
    let weights = &source.loaded()?.weights;
    target.load(&|setup| {
        let (asked, device) = (from_lite_device(setup.device_type, setup.device_id)?, weights.model.device().id());
        let asked = asked.unwrap_or(device);
        ensure!(asked == device, InvalidArgument, "a network on {asked} cannot share weights that are on {device}");
        let agrees = setup.agrees_with(&weights.setup);
        ensure!(agrees, InvalidArgument, "networks that share weights must have the same precision, limits and states");
        Ok(weights.clone())
    })
}

pub(crate) unsafe fn LITE_get_model_io_info_by_path(
    path: *const c_char,
    config: LiteConfig,
    result: *mut LiteNetworkIO,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let path = args::path(path)?;
        describe(&config, result, &|setup| SharedModel::from_path(&path, setup))
    }
}

pub(crate) unsafe fn LITE_get_model_io_info_by_memory(
    model: *const c_void,
    len: usize,
    config: LiteConfig,
    result: *mut LiteNetworkIO,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let bytes = args::array("the model", model.cast(), len)?;
        describe(&config, result, &|setup| SharedModel::from_bytes(bytes, None, setup))
    }
}

unsafe fn describe(
    config: &LiteConfig,
    result: *mut LiteNetworkIO,
    read: &dyn Fn(&mut Setup) -> Result<Arc<SharedModel>>,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let (result, mut setup) = unsafe { (args::out(result)?, Setup::new(config, &NO_IO)?) };
    (setup.device_type, setup.ignore_packed_settings) = (LITE_CPU, true);
    let weights = read(&mut setup)?;
    let mut inputs = weights.model.inputs().to_vec();
    if weights.reverse_inputs {
        inputs.reverse();
    }
    let (input_size, output_size) = (inputs.len(), weights.outputs.len());
    result.write(LiteNetworkIO {
        inputs: intern(&inputs)?,
        outputs: intern(&weights.outputs)?,
        input_size,
        output_size,
    });
    Ok(())
}

/// Lite has no call that frees these arrays, so each distinct one is made once and kept.
fn intern(ports: &[Port]) -> Result<*mut LiteIO> {
    type Key = Vec<(CString, DType, Option<Vec<usize>>)>;
    static KEPT: Mutex<Vec<(Key, Vec<Shared<LiteIO>>)>> = Mutex::new(Vec::new());
    let size = |dim: &Dim| if let Dim::Fixed(size) | Dim::Usual(size) = dim { Some(*size) } else { None };
    let shape = |port: &Port| port.shape.as_ref()?.iter().map(size).collect();
    let key: Key =
        ports.iter().map(|port| (c_string(&port.name), port.dtype.unwrap_or(DType::F32), shape(port))).collect();
    let mut kept = lock(&KEPT);
    if let Some((_, items)) = kept.iter_mut().find(|entry| entry.0 == key) {
        return Ok(items.as_mut_ptr().cast());
    }
    let item = |(name, dtype, shape): &(CString, DType, Option<Vec<usize>>)| {
        let config_layout = to_layout(*dtype, shape.as_deref())?;
        Ok(Shared(LiteIO { name: name.as_ptr(), is_host: 1, io_type: LITE_IO_VALUE, config_layout }))
    };
    let mut items = key.iter().map(item).collect::<Result<Vec<_>>>()?;
    let first = items.as_mut_ptr().cast();
    kept.push((key, items));
    Ok(first)
}
