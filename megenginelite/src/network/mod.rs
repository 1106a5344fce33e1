//! Loading models and running them.

mod binding;
mod builder;
mod canceller;
mod handle;
mod hints;
mod info;
mod load;
mod metadata;
mod options;
mod runner;
mod state;
mod worker;

use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

pub use binding::Binding;
pub use builder::NetworkBuilder;
pub use canceller::Canceller;
use handle::Handle;
pub use hints::Hint;
pub use info::{Dim, IoInfo, IoKey, ModelInfo};
pub use metadata::Metadata;
pub use options::{Limit, Precision};
use runner::Runner;
pub use state::State;
use worker::Background;
pub use worker::Run;

use crate::{Device, Element, Error, Result, TensorRef, TensorView, TensorViewMut, Typing};

/// A loaded model, with one set of inputs and outputs.
///
/// Set the inputs, [`run`](Self::run), and read the outputs. An input may change shape from run to run, and a network
/// still works after a run fails. To run on several threads at once, give each a [`try_clone`](Self::try_clone) or
/// use a [`NetworkPool`](crate::NetworkPool).
///
/// A network on the CPU goes on working in a forked child, unless it was running at the fork. A GPU that the parent has
/// used gives an error there.
///
/// ```
/// use megenginelite::Network;
///
/// let mut network = Network::load("tests/models/linear.mge")?;
/// network.input_mut::<f32>("x", [2, 2])?.as_slice_mut()?.copy_from_slice(&[1.0, 2.0, 3.0, 4.0]);
/// network.run()?;
/// let y = network.output::<f32>("y")?;
/// assert_eq!(y.shape(), [2, 3]);
/// assert_eq!(y.as_slice()?, [1.0, 2.0, 3.0, 3.0, 4.0, 7.0]);
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub struct Network {
    /// Dropped first, which ends a run that is in flight.
    background: Background,
    /// `None` while the worker has it.
    runner: Option<Box<Runner>>,
    /// Whether to clear the runner when it comes back.
    clear_on_return: bool,
    handle: Arc<Handle>,
}

