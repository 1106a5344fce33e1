//! Classifies a picture on the best device there is.
//!
//! ```text
//! cargo run --release --example infer                       a handwritten digit, with the model in examples/models
//! cargo run --release --example infer -- MODEL PHOTO        the top five ImageNet labels, with a .mge or ONNX model
//! ```
//!
//! Either takes `--device auto|cpu|hip:N|cuda:N` and `--precision f32|tf32|f16|bf16`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};
use megenginelite::ndarray::Array4;
use megenginelite::{Device, Network, Precision, Tensor};

#[derive(Parser)]
struct Args {
    /// An ImageNet classifier that takes 1x3x224x224 f32
    #[arg(requires = "photo")]
    model: Option<PathBuf>,
    /// A PNG or JPEG file
    photo: Option<PathBuf>,
    #[arg(long, default_value = "auto")]
    device: Device,
    #[arg(long)]
    precision: Option<Precision>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut builder = Network::builder().device(args.device);
    if let Some(precision) = args.precision {
        builder = builder.precision(precision);
    }
    let (mut network, input, labels, shown) = match (&args.model, &args.photo) {
        (Some(model), Some(photo)) => {
            let input = read_photo(photo).with_context(|| format!("cannot read {}", photo.display()))?;
            (builder.load(model)?, input, include_str!("models/imagenet_labels.txt"), 5)
        }
        _ => (builder.load_from_memory(include_bytes!("models/digits.mge"))?, sample_digit()?, DIGITS, 1),
    };

    network.set_input(0, &input)?;
    network.run()?;
    let probabilities = to_probabilities(network.output::<f32>(0)?.as_slice()?);

    let (scores, classes) = (probabilities.len(), labels.lines().count());
    ensure!(scores == classes, "the model gives {scores} scores, not {classes}");
    let mut ranking: Vec<_> = probabilities.into_iter().zip(labels.lines()).collect();
    ranking.sort_by(|left, right| right.0.total_cmp(&left.0));
    println!("device  {}", network.device());
    for (probability, label) in &ranking[..shown] {
        println!("answer  {label} ({:.1}%)", 100.0 * probability);
    }
    println!("time    {:.3} ms", warm_time(&mut network)?.as_secs_f64() * 1e3);
    Ok(())
}

const DIGITS: &str = "0\n1\n2\n3\n4\n5\n6\n7\n8\n9";

/// A 2 that the model was not trained on.
fn sample_digit() -> Result<Tensor<f32>> {
    let picture = image::load_from_memory(include_bytes!("models/digit.png"))?.into_luma8();
    Ok(Tensor::from_vec([1, 1, 8, 8], picture.iter().map(|&level| f32::from(level) / 255.0).collect())?)
}

/// As timm does by default: the shorter side to 256, the central 224 x 224, and ImageNet's mean and deviation.
fn read_photo(path: &Path) -> Result<Tensor<f32>> {
    const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
    const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    let centre = photo.resize_to_fill(256, 256, FilterType::CatmullRom).crop_imm(16, 16, 224, 224).into_rgb32f();
    let normalised = |(_, channel, y, x)| (centre[(x as u32, y as u32)][channel] - MEAN[channel]) / DEVIATION[channel];
    Ok(Tensor::from_ndarray(Array4::from_shape_fn((1, 3, 224, 224), normalised))?)
}

/// Applies softmax, unless the model ends with one.
fn to_probabilities(scores: &[f32]) -> Vec<f32> {
    if scores.iter().all(|&score| score >= 0.0) && (scores.iter().sum::<f32>() - 1.0).abs() < 0.02 {
        return scores.to_vec();
    }
    let best = scores.iter().copied().fold(f32::MIN, f32::max);
    let total: f32 = scores.iter().map(|score| (score - best).exp()).sum();
    scores.iter().map(|score| (score - best).exp() / total).collect()
}

/// The median of half a second of runs. The first run, which planned and compiled, is not among them.
fn warm_time(network: &mut Network) -> Result<Duration> {
    let (mut times, begin) = (Vec::new(), Instant::now());
    while times.is_empty() || begin.elapsed() < Duration::from_millis(500) {
        let start = Instant::now();
        network.run()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}
