use std::fs;
use std::path::{Path, PathBuf};

use half::f16;

use super::write::*;
use super::*;

fn holding(weight: Message) -> Message {
    model(21, graph("", &[], "w").bytes(5, weight))
}

#[test]
fn typed_fields_hold_every_dtype() {
    let cases = [
        (stored("w", 1, &[2]).bytes(4, 1.5_f32.to_le_bytes()).bytes(4, 2_f32.to_le_bytes()), floats(&[1.5, 2.0])),
        (stored("w", 3, &[2]).numbers(5, &[-128, 7]), tensor(&[2], &[-128_i8, 7])),
        (stored("w", 7, &[]).number(7, i64::MIN), tensor(&[], &[i64::MIN])),
        (stored("w", 10, &[1]).number(5, 0x3c00), tensor(&[1], &[f16::ONE])),
        (stored("w", 11, &[1]).bytes(10, 0.1_f64.to_le_bytes()), tensor(&[1], &[0.1_f64])),
        (stored("w", 12, &[2]).bytes(11, [5, 0x80, 1]), tensor(&[2], &[5_u32, 128])),
    ];
    for (weight, expected) in cases {
        assert_eq!(run(&holding(weight), &[]).unwrap(), [expected]);
    }
}

#[test]
fn a_size_must_be_backed_by_bytes() {
    assert_fails(read(&holding(stored("w", 1, &[1 << 32]).bytes(9, [0; 4]))), "the file holds 4");
    assert_fails(read(&holding(stored("w", 1, &[1 << 40]))), "memory limit");
    assert_fails(read(&holding(stored("w", 1, &[1 << 40, 1 << 40]))), "address space");
    assert_fails(read(&holding(stored("w", 1, &[-1]))), "[-1]");
}

#[test]
fn sparse_weights_become_dense() {
    let with_indices = |dims: &[i64], indices: &[i64]| {
        let sparse = new().bytes(1, stored("w", 7, &[2]).numbers(7, &[5, 6])).numbers(3, &[2, 2]);
        run(&model(13, graph("", &[], "w").bytes(15, sparse.bytes(2, stored("", 7, dims).numbers(7, indices)))), &[])
    };
    let expected = [tensor(&[2, 2], &[0_i64, 5, 6, 0])];
    assert_eq!(with_indices(&[2], &[1, 2]).unwrap(), expected);
    assert_eq!(with_indices(&[2, 2], &[0, 1, 1, 0]).unwrap(), expected);
    assert_fails(with_indices(&[2], &[1, 4]), "outside");
}

#[test]
fn four_bit_integers_keep_their_range() {
    let with = |nodes: &[Message], weight| model(21, graph("x", nodes, "y").bytes(5, weight));
    let weights = || stored("w", 22, &[3]).bytes(9, [0x78, 0x0f]);
    let dequantize = with(&[node("DequantizeLinear", "w,x", "y")], weights());
    assert_eq!(run(&dequantize, &[floats(&[2.0])]).unwrap(), [floats(&[-16.0, 14.0, -2.0])]);

    let round_trip = [
        node("Constant", "", "one").float("value_float", 1.0),
        node("QuantizeLinear", "x,one,zero", "q"),
        node("DequantizeLinear", "q,one,zero", "y"),
    ];
    let round_trip = with(&round_trip, stored("zero", 22, &[]).bytes(9, [0]));
    assert_eq!(run(&round_trip, &[floats(&[-99.0, 3.0, 99.0])]).unwrap(), [floats(&[-8.0, 3.0, 7.0])]);
    assert_fails(read(&with(&[node("CastLike", "x,w", "y")], weights())), "int4");
}

/// A folder that is removed with the value.
struct Scratch(PathBuf);

impl Scratch {
    fn new(name: &str) -> Self {
        Self(std::env::temp_dir().join(format!("megenginelite-onnx-{name}-{}", std::process::id())))
    }

    fn folder(&self, path: &str) -> PathBuf {
        fs::create_dir_all(self.0.join(path)).unwrap();
        self.0.join(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

/// The two bytes at `offset` of a file.
fn external(folder: Option<&Path>, location: &str, offset: u64) -> Result<Vec<u8>> {
    let entry = |key, value: &str| new().bytes(1, key).bytes(2, value);
    let weight = stored("w", 2, &[2])
        .number(14, 1)
        .each(13, [entry("location", location), entry("offset", &offset.to_string())]);
    let program =
        crate::read(&holding(weight).0, &ReadOptions { folder: folder.map(Path::to_owned), ..ReadOptions::default() })?;
    Ok(reference::run(&program, &[], Limits::default())?[0].bytes().to_vec())
}

#[test]
fn external_data_stays_in_the_folder() {
    let scratch = Scratch::new("confined");
    let (folder, outside) = (scratch.folder("model"), scratch.0.join("outside"));
    fs::write(scratch.folder("model/data").join("weights"), [1, 2, 3]).unwrap();
    fs::write(&outside, [9; 3]).unwrap();
    assert_eq!(external(Some(&folder), "data/weights", 1).unwrap(), [2, 3]);
    for location in ["../outside", "data/../../outside", outside.to_str().unwrap(), "data", ""] {
        assert_fails(external(Some(&folder), location, 0), "inside the model's folder");
    }
    assert_fails(external(Some(&folder), "data/weights", 2), "has 3 bytes");
    assert_fails(external(Some(&folder), "data/weights", u64::MAX), "has 3 bytes");
    assert_fails(external(Some(&folder), "absent", 0), "cannot read external data \"absent\"");
    assert_fails(external(None, "data/weights", 0), "loaded from its path");
}

#[cfg(unix)]
#[test]
fn links_may_lead_only_to_a_hub_caches_blobs() {
    let scratch = Scratch::new("links");
    let snapshot = scratch.folder("models--a--b/snapshots/abc/onnx");
    let link = |folder: &Path, name: &str, target: &str| {
        fs::write(scratch.folder(target).join("hash"), [4, 5]).unwrap();
        std::os::unix::fs::symlink(scratch.0.join(target).join("hash"), folder.join(name)).unwrap();
        external(Some(folder), name, 0)
    };
    assert_eq!(link(&snapshot, "own", "models--a--b/blobs").unwrap(), [4, 5]);
    assert_eq!(link(&snapshot, "shared", "blobs/4f").unwrap(), [4, 5]);
    assert_fails(link(&snapshot, "token", "secrets"), "inside the model's folder");
    assert_fails(link(&scratch.folder("plain"), "blob", "blobs"), "inside the model's folder");
}
