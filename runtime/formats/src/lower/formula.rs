//! Elementwise arithmetic written as Rust expressions:
//!
//! `formula(builder, [x, y], |[x, y]| (x * 2.0 + y).lt(0.0).select(x, 1.0))`
//!
//! A number or a [`Size`] takes the dtype of the term that it meets. The first error is kept and returned at the end.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, Div, Mul, Neg, Sub};

use megenginelite_graph::{Builder, DType, Error, Mode, Result, Size, Value};

struct Scope {
    builder: RefCell<Builder>,
    error: RefCell<Option<Error>>,
}

// Not inlined, as there are a hundred formulas.
impl Scope {
    #[inline(never)]
    fn open(builder: &mut Builder) -> Self {
        Self { builder: RefCell::new(std::mem::take(builder)), error: RefCell::default() }
    }

    #[inline(never)]
    fn close(self, builder: &mut Builder) -> Result<()> {
        *builder = self.builder.into_inner();
        self.error.into_inner().map_or(Ok(()), Err)
    }
}

/// A value inside a [`formula`].
#[derive(Clone, Copy)]
pub(crate) struct Term<'a> {
    scope: &'a Scope,
    value: Value,
}

/// A term, a number or a size.
#[derive(Clone, Copy)]
pub(crate) enum Operand {
    Value(Value),
    Number(f64),
    Size(Size),
}

pub(crate) fn formula<const N: usize>(
    builder: &mut Builder,
    inputs: [Value; N],
    body: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Result<Value> {
    formulas(builder, inputs, |terms| [body(terms)]).map(|[value]| value)
}

/// A [`formula`] with several results.
pub(crate) fn formulas<const N: usize, const M: usize>(
    builder: &mut Builder,
    inputs: [Value; N],
    body: impl for<'a> FnOnce([Term<'a>; N]) -> [Term<'a>; M],
) -> Result<[Value; M]> {
    let scope = Scope::open(builder);
    let results = body(inputs.map(|value| Term { scope: &scope, value })).map(|term| term.value);
    scope.close(builder).map(|()| results)
}

/// Float arithmetic on sizes. `body` is given them as `dtype`, and its result is rounded towards 0.
pub(crate) fn size_formula<const N: usize>(
    builder: &mut Builder,
    sizes: [Size; N],
    dtype: DType,
    body: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Result<Size> {
    let scalars = sizes.iter().map(|&size| builder.size_scalar(size, dtype)).collect::<Result<Vec<_>>>()?;
    let result = formula(builder, std::array::from_fn(|index| scalars[index]), body)?;
    builder.known_size(result)
}

macro_rules! methods {
    (unary $($name:ident $mode:ident),*) => {$(
        pub fn $name(self) -> Self {
            self.unary(Mode::$mode)
        }
    )*};
    (binary $($name:ident $mode:ident),*) => {$(
        pub fn $name(self, other: impl Into<Operand>) -> Self {
            self.binary(Mode::$mode, other)
        }
    )*};
}

impl Term<'_> {
    fn step(self, step: &dyn Fn(&mut Builder) -> Result<Value>) -> Self {
        let mut error = self.scope.error.borrow_mut();
        if error.is_none() {
            match step(&mut self.scope.builder.borrow_mut()) {
                Ok(value) => return Self { value, ..self },
                Err(first) => *error = Some(first),
            }
        }
        self
    }

    /// Numbers take the dtype of the last operand that is a value.
    fn apply(self, mode: Mode, operands: &[Operand]) -> Self {
        self.step(&|builder| {
            let typed = operands.iter().rev().find_map(|operand| match operand {
                Operand::Value(value) => Some(*value),
                Operand::Number(_) | Operand::Size(_) => None,
            });
            let dtype = builder.dtype(typed.unwrap_or(self.value));
            let inputs = operands.iter().map(|operand| match *operand {
                Operand::Value(value) => Ok(value),
                Operand::Number(number) => builder.scalar(number, dtype),
                Operand::Size(size) => builder.size_scalar(size, dtype),
            });
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            builder.map(mode, &inputs)
        })
    }

    pub fn unary(self, mode: Mode) -> Self {
        self.apply(mode, &[self.into()])
    }

    pub fn binary(self, mode: Mode, other: impl Into<Operand>) -> Self {
        self.apply(mode, &[self.into(), other.into()])
    }

    /// `a` where `self` is true, else `b`. At least one of them is a term.
    pub fn select(self, a: impl Into<Operand>, b: impl Into<Operand>) -> Self {
        self.apply(Mode::Select, &[self.into(), a.into(), b.into()])
    }

    /// `size` as a term of this one's dtype.
    pub fn size(self, size: Size) -> Self {
        self.step(&|builder| builder.size_scalar(size, builder.dtype(self.value)))
    }

    pub fn dtype(self) -> DType {
        self.scope.builder.borrow().dtype(self.value)
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.step(&|builder| builder.cast(self.value, dtype))
    }

    /// Half floats as f32; anything else as it is.
    pub fn widened(self) -> Self {
        if self.dtype().is_half() { self.cast(DType::F32) } else { self }
    }

    methods!(unary abs Abs, floor Floor, round RoundAway, sqrt Sqrt, exp Exp, sigmoid Sigmoid, tanh Tanh);
    methods!(binary min Min, max Max, lt Lt, le Le, eq Eq);

    pub fn gt(self, other: impl Into<Operand>) -> Self {
        self.apply(Mode::Lt, &[other.into(), self.into()])
    }

    pub fn ge(self, other: impl Into<Operand>) -> Self {
        self.apply(Mode::Le, &[other.into(), self.into()])
    }

    pub fn clamp(self, low: impl Into<Operand>, high: impl Into<Operand>) -> Self {
        self.max(low).min(high)
    }
}

impl From<Term<'_>> for Operand {
    fn from(term: Term) -> Self {
        Self::Value(term.value)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<Size> for Operand {
    fn from(size: Size) -> Self {
        Self::Size(size)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $mode:ident),*) => {$(
        impl<T: Into<Operand>> $trait<T> for Term<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Mode::$mode, other)
            }
        }

        impl<'a> $trait<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, term: Term<'a>) -> Term<'a> {
                term.apply(Mode::$mode, &[self.into(), term.into()])
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Mode::Neg)
    }
}
