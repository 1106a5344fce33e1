//! A loaded network's inputs and outputs, as C sees them.

use std::ffi::{CString, c_int};
use std::ptr::null;

use megenginelite_engine::{self as engine, Device, Dim};
use megenginelite_graph::{DType, Result, TensorType};
use megenginelite_sys::lite::*;

use super::IoSetup;
use crate::Shared;
use crate::convert::{c_string, to_layout, to_lite_dtype};
use crate::tensor::{Location, NetworkTensor, View};

pub(super) struct Port {
    pub(super) name: CString,
    pub(super) setup: IoSetup,
    pub(super) tensor: NetworkTensor,
    dtype: Option<DType>,
    dims: Option<Vec<Shared<LiteExtDim>>>,
    _dim_names: Vec<Option<CString>>,
}

impl Port {
    /// One for each of the model's, with the caller's settings. Their tensors have no layout yet.
    pub(super) fn list(declared: &[engine::Port], setups: &[IoSetup], device: &Device, cpu_id: c_int) -> Vec<Self> {
        for unknown in setups.iter().filter(|setup| declared.iter().all(|port| port.name != setup.name)) {
            tracing::warn!("{:?} was configured, but the model has no such input or output", unknown.name);
        }
        let make = |port: &engine::Port| {
            let setup = setups.iter().rfind(|setup| setup.name == port.name).cloned();
            let setup = setup.unwrap_or_else(|| IoSetup::named(port.name.clone()));
            let location = Location::new(device.clone(), setup.is_host, cpu_id);
            let tensor = NetworkTensor::new(View::new(location, port.dtype.unwrap_or(DType::F32), None));
            let dim_names: Vec<_> = port.shape.iter().flatten().map(dim_name).collect();
            let dims = port.shape.as_ref().map(|dims| dims.iter().zip(&dim_names).map(to_lite_dim).collect());
            Self { name: c_string(&port.name), setup, tensor, dtype: port.dtype, dims, _dim_names: dim_names }
        };
        declared.iter().map(make).collect()
    }

    pub(super) fn is_scalar(&self) -> bool {
        self.dims.as_ref().is_some_and(Vec::is_empty)
    }

    /// What an input starts with: the caller's layout, or the model's with 1 for each open dimension.
    pub(super) fn first_layout(&self) -> Option<TensorType> {
        let declared = || {
            let sizes = self.dims.as_ref()?.iter().map(|dim| usize::try_from(dim.0.size).unwrap_or(1));
            TensorType::new(self.dtype?, sizes.collect::<Vec<_>>()).ok()
        };
        self.setup.layout.clone().or_else(declared)
    }

    pub(super) fn configuration(&self) -> Result<LiteIO> {
        let IoSetup { is_host, io_type, layout, .. } = &self.setup;
        let dtype = layout.as_ref().map_or(DType::F32, TensorType::dtype);
        let config_layout = to_layout(dtype, layout.as_ref().map(TensorType::shape))?;
        Ok(LiteIO { name: self.name.as_ptr(), is_host: (*is_host).into(), io_type: *io_type, config_layout })
    }

    pub(super) fn declaration(&self) -> Shared<LiteExtIO> {
        Shared(LiteExtIO {
            name: self.name.as_ptr(),
            tensor: self.tensor.handle(),
            dims: self.dims.as_ref().map_or(null(), |dims| dims.as_ptr().cast()),
            ndim: self.dims.as_ref().and_then(|dims| dims.len().try_into().ok()).unwrap_or(-1),
            data_type: self.dtype.map_or(-1, |dtype| to_lite_dtype(dtype) as c_int),
        })
    }
}

fn dim_name(dim: &Dim) -> Option<CString> {
    match dim {
        Dim::Named(name) if !name.is_empty() => Some(c_string(name)),
        _ => None,
    }
}

fn to_lite_dim((dim, name): (&Dim, &Option<CString>)) -> Shared<LiteExtDim> {
    let size = match *dim {
        Dim::Fixed(size) | Dim::Usual(size) => size.try_into().unwrap_or(-1),
        Dim::Named(_) => -1,
    };
    Shared(LiteExtDim { size, name: name.as_ref().map_or(null(), |name| name.as_ptr()) })
}
