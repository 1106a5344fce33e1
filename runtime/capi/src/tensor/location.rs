//! Where a tensor's memory is.

use std::ffi::c_int;

use megenginelite_engine::{Device, DeviceId, Memory, gpu};
use megenginelite_graph::Result;
use megenginelite_sys::lite::*;

use crate::convert::{from_lite_device, to_lite_device};

#[derive(Clone, Default)]
pub(crate) struct Location {
    device: Device,
    /// On the host, for a GPU.
    is_pinned: bool,
    /// Lite numbers CPUs too, and clients read the number back.
    cpu_id: c_int,
}

pub(crate) fn open_device(code: LiteDeviceType, index: c_int) -> Result<Device> {
    // Where a fork has cost the process its GPU, `auto` must not take the CPU in silence.
    let auto = || gpu::check_not_forked().map(|()| Device::auto());
    from_lite_device(code, index)?.map_or_else(auto, Device::open)
}

impl Location {
    pub(crate) fn new(device: Device, is_host: bool, cpu_id: c_int) -> Self {
        Self { is_pinned: is_host && device.id() != DeviceId::Cpu, device, cpu_id: cpu_id.max(0) }
    }

    pub(crate) fn from_lite(code: LiteDeviceType, index: c_int, is_pinned: bool) -> Result<Self> {
        Ok(Self::new(open_device(code, index)?, is_pinned, index))
    }

    /// The device that the memory is on, or is pinned for.
    pub(crate) fn device(&self) -> (LiteDeviceType, c_int) {
        match self.device.id() {
            DeviceId::Cpu => (LITE_CPU, self.cpu_id),
            gpu => to_lite_device(gpu),
        }
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    /// The device whose addresses the memory has.
    pub(crate) fn holder(&self) -> &Device {
        if self.is_pinned { &Device::Cpu } else { &self.device }
    }

    /// A forked child inherits neither a GPU's memory nor what was pinned for it.
    pub(super) fn check_reachable(&self) -> Result<()> {
        if matches!(self.device, Device::Cpu) { Ok(()) } else { gpu::check_not_forked() }
    }

    pub(super) fn allocate(&self, bytes: usize) -> Result<Memory> {
        if self.is_pinned { Memory::pinned(&self.device, bytes) } else { Memory::new(&self.device, bytes) }
    }
}
