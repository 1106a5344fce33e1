//! The functions of `network_c.h`, and the extensions for networks.

mod loading;
mod queries;
mod running;
mod settings;
mod state;

use std::sync::Arc;

use megenginelite_graph::Result;
use megenginelite_sys::lite::LiteNetwork;

pub(crate) use loading::*;
pub(crate) use queries::*;
pub(crate) use running::*;
pub(crate) use settings::*;
pub(crate) use state::*;

use super::{NETWORKS, Network};

/// # Safety
/// The handle must be null or live, unless handles are checked.
unsafe fn network(handle: LiteNetwork) -> Result<Arc<Network>> {
    // SAFETY: passed on to the caller.
    unsafe { NETWORKS.get(handle) }
}
