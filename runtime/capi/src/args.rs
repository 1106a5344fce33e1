//! Reads C arguments. Every function here is unsafe for one reason: its pointer must be null or valid.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::path::PathBuf;

use megenginelite_graph::{Error, Result, ensure, error};

pub(crate) fn null(what: &str) -> Error {
    error!(InvalidArgument, "{what} is null")
}

/// Where to write a result.
pub(crate) unsafe fn out<'a, T>(pointer: *mut T) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: passed on to the caller.
    unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() }.ok_or_else(|| null("the pointer for a result"))
}

pub(crate) unsafe fn put<T>(pointer: *mut T, value: T) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { out(pointer) }?.write(value);
    Ok(())
}

/// An empty array may be null.
pub(crate) unsafe fn array<'a, T>(what: &str, pointer: *const T, len: impl TryInto<usize>) -> Result<&'a [T]> {
    let len = len.try_into().unwrap_or(usize::MAX);
    ensure!(len <= isize::MAX as usize / size_of::<T>(), InvalidArgument, "the length of {what} is impossible");
    match len {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(what)),
        // SAFETY: passed on to the caller.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, len) }),
    }
}

pub(crate) unsafe fn c_str<'a>(what: &str, pointer: *const c_char) -> Result<&'a CStr> {
    // SAFETY: passed on to the caller.
    if pointer.is_null() { Err(null(what)) } else { Ok(unsafe { CStr::from_ptr(pointer) }) }
}

pub(crate) unsafe fn text(what: &str, pointer: *const c_char) -> Result<String> {
    // SAFETY: passed on to the caller.
    Ok(unsafe { c_str(what, pointer) }?.to_string_lossy().into_owned())
}

/// Lite's clients say "none" with either null or an empty string.
pub(crate) unsafe fn optional_text(pointer: *const c_char) -> Option<String> {
    // SAFETY: passed on to the caller.
    unsafe { text("", pointer) }.ok().filter(|text| !text.is_empty())
}

pub(crate) unsafe fn path(pointer: *const c_char) -> Result<PathBuf> {
    // SAFETY: passed on to the caller.
    let path = unsafe { c_str("the path", pointer) }?;
    #[cfg(unix)]
    let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes());
    #[cfg(not(unix))]
    let path = path.to_string_lossy().into_owned();
    Ok(path.into())
}
