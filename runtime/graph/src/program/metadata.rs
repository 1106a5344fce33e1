//! What a file says about its model, beside the computation.

use std::collections::BTreeMap;

/// Whatever the file leaves out is empty.
#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub producer_name: String,
    pub producer_version: String,
    pub domain: String,
    pub description: String,
    pub graph_name: String,
    pub version: i64,
    pub properties: BTreeMap<String, String>,
    /// Inputs that have a value in the file, and are constants unless the reader is told to leave them open.
    pub inputs_with_defaults: Vec<String>,
}
