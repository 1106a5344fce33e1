//! The JSON that Lite's `LITE_default` parser reads from a packed model.

use serde_json::Value;

use crate::quoted;
use megenginelite_graph::{DType, Result, bail, error};

/// How a packed model asks to be run. `None` leaves the caller's choice alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedInfo {
    pub has_compression: Option<bool>,
    /// `CPU`, `CUDA`, `ATLAS`, `CAMBRICON` or `NPU`.
    pub device_type: Option<String>,
    pub device_id: Option<i32>,
    pub threads: Option<u32>,
    /// Run on the caller's thread.
    pub inplace: Option<bool>,
    pub use_tensorrt: Option<bool>,
    /// Fields of `LiteOptions` by name, with flags as 0 or 1.
    pub options: Vec<(&'static str, i32)>,
    pub inputs: Vec<PackedIo>,
    pub outputs: Vec<PackedIo>,
    /// The `extra_info` member as compact JSON.
    pub extra_info: Option<String>,
}

/// What a packed model says about one input or output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedIo {
    pub name: String,
    pub is_host: Option<bool>,
    /// Only the shape is wanted, not the values.
    pub shape_only: Option<bool>,
    pub dtype: Option<DType>,
    pub shape: Option<Vec<usize>>,
}

const OPTIONS: [&str; 12] = [
    "weight_preprocess",
    "fuse_preprocess",
    "fake_next_exec",
    "var_sanity_check_first_run",
    "const_shape",
    "force_dynamic_alloc",
    "force_output_dynamic_alloc",
    "no_profiling_on_shape_change",
    "jit_level",
    "comp_node_seq_record_level",
    "graph_opt_level",
    "async_exec_level",
];

/// The member `key` of `object` if it has one, which `convert` must then accept.
fn member<'a, T>(object: &'a Value, key: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
    let refuse = |value: &Value| error!(InvalidModel, "\"{key}\" cannot be {}", quoted(&value.to_string()));
    object.get(key).map(|value| convert(value).ok_or_else(|| refuse(value))).transpose()
}

fn integer<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    value.as_i64().or(value.as_bool().map(i64::from))?.try_into().ok()
}

fn flag(value: &Value) -> Option<bool> {
    integer::<i64>(value).map(|number| number != 0)
}

fn dtype(value: &Value) -> Option<DType> {
    Some(match value.as_str()? {
        "float32" => DType::F32,
        "float16" => DType::F16,
        "int32" => DType::I32,
        "int16" => DType::I16,
        "int8" => DType::I8,
        "uint8" => DType::U8,
        _ => return None,
    })
}

fn io_list(io: &Value, key: &str) -> Result<Vec<PackedIo>> {
    let entry = |entry: &Value| {
        Ok(PackedIo {
            name: member(entry, "name", Value::as_str)?
                .ok_or_else(|| error!(InvalidModel, "one of the {key} has no name"))?
                .into(),
            is_host: member(entry, "is_host", flag)?,
            shape_only: member(entry, "io_type", |kind| match kind.as_str()? {
                "value" => Some(false),
                "shape" => Some(true),
                _ => None,
            })?,
            dtype: member(entry, "dtype", dtype)?,
            shape: member(entry, "shape", |dims| {
                (0..).map_while(|axis| dims.get(format!("dim{axis}"))).map(integer).collect()
            })?,
        })
    };
    member(io, key, Value::as_array)?.into_iter().flatten().map(entry).collect()
}

/// `None` if the JSON marks itself as not valid, which tells Lite to ignore it.
pub(super) fn parse(text: &[u8], model_name: &str) -> Result<Option<PackedInfo>> {
    // The RC4 ciphers pad with zeros.
    let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
    let info: Value = serde_json::from_slice(text).map_err(|error| error!(InvalidModel, "it is not JSON: {error}"))?;
    if member(&info, "valid", flag)? != Some(true) {
        return Ok(None);
    }
    let name = member(&info, "name", Value::as_str)?.unwrap_or_default();
    if name != model_name {
        bail!(InvalidModel, "it describes {}, not {}", quoted(name), quoted(model_name));
    }
    let mut options = Vec::new();
    for key in OPTIONS {
        options.extend(member(&info["options"], key, integer)?.map(|value| (key, value)));
    }
    let device = &info["device"];
    let device_type = member(device, "type", |name| {
        name.as_str().filter(|name| ["CPU", "CUDA", "ATLAS", "CAMBRICON", "NPU"].contains(name))
    })?;
    Ok(Some(PackedInfo {
        has_compression: member(&info, "has_compression", flag)?,
        device_type: device_type.map(String::from),
        device_id: member(device, "device_id", integer)?,
        threads: member(device, "number_threads", integer)?,
        inplace: member(device, "enable_inplace_model", flag)?,
        use_tensorrt: member(device, "use_tensorrt", flag)?,
        options,
        inputs: io_list(&info["IO"], "inputs")?,
        outputs: io_list(&info["IO"], "outputs")?,
        extra_info: info.get("extra_info").map(Value::to_string),
    }))
}
