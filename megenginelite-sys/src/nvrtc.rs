//! NVIDIA's run-time compiler.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::path::{Path, PathBuf};

use once_cell::sync::Lazy;

use crate::loader::load_suitable;
use crate::search::{entries, files_in, site_packages, variable};
use crate::{Library, LoadError, Loaded};

include!("generated/nvrtc.rs");

const NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll", "nvrtc64_112_0.dll"]
} else {
    &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"]
};
/// Those of Linux, and of Windows: the toolkit from CUDA 13, its wheel, and both before that.
const FOLDERS: [&str; 5] = ["lib64", "lib", "bin/x64", "bin/x86_64", "bin"];
const BUILTINS: [&str; 2] = ["libnvrtc-builtins.so.", "nvrtc-builtins64_"];

/// NVRTC, loaded on first use.
///
/// `MEGENGINELITE_NVRTC_LIBRARY` names the one file to load. Without it the search goes through `CUDA_PATH` and
/// `CUDA_HOME`, the system's library path, `/usr/local/cuda*`, and the wheels of the active Python environment.
pub fn compiler() -> Result<&'static Loaded<Nvrtc>, &'static LoadError> {
    static COMPILER: Lazy<Result<Loaded<Nvrtc>, LoadError>> = Lazy::new(|| find(|_| Ok(())));
    COMPILER.as_ref()
}

/// The first NVRTC of [`compiler`]'s search that knows the architecture `arch` (90 for `sm_90`), and whose code loads
/// on the `driver` (12040 for CUDA 12.4) if one is given. Each call searches anew.
pub fn compiler_for(arch: u32, driver: Option<u32>) -> Result<Loaded<Nvrtc>, LoadError> {
    find(|nvrtc| {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { (nvrtc.nvrtcVersion)(&mut major, &mut minor) };
        if architectures(nvrtc).is_some_and(|known| !known.contains(&(arch as i32))) {
            return Err(format!("version {major}.{minor} does not know sm_{arch}"));
        }
        // Machine code loads on any driver of the compiler's major version, or a later one.
        match driver.map(|version| version / 1000).filter(|&driver| driver < major as u32) {
            Some(driver) => Err(format!("version {major}.{minor} is too new for a driver of CUDA {driver}")),
            None => Ok(()),
        }
    })
}

/// `None` before CUDA 11.2, which cannot say.
fn architectures(nvrtc: &Nvrtc) -> Option<Vec<i32>> {
    let (count_them, list_them, mut count) = (nvrtc.nvrtcGetNumSupportedArchs?, nvrtc.nvrtcGetSupportedArchs?, 0);
    // SAFETY: the pointer is to a local.
    (unsafe { count_them(&mut count) } == 0).then_some(())?;
    let mut known = vec![0; count.try_into().ok()?];
    // SAFETY: there is room for as many as it counted.
    (unsafe { list_them(known.as_mut_ptr()) } == 0).then_some(known)
}

fn find(check: impl Fn(&Nvrtc) -> Result<(), String>) -> Result<Loaded<Nvrtc>, LoadError> {
    let candidates = variable("MEGENGINELITE_NVRTC_LIBRARY").map_or_else(candidates, |only| vec![only]);
    // SAFETY: these are NVRTC's names, or the user's word for it; `vendor/nvrtc.h` follows its ABI.
    let loaded = unsafe { load_suitable("NVRTC, the CUDA compiler", candidates, check) }?;
    // NVRTC opens this companion by its bare name, which fails off the library path unless it is loaded already.
    if let Some(folder) = loaded.library().file_defining("nvrtcVersion").parent() {
        for companion in BUILTINS.iter().flat_map(|prefix| entries(folder, prefix)) {
            // SAFETY: it is part of NVRTC. If it cannot be opened, compiling says so.
            let _ = unsafe { Library::open(companion) };
        }
    }
    Ok(loaded)
}

fn candidates() -> Vec<PathBuf> {
    let within = |root: PathBuf| {
        let all = FOLDERS.iter().flat_map(|folder| files_in(&root.join(folder), NAMES));
        let present: Vec<_> = all.filter(|path| path.exists()).collect();
        if present.is_empty() {
            files_in(&root.join(if cfg!(windows) { "bin" } else { "lib64" }), NAMES)
        } else {
            present
        }
    };
    let named = ["CUDA_PATH", "CUDA_HOME"].into_iter().filter_map(variable);
    let toolkits = [vec![PathBuf::from("/usr/local/cuda")], entries(Path::new("/usr/local"), "cuda-")].concat();
    let wheels = site_packages().into_iter().flat_map(|packages| entries(&packages.join("nvidia"), "cu"));
    let wheels = wheels.flat_map(within).filter(|path| path.exists());
    let system = NAMES.iter().map(PathBuf::from).chain(toolkits.into_iter().flat_map(within));
    named.flat_map(within).chain(system).chain(wheels).collect()
}
