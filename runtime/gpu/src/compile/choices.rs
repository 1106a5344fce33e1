//! The tuner's choices as one file, to carry them to another cache. It holds no code, so any file is safe to read.

use std::fmt::Write;

use super::{Cache, Entry};

const HEADER: &str = "megenginelite tuning, version 1\n";

/// Every choice in the cache: a header, then a line for each key.
pub fn export_choices() -> Vec<u8> {
    export(&Cache::open()).into_bytes()
}

/// Adds the choices of a file from [`export_choices`] to the cache. False if it is not such a file.
pub fn import_choices(file: &[u8]) -> bool {
    import(&Cache::open(), file)
}

fn export(cache: &Cache) -> String {
    let mut file = String::from(HEADER);
    for key in cache.keys(Entry::Choice) {
        if let Some(choice) = cache.read(Entry::Choice, key) {
            let _ = writeln!(file, "{key:032x} {}", String::from_utf8_lossy(&choice));
        }
    }
    file
}

fn import(cache: &Cache, file: &[u8]) -> bool {
    let Some(lines) = file.strip_prefix(HEADER.as_bytes()) else { return false };
    for (key, choice) in String::from_utf8_lossy(lines).lines().filter_map(|line| line.split_once(' ')) {
        if let Ok(key) = u128::from_str_radix(key, 16) {
            cache.write(Entry::Choice, key, choice.as_bytes());
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_move_between_caches_and_code_does_not() {
        let roots = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [from, to] = roots.each_ref().map(|root| Cache::under(Some(root.path().into())));
        from.write(Entry::Choice, 7, b"Tiling { rows: 64 }");
        from.write(Entry::Object, 8, b"code");
        assert!(import(&to, export(&from).as_bytes()) && !import(&to, b"someone else's cache"));
        assert_eq!(to.read(Entry::Choice, 7).unwrap(), b"Tiling { rows: 64 }");
        assert_eq!((to.keys(Entry::Choice), to.keys(Entry::Object)), (vec![7], vec![]));
    }
}
