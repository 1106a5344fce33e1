//! What a network carries from one run to the next.

use std::ffi::{CString, c_int};
use std::fmt;
use std::ptr::null;

use super::handle::RawNetwork;
use crate::ffi::{TensorHandle, array, c_string, call, text};
use crate::{Dyn, DynTensor, Memory, Network, NetworkBuilder, Result, TensorRef, Typing};

/// What a builder was told about state.
#[derive(Clone)]
pub(super) enum StateOption {
    UsualNames,
    Pair { output: String, input: String, axis: Option<usize> },
    LastPosition(String),
}

impl StateOption {
    /// # Safety
    /// No other thread may be using the network.
    pub(super) unsafe fn apply(&self, &RawNetwork { library, handle, .. }: &RawNetwork) -> Result<()> {
        // SAFETY: the handle is live, and the library copies the names.
        unsafe {
            match self {
                Self::UsualNames => call!(library, LITE_ext_add_state?(handle, null(), null(), -1)),
                Self::Pair { output, input, axis } => {
                    let (output, input) = (c_string(output.as_str())?, c_string(input.as_str())?);
                    let axis = axis.map_or(-1, |axis| axis.try_into().unwrap_or(c_int::MAX));
                    call!(library, LITE_ext_add_state?(handle, output.as_ptr(), input.as_ptr(), axis))
                }
                Self::LastPosition(output) => {
                    let output = c_string(output.as_str())?;
                    call!(library, LITE_ext_keep_last_position?(handle, output.as_ptr()))
                }
            }
        }
    }
}

/// Options for models that carry [`State`].
impl NetworkBuilder {
    /// Keeps a decoder's caches in the network: each `past_key_values.*` or `past*` input is fed by the `present*`
    /// output of the same name. Cross-attention caches are filled once and then left alone.
    pub fn kv_cache(self) -> Self {
        self.with_state(StateOption::UsualNames)
    }

    /// Feeds `output` to `input` at the next run, as a cache that starts empty and grows along `axis`.
    pub fn growing_state(self, output: impl Into<String>, input: impl Into<String>, axis: usize) -> Self {
        self.with_state(StateOption::Pair { output: output.into(), input: input.into(), axis: Some(axis) })
    }

    /// Feeds `output` to `input` at the next run. It starts as zeros.
    pub fn recurrent_state(self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.with_state(StateOption::Pair { output: output.into(), input: input.into(), axis: None })
    }

    /// Gives only the last position of an output `[.., positions, size]`, so that a long prompt does not compute the
    /// logits of all its tokens.
    pub fn last_position_only(self, output: impl Into<String>) -> Self {
        self.with_state(StateOption::LastPosition(output.into()))
    }

    fn with_state(mut self, option: StateOption) -> Self {
        self.state.push(option);
        self
    }
}

/// The tensors that a [`Network`] keeps on its device between runs. Their inputs and outputs are not among the
/// network's.
///
/// A run that fails or is cancelled leaves the state as it was, as does one that would pass
/// [`Limit::StateCapacity`](crate::Limit::StateCapacity). Each [clone](Network::try_clone) starts with its own.
///
/// ```
/// use megenginelite::{Network, Tensor};
///
/// // This model appends `x` to its cache, and gives the sum of all that it holds.
/// let mut network = Network::builder().kv_cache().load("tests/models/cache.onnx")?;
/// network.set_input("x", &Tensor::from_vec([1, 2, 1, 2], vec![1.0f32, 2.0, 3.0, 4.0])?)?;
/// network.run()?;
/// network.run()?;
/// assert_eq!(network.output::<f32>("sum")?.as_slice()?, [2.0, 4.0, 6.0, 8.0]);
///
/// let mut state = network.state()?;
/// assert_eq!(state.positions()?, 2);
/// state.truncate(1)?;
/// assert_eq!(state.read("past")?.shape(), [1, 2, 1, 2]);
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub struct State<'a> {
    /// With no run in flight.
    pub(super) network: &'a mut Network,
}

impl State<'_> {
    /// The name of each state's input.
    pub fn names(&self) -> Result<Vec<String>> {
        // SAFETY: the network owns the names.
        self.describe().map(|(names, _)| names.iter().map(|&name| unsafe { text(name) }).collect())
    }

    /// How many positions the longest cache holds.
    pub fn positions(&self) -> Result<usize> {
        self.describe().map(|(_, length)| length)
    }

    /// Makes it as it was after loading. The next run may have another batch size.
    pub fn reset(&mut self) -> Result<()> {
        let RawNetwork { library, handle, .. } = self.network.handle.raw;
        // SAFETY: the handle is live.
        unsafe { call!(library, LITE_ext_reset_state?(handle)) }
    }

    /// Cuts every cache back to its first `positions`. A recurrent state cannot go back, and makes this an error.
    pub fn truncate(&mut self, positions: usize) -> Result<()> {
        let RawNetwork { library, handle, .. } = self.network.handle.raw;
        // SAFETY: the handle is live.
        unsafe { call!(library, LITE_ext_truncate_state?(handle, positions)) }
    }

    /// A copy of one state on the host, in the form that the model's input has.
    pub fn read(&self, name: &str) -> Result<DynTensor> {
        let (RawNetwork { library, handle, .. }, (name, tensor)) = (&self.network.handle.raw, self.transfer(name)?);
        // SAFETY: both handles are live, and the elements are copied while the tensor is.
        unsafe {
            call!(*library, LITE_ext_read_state?(*handle, name.as_ptr(), tensor.handle))?;
            let raw = library.elements(tensor.handle, Memory::Host)?;
            raw.repair_bools();
            let mut copy = DynTensor::new(raw.dtype, &raw.shape[..], Memory::Host)?;
            copy.copy_from(TensorRef::<Dyn>::new(&raw)).map(|()| copy)
        }
    }

    /// Replaces one state, such as by what [`read`](Self::read) gave.
    pub fn write(&mut self, name: &str, value: &TensorRef<impl Typing>) -> Result<()> {
        let (RawNetwork { library, handle, .. }, (name, tensor)) = (&self.network.handle.raw, self.transfer(name)?);
        let mut copy = DynTensor::new(value.dtype(), value.shape(), Memory::Host)?;
        copy.copy_from(value.as_dyn())?;
        // SAFETY: both handles are live, and the copy is contiguous and outlives the call.
        unsafe {
            library.point_at(tensor.handle, copy.raw())?;
            call!(*library, LITE_ext_write_state?(*handle, name.as_ptr(), tensor.handle))
        }
    }

    fn transfer(&self, name: &str) -> Result<(CString, TensorHandle)> {
        Ok((c_string(name)?, TensorHandle::bytes(self.network.handle.raw.library, Memory::Host, 1)?))
    }

    fn describe(&self) -> Result<(&[*const std::ffi::c_char], usize)> {
        let RawNetwork { library, handle, .. } = self.network.handle.raw;
        let (mut names, mut count, mut length) = (null(), 0, 0);
        // SAFETY: the handle is live, and the network owns the array.
        unsafe {
            call!(library, LITE_ext_get_states?(handle, &mut names, &mut count, &mut length))?;
            Ok((array(names, count), length))
        }
    }
}

impl fmt::Debug for State<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("State").field("positions", &self.positions()).finish_non_exhaustive()
    }
}