impl Network {
    /// Loads a `.mge` or ONNX file onto the best device there is. The format is told by content.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().load(path)
    }

    /// Starts choosing how to load a model.
    pub fn builder() -> NetworkBuilder {
        NetworkBuilder::default()
    }

    /// Another network of the same model, device and options. The weights are held once; the inputs start unset, and the state empty.
    ///
    /// It is meant to run beside this one, so it does not [share](NetworkBuilder::share_runtime_memory) any working
    /// memory.
    pub fn try_clone(&self) -> Result<Self> {
        NetworkBuilder { runtime_memory_of: None, ..self.options() }.load_sharing_weights(self)
    }

    /// What it was loaded with, and what `Auto` and any packed settings made of that.
    fn options(&self) -> NetworkBuilder {
        let Handle { raw, options, device, threads, .. } = &*self.handle;
        NetworkBuilder { library: Some(raw.library), device: *device, threads: Some(*threads), ..options.clone() }
    }

    /// The inputs, as the model declares them.
    pub fn inputs(&self) -> &[IoInfo] {
        &self.handle.info.inputs
    }

    /// The outputs, as the model declares them.
    pub fn outputs(&self) -> &[IoInfo] {
        &self.handle.info.outputs
    }

    /// What the file says about the model.
    pub fn metadata(&self) -> &Metadata {
        &self.handle.info.metadata
    }

    /// The device that it runs on. Never `Auto`.
    pub fn device(&self) -> Device {
        self.handle.device
    }

    /// How many CPU threads a run uses.
    pub fn threads(&self) -> usize {
        self.handle.threads
    }

    /// The JSON text that was packed with the model, if any.
    pub fn extra_info(&self) -> Option<&str> {
        Some(self.handle.extra_info.as_str()).filter(|info| !info.is_empty())
    }

    /// Copies a tensor into an input, where it stays for later runs. [`bind`](Self::bind) avoids the copy.
    pub fn set_input(&mut self, input: impl IoKey, tensor: &TensorRef<impl Typing>) -> Result<()> {
        let index = self.handle.info.input_index(&input)?;
        self.runner()?.set_input(index, tensor.as_dyn())
    }

    /// Gives an input a shape and returns its elements, all zero, to be filled in place.
    pub fn input_mut<T: Element>(
        &mut self,
        input: impl IoKey,
        shape: impl AsRef<[usize]>,
    ) -> Result<TensorViewMut<'_, T>> {
        let index = self.handle.info.input_index(&input)?;
        Ok(self.runner()?.zeroed_input(index, T::DTYPE, shape.as_ref())?.downcast_mut()?.view_mut())
    }

    /// Compiles ahead of time what runs need, so that none of them waits for the GPU's compiler. `shapes` gives, for
    /// some inputs by name, the lengths that each axis may have.
    ///
    /// An input that is left out takes the ranges of axes with the same names, and else keeps the shape that it last
    /// had, or the model's own. Other shapes still run. It serves every network that shares these weights.
    ///
    /// ```
    /// let mut network = megenginelite::Network::load("tests/models/linear.mge")?;
    /// network.prepare(&[("x", &[1..=64, 2..=2])])?;
    /// # Ok::<(), megenginelite::Error>(())
    /// ```
    pub fn prepare(&mut self, shapes: &[(&str, &[RangeInclusive<usize>])]) -> Result<()> {
        self.runner()?.prepare_ranges(shapes)
    }

    /// Runs the model on this thread. Every input must have been set.
    pub fn run(&mut self) -> Result<()> {
        self.bind().run()
    }

    /// Prepares a run that reads or writes the caller's own tensors, with no copies.
    pub fn bind(&mut self) -> Binding<'_> {
        Binding::new(self)
    }

    /// Starts a run on a thread of the network's own. Every input must have been set.
    pub fn run_async(&mut self) -> Run<'_> {
        Run::start(self)
    }

    /// An output of the last run, which must have succeeded. `T` is its element type, or [`Dyn`](crate::Dyn).
    pub fn output<T: Typing>(&self, output: impl IoKey) -> Result<TensorView<'_, T>> {
        let index = self.handle.info.output_index(&output)?;
        self.handle.check_not_forked()?;
        let runner = self.runner.as_ref().ok_or_else(|| Error::invalid("the last run was not awaited to its end"))?;
        let view = runner.output(index).and_then(|tensor| Ok(tensor.downcast_ref()?.view()));
        view.map_err(|error| error.about(format_args!("output {:?}", self.outputs()[index].name)))
    }

    /// What the network carries from run to run. It waits for a run that was dropped.
    pub fn state(&mut self) -> Result<State<'_>> {
        self.runner()?;
        Ok(State { network: self })
    }

    /// Unsets the inputs, forgets the outputs and resets the [`State`]. Their memory is kept for the next run.
    pub fn clear(&mut self) {
        match &mut self.runner {
            Some(runner) => runner.clear(),
            None => self.clear_on_return = true,
        }
    }

    /// A handle by which another thread can stop this network's runs.
    pub fn canceller(&self) -> Result<Canceller> {
        Canceller::new(&self.handle)
    }

    /// The operators that a GPU network runs on the CPU, for the input shapes last run or else the model's own.
    /// [`NetworkBuilder::cpu_fallback`] forbids them.
    pub fn cpu_operators(&mut self) -> Result<Vec<String>> {
        self.runner()?.cpu_operators()
    }

    /// Writes the memory plan into a folder, for the input shapes last run or else the model's own.
    pub fn dump_memory_plan(&mut self, folder: impl AsRef<Path>) -> Result<()> {
        self.runner()?.dump_memory_plan(folder.as_ref())
    }

    /// Saves the model as [`Hint::GlobalLayoutTransform`] left it. That hint must have been given.
    pub fn dump_layout_transform_model(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.runner()?.dump_model(path.as_ref())
    }

    fn runner(&mut self) -> Result<&mut Runner> {
        let runner = self.take_runner()?;
        Ok(self.runner.insert(runner))
    }

    /// Waits for a run that was dropped or forgotten, if need be.
    fn take_runner(&mut self) -> Result<Box<Runner>> {
        self.handle.check_not_forked()?;
        let mut runner = self.runner.take().map_or_else(|| self.background.wait(), Ok)?;
        if std::mem::take(&mut self.clear_on_return) {
            runner.clear();
        }
        Ok(runner)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if self.runner.is_none() {
            self.handle.set_cancelled(true);
        }
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Network");
        fields.field("device", &self.device()).field("inputs", &self.inputs()).field("outputs", &self.outputs());
        fields.finish_non_exhaustive()
    }
}
