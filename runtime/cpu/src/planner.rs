//! Plans one step: what operators use to get addresses, temporaries and packed weights.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use megenginelite_graph::schedule::{Layout, Operand, Step};
use megenginelite_graph::{Constant, DType, Expr, Op, Result, Schedule, Tensor, TensorType};

use crate::Cpu;
use crate::blocking::Blockings;
use crate::expression::terms::Terms;
use crate::expression::{Interpreter, Programs, Strides};
use crate::frame::Address;
use crate::kernels::dots::Words;
use crate::kernels::gemm::Gemm;
use crate::memory::ALIGNMENT;
use crate::simd::InstructionSet;
use crate::tasks::Kernel;
use crate::weights::{Compact, Store, Stored};

/// A task shorter than this many cycles gains nothing from another core.
const SHORTEST_TASK: usize = 8000;
/// Unless its data is already spread over the cores, and would have to be fetched from them.
const SHORTEST_TASK_OF_SPREAD_DATA: usize = 1000;

/// The kernels of a step. They know their operands' shapes and strides but not where those are, so they serve any
/// step that differs only in that.
pub struct StepPlan {
    /// Empty where there is no choice.
    pub method: &'static str,
    pub kernels: Vec<Box<dyn Kernel>>,
    pub sources: Vec<Source>,
    pub temporary_bytes: usize,
    pub zeros: Zeros,
}

/// A step's kernels, with what a compilation needs to know of them at hand.
#[derive(Clone)]
pub struct PlannedStep {
    pub plan: Arc<StepPlan>,
    /// Among those of all steps.
    pub slots: Range<usize>,
    /// The number of the output's slot.
    pub output: usize,
    pub temporary_bytes: usize,
    pub scratch_bytes: usize,
    pub zeros: Zeros,
    /// Whether the last kernel is shared among threads.
    pub spread: bool,
    /// Whether it could be part of a chain.
    pub banded: bool,
}

impl PlannedStep {
    pub fn new(step: &Step, plan: StepPlan) -> Self {
        let last = plan.kernels.last();
        Self {
            slots: 0..0,
            output: step.inputs.len(),
            temporary_bytes: plan.temporary_bytes,
            scratch_bytes: plan.kernels.iter().map(|kernel| kernel.scratch_bytes()).max().unwrap_or(0),
            zeros: plan.zeros,
            spread: last.is_some_and(|last| last.tasks() > 1),
            banded: matches!(step.op, Op::Conv(_) | Op::Pool(_)) && last.is_some_and(|last| last.banded().is_some()),
            plan: Arc::new(plan),
        }
    }
}

/// What a slot of a step holds.
pub enum Source {
    /// The step's operand with the slot's number.
    Operand,
    /// An operand that the kernels do not read, such as weights that they have packed.
    Unread,
    /// A part of the step's temporary memory, from this offset on.
    Temporary(usize),
    Stored(Arc<Stored>),
}

/// Whether about half of a step's output, or more, can be expected to be zero.
#[derive(Clone, Copy)]
pub enum Zeros {
    Few,
    Many,
    AsInput,
}

/// What the steps before mean for this one.
#[derive(Clone, Copy)]
pub struct Context {
    /// Whether the last kernel was shared among threads.
    pub spread: bool,
    /// Whether a ReLU wrote the first input.
    pub rectified: bool,
}

/// Pushes the kernels of an operator for its inputs and output, and returns the name of their method.
type PlanOperator = fn(&mut Planner, &Op, &[Operand], &Operand) -> Result<&'static str>;

/// In the operands that operators see, `buffer` is the number of a slot.
pub struct Planner<'a> {
    pub set: InstructionSet,
    pub threads: usize,
    pub store: Store<'a>,
    pub blockings: Blockings,
    /// All of the schedule that the step is from.
    pub schedule: &'a Schedule,
    /// By buffer: the stack of matrices that it holds a choice from.
    stacks: &'a HashMap<usize, Compact>,
    cpu: &'a Cpu,
    programs: &'a mut Programs,
    context: Context,
    kernels: Vec<Box<dyn Kernel>>,
    sources: Vec<Source>,
    /// By slot.
    constants: Vec<Option<Constant>>,
    /// The buffers of the step's operands.
    operands: Vec<usize>,
    temporary_bytes: usize,
}

impl<'a> Planner<'a> {
    pub fn new(
        cpu: &'a Cpu,
        schedule: &'a Schedule,
        stacks: &'a HashMap<usize, Compact>,
        store: Store<'a>,
        programs: &'a mut Programs,
        threads: usize,
    ) -> Self {
        Self {
            set: cpu.set,
            threads,
            store,
            blockings: Blockings::default(),
            schedule,
            stacks,
            cpu,
            programs,
            context: Context { spread: false, rectified: false },
            kernels: Vec::new(),
            sources: Vec::new(),
            constants: Vec::new(),
            operands: Vec::new(),
            temporary_bytes: 0,
        }
    }

