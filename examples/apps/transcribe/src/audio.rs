//! From a WAV file to the spectrogram that Whisper was trained on.

use std::f32::consts::PI;
use std::path::Path;

use anyhow::Result;
use hound::{SampleFormat, WavReader};
use realfft::RealFftPlanner;
use rubato::{FftFixedIn, Resampler};

const RATE: usize = 16_000;
const FRAME: usize = 400;
const HOP: usize = 160;
pub const BANDS: usize = 80;
pub const FRAMES: usize = 3000;
/// 30 seconds.
pub const WINDOW: usize = FRAMES * HOP;

/// One channel at Whisper's rate.
pub fn read(path: &Path) -> Result<Vec<f32>> {
    let reader = WavReader::open(path)?;
    let spec = reader.spec();
    let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
    let samples: Vec<f32> = match spec.sample_format {
        SampleFormat::Float => reader.into_samples().collect::<Result<_, _>>()?,
        SampleFormat::Int => {
            reader.into_samples().map(|x| x.map(|x: i32| x as f32 / full_scale)).collect::<Result<_, _>>()?
        }
    };
    let mono: Vec<f32> =
        samples.chunks(spec.channels.into()).map(|all| all.iter().sum::<f32>() / all.len() as f32).collect();
    if spec.sample_rate as usize == RATE {
        return Ok(mono);
    }
    let mut resampler = FftFixedIn::new(spec.sample_rate as usize, RATE, 1024, 1, 1)?;
    let mut resampled = Vec::new();
    for part in mono.chunks(resampler.input_frames_next()).chain([&[0.0][..]]) {
        resampled.extend(resampler.process_partial(Some(&[part]), None)?.concat());
    }
    Ok(resampled)
}

/// `[BANDS, FRAMES]`, of up to a window of samples followed by silence.
pub fn log_mel(samples: &[f32]) -> Result<Vec<f32>> {
    let (transform, filters) = (RealFftPlanner::new().plan_fft_forward(FRAME), mel_filters());
    let (mut spectrum, mut bands) = (transform.make_output_vec(), vec![0.0; BANDS * FRAMES]);
    for frame in 0..FRAMES {
        let windowed = |at: usize| {
            // Frames are centred, and the start is mirrored.
            let sample = samples.get((frame * HOP + at).abs_diff(FRAME / 2)).copied().unwrap_or(0.0);
            sample * (PI * at as f32 / FRAME as f32).sin().powi(2)
        };
        transform.process(&mut (0..FRAME).map(windowed).collect::<Vec<_>>(), &mut spectrum)?;
        for (band, filter) in filters.iter().enumerate() {
            let power: f32 = filter.iter().zip(&spectrum).map(|(weight, bin)| weight * bin.norm_sqr()).sum();
            bands[band * FRAMES + frame] = power.max(1e-10).log10();
        }
    }
    let floor = bands.iter().copied().fold(f32::MIN, f32::max) - 8.0;
    Ok(bands.into_iter().map(|level| level.max(floor) / 4.0 + 1.0).collect())
}

/// Triangles of equal area on Slaney's mel scale, which is linear up to 1 kHz and logarithmic above.
fn mel_filters() -> Vec<Vec<f32>> {
    let step = 6.4f32.ln() / 27.0;
    let highest = 15.0 + (RATE as f32 / 2000.0).ln() / step;
    let edge = |index: usize| match highest * index as f32 / (BANDS + 1) as f32 {
        mel @ ..15.0 => mel * 200.0 / 3.0,
        mel => 1000.0 * (step * (mel - 15.0)).exp(),
    };
    let filter = |band: usize| {
        let [low, middle, high] = [band, band + 1, band + 2].map(edge);
        let height = |hertz: f32| ((hertz - low) / (middle - low)).min((high - hertz) / (high - middle)).max(0.0);
        (0..=FRAME / 2).map(|bin| height((bin * RATE / FRAME) as f32) * 2.0 / (high - low)).collect()
    };
    (0..BANDS).map(filter).collect()
}
