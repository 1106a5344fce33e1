//! Colour conversions of pictures with channels last. Bytes use the same fixed-point arithmetic as MegEngine.

use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, DType, Mode, Result, Value, ensure};

use crate::lower::formula::{Term, formulas};
use crate::mge::layout::rearrange;
use crate::mge::node::Node;
use crate::mge::spec::{Spec, op};

pub(super) const OPERATORS: &[Spec] = &[op("CvtColor", 37, (1, 1), cvt_color)];

type Transform = for<'a> fn([Term<'a>; 3]) -> [Term<'a>; 3];

/// Where the three channels that a transform takes come from.
#[derive(Clone, Copy)]
enum Source {
    /// A picture with this many channels, of which these.
    Channels(usize, [usize; 3]),
    /// A plane of luma, then chroma at half the size both ways, whose axes are named by the text: `c` is the
    /// channel. The flag says whether U comes before V.
    Subsampled(&'static str, bool),
}

/// A source, a transform, and the channels of its result that are kept.
#[derive(Clone, Copy)]
struct Conversion(Source, Transform, &'static [usize]);

const GREY: &[usize] = &[0];
const RGB: &[usize] = &[0, 1, 2];
const BGR: &[usize] = &[2, 1, 0];
const THREE: Source = Source::Channels(3, [0, 1, 2]);
const FOUR: Source = Source::Channels(4, [0, 1, 2]);
const NV21: Source = Source::Subsampled("nhwc", false);
const NV12: Source = Source::Subsampled("nhwc", true);
const YV12: Source = Source::Subsampled("nchw", false);
const YU12: Source = Source::Subsampled("nchw", true);

/// The modes in the schema's order.
const MODES: [Conversion; 32] = [
    Conversion(THREE, grey, GREY),
    Conversion(THREE, to_yuv, RGB),
    Conversion(THREE, from_yuv, RGB),
    Conversion(Source::Channels(1, [0; 3]), same, RGB),
    Conversion(FOUR, same, RGB),
    Conversion(FOUR, same, BGR),
    Conversion(FOUR, grey, GREY),
    Conversion(THREE, same, BGR),
    Conversion(Source::Channels(3, [2, 1, 0]), grey, GREY),
    Conversion(THREE, same, BGR),
    Conversion(NV21, same, GREY),
    Conversion(NV21, from_full_range, RGB),
    Conversion(NV21, from_full_range, BGR),
    Conversion(NV12, same, GREY),
    Conversion(NV12, from_full_range, RGB),
    Conversion(NV12, from_full_range, BGR),
    Conversion(YV12, same, GREY),
    Conversion(YV12, from_full_range, RGB),
    Conversion(YV12, from_full_range, BGR),
    Conversion(YU12, same, GREY),
    Conversion(YU12, from_full_range, RGB),
    Conversion(YU12, from_full_range, BGR),
    Conversion(NV21, from_full_range, RGB),
    Conversion(NV21, from_full_range, BGR),
    Conversion(NV21, from_bt601, RGB),
    Conversion(NV21, from_bt601, BGR),
    Conversion(NV12, from_bt601, RGB),
    Conversion(NV12, from_bt601, BGR),
    Conversion(YV12, from_bt601, RGB),
    Conversion(YV12, from_bt601, BGR),
    Conversion(YU12, from_bt601, RGB),
    Conversion(YU12, from_bt601, BGR),
];

fn shift(x: Term, bits: f64) -> Term {
    x.binary(Mode::Shr, bits)
}

/// A sum of products with coefficients. For integers these have 14 binary places, and the sum is rounded.
fn mix<'a, const N: usize>(terms: [(Term<'a>, f64); N]) -> Term<'a> {
    let is_float = terms[0].0.dtype().is_float();
    let products = terms.map(|(x, factor)| x * if is_float { factor } else { (factor * 16384.0).round() });
    let sum = products[1..].iter().fold(products[0], |sum, &product| sum + product);
    if is_float { sum } else { shift(sum + 8192.0, 14.0) }
}

