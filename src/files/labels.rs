//! Label lists: one class name to a line.

use std::path::Path;

use anyhow::{Context, Result};

pub fn read(path: &Path) -> Result<Vec<String>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes).with_context(|| format!("cannot read {}: it is not UTF-8 or UTF-16 text", path.display()))
}

fn parse(bytes: &[u8]) -> Option<Vec<String>> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.to_owned(),
    };
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
    // Empty lines inside the list are classes with no name: dropping them would shift the rest.
    Some(text.trim_start_matches('\u{feff}').trim_end().lines().map(|line| line.trim().to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_and_line_ends_are_not_part_of_a_label() {
        let text = "\u{feff}cat\r\n\r\n狗\r\n\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16, text.replace('\n', "").as_bytes()] {
            assert_eq!(parse(bytes).unwrap(), ["cat", "", "狗"]);
        }
    }
}
