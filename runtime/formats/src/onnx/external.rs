//! Weights kept in files beside the model.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use megenginelite_graph::{AlignedBytes, Error, Result, error};

use super::proto::{External, Tensor};
use super::wire::fields;
use crate::quoted;

/// The `count` bytes that `external` names, and their file. Allocates only once that has shown that it has them.
pub fn read(folder: Option<&Path>, external: &External, count: usize) -> Result<(AlignedBytes, File)> {
    let (location, shown, length) = (external.location, quoted(external.location), count as u64);
    let Some(folder) = folder else {
        return Err(error!(
            InvalidModel,
            "the weights are in another file, {shown}, so the model must be loaded from its path, not from memory"
        ));
    };
    if external.length.is_some_and(|stated| stated != length) {
        return Err(error!(InvalidModel, "the length stated for {shown} is not the {length} bytes needed"));
    }
    let mut file = File::open(confine(folder, location)?).map_err(|error| unreadable(location, &error))?;
    let size = file.metadata().map_err(|error| unreadable(location, &error))?.len();
    if external.offset.checked_add(length).is_none_or(|end| end > size) {
        return Err(error!(
            InvalidModel,
            "external data {shown} has {size} bytes, too few for {length} at offset {}; is the download complete?",
            external.offset
        ));
    }
    file.seek(SeekFrom::Start(external.offset)).map_err(|error| unreadable(location, &error))?;
    let mut bytes = AlignedBytes::zeroed(count)?;
    file.read_exact(&mut bytes).map_err(|error| unreadable(location, &error))?;
    Ok((bytes, file))
}

/// The messages that can lead to a tensor.
#[derive(Clone, Copy)]
enum Holder {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Sparse,
    Tensor,
}

impl Holder {
    fn field(self, number: u64) -> Option<Self> {
        Some(match (self, number) {
            (Self::Model, 25) => Self::Function,
            (Self::Model, 7) | (Self::Attribute, 6 | 11) => Self::Graph,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Graph, 15) | (Self::Attribute, 22 | 23) => Self::Sparse,
            (Self::Graph, 5) | (Self::Attribute, 5 | 10) | (Self::Sparse, 1 | 2) => Self::Tensor,
            _ => return None,
        })
    }
}

/// Every file that a tensor anywhere in the model names.
pub fn external_files(model: &[u8]) -> Result<Vec<PathBuf>> {
    let (mut pending, mut locations) = (vec![(Holder::Model, model)], BTreeSet::new());
    while let Some((holder, message)) = pending.pop() {
        if let Holder::Tensor = holder {
            locations.extend(Tensor::decode(message)?.external.map(|external| external.location));
        }
        for field in fields(message) {
            let (number, field) = field?;
            if let Some(inner) = holder.field(number) {
                pending.push((inner, field.bytes()?));
            }
        }
    }
    Ok(locations.into_iter().map(PathBuf::from).collect())
}

fn unreadable(location: &str, error: &std::io::Error) -> Error {
    error!(Io, "cannot read external data {}, expected beside the model: {error}", quoted(location))
}

/// Resolves `location` to an ordinary file below the model's folder, following links.
fn confine(folder: &Path, location: &str) -> Result<PathBuf> {
    let outside = || error!(InvalidModel, "external data {} is not a file inside the model's folder", quoted(location));
    let relative = Path::new(location);
    if !relative.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let resolve = |path: &Path| path.canonicalize().map_err(|error| unreadable(location, &error));
    // The folder of a bare file name is empty.
    let folder = resolve(&Path::new(".").join(folder))?;
    let target = resolve(&folder.join(relative))?;
    let inside = target.starts_with(&folder) || is_hub_blob(&folder, &target);
    // Opening a pipe or a device could block for ever.
    if inside && target.is_file() { Ok(target) } else { Err(outside()) }
}

/// Hugging Face's cache keeps links in `CACHE/models--NAME/snapshots/REVISION`, and the files themselves in the
/// `blobs` folder of that repository or of the whole cache.
fn is_hub_blob(folder: &Path, target: &Path) -> bool {
    let is_repository =
        |path: &&Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"models--"));
    let repository =
        folder.ancestors().filter(|path| path.ends_with("snapshots")).filter_map(Path::parent).find(is_repository);
    repository.is_some_and(|path| path.ancestors().take(2).any(|owner| target.starts_with(owner.join("blobs"))))
}
