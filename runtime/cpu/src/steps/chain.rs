//! Runs neighbouring convolutions and pools together, a band of rows at a time, so that the large tensors between
//! them never leave the cache. The usual cases are a depthwise convolution between two pointwise ones, and a
//! network's first convolution with its pool.

use std::ops::Range;

use megenginelite_graph::op::{Conv, Pool, Window};
use megenginelite_graph::schedule::{Buffer, Step};
use megenginelite_graph::{Op, Result, Schedule};

use super::blocking::CACHE_BYTES;
use super::{Kernel, part};
use crate::executable::Stage;
use crate::frame::{Frame, Scratch};

/// A kernel that can compute any whole rows of its output alone.
pub trait Banded {
    /// `rows` are counted over all images.
    ///
    /// # Safety
    /// As for [`Kernel::run`], but only the input rows under these need be there.
    unsafe fn run_rows(&self, frame: &Frame, rows: Range<usize>, scratch: *mut u8);
}

/// A step of a chain.
#[derive(Clone, Copy)]
struct Link {
    window: Window,
    input_height: usize,
    height: usize,
    /// Of its output.
    buffer: usize,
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

struct Chain {
    links: Vec<Link>,
    kernels: Vec<Box<dyn Kernel>>,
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
    if weights > CACHE_BYTES || !inner.iter().any(overflows) || kept(1) > 2 * CACHE_BYTES {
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

/// Merges the stages that gain from it. There is one for each of `steps`.
pub fn merge(schedule: &Schedule, steps: &[std::sync::Arc<Step>], stages: Vec<Stage>, threads: usize) -> Vec<Stage> {
    let mut uses = vec![0; schedule.buffers.len()];
    steps.iter().flat_map(|step| step.operands()).for_each(|operand| uses[operand.buffer] += 1);
    let link = |at: usize| stages.get(at)?.kernels.last()?.banded().and(Link::new(&steps[at]));
    let feeds_next = |at: usize| {
        let (output, next) = (&steps[at].output, &steps[at + 1].inputs[0]);
        let same = output.buffer == next.buffer && output.layout.shape == next.layout.shape;
        let whole = [output, next].iter().all(|operand| operand.layout.offset == 0 && operand.layout.is_contiguous());
        let private = uses[output.buffer] == 2 && matches!(schedule.buffers[output.buffer], Buffer::Temporary { .. });
        same && whole && private && stages[at + 1].kernels.len() == 1
    };
    let (mut groups, mut first) = (Vec::new(), 0);
    while first < steps.len() {
        let follows = |at: usize| link(at).filter(|_| at == first || feeds_next(at - 1));
        let mut links: Vec<_> = (first..first + LONGEST).map_while(follows).collect();
        // A chain ends at a narrow tensor rather than at a wide one, which it had better keep inside.
        let bytes = |link: &Link| link.height * link.row_bytes;
        let narrowest = (1..links.len()).rev().min_by_key(|&at| bytes(&links[at]));
        links.truncate(narrowest.map_or(0, |at| at + 1));
        let images = steps[first].output.layout.shape.first().copied().unwrap_or(1);
        let tuned = tune(&links, images, threads);
        first += if tuned.is_some() { links.len() } else { 1 };
        groups.push(tuned.map(|tuned| (links, images, tuned)));
    }

    let mut stages = stages.into_iter();
    let merged = groups.into_iter().filter_map(|group| {
        let mut stage = stages.next()?;
        let Some((links, images, (band, tasks))) = group else { return Some(stage) };
        let mut kernels: Vec<_> = stage.kernels.pop().into_iter().collect();
        for next in stages.by_ref().take(links.len() - 1) {
            stage.name = format!("{}, {}", stage.name, next.name);
            stage.steps.end = next.steps.end;
            stage.buffers.extend(next.buffers);
            kernels.extend(next.kernels);
        }
        let inner = &links[..links.len() - 1];
        stage.buffers.retain(|&buffer| inner.iter().all(|link| link.buffer != buffer));
        let mut last = Scratch::<u8>::first(kernels.iter().map(|kernel| kernel.scratch_bytes()).max()?);
        let bands = inner.iter().zip(heights(&links, band)).map(|(link, rows)| {
            last = last.then(rows * link.row_bytes);
            last
        });
        let (bands, rows) = (bands.collect(), images * links[links.len() - 1].height);
        stage.kernels.push(Box::new(Chain { links, kernels, bands, rows, band, tasks }));
        Some(stage)
    });
    merged.collect()
}

impl Chain {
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
        for (at, (link, kernel)) in self.links.iter().zip(&self.kernels).enumerate() {
            let first = image * link.height;
            if let Some(band) = self.bands.get(at) {
                frame = frame
                    .with(link.buffer, band.within(scratch).wrapping_sub((first + held[at].start) * link.row_bytes));
            }
            if let Some(kernel) = kernel.banded().filter(|_| !wanted[at].is_empty()) {
                // SAFETY: the band before holds the rows under these, and this one has room for them.
                unsafe { kernel.run_rows(&frame, first + wanted[at].start..first + wanted[at].end, scratch) };
            }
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
