//! `Resize` and `Upsample`, one axis at a time.
//!
//! Coordinates are computed in f32, as ONNX Runtime does, so that the same pixel is nearest in both.

use megenginelite_graph::builder::Tap;
use megenginelite_graph::program::{Action, Arguments};
use megenginelite_graph::{Builder, DType, Mode, Result, Value, ensure};

use super::{Operator, known, op};
use crate::lower::formula::formula;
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

struct Axis {
    input: usize,
    output: usize,
    scale: f32,
    /// The part to crop, as fractions of the input.
    region: [f32; 2],
}

struct Resize {
    filter: Filter,
    transform: Transform,
    /// What positions outside the input give, when cropping.
    outside: Option<f64>,
    exclude_outside: bool,
    antialias: bool,
    /// Picks the one scale for all axes, when the aspect ratio is kept.
    common_scale: Option<fn(f32, f32) -> f32>,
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

const TRANSFORMS: [(&str, (Transform, bool)); 7] = [
    ("half_pixel", (half_pixel, false)),
    ("asymmetric", (asymmetric, false)),
    ("pytorch_half_pixel", (|axis, at| if axis.output > 1 { half_pixel(axis, at) } else { 0.0 }, false)),
    ("align_corners", (|axis, at| at * (axis.input - 1) as f32 / (axis.output.max(2) - 1) as f32, false)),
    (
        "half_pixel_symmetric",
        (|axis, at| (axis.input as f32 - axis.output as f32 / axis.scale) / 2.0 + half_pixel(axis, at), false),
    ),
    ("tf_half_pixel_for_nn", (|axis, at| (at + 0.5) / axis.scale, false)),
    ("tf_crop_and_resize", (crop, true)),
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
    let (mut rounding, (mut transform, crops)) =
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
    let policies =
        [("stretch", None), ("not_larger", Some(f32::min as fn(f32, f32) -> f32)), ("not_smaller", Some(f32::max))];
    let resize = Resize {
        filter: site.choice("mode", &filters)?,
        transform,
        outside: crops.then_some(site.float_or("extrapolation_value", 0.0)?),
        exclude_outside: site.flag("exclude_outside")?,
        antialias: site.flag("antialias")?,
        common_scale: site.choice("keep_aspect_ratio_policy", &policies)?,
        axes: site.ints("axes")?,
        scales: site.floats("scales")?,
        is_old,
    };
    Ok(Action::lower(move |builder, args| resize.apply(builder, args)))
}

impl Resize {
    fn apply(&self, builder: &mut Builder, args: Arguments<Value>) -> Result<Value> {
        let (x, mut axes) = (args.get(0)?, self.plan(builder, args)?);
        axes.retain(|(_, axis)| axis.output != axis.input || axis.scale != 1.0 || axis.region != [0.0, 1.0]);
        let dtype = builder.dtype(x);
        if dtype.is_float() && !matches!(self.filter, Filter::Nearest(_)) {
            // Whole rows are the cheaper to blend, so that is done where the image is the larger.
            axes.sort_by_key(|(number, axis)| (axis.output > axis.input).then_some(std::cmp::Reverse(*number)));
        }
        if dtype.is_float() || matches!(self.filter, Filter::Nearest(_)) {
            return axes.iter().try_fold(x, |x, (number, axis)| self.along(builder, x, *number, axis));
        }
        let real = builder.cast(x, if dtype.size() > 2 { DType::F64 } else { DType::F32 })?;
        let resized = axes.iter().try_fold(real, |x, (number, axis)| self.along(builder, x, *number, axis))?;
        let (low, high) = dtype.range();
        formula(builder, [resized], |[x]| x.unary(Mode::RoundEven).clamp(low.to_f64(), high.to_f64()).cast(dtype))
    }

