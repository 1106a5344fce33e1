//! File access whose errors name the file.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use megenginelite_graph::{Error, Result, error};

pub(crate) fn failure(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| error!(Io, "cannot {verb} {}: {cause}", path.display())
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(failure("create", path))
}

/// Replaces a file in one step, so that no reader sees half of it. Links, pipes and devices are written in place.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    if fs::symlink_metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return fs::write(path, bytes).map_err(failure("write", path));
    }
    let partial =
        path.with_added_extension(format!("{}-{}.part", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)));
    fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, path)).map_err(|cause| {
        let _ = fs::remove_file(&partial);
        failure("write", path)(cause)
    })
}
