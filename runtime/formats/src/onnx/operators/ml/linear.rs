//! Linear models.

use std::f64::consts::SQRT_2;

use megenginelite_graph::op::ReduceMode;
use megenginelite_graph::program::Action;
use megenginelite_graph::{Builder, Constant, DType, Mode, Result, Tensor, TensorType, Value, ensure};

use super::features::as_rows;
use super::scores::{Classes, Transform, numbers};
use crate::lower::formula::{formula, formulas};
use crate::onnx::operators::{Operator, op};
use crate::onnx::site::Site;

pub const OPERATORS: &[Operator] = &[op("LinearClassifier", 1, classifier), op("LinearRegressor", 1, regressor)];

pub struct Linear {
    /// A row for each intercept.
    coefficients: Constant,
    intercepts: Constant,
}

impl Linear {
    /// Without intercepts, each of the `targets` has 0.
    pub fn new(coefficients: &[f64], intercepts: &[f64], targets: usize) -> Result<Self> {
        let fits = !coefficients.is_empty()
            && coefficients.len().is_multiple_of(targets)
            && [0, targets].contains(&intercepts.len());
        ensure!(fits, InvalidModel, "the coefficients and intercepts do not fit {targets} targets");
        let constant = |shape: &[usize], values: &[f64]| {
            let value = |at: usize| values.get(at).copied().unwrap_or(0.0).into();
            Tensor::from_fn(TensorType::new(DType::F32, shape)?, value).map(Constant::new)
        };
        let coefficients = constant(&[targets, coefficients.len() / targets], coefficients)?;
        Ok(Self { coefficients, intercepts: constant(&[targets], intercepts)? })
    }

    fn scores(&self, builder: &mut Builder, x: Value) -> Result<Value> {
        let (x, expected) = (as_rows(builder, x)?, self.coefficients.ty().shape()[1]);
        let [_, given] = builder.dims(x)?;
        ensure!(given == expected, InvalidModel, "it takes {expected} features, not {given}");
        let (x, coefficients) = (builder.cast(x, DType::F32)?, builder.constant(self.coefficients.clone())?);
        let (weights, intercepts) =
            (builder.transpose_matrix(coefficients)?, builder.constant(self.intercepts.clone())?);
        let sums = builder.matmul(x, weights)?;
        builder.add(sums, intercepts)
    }

    pub fn regressor(self, transform: Transform) -> Action {
        Action::lower(move |builder, args| {
            let scores = self.scores(builder, args.get(0)?)?;
            transform.lower(builder, scores)
        })
    }

    /// There is a target for each class, or one for the second of two.
    pub fn classifier(self, classes: Classes, transform: Transform) -> Result<Action> {
        let (targets, count) = (self.intercepts.ty().count(), classes.count());
        ensure!(
            targets == count || (targets, count) == (1, 2),
            InvalidModel,
            "{targets} scores do not fit {count} classes"
        );
        Ok(Action::lower(move |builder, args| {
            let raw = self.scores(builder, args.get(0)?)?;
            let (best, scores) = if targets < count {
                // As `Transform::of_pair`.
                let whole = f64::from(transform != Transform::Logistic);
                let [best, other] = formulas(builder, [raw], |[raw]| [raw.gt(0.0).cast(DType::I64), whole - raw])?;
                let (pair, is_applied) = (builder.concat(&[other, raw], 1)?, [Transform::Logistic, Transform::Probit]);
                (best, if is_applied.contains(&transform) { transform.lower(builder, pair)? } else { pair })
            } else {
                (builder.reduce(ReduceMode::ArgMax, raw, &[1])?, transform.lower(builder, raw)?)
            };
            let (labels, best) = (builder.vector(classes.labels())?, builder.squeeze(best, 1)?);
            Ok([builder.gather(labels, best, 0)?, scores])
        }))
    }
}

impl Transform {
    /// [`Self::apply`] to each row of a matrix.
    fn lower(self, builder: &mut Builder, scores: Value) -> Result<Value> {
        match self {
            Self::Probit => formula(builder, [scores], |[share]| (share * 2.0).unary(Mode::ErfcInv) * -SQRT_2),
            _ if builder.size(scores, 1)? == 1 => Ok(scores),
            Self::None => Ok(scores),
            Self::Logistic => builder.unary(Mode::Sigmoid, scores),
            Self::Softmax => builder.softmax(scores, 1, false),
            Self::SoftmaxZero => {
                let kept = formula(builder, [scores], |[score]| score.abs().le(1e-7).select(f64::NEG_INFINITY, score))?;
                builder.softmax(kept, 1, false)
            }
        }
    }
}

fn classifier(site: &mut Site) -> Result<Action> {
    // It says only how the model was trained.
    site.without_effect(&["multi_class"]);
    let (classes, transform) = (Classes::read(site, "classlabels_ints")?, Transform::read(site)?);
    let (coefficients, intercepts) = (numbers(site, "coefficients")?, numbers(site, "intercepts")?);
    let targets = if intercepts.is_empty() { classes.count() } else { intercepts.len() };
    Linear::new(&coefficients, &intercepts, targets)?.classifier(classes, transform)
}

fn regressor(site: &mut Site) -> Result<Action> {
    let (targets, transform) = (site.count("targets")?.unwrap_or(1), Transform::read(site)?);
    let (coefficients, intercepts) = (numbers(site, "coefficients")?, numbers(site, "intercepts")?);
    Ok(Linear::new(&coefficients, &intercepts, targets)?.regressor(transform))
}
