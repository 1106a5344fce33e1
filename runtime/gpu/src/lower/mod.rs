//! Turns each step of a schedule into launches: picks a kernel family, configures it, and writes its arguments.
//!
//! Sizes are arguments. What is compiled in (ranks, vector widths, tile shapes) has few values, so that new shapes
//! soon need no new kernels.

mod arguments;
mod attention;
mod convolution;
mod elementwise;
mod expression;
mod indexing;
mod pack;
mod product;
mod rows;
mod tiling;
mod walk;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use expression::type_name;
use megenginelite_graph::schedule::{Buffer, Layout, Operand, Step};
use megenginelite_graph::{DType, Op, Schedule, TensorType, bail, ensure};
pub(crate) use tiling::{Problem, Tiling};

use self::arguments::Arguments;
use crate::compile::{Block, Configuration, Family, Kernel};
use crate::plan::{Callee, KernelInfo, Launch, LibraryConvolution, Plan, Slot, Stage};
use crate::{Result, Target};

/// Kernels count elements in 32 bits, with room for a block to overshoot.
const MOST_ELEMENTS: usize = (1 << 31) - (1 << 16);
/// The block of the kernels whose threads work alone.
const THREADS: usize = 256;

struct Lowering<'a> {
    target: &'a Target,
    forwarded: &'a Forwarded,
    choose: &'a mut dyn FnMut(&Problem) -> Tiling,
    plan: Plan,
    kernel_numbers: HashMap<String, usize>,
    /// Of the stage being made.
    launches: Vec<Launch>,
    problem: Option<Problem>,
}

/// `choose` picks one of a problem's [tilings](Problem::tilings).
pub(crate) fn plan(schedule: &Schedule, target: &Target, choose: &mut dyn FnMut(&Problem) -> Tiling) -> Result<Plan> {
    plan_forwarding(schedule, target, &Forwarded::new(), choose)
}

/// The convolutions that a library does, by their position among the steps.
pub(crate) type Forwarded = HashMap<usize, Arc<dyn LibraryConvolution>>;

pub(crate) fn plan_forwarding(
    schedule: &Schedule,
    target: &Target,
    forwarded: &Forwarded,
    choose: &mut dyn FnMut(&Problem) -> Tiling,
) -> Result<Plan> {
    ensure!(schedule.loops.is_empty(), Internal, "a loop reached the GPU back end");
    let slots = schedule.buffers.iter().map(|buffer| match buffer {
        Buffer::Input(index) => Ok(Slot::Input(*index)),
        Buffer::Output(index) => Ok(Slot::Output(*index)),
        Buffer::Constant(constant) => Ok(Slot::Constant(constant.clone())),
        &Buffer::Temporary { bytes } => Ok(Slot::Temporary { bytes, offset: 0 }),
        Buffer::Viewed(_) | Buffer::Table(_) | Buffer::Moving(_) => {
            bail!(Internal, "a new kind of buffer reached the GPU back end")
        }
    });
    let plan = Plan {
        inputs: schedule.inputs.clone(),
        outputs: schedule.outputs.clone(),
        slots: slots.collect::<Result<_>>()?,
        kernels: Vec::new(),
        stages: Vec::new(),
        arena_bytes: 0,
        arrivals: 0,
    };
    let mut lowering = Lowering {
        target,
        forwarded,
        choose,
        plan,
        kernel_numbers: HashMap::new(),
        launches: Vec::new(),
        problem: None,
    };

    let mut uses = vec![0; schedule.buffers.len()];
    schedule.steps.iter().flat_map(|step| step.operands()).for_each(|operand| uses[operand.buffer] += 1);
    let mut steps = schedule.steps.iter().peekable();
    while let Some(step) = steps.next() {
        let private =
            matches!(schedule.buffers[step.output.buffer], Buffer::Temporary { .. }) && uses[step.output.buffer] == 2;
        let merged = steps
            .peek()
            .filter(|_| private && !forwarded.contains_key(&(lowering.steps_done() + 1)))
            .and_then(|next| feeding(step, next));
        let (step, feed) = merged.and_then(|feed| Some((steps.next()?, Some(feed)))).unwrap_or((step, None));
        lowering.stage(step, feed.as_ref()).map_err(|error| error.context(format_args!("node {:?}", step.origin)))?;
    }
    place_temporaries(lowering.plan, schedule)
}

