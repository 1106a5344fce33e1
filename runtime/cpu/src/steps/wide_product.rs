//! Matrix products of `f64` and of integers wider than a byte, as plain loops that the compiler vectorises.

use std::num::Wrapping;
use std::ops::{Add, Mul, Range};

use megenginelite_graph::op::MatMul;
use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Result, shape};

use super::{Split, broadcast, map};
use crate::planner::Planner;
use crate::simd::{Vector, Vectorized};

const ROWS: usize = 4;
const COLUMNS: usize = 8;

pub fn plan(planner: &mut Planner, op: &MatMul, inputs: &[Operand], output: &Operand) -> Result<&'static str> {
    let sums = planner.temporary(inputs[0].dtype, &output.layout.shape)?;
    // Sums and products of integers do not depend on whether they are signed.
    match (sums.dtype, sums.dtype.size()) {
        (DType::F64, _) => multiply::<f64>(planner, inputs, &sums),
        (_, 2) => multiply::<Wrapping<u16>>(planner, inputs, &sums),
        (_, 4) => multiply::<Wrapping<u32>>(planner, inputs, &sums),
        _ => multiply::<Wrapping<u64>>(planner, inputs, &sums),
    }?;
    let operands: Vec<_> = [sums].into_iter().chain(inputs[2..].iter().map(|input| broadcast(input, output))).collect();
    map::plan(planner, &op.epilogue, &operands, output).map(|()| "plain")
}

trait Number: Copy + Default + Add<Output = Self> + Mul<Output = Self> + 'static {}
impl<T: Copy + Default + Add<Output = T> + Mul<Output = T> + 'static> Number for T {}

fn multiply<T: Number>(planner: &mut Planner, inputs: &[Operand], sums: &Operand) -> Result<()> {
    let (set, rank) = (planner.set, sums.layout.shape.len() - 2);
    let (batch, rows, columns) =
        (sums.layout.shape[..rank].to_vec(), sums.layout.shape[rank], sums.layout.shape[rank + 1]);
    let (depth, panels) = (inputs[0].layout.shape[rank + 1], columns.div_ceil(COLUMNS));
    let [left, right] = [&inputs[0].layout, &inputs[1].layout].map(|layout| {
        let outer = shape::broadcast_strides(&layout.shape[..rank], &layout.strides[..rank], &batch);
        (outer, [layout.strides[rank], layout.strides[rank + 1]])
    });
    let (items, cycles) = (batch.iter().product::<usize>() * panels, sums.layout.count().saturating_mul(depth) / 2);
    let (a, b, sums) = (planner.address(&inputs[0])?, planner.address(&inputs[1])?, planner.address(sums)?);
    Split::push(
        planner,
        items,
        cycles,
        depth.saturating_mul(size_of::<[T; COLUMNS]>()),
        move |frame, items, scratch| {
            for (matrix, first) in items.map(|item| (item / panels, item % panels * COLUMNS)) {
                let panel = WidePanel::<T> {
                    a: frame.at(&a).cast::<T>().wrapping_add(shape::offset_of(matrix, &batch, &left.0)),
                    a_stride: left.1[0],
                    b: frame.at(&b).cast::<T>().wrapping_add(shape::offset_of(matrix, &batch, &right.0)),
                    b_strides: right.1,
                    size: [rows, depth, columns],
                    columns: first..columns.min(first + COLUMNS),
                    packed: scratch.cast(),
                    sums: frame.at(&sums).cast::<T>().wrapping_add(matrix * rows * columns),
                };
                // SAFETY: the matrices are within the operands, and these columns of the sums are this task's.
                unsafe { set.run(&panel) };
            }
            Ok(())
        },
    );
    Ok(())
}

/// Up to [`COLUMNS`] columns of a product. The rows of `a` are dense, and `packed` has room for those columns of `b`.
struct WidePanel<T> {
    a: *const T,
    a_stride: usize,
    b: *const T,
    b_strides: [usize; 2],
    /// The rows, the depth and the columns of the whole product.
    size: [usize; 3],
    columns: Range<usize>,
    packed: *mut [T; COLUMNS],
    sums: *mut T,
}

impl<T: Number> Vectorized for WidePanel<T> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        let ([rows, depth, width], [down, across]) = (self.size, self.b_strides);
        // SAFETY: within the matrices that the type documents. A tile past the last row repeats that.
        unsafe {
            for step in 0..depth {
                let mut row = [T::default(); COLUMNS];
                for (element, column) in row.iter_mut().zip(self.columns.clone()) {
                    *element = *self.b.add(step * down + column * across);
                }
                self.packed.add(step).write(row);
            }
            for first in (0..rows).step_by(ROWS) {
                let starts: [_; ROWS] =
                    std::array::from_fn(|row| self.a.add((first + row).min(rows - 1) * self.a_stride));
                let mut tile = [[T::default(); COLUMNS]; ROWS];
                for step in 0..depth {
                    let weights = *self.packed.add(step);
                    for row in 0..ROWS {
                        let factor = *starts[row].add(step);
                        for column in 0..COLUMNS {
                            tile[row][column] = tile[row][column] + factor * weights[column];
                        }
                    }
                }
                for (row, sums) in (first..rows).zip(tile) {
                    self.sums.add(row * width + self.columns.start).copy_from(sums.as_ptr(), self.columns.len());
                }
            }
        }
    }
}
