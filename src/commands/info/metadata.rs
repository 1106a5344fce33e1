//! What the file says about its model.

use std::io;

use megenginelite_engine::graph::program::Metadata;
use serde_json::{Value, json};

use crate::text::{self, say, say_table};

/// An alphabet can have thousands of letters; `--json` gives them all.
const SHOWN_CHARACTERS: usize = 80;

pub fn to_json(metadata: &Metadata) -> Value {
    json!({
        "producer_name": metadata.producer_name,
        "producer_version": metadata.producer_version,
        "domain": metadata.domain,
        "description": metadata.description,
        "graph_name": metadata.graph_name,
        "version": metadata.version,
        "properties": metadata.properties,
        "inputs_with_defaults": metadata.inputs_with_defaults,
    })
}

pub fn show(metadata: &Metadata) -> io::Result<()> {
    let defaulted = Some(&metadata.inputs_with_defaults).filter(|names| !names.is_empty());
    let fields = [
        ("producer", format!("{} {}", metadata.producer_name, metadata.producer_version).trim().to_owned()),
        ("domain", metadata.domain.clone()),
        ("description", metadata.description.clone()),
        ("version", if metadata.version == 0 { String::new() } else { metadata.version.to_string() }),
        ("inputs with defaults", defaulted.map(text::quoted_list).unwrap_or_default()),
    ];
    let fields = fields.iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (*key, value));
    let properties = metadata.properties.iter().map(|(key, value)| (key.as_str(), value));
    let row = |(key, value): (&str, &String)| [key, value].map(|text| text::shorten(text, SHOWN_CHARACTERS));
    let rows: Vec<_> = fields.chain(properties).map(row).collect();
    if rows.is_empty() {
        return Ok(());
    }
    say_table(["metadata", "value"], rows)?;
    say("")
}
