//! The formulas and guards of the trace that runs on this thread.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};

use rustc_hash::FxHashMap;

use super::polynomial::Polynomial;
use super::{Family, Size};
use crate::{DType, Expr, Op, Result, Scalar, Tensor, TensorType, reference};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Formula {
    /// An open axis or number, by its position among the trace's symbols.
    Symbol(usize),
    /// Of formulas that are not polynomials.
    Polynomial(Polynomial),
    /// Rounded down. The divisor is positive.
    Quotient(Polynomial, Polynomial),
    Computed(Function, Vec<Polynomial>),
}

/// Elementwise arithmetic that no polynomial can say, such as a size times a float.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub expr: Expr,
    pub inputs: Vec<DType>,
}

impl Function {
    pub(super) fn apply(&self, arguments: impl Iterator<Item = i64>) -> Result<i64> {
        let scalar = |(bits, &dtype)| Tensor::from_fn(TensorType::new(dtype, [])?, |_| decode(bits, dtype));
        let inputs = arguments.zip(&self.inputs).map(scalar).collect::<Result<Vec<_>>>()?;
        Ok(encode(reference::evaluate(&Op::Map(self.expr.clone()), &inputs)?.item()?))
    }
}

/// An element of any dtype as the value of a size: an integer is itself, and a float the bits of its `f64`.
pub(crate) fn encode(element: Scalar) -> i64 {
    match element {
        Scalar::Int(value) => value as i64,
        Scalar::Float(value) => value.to_bits() as i64,
    }
}

pub(crate) fn decode(bits: i64, dtype: DType) -> Scalar {
    if dtype.is_float() { Scalar::Float(f64::from_bits(bits as u64)) } else { Scalar::Int(bits.into()).cast(dtype) }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Add,
    Sub,
    Mul,
    Div,
}

impl Operation {
    pub fn saturating(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.saturating_add(b),
            Self::Sub => a.saturating_sub(b),
            Self::Mul => a.saturating_mul(b),
            Self::Div if b > 0 => a.div_euclid(b),
            Self::Div => 0,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
}

/// A size, as its formula or else its value.
type Key = (u32, i64);

pub(super) struct Formulas {
    trace: u32,
    /// Position 0 is never used.
    formulas: Vec<Formula>,
    /// The least and greatest value of each formula in the family. Guards narrow them.
    bounds: Vec<[i64; 2]>,
    /// Values within its bounds that a formula may not take.
    excluded: BTreeSet<(u32, i64)>,
    positions: FxHashMap<Formula, u32>,
    /// Layers repeat the same arithmetic.
    results: FxHashMap<(Key, Operation, Key), Size>,
    symbols: usize,
}

thread_local! {
    static CURRENT: RefCell<Option<Formulas>> = const { RefCell::new(None) };
}

/// Runs `work`, and gives the family of the symbols that it opened.
pub fn trace<T>(work: impl FnOnce() -> T) -> (T, Family) {
    /// Puts an enclosing trace back, also after a panic.
    struct Enclosing(Option<Formulas>);

    impl Drop for Enclosing {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }

    static TRACES: AtomicU32 = AtomicU32::new(0);
    let (excluded, positions, results) = Default::default();
    let (trace, formulas) = (TRACES.fetch_add(1, Ordering::Relaxed), vec![Formula::Polynomial(Polynomial::default())]);
    let fresh = Formulas { trace, formulas, bounds: vec![[0; 2]], excluded, positions, results, symbols: 0 };
    let _enclosing = Enclosing(CURRENT.replace(Some(fresh)));
    let result = work();
    let family = with_formulas(|done| Family {
        trace,
        formulas: std::mem::take(&mut done.formulas).into_iter().zip(std::mem::take(&mut done.bounds)).collect(),
        excluded: done.excluded.iter().copied().collect(),
    });
    (result, family)
}

#[inline(never)]
pub(super) fn with_formulas<T>(work: impl FnOnce(&mut Formulas) -> T) -> T {
    CURRENT.with_borrow_mut(|current| work(current.as_mut().expect("an open size is used only in its trace")))
}

impl Formulas {
    pub fn symbol(&mut self, value: i64, least: i64) -> Size {
        assert!((least..=Size::LARGEST_OPEN).contains(&value), "a symbol's present value is within its bounds");
        self.symbols += 1;
        self.intern(Formula::Symbol(self.symbols - 1), [least, Size::LARGEST_OPEN], value)
    }

    pub fn computed(&mut self, function: &Function, arguments: &[Size], value: i64) -> Size {
        let arguments = arguments.iter().map(|&argument| self.polynomial(argument)).collect();
        self.intern(Formula::Computed(function.clone(), arguments), [i64::MIN, i64::MAX], value)
    }

