//! Matrix products and decompositions.

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Extent, Result, Tensor, TensorType, bail, ensure, shape};

use super::conv::Product;
use crate::lower::formula::formulas;
use crate::lower::types::{certain, like_input};
use crate::mge::node::Node;
use crate::mge::spec::{NO_PARAM, Spec, op};

pub(super) const OPERATORS: &[Spec] = &[
    op("MatrixMulV2", 20, (2, 2), |node| matrix_mul(node, 2)).quantized(),
    op("BatchedMatrixMulV2", 20, (2, 2), |node| matrix_mul(node, 3)).quantized(),
    op("Dot", NO_PARAM, (2, 2), dot),
    op("Cross", 97, (2, 2), cross),
    op("MatrixInverse", NO_PARAM, (1, 1), inverse).on_host(),
    op("SVD", 22, (1, 1), singular_values).outputs(3).on_host(),
];

fn matrix_mul(node: &mut Node, rank: usize) -> Result<Action> {
    let transposed = [node.next(false)?, node.next(false)?];
    // Half floats are always summed in f32. MegEngine's graphs cannot run the packed formats either.
    node.skip(1);
    node.choice("format", &[()], 0)?;
    let product = Product::read(node)?;
    Ok(Action::lower(move |builder, inputs| {
        let mut operands = inputs.first::<2>()?;
        for (operand, transposed) in operands.iter_mut().zip(transposed) {
            ensure!(builder.rank(*operand) == rank, InvalidModel, "its operands must have rank {rank}");
            if transposed {
                *operand = builder.transpose_matrix(*operand)?;
            }
            if builder.dtype(*operand) == DType::I16 {
                *operand = builder.cast(*operand, DType::I32)?;
            }
        }
        let ([a, b], [a_zero, b_zero]) = (operands, product.zero_points(builder)?);
        let sums = match builder.dtype(a) {
            DType::I8 | DType::U8 => builder.integer_matmul(a, a_zero, b, b_zero)?,
            _ => builder.matmul(a, b)?,
        };
        product.finish(builder, sums)
    }))
}

fn dot(_: &mut Node) -> Result<Action> {
    Ok(Action::lower(|builder, inputs| {
        let [a, b] = inputs.first()?;
        let [products] = formulas(builder, [a, b], |[a, b]| [a.widened() * b.widened()])?;
        builder.dims::<1>(products)?;
        let sum = builder.reduce(ReduceMode::Sum, products, &[0])?;
        builder.cast(sum, builder.dtype(a))
    }))
}

fn cross(node: &mut Node) -> Result<Action> {
    let axes = [node.integer(-1)?, node.integer(-1)?, node.integer(-1)?];
    Ok(Action::lower(move |builder, inputs| {
        let mut components = |index: usize| {
            let x = inputs.get(index)?;
            let last = builder.axis(x, -1)?;
            let x = builder.move_axis(x, builder.axis(x, axes[index])?, last)?;
            builder.split(x, last, &[1; 3])
        };
        let (a, b) = (components(0)?, components(1)?);
        let parts = formulas(builder, [a[0], a[1], a[2], b[0], b[1], b[2]], |[a0, a1, a2, b0, b1, b2]| {
            [a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0]
        })?;
        let last = builder.axis(parts[0], -1)?;
        let y = builder.concat(&parts, last)?;
        builder.move_axis(y, last, shape::axis(axes[2], last + 1)?)
    }))
}

/// The rows and columns of a batch of float matrices, neither of them 0.
fn matrix_size<S: Extent>(x: &TensorType<S>) -> Result<[S; 2]> {
    match x.shape() {
        &[.., rows, columns] if rows > S::ZERO && columns > S::ZERO && x.dtype().is_float() => Ok([rows, columns]),
        _ => bail!(InvalidModel, "expected float matrices"),
    }
}

fn inverse(_: &mut Node) -> Result<Action> {
    let action = Action::host(|inputs| {
        let x: Tensor = inputs.get(0)?;
        let [size, columns] = matrix_size(x.ty())?;
        ensure!(size == columns, InvalidModel, "the matrices are not square");
        let mut values = x.to_vec::<f64>()?;
        values.chunks_mut(size * size).try_for_each(|matrix| invert(matrix, size))?;
        Tensor::from_fn(x.ty().clone(), |at| values[at].into())
    });
    Ok(action.with_types(like_input(None)))
}

