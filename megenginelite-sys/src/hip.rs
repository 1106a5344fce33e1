//! The HIP runtime: ROCm 5, 6 and 7, and Hygon DTK.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use std::path::{Path, PathBuf};

use once_cell::sync::Lazy;

use crate::search::{entries, files_in, site_packages, variable};
use crate::{LoadError, Loaded};

include!("generated/hip.rs");

const NAMES: &[&str] = if cfg!(windows) {
    &["amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"]
} else {
    &[
        "libamdhip64.so",
        "libamdhip64.so.7",
        "libamdhip64.so.6",
        "libamdhip64.so.5",
        "libgalaxyhip.so",
        "libgalaxyhip.so.5",
    ]
};
const LIBRARY_FOLDERS: &[&str] = if cfg!(windows) {
    &["bin"]
} else {
    &[
        "lib",
        "lib64",
        "hip/lib",
        #[cfg(feature = "miopen")]
        "miopen/lib",
    ]
};

/// The HIP runtime, loaded on first use.
///
/// `MEGENGINELITE_HIP_LIBRARY` names the one file to load. Without it the search goes through `ROCM_PATH`,
/// `HIP_PATH`, `DTKROOT` and `DTK_HOME`, the system's library path, `/opt/rocm*` and `/opt/dtk*`, and the wheels of
/// the active Python environment. In each it looks into `core-X.Y` as well.
pub fn runtime() -> Result<&'static Loaded<Hip>, &'static LoadError> {
    static RUNTIME: Lazy<Result<Loaded<Hip>, LoadError>> = Lazy::new(|| {
        let candidates = variable("MEGENGINELITE_HIP_LIBRARY").map_or_else(|| candidates(NAMES), |only| vec![only]);
        // SAFETY: these are the HIP runtime's names, or the user's word for it; `vendor/hip.h` follows its ABI.
        unsafe { crate::load("the HIP runtime", candidates) }
    });
    RUNTIME.as_ref()
}

/// Where a library of ROCm or DTK with one of `names` may be, best first.
pub(crate) fn candidates(names: &[&str]) -> Vec<PathBuf> {
    let within = |root: PathBuf| -> Vec<PathBuf> {
        // Current ROCm installs into `core-X.Y`, and without the development files nothing links to that.
        let roots = [vec![root.clone()], entries(&root, "core")].concat();
        let mut folders: Vec<_> =
            roots.iter().flat_map(|root| LIBRARY_FOLDERS.iter().map(|folder| root.join(folder))).collect();
        folders.retain(|folder| folder.is_dir());
        if folders.is_empty() {
            folders.push(root.join(LIBRARY_FOLDERS[0]));
        }
        folders.iter().flat_map(|folder| files_in(folder, names)).collect()
    };
    let named = ["ROCM_PATH", "HIP_PATH", "DTKROOT", "DTK_HOME"].into_iter().filter_map(variable);
    let mut usual = vec![PathBuf::from("/opt/rocm"), PathBuf::from("/opt/dtk")];
    usual.extend(["rocm-", "dtk-"].into_iter().flat_map(|prefix| entries(Path::new("/opt"), prefix)));
    for packages in site_packages() {
        usual.extend(entries(&packages, "_rocm_sdk_"));
        usual.push(packages.join("torch"));
    }
    named.flat_map(within).chain(names.iter().map(PathBuf::from)).chain(usual.into_iter().flat_map(within)).collect()
}

impl hipDeviceProp_tR0000 {
    /// The field `integrated`, which follows `gcnArchName`.
    pub fn is_integrated(&self) -> bool {
        self.unread2[..4] != [0; 4]
    }
}

impl hipDeviceProp_tR0600 {
    /// The field `integrated`, which is the second after `multiProcessorCount`.
    pub fn is_integrated(&self) -> bool {
        self.unread2[4..8] != [0; 4]
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::{hipDeviceProp_tR0000 as Old, hipDeviceProp_tR0600 as New};

    macro_rules! layout {
        ($properties:ty) => {
            [
                size_of::<$properties>(),
                offset_of!($properties, totalGlobalMem),
                offset_of!($properties, warpSize),
                offset_of!($properties, multiProcessorCount),
                offset_of!($properties, gcnArchName),
            ]
        };
    }

    #[test]
    fn device_properties_lie_as_in_amds_headers() {
        assert_eq!(layout!(Old), [792, 256, 276, 336, 396]);
        assert_eq!(layout!(New), [1472, 288, 308, 388, 1160]);
    }
}
