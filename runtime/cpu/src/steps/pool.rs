//! Maximum and average pooling.

use std::ops::Range;

use megenginelite_graph::op::{Pool, PoolMode, Window};
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Result};

use super::taps_on_data;
use crate::frame::{Address, Frame};
use crate::kernels::fold::{Fold, FoldRows, Repeated};
use crate::planner::Planner;
use crate::simd::InstructionSet;
use crate::tasks::{Banded, Kernel, part};

struct Pooling {
    set: InstructionSet,
    op: Pool,
    fold: Fold,
    /// Each with its pixel stride in bytes.
    input: (Address, usize),
    output: (Address, usize),
    input_size: [usize; 2],
    channels: usize,
    pixels: usize,
    tasks: usize,
}

pub fn plan(planner: &mut Planner, op: &Pool, input: &Operand, output: &Operand) -> Result<&'static str> {
    let (shape, count) = (&input.layout.shape, output.layout.count());
    // A large window is its columns, and then a row of those. A mean would be rounded twice.
    let [down, across] = op.window;
    if op.mode == PoolMode::Max && down.size * across.size >= 2 * (down.size * across.stride + across.size) {
        let columns = planner.temporary(input.dtype, &[shape[0], op.output[0], shape[2], shape[3]])?;
        let first = Pool { window: [down, Window::dense(1)], output: [op.output[0], shape[2]], ..*op };
        plan(planner, &first, input, &columns)?;
        return plan(planner, &Pool { window: [Window::dense(1), across], ..*op }, &columns, output)
            .map(|_| "separated");
    }
    let fold = match (op.mode, input.dtype) {
        (PoolMode::Max, DType::F32) => Fold::Max,
        (PoolMode::Max, dtype) => Fold::MaxOfBytes { signed: dtype == DType::I8 },
        _ => Fold::Sum,
    };
    let stride = |operand: &Operand| operand.layout.row_stride().unwrap_or(shape[3]) * operand.dtype.size();
    let kernel = Pooling {
        set: planner.set,
        op: op.clone(),
        fold,
        input: (planner.address(input)?, stride(input)),
        output: (planner.address(output)?, stride(output)),
        input_size: [shape[1], shape[2]],
        channels: shape[3],
        pixels: count / shape[3],
        tasks: planner.tasks(count.div_ceil(8).saturating_mul(op.window[0].size * op.window[1].size)),
    };
    planner.push(kernel);
    Ok("")
}

impl Pooling {
    /// The first input position under the window, the taps on data, and the taps that an average counts.
    fn span(&self, axis: usize, at: usize) -> [usize; 3] {
        let (window, size) = (&self.op.window[axis], self.input_size[axis]);
        let taps = taps_on_data(window, at, size);
        let counted = match self.op.mode {
            PoolMode::Max => 1,
            PoolMode::Average => taps.len(),
            PoolMode::AverageWithPadding => (size + window.pad_before + window.pad_after - at * window.stride)
                .div_ceil(window.dilation)
                .min(window.size),
        };
        [window.source(at, taps.start, size).unwrap_or(0), taps.len(), counted]
    }

    /// Folds `count` windows of a row, from `first` on.
    unsafe fn fold_windows(&self, first: FoldRows, count: usize) {
        const AT_ONCE: usize = 256;
        let (stride, channels, pixel) = (self.op.window[1].stride, self.channels, self.input.1);
        let element = if let Fold::MaxOfBytes { .. } = self.fold { 1 } else { 4 };
        let is_dense = pixel == channels * element && self.output.1 == pixel;
        // SAFETY: the caller's promise. What lies between two windows of a row is data too.
        unsafe {
            if is_dense && stride == 1 {
                return self.set.run(&FoldRows { length: count * channels, ..first }.once());
            }
            if !is_dense || element != 4 || stride * channels > 12 || count < 4 {
                return self.set.run(&Repeated { first, count, steps: [stride * pixel, self.output.1] });
            }
            // Few channels would leave most lanes idle, so the windows in between are folded too, and dropped.
            let (mut all, step) = ([0.0_f32; AT_ONCE], stride * channels);
            for start in (0..count).step_by(AT_ONCE / step) {
                let (taken, input) = ((AT_ONCE / step).min(count - start), first.input.add(start * stride * pixel));
                let length = (taken - 1) * step + channels;
                self.set.run(&FoldRows { input, length, output: all.as_mut_ptr().cast(), ..first }.once());
                let output = first.output.cast::<f32>().add(start * channels);
                for channel in 0..channels {
                    (0..taken).for_each(|at| *output.add(at * channels + channel) = all[at * step + channel]);
                }
            }
        }
    }

    unsafe fn pool(&self, frame: &Frame, pixels: Range<usize>) {
        let Self { input_size: [height, width], input: (input, stride), output: (output, output_stride), .. } = *self;
        let (input, output, [output_height, output_width]) = (frame.at(&input), frame.at(&output), self.op.output);
        for row in pixels.start / output_width..pixels.end.div_ceil(output_width) {
            let (first, [top, rows, counted_rows]) = (row * output_width, self.span(0, row % output_height));
            let top = row / output_height * height + top;
            let (mut pixel, end) = (first.max(pixels.start), pixels.end.min(first + output_width));
            while pixel < end {
                let [left, columns, counted_columns] = self.span(1, pixel - first);
                // Windows that lie wholly on data differ only in where they are.
                let (window, whole) = (&self.op.window[1], columns == self.op.window[1].size);
                let count =
                    if whole { ((width - left - window.extent()) / window.stride + 1).min(end - pixel) } else { 1 };
                let rows = FoldRows {
                    fold: self.fold,
                    input: input.wrapping_add((top * width + left) * stride),
                    counts: [rows, columns],
                    strides: [
                        (self.op.window[0].dilation * width).wrapping_mul(stride),
                        self.op.window[1].dilation * stride,
                    ],
                    length: self.channels,
                    divisor: (counted_rows * counted_columns).max(1) as f32,
                    output: output.wrapping_add(pixel * output_stride),
                };
                // SAFETY: only taps on data are read, and the pixels are the caller's.
                unsafe { self.fold_windows(rows, count) };
                pixel += count;
            }
        }
    }
}

impl Kernel for Pooling {
    fn banded(&self) -> Option<&dyn Banded> {
        Some(self)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    unsafe fn run(&self, frame: &Frame, task: usize, _: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.pool(frame, part(self.pixels, self.tasks, task)) };
        Ok(())
    }
}

impl Banded for Pooling {
    unsafe fn run_rows(&self, frame: &Frame, rows: Range<usize>, _: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.pool(frame, rows.start * self.op.output[1]..rows.end * self.op.output[1]) }
    }
}
