//! What is chosen before a model is loaded.

use std::ffi::c_int;

use megenginelite_engine::{DeviceId, StateOptions, Workspace};
use megenginelite_graph::{DType, Limits, Result, TensorType, bail, ensure};
use megenginelite_sys::lite::*;

use super::allocator::Allocator;
use crate::args;
use crate::convert::{from_layout, from_lite_device, from_lite_dtype};

#[derive(Clone)]
pub(crate) struct IoSetup {
    pub(crate) name: String,
    pub(crate) is_host: bool,
    pub(crate) io_type: LiteIOType,
    pub(crate) layout: Option<TensorType>,
}

impl IoSetup {
    pub(crate) fn named(name: String) -> Self {
        Self { name, is_host: true, io_type: LITE_IO_VALUE, layout: None }
    }

    unsafe fn list(items: *const LiteIO, count: usize) -> Result<Vec<Self>> {
        let read = |io: &LiteIO| {
            // SAFETY: passed on to the caller.
            let name = unsafe { args::text("the name of an input or output", io.name) }?;
            Ok(Self { name, is_host: io.is_host != 0, io_type: io.io_type, layout: from_layout(&io.config_layout)? })
        };
        // SAFETY: passed on to the caller.
        unsafe { args::array("the list of inputs or outputs", items, count) }?.iter().map(read).collect()
    }
}

/// Working memory, and its owner's device once that is loaded. Without an allocator it serves any device.
pub(super) type SharedWorkspace = (Option<DeviceId>, Workspace);

#[derive(Clone, Default)]
pub(crate) struct Setup {
    pub(crate) device_type: LiteDeviceType,
    pub(crate) device_id: c_int,
    pub(crate) stream_id: c_int,
    pub(crate) threads: usize,
    pub(crate) inplace: bool,
    pub(crate) has_compression: bool,
    pub(crate) cryption: Option<String>,
    pub(crate) ignore_packed_settings: bool,
    pub(crate) extra_info: String,
    pub(crate) inputs: Vec<IoSetup>,
    pub(crate) outputs: Vec<IoSetup>,
    pub(crate) discrete_input: Option<String>,
    /// An output must stay in the memory that the caller gave it.
    pub(crate) outputs_stay_put: bool,
    /// Keep the model's bytes for `LITE_dump_layout_transform_model`.
    pub(super) keep_source: bool,
    /// Time GPU kernels, and keep the fastest.
    pub(super) tune: bool,
    pub(super) allocator: Option<Allocator>,
    pub(super) workspace: Option<SharedWorkspace>,
    pub(super) model: ModelSetup,
    /// The options that made `model`, which tell a default that was asked for from one that was left.
    asked: Vec<(LiteExtOption, u64)>,
}

/// The settings that belong to the weights, and so to every network that shares them.
#[derive(Clone, Default, PartialEq)]
pub(super) struct ModelSetup {
    pub(super) precision: Option<DType>,
    pub(super) forbid_cpu_fallback: bool,
    pub(super) allows_tf32: bool,
    pub(super) local_errors: bool,
    pub(super) plan_cache_bytes: Option<usize>,
    pub(super) limits: Limits,
    pub(super) state: StateOptions,
}

impl Setup {
    /// # Safety
    /// The pointers in both structs must be null or valid.
    pub(crate) unsafe fn new(config: &LiteConfig, io: &LiteNetworkIO) -> Result<Self> {
        ensure!(config.backend == LITE_DEFAULT, InvalidArgument, "{} is not a back end", config.backend);
        from_lite_device(config.device_type, config.device_id)?;
        // SAFETY: passed on to the caller.
        unsafe {
            Ok(Self {
                device_type: config.device_type,
                device_id: config.device_id.max(0),
                threads: 1,
                has_compression: config.has_compression != 0,
                cryption: args::optional_text(config.bare_model_cryption_name),
                discrete_input: args::optional_text(config.discrete_input_name),
                outputs_stay_put: config.options.force_output_use_user_specified_memory != 0,
                inputs: IoSetup::list(io.inputs, io.input_size)?,
                outputs: IoSetup::list(io.outputs, io.output_size)?,
                ..Self::default()
            })
        }
    }

    pub(super) fn set_option(&mut self, option: LiteExtOption, value: u64) -> Result<()> {
        self.model.set(option, value).map(|()| self.asked.push((option, value)))
    }

    /// Whether weights that were loaded with `theirs` have every option that was asked for here.
    pub(super) fn agrees_with(&self, theirs: &ModelSetup) -> bool {
        let mut ours = theirs.clone();
        let asked_state = StateOptions { capacity: None, ..self.model.state.clone() };
        if asked_state != StateOptions::default() {
            ours.state = StateOptions { capacity: theirs.state.capacity, ..asked_state };
        }
        self.asked.iter().all(|&(option, value)| ours.set(option, value).is_ok()) && ours == *theirs
    }
}

impl ModelSetup {
    fn set(&mut self, option: LiteExtOption, value: u64) -> Result<()> {
        let count = value.try_into().unwrap_or(usize::MAX);
        match option {
            LITE_EXT_OPTION_PRECISION => match from_lite_dtype(value.try_into().unwrap_or(LITE_DATA_TYPE_RANGE))? {
                dtype @ (DType::F32 | DType::F16 | DType::BF16) => self.precision = Some(dtype),
                dtype => bail!(InvalidArgument, "{dtype} is not a precision; use f32, f16 or bf16"),
            },
            LITE_EXT_OPTION_CPU_FALLBACK => self.forbid_cpu_fallback = value == 0,
            LITE_EXT_OPTION_TF32 => self.allows_tf32 = value != 0,
            LITE_EXT_OPTION_LOCAL_ERRORS => self.local_errors = value != 0,
            LITE_EXT_OPTION_MAX_MEMORY => self.limits.memory = count,
            LITE_EXT_OPTION_MAX_NODES => self.limits.nodes = count,
            LITE_EXT_OPTION_MAX_RANK => self.limits.rank = count,
            LITE_EXT_OPTION_MAX_NESTING => self.limits.nesting = count,
            LITE_EXT_OPTION_MAX_LOOP_TRIPS => self.limits.loop_trips = count,
            LITE_EXT_OPTION_PLAN_CACHE_BYTES => self.plan_cache_bytes = Some(count),
            LITE_EXT_OPTION_STATE_CAPACITY => self.state.capacity = Some(count),
            _ => bail!(InvalidArgument, "{option} is not an option"),
        }
        Ok(())
    }
}
