//! Work in a child process. A GPU's compiler or driver can kill the process that it is in; here that is an error.

use std::ffi::OsString;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fmt};

use anyhow::{Context, Result, bail};

/// The words that start an interpreter on the command, if it has one, and the command's own arguments.
static INVOCATION: OnceLock<(Vec<OsString>, Vec<OsString>)> = OnceLock::new();

pub fn remember_invocation(interpreter: Vec<OsString>, arguments: Vec<OsString>) {
    INVOCATION.get_or_init(|| (interpreter, arguments));
}

/// Runs this same command line again, with `--worker part`. Returns whether it succeeded; if not, it has said why.
pub fn run(part: &str) -> Result<bool> {
    let (interpreter, arguments) = INVOCATION.get().context("the command line is not known")?;
    let mut command = match interpreter.first() {
        Some(program) => Command::new(program),
        None => Command::new(env::current_exe().context("cannot find this program's file")?),
    };
    let status =
        command.args(interpreter.iter().skip(1)).arg(format!("--worker={part}")).args(&arguments[1..]).status();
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
