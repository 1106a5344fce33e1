//! Support vector machines, laid out as LIBSVM has them.

use std::ops::Range;

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Limits, Result, Tensor, ensure};

use super::linear::Linear;
use super::scores::{Classes, Rows, Transform, best, dot, logistic, numbers};
use crate::onnx::operators::{Operator, host};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[host("SVMClassifier", 1, classifier), host("SVMRegressor", 1, regressor)];

/// Of two vectors, and gamma, the offset and the degree.
type Kernel = fn(&[f64], &[f64], [f64; 3]) -> f64;

const KERNELS: [(&str, Kernel); 4] = [
    ("LINEAR", |x, y, _| dot(x, y)),
    ("POLY", |x, y, [gamma, offset, degree]| (gamma * dot(x, y) + offset).powf(degree)),
    ("RBF", |x, y, [gamma, ..]| (-gamma * x.iter().zip(y).map(|(x, y)| (x - y) * (x - y)).sum::<f64>()).exp()),
    ("SIGMOID", |x, y, [gamma, offset, _]| (gamma * dot(x, y) + offset).tanh()),
];

struct Machine {
    kernel: Kernel,
    parameters: [f64; 3],
    vectors: Vec<f64>,
    count: usize,
    coefficients: Vec<f64>,
    /// At least one.
    intercepts: Vec<f64>,
    transform: Transform,
    limits: Limits,
}

impl Machine {
    fn read(site: &mut Site, count: usize) -> Result<Self> {
        let (given, vectors) = (numbers(site, "kernel_params")?, numbers(site, "support_vectors")?);
        let (coefficients, intercepts) = (numbers(site, "coefficients")?, numbers(site, "rho")?);
        let fits = count == 0 || !vectors.is_empty() && vectors.len().is_multiple_of(count);
        ensure!(fits, InvalidModel, "{} numbers do not make {count} support vectors", vectors.len());
        ensure!(!intercepts.is_empty(), InvalidModel, "the attribute rho is missing");
        Ok(Self {
            kernel: site.choice("kernel_type", &KERNELS)?,
            parameters: std::array::from_fn(|index| given.get(index).copied().unwrap_or(0.0)),
            transform: Transform::read(site)?,
            limits: site.limits(),
            vectors,
            count,
            coefficients,
            intercepts,
        })
    }

    /// The samples, once they are known to be as long as the vectors.
    fn features(&self, x: &Tensor) -> Result<Rows> {
        let features = Rows::features(x)?;
        features.check_width(self.vectors.len() / self.count).map(|()| features)
    }

    /// The kernel of a sample with each support vector.
    fn similarities(&self, sample: &[f64]) -> Vec<f64> {
        self.vectors.chunks_exact(sample.len()).map(|vector| (self.kernel)(sample, vector, self.parameters)).collect()
    }

    /// What a machine with no support vectors is.
    fn into_linear(self, targets: usize) -> Result<Linear> {
        Linear::new(&self.coefficients, &vec![self.intercepts[0]; targets], targets)
    }
}

fn regressor(site: &mut Site) -> Result<Action> {
    let (count, is_one_class) = (site.count_unless_zero("n_supports")?.unwrap_or(0), site.flag("one_class")?);
    let mut machine = Machine::read(site, count)?;
    if count == 0 {
        // The coefficients then act as one vector of weight 1.
        ensure!(!machine.coefficients.is_empty(), InvalidModel, "the attribute coefficients is missing");
        machine = Machine {
            kernel: KERNELS[0].1,
            vectors: machine.coefficients,
            count: 1,
            coefficients: vec![1.0],
            ..machine
        };
    }
    ensure!(machine.coefficients.len() >= count, InvalidModel, "there are too few coefficients for {count} vectors");
    Ok(Action::host(move |args| {
        let scores = machine.features(&args.get(0)?)?.map(1, machine.limits, |sample, score| {
            let margin = dot(&machine.similarities(sample), &machine.coefficients) + machine.intercepts[0];
            score[0] = if !is_one_class {
                margin
            } else if margin > 0.0 {
                1.0
            } else {
                -1.0
            };
        });
        scores?.to_tensor(DType::F32)
    }))
}

fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

/// A machine for each pair of classes, which votes for one of them.
struct OneAgainstOne {
    machine: Machine,
    /// The positions of each class's vectors.
    members: Vec<Range<usize>>,
    /// For each pair, the slope and the offset of a sigmoid that makes its margin a probability. May be empty.
    calibration: Vec<(f64, f64)>,
}

