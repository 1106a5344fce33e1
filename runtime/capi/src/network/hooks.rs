//! The caller's callbacks around a run.

use std::ffi::c_void;

use megenginelite_graph::Result;
use megenginelite_sys::lite::*;

use super::ports::Port;

/// A callback that is shown the inputs or the outputs. Lite's start and finish callbacks have one signature.
#[derive(Clone, Copy)]
pub(super) enum Observer {
    Plain(LiteStartCallback),
    WithData(LiteStartCallbackWithData, *mut c_void),
}

#[derive(Clone, Copy)]
pub(super) enum Completion {
    Plain(LiteAsyncCallback),
    WithData(LiteAsyncCallbackWithData, *mut c_void),
}

/// Copied out before each call, so that a callback runs under no lock and may use the network.
#[derive(Clone, Copy, Default)]
pub(super) struct Hooks {
    pub(super) start: Option<Observer>,
    pub(super) finish: Option<Observer>,
    pub(super) completion: Option<Completion>,
}

// SAFETY: Lite calls callbacks from any thread, so their user data must allow it.
unsafe impl Send for Hooks {}

impl Observer {
    pub(super) fn call(self, ports: &[&Port]) -> Result<()> {
        let described = ports.iter().map(|port| Ok((port.configuration()?, port.tensor.handle())));
        let (io, tensors): (Vec<_>, Vec<_>) = described.collect::<Result<_>>()?;
        // SAFETY: the callback keeps to the header, and both arrays have this length.
        unsafe {
            match self {
                Self::Plain(callback) => callback.map(|call| call(io.as_ptr(), tensors.as_ptr(), io.len())),
                Self::WithData(callback, data) => {
                    callback.map(|call| call(io.as_ptr(), tensors.as_ptr(), io.len(), data))
                }
            };
        }
        Ok(())
    }
}

impl Completion {
    pub(super) fn call(self) {
        // SAFETY: the callback keeps to the header.
        unsafe {
            match self {
                Self::Plain(callback) => callback.map(|call| call()),
                Self::WithData(callback, data) => callback.map(|call| call(data)),
            };
        }
    }
}
