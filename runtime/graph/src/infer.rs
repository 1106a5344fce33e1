//! Checks an operator's inputs and gives its output type. No kernel sees a node that has not passed here.

mod indexing;

use self::indexing::{check_indices, gather_nd, resample, roi_align, sample, scatter};
use crate::op::{Attention, Conv, Op, Pool, PoolMode, Range, ReduceMode};
use crate::{DType, Expr, Extent, Result, TensorType, bail, ensure, shape};

impl<S: Extent> Op<S> {
    pub fn infer(&self, inputs: &[&TensorType<S>]) -> Result<TensorType<S>> {
        match (self, inputs) {
            (Self::Constant(constant), []) => {
                let sizes: Vec<_> = constant.ty().shape().iter().map(|&size| S::from(size)).collect();
                TensorType::of(constant.ty().dtype(), sizes)
            }
            (Self::Map(expr), _) => map(expr, inputs),
            (Self::Conv(op), [data, weights, extra @ ..]) => epilogue(&op.epilogue, &conv(op, data, weights)?, extra),
            (Self::MatMul(op), [a, b, extra @ ..]) => epilogue(&op.epilogue, &matmul(a, b)?, extra),
            (Self::Pool(op), [data]) => pool(op, data),
            (&Self::Reduce { mode, axis }, [data]) => reduce(mode, axis, data),
            (&Self::Cumulative { axis, .. }, [data]) => {
                check_axis(axis, data)?;
                ensure!(data.dtype() != DType::Bool, InvalidModel, "cannot accumulate bool");
                Ok((*data).clone())
            }
            (&Self::Argsort { count, .. }, [data]) => {
                check_axis(0, data)?;
                let (rows, width) = (&data.shape()[..data.rank() - 1], data.shape()[data.rank() - 1]);
                ensure!(count <= width, InvalidModel, "cannot take {count} of the {width} elements in a row of {data}");
                TensorType::of(DType::I64, [rows, &[count]].concat())
            }
            (Self::Softmax { .. }, [data]) => check_float_rows(data).map(|()| (*data).clone()),
            (Self::Norm(_), [data, scale, bias, residual @ ..]) => norm(data, scale, bias, residual),
            (Self::Attention(op), [q, k, v, mask @ ..]) if mask.len() < 2 => attention(op, [q, k, v], mask.first()),
            (&Self::Gather { axis }, [data, indices]) => {
                check_axis(axis, data)?;
                check_indices(indices, data.shape()[axis])?;
                let sizes = [&data.shape()[..axis], indices.shape(), &data.shape()[axis + 1..]];
                TensorType::of(data.dtype(), sizes.concat())
            }
            (Self::GatherNd, [data, indices @ ..]) => gather_nd(data, indices),
            (&Self::Scatter(combine), [data, indices @ .., updates]) => scatter(combine, data, indices, updates),
            (&Self::Resample { axis, .. }, [data, starts, weights]) => resample(axis, data, starts, weights),
            (Self::Sample(op), [images, numbers, coordinates @ ..]) => sample(op, images, numbers, coordinates),
            (Self::RoiAlign(op), [images, numbers, grids]) => roi_align(op, images, numbers, grids),
            (Self::Reshape(sizes), [data]) => {
                let reshaped = TensorType::of(data.dtype(), &sizes[..])?;
                ensure!(reshaped.count() == data.count(), InvalidModel, "cannot reshape {data} to {sizes:?}");
                Ok(reshaped)
            }
            (Self::Transpose(order), [data]) => {
                let valid = order.len() == data.rank() && (0..data.rank()).all(|axis| order.contains(&axis));
                ensure!(valid, InvalidModel, "{order:?} is not an order of the axes of {data}");
                TensorType::of(data.dtype(), shape::permute(data.shape(), order))
            }
            (Self::Slice(ranges), [data]) => slice(ranges, data),
            (Self::Broadcast(sizes), [data]) => {
                ensure!(
                    shape::broadcasts_to(data.shape(), sizes),
                    InvalidModel,
                    "cannot broadcast {data} to {sizes:?}"
                );
                TensorType::of(data.dtype(), &sizes[..])
            }
            (&Self::Concat { axis }, [first, ..]) => concat(axis, first, inputs),
            _ => bail!(InvalidModel, "{} cannot take {} inputs", self.name(), inputs.len()),
        }
    }
}

