//! Decryption methods by name: Lite's three, and the caller's own.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use aes::cipher::{Array, BlockModeDecrypt, KeyIvInit};

use super::rc4;
use megenginelite_graph::{Error, Result, bail, error};

/// Turns cipher text and a key into plain text.
pub type Decrypt = Arc<dyn Fn(&[u8], &[u8]) -> Result<Vec<u8>> + Send + Sync>;

/// The decryption methods that a file or its caller may name. The default holds Lite's three, with Lite's keys.
#[derive(Clone)]
pub struct Ciphers(BTreeMap<String, (Decrypt, Vec<u8>)>);

impl Default for Ciphers {
    fn default() -> Self {
        let mut rc4_key: Vec<u8> = rc4::DEFAULT_KEYS.into_iter().flat_map(u64::to_le_bytes).collect();
        // A caller that replaces only the function is handed the key at the length it has in Lite.
        rc4_key.resize(128, 0);
        Self(BTreeMap::from([
            ("AES_default".into(), (Arc::new(decrypt_aes) as Decrypt, (0..32).collect())),
            ("RC4_default".into(), (Arc::new(rc4::decrypt) as Decrypt, rc4_key.clone())),
            ("SIMPLE_FAST_RC4_default".into(), (Arc::new(rc4::decrypt_fast) as Decrypt, rc4_key)),
        ]))
    }
}

/// Shows the names and keeps the keys out of logs.
impl fmt::Debug for Ciphers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl Ciphers {
    /// Adds a method under a name that is not yet taken.
    pub fn register(&mut self, name: &str, decrypt: Decrypt, key: Vec<u8>) -> Result<()> {
        if self.0.contains_key(name) {
            bail!(InvalidArgument, "the cipher {name:?} is already registered");
        }
        self.0.insert(name.into(), (decrypt, key));
        Ok(())
    }

    /// Replaces a method's function, its key or both.
    pub fn update(&mut self, name: &str, decrypt: Option<Decrypt>, key: Option<Vec<u8>>) -> Result<()> {
        let Some(method) = self.0.get_mut(name) else { return Err(self.unknown(name)) };
        if let Some(decrypt) = decrypt {
            method.0 = decrypt;
        }
        if let Some(key) = key {
            method.1 = key;
        }
        Ok(())
    }

    pub(super) fn decrypt(&self, name: &str, data: &[u8]) -> Result<Vec<u8>> {
        let (decrypt, key) = self.0.get(name).ok_or_else(|| self.unknown(name))?;
        decrypt(data, key).map_err(|error| error.context(format_args!("cipher {name:?}")))
    }

    fn unknown(&self, name: &str) -> Error {
        error!(InvalidArgument, "no cipher is named {}; there are {self:?}", crate::quoted(name))
    }
}

pub(super) fn wrong_key() -> Error {
    error!(InvalidModel, "decryption failed: the file has another cipher or key, is not encrypted, or is cut off")
}

pub(super) fn copied(data: &[u8]) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(data.len()).map_err(|_| error!(OutOfMemory, "no memory to decrypt {} bytes", data.len()))?;
    copy.extend_from_slice(data);
    Ok(copy)
}

/// The initial vector, the blocks, and the length of the plain text: the parts of a file that AES could have made.
pub(crate) fn aes_parts(data: &[u8]) -> Option<(&[u8; 16], &[u8], usize)> {
    let (initial, rest) = data.split_first_chunk()?;
    let (blocks, len) = rest.split_last_chunk()?;
    let len = usize::try_from(u64::from_be_bytes(*len)).ok()?;
    (blocks.len() % 16 == 0 && len <= blocks.len()).then_some((initial, blocks, len))
}

/// AES-256-CBC.
fn decrypt_aes(data: &[u8], key: &[u8]) -> Result<Vec<u8>> {
    let key: &[u8; 32] =
        key.first_chunk().ok_or_else(|| error!(InvalidArgument, "an AES key needs 32 bytes, not {}", key.len()))?;
    let (initial, blocks, len) = aes_parts(data).ok_or_else(wrong_key)?;
    let mut plain = copied(blocks)?;
    cbc::Decryptor::<aes::Aes256>::new(key.into(), initial.into())
        .decrypt_blocks(Array::slice_as_chunks_mut(&mut plain).0);
    plain.truncate(len);
    Ok(plain)
}
