//! The command line. build.rs includes this file to write the man page and completions, so it uses only clap.

#[cfg(feature = "serve")]
#[path = "args/serve.rs"]
pub mod serve;

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum, ValueHint, value_parser};

const ENDING: &str = "\
Examples:
  megenginelite devices
  megenginelite run resnet50.mge --input cat.jpg --labels imagenet_labels.txt
  megenginelite bench bert.onnx --shape input_ids=1x128 --precision f16

Environment:
  MEGENGINELITE_HIP_LIBRARY  the one HIP library to load
  ROCM_PATH, HIP_PATH, DTKROOT, DTK_HOME
                             where to look for it otherwise
  MEGENGINELITE_CACHE_DIR    where compiled kernels are kept
  MEGENGINELITE_TUNE         1 to time a GPU's tilings and keep the fastest
  MEGENGINELITE_GRAPHS       0 to launch a GPU's kernels one by one, not as a graph
  MEGENGINELITE_CPU          scalar, avx2, avx512 or neon, to force a lower path
  AMDGPU_TARGETS             the default of compile's --target
  LITE_LIB_PATH              the default of --library

Exit status: 0 done, 1 an error, 2 wrong usage.";

/// Run, time and inspect .mge and ONNX models on AMD GPUs, Hygon DCUs, NVIDIA GPUs and CPUs
#[derive(Parser)]
#[command(name = "megenginelite", after_help = ENDING)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,

    /// Marks a child process, and names its part of the work
    #[arg(long, hide = true, global = true)]
    pub worker: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a model once, and show or save its outputs
    #[command(after_help = "Examples:
  megenginelite run model.mge --input data=in.npy --output out.npz
  megenginelite run bert.onnx --input tokens.npz --device hip:0
  megenginelite run resnet50.mge --input cat.jpg --labels imagenet_labels.txt")]
    Run(Run),

    /// Time whole runs of a model, on generated inputs where none is given
    #[command(after_help = "Examples:
  megenginelite bench resnet50.mge --threads 1 --json
  megenginelite bench resnet50.mge --shape data=32x3x224x224 --precision f16 --resident
  megenginelite bench bert.onnx --operators --profile trace.json")]
    Bench(Bench),

    /// Show a model's inputs, outputs, memory and fused plan
    #[command(after_help = "Examples:
  megenginelite info model.onnx --shape input_ids=1x128
  megenginelite info model.mge --graph | dot -Tsvg > plan.svg")]
    Info(Info),

    /// Serve models over HTTP, by the Open Inference Protocol
    #[cfg(feature = "serve")]
    #[command(after_help = serve::EXAMPLES)]
    Serve(serve::Serve),

    /// List the devices, and say why a GPU is missing
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Compile a model's GPU kernels into the cache, with no GPU present
    #[command(after_help = "Examples:
  megenginelite compile resnet50.mge --target gfx906:sramecc+:xnack-
  megenginelite compile resnet50.mge --target gfx90a,gfx1100 --precision f16 --emit kernels")]
    Compile(Compile),

    /// Write the source of every elementwise kernel: each arity, dtype and mode
    #[command(after_help = "Example:\n  megenginelite kernels --type hip kernels")]
    Kernels(Kernels),

    /// Check every kernel family against the CPU, and time it: a report to paste in a bug
    #[command(after_help = "Example:\n  megenginelite selftest --device hip:0")]
    Selftest(Selftest),

    /// Print the completion script for a shell
    #[command(after_help = "Example:\n  source <(megenginelite completions bash)")]
    Completions { shell: Shell },

    /// Print the man page
    #[command(after_help = "Example:\n  megenginelite man | man -l -")]
    Man,
}

#[derive(clap::Args)]
pub struct Model {
    /// A .mge or ONNX file
    #[arg(value_name = "MODEL", value_hint = ValueHint::FilePath)]
    pub path: PathBuf,

    /// An input's shape, such as data=1x3x224x224. For bench and compile, a length may be a range, as in x=1x5..500
    #[arg(long = "shape", value_name = "NAME=SHAPE", value_parser = parse_shape)]
    pub shapes: Vec<NamedShape>,

    /// The precision of the arithmetic [default: as the file says]
    #[arg(long, value_parser = ["f32", "tf32", "f16", "bf16"])]
    pub precision: Option<String>,

    /// Use no faster method by which a huge or infinite value can touch results that do not depend on it
    #[arg(long)]
    pub local_errors: bool,

    /// The cipher of an encrypted model: AES_default, RC4_default or SIMPLE_FAST_RC4_default
    #[arg(long, value_name = "NAME")]
    pub cryption: Option<String>,
}

#[derive(clap::Args)]
pub struct Placement {
    /// auto, cpu, hip:N or cuda:N. auto takes HIP, then CUDA, then the CPU
    #[arg(long, default_value = "auto", value_parser = parse_device)]
    pub device: String,

    /// CPU threads [default: all that the process may use]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,

    /// Fail rather than run any operator of a GPU's model on the CPU
    #[arg(long)]
    pub no_cpu_fallback: bool,
}

