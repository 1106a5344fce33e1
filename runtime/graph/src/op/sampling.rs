//! The operators that read images between their pixels. Pixel `i` of an axis lies at coordinate `i`.

use std::f64::consts::PI;
use std::ops::Range;

use crate::Scalar;

/// Reads images at a set of points.
///
/// Inputs `images [n, spatial.., c]`, each point's image number (an index, as for `Gather`), and its f32 or f64
/// coordinate on each of the one to four spatial axes. All but the images broadcast to `points`, and the output is
/// `[points.., c]`. The images hold floats, unless the filter is `Nearest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    pub filter: Filter,
    pub border: Border,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    /// Halves go to the even pixel.
    Nearest,
    Linear,
    /// Keys's cubic with `a = -0.75`.
    Cubic,
    /// Four lobes.
    Lanczos,
}

/// What lies beyond the ends of an axis holding `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Border {
    Constant(Scalar),
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

impl Filter {
    pub const MOST_TAPS: usize = 8;

    /// How many pixels it reads along an axis.
    pub const fn taps(self) -> usize {
        match self {
            Self::Nearest => 1,
            Self::Linear => 2,
            Self::Cubic => 4,
            Self::Lanczos => Self::MOST_TAPS,
        }
    }

    /// Writes the weight of each pixel that it reads for `coordinate`, and returns the position of the first.
    #[inline(always)]
    pub fn weigh(self, coordinate: f64, weights: &mut [f64]) -> i64 {
        const A: f64 = -0.75;
        /// Far enough to be outside any image, and near enough to be an integer.
        const FAR: f64 = (1 << 30) as f64;
        let at = if coordinate.is_nan() { -FAR } else { coordinate.clamp(-FAR, FAR) };
        let before = if self == Self::Nearest { at.round_ties_even() } else { at.floor() };
        let fraction = at - before;
        match self {
            Self::Nearest => weights[0] = 1.0,
            Self::Linear => weights[..2].copy_from_slice(&[1.0 - fraction, fraction]),
            Self::Cubic => {
                let near = |d: f64| ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0;
                let far = |d: f64| ((A * d - 5.0 * A) * d + 8.0 * A) * d - 4.0 * A;
                let all = [far(1.0 + fraction), near(fraction), near(1.0 - fraction), far(2.0 - fraction)];
                weights[..4].copy_from_slice(&all);
            }
            Self::Lanczos => weights[..8].copy_from_slice(&lanczos(fraction)),
        }
        before as i64 - (self.taps() as i64 - 1) / 2
    }
}

fn lanczos(fraction: f64) -> [f64; 8] {
    let lobes: [f64; 8] = std::array::from_fn(|tap| {
        let distance = (tap as f64 - 3.0 - fraction).abs();
        let angle = distance * PI;
        if distance < 1e-6 { 1.0 } else { angle.sin() * (angle / 4.0).sin() * 4.0 / (angle * angle) }
    });
    let total: f64 = lobes.iter().sum();
    lobes.map(|lobe| lobe / total)
}

impl Border {
    pub const ZEROS: Self = Self::Constant(Scalar::Int(0));

    /// The pixel that stands for `position` on an axis of `size`, unless the constant does.
    #[inline(always)]
    pub fn source(self, position: i64, size: i64) -> Option<usize> {
        let mirrored = |period: i64, end: i64| position.rem_euclid(period).min(end - position.rem_euclid(period));
        let pixel = match self {
            _ if (0..size).contains(&position) => position,
            Self::Constant(_) => return None,
            Self::Reflect if size > 1 => mirrored(2 * size - 2, 2 * size - 2),
            Self::Symmetric => mirrored(2 * size, 2 * size - 1),
            Self::Wrap => position.rem_euclid(size),
            Self::Edge | Self::Reflect => position.clamp(0, size - 1),
        };
        Some(pixel as usize)
    }

    /// The constant, or 0 if there is none.
    pub fn fill(self) -> Scalar {
        if let Self::Constant(fill) = self { fill } else { Scalar::Int(0) }
    }
}

/// Pools evenly spaced points in each bin of each box, as ONNX defines it.
///
/// Inputs `images [n, h, w, c]` of floats, each box's image number `[boxes]` (an index, as for `Gather`), and
/// `grids [boxes, 4]` in the images' accumulator dtype: the row and the column where the first bin starts, then the
/// height and the width of a bin. Output `[boxes, bins[0], bins[1], c]`.
///
/// A point is read linearly. One that is up to a pixel off the image moves onto it, and one further off is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RoiAlign {
    pub bins: [usize; 2],
    /// The points along each axis of a bin. Without it, one for each pixel of the bin.
    pub samples: Option<usize>,
    /// Otherwise it takes the greatest product of a pixel and its weight in any point.
    pub average: bool,
}

/// The points of one bin along one axis.
pub struct BinPoints {
    /// The coordinate of point 0, and the distance to the next.
    first: f64,
    spacing: f64,
    size: usize,
    /// The points that may be near the image, which a huge box has no more of than a large one.
    near: Range<usize>,
    /// How many points there are.
    pub count: f64,
}

impl RoiAlign {
    /// The most points that [`BinPoints::taps`] gives for an axis of `size`.
    pub fn most_points(&self, size: usize) -> usize {
        self.samples.unwrap_or(size.saturating_mul(2).saturating_add(6))
    }

    #[inline(always)]
    pub fn points(&self, start: f64, bin_size: f64, bin: usize, size: usize) -> BinPoints {
        let count = self.samples.map_or(bin_size.ceil(), |samples| samples as f64);
        let spacing = bin_size / count;
        let first = start + bin as f64 * bin_size + spacing / 2.0;
        // With a point for each pixel, neighbours are more than half a pixel apart.
        let skipped = if self.samples.is_some() { 0 } else { ((-1.0 - first) / spacing) as usize };
        let near = skipped..skipped.saturating_add(self.most_points(size)).min(count as usize);
        BinPoints { first, spacing, size, near, count }
    }
}

impl BinPoints {
    /// The two pixels around each point that is near enough to the image, with their weights.
    #[inline(always)]
    pub fn taps(&self) -> impl Iterator<Item = [(usize, f64); 2]> {
        let coordinates = self.near.clone().map(|point| self.first + point as f64 * self.spacing);
        coordinates.filter(|at| (-1.0..=self.size as f64).contains(at)).map(|at| {
            let at = at.clamp(0.0, (self.size - 1) as f64);
            let (low, fraction) = (at as usize, at - at.floor());
            [(low, 1.0 - fraction), ((low + 1).min(self.size - 1), fraction)]
        })
    }
}
