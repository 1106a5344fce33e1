use crate::mge::registry::Spec;
pub(super) const OPERATORS: &[Spec] = &[];
