//! The operators that the reader knows, and how a file's type ids name them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use xxhash_rust::xxh64::xxh64;

use super::file::Operator;
use super::ops;
use super::spec::{Role, Spec, source, unversioned};
use crate::quoted;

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
