//! Runs neighbouring convolutions and pools together, a band of rows at a time, so that the large tensors between
//! them never leave the cache. The usual cases are a depthwise convolution between two pointwise ones, and a
//! network's first convolution with its pool.

use std::cell::LazyCell;
use std::ops::Range;
use std::sync::Arc;

use megenginelite_graph::op::{Conv, Pool, Window};
use megenginelite_graph::schedule::{Buffer, Operand, Step};
use megenginelite_graph::{Op, Result, Schedule};

use crate::blocking::CACHE_BYTES;
use crate::frame::{Frame, Scratch};
use crate::kernels::gemm::TILE_ROWS;
use crate::planner::{PlannedStep, StepPlan};
use crate::tasks::{Kernel, part};

/// One step of the schedule, or several that run together.
pub struct StepGroup {
    pub steps: Range<usize>,
    pub slots: Range<usize>,
    /// The offset in the arena of memory that lives for this stage.
    pub temporary: usize,
    /// Takes the place of each step's last kernel.
    pub chain: Option<Box<Chain>>,
}

impl StepGroup {
    pub fn scratch_bytes(&self, steps: &[PlannedStep]) -> usize {
        steps[self.steps.start].scratch_bytes.max(self.chain.as_ref().map_or(0, |chain| chain.scratch_bytes()))
    }
}

/// A step of a chain.
#[derive(Clone, Copy)]
struct Link {
    window: Window,
    input_height: usize,
    height: usize,
    /// Of its output.
    buffer: usize,
    slot: usize,
    width: usize,
    row_bytes: usize,
    weight_bytes: usize,
    /// Multiply-adds for each row.
    work: usize,
}

impl Link {
    fn new(step: &Step) -> Option<Self> {
        let (Op::Conv(Conv { window, .. }) | Op::Pool(Pool { window, .. })) = &step.op else { return None };
        let shape = &step.output.layout.shape;
        let weights = step.inputs.get(1).map_or(shape[3], |weights| weights.layout.count());
        Some(Self {
            window: window[0],
            input_height: step.inputs[0].layout.shape[1],
            height: shape[1],
            buffer: step.output.buffer,
            slot: step.inputs.len(),
            width: shape[2],
            row_bytes: shape[2] * shape[3] * step.output.dtype.size(),
            weight_bytes: weights * step.output.dtype.size(),
            work: shape[2].saturating_mul(weights),
        })
    }

    /// The input rows under some output rows of one image.
    fn needs(&self, rows: &Range<usize>) -> Range<usize> {
        let within = |row: usize| row.saturating_sub(self.window.pad_before).min(self.input_height);
        if rows.is_empty() {
            0..0
        } else {
            within(rows.start * self.window.stride)..within((rows.end - 1) * self.window.stride + self.window.extent())
        }
    }
}

const LONGEST: usize = 4;

pub struct Chain {
    links: Vec<Link>,
    /// Of each link, whose last kernel this runs.
    plans: Vec<Arc<StepPlan>>,
    /// The rows that each link but the last keeps, after the scratch memory that the kernels share.
    bands: Vec<Scratch<u8>>,
    /// The last link's rows, of all images, and how many of them are made at a time.
    rows: usize,
    band: usize,
    tasks: usize,
}

/// The most rows that each link makes for `rows` of the last.
fn heights(links: &[Link], mut rows: usize) -> Vec<usize> {
    let mut heights = vec![0; links.len()];
    for (link, height) in links.iter().zip(&mut heights).rev() {
        *height = rows.min(link.height);
        rows = (*height - 1) * link.window.stride + link.window.extent();
    }
    heights
}

/// The band and the tasks with which `links` gain from running together, if they do.
fn tune(links: &[Link], images: usize, threads: usize) -> Option<(usize, usize)> {
    let (last, inner) = links.split_last()?;
    let weights: usize = links.iter().map(|link| link.weight_bytes).sum();
    let kept = |band| inner.iter().zip(heights(links, band)).map(|(link, rows)| rows * link.row_bytes).sum::<usize>();
    // With several threads, a chain also spares them from waiting for each other.
    let worthwhile = if threads == 1 { CACHE_BYTES } else { CACHE_BYTES / 3 };
    let overflows = |link: &Link| images * link.height * link.row_bytes > worthwhile;
    // A band never spans images, and a product of few pixels spends its time on loading weights.
    let tiny = links.iter().any(|link| link.work > link.row_bytes * 16 && link.height * link.width < 4 * TILE_ROWS);
    if tiny || weights > CACHE_BYTES || !inner.iter().any(overflows) || kept(1) > 2 * CACHE_BYTES {
        return None;
    }
    let band = (1..=last.height.min(64)).take_while(|&band| kept(band) <= CACHE_BYTES * 2 / 3).last().unwrap_or(1);
    // Each task computes again the rows that it shares with the one above.
    let work =
        |rows| links.iter().zip(heights(links, rows)).map(|(link, rows)| link.work as f64 * rows as f64).sum::<f64>();
    let waste = |tasks: usize| {
        let rows = (images * last.height).div_ceil(tasks).min(last.height);
        work(rows) * last.height as f64 / rows as f64 / work(last.height)
    };
    let choices = if threads == 1 { [(1, 1.0); 3] } else { [(4 * threads, 1.02), (2 * threads, 1.02), (threads, 1.1)] };
    let (tasks, _) = choices
        .into_iter()
        .find(|&(tasks, allowed)| tasks <= images * last.height && waste(tasks) <= allowed + 1e-9)?;
    Some((band, tasks))
}

