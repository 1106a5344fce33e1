//! The files that the command writes: each whole or not at all, and none over a file that it needs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use megenginelite_common::atomic_file;

fn refusal(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Finds, before any long work, that a target cannot be written, or would replace another or one of `sources`. Those
/// are asked for only if a target exists.
pub fn check_targets(targets: &[&Path], sources: impl FnOnce() -> Result<Vec<PathBuf>>) -> Result<()> {
    let sources = if targets.iter().any(|target| target.is_file()) { sources()? } else { Vec::new() };
    let sources: Vec<_> = sources.iter().filter_map(|source| fs::canonicalize(source).ok()).collect();
    let mut taken = Vec::new();
    for path in targets {
        let file = atomic_file::destination(path).with_context(|| refusal(path))?;
        let is_stream = file.exists() && !file.is_file();
        ensure!(!sources.contains(&file), "{}: this command also reads it", refusal(path));
        ensure!(is_stream || !taken.contains(&file), "{}: two of the flags name it", refusal(path));
        taken.push(file);
    }
    Ok(())
}

pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    atomic_file::write_durably(path, contents).with_context(|| refusal(path))
}

pub fn write_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    write(path, |out| Ok(out.write_all(bytes.as_ref())?))
}
