//! Loads and prepares every model on every device, and starts the workers.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::thread::available_parallelism;

use anyhow::{Context, Result, bail, ensure};
use megenginelite::{Device, Dim, IoInfo, Network};

use super::batch::{Axis, Batching};
use super::metrics::Metrics;
use super::queue::Queue;
use super::{probe, worker};
use crate::args::serve::Serve;
use crate::shapes::fixed_length;
use crate::text::{note, quoted_list};

/// What an open length is tried with, where `--shape` gives none. Image models want multiples of 32.
const TRIAL_LENGTHS: RangeInclusive<usize> = 32..=64;

pub struct Model {
    pub name: String,
    pub inputs: Vec<IoInfo>,
    pub outputs: Vec<IoInfo>,
    pub batching: Option<Batching>,
}

pub struct Loaded {
    pub models: Arc<[Model]>,
    /// One for each device.
    pub queues: Vec<Arc<Queue>>,
}

/// The sizes of each axis of an input. `None` where neither the model nor `--shape` settles them.
type Sizes = Vec<Option<RangeInclusive<usize>>>;

pub fn names(args: &Serve) -> Result<Vec<String>> {
    let stem = |path: &std::path::PathBuf| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let names = if args.names.is_empty() { args.models.iter().map(stem).collect() } else { args.names.clone() };
    ensure!(names.len() == args.models.len(), "give --name once for each of the {} models", args.models.len());
    for (position, name) in names.iter().enumerate() {
        ensure!(!name.is_empty(), "a model's name cannot be empty");
        ensure!(!names[..position].contains(name), "two models are named {name:?}; tell them apart with --name");
    }
    if let Some(unknown) = args.batch.iter().find(|name| !names.contains(name)) {
        bail!("--batch names {unknown:?}, but the models are {}", quoted_list(&names));
    }
    if let Some(unbatched) = args.pad.iter().flatten().find(|name| !args.batch.contains(name)) {
        bail!("--pad names {unbatched:?}, but --batch does not");
    }
    Ok(names)
}

pub fn load(args: &Serve, names: &[String], metrics: &Metrics) -> Result<Loaded> {
    let mut workers = load_networks(args)?;
    let has_input = |name: &str| workers[0].iter().flat_map(Network::inputs).any(|input| input.name == name);
    if let Some((unknown, _)) = args.shapes.iter().find(|(name, _)| !has_input(name)) {
        bail!("--shape names {unknown:?}, but no model has such an input");
    }
    let mut models = Vec::new();
    for (position, name) in names.iter().enumerate() {
        let network = &mut workers[0][position];
        let sizes = input_sizes(network.inputs(), args);
        let batching = args.batch.contains(name).then(|| learn_batching(name, network, &sizes, args)).transpose();
        let batching = batching.with_context(|| format!("{name} cannot be batched"))?;
        let (inputs, outputs) = (network.inputs().to_vec(), network.outputs().to_vec());
        let model = Model { name: name.clone(), inputs, outputs, batching };
        prepare(&model, &sizes, workers.iter_mut().map(|networks| &mut networks[position]), args)?;
        models.push(model);
    }
    let (models, mut queues) = (Arc::<[Model]>::from(models), Vec::<Arc<Queue>>::new());
    for networks in workers {
        let device = networks[0].device();
        let queue = queues.iter().position(|queue| queue.device == device).unwrap_or_else(|| {
            note(format!("using {device}"));
            queues.push(Arc::new(Queue::new(device, models.clone(), args.queue as usize, metrics.clone())));
            queues.len() - 1
        });
        worker::spawn(queues[queue].clone(), networks)?;
    }
    Ok(Loaded { models, queues })
}

