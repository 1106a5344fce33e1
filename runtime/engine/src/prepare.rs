//! Goes through ranges of shapes ahead of time, so that no run has to wait for a compiler.

use megenginelite_graph::program::{OpenAxes, PlanCache, Rehearsal};
use megenginelite_graph::{DType, Error, ErrorKind, Result, Schedule, TensorType};

use crate::backend::Pipeline;
use crate::model::Plans;
use crate::runner::Runner;
use crate::{Device, InputRange, Session, Sweep, signature};

/// A sweep of up to this many shapes is rehearsed whole.
const SHAPES_ON_A_GPU: usize = 8192;
/// The CPU compiles nothing, so a few shapes are enough to trace the model and pack its weights.
const SHAPES_ON_THE_CPU: usize = 64;
/// How many shapes show whether the model accepts a sweep.
const PROBES: usize = 32;

impl Session {
    /// Traces the model for inputs in these ranges, and compiles the kernels and packs the weights that they need.
    pub fn prepare(&mut self, inputs: &[InputRange]) -> Result<()> {
        let model = self.model().clone();
        let most = if let Device::Cpu = model.device() { SHAPES_ON_THE_CPU } else { SHAPES_ON_A_GPU };
        Rehearser::new(self.runner(), &model.plans, inputs).run(most)?;
        model.load_required()
    }

    /// Shows `observer` what a GPU would be given for inputs in these ranges, with no GPU present.
    pub fn gpu_schedules(
        &mut self,
        inputs: &[InputRange],
        precision: Option<DType>,
        observer: &mut dyn FnMut(&Schedule) -> Result<()>,
    ) -> Result<()> {
        /// Tracing takes about 10 µs for each.
        const TRACED_INSTRUCTIONS: usize = 1 << 20;
        let traces = (TRACED_INSTRUCTIONS / self.model().program.instructions.len().max(1)).clamp(8, SHAPES_ON_A_GPU);
        // A process's first shape, whichever it is, gets a trace of its own with everything folded.
        for (open_axes, most) in [(OpenAxes::OnceChanged, SHAPES_ON_A_GPU), (OpenAxes::Never, traces)] {
            let runner = Runner { pipeline: Pipeline::Gpu(precision), observer: Some(&mut *observer), ..self.runner() };
            Rehearser::new(runner, &PlanCache::new(0, open_axes), inputs).run(most)?;
        }
        Ok(())
    }
}

struct Rehearser<'a> {
    runner: Runner<'a>,
    plans: &'a Plans,
    inputs: &'a [InputRange],
    rehearsal: Rehearsal,
    rehearsed: usize,
    depends_on_data: bool,
    first_refusal: Option<Error>,
}

impl<'a> Rehearser<'a> {
    fn new(runner: Runner<'a>, plans: &'a Plans, inputs: &'a [InputRange]) -> Self {
        Self {
            runner,
            plans,
            inputs,
            rehearsal: Rehearsal::default(),
            rehearsed: 0,
            depends_on_data: false,
            first_refusal: None,
        }
    }

    /// Nothing says how the axes of different inputs relate, so each likely way is tried on the model.
    fn run(mut self, most: usize) -> Result<()> {
        let ports = &self.runner.model.program.inputs;
        let mut sweeps = vec![Sweep::in_step(self.inputs)?];
        for end in [std::ops::RangeInclusive::start, std::ops::RangeInclusive::end] {
            signature::check(
                ports,
                &self.types(self.inputs.iter().map(|input| input.axes.iter().map(|axis| *end(axis)).collect()))?,
            )?;
        }
        sweeps.push(Sweep::by_names(ports, self.inputs)?);
        sweeps.dedup();
        let mut accepted = Vec::new();
        for sweep in sweeps {
            let [taken, tried] = self.sweep(&sweep, PROBES.min(most))?;
            for sum in if taken < tried { sweep.with_sums() } else { Vec::new() } {
                let [taken, tried] = self.sweep(&sum, PROBES.min(most))?;
                accepted.extend((2 * taken > tried).then_some(sum));
            }
            accepted.extend((taken > 0 || sweep.count() <= most).then_some(sweep));
        }
        let mut taken = 0;
        for sweep in &accepted {
            taken += self.sweep(sweep, most)?[0];
            while self.depends_on_data && self.rehearsed < most && taken > 0 {
                self.sweep(sweep, most)?;
            }
        }
        self.first_refusal.filter(|_| taken == 0).map_or(Ok(()), Err)
    }

    fn types(&self, shapes: impl IntoIterator<Item = Vec<usize>>) -> Result<Vec<TensorType>> {
        self.inputs.iter().zip(shapes).map(|(input, shape)| TensorType::new(input.dtype, shape)).collect()
    }

    /// Returns how many shapes the model took, and how many were tried.
    fn sweep(&mut self, sweep: &Sweep, most: usize) -> Result<[usize; 2]> {
        let (model, mut counts) = (self.runner.model, [0, 0]);
        for shapes in sweep.shapes(most) {
            let types = self.types(shapes)?;
            self.rehearsal.set_count(count_from_data(self.rehearsed));
            self.rehearsed += 1;
            let outcome = model.program.rehearse(
                &types,
                &mut self.rehearsal,
                model.options().limits,
                self.plans,
                &mut self.runner,
            );
            self.depends_on_data |= self.rehearsal.has_counted();
            let is_taken = match outcome {
                Ok(()) => true,
                Err(error) if !is_refusal(&error, self.rehearsal.has_counted()) => return Err(error),
                // It was the made-up data that the model did not take.
                Err(_) if self.rehearsal.has_counted() => true,
                Err(error) => {
                    self.first_refusal.get_or_insert_with(|| model.blame_inputs(error, &types));
                    false
                }
            };
            counts = [counts[0] + usize::from(is_taken), counts[1] + 1];
        }
        Ok(counts)
    }
}

fn is_refusal(error: &Error, has_counted: bool) -> bool {
    match error.kind() {
        ErrorKind::InvalidModel | ErrorKind::InvalidArgument => true,
        ErrorKind::Limit | ErrorKind::Unsupported => has_counted,
        _ => false,
    }
}

/// What stands for a count that comes from data: three times in four the next small one, and else one up to 2^16.
fn count_from_data(rehearsal: usize) -> usize {
    let (round, turn) = (rehearsal / 4, rehearsal % 4);
    if turn < 3 { 3 * round + turn } else { 2_f64.powf(16.0 * fastrand::Rng::with_seed(round as u64).f64()) as usize }
}
