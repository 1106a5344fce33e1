//! MegEngine's `.mge` dumps.
#![allow(dead_code)]

mod file;

pub(crate) use file::is_mge;

use crate::{Error, Program, ReadOptions, Result};

pub(crate) fn read(bytes: &[u8], _: &ReadOptions) -> Result<Program> {
    file::File::read(bytes)?;
    Err(Error::unsupported("operators are not read yet"))
}
