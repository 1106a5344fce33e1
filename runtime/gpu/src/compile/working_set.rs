//! The kernels that a model has needed, in any process. They are loaded with its first plan, so that a new shape does
//! not wait for the disk and the driver.
//!
//! The list only says what is worth loading early. Which code a kernel runs is still looked up by its source.

use std::collections::BTreeMap;
use std::fmt::Write;

use megenginelite_graph::Schedule;
use megenginelite_graph::schedule::Buffer;
use xxhash_rust::xxh3::xxh3_128;

use super::{Cache, Entry, Kernel};
use crate::Target;

/// Smaller constants may follow the shape, and do not tell models apart.
const LARGE: usize = 4096;
const MOST_KERNELS: usize = 1024;

/// How to load a kernel without its source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Location {
    /// Its [key](super::source_key).
    pub source: u128,
    /// The hash of the code object that holds it.
    pub object: u128,
    pub shared_bytes: usize,
}

pub(crate) struct WorkingSet {
    key: u128,
    /// By name.
    pub kernels: BTreeMap<String, Location>,
}

impl WorkingSet {
    /// A model is known by the types of its large weights; `None` if `schedule` has none.
    pub fn read(schedule: &Schedule, target: &Target) -> Option<Self> {
        let weights = schedule.buffers.iter().filter_map(|buffer| match buffer {
            Buffer::Constant(constant) if constant.ty().count() > LARGE => Some(constant.ty().to_string()),
            _ => None,
        });
        let mut weights: Vec<_> = weights.collect();
        weights.sort_unstable();
        weights.first()?;
        let model = format!("{} {} {weights:?}", env!("CARGO_PKG_VERSION"), target.without_features().name());
        let key = xxh3_128(model.as_bytes());
        Some(Self { key, kernels: stored(key, &Cache::open()) })
    }

    pub fn add<'a>(&mut self, kernels: impl Iterator<Item = (&'a Kernel, Location)>) {
        let new: Vec<_> = kernels.filter(|(kernel, at)| self.kernels.get(&kernel.name) != Some(at)).collect();
        if new.is_empty() {
            return;
        }
        // Another process may have added to it.
        let cache = Cache::open();
        self.kernels.extend(stored(self.key, &cache));
        if self.kernels.len() + new.len() > MOST_KERNELS {
            self.kernels.clear();
        }
        self.kernels.extend(new.into_iter().map(|(kernel, at)| (kernel.name.clone(), at)));
        let mut lines = String::new();
        for (name, Location { source, object, shared_bytes }) in &self.kernels {
            let _ = writeln!(lines, "{name} {source:x} {object:x} {shared_bytes}");
        }
        cache.write(Entry::WorkingSet, self.key, lines.as_bytes());
    }
}

fn stored(key: u128, cache: &Cache) -> BTreeMap<String, Location> {
    let parse = |line: &str| {
        let [name, source, object, shared_bytes] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let (source, object) = (u128::from_str_radix(source, 16).ok()?, u128::from_str_radix(object, 16).ok()?);
        Some((name.to_owned(), Location { source, object, shared_bytes: shared_bytes.parse().ok()? }))
    };
    String::from_utf8_lossy(&cache.read(Entry::WorkingSet, key).unwrap_or_default()).lines().filter_map(parse).collect()
}
