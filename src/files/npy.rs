//! NumPy's .npy format, in any version, order and byte order. Memory grows only with the bytes really read.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};

use crate::array::{Array, Element};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_RANK: usize = 64;

fn take(reader: &mut impl Read, size: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(size as u64).read_to_end(&mut bytes)?;
    ensure!(bytes.len() == size, "it is cut off: {} bytes are missing", size - bytes.len());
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

/// Returns the element, and whether it is big-endian.
fn parse_type(text: &str) -> Result<(Element, bool)> {
    let name = text.strip_prefix('\'').context("it holds records, not numbers")?.split('\'').next().unwrap_or_default();
    let element = match name.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
        b"b1" | b"?" => Element::Bool,
        // NumPy has no bf16; ml_dtypes saves its own as two opaque bytes.
        b"V2" => Element::Bfloat16,
        [b'i', size @ (b'1' | b'2' | b'4' | b'8')] => Element::Signed(usize::from(size - b'0')),
        [b'u', size @ (b'1' | b'2' | b'4' | b'8')] => Element::Unsigned(usize::from(size - b'0')),
        [b'f', size @ (b'2' | b'4' | b'8')] => Element::Float(usize::from(size - b'0')),
        [b'O', ..] => bail!("it holds pickled Python objects, not numbers"),
        _ => bail!("its dtype {name:.20} is not a bool, integer or float of up to 64 bits"),
    };
    Ok((element, name.starts_with('>')))
}

pub fn read(mut reader: impl Read) -> Result<Array> {
    let length_size = match take(&mut reader, MAGIC.len() + 2)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        _ => bail!("it is not in version 1, 2 or 3 of the .npy format"),
    };
    let length = take(&mut reader, length_size)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let header = String::from_utf8_lossy(&take(&mut reader, length)?).replace('"', "'");
    let damaged = "its header is damaged";
    let (element, big_endian) = parse_type(field(&header, "descr").context(damaged)?)?;
    let shape =
        field(&header, "shape").and_then(parse_shape).filter(|shape| shape.len() <= MAX_RANK).context(damaged)?;
    let mut bytes = take(&mut reader, element.bytes_for(&shape)?)?;
    if big_endian {
        bytes.chunks_exact_mut(element.size()).for_each(<[u8]>::reverse);
    }
    if element == Element::Bool {
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
    }
    if field(&header, "fortran_order").context(damaged)?.starts_with("True") {
        bytes = to_row_major(&bytes, &shape, element.size());
    }
    Ok(Array { element, shape, bytes })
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

/// Writes bf16 as f32, which holds it exactly.
pub fn write(out: &mut dyn Write, array: &Array) -> Result<()> {
    let kind = match array.element {
        Element::Bfloat16 => return write(out, &array.convert(Element::F32)?),
        Element::Bool => 'b',
        Element::Signed(_) => 'i',
        Element::Unsigned(_) => 'u',
        Element::Float(_) => 'f',
    };
    let shape: String = array.shape.iter().map(|length| format!("{length},")).collect();
    let header = format!("{{'descr': '<{kind}{}', 'fortran_order': False, 'shape': ({shape})}}", array.element.size());
    // The data starts at a multiple of 64 bytes, after ten bytes of preamble and the header's newline.
    let width = (header.len() + 11).next_multiple_of(64) - 11;
    let length = u16::try_from(width + 1).map_err(io::Error::other)?;
    out.write_all(&[MAGIC, &[1, 0], &length.to_le_bytes(), format!("{header:width$}\n").as_bytes()].concat())?;
    Ok(out.write_all(&array.bytes)?)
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
        assert_eq!((&*array.shape, &*array.bytes), (&[2, 3][..], &[1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0][..]));
        let mut written = Vec::new();
        write(&mut written, &array).unwrap();
        assert_eq!(written.len() % 64, data.len());
        assert_eq!(read(&*written).unwrap(), array);
    }

    #[test]
    fn says_what_is_wrong() {
        for (descr, shape, cause) in [
            ("'<f4'", "(1000000000000,)", "cut off"),
            ("'<f4'", "(4294967296, 4294967296)", "too large"),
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
