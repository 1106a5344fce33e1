//! The `megenginelite` command. docs/command.md is its manual.
//!
//! It is a library only so that the Python package can hold it too, and promises no stable interface.

mod args;
mod array;
mod commands;
mod dtypes;
mod feedback;
mod files;
mod inputs;
mod nodes;
mod profile;
mod session;
mod shapes;
mod text;
mod worker;

use std::ffi::OsString;
use std::io;

use clap::{CommandFactory, FromArgMatches};

use args::Args;

/// Runs the command and returns its exit status. `interpreter` is how to start it again, if not as this program.
pub fn main(interpreter: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    let matches = Args::command().version(env!("MEGENGINELITE_VERSION")).get_matches_from(&arguments);
    worker::remember_invocation(interpreter, arguments);
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    feedback::install();
    match commands::dispatch(args) {
        Ok(()) => 0,
        // As under `head`: whoever was reading has what they wanted.
        Err(error) if error.chain().count() == 1 && is_broken_pipe(&error) => 0,
        Err(error) if error.is::<worker::Reported>() => 1,
        Err(error) => {
            text::note(format!("error: {error:#}"));
            1
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
