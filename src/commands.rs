//! One module for each subcommand that has work of its own.

mod bench;
mod compile;
mod devices;
mod info;
mod kernels;
mod run;
mod selftest;
#[cfg(feature = "serve")]
mod serve;

use std::io::{self, Write};

use anyhow::Result;

use crate::args::{Args, Command, Shell};

/// A file that build.rs wrote.
macro_rules! generated {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

pub fn dispatch(Args { command, worker }: Args) -> Result<()> {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Bench(args) => bench::bench(&args),
        Command::Info(args) => info::info(&args),
        #[cfg(feature = "serve")]
        Command::Serve(args) => serve::serve(args),
        Command::Devices { json } => devices::devices(json),
        Command::Compile(args) => compile::compile(&args, worker.as_deref()),
        Command::Kernels(args) => kernels::kernels(&args),
        Command::Selftest(args) => selftest::selftest(&args, worker.is_some()),
        Command::Completions { shell } => Ok(io::stdout().write_all(completions(shell))?),
        Command::Man => Ok(io::stdout().write_all(generated!("megenginelite.1"))?),
    }
}

fn completions(shell: Shell) -> &'static [u8] {
    match shell {
        Shell::Bash => generated!("completions.bash"),
        Shell::Elvish => generated!("completions.elvish"),
        Shell::Fish => generated!("completions.fish"),
        Shell::Powershell => generated!("completions.powershell"),
        Shell::Zsh => generated!("completions.zsh"),
    }
}
