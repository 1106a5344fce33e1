//! Where networks run and where tensors live.

use std::ffi::c_int;
use std::fmt;
use std::str::FromStr;

use megenginelite_sys::lite::*;

use crate::{Error, ErrorKind, Library, Result};

/// Where a network runs. A device that is asked for by name is used, or loading fails.
///
/// ```
/// use megenginelite::Device;
///
/// assert_eq!("hip:1".parse::<Device>()?, Device::Hip(1));
/// assert_eq!(Device::Cpu.to_string(), "cpu");
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The first HIP device, else the first CUDA device, else the CPU.
    #[default]
    Auto,
    /// The host's processor.
    Cpu,
    /// An AMD GPU or a Hygon DCU, by index.
    Hip(u32),
    /// An NVIDIA GPU, by index.
    Cuda(u32),
    /// A Huawei Atlas card. Only upstream's library drives it.
    Atlas(u32),
    /// A Cambricon card. Only upstream's library drives it.
    Cambricon(u32),
    /// An NPU behind a loader library. Only upstream's library drives it.
    Npu(u32),
}

/// A kind of device that has an index: its name, its number in C, and its variant.
type Family = (&'static str, LiteDeviceType, fn(u32) -> Device);

const FAMILIES: [Family; 5] = [
    ("hip", LITE_EXT_HIP, Device::Hip),
    ("cuda", LITE_CUDA, Device::Cuda),
    ("atlas", LITE_ATLAS, Device::Atlas),
    ("cambricon", LITE_CAMBRICON, Device::Cambricon),
    ("npu", LITE_NPU, Device::Npu),
];

impl Device {
    /// The devices of this machine, in the order that [`Auto`](Self::Auto) prefers. The CPU is last.
    pub fn all() -> Result<Vec<DeviceInfo>> {
        Library::current()?.devices()
    }

    fn family(self) -> Option<(Family, u32)> {
        let (Self::Hip(index) | Self::Cuda(index) | Self::Atlas(index) | Self::Cambricon(index) | Self::Npu(index)) =
            self
        else {
            return None;
        };
        FAMILIES.into_iter().find(|(_, _, make)| make(index) == self).map(|family| (family, index))
    }

    pub(crate) fn to_lite(self) -> (LiteDeviceType, c_int) {
        match self.family() {
            Some(((_, code, _), index)) => (code, index.try_into().unwrap_or(c_int::MAX)),
            None if self == Self::Auto => (LITE_EXT_AUTO, 0),
            None => (LITE_CPU, 0),
        }
    }

    pub(crate) fn from_lite(code: LiteDeviceType, id: c_int) -> Result<Self> {
        match FAMILIES.into_iter().find(|family| family.1 == code) {
            Some((_, _, make)) => Ok(make(id.try_into().unwrap_or(0))),
            None if code == LITE_CPU => Ok(Self::Cpu),
            None => Err(Error::new(ErrorKind::Device, format!("the library uses an unknown device, number {code}"))),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.family() {
            Some(((name, ..), index)) => f.pad(&format!("{name}:{index}")),
            None => f.pad(if *self == Self::Auto { "auto" } else { "cpu" }),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    /// Reads `auto`, `cpu`, `hip:N` or `cuda:N`, in any case. The index may be left out.
    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let (name, index) = lower.split_once(':').unwrap_or((&lower, "0"));
        match (name, index.parse(), FAMILIES.into_iter().find(|family| family.0 == name)) {
            ("auto", Ok(0), _) => Ok(Self::Auto),
            ("cpu", Ok(0), _) => Ok(Self::Cpu),
            (_, Ok(index), Some((_, _, make))) => Ok(make(index)),
            _ => Err(Error::invalid(format!("{text:?} is not a device; use auto, cpu, hip:N or cuda:N"))),
        }
    }
}

/// A device that is present.
///
/// ```
/// use megenginelite::Device;
///
/// for info in Device::all()? {
///     println!("{} is {} ({})", info.device, info.name, info.arch);
/// }
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What to ask for it by.
    pub device: Device,
    /// Its product name. Empty with upstream's library.
    pub name: String,
    /// The target that kernels are built for, such as `gfx906`. Empty with upstream's library.
    pub arch: String,
}

/// Where a tensor's elements are. For the CPU, both `Pinned` and `Device` come to `Host`.
///
/// ```
/// use megenginelite::{Device, Memory, Tensor};
///
/// let resident = Tensor::from_vec([2], vec![1.0f32, 2.0])?.to_memory(Memory::Device(Device::Auto))?;
/// assert_eq!(resident.to_vec()?, [1.0, 2.0]);
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// Ordinary memory.
    #[default]
    Host,
    /// Host memory that is locked, for quick copies to and from a device.
    Pinned(Device),
    /// A device's own memory, which Rust cannot read in place.
    Device(Device),
}

impl Memory {
    /// Whether the CPU can read it in place.
    pub fn is_host(self) -> bool {
        !matches!(self, Self::Device(_))
    }

    /// The device's type and index, and whether this is pinned memory.
    pub(crate) fn to_lite(self) -> (LiteDeviceType, c_int, c_int) {
        let (Self::Pinned(device) | Self::Device(device)) = self else { return (LITE_CPU, 0, 0) };
        let (code, id) = device.to_lite();
        (code, id, self.is_host().into())
    }
}
