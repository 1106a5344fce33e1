//! The exported functions. Pointer arguments carry HIP's own requirements.
#![allow(non_snake_case)]

pub mod device;
mod memory;
mod module;
pub mod rtc;
pub mod stream;

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex};

use crate::pose::{self, Pose};
use crate::report;
use crate::runtime::{Handle, Runtime};
use crate::settings::SETTINGS;
use crate::status::{Error, Result, misuse};

static RUNTIME: LazyLock<Mutex<Runtime>> =
    LazyLock::new(|| Mutex::new(Runtime::new(SETTINGS.targets.clone(), SETTINGS.memory)));

thread_local! {
    static DEVICE: Cell<usize> = const { Cell::new(0) };
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

/// Where a C caller wants a result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    fn set(self, value: T) -> Result {
        if self.0.is_null() {
            return Err(misuse(Error::InvalidValue, "a result's pointer is null"));
        }
        // SAFETY: an `Out` only ever comes from a C caller, who promises that it is writable.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }
}

/// Defines exports whose bodies get the runtime and return a `Result`.
macro_rules! exports {
    ($($(#[$note:meta])* fn $name:ident($runtime:pat $(, $argument:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        $(#[$note])*
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> std::ffi::c_int {
            $crate::api::call(stringify!($name), |$runtime| $body)
        }
    )*};
}
use exports;

/// A release that is made to fail still releases: the caller can do nothing more, so it is not their leak.
fn releases(function: &str) -> bool {
    ["Free", "Destroy", "DestroyProgram", "Unload"].iter().any(|ending| function.ends_with(ending))
}

fn call(function: &'static str, body: impl FnOnce(&mut Runtime) -> Result) -> c_int {
    let runtime = &mut *RUNTIME.lock().unwrap();
    let result = if report::count_call(function) {
        if releases(function) {
            _ = body(runtime);
        } else if function == "hipStreamEndCapture" {
            runtime.spoil_own_captures();
            _ = body(runtime);
        }
        Err(if function.ends_with("Malloc") { Error::OutOfMemory } else { Error::Unknown })
    } else if runtime.targets.is_empty() && !function.ends_with("Version") && function != "hipGetDeviceCount" {
        Err(if SETTINGS.pose == Pose::Hip5 { Error::InvalidDevice } else { Error::NoDevice })
    } else {
        body(runtime)
    };
    let status = result.err().map_or(0, |error| error as c_int);
    if status != 0 || SETTINGS.pose != Pose::Hip7 {
        LAST_ERROR.set(status);
    }
    status
}

/// Stream 0 is the current device's null stream.
fn or_null(runtime: &Runtime, stream: Handle) -> Handle {
    if stream == 0 { runtime.null_streams[DEVICE.get()] } else { stream }
}

extern "C" fn on_load() {
    pose::hide_absent_symbols();
}

extern "C" fn on_unload() {
    let runtime = RUNTIME.lock().unwrap();
    let mut live = runtime.live();
    live.push(("programs", rtc::live_programs()));
    if let Err(error) = report::write(&live, runtime.memory.peak) {
        eprintln!("hip-standin: cannot write the report: {error}");
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = on_unload;
