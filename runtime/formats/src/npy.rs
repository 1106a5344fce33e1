//! NumPy's .npy format, in any version, order and byte order. Memory grows only with the bytes really read.

use std::io::Read;

use megenginelite_graph::{DType, Result, TensorType, bail, ensure, error};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_RANK: usize = 64;

/// NumPy's name for a type, without the byte order. It has no bf16; ml_dtypes saves its own as two opaque bytes.
fn type_code(dtype: DType) -> String {
    let kind = match dtype {
        DType::Bool => 'b',
        DType::BF16 => 'V',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed_integer() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

fn take(reader: &mut impl Read, size: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(size as u64).read_to_end(&mut bytes).map_err(|cause| error!(Io, "{cause}"))?;
    ensure!(bytes.len() == size, InvalidArgument, "it is cut off: {} bytes are missing", size - bytes.len());
    Ok(bytes)
}

/// The text after a key in the header, which is a Python dictionary.
fn field<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    Some(header.split_once(&format!("'{key}'"))?.1.trim_start().strip_prefix(':')?.trim_start())
}

fn parse_shape(text: &str) -> Option<Vec<usize>> {
    let lengths = text.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
    // Python 2 wrote long integers with an L.
    lengths.map(|length| length.trim().trim_end_matches('L').parse().ok()).collect()
}

/// Returns the type, and whether it is big-endian.
fn parse_type(text: &str) -> Result<(DType, bool)> {
    let Some(text) = text.strip_prefix('\'') else { bail!(InvalidArgument, "it holds records, not numbers") };
    let name = text.split('\'').next().unwrap_or_default();
    let code = name.trim_start_matches(['<', '>', '|', '=']).replace('?', "b1");
    ensure!(!code.starts_with('O'), InvalidArgument, "it holds pickled Python objects, not numbers");
    let Some(dtype) = DType::ALL.into_iter().find(|&dtype| type_code(dtype) == code) else {
        bail!(InvalidArgument, "its dtype {name:.20} is not a bool, integer or float of up to 64 bits");
    };
    Ok((dtype, name.starts_with('>')))
}

/// The elements come row-major and little-endian.
pub fn read(mut reader: impl Read) -> Result<(TensorType, Vec<u8>)> {
    let length_size = match take(&mut reader, MAGIC.len() + 2)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        _ => bail!(InvalidArgument, "it is not in version 1, 2 or 3 of the .npy format"),
    };
    let length = take(&mut reader, length_size)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let header = String::from_utf8_lossy(&take(&mut reader, length)?).replace('"', "'");
    let damaged = || error!(InvalidArgument, "its header is damaged");
    let (dtype, big_endian) = parse_type(field(&header, "descr").ok_or_else(damaged)?)?;
    let shape = field(&header, "shape").and_then(parse_shape).filter(|shape| shape.len() <= MAX_RANK);
    let ty = TensorType::new(dtype, shape.ok_or_else(damaged)?)?;
    let mut bytes = take(&mut reader, ty.bytes())?;
    if big_endian {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
    }
    if field(&header, "fortran_order").ok_or_else(damaged)?.starts_with("True") {
        bytes = to_row_major(&bytes, ty.shape(), dtype.size());
    }
    Ok((ty, bytes))
}

fn to_row_major(column_major: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let mut row_major = vec![0; column_major.len()];
    for (mut position, element) in column_major.chunks_exact(size).enumerate() {
        let mut target = 0;
        for length in shape {
            target = target * length + position % length;
            position /= length;
        }
        row_major[target * size..][..size].copy_from_slice(element);
    }
    row_major
}

/// What comes before the row-major, little-endian elements of a file.
pub fn header(dtype: DType, shape: &[usize]) -> Vec<u8> {
    let shape: String = shape.iter().map(|length| format!("{length},")).collect();
    let fields = format!("{{'descr': '<{}', 'fortran_order': False, 'shape': ({shape})}}", type_code(dtype));
    // Version 2 differs only in having room for a longer header.
    let (version, length_size) = if fields.len() < 60_000 { (1, 2) } else { (2, 4) };
    let preamble = MAGIC.len() + 2 + length_size;
    // The elements start at a multiple of 64 bytes.
    let length = (preamble + fields.len() + 1).next_multiple_of(64) - preamble;
    let padding = " ".repeat(length - fields.len() - 1);
    [MAGIC, &[version, 0], &length.to_le_bytes()[..length_size], fields.as_bytes(), padding.as_bytes(), b"\n"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(header: &str, data: &[u8]) -> Vec<u8> {
        [MAGIC, &[3, 0], &(header.len() as u32).to_le_bytes(), header.as_bytes(), data].concat()
    }

    #[test]
    fn reads_big_endian_fortran_order_and_writes_it_back() {
        let data = [0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6];
        let array = read(&*file("{'shape': (2L, 3L), 'fortran_order': True, 'descr': '>i2'}", &data)).unwrap();
        assert_eq!((array.0.shape(), &*array.1), (&[2, 3][..], &[1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0][..]));
        let written = [header(array.0.dtype(), array.0.shape()), array.1.clone()].concat();
        assert_eq!(written.len() % 64, data.len());
        assert_eq!(read(&*written).unwrap(), array);
    }

    #[test]
    fn says_what_is_wrong() {
        for (descr, shape, cause) in [
            ("'<f4'", "(1000000000000,)", "cut off"),
            ("'<f4'", "(4294967296, 4294967296)", "exceeds the address space"),
            ("'<f4'", "(-1,)", "damaged"),
            ("'|O'", "()", "pickled"),
            ("'<c8'", "()", "<c8"),
            ("[('a', '<f4')]", "()", "records"),
        ] {
            let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}");
            let error = read(&*file(&header, &[0; 8])).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
