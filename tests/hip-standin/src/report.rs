//! Counts calls, picks the one that is to fail, and writes the report.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::settings::SETTINGS;

struct Tally {
    total: u64,
    calls: BTreeMap<&'static str, u64>,
    failed: Option<&'static str>,
    misuses: u64,
}

static TALLY: Mutex<Tally> = Mutex::new(Tally { total: 0, calls: BTreeMap::new(), failed: None, misuses: 0 });

/// Counts a call, and says whether it is the one to fail.
pub fn count_call(function: &'static str) -> bool {
    let mut tally = TALLY.lock().unwrap();
    tally.total += 1;
    *tally.calls.entry(function).or_default() += 1;
    let fails = SETTINGS.fail_at == Some(tally.total);
    if fails {
        tally.failed = Some(function);
    }
    fails
}

pub fn count_misuse() {
    TALLY.lock().unwrap().misuses += 1;
}

/// Appends one line of JSON, so that several processes can share a file.
pub fn write(live: &[(&str, usize)], peak_bytes: usize) -> std::io::Result<()> {
    use std::io::Write;

    let Some(path) = &SETTINGS.report else { return Ok(()) };
    let tally = TALLY.lock().unwrap();
    let line = format!(
        r#"{{"version":1,"total_calls":{},"calls":{:?},"failed":{},"misuses":{},"peak_bytes":{peak_bytes},"live":{:?}}}"#,
        tally.total,
        tally.calls,
        tally.failed.map_or("null".to_owned(), |function| format!("{function:?}")),
        tally.misuses,
        live.iter().copied().collect::<BTreeMap<_, _>>(),
    );
    std::fs::File::options().create(true).append(true).open(path)?.write_all((line + "\n").as_bytes())
}
