//! `selftest`: a GPU's kernels checked and timed, in a child process.

use std::env::consts::{ARCH, OS};

use anyhow::{Context, Result, bail, ensure};
use megenginelite_engine::Device;
use megenginelite_engine::gpu::selftest::{self, Row};
use serde_json::{Value, json};

use crate::args::Selftest;
use crate::text::{self, say, say_json};
use crate::{session, worker};

pub fn selftest(args: &Selftest, is_worker: bool) -> Result<()> {
    if !is_worker {
        let passed = worker::run("selftest").context("the GPU's compiler or driver crashed")?;
        return if passed { Ok(()) } else { Err(worker::Reported.into()) };
    }
    let Device::Gpu(gpu) = session::open_device(&args.device)? else {
        bail!("selftest compares a GPU with the CPU, so it needs one; `megenginelite devices` says what is missing");
    };
    let (info, version) = (gpu.info(), env!("MEGENGINELITE_VERSION"));
    if !args.json {
        say(format!("megenginelite {version} on {OS} {ARCH}"))?;
        say(format!("{}: {} ({})", info.id(), info.name, info.arch))?;
        let memory = text::bytes(info.memory_bytes as usize);
        say(format!("{} compute units, waves of {}, {memory}", info.compute_units, info.wave_width))?;
    }
    let mut rows = Vec::new();
    // Each row is shown at once, so that a crash leaves the ones before it.
    let mut report = |row: Row| {
        if !args.json {
            _ = say(line(&row));
        }
        rows.push(row);
    };
    selftest::check(&gpu, &args.filter, &mut report)?;
    selftest::measure(&gpu, &args.filter, &mut report)?;
    // A kernel that gives wrong results is not worth timing, and may have left the device unusable.
    let wants_tilings = args.json && rows.iter().all(|row| row.outcome.is_ok());
    let products = if wants_tilings { selftest::time_tilings(&gpu, &args.filter)? } else { Vec::new() };
    ensure!(!rows.is_empty() || !products.is_empty(), "no test has {:?} in its name", args.filter);
    let (failed, total) = (rows.iter().filter(|row| row.outcome.is_err()).count(), rows.len());
    if args.json {
        let tests: Value = rows.iter().map(to_json).collect();
        say_json(&json!({
            "build": version, "os": OS, "device": info.id(), "name": info.name, "arch": info.arch,
            "compute_units": info.compute_units, "wave_width": info.wave_width, "memory_bytes": info.memory_bytes,
            "integrated": info.integrated, "compiler": info.compiler()?, "tests": tests, "products": products,
        }))?;
    } else {
        say(format!("{} of {total} passed", total - failed))?;
    }
    ensure!(failed == 0, "{failed} of {total} tests failed");
    Ok(())
}

fn line(Row { name, outcome, speed }: &Row) -> String {
    match (outcome, speed) {
        (Err(error), _) => format!("FAIL  {name:40}  {error}"),
        (Ok(_), Some(speed)) => format!("time  {name:40}  {speed}"),
        (Ok(share), None) => format!("ok    {name:40}  error at {:.0}% of the tolerance", 100.0 * share),
    }
}

fn to_json(Row { name, outcome, speed }: &Row) -> Value {
    let mut entry = json!({"name": name, "passed": outcome.is_ok()});
    match (outcome, speed) {
        (Err(error), _) => entry["error"] = json!(error.to_string()),
        (Ok(share), None) => entry["share_of_tolerance"] = json!(share),
        (Ok(_), Some(speed)) => {
            entry["ms"] = json!(speed.time.as_secs_f64() * 1e3);
            (entry["operations"], entry["bytes"]) = (json!(speed.operations), json!(speed.bytes));
        }
    }
    entry
}
