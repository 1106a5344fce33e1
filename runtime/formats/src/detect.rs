//! Tells a model's format from its content, and names what people pass in place of a model.

use crate::pack;
use megenginelite_graph::{Error, error};

/// A kind of model file that [`read`](crate::read) takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// MegEngine's dump in either version, with or without test cases.
    Mge,
    Onnx,
}

impl Format {
    /// The format that `bytes` claim to have. The rest of them may still be damaged.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        if crate::mge::is_mge(bytes) {
            Some(Self::Mge)
        } else {
            (known_mistake(bytes).is_none() && is_onnx(bytes)).then_some(Self::Onnx)
        }
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let len = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let digits = bytes.split_off(..len)?;
    Some(digits.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// ONNX has no magic number, so this walks the fields of a `ModelProto` until it has met a version and a graph.
fn is_onnx(mut bytes: &[u8]) -> bool {
    const VARINT: u64 = 0;
    const SIZED: u64 = 2;
    let (mut has_version, mut has_graph) = (false, false);
    while let (Some(key), Some(value)) = (varint(&mut bytes), varint(&mut bytes)) {
        match (key >> 3, key & 7) {
            (1, VARINT) if value < 128 => has_version = true,
            (5, VARINT) => {}
            (field @ (2..=4 | 6..=8 | 14 | 20 | 25 | 26), SIZED) => {
                has_version |= field == 8;
                has_graph |= field == 7;
                bytes = usize::try_from(value).ok().and_then(|len| bytes.get(len..)).unwrap_or_default();
            }
            _ => return false,
        }
        if has_version && has_graph {
            return true;
        }
    }
    false
}

const CHECKPOINT: &str = "a pickled training checkpoint, which holds no graph; load it in Python, then write a model \
                          with `megengine.jit.trace(...).dump` or export it to ONNX";

/// Signatures, each with its offset.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model; run `git lfs pull` or download the file itself"),
    (0, b"/annex/objects/", "a git-annex pointer, not the model; run `git annex get`"),
    (0, pack::TAG, "a packed model inside another wrapper; only one layer is removed"),
    (0, b"mgb000", "in MegEngine's closed `mgb0001` format; dump it again with an open release"),
    (0, b"\x80\x02", CHECKPOINT),
    (0, b"\x80\x03", CHECKPOINT),
    (0, b"\x80\x04\x95", CHECKPOINT),
    (0, b"\x80\x05\x95", CHECKPOINT),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or an .npz; unpack it or export it to ONNX"),
    (0, b"\x1f\x8b\x08", "compressed with gzip; unpack it first"),
    (0, b"\xfd7zXZ\0", "compressed with xz; unpack it first"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive; unpack it first"),
    (257, b"ustar", "a tar archive; unpack it first"),
    (0, b"GGUF", "a GGUF file of weights; export the model to ONNX"),
    (4, b"TFL3", "a TensorFlow Lite model; convert it to ONNX"),
    (4, b"ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"),
    (0, b"\x89HDF\r\n", "an HDF5 file, such as a Keras model; convert it to ONNX"),
    (0, b"\x93NUMPY", "a NumPy array, not a model"),
    (0, b"\x89PNG", "a PNG picture, not a model"),
    (0, b"\xff\xd8\xff", "a JPEG picture, not a model"),
    (0, b"\x7fELF", "a program or shared library, not a model"),
];

fn known_mistake(bytes: &[u8]) -> Option<&'static str> {
    let holds = |at: usize, magic: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(magic));
    if let Some((.., what)) = SIGNATURES.iter().find(|(at, magic, _)| holds(*at, magic)) {
        return Some(what);
    }
    (holds(4, b"\0\0\0\0{\"")).then_some("a safetensors file, which holds weights but no graph; export to ONNX")
}

fn text_mistake(head: &[u8]) -> Option<&'static str> {
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return None;
    }
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
    Some(match text.first() {
        Some(b'<') => "an HTML or XML page, not a model; a download may have given an error or sign-in page",
        Some(b'{' | b'[') => "JSON text, not a model",
        _ => "text, not a model",
    })
}

/// True where the bytes are as varied as only encrypted or compressed data is.
fn looks_random(head: &[u8]) -> bool {
    let mut counts = [0usize; 256];
    head.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    head.len() >= 256 && counts.iter().all(|&count| count < 12 + head.len() / 128)
}

const SHOWN_BYTES: usize = 24;

/// Says what `bytes` are, given that they are no [`Format`].
pub(crate) fn not_a_model(bytes: &[u8]) -> Error {
    let head = &bytes[..bytes.len().min(4096)];
    let known = match known_mistake(bytes) {
        None if bytes.is_empty() => Some("empty"),
        None if head.iter().all(|&byte| byte == 0) => {
            Some("filled with zeros; its download or copy may not have finished")
        }
        known => known,
    };
    if let Some(what) = known {
        return error!(InvalidModel, "the file is {what}");
    }
    let guess = match looks_random(head) {
        true if pack::aes_parts(bytes).is_some() => "encrypted with AES; name its cipher, such as AES_default",
        true => {
            "not a plain .mge or ONNX model and looks encrypted; name its cipher, such as RC4_default or \
             SIMPLE_FAST_RC4_default"
        }
        false => text_mistake(head).unwrap_or("neither a .mge nor an ONNX model"),
    };
    error!(
        InvalidModel,
        "the file is {guess}; it starts with \"{}\"",
        head[..head.len().min(SHOWN_BYTES)].escape_ascii()
    )
}
