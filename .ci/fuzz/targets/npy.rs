//! The `.npy` reader: whatever it accepts must survive being written and read again.
#![no_main]

use megenginelite_formats::npy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok((ty, elements)) = npy::read(bytes) else { return };
    let written = [&npy::header(ty.dtype(), ty.shape())[..], &elements].concat();
    assert_eq!(npy::read(&written[..]).unwrap(), (ty, elements));
});
