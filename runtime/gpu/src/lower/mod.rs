//! Turns each step of a schedule into launches: picks a kernel family, configures it, and writes its arguments.
//!
//! Sizes are arguments. What is compiled in (ranks, vector widths, tile shapes) has few values, so that new shapes
//! soon need no new kernels.

mod arguments;
mod attention;
mod bulk_product;
mod convolution;
mod elementwise;
mod expression;
mod fields;
mod folds;
mod gemv;
mod grouping;
mod indexing;
mod memo;
mod pack;
mod planner;
mod product;
mod quantized;
mod recurrence;
mod rows;
mod sampling;
mod tiling;
mod walk;

use std::sync::Arc;

use megenginelite_graph::schedule::{Layout, Operand, Step, check};
use megenginelite_graph::{DType, Expr, Op, Schedule, TensorType, bail, ensure};
pub(crate) use planner::{Forwarded, Planner, plan};
pub(crate) use tiling::{Problem, Tiling};

use self::arguments::Arguments;
use self::gemv::FewRows;
use self::recurrence::Recurrence;
use crate::blocks::BlockLayout;
use crate::compile::{Block, Configuration, Family, Kernels, Passing, Specification, type_name};
use crate::plan::{Callee, Launch, LibraryConvolution, Local, Lowered};
use crate::target::Unit;
use crate::{Error, Result, Target};

/// Kernels count elements in 32 bits, with room for a block to overshoot.
const MOST_ELEMENTS: usize = (1 << 31) - (1 << 16);
/// The block of the kernels whose threads work alone.
const THREADS: usize = 256;

/// Picks one of a problem's [tilings](Problem::tilings).
pub(crate) type Choose<'a> = &'a mut dyn FnMut(&Problem) -> Tiling;

/// The lowering of one step. Its result is reused for equal steps, so it sees nothing of the plan: an operand's
/// `buffer` is a position in `locals`.
struct Lowering<'a> {
    target: &'a Target,
    kernels: &'a mut Kernels,
    choose: Choose<'a>,
    /// As [`Plan::decodes`](crate::plan::Plan::decodes).
    decodes: bool,
    /// Of the step's weights, if they stay packed.
    blocks: Option<BlockLayout>,
    locals: Vec<Local>,
    launches: Vec<Launch>,
    problem: Option<Problem>,
}

/// `feed` in the shape of the first input of `next`, which it makes, if `next` can compute it as it reads.
fn feeding(feed: &Step, next: &Step, few_rows: Option<&FewRows>) -> Option<Step> {
    let read = next.inputs.first()?;
    let whole = |layout: &Layout| layout.offset == 0 && layout.is_contiguous() && layout.count() == read.layout.count();
    let wanted = match (&feed.op, &next.op) {
        (Op::Map(_), Op::Reduce { .. }) => true,
        (Op::Map(expr), Op::Conv(conv)) => convolution::can_absorb(conv, expr, next),
        _ => few_rows.is_some_and(|product| product.can_absorb(feed)),
    };
    if !wanted || !whole(&feed.output.layout) || !whole(&read.layout) {
        return None;
    }
    let mut inputs = feed.inputs.clone();
    let varying = if let Op::Norm(_) = feed.op { &mut inputs[..1] } else { &mut inputs[..] };
    for input in varying {
        input.layout = input.layout.reshape(&read.layout.shape)?;
    }
    Some(Step { inputs, output: read.clone(), ..feed.clone() })
}

fn as_map(step: &Step) -> Option<(&Expr, &[Operand], &Operand)> {
    if let Op::Map(expr) = &step.op { Some((expr, &step.inputs, &step.output)) } else { None }
}

