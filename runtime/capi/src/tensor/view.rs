//! The state of one tensor, and what can be done to it.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use megenginelite_common::strided;
use megenginelite_engine::{Device, Memory};
use megenginelite_graph::{DType, Result, Tensor, TensorType, ensure, error, shape};

use super::Location;

#[derive(Clone)]
pub(crate) struct View {
    pub(crate) location: Location,
    /// What to report while there is no layout.
    dtype: DType,
    ty: Option<TensorType>,
    /// In elements. `None` for row-major order.
    strides: Option<Vec<usize>>,
    /// The first element; null until it is needed.
    data: *mut u8,
    /// The bytes that may be used from `data` on.
    capacity: usize,
    /// `None` for the caller's memory.
    owner: Option<Arc<Memory>>,
}

// SAFETY: the memory belongs to no thread, and Lite leaves it to callers not to race on shared elements.
unsafe impl Send for View {}

impl View {
    pub(crate) fn new(location: Location, dtype: DType, ty: Option<TensorType>) -> Self {
        Self { location, dtype, ty, strides: None, data: null_mut(), capacity: 0, owner: None }
    }

    pub(crate) fn dtype(&self) -> DType {
        self.ty.as_ref().map_or(self.dtype, TensorType::dtype)
    }

    pub(crate) fn layout(&self) -> Option<&TensorType> {
        self.ty.as_ref()
    }

    pub(crate) fn ty(&self) -> Result<&TensorType> {
        self.layout().ok_or_else(|| error!(InvalidArgument, "the tensor has no layout yet"))
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        self.strides.is_none()
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        self.owner.is_none() && !self.data.is_null()
    }

    /// The addresses that the tensor may use.
    pub(crate) fn extent(&self) -> Range<usize> {
        self.data.addr()..self.data.addr().saturating_add(self.capacity)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (self.extent(), other.extent());
        a.start.max(b.start) < a.end.min(b.end)
    }

    pub(crate) fn release(&mut self) {
        (self.data, self.capacity, self.owner) = (null_mut(), 0, None);
    }

    pub(crate) fn clear_layout(&mut self, dtype: DType) {
        (self.dtype, self.ty, self.strides) = (dtype, None, None);
    }

    /// Takes a row-major layout, in the memory that it has if that will do.
    pub(crate) fn set_layout(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        if self.layout().is_none_or(|ty| (ty.dtype(), ty.shape()) != (dtype, shape)) {
            self.ty = Some(TensorType::new(dtype, shape)?);
        }
        // The gaps of a strided view are another tensor's elements.
        let had_gaps = self.strides.take().is_some();
        if had_gaps || self.ty()?.bytes() > self.capacity || !self.data.addr().is_multiple_of(dtype.size()) {
            self.release();
        }
        Ok(())
    }

    /// Uses the caller's memory for the current layout.
    ///
    /// # Safety
    /// `capacity` bytes at `data` must be in this tensor's location, and stay valid while the tensor uses them.
    pub(crate) unsafe fn borrow(&mut self, data: *mut u8, capacity: usize) -> Result<()> {
        let ty = self.ty()?;
        ensure!(capacity >= ty.bytes(), InvalidArgument, "{ty} needs {} bytes, not {capacity}", ty.bytes());
        ensure!(!data.is_null() || ty.bytes() == 0, InvalidArgument, "the memory is null");
        ensure!(data.addr().is_multiple_of(ty.dtype().size()), InvalidArgument, "{data:p} is not aligned for {ty}");
        (self.data, self.capacity, self.owner, self.strides) = (data, capacity, None, None);
        Ok(())
    }

    /// The first element. Memory that is allocated here holds zeros.
    pub(crate) fn data(&mut self) -> Result<*mut u8> {
        self.location.check_reachable()?;
        if self.data.is_null() {
            let bytes = self.ty()?.bytes();
            let memory = self.location.allocate(bytes.max(1))?;
            (self.data, self.capacity, self.owner) = (memory.as_ptr(), bytes, Some(Arc::new(memory)));
        }
        Ok(self.data)
    }

    /// Another view of the same memory.
    pub(crate) fn share(&mut self) -> Result<Self> {
        self.data()?;
        Ok(self.clone())
    }

    fn strides(&self) -> Result<Vec<usize>> {
        Ok(self.strides.clone().unwrap_or(shape::strides(self.ty()?.shape())))
    }

    pub(crate) fn element(&mut self, index: &[usize]) -> Result<*mut u8> {
        let ty = self.ty()?;
        let inside = index.len() <= ty.rank() && index.iter().zip(ty.shape()).all(|(at, size)| at < size);
        ensure!(inside, InvalidArgument, "index {index:?} is outside {ty}");
        let offset: usize = index.iter().zip(self.strides()?).map(|(at, stride)| at * stride).sum();
        Ok(self.data()?.wrapping_add(offset * self.dtype().size()))
    }

