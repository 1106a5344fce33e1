//! The values that a [`NetworkBuilder`](crate::NetworkBuilder) takes.

use std::fmt;
use std::str::FromStr;

use megenginelite_sys::lite::*;

use crate::{DType, Error, Result};

/// The type that floating-point operators compute in. Inputs and outputs keep the model's types.
///
/// ```
/// use megenginelite::{Network, Precision};
///
/// let network = Network::builder().precision("f32".parse::<Precision>()?).load("tests/models/linear.mge")?;
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// `f32`
    F32,
    /// `f16`, except where overflow threatens.
    F16,
    /// `bf16`
    BF16,
    /// `f32`, but products and attention keep only 10 bits of each operand's mantissa on GPUs where that is faster.
    TF32,
}

impl Precision {
    pub(super) fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::TF32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::TF32 { f.pad("tf32") } else { self.dtype().fmt(f) }
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = [Self::F32, Self::F16, Self::BF16, Self::TF32]
            .into_iter()
            .find(|it| it.to_string().eq_ignore_ascii_case(text));
        named.ok_or_else(|| Error::invalid(format!("{text:?} is not a precision; use f32, tf32, f16 or bf16")))
    }
}

/// A bound on what a model may use. Passing it is an error of kind [`Limit`](crate::ErrorKind::Limit).
///
/// ```
/// use megenginelite::{Limit, Network};
///
/// let network = Network::builder().limit(Limit::MemoryBytes, 1 << 30).load("tests/models/linear.mge")?;
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// Bytes of memory.
    MemoryBytes,
    /// Operators in the graph.
    Nodes,
    /// Axes of one tensor.
    Rank,
    /// Depth of subgraphs and functions.
    Nesting,
    /// Iterations of loops in one run.
    LoopTrips,
    /// Roughly the bytes of the plans for recent shapes, apart from the weights; 64 MiB by default. Passing this one is
    /// no error: the plans unused for longest are dropped.
    PlanCacheBytes,
    /// Positions in each cache of the [`State`](crate::State), whose memory is then taken in one piece.
    StateCapacity,
}

impl Limit {
    pub(super) fn to_lite(self) -> LiteExtOption {
        match self {
            Self::MemoryBytes => LITE_EXT_OPTION_MAX_MEMORY,
            Self::Nodes => LITE_EXT_OPTION_MAX_NODES,
            Self::Rank => LITE_EXT_OPTION_MAX_RANK,
            Self::Nesting => LITE_EXT_OPTION_MAX_NESTING,
            Self::LoopTrips => LITE_EXT_OPTION_MAX_LOOP_TRIPS,
            Self::PlanCacheBytes => LITE_EXT_OPTION_PLAN_CACHE_BYTES,
            Self::StateCapacity => LITE_EXT_OPTION_STATE_CAPACITY,
        }
    }
}
