//! Describes elements in memory, without owning or borrowing them.

use megenginelite_common::strided;
use ndarray::Slice;
use smallvec::SmallVec;

use crate::{DType, Error, ErrorKind, Library, Memory, Result};

pub(crate) type Axes<T> = SmallVec<[T; 6]>;

/// A kind of memory and, unless it is ordinary, the library that can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Residence {
    pub(crate) memory: Memory,
    pub(crate) library: Option<Library>,
}

impl Residence {
    pub(crate) const HOST: Self = Self { memory: Memory::Host, library: None };

    /// `memory` must be resolved: neither `Auto` nor the CPU.
    pub(crate) fn new(memory: Memory, library: Library) -> Self {
        Self { memory, library: (memory != Memory::Host).then_some(library) }
    }

    /// The library to ask for copies, where the CPU cannot make them.
    pub(crate) fn device_library(self) -> Option<Library> {
        self.library.filter(|_| !self.memory.is_host())
    }
}

/// `data` is aligned and never null. The product of the nonzero dimensions fits an `isize`; so do the bytes, unless
/// an axis is broadcast.
#[derive(Clone, Debug)]
pub(crate) struct Raw {
    pub(crate) data: *mut u8,
    pub(crate) dtype: DType,
    pub(crate) shape: Axes<usize>,
    /// In elements.
    pub(crate) strides: Axes<isize>,
    pub(crate) place: Residence,
}

// SAFETY: the elements are plain numbers, and the types that wrap this follow Rust's borrowing rules.
unsafe impl Send for Raw {}
// SAFETY: as above.
unsafe impl Sync for Raw {}

/// The number of elements in `shape`, if memory could hold them.
pub(crate) fn element_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
    match bytes.map(isize::try_from) {
        Some(Ok(_)) => Ok(shape.iter().product()),
        _ => Err(Error::new(ErrorKind::OutOfMemory, format!("a {dtype} tensor of shape {shape:?} is too large"))),
    }
}

/// Checks that `len` elements fill `shape`.
pub(crate) fn check_len(dtype: DType, shape: &[usize], len: usize) -> Result<()> {
    match element_count(dtype, shape)? {
        count if count == len => Ok(()),
        count => Err(Error::invalid(format!("shape {shape:?} needs {count} elements, but there are {len}"))),
    }
}

impl Raw {
    /// Elements in row-major order. With none, `data` is ignored.
    pub(crate) fn contiguous(mut data: *mut u8, dtype: DType, shape: &[usize], place: Residence) -> Result<Self> {
        if element_count(dtype, shape)? == 0 {
            data = std::ptr::dangling_mut::<u64>().cast();
        } else if data.is_null() || !data.addr().is_multiple_of(dtype.size()) {
            return Err(Error::invalid(format!("{data:p} is not an aligned address of {dtype} elements")));
        }
        let mut strides = Axes::from_elem(1, shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        Ok(Self { data, dtype, shape: shape.into(), strides, place })
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn nbytes(&self) -> usize {
        self.len().saturating_mul(self.dtype.size())
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        self.len() == 0 || strided::contiguous_axes(&self.shape, &self.strides) == self.shape.len()
    }

    pub(crate) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        check_len(self.dtype, shape, self.len())?;
        if !self.is_contiguous() {
            return Err(Error::invalid("the elements are not contiguous; copy them with `to_tensor` first"));
        }
        Self::contiguous(self.data, self.dtype, shape, self.place)
    }

    /// Narrows the leading axes.
    pub(crate) fn sliced(&self, slices: &mut dyn Iterator<Item = Slice>) -> Result<Self> {
        let mut part = self.clone();
        for (axis, slice) in slices.enumerate() {
            let refuse = || Error::invalid(format!("{slice:?} does not fit axis {axis} of shape {:?}", self.shape));
            let size = *self.shape.get(axis).ok_or_else(refuse)? as isize;
            let from_start = |index: isize| if index < 0 { index + size } else { index };
            let (start, end) = (from_start(slice.start), slice.end.map_or(size, from_start));
            if !(0 <= start && start <= end && end <= size) || slice.step == 0 {
                return Err(refuse());
            }
            let count = ((end - start) as usize).div_ceil(slice.step.unsigned_abs());
            if count > 0 {
                let first = if slice.step < 0 { end - 1 } else { start };
                part.data = part.data.wrapping_offset(first * self.strides[axis] * self.dtype.size() as isize);
            }
            if count > 1 {
                part.strides[axis] *= slice.step;
            }
            part.shape[axis] = count;
        }
        if part.len() == 0 { Self::contiguous(part.data, part.dtype, &part.shape, part.place) } else { Ok(part) }
    }

    /// Makes each `bool` on the host 0 or 1, whatever a model or a device left there.
    ///
    /// # Safety
    /// The elements must be contiguous and writable.
    pub(crate) unsafe fn repair_bools(&self) {
        if self.dtype == DType::Bool && self.place.memory.is_host() {
            // SAFETY: passed on to the caller.
            let bytes = unsafe { std::slice::from_raw_parts_mut(self.data, self.len()) };
            bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
        }
    }
}
