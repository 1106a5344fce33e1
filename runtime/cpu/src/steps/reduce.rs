//! Reductions and running totals along one axis.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Mode, Result, Scalar, shape};

use super::Split;
use crate::frame::Address;
use crate::kernels::fold::{Fold, FoldLines, FoldRows};
use crate::kernels::lines::{self, LineLoop, Lines, MOST_COLUMNS};
use crate::kernels::typed;
use crate::planner::Planner;

/// The columns that are folded together.
const COLUMNS: usize = 256;
/// Longer folds are made of partial ones, which threads share, and whose error does not grow with the length.
const ROWS_AT_ONCE: usize = 128;
const ADJACENT_AT_ONCE: usize = 4096;
/// Rows that are a multiple of so many words apart share their sets of the first-level cache, which hold few lines.
const SAME_SETS: usize = 1024;
const CACHE_WAYS: usize = 8;

pub fn plan(
    planner: &mut Planner,
    mode: ReduceMode,
    axis: usize,
    input: &Operand,
    output: &Operand,
) -> Result<&'static str> {
    let (dtype, result) = (input.dtype, output.dtype);
    let (sizes @ [outer, size, inner], count) = (shape::around(&input.layout.shape, axis), input.layout.count());
    let (input, output) = (planner.address(input)?, planner.address(output)?);
    let fold = match (dtype, mode) {
        (DType::F32, ReduceMode::Sum | ReduceMode::Mean) => Some(Fold::Sum),
        (DType::I32, ReduceMode::Sum) => Some(Fold::SumOfInts),
        (DType::F32, ReduceMode::Max) => Some(Fold::Max),
        (DType::F32, ReduceMode::Min) => Some(Fold::Min),
        (DType::F32, ReduceMode::ArgMax) if inner == 1 => Some(Fold::Max),
        (DType::F32, ReduceMode::ArgMin) if inner == 1 => Some(Fold::Min),
        _ => None,
    };
    if let Some(fold) = fold {
        let divisor = if mode == ReduceMode::Mean { size as f32 } else { 1.0 };
        return Folding { fold, sizes, divisor, positions: result == DType::I64 }
            .plan(planner, input, output)
            .map(|()| "");
    }
    if let Some(each) = lines::reduction(mode, dtype) {
        return Ok(by_lines(planner, each, sizes, (input, dtype), (output, result, 1)));
    }
    Split::push(planner, outer * inner, count.saturating_mul(8), 0, move |frame, lines, _| {
        for line in lines {
            let first = frame.at(&input).wrapping_add((line / inner * size * inner + line % inner) * dtype.size());
            // SAFETY: the line is within the input, and its result is this task's.
            unsafe {
                let values = (0..size).map(|at| typed::read(dtype, first.add(at * inner * dtype.size())));
                typed::write(result, frame.at(&output).add(line * result.size()), reduce(mode, dtype, values));
            }
        }
        Ok(())
    });
    Ok("")
}

/// A reduction of words along the middle of three axes.
#[derive(Clone, Copy)]
struct Folding {
    fold: Fold,
    sizes: [usize; 3],
    divisor: f32,
    positions: bool,
}

impl Folding {
    fn plan(self, planner: &mut Planner, input: Address, output: Address) -> Result<()> {
        let [outer, size, inner] = self.sizes;
        let at_once = match inner {
            1 => ADJACENT_AT_ONCE,
            _ if size > ROWS_AT_ONCE && inner.is_multiple_of(SAME_SETS) => CACHE_WAYS,
            _ => ROWS_AT_ONCE,
        };
        if size <= at_once || self.positions {
            self.push(planner, size, input, output);
            return Ok(());
        }
        let sizes = [outer, size.div_ceil(at_once), inner];
        let partial = planner.temporary(DType::F32, &sizes)?;
        let partial = planner.address(&partial)?;
        Self { divisor: 1.0, ..self }.push(planner, at_once, input, partial);
        Self { sizes, ..self }.plan(planner, partial, output)
    }

    /// Folds each part of the axis, all but the last of which have `at_once` elements.
    fn push(self, planner: &mut Planner, at_once: usize, input: Address, output: Address) {
        let (set, Self { fold, sizes: [outer, size, inner], divisor, positions }) = (planner.set, self);
        let (parts, pieces) = (size.div_ceil(at_once), inner.div_ceil(COLUMNS));
        let result_size = if positions { 8 } else { 4 };
        Split::push(
            planner,
            outer * parts * pieces,
            outer * size * inner / 8 + 4 * outer,
            0,
            move |frame, items, _| {
                // Whole lines need no call each.
                let together = if inner == 1 && parts == 1 { items.len().max(1) } else { 1 };
                for item in items.step_by(together) {
                    let (block, part, column) = (item / pieces / parts, item / pieces % parts, item % pieces * COLUMNS);
                    let input = frame.at(&input).wrapping_add(4 * ((block * size + part * at_once) * inner + column));
                    let output = frame.at(&output).wrapping_add(result_size * (item / pieces * inner + column));
                    let (count, length) = (at_once.min(size - part * at_once), COLUMNS.min(inner - column));
                    // SAFETY: the parts are within the input, and their results are this task's.
                    unsafe {
                        if inner == 1 {
                            let (input, length) = (input.cast(), count);
                            set.run(&FoldLines { fold, input, count: together, length, divisor, positions, output });
                        } else {
                            let (counts, strides) = ([1, count], [0, 4 * inner]);
                            set.run(&FoldRows { fold, input, counts, strides, length, divisor, output }.once());
                        }
                    }
                }
                Ok(())
            },
        );
    }
}

/// Runs `each` on all lines along the middle axis. The output has `length` elements there.
fn by_lines(
    planner: &mut Planner,
    each: LineLoop,
    [outer, size, inner]: [usize; 3],
    (input, dtype): (Address, DType),
    (output, result, length): (Address, DType, usize),
) -> &'static str {
    let (set, pieces) = (planner.set, inner.div_ceil(MOST_COLUMNS));
    Split::push(planner, outer * pieces, outer * size * inner, 0, move |frame, items, _| {
        let (input, output) = (frame.at(&input), frame.at(&output));
        for item in items {
            let (block, column) = if pieces == 1 { (item, 0) } else { (item / pieces, item % pieces * MOST_COLUMNS) };
            let input = input.wrapping_add((block * size * inner + column) * dtype.size());
            let output = output.wrapping_add((block * length * inner + column) * result.size());
            // SAFETY: the lines are within both operands, and are this task's.
            unsafe {
                each(&Lines { set, input, size, stride: inner, columns: MOST_COLUMNS.min(inner - column), output })
            };
        }
        Ok(())
    });
    ""
}

/// Any reduction of one or more values.
fn reduce(mode: ReduceMode, dtype: DType, values: impl ExactSizeIterator<Item = Scalar>) -> Scalar {
    let count = values.len();
    let combine = match mode {
        ReduceMode::Sum | ReduceMode::SumOfBytes | ReduceMode::Mean => Mode::Add,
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