/// `map` in the shape of the first input of `next`, if it makes that input and `next` can compute it as it reads.
fn feeding(map: &Step, next: &Step) -> Option<Step> {
    let (Op::Map(expr), Some(read)) = (&map.op, next.inputs.first()) else { return None };
    let whole = |layout: &Layout| layout.offset == 0 && layout.is_contiguous() && layout.count() == read.layout.count();
    let wanted = match &next.op {
        Op::Reduce { .. } => true,
        Op::Conv(conv) => convolution::can_absorb(conv, expr, next),
        _ => false,
    };
    if !wanted || read.buffer != map.output.buffer || !whole(&map.output.layout) || !whole(&read.layout) {
        return None;
    }
    let reshaped = |input: &Operand| Some(Operand { layout: input.layout.reshape(&read.layout.shape)?, ..*input });
    Some(Step { inputs: map.inputs.iter().map(reshaped).collect::<Option<_>>()?, output: read.clone(), ..map.clone() })
}

fn place_temporaries(mut plan: Plan, schedule: &Schedule) -> Result<Plan> {
    let buffers = plan.slots.iter().map(|slot| match *slot {
        Slot::Temporary { bytes, .. } => Buffer::Temporary { bytes },
        _ => Buffer::Input(0),
    });
    let (inputs, outputs, steps, loops) = Default::default();
    let sizes = Schedule { inputs, outputs, steps, loops, buffers: buffers.collect(), limits: schedule.limits };
    let memory = sizes.plan_memory_for(plan.launches().map(|launch| launch.slots().collect()))?;
    for (slot, placed) in plan.slots.iter_mut().zip(memory.offsets) {
        if let Slot::Temporary { offset, .. } = slot {
            *offset = placed;
        }
    }
    plan.arena_bytes = memory.arena_bytes;
    Ok(plan)
}

fn check_size(elements: usize) -> Result<()> {
    ensure!(
        elements <= MOST_ELEMENTS,
        Limit,
        "a tensor on a GPU holds at most {MOST_ELEMENTS} elements, not {elements}"
    );
    Ok(())
}

/// How many elements of `dtype` make the widest access.
fn chunk_of(dtype: DType) -> usize {
    16 / dtype.size()
}

impl Lowering<'_> {
    fn stage(&mut self, step: &Step, feed: Option<&Step>) -> Result<()> {
        for operand in step.operands().chain(feed.iter().flat_map(|feed| &feed.inputs)) {
            check_size(operand.layout.end())?;
        }
        let (inputs, output) = (&step.inputs[..], &step.output);
        match &step.op {
            Op::Map(expr) => self.map(expr, inputs, output),
            Op::Conv(conv) => match self.forwarded.get(&self.steps_done()) {
                Some(library) => self.forward(library, &conv.epilogue, step)?,
                None => self.convolution(conv, step, feed)?,
            },
            Op::MatMul(matmul) => self.matmul(&matmul.epilogue, step)?,
            Op::Pool(pool) => self.pool(pool, &inputs[0], output)?,
            &Op::Reduce { mode, axis } => self.reduce(mode, axis, step, feed)?,
            &Op::Cumulative { product, axis } => self.cumulative(product, axis, &inputs[0], output),
            &Op::Argsort { descending } => self.argsort(descending, &inputs[0], output)?,
            &Op::Softmax { log } => self.softmax(log, step),
            Op::Norm(norm) => self.norm(norm, step),
            Op::Attention(attention) => self.attention(attention, step)?,
            &Op::Gather { axis } => self.gather(axis, step),
            &Op::Scatter(combine) => self.scatter(combine, step)?,
            other => bail!(Internal, "{} reached the GPU back end", other.name()),
        }
        let launches = std::mem::take(&mut self.launches);
        let mut labels: Vec<_> = launches
            .iter()
            .map(|launch| match &launch.callee {
                &Callee::Kernel(number) => self.plan.kernels[number].label(),
                Callee::Library(library) => library.name(),
            })
            .collect();
        labels.dedup();
        let before = feed.map(|feed| format!("{}, then ", feed.op)).unwrap_or_default();
        let first = self.steps_done();
        let info = KernelInfo {
            steps: first..first + 1 + usize::from(feed.is_some()),
            name: format!("{before}{}: {}", step.op, labels.join(", ")),
            origin: step.origin.clone(),
            output: TensorType::new(output.dtype, &output.layout.shape[..])?,
            operations: step.operations(),
        };
        self.plan.stages.push(Stage { info, launches, problem: self.problem.take() });
        Ok(())
    }

    fn steps_done(&self) -> usize {
        self.plan.stages.last().map_or(0, |stage| stage.info.steps.end)
    }

    fn add_slot(&mut self, slot: Slot) -> usize {
        self.plan.slots.push(slot);
        self.plan.slots.len() - 1
    }

    fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Result<Operand> {
        let ty = TensorType::new(dtype, shape)?;
        check_size(ty.count())?;
        let buffer = self.add_slot(Slot::Temporary { bytes: ty.bytes(), offset: 0 });
        Ok(Operand { buffer, dtype, layout: Layout::contiguous(shape) })
    }

    /// Whether `operand` is there before the run starts.
    fn is_constant(&self, operand: &Operand) -> bool {
        matches!(self.plan.slots[operand.buffer], Slot::Constant(_) | Slot::Packed { .. })
    }

    fn prepare(&mut self, call: Call) -> Launch {
        let Call { family, label, block, configuration, arguments, grid } = call;
        let (words, pointers) = arguments.finish();
        let kernel = Kernel::new(family, &format!("{}_{label}", family.name), block, configuration, 8 * words.len());
        let kernel = *self.kernel_numbers.entry(kernel.name.clone()).or_insert_with(|| {
            self.plan.kernels.push(kernel);
            self.plan.kernels.len() - 1
        });
        Launch { callee: Callee::Kernel(kernel), grid: [grid[0] as u32, grid[1] as u32, 1], words, pointers }
    }

    fn launch(&mut self, call: Call) {
        let launch = self.prepare(call);
        self.launches.push(launch);
    }
}

