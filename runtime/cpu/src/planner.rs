//! Turns a schedule into an executable: what steps use to get addresses, temporaries and packed weights.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use megenginelite_graph::schedule::{Buffer, Layout, Operand, Step};
use megenginelite_graph::{Constant, DType, Expr, Op, Result, Schedule, Tensor, TensorType};

use crate::executable::{Executable, Home, Stage};
use crate::expression::terms::Terms;
use crate::frame::Address;
use crate::kernels::gemm::Gemm;
use crate::memory::ALIGNMENT;
use crate::simd::InstructionSet;
use crate::steps::{self, Kernel};
use crate::threads::ThreadPool;
use crate::weights::{Cache, Store, Stored};
use crate::{Cpu, arena};

/// A task shorter than this many cycles gains nothing from another core.
const SHORTEST_TASK: usize = 8000;
/// Unless its data is already spread over the cores, and would have to be fetched from them.
const SHORTEST_TASK_OF_SPREAD_DATA: usize = 1000;

pub struct Planner<'a> {
    pub set: InstructionSet,
    pub threads: usize,
    pub store: Store<'a>,
    cpu: &'a Cpu,
    /// Steps add buffers of their own to it.
    schedule: Schedule,
    stored: HashMap<usize, Arc<Stored>>,
    /// The buffers that a ReLU wrote last.
    rectified: HashSet<usize>,
    /// The kernels of the step being planned, and the buffers that they touch.
    kernels: Vec<Box<dyn Kernel>>,
    touched: Vec<usize>,
    /// Whether the last kernel was shared among threads.
    spread: bool,
}

impl<'a> Planner<'a> {
    pub fn new(cpu: &'a Cpu, schedule: Schedule, cache: &'a mut Cache, threads: usize) -> Self {
        let store = Store::new(cpu.set, cache, schedule.limits);
        Self {
            set: cpu.set,
            threads,
            store,
            cpu,
            schedule,
            stored: HashMap::new(),
            rectified: HashSet::new(),
            kernels: vec![],
            touched: vec![],
            spread: false,
        }
    }

    pub fn compile(mut self, pool: &ThreadPool) -> Result<Executable> {
        let (mut stages, steps) = (Vec::new(), std::mem::take(&mut self.schedule.steps));
        for (position, step) in steps.iter().enumerate() {
            let method = steps::plan(&mut self, &step.op, &step.inputs, &step.output)
                .map_err(|error| error.context(format_args!("node {:?}", step.origin)))?;
            self.note_zeros(step);
            stages.push(Stage {
                name: if method.is_empty() { step.op.to_string() } else { format!("{} ({method})", step.op) },
                origin: step.origin.clone(),
                steps: position..position + 1,
                buffers: std::mem::take(&mut self.touched),
                kernels: std::mem::take(&mut self.kernels),
            });
        }
        let stages = steps::chain::merge(&self.schedule, &steps, stages, self.threads);
        let memory = arena::plan(&self.schedule, &stages, self.threads)?;
        let scratch =
            stages.iter().flat_map(|stage| &stage.kernels).map(|kernel| kernel.scratch_bytes()).max().unwrap_or(0);
        self.schedule.limits.check_memory(scratch).map_err(|error| error.context("working memory"))?;
        self.store.pack(pool)?;
        let homes = self.schedule.buffers.iter().enumerate().map(|(index, buffer)| {
            match (self.stored.remove(&index), buffer) {
                (Some(stored), _) => Home::Stored(stored),
                (_, Buffer::Input(index)) => Home::Input(*index),
                (_, Buffer::Output(index)) => Home::Output(*index),
                (_, Buffer::Temporary { .. }) => Home::Arena(memory.offsets[index]),
                (_, Buffer::Constant(_) | Buffer::Viewed(_) | Buffer::Table(_) | Buffer::Moving(_)) => Home::Unused,
            }
        });
        Ok(Executable {
            buffers: homes.collect(),
            inputs: self.schedule.inputs,
            outputs: self.schedule.outputs,
            stages,
            arena_bytes: memory.arena_bytes,
            // Two lines apart, since cores fetch them in pairs.
            scratch_bytes: scratch.next_multiple_of(2 * ALIGNMENT),
        })
    }

