//! The files that the command reads and writes, other than models.

pub mod atomic;
pub mod image;
pub mod labels;
pub mod npy;
pub mod npz;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::array::Array;

/// What an input file holds, told by its content and not by its name.
pub enum Data {
    Array(Array),
    Archive(Vec<(String, Array)>),
    Picture(::image::DynamicImage),
}

pub fn read(path: &Path) -> Result<Data> {
    let parse = || match fs::read(path)? {
        bytes if bytes.starts_with(npy::MAGIC) => npy::read(bytes.as_slice()).map(Data::Array),
        bytes if bytes.starts_with(b"PK") => npz::read(&bytes).map(Data::Archive),
        bytes if ::image::guess_format(&bytes).is_ok() => image::decode(&bytes).map(Data::Picture),
        bytes if bytes.is_empty() => bail!("it is empty"),
        bytes if bytes.starts_with(b"version https://git-lfs") => bail!("it is a Git LFS pointer; run `git lfs pull`"),
        _ => bail!("it is not a .npy, .npz, PNG or JPEG file"),
    };
    parse().with_context(|| format!("cannot read {}", path.display()))
}
