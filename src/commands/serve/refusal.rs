//! A request's failure: its status, and the text of the `{"error"}` body.

use hyper::StatusCode;
use megenginelite::ErrorKind;

pub struct Refusal {
    pub status: StatusCode,
    pub reason: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into() }
    }

    pub fn unavailable(reason: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason)
    }
}

/// An error is the request's fault, unless the library says that it is the machine's.
impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error.downcast_ref().map(megenginelite::Error::kind) {
            Some(ErrorKind::Device | ErrorKind::OutOfMemory | ErrorKind::Internal) => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, format!("{error:#}"))
    }
}