/// A stage for each step, or for each chain of those that gain from one.
pub fn stages(schedule: &Schedule, planned: &[PlannedStep], threads: usize) -> Vec<StepGroup> {
    let steps = &schedule.steps;
    let uses = LazyCell::new(|| {
        let mut uses = vec![0; schedule.buffers.len()];
        steps.iter().flat_map(|step| step.operands()).for_each(|operand| uses[operand.buffer] += 1);
        for buffer in &schedule.buffers {
            if let Buffer::Moving(moving) = buffer {
                uses[moving.within] += 1;
            }
        }
        uses
    });
    let feeds_next = |at: usize| {
        let (output, next) = (&steps[at].output, &steps[at + 1].inputs[0]);
        let whole = |operand: &Operand| operand.layout.offset == 0 && operand.layout.is_contiguous();
        (output.buffer == next.buffer && output.layout.shape == next.layout.shape)
            && (uses[output.buffer] == 2 && matches!(schedule.buffers[output.buffer], Buffer::Temporary { .. }))
            && (planned[at + 1].plan.kernels.len() == 1 && planned[at + 1].temporary_bytes == 0)
            && schedule.loop_of(at) == schedule.loop_of(at + 1)
            && (whole(output) && whole(next))
    };
    let is_banded = |at: usize| planned.get(at).is_some_and(|step| step.banded);
    let chain_from = |first: usize| {
        let joins = |&at: &usize| is_banded(at) && (at == first || feeds_next(at - 1));
        let links = (first..first + LONGEST).take_while(joins).map_while(|at| Link::new(&steps[at]));
        Chain::new(links.collect(), &planned[first..], steps[first].output.layout.shape[0], threads)
    };
    let (mut stages, mut first) = (Vec::with_capacity(steps.len()), 0);
    while first < steps.len() {
        let chain = if is_banded(first) && is_banded(first + 1) { chain_from(first).map(Box::new) } else { None };
        let end = first + chain.as_ref().map_or(1, |chain| chain.links.len());
        let slots = planned[first].slots.start..planned[end - 1].slots.end;
        stages.push(StepGroup { steps: first..end, slots, temporary: 0, chain });
        first = end;
    }
    stages
}

impl Chain {
    /// A chain of the first few of `links`, which are the first of `steps`.
    fn new(mut links: Vec<Link>, steps: &[PlannedStep], images: usize, threads: usize) -> Option<Self> {
        // A chain ends at a narrow tensor rather than at a wide one, which it had better keep inside.
        let narrowest = (1..links.len()).rev().min_by_key(|&at| links[at].height * links[at].row_bytes)?;
        links.truncate(narrowest + 1);
        let ((band, tasks), steps) = (tune(&links, images, threads)?, &steps[..links.len()]);
        let mut last = Scratch::<u8>::first(steps.iter().map(|step| step.scratch_bytes).max()?);
        let bands = links[..narrowest].iter().zip(heights(&links, band)).map(|(link, rows)| {
            last = last.then(rows * link.row_bytes);
            last
        });
        let (bands, rows) = (bands.collect(), images * links[narrowest].height);
        Some(Self { links, plans: steps.iter().map(|step| step.plan.clone()).collect(), bands, rows, band, tasks })
    }

    /// Whether `buffer` exists only as a band.
    pub fn keeps(&self, buffer: usize) -> bool {
        self.links[..self.bands.len()].iter().any(|link| link.buffer == buffer)
    }

    /// Makes some `rows` of one image. `held` is the rows of that image in each band.
    unsafe fn advance(
        &self,
        frame: &Frame,
        image: usize,
        rows: Range<usize>,
        held: &mut [Range<usize>],
        scratch: *mut u8,
    ) {
        let mut wanted = [const { 0..0 }; LONGEST];
        wanted[self.bands.len()] = rows;
        for at in (0..self.bands.len()).rev() {
            wanted[at] = self.links[at + 1].needs(&wanted[at + 1]);
            // Rows that are at hand need no input.
            let kept = held[at].end.clamp(wanted[at].start, wanted[at].end);
            let (start, bytes) = (self.bands[at].within(scratch), self.links[at].row_bytes);
            if kept > wanted[at].start && wanted[at].start > held[at].start {
                // SAFETY: both ranges are within the band.
                unsafe {
                    start
                        .add((wanted[at].start - held[at].start) * bytes)
                        .copy_to(start, (kept - wanted[at].start) * bytes)
                };
            }
            held[at] = wanted[at].clone();
            wanted[at].start = kept;
        }
        let mut frame = *frame;
        for (at, (link, plan)) in self.links.iter().zip(&self.plans).enumerate() {
            let first = image * link.height;
            let band = self.bands.get(at);
            let band = band.map(|band| band.within(scratch).wrapping_sub((first + held[at].start) * link.row_bytes));
            frame = band.map_or(frame, |band| frame.with(link.slot, band));
            if let Some(kernel) = plan.kernels.last().and_then(|last| last.banded()).filter(|_| !wanted[at].is_empty())
            {
                // SAFETY: the band before holds the rows under these, and this one has room for them.
                unsafe { kernel.run_rows(&frame, first + wanted[at].start..first + wanted[at].end, scratch) };
            }
            frame = band.map_or(frame, |band| frame.after(plan.sources.len()).with(0, band));
        }
    }
}

impl Kernel for Chain {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.bands.last().map_or(0, |band| band.end())
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()> {
        let (rows, height) = (part(self.rows, self.tasks, task), self.links[self.bands.len()].height);
        for image in rows.start / height..rows.end.div_ceil(height) {
            let (first, end) = (rows.start.saturating_sub(image * height), height.min(rows.end - image * height));
            let mut held = [const { 0..0 }; LONGEST];
            for row in (first..end).step_by(self.band) {
                // SAFETY: the caller's promise.
                unsafe { self.advance(frame, image, row..end.min(row + self.band), &mut held, scratch) };
            }
        }
        Ok(())
    }
}
