//! Helpers that list where a GPU library may be.

use std::path::{Path, PathBuf};

use crate::Library;

/// The value of an environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The entries of `folder` whose names start with `prefix`, the highest version first.
pub(crate) fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let listing = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = listing.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| name.starts_with(prefix));
    names.sort_by_cached_key(|name| {
        let numbers: Vec<u64> = name.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect();
        std::cmp::Reverse(numbers)
    });
    names.iter().map(|name| folder.join(name)).collect()
}

/// The files in `folder` that have one of `names`. Where there is none it gives the first name all the same, so that
/// an error shows the folder once.
pub(crate) fn files_in(folder: &Path, names: &[&str]) -> Vec<PathBuf> {
    let present: Vec<_> = names.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect();
    if present.is_empty() { vec![folder.join(names[0])] } else { present }
}

/// The `site-packages` folders of the active Python environment, whose wheels may hold the libraries.
pub(crate) fn site_packages() -> Vec<PathBuf> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let homes = environments.flat_map(|root| [entries(&root.join("lib"), "python3"), vec![root.join("Lib")]].concat());
    homes.map(|home| home.join("site-packages")).filter(|folder| folder.is_dir()).collect()
}

impl Library {
    /// The file that defines `symbol`, with links resolved. Where the system cannot tell, it is [`Library::path`].
    pub fn file_defining(&self, symbol: &str) -> PathBuf {
        let path = self.loaded_from(symbol).unwrap_or_else(|| self.path().to_owned());
        path.canonicalize().unwrap_or(path)
    }

    #[cfg(unix)]
    fn loaded_from(&self, symbol: &str) -> Option<PathBuf> {
        use std::os::unix::ffi::OsStrExt;
        // SAFETY: the address is only looked up. All zeros is a valid `Dl_info`, and on success `dli_fname` is null
        // or a string that lives as long as the library, which is never unloaded.
        unsafe {
            let address = self.function::<*mut std::ffi::c_void>(symbol)?;
            let mut info: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null())
                .then(|| std::ffi::OsStr::from_bytes(std::ffi::CStr::from_ptr(info.dli_fname).to_bytes()).into())
        }
    }

    #[cfg(not(unix))]
    fn loaded_from(&self, _symbol: &str) -> Option<PathBuf> {
        None
    }
}
