//! The shapes that one trace is right for.

use super::Size;
use super::formulas::Formula;

/// A trace's formulas and guards.
#[derive(Debug)]
pub struct Family {
    pub(super) trace: u32,
    /// Each reads only earlier ones, and has the bounds that the guards leave it.
    pub(super) formulas: Vec<(Formula, [i64; 2])>,
    pub(super) excluded: Vec<(u32, i64)>,
}

/// The value of every size of a family, for one shape in it.
pub struct Member {
    trace: u32,
    values: Vec<i64>,
}

impl Family {
    /// `symbols` are in the order in which they were opened. `None` if a guard fails.
    pub fn member(&self, symbols: &[i64]) -> Option<Member> {
        let mut values = Vec::with_capacity(self.formulas.len());
        for (formula, [least, most]) in &self.formulas {
            let value = match formula {
                Formula::Symbol(position) => *symbols.get(*position)?,
                Formula::Polynomial(polynomial) => polynomial.evaluate(&values)?,
                Formula::Quotient(dividend, divisor) => {
                    dividend.evaluate(&values)?.checked_div_euclid(divisor.evaluate(&values)?)?
                }
                Formula::Computed(function, arguments) => {
                    let arguments = arguments.iter().map(|argument| argument.evaluate(&values));
                    function.apply(arguments.collect::<Option<Vec<_>>>()?.into_iter()).ok()?
                }
            };
            values.push(Some(value).filter(|value| (least..=most).contains(&value))?);
        }
        let is_excluded = self.excluded.iter().any(|&(formula, value)| values[formula as usize] == value);
        (!is_excluded).then_some(Member { trace: self.trace, values })
    }
}

impl Member {
    /// The one member of a family without symbols.
    pub const FIXED: Self = Self { trace: 0, values: Vec::new() };

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.values[..])
    }

    pub fn get(&self, size: Size) -> i64 {
        if size.is_plain() {
            return size.value;
        }
        assert_eq!(size.trace, self.trace, "an open size is evaluated only by its own family");
        self.values[size.formula as usize]
    }

    /// [`Self::get`] of a size that is not negative.
    pub fn count(&self, size: Size) -> usize {
        self.get(size) as usize
    }
}
