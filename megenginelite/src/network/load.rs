//! Turns a builder's options into calls, in the order that Lite wants them.

use std::ffi::{CString, c_int};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use megenginelite_sys::lite::*;

use super::handle::{Handle, RawNetwork};
use super::hints::Tuning;
use super::runner::Runner;
use super::worker::Background;
use crate::callbacks::allocator_trampolines;
use crate::ffi::{c_path, c_string, call};
use crate::{DType, Device, DynTensor, Error, ErrorKind, Library, Network, NetworkBuilder, Result, lock};

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Path(&'a Path),
    Memory(&'a [u8]),
    Weights(&'a Handle),
    Operator { name: &'a str, inputs: usize, parameter: f64 },
}

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl NetworkBuilder {
    pub(super) fn load_from(&self, source: Source<'_>) -> Result<Network> {
        let (library, device) = self.destination(source)?;
        let partner = self.memory_partner(library, device)?;
        let tuning = Tuning::new(&self.hints);
        let mut raw = self.make(library, device, tuning.config)?;
        // SAFETY: the network is new and ours alone.
        unsafe {
            self.configure(&raw, device, &tuning)?;
            let turn = partner.as_ref().map(|partner| lock(&partner.turn));
            if let Some(partner) = &partner {
                call!(library, LITE_share_runtime_memroy(raw.handle, partner.raw.handle))?;
            }
            read_model(&mut raw, source)?;
            drop(turn);
            self.configure_loaded(&raw, &tuning)?;
        }
        let turn = partner.map_or_else(|| Arc::new(Mutex::new(())), |partner| partner.turn.clone());
        let (handle, tensors) = Handle::new(raw, self.clone(), turn)?;
        if ![Device::Auto, handle.device].contains(&self.device) && self.packed_settings != Some(true) {
            let message = format!("{} was asked for, but the packed settings chose {}", self.device, handle.device);
            return Err(Error::new(ErrorKind::Device, message));
        }
        for name in self.device_inputs.iter().chain(&self.overridden) {
            handle.info.input_index(name)?;
        }
        for name in &self.device_outputs {
            handle.info.output_index(name)?;
        }
        let handle = Arc::new(handle);
        let runner = Some(Box::new(Runner::new(handle.clone(), tensors)));
        Ok(Network { background: Background::new(), runner, clear_on_return: false, handle })
    }

    fn destination(&self, source: Source<'_>) -> Result<(Library, Device)> {
        if let Source::Weights(owner) = source {
            let (library, device) = (owner.raw.library, owner.device);
            if self.library.is_some_and(|asked| asked != library) || ![Device::Auto, device].contains(&self.device) {
                return Err(Error::invalid(format!("weights are shared only within one library, on {device}")));
            }
            return Ok((library, device));
        }
        let library = self.library.map_or_else(Library::current, Ok)?;
        // The embedded runtime resolves `Auto` itself, and logs why.
        let device = if library.has_extensions() { self.device } else { library.resolve(self.device)? };
        Ok((library, device))
    }

    fn memory_partner(&self, library: Library, device: Device) -> Result<Option<Arc<Handle>>> {
        let Some(partner) = &self.runtime_memory_of else { return Ok(None) };
        let partner = partner.upgrade().ok_or_else(|| Error::invalid("the network to share memory with is gone"))?;
        if (partner.raw.library, partner.device) != (library, library.resolve(device)?) {
            return Err(Error::invalid(format!("memory is shared only within one library, on {}", partner.device)));
        }
        Ok(Some(partner))
    }

    fn make(&self, library: Library, device: Device, mut config: LiteConfig) -> Result<RawNetwork> {
        let c_strings = |names: &[String]| names.iter().map(|name| c_string(name.as_str())).collect::<Result<Vec<_>>>();
        let on_device = |name: &CString| LiteIO { name: name.as_ptr(), is_host: 0, ..Default::default() };
        let (input_names, output_names) = (c_strings(&self.device_inputs)?, c_strings(&self.device_outputs)?);
        let on_host = |name: &CString| LiteIO { is_host: 1, ..on_device(name) };
        let overridden = c_strings(&self.overridden)?;
        // Of two entries with one name, the later counts.
        let mut inputs: Vec<_> = overridden.iter().map(on_host).chain(input_names.iter().map(on_device)).collect();
        let mut outputs: Vec<_> = output_names.iter().map(on_device).collect();
        let (input_size, output_size) = (inputs.len(), outputs.len());
        let io = LiteNetworkIO { inputs: inputs.as_mut_ptr(), outputs: outputs.as_mut_ptr(), input_size, output_size };

        let cryption = self.cryption.as_deref().map(c_string).transpose()?;
        config.bare_model_cryption_name = cryption.as_ref().map_or(null(), |name| name.as_ptr());
        config.has_compression = self.compressed.into();
        (config.device_type, config.device_id) = device.to_lite();

        let (version, mut handle) = (library.version(), null_mut());
        // SAFETY: the version is the library's, and it copies the strings and arrays.
        library.check(&mut || unsafe { library.raw().make_network(version, &mut handle, config, io) })?;
        Ok(RawNetwork { library, handle, model_bytes: None })
    }

    /// # Safety
    /// No other thread may be using the network.
    unsafe fn configure(&self, raw: &RawNetwork, device: Device, tuning: &Tuning) -> Result<()> {
        let &RawNetwork { library, handle, .. } = raw;
        let extensions = (self.limits.iter().map(|&(limit, value)| ("limits", limit.to_lite(), value)))
            .chain(self.precision.map(|it| ("a precision", LITE_EXT_OPTION_PRECISION, it.dtype().to_lite() as u64)))
            .chain((self.precision == Some(crate::Precision::TF32)).then_some(("tf32", LITE_EXT_OPTION_TF32, 1)))
            .chain(self.local_errors.map(|local| ("`local_errors`", LITE_EXT_OPTION_LOCAL_ERRORS, local.into())))
            .chain(self.cpu_fallback.map(|allowed| ("`cpu_fallback`", LITE_EXT_OPTION_CPU_FALLBACK, allowed.into())));
        let threads = self.threads.unwrap_or_else(cores);
        if threads == 0 {
            return Err(Error::invalid("a network needs at least one thread"));
        }
        // SAFETY: the handle is live, and the allocator's functions last for good.
        unsafe {
            for (what, option, value) in extensions {
                if !library.has_extensions() {
                    return Err(library.lacks(what));
                }
                call!(library, LITE_ext_set_option?(handle, option, value))?;
            }
            self.state.iter().try_for_each(|option| option.apply(raw))?;
            if library.has_extensions() || device == Device::Cpu {
                if tuning.inplace {
                    call!(library, LITE_set_cpu_inplace_mode(handle))?;
                }
                call!(library, LITE_set_cpu_threads_number(handle, threads))?;
            }
            if let Some(stream) = self.stream {
                let stream = c_int::try_from(stream).map_err(|_| Error::invalid(format!("no stream {stream}")))?;
                call!(library, LITE_set_stream_id(handle, stream))?;
            }
            // Lite 1.8 cannot turn packed settings off, which is an error only if the caller asked for that itself.
            let places_io = !(self.device_inputs.is_empty() && self.device_outputs.is_empty());
            let chosen = self.device != Device::Auto || self.threads.is_some() || places_io;
            if !self.packed_settings.unwrap_or(!chosen || library.raw().LITE_extra_configure.is_none()) {
                call!(library, LITE_extra_configure?(handle, LiteExtraConfig { disable_configure_by_model_info: 1 }))?;
            }
            // The embedded runtime needs this before loading, and upstream's library after.
            if tuning.strategy != 0 && library.has_extensions() {
                call!(library, LITE_set_network_algo_policy(handle, tuning.strategy))?;
            }
            if self.tensorrt {
                call!(library, LITE_use_tensorrt(handle))?;
            }
            if tuning.layout_transform {
                call!(library, LITE_enable_global_layout_transform(handle))?;
            }
            if let Some(allocator) = self.allocator {
                let (allocate, free) = allocator_trampolines(allocator)?;
                call!(library, LITE_set_memory_allocator(handle, allocate, free))?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// No other thread may be using the network.
    unsafe fn configure_loaded(&self, raw: &RawNetwork, tuning: &Tuning) -> Result<()> {
        let &RawNetwork { library, handle, .. } = raw;
        let table = library.raw();
        let dumps = [
            (&self.profile, table.LITE_enable_profile_performance),
            (&self.io_txt_dump, table.LITE_enable_io_txt_dump),
            (&self.io_bin_dump, table.LITE_enable_io_bin_dump),
        ];
        // SAFETY: the handle is live, paths are copied, and the network's copy of the builder keeps the affinity slot.
        unsafe {
            if tuning.strategy != 0 && !library.has_extensions() {
                call!(library, LITE_set_network_algo_policy(handle, tuning.strategy))?;
            }
            if tuning.shared_batch_size != 0 || tuning.binary_equal {
                let (size, equal) = (tuning.shared_batch_size, tuning.binary_equal.into());
                call!(library, LITE_set_network_algo_fastrun_config(handle, size, equal))?;
            }
            if let Some(bytes) = tuning.workspace_limit {
                call!(library, LITE_set_network_algo_workspace_limit(handle, bytes))?;
            }
            if let Some(affinity) = self.affinity.as_deref() {
                let callback = affinity.as_ref().map_err(Error::clone)?.1;
                call!(library, LITE_set_runtime_thread_affinity(handle, callback))?;
            }
            for (path, enable) in dumps {
                if let Some(path) = path.as_deref().map(c_path).transpose()? {
                    library.check(&mut || enable(handle, path.as_ptr()))?;
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// No other thread may be using the network.
unsafe fn read_model(raw: &mut RawNetwork, source: Source<'_>) -> Result<()> {
    /// Upstream reads a source network's model again through a cursor that it does not lock.
    static SHARING: Mutex<()> = Mutex::new(());
    let &mut RawNetwork { library, handle, .. } = raw;
    // SAFETY: both handles are live. Upstream's weights point into the model's bytes, so it gets a copy that lives
    // as long as any network that uses them.
    unsafe {
        match source {
            Source::Path(path) => {
                let path = c_path(path)?;
                call!(library, LITE_load_model_from_path(handle, path.as_ptr()))
            }
            Source::Memory(bytes) => {
                let mut data = bytes.as_ptr();
                if !library.has_extensions() {
                    let copy = Arc::new(DynTensor::from_bytes(DType::U8, [bytes.len()], bytes)?);
                    data = raw.model_bytes.insert(copy).as_ptr();
                }
                call!(library, LITE_load_model_from_mem(handle, data.cast_mut().cast(), bytes.len()))
            }
            Source::Operator { name, inputs, parameter } => {
                let name = c_string(name)?;
                call!(library, LITE_ext_load_operator?(handle, name.as_ptr(), inputs, parameter))
            }
            Source::Weights(owner) => {
                let _sharing = lock(&SHARING);
                raw.model_bytes.clone_from(&owner.raw.model_bytes);
                call!(library, LITE_shared_weight_with_network(handle, owner.raw.handle))
            }
        }
    }
}
