//! A loaded network of the library's, and what never changes about it.

use std::ffi::c_char;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use megenginelite_common::Process;
use megenginelite_sys::lite::*;

use crate::ffi::{array, call, text};
use crate::{
    DType, Device, Dim, DynTensor, Error, ErrorKind, IoInfo, Library, Memory, Metadata, ModelInfo, NetworkBuilder,
    Result,
};

/// A network that we must destroy.
pub(super) struct RawNetwork {
    pub(super) library: Library,
    pub(super) handle: LiteNetwork,
    /// The model's bytes, where the library points into them.
    pub(super) model_bytes: Option<Arc<DynTensor>>,
}

// SAFETY: a network belongs to no thread. Only its one `Runner` changes it; others only cancel it or share from it.
unsafe impl Send for RawNetwork {}
// SAFETY: as above.
unsafe impl Sync for RawNetwork {}

impl Drop for RawNetwork {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        let _ = unsafe { call!(self.library, LITE_destroy_network(self.handle)) };
    }
}

pub(super) struct Handle {
    /// Dropped before the options, whose callbacks it may call.
    pub(super) raw: RawNetwork,
    pub(super) options: NetworkBuilder,
    /// Held for each run, and shared by networks that share working memory.
    pub(super) turn: Arc<Mutex<()>>,
    pub(super) info: ModelInfo,
    pub(super) device: Device,
    pub(super) threads: usize,
    pub(super) extra_info: String,
    loaded_in: Process,
}

/// The network's own input and output tensors, each with the memory that the library keeps it in.
pub(super) type IoTensors = [Vec<(LiteTensor, Memory)>; 2];

impl Handle {
    pub(super) fn new(raw: RawNetwork, options: NetworkBuilder, turn: Arc<Mutex<()>>) -> Result<(Self, IoTensors)> {
        let RawNetwork { library, handle, .. } = raw;
        let (inputs, input_tensors) = raw.list(LITE_INPUT)?.into_iter().unzip();
        let (outputs, output_tensors) = raw.list(LITE_OUTPUT)?.into_iter().unzip();
        let (mut device_type, mut device_id, mut threads, mut extra, mut extra_len) = (0, 0, 1, null(), 0);
        // SAFETY: the handle is live, the pointers are to locals, and the text is copied at once.
        let extra_info = unsafe {
            call!(library, LITE_get_device_type(handle, &mut device_type))?;
            call!(library, LITE_get_device_id(handle, &mut device_id))?;
            if device_type == LITE_CPU || library.has_extensions() {
                call!(library, LITE_get_cpu_threads_number(handle, &mut threads))?;
            }
            call!(library, LITE_get_model_extra_info(handle, &mut extra, &mut extra_len))?;
            String::from_utf8_lossy(array(extra.cast(), extra_len.try_into().unwrap_or(0))).into_owned()
        };
        let info = ModelInfo { inputs, outputs, metadata: Metadata::of(&raw)? };
        let device = Device::from_lite(device_type, device_id)?;
        let tensors = [raw.locate(input_tensors, device)?, raw.locate(output_tensors, device)?];
        Ok((Self { raw, options, turn, info, device, threads, extra_info, loaded_in: Process::current() }, tensors))
    }

    /// A forked child does not even inherit the pinned memory that a GPU network's inputs and outputs are in.
    pub(super) fn check_not_forked(&self) -> Result<()> {
        if self.device == Device::Cpu || self.loaded_in.is_current() {
            return Ok(());
        }
        let message = format!("a network on {} cannot be used after fork; fork before using any GPU", self.device);
        Err(Error::new(ErrorKind::Device, message))
    }

    /// Does nothing with upstream's library, whose runs cannot be stopped.
    pub(super) fn set_cancelled(&self, cancelled: bool) {
        if let Some(set) = self.raw.library.raw().LITE_ext_set_cancelled {
            // SAFETY: the handle is live, and any thread may make this call.
            unsafe { set(self.raw.handle, cancelled.into()) };
        }
    }
}

impl RawNetwork {
    /// Asks the library, since the settings packed with a model can leave a tensor on the device too.
    fn locate(&self, tensors: Vec<LiteTensor>, device: Device) -> Result<Vec<(LiteTensor, Memory)>> {
        let locate = |tensor| {
            let (mut device_type, mut is_pinned) = (LITE_CPU, 0);
            // SAFETY: the tensor is this network's, and the pointers are to locals.
            unsafe {
                call!(self.library, LITE_get_tensor_device_type(tensor, &mut device_type))?;
                call!(self.library, LITE_is_pinned_host(tensor, &mut is_pinned))?;
            }
            let memory = match device {
                Device::Cpu => Memory::Host,
                _ if device_type == LITE_CPU || is_pinned != 0 => Memory::Pinned(device),
                _ => Memory::Device(device),
            };
            Ok((tensor, memory))
        };
        tensors.into_iter().map(locate).collect()
    }

    fn list(&self, phase: LiteTensorPhase) -> Result<Vec<(IoInfo, LiteTensor)>> {
        if !self.library.has_extensions() {
            return self.list_upstream(phase);
        }
        let (mut items, mut count) = (null(), 0);
        // SAFETY: the handle is live, and the network owns all that the items point to.
        unsafe {
            call!(self.library, LITE_ext_get_io?(self.handle, phase, &mut items, &mut count))?;
            let dim = |dim: &LiteExtDim| match usize::try_from(dim.size) {
                Ok(size) => Dim::Fixed(size),
                Err(_) if dim.name.is_null() => Dim::Unknown,
                Err(_) => Dim::Named(text(dim.name)),
            };
            let describe = |io: &LiteExtIO| {
                let dtype = (io.data_type >= 0).then(|| DType::from_lite(io.data_type as _)).transpose()?;
                let dims = usize::try_from(io.ndim).ok().map(|ndim| array(io.dims, ndim).iter().map(dim).collect());
                Ok((IoInfo { name: text(io.name), dtype, dims }, io.tensor))
            };
            array(items, count).iter().map(describe).collect()
        }
    }

    fn list_upstream(&self, phase: LiteTensorPhase) -> Result<Vec<(IoInfo, LiteTensor)>> {
        let &Self { library, handle, .. } = self;
        let table = library.raw();
        let all_names =
            if phase == LITE_INPUT { table.LITE_get_all_input_name } else { table.LITE_get_all_output_name };
        let mut count = 0;
        // SAFETY: the handle is live, the array has room for every name, and the network owns the names.
        unsafe {
            library.check(&mut || all_names(handle, &mut count, null_mut()))?;
            let mut names = vec![null(); count];
            library.check(&mut || all_names(handle, &mut count, names.as_mut_ptr()))?;
            let describe = |name: *const c_char| {
                let (mut tensor, mut layout) = (null_mut(), LiteLayout::default());
                call!(library, LITE_get_io_tensor(handle, name, phase, &mut tensor))?;
                call!(library, LITE_get_tensor_layout(tensor, &mut layout))?;
                let known = layout.ndim > 0;
                let dtype = known.then(|| DType::from_lite(layout.data_type)).transpose()?;
                let dims = known.then(|| layout.shapes[..layout.ndim].iter().copied().map(Dim::Fixed).collect());
                Ok((IoInfo { name: text(name), dtype, dims }, tensor))
            };
            names.into_iter().map(describe).collect()
        }
    }
}
