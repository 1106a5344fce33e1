//! What the classifiers and regressors share: rows of features in, and rows of scores out.

use megenginelite_graph::{DType, Limits, Result, Tensor, TensorType, bail, ensure};

use crate::onnx::site::Site;

/// A row of numbers for each sample. It has at least one column.
pub struct Rows {
    values: Vec<f64>,
    width: usize,
}

impl Rows {
    /// A vector is one sample.
    pub fn features(x: &Tensor) -> Result<Self> {
        let (&[width @ (1..)] | &[_, width @ (1..)]) = x.shape() else {
            bail!(InvalidModel, "{} is not a row of features, or a matrix of them", x.ty());
        };
        Ok(Self { values: x.to_vec()?, width })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn check_width(&self, expected: usize) -> Result<()> {
        ensure!(self.width == expected, InvalidModel, "it takes {expected} features, not {}", self.width);
        Ok(())
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[f64]> {
        self.values.chunks_exact(self.width)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut [f64]> {
        self.values.chunks_exact_mut(self.width)
    }

    /// As many rows again, each of which `fill` makes from this one's and from zeros.
    pub fn map(&self, width: usize, limits: Limits, mut fill: impl FnMut(&[f64], &mut [f64])) -> Result<Self> {
        let ty = TensorType::new(DType::F64, [self.iter().len(), width])?;
        limits.check_memory(ty.bytes())?;
        let mut made = Self { values: vec![0.0; ty.count()], width };
        self.iter().zip(made.iter_mut()).for_each(|(row, made)| fill(row, made));
        Ok(made)
    }

    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        Tensor::from_fn(TensorType::new(dtype, [self.iter().len(), self.width])?, |at| self.values[at].into())
    }
}

/// A list of floats, which later versions may give as a tensor of doubles. Empty if it is not given.
pub fn numbers(site: &mut Site, name: &str) -> Result<Vec<f64>> {
    let list = site.floats(name)?.unwrap_or_default();
    match site.tensor(&format!("{name}_as_tensor"))? {
        Some(tensor) => tensor.to_vec(),
        None => Ok(list.into_iter().map(f64::from).collect()),
    }
}

pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// The first of the greatest.
pub fn best(scores: &[f64]) -> usize {
    (1..scores.len()).fold(0, |best, at| if scores[at] > scores[best] { at } else { best })
}

pub fn logistic(score: f64) -> f64 {
    1.0 / (1.0 + (-score).exp())
}

/// The inverse of the normal distribution function, by bisection.
fn probit(probability: f64) -> f64 {
    if probability <= 0.0 || probability >= 1.0 || probability.is_nan() {
        return (probability / (1.0 - probability)).ln();
    }
    let is_below = |x: f64| libm::erfc(-x / std::f64::consts::SQRT_2) / 2.0 < probability;
    (0..48).fold(0.0, |x, halvings| x + libm::ldexp(if is_below(x) { 32.0 } else { -32.0 }, -halvings))
}

/// What is done to the scores last, in the order of its numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which a score of 0 stays 0.
    SoftmaxZero,
    Probit,
}

impl Transform {
    pub const NAMES: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub fn read(site: &mut Site) -> Result<Self> {
        site.choice("post_transform", &Self::NAMES)
    }

    pub fn apply(self, scores: &mut [f64]) {
        match self {
            Self::Probit => scores.iter_mut().for_each(|score| *score = probit(*score)),
            // ONNX Runtime leaves a lone score alone, and exporters count on that.
            _ if scores.len() == 1 => {}
            Self::None => {}
            Self::Logistic => scores.iter_mut().for_each(|score| *score = logistic(*score)),
            Self::Softmax | Self::SoftmaxZero => {
                let greatest = scores[best(scores)];
                for score in scores.iter_mut() {
                    let is_left_out = self == Self::SoftmaxZero && score.abs() <= 1e-7;
                    *score = if is_left_out { 0.0 } else { (*score - greatest).exp() };
                }
                let total: f64 = scores.iter().sum();
                scores.iter_mut().for_each(|score| *score /= total);
            }
        }
    }

    /// The scores of two classes from the second one's, which is a probability or else a signed margin.
    pub fn of_pair(self, score: f64, is_probability: bool) -> [f64; 2] {
        match self {
            Self::Logistic => [-score, score].map(logistic),
            Self::Probit => [1.0 - score, score].map(probit),
            _ => [f64::from(is_probability) - score, score],
        }
    }
}

/// A classifier's labels. There is at least one.
pub struct Classes(Vec<i64>);

impl Classes {
    pub fn read(site: &mut Site, name: &str) -> Result<Self> {
        ensure!(site.texts("classlabels_strings")?.is_none_or(|names| names.is_empty()), Unsupported, "strings");
        let labels = site.required(name, Site::ints)?;
        ensure!(!labels.is_empty(), InvalidModel, "there are no classes");
        Ok(Self(labels))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn labels(&self) -> &[i64] {
        &self.0
    }

    /// Both outputs. `classify` fills `width` scores from a row, and returns the position of its class.
    pub fn outputs(
        &self,
        rows: &Rows,
        width: usize,
        limits: Limits,
        mut classify: impl FnMut(&[f64], &mut [f64]) -> usize,
    ) -> Result<[Tensor; 2]> {
        let mut labels = Vec::new();
        let scores = rows.map(width, limits, |row, scores| labels.push(self.0[classify(row, scores)]))?;
        Ok([Tensor::from_slice(&[labels.len()], &labels)?, scores.to_tensor(DType::F32)?])
    }
}