impl OneAgainstOne {
    fn score_count(&self) -> usize {
        if self.calibration.is_empty() { pairs(self.members.len()).count().max(2) } else { self.members.len() }
    }

    fn margins(&self, sample: &[f64]) -> Vec<f64> {
        let Machine { coefficients, count, intercepts, .. } = &self.machine;
        let similarities = self.machine.similarities(sample);
        // A class's vectors have a row of coefficients for each of the other classes.
        let side = |class: usize, row: usize| {
            let members = self.members[class].clone();
            dot(&coefficients[row * count..][members.clone()], &similarities[members])
        };
        let margin = |((first, second), intercept)| side(first, second - 1) + side(second, first) + intercept;
        pairs(self.members.len()).zip(intercepts.iter().copied()).map(margin).collect()
    }

    fn classify(&self, sample: &[f64], scores: &mut [f64]) -> usize {
        let (margins, transform, classes) = (self.margins(sample), self.machine.transform, self.members.len());
        let mut votes = vec![0.0; classes];
        for ((first, second), &margin) in pairs(classes).zip(&margins) {
            votes[if margin > 0.0 { first } else { second }] += 1.0;
        }
        match margins[..] {
            _ if !self.calibration.is_empty() => {
                let chance = |(margin, (slope, offset)): (&f64, &(f64, f64))| logistic(-(margin * slope + offset));
                couple(margins.iter().zip(&self.calibration).map(chance), scores);
                transform.apply(scores);
            }
            [margin] => scores.copy_from_slice(&transform.of_pair(margin, transform != Transform::None)),
            _ => {
                scores.copy_from_slice(&margins);
                transform.apply(scores);
            }
        }
        best(&votes)
    }
}

/// Each class's probability, from the chance that the first of each pair beats the second: Wu, Lin and Weng's second
/// method (2004), which minimises `p Q p` one coordinate at a time. It stops as early as LIBSVM's does, to agree with it.
fn couple(chances: impl Iterator<Item = f64>, probabilities: &mut [f64]) {
    const SWEEPS: usize = 100;
    const SUREST: f64 = 1e-7;
    let classes = probabilities.len();
    let mut q = vec![vec![0.0; classes]; classes];
    for ((first, second), wins) in pairs(classes).zip(chances.map(|chance| chance.clamp(SUREST, 1.0 - SUREST))) {
        let loses = 1.0 - wins;
        q[first][first] += loses * loses;
        q[second][second] += wins * wins;
        (q[first][second], q[second][first]) = (-wins * loses, -wins * loses);
    }
    // At the minimum, every element of `Q p` equals `p Q p`.
    let residuals = |p: &[f64]| {
        let gradient: Vec<_> = q.iter().map(|row| dot(row, p)).collect();
        let objective = dot(&gradient, p);
        gradient.into_iter().map(move |slope| objective - slope)
    };
    probabilities.fill(1.0 / classes as f64);
    for _ in 0..SWEEPS {
        if residuals(probabilities).all(|residual| residual.abs() < 0.005 / classes as f64) {
            break;
        }
        for class in 0..classes {
            let step = residuals(probabilities).nth(class).unwrap_or(0.0) / q[class][class];
            probabilities[class] += step;
            probabilities.iter_mut().for_each(|probability| *probability /= 1.0 + step);
        }
    }
}

fn classifier(site: &mut Site) -> Result<Action> {
    let (classes, sizes) = (Classes::read(site, "classlabels_ints")?, site.counts("vectors_per_class", 0)?);
    let (slopes, offsets) = (numbers(site, "prob_a")?, numbers(site, "prob_b")?);
    let machine = Machine::read(site, sizes.iter().sum())?;
    let (count, transform) = (classes.count(), machine.transform);
    if machine.count == 0 {
        return machine.into_linear(count)?.classifier(classes, transform);
    }
    let pair_count = count * (count - 1) / 2;
    let fits = count > 1
        && sizes.len() == count
        && machine.coefficients.len() / machine.count >= count - 1
        && machine.intercepts.len() >= pair_count
        && slopes.len() == offsets.len()
        && (slopes.is_empty() || slopes.len() >= pair_count);
    ensure!(fits, InvalidModel, "the vectors, coefficients, rho and probabilities do not fit {count} classes");
    let members = sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end)).collect();
    let voters = OneAgainstOne { machine, members, calibration: slopes.into_iter().zip(offsets).collect() };
    Ok(Action::host(move |args| {
        let (features, limits) = (voters.machine.features(&args.get(0)?)?, voters.machine.limits);
        classes.outputs(&features, voters.score_count(), limits, |sample, scores| voters.classify(sample, scores))
    }))
}
