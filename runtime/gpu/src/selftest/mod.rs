//! Checks every kernel family against the reference evaluator on the CPU, and times it.

mod bulk;
mod cases;
mod decoding;
mod families;
mod indexing;
mod random;
mod recurrent;
mod tilings;
mod workloads;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use megenginelite_graph::{DType, Graph, Schedule, Tensor, Watch, ensure, error, reference};

use self::cases::Case;
pub use self::tilings::time_tilings;
use crate::compile::{self, Cache, Kernel};
use crate::instance::Bench;
use crate::plan::Plan;
use crate::{Compiler, Executable, Gpu, Input, Instance, Output, Result, Target, lower, parallel};

/// The outcome of one check or timing.
#[derive(Clone, Debug)]
pub struct Row {
    /// As in `conv f16`.
    pub name: String,
    /// For a check, the largest error as a share of what is allowed. For a timing, 0.
    pub outcome: Result<f64>,
    pub speed: Option<Speed>,
}

/// How fast a workload ran, with its data on the device.
#[derive(Clone, Copy, Debug)]
pub struct Speed {
    pub time: Duration,
    /// A multiply-add counts as two; 0 for a kernel that only streams memory.
    pub operations: u64,
    /// Of the inputs and outputs.
    pub bytes: u64,
}

impl std::fmt::Display for Speed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let seconds = self.time.as_secs_f64();
        match self.operations {
            0 => write!(f, "{:.3} ms, {:.0} GB/s", seconds * 1e3, self.bytes as f64 / seconds / 1e9),
            operations => write!(f, "{:.3} ms, {:.1} TFLOP/s", seconds * 1e3, operations as f64 / seconds / 1e12),
        }
    }
}

/// Runs the checks whose names contain `filter`, and gives `report` a row for each.
pub fn check(gpu: &Arc<Gpu>, filter: &str, mut report: impl FnMut(Row)) -> Result<()> {
    let cases = chosen(families::all(gpu.target())?, filter);
    let plans = parallel::map(&cases, 1, |case| variants(case, gpu.target()))?;
    // All at once, so that they compile in parallel.
    gpu.modules.functions(gpu, &distinct(plans.iter().flatten()))?;
    let compiler = Compiler::new(gpu);
    for (case, plans) in cases.iter().zip(plans) {
        let outcome = reference::run_graph(&case.graph, &case.inputs).and_then(|expected| {
            plans.into_iter().try_fold(0.0, |worst: f64, plan| {
                let executable = Arc::new(compiler.load(plan)?);
                Ok(worst.max(compare(&executable, &case.graph, &case.inputs, &expected)?))
            })
        });
        report(Row { name: case.name.clone(), outcome, speed: None });
    }
    Ok(())
}

/// Times the workloads whose names contain `filter`. On a device that is very slow they are made smaller.
pub fn measure(gpu: &Arc<Gpu>, filter: &str, mut report: impl FnMut(Row)) -> Result<()> {
    let (compiler, with_tf32) = (Compiler::new(gpu), Compiler::allowing_tf32(gpu));
    for case in chosen(workloads::all(!is_simulated(&compiler)?)?, filter) {
        let speed = time(if case.allows_tf32 { &with_tf32 } else { &compiler }, &case);
        report(Row { name: case.name, speed: speed.clone().ok(), outcome: speed.map(|_| 0.0) });
    }
    Ok(())
}

fn is_simulated(compiler: &Compiler) -> Result<bool> {
    /// No GPU takes this long over the small copy.
    const SLOW: Duration = Duration::from_millis(2);
    Ok(time(compiler, &workloads::all(false)?[0])?.time > SLOW)
}

/// Compiles the kernels of every check and workload for `target`, with no GPU, and gives each code object.
pub fn compile(target: &Target, filter: &str) -> Result<Vec<Vec<u8>>> {
    let cases = chosen(families::all(target)?.into_iter().chain(workloads::all(true)?).collect(), filter);
    let plans = parallel::map(&cases, 1, |case| variants(case, target))?;
    let objects = compile::objects(target, &distinct(plans.iter().flatten()), &Cache::open())?;
    let objects: HashMap<_, _> = objects.iter().map(|(object, _)| (object.hash, &object.code)).collect();
    Ok(objects.into_values().cloned().collect())
}

fn chosen(mut cases: Vec<Case>, filter: &str) -> Vec<Case> {
    cases.retain(|case| case.name.contains(filter));
    cases
}

