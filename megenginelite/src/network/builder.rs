//! Collects the options that a model is loaded with.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::handle::Handle;
use super::load::Source;
use super::state::StateOption;
use crate::callbacks::{AffinityTrampoline, StaticAllocator, affinity_trampoline};
use crate::{Allocator, Device, Hint, Library, Limit, ModelInfo, Network, NetworkPool, Precision, Result, TensorRef};

pub(super) type Observer = Arc<dyn Fn(&[(&str, &TensorRef)]) + Send + Sync>;

/// Chooses how a model is loaded. An option that cannot apply makes loading fail; only a [`Hint`] may go unused.
///
/// ```
/// use megenginelite::{Device, Network};
///
/// let network = Network::builder().device(Device::Cpu).threads(2).load("tests/models/linear.mge")?;
/// assert_eq!((network.device(), network.threads()), (Device::Cpu, 2));
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct NetworkBuilder {
    pub(super) library: Option<Library>,
    pub(super) device: Device,
    pub(super) threads: Option<usize>,
    pub(super) stream: Option<u32>,
    pub(super) precision: Option<Precision>,
    pub(super) cpu_fallback: Option<bool>,
    pub(super) local_errors: Option<bool>,
    pub(super) limits: Vec<(Limit, u64)>,
    pub(super) hints: Vec<Hint>,
    pub(super) cryption: Option<String>,
    pub(super) compressed: bool,
    pub(super) packed_settings: Option<bool>,
    pub(super) tensorrt: bool,
    pub(super) overridden: Vec<String>,
    pub(super) state: Vec<StateOption>,
    pub(super) device_inputs: Vec<String>,
    pub(super) device_outputs: Vec<String>,
    pub(super) runtime_memory_of: Option<Weak<Handle>>,
    pub(super) allocator: Option<StaticAllocator>,
    pub(super) affinity: Option<Arc<Result<AffinityTrampoline>>>,
    pub(super) on_start: Option<Observer>,
    pub(super) on_finish: Option<Observer>,
    pub(super) profile: Option<PathBuf>,
    pub(super) io_txt_dump: Option<PathBuf>,
    pub(super) io_bin_dump: Option<PathBuf>,
}

