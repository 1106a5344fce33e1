//! What a caller may observe of, or do to, a run in progress.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::{Result, ensure};

#[derive(Default)]
pub struct Watch<'a> {
    /// Set from any thread to stop the run between two kernels.
    pub cancelled: Option<&'a AtomicBool>,
    /// When present, the back end pushes each kernel's time, in the order of its kernel names.
    pub times: Option<&'a mut Vec<Duration>>,
}

impl Watch<'_> {
    /// Fails if the run has been cancelled.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)), Cancelled, "the run was cancelled");
        Ok(())
    }
}