fn check_axis<S: Extent>(axis: usize, data: &TensorType<S>) -> Result<()> {
    ensure!(axis < data.rank(), InvalidModel, "{data} has no axis {axis}");
    Ok(())
}

fn check_float_rows<S: Extent>(data: &TensorType<S>) -> Result<()> {
    ensure!(data.dtype().is_float(), InvalidModel, "expected floats, found {data}");
    check_axis(0, data)
}

fn broadcast_shape<S: Extent>(inputs: &[&TensorType<S>]) -> Result<Vec<S>> {
    inputs.iter().try_fold(Vec::new(), |sizes, input| shape::broadcast(&sizes, input.shape()))
}

fn map<S: Extent>(expr: &Expr, inputs: &[&TensorType<S>]) -> Result<TensorType<S>> {
    expr.check(&inputs.iter().map(|input| input.dtype()).collect::<Vec<_>>())?;
    TensorType::of(expr.dtype(), broadcast_shape(inputs)?)
}

fn epilogue<S: Extent>(expr: &Expr, sums: &TensorType<S>, extra: &[&TensorType<S>]) -> Result<TensorType<S>> {
    let output = map(expr, &[&[sums], extra].concat())?;
    ensure!(output.shape() == sums.shape(), InvalidModel, "an epilogue turns {sums} into {output}");
    Ok(output)
}

fn accumulator<S: Extent>(a: &TensorType<S>, b: &TensorType<S>) -> Result<DType> {
    let valid = match (a.dtype(), b.dtype()) {
        (DType::U8 | DType::I8, right) => right == DType::I8,
        (left, right) => left == right && left != DType::Bool,
    };
    ensure!(valid, InvalidModel, "cannot multiply {a} by {b}");
    Ok(a.dtype().accumulator())
}

fn conv<S: Extent>(op: &Conv<S>, data: &TensorType<S>, weights: &TensorType<S>) -> Result<TensorType<S>> {
    let (&[batch, height, width, channels], &[outputs, rows, columns, per_group]) = (data.shape(), weights.shape())
    else {
        bail!(InvalidModel, "a convolution needs data and weights of rank 4, not {data} and {weights}");
    };
    let groups = op.groups;
    ensure!(
        groups > 0 && outputs % S::from(groups) == S::ZERO,
        InvalidModel,
        "{outputs} filters do not make {groups} groups"
    );
    let expected = per_group.saturating_mul(groups.into());
    ensure!(channels == expected, InvalidModel, "the weights expect {expected} channels, but the data has {channels}");
    let fits = [rows, columns] == op.window.map(|window| S::from(window.size));
    ensure!(fits, InvalidModel, "the kernel size does not match the weights' {rows}x{columns}");
    let sizes = [batch, op.window[0].output(height)?, op.window[1].output(width)?, outputs];
    TensorType::of(accumulator(data, weights)?, sizes)
}

fn matmul<S: Extent>(a: &TensorType<S>, b: &TensorType<S>) -> Result<TensorType<S>> {
    match (a.shape(), b.shape()) {
        ([left @ .., m, k], [right @ .., depth, n]) if k == depth && left.len() == right.len() => {
            TensorType::of(accumulator(a, b)?, [&shape::broadcast(left, right)?[..], &[*m, *n]].concat())
        }
        _ => bail!(InvalidModel, "cannot multiply matrices {a} and {b}"),
    }
}

fn pool<S: Extent>(op: &Pool<S>, data: &TensorType<S>) -> Result<TensorType<S>> {
    let &[batch, height, width, channels] = data.shape() else {
        bail!(InvalidModel, "pooling needs data of rank 4, not {data}");
    };
    ensure!(op.mode == PoolMode::Max || data.dtype().is_float(), InvalidModel, "cannot average {data}");
    for ((window, output), input) in op.window.iter().zip(op.output).zip([height, width]) {
        window.check()?;
        let last_start = (output.max(S::ONE) - S::ONE).saturating_mul(window.stride.into());
        ensure!(last_start <= input + window.pad_before + window.pad_after, InvalidModel, "a window is off the data");
    }
    TensorType::of(data.dtype(), [batch, op.output[0], op.output[1], channels])
}

