//! Writes a file whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// The file that writing to `path` would make or replace, with links followed. Fails if it may not be written.
pub fn destination(path: &Path) -> io::Result<PathBuf> {
    let Ok(existing) = fs::metadata(path) else {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = fs::canonicalize(folder).ok().filter(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| io::Error::new(ErrorKind::NotFound, "its folder does not exist"))?;
        return Ok(folder.join(path.file_name().ok_or(ErrorKind::InvalidFilename)?));
    };
    if existing.is_dir() {
        return Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder"));
    }
    if !existing.is_file() {
        return Ok(path.to_owned());
    }
    // Renaming over a file asks only its folder's permission, so the file's own is asked here.
    if existing.permissions().readonly() {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
    }
    OpenOptions::new().write(true).open(path)?;
    fs::canonicalize(path)
}

/// No reader sees half of the file, but a power cut may lose it.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, false, |out| out.write_all(bytes))
}

/// The old file stays until the new one is on the disk.
pub fn write_durably<E: From<io::Error>>(
    path: &Path,
    contents: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    replace(path, true, contents)
}

fn replace<E: From<io::Error>>(
    path: &Path,
    sync: bool,
    contents: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    let fill = |file: &File| -> Result<(), E> {
        let mut buffer = BufWriter::new(file);
        contents(&mut buffer)?;
        Ok(buffer.flush()?)
    };
    let target = destination(path)?;
    let existing = fs::metadata(&target).ok();
    // A pipe or /dev/null is written to, never replaced.
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return fill(&File::create(target)?);
    }
    let draft = tempfile::Builder::new().make_in(target.with_file_name(""), |draft| File::create_new(draft))?;
    if let Some(existing) = existing {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    fill(draft.as_file())?;
    if sync {
        draft.as_file().sync_data()?;
    }
    draft.persist(target).map_err(io::Error::from)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        write(&path, b"old").unwrap();
        let fail = |out: &mut dyn Write| out.write_all(&[0; 100_000]).and(Err(ErrorKind::StorageFull.into()));
        assert!(write_durably::<io::Error>(&path, fail).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
