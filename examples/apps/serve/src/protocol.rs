//! The protocol's messages. A tensor's elements travel in the JSON, or as bytes after it.

use anyhow::{Context, Result, bail, ensure};
use megenginelite::{DType, Dim, Dyn, DynTensor, IoInfo, Network, Tensor, TensorRef};
use serde::Deserialize;
use serde_json::{Value, json};

const DATATYPES: [(&str, DType); 13] = [
    ("BOOL", DType::Bool),
    ("UINT8", DType::U8),
    ("UINT16", DType::U16),
    ("UINT32", DType::U32),
    ("UINT64", DType::U64),
    ("INT8", DType::I8),
    ("INT16", DType::I16),
    ("INT32", DType::I32),
    ("INT64", DType::I64),
    ("FP16", DType::F16),
    ("BF16", DType::BF16),
    ("FP32", DType::F32),
    ("FP64", DType::F64),
];

/// Evaluates `$body` with `$T` as the Rust type of `$dtype`.
macro_rules! with_json_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_json_type!($dtype, $T, $body, Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64, F32 f32, F64 f64)
    };
    ($dtype:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $rust;
                $body
            })*
            other => bail!("{other} travels only as binary data"),
        }
    };
}

fn datatype(dtype: DType) -> Option<&'static str> {
    DATATYPES.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0)
}

pub fn metadata(name: &str, network: &Network) -> Value {
    let describe = |ports: &[IoInfo]| -> Value {
        let length = |dim: &Dim| if let Dim::Fixed(length) = dim { json!(length) } else { json!(-1) };
        let port = |IoInfo { name, dtype, dims, .. }: &IoInfo| {
            let shape = dims.as_ref().map_or(json!([-1]), |dims| dims.iter().map(length).collect());
            json!({"name": name, "datatype": dtype.and_then(datatype), "shape": shape})
        };
        ports.iter().map(port).collect()
    };
    let (inputs, outputs) = (describe(network.inputs()), describe(network.outputs()));
    json!({"name": name, "versions": ["1"], "platform": "megenginelite", "inputs": inputs, "outputs": outputs})
}

#[derive(Deserialize)]
pub struct Request {
    id: Option<String>,
    pub inputs: Vec<Input>,
    /// All of them, if it is empty.
    #[serde(default)]
    outputs: Vec<Output>,
    #[serde(default)]
    parameters: Value,
}

#[derive(Deserialize)]
pub struct Input {
    pub name: String,
    shape: Vec<usize>,
    datatype: String,
    #[serde(default)]
    data: Value,
    #[serde(default)]
    parameters: Value,
}

#[derive(Deserialize)]
struct Output {
    name: String,
    #[serde(default)]
    parameters: Value,
}

impl Input {
    /// Takes this input's bytes, if it has any, from the front of `binary`.
    pub fn to_tensor(&self, binary: &mut &[u8]) -> Result<DynTensor> {
        let &(_, dtype) = DATATYPES.iter().find(|pair| pair.0 == self.datatype).context("its datatype is unknown")?;
        if let Some(size) = self.parameters["binary_data_size"].as_u64() {
            let bytes = binary.split_off(..size as usize).context("its binary data is cut off")?;
            return Ok(DynTensor::from_bytes(dtype, &self.shape, bytes)?);
        }
        let mut leaves = Vec::new();
        flatten(&self.data, &mut leaves);
        with_json_type!(dtype, T => {
            let elements = leaves.into_iter().map(T::deserialize).collect::<Result<_, _>>()?;
            Ok(Tensor::from_vec(&self.shape, elements)?.into_dyn())
        })
    }
}

/// Elements may come in one list, or nested as the shape is.
fn flatten<'a>(data: &'a Value, leaves: &mut Vec<&'a Value>) {
    match data {
        Value::Array(items) => items.iter().for_each(|item| flatten(item, leaves)),
        leaf => leaves.push(leaf),
    }
}

fn to_json(tensor: &TensorRef) -> Result<Value> {
    with_json_type!(tensor.dtype(), T => Ok(json!(tensor.downcast_ref::<T>()?.as_slice()?)))
}

impl Request {
    /// The response to a run that has ended, and the bytes that follow it.
    pub fn answer(&self, model: &str, network: &Network) -> Result<(Value, Vec<u8>)> {
        let mut wanted: Vec<_> = self.outputs.iter().map(|output| (&output.name, &output.parameters)).collect();
        if wanted.is_empty() {
            wanted.extend(network.outputs().iter().map(|output| (&output.name, &Value::Null)));
        }
        ensure!(wanted.len() <= network.outputs().len(), "more outputs are asked for than the model has");
        let (mut outputs, mut binary) = (Vec::new(), Vec::new());
        for (name, parameters) in wanted {
            let tensor = network.output::<Dyn>(name)?;
            let mut output = json!({"name": name, "datatype": datatype(tensor.dtype()), "shape": tensor.shape()});
            if parameters["binary_data"].as_bool().or(self.parameters["binary_data_output"].as_bool()) == Some(true) {
                output["parameters"] = json!({"binary_data_size": tensor.nbytes()});
                binary.extend(tensor.as_bytes()?);
            } else {
                output["data"] = to_json(&tensor)?;
            }
            outputs.push(output);
        }
        let id = self.id.as_deref().unwrap_or_default();
        Ok((json!({"model_name": model, "model_version": "1", "id": id, "outputs": outputs}), binary))
    }
}
