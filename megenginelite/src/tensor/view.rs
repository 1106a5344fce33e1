//! Tensors that borrow their elements.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::raw::{Raw, Residence, check_len};
use crate::ffi::array;
use crate::{Dyn, Element, Library, Memory, Result, TensorRef, Typing};

/// Borrowed elements: of a tensor, a network's output, a slice or an `ndarray` array. Its methods are
/// [`TensorRef`]'s.
///
/// ```
/// use megenginelite::{Network, TensorView, ndarray::array};
///
/// let rows = array![[1.0f32, 2.0], [3.0, 4.0]];
/// let mut network = Network::load("tests/models/linear.mge")?;
/// network.bind().input("x", &TensorView::from(rows.view())).run()?;
/// assert_eq!(network.output::<f32>("y")?.as_ndarray()?[[1, 2]], 7.0);
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub struct TensorView<'a, T = Dyn> {
    raw: Raw,
    borrow: PhantomData<&'a T>,
}

/// Elements that are borrowed for writing. Its methods are [`TensorRef`]'s.
///
/// ```
/// use megenginelite::TensorViewMut;
///
/// let mut mine = [1, 2, 3, 4];
/// TensorViewMut::from_slice([2, 2], &mut mine)?.slice_mut([0.., 1..])?.fill_zero()?;
/// assert_eq!(mine, [1, 0, 3, 0]);
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub struct TensorViewMut<'a, T = Dyn> {
    raw: Raw,
    borrow: PhantomData<&'a mut T>,
}

impl<T> TensorView<'_, T> {
    /// # Safety
    /// The elements must be of type `T`, and readable and unchanged for the view's lifetime.
    pub(crate) unsafe fn new(raw: Raw) -> Self {
        Self { raw, borrow: PhantomData }
    }
}

impl<T> TensorViewMut<'_, T> {
    /// # Safety
    /// The elements must be of type `T`, and used by nothing else for the view's lifetime.
    pub(crate) unsafe fn new(raw: Raw) -> Self {
        Self { raw, borrow: PhantomData }
    }
}

impl<'a, T: Element> TensorView<'a, T> {
    /// Borrows elements in row-major order.
    pub fn from_slice(shape: impl AsRef<[usize]>, elements: &'a [T]) -> Result<Self> {
        check_len(T::DTYPE, shape.as_ref(), elements.len())?;
        // SAFETY: the slice has that many elements, and stays borrowed.
        unsafe { Self::from_raw_parts(shape, elements.as_ptr(), Memory::Host) }
    }

    /// Borrows elements in row-major order by address, such as memory that other code allocated on a GPU.
    ///
    /// # Safety
    /// That many valid elements must be in that kind of memory, and stay unchanged for the view's lifetime.
    pub unsafe fn from_raw_parts(shape: impl AsRef<[usize]>, elements: *const T, memory: Memory) -> Result<Self> {
        Ok(Self { raw: describe(shape.as_ref(), elements.cast_mut(), memory)?, borrow: PhantomData })
    }

    /// The elements in row-major order, for as long as they are borrowed: unlike those of
    /// [`TensorRef::as_slice`], they can outlive the view itself. They must be contiguous and on the host.
    pub fn as_slice(&self) -> Result<&'a [T]> {
        // SAFETY: the elements are borrowed for `'a`.
        TensorRef::as_slice(self).map(|elements| unsafe { array(elements.as_ptr(), elements.len()) })
    }

    /// Like [`TensorRef::as_ndarray`], for as long as the elements are borrowed.
    pub fn as_ndarray(&self) -> Result<ndarray::ArrayViewD<'a, T>> {
        // SAFETY: the elements are borrowed for `'a`.
        TensorRef::as_ndarray(self).map(|view| unsafe { view.raw_view().deref_into_view() })
    }
}

impl<'a, T: Element> TensorViewMut<'a, T> {
    /// Borrows elements in row-major order.
    pub fn from_slice(shape: impl AsRef<[usize]>, elements: &'a mut [T]) -> Result<Self> {
        check_len(T::DTYPE, shape.as_ref(), elements.len())?;
        // SAFETY: the slice has that many elements, and stays borrowed.
        unsafe { Self::from_raw_parts(shape, elements.as_mut_ptr(), Memory::Host) }
    }

    /// Borrows elements in row-major order by address, such as memory that other code allocated on a GPU.
    ///
    /// # Safety
    /// That many valid elements must be in that kind of memory, and nothing else may use them for the view's
    /// lifetime.
    pub unsafe fn from_raw_parts(shape: impl AsRef<[usize]>, elements: *mut T, memory: Memory) -> Result<Self> {
        Ok(Self { raw: describe(shape.as_ref(), elements, memory)?, borrow: PhantomData })
    }
}

fn describe<T: Element>(shape: &[usize], elements: *mut T, memory: Memory) -> Result<Raw> {
    Raw::contiguous(elements.cast(), T::DTYPE, shape, Library::place(None, memory)?)
}

fn describe_strided<T: Element>(elements: *mut T, shape: &[usize], strides: &[isize]) -> Raw {
    // `ndarray` leaves a stride arbitrary where it is never used.
    let is_empty = shape.contains(&0);
    let strides = shape.iter().zip(strides).map(|(&size, &stride)| if size == 1 || is_empty { 0 } else { stride });
    Raw {
        data: elements.cast(),
        dtype: T::DTYPE,
        shape: shape.into(),
        strides: strides.collect(),
        place: Residence::HOST,
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for TensorView<'a, T> {
    fn from(view: ArrayView<'a, T, D>) -> Self {
        Self { raw: describe_strided(view.as_ptr().cast_mut(), view.shape(), view.strides()), borrow: PhantomData }
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayViewMut<'a, T, D>> for TensorViewMut<'a, T> {
    fn from(mut view: ArrayViewMut<'a, T, D>) -> Self {
        Self { raw: describe_strided(view.as_mut_ptr(), view.shape(), view.strides()), borrow: PhantomData }
    }
}

impl<T> Clone for TensorView<'_, T> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), borrow: PhantomData }
    }
}

impl<T: Typing> Deref for TensorView<'_, T> {
    type Target = TensorRef<T>;

    fn deref(&self) -> &TensorRef<T> {
        // SAFETY: the view borrows the elements.
        unsafe { TensorRef::new(&self.raw) }
    }
}

impl<T: Typing> Deref for TensorViewMut<'_, T> {
    type Target = TensorRef<T>;

    fn deref(&self) -> &TensorRef<T> {
        // SAFETY: the view borrows the elements.
        unsafe { TensorRef::new(&self.raw) }
    }
}

impl<T: Typing> DerefMut for TensorViewMut<'_, T> {
    fn deref_mut(&mut self) -> &mut TensorRef<T> {
        // SAFETY: the view borrows the elements for writing.
        unsafe { TensorRef::new_mut(&mut self.raw) }
    }
}

impl<T: Typing> fmt::Debug for TensorView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: Typing> fmt::Debug for TensorViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
