//! The cache on disk: code objects, which object holds each kernel, which kernels each model needs, and the tuner's
//! choices.
//!
//! It is only ever an aid. A file that is missing, cut short or damaged is a miss, and a folder that cannot be
//! written means compiling again next time.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use megenginelite_common::atomic_file;
use xxhash_rust::xxh3::xxh3_128;

use crate::device::lock;

/// Starts every file; the digit is the format's version. A checksum of the content follows.
const MAGIC: &[u8; 8] = b"MGELGPU1";

static CHOSEN_FOLDER: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Keeps compiled kernels under `folder` from now on; `None` restores the default.
pub fn set_cache_folder(folder: Option<PathBuf>) {
    *lock(&CHOSEN_FOLDER) = folder;
}

/// Where compiled kernels are kept: the folder that was set, `MEGENGINELITE_CACHE_DIR`, or the user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    lock(&CHOSEN_FOLDER).clone().or_else(|| variable("MEGENGINELITE_CACHE_DIR")).or_else(|| {
        let base = variable("XDG_CACHE_HOME").or_else(|| variable("LOCALAPPDATA"));
        Some(base.or_else(|| Some(variable("HOME")?.join(".cache")))?.join("megenginelite"))
    })
}

static CHOICES_WRITTEN: AtomicU64 = AtomicU64::new(0);

/// How many of the tuner's choices this process has written.
pub fn choices_written() -> u64 {
    CHOICES_WRITTEN.load(Ordering::Relaxed)
}

/// What a file holds.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    /// A code object, keyed by its own hash.
    Object,
    /// The hash of the object that holds a kernel.
    Kernel,
    /// The tuner's choice for one problem.
    Choice,
    /// The kernels that a model has needed.
    WorkingSet,
}

pub(crate) struct Cache {
    folder: Option<PathBuf>,
}

impl Cache {
    pub fn open() -> Self {
        Self::under(cache_folder())
    }

    pub(super) fn under(root: Option<PathBuf>) -> Self {
        let folder = root.map(|root| root.join("kernels"));
        Self { folder: folder.filter(|folder| make_private(folder).map_err(|error| warn_once(folder, &error)).is_ok()) }
    }

    pub fn is_usable(&self) -> bool {
        self.folder.is_some()
    }

    fn path(&self, entry: Entry, key: u128) -> Option<PathBuf> {
        let extension = match entry {
            Entry::Object => "object",
            Entry::Kernel => "kernel",
            Entry::Choice => "choice",
            Entry::WorkingSet => "set",
        };
        Some(self.folder.as_ref()?.join(format!("{key:032x}.{extension}")))
    }

    /// In ascending order.
    pub fn keys(&self, entry: Entry) -> Vec<u128> {
        let key = |file: fs::DirEntry| {
            let key = u128::from_str_radix(file.path().file_stem()?.to_str()?, 16).ok()?;
            (self.path(entry, key)? == file.path()).then_some(key)
        };
        let files = self.folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut keys: Vec<_> = files.filter_map(key).collect();
        keys.sort_unstable();
        keys
    }

    pub fn read(&self, entry: Entry, key: u128) -> Option<Vec<u8>> {
        let file = fs::read(self.path(entry, key)?).ok()?;
        let (checksum, content) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
        (u128::from_le_bytes(*checksum) == xxh3_128(content) ^ key).then(|| content.to_vec())
    }

    /// Returns whether it was written.
    pub fn write(&self, entry: Entry, key: u128, content: &[u8]) -> bool {
        let Some(path) = self.path(entry, key) else { return false };
        let file = [MAGIC, &(xxh3_128(content) ^ key).to_le_bytes()[..], content].concat();
        let written = atomic_file::write(&path, &file).map_err(|error| warn_once(&path, &error)).is_ok();
        CHOICES_WRITTEN.fetch_add(matches!(entry, Entry::Choice).into(), Ordering::Relaxed);
        written
    }
}

/// Creates the folder for this user alone. The cache holds code that we run, so one that others can write is refused.
#[cfg(unix)]
fn make_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = folder.metadata()?;
    // SAFETY: the call takes nothing and cannot fail.
    let user = unsafe { libc::geteuid() };
    if metadata.mode() & 0o022 != 0 || ![user, 0].contains(&metadata.uid()) {
        return Err(io::Error::other("other users can write to it"));
    }
    Ok(())
}

#[cfg(not(unix))]
fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}

fn warn_once(path: &Path, error: &io::Error) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if !WARNED.swap(true, Ordering::Relaxed) {
        tracing::warn!("compiled kernels will not be kept: {}: {error}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_or_misplaced_file_is_a_miss() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::under(Some(root.path().into()));
        assert!(cache.write(Entry::Object, 1, b"code"));
        assert_eq!(cache.read(Entry::Object, 1).unwrap(), b"code");

        let path = cache.path(Entry::Object, 1).unwrap();
        let whole = fs::read(&path).unwrap();
        fs::write(cache.path(Entry::Object, 2).unwrap(), &whole).unwrap();
        assert_eq!(cache.read(Entry::Object, 2), None);
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(cache.read(Entry::Object, 1), None);
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_turns_the_cache_off() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let cache = Cache::under(Some(file.path().into()));
        assert!(!cache.write(Entry::Kernel, 1, b"x"));
    }

    #[cfg(unix)]
    #[test]
    fn the_folder_is_private_or_unused() {
        use std::os::unix::fs::PermissionsExt;
        let root = tempfile::tempdir().unwrap();
        let folder = Cache::under(Some(root.path().into())).folder.unwrap();
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(!Cache::under(Some(root.path().into())).is_usable());
    }
}
