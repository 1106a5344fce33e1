//! A model's metadata, as C sees it.

use std::ffi::c_char;

use megenginelite_graph::program::Metadata;
use megenginelite_sys::lite::{LiteExtMetadata, LiteExtProperty};

use crate::Shared;

/// The struct, and what it points to.
pub(super) struct CMetadata {
    pub(super) raw: Shared<LiteExtMetadata>,
    _properties: Shared<Vec<LiteExtProperty>>,
    _names: Shared<Vec<*const c_char>>,
    _texts: Vec<String>,
}

impl CMetadata {
    pub(super) fn new(metadata: &Metadata) -> Self {
        let mut texts = Vec::new();
        let mut keep = |text: &String| {
            texts.push(format!("{text}\0"));
            texts[texts.len() - 1].as_ptr().cast::<c_char>()
        };
        let property = |(key, value): (_, &String)| LiteExtProperty {
            key: keep(key),
            value: keep(value),
            value_size: value.len(),
        };
        let properties: Vec<_> = metadata.properties.iter().map(property).collect();
        let names: Vec<_> = metadata.inputs_with_defaults.iter().map(&mut keep).collect();
        let raw = LiteExtMetadata {
            producer_name: keep(&metadata.producer_name),
            producer_version: keep(&metadata.producer_version),
            domain: keep(&metadata.domain),
            description: keep(&metadata.description),
            graph_name: keep(&metadata.graph_name),
            version: metadata.version,
            properties: properties.as_ptr(),
            property_count: properties.len(),
            inputs_with_defaults: names.as_ptr(),
            inputs_with_defaults_count: names.len(),
        };
        Self { raw: Shared(raw), _properties: Shared(properties), _names: Shared(names), _texts: texts }
    }
}
