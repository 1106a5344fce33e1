//! Work in a child process. A GPU's compiler or driver can kill the process that it is in; here that is an error.

use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result, bail};

/// Runs this same command line again, with `--worker part`. Returns whether it succeeded; if not, it has said why.
pub fn run(part: &str) -> Result<bool> {
    let program = env::current_exe().context("cannot find this program's file")?;
    let status = Command::new(program).arg(format!("--worker={part}")).args(env::args_os().skip(1)).status();
    let status = status.context("cannot start a child process")?;
    match status.code() {
        Some(0) => Ok(true),
        Some(1) => Ok(false),
        _ => bail!("it ended with {status}"),
    }
}

/// A failure that a worker has already explained.
#[derive(Debug)]
pub struct Reported;

impl fmt::Display for Reported {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a child process failed")
    }
}

impl std::error::Error for Reported {}
