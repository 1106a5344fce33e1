//! Arithmetic on sizes, and what they have in common with `usize`.

use std::fmt;
use std::hash::Hash;
use std::iter::{Product, Sum};
use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Rem, Sub};

use super::formulas::{Operation, Relation, with_formulas};
use super::{IntoSize, Size};

impl Size {
    #[inline(never)]
    fn combine(self, operation: Operation, other: Self) -> Self {
        if self.is_plain() && other.is_plain() {
            return Self::number(operation.saturating(self.value, other.value));
        }
        with_formulas(|formulas| formulas.combine(self, operation, other))
    }

    /// At a tie it is `self`, so put first the one that is more often the least.
    #[must_use]
    pub fn min(self, other: impl IntoSize) -> Self {
        let other = other.into();
        let (least, greatest) = if self.value <= other.value { (self, other) } else { (other, self) };
        least.require(Relation::AtMost, greatest);
        least
    }

    /// At a tie it is `self`, so put first the one that is more often the greatest.
    #[must_use]
    pub fn max(self, other: impl IntoSize) -> Self {
        let other = other.into();
        let (least, greatest) = if self.value >= other.value { (other, self) } else { (self, other) };
        least.require(Relation::AtMost, greatest);
        greatest
    }

    #[must_use]
    pub fn clamp(self, low: impl IntoSize, high: impl IntoSize) -> Self {
        self.max(low).min(high)
    }

    /// The difference, unless it is negative.
    pub fn checked_sub(self, other: impl IntoSize) -> Option<Self> {
        (self >= other).then(|| self - other)
    }

    /// The difference, or 0 if it is negative.
    #[must_use]
    pub fn saturating_sub(self, other: impl IntoSize) -> Self {
        (self - other).max(0)
    }

    #[must_use]
    pub fn div_ceil(self, divisor: impl IntoSize) -> Self {
        (self + (divisor.into() - 1)) / divisor
    }

    #[must_use]
    pub fn next_multiple_of(self, unit: impl IntoSize) -> Self {
        self.div_ceil(unit) * unit
    }

    /// Whether `divisor` is positive and leaves no remainder.
    pub fn is_multiple_of(self, divisor: impl IntoSize) -> bool {
        divisor.into() > 0 && self % divisor == 0
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $operator:ident $method:ident;)*) => {$(
        $(#[$doc])*
        impl<T: IntoSize> $operator<T> for Size {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.combine(Operation::$operator, other.into())
            }
        }
    )*};
}

operators! {
    Add add;
    Sub sub;
    Mul mul;
    /// Rounds down. A divisor that is not positive gives 0.
    Div div;
}

impl<T: IntoSize> Rem<T> for Size {
    type Output = Self;

    fn rem(self, divisor: T) -> Self {
        self - self / divisor * divisor
    }
}

impl Neg for Size {
    type Output = Self;

    fn neg(self) -> Self {
        Self::ZERO - self
    }
}

impl<T: IntoSize> AddAssign<T> for Size {
    fn add_assign(&mut self, other: T) {
        *self = *self + other;
    }
}

impl<T: IntoSize> MulAssign<T> for Size {
    fn mul_assign(&mut self, other: T) {
        *self = *self * other;
    }
}

macro_rules! folds {
    ($($fold:ident $method:ident $start:ident $step:ident;)*) => {$(
        impl $fold for Size {
            fn $method<I: Iterator<Item = Self>>(sizes: I) -> Self {
                sizes.fold(Self::$start, Self::$step)
            }
        }

        impl<'a> $fold<&'a Self> for Size {
            fn $method<I: Iterator<Item = &'a Self>>(sizes: I) -> Self {
                sizes.copied().$method()
            }
        }
    )*};
}

folds! {
    Sum sum ZERO add;
    Product product ONE mul;
}

/// What shapes and layouts are made of: a [`Size`] in a graph, and a `usize` for one member of its family.
pub trait Extent:
    IntoSize
    + fmt::Debug
    + fmt::Display
    + Ord
    + Hash
    + From<usize>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + Sum
    + Product
{
    /// The same kind of number, where it may be negative.
    type Signed: IntoSize + fmt::Debug + Eq + Hash;

    const ZERO: Self;
    const ONE: Self;

    /// As [`Size::present`]; `usize::MAX` if it is negative.
    fn present_count(self) -> usize;

    /// As [`Size::matches`].
    fn matches(self, other: Self) -> bool;

    #[must_use]
    fn saturating_add(self, other: Self) -> Self;

    #[must_use]
    fn saturating_mul(self, other: Self) -> Self;
}

impl Extent for usize {
    type Signed = i64;

    const ZERO: Self = 0;
    const ONE: Self = 1;

    fn present_count(self) -> usize {
        self
    }

    fn matches(self, other: Self) -> bool {
        self == other
    }

    fn saturating_add(self, other: Self) -> Self {
        self.saturating_add(other)
    }

    fn saturating_mul(self, other: Self) -> Self {
        self.saturating_mul(other)
    }
}

impl Extent for Size {
    type Signed = Self;

    const ZERO: Self = Self::ZERO;
    const ONE: Self = Self::ONE;

    fn present_count(self) -> usize {
        self.value.try_into().unwrap_or(usize::MAX)
    }

    fn matches(self, other: Self) -> bool {
        Size::matches(self, other)
    }

    fn saturating_add(self, other: Self) -> Self {
        self + other
    }

    fn saturating_mul(self, other: Self) -> Self {
        self * other
    }
}