    /// A view of a range and step of each leading axis.
    pub(crate) fn slice(&mut self, ranges: &[(Range<usize>, usize)]) -> Result<Self> {
        let mut part = self.share()?;
        let (ty, mut strides) = (self.ty()?, self.strides()?);
        let (mut sizes, mut offset) = (ty.shape().to_vec(), 0);
        for (axis, &(Range { start, end }, step)) in ranges.iter().enumerate() {
            let fits = axis < ty.rank() && start <= end && end <= sizes[axis] && step > 0;
            ensure!(fits, InvalidArgument, "{start}..{end} in steps of {step} does not fit axis {axis} of {ty}");
            sizes[axis] = (end - start).div_ceil(step);
            offset += start * strides[axis];
            strides[axis] *= step.min((end - start).max(1));
        }
        let ty = TensorType::new(ty.dtype(), sizes)?;
        if ty.count() == 0 {
            return Ok(Self::new(part.location, ty.dtype(), Some(ty)));
        }
        let last = shape::offset_of(ty.count() - 1, ty.shape(), &strides);
        part.data = part.data.wrapping_add(offset * ty.dtype().size());
        part.capacity = (last + 1) * ty.dtype().size();
        part.strides = (last + 1 != ty.count()).then_some(strides);
        part.ty = Some(ty);
        Ok(part)
    }

    pub(crate) fn fill_zero(&mut self) -> Result<()> {
        let is_new = self.data.is_null();
        self.data()?;
        if is_new {
            return Ok(());
        }
        // SAFETY: each run lies within the tensor.
        for_each_run(self, self, &mut |run, _, bytes| unsafe { Memory::zero(self.location.holder(), run, bytes) })
    }

    /// Copies `source`, whose layout a contiguous tensor takes on.
    pub(crate) fn copy_from(&mut self, source: &mut Self) -> Result<()> {
        source.data()?;
        let from = source.ty()?;
        if self.is_contiguous() {
            self.set_layout(from.dtype(), from.shape())?;
        }
        let to = self.ty()?;
        let trimmed =
            |ty: &TensorType| (ty.dtype(), ty.shape().iter().copied().filter(|&size| size != 1).collect::<Vec<_>>());
        ensure!(to == from || trimmed(to) == trimmed(from), InvalidArgument, "cannot copy {from} into a slice of {to}");
        if self.overlaps(source) || to != from {
            let mut staging = source.duplicate()?;
            staging.ty = self.ty.clone();
            return self.copy_from(&mut staging);
        }
        self.data()?;
        // SAFETY: each run lies within its tensor, and the two do not overlap.
        for_each_run(self, source, &mut |to, from, bytes| unsafe {
            Memory::copy((self.location.holder(), to), (source.location.holder(), from), bytes)
        })
    }

    /// A contiguous copy in memory of its own.
    pub(crate) fn duplicate(&mut self) -> Result<Self> {
        self.copy_to(self.location.clone())
    }

    pub(crate) fn copy_to(&mut self, location: Location) -> Result<Self> {
        let mut copy = Self::new(location, self.dtype(), None);
        copy.copy_from(self)?;
        Ok(copy)
    }

    pub(crate) fn assign(&mut self, value: &Tensor) -> Result<()> {
        let mut source = Self::new(Location::new(Device::Cpu, true, 0), value.dtype(), Some(value.ty().clone()));
        if value.count() > 0 {
            // SAFETY: the bytes outlive `source`, which is only read.
            unsafe { source.borrow(value.bytes().as_ptr().cast_mut(), value.bytes().len()) }?;
        }
        self.copy_from(&mut source)
    }

    pub(crate) fn download(&mut self) -> Result<Tensor> {
        let mut copy = self.copy_to(Location::new(Device::Cpu, true, 0))?;
        let (data, ty) = (copy.data()?, copy.ty()?);
        // SAFETY: the copy is contiguous, on the host, and ours alone.
        Tensor::from_bytes(ty.clone(), unsafe { std::slice::from_raw_parts(data, ty.bytes()) })
    }

    /// Becomes `parts`, joined along `axis`.
    pub(crate) fn concat(&mut self, parts: &mut [Self], axis: usize) -> Result<()> {
        let first = parts.first().ok_or_else(|| error!(InvalidArgument, "there are no tensors to join"))?.ty()?;
        ensure!(axis < first.rank(), InvalidArgument, "{first} has no axis {axis}");
        let (dtype, mut sizes, mut total) = (first.dtype(), first.shape().to_vec(), 0_usize);
        for part in parts.iter() {
            let ty = part.ty()?;
            sizes[axis] = ty.shape().get(axis).copied().unwrap_or(0);
            ensure!(
                (ty.dtype(), ty.shape()) == (dtype, &sizes),
                InvalidArgument,
                "cannot join {first} and {ty} along axis {axis}"
            );
            total = total.saturating_add(sizes[axis]);
        }
        sizes[axis] = total;
        self.set_layout(dtype, &sizes)?;
        let mut ranges: Vec<_> = sizes.iter().map(|&size| (0..size, 1)).collect();
        let mut start = 0;
        for part in parts {
            let end = start + part.ty()?.shape()[axis];
            ranges[axis].0 = start..end;
            self.slice(&ranges)?.copy_from(part)?;
            start = end;
        }
        Ok(())
    }
}

/// Visits the runs of bytes that are contiguous in both tensors, which have one layout and have memory.
fn for_each_run(a: &View, b: &View, visit: &mut dyn FnMut(*mut u8, *mut u8, usize) -> Result<()>) -> Result<()> {
    let ty = a.ty()?;
    if a.is_contiguous() && b.is_contiguous() && ty.count() > 0 {
        return visit(a.data, b.data, ty.bytes());
    }
    let signed =
        |view: &View| view.strides().map(|strides| Vec::from_iter(strides.into_iter().map(usize::cast_signed)));
    strided::for_each_run(ty.shape(), ty.dtype().size(), [(a.data, &signed(a)?), (b.data, &signed(b)?)], visit)
}
