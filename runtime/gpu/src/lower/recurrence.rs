//! A loop of small products and maps as one launch, where the entries of its batch do not depend on one another.

use std::sync::Arc;

use megenginelite_graph::schedule::{Buffer, Moving, Operand, Step};
use megenginelite_graph::{DType, Op, Schedule};

use super::arguments::Arguments;
use super::expression::{EXPRESSION_NAMES, Expression, type_name};
use super::grouping::holder;
use super::walk::Walk;
use super::{Call, Lowering, chunk_of};
use crate::compile::{Block, Configuration, Family, header};
use crate::{Api, Result, Target};

static RECURRENCE: Family =
    Family { name: "recurrence", arguments: "RecurrenceArguments", headers: &[header!("recurrence.h")], cost: 4 };

/// As `ProductStep` has them.
const THREADS: usize = 512;
const LANES: usize = 8;
const ROUND_COLUMNS: usize = THREADS / LANES * 2;
const MOST_LOCAL_BYTES: usize = 24 << 10;
/// A longer loop is launched trip by trip, and so can be cancelled.
const MOST_TRIPS: usize = 1 << 16;

/// A loop that `recurrence` can do, and sooner than its launches would.
pub(super) struct Recurrence {
    batch: usize,
    trips: usize,
    /// For each operand of each step, but for weights.
    rows: Vec<Option<OperandRow>>,
    /// For each state, an operand that reads it, by its position in `rows`; and its own row's start and size.
    states: Vec<(usize, LocalRow)>,
    local_bytes: usize,
    cluster: usize,
    /// Of each product, if they are kept in shared memory.
    held_bytes: Option<Vec<usize>>,
}

/// An operand as `[batch, columns]`.
#[derive(Clone, Copy)]
struct OperandRow {
    batch_stride: usize,
    column_stride: usize,
    /// In bytes from trip to trip, and what is kept of a trip's number.
    motion: [i32; 2],
    local: Option<LocalRow>,
    /// Whether it lies in device memory too.
    is_global: bool,
}

/// A row of a buffer that the loop writes, in shared memory.
#[derive(Clone, Copy)]
struct LocalRow {
    start: usize,
    bytes: usize,
    /// 0 for a state as the trip before left it.
    parity: usize,
}

/// A step's operands, with `None` for a product's weights.
fn operands(step: &Step) -> impl Iterator<Item = Option<&Operand>> {
    let is_product = matches!(step.op, Op::MatMul(_));
    step.operands().enumerate().map(move |(position, operand)| (!is_product || position != 1).then_some(operand))
}

fn motion(moving: &Moving, trips: usize) -> Option<[i32; 2]> {
    let offset = |trip: usize| moving.offset(trip) as i64 - moving.offset(0) as i64;
    let is_linear = offset(trips - 1) == (trips as i64 - 1) * offset(1);
    (is_linear || moving.rows == 2).then_some([offset(1).try_into().ok()?, if is_linear { -1 } else { 1 }])
}

impl Recurrence {
    pub fn of(steps: &[Arc<Step>], trips: usize, schedule: &Schedule, target: &Target) -> Option<Self> {
        let batch = *steps[0].output.layout.shape.first()?;
        let is_supported = |step: &Arc<Step>| match (&step.op, &step.inputs[..]) {
            (Op::Map(_), _) => step.output.layout.shape.first() == Some(&batch),
            (Op::MatMul(_), [left, weights, ..]) => {
                let is_float = left.dtype == weights.dtype && left.dtype.accumulator() == DType::F32;
                let are_whole_chunks = [weights.layout.shape[0], left.layout.offset].map(|n| n % chunk_of(left.dtype));
                let is_plain = schedule.constant(weights).is_some_and(|weights| weights.blocks().is_none());
                is_float
                    && is_plain
                    && are_whole_chunks == [0; 2]
                    && left.layout.shape[..] == [batch, weights.layout.shape[0]]
            }
            _ => false,
        };
        if trips > MOST_TRIPS || steps.len() > EXPRESSION_NAMES.len() || !steps.iter().all(is_supported) {
            return None;
        }
        let mut this =
            Self { batch, trips, rows: Vec::new(), states: Vec::new(), local_bytes: 0, cluster: 1, held_bytes: None };
        let written = this.place_outputs(steps, schedule)?;
        for step in steps {
            let first = this.rows.len();
            for operand in operands(step) {
                let row = operand.map_or(Some(None), |operand| this.row(operand, &written, schedule).map(Some))?;
                this.rows.push(row);
            }
            if matches!(step.op, Op::MatMul(_)) && this.rows[first]?.local.is_none() {
                return None;
            }
        }
        (!this.states.is_empty() && this.local_bytes <= MOST_LOCAL_BYTES)
            .then_some(this)?
            .spread(steps, schedule, target)
    }

