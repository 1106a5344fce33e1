//! Reductions and running totals along one axis.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Mode, Result, Scalar, shape};

use super::Split;
use crate::frame::{Address, Scratch};
use crate::kernels::fold::{Fold, FoldRows};
use crate::kernels::lines::{self, LineLoop, Lines, MOST_COLUMNS};
use crate::kernels::typed;
use crate::planner::Planner;
use crate::simd::InstructionSet;

/// The columns that are folded together.
const COLUMNS: usize = 256;
/// Longer sums are made of partial sums, so that their error does not grow with their length.
const SUMMED_AT_ONCE: usize = 256;

pub fn plan(
    planner: &mut Planner,
    mode: ReduceMode,
    axis: usize,
    input: &Operand,
    output: &Operand,
) -> Result<&'static str> {
    let (set, dtype, result) = (planner.set, input.dtype, output.dtype);
    let ([outer, size, inner], count) = (shape::around(&input.layout.shape, axis), input.layout.count());
    let (input, output) = (planner.address(input)?, planner.address(output)?);
    let fold = match (dtype, mode) {
        (DType::F32, ReduceMode::Sum | ReduceMode::Mean) => Fold::Sum,
        (DType::I32, ReduceMode::Sum) => Fold::SumOfInts,
        (DType::F32, ReduceMode::Max) => Fold::Max,
        (DType::F32, ReduceMode::Min) => Fold::Min,
        _ => {
            if let Some(each) = lines::reduction(mode, dtype) {
                return Ok(by_lines(planner, each, [outer, size, inner], (input, dtype), (output, result, 1)));
            }
            Split::push(planner, outer * inner, count.saturating_mul(8), 0, move |frame, lines, _| {
                for line in lines {
                    let first =
                        frame.at(&input).wrapping_add((line / inner * size * inner + line % inner) * dtype.size());
                    // SAFETY: the line is within the input, and its result is this task's.
                    unsafe {
                        let values = (0..size).map(|at| typed::read(dtype, first.add(at * inner * dtype.size())));
                        let value = reduce(mode, dtype, values);
                        typed::write(result, frame.at(&output).add(line * result.size()), value);
                    }
                }
                Ok(())
            });
            return Ok("");
        }
    };
    let divisor = if mode == ReduceMode::Mean { size as f32 } else { 1.0 };
    let (pieces, partial) =
        (inner.div_ceil(COLUMNS), Scratch::<f32>::first((size / SUMMED_AT_ONCE + 1) * COLUMNS.min(inner) + 64));
    Split::push(planner, outer * pieces, count / 8, partial.end(), move |frame, items, scratch| {
        for item in items {
            let (block, column) = (item / pieces, item % pieces * COLUMNS);
            let rows = FoldRows {
                fold,
                input: frame.at(&input).wrapping_add(4 * (block * size * inner + column)),
                counts: [1, size],
                strides: [0, 4 * inner],
                length: COLUMNS.min(inner - column),
                divisor,
                output: frame.at(&output).wrapping_add(4 * (block * inner + column)),
            };
            // SAFETY: the block is within the input, its results are this task's, and `partial` was sized for it.
            unsafe {
                if inner == 1 {
                    fold_line(set, rows, partial.within(scratch))
                } else {
                    fold_rows(set, rows, partial.within(scratch))
                }
            }
        }
        Ok(())
    });
    Ok("")
}

/// Runs `each` on all lines along the middle axis. The output has `length` elements there.
fn by_lines(
    planner: &mut Planner,
    each: LineLoop,
    [outer, size, inner]: [usize; 3],
    (input, dtype): (Address, DType),
    (output, result, length): (Address, DType, usize),
) -> &'static str {
    let pieces = inner.div_ceil(MOST_COLUMNS);
    Split::push(planner, outer * pieces, outer * size * inner, 0, move |frame, items, _| {
        let (input, output) = (frame.at(&input), frame.at(&output));
        for item in items {
            let (block, column) = if pieces == 1 { (item, 0) } else { (item / pieces, item % pieces * MOST_COLUMNS) };
            let input = input.wrapping_add((block * size * inner + column) * dtype.size());
            let output = output.wrapping_add((block * length * inner + column) * result.size());
            // SAFETY: the lines are within both operands, and are this task's.
            unsafe { each(&Lines { input, size, stride: inner, columns: MOST_COLUMNS.min(inner - column), output }) };
        }
        Ok(())
    });
    ""
}

/// Folds `rows.counts[1]` rows, by way of a row of `partial` for each [`SUMMED_AT_ONCE`] of them.
unsafe fn fold_rows(set: InstructionSet, rows: FoldRows, partial: *mut f32) {
    let (size, stride) = (rows.counts[1], rows.strides[1]);
    // SAFETY: the caller's promise.
    unsafe {
        if size <= SUMMED_AT_ONCE {
            return set.run(&rows.once());
        }
        for (index, first) in (0..size).step_by(SUMMED_AT_ONCE).enumerate() {
            let (input, output) = (rows.input.add(first * stride), partial.add(index * rows.length).cast());
            set.run(
                &FoldRows { input, counts: [1, SUMMED_AT_ONCE.min(size - first)], divisor: 1.0, output, ..rows }.once(),
            );
        }
        let counts = [1, size.div_ceil(SUMMED_AT_ONCE)];
        set.run(&FoldRows { input: partial.cast(), counts, strides: [0, 4 * rows.length], ..rows }.once());
    }
}

