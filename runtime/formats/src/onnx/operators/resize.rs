//! `Resize` and `Upsample`, one axis at a time.
//!
//! Coordinates are computed in f32, as ONNX Runtime does, so that the same pixel is nearest in both.

use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, Mode, Result, Size, Value, ensure};

use super::{Operator, known, op};
use crate::lower::formula::{Term, formula, size_formula};
use crate::lower::sample::{Taps, resample, whole_factor};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[op("Resize", 4, resize), op("Upsample", 2, resize)];

/// Maps an output position to a position on the input axis.
type Transform = fn(&Axis, f32) -> f32;

/// Rounds a position on the input axis to a pixel.
type Rounding = fn(&Axis, f32) -> f32;

#[derive(Clone, Copy)]
enum Filter {
    Nearest(Rounding),
    Linear,
    Cubic(f64),
}

/// An axis in one shape.
struct Axis {
    input: usize,
    output: usize,
    scale: f32,
    /// The part to crop, as fractions of the input.
    region: [f32; 2],
}

#[derive(Clone, Copy)]
enum Scale {
    Given(f32),
    /// An output size over an input size.
    Ratio([Size; 2]),
}

/// An axis in a family of shapes.
#[derive(Clone, Copy)]
struct OpenAxis {
    number: usize,
    input: Size,
    output: Size,
    scale: Scale,
    region: [f32; 2],
}

/// How an output position is made from input pixels.
#[derive(Clone, Copy)]
struct Sampling {
    filter: Filter,
    transform: Transform,
    /// Whether positions depend on the scale alone, and so repeat from pixel to pixel when that is whole.
    is_periodic: bool,
    exclude_outside: bool,
    antialias: bool,
}

struct Resize {
    sampling: Sampling,
    /// What positions outside the input give, when cropping.
    outside: Option<f64>,
    /// When the aspect ratio is kept, whether all axes take the greatest scale or the least.
    takes_greatest: Option<bool>,
    axes: Option<Vec<i64>>,
    scales: Option<Vec<f32>>,
    is_old: bool,
}

fn half_pixel(axis: &Axis, at: f32) -> f32 {
    (at + 0.5) / axis.scale - 0.5
}

fn asymmetric(axis: &Axis, at: f32) -> f32 {
    at / axis.scale
}

fn crop(&Axis { input, output, region: [start, end], .. }: &Axis, at: f32) -> f32 {
    let last = input as f32 - 1.0;
    if output > 1 { start * last + at * (end - start) * last / (output - 1) as f32 } else { 0.5 * (start + end) * last }
}

/// What a transform depends on.
#[derive(Clone, Copy, PartialEq)]
enum Basis {
    Scale,
    Sizes,
    Region,
}

const TRANSFORMS: [(&str, (Transform, Basis)); 7] = [
    ("half_pixel", (half_pixel, Basis::Scale)),
    ("asymmetric", (asymmetric, Basis::Scale)),
    ("pytorch_half_pixel", (|axis, at| if axis.output > 1 { half_pixel(axis, at) } else { 0.0 }, Basis::Scale)),
    ("align_corners", (|axis, at| at * (axis.input - 1) as f32 / (axis.output.max(2) - 1) as f32, Basis::Sizes)),
    (
        "half_pixel_symmetric",
        (|axis, at| (axis.input as f32 - axis.output as f32 / axis.scale) / 2.0 + half_pixel(axis, at), Basis::Scale),
    ),
    ("tf_half_pixel_for_nn", (|axis, at| (at + 0.5) / axis.scale, Basis::Scale)),
    ("tf_crop_and_resize", (crop, Basis::Region)),
];

