//! An elementwise expression as the C++ struct that `Bindings` expects.

use std::fmt::{self, Display};

use megenginelite_graph::{DType, Mode};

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

/// All that is compiled in of an expression. It displays as the struct's members.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ExpressionSource {
    pub rank: usize,
    /// Columns at a time.
    pub width: usize,
    pub output_is_aligned: bool,
    pub reads: Vec<Read>,
    /// The last is the result.
    pub values: Vec<(Value, DType)>,
}

/// How an operand is read.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Read {
    pub dtype: DType,
    /// A `Columns` of `addressing.h`.
    pub access: &'static str,
    /// A bit for each row coordinate that moves it.
    pub varying: u32,
}

/// The numbers, but for that of `Operand`, are positions of earlier values.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Value {
    /// Of a product, in its epilogue.
    Sum,
    Operand(usize),
    /// The next of the kernel's scalar arguments.
    Scalar,
    Cast(usize),
    Square(usize),
    Cube(usize),
    /// The mode's arity says how many arguments count.
    Apply(Mode, [usize; 3]),
}

impl Display for ExpressionSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, width, reads, values, .. } = self;
        let (mut fields, mut loads) = (String::new(), Vec::new());
        for (number, Read { dtype, access, varying }) in reads.iter().enumerate() {
            let name = type_name(*dtype);
            fields += &format!(" Pack<{name}, V> x{number};");
            loads.push(format!("views[{number}].template read<{name}, V, {access}, {varying}>(place)"));
        }
        write!(
            f,
            "typedef {out} Out;\n\
             static constexpr int RANK = {rank}, V = {width}, OPERANDS = {operands}, SCALARS = {scalars};\n\
             static constexpr Columns OUT_COLUMNS = {access};\n\
             struct Inputs {{{fields} }};\n\
             template <class Views>\n\
             static DEVICE Inputs read(const Views& views, const Place<RANK>& place) {{\n    \
                 return {{{loads}}};\n}}\n\
             template <class Sum>\n\
             static DEVICE Value<Out> evaluate(const Inputs& in, int j, const u64* scalars, Sum sum) {{\n",
            out = type_name(values[values.len() - 1].1),
            operands = reads.len(),
            scalars = values.iter().filter(|(value, _)| *value == Value::Scalar).count(),
            access = if self.output_is_aligned { "ADJACENT" } else { "STRIDED" },
            loads = loads.join(", "),
        )?;
        let mut scalars = 0..;
        for (position, (value, dtype)) in values.iter().enumerate() {
            let name = type_name(*dtype);
            let value = match value {
                Value::Sum => "sum".into(),
                Value::Operand(number) => format!("value_of(in.x{number}.at[j])"),
                Value::Scalar => format!("scalar<Value<{name}>>(scalars[{}])", scalars.next().unwrap_or(0)),
                // Storing the result rounds it.
                Value::Cast(from) if position + 1 == values.len() => format!("cast<Value<{name}>>(t{from})"),
                Value::Cast(from) => format!("value_of(cast<{name}>(t{from}))"),
                Value::Square(of) => format!("t{of} * t{of}"),
                Value::Cube(of) => format!("t{of} * t{of} * t{of}"),
                Value::Apply(mode, of) => {
                    let arguments: Vec<_> = of[..mode.arity()].iter().map(|argument| format!("t{argument}")).collect();
                    format!("mode_{}({})", mode.name(), arguments.join(", "))
                }
            };
            writeln!(f, "    const Value<{name}> t{position} = {value};")?;
        }
        write!(f, "    return t{};\n}}", values.len() - 1)
    }
}
