//! Feeds one network's output to another without leaving the device.
//!
//! ```text
//! cargo run --release --example chain [-- DEVICE]
//! ```
//!
//! The first network turns a colour scan into the 8 x 8 ink densities that the digit classifier takes.

use anyhow::Result;
use image::imageops::FilterType;
use megenginelite::{Device, Network, Tensor};

fn main() -> Result<()> {
    let device = std::env::args().nth(1).map_or(Ok(Device::Auto), |name| name.parse())?;
    let builder = Network::builder().device(device);
    let mut prepare = builder.clone().device_output("ink").load_from_memory(include_bytes!("models/prepare.mge"))?;
    let mut classify = builder.load_from_memory(include_bytes!("models/digits.mge"))?;

    prepare.set_input("scan", &sample_scan()?)?;
    prepare.run()?;
    let ink = prepare.output::<f32>("ink")?;
    classify.bind().input("image", &ink).run()?;

    let probabilities = classify.output::<f32>("probabilities")?.as_slice()?;
    let best = (0..probabilities.len()).max_by(|&left, &right| probabilities[left].total_cmp(&probabilities[right]));
    println!("device  {}", classify.device());
    println!("passed  {:?} in {:?} memory", ink.shape(), ink.memory());
    println!("answer  {}", best.unwrap_or_default());
    Ok(())
}

/// The sample 2, as a scanner would give it: 32 x 32 RGB bytes, dark on white.
fn sample_scan() -> Result<Tensor<u8>> {
    let mut scan = image::load_from_memory(include_bytes!("models/digit.png"))?.resize(32, 32, FilterType::Nearest);
    scan.invert();
    Ok(Tensor::from_vec([1, 32, 32, 3], scan.into_rgb8().into_raw())?)
}
