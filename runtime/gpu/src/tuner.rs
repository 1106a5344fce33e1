//! Chooses tilings by timing them, and keeps the choices in the cache.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use megenginelite_graph::Schedule;
use xxhash_rust::xxh3::xxh3_128;

use crate::compile::{Cache, Entry, choices_written, distinct};
use crate::instance::Bench;
use crate::lower::{self, Problem, Tiling};
use crate::{Compiler, Executable, Result, Target};

/// How many of the cost model's favourites are timed.
const TRIALS: usize = 12;
/// How many of those, the fastest alone, are then timed in the whole network.
const FINALISTS: usize = 2;

pub(crate) struct Choices {
    target: Target,
    cache: Cache,
    /// The keys that the cache had, so that other problems cost no look at the disk.
    stored: HashSet<u128>,
    /// What [`choices_written`] said then.
    written: u64,
    known: HashMap<Problem, Tiling>,
}

impl Choices {
    pub fn new(target: &Target) -> Self {
        let (cache, written) = (Cache::open(), choices_written());
        let stored = cache.keys(Entry::Choice).into_iter().collect();
        Self { target: target.clone(), cache, stored, written, known: HashMap::new() }
    }

    /// Reads the cache again if this process has since added to it. Returns whether it did.
    pub fn refresh(&mut self) -> bool {
        let stale = self.written != choices_written();
        if stale {
            *self = Self { known: std::mem::take(&mut self.known), ..Self::new(&self.target) };
        }
        stale
    }

    /// The tuner's choice if there is one, else the cost model's.
    pub fn tiling(&mut self, problem: &Problem) -> Tiling {
        self.tuned(problem).unwrap_or_else(|| problem.best_tiling(&self.target))
    }

    fn key(&self, problem: &Problem) -> u128 {
        xxh3_128(format!("{} {:?} {problem:?}", env!("CARGO_PKG_VERSION"), self.target).as_bytes())
    }

    /// A choice is stored as text and only ever compared with valid tilings, so a stale one cannot reach a kernel.
    fn tuned(&mut self, problem: &Problem) -> Option<Tiling> {
        if let Some(&known) = self.known.get(problem) {
            return Some(known);
        }
        if self.stored.is_empty() {
            return None;
        }
        let stored = self.cache.read(Entry::Choice, *self.stored.get(&self.key(problem))?)?;
        let tiling =
            problem.tilings(&self.target).into_iter().find(|tiling| format!("{tiling:?}").as_bytes() == stored)?;
        self.known.insert(problem.clone(), tiling);
        Some(tiling)
    }

    /// Times the problems of `schedule` that have no choice yet. Returns the last executable that it tried.
    pub fn tune(&mut self, compiler: &Compiler, schedule: &Schedule) -> Result<Option<Executable>> {
        let (gpu, target) = (compiler.gpu(), &self.target.clone());
        let mut open: HashMap<Problem, Vec<Tiling>> = HashMap::new();
        lower::plan(schedule, target, &mut |problem| {
            self.tuned(problem)
                .unwrap_or_else(|| open.entry(problem.clone()).or_insert_with(|| problem.tilings(target))[0])
        })?;
        let rounds = open.values().map(Vec::len).max().unwrap_or(0).min(TRIALS);
        let trial = |round: usize, problem: &Problem| open.get(problem)?.get(round).copied();
        let plans = (0..rounds).map(|round| {
            lower::plan(schedule, target, &mut |problem| trial(round, problem).unwrap_or_else(|| self.tiling(problem)))
        });
        let plans = plans.collect::<Result<Vec<_>>>()?;
        // All at once, so that they compile in parallel.
        gpu.modules.functions(gpu, &distinct(plans.iter().flat_map(|plan| plan.kernels())))?;

        let mut times: HashMap<&Problem, Vec<(Duration, Tiling)>> = HashMap::new();
        let mut last = None;
        for (round, plan) in plans.into_iter().enumerate() {
            let executable = &*last.insert(compiler.load(plan)?);
            let (bench, stages) = (Bench::new(executable, &[])?, executable.plan.stages.iter().enumerate());
            let stages: HashMap<_, _> =
                stages.filter_map(|(position, stage)| Some((stage.lowered.problem.as_ref()?, position))).collect();
            for (problem, stage) in stages {
                let Some(((problem, _), tiling)) = open.get_key_value(problem).zip(trial(round, problem)) else {
                    continue;
                };
                let time = bench.time_stage(stage)?;
                tracing::debug!("{time:?} for {problem:?} with {tiling:?}");
                times.entry(problem).or_default().push((time, tiling));
            }
        }
        let mut finalists = Vec::new();
        for (problem, mut times) in times {
            times.sort_by_key(|&(time, _)| time);
            let faster = times.into_iter().take_while(|&(_, tiling)| tiling != open[problem][0]);
            finalists.extend(faster.take(FINALISTS).map(|(_, tiling)| (problem, tiling)));
        }
        let favourites = open.iter().map(|(problem, tilings)| (problem, tilings[0])).collect();
        for (problem, tiling) in self.improve(compiler, schedule, favourites, &finalists)? {
            self.cache.write(Entry::Choice, self.key(problem), format!("{tiling:?}").as_bytes());
            self.known.insert(problem.clone(), tiling);
        }
        Ok(last)
    }

    /// Adopts each finalist that makes the whole network faster. A kernel that is timed alone finds its data in the
    /// cache, and so can win there and yet lose among its neighbours.
    fn improve<'p>(
        &mut self,
        compiler: &Compiler,
        schedule: &Schedule,
        mut chosen: HashMap<&'p Problem, Tiling>,
        finalists: &[(&'p Problem, Tiling)],
    ) -> Result<HashMap<&'p Problem, Tiling>> {
        if finalists.is_empty() {
            return Ok(chosen);
        }
        let target = &self.target.clone();
        let mut time = |tilings: &HashMap<&Problem, Tiling>| {
            let mut choose = |problem: &Problem| tilings.get(problem).copied().unwrap_or_else(|| self.tiling(problem));
            let executable = compiler.load(lower::plan(schedule, target, &mut choose)?)?;
            Bench::new(&executable, &[])?.time_plan()
        };
        let mut least = time(&chosen)?;
        for &(problem, tiling) in finalists {
            let mut changed = chosen.clone();
            changed.insert(problem, tiling);
            let taken = time(&changed)?;
            if taken < least {
                (least, chosen) = (taken, changed);
            }
        }
        Ok(chosen)
    }
}
