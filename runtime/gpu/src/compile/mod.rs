//! From kernel source to functions on a device, through the cache.

mod cache;
mod choices;
mod expression;
mod kernel;
mod working_set;

use std::collections::HashMap;
use std::collections::hash_map::Entry as MapEntry;
use std::ffi::CString;
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use cache::{Cache, Entry};
pub use cache::{cache_folder, choices_written, set_cache_folder};
pub use choices::{export_choices, import_choices};
pub(crate) use expression::{ExpressionSource, Read, Value, type_name};
pub(crate) use kernel::{
    Block, Configuration, Family, Header, Kernel, KernelSet, Kernels, Passing, Specification, distinct, header,
    preamble, program,
};
pub(crate) use working_set::{Location, WorkingSet};
use xxhash_rust::xxh3::xxh3_128;

use crate::device::lock;
use crate::driver::Handle;
use crate::driver::rtc::Rtc;
use crate::{Error, ErrorKind, Gpu, Result, Target, parallel};

/// Told how many kernels have been compiled, and of how many. It is not called when all are cached.
pub type Progress = Arc<dyn Fn(usize, usize) + Send + Sync>;

static PROGRESS: Mutex<Option<Progress>> = Mutex::new(None);

/// Reports all compiling in this process to `progress`, which may be called from any thread.
pub fn set_compile_progress(progress: Option<Progress>) {
    *lock(&PROGRESS) = progress;
}

/// Compiled code for one or more kernels.
pub(crate) struct Object {
    pub hash: u128,
    pub code: Vec<u8>,
}

/// Of all that a kernel's code depends on.
fn source_key(compiler: &str, target: &Target, kernel: &Kernel) -> u128 {
    xxh3_128(format!("{compiler} {:?} {}", target.compiler_options(), program(target, &[kernel])).as_bytes())
}

/// A kernel with its [`source_key`], which takes writing and hashing a whole program.
#[derive(Clone, Copy)]
struct Keyed<'a> {
    kernel: &'a Kernel,
    source: u128,
}

impl<'a> Keyed<'a> {
    fn all(compiler: &str, target: &Target, kernels: &[&'a Kernel]) -> Vec<Self> {
        kernels.iter().map(|&kernel| Self { kernel, source: source_key(compiler, target, kernel) }).collect()
    }
}

/// Finds or compiles each kernel's object.
pub(crate) fn objects(target: &Target, kernels: &[&Kernel], cache: &Cache) -> Result<Vec<(Arc<Object>, Location)>> {
    let rtc = Rtc::for_target(target)?;
    objects_beside(&rtc, target, &Keyed::all(&rtc.identity, target, kernels), cache, &HashMap::new())
}

/// What is among the `loaded` is not read again.
fn objects_beside(
    rtc: &Rtc,
    target: &Target,
    kernels: &[Keyed],
    cache: &Cache,
    loaded: &HashMap<u128, Module>,
) -> Result<Vec<(Arc<Object>, Location)>> {
    let mut read: HashMap<u128, Option<Arc<Object>>> = HashMap::new();
    let mut cached = |source: u128| {
        let hash = u128::from_le_bytes(cache.read(Entry::Kernel, source)?.try_into().ok()?);
        let object = || Some(Arc::new(Object { hash, code: cache.read(Entry::Object, hash)? }));
        let at_hand = loaded.get(&hash).map(|module| module.object.clone());
        at_hand.or_else(|| read.entry(hash).or_insert_with(object).clone())
    };
    let general = Some(target.without_features()).filter(|general| general.name() != target.name());
    let mut found: HashMap<&str, Arc<Object>> = HashMap::new();
    let mut missing = Vec::new();
    for &Keyed { kernel, source } in kernels {
        match cached(source).or_else(|| cached(source_key(&rtc.identity, general.as_ref()?, kernel))) {
            Some(object) => drop(found.insert(&kernel.name, object)),
            None => missing.push(kernel),
        }
    }

    let sources: HashMap<_, _> = kernels.iter().map(|keyed| (&keyed.kernel.name, keyed.source)).collect();
    let keep = |batch: &[&Kernel], object: &Object| {
        if cache.write(Entry::Object, object.hash, &object.code) {
            for kernel in batch {
                cache.write(Entry::Kernel, sources[&kernel.name], &object.hash.to_le_bytes());
            }
        }
    };
    for (batch, object) in compile_all(rtc, target, missing, &keep)? {
        found.extend(batch.iter().map(|kernel| (kernel.name.as_str(), object.clone())));
    }
    let located = |&Keyed { kernel, source }: &Keyed| {
        let object = &found[kernel.name.as_str()];
        (object.clone(), Location { source, object: object.hash, shared_bytes: kernel.block.shared_bytes })
    };
    Ok(kernels.iter().map(located).collect())
}

type Batch<'a> = Vec<&'a Kernel>;

/// Shares kernels out evenly. A program has a fixed cost, so there are no more batches than it takes to keep the
/// threads busy and to show progress.
fn batches(mut kernels: Vec<&Kernel>, threads: usize) -> Vec<Batch<'_>> {
    const LEAST_COST: usize = 6;
    const MOST_COST: usize = 64;
    let cost = |batch: &Batch| batch.iter().map(|kernel| kernel.family.cost).sum::<usize>();
    let total = cost(&kernels);
    let count = threads.min(total.div_ceil(LEAST_COST)).max(total.div_ceil(MOST_COST)).min(kernels.len());
    let mut batches = vec![Batch::new(); count];
    kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.family.cost));
    for kernel in kernels {
        if let Some(lightest) = batches.iter_mut().min_by_key(|batch| cost(batch)) {
            lightest.push(kernel);
        }
    }
    batches
}

