//! Turns results and panics into statuses, and keeps each thread's last error.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use megenginelite_graph::{ErrorKind, Result, error};
use megenginelite_sys::lite::*;

use crate::convert::c_string;

thread_local! {
    static LAST_ERROR: RefCell<Option<(ErrorKind, CString)>> = const { RefCell::new(None) };
}

/// Reports a panic as an error.
pub(crate) fn catch_panic(call: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(error!(Internal, "a bug in megenginelite: {}", text.unwrap_or("a panic")))
    })
}

/// What a function returns, and what C gets for it.
pub(crate) trait Reply: Sized {
    type C;

    fn guard(call: &mut dyn FnMut() -> Self) -> Self::C;
}

impl Reply for Result<()> {
    type C = c_int;

    fn guard(call: &mut dyn FnMut() -> Self) -> c_int {
        let Err(error) = catch_panic(call) else { return 0 };
        // A thread that is exiting has nowhere to keep it.
        let _ = LAST_ERROR.try_with(|last| last.replace(Some((error.kind(), c_string(&error.to_string())))));
        -1
    }
}

/// The result of a function that can neither fail nor panic.
pub(crate) struct Plain<T>(pub(crate) T);

impl<T> Reply for Plain<T> {
    type C = T;

    fn guard(call: &mut dyn FnMut() -> Self) -> T {
        call().0
    }
}

pub(crate) mod functions {
    use super::*;

    fn last_error() -> Option<(ErrorKind, *const c_char)> {
        LAST_ERROR.try_with(|last| last.borrow().as_ref().map(|(kind, text)| (*kind, text.as_ptr()))).ok().flatten()
    }

    pub(crate) fn LITE_get_last_error() -> Plain<*const c_char> {
        Plain(last_error().map_or(c"".as_ptr(), |(_, text)| text))
    }

    pub(crate) fn LITE_get_last_error_code() -> Plain<ErrorCode> {
        Plain(last_error().map_or(OK, |_| LITE_INTERNAL_ERROR))
    }

    pub(crate) fn LITE_clear_last_error() -> Plain<()> {
        let _ = LAST_ERROR.try_with(RefCell::take);
        Plain(())
    }

    pub(crate) fn LITE_ext_get_last_error_kind() -> Plain<LiteExtErrorKind> {
        Plain(last_error().map_or(LITE_EXT_ERROR_NONE, |(kind, _)| match kind {
            ErrorKind::InvalidModel => LITE_EXT_ERROR_INVALID_MODEL,
            ErrorKind::Unsupported => LITE_EXT_ERROR_UNSUPPORTED,
            ErrorKind::InvalidArgument => LITE_EXT_ERROR_INVALID_ARGUMENT,
            ErrorKind::Io => LITE_EXT_ERROR_IO,
            ErrorKind::Device => LITE_EXT_ERROR_DEVICE,
            ErrorKind::OutOfMemory => LITE_EXT_ERROR_OUT_OF_MEMORY,
            ErrorKind::Limit => LITE_EXT_ERROR_LIMIT,
            ErrorKind::Cancelled => LITE_EXT_ERROR_CANCELLED,
            ErrorKind::Internal => LITE_EXT_ERROR_INTERNAL,
        }))
    }
}
