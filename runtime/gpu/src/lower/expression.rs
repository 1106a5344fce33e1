//! An elementwise expression as a kernel sees it: what is compiled in, and its arguments.

use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Expr, Mode, Scalar, Term};

use super::arguments::Arguments;
use super::walk::Walk;
pub(super) use crate::compile::type_name;
use crate::compile::{ExpressionSource, Read, Value};

/// For the expressions of a kernel that has several.
pub(super) const EXPRESSION_NAMES: [&str; 8] = ["E0", "E1", "E2", "E3", "E4", "E5", "E6", "E7"];

/// A dtype of the same size. Kernels that only move data use it, and so serve several dtypes.
pub(super) fn raw(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::U8,
        2 => DType::U16,
        4 => DType::U32,
        _ => DType::U64,
    }
}

/// A number as `scalar` in `numbers.h` reads it, for arithmetic on `dtype`.
pub(super) fn scalar_word(value: Scalar, dtype: DType) -> u64 {
    match dtype {
        DType::F64 => value.to_f64().to_bits(),
        _ if dtype.is_float() => (value.to_f64() as f32).to_bits().into(),
        _ => value.to_i128() as u64,
    }
}

/// An expression over a [`Walk`] whose first operand is the output and whose others are the inputs.
pub(super) struct Expression<'a> {
    pub expr: &'a Expr,
    pub walk: Walk<'a>,
    /// Columns at a time.
    pub width: usize,
    /// Whether input 0 is a product's sum, and so not in the walk.
    pub is_epilogue: bool,
}

impl<'a> Expression<'a> {
    /// The epilogue of a product whose `inputs` follow its two factors. Runs of columns stay within `group` of them.
    pub fn epilogue(expr: &'a Expr, inputs: &'a [Operand], output: &'a Operand, group: usize) -> Self {
        let walk = Walk::along_last([output].into_iter().chain(&inputs[2..]).collect());
        Self { expr, width: walk.best_width(group, 8), walk, is_epilogue: true }
    }

    /// Literals are arguments: they often follow the shape, or differ from layer to layer.
    fn literals(&self) -> impl Iterator<Item = u64> {
        self.expr.terms().iter().filter_map(|(term, dtype)| match term {
            Term::Literal(value) => Some(scalar_word(*value, *dtype)),
            _ => None,
        })
    }

    /// Roughly how many a result takes.
    pub fn instructions(&self) -> usize {
        let cost = |(term, _): &(Term, DType)| match term {
            Term::Input(_) | Term::Literal(_) => 0,
            Term::Cast(_)
            | Term::Apply(Mode::Add | Mode::Sub | Mode::Mul | Mode::Min | Mode::Max | Mode::Select, _) => 1,
            Term::Apply(..) => 14,
        };
        self.expr.terms().iter().map(cost).sum()
    }

    pub fn members(&self) -> ExpressionSource {
        let (walk, width, terms) = (&self.walk, self.width, self.expr.terms());
        let read = |operand: usize| Read {
            dtype: walk.operands[operand].dtype,
            access: walk.access(operand, width),
            varying: walk.varying(operand),
        };
        let is = |term: usize, value: f64| terms[term].0 == Term::Literal(Scalar::Float(value));
        let value = |term: &Term| match term {
            Term::Input(0) if self.is_epilogue => Value::Sum,
            Term::Input(index) => Value::Operand(index - usize::from(self.is_epilogue)),
            Term::Literal(_) => Value::Scalar,
            Term::Cast(from) => Value::Cast(*from),
            Term::Apply(Mode::Pow, of) if is(of[1], 2.0) => Value::Square(of[0]),
            Term::Apply(Mode::Pow, of) if is(of[1], 3.0) => Value::Cube(of[0]),
            Term::Apply(mode, of) => Value::Apply(*mode, std::array::from_fn(|at| of.get(at).copied().unwrap_or(0))),
        };
        ExpressionSource {
            rank: walk.rank(),
            width,
            output_is_aligned: walk.is_aligned(0, width),
            reads: (1..walk.operands.len()).map(read).collect(),
            values: terms.iter().map(|(term, dtype)| (value(term), *dtype)).collect(),
        }
    }

    /// Appends the `Bindings`.
    pub fn bind(&self, mut arguments: Arguments) -> Arguments {
        let walk = &self.walk;
        for (&operand, strides) in walk.operands.iter().zip(&walk.strides) {
            arguments = arguments.view(operand, strides);
        }
        // C++ has no empty arrays.
        if walk.operands.len() == 1 {
            arguments = arguments.view(None, &walk.strides[0]);
        }
        self.bind_scalars(arguments).divisors(&walk.rows).align()
    }

    pub fn bind_scalars(&self, arguments: Arguments) -> Arguments {
        let mut literals: Vec<_> = self.literals().collect();
        literals.resize(literals.len().max(1), 0);
        literals.into_iter().fold(arguments, Arguments::word)
    }
}
