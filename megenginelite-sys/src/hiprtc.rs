//! HIP's run-time compiler.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::path::{Path, PathBuf};

use once_cell::sync::Lazy;

use crate::search::{entries, files_in, variable};
use crate::{Library, LoadError, Loaded, hip};

include!("generated/hiprtc.rs");

/// HIP's compiler, loaded on first use.
///
/// `MEGENGINELITE_HIPRTC_LIBRARY` names the one file to load. Without it, it is the one that belongs to
/// [`hip::runtime`]: inside that library or beside it.
pub fn compiler() -> Result<&'static Loaded<Hiprtc>, &'static LoadError> {
    static COMPILER: Lazy<Result<Loaded<Hiprtc>, LoadError>> = Lazy::new(|| {
        let candidates = match variable("MEGENGINELITE_HIPRTC_LIBRARY") {
            Some(only) => vec![only],
            None => candidates(hip::runtime().map_err(Clone::clone)?.library()),
        };
        // SAFETY: these files belong to the HIP installation in use, or the user vouches for one; `vendor/hiprtc.h`
        // follows its ABI.
        unsafe { crate::load("hiprtc, the HIP compiler", candidates) }
    });
    COMPILER.as_ref()
}

fn candidates(runtime: &Library) -> Vec<PathBuf> {
    let mut candidates = vec![runtime.path().to_owned()];
    let file = runtime.file_defining("hipMalloc");
    let folders = [runtime.path(), &file].map(Path::parent);
    if cfg!(windows) {
        // The driver brings the runtime, and only the SDK the compiler, named as in hiprtc0602.dll.
        let sdk = variable("HIP_PATH").map(|root| root.join("bin"));
        let folders = folders.into_iter().flatten().chain(sdk.as_deref());
        candidates.extend(folders.flat_map(|folder| entries(folder, "hiprtc0")));
    } else {
        let names = ["libhiprtc.so", "libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so.5"];
        let folders = folders.into_iter().flatten().filter(|folder| folder.is_dir());
        candidates.extend(folders.flat_map(|folder| files_in(folder, &names)));
    }
    candidates.dedup();
    candidates
}
