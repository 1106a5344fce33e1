//! Lite's package, its JSON and its ciphers.
#![no_main]

use megenginelite_formats::{UnpackOptions, unpack};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for cipher in ["NONE", "AES_default", "RC4_default", "SIMPLE_FAST_RC4_default"] {
        let options = UnpackOptions { cryption: Some(cipher.into()), ..UnpackOptions::default() };
        if let Some(package) = unpack(bytes, &options).ok().and_then(|unpacked| unpacked.package) {
            _ = package.default_info();
            break;
        }
    }
});
