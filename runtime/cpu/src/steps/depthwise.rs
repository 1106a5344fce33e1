//! Convolution with one filter for each channel.

use std::ops::Range;

use megenginelite_graph::op::{Conv, Window};
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Expr, Mode, Op, Result};

use super::epilogue::Epilogue;
use super::{map, right, taps_on_data};
use crate::frame::{Address, Frame, Scratch};
use crate::kernels::depthwise::{DepthwiseRow, Shaped};
use crate::kernels::gemm::{Gemm, Rows};
use crate::packing::Packing;
use crate::planner::Planner;
use crate::simd::InstructionSet;
use crate::tasks::{Banded, Kernel, part};
use crate::weights::Weights;

/// Output pixels that are computed before an interpreted epilogue takes them.
const PIXELS: usize = 112;

struct Depthwise {
    set: InstructionSet,
    input: Address,
    window: [Window; 2],
    input_size: [usize; 2],
    output_size: [usize; 2],
    /// Of all images.
    rows: usize,
    pixel_stride: usize,
    weights: Weights,
    epilogue: Epilogue,
    tasks: usize,
    sums: Scratch<f32>,
    rest: Scratch<u8>,
}

/// Bytes are multiplied as `f32`, which is exact while sums stay within this.
const EXACT: i32 = 1 << 24;

pub fn is_exact(op: &Conv, dtype: DType) -> bool {
    dtype == DType::F32 || op.window[0].size * op.window[1].size <= EXACT as usize / (255 * 128)
}

pub fn plan(planner: &mut Planner, op: &Conv, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (mut data, mut epilogue) = (inputs[0].clone(), op.epilogue.clone());
    if data.dtype != DType::F32 {
        data = map::converted(planner, &Expr::conversion(data.dtype, DType::F32), &data)?;
        // The bounds change nothing, but tell the interpreter that a plain conversion will do.
        epilogue = Expr::identity(DType::F32);
        let mut sums = 0;
        for (mode, bound) in [(Mode::Max, -EXACT), (Mode::Min, EXACT)] {
            let bound = epilogue.literal(bound.into(), DType::F32);
            sums = epilogue.apply(mode, &[sums, bound])?;
        }
        let mut arguments = vec![epilogue.cast(sums, DType::I32)];
        arguments.extend(inputs[2..].iter().zip(1..).map(|(operand, index)| epilogue.input(index, operand.dtype)));
        let result = epilogue.inline(&op.epilogue, &arguments);
        epilogue = epilogue.ending_at(result);
    }
    let (shape, result, [vertical, horizontal]) = (&data.layout.shape, &output.layout.shape, op.window);
    let (channels, taps) = (shape[3], vertical.size * horizontal.size);
    let width = channels.next_multiple_of(planner.set.lanes());
    let packing = Packing { width, ..Packing::new(Gemm::f32(planner.set), channels, taps, 1) };
    let arrangement = [Op::Reshape(vec![1, channels, vertical.size, horizontal.size, 1])];
    let epilogue = Epilogue::new(planner, &epilogue, &inputs[2..], output, width)?;
    let sums = Scratch::first(if epilogue.direct().is_some() { 0 } else { result[2].min(PIXELS) * width });
    let kernel = Depthwise {
        set: planner.set,
        input: planner.address(&data)?,
        window: op.window,
        input_size: [shape[1], shape[2]],
        output_size: [result[1], result[2]],
        rows: result[0] * result[1],
        pixel_stride: data.layout.row_stride().unwrap_or(channels),
        weights: right::pack(planner, &inputs[1], &arrangement, packing, false)?,
        tasks: planner.tasks((output.layout.count() / 16).saturating_mul(2 * taps)),
        sums,
        rest: sums.then(epilogue.scratch_bytes()),
        epilogue,
    };
    planner.push(kernel);
    Ok("depthwise")
}

