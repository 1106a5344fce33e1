//! The descriptive fields of a model.

use megenginelite_graph::Result;
use megenginelite_graph::program::Metadata;

use super::wire::{Field, fields, find};

/// Exporters write these in any encoding, which is no reason to refuse a model.
fn text(field: Field) -> Result<String> {
    Ok(String::from_utf8_lossy(field.bytes()?).into_owned())
}

fn text_at(message: Field, number: u64) -> Result<String> {
    find(message.bytes()?, number)?.map_or(Ok(String::new()), text)
}

pub fn read(model: &[u8]) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    for field in fields(model) {
        match field? {
            (2, field) => metadata.producer_name = text(field)?,
            (3, field) => metadata.producer_version = text(field)?,
            (4, field) => metadata.domain = text(field)?,
            (5, field) => metadata.version = field.int()?,
            (6, field) => metadata.description = text(field)?,
            (7, graph) => metadata.graph_name = text_at(graph, 2)?,
            (14, entry) => _ = metadata.properties.insert(text_at(entry, 1)?, text_at(entry, 2)?),
            _ => {}
        }
    }
    Ok(metadata)
}
