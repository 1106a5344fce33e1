//! Checks, times or compiles the kernel families without the rest of the runtime, for work on the kernels.
//!
//! ```text
//! kernels check hip|cuda [FILTER]
//! kernels measure hip|cuda [FILTER]
//! kernels compile TARGET FOLDER [FILTER]     writes the code objects; needs no GPU
//! ```

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use megenginelite_gpu::selftest::{self, Row};
use megenginelite_gpu::{Api, Gpu, Target};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).chain([""]).collect();
    let open = |api| Gpu::open(if api == "cuda" { Api::Cuda } else { Api::Hip }, 0);
    let mut status = ExitCode::SUCCESS;
    let print = |row: Row| match (row.outcome, row.speed) {
        (Ok(_), Some(speed)) => println!("{}: {speed}", row.name),
        (Ok(share), None) => println!("{}: right ({:.0}% of the tolerance)", row.name, share * 100.0),
        (Err(error), _) => {
            println!("{}: FAILED: {error}", row.name);
            status = ExitCode::FAILURE;
        }
    };
    match arguments[..] {
        ["check", api, filter, ..] => selftest::check(&open(api)?, filter, print)?,
        ["measure", api, filter, ..] => selftest::measure(&open(api)?, filter, print)?,
        ["compile", target, folder, filter, ..] => {
            std::fs::create_dir_all(folder)?;
            for code in selftest::compile(&Target::parse(target)?, filter)? {
                let name = format!("{:016x}.co", xxhash_rust::xxh3::xxh3_64(&code));
                std::fs::write(Path::new(folder).join(name), code)?;
            }
        }
        _ => return Err("usage: kernels check|measure hip|cuda [FILTER], or compile TARGET FOLDER [FILTER]".into()),
    }
    Ok(status)
}
