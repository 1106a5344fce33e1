//! Shared by the tests. With `LITE_LIB_PATH` set, they drive that library in place of the embedded runtime.
#![allow(dead_code)]

use std::path::PathBuf;

use megenginelite::{Device, Library, Network, NetworkBuilder, Tensor};

pub const LINEAR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/linear.mge");
pub const PACKED: &[u8] = include_bytes!("../models/linear.lite");

pub fn library() -> Library {
    // SAFETY: whoever runs the tests names a Lite library, and they give it only valid models.
    std::env::var_os("LITE_LIB_PATH").map_or_else(Library::current, |path| unsafe { Library::open(path) }).unwrap()
}

/// On the device that `MEGENGINELITE_TEST_DEVICE` names, or else the CPU.
pub fn builder() -> NetworkBuilder {
    let device = std::env::var("MEGENGINELITE_TEST_DEVICE").map_or(Device::Cpu, |name| name.parse().unwrap());
    Network::builder().library(library()).device(device).threads(1)
}

pub fn linear() -> Network {
    builder().load(LINEAR).unwrap()
}

/// An input of the linear model that differs with `seed`, and the output that it must give.
pub fn case(rows: usize, seed: usize) -> (Tensor<f32>, Vec<f32>) {
    let x: Vec<f32> = (0..rows * 2).map(|index| ((seed + index * 7) % 1000) as f32).collect();
    let y = x.chunks(2).flat_map(|row| [row[0], row[1], row[0] + row[1]]).collect();
    (Tensor::from_vec([rows, 2], x).unwrap(), y)
}

pub fn output(network: &Network) -> Vec<f32> {
    network.output::<f32>("y").unwrap().to_vec().unwrap()
}

/// Runs one case and checks the result.
pub fn check(network: &mut Network, rows: usize, seed: usize) {
    let (x, y) = case(rows, seed);
    network.set_input("x", &x).unwrap();
    network.run().unwrap();
    assert_eq!(output(network), y);
}

/// An empty folder.
pub fn scratch(name: &str) -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// An ONNX model, `y = x @ w`, whose square `w` is large and shifts each row of `x` by one place.
pub fn shifting_model(size: usize) -> Vec<u8> {
    fn varint(value: usize) -> Vec<u8> {
        if value < 128 { vec![value as u8] } else { [vec![value as u8 | 128], varint(value >> 7)].concat() }
    }
    let number = |field: usize, value| [varint(field << 3), varint(value)].concat();
    let message = |field: usize, parts: &[&[u8]]| {
        let body = parts.concat();
        [varint(field << 3 | 2), varint(body.len()), body].concat()
    };
    let text = |field, text: &str| message(field, &[text.as_bytes()]);
    let one_hot = |index: usize| f32::from(index % size == (index / size + 1) % size).to_le_bytes();
    let values: Vec<u8> = (0..size * size).flat_map(one_hot).collect();
    let weights =
        message(5, &[&number(1, size), &number(1, size), &number(2, 1), &text(8, "w"), &message(9, &[&values])]);
    let node = message(1, &[&text(1, "x"), &text(1, "w"), &text(2, "y"), &text(4, "MatMul")]);
    let port = |field, name| message(field, &[&text(1, name), &message(2, &[&message(1, &[&number(1, 1)])])]);
    [number(1, 8), message(7, &[&node, &weights, &port(11, "x"), &port(12, "y")]), message(8, &[&number(2, 13)])]
        .concat()
}

/// Runs [`shifting_model`] on `rows` rows that differ with `seed`, and checks the result.
pub fn check_shift(network: &mut Network, [rows, size]: [usize; 2], seed: usize) {
    let mut x: Vec<f32> = (0..rows * size).map(|index| ((index + seed) % 251) as f32).collect();
    network.set_input("x", &Tensor::from_vec([rows, size], x.clone()).unwrap()).unwrap();
    network.run().unwrap();
    x.chunks_mut(size).for_each(|row| row.rotate_right(1));
    assert_eq!(output(network), x);
}
