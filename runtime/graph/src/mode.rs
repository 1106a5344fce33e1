//! The one table of elementwise modes. The Rust, HIP and CUDA code follow it.

use crate::DType;

/// The dtypes that a mode takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Float,
    Integer,
    /// Floats and integers.
    Number,
    /// Integers and bool.
    Bits,
    Any,
}

impl Domain {
    pub const fn contains(self, dtype: DType) -> bool {
        match self {
            Self::Float => dtype.is_float(),
            Self::Integer => dtype.is_integer(),
            Self::Number => dtype.is_float() || dtype.is_integer(),
            Self::Bits => !dtype.is_float(),
            Self::Any => true,
        }
    }
}

macro_rules! modes {
    ($($(#[$doc:meta])* $mode:ident $name:literal $arity:literal $domain:ident;)*) => {
        /// An elementwise function. Its arguments share one dtype, but for `Select`'s bool condition.
        /// Integer arithmetic wraps, and an integer divided by 0 gives 0.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Mode {
            $($(#[$doc])* $mode,)*
        }

        impl Mode {
            pub const ALL: &[Self] = &[$(Self::$mode),*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$mode => $name,)* }
            }

            pub const fn arity(self) -> usize {
                match self { $(Self::$mode => $arity,)* }
            }

            pub const fn domain(self) -> Domain {
                match self { $(Self::$mode => Domain::$domain,)* }
            }
        }
    };
}

modes! {
    Neg "neg" 1 Number;
    Abs "abs" 1 Number;
    /// -1, 0 or 1; NaN stays.
    Sign "sign" 1 Number;
    Floor "floor" 1 Float;
    Ceil "ceil" 1 Float;
    Trunc "trunc" 1 Float;
    /// Halves go to the even neighbour.
    RoundEven "round_even" 1 Float;
    /// Halves go away from zero.
    RoundAway "round_away" 1 Float;
    Sqrt "sqrt" 1 Float;
    Exp "exp" 1 Float;
    Expm1 "expm1" 1 Float;
    Log "log" 1 Float;
    Log1p "log1p" 1 Float;
    Sin "sin" 1 Float;
    Cos "cos" 1 Float;
    Tan "tan" 1 Float;
    Asin "asin" 1 Float;
    Acos "acos" 1 Float;
    Atan "atan" 1 Float;
    Sinh "sinh" 1 Float;
    Cosh "cosh" 1 Float;
    Tanh "tanh" 1 Float;
    Asinh "asinh" 1 Float;
    Acosh "acosh" 1 Float;
    Atanh "atanh" 1 Float;
    Erf "erf" 1 Float;
    Erfc "erfc" 1 Float;
    ErfInv "erfinv" 1 Float;
    ErfcInv "erfcinv" 1 Float;
    Sigmoid "sigmoid" 1 Float;
    /// `x * sigmoid(x)`
    Silu "silu" 1 Float;
    /// `x * (1 + erf(x / sqrt(2))) / 2`
    Gelu "gelu" 1 Float;
    /// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2`
    GeluTanh "gelu_tanh" 1 Float;
    /// `x * clamp(x + 3, 0, 6) / 6`
    HardSwish "hard_swish" 1 Float;
    /// `log(1 + exp(x))`, without overflow.
    Softplus "softplus" 1 Float;
    IsNan "is_nan" 1 Float;
    IsInf "is_inf" 1 Float;
    /// Logical for bool, bitwise for integers; so are `And`, `Or` and `Xor`.
    Not "not" 1 Bits;
    Add "add" 2 Number;
    Sub "sub" 2 Number;
    Mul "mul" 2 Number;
    /// Truncates for integers.
    Div "div" 2 Number;
    FloorDiv "floor_div" 2 Number;
    /// Takes the dividend's sign, as in C.
    Rem "rem" 2 Number;
    /// Takes the divisor's sign, as in Python.
    Mod "mod" 2 Number;
    /// An integer to a negative power gives 0, unless it is 1 or -1.
    Pow "pow" 2 Number;
    /// NaN if either is; so is `Max`.
    Min "min" 2 Any;
    Max "max" 2 Any;
    Atan2 "atan2" 2 Float;
    Eq "eq" 2 Any;
    Ne "ne" 2 Any;
    Lt "lt" 2 Any;
    Le "le" 2 Any;
    And "and" 2 Bits;
    Or "or" 2 Bits;
    Xor "xor" 2 Bits;
    /// A count that is negative, or the width or more, shifts every bit out; so for `Shr`.
    Shl "shl" 2 Integer;
    /// Arithmetic for signed integers.
    Shr "shr" 2 Integer;
    /// `condition ? a : b`
    Select "select" 3 Any;
}

impl Mode {
    /// Whether the result is bool rather than the arguments' dtype.
    pub const fn is_predicate(self) -> bool {
        matches!(self, Self::IsNan | Self::IsInf | Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }
}
