//! Converts between Lite's C values and the runtime's.

use std::ffi::{CString, c_int};

use megenginelite_engine::DeviceId;
use megenginelite_graph::{DType, Result, TensorType, bail, ensure, error};
use megenginelite_sys::lite::*;

/// A NUL inside the text is escaped.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

pub(crate) fn to_lite_dtype(dtype: DType) -> LiteDataType {
    match dtype {
        DType::Bool => LITE_EXT_BOOL,
        DType::U8 => LITE_UINT8,
        DType::I8 => LITE_INT8,
        DType::U16 => LITE_UINT16,
        DType::I16 => LITE_INT16,
        DType::U32 => LITE_UINT,
        DType::I32 => LITE_INT,
        DType::U64 => LITE_EXT_UINT64,
        DType::I64 => LITE_INT64,
        DType::F16 => LITE_HALF,
        DType::BF16 => LITE_EXT_BFLOAT16,
        DType::F32 => LITE_FLOAT,
        DType::F64 => LITE_EXT_DOUBLE,
    }
}

pub(crate) fn from_lite_dtype(code: LiteDataType) -> Result<DType> {
    let found = DType::ALL.into_iter().find(|&dtype| to_lite_dtype(dtype) == code);
    found.ok_or_else(|| error!(InvalidArgument, "{code} is not a data type"))
}

/// `None` for a layout with no axes, which in Lite means no layout.
pub(crate) fn from_layout(layout: &LiteLayout) -> Result<Option<TensorType>> {
    let LiteLayout { shapes, ndim, data_type } = *layout;
    ensure!(ndim <= shapes.len(), InvalidArgument, "a layout has at most {} axes, not {ndim}", shapes.len());
    (ndim > 0).then(|| TensorType::new(from_lite_dtype(data_type)?, &shapes[..ndim])).transpose()
}

/// A scalar gets the shape `[1]`, as it has in MegEngine.
pub(crate) fn to_layout(dtype: DType, shape: Option<&[usize]>) -> Result<LiteLayout> {
    let shape = shape.map_or(&[][..], |shape| if shape.is_empty() { &[1] } else { shape });
    let mut layout = LiteLayout { ndim: shape.len(), data_type: to_lite_dtype(dtype), ..Default::default() };
    let Some(sizes) = layout.shapes.get_mut(..shape.len()) else {
        bail!(Unsupported, "a LiteLayout cannot hold rank {}; use LITE_ext_get_buffer", shape.len());
    };
    sizes.copy_from_slice(shape);
    Ok(layout)
}

/// `None` for `LITE_EXT_AUTO`. A negative index means the first device.
pub(crate) fn from_lite_device(code: LiteDeviceType, index: c_int) -> Result<Option<DeviceId>> {
    let index = index.try_into().unwrap_or(0);
    Ok(Some(match code {
        LITE_CPU | LITE_DEVICE_DEFAULT => DeviceId::Cpu,
        LITE_CUDA => DeviceId::Cuda(index),
        LITE_EXT_HIP => DeviceId::Hip(index),
        LITE_EXT_AUTO => return Ok(None),
        LITE_ATLAS | LITE_NPU | LITE_CAMBRICON => {
            bail!(Unsupported, "Atlas, Cambricon and NPU devices need MegEngine Lite's own library")
        }
        _ => bail!(InvalidArgument, "{code} is not a device type"),
    }))
}

pub(crate) fn to_lite_device(device: DeviceId) -> (LiteDeviceType, c_int) {
    match device {
        DeviceId::Cpu => (LITE_CPU, 0),
        DeviceId::Hip(index) => (LITE_EXT_HIP, index as c_int),
        DeviceId::Cuda(index) => (LITE_CUDA, index as c_int),
    }
}
