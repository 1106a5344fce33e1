//! Finds the accesses whose outcome depends on timing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Result;
use super::wave::{Ticket, Wave};

/// A block's shared memory. Waves that have not met at a barrier may not use the same bytes, unless all only read.
pub struct SharedMemory {
    pub bytes: Vec<u8>,
    /// For each byte, the turn that last wrote it, and the first turn since the barrier that read it.
    turns: Vec<[u32; 2]>,
    /// A turn is one wave's run from one barrier to the next.
    turn: u32,
    first_turn_since_barrier: u32,
}

impl SharedMemory {
    pub fn new(bytes: usize) -> Self {
        Self { bytes: vec![u8::MAX; bytes], turns: vec![[0; 2]; bytes], turn: 0, first_turn_since_barrier: 1 }
    }

    pub fn start_turn(&mut self) {
        self.turn += 1;
    }

    pub fn pass_barrier(&mut self) {
        self.first_turn_since_barrier = self.turn + 1;
    }

    pub fn note(&mut self, range: Range<usize>, writes: bool) -> Result {
        let (others, mut races) = (self.first_turn_since_barrier..self.turn, false);
        for [written, read] in &mut self.turns[range.clone()] {
            races |= others.contains(written) || (writes && others.contains(read));
            if writes {
                *written = self.turn;
            } else if *read < others.start {
                *read = self.turn;
            }
        }
        if races {
            Err(format!("another wave uses shared memory at {}, with no barrier between", range.start))
        } else {
            Ok(())
        }
    }
}

const PAGE: usize = 4096;

/// How far one store instruction's bytes have come.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Issued,
    /// Its wave has waited for it.
    InCache,
    /// On a chip with several L2 caches, a finished write-back has followed. On others, as soon as it is in the cache.
    Visible,
    /// An atomic of its block has followed, by which another block can know of it.
    Released,
}

/// The exchange of data between the blocks of one launch, after LLVM's memory model for AMDGPU.
///
/// A block may read what another wrote only if the writer released it and the reader has acquired: has received an
/// atomic's result, and then invalidated the caches that are nearer than L2.
pub struct Exchange {
    needs_write_back: bool,
    /// From gfx10 a block spans two compute units, each with a cache, so every wave must invalidate its own.
    has_cache_per_wave: bool,
    /// For each byte, the number of the last store, counting from 1.
    writers: BTreeMap<usize, Box<[u32; PAGE]>>,
    stores: Vec<Progress>,
    block: Block,
}

#[derive(Default)]
struct Block {
    first_store: usize,
    /// What each wave has yet to wait for.
    under_way: Vec<(usize, Ticket, Event)>,
    knows_of_others: bool,
    has_acquired: bool,
    /// A bit for each wave.
    fresh_waves: u64,
}

enum Event {
    Store(usize),
    WriteBack(Vec<usize>),
    Atomic,
}

impl Exchange {
    pub fn new(needs_write_back: bool, has_cache_per_wave: bool) -> Self {
        Self {
            needs_write_back,
            has_cache_per_wave,
            writers: BTreeMap::new(),
            stores: Vec::new(),
            block: Block::default(),
        }
    }

    pub fn start_block(&mut self) {
        self.block = Block { first_store: self.stores.len(), ..Block::default() };
    }

    /// Begins a store instruction, whose lanes then call [`Self::note_write`].
    pub fn start_store(&mut self, wave: usize, ticket: Ticket) {
        self.block.under_way.push((wave, ticket, Event::Store(self.stores.len())));
        self.stores.push(Progress::Issued);
    }

    pub fn note_write(&mut self, range: Range<usize>) {
        let page = self.writers.entry(range.start / PAGE).or_insert_with(|| Box::new([0; PAGE]));
        page[range.start % PAGE..].iter_mut().take(range.len()).for_each(|writer| *writer = self.stores.len() as u32);
    }

    pub fn check_read(&self, wave: usize, range: Range<usize>) -> Result {
        let Some(page) = self.writers.get(&(range.start / PAGE)) else { return Ok(()) };
        let stores = page[range.start % PAGE..].iter().take(range.len()).filter_map(|&it| (it as usize).checked_sub(1));
        for store in stores.filter(|&store| store < self.block.first_store) {
            if self.stores[store] != Progress::Released {
                return Err("it reads what another block wrote, and had not waited for before its atomic".into());
            }
            if !self.block.has_acquired || (self.has_cache_per_wave && self.block.fresh_waves >> wave & 1 == 0) {
                return Err("it reads what another block wrote, without an atomic and then an invalidation".into());
            }
        }
        Ok(())
    }

    /// A write-back covers what is in the cache, and its own wave's stores, which it cannot pass.
    pub fn write_back(&mut self, wave: usize, ticket: Ticket) {
        let own = self.block.under_way.iter().filter_map(|(its, _, event)| match event {
            Event::Store(store) if *its == wave => Some(*store),
            _ => None,
        });
        let cached = (self.block.first_store..self.stores.len()).filter(|&it| self.stores[it] == Progress::InCache);
        let covered = cached.chain(own).collect();
        self.block.under_way.push((wave, ticket, Event::WriteBack(covered)));
    }

    pub fn atomic(&mut self, wave: usize, ticket: Ticket) {
        let own = self.stores[self.block.first_store..].iter_mut();
        own.filter(|store| **store == Progress::Visible).for_each(|store| *store = Progress::Released);
        self.block.under_way.push((wave, ticket, Event::Atomic));
    }

    /// `to_l2` if it covers every cache nearer than L2, not only the wave's own.
    pub fn invalidate(&mut self, wave: usize, own: bool, to_l2: bool) {
        if self.block.knows_of_others {
            self.block.has_acquired |= to_l2;
            self.block.fresh_waves |= u64::from(own) << wave;
        }
    }

    /// Follows each wait.
    pub fn update(&mut self, number: usize, wave: &Wave) {
        let stored = if self.needs_write_back { Progress::InCache } else { Progress::Visible };
        let finished = |(its, ticket, _): &mut (usize, Ticket, Event)| *its == number && wave.has_finished(*ticket);
        let mut advance = |store: usize, to: Progress| self.stores[store] = self.stores[store].max(to);
        for (.., event) in self.block.under_way.extract_if(.., finished) {
            match event {
                Event::Store(store) => advance(store, stored),
                Event::WriteBack(stores) => stores.into_iter().for_each(|store| advance(store, Progress::Visible)),
                Event::Atomic => self.block.knows_of_others = true,
            }
        }
    }
}
