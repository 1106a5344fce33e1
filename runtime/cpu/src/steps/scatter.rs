//! `GatherNd` and `Scatter`, which move rows between a tensor and a list of points in it.

use megenginelite_graph::op::Combine;
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Expr, Result};

use super::points::{Points, RUN};
use super::{Split, map};
use crate::planner::Planner;

/// Moves a row of `length` bytes for each of `positions`, between the addressed tensor and a dense list of rows.
type MoveRows = unsafe fn(positions: &[usize], addressed: *mut u8, list: *mut u8, length: usize);

/// A [`MoveRows`] that does `$body` for each pair of elements.
macro_rules! for_each_element {
    ($T:ty, |$addressed:ident, $listed:ident| $body:expr) => {
        |positions, addressed, list, length| {
            let (addressed, list, width) = (addressed.cast::<$T>(), list.cast::<$T>(), length / size_of::<$T>());
            // SAFETY: the promise of the function's caller.
            let each = |$addressed: *mut $T, $listed: *mut $T| unsafe { $body };
            for (at, &position) in positions.iter().enumerate() {
                let (addressed, list) = (addressed.wrapping_add(position * width), list.wrapping_add(at * width));
                match width {
                    1 => each(addressed, list),
                    _ => (0..width).for_each(|column| each(addressed.wrapping_add(column), list.wrapping_add(column))),
                }
            }
        }
    };
}

/// The same for unsigned integers as wide as the dtype.
macro_rules! by_word {
    ($dtype:expr, |$addressed:ident, $listed:ident| $body:expr) => {
        match $dtype.size() {
            1 => for_each_element!(u8, |$addressed, $listed| $body),
            2 => for_each_element!(u16, |$addressed, $listed| $body),
            4 => for_each_element!(u32, |$addressed, $listed| $body),
            _ => for_each_element!(u64, |$addressed, $listed| $body),
        }
    };
}

/// The axes that `indices` address, and the bytes of the row at each position in them.
fn addressed(data: &Operand, indices: &[Operand]) -> (Vec<usize>, usize) {
    let (sizes, row) = data.layout.shape.split_at(indices.len());
    (sizes.to_vec(), row.iter().product::<usize>() * data.dtype.size())
}

pub fn gather_nd(planner: &mut Planner, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (points, (sizes, length)) = (Points::new(planner, &inputs[1..])?, addressed(&inputs[0], &inputs[1..]));
    let read: MoveRows = by_word!(output.dtype, |addressed, listed| *listed = *addressed);
    let (data, output) = (planner.address(&inputs[0])?, planner.address(output)?);
    Split::push(planner, points.count(), points.count().saturating_mul(4 + length / 8), 0, move |frame, ours, _| {
        let mut room = [0; RUN];
        for run in points.runs(ours) {
            // SAFETY: the positions are checked, and these rows of the output are this task's.
            unsafe {
                let positions = points.positions(frame, &sizes, &run, &mut room)?;
                read(positions, frame.at(&data), frame.at(&output).add(run.start * length), length);
            }
        }
        Ok(())
    });
    Ok("")
}

fn combiner(combine: Combine, dtype: DType) -> MoveRows {
    macro_rules! floats {
        ($T:ty) => {
            match combine {
                Combine::Add => for_each_element!($T, |old, new| *old += *new),
                Combine::Mul => for_each_element!($T, |old, new| *old *= *new),
                Combine::Min => {
                    for_each_element!($T, |old, new| *old = if *old < *new || (*old).is_nan() { *old } else { *new })
                }
                _ => for_each_element!($T, |old, new| *old = if *old > *new || (*old).is_nan() { *old } else { *new }),
            }
        };
    }
    macro_rules! ordered {
        ($T:ty) => {
            match combine {
                Combine::Min => for_each_element!($T, |old, new| *old = (*old).min(*new)),
                _ => for_each_element!($T, |old, new| *old = (*old).max(*new)),
            }
        };
    }
    match (dtype, combine) {
        (_, Combine::Replace) => by_word!(dtype, |old, new| *old = *new),
        (DType::F32, _) => floats!(f32),
        (DType::F64, _) => floats!(f64),
        (_, Combine::Add) => by_word!(dtype, |old, new| *old = (*old).wrapping_add(*new)),
        (_, Combine::Mul) => by_word!(dtype, |old, new| *old = (*old).wrapping_mul(*new)),
        (DType::I8, _) => ordered!(i8),
        (DType::I16, _) => ordered!(i16),
        (DType::I32, _) => ordered!(i32),
        (DType::I64, _) => ordered!(i64),
        (_, Combine::Min) => by_word!(dtype, |old, new| *old = (*old).min(*new)),
        (_, Combine::Max) => by_word!(dtype, |old, new| *old = (*old).max(*new)),
    }
}

/// Half floats can only be replaced.
pub fn scatter(planner: &mut Planner, combine: Combine, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let (indices, write) = (&inputs[1..inputs.len() - 1], combiner(combine, output.dtype));
    map::plan(planner, &Expr::identity(output.dtype), &inputs[..1], output)?;
    let (points, (sizes, length)) = (Points::new(planner, indices)?, addressed(output, indices));
    let (updates, output) = (planner.address(&inputs[inputs.len() - 1])?, planner.address(output)?);
    // One task, since updates to the same row apply in order.
    Split::push(planner, 1, 0, 0, move |frame, _, _| {
        let mut room = [0; RUN];
        for run in points.runs(0..points.count()) {
            // SAFETY: the positions are checked, and there is a row of updates for each, which is only read.
            unsafe {
                let positions = points.positions(frame, &sizes, &run, &mut room)?;
                write(positions, frame.at(&output), frame.at(&updates).add(run.start * length), length);
            }
        }
        Ok(())
    });
    Ok("")
}
