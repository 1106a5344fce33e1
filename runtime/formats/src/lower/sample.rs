//! Reads images between their pixels. Pixel `i` of an axis lies at coordinate `i`.

use std::f64::consts::PI;

use megenginelite_graph::{Builder, DType, IntoSize, Mode, Result, Size, Value, ensure};

use super::formula::{Term, formula, formulas};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kernel {
    /// Halves go to the even pixel.
    Nearest,
    Linear,
    /// Keys's cubic with `a = -0.75`.
    Cubic,
    /// Four lobes.
    Lanczos,
}

/// What lies beyond the ends of an axis holding `a b c`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Border {
    Constant(f64),
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

/// One pixel's share along one axis.
#[derive(Clone, Copy)]
struct Tap {
    /// May be beyond the ends.
    position: Value,
    weight: Value,
}

impl Kernel {
    /// The pixels read, counted from the one at or before the coordinate.
    fn offsets(self) -> std::ops::RangeInclusive<i32> {
        match self {
            Self::Nearest => 0..=0,
            Self::Linear => 0..=1,
            Self::Cubic => -1..=2,
            Self::Lanczos => -3..=4,
        }
    }

    fn weight(self, fraction: Term, offset: i32) -> Term {
        const A: f64 = -0.75;
        let d = if offset > 0 { f64::from(offset) - fraction } else { fraction - f64::from(offset) };
        match (self, offset) {
            (Self::Linear, 1) => fraction,
            (Self::Nearest | Self::Linear, _) => 1.0 - fraction,
            (Self::Cubic, 0 | 1) => ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0,
            (Self::Cubic, _) => ((A * d - 5.0 * A) * d + 8.0 * A) * d - 4.0 * A,
            (Self::Lanczos, _) => {
                let angle = d * PI;
                let lobe = angle.unary(Mode::Sin) * (angle / 4.0).unary(Mode::Sin) * 4.0 / (angle * angle);
                d.lt(1e-6).select(1.0, lobe)
            }
        }
    }

    fn taps(self, builder: &mut Builder, coordinates: Value, index_dtype: DType) -> Result<Vec<Tap>> {
        // Far enough to be outside any image, and near enough to be an integer.
        const FAR: f64 = (1 << 30) as f64;
        let [first, fraction] = formulas(builder, [coordinates], |[at]| {
            let at = at.widened();
            let at = at.unary(Mode::IsNan).select(-FAR, at.clamp(-FAR, FAR));
            let at = if self == Self::Nearest { at.unary(Mode::RoundEven) } else { at };
            [at.floor().cast(index_dtype), at - at.floor()]
        })?;
        let mut taps = Vec::new();
        for offset in self.offsets() {
            let weight = formula(builder, [fraction], |[fraction]| self.weight(fraction, offset))?;
            taps.push(Tap { position: builder.map_scalar(Mode::Add, first, offset)?, weight });
        }
        if self == Self::Lanczos {
            let total = taps[1..].iter().try_fold(taps[0].weight, |total, tap| builder.add(total, tap.weight))?;
            for tap in &mut taps {
                tap.weight = builder.div(tap.weight, total)?;
            }
        }
        Ok(taps)
    }
}

impl Border {
    /// The pixel that stands for `position`, on an axis of `size`.
    fn inside(self, position: Term, size: Size) -> Term {
        let mirrored = |period: Size, end: Size| {
            let at = position.binary(Mode::Mod, period);
            at.min(at.size(end) - at)
        };
        match self {
            Self::Reflect if size > 1 => mirrored(size * 2 - 2, size * 2 - 2),
            Self::Symmetric => mirrored(size * 2, size * 2 - 1),
            Self::Wrap => position.binary(Mode::Mod, size),
            _ => position.clamp(0.0, size - 1),
        }
    }
}

/// How many times longer `output` is than `input`, if that is a whole number, one of them is open, and positions in f32
/// are still exact enough to tell the pixels apart. Nearest resizing can then be a broadcast.
pub(crate) fn whole_factor(input: Size, output: Size) -> Option<i64> {
    let times = output.present().checked_div(input.present())?;
    let is_open = input.fixed().is_none() || output.fixed().is_none();
    (is_open && (1..=1024).contains(&times) && output.matches(input * times) && output <= 1 << 20).then_some(times)
}

