//! The protocol's messages. A tensor's elements travel in the JSON, or as bytes after it.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use megenginelite::{DType, DynTensor, IoInfo};
use megenginelite_engine::TensorType;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::batch::{Axis, Roles};
use super::json_elements::{self, Elements};
use super::models::Model;
use crate::array::Array;
use crate::dtypes;
use crate::shapes::fixed_length;
use crate::text::quoted_list;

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

fn datatype(dtype: DType) -> Option<&'static str> {
    DATATYPES.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0)
}

pub fn metadata(model: &Model) -> Value {
    let describe = |ports: &[IoInfo], roles: Option<&Vec<Roles>>| -> Value {
        let port = |(position, IoInfo { name, dtype, dims, .. }): (usize, &IoInfo)| {
            let is_rows = |axis| roles.is_some_and(|roles| roles[position].of(axis) == Axis::Rows);
            let length = |(axis, dim)| fixed_length(dim).filter(|_| !is_rows(axis)).map_or(json!(-1), Value::from);
            let shape = dims.as_ref().map_or(json!([-1]), |dims| dims.iter().enumerate().map(length).collect());
            json!({"name": name, "datatype": dtype.and_then(datatype), "shape": shape})
        };
        ports.iter().enumerate().map(port).collect()
    };
    let inputs = describe(&model.inputs, model.batching.as_ref().map(|batching| &batching.inputs));
    let outputs = describe(&model.outputs, model.batching.as_ref().map(|batching| &batching.outputs));
    json!({"name": model.name, "versions": ["1"], "platform": "megenginelite", "inputs": inputs, "outputs": outputs})
}

#[derive(Deserialize)]
struct Request<'a> {
    id: Option<String>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    outputs: Option<Vec<RequestedOutput>>,
    parameters: Option<Parameters>,
}

#[derive(Deserialize)]
struct Input<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    shape: Vec<usize>,
    #[serde(borrow)]
    datatype: Cow<'a, str>,
    data: Option<&'a RawValue>,
    parameters: Option<Parameters>,
}

#[derive(Deserialize)]
struct RequestedOutput {
    name: String,
    parameters: Option<Parameters>,
}

/// Those that the binary extension defines, on a request, an input or an output. Any other is ignored.
#[derive(Clone, Copy, Default, Deserialize)]
struct Parameters {
    binary_data_output: Option<bool>,
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
}

/// What a request wants back.
pub struct Wanted {
    id: String,
    /// Each output's position in the model, and whether it goes as bytes.
    outputs: Vec<(usize, bool)>,
}

pub struct Answer {
    pub body: Vec<u8>,
    /// `None` if the body is all JSON.
    pub json_length: Option<usize>,
}

fn position(what: &str, name: &str, ports: &[IoInfo]) -> Result<usize> {
    let names = || quoted_list(ports.iter().map(|port| &port.name));
    let found = ports.iter().position(|port| port.name == name);
    found.with_context(|| format!("the model has no {what} {name:?}; its {what}s are {}", names()))
}

/// The inputs in the model's order. All that can be checked without a run is checked here.
pub fn read_request(model: &Model, json: &[u8], mut binary: &[u8]) -> Result<(Vec<DynTensor>, Wanted)> {
    let request: Request = serde_json::from_slice(json).context("the request is not valid")?;
    let mut tensors: Vec<_> = model.inputs.iter().map(|_| None).collect();
    for input in &request.inputs {
        let (name, index) = (&input.name, position("input", &input.name, &model.inputs)?);
        let tensor = input.to_tensor(&model.inputs[index], &mut binary).with_context(|| format!("input {name:?}"))?;
        ensure!(tensors[index].replace(tensor).is_none(), "the input {name:?} is given twice");
    }
    ensure!(binary.is_empty(), "{} bytes after the JSON belong to no input", binary.len());
    let given =
        |(tensor, port): (Option<_>, &IoInfo)| tensor.with_context(|| format!("the input {:?} is missing", port.name));
    let inputs = tensors.into_iter().zip(&model.inputs).map(given).collect::<Result<_>>()?;

    let all_binary = request.parameters.unwrap_or_default().binary_data_output.unwrap_or(false);
    let requested = |output: RequestedOutput| {
        let is_binary = output.parameters.unwrap_or_default().binary_data.unwrap_or(all_binary);
        Ok((position("output", &output.name, &model.outputs)?, is_binary))
    };
    let mut outputs = request.outputs.into_iter().flatten().map(requested).collect::<Result<Vec<_>>>()?;
    ensure!(outputs.len() <= model.outputs.len(), "more outputs are asked for than the model has");
    if outputs.is_empty() {
        outputs.extend((0..model.outputs.len()).map(|position| (position, all_binary)));
    }
    Ok((inputs, Wanted { id: request.id.unwrap_or_default(), outputs }))
}

impl Input<'_> {
    /// Takes this input's bytes, if it has any, from the front of `binary`.
    fn to_tensor(&self, port: &IoInfo, binary: &mut &[u8]) -> Result<DynTensor> {
        let known = DATATYPES.iter().find(|pair| pair.0 == self.datatype);
        let &(_, dtype) = known.with_context(|| format!("the datatype {:?} is not supported", self.datatype))?;
        let declared = port.dtype.unwrap_or(dtype);
        ensure!(declared == dtype, "it takes {declared}, not {dtype}");
        let ty = TensorType::new(dtypes::to_runtime(dtype)?, &*self.shape).context("its shape is too large")?;
        let bytes = match self.parameters.unwrap_or_default().binary_data_size {
            Some(size) => Cow::Borrowed(binary.split_off(..size).context("its binary data is cut off")?),
            None => Cow::Owned(json_elements::read(self.data.context("it has no data")?, &ty)?),
        };
        Ok(DynTensor::from_bytes(dtype, &self.shape, &bytes)?)
    }
}

#[derive(Serialize)]
struct Response<'a> {
    model_name: &'a str,
    model_version: &'a str,
    id: &'a str,
    outputs: Vec<Output<'a>>,
}

#[derive(Serialize)]
struct Output<'a> {
    name: &'a str,
    datatype: Option<&'a str>,
    shape: &'a [usize],
    #[serde(flatten)]
    content: Content,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content {
    Data(Elements),
    Parameters { binary_data_size: usize },
}

impl Wanted {
    pub fn positions(&self) -> Vec<usize> {
        self.outputs.iter().map(|output| output.0).collect()
    }

    /// `tensors` has the outputs at [`Self::positions`].
    pub fn answer(&self, model: &Model, tensors: &[DynTensor]) -> Result<Answer> {
        let (mut outputs, mut binary) = (Vec::new(), Vec::new());
        for (&(position, is_binary), tensor) in self.outputs.iter().zip(tensors) {
            let content = if is_binary {
                binary.push(tensor.as_bytes()?);
                Content::Parameters { binary_data_size: tensor.nbytes() }
            } else {
                Content::Data(Elements(Array::from_tensor(tensor)?))
            };
            let name = &model.outputs[position].name;
            outputs.push(Output { name, datatype: datatype(tensor.dtype()), shape: tensor.shape(), content });
        }
        let mut body =
            serde_json::to_vec(&Response { model_name: &model.name, model_version: "1", id: &self.id, outputs })?;
        let json_length = (!binary.is_empty()).then_some(body.len());
        binary.into_iter().for_each(|bytes| body.extend_from_slice(bytes));
        Ok(Answer { body, json_length })
    }
}
