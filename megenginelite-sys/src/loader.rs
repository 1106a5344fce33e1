//! Opens shared libraries, and says what was tried when none will do.

use std::error::Error;
use std::ffi::c_void;
use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::FunctionTable;

/// An open shared library. It is never unloaded: drivers leave threads and exit handlers behind.
///
/// ```
/// # #[cfg(all(target_os = "linux", target_env = "gnu"))] {
/// // SAFETY: the C library is loaded already, and this is the signature of `abs`.
/// let abs: extern "C" fn(i32) -> i32 =
///     unsafe { megenginelite_sys::Library::open("libc.so.6").unwrap().function("abs").unwrap() };
/// assert_eq!(abs(-3), 3);
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Library {
    handle: &'static libloading::Library,
    path: PathBuf,
}

impl Library {
    /// Opens a file, or a bare name through the system's search path.
    ///
    /// # Safety
    /// The library's initialisers run, and must be sound.
    pub unsafe fn open(path: impl Into<PathBuf>) -> Result<Self, Attempt> {
        let path = path.into();
        // SAFETY: the caller vouches for the initialisers.
        match unsafe { libloading::Library::new(path.as_os_str()) } {
            Ok(handle) => Ok(Self { handle: Box::leak(Box::new(handle)), path }),
            Err(error) => {
                let text = error.source().map_or_else(|| error.to_string(), ToString::to_string);
                let reason = text.strip_prefix(&format!("{}: ", path.display())).unwrap_or(&text);
                let absent = reason.starts_with("cannot open shared object file: No such file");
                Err(Attempt::new(path, if absent { NOT_FOUND } else { reason }))
            }
        }
    }

    /// The path or name that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the library, or one that it depends on, defines `name`.
    pub(crate) fn has_symbol(&self, name: &str) -> bool {
        // SAFETY: every symbol has an address, and this one is not used.
        unsafe { self.function::<*mut c_void>(name) }.is_some()
    }

    /// Looks up one function.
    ///
    /// # Safety
    /// `F` must be a pointer to a function with the symbol's signature.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        unsafe { self.handle.get::<F>(name) }.ok().map(|symbol| *symbol)
    }

    /// Fills a table from this library.
    ///
    /// # Safety
    /// As for [`FunctionTable::resolve`].
    pub unsafe fn table<T: FunctionTable>(&self) -> Result<Loaded<T>, Attempt> {
        const SHOWN: usize = 4;
        // SAFETY: passed on to the caller.
        match unsafe { T::resolve(self) } {
            Ok(table) => Ok(Loaded { table, library: self.clone() }),
            Err(missing) => {
                let mut reason = format!("lacks {}", missing[..missing.len().min(SHOWN)].join(", "));
                if missing.len() > SHOWN {
                    reason += &format!(" and {} more symbols", missing.len() - SHOWN);
                }
                Err(Attempt::new(&self.path, reason))
            }
        }
    }
}

/// A function table and the library that filled it. Dereferences to the table.
///
/// ```
/// if let Ok(hip) = megenginelite_sys::hip::runtime() {
///     let mut version = 0;
///     // SAFETY: the pointer is to a local.
///     unsafe { (hip.hipRuntimeGetVersion)(&mut version) };
///     println!("{} is HIP {version}", hip.library().path().display());
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Loaded<T> {
    table: T,
    library: Library,
}

impl<T> Loaded<T> {
    /// Where the functions came from.
    pub fn library(&self) -> &Library {
        &self.library
    }
}

impl<T> Deref for Loaded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.table
    }
}

/// Fills a table from the first of `candidates` that opens and has every required symbol.
///
/// `what` names the library in the error, as in "the HIP runtime". Keep the result in a static to load only once.
///
/// # Safety
/// As for [`Library::open`] and [`FunctionTable::resolve`], for each candidate.
pub unsafe fn load<T: FunctionTable>(
    what: &'static str,
    candidates: impl IntoIterator<Item = impl Into<PathBuf>>,
) -> Result<Loaded<T>, LoadError> {
    // SAFETY: passed on to the caller.
    unsafe { load_suitable(what, candidates, |_| Ok(())) }
}

/// As [`load`], but passes over the libraries that `check` gives a reason against.
///
/// # Safety
/// As for [`load`].
pub(crate) unsafe fn load_suitable<T: FunctionTable>(
    what: &'static str,
    candidates: impl IntoIterator<Item = impl Into<PathBuf>>,
    check: impl Fn(&T) -> Result<(), String>,
) -> Result<Loaded<T>, LoadError> {
    let mut attempts = Vec::new();
    for path in candidates {
        // SAFETY: passed on to the caller.
        match unsafe { Library::open(path).and_then(|library| library.table()) } {
            Ok(loaded) => match check(&loaded) {
                Ok(()) => return Ok(loaded),
                Err(reason) => attempts.push(Attempt::new(loaded.library.path, reason)),
            },
            Err(attempt) => attempts.push(attempt),
        }
    }
    Err(LoadError { what, attempts })
}

const NOT_FOUND: &str = "not found";

/// One library that was tried, and why it would not do. See [`LoadError`] for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The path or bare name.
    pub path: PathBuf,
    /// What was wrong with it.
    pub reason: String,
}

impl Attempt {
    fn new(path: impl Into<PathBuf>, reason: impl Into<String>) -> Self {
        Self { path: path.into(), reason: reason.into() }
    }

    /// Whether there was no such file, as opposed to one that could not be used.
    pub fn is_not_found(&self) -> bool {
        self.reason == NOT_FOUND
    }
}

/// No usable library was found. Its text lists all that was tried, files that exist first.
///
/// ```
/// use megenginelite_sys::{lite::Lite, load};
///
/// // SAFETY: there is no such file.
/// let error = unsafe { load::<Lite>("MegEngine Lite", ["absent/liblite.so"]) }.unwrap_err();
/// assert!(error.attempts[0].path.ends_with("liblite.so"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadError {
    /// What was wanted, as in "the HIP runtime".
    pub what: &'static str,
    /// The candidates, in the order tried.
    pub attempts: Vec<Attempt>,
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (absent, unusable): (Vec<_>, Vec<_>) = self.attempts.iter().partition(|attempt| attempt.is_not_found());
        let mut parts: Vec<_> = unusable.iter().map(|a| format!("{}: {}", a.path.display(), a.reason)).collect();
        if !absent.is_empty() {
            let paths: Vec<_> = absent.iter().map(|attempt| attempt.path.display().to_string()).collect();
            parts.push(format!("{NOT_FOUND}: {}", paths.join(", ")));
        }
        write!(f, "cannot load {} ({})", self.what, parts.join("; "))
    }
}

impl Error for LoadError {}
