//! The caller's ciphers.

use std::cell::Cell;
use std::ffi::c_void;

use megenginelite_sys::lite::*;

use super::{Registration, Slots, instance};
use crate::Result;
use crate::ffi::array;

pub(crate) type Cipher = Box<dyn Fn(&[u8], &[u8]) -> Option<Vec<u8>> + Send + Sync>;
static CIPHERS: Slots<Cipher> = Slots::new();

pub(crate) fn cipher_trampoline(cipher: Cipher) -> Result<(Registration<Cipher>, LiteDecryptionFunc)> {
    thread_local! {
        /// Lite asks for the size and then for the bytes. Decrypting once means that the two must agree.
        static PLAIN: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    }
    unsafe extern "C" fn decrypt<const SLOT: usize>(
        input: *const c_void,
        input_len: usize,
        key: *const u8,
        key_len: usize,
        output: *const c_void,
    ) -> usize {
        // SAFETY: Lite passes two valid arrays.
        let (input, key) = unsafe { (array(input.cast(), input_len), array(key, key_len)) };
        if output.is_null() {
            let plain = CIPHERS.call(SLOT, |cipher| cipher(input, key)).flatten().unwrap_or_default();
            let len = plain.len();
            PLAIN.set(plain);
            return len;
        }
        let plain = PLAIN.take();
        // SAFETY: the output has the size that the first call returned.
        unsafe { output.cast_mut().cast::<u8>().copy_from_nonoverlapping(plain.as_ptr(), plain.len()) };
        plain.len()
    }
    let slot = CIPHERS.claim("ciphers", cipher)?;
    let function = instance!(decrypt, slot.index);
    Ok((slot, function))
}
