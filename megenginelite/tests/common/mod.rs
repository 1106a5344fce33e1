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
