//! One run on the caller's own tensors.

use smallvec::SmallVec;

use crate::{Error, IoKey, Network, Result, TensorRef, Typing};

/// Lends tensors to a network for one run. Made by [`Network::bind`].
///
/// An input that is not bound keeps the value that was set, and an output that is not bound is read from the network
/// as usual. A tensor is used in place if it is contiguous, and on the host or on the network's device; any other is
/// copied.
///
/// ```
/// use megenginelite::{Network, TensorView, TensorViewMut};
///
/// let mut network = Network::load("tests/models/linear.mge")?;
/// let (x, mut y) = ([1.0f32, 2.0], [0.0f32; 3]);
/// network
///     .bind()
///     .input("x", &TensorView::from_slice([1, 2], &x)?)
///     .output("y", &mut TensorViewMut::from_slice([1, 3], &mut y)?)
///     .run()?;
/// assert_eq!(y, [1.0, 2.0, 3.0]);
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `run` is called"]
pub struct Binding<'a> {
    network: &'a mut Network,
    inputs: SmallVec<[(usize, &'a TensorRef); 8]>,
    outputs: SmallVec<[(usize, &'a mut TensorRef); 8]>,
    /// The first mistake, kept for `run` so that calls chain.
    error: Option<Error>,
}

impl<'a> Binding<'a> {
    pub(super) fn new(network: &'a mut Network) -> Self {
        Self { network, inputs: SmallVec::new(), outputs: SmallVec::new(), error: None }
    }

    /// Reads an input from `tensor`.
    pub fn input(mut self, input: impl IoKey, tensor: &'a TensorRef<impl Typing>) -> Self {
        match self.network.handle.info.input_index(&input) {
            Ok(index) if self.inputs.iter().all(|bound| bound.0 != index) => self.inputs.push((index, tensor.as_dyn())),
            found => self.refuse(found.map(|index| format!("input {:?}", self.network.inputs()[index].name))),
        }
        self
    }

    /// Writes an output into `tensor`, which must have the shape and type that the run gives it.
    pub fn output(mut self, output: impl IoKey, tensor: &'a mut TensorRef<impl Typing>) -> Self {
        match self.network.handle.info.output_index(&output) {
            Ok(index) if self.outputs.iter().all(|bound| bound.0 != index) => {
                self.outputs.push((index, tensor.as_dyn_mut()));
            }
            found => self.refuse(found.map(|index| format!("output {:?}", self.network.outputs()[index].name))),
        }
        self
    }

    fn refuse(&mut self, bound_twice: Result<String>) {
        let error = bound_twice.map_or_else(|error| error, |what| Error::invalid(format!("{what} is bound twice")));
        self.error.get_or_insert(error);
    }

    /// Runs the model on this thread. After a failure, the bound outputs may be partly written.
    pub fn run(mut self) -> Result<()> {
        let runner = self.network.runner()?;
        runner.prepare();
        self.error.map_or_else(|| runner.run(&self.inputs, &mut self.outputs), Err)
    }
}
