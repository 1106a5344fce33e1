//! The functions of `tensor_c.h`, and the extensions for tensors.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use megenginelite_graph::{DType, Result, TensorType, bail, ensure};
use megenginelite_sys::lite::*;

use super::{Location, TENSORS, Tensor, View};
use crate::convert::{from_layout, from_lite_dtype, to_layout, to_lite_dtype};
use crate::{args, lock};

/// Locks one tensor. No function holds two, so that no order of arguments can deadlock.
pub(crate) unsafe fn with<R>(handle: LiteTensor, action: impl FnOnce(&mut View) -> Result<R>) -> Result<R> {
    // SAFETY: passed on to the caller.
    let tensor = unsafe { TENSORS.get(handle) }?;
    action(&mut lock(&tensor.view))
}

/// Writes one fact about a tensor to `result`.
unsafe fn query<R>(handle: LiteTensor, result: *mut R, fact: impl FnOnce(&mut View) -> Result<R>) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { args::put(result, with(handle, fact)?) }
}

unsafe fn create(result: *mut LiteTensor, view: View) -> Result<()> {
    // SAFETY: passed on to the caller.
    let result = unsafe { args::out(result) }?;
    result.write(TENSORS.insert(Arc::new(Tensor { view: Mutex::new(view), belongs_to_network: false })));
    Ok(())
}

fn apply_layout(view: &mut View, layout: &LiteLayout) -> Result<()> {
    match from_layout(layout)? {
        Some(ty) => view.set_layout(ty.dtype(), ty.shape()),
        None => from_lite_dtype(layout.data_type).map(|dtype| view.clear_layout(dtype)),
    }
}

pub(crate) unsafe fn LITE_make_tensor(desc: LiteTensorDesc, result: *mut LiteTensor) -> Result<()> {
    let location = Location::from_lite(desc.device_type, desc.device_id, desc.is_pinned_host != 0)?;
    let mut view = View::new(location, DType::F32, None);
    apply_layout(&mut view, &desc.layout)?;
    // SAFETY: the caller keeps to the header.
    unsafe { create(result, view) }
}

pub(crate) unsafe fn LITE_destroy_tensor(handle: LiteTensor) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    match unsafe { TENSORS.get(handle) } {
        // SAFETY: as above.
        Ok(tensor) if !tensor.belongs_to_network => drop(unsafe { TENSORS.remove(handle) }),
        Err(error) if handle.is_null() => return Err(error),
        _ => {}
    }
    Ok(())
}

pub(crate) unsafe fn LITE_set_tensor_layout(tensor: LiteTensor, layout: LiteLayout) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        with(tensor, |view| {
            // Lite's Python client sets a slice's own layout again before it copies into it.
            let unchanged = view.layout().is_some() && from_layout(&layout)?.as_ref() == view.layout();
            if unchanged { Ok(()) } else { apply_layout(view, &layout) }
        })
    }
}

pub(crate) unsafe fn LITE_reset_tensor_memory(tensor: LiteTensor, data: *mut c_void, bytes: usize) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { with(tensor, |view| view.borrow(data.cast(), bytes)) }
}

pub(crate) unsafe fn LITE_reset_tensor(tensor: LiteTensor, layout: LiteLayout, data: *mut c_void) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        with(tensor, |view| {
            let mut borrowed = View::new(view.location.clone(), view.dtype(), from_layout(&layout)?);
            borrowed.borrow(data.cast(), borrowed.ty()?.bytes())?;
            *view = borrowed;
            Ok(())
        })
    }
}

pub(crate) unsafe fn LITE_tensor_reshape(tensor: LiteTensor, shape: *const c_int, ndim: c_int) -> Result<()> {
    let reshape = |view: &mut View, asked: &[c_int]| {
        ensure!(view.is_contiguous(), InvalidArgument, "a slice with gaps cannot be reshaped");
        let ty = view.ty()?;
        let given = asked.iter().filter_map(|&size| usize::try_from(size).ok());
        let rest = ty.count().checked_div(given.fold(1, usize::saturating_mul)).unwrap_or(0);
        let sizes: Vec<_> = asked.iter().map(|&size| usize::try_from(size).unwrap_or(rest)).collect();
        let open = asked.iter().filter(|&&size| size < 0).collect::<Vec<_>>();
        match TensorType::new(ty.dtype(), sizes) {
            Ok(new) if new.rank() > 0 && new.count() == ty.count() && matches!(open[..], [] | [-1]) => {
                view.set_layout(new.dtype(), new.shape())
            }
            _ => bail!(InvalidArgument, "cannot reshape {ty} to {asked:?}"),
        }
    };
    // SAFETY: the caller keeps to the header.
    unsafe { with(tensor, |view| reshape(view, args::array("the shape", shape, ndim)?)) }
}

pub(crate) unsafe fn LITE_tensor_slice(
    tensor: LiteTensor,
    start: *const usize,
    end: *const usize,
    step: *const usize,
    axes: usize,
    result: *mut LiteTensor,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let (start, end) = (args::array("start", start, axes)?, args::array("end", end, axes)?);
        let step = args::array("step", step, if step.is_null() { 0 } else { axes })?;
        let ranges: Vec<_> = (0..axes).map(|at| (start[at]..end[at], step.get(at).copied().unwrap_or(1))).collect();
        create(result, with(tensor, |view| view.slice(&ranges))?)
    }
}