    pub fn plan(&mut self, step: &Step, context: Context, plan_operator: PlanOperator) -> Result<StepPlan> {
        (self.context, self.temporary_bytes) = (context, 0);
        self.operands.clear();
        self.operands.extend(step.operands().map(|operand| operand.buffer));
        self.sources = Vec::with_capacity(self.operands.len() + 2);
        self.constants.clear();
        let mut operands = Vec::with_capacity(self.operands.len());
        for operand in step.operands() {
            let buffer = self.add_slot(Source::Unread, self.schedule.constant(operand).cloned());
            operands.push(Operand {
                buffer,
                dtype: operand.dtype,
                layout: Layout { offset: 0, ..operand.layout.clone() },
            });
        }
        let method = plan_operator(self, &step.op, &operands[..step.inputs.len()], &operands[step.inputs.len()])?;
        let zeros = match &step.op {
            Op::Map(expr) if expr.is_identity() => Zeros::AsInput,
            Op::Map(expr) if Terms::new(expr).ends_in_relu() => Zeros::Many,
            op if op.epilogue().is_some_and(|expr| Terms::new(expr).ends_in_relu()) => Zeros::Many,
            _ => Zeros::Few,
        };
        let (kernels, sources) = (std::mem::take(&mut self.kernels), std::mem::take(&mut self.sources));
        Ok(StepPlan { method, kernels, sources, temporary_bytes: self.temporary_bytes, zeros })
    }

    fn add_slot(&mut self, source: Source, constant: Option<Constant>) -> usize {
        self.sources.push(source);
        self.constants.push(constant);
        self.sources.len() - 1
    }

    /// Whether about half of the first input, or more, can be expected to be zero.
    pub fn input_is_rectified(&self) -> bool {
        self.context.rectified
    }

    pub fn push(&mut self, kernel: impl Kernel + 'static) {
        self.context.spread = kernel.tasks() > 1;
        self.kernels.push(Box::new(kernel));
    }

    /// The tile for products of `dtype`.
    pub fn gemm(&self, dtype: DType) -> &'static Gemm {
        if dtype == DType::F32 { self.cpu.floats } else { self.cpu.bytes }
    }

    /// The tile for products with `weights`, which are `depth` deep in each tap.
    pub fn gemm_for(&self, weights: &Operand, depth: usize) -> Result<&'static Gemm> {
        const SHALLOWEST: usize = 64;
        let usual = self.gemm(weights.dtype);
        let applies = usual.words == Words::I16 && !self.widens_bytes() && depth >= SHALLOWEST;
        let constant = self.whole_constant(weights).filter(|_| applies && weights.layout.is_contiguous());
        Ok(match Gemm::small_bytes(self.set).zip(constant) {
            Some((quick, constant)) if self.store.has_few_outliers(&constant)? => quick,
            _ => usual,
        })
    }

    pub fn widens_bytes(&self) -> bool {
        self.cpu.widens_bytes
    }

    /// The stack of matrices, if `operand` holds only the numbers of some.
    pub fn stack_behind(&self, operand: &Operand) -> Option<&'a Compact> {
        self.stacks.get(self.operands.get(operand.buffer)?)
    }

    /// `strides` are those of each input, and then of the output.
    pub fn interpreter(&mut self, expr: &Expr, strides: Vec<Strides>) -> Interpreter {
        self.programs.interpreter(self.set, expr, strides)
    }

    /// How many tasks to make of work that takes about `cycles`.
    pub fn tasks(&self, cycles: usize) -> usize {
        let spread = if self.context.spread { (cycles / SHORTEST_TASK_OF_SPREAD_DATA).min(self.threads) } else { 0 };
        let worthwhile = (cycles / SHORTEST_TASK).max(spread).clamp(1, 4 * self.threads);
        if worthwhile > self.threads && self.threads > 1 {
            worthwhile / self.threads * self.threads
        } else {
            worthwhile.min(self.threads)
        }
    }

    /// An operator that asks this must be one that `steps::reads_constants` names.
    pub fn constant(&self, operand: &Operand) -> Option<Constant> {
        self.constants[operand.buffer].clone()
    }

    /// The constant behind `operand`, if that has just as many elements.
    pub fn whole_constant(&self, operand: &Operand) -> Option<Constant> {
        self.constant(operand).filter(|constant| constant.ty().count() == operand.layout.count())
    }

    /// The first element of `operand`, which stays alive until the end of this step.
    pub fn address(&mut self, operand: &Operand) -> Result<Address> {
        let slot = operand.buffer;
        if slot < self.operands.len() {
            self.sources[slot] = Source::Operand;
        } else if let Some(constant) = &self.constants[slot] {
            self.sources[slot] = Source::Stored(self.store.plain(constant)?);
        }
        Ok(Address { slot, offset: operand.layout.offset * operand.dtype.size() })
    }

    /// Memory that the plan keeps alive.
    pub fn keep(&mut self, stored: Arc<Stored>) -> Address {
        Address { slot: self.add_slot(Source::Stored(stored), None), offset: 0 }
    }

    /// An operand that a step makes for itself.
    pub fn constant_operand(&mut self, constant: Constant) -> Operand {
        let (dtype, layout) = (constant.ty().dtype(), Layout::contiguous(constant.ty().shape()));
        Operand { buffer: self.add_slot(Source::Unread, Some(constant)), dtype, layout }
    }

    /// The address of such an operand.
    pub fn generated(&mut self, tensor: Tensor) -> Result<Address> {
        let stored = self.store.plain(&Constant::generated(tensor))?;
        Ok(self.keep(stored))
    }

    /// A contiguous tensor that lives for this step.
    pub fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Result<Operand> {
        let (start, bytes) = (self.temporary_bytes, TensorType::new(dtype, shape)?.bytes());
        self.temporary_bytes = start.saturating_add(bytes.next_multiple_of(2 * ALIGNMENT));
        self.schedule.limits.check_memory(self.temporary_bytes)?;
        Ok(Operand { buffer: self.add_slot(Source::Temporary(start), None), dtype, layout: Layout::contiguous(shape) })
    }
}
