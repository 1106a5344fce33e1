//! NumPy's .npz format: a zip archive of .npy files.

use std::collections::HashSet;
use std::io::{self, Cursor, Write};

use anyhow::{Context, Result, ensure};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy;
use crate::array::Array;
use crate::text::note;

/// A zip member's name has a 16-bit length, and a character takes up to four bytes.
const MAX_NAME_CHARACTERS: usize = 16_000;

pub fn read(bytes: &[u8]) -> Result<Vec<(String, Result<Array>)>> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).context("it is cut off or damaged")?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index)?;
        let Some(name) = String::from_utf8_lossy(member.name_raw()).strip_suffix(".npy").map(str::to_owned) else {
            continue;
        };
        // The checksum is tested at the member's end.
        let array = npy::read(&mut member).and_then(|array| Ok(io::copy(&mut member, &mut io::sink()).map(|_| array)?));
        let array = array.with_context(|| format!("array {name:?}"));
        arrays.push((name, array));
    }
    ensure!(!arrays.is_empty(), "it is a zip archive with no .npy arrays in it");
    Ok(arrays)
}

/// The output's own name, unless it is taken, or could leave the folder that the archive is unpacked into.
fn member_name(output: &str, taken: &mut HashSet<String>) -> String {
    let short: String = output.chars().take(MAX_NAME_CHARACTERS).collect();
    let mut name = short.replace(char::is_control, "_").replace("../", "__/").replace("..\\", "__\\");
    while !taken.insert(name.clone()) {
        name += &format!("_{}", taken.len());
    }
    name
}

pub fn write(out: &mut dyn Write, arrays: &[(String, Array)]) -> Result<()> {
    let mut archive = ZipWriter::new_stream(out);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut taken = HashSet::new();
    for (output, array) in arrays {
        let name = member_name(output, &mut taken);
        if name != *output {
            note(format!("the output {output:?} is saved as {name:?}"));
        }
        archive.start_file(name + ".npy", options.large_file(array.bytes.len() >= 1 << 30))?;
        npy::write(&mut archive, array)?;
    }
    archive.finish()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use megenginelite_engine::DType;

    use super::*;

    #[test]
    fn names_survive_unless_they_are_unsafe_or_repeated() {
        let array = Array { dtype: DType::U8, shape: vec![], bytes: vec![7] };
        let arrays = ["/head/概率:0", "../../x", "a\0\x1b", "y", "y"].map(|name| (name.to_owned(), array.clone()));
        let mut bytes = Vec::new();
        write(&mut bytes, &arrays).unwrap();
        let (names, arrays): (Vec<_>, Vec<_>) = read(&bytes).unwrap().into_iter().unzip();
        assert_eq!(names, ["/head/概率:0", "__/__/x", "a__", "y", "y_4"]);
        assert!(arrays.into_iter().all(|read| read.unwrap() == array));
    }
}
