//! The `.mge` and ONNX readers.
#![no_main]

use megenginelite_formats::{ReadOptions, read};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut options = ReadOptions { has_compression: bytes.len() % 8 == 7, ..ReadOptions::default() };
    options.limits.memory = 16 << 20;
    _ = read(bytes, &options);
});
