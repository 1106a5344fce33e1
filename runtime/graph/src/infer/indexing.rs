//! The types of operators that read or write where another input says.

use super::{broadcast_shape, check_axis};
use crate::op::{Combine, Filter, RoiAlign, Sample};
use crate::{DType, Extent, Result, TensorType, bail, ensure};

pub(super) fn check_indices<S: Extent>(indices: &TensorType<S>, size: S) -> Result<()> {
    ensure!(matches!(indices.dtype(), DType::I32 | DType::I64), InvalidModel, "indices are {indices}, not i32 or i64");
    ensure!(size > S::ZERO || indices.is_empty(), InvalidModel, "cannot index an empty axis");
    Ok(())
}

pub(super) fn gather_nd<S: Extent>(data: &TensorType<S>, indices: &[&TensorType<S>]) -> Result<TensorType<S>> {
    ensure!(
        (1..=data.rank()).contains(&indices.len()),
        InvalidModel,
        "{} indices cannot address {data}",
        indices.len()
    );
    let points = broadcast_shape(indices)?;
    for (index, &size) in indices.iter().zip(data.shape()) {
        ensure!(index.dtype() == indices[0].dtype(), InvalidModel, "indices {} and {index} differ", indices[0]);
        check_indices(&TensorType::of(index.dtype(), &points[..])?, size)?;
    }
    TensorType::of(data.dtype(), [&points, &data.shape()[indices.len()..]].concat())
}

pub(super) fn scatter<S: Extent>(
    combine: Combine,
    data: &TensorType<S>,
    indices: &[&TensorType<S>],
    updates: &TensorType<S>,
) -> Result<TensorType<S>> {
    let addressed = gather_nd(data, indices)?;
    ensure!(*updates == addressed, InvalidModel, "cannot scatter {updates} into {addressed} of {data}");
    let arithmetic = matches!(combine, Combine::Add | Combine::Mul);
    ensure!(!arithmetic || data.dtype() != DType::Bool, InvalidModel, "cannot {combine:?} bool");
    Ok(data.clone())
}

pub(super) fn resample<S: Extent>(
    axis: usize,
    data: &TensorType<S>,
    starts: &TensorType<S>,
    weights: &TensorType<S>,
) -> Result<TensorType<S>> {
    check_axis(axis, data)?;
    check_indices(starts, data.shape()[axis])?;
    let dtypes_fit =
        data.dtype() != DType::Bool && [starts.dtype(), weights.dtype()] == [DType::I64, data.dtype().accumulator()];
    match (starts.shape(), weights.shape()) {
        (&[count], &[rows, taps]) if dtypes_fit && rows == count && taps > S::ZERO => {
            let mut sizes = data.shape().to_vec();
            sizes[axis] = count;
            TensorType::of(data.dtype(), sizes)
        }
        _ => bail!(InvalidModel, "cannot resample {data} from {starts} with weights {weights}"),
    }
}

pub(super) fn sample<S: Extent>(
    op: &Sample,
    images: &TensorType<S>,
    numbers: &TensorType<S>,
    coordinates: &[&TensorType<S>],
) -> Result<TensorType<S>> {
    let axes = coordinates.len();
    let fits = (1..=4).contains(&axes)
        && images.rank() == axes + 2
        && (images.dtype().is_float() || op.filter == Filter::Nearest);
    ensure!(fits, InvalidModel, "cannot sample {images} along {axes} axes");
    let dtype = coordinates[0].dtype();
    let are_floats = matches!(dtype, DType::F32 | DType::F64) && coordinates.iter().all(|all| all.dtype() == dtype);
    ensure!(are_floats, InvalidModel, "coordinates are not all f32, or all f64");
    let points = broadcast_shape(&[&[numbers], coordinates].concat())?;
    let numbers = TensorType::of(numbers.dtype(), &points[..])?;
    images.shape()[..=axes].iter().try_for_each(|&size| check_indices(&numbers, size))?;
    TensorType::of(images.dtype(), [&points, &images.shape()[axes + 1..]].concat())
}

pub(super) fn roi_align<S: Extent>(
    op: &RoiAlign,
    images: &TensorType<S>,
    numbers: &TensorType<S>,
    grids: &TensorType<S>,
) -> Result<TensorType<S>> {
    /// Work grows with its square.
    const MOST_SAMPLES: usize = 1024;
    let samples = op.samples.unwrap_or(1);
    ensure!((1..=MOST_SAMPLES).contains(&samples), Unsupported, "{samples} sampling points along a bin");
    let dtypes_fit = images.dtype().is_float() && grids.dtype() == images.dtype().accumulator();
    match (images.shape(), numbers.shape()) {
        (&[count, height, width, channels], &[boxes]) if dtypes_fit && grids.shape() == [boxes, S::from(4)] => {
            [count, height, width].into_iter().try_for_each(|size| check_indices(numbers, size))?;
            TensorType::of(images.dtype(), [boxes, op.bins[0].into(), op.bins[1].into(), channels])
        }
        _ => bail!(InvalidModel, "images {images}, their numbers {numbers} and boxes {grids} do not fit"),
    }
}