/// Gauss-Jordan elimination in place, with the largest element of each column as its pivot.
fn invert(matrix: &mut [f64], size: usize) -> Result<()> {
    let mut swaps = Vec::new();
    for step in 0..size {
        let magnitude = |row: &usize| matrix[row * size + step].abs();
        let best = (step..size).max_by(|a, b| magnitude(a).total_cmp(&magnitude(b))).unwrap_or(step);
        (0..size).for_each(|column| matrix.swap(step * size + column, best * size + column));
        swaps.push((step, best));
        let pivot = std::mem::replace(&mut matrix[step * size + step], 1.0);
        ensure!(pivot != 0.0, InvalidArgument, "a matrix is singular");
        matrix[step * size..][..size].iter_mut().for_each(|element| *element /= pivot);
        for row in (0..size).filter(|&row| row != step) {
            let factor = std::mem::take(&mut matrix[row * size + step]);
            (0..size).for_each(|column| matrix[row * size + column] -= factor * matrix[step * size + column]);
        }
    }
    for (a, b) in swaps.into_iter().rev() {
        matrix.chunks_mut(size).for_each(|row| row.swap(a, b));
    }
    Ok(())
}

/// Gives `u`, the singular values from the greatest down, and `v^T`; or the values alone.
fn singular_values(node: &mut Node) -> Result<Action> {
    let (full, has_vectors) = (node.next(false)?, node.next(true)?);
    ensure!(!(full && has_vectors), Unsupported, "full matrices");
    node.outputs.truncate(if has_vectors { 3 } else { 1 });
    let action = Action::host(move |inputs| {
        let x: Tensor = inputs.get(0)?;
        let [rows, columns] = matrix_size(x.ty())?;
        let (count, length, is_wide) = (rows.min(columns), rows.max(columns), rows < columns);
        let batch = &x.shape()[..x.shape().len() - 2];
        let ty = |dtype, tail: &[usize]| TensorType::new(dtype, [batch, tail].concat());
        // Each matrix becomes `count` lines along its longer side, each followed by a row of the identity.
        let width = length + count;
        let mut lines = Tensor::from_fn(ty(DType::F64, &[count, width])?, |at| {
            let (matrix, line, along) = (at / width / count, at / width % count, at % width);
            let (row, column) = if is_wide { (line, along) } else { (along, line) };
            if along < length {
                x.get((matrix * rows + row) * columns + column)
            } else {
                u8::from(along - length == line).into()
            }
        })?
        .to_vec::<f64>()?;
        lines.chunks_mut(count * width).for_each(|matrix| orthogonalise(matrix, length, width));
        let norms: Vec<_> =
            lines.chunks(width).map(|line| dot_product(&line[..length], &line[..length]).sqrt()).collect();
        let values = Tensor::from_fn(ty(x.dtype(), &[count])?, |line| norms[line].into())?;
        let vector = |line: usize, along: usize, is_long: bool| match is_long {
            true => (lines[line * width + along] / norms[line].max(f64::MIN_POSITIVE)).into(),
            false => lines[line * width + length + along].into(),
        };
        let left = |at: usize| vector(at / count / rows * count + at % count, at / count % rows, !is_wide);
        let u = Tensor::from_fn(ty(x.dtype(), &[rows, count])?, left)?;
        let v = Tensor::from_fn(ty(x.dtype(), &[count, columns])?, |at| vector(at / columns, at % columns, is_wide))?;
        Ok(if has_vectors { vec![u, values, v] } else { vec![values] })
    });
    Ok(action.with_types(move |builder, inputs, _| {
        let x = builder.ty(inputs.get(0)?);
        let [rows, columns] = matrix_size(x)?;
        let (batch, count) = (&x.shape()[..x.rank() - 2], rows.min(columns));
        let tails: &[&[_]] = if has_vectors { &[&[rows, count], &[count], &[count, columns]] } else { &[&[count]] };
        tails.iter().map(|tail| certain(x.dtype(), &[batch, tail].concat())).collect()
    }))
}

fn dot_product(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// One-sided Jacobi: rotates pairs of lines until their first `length` elements are orthogonal, the longest first.
fn orthogonalise(lines: &mut [f64], length: usize, width: usize) {
    const MOST_SWEEPS: usize = 40;
    for _ in 0..MOST_SWEEPS {
        let mut settled = true;
        for split in (width..lines.len()).step_by(width) {
            let (before, after) = lines.split_at_mut(split);
            let a = &mut before[split - width..];
            for b in after.chunks_mut(width) {
                let [aa, ab, bb] =
                    [(&*a, &*a), (&*a, &*b), (&*b, &*b)].map(|(x, y)| dot_product(&x[..length], &y[..length]));
                if ab.abs() > 1e-14 * (aa * bb).sqrt() || aa < bb {
                    settled = false;
                    let (sin, cos) = ((2.0 * ab).atan2(aa - bb) / 2.0).sin_cos();
                    a.iter_mut().zip(b).for_each(|(a, b)| (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a));
                }
            }
        }
        if settled {
            break;
        }
    }
}
