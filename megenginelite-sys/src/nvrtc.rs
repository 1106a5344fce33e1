//! NVIDIA's run-time compiler.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::path::PathBuf;

use once_cell::sync::Lazy;

use crate::search::{entries, files_in, site_packages, variable};
use crate::{Library, LoadError, Loaded};

include!("generated/nvrtc.rs");

const NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll", "nvrtc64_112_0.dll"]
} else {
    &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"]
};

/// NVRTC, loaded on first use.
///
/// `MEGENGINELITE_NVRTC_LIBRARY` names the one file to load. Without it the search goes through `CUDA_PATH` and
/// `CUDA_HOME`, the system's library path, `/usr/local/cuda`, and the wheels of the active Python environment.
pub fn compiler() -> Result<&'static Loaded<Nvrtc>, &'static LoadError> {
    static COMPILER: Lazy<Result<Loaded<Nvrtc>, LoadError>> = Lazy::new(|| {
        let candidates = variable("MEGENGINELITE_NVRTC_LIBRARY").map_or_else(candidates, |only| vec![only]);
        // SAFETY: these are NVRTC's names, or the user's word for it; `vendor/nvrtc.h` follows its ABI.
        let loaded: Loaded<Nvrtc> = unsafe { crate::load("NVRTC, the CUDA compiler", candidates) }?;
        // NVRTC opens this companion by its bare name, which fails off the library path unless it is loaded already.
        if let Some(folder) = loaded.library().file_defining("nvrtcVersion").parent() {
            for companion in entries(folder, "libnvrtc-builtins.so.") {
                // SAFETY: it is part of NVRTC. If it cannot be opened, compiling says so.
                let _ = unsafe { Library::open(companion) };
            }
        }
        Ok(loaded)
    });
    COMPILER.as_ref()
}

fn candidates() -> Vec<PathBuf> {
    let within = |root: PathBuf| {
        let folders = if cfg!(windows) { ["bin/x64", "bin"] } else { ["lib64", "lib"] }.map(|name| root.join(name));
        files_in(folders.iter().find(|folder| folder.is_dir()).unwrap_or(&folders[0]), NAMES)
    };
    let named = ["CUDA_PATH", "CUDA_HOME"].into_iter().filter_map(variable);
    let wheels = site_packages().into_iter().flat_map(|packages| entries(&packages.join("nvidia"), "cu"));
    let wheels = wheels.flat_map(within).filter(|path| path.exists());
    let system = NAMES.iter().map(PathBuf::from).chain(within("/usr/local/cuda".into()));
    named.flat_map(within).chain(system).chain(wheels).collect()
}
