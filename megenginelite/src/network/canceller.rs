//! Stopping a run.

use std::sync::{Arc, Weak};

use super::handle::Handle;
use crate::Result;

/// Stops a network's run from another thread. Made by [`Network::canceller`](crate::Network::canceller).
///
/// ```
/// use megenginelite::{Network, Tensor};
///
/// let mut network = Network::load("tests/models/linear.mge")?;
/// let canceller = network.canceller()?;
/// std::thread::spawn(move || {
///     std::thread::sleep(std::time::Duration::from_secs(5));
///     canceller.cancel();
/// });
/// network.set_input("x", &Tensor::<f32>::zeros([1, 2])?)?;
/// network.run()?;
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Canceller(Weak<Handle>);

impl Canceller {
    pub(super) fn new(handle: &Arc<Handle>) -> Result<Self> {
        let library = handle.raw.library;
        if library.has_extensions() { Ok(Self(Arc::downgrade(handle))) } else { Err(library.lacks("cancelling")) }
    }

    /// Makes the run in progress, if any, end between two kernels with
    /// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled). Later runs are not affected.
    pub fn cancel(&self) {
        if let Some(handle) = self.0.upgrade() {
            handle.set_cancelled(true);
        }
    }
}
