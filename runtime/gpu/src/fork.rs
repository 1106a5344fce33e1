//! A GPU's driver does not survive `fork`: calling it in the child can hang or crash.

use std::sync::OnceLock;

use megenginelite_common::Process;

use crate::{Error, ErrorKind, Result};

static DRIVER_STARTED_IN: OnceLock<Process> = OnceLock::new();

pub(crate) fn note_driver_started() {
    DRIVER_STARTED_IN.get_or_init(Process::current);
}

/// Fails in a process that was forked after a driver had found a GPU.
pub fn check_not_forked() -> Result<()> {
    if DRIVER_STARTED_IN.get().is_none_or(Process::is_current) {
        return Ok(());
    }
    let message = "a GPU cannot be used after fork, as the parent process had started its driver; fork before that, \
                   or start workers afresh (in Python, with the \"spawn\" method)";
    Err(Error::new(ErrorKind::Device, message))
}
