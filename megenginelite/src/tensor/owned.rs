//! Tensors that own their elements.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use ndarray::{Array, ArrayD, Dimension, Slice};

use super::raw::{Raw, Residence, check_len, element_count};
use crate::ffi::{TensorHandle, call};
use crate::{DType, Dyn, Element, Error, ErrorKind, Library, Memory, Result, TensorRef, TensorView, Typing};

/// Contiguous elements of type `T`, on the host or on a device. Most of its methods are [`TensorRef`]'s.
///
/// ```
/// use megenginelite::Tensor;
///
/// let mut image = Tensor::<f32>::zeros([1, 3, 2, 2])?;
/// image.as_ndarray_mut()?[[0, 2, 1, 1]] = 0.5;
/// assert_eq!(image.reshape([12])?.as_slice()?[11], 0.5);
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub struct Tensor<T = Dyn> {
    raw: Raw,
    /// A `Vec` of the element type, or a [`TensorHandle`].
    owner: Box<dyn Any + Send + Sync>,
    capacity_bytes: usize,
    element: PhantomData<T>,
}

/// A tensor whose element type is known only at run time.
///
/// ```
/// use megenginelite::{DType, DynTensor};
///
/// let tensor = DynTensor::from_bytes(DType::U16, [1], &7u16.to_ne_bytes())?;
/// assert!(tensor.downcast_ref::<f32>().is_err());
/// assert_eq!(tensor.downcast::<u16>()?.into_vec()?, [7]);
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub type DynTensor = Tensor<Dyn>;

/// A `Vec` of some element type, and the address of its elements.
pub(crate) struct HostVec(*mut u8, Box<dyn Any + Send + Sync>);

impl HostVec {
    fn new<T: Element>(mut elements: Vec<T>) -> Self {
        Self(elements.as_mut_ptr().cast(), Box::new(elements))
    }

    pub(crate) fn zeros<T: Element + bytemuck::Zeroable>(len: usize) -> Result<Self> {
        bytemuck::try_zeroed_vec::<T>(len)
            .map(Self::new)
            .map_err(|()| Error::new(ErrorKind::OutOfMemory, format!("cannot allocate {len} elements of {}", T::DTYPE)))
    }
}

impl<T: Element> Tensor<T> {
    /// Zeros on the host.
    pub fn zeros(shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::zeros_in(shape, Memory::Host)
    }

    /// Zeros in any kind of memory.
    pub fn zeros_in(shape: impl AsRef<[usize]>, memory: Memory) -> Result<Self> {
        DynTensor::new(T::DTYPE, shape, memory)?.downcast()
    }

    /// Takes elements in row-major order, without a copy. The shape `[]` makes a scalar.
    pub fn from_vec(shape: impl AsRef<[usize]>, elements: Vec<T>) -> Result<Self> {
        check_len(T::DTYPE, shape.as_ref(), elements.len())?;
        let HostVec(data, owner) = HostVec::new(elements);
        Ok(Self::owning(Raw::contiguous(data, T::DTYPE, shape.as_ref(), Residence::HOST)?, owner))
    }

    /// Takes an `ndarray` array, without a copy if it is whole and in row-major order.
    pub fn from_ndarray<D: Dimension>(array: Array<T, D>) -> Result<Self> {
        if !array.is_standard_layout() {
            return TensorView::from(array.view()).to_tensor();
        }
        let (shape, len) = (array.shape().to_vec(), array.len());
        let (mut elements, offset) = array.into_raw_vec_and_offset();
        elements.drain(..offset.unwrap_or(0));
        elements.truncate(len);
        Self::from_vec(shape, elements)
    }

    /// Gives up the elements in row-major order, without a copy if they are in ordinary memory.
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        let len = self.len();
        let Some(elements) = self.owner.downcast_mut::<Vec<T>>() else { return self.to_vec() };
        elements.truncate(len);
        Ok(std::mem::take(elements))
    }

    /// Like [`into_vec`](Self::into_vec), keeping the shape.
    pub fn into_ndarray(self) -> Result<ArrayD<T>> {
        let shape = self.shape().to_vec();
        ArrayD::from_shape_vec(shape, self.into_vec()?).map_err(|error| Error::invalid(error.to_string()))
    }
}

impl<T: Typing> Tensor<T> {
    fn owning(raw: Raw, owner: Box<dyn Any + Send + Sync>) -> Self {
        Self { capacity_bytes: raw.nbytes(), raw, owner, element: PhantomData }
    }

    fn retyped<U>(self) -> Tensor<U> {
        Tensor { raw: self.raw, owner: self.owner, capacity_bytes: self.capacity_bytes, element: PhantomData }
    }

    /// Forgets the element type.
    pub fn into_dyn(self) -> DynTensor {
        self.retyped()
    }

    /// Becomes a tensor of `U`, if that is the elements' type. [`TensorRef::downcast_ref`] only borrows.
    pub fn downcast<U: Typing>(self) -> Result<Tensor<U>> {
        self.dtype().expect::<U>()?;
        Ok(self.retyped())
    }

    /// Changes the shape and keeps the elements.
    pub fn reshape(mut self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.raw = self.raw.reshaped(shape.as_ref())?;
        Ok(self)
    }

