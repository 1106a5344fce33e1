//! Element types and single values.

use std::fmt;
use std::hash::{Hash, Hasher};

use half::{bf16, f16};

/// A tensor's element type. `Bool` takes a byte; any value but 0 is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

impl DType {
    pub const ALL: [Self; 13] = {
        use DType::*;
        [Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64]
    };

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    pub const fn name(self) -> &'static str {
        ["bool", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f16", "bf16", "f32", "f64"][self as usize]
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The least and greatest values; infinities for floats.
    pub fn range(self) -> (Scalar, Scalar) {
        let bits = 8 * self.size();
        match self {
            Self::Bool => (Scalar::Int(0), Scalar::Int(1)),
            _ if self.is_float() => (Scalar::Float(f64::NEG_INFINITY), Scalar::Float(f64::INFINITY)),
            _ if self.is_signed_integer() => (Scalar::Int(-1 << (bits - 1)), Scalar::Int((1 << (bits - 1)) - 1)),
            _ => (Scalar::Int(0), Scalar::Int((1 << bits) - 1)),
        }
    }

    /// The type that `Conv` and `MatMul` sum products of this type in.
    pub const fn accumulator(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            Self::U8 | Self::I8 => Self::I32,
            other => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Evaluates `$body` with `$T` as the Rust type that stores `$dtype` (`u8` for `Bool`).
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@match $dtype, $T, $body, Bool u8, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32,
            U64 u64, I64 i64, F16 ::half::f16, BF16 ::half::bf16, F32 f32, F64 f64)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}

/// A Rust type that stores a [`DType`]. Its conversions are the runtime's casts: integers wrap, and a float becomes
/// an integer by truncating to `i64` (saturating; NaN gives 0; `u64` reaches its own maximum) and then wrapping.
pub trait Element: bytemuck::Pod + Send + Sync {
    const DTYPE: DType;
    fn to_f64(self) -> f64;
    fn to_i128(self) -> i128;
    fn from_f64(value: f64) -> Self;
    fn from_i128(value: i128) -> Self;
}

macro_rules! element {
    ($($type:ty, $dtype:ident, $to_f64:expr, $to_i128:expr, $from_f64:expr, $from_i128:expr;)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline]
            fn to_f64(self) -> f64 { $to_f64(self) }
            #[inline]
            fn to_i128(self) -> i128 { $to_i128(self) }
            #[inline]
            fn from_f64(value: f64) -> Self { $from_f64(value) }
            #[inline]
            fn from_i128(value: i128) -> Self { $from_i128(value) }
        }
    )*};
    (integers $($type:ty: $dtype:ident),*) => {
        element!($($type, $dtype, |x| x as f64, i128::from, |x| x as i64 as $type, |x| x as $type;)*);
    };
}

element!(integers u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, i64: I64);
element! {
    u64, U64, |x| x as f64, i128::from, |x: f64| if x < 0.0 { x as i64 as u64 } else { x as u64 }, |x| x as u64;
    f16, F16, f16::to_f64, |x| f32::from(x) as i128, f16::from_f64, |x| f16::from_f64(x as f64);
    bf16, BF16, bf16::to_f64, |x| f32::from(x) as i128, bf16::from_f64, |x| bf16::from_f64(x as f64);
    f32, F32, f64::from, |x| x as i128, |x| x as f32, |x| x as f32;
    f64, F64, |x| x, |x| x as i128, |x| x, |x| x as f64;
}

/// One value of any dtype, held exactly. Equality is by bits, so a NaN equals itself.
#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Int(i128),
    Float(f64),
}

/// Keeps a conversion that branches inside its own match arm. The optimiser otherwise runs it on the other
/// variant's padding and discards the result, which valgrind reports as a use of uninitialised memory.
#[inline(never)]
fn convert<A, B>(value: A, conversion: impl FnOnce(A) -> B) -> B {
    conversion(value)
}

impl Scalar {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Int(value) => convert(value, |value| value as f64),
            Self::Float(value) => value,
        }
    }

    pub fn to_i128(self) -> i128 {
        match self {
            Self::Int(value) => value,
            Self::Float(value) => convert(value, |value| value as i128),
        }
    }

    pub fn to_element<T: Element>(self) -> T {
        match self {
            Self::Int(value) => T::from_i128(value),
            Self::Float(value) => convert(value, T::from_f64),
        }
    }

    pub fn of<T: Element>(value: T) -> Self {
        if T::DTYPE.is_float() { Self::Float(value.to_f64()) } else { Self::Int(value.to_i128()) }
    }

    /// The value after a cast to `dtype`.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Self {
        if dtype == DType::Bool {
            return Self::Int((self.to_f64() != 0.0).into());
        }
        with_element!(dtype, T => Self::of(self.to_element::<T>()))
    }

    fn bits(self) -> (bool, i128) {
        match self {
            Self::Int(value) => (false, value),
            Self::Float(value) => (true, value.to_bits().into()),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.bits() == other.bits()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bits().hash(state);
    }
}

impl<T: Element> From<T> for Scalar {
    fn from(value: T) -> Self {
        Self::of(value)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) if f64::from(value as f32) == value => write!(f, "{:?}", value as f32),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}