fn distinct<'a>(plans: impl Iterator<Item = &'a Plan>) -> Vec<&'a Kernel> {
    compile::distinct(plans.flat_map(Plan::kernels))
}

/// The usual plan, and one for a GPU so small that the case fills it, which takes the kernels of large inputs.
/// Or, for a case that asks, one for each tile, whole and split as far as it can be.
fn variants(case: &Case, target: &Target) -> Result<Vec<Plan>> {
    let target = &if case.allows_tf32 { target.clone().allowing_tf32() } else { target.clone() };
    let schedule = Schedule { decodes: case.decodes, ..Schedule::new(&case.graph) };
    let mut tilings = Vec::new();
    let usual = lower::plan(&schedule, target, &mut |problem| {
        tilings = problem.tilings(target);
        tilings[0]
    })?;
    let mut small = target.clone();
    small.compute_units = 1;
    if !case.tries_every_tile {
        return Ok(vec![usual, lower::plan(&schedule, &small, &mut |problem| problem.tilings(target)[0])?]);
    }
    let most_splits = |tile| tilings.iter().filter(|other| other.tile == tile).map(|other| other.splits).max();
    let extremes =
        tilings.iter().filter(|tiling| tiling.splits == 1 || Some(tiling.splits) == most_splits(tiling.tile));
    // There a block of `bulk_gemm` stays for several tiles.
    extremes.map(|&tiling| lower::plan(&schedule, &small, &mut |_| tiling)).collect()
}

/// Runs twice, kernel by kernel and then as a graph, and returns the worst error.
fn compare(executable: &Arc<Executable>, graph: &Graph, inputs: &[Tensor], expected: &[Tensor]) -> Result<f64> {
    let mut instance = Instance::new(executable.gpu())?;
    let inputs: Vec<_> = inputs.iter().map(|input| Input::Host(input.bytes())).collect();
    let mut run = || -> Result<Vec<Vec<u8>>> {
        let mut results: Vec<_> = expected.iter().map(|tensor| vec![0xff; tensor.bytes().len()]).collect();
        let mut outputs: Vec<_> = results.iter_mut().map(|bytes| Output::Host(bytes)).collect();
        instance.run(executable, &inputs, &mut outputs, &mut Watch::default())?;
        Ok(results)
    };
    let results = run()?;
    ensure!(run()? == results, Device, "a second run of {:?} gave other results", executable.kernel_names());

    let mut worst: f64 = 0.0;
    for ((bytes, expected), &output) in results.iter().zip(expected).zip(graph.outputs()) {
        let share = difference(&Tensor::from_bytes(expected.ty().clone(), bytes)?, expected).map_err(|error| {
            let origin = &graph[output].origin;
            let kernels = executable.kernels().filter(|kernel| kernel.origin == *origin).map(|kernel| kernel.name);
            error.context(format_args!("{origin} ({})", kernels.collect::<Vec<_>>().join("; ")))
        })?;
        worst = worst.max(share);
    }
    Ok(worst)
}

/// Integers must be equal. Floats, which are of the order of 1, may be off by a few roundings.
fn difference(found: &Tensor, expected: &Tensor) -> Result<f64> {
    let tolerance = match expected.dtype() {
        DType::F64 => 1e-11,
        DType::F32 => 2e-5,
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        _ => 0.0,
    };
    (0..expected.count()).try_fold(0.0, |worst: f64, position| {
        let (got, want) = (found.get(position), expected.get(position));
        let (a, b) = (got.to_f64(), want.to_f64());
        let equal = got == want || (tolerance > 0.0 && (a == b || (a.is_nan() && b.is_nan())));
        match if equal { 0.0 } else { (a - b).abs() / (tolerance * (1.0 + b.abs())) } {
            share if share <= 1.0 => Ok(worst.max(share)),
            _ => Err(error!(Device, "element {position} of {} is {got}, not {want}", expected.ty())),
        }
    })
}

fn time(compiler: &Compiler, case: &Case) -> Result<Speed> {
    let schedule = Schedule::new(&case.graph);
    Ok(Speed {
        time: time_executable(&compiler.compile(&schedule)?, case)?,
        operations: schedule.steps.iter().map(|step| step.operations()).sum(),
        bytes: schedule.inputs.iter().chain(&schedule.outputs).map(|ty| ty.bytes() as u64).sum(),
    })
}

fn time_executable(executable: &Executable, case: &Case) -> Result<Duration> {
    let patterns: Vec<_> = case.inputs.iter().map(Tensor::bytes).collect();
    Bench::new(executable, &patterns)?.time_plan()
}
