//! File access whose errors name the file.

use std::path::Path;
use std::{fs, io};

use megenginelite_common::atomic_file;
use megenginelite_graph::{Error, Result, error};

pub(crate) fn failure(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| error!(Io, "cannot {verb} {}: {cause}", path.display())
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(failure("create", path))
}

pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    atomic_file::write(path, bytes).map_err(failure("write", path))
}
