//! Runs that release the GIL, and that Ctrl-C stops.
//!
//! Python acts on a signal only between bytecodes of its main thread. So while that thread is in a run, a handler of
//! ours stands before Python's and cancels the network. Waking a worker for each run would cost more than a small
//! model takes.

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use libc::{SA_SIGINFO, SIG_DFL, SIG_IGN, SIGINT, sigaction, siginfo_t};
use megenginelite_sys::lite::{LITE_EXT_ERROR_CANCELLED, LiteNetwork};
use pyo3::prelude::*;

use crate::table::{TABLE, check, extension, last_error_kind};

/// The network that the main thread is running, or 0.
static NETWORK: AtomicUsize = AtomicUsize::new(0);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// Handlers that may be using [`NETWORK`]. A signal can arrive on any thread.
static HANDLERS_RUNNING: AtomicUsize = AtomicUsize::new(0);
static NEXT_HANDLER: AtomicUsize = AtomicUsize::new(0);
static NEXT_TAKES_INFO: AtomicBool = AtomicBool::new(false);

type InfoHandler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

fn set_cancelled(network: usize, cancelled: bool) {
    // SAFETY: the network is live. With such a handle this only changes atomics, so a signal handler may call it.
    unsafe { extension!(LITE_ext_set_cancelled)(network as LiteNetwork, cancelled.into()) };
}

extern "C" fn on_interrupt(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    HANDLERS_RUNNING.fetch_add(1, SeqCst);
    if let network @ 1.. = NETWORK.load(SeqCst) {
        INTERRUPTED.store(true, SeqCst);
        set_cancelled(network, true);
    }
    // SAFETY: `Watch::begin` stored the handler that ours replaced, and which of the two signatures it has.
    unsafe {
        match NEXT_HANDLER.load(SeqCst) {
            next if NEXT_TAKES_INFO.load(SeqCst) => transmute::<usize, InfoHandler>(next)(signal, info, context),
            next => transmute::<usize, extern "C" fn(c_int)>(next)(signal),
        }
    }
    HANDLERS_RUNNING.fetch_sub(1, SeqCst);
}

/// While it lives, SIGINT cancels a network. It holds the action that ours replaced.
struct Watch(sigaction);

impl Watch {
    /// `None` if the signal has no handler, or if this is a run inside another's callback.
    fn begin(network: usize) -> Option<Self> {
        // SAFETY: zeros are a valid action, the pointers are to locals, and our handler is async-signal-safe.
        unsafe {
            let mut theirs: sigaction = zeroed();
            sigaction(SIGINT, null_mut(), &mut theirs);
            if [SIG_DFL, SIG_IGN, on_interrupt as InfoHandler as usize].contains(&theirs.sa_sigaction) {
                return None;
            }
            NEXT_HANDLER.store(theirs.sa_sigaction, SeqCst);
            NEXT_TAKES_INFO.store(theirs.sa_flags & SA_SIGINFO != 0, SeqCst);
            NETWORK.store(network, SeqCst);
            let mut ours = theirs;
            (ours.sa_sigaction, ours.sa_flags) = (on_interrupt as InfoHandler as usize, theirs.sa_flags | SA_SIGINFO);
            sigaction(SIGINT, &ours, null_mut());
            Some(Self(theirs))
        }
    }

    /// Returns whether the network was cancelled.
    fn end(self) -> bool {
        // SAFETY: this is the action that was there before.
        unsafe { sigaction(SIGINT, &self.0, null_mut()) };
        NETWORK.store(0, SeqCst);
        while HANDLERS_RUNNING.load(SeqCst) != 0 {
            std::thread::yield_now();
        }
        INTERRUPTED.swap(false, SeqCst)
    }
}

type Step = unsafe extern "C" fn(LiteNetwork) -> c_int;

fn call(py: Python<'_>, step: Step, network: usize) -> PyResult<()> {
    // SAFETY: the package keeps the network alive, and all that its tensors borrow.
    check(py, py.detach(|| unsafe { step(network as LiteNetwork) }))
}

fn interruptibly(py: Python<'_>, step: Step, network: usize, on_main_thread: bool) -> PyResult<()> {
    let Some(watch) = on_main_thread.then(|| Watch::begin(network)).flatten() else { return call(py, step, network) };
    let outcome = call(py, step, network);
    if !watch.end() {
        return outcome;
    }
    // A run that was queued must end while the network is still cancelled.
    let outcome = outcome.and_then(|()| call(py, TABLE.LITE_wait, network));
    let was_stopped = outcome.is_err() && last_error_kind() == LITE_EXT_ERROR_CANCELLED;
    set_cancelled(network, false);
    py.check_signals()?;
    // The program's handler raised nothing, so it still wants the result.
    if was_stopped { run(py, network, true) } else { outcome }
}

#[pyfunction]
pub(crate) fn run(py: Python<'_>, network: usize, on_main_thread: bool) -> PyResult<()> {
    interruptibly(py, extension!(LITE_ext_run), network, on_main_thread)
}

#[pyfunction]
pub(crate) fn forward(py: Python<'_>, network: usize, on_main_thread: bool) -> PyResult<()> {
    interruptibly(py, TABLE.LITE_forward, network, on_main_thread)
}

#[pyfunction]
pub(crate) fn wait(py: Python<'_>, network: usize, on_main_thread: bool) -> PyResult<()> {
    interruptibly(py, TABLE.LITE_wait, network, on_main_thread)
}
