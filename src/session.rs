//! Loads a model and its inputs as the command line asks: through the safe crate to run it, or through the engine
//! to look inside it.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use megenginelite::{Binding, Device, DynTensor, Library, Network, NetworkBuilder};
use megenginelite_engine::{self as engine, DType, Model, TensorType};

use crate::args;
use crate::array::Array;
use crate::files::atomic;
use crate::inputs::{self, Missing};
use crate::shapes::{self, Declared};
use crate::text::note;

pub struct Session {
    pub library: Library,
    pub builder: NetworkBuilder,
    pub network: Network,
    pub load_time: Duration,
    pub inputs: Vec<DynTensor>,
}

impl Session {
    /// `output` is a file that the command means to write.
    pub fn open(args: &args::Session, missing: Missing, output: Option<&Path>) -> Result<Self> {
        let library = library(args)?;
        let builder = builder(args, library)?;
        let start = Instant::now();
        let network = builder.load(&args.model.path)?;
        let load_time = start.elapsed();
        if args.placement.device == "auto" {
            // Upstream's library gives no reasons.
            let reasons = (network.device() == Device::Cpu).then(|| library.missing_devices().unwrap_or_default());
            announce(network.device(), &reasons.unwrap_or_default());
        }
        let declared = network.inputs().iter().map(Declared::from_info).collect::<Result<Vec<_>>>()?;
        let files = args.inputs.iter().map(|argument| Ok(inputs::split(&declared, argument)?.1));
        let sources = files.chain([Ok(args.model.path.as_path())]).collect::<Result<Vec<_>>>()?;
        for target in output.into_iter().chain(args.profile.as_deref()) {
            atomic::check_target(target, sources.iter().copied())?;
        }
        let inputs = inputs::gather(&declared, args, missing)?.iter().map(Array::to_tensor).collect::<Result<_>>()?;
        Ok(Self { library, builder, network, load_time, inputs })
    }
}

pub fn bind<'a>(network: &'a mut Network, inputs: &'a [DynTensor]) -> Binding<'a> {
    inputs.iter().enumerate().fold(network.bind(), |binding, (index, tensor)| binding.input(index, tensor))
}

/// Says what `auto` chose, and in a line each why it found no GPU. `devices` gives the rest.
fn announce(device: impl std::fmt::Display, reasons: &[String]) {
    reasons.iter().filter_map(|reason| reason.lines().next()).for_each(note);
    note(format!("using {device}"));
}

fn library(args: &args::Session) -> Result<Library> {
    let from_environment = env::var_os("LITE_LIB_PATH").filter(|path| !path.is_empty()).map(PathBuf::from);
    let Some(path) = args.library.as_ref().or(from_environment.as_ref()) else { return Ok(Library::current()?) };
    if args.library.is_none() {
        note(format!("using {}, as LITE_LIB_PATH says", path.display()));
    }
    // SAFETY: the user named this library, and so vouches for it and for the model that they run on it.
    Ok(unsafe { Library::open(path) }?)
}

fn builder(args::Session { model, placement, .. }: &args::Session, library: Library) -> Result<NetworkBuilder> {
    let mut builder = Network::builder().library(library).device(placement.device.parse()?);
    if let Some(threads) = placement.threads {
        builder = builder.threads(threads.into());
    }
    if let Some(precision) = &model.precision {
        builder = builder.precision(precision.parse()?);
    }
    if let Some(cryption) = &model.cryption {
        builder = builder.cryption(cryption);
    }
    Ok(if placement.no_cpu_fallback { builder.cpu_fallback(false) } else { builder })
}

pub fn open_device(name: &str) -> Result<engine::Device> {
    if name != "auto" {
        return Ok(engine::Device::open(name.parse()?)?);
    }
    let device = engine::Device::auto();
    announce(device.id(), &if device.id() == engine::DeviceId::Cpu { engine::survey().notes } else { Vec::new() });
    Ok(device)
}

pub fn open_model(args: &args::Model, options: engine::Options) -> Result<Arc<Model>> {
    let precision = options.precision.or(precision(args));
    Ok(Model::open(&args.path, args.cryption.as_deref(), engine::Options { precision, ..options })?)
}

pub fn precision(args: &args::Model) -> Option<DType> {
    DType::ALL.into_iter().find(|dtype| Some(dtype.name()) == args.precision.as_deref())
}

/// The type of each input, with the shapes that `--shape` gives or implies.
pub fn input_types(model: &Model, args: &args::Model) -> Result<Vec<TensorType>> {
    let declared = model.inputs().iter().map(Declared::from_port).collect::<Result<Vec<_>>>()?;
    let shapes = shapes::complete(&declared, &shapes::from_flags(&declared, &args.shapes)?)?;
    let of_input = |(port, shape): (&engine::Port, Vec<usize>)| {
        Ok(TensorType::new(port.dtype.with_context(|| format!("the input {:?} has no dtype", port.name))?, shape)?)
    };
    model.inputs().iter().zip(shapes).map(of_input).collect()
}