/// Rounds to the nearest pixel. A position that misses a half only by rounding errors goes by `tie`.
fn nearest(at: f32, tie: fn(f32) -> f32) -> f32 {
    if (at - at.floor() - 0.5).abs() <= 1e-6 { tie(at) } else { at.round() }
}

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", |_, at| nearest(at, f32::floor)),
    ("round_prefer_ceil", |_, at| nearest(at, f32::ceil)),
    ("floor", |_, at| at.floor()),
    ("ceil", |_, at| at.ceil()),
];

fn resize(site: &mut Site) -> Result<Action> {
    let is_old = site.opset < 11;
    let (mut rounding, (mut transform, basis)) =
        (site.choice("nearest_mode", &ROUNDINGS)?, site.choice("coordinate_transformation_mode", &TRANSFORMS)?);
    if is_old {
        transform = asymmetric;
        rounding = |axis, at| if axis.scale < 1.0 { at.ceil() } else { at.floor() };
    }
    let cubic = Filter::Cubic(site.float_or("cubic_coeff_a", -0.75)?);
    let filters = [
        ("nearest", Filter::Nearest(rounding)),
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("cubic", cubic),
    ];
    let policies = [("stretch", None), ("not_larger", Some(false)), ("not_smaller", Some(true))];
    let sampling = Sampling {
        filter: site.choice("mode", &filters)?,
        transform,
        is_periodic: basis == Basis::Scale,
        exclude_outside: site.flag("exclude_outside")?,
        antialias: site.flag("antialias")?,
    };
    let resize = Resize {
        sampling,
        outside: (basis == Basis::Region).then_some(site.float_or("extrapolation_value", 0.0)?),
        takes_greatest: site.choice("keep_aspect_ratio_policy", &policies)?,
        axes: site.ints("axes")?,
        scales: site.floats("scales")?,
        is_old,
    };
    Ok(Action::lower(move |builder, args| resize.apply(builder, args)))
}

impl Scale {
    /// The ratio's sizes, or 1 over 1.
    fn sizes(self) -> [Size; 2] {
        if let Self::Ratio(sizes) = self { sizes } else { [Size::ONE; 2] }
    }

    /// What the ratio of [`Self::sizes`] is multiplied by.
    fn factor(self) -> f32 {
        if let Self::Given(scale) = self { scale } else { 1.0 }
    }

    fn is(self, times: i64) -> bool {
        match self {
            Self::Given(scale) => scale == times as f32,
            Self::Ratio([output, input]) => output == input * times,
        }
    }

    /// `function` of `size` and the scale, both in f32.
    fn compute(
        self,
        builder: &mut Builder,
        size: Size,
        function: impl for<'a> FnOnce(Term<'a>, Term<'a>) -> Term<'a>,
    ) -> Result<Size> {
        let [output, input] = self.sizes();
        size_formula(builder, [size, output, input], DType::F32, |[size, output, input]| {
            function(size, output / input * f64::from(self.factor()))
        })
    }
}

impl OpenAxis {
    /// What the tables of this axis depend on.
    fn parameters(self) -> [Size; 4] {
        let [over, under] = self.scale.sizes();
        [self.input, self.output, over, under]
    }

    /// The axis for values of its [parameters](Self::parameters).
    fn member(self, [input, output, over, under]: [i64; 4]) -> Axis {
        let scale = over as f32 / under as f32 * self.scale.factor();
        Axis { input: input as usize, output: output as usize, scale, region: self.region }
    }
}

/// `size * scale`, rounded down.
fn scaled_size(builder: &mut Builder, size: Size, scale: f32) -> Result<Size> {
    const LARGEST_EXACT: i64 = 1 << f32::MANTISSA_DIGITS;
    ensure!(scale > 0.0 && scale.is_finite(), InvalidModel, "a scale cannot be {scale}");
    if scale == 1.0 || (scale.fract() == 0.0 && size * scale as i64 <= LARGEST_EXACT) {
        return Ok(size * scale as i64);
    }
    Scale::Given(scale).compute(builder, size, |size, scale| size * scale)
}

