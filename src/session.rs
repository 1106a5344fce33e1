//! Loads a model and its inputs as the command line asks: through the safe crate to run it, or through the engine
//! to look inside it.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use megenginelite::{Binding, Device, DynTensor, Library, Network, NetworkBuilder};
use megenginelite_engine::formats::{self, ModelFile, UnpackOptions};
use megenginelite_engine::{self as engine, DType, Limits, Model, TensorType};

use crate::args;
use crate::array::Array;
use crate::files::atomic;
use crate::inputs::{self, Missing, embedded};
use crate::shapes::{self, Declared};
use crate::text::note;

pub struct Session {
    pub library: Library,
    pub builder: NetworkBuilder,
    pub network: Network,
    pub load_time: Duration,
    pub inputs: Vec<DynTensor>,
    /// Where the inputs are the model's own first test case, its others.
    pub other_cases: Vec<Vec<DynTensor>>,
}

/// The files of a subcommand's own flags.
#[derive(Default)]
pub struct Files<'a> {
    pub read: Vec<&'a Path>,
    pub written: Vec<&'a Path>,
}

impl Session {
    pub fn open<'a>(args: &'a args::Session, missing: Missing, files: Files<'a>) -> Result<Self> {
        Self::open_with(args, missing, files, |builder| builder)
    }

    /// With more options than the flags give.
    pub fn open_with<'a>(
        args: &'a args::Session,
        missing: Missing,
        mut files: Files<'a>,
        configure: impl FnOnce(NetworkBuilder) -> NetworkBuilder,
    ) -> Result<Self> {
        let library = library(args)?;
        let mut builder = configure(builder(args, library)?);
        let (mut network, mut load_time) = timed_load(&builder, &args.model)?;
        if args.placement.device == "auto" {
            announce(network.device(), network.device() == Device::Cpu);
        }
        let given = inputs::read(&network, args)?;
        files.read.extend(given.iter().map(|given| given.text).chain(args.library.as_deref()));
        files.written.extend(args.profile.as_deref());
        atomic::check_targets(&files.written, || {
            Ok(files.read.iter().map(PathBuf::from).chain(model_files(&args.model)?).collect())
        })?;

        let (required, mut overridden) = (network.inputs().len(), network.metadata().inputs_with_defaults.clone());
        overridden.retain(|name| given.iter().any(|given| inputs::sets(given, name)));
        if !overridden.is_empty() {
            drop(network);
            builder = overridden.into_iter().fold(builder, NetworkBuilder::override_default);
            (network, load_time) = timed_load(&builder, &args.model)?;
        }

        let declared = network.inputs().iter().map(Declared::from_info).collect::<Result<Vec<_>>>()?;
        let nothing_is_given = args.inputs.is_empty() && args.model.shapes.is_empty();
        let mut cases = if nothing_is_given { embedded::test_cases(&declared, &args.model)? } else { Vec::new() };
        match cases.len() {
            0 => cases.push(inputs::gather(&declared, required, given, args, missing)?),
            1 => note("using the test case that the model carries"),
            count => note(format!("using the first of the {count} test cases that the model carries")),
        }
        let to_tensors = |case: Vec<Array>| case.iter().map(Array::to_tensor).collect();
        let mut other_cases = cases.into_iter().map(to_tensors).collect::<Result<Vec<_>>>()?;
        Ok(Self { library, builder, network, load_time, inputs: other_cases.remove(0), other_cases })
    }
}

fn timed_load(builder: &NetworkBuilder, model: &args::Model) -> Result<(Network, Duration)> {
    let start = Instant::now();
    Ok((builder.load(&model.path)?, start.elapsed()))
}

/// Reads the model's file again, and shows it to `read` unpacked and decrypted.
pub fn with_plain_model<T>(model: &args::Model, read: impl FnOnce(&[u8]) -> engine::Result<T>) -> Result<T> {
    let (_, bytes) = ModelFile::read(&model.path, &Limits::default())?;
    let options = UnpackOptions { cryption: model.cryption.clone(), ..UnpackOptions::default() };
    Ok(read(&formats::unpack(&bytes, &options)?.model)?)
}

/// The model, and the files that hold its weights.
fn model_files(model: &args::Model) -> Result<Vec<PathBuf>> {
    let external = if model.path.is_file() { with_plain_model(model, formats::external_files)? } else { Vec::new() };
    Ok(external.iter().map(|file| model.path.with_file_name(file)).chain([model.path.clone()]).collect())
}

pub fn bind<'a>(network: &'a mut Network, inputs: &'a [DynTensor]) -> Binding<'a> {
    inputs.iter().enumerate().fold(network.bind(), |binding, (index, tensor)| binding.input(index, tensor))
}

/// Says what `auto` chose.
fn announce(device: impl std::fmt::Display, is_cpu: bool) {
    let reason = if is_cpu { ": no usable GPU (`megenginelite devices` says why)" } else { "" };
    note(format!("using {device}{reason}"));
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
    if model.local_errors {
        builder = builder.local_errors(true);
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
    announce(device.id(), device.id() == engine::DeviceId::Cpu);
    Ok(device)
}

pub fn open_model(args: &args::Model, options: engine::Options) -> Result<Arc<Model>> {
    let precision = options.precision.or(precision(args));
    Ok(Model::open(
        &args.path,
        args.cryption.as_deref(),
        engine::Options { precision, allows_tf32: allows_tf32(args), local_errors: args.local_errors, ..options },
    )?)
}

pub fn precision(args: &args::Model) -> Option<DType> {
    let named = DType::ALL.into_iter().find(|dtype| Some(dtype.name()) == args.precision.as_deref());
    named.or(allows_tf32(args).then_some(DType::F32))
}

pub fn allows_tf32(args: &args::Model) -> bool {
    args.precision.as_deref() == Some("tf32")
}

/// The type of each input, with the shapes that `--shape` gives or implies.
pub fn input_types(model: &Model, args: &args::Model) -> Result<Vec<TensorType>> {
    let declared = model.inputs().iter().map(Declared::from_port).collect::<Vec<_>>();
    let shapes = shapes::complete(&declared, &shapes::from_flags(&declared, &args.shapes)?, true)?;
    let of_input = |(port, shape): (&engine::Port, Vec<usize>)| {
        Ok(TensorType::new(port.dtype.with_context(|| format!("the input {:?} has no dtype", port.name))?, shape)?)
    };
    model.inputs().iter().zip(shapes).map(of_input).collect()
}
