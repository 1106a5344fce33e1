//! Elementwise expressions: the body of a `Map`, and the epilogue of a `Conv` or `MatMul`.

use std::fmt;
use std::sync::Arc;

use crate::{DType, Mode, Result, Scalar, bail, ensure};

/// One step of an [`Expr`]. The numbers in `Cast` and `Apply` are positions of earlier terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    Input(usize),
    /// Already cast to the term's dtype.
    Literal(Scalar),
    /// As [`Element`](crate::Element) converts; to bool, whether the value is not 0.
    Cast(usize),
    Apply(Mode, Vec<usize>),
}

/// Well-typed terms in evaluation order; the last is the result.
///
/// A back end may keep an f16 or bf16 `Apply` in f32, and may fuse a multiplication with an addition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expr {
    /// Shared, since every pass copies every node.
    terms: Arc<Vec<(Term, DType)>>,
}

impl Expr {
    /// A plain copy.
    pub fn identity(dtype: DType) -> Self {
        Self { terms: vec![(Term::Input(0), dtype)].into() }
    }

    /// Input 0, cast.
    pub fn conversion(from: DType, to: DType) -> Self {
        let mut expr = Self::identity(from);
        expr.cast(0, to);
        expr
    }

    /// `mode` of inputs 0, 1, ...
    pub fn of_mode(mode: Mode, inputs: &[DType]) -> Result<Self> {
        let mut expr = Self::default();
        let arguments: Vec<_> = inputs.iter().enumerate().map(|(index, &dtype)| expr.input(index, dtype)).collect();
        expr.apply(mode, &arguments)?;
        Ok(expr)
    }

    pub fn terms(&self) -> &[(Term, DType)] {
        &self.terms
    }

    /// The result's dtype. The expression must not be empty.
    pub fn dtype(&self) -> DType {
        self.terms[self.terms.len() - 1].1
    }

    pub fn is_identity(&self) -> bool {
        matches!(self.terms[..], [(Term::Input(0), _)])
    }

    pub fn input(&mut self, index: usize, dtype: DType) -> usize {
        self.intern(Term::Input(index), dtype)
    }

    pub fn literal(&mut self, value: Scalar, dtype: DType) -> usize {
        self.intern(Term::Literal(value.cast(dtype)), dtype)
    }

    pub fn cast(&mut self, term: usize, dtype: DType) -> usize {
        if self.terms[term].1 == dtype { term } else { self.intern(Term::Cast(term), dtype) }
    }

    pub fn apply(&mut self, mode: Mode, arguments: &[usize]) -> Result<usize> {
        let name = mode.name();
        ensure!(arguments.len() == mode.arity(), InvalidModel, "{name} takes {} inputs", mode.arity());
        let dtypes: Vec<_> = arguments.iter().map(|&term| self.terms[term].1).collect();
        let operands = match (mode, &dtypes[..]) {
            (Mode::Select, [DType::Bool, rest @ ..]) => rest,
            (Mode::Select, _) => bail!(InvalidModel, "the condition is {}, not bool", dtypes[0]),
            (_, all) => all,
        };
        let dtype = operands[0];
        if let Some(other) = operands.iter().find(|&&other| other != dtype) {
            bail!(InvalidModel, "{name} cannot mix {dtype} and {other}");
        }
        ensure!(mode.domain().contains(dtype), InvalidModel, "{name} does not take {dtype}");
        Ok(self.intern(Term::Apply(mode, arguments.to_vec()), if mode.is_predicate() { DType::Bool } else { dtype }))
    }

    /// Appends a term of another expression as `dtype`, whose earlier terms are here at the positions `placed`.
    pub fn add(&mut self, term: &Term, dtype: DType, placed: &[usize]) -> Result<usize> {
        Ok(match term.renumbered(placed) {
            Term::Input(index) => self.input(index, dtype),
            Term::Literal(value) => self.literal(value, dtype),
            Term::Cast(argument) => self.cast(argument, dtype),
            Term::Apply(mode, arguments) => self.apply(mode, &arguments)?,
        })
    }

    /// Appends `other`, with its input `i` replaced by the term `inputs[i]`, and returns its result.
    pub fn inline(&mut self, other: &Self, inputs: &[usize]) -> usize {
        let mut placed: Vec<usize> = Vec::with_capacity(other.terms.len());
        for (term, dtype) in other.terms() {
            placed.push(match term {
                Term::Input(index) => inputs[*index],
                _ => self.intern(term.renumbered(&placed), *dtype),
            });
        }
        placed[placed.len() - 1]
    }

    /// The expression whose result is the term `result`, without the terms that it does not need.
    #[must_use]
    pub fn ending_at(&self, result: usize) -> Self {
        let mut needed = vec![false; result + 1];
        needed[result] = true;
        for position in (0..=result).rev() {
            if needed[position] {
                self.terms[position].0.arguments().iter().for_each(|&argument| needed[argument] = true);
            }
        }
        let (mut terms, mut placed) = (Vec::new(), Vec::new());
        for ((term, dtype), needed) in self.terms.iter().zip(needed) {
            placed.push(terms.len());
            if needed {
                terms.push((term.renumbered(&placed), *dtype));
            }
        }
        Self { terms: terms.into() }
    }

    /// Checks that every input read exists and has the dtype it is read as.
    pub(crate) fn check(&self, inputs: &[DType]) -> Result<()> {
        ensure!(!self.terms.is_empty(), Internal, "an empty expression");
        for (term, dtype) in self.terms() {
            if let Term::Input(index) = term {
                ensure!(inputs.get(*index) == Some(dtype), Internal, "input {index} of {self} is not {dtype}");
            }
        }
        Ok(())
    }

    fn intern(&mut self, term: Term, dtype: DType) -> usize {
        let entry = (term, dtype);
        self.terms.iter().position(|existing| *existing == entry).unwrap_or_else(|| {
            Arc::make_mut(&mut self.terms).push(entry);
            self.terms.len() - 1
        })
    }
}

impl Term {
    /// The positions of the terms that this one reads.
    pub fn arguments(&self) -> &[usize] {
        match self {
            Self::Input(_) | Self::Literal(_) => &[],
            Self::Cast(argument) => std::slice::from_ref(argument),
            Self::Apply(_, arguments) => arguments,
        }
    }

    fn renumbered(&self, placed: &[usize]) -> Self {
        match self {
            Self::Input(_) | Self::Literal(_) => self.clone(),
            Self::Cast(argument) => Self::Cast(placed[*argument]),
            Self::Apply(mode, arguments) => Self::Apply(*mode, arguments.iter().map(|&term| placed[term]).collect()),
        }
    }
}

/// The modes and casts in order, such as `add, max`.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.terms.iter().filter_map(|(term, dtype)| match term {
            Term::Cast(_) => Some(dtype.name()),
            Term::Apply(mode, _) => Some(mode.name()),
            Term::Input(_) | Term::Literal(_) => None,
        });
        let steps: Vec<_> = steps.collect();
        if steps.is_empty() { f.write_str("copy") } else { f.write_str(&steps.join(", ")) }
    }
}
