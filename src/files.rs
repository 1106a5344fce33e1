//! The files that the command reads and writes, other than models.

pub mod atomic;
pub mod image;
pub mod json;
pub mod labels;
pub mod npy;
pub mod npz;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use megenginelite_engine::formats::npy::MAGIC;

use crate::array::Array;

/// What an input file holds, told by its content and not by its name.
pub enum Data {
    Array(Array),
    /// A member that cannot be read matters only if it is used.
    Archive(Vec<(String, Result<Array>)>),
    Picture(::image::DynamicImage),
    /// Numbers written out, which have no dtype of their own.
    Literal(json::Literal),
}

pub fn read(path: &Path) -> Result<Data> {
    let parse = || {
        let (mut file, mut start) = (File::open(path)?, Vec::new());
        (&mut file).take(32).read_to_end(&mut start)?;
        let mut whole = start.as_slice().chain(file);
        if start.starts_with(MAGIC) {
            return npy::read(whole).map(Data::Array);
        }
        let parse_whole: fn(&[u8]) -> Result<Data> = match &start[..] {
            [] => bail!("it is empty"),
            [b'P', b'K', ..] => |bytes| npz::read(bytes).map(Data::Archive),
            _ if start.starts_with(b"version https://git-lfs") => bail!("it is a Git LFS pointer; run `git lfs pull`"),
            _ if json::is_json(&start) => json::read,
            _ if ::image::guess_format(&start).is_ok() => |bytes| image::decode(bytes).map(Data::Picture),
            _ => bail!(
                "it is not a .npy, .npz, JSON, PNG, JPEG or PPM file; it starts with \"{}\"",
                start.escape_ascii()
            ),
        };
        let mut bytes = Vec::new();
        whole.read_to_end(&mut bytes)?;
        parse_whole(&bytes)
    };
    parse().with_context(|| format!("cannot read {}", path.display()))
}