fn in_node(step: &Step) -> impl FnOnce(Error) -> Error {
    |error| error.context(format_args!("node {:?}", step.origin))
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

impl<'a> Lowering<'a> {
    /// With the steps of `group` as it sees them.
    fn new(
        group: &[Arc<Step>],
        schedule: &Schedule,
        target: &'a Target,
        kernels: &'a mut Kernels,
        choose: Choose<'a>,
    ) -> Result<(Self, Vec<Step>)> {
        let mut steps: Vec<Step> = group.iter().map(|step| Step::clone(step)).collect();
        let mut locals = Vec::new();
        for step in &mut steps {
            let inputs = step.inputs.iter_mut().map(|input| (input, false));
            for (operand, is_written) in inputs.chain([(&mut step.output, true)]) {
                let bytes = check::bytes(schedule, operand)?;
                locals.push(Local::Operand { is_constant: schedule.constant(operand).is_some(), is_written, bytes });
                operand.buffer = locals.len() - 1;
            }
            check::step(step).map_err(in_node(step))?;
        }
        let (decodes, launches) = (grouping::decodes(schedule), Vec::new());
        Ok((Self { target, kernels, choose, decodes, blocks: None, locals, launches, problem: None }, steps))
    }

    fn finish(self, steps: &[Step]) -> Result<Lowered> {
        let (Self { locals, launches, problem, .. }, last) = (self, &steps[steps.len() - 1].output);
        Ok(Lowered {
            steps: steps.len(),
            output: TensorType::new(last.dtype, &last.layout.shape[..])?,
            locals,
            launches,
            problem,
        })
    }

    /// All the trips of a loop as one launch, if that is possible and quicker.
    fn lower_loop(
        body: &[Arc<Step>],
        trips: usize,
        schedule: &Schedule,
        target: &'a Target,
        kernels: &'a mut Kernels,
        choose: Choose<'a>,
    ) -> Result<Option<Lowered>> {
        let Some(recurrence) = Recurrence::of(body, trips, schedule, target) else { return Ok(None) };
        let (mut lowering, steps) = Self::new(body, schedule, target, kernels, choose)?;
        lowering.check_sizes(&steps)?;
        lowering.recurrence(&recurrence, &steps)?;
        lowering.finish(&steps).map(Some)
    }

    /// Lowers a [group](grouping::next_group), or only its first step if that cannot feed the second after all.
    fn lower(
        group: &[Arc<Step>],
        schedule: &Schedule,
        library: Option<&Arc<dyn LibraryConvolution>>,
        target: &Target,
        kernels: &mut Kernels,
        choose: Choose<'_>,
    ) -> Result<Lowered> {
        let (mut lowering, steps) = Lowering::new(group, schedule, target, kernels, choose)?;
        if let Some(maps) = steps.iter().map(as_map).collect::<Option<Vec<_>>>().filter(|maps| maps.len() > 1) {
            lowering.check_sizes(&steps).map_err(in_node(&steps[steps.len() - 1]))?;
            lowering.maps(&maps);
            return lowering.finish(&steps);
        }
        let as_product = |step: &Step| {
            let blocks = quantized::packed_weights(step, schedule);
            let has_constant_weights = step.inputs.get(1).is_some_and(|weights| schedule.constant(weights).is_some());
            (FewRows::of(step, has_constant_weights, blocks.as_ref(), target), blocks)
        };
        if let [first, second] = &steps[..] {
            let (few_rows, blocks) = as_product(&group[1]);
            if let Some(feed) = feeding(first, second, few_rows.as_ref()) {
                lowering.blocks = blocks;
                return lowering.lower_last(&steps, Some(&feed), few_rows, library);
            }
        }
        let (few_rows, blocks) = as_product(&group[0]);
        lowering.blocks = blocks;
        lowering.lower_last(&steps[..1], None, few_rows, library)
    }

    /// Lowers the last of `steps`, which computes the one before, its `feed`, as it reads.
    fn lower_last(
        mut self,
        steps: &[Step],
        feed: Option<&Step>,
        few_rows: Option<FewRows>,
        library: Option<&Arc<dyn LibraryConvolution>>,
    ) -> Result<Lowered> {
        let last = &steps[steps.len() - 1];
        self.check_sizes(steps).map_err(in_node(last))?;
        self.step(last, feed, few_rows, library).map_err(in_node(last))?;
        self.finish(steps)
    }

    /// Packed weights are found by their row, and may be more.
    fn check_sizes(&self, steps: &[Step]) -> Result<()> {
        let is_packed = |operand: &&Operand| {
            self.blocks
                .is_some_and(|blocks| self.is_constant(operand) && operand.layout.end() == blocks.rows * blocks.depth)
        };
        let mut operands = steps.iter().flat_map(Step::operands).filter(|operand| !is_packed(operand));
        operands.try_for_each(|operand| check_size(operand.layout.end()))?;
        self.blocks.map_or(Ok(()), |blocks| check_size(blocks.rows * blocks.blocks()))
    }

    fn step(
        &mut self,
        step: &Step,
        feed: Option<&Step>,
        few_rows: Option<FewRows>,
        library: Option<&Arc<dyn LibraryConvolution>>,
    ) -> Result<()> {
        let (inputs, output) = (&step.inputs[..], &step.output);
        match &step.op {
            Op::Map(expr) => self.map(expr, inputs, output),
            Op::Conv(conv) => match library {
                Some(library) => self.forward(library, &conv.epilogue, step)?,
                None => self.convolution(conv, step, feed)?,
            },
            Op::MatMul(matmul) => match few_rows {
                Some(product) => self.gemv(product, &matmul.epilogue, step, feed)?,
                None => self.matmul(&matmul.epilogue, step)?,
            },
            Op::Pool(pool) => self.pool(pool, &inputs[0], output)?,
            &Op::Reduce { mode, axis } => self.reduce(mode, axis, step, feed)?,
            &Op::Cumulative { product, axis } => self.cumulative(product, axis, &inputs[0], output),
            &Op::Argsort { descending, .. } => self.argsort(descending, &inputs[0], output)?,
            &Op::Softmax { log } => self.softmax(log, step),
            Op::Norm(norm) => self.norm(norm, step),
            Op::Attention(attention) => self.attention(attention, step)?,
            &Op::Gather { axis } => match self.blocks {
                Some(blocks) => self.gather_packed(step, &blocks),
                None => self.gather(axis, step),
            },
            Op::GatherNd => self.gather_nd(step)?,
            &Op::Scatter(combine) => self.scatter(combine, step)?,
            &Op::Resample { axis, step: tap_step } => self.resample(axis, tap_step, step),
            Op::Sample(sample) => self.sample(sample, step)?,
            Op::RoiAlign(align) => self.roi_align(align, step),
            other => bail!(Internal, "{} reached the GPU back end", other.name()),
        }
        Ok(())
    }

    fn add_slot(&mut self, local: Local) -> usize {
        self.locals.push(local);
        self.locals.len() - 1
    }

    fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Result<Operand> {
        let ty = TensorType::new(dtype, shape)?;
        check_size(ty.count())?;
        let buffer = self.add_slot(Local::Temporary { bytes: ty.bytes() });
        Ok(Operand { buffer, dtype, layout: Layout::contiguous(shape) })
    }

    /// Whether `operand` is there before the run starts.
    fn is_constant(&self, operand: &Operand) -> bool {
        matches!(self.locals[operand.buffer], Local::Operand { is_constant: true, .. } | Local::Packed(_))
    }

    /// Enough threads to keep the device busy.
    fn full_load(&self) -> usize {
        self.target.compute_units * 1024
    }

    /// Tensor maps are encoded at each launch, so they cannot be among a decoding step's arguments.
    fn has_bulk_copy(&self) -> bool {
        self.target.unit == Unit::Wgmma && !self.decodes
    }

    fn prepare(&mut self, call: Call, is_indirect: bool) -> Launch {
        let Call { family, label, block, configuration, arguments, grid } = call;
        let passing = match is_indirect {
            true => Passing::ByAddress,
            false if arguments.has_tensor_maps() => Passing::InPlace,
            false => Passing::ByValue,
        };
        let argument_bytes = arguments.bytes();
        let kernel = self.kernels.get(Specification { family, label, block, configuration, argument_bytes, passing });
        arguments.into_launch(Callee::Kernel(kernel), [grid[0] as u32, grid[1] as u32, 1])
    }

    fn launch(&mut self, call: Call) {
        let launch = self.prepare(call, self.decodes);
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

    use megenginelite_graph::schedule::Loop;
    use megenginelite_graph::{Builder, Scalar, passes};

    use super::*;
    use crate::plan::Plan;

    /// A transformer layer over `length` tokens.
    fn layer(length: usize) -> Result<Schedule> {
        let mut b = Builder::default();
        let x = b.input(TensorType::new(DType::F16, [length, 384])?)?;
        let weights = b.input(TensorType::new(DType::F16, [384, 384])?)?;
        let heads = b.matmul(x, weights).and_then(|x| b.reshape(x, &[1, length, 12, 32]))?;
        let attention = megenginelite_graph::op::Attention {
            scale: Scalar::Float(0.2),
            causal: None,
            unseen: megenginelite_graph::op::Unseen::Zero,
        };
        let mixed = b.push(Op::Attention(attention), &[heads; 3]).and_then(|x| b.reshape(x, &[length, 384]))?;
        let scores = b.transpose_matrix(x).and_then(|keys| b.matmul(mixed, keys))?;
        let scores = b.map_scalar(megenginelite_graph::Mode::Div, scores, length as f64)?;
        let output = b.softmax(scores, 1, false)?;
        Ok(Schedule::new(&passes::fuse(&b.finish(&[output]))?))
    }

    fn kernels(target: &Target, length: usize) -> Result<Vec<String>> {
        let plan = plan(&layer(length)?, target, &mut |problem| problem.tilings(target)[0])?;
        Ok(plan.kernels().map(|kernel| kernel.name.clone()).collect())
    }

    #[test]
    fn remembered_steps_give_the_plan_that_a_new_planner_makes_and_stay_bounded() -> Result<()> {
        let launches = |plan: Plan| -> Vec<_> {
            let all = plan.stages.iter().flat_map(|stage| &stage.lowered.launches);
            let launches = all.map(|launch| (launch.kernel().unwrap().name.clone(), launch.grid, launch.words.clone()));
            launches.map(|launch| (launch, plan.bindings.clone(), plan.arena_bytes)).collect()
        };
        let target = Target::parse("sm_90")?;
        let (mut planner, choose) = (Planner::new(&target), &mut |problem: &Problem| problem.tilings(&target)[0]);
        for length in (1..=1500).chain([1, 700, 1500]) {
            let schedule = layer(length)?;
            let remembered = planner.plan(&schedule, &Forwarded::new(), choose)?;
            assert_eq!(launches(remembered), launches(plan(&schedule, &target, choose)?));
        }
        assert_eq!(planner.plan(&layer(1499)?, &Forwarded::new(), choose)?.lowered_bytes, 0);
        assert!(planner.plan(&layer(2)?, &Forwarded::new(), choose)?.lowered_bytes > 0, "the oldest were kept");
        Ok(())
    }

    #[test]
    fn all_lengths_share_a_few_kernels() {
        for target in ["gfx906", "gfx942", "sm_90"].map(|name| Target::parse(name).unwrap()) {
            let all: HashSet<_> = (1..=512).flat_map(|length| kernels(&target, length).unwrap()).collect();
            assert!(all.len() <= 40, "{} kernels for {}", all.len(), target.name());
        }
    }

    #[test]
    fn a_wrong_schedule_is_refused_even_if_its_steps_are_remembered() -> Result<()> {
        fn first(schedule: &mut Schedule) -> &mut Step {
            Arc::make_mut(&mut schedule.steps[0])
        }
        type Damage = fn(&mut Schedule);
        let faults: [(&str, Damage); 5] = [
            ("beyond its buffer", |schedule| first(schedule).inputs[0].layout.offset = 8),
            ("beyond its buffer", |schedule| schedule.inputs[0] = TensorType::new(DType::F16, [1]).unwrap()),
            ("only read", |schedule| first(schedule).output.buffer = first(schedule).inputs[1].buffer),
            ("operands are scheduled wrongly", |schedule| first(schedule).output.dtype = DType::U8),
            ("trips: 0", |schedule| schedule.loops.push(Loop { steps: 0..1, trips: 0 })),
        ];
        let target = Target::parse("gfx906")?;
        let (mut planner, choose) = (Planner::new(&target), &mut |problem: &Problem| problem.tilings(&target)[0]);
        for (message, damage) in faults {
            let mut schedule = layer(16)?;
            planner.plan(&schedule, &Forwarded::new(), choose)?;
            damage(&mut schedule);
            let refusal = planner.plan(&schedule, &Forwarded::new(), choose).err();
            assert!(
                refusal.as_ref().is_some_and(|error| error.to_string().contains(message)),
                "{message}: {refusal:?}"
            );
        }
        Ok(())
    }

    #[test]
    fn a_tensor_too_large_to_index_is_refused() {
        let error = kernels(&Target::parse("gfx906").unwrap(), 50_000).unwrap_err();
        assert_eq!(error.kind(), crate::ErrorKind::Limit, "{error}");
    }
}