/// One use of a kernel family.
struct Call {
    family: &'static Family,
    /// Follows the family's name in the kernel's.
    label: String,
    block: Block,
    configuration: Configuration,
    arguments: Arguments,
    grid: [usize; 2],
}

impl Call {
    /// With `count` threads that work alone.
    fn flat(
        family: &'static Family,
        dtype: DType,
        count: usize,
        configuration: Configuration,
        arguments: Arguments,
    ) -> Self {
        let grid = [count.div_ceil(THREADS), 1];
        Self { family, label: type_name(dtype).into(), block: Block::of(THREADS), configuration, arguments, grid }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use megenginelite_graph::{Builder, Scalar, passes};

    use super::*;

    /// The kernels of a transformer layer over `length` tokens.
    fn kernels(target: &Target, length: usize) -> Result<Vec<String>> {
        let mut b = Builder::default();
        let x = b.input(TensorType::new(DType::F16, [length, 384])?)?;
        let weights = b.input(TensorType::new(DType::F16, [384, 384])?)?;
        let heads = b.matmul(x, weights).and_then(|x| b.reshape(x, &[1, length, 12, 32]))?;
        let attention = megenginelite_graph::op::Attention { scale: Scalar::Float(0.2), causal: None };
        let mixed = b.push(Op::Attention(attention), &[heads; 3]).and_then(|x| b.reshape(x, &[length, 384]))?;
        let scores = b.transpose_matrix(x).and_then(|keys| b.matmul(mixed, keys))?;
        let scores = b.map_scalar(megenginelite_graph::Mode::Div, scores, length as f64)?;
        let output = b.softmax(scores, 1, false)?;
        let schedule = Schedule::new(&passes::fuse(&b.finish(&[output]))?);
        let plan = plan(&schedule, target, &mut |problem| problem.tilings(target)[0])?;
        Ok(plan.kernels.into_iter().map(|kernel| kernel.name).collect())
    }

    #[test]
    fn all_lengths_share_a_few_kernels() {
        for target in ["gfx906", "gfx942", "sm_90"].map(|name| Target::parse(name).unwrap()) {
            let all: HashSet<_> = (1..=512).flat_map(|length| kernels(&target, length).unwrap()).collect();
            assert!(all.len() <= 40, "{} kernels for {}", all.len(), target.name());
        }
    }

    #[test]
    fn a_tensor_too_large_to_index_is_refused() {
        let error = kernels(&Target::parse("gfx906").unwrap(), 50_000).unwrap_err();
        assert_eq!(error.kind(), crate::ErrorKind::Limit, "{error}");
    }
}