    /// Gives each buffer that the steps write a local row.
    fn place_outputs(&mut self, steps: &[Arc<Step>], schedule: &Schedule) -> Option<Vec<(usize, LocalRow)>> {
        let mut written: Vec<(usize, LocalRow)> = Vec::new();
        for buffer in steps.iter().map(|step| step.output.buffer) {
            let (Buffer::Temporary { bytes } | Buffer::Moving(Moving { bytes, .. })) = schedule.buffers[buffer] else {
                return None;
            };
            if written.iter().all(|&(other, _)| other != buffer) {
                written.push((buffer, LocalRow { start: self.local_bytes, bytes: bytes / self.batch, parity: 1 }));
                self.local_bytes += (bytes / self.batch).next_multiple_of(16);
            }
        }
        Some(written)
    }

    /// `None` if an entry of the batch would read what another writes.
    fn row(&mut self, operand: &Operand, written: &[(usize, LocalRow)], schedule: &Schedule) -> Option<OperandRow> {
        let layout = operand.layout.reshape(&[self.batch, operand.layout.count() / self.batch])?;
        let (size, columns) = (operand.dtype.size(), layout.shape[1]);
        let batch_stride = if self.batch > 1 { layout.strides[0] * size } else { 0 };
        let column_stride = if columns > 1 { layout.strides[1] * size } else { 0 };
        let moving = if let Buffer::Moving(moving) = &schedule.buffers[operand.buffer] { Some(moving) } else { None };
        let motion = moving.map_or(Some([0; 2]), |moving| motion(moving, self.trips))?;
        i32::try_from(batch_stride.max(columns * column_stride)).ok()?;

        let shares_bytes =
            |(buffer, _): &&(usize, LocalRow)| holder(*buffer, schedule) == holder(operand.buffer, schedule);
        let found =
            written.iter().find(|(buffer, _)| *buffer == operand.buffer).or_else(|| written.iter().find(shares_bytes));
        let Some(&(writer, mut local)) = found else {
            return Some(OperandRow { batch_stride, column_stride, motion, local: None, is_global: true });
        };
        if writer != operand.buffer {
            let Buffer::Moving(next) = &schedule.buffers[writer] else { return None };
            moving.filter(|moving| moving.offset(1) == next.offset(0) && moving.bytes == next.bytes)?;
            local.parity = 0;
            if self.states.iter().all(|(_, state)| state.start != local.start) {
                self.states.push((self.rows.len(), local));
            }
        }
        let stays_in_row = layout.offset * size + (columns - 1) * column_stride + size <= local.bytes;
        let row = OperandRow { batch_stride, column_stride, motion, local: Some(local), is_global: moving.is_some() };
        (stays_in_row && (self.batch == 1 || batch_stride == local.bytes)).then_some(row)
    }

    /// Chooses how many blocks share an entry of the batch. Times are nanoseconds for one trip.
    fn spread(self, steps: &[Arc<Step>], schedule: &Schedule, target: &Target) -> Option<Self> {
        let weights = || steps.iter().filter(|step| matches!(step.op, Op::MatMul(_))).map(|step| &step.inputs[1]);
        let with_cluster = |cluster: usize| {
            let bytes = |weights: &Operand| {
                let rounds = weights.layout.shape[1].div_ceil(cluster).div_ceil(ROUND_COLUMNS);
                rounds * ROUND_COLUMNS * (weights.layout.shape[0] * weights.dtype.size()).next_multiple_of(16 * LANES)
            };
            let held_bytes: Vec<_> = weights().map(bytes).collect();
            let total: usize = held_bytes.iter().sum();
            let holds = 2 * self.local_bytes + total + (2 << 10) <= target.shared_bytes;
            let waiting = 100 * steps.len() + if cluster > 1 { 200 * held_bytes.len() } else { 0 };
            let time = (self.batch * cluster).div_ceil(target.compute_units)
                * (waiting + total / if holds { 150 } else { 80 });
            (time, cluster, holds.then_some(held_bytes))
        };
        // A block that is ahead would overwrite a state that another's later steps still read.
        let writes_state = |step: &Arc<Step>| {
            matches!((&step.op, &schedule.buffers[step.output.buffer]), (Op::MatMul(_), Buffer::Moving(_)))
        };
        let can_share = target.cuda_arch == 90 && !steps[..steps.len() - 1].iter().any(writes_state);
        let clusters: &[usize] = if can_share { &[1, 2, 4, LANES] } else { &[1] };
        let (time, cluster, held_bytes) = clusters.iter().copied().map(with_cluster).min()?;
        let launch_time = if target.api == Api::Cuda { 1500 } else { 3000 };
        (time < steps.len() * launch_time).then_some(Self { cluster, held_bytes, ..self })
    }
}

