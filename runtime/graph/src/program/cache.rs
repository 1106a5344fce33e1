//! The traced segments of a program and their plans, shared by all who run it and bounded in bytes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::assumptions::{Assumptions, History, Symbols};
use super::trace::Wiring;
use crate::size::{Family, Member};

/// Each lookup tries them all.
const MOST_FAMILIES: usize = 64;
const MOST_PREPARED_FAMILIES: usize = 512;
/// Enough for a few networks that decode at once, each with its next step planned.
const MOST_TRANSIENT_PLANS: usize = 16;

/// The segment's id, the executor's variant and the symbols.
type PlanKey = (u64, usize, Symbols);

/// What the cache holds has a size, which need not be exact. It leaves out the weights that all plans share.
pub trait Footprint {
    fn bytes(&self) -> usize;

    /// Whether it is for one length of a cache that grows, and so is soon of no more use.
    fn is_transient(&self) -> bool {
        false
    }
}

/// A run of instructions, traced and compiled for one family of shapes.
pub(super) struct Segment<C> {
    pub assumptions: Assumptions,
    pub family: Family,
    pub wiring: Wiring,
    /// `None` when it needs no kernel.
    pub compiled: Option<C>,
    /// A prepared segment stays, as another trace might need other kernels.
    pub is_prepared: AtomicBool,
    last_use: AtomicU64,
    /// As [`Self::predict`] last saw them.
    last_symbols: Mutex<Symbols>,
    id: u64,
}

impl<C> Segment<C> {
    /// The symbols one token later: those that have just changed grow by one.
    pub fn predict(&self, symbols: &Symbols) -> Option<Symbols> {
        let last = std::mem::replace(&mut *lock(&self.last_symbols), symbols.clone());
        let next = |(&now, &before): (&i64, &i64)| now.saturating_add((now != before).into());
        (last.len() == symbols.len()).then(|| symbols.iter().zip(&last).map(next).collect())
    }
}

impl<C: Footprint> Footprint for Segment<C> {
    fn bytes(&self) -> usize {
        const PER_SLOT: usize = 256;
        let slots = self.assumptions.reads.iter().map(|(_, item)| item.tensors().len()).sum::<usize>()
            + self.wiring.writes.len();
        self.compiled.as_ref().map_or(0, C::bytes) + PER_SLOT * slots
    }
}

/// A segment's plan for one member of its family.
pub(super) struct Planned<P> {
    pub member: Member,
    pub plan: Arc<P>,
}

impl<P: Footprint> Footprint for Planned<P> {
    fn bytes(&self) -> usize {
        self.plan.bytes() + self.member.bytes()
    }
}

/// The oldest first, so that a shape keeps its family. It is replaced, not changed, so that it is read with no lock.
type Segments<C> = Arc<[Arc<Segment<C>>]>;

/// It must serve one program only. Half of its budget is for segments, and half for their plans.
pub struct PlanCache<C, P> {
    contents: Mutex<Contents<C, P>>,
    /// By the position that segments start at. It is held while tracing, so that two threads do not trace the same.
    histories: Mutex<FxHashMap<usize, History>>,
    pub(super) lifetimes: OnceLock<Vec<usize>>,
    opens_axes: OpenAxes,
    budget: usize,
    clock: AtomicU64,
}

/// When a trace leaves an axis open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OpenAxes {
    #[default]
    OnceChanged,
    /// For tests of the lowerings on open sizes.
    AtOnce,
    /// Each shape is traced anew, for the reference.
    Never,
}

struct Contents<C, P> {
    by_start: FxHashMap<usize, Segments<C>>,
    plans: LruCache<PlanKey, Arc<Planned<P>>, FxBuildHasher>,
    /// The oldest first.
    transient: VecDeque<PlanKey>,
    plan_bytes: usize,
}

