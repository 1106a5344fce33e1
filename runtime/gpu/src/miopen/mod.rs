//! Forwards a convolution to MIOpen where a trial shows that it agrees with our kernel and is faster.

mod calls;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use megenginelite_graph::op::Conv;
use megenginelite_graph::schedule::{Buffer, Layout, Operand, Step};
use megenginelite_graph::{DType, Op, Scalar, Schedule, Tensor, TensorType, Watch, ensure};
use xxhash_rust::xxh3::xxh3_64;

use self::calls::{Convolution, Session};
use crate::device::lock;
use crate::instance::Bench;
use crate::lower::{Forwarded, Planner};
use crate::plan::LibraryConvolution;
use crate::tuner::Choices;
use crate::{Api, Compiler, Input, Instance, Output, Result};

/// What one model has learnt about MIOpen.
#[derive(Default)]
pub(crate) struct Trials {
    session: OnceLock<Option<Arc<Session>>>,
    /// By a description of the step; `None` where ours stays.
    verdicts: Mutex<HashMap<String, Option<Arc<dyn LibraryConvolution>>>>,
}

impl Trials {
    /// The steps of `schedule` that MIOpen should do. Without the library there are none.
    pub fn forwarded(&self, compiler: &Compiler, schedule: &Schedule) -> Forwarded {
        let open = || {
            let table = megenginelite_sys::miopen::library().inspect_err(|error| tracing::debug!("{error}")).ok()?;
            Session::new(table, compiler.gpu()).inspect_err(|error| tracing::warn!("{error}")).ok().map(Arc::new)
        };
        let is_hip = compiler.gpu().info().api == Api::Hip;
        let Some(session) = self.session.get_or_init(|| is_hip.then(open).flatten()) else { return Forwarded::new() };
        let mut verdicts = lock(&self.verdicts);
        let verdict = |(number, step): (usize, &Arc<Step>)| {
            let conv = suitable(step)?;
            let operands: Vec<_> = step.operands().map(|operand| (operand.dtype, &operand.layout)).collect();
            let verdict = verdicts.entry(format!("{conv:?} {operands:?}")).or_insert_with(|| {
                let outcome = trial(compiler, session, schedule, conv, step);
                outcome.inspect_err(|why| tracing::info!("node {:?} does not go to MIOpen: {why}", step.origin)).ok()
            });
            Some((number, verdict.clone()?))
        };
        schedule.steps.iter().enumerate().filter_map(verdict).collect()
    }
}

fn suitable(step: &Step) -> Option<&Conv> {
    let Op::Conv(conv) = &step.op else { return None };
    let plain = |operand: &Operand| operand.layout.is_contiguous() && operand.layout.offset == 0;
    // MIOpen may choose Winograd's method.
    let fits = !conv.local_error
        && matches!(step.inputs[0].dtype, DType::F32 | DType::F16 | DType::BF16)
        && step.inputs[..2].iter().all(plain)
        && conv.window.iter().all(|window| window.pad_before == window.pad_after);
    fits.then_some(conv)
}

fn trial(
    compiler: &Compiler,
    session: &Arc<Session>,
    schedule: &Schedule,
    conv: &Conv,
    step: &Step,
) -> Result<Arc<dyn LibraryConvolution>> {
    let alone = alone(schedule, step)?;
    let noise = |position: usize| Scalar::Float(xxh3_64(&position.to_le_bytes()) as i64 as f64 / i64::MAX as f64);
    let inputs = alone.inputs.iter().map(|ty| Tensor::from_fn(ty.clone(), noise)).collect::<Result<Vec<_>>>()?;
    // Ours first: its lowering checks the sizes.
    let (ours, our_time) = attempt(compiler, &alone, &Forwarded::new(), &inputs)?;
    let convolution: Arc<dyn LibraryConvolution> = Arc::new(Convolution::find(session, conv, step)?);
    let (theirs, their_time) = attempt(compiler, &alone, &[(0, convolution.clone())].into(), &inputs)?;

    let tolerance = match step.inputs[0].dtype {
        DType::F32 => 1e-4,
        DType::F16 => 4e-3,
        _ => 3e-2,
    };
    let allowed = tolerance * ours.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    ensure!(ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= allowed), Device, "its result differs from ours");
    ensure!(their_time < our_time, Unsupported, "it takes {their_time:?}, and ours {our_time:?}");
    Ok(convolution)
}

/// A schedule of `step` alone, which takes as inputs all that is not constant.
fn alone(schedule: &Schedule, step: &Step) -> Result<Schedule> {
    let (mut step, mut inputs, mut buffers) = (step.clone(), Vec::new(), vec![Buffer::Output(0)]);
    for operand in &mut step.inputs {
        buffers.push(schedule.constant(operand).cloned().map_or(Buffer::Input(inputs.len()), Buffer::Constant));
        if schedule.constant(operand).is_none() {
            inputs.push(TensorType::new(operand.dtype, [operand.layout.end()])?);
        }
        operand.buffer = buffers.len() - 1;
    }
    (step.output.buffer, step.output.layout) = (0, Layout::contiguous(&step.output.layout.shape));
    let outputs = vec![TensorType::new(step.output.dtype, &step.output.layout.shape[..])?];
    Ok(Schedule {
        inputs,
        outputs,
        buffers,
        steps: vec![step.into()],
        loops: Vec::new(),
        decodes: false,
        limits: schedule.limits,
    })
}

/// The first result, and the time that later ones take.
fn attempt(
    compiler: &Compiler,
    schedule: &Schedule,
    forwarded: &Forwarded,
    inputs: &[Tensor],
) -> Result<(Vec<f64>, Duration)> {
    let target = compiler.gpu().target();
    let mut choices = Choices::new(target);
    let plan = Planner::new(target).plan(schedule, forwarded, &mut |problem| choices.tiling(problem))?;
    let executable = Arc::new(compiler.load(plan)?);
    let (mut instance, bytes) = (Instance::new(compiler.gpu())?, inputs.iter().map(Tensor::bytes).collect::<Vec<_>>());
    let result = Tensor::build(schedule.outputs[0].clone(), |result: &mut [u8]| {
        let inputs: Vec<_> = bytes.iter().map(|bytes| Input::Host(bytes)).collect();
        instance.run(&executable, &inputs, &mut [Output::Host(result)], &mut Watch::default())
    })?;
    Ok((result.to_vec()?, Bench::new(&executable, &bytes)?.time_plan()?))
}
