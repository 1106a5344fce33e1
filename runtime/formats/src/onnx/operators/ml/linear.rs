//! Linear models.

use megenginelite_graph::program::Action;
use megenginelite_graph::{DType, Limits, Result, Tensor, ensure};

use super::scores::{Classes, Rows, Transform, best, dot, numbers};
use crate::onnx::operators::{Operator, host};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[host("LinearClassifier", 1, classifier), host("LinearRegressor", 1, regressor)];

pub struct Linear {
    /// A row for each intercept.
    coefficients: Vec<f64>,
    intercepts: Vec<f64>,
    limits: Limits,
}

impl Linear {
    /// Without intercepts, each of the `targets` has 0.
    pub fn new(site: &Site, coefficients: Vec<f64>, mut intercepts: Vec<f64>, targets: usize) -> Result<Self> {
        let fits = !coefficients.is_empty()
            && coefficients.len().is_multiple_of(targets)
            && [0, targets].contains(&intercepts.len());
        ensure!(fits, InvalidModel, "the coefficients and intercepts do not fit {targets} targets");
        intercepts.resize(targets, 0.0);
        Ok(Self { coefficients, intercepts, limits: site.limits() })
    }

    fn scores(&self, x: &Tensor) -> Result<Rows> {
        let (features, targets) = (Rows::features(x)?, self.intercepts.len());
        features.check_width(self.coefficients.len() / targets)?;
        features.map(targets, self.limits, |row, scores| {
            let rows = self.coefficients.chunks_exact(row.len()).zip(&self.intercepts);
            scores
                .iter_mut()
                .zip(rows)
                .for_each(|(score, (weights, intercept))| *score = dot(row, weights) + intercept);
        })
    }

    pub fn regressor(self, transform: Transform) -> Action {
        Action::host(move |args| {
            let mut scores = self.scores(&args.get(0)?)?;
            scores.iter_mut().for_each(|row| transform.apply(row));
            scores.to_tensor(DType::F32)
        })
    }

    /// There is a target for each class, or one for the second of two.
    pub fn classifier(self, classes: Classes, transform: Transform) -> Result<Action> {
        let (targets, count) = (self.intercepts.len(), classes.count());
        ensure!(
            targets == count || (targets, count) == (1, 2),
            InvalidModel,
            "{targets} scores do not fit {count} classes"
        );
        Ok(Action::host(move |args| {
            classes.outputs(&self.scores(&args.get(0)?)?, count, self.limits, |raw, scores| {
                if targets < count {
                    scores.copy_from_slice(&transform.of_pair(raw[0], true));
                    return usize::from(raw[0] > 0.0);
                }
                scores.copy_from_slice(raw);
                transform.apply(scores);
                best(raw)
            })
        }))
    }
}

fn classifier(site: &mut Site) -> Result<Action> {
    // It says only how the model was trained.
    site.without_effect(&["multi_class"]);
    let (classes, transform) = (Classes::read(site, "classlabels_ints")?, Transform::read(site)?);
    let (coefficients, intercepts) = (numbers(site, "coefficients")?, numbers(site, "intercepts")?);
    let targets = if intercepts.is_empty() { classes.count() } else { intercepts.len() };
    Linear::new(site, coefficients, intercepts, targets)?.classifier(classes, transform)
}

fn regressor(site: &mut Site) -> Result<Action> {
    let (targets, transform) = (site.count("targets")?.unwrap_or(1), Transform::read(site)?);
    let (coefficients, intercepts) = (numbers(site, "coefficients")?, numbers(site, "intercepts")?);
    Ok(Linear::new(site, coefficients, intercepts, targets)?.regressor(transform))
}
