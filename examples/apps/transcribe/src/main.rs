//! Turns a WAV file into text with Whisper.
//!
//! ```text
//! pip install optimum-onnx onnxruntime
//! python -m optimum.exporters.onnx --model openai/whisper-tiny --task automatic-speech-recognition-with-past whisper
//! cargo run --release --example transcribe -- whisper speech.wav [--language en]
//! ```

mod audio;

use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use clap::Parser;
use megenginelite::{Device, Network, Tensor, TensorRef};
use tokenizers::Tokenizer;

/// Half of what the decoder has positions for, as in training.
const MOST_TOKENS: usize = 224;

#[derive(Parser)]
struct Args {
    /// A folder with encoder_model.onnx, decoder_model_merged.onnx and tokenizer.json, of a multilingual model
    model: PathBuf,
    sound: PathBuf,
    #[arg(long, default_value = "en")]
    language: String,
    #[arg(long, default_value = "auto")]
    device: Device,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let samples = audio::read(&args.sound).with_context(|| format!("cannot read {}", args.sound.display()))?;
    let builder = || Network::builder().device(args.device);
    let mut encoder = builder().load(args.model.join("encoder_model.onnx"))?;
    let mut decoder =
        builder().kv_cache().last_position_only("logits").load(args.model.join("decoder_model_merged.onnx"))?;
    let tokenizer = Tokenizer::from_file(args.model.join("tokenizer.json")).map_err(Error::from_boxed)?;
    let token =
        |name: &str| tokenizer.token_to_id(&format!("<|{name}|>")).with_context(|| format!("Whisper has no {name:?}"));
    let prompt = ["startoftranscript", &args.language, "transcribe", "notimestamps"].map(token);
    let (prompt, end) = (prompt.into_iter().collect::<Result<Vec<_>>>()?, token("endoftext")?);

    for window in samples.chunks(audio::WINDOW) {
        encoder.set_input(0, &Tensor::from_vec([1, audio::BANDS, audio::FRAMES], audio::log_mel(window)?)?)?;
        encoder.run()?;
        let tokens = decode(&mut decoder, &encoder.output::<f32>(0)?, &prompt, end)?;
        println!("{}", tokenizer.decode(&tokens, true).map_err(Error::from_boxed)?.trim());
    }
    Ok(())
}

/// The first run fills the cross-attention caches from `sound`. Later ones append to the others.
fn decode(decoder: &mut Network, sound: &TensorRef<f32>, prompt: &[u32], end: u32) -> Result<Vec<u32>> {
    decoder.state()?.reset()?;
    decoder.set_input("encoder_hidden_states", sound)?;
    let (mut text, mut next) = (Vec::new(), prompt.iter().map(|&token| i64::from(token)).collect::<Vec<_>>());
    while text.len() < MOST_TOKENS {
        if decoder.inputs().iter().any(|input| input.name == "cache_position") {
            let first = decoder.state()?.positions()? as i64;
            decoder
                .set_input("cache_position", &Tensor::from_vec([next.len()], (first..).take(next.len()).collect())?)?;
        }
        decoder.set_input("use_cache_branch", &Tensor::from_vec([1], vec![!text.is_empty()])?)?;
        decoder.set_input("input_ids", &Tensor::from_vec([1, next.len()], next)?)?;
        decoder.run()?;
        // The tokens after the end mark are not text.
        let logits = decoder.output::<f32>("logits")?;
        let best = (0..=end).zip(logits.as_slice()?).max_by(|a, b| a.1.total_cmp(b.1));
        let Some((token, _)) = best.filter(|&(token, _)| token != end) else { break };
        text.push(token);
        next = vec![token.into()];
    }
    Ok(text)
}
