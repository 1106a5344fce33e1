//! Allocation, copies and fills.

use std::ffi::{c_int, c_uint};

use super::{DEVICE, Out, exports, or_null};
use crate::memory::Place;
use crate::runtime::{Handle, Runtime};
use crate::status::Result;

const HOST_TO_DEVICE: c_int = 1;
const DEVICE_TO_HOST: c_int = 2;
const DEVICE_TO_DEVICE: c_int = 3;

fn allocate(runtime: &mut Runtime, out: Out<usize>, size: usize, place: Place) -> Result {
    runtime.forbid_in_capture()?;
    out.set(runtime.memory.allocate(size, place)?)
}

/// HIP waits for the device before it frees.
fn free(runtime: &mut Runtime, address: usize, pinned: bool) -> Result {
    runtime.forbid_in_capture()?;
    runtime.run_streams(|_| true);
    runtime.memory.free(address, pinned)
}

exports! {
    fn hipMalloc(runtime, out: Out<usize>, size: usize) {
        allocate(runtime, out, size, Place::Device(DEVICE.get()))
    }

    fn hipHostMalloc(runtime, out: Out<usize>, size: usize, _flags: c_uint) {
        allocate(runtime, out, size, Place::Pinned)
    }

    fn hipFree(runtime, address: usize) {
        free(runtime, address, false)
    }

    fn hipHostFree(runtime, address: usize) {
        free(runtime, address, true)
    }

    fn hipHostGetDevicePointer(_, out: Out<usize>, address: usize, _flags: c_uint) {
        out.set(address)
    }

    fn hipMemGetInfo(runtime, free: Out<usize>, total: Out<usize>) {
        free.set(runtime.memory.capacity - runtime.memory.used(Place::Device(DEVICE.get())))?;
        total.set(runtime.memory.capacity)
    }

    fn hipMemcpy(runtime, to: usize, from: usize, size: usize, kind: c_int) {
        runtime.forbid_in_capture()?;
        runtime.copy(or_null(runtime, 0), to, from, size, kind, true)
    }

    fn hipMemcpyAsync(runtime, to: usize, from: usize, size: usize, kind: c_int, stream: Handle) {
        runtime.copy(or_null(runtime, stream), to, from, size, kind, false)
    }

    fn hipMemcpyHtoDAsync(runtime, to: usize, from: usize, size: usize, stream: Handle) {
        runtime.copy(or_null(runtime, stream), to, from, size, HOST_TO_DEVICE, false)
    }

    fn hipMemcpyDtoHAsync(runtime, to: usize, from: usize, size: usize, stream: Handle) {
        runtime.copy(or_null(runtime, stream), to, from, size, DEVICE_TO_HOST, false)
    }

    fn hipMemcpyDtoDAsync(runtime, to: usize, from: usize, size: usize, stream: Handle) {
        runtime.copy(or_null(runtime, stream), to, from, size, DEVICE_TO_DEVICE, false)
    }

    /// Like the real one, it does not wait.
    fn hipMemset(runtime, address: usize, value: c_int, size: usize) {
        runtime.fill(or_null(runtime, 0), address, value as u8, size)
    }

    fn hipMemsetAsync(runtime, address: usize, value: c_int, size: usize, stream: Handle) {
        runtime.fill(or_null(runtime, stream), address, value as u8, size)
    }

    fn hipMemsetD8Async(runtime, address: usize, value: u8, size: usize, stream: Handle) {
        runtime.fill(or_null(runtime, stream), address, value, size)
    }
}
