//! A kernel's bad access ends the process, as it does under ROCm. This says where it was first.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::{mem, ptr};

use crate::memory::Memory;
use crate::module::Launch;

const SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGTRAP, libc::SIGFPE];

thread_local! {
    static RUNNING: Cell<Option<(*const Launch, *const Memory)>> = const { Cell::new(None) };
}

/// Holds the signals while one kernel runs.
pub struct CrashReporter<'a> {
    previous: [libc::sigaction; SIGNALS.len()],
    running: PhantomData<(&'a Launch, &'a Memory)>,
}

impl<'a> CrashReporter<'a> {
    pub fn install(launch: &'a Launch, memory: &'a Memory) -> Self {
        RUNNING.set(Some((launch, memory)));
        // SAFETY: zero is a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` calls for.
        let previous = SIGNALS.map(|signal| unsafe {
            let [mut action, mut previous]: [libc::sigaction; 2] = mem::zeroed();
            action.sa_sigaction = report as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESETHAND;
            libc::sigaction(signal, &action, &mut previous);
            previous
        });
        Self { previous, running: PhantomData }
    }
}

impl Drop for CrashReporter<'_> {
    fn drop(&mut self) {
        for (signal, previous) in SIGNALS.into_iter().zip(&self.previous) {
            // SAFETY: this puts back what `sigaction` gave us.
            unsafe { libc::sigaction(signal, previous, ptr::null_mut()) };
        }
        RUNNING.set(None);
    }
}

unsafe extern "C" fn report(signal: c_int, info: *const libc::siginfo_t, _: *mut c_void) {
    // On another thread the fault is not a kernel's. It comes again on return, with no handler.
    let Some((launch, memory)) = RUNNING.get() else { return };
    // SAFETY: the reporter borrows both while `RUNNING` is set. Kernel code holds no lock that printing needs.
    let (launch, memory, info) = unsafe { (&*launch, &*memory, &*info) };
    // SAFETY: the kernel is running, so its module is loaded, and these signals all carry an address.
    let (context, address) = unsafe { (&*launch.function.entry().context, info.si_addr() as usize) };
    let what = match signal {
        libc::SIGSEGV if info.si_code == libc::SI_KERNEL => "a misaligned vector access or a wild pointer".to_owned(),
        libc::SIGSEGV | libc::SIGBUS => format!("an access at {}", memory.describe(address)),
        libc::SIGFPE => "an integer division by zero, or one that overflows".to_owned(),
        _ => "a trap (a false assumption, an array index out of bounds, or bad matrix operands)".to_owned(),
    };
    let (name, block, thread) = (&launch.function.name, context.block, context.thread);
    eprintln!("hip-standin: kernel {name}: in block {block:?}, thread {thread:?} made {what}");
    std::process::abort();
}
