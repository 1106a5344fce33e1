//! MIOpen, AMD's library of convolutions.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

use once_cell::sync::Lazy;

use crate::search::files_in;
use crate::{LoadError, Loaded, hip};

include!("generated/miopen.rs");

const NAMES: &[&str] = if cfg!(windows) { &["MIOpen.dll"] } else { &["libMIOpen.so", "libMIOpen.so.1"] };

/// MIOpen, loaded on first use: from beside [`hip::runtime`], or else from where that is looked for.
///
/// It reads its own environment variables, such as `MIOPEN_SYSTEM_DB_PATH`; we set none.
pub fn library() -> Result<&'static Loaded<Miopen>, &'static LoadError> {
    static LIBRARY: Lazy<Result<Loaded<Miopen>, LoadError>> = Lazy::new(|| {
        let runtime = hip::runtime().map_err(Clone::clone)?.library().file_defining("hipMalloc");
        let beside = runtime.parent().into_iter().flat_map(|folder| files_in(folder, NAMES));
        // SAFETY: these are MIOpen's names; `vendor/miopen.h` follows its ABI.
        unsafe { crate::load("MIOpen", beside.chain(hip::candidates(NAMES))) }
    });
    LIBRARY.as_ref()
}