fn compile_all<'a>(
    rtc: &Rtc,
    target: &Target,
    kernels: Batch<'a>,
    keep: &(dyn Fn(&[&Kernel], &Object) + Sync),
) -> Result<Vec<(Batch<'a>, Arc<Object>)>> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if kernels.is_empty() {
        return Ok(Vec::new());
    }
    let _turn = (!rtc.parallel).then(|| lock(&ONE_AT_A_TIME));
    let threads = if rtc.parallel { parallel::threads() } else { 1 };
    let (total, done, progress) = (kernels.len(), Mutex::new(0), lock(&PROGRESS).clone());
    let advance = |count: usize| {
        let mut done = lock(&done);
        *done += count;
        progress.iter().for_each(|report| report(*done, total));
    };
    tracing::info!("compiling {total} kernels for {}", target.name());
    advance(0);

    let batches = batches(kernels, threads);
    let objects = parallel::map(&batches, threads, |batch| {
        let source = program(target, batch);
        let code = rtc.compile(&source, &target.compiler_options()).or_else(|log| {
            let Some(options) = target.cautious_compiler_options() else { return Err(log) };
            tracing::info!("{}; trying without dot products", compile_error(target, &log));
            rtc.compile(&source, &options)
        });
        let code = code.map_err(|log| compile_error(target, &log))?;
        let object = Object { hash: xxh3_128(&code), code };
        keep(batch, &object);
        advance(batch.len());
        Ok(Arc::new(object))
    })?;
    Ok(batches.into_iter().zip(objects).collect())
}

fn compile_error(target: &Target, log: &str) -> Error {
    tracing::debug!("the compiler's log:\n{log}");
    let mut lines = log.lines().map(str::trim).filter(|line| !line.is_empty());
    let cause = lines.clone().find(|line| line.contains("error")).or_else(|| lines.next()).unwrap_or_default();
    Error::new(ErrorKind::Device, format!("cannot compile kernels for {}: {cause}", target.name()))
}

/// A code object on a device.
pub(crate) struct Module {
    pub handle: Handle,
    /// HIP may read the image as late as the first launch.
    object: Arc<Object>,
}

#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub handle: Handle,
    pub location: Location,
}

/// The kernels that a GPU has loaded. They stay until it is closed.
#[derive(Default)]
pub(crate) struct Modules {
    functions: Mutex<HashMap<String, Function>>,
    /// By their source's key.
    preloaded: Mutex<HashMap<u128, Function>>,
    compiler: OnceLock<Rtc>,
    /// Held while compiling, so that threads that want the same kernels compile them once.
    modules: Mutex<HashMap<u128, Module>>,
}

