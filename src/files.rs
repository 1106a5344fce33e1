//! The files that the command reads and writes, other than models.

pub mod atomic;
pub mod image;
pub mod labels;
pub mod npy;
pub mod npz;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::array::Array;

/// What an input file holds, told by its content and not by its name.
pub enum Data {
    Array(Array),
    /// A member that cannot be read matters only if it is used.
    Archive(Vec<(String, Result<Array>)>),
    Picture(::image::DynamicImage),
}

pub fn read(path: &Path) -> Result<Data> {
    let parse = || {
        let (mut file, mut start) = (File::open(path)?, Vec::new());
        (&mut file).take(32).read_to_end(&mut start)?;
        let mut whole = start.as_slice().chain(file);
        if start.starts_with(npy::MAGIC) {
            return npy::read(whole).map(Data::Array);
        }
        let is_archive = start.starts_with(b"PK");
        ensure!(!start.is_empty(), "it is empty");
        ensure!(!start.starts_with(b"version https://git-lfs"), "it is a Git LFS pointer; run `git lfs pull`");
        ensure!(is_archive || ::image::guess_format(&start).is_ok(), "it is not a .npy, .npz, PNG or JPEG file");
        let mut bytes = Vec::new();
        whole.read_to_end(&mut bytes)?;
        if is_archive { npz::read(&bytes).map(Data::Archive) } else { image::decode(&bytes).map(Data::Picture) }
    };
    parse().with_context(|| format!("cannot read {}", path.display()))
}
