//! Finds the objects in a photo with DETR, and writes the photo with their boxes.
//!
//! ```text
//! python examples/detect/export.py detr
//! cargo run --release --example detect -- detr photo.jpg boxes.png
//! ```

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use font8x8::legacy::BASIC_LEGACY;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, Rgb, RgbImage};
use megenginelite::ndarray::Array4;
use megenginelite::{Device, Network, Tensor};

const COLOURS: [[u8; 3]; 5] = [[255, 200, 0], [0, 220, 255], [255, 120, 200], [120, 255, 100], [255, 140, 60]];

#[derive(Parser)]
struct Args {
    /// The folder that export.py wrote
    model: PathBuf,
    photo: PathBuf,
    /// A .png or .jpg file to write
    output: PathBuf,
    /// The least probability that counts as an object
    #[arg(long, default_value_t = 0.9)]
    threshold: f32,
    #[arg(long, default_value = "auto")]
    device: Device,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let mut photo = read_photo(&args.photo).with_context(|| format!("cannot read {}", args.photo.display()))?;
    let mut network = Network::builder().device(args.device).load(args.model.join("model.onnx"))?;
    let labels = std::fs::read_to_string(args.model.join("labels.txt")).context("cannot read labels.txt")?;
    network.set_input(0, &normalise(&photo)?)?;
    network.run()?;

    let (logits, boxes) = (network.output::<f32>(0)?.as_ndarray()?, network.output::<f32>(1)?.as_ndarray()?);
    for (scores, place) in logits.rows().into_iter().zip(boxes.rows()) {
        // The last score, which has no label, is for "no object".
        let named = scores.iter().zip(labels.lines()).enumerate();
        let (class, (best, label)) = named.max_by(|left, right| left.1.0.total_cmp(right.1.0)).context("no labels")?;
        let probability = 1.0 / scores.iter().map(|score| (score - best).exp()).sum::<f32>();
        if probability >= args.threshold {
            // A box is its centre and size, as shares of the photo's width and height.
            let edges = |axis: usize, length: u32| {
                [-0.5, 0.5].map(|side| (((place[axis] + side * place[axis + 2]) * length as f32) as u32).min(length))
            };
            let ([left, right], [top, bottom]) = (edges(0, photo.width()), edges(1, photo.height()));
            let caption = format!("{label} {:.0}%", 100.0 * probability);
            println!("{caption}: x {left}..{right}, y {top}..{bottom}");
            draw_box(&mut photo, [left, top, right, bottom], &caption, Rgb(COLOURS[class % COLOURS.len()]));
        }
    }
    photo.save(&args.output).with_context(|| format!("cannot write {}", args.output.display()))
}

fn read_photo(path: &Path) -> Result<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut photo = DynamicImage::from_decoder(decoder)?;
    photo.apply_orientation(orientation);
    Ok(photo.into_rgb8())
}

/// As DETR was trained: the shorter side to 800 but the longer to at most 1333, and ImageNet's mean and deviation.
fn normalise(photo: &RgbImage) -> Result<Tensor<f32>> {
    let (mean, deviation) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
    let (width, height) = (photo.width() as f32, photo.height() as f32);
    let scale = f32::min(800.0 / width.min(height), 1333.0 / width.max(height));
    let [width, height] = [width, height].map(|side| (side * scale).round().max(1.0) as usize);
    let resized = imageops::resize(photo, width as u32, height as u32, FilterType::Triangle);
    Ok(Tensor::from_ndarray(Array4::from_shape_fn((1, 3, height, width), |(_, channel, y, x)| {
        (f32::from(resized[(x as u32, y as u32)][channel]) / 255.0 - mean[channel]) / deviation[channel]
    }))?)
}

fn draw_box(photo: &mut RgbImage, [left, top, right, bottom]: [u32; 4], caption: &str, colour: Rgb<u8>) {
    let pen = 1 + photo.width() / 500;
    let mut fill = |x: u32, y: u32, width, height, colour| {
        imageops::replace(photo, &RgbImage::from_pixel(width, height, colour), x.into(), y.into());
    };
    fill(left, top, right - left, pen, colour);
    fill(left, bottom, right - left + pen, pen, colour);
    fill(left, top, pen, bottom - top, colour);
    fill(right, top, pen, bottom - top, colour);
    fill(left, top, (8 * caption.len() as u32 + 2) * pen, 10 * pen, colour);
    for (start, letter) in (1..).step_by(8).zip(caption.bytes()) {
        for (row, bits) in (1..).zip(BASIC_LEGACY[usize::from(letter) % 128]) {
            for column in (0..8).filter(|column| bits >> column & 1 == 1) {
                fill(left + (start + column) * pen, top + row * pen, pen, pen, Rgb([0; 3]));
            }
        }
    }
}