impl Depthwise {
    fn pieces_per_row(&self) -> usize {
        self.output_size[1].div_ceil(PIXELS)
    }

    unsafe fn pieces(&self, frame: &Frame, pieces: Range<usize>, scratch: *mut u8) {
        for piece in pieces {
            let (row, first) = (piece / self.pieces_per_row(), piece % self.pieces_per_row() * PIXELS);
            // SAFETY: the caller's promise.
            unsafe { self.row(frame, row, first..self.output_size[1].min(first + PIXELS), scratch) };
        }
    }

    unsafe fn convolve(&self, row: &DepthwiseRow) {
        // SAFETY: the caller's promise.
        unsafe {
            match (row.filter_width, row.stride, row.dilation) {
                (3, 1, 1) => self.set.run(&Shaped::<3, 1>(row)),
                (3, 2, 1) => self.set.run(&Shaped::<3, 2>(row)),
                (5, 1, 1) => self.set.run(&Shaped::<5, 1>(row)),
                (5, 2, 1) => self.set.run(&Shaped::<5, 2>(row)),
                (7.., 1, 1) => self.set.run(&Shaped::<7, 1>(row)),
                _ => self.set.run(&Shaped::<1, 0>(row)),
            }
        }
    }

    /// Computes some `columns` of one output row, counted over all images.
    unsafe fn row(&self, frame: &Frame, row: usize, columns: Range<usize>, scratch: *mut u8) {
        let Self { window: [vertical, horizontal], input_size: [height, width], output_size, pixel_stride, .. } = *self;
        let (image, y, packing) = (row / output_size[0], row % output_size[0], &self.weights.packing);
        let taps = taps_on_data(&vertical, y, height);
        let top = image * height + vertical.source(y, taps.start, height).unwrap_or(0);
        let pixel = row * output_size[1] + columns.start;
        let output = match self.epilogue.direct() {
            Some(stride) => Rows::new(frame.at(&self.epilogue.output).cast(), stride).from(pixel, 0),
            None => Rows::new(self.sums.within(scratch), packing.width),
        };
        let row = DepthwiseRow {
            input: Rows::new(
                frame.at(&self.input).cast::<f32>().wrapping_add(top * width * pixel_stride),
                pixel_stride,
            ),
            row_stride: (vertical.dilation * width).wrapping_mul(pixel_stride),
            input_width: width,
            channels: packing.columns,
            weights: Rows::new(frame.at(&self.weights.address).cast(), packing.width)
                .from(taps.start * horizontal.size, 0),
            filter_rows: taps.len(),
            filter_width: horizontal.size,
            stride: horizontal.stride,
            dilation: horizontal.dilation,
            first_column: (columns.start * horizontal.stride).wrapping_sub(horizontal.pad_before),
            output: output.first.cast_mut(),
            output_stride: output.stride,
            output_width: columns.len(),
            finish: self.epilogue.finish(frame).from(pixel, 0),
        };
        // SAFETY: the filter rows are within the image, and these output pixels are the caller's.
        unsafe {
            if row.stride == 1 && (2..=columns.len() / 4).contains(&row.dilation) {
                (0..row.dilation).for_each(|phase| self.convolve(&row.phase(phase)));
            } else {
                self.convolve(&row);
            }
            self.epilogue.complete(
                frame,
                output.first,
                [pixel, 0],
                [columns.len(), packing.columns],
                self.rest.within(scratch),
            );
        }
    }
}

impl Kernel for Depthwise {
    fn banded(&self) -> Option<&dyn Banded> {
        Some(self)
    }

    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.rest.end()
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.pieces(frame, part(self.rows * self.pieces_per_row(), self.tasks, task), scratch) };
        Ok(())
    }
}

impl Banded for Depthwise {
    unsafe fn run_rows(&self, frame: &Frame, rows: Range<usize>, scratch: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { self.pieces(frame, rows.start * self.pieces_per_row()..rows.end * self.pieces_per_row(), scratch) }
    }
}
