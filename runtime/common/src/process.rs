//! Notices `fork`, which copies a process's memory but not its threads or its GPUs.

/// The process in which something was made. Asking about it costs no system call.
#[derive(Clone, Debug)]
pub struct Process(forkguard::Guard);

impl Process {
    pub fn current() -> Self {
        Self(forkguard::new())
    }

    /// False in a forked child.
    pub fn is_current(&self) -> bool {
        !self.0.clone().detected_fork()
    }
}
