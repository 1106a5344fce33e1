//! Softmax, normalisation and sorting of contiguous rows.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{Expr, Mode, Result, op};

use super::{Split, map, reduce};
use crate::kernels::gemm::Rows;
use crate::kernels::rows::{Norm, ShortSoftmax, Softmax};
use crate::kernels::sort;
use crate::planner::Planner;

fn length(operand: &Operand) -> usize {
    operand.layout.shape[operand.layout.shape.len() - 1]
}

pub fn softmax(planner: &mut Planner, logarithm: bool, input: &Operand, output: &Operand) -> Result<&'static str> {
    let (set, length, count) = (planner.set, length(input), input.layout.count());
    let (input, output) = (planner.address(input)?, planner.address(output)?);
    Split::push(planner, count / length, count, 0, move |frame, rows, _| {
        let [input, output] =
            [&input, &output].map(|all| frame.at(all).cast::<f32>().wrapping_add(rows.start * length));
        if length <= ShortSoftmax::LONGEST && !logarithm {
            // SAFETY: these rows are within both operands, and are this task's.
            unsafe { set.run(&ShortSoftmax { input, rows: rows.len(), length, output }) };
            return Ok(());
        }
        let softmax = Softmax {
            input: Rows::new(input, length),
            rows: rows.len(),
            length,
            scale: 1.0,
            mask: Rows::NONE,
            logarithm,
            empty_rows_are_zero: false,
            output,
            output_stride: length,
        };
        // SAFETY: these rows are within both operands, and are this task's.
        unsafe { set.run(&softmax) };
        Ok(())
    });
    Ok("")
}

/// Softmax as reductions and elementwise steps, for a dtype that the vector type lacks.
pub fn softmax_in_steps(
    planner: &mut Planner,
    logarithm: bool,
    input: &Operand,
    output: &Operand,
) -> Result<&'static str> {
    let (dtype, shape) = (input.dtype, &input.layout.shape);
    let axis = shape.len() - 1;
    let reduced = |planner: &mut Planner, mode, rows: &Operand| -> Result<Operand> {
        let column = planner.temporary(dtype, &[&shape[..axis], &[1]].concat())?;
        reduce::plan(planner, mode, axis, rows, &column).map(|_| column)
    };
    let (greatest, powers) = (reduced(planner, ReduceMode::Max, input)?, planner.temporary(dtype, shape)?);
    let mut expr = Expr::of_mode(Mode::Sub, &[dtype; 2])?;
    let shifted = expr.terms().len() - 1;
    let mut exponential = expr.clone();
    exponential.apply(Mode::Exp, &[shifted])?;
    map::plan(planner, &exponential, &[input.clone(), greatest.clone()], &powers)?;
    let totals = reduced(planner, ReduceMode::Sum, &powers)?;
    if logarithm {
        let total = expr.input(2, dtype);
        let offset = expr.apply(Mode::Log, &[total])?;
        expr.apply(Mode::Sub, &[shifted, offset])?;
        map::plan(planner, &expr, &[input.clone(), greatest, totals], output)?;
    } else {
        map::plan(planner, &Expr::of_mode(Mode::Div, &[dtype; 2])?, &[powers, totals], output)?;
    }
    Ok("")
}

pub fn norm(planner: &mut Planner, op: &op::Norm, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (set, length, count) = (planner.set, length(output), output.layout.count());
    let (centre, epsilon) = (op.centre, op.epsilon.to_f64() as f32);
    let inputs = inputs.iter().map(|input| planner.address(input)).collect::<Result<Vec<_>>>()?;
    let output = planner.address(output)?;
    Split::push(planner, count / length, count / 2, 0, move |frame, rows, _| {
        let operand = |index: usize, stride| {
            inputs.get(index).map_or(Rows::NONE, |input| Rows::new(frame.at(input).cast(), stride).from(rows.start, 0))
        };
        let norm = Norm {
            input: operand(0, length),
            weight: operand(1, 0),
            bias: operand(2, 0),
            residual: operand(3, length),
            rows: rows.len(),
            length,
            centre,
            epsilon,
            output: frame.at(&output).cast::<f32>().wrapping_add(rows.start * length),
            output_stride: length,
        };
        // SAFETY: these rows are within every operand, and are this task's.
        unsafe { set.run(&norm) };
        Ok(())
    });
    Ok("")
}

pub fn argsort(planner: &mut Planner, descending: bool, input: &Operand, output: &Operand) -> Result<&'static str> {
    let (width, count) = (length(input), length(output));
    let (sort, rows, row_bytes) =
        (sort::of(input.dtype, width), input.layout.count() / width, width * input.dtype.size());
    let cycles = input.layout.count().saturating_add(output.layout.count().saturating_mul(100));
    let (input, output) = (planner.address(input)?, planner.address(output)?);
    Split::push(planner, rows, cycles, sort::scratch_bytes(width, count), move |frame, rows, scratch| {
        for row in rows {
            let input = frame.at(&input).wrapping_add(row * row_bytes);
            let output = frame.at(&output).cast::<i64>().wrapping_add(row * count);
            // SAFETY: the row is within both operands and is this task's, and the scratch was sized for it.
            unsafe { sort(&sort::Row { input, width, count, descending, scratch, output }) };
        }
        Ok(())
    });
    Ok("")
}
