//! ONNX's element types.

use megenginelite_graph::{DType, Result, Scalar, bail};

#[derive(Clone, Copy, PartialEq)]
pub enum ElementType {
    Plain(DType),
    Narrow(Narrow),
}

/// A type that the runtime has no dtype for. Stored weights of it are widened, without loss.
#[derive(Clone, Copy, PartialEq)]
pub struct Narrow {
    pub name: &'static str,
    pub bits: u32,
    encoding: Encoding,
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Signed,
    Unsigned,
    Float { mantissa: u32, bias: i32, specials: Specials },
    PowerOfTwo,
}

/// Which codes of a small float are not finite numbers.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    None,
    Ieee,
    AllOnesIsNan,
    NegativeZeroIsNan,
}

/// What rounding to a narrow float needs to know.
#[derive(Clone, Copy)]
pub struct SmallFloat {
    pub mantissa: u32,
    pub least_normal: f64,
    pub largest: f64,
    /// Infinity or NaN, if the type has one for what is too large.
    pub overflow: Option<f64>,
}

impl ElementType {
    pub fn small_float(self) -> Option<SmallFloat> {
        let Self::Narrow(narrow @ Narrow { encoding: Encoding::Float { mantissa, bias, specials }, .. }) = self else {
            return None;
        };
        let values = (0..1 << narrow.bits).map(|code| narrow.decode(code).to_f64());
        let largest = values.filter(|value| value.is_finite()).fold(0.0, f64::max);
        let overflow = match specials {
            Specials::None => None,
            Specials::Ieee => Some(f64::INFINITY),
            Specials::AllOnesIsNan | Specials::NegativeZeroIsNan => Some(f64::NAN),
        };
        Some(SmallFloat { mantissa, least_normal: 2_f64.powi(1 - bias), largest, overflow })
    }

    pub fn from_number(number: i64) -> Result<Self> {
        let narrow = |name, bits, encoding| Self::Narrow(Narrow { name, bits, encoding });
        let float = |mantissa, bias, specials| Encoding::Float { mantissa, bias, specials };
        Ok(match number {
            1 => Self::Plain(DType::F32),
            2 => Self::Plain(DType::U8),
            3 => Self::Plain(DType::I8),
            4 => Self::Plain(DType::U16),
            5 => Self::Plain(DType::I16),
            6 => Self::Plain(DType::I32),
            7 => Self::Plain(DType::I64),
            8 => bail!(Unsupported, "strings"),
            9 => Self::Plain(DType::Bool),
            10 => Self::Plain(DType::F16),
            11 => Self::Plain(DType::F64),
            12 => Self::Plain(DType::U32),
            13 => Self::Plain(DType::U64),
            14 | 15 => bail!(Unsupported, "complex numbers"),
            16 => Self::Plain(DType::BF16),
            17 => narrow("float8e4m3fn", 8, float(3, 7, Specials::AllOnesIsNan)),
            18 => narrow("float8e4m3fnuz", 8, float(3, 8, Specials::NegativeZeroIsNan)),
            19 => narrow("float8e5m2", 8, float(2, 15, Specials::Ieee)),
            20 => narrow("float8e5m2fnuz", 8, float(2, 16, Specials::NegativeZeroIsNan)),
            21 => narrow("uint4", 4, Encoding::Unsigned),
            22 => narrow("int4", 4, Encoding::Signed),
            23 => narrow("float4e2m1", 4, float(1, 1, Specials::None)),
            24 => narrow("float8e8m0", 8, Encoding::PowerOfTwo),
            25 => narrow("uint2", 2, Encoding::Unsigned),
            26 => narrow("int2", 2, Encoding::Signed),
            _ => bail!(Unsupported, "element type {number}"),
        })
    }

    /// The dtype of a value that is computed, or passed in or out.
    pub fn computed(self) -> Result<DType> {
        match self {
            Self::Plain(dtype) => Ok(dtype),
            Self::Narrow(narrow) => bail!(Unsupported, "{} values, other than stored weights", narrow.name),
        }
    }
}

impl Narrow {
    /// The dtype that holds every value.
    pub fn widened(self) -> DType {
        match self.encoding {
            Encoding::Signed => DType::I8,
            Encoding::Unsigned => DType::U8,
            Encoding::Float { .. } => DType::F16,
            Encoding::PowerOfTwo => DType::F32,
        }
    }

    /// The least and greatest values of an integer type.
    pub fn integer_range(self) -> Option<(f64, f64)> {
        let count = f64::from(1_u32 << self.bits);
        match self.encoding {
            Encoding::Signed => Some((-count / 2.0, count / 2.0 - 1.0)),
            Encoding::Unsigned => Some((0.0, count - 1.0)),
            _ => None,
        }
    }

    pub fn decode(self, code: u32) -> Scalar {
        let sign_bit = 1 << (self.bits - 1);
        match self.encoding {
            Encoding::Unsigned => code.into(),
            Encoding::Signed => ((code ^ sign_bit) as i32 - sign_bit as i32).into(),
            Encoding::PowerOfTwo if code == 255 => f64::NAN.into(),
            Encoding::PowerOfTwo => 2_f64.powi(code as i32 - 127).into(),
            Encoding::Float { mantissa, bias, specials } => {
                let unsigned = code & (sign_bit - 1);
                let (exponent, fraction) = (unsigned >> mantissa, unsigned & ((1 << mantissa) - 1));
                let top_exponent = exponent == (sign_bit - 1) >> mantissa;
                let magnitude = match specials {
                    Specials::Ieee if top_exponent && fraction == 0 => f64::INFINITY,
                    Specials::Ieee if top_exponent => f64::NAN,
                    Specials::AllOnesIsNan if unsigned == sign_bit - 1 => f64::NAN,
                    Specials::NegativeZeroIsNan if code == sign_bit => f64::NAN,
                    _ => {
                        let digits = if exponent == 0 { fraction } else { fraction | 1 << mantissa };
                        f64::from(digits) * 2_f64.powi(exponent.max(1) as i32 - bias - mantissa as i32)
                    }
                };
                (if code & sign_bit == 0 { magnitude } else { -magnitude }).into()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_codes_have_the_specified_values() {
        let cases = [
            (17, 0x7e, 448.0),
            (17, 0x01, 2_f64.powi(-9)),
            (17, 0xff, f64::NAN),
            (18, 0x7f, 240.0),
            (18, 0x80, f64::NAN),
            (19, 0xfb, -57344.0),
            (19, 0x7c, f64::INFINITY),
            (20, 0x01, 2_f64.powi(-17)),
            (21, 0xf, 15.0),
            (22, 0x8, -8.0),
            (23, 0xf, -6.0),
            (24, 126, 0.5),
            (26, 0x3, -1.0),
        ];
        for (number, code, expected) in cases {
            let Ok(ElementType::Narrow(narrow)) = ElementType::from_number(number) else { panic!("{number}") };
            let value = narrow.decode(code).cast(narrow.widened()).to_f64();
            assert!(value == expected || value.is_nan() && expected.is_nan(), "{} {code}: {value}", narrow.name);
        }
    }
}
