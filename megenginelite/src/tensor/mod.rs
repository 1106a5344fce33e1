//! Tensors that own their elements, views that borrow them, and what the two have in common.

mod copy;
mod owned;
mod raw;
mod reference;
mod view;

pub(crate) use owned::HostVec;
pub use owned::{DynTensor, Tensor};
pub(crate) use raw::{Raw, Residence};
pub use reference::TensorRef;
pub use view::{TensorView, TensorViewMut};
