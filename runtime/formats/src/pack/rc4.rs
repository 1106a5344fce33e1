//! Lite's two stream ciphers. Both end the data with a 64-bit hash and take two 64-bit keys.

use super::cipher::{copied, wrong_key};
use megenginelite_graph::{Result, error};

/// The key of the hash, then the key of the stream.
pub(super) const DEFAULT_KEYS: [u64; 2] = [0x686b_6667_6a65_696c, 0x7a7b_7d78_797e_7f7c];

/// An RC4+ key stream.
struct KeyStream {
    state: [u8; 256],
    i: u8,
    j: u8,
}

impl KeyStream {
    fn new(key: u64) -> Self {
        let mut state: [u8; 256] = std::array::from_fn(|i| i as u8);
        let mut j = 0u8;
        for (i, key_byte) in key.to_le_bytes().into_iter().cycle().take(256).enumerate() {
            j = j.wrapping_add(state[i]).wrapping_add(key_byte);
            state.swap(i, j.into());
        }
        let mut stream = Self { state, i: 0, j: 0 };
        stream.discard(768);
        let more = stream.byte();
        stream.discard(more.into());
        stream
    }

    fn discard(&mut self, count: usize) {
        for _ in 0..count {
            self.byte();
        }
    }

    #[inline]
    fn byte(&mut self) -> u8 {
        let i = self.i.wrapping_add(1);
        let a = self.state[usize::from(i)];
        let j = self.j.wrapping_add(a);
        let b = self.state[usize::from(j)];
        self.state.swap(i.into(), j.into());
        (self.i, self.j) = (i, j);
        let at = |index: u8| self.state[usize::from(index)];
        let mixed = at(i << 5 ^ j >> 3).wrapping_add(at(j << 5 ^ i >> 3));
        at(a.wrapping_add(b)).wrapping_add(at(mixed ^ 0xaa)) ^ at(j.wrapping_add(b))
    }

    fn apply(&mut self, data: &mut [u8]) {
        data.iter_mut().for_each(|byte| *byte ^= self.byte());
    }
}

fn hash(seed: u64, data: &[u8]) -> u64 {
    data.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).fold(seed, |state, word| {
        let word = (word ^ word >> 23).wrapping_mul(0x2127_599b_f432_5c37);
        (state ^ word ^ word >> 47).wrapping_mul(0x8803_55f2_1e6d_1965)
    })
}

fn keys(key: &[u8]) -> Result<(u64, u64)> {
    match key.as_chunks().0 {
        [hash, stream, ..] => Ok((u64::from_le_bytes(*hash), u64::from_le_bytes(*stream))),
        _ => Err(error!(InvalidArgument, "an RC4 key needs 16 bytes, not {}", key.len())),
    }
}

fn split_hash(data: &[u8]) -> Result<(&[u8], [u8; 8])> {
    let (body, tail) = data.split_last_chunk().filter(|(body, _)| body.len() % 8 == 0).ok_or_else(wrong_key)?;
    Ok((body, *tail))
}

/// Two layers: the outer one under the key, the inner one under the hash of the plain text.
pub(super) fn decrypt(data: &[u8], key: &[u8]) -> Result<Vec<u8>> {
    let (hash_key, stream_key) = keys(key)?;
    let (body, mut tail) = split_hash(data)?;
    let mut plain = copied(body)?;
    let mut outer = KeyStream::new(stream_key);
    outer.apply(&mut plain);
    outer.apply(&mut tail);
    let plain_hash = u64::from_le_bytes(tail) ^ hash(hash_key, &plain);
    KeyStream::new(plain_hash).apply(&mut plain);
    if hash(hash_key, &plain) == plain_hash { Ok(plain) } else { Err(wrong_key()) }
}

/// One layer, with the hash taken of the cipher text.
pub(super) fn decrypt_fast(data: &[u8], key: &[u8]) -> Result<Vec<u8>> {
    let (hash_key, stream_key) = keys(key)?;
    let (body, tail) = split_hash(data)?;
    if hash(hash_key, body) != u64::from_le_bytes(tail) {
        return Err(wrong_key());
    }
    let mut plain = copied(body)?;
    KeyStream::new(stream_key).apply(&mut plain);
    Ok(plain)
}