/// The chroma of grey.
fn neutral(x: Term) -> f64 {
    if x.dtype().is_float() { 0.5 } else { 128.0 }
}

fn same(channels: [Term; 3]) -> [Term; 3] {
    channels
}

fn grey([r, g, b]: [Term; 3]) -> [Term; 3] {
    [mix([(r, 0.299), (g, 0.587), (b, 0.114)]); 3]
}

/// MegEngine weighs the first channel as blue here, whatever the mode's name says; so does `from_yuv`.
fn to_yuv([b, g, r]: [Term; 3]) -> [Term; 3] {
    let [y, ..] = grey([r, g, b]);
    [y, mix([(b - y, 0.492)]) + neutral(y), mix([(r - y, 0.877)]) + neutral(y)]
}

fn from_yuv([y, u, v]: [Term; 3]) -> [Term; 3] {
    let (u, v) = (u - neutral(y), v - neutral(y));
    [y + mix([(u, 2.032)]), y + mix([(v, -0.581), (u, -0.395)]), y + mix([(v, 1.14)])]
}

fn from_full_range([y, u, v]: [Term; 3]) -> [Term; 3] {
    let (u, v) = (u - 128.0, v - 128.0);
    [y + shift(359.0 * v, 8.0), y - shift(88.0 * u + 183.0 * v, 8.0), y + shift(454.0 * u, 8.0)]
}

fn from_bt601([y, u, v]: [Term; 3]) -> [Term; 3] {
    let (y, u, v) = (shift(y * (257.0 * 18997.0), 16.0) - 1160.0, u - 128.0, v - 128.0);
    [y + 102.0 * v, y - 25.0 * u - 52.0 * v, y + 128.0 * u].map(|channel| shift(channel, 6.0))
}

impl Source {
    /// Three tensors `[n, height, width, 1]`.
    fn channels(self, builder: &mut Builder, x: Value) -> Result<[Value; 3]> {
        let [n, rows, width, _] = builder.dims(x)?;
        let (layout, u_first) = match self {
            Self::Channels(count, order) => {
                let channels = builder.split(x, 3, &vec![1; count])?;
                return Ok(order.map(|channel| channels[channel]));
            }
            Self::Subsampled(layout, u_first) => (layout, u_first),
        };
        ensure!(rows % 3 == 0 && width % 2 == 0, InvalidModel, "{rows}x{width} is no luma plane with its chroma");
        let parts = builder.split(x, 1, &[rows / 3 * 2, rows / 3])?;
        let mut sizes = vec![n, rows / 3, width / 2];
        sizes.insert(layout.find('c').unwrap_or(1), 2.into());
        let chroma = builder.reshape(parts[1], &sizes)?;
        let chroma = rearrange(builder, chroma, layout, "n h w c")?;
        let chroma = builder.repeat_each(chroma, 1, 2)?;
        let chroma = builder.repeat_each(chroma, 2, 2)?;
        let chroma = builder.split(chroma, 3, &[1, 1])?;
        Ok([parts[0], chroma[usize::from(!u_first)], chroma[usize::from(u_first)]])
    }
}

fn cvt_color(node: &mut Node) -> Result<Action> {
    let Conversion(source, transform, kept) = node.choice("mode", &MODES, 0)?;
    Ok(Action::lower(move |builder, inputs| {
        let x = inputs.get(0)?;
        let (dtype, channels) = (builder.dtype(x), source.channels(builder, x)?);
        let channels = formulas(builder, channels, |channels| match dtype {
            DType::U8 => transform(channels.map(|x| x.cast(DType::I32))).map(|y| y.clamp(0.0, 255.0).cast(dtype)),
            _ => transform(channels),
        })?;
        builder.concat(&kept.iter().map(|&channel| channels[channel]).collect::<Vec<_>>(), 3)
    }))
}