/// Resamples one axis of float data at `coordinates` of rank 1. The edges extend outwards.
pub(crate) fn sample_axis(
    builder: &mut Builder,
    x: Value,
    axis: usize,
    coordinates: Value,
    kernel: Kernel,
) -> Result<Value> {
    let (size, mut total) = (builder.size(x, axis)?, None);
    for tap in kernel.taps(builder, coordinates, DType::I64)? {
        let index = formula(builder, [tap.position], |[position]| Border::Edge.inside(position, size))?;
        let pixels = builder.gather(x, index, axis)?;
        let weight = builder.along_axis(tap.weight, axis, builder.rank(x))?;
        total = Some(add_product(builder, total, pixels, weight)?);
    }
    Ok(total.unwrap_or(x))
}

/// Reads `images [n, spatial.., c]` at a set of points, giving `[points.., c]`.
///
/// `image` holds each point's image number, and `coordinates` one float tensor for each spatial axis; all broadcast
/// together. The result has the coordinates' dtype (f32 for half floats), but with `Nearest` the images' own.
pub(crate) fn sample(
    builder: &mut Builder,
    images: Value,
    image: Value,
    coordinates: &[Value],
    kernel: Kernel,
    border: Border,
) -> Result<Value> {
    let (sizes, axes) = (builder.shape(images), coordinates.len());
    ensure!(
        sizes.len() == axes + 2 && axes <= 4,
        InvalidModel,
        "cannot sample {} along {axes} axes",
        builder.ty(images)
    );
    let rows = builder.flatten(images, 0..axes + 1)?;
    let index_dtype = if builder.size(rows, 0)? < 1 << 29 { DType::I32 } else { DType::I64 };
    // An image that does not exist gives rows past the end, which the gather reports.
    let count = sizes[0];
    let first_row = formula(builder, [image], |[image]| {
        let image = image.cast(DType::I64);
        image.lt(0.0).select(count, image.min(count)).cast(index_dtype)
    })?;

    // Each corner of the neighbourhood: its row, whether it is on the image, and its weight.
    let mut corners = vec![(first_row, builder.scalar(1, DType::Bool)?, None)];
    for (&coordinates, &size) in coordinates.iter().zip(&sizes[1..]) {
        let taps = kernel.taps(builder, coordinates, index_dtype)?;
        for (row, on_image, weight) in std::mem::take(&mut corners) {
            for tap in &taps {
                let [row, on_image] = formulas(builder, [row, on_image, tap.position], |[row, on_image, position]| {
                    let pixel = border.inside(position, size);
                    [row * size + pixel, on_image & pixel.eq(position)]
                })?;
                let weight = weight.map_or(Ok(tap.weight), |weight| builder.mul(weight, tap.weight))?;
                corners.push((row, on_image, Some(weight)));
            }
        }
    }

    let mut total = None;
    for (row, on_image, weight) in corners {
        let mut pixels = builder.gather(rows, row, 0)?;
        let weight = weight.filter(|_| kernel != Kernel::Nearest);
        if let Some(weight) = weight {
            pixels = builder.cast(pixels, builder.dtype(weight))?;
        }
        if let Border::Constant(fill) = border {
            let on_image = builder.unsqueeze(on_image, builder.rank(on_image))?;
            pixels = formula(builder, [on_image, pixels], |[on_image, pixels]| on_image.select(pixels, fill))?;
        }
        let Some(weight) = weight else { return Ok(pixels) };
        let weight = builder.unsqueeze(weight, builder.rank(weight))?;
        total = Some(add_product(builder, total, pixels, weight)?);
    }
    Ok(total.unwrap_or(rows))
}

fn add_product(builder: &mut Builder, total: Option<Value>, pixels: Value, weight: Value) -> Result<Value> {
    let product = formula(builder, [pixels, weight], |[pixels, weight]| pixels * weight.cast(pixels.dtype()))?;
    total.map_or(Ok(product), |total| builder.add(total, product))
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