/// What `run` and `bench` share.
#[derive(clap::Args)]
pub struct Session {
    #[command(flatten)]
    pub model: Model,

    /// A .npy, .npz, JSON, PNG, JPEG or PPM file, or numbers such as 16000 or `[[1,2],[3,4]]`. NAME may be left out if
    /// there is one input, or if the file names them. load_and_run's "a:FILE;b:FILE" works too
    #[arg(short, long = "input", value_name = "NAME=FILE", value_hint = ValueHint::FilePath)]
    pub inputs: Vec<OsString>,

    /// How a picture becomes numbers [default: raw for integers, imagenet for three channels, else unit]
    #[arg(long)]
    pub pixels: Option<Pixels>,

    #[command(flatten)]
    pub placement: Placement,

    /// Run on MegEngine Lite's own liblite_shared, not the embedded runtime [default: $LITE_LIB_PATH]
    #[arg(long, value_name = "PATH")]
    pub library: Option<PathBuf>,

    /// Write each operator's time as a trace that Perfetto opens
    #[arg(long, value_name = "TRACE.json")]
    pub profile: Option<PathBuf>,

    /// Show each operator's time
    #[arg(long)]
    pub operators: bool,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    pub session: Session,

    /// Save the outputs, under their names and in the model's order. A single output may go to a .npy
    #[arg(short, long, value_name = "OUT.npz")]
    pub output: Option<PathBuf>,

    /// Save the output of every node, to find where a result goes wrong
    #[arg(long, value_name = "NODES.npz")]
    pub save_nodes: Option<PathBuf>,

    /// Show the five best classes, named by this file's lines
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    pub session: Session,

    /// Keep the inputs and outputs on the device, so that copies are not timed
    #[arg(long)]
    pub resident: bool,

    /// Time this many runs [default: as many as take two seconds, and at least ten]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub runs: Option<u32>,

    /// Time a decoder with its cache as state: the prompt's tokens, unless --input input_ids=FILE gives them [default: 128]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), conflicts_with = "resident")]
    pub prompt: Option<u32>,

    /// Time a decoder with its cache as state: the tokens to generate, greedily [default: 128]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), conflicts_with = "resident")]
    pub generate: Option<u32>,
}

#[derive(clap::Args)]
pub struct Info {
    #[command(flatten)]
    pub model: Model,

    #[command(flatten)]
    pub placement: Placement,

    /// Print JSON
    #[arg(long)]
    pub json: bool,

    /// Draw the fused plan in Graphviz's DOT language
    #[arg(long, conflicts_with = "json")]
    pub graph: bool,
}

#[derive(clap::Args)]
pub struct Compile {
    #[command(flatten)]
    pub model: Model,

    /// Targets such as gfx906 or sm_90, between commas [default: $AMDGPU_TARGETS]
    #[arg(long = "target", value_name = "TARGET")]
    pub targets: Vec<String>,

    /// Also write the sources, *.co code objects and plan.json here; with several targets, in a folder for each
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub emit: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Kernels {
    /// The language
    #[arg(long = "type", value_name = "TYPE")]
    pub language: Language,

    /// The folder to write into
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub folder: PathBuf,
}

#[derive(clap::Args)]
pub struct Selftest {
    /// auto, hip:N or cuda:N
    #[arg(long, default_value = "auto", value_parser = parse_device)]
    pub device: String,

    /// Run only the tests whose names contain this, such as conv or f16
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub filter: String,

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Pixels {
    /// The centre 87.5%, less ImageNet's mean, over its deviation
    Imagenet,
    /// The whole picture, in 0..1
    Unit,
    /// The whole picture, in 0..255
    Raw,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    Hip,
    Cuda,
    Cpp,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Elvish,
    Fish,
    Powershell,
    Zsh,
}

fn parse_device(text: &str) -> Result<String, &'static str> {
    let valid = match text.split_once(':') {
        Some((kind, number)) => matches!(kind, "hip" | "cuda") && number.parse::<u16>().is_ok(),
        None => matches!(text, "auto" | "cpu" | "hip" | "cuda"),
    };
    if valid { Ok(text.to_owned()) } else { Err("expected auto, cpu, hip:N or cuda:N") }
}

/// An input's name, and the lengths that each of its axes may have.
pub type NamedShape = (String, Vec<RangeInclusive<usize>>);

fn parse_shape(text: &str) -> Result<NamedShape, &'static str> {
    let expected = "expected a name and lengths, such as data=1x3x224x224";
    let (name, lengths) = text.rsplit_once('=').ok_or(expected)?;
    let range = |axis: &str| {
        let (least, most) = axis.split_once("..").unwrap_or((axis, axis));
        let range = least.parse().map_err(|_| expected)?..=most.parse().map_err(|_| expected)?;
        if range.is_empty() {
            Err("a range goes from the least length to the greatest, as in 5..500")
        } else {
            Ok(range)
        }
    };
    let shape = match lengths {
        "scalar" => Vec::new(),
        _ => lengths.split(['x', ',']).map(range).collect::<Result<_, _>>()?,
    };
    Ok((name.to_owned(), shape))
}