pub(crate) unsafe fn LITE_tensor_fill_zero(tensor: LiteTensor) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { with(tensor, View::fill_zero) }
}

pub(crate) unsafe fn LITE_tensor_copy(target: LiteTensor, source: LiteTensor) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let mut source = with(source, View::share)?;
        with(target, |view| view.copy_from(&mut source))
    }
}

pub(crate) unsafe fn LITE_tensor_share_memory_with(target: LiteTensor, source: LiteTensor) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let source = with(source, View::share)?;
        with(target, |view| Ok(std::mem::replace(view, source))).map(drop)
    }
}

pub(crate) unsafe fn LITE_tensor_concat(
    parts: *mut LiteTensor,
    count: c_int,
    axis: c_int,
    device_type: LiteDeviceType,
    device_id: c_int,
    result: *mut LiteTensor,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    let parts =
        unsafe { args::array("the list of tensors", parts, count)?.iter().map(|&part| with(part, View::share)) };
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    let first = parts.first().map(|part| part.location.clone()).unwrap_or_default();
    let device_type = if device_type == LITE_DEVICE_DEFAULT { first.device().0 } else { device_type };
    let device_id = if device_id < 0 { first.device().1 } else { device_id };
    let mut joined = View::new(Location::from_lite(device_type, device_id, first.is_pinned())?, DType::F32, None);
    ensure!(axis >= 0, InvalidArgument, "there is no axis {axis}");
    joined.concat(&mut parts, axis as usize)?;
    // SAFETY: the caller keeps to the header.
    unsafe { create(result, joined) }
}

pub(crate) unsafe fn LITE_get_tensor_memory(tensor: LiteTensor, data: *mut *mut c_void) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(tensor, data, |view| Ok(view.data()?.cast())) }
}

pub(crate) unsafe fn LITE_get_tensor_memory_with_index(
    tensor: LiteTensor,
    index: *const usize,
    axes: usize,
    data: *mut *mut c_void,
) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(tensor, data, |view| Ok(view.element(args::array("the index", index, axes)?)?.cast())) }
}

pub(crate) unsafe fn LITE_get_tensor_total_size_in_byte(tensor: LiteTensor, bytes: *mut usize) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(tensor, bytes, |view| Ok(view.layout().map_or(0, TensorType::bytes))) }
}

pub(crate) unsafe fn LITE_get_tensor_layout(tensor: LiteTensor, layout: *mut LiteLayout) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(tensor, layout, |view| to_layout(view.dtype(), view.layout().map(TensorType::shape))) }
}

pub(crate) unsafe fn LITE_get_tensor_device_type(tensor: LiteTensor, device_type: *mut LiteDeviceType) -> Result<()> {
    let reported = |location: &Location| if location.is_pinned() { LITE_CPU } else { location.device().0 };
    // SAFETY: the caller keeps to the header.
    unsafe { query(tensor, device_type, |view| Ok(reported(&view.location))) }
}

pub(crate) unsafe fn LITE_get_tensor_device_id(tensor: LiteTensor, device_id: *mut c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(tensor, device_id, |view| Ok(view.location.device().1)) }
}

pub(crate) unsafe fn LITE_is_pinned_host(tensor: LiteTensor, is_pinned: *mut c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(tensor, is_pinned, |view| Ok(view.location.is_pinned().into())) }
}

pub(crate) unsafe fn LITE_is_memory_continue(tensor: LiteTensor, is_contiguous: *mut c_int) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe { query(tensor, is_contiguous, |view| Ok(view.is_contiguous().into())) }
}

pub(crate) unsafe fn LITE_ext_get_buffer(tensor: LiteTensor, buffer: *mut LiteExtBuffer) -> Result<()> {
    let describe = |view: &mut View| {
        ensure!(view.is_contiguous(), InvalidArgument, "the tensor is a slice with gaps");
        let (data, ty) = (view.data()?.cast(), view.ty()?);
        let (shape, ndim, data_type) = (ty.shape().as_ptr(), ty.rank(), to_lite_dtype(ty.dtype()));
        let ((device_type, device_id), is_pinned_host) = (view.location.device(), view.location.is_pinned().into());
        Ok(LiteExtBuffer { data, shape, ndim, data_type, device_type, device_id, is_pinned_host })
    };
    // SAFETY: the caller keeps to the header.
    unsafe { query(tensor, buffer, describe) }
}

pub(crate) unsafe fn LITE_ext_set_buffer(tensor: LiteTensor, buffer: *const LiteExtBuffer) -> Result<()> {
    // SAFETY: the caller keeps to the header.
    unsafe {
        let buffer = buffer.as_ref().ok_or_else(|| args::null("the buffer"))?;
        // The caller may hand back the shape that `LITE_ext_get_buffer` gave, which is the tensor's own.
        let shape = smallvec::SmallVec::<[usize; 8]>::from(args::array("the shape", buffer.shape, buffer.ndim)?);
        let location = Location::from_lite(buffer.device_type, buffer.device_id, buffer.is_pinned_host != 0)?;
        with(tensor, |view| {
            view.set_layout(from_lite_dtype(buffer.data_type)?, &shape)?;
            view.release();
            view.location = location;
            if buffer.data.is_null() { Ok(()) } else { view.borrow(buffer.data.cast(), view.ty()?.bytes()) }
        })
    }
}
