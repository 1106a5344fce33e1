//! The methods that every tensor and view has.

use std::fmt;
use std::marker::PhantomData;

use ndarray::{ArrayViewD, ArrayViewMutD, Axis, IxDyn, RawArrayViewMut, ShapeBuilder, Slice};

use super::copy::{copy, fill_zero};
use super::raw::{Axes, Raw, Residence};
use crate::ffi::array;
use crate::{
    DType, Dyn, DynTensor, Element, Error, Library, Memory, Result, Tensor, TensorView, TensorViewMut, Typing,
};

/// What [`Tensor`], [`TensorView`] and [`TensorViewMut`] dereference to, as `Vec<T>` does to `[T]`.
///
/// Take `&TensorRef<T>` to accept any of them.
///
/// ```
/// use megenginelite::{Result, Tensor, TensorRef};
///
/// fn total(tensor: &TensorRef<i32>) -> Result<i32> {
///     Ok(tensor.as_ndarray()?.sum())
/// }
///
/// let matrix = Tensor::from_vec([2, 2], vec![1, 2, 3, 4])?;
/// assert_eq!(total(&matrix)?, 10);
/// assert_eq!(total(&matrix.slice([0.., 1..])?)?, 6);
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[repr(transparent)]
pub struct TensorRef<T = Dyn> {
    element: PhantomData<T>,
    /// Always one. Having no size stops `mem::swap` from parting a description from its owner.
    raw: [Raw],
}

impl<T: Typing> TensorRef<T> {
    /// # Safety
    /// The elements must be of type `T`, and readable while `raw` is borrowed.
    pub(crate) unsafe fn new(raw: &Raw) -> &Self {
        // SAFETY: the type is a transparent wrapper of the slice.
        unsafe { &*(std::ptr::from_ref(std::slice::from_ref(raw)) as *const Self) }
    }

    /// # Safety
    /// The elements must be of type `T`, and used by nothing else while `raw` is borrowed.
    pub(crate) unsafe fn new_mut(raw: &mut Raw) -> &mut Self {
        // SAFETY: the type is a transparent wrapper of the slice.
        unsafe { &mut *(std::ptr::from_mut(std::slice::from_mut(raw)) as *mut Self) }
    }

    pub(crate) fn raw(&self) -> &Raw {
        &self.raw[0]
    }

    /// The size of each axis. Empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.raw().shape
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.raw().dtype
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.raw().len()
    }

    /// Whether an axis has size 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of all the elements.
    pub fn nbytes(&self) -> usize {
        self.raw().nbytes()
    }

    /// Where the elements are.
    pub fn memory(&self) -> Memory {
        self.raw().place.memory
    }

    /// Whether the elements are in row-major order, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        self.raw().is_contiguous()
    }

    /// The address of the first element, which may be on a device.
    pub fn as_ptr(&self) -> *const u8 {
        self.raw().data
    }

    /// The address of the first element, for writing.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.raw().data
    }

    /// The elements as bytes. They must be contiguous and on the host.
    pub fn as_bytes(&self) -> Result<&[u8]> {
        self.check_flat()?;
        // SAFETY: just checked; no element type has padding.
        Ok(unsafe { array(self.as_ptr(), self.nbytes()) })
    }

    /// Forgets the element type.
    pub fn as_dyn(&self) -> &TensorRef {
        // SAFETY: the same elements, for the same time.
        unsafe { TensorRef::new(self.raw()) }
    }

    /// Forgets the element type, for writing.
    pub fn as_dyn_mut(&mut self) -> &mut TensorRef {
        // SAFETY: the same elements, for the same time.
        unsafe { TensorRef::new_mut(&mut self.raw[0]) }
    }

    /// Sees the elements as `U`, if that is their type.
    pub fn downcast_ref<U: Typing>(&self) -> Result<&TensorRef<U>> {
        self.dtype().expect::<U>()?;
        // SAFETY: just checked.
        Ok(unsafe { TensorRef::new(self.raw()) })
    }

    /// Sees the elements as `U` for writing, if that is their type.
    pub fn downcast_mut<U: Typing>(&mut self) -> Result<&mut TensorRef<U>> {
        self.dtype().expect::<U>()?;
        // SAFETY: just checked.
        Ok(unsafe { TensorRef::new_mut(&mut self.raw[0]) })
    }

    /// Borrows all the elements.
    pub fn view(&self) -> TensorView<'_, T> {
        // SAFETY: the view keeps `self` borrowed.
        unsafe { TensorView::new(self.raw().clone()) }
    }

    /// Borrows all the elements, for writing.
    pub fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        // SAFETY: the view keeps `self` borrowed.
        unsafe { TensorViewMut::new(self.raw().clone()) }
    }

    /// Borrows a range of each leading axis. Negative indices and steps are as in [`ndarray::Slice`].
    ///
    /// ```
    /// use megenginelite::{Slice, Tensor};
    ///
    /// let matrix = Tensor::from_vec([2, 3], vec![1, 2, 3, 4, 5, 6])?;
    /// assert_eq!(matrix.slice([1..2, 0..2])?.to_vec()?, [4, 5]);
    /// assert_eq!(matrix.slice([Slice::from(..), Slice::from(..).step_by(2)])?.to_vec()?, [1, 3, 4, 6]);
    /// # Ok::<(), megenginelite::Error>(())
    /// ```
    pub fn slice(&self, ranges: impl IntoIterator<Item = impl Into<Slice>>) -> Result<TensorView<'_, T>> {
        let part = self.raw().sliced(&mut ranges.into_iter().map(Into::into))?;
        // SAFETY: a part of `self`, which the view keeps borrowed.
        Ok(unsafe { TensorView::new(part) })
    }

    /// Like [`slice`](Self::slice), for writing.
    pub fn slice_mut(&mut self, ranges: impl IntoIterator<Item = impl Into<Slice>>) -> Result<TensorViewMut<'_, T>> {
        let part = self.raw().sliced(&mut ranges.into_iter().map(Into::into))?;
        // SAFETY: a part of `self`, which the view keeps borrowed.
        Ok(unsafe { TensorViewMut::new(part) })
    }

    /// Borrows contiguous elements under another shape.
    pub fn reshaped(&self, shape: impl AsRef<[usize]>) -> Result<TensorView<'_, T>> {
        let reshaped = self.raw().reshaped(shape.as_ref())?;
        // SAFETY: the elements of `self`, which the view keeps borrowed.
        Ok(unsafe { TensorView::new(reshaped) })
    }

    /// Copies the elements of a tensor of the same shape and type, wherever each is.
    pub fn copy_from(&mut self, source: &TensorRef<impl Typing>) -> Result<()> {
        // SAFETY: `&mut` rules out overlap.
        unsafe { copy(self.raw(), source.raw()) }
    }

    /// Sets every element to zero.
    pub fn fill_zero(&mut self) -> Result<()> {
        // SAFETY: the elements are borrowed for writing.
        unsafe { fill_zero(self.raw()) }
    }

    /// A contiguous copy in the same kind of memory.
    pub fn to_tensor(&self) -> Result<Tensor<T>> {
        self.copy_to(self.raw().place)
    }

    /// A contiguous copy in another kind of memory.
    pub fn to_memory(&self, memory: Memory) -> Result<Tensor<T>> {
        self.copy_to(Library::place(self.raw().place.library, memory)?)
    }

    fn copy_to(&self, place: Residence) -> Result<Tensor<T>> {
        let mut copy = DynTensor::allocate(self.dtype(), self.shape(), place)?;
        copy.copy_from(self)?;
        copy.downcast()
    }

    fn check_host(&self) -> Result<()> {
        let Memory::Device(device) = self.memory() else { return Ok(()) };
        Err(Error::invalid(format!("the elements are on {device}; copy them with `to_vec` or `to_memory` first")))
    }

    fn check_flat(&self) -> Result<()> {
        self.check_host()?;
        if !self.is_contiguous() {
            return Err(Error::invalid("the elements are not contiguous; use `to_vec` or `as_ndarray`"));
        }
        Ok(())
    }
}