impl NetworkBuilder {
    /// Loads a `.mge` or ONNX file. The format is told by content.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Network> {
        self.load_from(Source::Path(path.as_ref()))
    }

    /// Loads a model from bytes, which are copied. An ONNX model with external data needs [`load`](Self::load).
    pub fn load_from_memory(&self, model: &[u8]) -> Result<Network> {
        self.load_from(Source::Memory(model))
    }

    /// Loads the model of another network, without another copy of its weights. The device, precision and limits
    /// are that network's, and must not be set to anything else.
    pub fn load_sharing_weights(&self, network: &Network) -> Result<Network> {
        self.load_from(Source::Weights(&network.handle))
    }

    /// Loads one network for each entry of `devices`, which may repeat. The weights are held once on each device.
    /// Unless [`threads`](Self::threads) is set, the networks divide the cores between them.
    pub fn load_pool(&self, path: impl AsRef<Path>, devices: impl IntoIterator<Item = Device>) -> Result<NetworkPool> {
        let library = self.library.map_or_else(Library::current, Ok)?;
        let devices = devices.into_iter().map(|device| library.resolve(device)).collect::<Result<Vec<_>>>()?;
        let threads = self.threads.unwrap_or((super::load::cores() / devices.len().max(1)).max(1));
        let mut networks: Vec<Network> = Vec::new();
        for device in devices {
            networks.push(match networks.iter().find(|network| network.device() == device) {
                Some(network) => network.options().load_sharing_weights(network)?,
                None => Self { device, threads: Some(threads), ..self.clone() }.load(path.as_ref())?,
            });
        }
        NetworkPool::new(networks)
    }

    /// Reads a model's inputs and outputs, without opening a device or preparing to run it.
    pub fn inspect(&self, path: impl AsRef<Path>) -> Result<ModelInfo> {
        self.inspect_source(Source::Path(path.as_ref()))
    }

    /// Like [`inspect`](Self::inspect), from bytes.
    pub fn inspect_memory(&self, model: &[u8]) -> Result<ModelInfo> {
        self.inspect_source(Source::Memory(model))
    }

    pub(crate) fn load_operator(&self, name: &str, inputs: usize, parameter: f64) -> Result<Network> {
        self.load_from(Source::Operator { name, inputs, parameter })
    }

    fn inspect_source(&self, source: Source<'_>) -> Result<ModelInfo> {
        let Self { library, cryption, compressed, limits, .. } = self.clone();
        let reader = Self { library, cryption, compressed, limits, ..Self::default() }.device(Device::Cpu).threads(1);
        Ok(reader.load_from(source)?.handle.info.clone())
    }

    /// Where to run. The default is [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// How many CPU threads a run uses. The default is as many as the process may use. Upstream's library takes
    /// it only on the CPU.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The type to compute in. The default is as the file says.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Whether a GPU network may run a rare operator on the CPU, as it does by default. See
    /// [`Network::cpu_operators`].
    pub fn cpu_fallback(self, allowed: bool) -> Self {
        Self { cpu_fallback: Some(allowed), ..self }
    }

    /// With `true`, every result comes from just the values that it depends on, so that a huge or infinite one leaves
    /// the others as they are. This turns off Winograd's convolution and a few other faster methods.
    pub fn local_errors(self, local: bool) -> Self {
        Self { local_errors: Some(local), ..self }
    }

    /// Changes a bound on what the model may use.
    pub fn limit(mut self, limit: Limit, value: u64) -> Self {
        self.limits.push((limit, value));
        self
    }

    /// Adds a tuning hint.
    pub fn hint(mut self, hint: Hint) -> Self {
        self.hints.push(hint);
        self
    }

    /// Uses a library that was [opened](Library::open) in place of the embedded runtime.
    pub fn library(self, library: Library) -> Self {
        Self { library: Some(library), ..self }
    }

    /// The GPU stream to run on. A hint for the embedded runtime, which gives every network a stream of its own.
    pub fn stream_id(self, stream: u32) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Names the cipher of an encrypted file, such as `AES_default`. A packed file names its own.
    pub fn cryption(self, name: impl Into<String>) -> Self {
        Self { cryption: Some(name.into()), ..self }
    }

    /// Says that the weights were dumped with Lite's compression.
    pub fn compressed(self, compressed: bool) -> Self {
        Self { compressed, ..self }
    }

    /// Whether the settings packed in a `.lite` file override this builder's. By default they do, unless a device,
    /// a number of threads, or an input or output on the device was chosen.
    ///
    /// With the embedded runtime, [`Device::Auto`] outranks the packed device. Upstream's library always takes the
    /// packed number of threads.
    pub fn packed_settings(self, apply: bool) -> Self {
        Self { packed_settings: Some(apply), ..self }
    }

    /// Runs through TensorRT, which only upstream's library can.
    pub fn tensorrt(self, tensorrt: bool) -> Self {
        Self { tensorrt, ..self }
    }

    /// Makes an ordinary input of one that has a default value in the file. It is listed after the others, and must be
    /// set like them. Without this it is a constant, which lets it be folded.
    ///
    /// ```
    /// use megenginelite::{Network, Tensor};
    ///
    /// let mut network = Network::builder().override_default("scale").load("tests/models/scale.onnx")?;
    /// network.set_input("x", &Tensor::from_vec([2], vec![1.0f32, 2.0])?)?;
    /// network.set_input("scale", &Tensor::from_vec([], vec![10.0f32])?)?;
    /// network.run()?;
    /// assert_eq!(network.output::<f32>("y")?.as_slice()?, [11.0, 21.0]);
    /// # Ok::<(), megenginelite::Error>(())
    /// ```
    pub fn override_default(mut self, input: impl Into<String>) -> Self {
        self.overridden.push(input.into());
        self
    }

    /// Keeps an input in the device's memory, where [`Network::input_mut`] then puts it.
    pub fn device_input(mut self, name: impl Into<String>) -> Self {
        self.device_inputs.push(name.into());
        self
    }

    /// Leaves an output in the device's memory, from where another network can read it with no copy.
    ///
    /// ```
    /// use megenginelite::{Network, Tensor};
    ///
    /// let mut first = Network::builder().device_output("y").load("tests/models/linear.mge")?;
    /// let mut second = Network::load("tests/models/linear.mge")?;
    /// first.set_input("x", &Tensor::from_vec([2, 2], vec![1.0f32, 2.0, 3.0, 4.0])?)?;
    /// first.run()?;
    /// second.bind().input("x", &first.output::<f32>("y")?.reshaped([3, 2])?).run()?;
    /// assert_eq!(second.output::<f32>("y")?.as_slice()?[6..], [4.0, 7.0, 11.0]);
    /// # Ok::<(), megenginelite::Error>(())
    /// ```
    pub fn device_output(mut self, name: impl Into<String>) -> Self {
        self.device_outputs.push(name.into());
        self
    }

    /// Computes in the working memory of another network on the same device, which must be alive at loading.
    /// The two then take turns: a run of one waits for a run of the other.
    pub fn share_runtime_memory(self, network: &Network) -> Self {
        Self { runtime_memory_of: Some(Arc::downgrade(&network.handle)), ..self }
    }

    /// Takes the network's working memory from `allocator`.
    pub fn allocator(self, allocator: &'static impl Allocator) -> Self {
        Self { allocator: Some(StaticAllocator::new(allocator)), ..self }
    }

    /// Calls `pin` once on each compute thread with that thread's number, so that it can bind the thread to a core.
    /// The last number goes to the thread that makes the first run.
    pub fn thread_affinity(self, pin: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self { affinity: Some(Arc::new(affinity_trampoline(Box::new(pin)))), ..self }
    }

    /// Shows each run's inputs to `observer`, by name, before computing.
    pub fn on_start(self, observer: impl Fn(&[(&str, &TensorRef)]) + Send + Sync + 'static) -> Self {
        Self { on_start: Some(Arc::new(observer)), ..self }
    }

    /// Shows each successful run's outputs to `observer`, by name.
    pub fn on_finish(self, observer: impl Fn(&[(&str, &TensorRef)]) + Send + Sync + 'static) -> Self {
        Self { on_finish: Some(Arc::new(observer)), ..self }
    }

    /// Writes the kernel times of the latest run to a JSON file. The embedded runtime's opens in Perfetto.
    pub fn profile_performance(self, path: impl Into<PathBuf>) -> Self {
        Self { profile: Some(path.into()), ..self }
    }

    /// Writes each run's tensors to a text file. Clones and pools write over each other's.
    pub fn io_txt_dump(self, path: impl Into<PathBuf>) -> Self {
        Self { io_txt_dump: Some(path.into()), ..self }
    }

    /// Writes each run's tensors to files in a folder. Clones and pools write over each other's.
    pub fn io_bin_dump(self, folder: impl Into<PathBuf>) -> Self {
        Self { io_bin_dump: Some(folder.into()), ..self }
    }
}

impl fmt::Debug for NetworkBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("NetworkBuilder");
        fields.field("device", &self.device).field("threads", &self.threads).field("precision", &self.precision);
        fields.finish_non_exhaustive()
    }
}
