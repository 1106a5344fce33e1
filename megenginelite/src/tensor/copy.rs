//! Copies elements between any two layouts and kinds of memory.

use megenginelite_common::strided;

use super::raw::{Raw, Residence};
use crate::ffi::{TensorHandle, call};
use crate::{DType, DynTensor, Error, Library, Memory, Result};

/// # Safety
/// `to` must be writable and `from` readable, and they must not overlap.
pub(crate) unsafe fn copy(to: &Raw, from: &Raw) -> Result<()> {
    if (to.dtype, &to.shape) != (from.dtype, &from.shape) {
        let (from, to) = ((from.dtype, &from.shape), (to.dtype, &to.shape));
        return Err(Error::invalid(format!("cannot copy {} {:?} into {} {:?}", from.0, from.1, to.0, to.1)));
    }
    // SAFETY: each run lies within its tensor, and a staging tensor overlaps neither.
    unsafe {
        let through_host = || {
            let staging = DynTensor::allocate(from.dtype, &from.shape, Residence::HOST)?;
            copy(staging.raw(), from)?;
            copy(to, staging.raw())
        };
        match (to.place.device_library(), from.place.device_library()) {
            (None, None) => for_each_run(to, from, &mut |to, from, len| {
                to.copy_from_nonoverlapping(from, len);
                Ok(())
            }),
            (Some(_), Some(_)) if to.place != from.place => through_host(),
            // Every run is a transfer of its own, so the host's side is gathered first.
            (None, Some(_)) if !to.is_contiguous() => through_host(),
            (Some(_), None) if !from.is_contiguous() => through_host(),
            (Some(library), _) | (_, Some(library)) => {
                let copied = transfer(library, to, from);
                to.repair_bools();
                copied
            }
        }
    }
}

unsafe fn transfer(library: Library, to: &Raw, from: &Raw) -> Result<()> {
    let wrapper = |raw: &Raw| {
        let memory = if raw.place.library == Some(library) { raw.place.memory } else { Memory::Host };
        TensorHandle::bytes(library, memory, 1).map(|tensor| (tensor, Residence::new(memory, library)))
    };
    let ((target, target_place), (source, source_place)) = (wrapper(to)?, wrapper(from)?);
    // SAFETY: the wrappers point at each run only while it is copied.
    for_each_run(to, from, &mut |to, from, len| unsafe {
        library.point_at(target.handle, &Raw::contiguous(to, DType::U8, &[len], target_place)?)?;
        library.point_at(source.handle, &Raw::contiguous(from, DType::U8, &[len], source_place)?)?;
        call!(library, LITE_tensor_copy(target.handle, source.handle))
    })
}

/// # Safety
/// `raw` must be writable.
pub(crate) unsafe fn fill_zero(raw: &Raw) -> Result<()> {
    let device = match raw.place.device_library() {
        Some(library) => Some((library, TensorHandle::bytes(library, raw.place.memory, 1)?)),
        None => None,
    };
    // SAFETY: each run lies within the tensor, and zero is a value of every element type.
    for_each_run(raw, raw, &mut |run, _, len| unsafe {
        let Some((library, wrapper)) = &device else {
            run.write_bytes(0, len);
            return Ok(());
        };
        library.point_at(wrapper.handle, &Raw::contiguous(run, DType::U8, &[len], raw.place)?)?;
        call!(*library, LITE_tensor_fill_zero(wrapper.handle))
    })
}

/// Visits the longest runs of bytes that are contiguous in both tensors, which have one shape and type.
fn for_each_run(a: &Raw, b: &Raw, visit: &mut dyn FnMut(*mut u8, *mut u8, usize) -> Result<()>) -> Result<()> {
    strided::for_each_run(&a.shape, a.dtype.size(), [(a.data, &a.strides), (b.data, &b.strides)], visit)
}
