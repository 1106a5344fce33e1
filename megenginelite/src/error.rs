//! The one error type.

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a [kind](Self::kind) for programs, and a line or two of text for people.
///
/// ```
/// use megenginelite::{ErrorKind, Network};
///
/// let error = Network::load("absent.onnx").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Io);
/// assert!(error.to_string().contains("absent.onnx"));
/// ```
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What went wrong, broadly. See [`Error`] for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The file is damaged, or is not a model.
    InvalidModel,
    /// The model or an option needs something that this library lacks.
    Unsupported,
    /// A wrong name, shape, type or order of calls.
    InvalidArgument,
    /// A file could not be read or written.
    Io,
    /// The device is absent, or its driver failed.
    Device,
    /// An allocation failed.
    OutOfMemory,
    /// A [`Limit`](crate::Limit) was reached.
    Limit,
    /// The run was stopped by a [`Canceller`](crate::Canceller).
    Cancelled,
    /// A shared library could not be opened, or upstream's reported a failure. Its failures have no kinds.
    Library,
    /// A bug in this library.
    Internal,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// Says what the failure was about.
    pub(crate) fn about(self, subject: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{subject}: {}", self.message))
    }

    /// What went wrong, broadly.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

// `main` and `unwrap` print this form, so it must read well too.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({:?})", self.message, self.kind)
    }
}
