//! Readers of .mge and ONNX models for the megenginelite runtime.
//!
//! [`unpack`] removes encryption and Lite's packaging, and [`read`] turns what is left into a program.

#![forbid(unsafe_code)]

mod detect;
mod flatbuffer;
mod intermediates;
#[cfg_attr(not(feature = "onnx"), allow(dead_code))]
mod lower;
mod mge;
mod missing;
mod model_file;
pub mod npy;
#[cfg(feature = "onnx")]
mod onnx;
mod pack;

use std::path::PathBuf;
use std::sync::Arc;

use megenginelite_graph::{Limits, Program, Result};

pub use detect::Format;
pub use mge::{TEST_CARRIER, test_cases};
pub use model_file::ModelFile;
pub use pack::{Ciphers, Decrypt, Package, PackedInfo, PackedIo, TAG as PACKED_TAG, UnpackOptions, Unpacked, unpack};

/// What [`read`] needs from its caller.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// The model's folder, where an ONNX model's external data lies. Without one, such a model is refused.
    pub folder: Option<PathBuf>,
    /// The file that the bytes are from, if large weights may be left in it.
    pub file: Option<Arc<ModelFile>>,
    /// The tensors of a `.mge` file are stored in Lite's compressed form.
    pub has_compression: bool,
    pub limits: Limits,
    /// Inputs with a default value that stay inputs, instead of becoming constants. Other names are ignored.
    pub overridden: Vec<String>,
    /// Adds an output for each value that a node of the main graph computes, after the model's own. One that is not
    /// a tensor comes out empty.
    pub intermediates: bool,
}

/// Reads a plain model of either format, which is told by its content. The program does not borrow `bytes`.
pub fn read(bytes: &[u8], options: &ReadOptions) -> Result<Program> {
    match Format::of(bytes) {
        Some(Format::Mge) => mge::read(bytes, options),
        #[cfg(feature = "onnx")]
        Some(Format::Onnx) => onnx::read(bytes, options),
        #[cfg(not(feature = "onnx"))]
        Some(Format::Onnx) => {
            Err(megenginelite_graph::error!(Unsupported, "this is an ONNX model, and the `onnx` feature is off"))
        }
        None => Err(detect::not_a_model(bytes)),
    }
}

/// The paths of the other files that a plain model keeps its weights in, from its own folder.
pub fn external_files(bytes: &[u8]) -> Result<Vec<PathBuf>> {
    match Format::of(bytes) {
        #[cfg(feature = "onnx")]
        Some(Format::Onnx) => onnx::external_files(bytes),
        _ => Ok(Vec::new()),
    }
}

/// The names of a format's operators in order, each with whether it runs as a host function, on the CPU.
pub fn operators(format: Format) -> Vec<(String, bool)> {
    let mut all = match format {
        Format::Mge => mge::operators(),
        #[cfg(feature = "onnx")]
        Format::Onnx => onnx::operators(),
        #[cfg(not(feature = "onnx"))]
        Format::Onnx => Vec::new(),
    };
    all.sort();
    all
}

/// Text from a file, made fit for a message: quoted, escaped and short.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