/// Appends a `LoopOperand`.
fn bind(arguments: Arguments, operand: &Operand, row: OperandRow) -> Arguments {
    let [start, parity] =
        row.local.map_or([0; 2], |local| [local.start + operand.layout.offset * operand.dtype.size(), local.parity]);
    let [trip_stride, trip_mask] = row.motion.map(|number| number as usize);
    let numbers = [row.batch_stride, trip_stride, trip_mask, row.column_stride, start, parity];
    arguments.pointer(row.is_global.then_some(operand)).ints(&numbers)
}

impl Lowering<'_> {
    pub(super) fn recurrence(&mut self, plan: &Recurrence, steps: &[Step]) -> Result<()> {
        let (mut configuration, mut arguments, mut types) =
            (Configuration::default(), Arguments::default(), Vec::new());
        let all: Vec<_> = steps.iter().flat_map(Step::operands).collect();
        let (mut held_bytes, mut shared_bytes) = (plan.held_bytes.iter().flatten(), 2 * plan.local_bytes);
        for (step, name) in steps.iter().zip(EXPRESSION_NAMES) {
            // Each operand has a local of its own, in order.
            let row = |operand: &Operand| plan.rows[operand.buffer].expect("only weights have no row");
            let (expr, inputs) = match &step.op {
                Op::Map(expr) => (expr, &step.inputs[..]),
                op => (op.epilogue().expect("it is a map or a product"), &step.inputs[2..]),
            };
            let (output, is_epilogue) = (&step.output, step.op.epilogue().is_some());
            let columns = output.layout.count() / plan.batch;
            let walk = Walk::new(
                [output].into_iter().chain(inputs).collect(),
                &[1, columns],
                vec![vec![0, 2]; 1 + inputs.len()],
            );
            let expression = Expression { expr, walk, width: 1, is_epilogue };
            configuration = configuration.nested(name, expression.members());
            // C++ has no empty arrays.
            let bound = [output].into_iter().chain(inputs).chain(inputs.is_empty().then_some(output));
            arguments = bound.fold(arguments, |arguments, operand| bind(arguments, operand, row(operand)));
            arguments = expression.bind_scalars(arguments).ints(&[columns]).align();
            let local: u32 = (0..).zip(inputs).map(|(bit, input)| u32::from(row(input).local.is_some()) << bit).sum();
            if !is_epilogue {
                types.push(format!("MapStep<{name}, {local}>"));
                continue;
            }
            let (left, weights) = (&step.inputs[0], self.packed_columns(&step.inputs[1])?);
            types.push(format!(
                "ProductStep<{name}, {local}, {}, {}>",
                type_name(left.dtype),
                self.multiplies_pairs(left.dtype)
            ));
            let (row_bytes, chunks) =
                (weights.layout.strides[0] * left.dtype.size(), left.layout.shape[1] / chunk_of(left.dtype));
            let numbers = [row_bytes, chunks, columns.div_ceil(plan.cluster), shared_bytes];
            arguments = bind(arguments, left, row(left)).pointer(&weights).ints(&numbers);
            shared_bytes += held_bytes.next().unwrap_or(&0);
        }
        for &(position, local) in &plan.states {
            let mut whole = all[position].clone();
            whole.layout.offset = 0;
            let row = OperandRow {
                batch_stride: local.bytes,
                column_stride: local.bytes,
                motion: [0; 2],
                local: Some(local),
                is_global: true,
            };
            arguments = bind(arguments, &whole, row);
        }
        let configuration = configuration
            .alias("Steps", format!("LoopSteps<{}>", types.join(", ")))
            .number("STATES", plan.states.len())
            .number("CLUSTER", plan.cluster)
            .number("LOCAL_BYTES", plan.local_bytes)
            .flag("HOLDS_WEIGHTS", plan.held_bytes.is_some());
        self.launch(Call {
            family: &RECURRENCE,
            label: type_name(steps[0].inputs.first().unwrap_or(&steps[0].output).dtype).into(),
            block: Block { shared_bytes, cluster: plan.cluster, ..Block::of(THREADS) },
            configuration,
            arguments: arguments.ints(&[plan.trips]),
            grid: [plan.batch * plan.cluster, 1],
        });
        Ok(())
    }
}