/// Folds contiguous elements, first as rows of a few vectors.
unsafe fn fold_line(set: InstructionSet, line: FoldRows, partial: *mut f32) {
    let size = line.counts[1];
    let width = if size >= 256 { 64 } else { 16 };
    let (mut totals, whole) = ([0.0_f32; 64], size / width);
    // SAFETY: the caller's promise; `totals` has room for a row.
    let rest = unsafe {
        let output = totals.as_mut_ptr().cast();
        fold_rows(
            set,
            FoldRows { counts: [1, whole], strides: [0, 4 * width], length: width, divisor: 1.0, output, ..line },
            partial,
        );
        std::slice::from_raw_parts(line.input.cast::<f32>().add(whole * width), size % width)
    };
    let mut kept = if whole == 0 { 0 } else { width };
    while kept > 4 {
        kept /= 4;
        let place = totals.as_mut_ptr().cast();
        let quarters = FoldRows {
            input: place,
            counts: [1, 4],
            strides: [0, 4 * kept],
            length: kept,
            divisor: 1.0,
            output: place,
            ..line
        };
        // SAFETY: within `totals`; each element is read before it is written.
        unsafe { set.run(&quarters.once()) };
    }
    let values = totals[..kept].iter().chain(rest).copied();
    let total = match line.fold {
        Fold::Sum => values.sum::<f32>() / line.divisor,
        Fold::SumOfInts => f32::from_bits(values.map(f32::to_bits).fold(0, u32::wrapping_add)),
        Fold::Min => {
            values.fold(f32::INFINITY, |least, value| if value < least || value.is_nan() { value } else { least })
        }
        _ => values.fold(f32::NEG_INFINITY, |most, value| if value > most || value.is_nan() { value } else { most }),
    };
    // SAFETY: the caller's promise.
    unsafe { *line.output.cast() = total };
}

/// Any reduction of one or more values.
fn reduce(mode: ReduceMode, dtype: DType, values: impl ExactSizeIterator<Item = Scalar>) -> Scalar {
    let count = values.len();
    let combine = match mode {
        ReduceMode::Sum | ReduceMode::Mean => Mode::Add,
        ReduceMode::Product => Mode::Mul,
        ReduceMode::Max => Mode::Max,
        ReduceMode::Min => Mode::Min,
        ReduceMode::ArgMax | ReduceMode::ArgMin => {
            let wanted =
                if mode == ReduceMode::ArgMax { std::cmp::Ordering::Greater } else { std::cmp::Ordering::Less };
            let beats = |value: Scalar, best: Scalar| match (value, best) {
                (Scalar::Int(value), Scalar::Int(best)) => value.cmp(&best) == wanted,
                _ => {
                    value.to_f64().partial_cmp(&best.to_f64()).map_or(!best.to_f64().is_nan(), |order| order == wanted)
                }
            };
            let best = values.enumerate().reduce(|best, next| if beats(next.1, best.1) { next } else { best });
            return Scalar::Int(best.map_or(0, |(position, _)| position as i128));
        }
    };
    let total = values.reduce(|total, value| typed::apply(combine, dtype, total, value)).unwrap_or(Scalar::Int(0));
    if mode == ReduceMode::Mean { Scalar::Float(total.to_f64() / count as f64) } else { total }
}

pub fn cumulative(
    planner: &mut Planner,
    product: bool,
    axis: usize,
    input: &Operand,
    output: &Operand,
) -> Result<&'static str> {
    let (dtype, [outer, size, inner]) = (input.dtype, shape::around(&input.layout.shape, axis));
    let (mode, cycles) = (if product { Mode::Mul } else { Mode::Add }, input.layout.count().saturating_mul(16));
    let (input, output) = (planner.address(input)?, planner.address(output)?);
    if let Some(each) = lines::running_total(product, dtype) {
        return Ok(by_lines(planner, each, [outer, size, inner], (input, dtype), (output, dtype, size)));
    }
    Split::push(planner, outer * inner, cycles, 0, move |frame, lines, _| {
        let (input, output) = (frame.at(&input), frame.at(&output));
        for line in lines {
            let (first, mut total) = (line / inner * size * inner + line % inner, None);
            for offset in (0..size).map(|at| (first + at * inner) * dtype.size()) {
                // SAFETY: the line is within both operands, and is this task's.
                unsafe {
                    let value = typed::read(dtype, input.add(offset));
                    let next = total.map_or(value, |total| typed::apply(mode, dtype, total, value));
                    typed::write(dtype, output.add(offset), *total.insert(next));
                }
            }
        }
        Ok(())
    });
    Ok("")
}
