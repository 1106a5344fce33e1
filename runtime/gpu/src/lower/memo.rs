//! The steps of a model that were lowered lately. Equal layers, and what a new shape leaves alone, are a lookup.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use xxhash_rust::xxh3::xxh3_128;

use crate::plan::Lowered;

const MOST_BYTES: usize = 4 << 20;

/// All that values feed to a hasher, undigested, so that equal keys mean equal values.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Key(Vec<u64>);

impl Key {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn add(&mut self, value: &impl Hash) {
        value.hash(&mut Words(&mut self.0));
    }

    pub fn digest(&self) -> u128 {
        xxh3_128(bytemuck::cast_slice(&self.0))
    }

    /// Quicker than `add` of the slice.
    pub fn add_numbers(&mut self, numbers: &[usize]) {
        self.0.push(numbers.len() as u64);
        self.0.extend(numbers.iter().map(|&number| number as u64));
    }
}

struct Words<'a>(&'a mut Vec<u64>);

impl Hasher for Words<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        self.0.extend(words.iter().map(|&word| u64::from_le_bytes(word)));
        if !rest.is_empty() {
            self.0.push(rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

pub(super) struct Memo {
    steps: LruCache<Key, Arc<Lowered>, FxBuildHasher>,
    bytes: usize,
}

impl Default for Memo {
    fn default() -> Self {
        Self { steps: LruCache::unbounded_with_hasher(FxBuildHasher), bytes: 0 }
    }
}

impl Memo {
    pub fn get(&mut self, key: &Key) -> Option<Arc<Lowered>> {
        self.steps.get(key).cloned()
    }

    /// `key` must be new.
    pub fn insert(&mut self, key: Key, lowered: Arc<Lowered>) {
        let bytes = |key: &Key, lowered: &Lowered| 8 * key.0.len() + lowered.host_bytes();
        self.bytes += bytes(&key, &lowered);
        self.steps.put(key, lowered);
        while self.bytes > MOST_BYTES
            && let Some((key, oldest)) = self.steps.pop_lru()
        {
            self.bytes -= bytes(&key, &oldest);
        }
    }
}
