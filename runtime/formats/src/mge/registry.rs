//! The operators that the reader knows, and how a file's type ids name them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use megenginelite_graph::Result;
use megenginelite_graph::program::Action;
use xxhash_rust::xxh64::xxh64;

use super::file::Operator;
use super::node::Node;
use super::ops;
use crate::quoted;

/// No upper bound on the number of inputs.
pub(super) const ANY: usize = usize::MAX;
/// In place of a parameter tag, for an operator whose parameters are never read.
pub(super) const NO_PARAM: u8 = 0;

#[derive(Clone, Copy)]
pub(super) enum Role {
    Input,
    /// One output for each stored tensor.
    Constants,
    /// Checks the parameters, and gives what runs the operator.
    Compute(fn(&mut Node) -> Result<Action>),
}

#[derive(Clone, Copy)]
pub(super) struct Spec {
    /// The name that MegEngine registers the class under, with its version if it has one.
    name: &'static str,
    /// The number of its parameters' table in the schema's union.
    pub param_tag: u8,
    /// The least and the most.
    pub inputs: (usize, usize),
    pub outputs: usize,
    pub takes_quantized: bool,
    pub on_host: bool,
    pub role: Role,
}

/// An operator with one output, which takes no quantized values and is spelled in graph operators.
pub(super) const fn op(
    name: &'static str,
    param_tag: u8,
    inputs: (usize, usize),
    read: fn(&mut Node) -> Result<Action>,
) -> Spec {
    Spec { param_tag, inputs, ..source(name, Role::Compute(read)) }
}

const fn source(name: &'static str, role: Role) -> Spec {
    Spec { name, param_tag: NO_PARAM, inputs: (0, 0), outputs: 1, takes_quantized: false, on_host: false, role }
}

impl Spec {
    pub const fn outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    /// Takes quantized values. Unless the reader says otherwise, the first output has the first input's dtype.
    pub const fn quantized(self) -> Self {
        Self { takes_quantized: true, ..self }
    }

    pub const fn on_host(self) -> Self {
        Self { on_host: true, ..self }
    }

    /// The name as people know it.
    pub fn title(&self) -> &'static str {
        let name = unversioned(self.name);
        name.strip_suffix("Forward").or(name.strip_suffix("MGB")).unwrap_or(name)
    }
}

const SOURCES: &[Spec] = &[
    source("Host2DeviceCopy", Role::Input),
    source("ImmutableTensor", Role::Constants),
    source("SharedDeviceTensor", Role::Constants),
    source("SharedDeviceTensorWithFormat", Role::Constants),
    source("VolatileSharedDeviceTensor", Role::Constants),
    source("MultipleDeviceTensorHolder", Role::Constants),
    source("MultipleDeviceTensorWithFormatHolder", Role::Constants),
];

/// Operators that we do not run, so that a file that holds only their hashes can be told what they are.
const REFUSED: &str = "AdaptivePoolingBackwardV1 AddUpdate ArgsortBackward AtlasRuntimeOpr BatchNormBackwardV1 \
    CambriconRuntimeOpr CheckNonFinite CondExecMark CondExecMarkIfNeed CondExecMerge CondExecPred CondExecPredLogical \
    Convolution3DBackwardFilter CustomOpNode DropoutBackward ExternCOprRunner GroupNormBackward Images2NeibsBackward \
    LRNBackward LSTMBackward LayerNormBackward Loop LoopGrad MagicMindRuntimeOpr MultinomialRNG NvOf PaddingBackward \
    PoolingBackwardV1 RNNBackward ROIAlignBackwardV1 ROIPoolingBackward RegionRestrictedConvolutionBackwardData \
    RemapBackwardDataV1 RemapBackwardMatV1 ResizeBackward SoftmaxBackward TensorRTRuntimeOpr VirtualGrad \
    WarpPerspectiveBackwardDataV2 WarpPerspectiveBackwardMatV2";

fn unversioned(name: &str) -> &str {
    name.strip_suffix(|last: char| last.is_ascii_digit()).and_then(|name| name.strip_suffix('V')).unwrap_or(name)
}

/// The ids that `name` has had: in `MGBC` files, in `MGBS` files and older operators of v2, and in newer ones.
fn type_ids(name: &str) -> [u64; 3] {
    let plain = unversioned(name);
    [&format!("{name}\0"), plain, &format!("{plain}\0")].map(|text| xxh64(text.as_bytes(), 20_160_701))
}

pub(super) fn all() -> impl Iterator<Item = &'static Spec> {
    SOURCES.iter().chain(ops::FAMILIES.iter().copied().flatten())
}

pub(super) fn find(type_id: u64) -> Option<&'static Spec> {
    static BY_ID: LazyLock<BTreeMap<u64, &Spec>> =
        LazyLock::new(|| all().flat_map(|spec| type_ids(spec.name).map(|id| (id, spec))).collect());
    BY_ID.get(&type_id).copied()
}

pub(super) fn name_of_unknown(operator: &Operator) -> String {
    static BY_ID: LazyLock<BTreeMap<u64, &str>> =
        LazyLock::new(|| REFUSED.split_whitespace().flat_map(|name| type_ids(name).map(|id| (id, name))).collect());
    match (BY_ID.get(&operator.type_id), operator.type_name) {
        (Some(name), _) => unversioned(name).into(),
        (None, []) => format!("an operator with type id {:#x}", operator.type_id),
        (None, name) => quoted(&String::from_utf8_lossy(&name[..name.len().min(256)])),
    }
}
