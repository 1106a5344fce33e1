//! The runtime's one error type.

use std::fmt;

/// What went wrong, for callers that act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    InvalidModel,
    Unsupported,
    InvalidArgument,
    Io,
    Device,
    OutOfMemory,
    Limit,
    Cancelled,
    Internal,
}

/// A kind, and a line or two that a person can act on.
#[derive(Clone, Debug)]
pub struct Error(Box<Cause>);

/// Boxed, so that a `Result` stays small: that takes far less code at each `?`.
#[derive(Clone, Debug)]
struct Cause {
    kind: ErrorKind,
    message: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Cause { kind, message: message.into() }))
    }

    /// What `error!` calls.
    #[cold]
    #[inline(never)]
    pub fn formatted(kind: ErrorKind, message: fmt::Arguments) -> Self {
        Self::new(kind, fmt::format(message))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Says where the error happened: `place: message`.
    #[must_use]
    pub fn context(self, place: impl fmt::Display) -> Self {
        Self::formatted(self.kind(), format_args!("{place}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`]: `error!(Unsupported, "mode {mode}")`.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::formatted($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns an [`Error`]: `bail!(InvalidModel, "rank {rank}")`.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error!($kind, $($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds: `ensure!(rank == 4, InvalidModel, "rank {rank}")`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($kind, $($message)+);
        }
    };
}