/// A panic leaves a cache usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<C: Footprint, P: Footprint> PlanCache<C, P> {
    pub fn new(budget: usize, opens_axes: OpenAxes) -> Self {
        let plans = LruCache::unbounded_with_hasher(FxBuildHasher);
        let contents =
            Mutex::new(Contents { by_start: FxHashMap::default(), plans, transient: VecDeque::new(), plan_bytes: 0 });
        Self { contents, histories: Mutex::default(), lifetimes: OnceLock::new(), opens_axes, budget, clock: 0.into() }
    }

    /// What it holds now.
    pub fn bytes(&self) -> usize {
        let contents = lock(&self.contents);
        contents.plan_bytes + contents.segments().map(|(_, segment)| segment.bytes()).sum::<usize>()
    }

    /// Drops every plan, and the segments that were not prepared.
    pub fn clear(&self) {
        let mut contents = lock(&self.contents);
        contents.plans.clear();
        contents.plan_bytes = 0;
        for segments in contents.by_start.values_mut() {
            *segments =
                segments.iter().filter(|segment| segment.is_prepared.load(Ordering::Relaxed)).cloned().collect();
        }
    }

    pub(super) fn segments(&self, start: usize) -> Segments<C> {
        lock(&self.contents).by_start.get(&start).cloned().unwrap_or_default()
    }

    /// Runs `work` while no other thread traces.
    pub(super) fn with_history<T>(&self, start: usize, work: impl FnOnce(&mut History) -> T) -> T {
        let mut histories = lock(&self.histories);
        let history = histories.entry(start).or_default();
        match self.opens_axes {
            OpenAxes::Never => *history = History::default(),
            when => history.opens_at_once = when == OpenAxes::AtOnce,
        }
        work(history)
    }

    pub(super) fn touch(&self, segment: &Segment<C>) {
        segment.last_use.store(self.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    /// Keeps `segment` from now on, as far as there is room.
    pub(super) fn mark_prepared(&self, segment: &Segment<C>) {
        let is_prepared = |segment: &Segment<C>| segment.is_prepared.load(Ordering::Relaxed);
        if self.opens_axes != OpenAxes::Never && !is_prepared(segment) {
            let prepared = lock(&self.contents).segments().filter(|(_, other)| is_prepared(other)).count();
            segment.is_prepared.store(prepared < MOST_PREPARED_FAMILIES, Ordering::Relaxed);
        }
    }

    pub(super) fn add_segment(
        &self,
        start: usize,
        assumptions: Assumptions,
        family: Family,
        wiring: Wiring,
        compiled: Option<C>,
    ) -> Arc<Segment<C>> {
        let id = self.clock.fetch_add(1, Ordering::Relaxed);
        let (is_prepared, last_use, last_symbols) = (false.into(), id.into(), Mutex::default());
        let segment =
            Arc::new(Segment { assumptions, family, wiring, compiled, is_prepared, last_use, last_symbols, id });
        let mut contents = lock(&self.contents);
        let segments = contents.by_start.entry(start).or_default();
        *segments = segments.iter().chain([&segment]).cloned().collect();
        segment
    }

    pub(super) fn plan(&self, segment: &Segment<C>, variant: usize, symbols: &Symbols) -> Option<Arc<Planned<P>>> {
        lock(&self.contents).plans.get(&(segment.id, variant, symbols.clone())).cloned()
    }

    pub(super) fn add_plan(&self, segment: &Segment<C>, variant: usize, symbols: Symbols, planned: Arc<Planned<P>>) {
        let mut contents = lock(&self.contents);
        contents.plan_bytes += planned.bytes();
        let key = (segment.id, variant, symbols);
        contents.transient.extend(planned.plan.is_transient().then(|| key.clone()));
        let mut evicted = Vec::from_iter(contents.plans.put(key, planned));
        if contents.transient.len() > MOST_TRANSIENT_PLANS {
            evicted.extend(contents.transient.pop_front().and_then(|oldest| contents.plans.pop(&oldest)));
        }
        contents.plan_bytes -= evicted.iter().map(|planned| planned.bytes()).sum::<usize>();
        while contents.plan_bytes > self.budget / 2
            && let Some((_, oldest)) = contents.plans.pop_lru()
        {
            contents.plan_bytes -= oldest.bytes();
            evicted.push(oldest);
        }
        // Freeing may take long, so others need not wait for it.
        drop(contents);
    }

    /// Drops the segments unused for longest, but leaves each start its latest. It comes after a new segment has its
    /// first plan, as the old ones keep the packed weights alive for that.
    pub(super) fn trim_segments(&self) {
        let mut contents = lock(&self.contents);
        let last_use = |segment: &Segment<C>| segment.last_use.load(Ordering::Relaxed);
        let mut bytes: usize = contents.segments().map(|(_, segment)| segment.bytes()).sum();
        let mut candidates = Vec::new();
        for (&start, segments) in &contents.by_start {
            let mut own: Vec<_> =
                segments.iter().filter(|segment| !segment.is_prepared.load(Ordering::Relaxed)).collect();
            own.sort_by_cached_key(|segment| std::cmp::Reverse(last_use(segment)));
            candidates.extend((0..).zip(own).skip(1).map(|(newer, segment)| (start, newer, segment.clone())));
        }
        candidates.sort_by_cached_key(|(.., segment)| last_use(segment));
        for (start, newer, segment) in &candidates {
            if bytes > self.budget / 2 || *newer >= MOST_FAMILIES {
                bytes = bytes.saturating_sub(segment.bytes());
                contents.remove(*start, segment.id);
            }
        }
    }
}

impl<C, P: Footprint> Contents<C, P> {
    fn segments(&self) -> impl Iterator<Item = (usize, &Arc<Segment<C>>)> {
        self.by_start.iter().flat_map(|(&start, segments)| segments.iter().map(move |segment| (start, segment)))
    }

    fn remove(&mut self, start: usize, id: u64) {
        let segments = self.by_start.entry(start).or_default();
        *segments = segments.iter().filter(|segment| segment.id != id).cloned().collect();
        let keys: Vec<_> = self.plans.iter().map(|(key, _)| key).filter(|(owner, ..)| *owner == id).cloned().collect();
        for key in keys {
            self.plan_bytes -= self.plans.pop(&key).map_or(0, |planned| planned.bytes());
        }
    }
}