impl Modules {
    pub fn take_all(&self) -> Vec<Module> {
        lock(&self.modules).drain().map(|(_, module)| module).collect()
    }

    /// Has the driver load `set`, up to its first failure. That becomes an error only if it recurs for a kernel in use.
    pub fn preload(&self, gpu: &Gpu, set: &WorkingSet) {
        let (mut modules, cache) = (lock(&self.modules), Cache::open());
        for (name, location) in set.kernels.iter().filter(|(name, _)| !lock(&self.functions).contains_key(*name)) {
            let hash = location.object;
            let read = || Some(Arc::new(Object { hash, code: cache.read(Entry::Object, hash)? }));
            let Some(object) = modules.get(&hash).map(|module| module.object.clone()).or_else(read) else { continue };
            match load(gpu, &mut modules, object, name, *location) {
                Ok(function) => _ = lock(&self.preloaded).insert(location.source, function),
                Err(error) => return tracing::warn!("{error}; the cached kernels will be loaded as they are needed"),
            }
        }
    }

    fn compiler(&self, gpu: &Gpu) -> Result<&Rtc> {
        if let Some(compiler) = self.compiler.get() {
            return Ok(compiler);
        }
        Rtc::for_device(gpu.target()).map(|rtc| self.compiler.get_or_init(|| rtc))
    }

    fn has(&self, kernel: &Kernel) -> bool {
        lock(&self.functions).contains_key(&kernel.name)
    }

    pub fn has_all(&self, kernels: &[&Kernel]) -> bool {
        kernels.iter().all(|kernel| self.has(kernel))
    }

    /// The function of each of `kernels`, which are distinct.
    pub fn functions(&self, gpu: &Gpu, kernels: &[&Kernel]) -> Result<Vec<Function>> {
        let missing: Vec<_> = kernels.iter().copied().filter(|kernel| !self.has(kernel)).collect();
        if !missing.is_empty() {
            self.add(gpu, &missing)?;
        }
        let functions = lock(&self.functions);
        Ok(kernels.iter().map(|kernel| functions[&kernel.name]).collect())
    }

    /// Takes each kernel from the preloaded, or else from the cache or the compiler.
    fn add(&self, gpu: &Gpu, kernels: &[&Kernel]) -> Result<()> {
        let (rtc, target) = (self.compiler(gpu)?, gpu.target());
        let mut missing = Vec::new();
        for keyed in Keyed::all(&rtc.identity, target, kernels) {
            let preloaded = lock(&self.preloaded).get(&keyed.source).copied();
            match preloaded {
                Some(function) => _ = lock(&self.functions).insert(keyed.kernel.name.clone(), function),
                None => missing.push(keyed),
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let mut modules = lock(&self.modules);
        // Another thread may have loaded some while this one waited.
        missing.retain(|keyed| !self.has(keyed.kernel));
        let objects = objects_beside(rtc, target, &missing, &Cache::open(), &modules)?;
        for (Keyed { kernel, .. }, (object, location)) in missing.into_iter().zip(objects) {
            let function = load(gpu, &mut modules, object, &kernel.name, location)?;
            lock(&self.functions).insert(kernel.name.clone(), function);
        }
        Ok(())
    }
}

fn load(
    gpu: &Gpu,
    modules: &mut HashMap<u128, Module>,
    object: Arc<Object>,
    name: &str,
    location: Location,
) -> Result<Function> {
    let (name, hash) = (CString::new(name).unwrap_or_default(), object.hash);
    gpu.exclusively(|driver| {
        let module = match modules.entry(hash) {
            MapEntry::Occupied(slot) => slot.into_mut(),
            MapEntry::Vacant(slot) => {
                // SAFETY: the code is the compiler's whole output, fresh or checked against its hash.
                let handle = unsafe { driver.load_module(&object.code) }?;
                slot.insert(Module { handle, object })
            }
        };
        // SAFETY: the module is loaded.
        let handle = unsafe { driver.function(module.handle, &name, location.shared_bytes as u32) }?;
        Ok(Function { handle, location })
    })
}
