//! Versions, devices and errors.

use std::ffi::{c_char, c_int, c_uint};

use super::{DEVICE, LAST_ERROR, Out, exports};
use crate::module::{MAX_SHARED_BYTES, MAX_THREADS};
use crate::pose::{COMPUTE_UNITS, Pose, R0000, R0600};
use crate::runtime::Runtime;
use crate::settings::{SETTINGS, Target};
use crate::status::{Error, Result, describe, misuse};

fn target(runtime: &Runtime, device: c_int) -> Result<&Target> {
    runtime.targets.get(device as usize).ok_or(Error::InvalidDevice)
}

fn version() -> c_int {
    let [major, minor, patch] = SETTINGS.pose.version();
    major * 10_000_000 + minor * 100_000 + patch
}

exports! {
    fn hipInit(_, flags: c_uint) {
        if flags == 0 { Ok(()) } else { Err(Error::InvalidValue) }
    }

    fn hipRuntimeGetVersion(_, out: Out<c_int>) {
        out.set(version())
    }

    fn hipDriverGetVersion(_, out: Out<c_int>) {
        out.set(version())
    }

    fn hipGetDeviceCount(runtime, out: Out<c_int>) {
        out.set(runtime.targets.len() as c_int)?;
        if runtime.targets.is_empty() { Err(Error::NoDevice) } else { Ok(()) }
    }

    fn hipSetDevice(runtime, device: c_int) {
        target(runtime, device).map(|_| DEVICE.set(device as usize))
    }

    fn hipGetDevice(_, out: Out<c_int>) {
        out.set(DEVICE.get() as c_int)
    }

    fn hipGetDeviceProperties(runtime, out: Out<[u8; 792]>, device: c_int) {
        out.set(R0000.encode(target(runtime, device)?).try_into().unwrap())
    }

    fn hipGetDevicePropertiesR0600(runtime, out: Out<[u8; 1472]>, device: c_int) {
        out.set(R0600.encode(target(runtime, device)?).try_into().unwrap())
    }

    fn hipDeviceGetAttribute(runtime, out: Out<c_int>, attribute: c_int, device: c_int) {
        if SETTINGS.pose == Pose::Dtk {
            return Err(misuse(Error::InvalidValue, "DTK numbers its device attributes differently"));
        }
        let wave = target(runtime, device)?.wave();
        out.set(match attribute {
            56 => MAX_THREADS as c_int,
            63 => COMPUTE_UNITS,
            74 => MAX_SHARED_BYTES as c_int,
            87 => wave as c_int,
            _ => return Err(Error::InvalidValue),
        })
    }

    fn hipDeviceSynchronize(runtime) {
        runtime.forbid_in_capture()?;
        runtime.run_streams(|stream| stream.device == DEVICE.get());
        runtime.fault
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetLastError() -> c_int {
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetErrorName(status: c_int) -> *const c_char {
    describe(status).0.as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetErrorString(status: c_int) -> *const c_char {
    let (name, text) = describe(status);
    if SETTINGS.pose == Pose::Hip5 { name } else { text }.as_ptr()
}
