//! The CUDA driver.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use once_cell::sync::Lazy;

use crate::{LoadError, Loaded};

include!("generated/cuda.rs");

const CANDIDATES: &[&str] = if cfg!(windows) {
    &["nvcuda.dll"]
} else {
    // The others are where containers and WSL mount the host's driver.
    &["libcuda.so.1", "/usr/local/nvidia/lib64/libcuda.so.1", "/usr/lib/wsl/lib/libcuda.so.1"]
};

/// The CUDA driver, loaded on first use.
pub fn driver() -> Result<&'static Loaded<Cuda>, &'static LoadError> {
    static DRIVER: Lazy<Result<Loaded<Cuda>, LoadError>> = Lazy::new(|| {
        // SAFETY: these are the driver's names; `vendor/cuda.h` follows its ABI.
        unsafe { crate::load("the CUDA driver", CANDIDATES) }
    });
    DRIVER.as_ref()
}