impl Resize {
    fn apply(&self, builder: &mut Builder, args: Arguments<Value>) -> Result<Value> {
        let (x, mut axes) = (args.get(0)?, self.plan(builder, args)?);
        axes.retain(|axis| !axis.scale.is(1) || axis.output != axis.input || axis.region != [0.0, 1.0]);
        let (dtype, is_nearest) = (builder.dtype(x), matches!(self.sampling.filter, Filter::Nearest(_)));
        if dtype.is_float() && !is_nearest {
            // Whole rows are the cheaper to blend, so that is done where the image is the larger. Any order is right.
            let grows = |axis: &OpenAxis| axis.output.present() > axis.input.present();
            axes.sort_by_key(|axis| grows(axis).then_some(std::cmp::Reverse(axis.number)));
        }
        if dtype.is_float() || is_nearest {
            return axes.iter().try_fold(x, |x, &axis| self.along(builder, x, axis));
        }
        let real = builder.cast(x, if dtype.size() > 2 { DType::F64 } else { DType::F32 })?;
        let resized = axes.iter().try_fold(real, |x, &axis| self.along(builder, x, axis))?;
        let (low, high) = dtype.range();
        formula(builder, [resized], |[x]| x.unary(Mode::RoundEven).clamp(low.to_f64(), high.to_f64()).cast(dtype))
    }

    fn plan(&self, builder: &mut Builder, args: Arguments<Value>) -> Result<Vec<OpenAxis>> {
        let sizes = builder.shape(args.get(0)?);
        let numbers = known::axes(self.axes.as_deref(), sizes.len())?;
        let scales = known::attribute_or_input(builder, &self.scales, args, if self.is_old { 1 } else { 2 })?
            .unwrap_or_default();
        let outputs = args.optional(3)?.map(|sizes| known::sizes(builder, sizes)).transpose()?.unwrap_or_default();
        let (given, count) = (if outputs.is_empty() { scales.len() } else { outputs.len() }, numbers.len());
        ensure!(given == count, InvalidModel, "{given} scales or sizes do not fit {count} axes");
        let regions = match self.outside {
            Some(_) => known::optional::<f32>(builder, args, 1)?.unwrap_or_default(),
            None => [vec![0.0; count], vec![1.0; count]].concat(),
        };
        ensure!(regions.len() == 2 * count, InvalidModel, "the region does not fit {count} axes");
        let mut axes = Vec::new();
        for (index, number) in numbers.into_iter().enumerate() {
            let input = sizes[number];
            let (output, scale) = match outputs.get(index) {
                Some(&output) if output == input => (input, Scale::Given(1.0)),
                Some(&output) => (output, Scale::Ratio([output, input])),
                None => (scaled_size(builder, input, scales[index])?, Scale::Given(scales[index])),
            };
            axes.push(OpenAxis { number, input, output, scale, region: [regions[index], regions[count + index]] });
        }
        if let Some(takes_greatest) = self.takes_greatest.filter(|_| !outputs.is_empty()) {
            let better = |one: Scale, other: Scale| {
                let ([over, under], [other_over, other_under]) = (one.sizes(), other.sizes());
                if (over * other_under < other_over * under) == takes_greatest { other } else { one }
            };
            let common = axes.iter().map(|axis| axis.scale).reduce(better).unwrap_or(Scale::Given(1.0));
            for axis in &mut axes {
                axis.scale = common;
                axis.output = common.compute(builder, axis.input, |size, scale| (size * scale).round())?;
            }
        }
        Ok(axes)
    }

