//! The `megenginelite` command.

fn main() -> std::process::ExitCode {
    megenginelite_cli::main(Vec::new(), std::env::args_os().collect()).into()
}