    /// Joins tensors along an axis, in the kind of memory that the first is in.
    ///
    /// ```
    /// use megenginelite::Tensor;
    ///
    /// let (left, right) = (Tensor::from_vec([2, 1], vec![1, 3])?, Tensor::from_vec([2, 1], vec![2, 4])?);
    /// assert_eq!(Tensor::concat(&[&left, &right], 1)?.as_slice()?, [1, 2, 3, 4]);
    /// # Ok::<(), megenginelite::Error>(())
    /// ```
    pub fn concat(parts: &[&TensorRef<T>], axis: usize) -> Result<Self> {
        let first = parts.first().ok_or_else(|| Error::invalid("there are no tensors to join"))?;
        let mut shape = first.raw().shape.clone();
        let others = |part: &TensorRef<T>| {
            let mut shape = part.raw().shape.clone();
            shape.get_mut(axis).map(|size| *size = 0).map(|()| (part.dtype(), shape))
        };
        if let Some(odd) = parts.iter().find(|part| others(part).is_none() || others(part) != others(first)) {
            return Err(Error::invalid(format!("cannot join {first:?} and {odd:?} along axis {axis}")));
        }
        shape[axis] = parts.iter().fold(0, |sum, part| part.shape()[axis].saturating_add(sum));
        let mut joined = DynTensor::allocate(first.dtype(), &shape, first.raw().place)?;
        let mut start = 0;
        for part in parts {
            let end = start + part.shape()[axis];
            let ranges = std::iter::repeat_n(Slice::from(..), axis).chain([Slice::from(start..end)]);
            joined.slice_mut(ranges)?.copy_from(part)?;
            start = end;
        }
        Ok(joined.retyped())
    }
}

impl DynTensor {
    /// Zeros of any type, in any kind of memory.
    pub fn new(dtype: DType, shape: impl AsRef<[usize]>, memory: Memory) -> Result<Self> {
        Self::allocate(dtype, shape.as_ref(), Library::place(None, memory)?)
    }

    /// Like [`new`](Self::new), with pinned or device memory from a library that was [opened](Library::open).
    pub fn with_library(library: Library, dtype: DType, shape: impl AsRef<[usize]>, memory: Memory) -> Result<Self> {
        Self::allocate(dtype, shape.as_ref(), Library::place(Some(library), memory)?)
    }

    /// Copies elements in row-major order and the machine's byte order. A `bool` is true unless its byte is 0.
    pub fn from_bytes(dtype: DType, shape: impl AsRef<[usize]>, bytes: &[u8]) -> Result<Self> {
        let shape = shape.as_ref();
        let needed = element_count(dtype, shape)? * dtype.size();
        if bytes.len() != needed {
            return Err(Error::invalid(format!("{dtype} {shape:?} needs {needed} bytes, not {}", bytes.len())));
        }
        let tensor = Self::allocate(dtype, shape, Residence::HOST)?;
        // SAFETY: the tensor is new, on the host, and that large.
        unsafe {
            tensor.raw.data.copy_from_nonoverlapping(bytes.as_ptr(), needed);
            tensor.raw.repair_bools();
        }
        Ok(tensor)
    }

    pub(crate) fn allocate(dtype: DType, shape: &[usize], place: Residence) -> Result<Self> {
        let len = element_count(dtype, shape)?;
        let Some(library) = place.library else {
            let HostVec(data, owner) = dtype.zeros(len)?;
            return Ok(Self::owning(Raw::contiguous(data, dtype, shape, place)?, owner));
        };
        let tensor = TensorHandle::bytes(library, place.memory, (len * dtype.size()).max(1))?;
        // SAFETY: the tensor is new, and nothing changes its memory later.
        let bytes = unsafe {
            call!(library, LITE_tensor_fill_zero(tensor.handle))?;
            library.elements(tensor.handle, place.memory)?
        };
        Ok(Self::owning(Raw::contiguous(bytes.data, dtype, shape, place)?, Box::new(tensor)))
    }

    /// Takes a new shape in the memory that it has, if that is of the right kind and large enough.
    pub(crate) fn try_reuse(&mut self, dtype: DType, shape: &[usize], place: Residence) -> bool {
        // An empty tensor has forgotten its address.
        if (dtype, place) != (self.raw.dtype, self.raw.place) || self.is_empty() {
            return false;
        }
        let fitting = Raw::contiguous(self.raw.data, dtype, shape, place).ok();
        fitting.filter(|raw| raw.nbytes() <= self.capacity_bytes).map(|raw| self.raw = raw).is_some()
    }
}

impl<T: Typing> Deref for Tensor<T> {
    type Target = TensorRef<T>;

    fn deref(&self) -> &TensorRef<T> {
        // SAFETY: the tensor owns the elements.
        unsafe { TensorRef::new(&self.raw) }
    }
}

impl<T: Typing> DerefMut for Tensor<T> {
    fn deref_mut(&mut self) -> &mut TensorRef<T> {
        // SAFETY: the tensor owns the elements.
        unsafe { TensorRef::new_mut(&mut self.raw) }
    }
}

impl<T: Typing> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
