//! Decides which runs are worth a graph, and keeps a bounded number of those.
//!
//! Recording costs a few runs' worth of launches, which a shape that never comes back would not repay.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Weak};

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::launcher::{Addresses, Launcher};
use crate::stream::Graph;
use crate::{DeviceBuffer, Executable, Result};

const MOST_GRAPHS: usize = 512;
const MOST_BYTES: usize = 128 << 20;
/// An allowance for what a driver holds of one recorded launch.
const LAUNCH_BYTES: usize = 4 << 10;
/// A longer run is launched one by one, and so can be cancelled.
const MOST_LAUNCHES: usize = 16_384;
/// A run is recorded when it repeats the one just before, or else when it is seen this often.
const RECORDED_AFTER: u32 = 3;
/// How many runs a run that was seen is remembered for, at least.
const HISTORY_RUNS: u64 = 1024;
/// A graph has a copy of tables above this size. Smaller ones cost next to nothing, as they travel with the inputs.
const LARGE_TABLES: usize = 16 << 10;

/// What a graph is good for.
#[derive(PartialEq, Eq, Hash)]
enum Run {
    Direct(Identity, Addresses),
    /// Any plan that decodes with these launches, and has its arguments at this address.
    Indirect {
        launches: u128,
        arguments: u64,
    },
}

impl Run {
    fn of(executable: &Arc<Executable>, addresses: &Addresses) -> Self {
        match executable.indirect_launches {
            Some(launches) => Self::Indirect { launches, arguments: addresses.tables },
            None => Self::Direct(Identity(Arc::downgrade(executable)), addresses.clone()),
        }
    }

    fn can_recur(&self) -> bool {
        !matches!(self, Self::Direct(Identity(executable), _) if executable.strong_count() == 0)
    }
}

/// Keeps an executable's address from being reused, but not its memory alive.
struct Identity(Weak<Executable>);

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

pub(super) struct Recording {
    pub graph: Graph,
    tables: Option<DeviceBuffer>,
    bytes: usize,
    last_use: u64,
}

impl Recording {
    /// If not, it reads them from the arena.
    pub fn has_tables(&self) -> bool {
        self.tables.is_some()
    }
}

struct History {
    count: u32,
    first: u64,
    last: u64,
}

pub(super) struct Recordings {
    graphs: LruCache<Run, Recording, FxBuildHasher>,
    seen: FxHashMap<Run, History>,
    /// Counts runs.
    clock: u64,
}

impl Default for Recordings {
    fn default() -> Self {
        Self { graphs: LruCache::unbounded_with_hasher(FxBuildHasher), seen: FxHashMap::default(), clock: 0 }
    }
}

impl Recordings {
    pub fn drop_graphs(&mut self) {
        self.graphs.clear();
    }

    /// The graph that does this run, if it has or now gets one.
    pub fn find_or_record(&mut self, executable: &Arc<Executable>, addresses: &Addresses) -> Option<&Recording> {
        let plan = &executable.plan;
        // A library may allocate or wait, which cannot be recorded.
        if plan.calls_library || !(2..=MOST_LAUNCHES).contains(&plan.launch_count) {
            return None;
        }
        self.clock += 1;
        let key = || Run::of(executable, addresses);
        let run = key();
        if !self.graphs.contains(&run) {
            self.graphs.retain(|run, _| run.can_recur());
            let first_seen = self.note_run(key())?;
            self.seen.remove(&run);
            let table_bytes = if plan.table_bytes > LARGE_TABLES && !plan.decodes { plan.table_bytes } else { 0 };
            let bytes = LAUNCH_BYTES * plan.launch_count + table_bytes;
            self.make_room(bytes, first_seen)?;
            let tables = (table_bytes > 0).then(|| upload_tables(executable)).transpose();
            let tables = tables.inspect_err(|error| tracing::warn!("a run is not recorded: {error}")).ok()?;
            let graph = record(executable, addresses, tables.as_ref())?;
            self.graphs.put(key(), Recording { graph, tables, bytes, last_use: 0 });
        }
        let recording = self.graphs.get_mut(&run)?;
        recording.last_use = self.clock;
        Some(recording)
    }

    /// If it is time to record `run`, returns when it was first seen.
    fn note_run(&mut self, run: Run) -> Option<u64> {
        let now = self.clock;
        if self.seen.len() as u64 >= 2 * HISTORY_RUNS {
            self.seen.retain(|_, history| history.last + HISTORY_RUNS >= now);
        }
        let history = self.seen.entry(run).or_insert(History { count: 0, first: now, last: now });
        let repeats = std::mem::replace(&mut history.last, now) + 1 == now;
        history.count += 1;
        (repeats || history.count >= RECORDED_AFTER).then_some(history.first)
    }

    /// Only graphs that were idle since `since` give way. Otherwise more shapes than fit, taking turns, would each be
    /// recorded again and again and never replayed.
    fn make_room(&mut self, bytes: usize, since: u64) -> Option<()> {
        let mut total = bytes + self.graphs.iter().map(|(_, recording)| recording.bytes).sum::<usize>();
        while total > MOST_BYTES || self.graphs.len() >= MOST_GRAPHS {
            self.graphs.peek_lru().filter(|(_, oldest)| oldest.last_use < since)?;
            total -= self.graphs.pop_lru()?.1.bytes;
        }
        Some(())
    }
}

fn upload_tables(executable: &Executable) -> Result<DeviceBuffer> {
    let tables = DeviceBuffer::new(&executable.gpu, executable.plan.table_bytes)?;
    executable.plan.tables().try_for_each(|(offset, values)| tables.write(offset, values))?;
    Ok(tables)
}

fn record(executable: &Executable, addresses: &Addresses, tables: Option<&DeviceBuffer>) -> Option<Graph> {
    let tables = tables.map_or(addresses.tables, |tables| tables.as_ptr() as u64);
    let addresses = Addresses { tables, ..addresses.clone() };
    Graph::capture(&executable.gpu, |driver, stream| {
        // SAFETY: nothing runs while it is recorded, and whoever launches the graph vouches for the addresses.
        unsafe { Launcher::new(executable, &addresses, driver, stream) }.queue_all(executable.plan.order())
    })
}
