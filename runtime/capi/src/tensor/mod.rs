//! Lite's tensors: a layout over memory that is allocated on first use, shared, or the caller's.

pub(crate) mod functions;
mod location;
mod view;

use std::sync::{Arc, Mutex, MutexGuard};

use megenginelite_sys::lite::LiteTensor;

pub(crate) use location::{Location, open_device};
pub(crate) use view::View;

use crate::handles::Registry;
use crate::{Shared, lock};

static TENSORS: Registry<Tensor> = Registry::new("the tensor");

struct Tensor {
    view: Mutex<View>,
    /// Destroying such a handle does nothing: clients destroy every handle that they see.
    belongs_to_network: bool,
}

/// A tensor whose handle lives as long as its network.
pub(crate) struct NetworkTensor {
    tensor: Arc<Tensor>,
    handle: Shared<LiteTensor>,
}

impl NetworkTensor {
    pub(crate) fn new(view: View) -> Self {
        let tensor = Arc::new(Tensor { view: Mutex::new(view), belongs_to_network: true });
        Self { handle: Shared(TENSORS.insert(tensor.clone())), tensor }
    }

    pub(crate) fn handle(&self) -> LiteTensor {
        self.handle.0
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, View> {
        lock(&self.tensor.view)
    }
}

impl Drop for NetworkTensor {
    fn drop(&mut self) {
        // SAFETY: nothing else removes a network's tensor.
        unsafe { TENSORS.remove(self.handle()) };
    }
}
