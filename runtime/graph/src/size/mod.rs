//! Sizes that stand for a family of shapes.
//!
//! A [`Size`] has a present value and, if it depends on an open axis, a formula. Arithmetic works on both. A
//! comparison is decided by the present values, and records a *guard*: the outcome, which another shape must share to
//! use what was built. So code that is right for plain numbers is right for sizes. [`trace`] collects the formulas and
//! guards into a [`Family`], which works out every size for another shape, or says that the shape is not a member.

mod arithmetic;
mod family;
mod formulas;
mod polynomial;

use std::fmt;
use std::hash::{Hash, Hasher};

pub use arithmetic::Extent;
pub use family::{Family, Member};
pub use formulas::trace;
pub(crate) use formulas::{Function, decode, encode};

use self::formulas::{Relation, with_formulas};

/// A whole number that may depend on open axes. It may be negative, and its arithmetic saturates.
///
/// One with a formula means something only in the [`trace`] that made it, and to that trace's [`Family`].
#[derive(Clone, Copy, Default)]
pub struct Size {
    value: i64,
    /// A position among the trace's formulas, counted from 1; 0 for a plain number.
    formula: u32,
    trace: u32,
}

/// An array of sizes, from sizes and plain numbers.
#[macro_export]
macro_rules! sizes {
    () => { [$crate::Size::ZERO; 0] };
    ($($size:expr),+ $(,)?) => { [$($crate::Size::from($size)),+] };
}

/// A size or a plain number.
pub trait IntoSize: Into<Size> + Copy {}

impl<T: Into<Size> + Copy> IntoSize for T {}

/// Each of `values` as a size.
pub fn list(values: &[impl IntoSize]) -> Vec<Size> {
    values.iter().map(|&value| value.into()).collect()
}

impl Size {
    pub const ZERO: Self = Self::number(0);
    pub const ONE: Self = Self::number(1);
    /// The least length of an open axis. Lengths of 0 and 1 change what operators mean, so they are never open.
    pub const SHORTEST_OPEN: i64 = 2;
    /// No symbol is further from 0.
    pub const LARGEST_OPEN: i64 = 1 << 40;

    pub const fn number(value: i64) -> Self {
        Self { value, formula: 0, trace: 0 }
    }

    /// The next symbol of the trace, for an open axis that is `value` long at present.
    pub fn open_axis(value: i64) -> Self {
        with_formulas(|formulas| formulas.symbol(value, Self::SHORTEST_OPEN))
    }

    /// The next symbol of the trace, for a number that comes from data.
    pub fn open_number(value: i64) -> Self {
        with_formulas(|formulas| formulas.symbol(value, -Self::LARGEST_OPEN))
    }

    /// The present value, with no guard. It may steer messages, limits and choices that are right either way, and
    /// nothing else.
    pub fn present(self) -> i64 {
        self.value
    }

    /// The value, if it is the same for the whole family.
    pub fn fixed(self) -> Option<i64> {
        (self.formula == 0 || with_formulas(|formulas| formulas.is_pinned(self))).then_some(self.value)
    }

    /// The value, which every member of the family must then share.
    pub fn pin(self) -> i64 {
        if self.formula != 0 {
            with_formulas(|formulas| formulas.require(self, Relation::Equal, Self::number(self.value)));
        }
        self.value
    }

    /// [`Self::pin`] of a size that is not negative.
    pub fn pin_count(self) -> usize {
        self.pin().max(0) as usize
    }

    /// Like `==`, for a shortcut that may be left untaken: only `true` records a guard. Shapes in which the two happen
    /// to be equal then stay in the family.
    pub fn matches(self, other: impl IntoSize) -> bool {
        let other = other.into();
        self.value == other.value && self == other
    }

    /// `function` of `arguments`, each of which holds an element as [`encode`] gives it.
    pub(crate) fn computed(function: &Function, arguments: &[Self]) -> crate::Result<Self> {
        let value = function.apply(arguments.iter().map(|argument| argument.value))?;
        if arguments.iter().all(|argument| argument.fixed().is_some()) {
            return Ok(Self::number(value));
        }
        Ok(with_formulas(|formulas| formulas.computed(function, arguments, value)))
    }

    fn is_plain(self) -> bool {
        self.formula == 0
    }

    #[inline(never)]
    fn require(self, relation: Relation, other: Self) {
        if self.formula != other.formula {
            with_formulas(|formulas| formulas.require(self, relation, other));
        }
    }

    fn is_below(self, other: Self) -> bool {
        let below = self.value < other.value;
        if below {
            self.require(Relation::Less, other)
        } else {
            other.require(Relation::AtMost, self)
        }
        below
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Self {
        Self::number(value.try_into().unwrap_or(i64::MAX))
    }
}

impl From<i64> for Size {
    fn from(value: i64) -> Self {
        Self::number(value)
    }
}

/// What an integer literal is taken for.
impl From<i32> for Size {
    fn from(value: i32) -> Self {
        Self::number(value.into())
    }
}

impl<T: IntoSize> PartialEq<T> for Size {
    fn eq(&self, other: &T) -> bool {
        let other: Self = (*other).into();
        let equal = self.value == other.value;
        self.require(if equal { Relation::Equal } else { Relation::Unequal }, other);
        equal
    }
}

impl Eq for Size {}

/// Each comparison records only what it learnt, which is less than a three-way one would.
impl<T: IntoSize> PartialOrd<T> for Size {
    fn partial_cmp(&self, other: &T) -> Option<std::cmp::Ordering> {
        Some(self.cmp(&(*other).into()))
    }

    fn lt(&self, other: &T) -> bool {
        self.is_below((*other).into())
    }

    fn le(&self, other: &T) -> bool {
        !(*other).into().is_below(*self)
    }

    fn gt(&self, other: &T) -> bool {
        (*other).into().is_below(*self)
    }

    fn ge(&self, other: &T) -> bool {
        !self.is_below((*other).into())
    }
}

impl Ord for Size {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        match self.value.cmp(&other.value) {
            std::cmp::Ordering::Less => self.require(Relation::Less, *other),
            std::cmp::Ordering::Equal => self.require(Relation::Equal, *other),
            std::cmp::Ordering::Greater => other.require(Relation::Less, *self),
        }
        self.value.cmp(&other.value)
    }

    fn min(self, other: Self) -> Self {
        Size::min(self, other)
    }

    fn max(self, other: Self) -> Self {
        Size::max(self, other)
    }
}

/// By formula, so sizes that only happen to be equal are not taken for one another.
impl Hash for Size {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.value ^ (i64::from(self.formula) << 32)).hash(state);
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

/// Messages show shapes this way, so it too gives only the present value.
impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
