//! The `megenginelite` command. docs/command.md is its manual.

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

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use args::Args;

fn main() -> ExitCode {
    let matches = Args::command().version(env!("MEGENGINELITE_VERSION")).get_matches();
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    feedback::install();
    match commands::dispatch(args) {
        Ok(()) => ExitCode::SUCCESS,
        // As under `head`: whoever was reading has what they wanted.
        Err(error) if error.chain().count() == 1 && is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) if error.is::<worker::Reported>() => ExitCode::FAILURE,
        Err(error) => {
            text::note(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
