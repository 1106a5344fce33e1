//! `bench`: the times of whole runs.

mod generation;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use megenginelite::{Dyn, DynTensor, Memory, TensorRef};
use megenginelite_engine::Sweep;
use serde_json::{Map, json};

use crate::args::Bench;
use crate::array::Array;
use crate::feedback::progress_bar;
use crate::inputs::Missing;
use crate::profile::Profile;
use crate::session::{self, Session};
use crate::shapes::{self, Declared};
use crate::text::{self, say, say_json};

const WARM_UP: Duration = Duration::from_millis(200);
const TIMED: Duration = Duration::from_secs(2);
const FEWEST_RUNS: f64 = 10.0;
const MOST_RUNS: f64 = 100_000.0;
/// Unless `--runs` asks for more.
const MOST_SHAPES: usize = 256;

pub fn bench(args: &Bench) -> Result<()> {
    if args.prompt.is_some() || args.generate.is_some() {
        return generation::bench(args);
    }
    let has_ranges = shapes::has_ranges(&args.session.model.shapes);
    ensure!(!(has_ranges && args.resident), "--resident takes one length for each axis of --shape, not a range");
    let mut session = Session::open(&args.session, Missing::Generate, session::Files::default())?;
    let first = timed_run(&mut session, &mut [])?;
    let mut outputs = if args.resident { move_to_device(&mut session)? } else { Vec::new() };
    let (shapes, new_times) = if has_ranges { time_new_shapes(&mut session, args)? } else { Default::default() };
    let mut seen = shapes.iter().cycle();
    let times = measure(args.runs, || {
        seen.next().map_or(Ok(()), |shapes| resize_inputs(&mut session, shapes))?;
        timed_run(&mut session, &mut outputs)
    })?;
    shapes.first().map_or(Ok(()), |largest| resize_inputs(&mut session, largest))?;
    let profile = Profile::take(&session, &args.session)?;

    let milliseconds = |time: Duration| time.as_nanos() as f64 / 1e6;
    let percentile = |percent: usize| milliseconds(times[(times.len() * percent).div_ceil(100).max(1) - 1]);
    let (load, first) = (milliseconds(session.load_time), milliseconds(first));
    let (least, median, p99, runs) = (percentile(0), percentile(50), percentile(99), times.len());
    let new_shape = new_times.last().map(|&slowest| [new_times[new_times.len() / 2], slowest].map(milliseconds));
    let (device, threads) = (session.network.device(), session.network.threads());
    let inputs =
        session.network.inputs().iter().zip(&session.inputs).map(|(info, tensor)| (&info.name, tensor.shape()));
    if args.session.json {
        let mut report = json!({
            "device": device.to_string(), "threads": threads, "resident": args.resident, "runs": runs,
            "inputs": inputs.map(|(name, shape)| (name.clone(), json!(shape))).collect::<Map<_, _>>(),
            "load_ms": load, "first_ms": first, "min_ms": least, "median_ms": median, "p99_ms": p99,
            "mean_ms": milliseconds(times.iter().sum()) / runs as f64,
        });
        if let Some([median, slowest]) = new_shape {
            (report["new_shape_ms"], report["new_shape_max_ms"]) = (json!(median), json!(slowest));
            report["new_shapes"] = json!(new_times.len());
        }
        if let Some(profile) = profile {
            report["operators"] = profile.to_json();
        }
        return Ok(say_json(&report)?);
    }
    say(format!("device  {device}, CPU threads: {threads}{}", if args.resident { ", data resident" } else { "" }))?;
    for (name, shape) in inputs {
        say(format!("input   {name}={}", text::shape(shape)))?;
    }
    say(format!("load    {load:.1} ms"))?;
    say(format!("first   {first:.1} ms"))?;
    if let Some([median, slowest]) = new_shape {
        say(format!("new     {median:.3} ms for a new shape (slowest {slowest:.3}, {} shapes)", new_times.len()))?;
    }
    say(format!("median  {median:.3} ms (min {least:.3}, p99 {p99:.3}, {runs} runs)"))?;
    profile.map_or(Ok(()), |profile| profile.show())
}

/// The shape of each input.
type Shapes = Vec<Vec<usize>>;

/// Runs shapes from the ranges, each once. Returns them, the first run's in front, and the times in rising order.
fn time_new_shapes(session: &mut Session, args: &Bench) -> Result<(Vec<Shapes>, Vec<Duration>)> {
    let declared = session.network.inputs().iter().map(Declared::from_info).collect::<Result<Vec<_>>>()?;
    let largest: Vec<_> = session.inputs.iter().map(|tensor| tensor.shape()).collect();
    let sweep = Sweep::in_step(&shapes::ranges(&declared, &args.session.model.shapes, &largest)?)?;
    let mut candidates = sweep.shapes(1 << 20);
    let (mut seen, mut times, start) = (Vec::from_iter(candidates.next()), Vec::new(), Instant::now());
    let wants_more = |runs: usize| match args.runs {
        Some(wanted) => runs < wanted as usize,
        None => (runs as f64) < FEWEST_RUNS || (runs < MOST_SHAPES && start.elapsed() < TIMED),
    };
    while let Some(shapes) = candidates.find(|shapes| !seen.contains(shapes)).filter(|_| wants_more(times.len())) {
        resize_inputs(session, &shapes)?;
        times.push(timed_run(session, &mut [])?);
        seen.push(shapes);
    }
    times.sort();
    Ok((seen, times))
}

fn resize_inputs(session: &mut Session, shapes: &Shapes) -> Result<()> {
    for (tensor, shape) in session.inputs.iter_mut().zip(shapes).filter(|(tensor, shape)| tensor.shape() != *shape) {
        *tensor = Array::generate(crate::dtypes::to_runtime(tensor.dtype())?, shape)?.to_tensor()?;
    }
    Ok(())
}

/// With no `outputs` of ours, the network keeps its own on the host.
fn timed_run(session: &mut Session, outputs: &mut [DynTensor]) -> Result<Duration> {
    let start = Instant::now();
    let binding = session::bind(&mut session.network, &session.inputs);
    outputs.iter_mut().enumerate().fold(binding, |binding, (index, tensor)| binding.output(index, tensor)).run()?;
    Ok(start.elapsed())
}

/// Moves the inputs, and returns tensors there for the outputs, shaped as in the last run.
fn move_to_device(session: &mut Session) -> Result<Vec<DynTensor>> {
    let (library, memory) = (session.library, Memory::Device(session.network.device()));
    let copy = |tensor: &TensorRef| -> Result<DynTensor> {
        let mut resident = DynTensor::with_library(library, tensor.dtype(), tensor.shape(), memory)?;
        resident.copy_from(tensor)?;
        Ok(resident)
    };
    session.inputs = session.inputs.iter().map(|tensor| copy(tensor)).collect::<Result<_>>()?;
    let output = |index| session.network.output::<Dyn>(index).map_err(Into::into).and_then(|view| copy(&view));
    (0..session.network.outputs().len()).map(output).collect()
}

/// Warms up, then returns the times of the runs, in rising order.
fn measure(runs: Option<u32>, mut run: impl FnMut() -> Result<Duration>) -> Result<Vec<Duration>> {
    let start = Instant::now();
    let mut estimate = run()?;
    while start.elapsed() < WARM_UP {
        estimate = estimate.min(run()?);
    }
    let runs = runs.unwrap_or(TIMED.div_duration_f64(estimate).clamp(FEWEST_RUNS, MOST_RUNS) as u32);
    let progress = progress_bar("timing", runs as usize);
    let mut times = progress.wrap_iter(0..runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times)
}
