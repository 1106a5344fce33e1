//! Lowerings and host functions that both formats need.

pub(crate) mod formula;
pub(crate) mod matrix;
pub(crate) mod nonzero;
pub(crate) mod norm;
pub(crate) mod patches;
pub(crate) mod recurrent;
pub(crate) mod region;
pub(crate) mod sample;
pub(crate) mod types;
