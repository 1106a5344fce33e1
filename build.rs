//! Stamps the version, and writes the man page and the shell completions that the command embeds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use clap::{CommandFactory, ValueEnum};

#[allow(dead_code)]
#[path = "src/args.rs"]
mod args;

fn git(arguments: &[&str]) -> Option<String> {
    // An unpacked crate may lie inside someone else's repository.
    let output = Path::new(".git").exists().then(|| Command::new("git").args(arguments).output())?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn version() -> String {
    if let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| Path::new(log).exists()) {
        println!("cargo::rerun-if-changed={log}");
    }
    let commit = git(&["rev-parse", "--short", "HEAD"]).map(|commit| format!(" ({commit})"));
    env!("CARGO_PKG_VERSION").to_owned() + &commit.unwrap_or_default()
}

/// One page for the whole command, with a section for each subcommand.
fn man_page() -> io::Result<Vec<u8>> {
    let mut command = args::Args::command().version(env!("CARGO_PKG_VERSION")).disable_help_subcommand(true);
    command.build();
    let mut page = Vec::new();
    let top = clap_mangen::Man::new(command.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    page.extend(preformatted(&command).bytes());
    for subcommand in command.get_subcommands() {
        let (man, mut text) = (clap_mangen::Man::new(subcommand.clone()), Vec::new());
        man.render_description_section(&mut text)?;
        man.render_synopsis_section(&mut text)?;
        man.render_options_section(&mut text)?;
        let text = String::from_utf8_lossy(&text).replace(".SH", ".SS") + &preformatted(subcommand);
        page.extend(format!(".SH \"MEGENGINELITE {}\"\n{text}", subcommand.get_name().to_uppercase()).bytes());
    }
    Ok(page)
}

/// The examples and tables that end a command's help, in roff.
fn preformatted(command: &clap::Command) -> String {
    let text = command.get_after_help().map(|text| text.to_string().replace('\\', "\\e").replace('-', "\\-"));
    text.map(|text| format!(".PP\n.nf\n{text}\n.fi\n")).unwrap_or_default()
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/args.rs");
    println!("cargo::rerun-if-changed=src/args");
    println!("cargo::rustc-env=MEGENGINELITE_VERSION={}", version());
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    for shell in clap_complete::Shell::value_variants() {
        let mut script = Vec::new();
        clap_complete::generate(*shell, &mut args::Args::command(), "megenginelite", &mut script);
        fs::write(folder.join(format!("completions.{shell}")), script)?;
    }
    fs::write(folder.join("megenginelite.1"), man_page()?)
}
