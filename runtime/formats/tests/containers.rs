//! Wrappers around models, and files that are not models.

use std::sync::Arc;

use megenginelite_formats::{Ciphers, Format, PackedIo, ReadOptions, UnpackOptions, read, unpack};
use megenginelite_graph::{DType, ErrorKind, Limits};
use xxhash_rust::xxh64::xxh64;

fn stored(case: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../tests/corpus/{case}/model.mge", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    read(bytes, &ReadOptions::default()).unwrap_err().to_string()
}

fn naming(cipher: &str, ciphers: Ciphers) -> UnpackOptions {
    UnpackOptions { cryption: Some(cipher.into()), ciphers }
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[at..][..new.len()].copy_from_slice(new);
}

#[test]
fn mistaken_files_are_named() {
    let mistakes: [(&[u8], &str); 11] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "HTML"),
        (b"\x80\x04\x95\x10\0\0\0\0\0\0\0}", "pickled"),
        (b"\x08\x01\0\0\0\0\0\0{\"weight\":{}}", "safetensors"),
        (b"PK\x03\x04\0\0", "zip"),
        (b"{\"error\": \"not found\"}", "JSON"),
        (&[0; 5000], "zeros"),
        (&stored("formats/encrypted_aes"), "AES_default"),
        (&stored("formats/encrypted_rc4"), "looks encrypted"),
        (&stored("formats/encrypted_fast_rc4"), "looks encrypted"),
    ];
    for (bytes, expected) in mistakes {
        assert_eq!(Format::of(bytes), None);
        assert!(refusal(bytes).contains(expected), "{expected}: {}", refusal(bytes));
    }
}

#[test]
fn a_file_cut_off_anywhere_says_so() {
    for case in ["formats/v1_default", "formats/v2_default"] {
        let bytes = stored(case);
        // Writers may pad the end.
        for len in (12..bytes.len() - 8).step_by(7) {
            assert!(refusal(&bytes[..len]).contains("cut off"), "{case} at {len}: {}", refusal(&bytes[..len]));
        }
    }
    let packed = stored("formats/packed_plain");
    let error = unpack(&packed[..packed.len() / 2], &UnpackOptions::default()).unwrap_err();
    assert!(error.to_string().contains("cut off"), "{error}");
}

#[test]
fn a_wrong_cipher_or_key_is_reported() {
    let files = [("aes", "AES_default"), ("rc4", "RC4_default"), ("fast_rc4", "SIMPLE_FAST_RC4_default")];
    for (file, own) in files {
        let bytes = stored(&format!("formats/encrypted_{file}"));
        for (_, cipher) in files {
            assert_eq!(unpack(&bytes, &naming(cipher, Ciphers::default())).is_ok(), cipher == own);
        }
        let mut ciphers = Ciphers::default();
        ciphers.update(own, None, Some(vec![7; 32])).unwrap();
        assert!(unpack(&bytes, &naming(own, ciphers)).unwrap_err().to_string().contains("another cipher or key"));
    }
    let unknown = unpack(b"secret", &naming("ROT13", Ciphers::default())).unwrap_err().to_string();
    assert!(unknown.contains("ROT13") && unknown.contains("AES_default"), "{unknown}");
}

#[test]
fn a_registered_cipher_gets_its_key() {
    let xor = |data: &[u8], key: &[u8]| Ok(data.iter().map(|byte| byte ^ key[0]).collect::<Vec<_>>());
    let (plain, mut ciphers) = (stored("formats/v2_default"), Ciphers::default());
    ciphers.register("xor", Arc::new(xor), vec![0x5a]).unwrap();
    assert!(ciphers.register("xor", Arc::new(xor), Vec::new()).is_err());
    assert_eq!(unpack(&xor(&plain, &[0x5a]).unwrap(), &naming("xor", ciphers)).unwrap().model, plain);
}

#[test]
fn packed_info_is_parsed() {
    let bytes = stored("formats/packed_aes");
    let package = unpack(&bytes, &UnpackOptions::default()).unwrap().package.unwrap();
    let info = package.default_info().unwrap().unwrap();
    assert_eq!((info.device_type.as_deref(), info.threads, info.has_compression), (Some("CPU"), Some(2), Some(false)));
    assert_eq!(info.options, [("weight_preprocess", 1), ("var_sanity_check_first_run", 0)]);
    let (is_host, shape_only, shape) = (Some(true), Some(false), Some(vec![1, 3, 15, 17]));
    assert_eq!(info.inputs, [PackedIo { name: "data".into(), is_host, shape_only, dtype: Some(DType::F32), shape }]);
    assert_eq!(info.extra_info.unwrap(), r#"{"labels":["a","b","c","d","e"]}"#);
}

#[test]
fn compressed_weights_need_their_flag() {
    let bytes = stored("formats/packed_compressed");
    let model = unpack(&bytes, &UnpackOptions::default()).unwrap().model;
    assert!(refusal(&model).contains("has_compression"), "{}", refusal(&model));
    let program = read(&model, &ReadOptions { has_compression: true, ..ReadOptions::default() }).unwrap();
    assert_eq!(program.constant_bytes(), 3 * 6 * 4);
}

#[test]
fn all_that_is_missing_is_listed_at_once() {
    let id = |name: &str| xxh64(format!("{name}\0").as_bytes(), 20_160_701).to_le_bytes();
    let mut bytes = stored("formats/v1_default");
    replace(&mut bytes, &id("PoolingV1"), &id("NvOf"));
    replace(&mut bytes, &id("MatrixMulV2"), &id("AtlasRuntimeOpr"));
    replace(&mut bytes, &id("ConvolutionV2"), &0x1234_u64.to_le_bytes());
    let error = read(&bytes, &ReadOptions::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(["NvOf", "AtlasRuntimeOpr", "0x1234"].iter().all(|name| error.to_string().contains(name)), "{error}");
}

#[test]
fn limits_hold_at_load() {
    let default = Limits::default();
    for limits in [Limits { nodes: 5, ..default }, Limits { rank: 3, ..default }, Limits { memory: 100, ..default }] {
        let error = read(&stored("formats/v2_default"), &ReadOptions { limits, ..ReadOptions::default() }).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    }
}