/// For each worker, a network of each model. The workers of a device share the weights.
fn load_networks(args: &Serve) -> Result<Vec<Vec<Network>>> {
    let share_of_cores = available_parallelism().map_or(1, |cores| (cores.get() / args.devices.len()).max(1));
    let mut builder = Network::builder().threads(args.threads.map_or(share_of_cores, usize::from));
    if let Some(precision) = &args.precision {
        builder = builder.precision(precision.parse()?);
    }
    if args.local_errors {
        builder = builder.local_errors(true);
    }
    if let Some(cryption) = &args.cryption {
        builder = builder.cryption(cryption);
    }
    let mut workers: Vec<Vec<Network>> = Vec::new();
    for device in &args.devices {
        let device = match device.parse()? {
            Device::Auto => Device::all()?.first().map_or(Device::Cpu, |best| best.device),
            named => named,
        };
        let networks: Result<_, _> = match workers.iter().find(|networks| networks[0].device() == device) {
            Some(networks) => networks.iter().map(Network::try_clone).collect(),
            None => args.models.iter().map(|path| builder.clone().device(device).load(path)).collect(),
        };
        workers.push(networks?);
    }
    Ok(workers)
}

/// A length that the model names is the same in every input.
fn input_sizes(inputs: &[IoInfo], args: &Serve) -> Vec<Sizes> {
    let given = |input: &IoInfo| {
        let (_, shape) = args.shapes.iter().rfind(|(name, _)| *name == input.name)?;
        Some(shape.iter().cloned().map(Some).collect::<Sizes>())
    };
    let mut named = HashMap::new();
    for input in inputs {
        for (dim, sizes) in input.dims.iter().flatten().zip(given(input).into_iter().flatten()) {
            if let Dim::Named(name) = dim {
                named.insert(name, sizes);
            }
        }
    }
    let declared = |dim: &Dim| match dim {
        Dim::Named(name) => named.get(name).cloned().flatten(),
        _ => fixed_length(dim).map(|size| size..=size),
    };
    inputs
        .iter()
        .map(|input| given(input).unwrap_or_else(|| input.dims.iter().flatten().map(declared).collect()))
        .collect()
}

fn learn_batching(name: &str, network: &mut Network, sizes: &[Sizes], args: &Serve) -> Result<Batching> {
    let pad = args.pad.as_ref().is_some_and(|names| names.is_empty() || names.iter().any(|padded| padded == name));
    let shapes = [RangeInclusive::start, RangeInclusive::end].map(|end| {
        let size = |sizes: &Option<RangeInclusive<usize>>| *end(sizes.as_ref().unwrap_or(&TRIAL_LENGTHS));
        sizes.iter().map(|axes| axes.iter().map(size).collect()).collect()
    });
    let roles = probe::input_roles(network.inputs(), pad);
    probe::batching(name, network, roles, shapes, args.max_batch.into())
}

/// Sizes that the user gave must work. Any other is a guess, so its failure is left for a request to meet.
fn prepare<'a>(
    model: &Model,
    sizes: &[Sizes],
    networks: impl Iterator<Item = &'a mut Network>,
    args: &Serve,
) -> Result<()> {
    let mut is_guess = args.shapes.iter().all(|(name, _)| model.inputs.iter().all(|input| input.name != *name));
    let mut shapes = Vec::new();
    for (position, axes) in sizes.iter().enumerate() {
        let batching = model.batching.as_ref();
        let mut range = |(axis, sizes): (usize, &Option<_>)| match batching {
            Some(batching) if batching.inputs[position].of(axis) == Axis::Rows => 1..=batching.max_rows,
            _ => {
                is_guess |= sizes.is_none();
                sizes.clone().unwrap_or(1..=1)
            }
        };
        shapes.push(axes.iter().enumerate().map(&mut range).collect::<Vec<_>>());
    }
    let shapes: Vec<_> =
        model.inputs.iter().zip(&shapes).map(|(input, axes)| (input.name.as_str(), &axes[..])).collect();
    // The networks of a device share what is prepared.
    let mut devices = HashSet::new();
    match networks.filter(|network| devices.insert(network.device())).try_for_each(|network| network.prepare(&shapes)) {
        Err(error) if is_guess => note(format!("{} is not prepared, for want of --shape: {error}", model.name)),
        outcome => outcome.with_context(|| format!("cannot prepare {}", model.name))?,
    }
    Ok(())
}
