//! Arrays written as JSON: nested lists, or `load_and_run`'s `{"NAME": {"shape": [], "type": "", "raw": []}}`.

use anyhow::{Context, Result, bail, ensure};
use megenginelite_engine::{DType, TensorType};
use serde_json::Value;

use super::Data;
use crate::array::{Array, Number};

/// A number, or nested lists of numbers.
pub struct Literal {
    pub shape: Vec<usize>,
    pub numbers: Vec<Number>,
}

impl Literal {
    pub fn from_json(value: &Value) -> Result<Self> {
        let lists = std::iter::successors(value.as_array(), |list| list.first()?.as_array());
        let (shape, mut numbers) = (lists.map(Vec::len).collect::<Vec<_>>(), Vec::new());
        flatten(value, &shape, &mut numbers)?;
        Ok(Self { shape, numbers })
    }

    /// Takes any shape that holds as many numbers.
    pub fn to_array(&self, dtype: DType, shape: &[usize]) -> Result<Array> {
        let (needed, given) = (TensorType::new(dtype, shape)?.count(), self.numbers.len());
        ensure!(needed == given, "the shape {shape:?} needs {needed} numbers, not {given}");
        Array::collect(dtype, shape, self.numbers.iter().copied())
    }
}

fn flatten(value: &Value, shape: &[usize], numbers: &mut Vec<Number>) -> Result<()> {
    match (value, shape) {
        (Value::Array(items), [length, inner @ ..]) if items.len() == *length => {
            return items.iter().try_for_each(|item| flatten(item, inner, numbers));
        }
        (Value::Bool(flag), []) => numbers.push(Number::Integer((*flag).into())),
        (Value::Number(number), []) => {
            numbers.extend(number.as_i128().map(Number::Integer).or(number.as_f64().map(Number::Real)));
        }
        (Value::Array(_) | Value::Bool(_) | Value::Number(_), _) => bail!("its lists differ in length or depth"),
        _ => bail!("it holds something other than numbers"),
    }
    Ok(())
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub fn is_json(start: &[u8]) -> bool {
    matches!(without_mark(start).trim_ascii_start(), [b'{' | b'[', ..])
}

pub fn read(bytes: &[u8]) -> Result<Data> {
    let value: Value = serde_json::from_slice(without_mark(bytes)).context("it is not valid JSON")?;
    let Value::Object(entries) = value else { return Literal::from_json(&value).map(Data::Literal) };
    let named = |(name, entry): (String, Value)| {
        let array = typed_array(&entry).with_context(|| format!("array {name:?}"));
        (name, array)
    };
    Ok(Data::Archive(entries.into_iter().map(named).collect()))
}

fn typed_array(entry: &Value) -> Result<Array> {
    let shape: Vec<usize> =
        serde_json::from_value(entry["shape"].clone()).context("\"shape\" must list its lengths")?;
    let dtype = match entry["type"].as_str().context("\"type\" must name its dtype, such as float32")? {
        "bool" => DType::Bool,
        "uint8" => DType::U8,
        "int8" => DType::I8,
        "uint16" => DType::U16,
        "int16" => DType::I16,
        "uint32" => DType::U32,
        "int32" | "int" => DType::I32,
        "uint64" => DType::U64,
        "int64" => DType::I64,
        "float16" => DType::F16,
        "float32" | "float" => DType::F32,
        "float64" => DType::F64,
        other => bail!("{other:?} is not a dtype, such as float32"),
    };
    Literal::from_json(&entry["raw"]).context("\"raw\" must list its numbers")?.to_array(dtype, &shape)
}
