//! What a file says about its model.

use std::collections::BTreeMap;
use std::ptr::null;

use megenginelite_sys::lite::LiteExtProperty;

use super::handle::RawNetwork;
use crate::Result;
use crate::ffi::{array, call, text};

/// What an ONNX file says about its model. Whatever it leaves out is empty, as is everything for a `.mge` file.
///
/// The text comes from the file, so escape it before printing it.
///
/// ```
/// let network = megenginelite::Network::load("tests/models/scale.onnx")?;
/// assert_eq!(network.metadata().properties["character"], "a\nb\n字");
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that wrote the file.
    pub producer_name: String,
    /// That tool's version.
    pub producer_version: String,
    /// The model's namespace, such as `org.example`.
    pub domain: String,
    /// The model's `doc_string`.
    pub description: String,
    /// The name of the main graph.
    pub graph_name: String,
    /// The model's own version.
    pub version: i64,
    /// The file's `metadata_props`, where models keep such things as an alphabet or the names of classes.
    pub properties: BTreeMap<String, String>,
    /// Inputs that have a value in the file. See [`override_default`](crate::NetworkBuilder::override_default).
    pub inputs_with_defaults: Vec<String>,
}

impl Metadata {
    pub(super) fn of(network: &RawNetwork) -> Result<Self> {
        if network.library.0.LITE_ext_get_metadata.is_none() {
            return Ok(Self::default());
        }
        let mut raw = null();
        // SAFETY: the handle is live, and the network owns the struct and all that it points to.
        unsafe {
            call!(network.library, LITE_ext_get_metadata?(network.handle, &mut raw))?;
            let raw = &*raw;
            let property = |it: &LiteExtProperty| {
                (text(it.key), String::from_utf8_lossy(array(it.value.cast(), it.value_size)).into_owned())
            };
            let defaulted = array(raw.inputs_with_defaults, raw.inputs_with_defaults_count);
            Ok(Self {
                producer_name: text(raw.producer_name),
                producer_version: text(raw.producer_version),
                domain: text(raw.domain),
                description: text(raw.description),
                graph_name: text(raw.graph_name),
                version: raw.version,
                properties: array(raw.properties, raw.property_count).iter().map(property).collect(),
                inputs_with_defaults: defaulted.iter().map(|&name| text(name)).collect(),
            })
        }
    }
}
