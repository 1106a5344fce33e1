//! The flags of `serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ValueHint, value_parser};

pub const EXAMPLES: &str = "Examples:
  megenginelite serve digits.mge
  megenginelite serve minilm.onnx resnet50.mge --batch minilm,resnet50 --pad --devices hip:0,hip:1";

#[derive(clap::Args)]
pub struct Serve {
    /// .mge or ONNX files
    #[arg(value_name = "MODEL", required = true, value_hint = ValueHint::FilePath)]
    pub models: Vec<PathBuf>,

    /// A model's name in routes; give one for each model, in order [default: the file's, less its extension]
    #[arg(long = "name", value_name = "NAME")]
    pub names: Vec<String>,

    /// There is no authentication: listen beyond this machine only behind something that has it
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8000")]
    pub listen: SocketAddr,

    /// A worker for each entry, between commas; that many runs go on at once
    #[arg(long, value_delimiter = ',', default_value = "auto,auto")]
    pub devices: Vec<String>,

    /// Models whose rows are independent, so that requests that wait together may run as one batch
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub batch: Vec<String>,

    /// Also batch requests of different lengths, by padding with zeros [default: for every model of --batch]
    #[arg(long, value_name = "NAME", requires = "batch", num_args = 0.., require_equals = true, value_delimiter = ',')]
    pub pad: Option<Vec<String>>,

    /// The most rows in a batch
    #[arg(long, value_name = "ROWS", default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    pub max_batch: u16,

    /// The shapes of an input to prepare for before the server is ready, such as input_ids=1x5..256
    #[arg(long = "shape", value_name = "NAME=SHAPE", value_parser = super::parse_shape)]
    pub shapes: Vec<super::NamedShape>,

    /// The precision of the arithmetic [default: as the file says]
    #[arg(long, value_parser = ["f32", "tf32", "f16", "bf16"])]
    pub precision: Option<String>,

    /// Use no faster method by which a huge or infinite value can touch results that do not depend on it
    #[arg(long)]
    pub local_errors: bool,

    /// CPU threads for each worker [default: they divide the cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// The cipher of encrypted models
    #[arg(long, value_name = "NAME")]
    pub cryption: Option<String>,

    /// How many requests may wait for each device; more are answered with 503
    #[arg(long, value_name = "REQUESTS", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub queue: u32,

    /// The largest request; a larger one is answered with 413
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 20, value_parser = value_parser!(u32).range(1..))]
    pub max_body: u32,

    /// How long a client may take to send a request's head, and its body, or may leave an answer unread
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    pub timeout: u32,
}
