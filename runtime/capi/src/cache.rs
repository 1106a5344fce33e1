//! Lite's persistent cache: here, a file that carries the GPU tuner's choices from one kernel cache to another.

use std::ffi::{c_char, c_int};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use megenginelite_engine::gpu;
use megenginelite_graph::Result;

use crate::{args, files, lock};

/// The file to keep up to date, and how many choices this process had made when it was last written.
static SYNCED: Mutex<Option<(PathBuf, u64)>> = Mutex::new(None);

fn dump(path: &Path) -> Result<()> {
    files::write(path, &gpu::export_choices())
}

/// Called after each run. A cache is only an aid, so a failure does not fail the run.
pub(crate) fn sync_persistent_cache() {
    let mut synced = lock(&SYNCED);
    let Some((path, written)) = &mut *synced else { return };
    let made = gpu::choices_written();
    if std::mem::replace(written, made) != made {
        dump(path).unwrap_or_else(|error| tracing::warn!("{error}"));
    }
}

pub(crate) unsafe fn LITE_set_persistent_cache(path: *const c_char, always_sync: c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let path = unsafe { args::path(path) }?;
    let is_ours = match std::fs::read(&path) {
        Ok(bytes) => bytes.is_empty() || gpu::import_choices(&bytes),
        Err(cause) if cause.kind() == ErrorKind::NotFound => true,
        Err(cause) => return Err(files::failure("read", &path)(cause)),
    };
    if !is_ours {
        tracing::warn!("{} is not a cache of this runtime's, and is left alone", path.display());
    }
    *lock(&SYNCED) = (is_ours && always_sync != 0).then_some((path, u64::MAX));
    Ok(())
}

pub(crate) unsafe fn LITE_dump_persistent_cache(path: *const c_char) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    dump(&unsafe { args::path(path) }?)
}