impl<T: Element> TensorRef<T> {
    /// The elements in row-major order. They must be contiguous and on the host.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.check_flat()?;
        // SAFETY: just checked.
        Ok(unsafe { array(self.as_ptr().cast(), self.len()) })
    }

    /// Like [`as_slice`](Self::as_slice), for writing.
    pub fn as_slice_mut(&mut self) -> Result<&mut [T]> {
        self.check_flat()?;
        // SAFETY: just checked; the pointer is aligned and not null even with no elements.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr().cast(), self.len()) })
    }

    /// Copies the elements out in row-major order, from any layout and memory.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.copy_to(Residence::HOST)?.into_vec()
    }

    /// The elements as an `ndarray` view, without a copy. They must be on the host.
    pub fn as_ndarray(&self) -> Result<ArrayViewD<'_, T>> {
        self.check_host()?;
        let (lowest, shape) = self.ascending();
        // SAFETY: these are the elements of `self`, which the view keeps borrowed.
        let mut view = unsafe { ArrayViewD::from_shape_ptr(shape, lowest) };
        self.descending_axes().for_each(|axis| view.invert_axis(axis));
        Ok(view)
    }

    /// Like [`as_ndarray`](Self::as_ndarray), for writing.
    pub fn as_ndarray_mut(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        self.check_host()?;
        let (lowest, shape) = self.ascending();
        // SAFETY: these are the elements of `self`, which the view keeps borrowed.
        let mut view = unsafe { RawArrayViewMut::from_shape_ptr(shape, lowest).deref_into_view_mut() };
        self.descending_axes().for_each(|axis| view.invert_axis(axis));
        Ok(view)
    }

    /// The lowest address and the strides from there: `ndarray` takes no negative stride from a pointer.
    fn ascending(&self) -> (*mut T, ndarray::StrideShape<IxDyn>) {
        let raw = self.raw();
        if self.is_empty() {
            return (raw.data.cast(), IxDyn(&raw.shape).into());
        }
        let back: isize = self.descending_axes().map(|Axis(at)| raw.strides[at] * (raw.shape[at] as isize - 1)).sum();
        let strides: Axes<usize> = raw.strides.iter().map(|stride| stride.unsigned_abs()).collect();
        (raw.data.cast::<T>().wrapping_offset(back), IxDyn(&raw.shape).strides(IxDyn(&strides)))
    }

    fn descending_axes(&self) -> impl Iterator<Item = Axis> {
        self.raw().strides.iter().enumerate().filter(|(_, stride)| **stride < 0).map(|(axis, _)| Axis(axis))
    }
}

impl<T: Typing> fmt::Debug for TensorRef<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?}, {:?})", self.dtype(), self.shape(), self.memory())
    }
}
