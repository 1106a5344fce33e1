//! A tensor's elements as JSON. JSON has no NaN or infinity, so they are the strings that Protobuf's JSON uses.

use std::fmt;

use anyhow::{Result, ensure};
use megenginelite_engine::{DType, TensorType};
use serde::de::{self, DeserializeSeed, Deserializer, SeqAccess, Unexpected, Visitor};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::array::{Array, Number, encode};

/// The elements may come in one list, or nested as the shape is.
pub fn read(data: &RawValue, ty: &TensorType) -> Result<Vec<u8>> {
    let mut reader = Reader { dtype: ty.dtype(), bytes: Vec::new() };
    (&mut reader).deserialize(data)?;
    let (found, needed) = (reader.bytes.len() / ty.dtype().size(), ty.count());
    ensure!(found == needed, "{ty} needs {needed} elements, but there are {found}");
    Ok(reader.bytes)
}

struct Reader {
    dtype: DType,
    bytes: Vec<u8>,
}

impl Reader {
    fn push<E: de::Error>(&mut self, number: Number) -> Result<(), E> {
        let dtype = self.dtype;
        let encoded = encode(dtype, if dtype.is_float() { Number::Real(number.real()) } else { number });
        let encoded = encoded.ok_or_else(|| E::custom(format!("{number} does not fit in {dtype}")))?;
        self.bytes.extend_from_slice(&encoded[..dtype.size()]);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reader {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} elements", self.dtype)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        match self.dtype {
            DType::Bool => self.push(Number::Integer(value.into())),
            _ => Err(E::invalid_type(Unexpected::Bool(value), &self)),
        }
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.push(Number::Integer(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.push(Number::Integer(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.push(Number::Real(value))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match text {
            "NaN" => self.visit_f64(f64::NAN),
            "Infinity" => self.visit_f64(f64::INFINITY),
            "-Infinity" => self.visit_f64(f64::NEG_INFINITY),
            _ => Err(E::invalid_type(Unexpected::Str(text), &self)),
        }
    }
}

/// Written as one list.
pub struct Elements(pub Array);

impl Serialize for Elements {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0.numbers().map(|number| Typed(self.0.dtype, number)))
    }
}

struct Typed(DType, Number);

impl Serialize for Typed {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self(DType::Bool, number) => out.serialize_bool(number != Number::Integer(0)),
            Self(_, Number::Integer(value)) => out.serialize_i128(value),
            Self(_, Number::Real(value)) if value.is_nan() => out.serialize_str("NaN"),
            Self(_, Number::Real(f64::INFINITY)) => out.serialize_str("Infinity"),
            Self(_, Number::Real(f64::NEG_INFINITY)) => out.serialize_str("-Infinity"),
            Self(_, Number::Real(value)) => out.serialize_f64(value),
        }
    }
}
