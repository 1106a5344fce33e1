//! Loads and runs seeded damaged models. Each may give any outputs or a short error, but must not panic, abort,
//! hang, or pass the memory cap.
//!
//! `MEGENGINELITE_TEST_SEEDS=0..20000` picks the seeds. With `--nocapture` each is printed before it runs, which
//! names the one behind an abort.

use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use fastrand::Rng;
use megenginelite::{ErrorKind, Limit, Result};

use crate::case::Case;

/// Hundreds of times what the slowest intact model takes.
const TIME_CAP: Duration = Duration::from_secs(60);
const LONGEST_MESSAGE: usize = 4000;

fn damage(bytes: &mut Vec<u8>, rng: &mut Rng) {
    const WORDS: [u32; 14] =
        [0, 1, 2, 3, 7, 255, 1 << 10, 1 << 16, 1 << 24, 1 << 29, 0x7fc0_0000, i32::MAX as u32, 1 << 31, u32::MAX];
    let at = rng.usize(..bytes.len());
    // Sizes, modes and indices are small numbers, and changing one leaves a file that still parses.
    let is_small = |at: &usize| matches!(bytes[*at..], [1..=32, 0, 0, 0, ..]);
    let number = (at..bytes.len()).find(is_small).unwrap_or(at);
    let mut overwrite = |at: usize, with: &[u8]| bytes[at..].iter_mut().zip(with).for_each(|(old, new)| *old = *new);
    match rng.u8(..16) {
        0..=4 => overwrite(number, &WORDS[rng.usize(..WORDS.len())].to_le_bytes()),
        5..=7 => overwrite(number, &[rng.u8(..20)]),
        8..=9 => overwrite(at, &[rng.u8(..)]),
        10..=13 => bytes[at] ^= 1 << rng.u8(..8),
        14 => {
            let (end, to) = (bytes.len().min(at + rng.usize(1..16)), rng.usize(..=at));
            bytes.copy_within(at..end, to);
        }
        _ => bytes.truncate(at + 1),
    }
}

fn load_and_run(case: &Case, bytes: &[u8]) -> Result<()> {
    let builder = case.builder().threads(1);
    let builder = builder.limit(Limit::MemoryBytes, 16 << 20).limit(Limit::Nodes, 20_000).limit(Limit::LoopTrips, 1000);
    let mut network = builder.load_from_memory(bytes)?;
    for (name, tensor) in case.inputs() {
        network.set_input(name, &tensor)?;
    }
    network.run()
}

fn seeds() -> Range<u64> {
    let text = std::env::var("MEGENGINELITE_TEST_SEEDS").unwrap_or("0..1500".into());
    let (start, end) = text.split_once("..").expect("a range such as 0..20000");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn damaged_models_give_outputs_or_a_short_error() {
    let (started, starts) = mpsc::channel();
    let worker = std::thread::spawn(move || {
        let (cases, mut faults, mut ran) = (Case::all(), Vec::new(), 0);
        for seed in seeds() {
            let mut rng = Rng::with_seed(seed);
            let case = &cases[rng.usize(..cases.len())];
            let mut bytes = std::fs::read(&case.model).unwrap();
            (0..[1, 1, 2, 4][rng.usize(..4)]).for_each(|_| damage(&mut bytes, &mut rng));
            let label = format!("seed {seed}, {}", case.name);
            println!("{label}");
            started.send(label.clone()).unwrap();
            match load_and_run(case, &bytes) {
                Ok(()) => ran += 1,
                // A panic inside the library comes out as an internal error. An allocation that the system refuses should
                // have met the memory limit first.
                Err(error)
                    if matches!(error.kind(), ErrorKind::Internal | ErrorKind::OutOfMemory)
                        || error.to_string().len() > LONGEST_MESSAGE =>
                {
                    faults.push(format!("{label}: {error}"));
                }
                Err(_) => {}
            }
            assert!(!crate::memory_cap::was_exceeded(), "{label} passed the memory cap");
        }
        (faults, ran)
    });
    let mut current = String::new();
    loop {
        match starts.recv_timeout(TIME_CAP) {
            Ok(label) => current = label,
            Err(RecvTimeoutError::Timeout) => panic!("{current} has not finished after {TIME_CAP:?}"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let (faults, ran) = worker.join().unwrap();
    println!("{ran} of {} damaged models ran to the end", seeds().count());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(ran > 0, "no damaged model got as far as the kernels");
}
