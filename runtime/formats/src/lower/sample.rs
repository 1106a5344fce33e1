//! Reads images between their pixels. Pixel `i` of an axis lies at coordinate `i`.

use megenginelite_graph::op::{Border, Filter, Sample};
use megenginelite_graph::{Builder, DType, IntoSize, Op, Result, Size, Value};

use super::formula::formula;

/// How many times longer `output` is than `input`, if that is a whole number, one of them is open, and positions in f32
/// are still exact enough to tell the pixels apart. Nearest resizing can then be a broadcast.
pub(crate) fn whole_factor(input: Size, output: Size) -> Option<i64> {
    let times = output.present().checked_div(input.present())?;
    let is_open = input.fixed().is_none() || output.fixed().is_none();
    (is_open && (1..=1024).contains(&times) && output.matches(input * times) && output <= 1 << 20).then_some(times)
}

/// A resampled axis has `count` elements, each made of `taps` that lie `step` apart.
pub(crate) struct Taps {
    pub count: Size,
    pub taps: usize,
    pub step: Size,
}

/// Resamples `axis`, whose edges extend outwards. `weigh` is given the number of a new element. It returns the position
/// of the first tap, and writes the weights if they are asked for.
pub(crate) fn resample<const N: usize>(
    builder: &mut Builder,
    x: Value,
    axis: usize,
    Taps { count, taps, step }: Taps,
    parameters: [Size; N],
    weigh: impl Fn(usize, [i64; N], Option<&mut [f64]>) -> i64 + Clone + Send + Sync + 'static,
) -> Result<Value> {
    builder.check_size(DType::F64, &[count.max(1), taps.into()])?;
    let start = weigh.clone();
    let starts = builder.table(DType::I64, &[count], parameters, move |at, values| start(at, values, None).into())?;
    let dtype = builder.dtype(x).accumulator();
    let weights = builder.table_of_rows(dtype, [count, taps.into()], parameters, move |at, values, weights| {
        weigh(at, values, Some(weights));
    })?;
    builder.push(Op::Resample { axis, step }, &[x, starts, weights])
}

/// Reads `images [n, spatial.., c]` at a set of points, giving `[points.., c]`.
///
/// `image` holds each point's image number, and `coordinates` one float tensor for each spatial axis; all broadcast
/// together. The result has the images' dtype, but integers are blended in that of the coordinates.
pub(crate) fn sample(
    builder: &mut Builder,
    images: Value,
    image: Value,
    coordinates: &[Value],
    filter: Filter,
    border: Border,
) -> Result<Value> {
    // A negative number does not count from the end, but is reported.
    let (count, dtype) = (builder.size(images, 0)?, builder.dtype(images));
    let image = formula(builder, [image], |[image]| {
        let image = image.cast(DType::I64);
        image.lt(0.0).select(count, image)
    })?;
    let real = if coordinates.iter().any(|&all| builder.dtype(all) == DType::F64) { DType::F64 } else { DType::F32 };
    // Floats have the faster kernels, and hold short integers exactly.
    let as_floats = !dtype.is_float() && (filter != Filter::Nearest || dtype.size() <= 2);
    let mut inputs = vec![builder.cast(images, if as_floats { real } else { dtype })?, image];
    for &all in coordinates {
        inputs.push(builder.cast(all, real)?);
    }
    let values = builder.push(Op::Sample(Sample { filter, border }), &inputs)?;
    if filter == Filter::Nearest { builder.cast(values, dtype) } else { Ok(values) }
}

/// `0, 1, ..` along `axis` of a tensor of `rank`, ready to broadcast.
pub(crate) fn positions(
    builder: &mut Builder,
    dtype: DType,
    count: impl IntoSize,
    axis: usize,
    rank: usize,
) -> Result<Value> {
    let positions = builder.iota(dtype, count)?;
    builder.along_axis(positions, axis, rank)
}
