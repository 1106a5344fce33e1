//! Polynomials in a normal form, so that `batch * (length + 1) / batch` and `1 + length` are one formula.

use smallvec::SmallVec;

/// The formulas that are multiplied, in ascending order, each as often as its power.
type Monomial = SmallVec<[u32; 4]>;

/// Longer ones are of no use to a real model, and would make arithmetic slow.
const MOST_TERMS: usize = 32;
const HIGHEST_DEGREE: usize = 16;

/// Terms with coefficients other than 0, the leading one first. Each method gives `None` on overflow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Polynomial(Vec<(Monomial, i64)>);

impl Polynomial {
    pub fn number(value: i64) -> Self {
        Self(if value == 0 { Vec::new() } else { vec![(Monomial::new(), value)] })
    }

    pub fn variable(formula: u32) -> Self {
        Self(vec![(smallvec::smallvec![formula], 1)])
    }

    pub fn as_number(&self) -> Option<i64> {
        match &self.0[..] {
            [] => Some(0),
            [(monomial, value)] if monomial.is_empty() => Some(*value),
            _ => None,
        }
    }

    pub fn as_variable(&self) -> Option<u32> {
        match &self.0[..] {
            [(monomial, 1)] if monomial.len() == 1 => Some(monomial[0]),
            _ => None,
        }
    }

    fn from_terms(mut terms: Vec<(Monomial, i64)>) -> Option<Self> {
        // By degree, and then by the powers of the first variables: an order that multiplication keeps.
        terms.sort_by(|(a, _), (b, _)| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        let mut merged = Vec::new();
        for alike in terms.chunk_by(|(a, _), (b, _)| a == b) {
            let coefficient = alike.iter().try_fold(0_i64, |total, (_, part)| total.checked_add(*part))?;
            if coefficient != 0 {
                merged.push((alike[0].0.clone(), coefficient));
            }
        }
        let degree = merged.first().map_or(0, |(monomial, _)| monomial.len());
        (merged.len() <= MOST_TERMS && degree <= HIGHEST_DEGREE).then_some(Self(merged))
    }

    pub fn add(&self, other: &Self) -> Option<Self> {
        Self::from_terms([&self.0[..], &other.0].concat())
    }

    pub fn sub(&self, other: &Self) -> Option<Self> {
        self.add(&other.mul(&Self::number(-1))?)
    }

    pub fn mul(&self, other: &Self) -> Option<Self> {
        let mut terms = Vec::new();
        for (left, left_coefficient) in &self.0 {
            for (right, right_coefficient) in &other.0 {
                let mut monomial: Monomial = left.iter().chain(right).copied().collect();
                monomial.sort_unstable();
                terms.push((monomial, left_coefficient.checked_mul(*right_coefficient)?));
            }
        }
        Self::from_terms(terms)
    }

    /// Long division: `self` is the first times `divisor`, plus the second.
    pub fn divide(&self, divisor: &Self) -> Option<(Self, Self)> {
        let (leading, leading_coefficient) = divisor.0.first()?;
        let (mut quotient, mut rest) = (Self::default(), self.clone());
        for _ in 0..MOST_TERMS {
            let divided = |(monomial, coefficient): &(Monomial, i64)| {
                let times = coefficient.checked_div_euclid(*leading_coefficient)?;
                let is_whole = monomial.is_empty() || coefficient % leading_coefficient == 0;
                Some((without(monomial, leading)?, times)).filter(|_| is_whole && times != 0)
            };
            let Some(term) = rest.0.iter().find_map(divided) else { break };
            let term = Self(vec![term]);
            (quotient, rest) = (quotient.add(&term)?, rest.sub(&term.mul(divisor)?)?);
        }
        Some((quotient, rest))
    }

    pub fn evaluate(&self, values: &[i64]) -> Option<i64> {
        self.0.iter().try_fold(0_i64, |total, (monomial, coefficient)| {
            let times = |product: i64, &formula: &u32| product.checked_mul(values[formula as usize]);
            total.checked_add(monomial.iter().try_fold(*coefficient, times)?)
        })
    }

    /// Bounds on its value, from those of its variables.
    pub fn bounds(&self, of: impl Fn(u32) -> [i64; 2]) -> [i64; 2] {
        let mut total = [0_i128; 2];
        for (monomial, coefficient) in &self.0 {
            // Each term is evaluated in 64 bits, so a shape in which one is larger is no member of the family.
            let term = monomial.iter().fold([*coefficient; 2], |[low, high], &formula| {
                let [least, most] = of(formula);
                let ends = [(low, least), (low, most), (high, least), (high, most)].map(|(a, b)| a.saturating_mul(b));
                [ends.into_iter().fold(i64::MAX, i64::min), ends.into_iter().fold(i64::MIN, i64::max)]
            });
            total = [0, 1].map(|end| total[end] + i128::from(term[end]));
        }
        total.map(|end| end.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

/// `monomial` over `factors`, if it has them all.
fn without(monomial: &Monomial, factors: &Monomial) -> Option<Monomial> {
    let mut rest = monomial.clone();
    for factor in factors {
        rest.remove(rest.iter().position(|other| other == factor)?);
    }
    Some(rest)
}
