//! HIP's error codes.

use std::ffi::{CStr, c_int};

pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Error { $($name = $code,)* }

        /// The name of a status and a description of it.
        pub fn describe(code: c_int) -> (&'static CStr, &'static CStr) {
            match code {
                0 => (c"hipSuccess", c"no error"),
                $($code => (const { c_text(concat!("hipError", stringify!($name), "\0")) }, $text),)*
                _ => describe(Error::Unknown as c_int),
            }
        }
    };
}

errors! {
    InvalidValue = 1, c"invalid argument";
    OutOfMemory = 2, c"out of memory";
    InvalidConfiguration = 9, c"invalid launch configuration";
    InvalidMemcpyDirection = 21, c"invalid copy direction";
    NoDevice = 100, c"no device was found";
    InvalidDevice = 101, c"invalid device number";
    InvalidImage = 200, c"invalid code object";
    NoBinaryForGpu = 209, c"the code object is for another target";
    InvalidHandle = 400, c"invalid handle";
    IllegalState = 401, c"the call is not allowed in this state";
    NotFound = 500, c"no such symbol";
    NotReady = 600, c"work is still pending";
    LaunchFailure = 719, c"a kernel failed";
    StreamCaptureUnsupported = 900, c"the call is not allowed while a stream is capturing";
    StreamCaptureInvalidated = 901, c"an earlier error spoiled the capture";
    StreamCaptureImplicit = 906, c"the null stream would wait for a capturing stream";
    StreamCaptureWrongThread = 908, c"the capture began on another thread";
    Unknown = 999, c"unknown error";
}

const fn c_text(text: &str) -> &CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("the text must end with its only NUL"),
    }
}

/// Reports a mistake of the caller's, which a real driver might have let pass, and returns `error`.
pub fn misuse(error: Error, what: impl std::fmt::Display) -> Error {
    crate::report::count_misuse();
    eprintln!("hip-standin: {what}");
    error
}