    fn along(&self, builder: &mut Builder, x: Value, axis: OpenAxis) -> Result<Value> {
        let (sampling, number) = (self.sampling, axis.number);
        if axis.output == 0 {
            return builder.narrow(x, number, 0, 0);
        }
        ensure!(axis.input > 0, InvalidModel, "cannot resize the empty axis {number}");
        let resized = match sampling.filter {
            Filter::Nearest(round) => sampling.pick_nearest(builder, x, axis, round)?,
            Filter::Linear | Filter::Cubic(_) => sampling.blend(builder, x, axis)?,
        };
        let Some(fill) = self.outside else { return Ok(resized) };
        let inside = builder.table(DType::Bool, &[axis.output], axis.parameters(), move |at, values| {
            let axis = axis.member(values);
            u8::from((0.0..=axis.input as f32 - 1.0).contains(&sampling.source(&axis, at))).into()
        })?;
        let inside = builder.along_axis(inside, number, builder.rank(x))?;
        formula(builder, [inside, resized], |[inside, resized]| inside.select(resized, fill))
    }
}

impl Sampling {
    fn source(self, axis: &Axis, at: usize) -> f32 {
        (self.transform)(axis, at as f32)
    }

    fn pick_nearest(self, builder: &mut Builder, x: Value, axis: OpenAxis, round: Rounding) -> Result<Value> {
        let pixel = move |axis: &Axis, at: usize| (round(axis, self.source(axis, at)) as usize).min(axis.input - 1);
        // Three pixels show what happens at each end and in between.
        let repeats = |times: usize| {
            let sample = Axis { input: 3, output: 3 * times, scale: times as f32, region: axis.region };
            (0..sample.output).all(|at| pixel(&sample, at) == at / times)
        };
        if self.is_periodic
            && let Some(times) = whole_factor(axis.input, axis.output)
            && axis.scale.is(times)
            && repeats(times as usize)
        {
            return builder.repeat_each(x, axis.number, times);
        }
        let index = move |at: i64, values| pixel(&axis.member(values), at as usize) as i64;
        builder.pick_by(x, axis.number, axis.output, axis.parameters(), index)
    }

    fn blend(self, builder: &mut Builder, x: Value, axis: OpenAxis) -> Result<Value> {
        let radius = if matches!(self.filter, Filter::Linear) { 1.0 } else { 2.0 };
        let mut reach = radius as usize;
        if self.antialias {
            let widened = axis
                .scale
                .compute(builder, Size::ONE, |_, scale| (radius / scale.min(1.0).cast(DType::F64)).unary(Mode::Ceil))?;
            reach = widened.pin_count();
        }
        builder.limits().check_nodes(reach)?;
        let taps = Taps { count: axis.output, taps: 2 * reach, step: Size::ONE };
        resample(builder, x, axis.number, taps, axis.parameters(), move |at, values, weights| {
            let (axis, reach) = (axis.member(values), reach as i64);
            let source = f64::from(self.source(&axis, at));
            let first = whole_below(source).clamp(-reach - 1, axis.input as i64 - 1 + reach) + 1 - reach;
            if let Some(weights) = weights {
                self.weigh(&axis, source, first, weights);
            }
            first
        })
    }

    /// The weights of the pixels from `first` on. With antialiasing, the filter widens as the image shrinks.
    #[inline]
    fn weigh(self, axis: &Axis, source: f64, first: i64, weights: &mut [f64]) {
        let stretch = if self.antialias { f64::from(axis.scale.min(1.0)) } else { 1.0 };
        for (position, weight) in (first..).zip(weights.iter_mut()) {
            let distance = (position as f64 - source).abs() * stretch;
            *weight = match self.filter {
                _ if self.exclude_outside && !(0..axis.input as i64).contains(&position) => 0.0,
                Filter::Cubic(a) if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
                Filter::Cubic(a) if distance < 2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
                _ => (1.0 - distance).max(0.0),
            };
        }
        let total: f64 = weights.iter().sum();
        if total != 0.0 && total != 1.0 {
            weights.iter_mut().for_each(|weight| *weight /= total);
        }
    }
}

/// `floor` without the call that it is on plain x86-64.
fn whole_below(x: f64) -> i64 {
    (x as i64).saturating_sub(i64::from(x as i64 as f64 > x))
}
