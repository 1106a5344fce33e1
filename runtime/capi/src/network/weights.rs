//! Reads a model into what networks can share.

use std::path::Path;
use std::sync::{Arc, Once};

use megenginelite_engine::{Device, Dim, Model, Options, Port};
use megenginelite_formats::{Format, ModelFile};
use megenginelite_graph::{Program, Result, TensorType, ensure};

use super::metadata::CMetadata;
use super::setup::{ModelSetup, Setup};
use crate::packing;
use crate::tensor::open_device;

pub(super) struct SharedModel {
    pub(super) model: Arc<Model>,
    pub(super) setup: ModelSetup,
    /// The model's outputs, completed with what its own input shapes give.
    pub(super) outputs: Vec<Port>,
    /// Lite lists the inputs of a `.mge` file in the order of a hash map, and its clients count on two being reversed.
    pub(super) reverse_inputs: bool,
    pub(super) extra_info: String,
    pub(super) metadata: CMetadata,
    /// The plain model, if it may have to be dumped.
    pub(super) source: Option<Vec<u8>>,
}

impl SharedModel {
    pub(super) fn from_path(path: &Path, setup: &mut Setup) -> Result<Arc<Self>> {
        let read = ModelFile::read(path, &setup.model.limits);
        let loaded = read.and_then(|(file, bytes)| Self::from_bytes(&bytes, Some((path, file)), setup));
        loaded.map_err(|error| error.context(path.display()))
    }

    /// Applies the settings that are packed with the model to `setup`.
    pub(super) fn from_bytes(
        bytes: &[u8],
        origin: Option<(&Path, Arc<ModelFile>)>,
        setup: &mut Setup,
    ) -> Result<Arc<Self>> {
        let plain = packing::unpack(bytes, setup)?.model;
        let (path, file) = origin.unzip();
        let folder = path.and_then(Path::parent).map(Path::to_owned);
        let overridden = setup.inputs.iter().map(|input| input.name.clone()).collect();
        let model = Model::load(&plain, Options { folder, file, overridden, ..options(setup)? })?;
        let reverse_inputs = matches!(Format::of(&plain), Some(Format::Mge));
        let source = setup.keep_source.then(|| plain.into_owned());
        Ok(Arc::new(Self { reverse_inputs, source, ..Self::new(model, setup)? }))
    }

    pub(super) fn from_program(program: Program, setup: &Setup) -> Result<Arc<Self>> {
        Self::new(Model::from_program(program, options(setup)?)?, setup).map(Arc::new)
    }

    fn new(model: Arc<Model>, setup: &Setup) -> Result<Self> {
        let mut outputs = model.outputs().to_vec();
        if let Some(usual) = model.usual_inputs() {
            if setup.model.forbid_cpu_fallback {
                let nodes = model.cpu_operators(&usual)?.join(", ");
                ensure!(nodes.is_empty(), Unsupported, "the CPU may not be used, but only it runs {nodes}");
            }
            complete(&mut outputs, &model, &usual);
        }
        let (setup, extra_info) = (setup.model.clone(), setup.extra_info.clone());
        let metadata = CMetadata::new(model.metadata());
        Ok(Self { model, setup, outputs, metadata, reverse_inputs: false, extra_info, source: None })
    }
}

/// A failure is left for a run to report, since other shapes may work.
fn complete(outputs: &mut [Port], model: &Model, inputs: &[TensorType]) {
    if outputs.iter().all(|port| port.dtype.is_some() && port.shape.is_some()) {
        return;
    }
    for (port, ty) in outputs.iter_mut().zip(model.infer(inputs).unwrap_or_default()) {
        let Some(ty) = ty else { continue };
        port.dtype = Some(ty.dtype());
        port.shape = Some(ty.shape().iter().copied().map(Dim::Usual).collect());
    }
}

fn options(setup: &Setup) -> Result<Options> {
    let ModelSetup { precision, allows_tf32, forbid_cpu_fallback, local_errors, plan_cache_bytes, limits, state } =
        setup.model.clone();
    let device = open_device(setup.device_type, setup.device_id)?;
    if cfg!(debug_assertions) && matches!(device, Device::Cpu) {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "this is a debug build, which runs models very slowly; use --release, or put `opt-level = 3` and \
                 `debug-assertions = false` under [profile.dev.package.\"*\"] in Cargo.toml"
            );
        });
    }
    let (cpu_fallback, has_compression) = (!forbid_cpu_fallback, setup.has_compression);
    let defaults = Options::default();
    let (plan_cache_bytes, tune) = (plan_cache_bytes.unwrap_or(defaults.plan_cache_bytes), setup.tune);
    Ok(Options {
        device,
        precision,
        allows_tf32,
        cpu_fallback,
        limits,
        local_errors,
        plan_cache_bytes,
        has_compression,
        tune,
        state,
        ..defaults
    })
}
