//! Values that depend on open sizes and on no data.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::size::decode;
use crate::{GraphType, Result, Scalar, Size, Tensor, TensorType};

/// Makes the whole table, of this type, from the values of its parameters.
type Rule = dyn Fn(TensorType, &[i64]) -> Result<Tensor> + Send + Sync;

/// What would be a constant if no axis were open: a shape, positions, the indices of a resize. The host fills it for
/// each member of the family, so it should be no larger than an axis is long; kernels make masks from it.
#[derive(Clone)]
pub struct Table {
    ty: GraphType,
    parameters: Vec<Size>,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    /// The parameters are the elements.
    Elements,
    /// The parameters are the first element and the step.
    Progression,
    Rule(Arc<Rule>),
}

impl Table {
    pub(crate) fn empty(ty: GraphType) -> Self {
        Self::of_elements(ty, Vec::new())
    }

    pub(crate) fn of_elements(ty: GraphType, elements: Vec<Size>) -> Self {
        Self { ty, parameters: elements, kind: Kind::Elements }
    }

    pub(crate) fn of_progression(ty: GraphType, start: Size, step: i64) -> Self {
        Self { ty, parameters: vec![start, step.into()], kind: Kind::Progression }
    }

    pub(crate) fn of_rule(ty: GraphType, parameters: Vec<Size>, rule: Arc<Rule>) -> Self {
        Self { ty, parameters, kind: Kind::Rule(rule) }
    }

    pub fn ty(&self) -> &GraphType {
        &self.ty
    }

    /// The elements, if they are few and each is a size.
    pub(crate) fn elements(&self) -> Option<&[Size]> {
        matches!(self.kind, Kind::Elements).then_some(&self.parameters)
    }

    /// The first element and the step, if the elements are evenly spaced.
    pub(crate) fn progression(&self) -> Option<(Size, i64)> {
        matches!(self.kind, Kind::Progression).then(|| (self.parameters[0], self.parameters[1].present()))
    }

    /// Whether the elements may grow with the sizes. A rule's are weights or indices.
    pub(crate) fn holds_sizes(&self) -> bool {
        matches!(self.kind, Kind::Elements | Kind::Progression)
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.ty.shape().iter().chain(&self.parameters).all(|size| size.fixed().is_some())
    }

    /// The contents, with `value` of each size.
    pub fn evaluate(&self, value: impl Fn(Size) -> i64) -> Result<Tensor> {
        let parameters: Vec<_> = self.parameters.iter().map(|&size| value(size)).collect();
        let ty = self.ty.evaluate(value)?;
        match &self.kind {
            Kind::Elements => Tensor::from_fn(ty, |at| decode(parameters[at], self.ty.dtype())),
            Kind::Progression => {
                let [start, step] = [parameters[0], parameters[1]].map(i128::from);
                Tensor::from_fn(ty, |at| Scalar::Int(start + at as i128 * step))
            }
            Kind::Rule(rule) => rule(ty, &parameters),
        }
    }

    /// Tells the kinds apart, and one rule from another.
    fn kind_key(&self) -> usize {
        match &self.kind {
            Kind::Elements => 0,
            Kind::Progression => 1,
            Kind::Rule(rule) => Arc::as_ptr(rule).addr(),
        }
    }
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        (self.kind_key(), &self.ty, &self.parameters) == (other.kind_key(), &other.ty, &other.parameters)
    }
}

impl Eq for Table {}

impl Hash for Table {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.kind_key(), &self.ty, &self.parameters).hash(state);
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {:?}", self.ty, self.parameters)
    }
}