    fn plan(&self, builder: &mut Builder, args: Arguments<Value>) -> Result<Vec<(usize, Axis)>> {
        let sizes = builder.pinned_shape(args.get(0)?);
        let axes = known::axes(self.axes.as_deref(), sizes.len())?;
        let mut scales = known::attribute_or_input(builder, &self.scales, args, if self.is_old { 1 } else { 2 })?
            .unwrap_or_default();
        let mut outputs =
            args.optional(3)?.map(|sizes| known::pinned_sizes(builder, sizes)).transpose()?.unwrap_or_default();
        let given = if outputs.is_empty() { scales.len() } else { outputs.len() };
        ensure!(given == axes.len(), InvalidModel, "{given} scales or sizes do not fit {} axes", axes.len());
        if outputs.is_empty() {
            ensure!(
                scales.iter().all(|&scale| scale > 0.0 && scale.is_finite()),
                InvalidModel,
                "the scales are {scales:?}"
            );
            outputs = axes
                .iter()
                .zip(&scales)
                .map(|(&axis, &scale)| if scale == 1.0 { sizes[axis] } else { (sizes[axis] as f32 * scale) as usize })
                .collect();
        } else {
            scales = axes
                .iter()
                .zip(&outputs)
                .map(|(&axis, &output)| if output == sizes[axis] { 1.0 } else { output as f32 / sizes[axis] as f32 })
                .collect();
            if let Some(scale) = self.common_scale.and_then(|pick| scales.iter().copied().reduce(pick)) {
                scales.fill(scale);
                outputs = axes.iter().map(|&axis| (sizes[axis] as f32 * scale).round() as usize).collect();
            }
        }
        let regions = if self.outside.is_some() {
            known::optional::<f32>(builder, args, 1)?.unwrap_or_default()
        } else {
            Vec::new()
        };
        ensure!(
            self.outside.is_none() || regions.len() == 2 * axes.len(),
            InvalidModel,
            "the region does not fit {} axes",
            axes.len()
        );
        let axis = |(index, &number): (usize, &usize)| {
            let region = if regions.is_empty() { [0.0, 1.0] } else { [regions[index], regions[axes.len() + index]] };
            (number, Axis { input: sizes[number], output: outputs[index], scale: scales[index], region })
        };
        Ok(axes.iter().enumerate().map(axis).collect())
    }

    fn along(&self, builder: &mut Builder, x: Value, number: usize, axis: &Axis) -> Result<Value> {
        if axis.output == 0 {
            return builder.narrow(x, number, 0, 0);
        }
        ensure!(axis.input > 0, InvalidModel, "cannot resize the empty axis {number}");
        let source = |at: usize| (self.transform)(axis, at as f32);
        let resized = match self.filter {
            Filter::Nearest(round) => {
                builder.pick(x, number, axis.output, |at| (round(axis, source(at)) as usize).min(axis.input - 1))?
            }
            Filter::Linear | Filter::Cubic(_) => {
                let stretch = if self.antialias { f64::from(axis.scale.min(1.0)) } else { 1.0 };
                let reach = (if matches!(self.filter, Filter::Linear) { 1.0 } else { 2.0 } / stretch).ceil() as usize;
                builder.limits().check_nodes(reach)?;
                builder.check_size(DType::U8, &[axis.output, 2 * reach + 2, size_of::<Tap>()])?;
                let taps: Vec<_> =
                    (0..axis.output).map(|at| self.taps(axis, source(at).into(), stretch, reach as i64)).collect();
                builder.resample(x, number, &taps)?
            }
        };
        let Some(fill) = self.outside else { return Ok(resized) };
        let is_inside = |at| u8::from((0.0..=axis.input as f32 - 1.0).contains(&source(at))).into();
        let inside = builder.generate(DType::Bool, &[axis.output], is_inside)?;
        let inside = builder.along_axis(inside, number, builder.rank(x))?;
        formula(builder, [inside, resized], |[inside, resized]| inside.select(resized, fill))
    }

    /// The pixels within `reach` of `source`, weighted by the filter after it is widened by `1 / stretch`.
    fn taps(&self, axis: &Axis, source: f64, stretch: f64, reach: i64) -> Vec<Tap> {
        let last = axis.input as i64 - 1;
        let before = (source.floor() as i64).clamp(-reach - 1, last + reach);
        let tap = |position: i64| {
            let distance = (position as f64 - source).abs() * stretch;
            let weight = match self.filter {
                Filter::Cubic(a) if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
                Filter::Cubic(a) if distance < 2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
                _ => (1.0 - distance).max(0.0),
            };
            let index = position.clamp(0, last);
            (weight != 0.0 && (index == position || !self.exclude_outside))
                .then_some(Tap { index: index as usize, weight })
        };
        let mut taps: Vec<_> = (before + 1 - reach..=before + reach).filter_map(tap).collect();
        let total: f64 = taps.iter().map(|tap| tap.weight).sum();
        taps.iter_mut().for_each(|tap| tap.weight /= total);
        taps
    }
}
