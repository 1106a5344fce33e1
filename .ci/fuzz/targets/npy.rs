//! The command's `.npy` reader: whatever it accepts must survive being written and read again.
#![no_main]
#![allow(dead_code)]

#[path = "../../../src/array.rs"]
mod array;
#[path = "../../../src/files/npy.rs"]
mod npy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(array) = npy::read(bytes) else { return };
    let (mut first, mut second) = (Vec::new(), Vec::new());
    npy::write(&mut first, &array).unwrap();
    npy::write(&mut second, &npy::read(&first[..]).unwrap()).unwrap();
    assert_eq!(first, second);
});
