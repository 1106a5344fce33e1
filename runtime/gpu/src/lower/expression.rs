//! Writes an elementwise expression as the C++ struct that `Bindings` expects, and its arguments.

use std::fmt::Write;

use megenginelite_graph::schedule::Operand;
use megenginelite_graph::{DType, Expr, Mode, Scalar, Term};

use super::arguments::Arguments;
use super::walk::Walk;

/// The type of `numbers.h` that stores `dtype`.
pub(crate) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "boolean",
        DType::U8 => "u8",
        DType::I8 => "i8",
        DType::U16 => "u16",
        DType::I16 => "i16",
        DType::U32 => "u32",
        DType::I32 => "i32",
        DType::U64 => "u64",
        DType::I64 => "i64",
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::F32 => "f32",
        DType::F64 => "f64",
    }
}

/// A dtype of the same size. Kernels that only move data use it, and so serve several dtypes.
pub(super) fn raw(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::U8,
        2 => DType::U16,
        4 => DType::U32,
        _ => DType::U64,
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
        self.expr.terms().iter().filter_map(|(term, dtype)| match (term, dtype) {
            (Term::Literal(value), DType::F64) => Some(value.to_f64().to_bits()),
            (Term::Literal(value), _) if dtype.is_float() => Some((value.to_f64() as f32).to_bits().into()),
            (Term::Literal(value), _) => Some(value.to_i128() as u64),
            _ => None,
        })
    }

    pub fn members(&self) -> String {
        let Self { walk, width, .. } = self;
        let (mut fields, mut reads) = (String::new(), Vec::new());
        for (operand, input) in walk.operands.iter().enumerate().skip(1) {
            let (number, name) = (operand - 1, type_name(input.dtype));
            let (access, varying) = (walk.access(operand, *width), walk.varying(operand));
            let _ = write!(fields, " Pack<{name}, V> x{number};");
            reads.push(format!("views[{number}].read<{name}, V, {access}, {varying}>(place)"));
        }
        format!(
            "typedef {out} Out;\n\
             static constexpr int RANK = {rank}, V = {width}, OPERANDS = {operands}, SCALARS = {scalars};\n\
             static constexpr Columns OUT_COLUMNS = {access};\n\
             struct Inputs {{{fields} }};\n\
             static DEVICE Inputs read(const View<RANK>* views, const Place<RANK>& place) {{\n    \
                 return {{{reads}}};\n}}\n\
             template <class Sum>\n\
             static DEVICE Value<Out> evaluate(const Inputs& in, int j, const u64* scalars, Sum sum) {{\n\
             {body}}}",
            out = type_name(self.expr.dtype()),
            rank = walk.rank(),
            operands = reads.len(),
            scalars = self.literals().count(),
            access = if walk.is_aligned(0, *width) { "ADJACENT" } else { "STRIDED" },
            reads = reads.join(", "),
            body = self.body(),
        )
    }

    fn body(&self) -> String {
        let terms = self.expr.terms();
        let (mut body, mut literals) = (String::new(), 0..);
        let is = |term: usize, value: f64| terms[term].0 == Term::Literal(Scalar::Float(value));
        for (position, (term, dtype)) in terms.iter().enumerate() {
            let name = type_name(*dtype);
            let value = match term {
                Term::Input(0) if self.is_epilogue => "sum".into(),
                Term::Input(index) => format!("value_of(in.x{}.at[j])", index - usize::from(self.is_epilogue)),
                Term::Literal(_) => format!("scalar<Value<{name}>>(scalars[{}])", literals.next().unwrap_or(0)),
                // Storing the result rounds it.
                Term::Cast(from) if position + 1 == terms.len() => format!("cast<Value<{name}>>(t{from})"),
                Term::Cast(from) => format!("value_of(cast<{name}>(t{from}))"),
                Term::Apply(Mode::Pow, of) if is(of[1], 2.0) => format!("t{0} * t{0}", of[0]),
                Term::Apply(Mode::Pow, of) if is(of[1], 3.0) => format!("t{0} * t{0} * t{0}", of[0]),
                Term::Apply(mode, of) => {
                    let arguments: Vec<_> = of.iter().map(|argument| format!("t{argument}")).collect();
                    format!("mode_{}({})", mode.name(), arguments.join(", "))
                }
            };
            let _ = writeln!(body, "    const Value<{name}> t{position} = {value};");
        }
        body + &format!("    return t{};\n", terms.len() - 1)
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
        let mut literals: Vec<_> = self.literals().collect();
        literals.resize(literals.len().max(1), 0);
        literals.into_iter().fold(arguments, Arguments::word).divisors(&walk.rows).align()
    }
}
