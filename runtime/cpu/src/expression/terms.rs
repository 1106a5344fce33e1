//! Recognises the groups of terms that one instruction can do.

use megenginelite_graph::{DType, Expr, Mode, Term};

use crate::kernels::elementwise::Lanewise;

/// An expression, with the number of readers of each term.
pub struct Terms<'a> {
    pub all: &'a [(Term, DType)],
    readers: Vec<usize>,
}

/// How a term is computed: by a fused operation or as it stands, and from which terms.
pub type Plan = (Option<Lanewise>, Vec<usize>);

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

    /// The argument and the bounds, if `term` is one `Min` or `Max` with a number.
    pub fn bound(&self, term: usize) -> Option<(usize, (f32, f32))> {
        let floor = self.with_number(term, Mode::Max).map(|(x, low)| (x, (low, f32::INFINITY)));
        floor.or_else(|| self.with_number(term, Mode::Min).map(|(x, high)| (x, (f32::NEG_INFINITY, high))))
    }

    /// Like [`Self::bound`], but takes in the bounds before it too.
    fn clamp(&self, term: usize) -> Option<(usize, (f32, f32))> {
        let (mut x, mut bounds) = self.bound(term)?;
        while let Some((earlier, inner)) = self.bound(x).filter(|_| self.readers[x] == 1) {
            (x, bounds) = (earlier, narrowed(inner, bounds));
        }
        Some((x, bounds))
    }

    fn fused(&self, term: usize) -> Option<Plan> {
        if !matches!(self.all[term].1, DType::F32 | DType::F16 | DType::BF16) {
            return None;
        }
        if let Some((x, (low, high))) = self.clamp(term) {
            return Some((Some(Lanewise::Clamp(low, high)), vec![x]));
        }
        if let Some([x, _]) = self.pair(term, Mode::Pow).filter(|&[_, power]| self.number(power) == Some(2.0)) {
            return Some((Some(Lanewise::Apply(Mode::Mul)), vec![x, x]));
        }
        let [a, b] = self.pair(term, Mode::Add)?;
        [[a, b], [b, a]].into_iter().find_map(|[product, addend]| {
            let [left, right] = self.pair(product, Mode::Mul).filter(|_| self.readers[product] == 1)?;
            Some((Some(Lanewise::MulAdd), vec![left, right, addend]))
        })
    }

    /// A plan for each term that must be computed.
    pub fn plans(&self) -> Vec<Option<Plan>> {
        let (mut plans, mut needed) = (vec![None; self.all.len()], vec![false; self.all.len()]);
        needed[self.all.len() - 1] = true;
        for term in (0..self.all.len()).rev() {
            if needed[term] {
                let plan = self.fused(term).unwrap_or_else(|| (None, self.all[term].0.arguments().to_vec()));
                plan.1.iter().for_each(|&argument| needed[argument] = true);
                plans[term] = Some(plan);
            }
        }
        plans
    }
}

/// The bounds that clamp as `first` followed by `second` do.
pub fn narrowed(first: (f32, f32), (low, high): (f32, f32)) -> (f32, f32) {
    (first.0.max(low).min(high), first.1.max(low).min(high))
}
