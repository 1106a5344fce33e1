//! Lite's wrappers around a model: encryption, and the package that adds settings and an algorithm cache.

mod cipher;
mod info;
mod rc4;

use std::borrow::Cow;

pub(crate) use cipher::aes_parts;
pub use cipher::{Ciphers, Decrypt};
pub use info::{PackedInfo, PackedIo};

use crate::Format;
use crate::flatbuffer::{Table, Vector};
use megenginelite_graph::{Result, bail, error};

pub const TAG: &[u8] = b"packed_model";

/// What [`unpack`] needs from its caller.
#[derive(Clone, Debug, Default)]
pub struct UnpackOptions {
    /// The cipher of a bare encrypted model. A packed model names its own, and this is then not consulted.
    pub cryption: Option<String>,
    pub ciphers: Ciphers,
}

/// A file with its wrappers removed.
#[derive(Debug)]
pub struct Unpacked<'a> {
    /// The model for [`read`](crate::read), borrowed from the file unless it was encrypted.
    pub model: Cow<'a, [u8]>,
    /// What was packed beside the model.
    pub package: Option<Package<'a>>,
}

/// All of a packed file but the model.
#[derive(Debug)]
pub struct Package<'a> {
    pub name: String,
    /// The name of the parser that [`Self::info`] is meant for: [`Self::DEFAULT_PARSER`], or one of the caller's.
    pub info_parser: String,
    /// The settings, decrypted. Empty if there are none.
    pub info: Cow<'a, [u8]>,
    /// MegEngine's record of its fastest kernels, which says nothing about ours. Empty if there is none.
    pub algorithm_cache: &'a [u8],
}

impl Package<'_> {
    /// The parser that [`Self::default_info`] implements.
    pub const DEFAULT_PARSER: &'static str = "LITE_default";

    /// Reads [`Self::info`] as Lite's default JSON. `None` if there is none, or if it is marked as not valid.
    pub fn default_info(&self) -> Result<Option<PackedInfo>> {
        if self.info.is_empty() {
            return Ok(None);
        }
        info::parse(&self.info, &self.name).map_err(|error| error.context("the packed model's info"))
    }
}

/// Decrypts and unpacks a file. One with no wrapper is handed back as it is.
pub fn unpack<'a>(bytes: &'a [u8], options: &UnpackOptions) -> Result<Unpacked<'a>> {
    let decrypt = |cipher: &str, data: &'a [u8]| match cipher {
        "" | "NONE" => Ok(Cow::Borrowed(data)),
        _ if data.is_empty() => Ok(Cow::Borrowed(data)),
        _ => options.ciphers.decrypt(cipher, data).map(Cow::Owned),
    };
    let decrypt_model = |cipher: &str, data: &'a [u8]| match decrypt(cipher, data)? {
        // Not every cipher can tell a wrong key by itself.
        Cow::Owned(plain) if Format::of(&plain).is_none() => {
            Err(cipher::wrong_key().context(format_args!("cipher {cipher:?}")))
        }
        model => Ok(model),
    };
    let Some(packed) = bytes.strip_prefix(TAG) else {
        let model = decrypt_model(options.cryption.as_deref().unwrap_or_default(), bytes)?;
        return Ok(Unpacked { model, package: None });
    };

    let parts = Parts::read(packed).map_err(|_| error!(InvalidModel, "the packed model is cut off or damaged"))?;
    if parts.models != 1 {
        bail!(Unsupported, "the package holds {} models, and must hold one", parts.models);
    }
    let package = Package {
        info: decrypt(&parts.info_cipher, parts.info)?,
        name: parts.name,
        info_parser: parts.info_parser,
        algorithm_cache: parts.algorithm_cache,
    };
    Ok(Unpacked { model: decrypt_model(&parts.model_cipher, parts.model)?, package: Some(package) })
}

/// The first entry of a package, as stored.
struct Parts<'a> {
    models: usize,
    name: String,
    info_cipher: String,
    info_parser: String,
    model_cipher: String,
    info: &'a [u8],
    algorithm_cache: &'a [u8],
    model: &'a [u8],
}

impl<'a> Parts<'a> {
    fn read(packed: &'a [u8]) -> Result<Self> {
        let entries: Vector<Table> = Table::root(packed)?.field(0)?;
        let entry = entries.get(0)?.unwrap_or_default();
        let (header, info, data): (Table, Table, Table) = (entry.field(0)?, entry.field(1)?, entry.field(2)?);
        Ok(Self {
            models: entries.len(),
            name: header.text(0)?,
            info_cipher: header.text(1)?,
            info_parser: header.text(2)?,
            model_cipher: header.text(3)?,
            info: info.field(0)?,
            algorithm_cache: info.field(1)?,
            model: data.field(0)?,
        })
    }
}