    fn note_zeros(&mut self, step: &Step) {
        let rectified = match &step.op {
            Op::Map(expr) if !expr.is_identity() => Terms::new(expr).ends_in_relu(),
            Op::Map(_) => self.is_rectified(&step.inputs[0]),
            op => op.epilogue().is_some_and(|expr| Terms::new(expr).ends_in_relu()),
        };
        if rectified {
            self.rectified.insert(step.output.buffer)
        } else {
            self.rectified.remove(&step.output.buffer)
        };
    }

    /// Whether about half of `operand`, or more, can be expected to be zero.
    pub fn is_rectified(&self, operand: &Operand) -> bool {
        self.rectified.contains(&operand.buffer)
    }

    pub fn push(&mut self, kernel: impl Kernel + 'static) {
        self.spread = kernel.tasks() > 1;
        self.kernels.push(Box::new(kernel));
    }

    /// The tile for products of `dtype`.
    pub fn gemm(&self, dtype: DType) -> &'static Gemm {
        if dtype == DType::F32 { self.cpu.floats } else { self.cpu.bytes }
    }

    /// How many tasks to make of work that takes about `cycles`.
    pub fn tasks(&self, cycles: usize) -> usize {
        let spread = if self.spread { (cycles / SHORTEST_TASK_OF_SPREAD_DATA).min(self.threads) } else { 0 };
        let worthwhile = (cycles / SHORTEST_TASK).max(spread).clamp(1, 4 * self.threads);
        if worthwhile > self.threads && self.threads > 1 {
            worthwhile / self.threads * self.threads
        } else {
            worthwhile.min(self.threads)
        }
    }

    pub fn constant(&self, operand: &Operand) -> Option<Constant> {
        self.schedule.constant(operand).cloned()
    }

    /// The constant behind `operand`, if that has just as many elements.
    pub fn whole_constant(&self, operand: &Operand) -> Option<Constant> {
        self.constant(operand).filter(|constant| constant.ty().count() == operand.layout.count())
    }

    /// The first element of `operand`, which stays alive until the end of this step.
    pub fn address(&mut self, operand: &Operand) -> Result<Address> {
        if let Some(constant) = self.schedule.constant(operand) {
            self.stored.insert(operand.buffer, self.store.plain(constant)?);
        }
        self.touched.push(operand.buffer);
        Ok(Address { buffer: operand.buffer, offset: operand.layout.offset * operand.dtype.size() })
    }

    /// Memory that the executable keeps alive.
    pub fn keep(&mut self, stored: Arc<Stored>) -> Address {
        self.schedule.buffers.push(Buffer::Temporary { bytes: 0 });
        let buffer = self.schedule.buffers.len() - 1;
        self.stored.insert(buffer, stored);
        Address { buffer, offset: 0 }
    }

    /// An operand that a step makes for itself.
    pub fn constant_operand(&mut self, tensor: Tensor) -> Operand {
        let (dtype, layout) = (tensor.dtype(), Layout::contiguous(tensor.shape()));
        self.schedule.buffers.push(Buffer::Constant(Constant::generated(tensor)));
        Operand { buffer: self.schedule.buffers.len() - 1, dtype, layout }
    }

    /// The address of such an operand.
    pub fn generated(&mut self, tensor: Tensor) -> Result<Address> {
        let operand = self.constant_operand(tensor);
        self.address(&operand)
    }

    /// A contiguous tensor that lives for this step.
    pub fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Result<Operand> {
        let bytes = TensorType::new(dtype, shape)?.bytes();
        self.schedule.limits.check_memory(bytes)?;
        self.schedule.buffers.push(Buffer::Temporary { bytes });
        Ok(Operand { buffer: self.schedule.buffers.len() - 1, dtype, layout: Layout::contiguous(shape) })
    }

    /// A temporary that holds `expr` of `source`.
    pub fn converted(&mut self, expr: &Expr, source: &Operand) -> Result<Operand> {
        let copy = self.temporary(expr.dtype(), &source.layout.shape)?;
        steps::map::plan(self, expr, std::slice::from_ref(source), &copy)?;
        Ok(copy)
    }
}
