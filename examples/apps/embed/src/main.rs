//! Finds the sentences that are nearest in meaning to a query, with MiniLM.
//!
//! ```text
//! cargo run --release --example embed -- "what should I cook tonight?" [SENTENCES.txt] [--model FOLDER]
//! ```

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Error, Result};
use clap::Parser;
use hf_hub::Cache;
use hf_hub::api::sync::{ApiBuilder, ApiError};
use megenginelite::ndarray::{Array1, Axis};
use megenginelite::{Device, Network, Tensor};
use tokenizers::{Tokenizer, TruncationParams};

const SAMPLES: &str = "The train to the coast leaves at nine.
Simmer the lentils with garlic for a quick dinner.
Our compiler now reports unused variables.
A cold front will bring snow to the hills.
The goalkeeper saved two penalties in the final.
Interest rates rose for the third month running.";
/// The length that the model was trained on.
const MAX_TOKENS: usize = 256;

#[derive(Parser)]
struct Args {
    query: String,
    /// A text file with a sentence on each line [default: a few samples]
    sentences: Option<PathBuf>,
    /// A Hugging Face repository or a folder, holding tokenizer.json and onnx/model.onnx
    #[arg(long, default_value = "Xenova/all-MiniLM-L6-v2")]
    model: String,
    #[arg(long, default_value = "auto")]
    device: Device,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let text = match &args.sentences {
        Some(path) => fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => SAMPLES.to_owned(),
    };
    let mut tokenizer = Tokenizer::from_file(locate(&args.model, "tokenizer.json")?).map_err(Error::from_boxed)?;
    let truncation = TruncationParams { max_length: MAX_TOKENS, ..TruncationParams::default() };
    tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(Error::from_boxed)?;
    let mut network = Network::builder().device(args.device).load(locate(&args.model, "onnx/model.onnx")?)?;

    let query = embed(&mut network, &tokenizer, &args.query)?;
    let mut ranking = Vec::new();
    for sentence in text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().is_empty()) {
        ranking.push((embed(&mut network, &tokenizer, sentence)?.dot(&query), sentence));
    }
    ranking.sort_by(|left, right| right.0.total_cmp(&left.0));
    for (similarity, sentence) in ranking.iter().take(5) {
        println!("{similarity:6.3}  {sentence}");
    }
    Ok(())
}

fn locate(model: &str, file: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(file));
    }
    let repository = ApiBuilder::from_env().build()?.model(model.to_owned());
    let found = match repository.get(file) {
        // Some mirrors leave out the headers that the hub's cache is keyed by.
        Err(ApiError::MissingHeader(_)) => {
            download(&repository.url(file), Cache::from_env().path().join("plain").join(model).join(file))
        }
        found => found.map_err(Error::from),
    };
    found.with_context(|| format!("cannot get {file} of {model} from the hub"))
}

fn download(url: &str, path: PathBuf) -> Result<PathBuf> {
    if !path.exists() {
        let draft = path.with_extension(std::process::id().to_string());
        fs::create_dir_all(path.with_file_name(""))?;
        io::copy(&mut ureq::get(url).call()?.into_reader(), &mut fs::File::create(&draft)?)?;
        fs::rename(draft, &path)?;
    }
    Ok(path)
}

/// The mean of the tokens' states, scaled to length 1. The network plans for each new number of tokens by itself.
fn embed(network: &mut Network, tokenizer: &Tokenizer, sentence: &str) -> Result<Array1<f32>> {
    let encoding = tokenizer.encode(sentence, true).map_err(Error::from_boxed)?;
    let ids: Vec<i64> = encoding.get_ids().iter().map(|&id| id.into()).collect();
    let shape = [1, ids.len()];
    network.set_input("input_ids", &Tensor::from_vec(shape, ids)?)?;
    network.input_mut::<i64>("attention_mask", shape)?.as_slice_mut()?.fill(1);
    network.set_input("token_type_ids", &Tensor::<i64>::zeros(shape)?)?;
    network.run()?;
    let sum = network.output::<f32>(0)?.as_ndarray()?.sum_axis(Axis(1)).into_flat();
    Ok(&sum / sum.dot(&sum).sqrt())
}
