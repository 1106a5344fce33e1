//! Recognises a model that ONNX Runtime's optimiser saved for the hardware that it ran on.

use megenginelite_graph::{Error, error};

use super::proto::Callee;

pub fn is_hardware_specific(Callee { domain, name, .. }: Callee) -> bool {
    match domain {
        "com.microsoft.nchwc" | "com.ms.internal.nhwc" | "com.microsoft.dml" => true,
        "com.microsoft" => name.starts_with("Nhwc") || name == "EPContext",
        "" => matches!(name, "MemcpyFromHost" | "MemcpyToHost"),
        _ => false,
    }
}

/// Puts the cause before the list of what is missing.
pub fn explain(missing: Error) -> Error {
    error!(
        Unsupported,
        "ONNX Runtime optimised this file for particular hardware; use the original, or save it again on the CPU \
         provider with graph_optimization_level = ORT_ENABLE_BASIC or ORT_ENABLE_EXTENDED. As it is, {missing}"
    )
}
