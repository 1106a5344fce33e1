//! Questions about the terms of an expression.

use megenginelite_graph::{DType, Expr, Mode, Term};

/// An expression, with the number of readers of each term.
pub struct Terms<'a> {
    pub all: &'a [(Term, DType)],
    readers: Vec<usize>,
}

impl<'a> Terms<'a> {
    pub fn new(expr: &'a Expr) -> Self {
        let mut readers = vec![0; expr.terms().len()];
        expr.terms().iter().flat_map(|(term, _)| term.arguments()).for_each(|&argument| readers[argument] += 1);
        Self { all: expr.terms(), readers }
    }

    /// The one term that reads `term`, if it is read exactly once.
    pub fn only_reader(&self, term: usize) -> Option<usize> {
        let reads = |(reader, _): &(Term, DType)| reader.arguments().contains(&term);
        if self.readers[term] == 1 { self.all.iter().position(reads) } else { None }
    }

    /// The arguments of `term`, if it applies `mode` to two.
    pub fn pair(&self, term: usize, mode: Mode) -> Option<[usize; 2]> {
        match &self.all[term].0 {
            Term::Apply(applied, arguments) if *applied == mode => arguments[..].try_into().ok(),
            _ => None,
        }
    }

    /// The value of a float literal other than NaN.
    pub fn number(&self, term: usize) -> Option<f32> {
        match self.all[term] {
            (Term::Literal(value), DType::F32 | DType::F16 | DType::BF16) => Some(value.to_f64() as f32),
            _ => None,
        }
        .filter(|value| !value.is_nan())
    }

    /// The other argument and the number, if `term` applies the commutative `mode` to a number.
    pub fn with_number(&self, term: usize, mode: Mode) -> Option<(usize, f32)> {
        let [a, b] = self.pair(term, mode)?;
        self.number(b).map(|number| (a, number)).or_else(|| Some((b, self.number(a)?)))
    }

    /// Whether the last operations raise negative numbers to zero.
    pub fn ends_in_relu(&self) -> bool {
        let bounds = std::iter::successors(self.bound(self.all.len() - 1), |&(argument, _)| self.bound(argument));
        bounds.take(2).any(|(_, (low, _))| low == 0.0)
    }

    /// The argument and the bounds, if `term` is one `Min` or `Max` with a number.
    pub fn bound(&self, term: usize) -> Option<(usize, (f32, f32))> {
        let floor = self.with_number(term, Mode::Max).map(|(x, low)| (x, (low, f32::INFINITY)));
        floor.or_else(|| self.with_number(term, Mode::Min).map(|(x, high)| (x, (f32::NEG_INFINITY, high))))
    }
}

/// The bounds that clamp as `first` followed by `second` do.
pub fn narrowed(first: (f32, f32), (low, high): (f32, f32)) -> (f32, f32) {
    (first.0.max(low).min(high), first.1.max(low).min(high))
}
