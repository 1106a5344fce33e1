//! Streams the answers of SmolLM2-135M-Instruct, or of another model that takes ChatML.
//!
//! ```text
//! pip install optimum-onnx onnxruntime
//! python -m optimum.exporters.onnx --model HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past smollm2
//! cargo run --release --example chat -- smollm2/model.onnx ["What is the capital of France?"]
//! ```

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use clap::Parser;
use megenginelite::{Device, Network, Tensor};
use rand::distr::{Distribution, weighted::WeightedIndex};
use tokenizers::Tokenizer;

const SYSTEM: &str = "<|im_start|>system\nYou are a helpful assistant.";

#[derive(Parser)]
struct Args {
    /// An ONNX decoder with f32 logits, and tokenizer.json beside it
    model: PathBuf,
    /// Without one, each line of the standard input is a turn of the conversation
    question: Option<String>,
    /// 0 always takes the likeliest token
    #[arg(long, default_value_t = 0.3)]
    temperature: f32,
    /// The most tokens in an answer
    #[arg(long, default_value_t = 400)]
    tokens: usize,
    #[arg(long, default_value = "auto")]
    device: Device,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let path = args.model.with_file_name("tokenizer.json");
    let tokenizer =
        Tokenizer::from_file(&path).map_err(Error::from_boxed).with_context(|| path.display().to_string())?;
    let end = tokenizer.token_to_id("<|im_end|>").context("the tokenizer has no <|im_end|>")?;
    // The cache stays in the network, so a turn feeds only its own tokens.
    let mut network =
        Network::builder().device(args.device).kv_cache().last_position_only("logits").load(&args.model)?;

    let questions: Box<dyn Iterator<Item = io::Result<String>>> = match args.question {
        Some(question) => Box::new([Ok(question)].into_iter()),
        None => Box::new(io::stdin().lines()),
    };
    for (turn, question) in questions.enumerate() {
        let opening = if turn == 0 { SYSTEM } else { "" };
        let text = format!("{opening}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", question?);
        feed(&mut network, tokenizer.encode(text, false).map_err(Error::from_boxed)?.get_ids())?;
        let mut stream = tokenizer.decode_stream(true);
        for _ in 0..args.tokens {
            let token = sample(network.output::<f32>("logits")?.as_slice()?, args.temperature)?;
            if token == end {
                break;
            }
            write!(io::stdout(), "{}", stream.step(token).map_err(Error::from_boxed)?.unwrap_or_default())?;
            io::stdout().flush()?;
            feed(&mut network, &[token])?;
        }
        writeln!(io::stdout())?;
    }
    Ok(())
}

fn feed(network: &mut Network, tokens: &[u32]) -> Result<()> {
    let (before, shape) = (network.state()?.positions()?, [1, tokens.len()]);
    let total = before + tokens.len();
    network.set_input("input_ids", &Tensor::from_vec(shape, tokens.iter().map(|&id| i64::from(id)).collect())?)?;
    network.input_mut::<i64>("attention_mask", [1, total])?.as_slice_mut()?.fill(1);
    if network.inputs().iter().any(|input| input.name == "position_ids") {
        network.set_input("position_ids", &Tensor::from_vec(shape, (before as i64..total as i64).collect())?)?;
    }
    Ok(network.run()?)
}

fn sample(logits: &[f32], temperature: f32) -> Result<u32> {
    let (best, &greatest) = (0..).zip(logits).max_by(|a, b| a.1.total_cmp(b.1)).context("there are no logits")?;
    if temperature <= 0.0 {
        return Ok(best);
    }
    let odds = WeightedIndex::new(logits.iter().map(|logit| ((logit - greatest) / temperature).exp()))?;
    Ok(odds.sample(&mut rand::rng()) as u32)
}
