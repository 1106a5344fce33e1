//! Protobuf's wire format, read in place.
//!
//! Generated decoders own their fields, which costs a second copy of every weight and lets a few bytes of file claim
//! kilobytes of memory. Here a message is a slice of the file, and is taken apart only when it is asked for.

use megenginelite_graph::{Error, Result, error};

/// The payload of one field.
#[derive(Clone, Copy)]
pub enum Field<'a> {
    Varint(u64),
    Fixed(&'a [u8]),
    Bytes(&'a [u8]),
}

/// The fields of a message in file order, each with its number. Ends after the first error.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<(u64, Field<'_>)>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| next_field(&mut message).inspect_err(|_| message = &[])))
}

/// The value of a field that is not repeated, which is its last occurrence.
pub fn find(message: &[u8], wanted: u64) -> Result<Option<Field<'_>>> {
    fields(message)
        .try_fold(None, |found, field| field.map(|(number, field)| if number == wanted { Some(field) } else { found }))
}

/// Every occurrence of a repeated field.
pub fn repeated(message: &[u8], wanted: u64) -> impl Iterator<Item = Result<Field<'_>>> {
    fields(message)
        .filter_map(move |field| field.map(|(number, field)| (number == wanted).then_some(field)).transpose())
}

fn next_field<'a>(message: &mut &'a [u8]) -> Result<(u64, Field<'a>)> {
    let key = take_varint(message)?;
    let field = match key & 7 {
        _ if key >> 3 == 0 => return Err(damaged("a field has the number 0")),
        0 => Field::Varint(take_varint(message)?),
        1 => Field::Fixed(take(message, 8)?),
        2 => Field::Bytes(take_varint(message).and_then(|length| take(message, length))?),
        5 => Field::Fixed(take(message, 4)?),
        _ => return Err(damaged("a field has an unknown encoding")),
    };
    Ok((key >> 3, field))
}

fn take<'a>(message: &mut &'a [u8], length: u64) -> Result<&'a [u8]> {
    let left = message.len();
    usize::try_from(length).ok().and_then(|length| message.split_off(..length)).ok_or_else(|| {
        error!(
            InvalidModel,
            "the ONNX file is cut off or damaged: a field of {length} bytes has only {left}; is the download complete?"
        )
    })
}

fn take_varint(message: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = take(message, 1)?[0];
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(damaged("a number is longer than ten bytes"))
}

fn damaged(detail: &str) -> Error {
    error!(InvalidModel, "the ONNX file is damaged: {detail}")
}

impl<'a> Field<'a> {
    pub fn int(self) -> Result<i64> {
        match self {
            Field::Varint(value) => Ok(value as i64),
            _ => Err(damaged("a field does not hold the integer that it should")),
        }
    }

    pub fn bytes(self) -> Result<&'a [u8]> {
        match self {
            Field::Bytes(bytes) => Ok(bytes),
            _ => Err(damaged("a field does not hold the text or message that it should")),
        }
    }

    pub fn text(self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| damaged("a keyword is not UTF-8"))
    }

    /// Visits one occurrence of a repeated integer field, which writers may or may not pack.
    pub fn for_each_int(self, mut visit: impl FnMut(i64)) -> Result<()> {
        let Field::Bytes(mut packed) = self else { return self.int().map(visit) };
        while !packed.is_empty() {
            visit(take_varint(&mut packed)? as i64);
        }
        Ok(())
    }

    /// One occurrence of a repeated field of `N`-byte numbers, packed or not.
    pub fn fixed<const N: usize>(self) -> Result<&'a [[u8; N]]> {
        match self {
            Field::Fixed(bytes) | Field::Bytes(bytes) if bytes.len() % N == 0 => Ok(bytes.as_chunks().0),
            _ => Err(damaged("a field does not hold the floating-point numbers that it should")),
        }
    }
}
