//! How HIP 5, 6, 7 and Hygon's DTK differ to a caller.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::api;
use crate::module::{MAX_SHARED_BYTES, MAX_THREADS};
use crate::settings::{SETTINGS, Target};

pub const COMPUTE_UNITS: i32 = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pose {
    Hip5,
    Hip6,
    Hip7,
    Dtk,
}

impl Pose {
    pub fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "5" => Some(Self::Hip5),
            "6" => Some(Self::Hip6),
            "7" => Some(Self::Hip7),
            "dtk" => Some(Self::Dtk),
            _ => None,
        }
    }

    /// Major, minor and patch.
    pub fn version(self) -> [i32; 3] {
        match self {
            Self::Hip5 => [5, 2, 21153],
            Self::Hip6 => [6, 3, 42134],
            Self::Hip7 => [7, 1, 25424],
            Self::Dtk => [6, 3, 25211],
        }
    }
}

/// Byte offsets in `hipDeviceProp_t`.
pub struct PropertyLayout {
    size: usize,
    memory: usize,
    major: usize,
    compute_units: usize,
    target: usize,
    integrated: usize,
}

pub const R0000: PropertyLayout =
    PropertyLayout { size: 792, memory: 256, major: 328, compute_units: 336, target: 396, integrated: 652 };
pub const R0600: PropertyLayout =
    PropertyLayout { size: 1472, memory: 288, major: 360, compute_units: 388, target: 1160, integrated: 396 };

impl PropertyLayout {
    pub fn encode(&self, target: &Target) -> Vec<u8> {
        let mut bytes = vec![0; self.size];
        let mut put = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
        put(0, b"HIP stand-in (runs on the CPU)");
        // In both layouts the shared memory, register count and wave width follow the memory size.
        put(self.memory, &SETTINGS.memory.to_ne_bytes());
        put(self.memory + 8, &MAX_SHARED_BYTES.to_ne_bytes());
        put(self.memory + 16, &65536_i32.to_ne_bytes());
        put(self.memory + 20, &(target.wave() as i32).to_ne_bytes());
        // The newer layout has `memPitch` before the launch limits.
        let limits = self.memory + if self.size == R0000.size { 24 } else { 32 };
        for index in 0..7 {
            put(limits + 4 * index, &if index < 4 { MAX_THREADS as i32 } else { i32::MAX }.to_ne_bytes());
        }
        put(self.major, &target.generation.to_ne_bytes());
        put(self.compute_units, &COMPUTE_UNITS.to_ne_bytes());
        put(self.target, target.id.as_bytes());
        put(self.integrated, &i32::from(target.integrated).to_ne_bytes());
        bytes
    }
}

/// Makes `dlsym` miss the functions that the posed library does not export.
pub fn hide_absent_symbols() {
    match SETTINGS.pose {
        Pose::Hip5 => {
            hide(api::device::hipGetDevicePropertiesR0600 as _);
            hide(api::stream::hipGraphUpload as _);
        }
        Pose::Dtk => hide(api::device::hipGetDevicePropertiesR0600 as _),
        Pose::Hip7 if has_separate_compiler() => hide(api::rtc::hiprtcCreateProgram as _),
        Pose::Hip6 | Pose::Hip7 => {}
    }
}

/// HIP 7 has its compiler only in libhiprtc. A test asks for that by putting a second copy of this file there.
fn has_separate_compiler() -> bool {
    // SAFETY: the loader's name for this file is a C string that lives as long as we do.
    let own = unsafe { CStr::from_ptr(locate(has_separate_compiler as _).dli_fname) };
    let own = Path::new(OsStr::from_bytes(own.to_bytes()));
    let compiler = own.with_file_name("libhiprtc.so.7");
    compiler.exists() && compiler != own
}

fn locate(function: *const c_void) -> libc::Dl_info {
    // SAFETY: `Dl_info` is four nullable pointers, which `dladdr` only writes.
    unsafe {
        let mut info = std::mem::zeroed();
        libc::dladdr(function, &mut info);
        info
    }
}

/// Exports are fixed when linking, so this misspells the name in our own loaded string table.
fn hide(function: *const c_void) {
    let name = locate(function).dli_sname.cast_mut();
    if name.is_null() {
        return;
    }
    let page = name.map_addr(|address| address - address % crate::memory::page_size());
    // SAFETY: the page is this library's private mapping. The loader holds its lock while we initialise, so
    // nothing reads the name meanwhile. Some linkers put code on the same page, so it stays executable.
    unsafe {
        assert_eq!(libc::mprotect(page.cast(), 1, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC), 0);
        name.write(b'_' as _);
        libc::mprotect(page.cast(), 1, libc::PROT_READ | libc::PROT_EXEC);
    }
}
