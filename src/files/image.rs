//! PNG, JPEG, PPM and PGM pictures as a model's input.

use std::io::Cursor;

use anyhow::{Result, bail, ensure};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader, Limits, Rgb, RgbImage};
use megenginelite_engine::DType;

use crate::args::Pixels;
use crate::array::{Array, Number};

const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const IMAGENET_DEVIATION: [f64; 3] = [0.229, 0.224, 0.225];
const IMAGENET_CROP: f64 = 0.875;
const MAX_SIDE: usize = 1 << 14;

/// The decoder fills in what is missing with grey. A thumbnail has an end marker too, so segments are stepped over.
fn is_cut_off_jpeg(bytes: &[u8]) -> bool {
    let Some(mut rest) = bytes.strip_prefix(b"\xff\xd8") else { return false };
    loop {
        let step = match *rest {
            [] => return true,
            [0xff, 0xd9, ..] => return false,
            [0xff, 0xc0..=0xcf | 0xda..=0xfe, high, low, ..] => 2 + usize::from(u16::from_be_bytes([high, low])),
            _ => 1,
        };
        rest = rest.get(step..).unwrap_or_default();
    }
}

/// Turns the picture upright, and shows white through what is transparent.
pub fn decode(bytes: &[u8]) -> Result<DynamicImage> {
    ensure!(!is_cut_off_jpeg(bytes), "the JPEG picture is cut off");
    let mut decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let colours = picture.into_rgba8();
    let over_white = |x, y| {
        let [red, green, blue, alpha] = colours[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|colour| ((colour * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    };
    Ok(RgbImage::from_fn(colours.width(), colours.height(), over_white).into())
}

/// Fits a picture to an input whose open lengths are `None`. Also returns words for what was done.
pub fn to_array(
    picture: &DynamicImage,
    dtype: DType,
    shape: &[Option<usize>],
    pixels: Option<Pixels>,
) -> Result<(Array, &'static str)> {
    let (batch, image_shape) = shape.split_at(usize::from(shape.len() == 4));
    let (channels, height, width, planar) = match *image_shape {
        [Some(channels @ (1 | 3)), height, width] => (channels, height, width, true),
        [height, width, Some(channels @ (1 | 3))] => (channels, height, width, false),
        [None, height, width] if !batch.is_empty() => (3, height, width, true),
        _ => bail!("a picture needs an input with 1 or 3 channels, a height and a width"),
    };
    let (width, height) = (width.unwrap_or(picture.width() as usize), height.unwrap_or(picture.height() as usize));
    ensure!([width, height].iter().all(|side| (1..=MAX_SIDE).contains(side)), "a side must be 1 to {MAX_SIDE} pixels");
    let pixels = pixels.unwrap_or(match (dtype.is_float(), channels) {
        (false, _) => Pixels::Raw,
        (true, 3) => Pixels::Imagenet,
        (true, _) => Pixels::Unit,
    });
    let fitted = fit(picture, width as u32, height as u32, pixels);
    let levels = if channels == 1 { fitted.into_luma8().into_raw() } else { fitted.into_rgb8().into_raw() };
    let number = |index: usize| {
        let area = width * height;
        let (pixel, channel) = if planar { (index % area, index / area) } else { (index / channels, index % channels) };
        let level = f64::from(levels[pixel * channels + channel]);
        Number::Real(match pixels {
            Pixels::Imagenet => (level / 255.0 - IMAGENET_MEAN[channel]) / IMAGENET_DEVIATION[channel],
            Pixels::Unit => level / 255.0,
            Pixels::Raw => level,
        })
    };
    let mut shape = vec![1; batch.len()];
    shape.extend(if planar { [channels, height, width] } else { [height, width, channels] });
    let treatment = match pixels {
        Pixels::Imagenet => "normalised as for ImageNet",
        Pixels::Unit => "scaled to 0..1",
        Pixels::Raw => "left at 0..255",
    };
    Ok((Array::collect(dtype, &shape, (0..levels.len()).map(number))?, treatment))
}

fn fit(picture: &DynamicImage, width: u32, height: u32, pixels: Pixels) -> DynamicImage {
    let (full_width, full_height) = (picture.width(), picture.height());
    if (full_width, full_height) == (width, height) || pixels != Pixels::Imagenet {
        return picture.resize_exact(width, height, FilterType::CatmullRom);
    }
    let scale = IMAGENET_CROP * f64::min(full_width as f64 / width as f64, full_height as f64 / height as f64);
    let [kept_width, kept_height] = [width, height].map(|side| (f64::from(side) * scale).round().max(1.0) as u32);
    let centre =
        picture.crop_imm((full_width - kept_width) / 2, (full_height - kept_height) / 2, kept_width, kept_height);
    centre.resize_exact(width, height, FilterType::CatmullRom)
}

#[cfg(test)]
mod tests {
    use image::codecs::png::PngEncoder;
    use image::{ExtendedColorType, ImageEncoder};

    use super::*;

    #[test]
    fn a_turned_transparent_picture_arrives_upright_in_either_layout() {
        let mut png = Vec::new();
        let mut encoder = PngEncoder::new(&mut png);
        // One EXIF field: orientation 6, a quarter turn clockwise.
        encoder.set_exif_metadata(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".to_vec()).unwrap();
        encoder.write_image(&[1, 2, 3, 255, 9, 9, 9, 0], 2, 1, ExtendedColorType::Rgba8).unwrap();
        let picture = decode(&png).unwrap();
        let convert = |shape: &[_]| to_array(&picture, DType::U8, shape, None).unwrap().0;
        let planar = convert(&[None, Some(3), None, None]);
        assert_eq!((planar.shape, planar.bytes), (vec![1, 3, 2, 1], vec![1, 255, 2, 255, 3, 255]));
        let packed = convert(&[None, None, Some(3)]);
        assert_eq!((packed.shape, packed.bytes), (vec![2, 1, 3], vec![1, 2, 3, 255, 255, 255]));
    }
}