    fn intern(&mut self, formula: Formula, bounds: [i64; 2], value: i64) -> Size {
        let position = *self.positions.entry(formula).or_insert_with_key(|formula| {
            self.formulas.push(formula.clone());
            self.bounds.push(bounds);
            self.formulas.len() as u32 - 1
        });
        Size { value, formula: position, trace: self.trace }
    }

    fn bounds_of(&self, size: Size) -> [i64; 2] {
        if size.is_plain() {
            return [size.value; 2];
        }
        assert_eq!(size.trace, self.trace, "an open size is used only in its trace");
        self.bounds[size.formula as usize]
    }

    pub fn is_pinned(&self, size: Size) -> bool {
        self.bounds_of(size) == [size.value; 2]
    }

    fn polynomial(&self, size: Size) -> Polynomial {
        if self.is_pinned(size) {
            return Polynomial::number(size.value);
        }
        match &self.formulas[size.formula as usize] {
            Formula::Polynomial(polynomial) => polynomial.clone(),
            _ => Polynomial::variable(size.formula),
        }
    }

    fn size(&mut self, polynomial: Polynomial, value: i64) -> Size {
        if polynomial.as_number().is_some() {
            return Size::number(value);
        }
        if let Some(formula) = polynomial.as_variable() {
            return Size { value, formula, trace: self.trace };
        }
        let bounds = polynomial.bounds(|formula| self.bounds[formula as usize]);
        self.intern(Formula::Polynomial(polynomial), bounds, value)
    }

    pub fn combine(&mut self, a: Size, operation: Operation, b: Size) -> Size {
        let key = ((a.formula, a.value), operation, (b.formula, b.value));
        if let Some(&known) = self.results.get(&key) {
            return known;
        }
        let value = operation.saturating(a.value, b.value);
        let exact = (i64::MIN < value && value < i64::MAX).then(|| self.exactly(a, operation, b)).flatten();
        let result = match exact {
            Some(polynomial) => self.size(polynomial, value),
            None => {
                [a, b].into_iter().for_each(|operand| self.narrow(operand, [operand.value; 2]));
                Size::number(value)
            }
        };
        self.results.insert(key, result);
        result
    }

    fn exactly(&mut self, a: Size, operation: Operation, b: Size) -> Option<Polynomial> {
        let (left, right) = (self.polynomial(a), self.polynomial(b));
        match operation {
            Operation::Add => left.add(&right),
            Operation::Sub => left.sub(&right),
            Operation::Mul => left.mul(&right),
            Operation::Div if b.value > 0 => {
                self.narrow(b, [1, i64::MAX]);
                let (whole, rest) = left.divide(&right)?;
                let [low, high] = rest.bounds(|formula| self.bounds[formula as usize]);
                let [least, most] = self.bounds_of(b);
                let bounds = [(low.div_euclid(least)).min(low.div_euclid(most)), (high / least).max(high / most)];
                if bounds[0] == bounds[1] {
                    return whole.add(&Polynomial::number(bounds[0]));
                }
                // Only its formula is used, so the present value does not matter.
                let fraction = self.intern(Formula::Quotient(rest, right), bounds, 0);
                whole.add(&Polynomial::variable(fraction.formula))
            }
            Operation::Div => None,
        }
    }

    fn narrow(&mut self, size: Size, [low, high]: [i64; 2]) {
        if !size.is_plain() {
            let [least, most] = self.bounds_of(size);
            self.bounds[size.formula as usize] = [least.max(low), most.min(high)];
        }
    }

    /// Records that `a` and `b` stand in `relation`, as they do at present.
    pub fn require(&mut self, a: Size, relation: Relation, b: Size) {
        let gap = i64::from(matches!(relation, Relation::Less));
        let (size, number, allowed) = match (a.is_plain(), b.is_plain()) {
            (_, true) => (a, b.value, [i64::MIN, b.value.saturating_sub(gap)]),
            (true, _) => (b, a.value, [a.value.saturating_add(gap), i64::MAX]),
            _ => (self.combine(a, Operation::Sub, b), 0, [i64::MIN, -gap]),
        };
        let [least, most] = self.bounds_of(size);
        match relation {
            Relation::Less | Relation::AtMost => self.narrow(size, allowed),
            Relation::Equal => self.narrow(size, [number; 2]),
            Relation::Unequal if (least..=most).contains(&number) => _ = self.excluded.insert((size.formula, number)),
            Relation::Unequal => {}
        }
    }
}