fn reduce<S: Extent>(mode: ReduceMode, axis: usize, data: &TensorType<S>) -> Result<TensorType<S>> {
    check_axis(axis, data)?;
    let (valid, dtype) = match mode {
        ReduceMode::Mean => (data.dtype().is_float(), data.dtype()),
        ReduceMode::Sum | ReduceMode::Product => (data.dtype() != DType::Bool, data.dtype()),
        ReduceMode::SumOfBytes => (matches!(data.dtype(), DType::U8 | DType::I8), DType::I32),
        ReduceMode::Max | ReduceMode::Min => (true, data.dtype()),
        ReduceMode::ArgMax | ReduceMode::ArgMin => (data.shape()[axis] > S::ZERO, DType::I64),
    };
    ensure!(valid, InvalidModel, "cannot take the {mode:?} of {data} along axis {axis}");
    let mut sizes = data.shape().to_vec();
    sizes[axis] = S::ONE;
    TensorType::of(dtype, sizes)
}

fn norm<S: Extent>(
    data: &TensorType<S>,
    scale: &TensorType<S>,
    bias: &TensorType<S>,
    residual: &[&TensorType<S>],
) -> Result<TensorType<S>> {
    check_float_rows(data)?;
    let fits = scale == bias
        && scale.shape() == &data.shape()[data.rank() - 1..]
        && (scale.dtype() == data.dtype() || scale.dtype() == DType::F32);
    ensure!(fits, InvalidModel, "scale {scale} and bias {bias} do not fit {data}");
    ensure!(residual.is_empty() || residual == [data], InvalidModel, "the residual does not fit {data}");
    Ok(data.clone())
}

fn attention<S: Extent>(
    op: &Attention<S>,
    [q, k, v]: [&TensorType<S>; 3],
    mask: Option<&&TensorType<S>>,
) -> Result<TensorType<S>> {
    check_float_rows(q)?;
    let is_modest = |offset: crate::Size| -offset < 1_i64 << 31 && offset < 1_i64 << 31;
    ensure!(op.causal.is_none_or(|offset| is_modest(offset.into())), InvalidModel, "a huge causal offset");
    let (&[batch, queries, heads, depth], &[_, keys, kv_heads, _], &[_, _, _, width]) =
        (q.shape(), k.shape(), v.shape())
    else {
        bail!(InvalidModel, "attention needs inputs of rank 4, not {q}, {k} and {v}");
    };
    let fits = k.shape() == [batch, keys, kv_heads, depth]
        && v.shape() == [batch, keys, kv_heads, width]
        && kv_heads > S::ZERO
        && heads % kv_heads == S::ZERO
        && [k.dtype(), v.dtype()] == [q.dtype(); 2];
    ensure!(fits, InvalidModel, "queries {q}, keys {k} and values {v} do not fit");
    if let Some(mask) = mask {
        let scores = [batch, heads, queries, keys];
        let fits = shape::broadcasts_to(mask.shape(), &scores) && [q.dtype(), DType::F32].contains(&mask.dtype());
        ensure!(fits, InvalidModel, "the mask {mask} does not fit scores {}{scores:?}", q.dtype());
    }
    TensorType::of(q.dtype(), [batch, queries, heads, width])
}

fn slice<S: Extent>(ranges: &[Range<S>], data: &TensorType<S>) -> Result<TensorType<S>> {
    ensure!(ranges.len() == data.rank(), InvalidModel, "{} ranges cannot slice {data}", ranges.len());
    for (axis, (&Range { start, step, count }, &size)) in ranges.iter().zip(data.shape()).enumerate() {
        let last = (count.max(S::ONE) - S::ONE).saturating_mul(step.into()).saturating_add(start);
        let fits = step > 0 && (count == S::ZERO || (S::ZERO <= start && last < size));
        ensure!(fits, InvalidModel, "elements {start} to {last} are outside axis {axis} of {data}");
    }
    TensorType::of(data.dtype(), ranges.iter().map(|range| range.count).collect::<Vec<_>>())
}

fn concat<S: Extent>(axis: usize, first: &TensorType<S>, parts: &[&TensorType<S>]) -> Result<TensorType<S>> {
    check_axis(axis, first)?;
    let mut sizes = first.shape().to_vec();
    sizes[axis] = S::ZERO;
    for part in parts {
        let fits = part.dtype() == first.dtype()
            && part.rank() == first.rank()
            && (0..first.rank()).all(|other| other == axis || part.shape()[other] == sizes[other]);
        ensure!(fits, InvalidModel, "cannot join {first} and {part} along axis {axis}");
        sizes[axis] = sizes[axis].saturating_add(part.shape()[axis]);
    }
    TensorType::of(first.dtype(), sizes)
}
