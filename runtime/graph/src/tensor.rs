//! Host tensors.

use std::fmt;
use std::sync::Arc;

use crate::{AlignedBytes, DType, Element, Result, Scalar, TensorType, ensure, error, with_element};

/// An immutable, contiguous tensor in host memory. Clones share the data.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    data: Arc<AlignedBytes>,
}

impl Tensor {
    /// Takes over `data`, which must have exactly the type's size.
    pub fn new(ty: TensorType, data: AlignedBytes) -> Result<Self> {
        ensure!(data.len() == ty.bytes(), InvalidModel, "{ty} takes {} bytes, not {}", ty.bytes(), data.len());
        let data = if data.is_empty() { AlignedBytes::zeroed(0)? } else { data };
        Ok(Self { ty, data: Arc::new(data) })
    }

    /// Lets `fill` write a zeroed tensor, seen as elements of any plain type no wider than the dtype.
    pub fn build<T: bytemuck::Pod>(ty: TensorType, fill: impl FnOnce(&mut [T]) -> Result<()>) -> Result<Self> {
        let mut fill = Some(fill);
        Self::build_bytes(ty, &mut |bytes| match (fill.take(), bytemuck::try_cast_slice_mut(bytes)) {
            (Some(fill), Ok(elements)) => fill(elements),
            _ => Err(error!(Internal, "a tensor was built from the wrong type of element")),
        })
    }

    /// Compiled once, where [`Self::build`] is for each caller and dtype.
    #[inline(never)]
    fn build_bytes(ty: TensorType, fill: &mut dyn FnMut(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut data = AlignedBytes::zeroed(ty.bytes())?;
        fill(&mut data)?;
        Self::new(ty, data)
    }

    pub fn from_bytes(ty: TensorType, bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() == ty.bytes(), InvalidModel, "{ty} takes {} bytes, not {}", ty.bytes(), bytes.len());
        Self::build(ty, |data| {
            data.copy_from_slice(bytes);
            Ok(())
        })
    }

    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(TensorType::new(T::DTYPE, shape)?, bytemuck::cast_slice(values))
    }

    /// Casts `value(position)` to the dtype, for each element.
    pub fn from_fn(ty: TensorType, mut value: impl FnMut(usize) -> Scalar) -> Result<Self> {
        Self::from_dyn_fn(ty, &mut value)
    }

    fn from_dyn_fn(ty: TensorType, value: &mut dyn FnMut(usize) -> Scalar) -> Result<Self> {
        if ty.dtype() == DType::Bool {
            let bytes = Self::from_dyn_fn(ty.with_dtype(DType::U8), &mut |at| value(at).cast(DType::Bool))?;
            return bytes.reinterpret(DType::Bool);
        }
        with_element!(ty.dtype(), T => Self::build(ty, |data: &mut [T]| {
            data.iter_mut().enumerate().for_each(|(position, element)| *element = value(position).to_element());
            Ok(())
        }))
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    pub fn shape(&self) -> &[usize] {
        self.ty.shape()
    }

    pub fn count(&self) -> usize {
        self.ty.count()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    /// The elements, if `T` stores this dtype.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let stored = if self.dtype() == DType::Bool { DType::U8 } else { self.dtype() };
        ensure!(stored == T::DTYPE, InvalidModel, "expected {}, found {}", T::DTYPE, self.ty);
        Ok(bytemuck::cast_slice(self.bytes()))
    }

    /// The element at a row-major position, which must be below [`Self::count`].
    pub fn get(&self, position: usize) -> Scalar {
        let dtype = self.dtype();
        let value = with_element!(dtype, T => Scalar::of(bytemuck::cast_slice::<u8, T>(self.bytes())[position]));
        if dtype == DType::Bool { value.cast(dtype) } else { value }
    }

    /// The only element.
    pub fn item(&self) -> Result<Scalar> {
        ensure!(self.count() == 1, InvalidModel, "expected one element, found {}", self.ty);
        Ok(self.get(0))
    }

    /// The elements, each cast to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let mut values = Vec::new();
        values.try_reserve_exact(self.count()).map_err(|_| error!(OutOfMemory, "cannot copy {}", self.ty))?;
        match self.dtype() {
            dtype if dtype == T::DTYPE => values.extend(self.as_slice::<T>()?),
            DType::F32 => values.extend(self.as_slice::<f32>()?.iter().map(|&x| T::from_f64(x.into()))),
            _ => values.extend((0..self.count()).map(|position| self.get(position).to_element::<T>())),
        }
        Ok(values)
    }

    /// The same bits as elements of another dtype, which is as wide.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        ensure!(self.dtype().size() == dtype.size(), InvalidModel, "{} and {dtype} differ in width", self.dtype());
        Ok(Self { ty: self.ty.with_dtype(dtype), data: self.data.clone() })
    }

    /// The same data under another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let ty = TensorType::new(self.dtype(), shape)?;
        ensure!(ty.count() == self.count(), InvalidModel, "cannot reshape {} to {shape:?}", self.ty);
        Ok(Self { ty, data: self.data.clone() })
    }
}

/// By bits, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.bytes() == other.bytes()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let values: Vec<_> = (0..self.count().min(SHOWN)).map(|position| self.get(position).to_string()).collect();
        write!(f, "{} {{{}{}}}", self.ty, values.join(", "), if self.count() > SHOWN { ", ..." } else { "" })
    }
}
