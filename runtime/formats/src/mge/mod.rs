//! MegEngine's `.mge` dumps.
#![allow(dead_code)]

mod dtype;
mod file;

pub(crate) use file::is_mge;

use crate::ReadOptions;
use megenginelite_graph::{Program, Result, error};

pub(crate) fn read(bytes: &[u8], _: &ReadOptions) -> Result<Program> {
    file::File::read(bytes)?;
    Err(error!(Unsupported, "operators are not read yet"))
}
