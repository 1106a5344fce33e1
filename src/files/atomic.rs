//! Writes a file whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Finds, before any long work, that `path` cannot be written or would replace one of `sources`.
pub fn check_target<'a>(path: &Path, sources: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let refusal = format!("cannot write {}", path.display());
    ensure!(!path.is_dir(), "{refusal}: it is a folder");
    ensure!(folder_of(path).is_dir(), "{refusal}: its folder does not exist");
    if let Ok(target) = fs::canonicalize(path) {
        let is_source = sources.into_iter().any(|source| fs::canonicalize(source).is_ok_and(|it| it == target));
        ensure!(!is_source, "{refusal}: this command also reads it");
    }
    Ok(())
}

pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let fill = |file: &File| -> Result<()> {
        let mut buffer = BufWriter::new(file);
        contents(&mut buffer)?;
        Ok(buffer.flush()?)
    };
    let attempt = || {
        let existing = fs::metadata(path).ok();
        // A pipe or /dev/null is written to, never replaced.
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return fill(&File::create(path)?);
        }
        // A link stays a link.
        let target = fs::canonicalize(path).unwrap_or(path.to_owned());
        let draft = tempfile::Builder::new().make_in(folder_of(&target), |draft| File::create_new(draft))?;
        if let Some(existing) = existing {
            draft.as_file().set_permissions(existing.permissions())?;
        }
        fill(draft.as_file())?;
        draft.as_file().sync_data()?;
        draft.persist(target)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write(path, |out| Ok(out.write_all(bytes.as_ref())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        write_bytes(&path, "old").unwrap();
        let fail = |out: &mut dyn Write| {
            out.write_all(&[0; 100_000])?;
            anyhow::bail!("the disk is full")
        };
        assert!(write(&path, fail).is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
