//! Text for the terminal. Names come from model files, so everything printed passes through [`printable`].

use std::fmt::Display;
use std::io::{self, Write};

use serde_json::Value;

// A damaged model can have a name of any length.
const NAME_CHARACTERS: usize = 120;
const NOTE_CHARACTERS: usize = 2000;

pub fn shorten(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or(text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

/// Escapes control characters, and those that reverse the direction of what follows.
pub fn printable(text: impl Display) -> String {
    let mut safe = String::new();
    for letter in text.to_string().chars() {
        if is_hidden(letter) { safe.extend(letter.escape_default()) } else { safe.push(letter) }
    }
    safe
}

fn is_hidden(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Says something on stderr, which leaves stdout to results.
pub fn note(text: impl Display) {
    for line in text.to_string().lines() {
        _ = writeln!(io::stderr(), "{}", printable(shorten(line, NOTE_CHARACTERS)));
    }
}

/// Prints a line on stdout. Unlike `println!`, it does not panic when the reader has gone.
pub fn say(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}

pub fn say_json(value: &Value) -> io::Result<()> {
    let mut safe = String::new();
    // JSON itself escapes only the controls below U+0020.
    for letter in format!("{value:#}").chars() {
        if letter != '\n' && is_hidden(letter) {
            safe += &format!("\\u{:04x}", letter as u32)
        } else {
            safe.push(letter)
        }
    }
    writeln!(io::stdout(), "{safe}")
}

/// Prints rows in columns. A heading that starts with `>` marks a column of numbers, aligned to the right.
pub fn say_table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut lines = vec![headings.map(|heading| heading.trim_start_matches('>').to_owned())];
    lines.extend(rows.into_iter().map(|row| row.map(printable)));
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].chars().count().min(60)).max().unwrap_or(0));
    lines.iter().try_for_each(|line| {
        let pad = |((cell, width), heading): ((&String, usize), &str)| {
            if heading.starts_with('>') { format!("{cell:>width$}  ") } else { format!("{cell:width$}  ") }
        };
        say(line.iter().zip(widths).zip(headings).map(pad).collect::<String>().trim_end())
    })
}

/// A shape as `--shape` takes it.
pub fn shape(lengths: impl IntoIterator<Item = impl Display>) -> String {
    let lengths: Vec<_> = lengths.into_iter().map(|length| length.to_string()).collect();
    if lengths.is_empty() { "scalar".to_owned() } else { lengths.join("x") }
}

/// A declared shape, whose lengths may be names.
pub fn dims(dims: &[impl Display]) -> String {
    format!("[{}]", dims.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

/// Up to a line or two of names.
pub fn quoted_list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter().map(|name| format!("{:?}", shorten(name.as_ref(), NAME_CHARACTERS)));
    let shown = names.by_ref().take(12).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn bytes(count: usize) -> String {
    indicatif::BinaryBytes(count as u64).to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn long_names_are_cut() {
        assert_eq!(super::quoted_list(["图".repeat(9000)]), format!("\"{}...\"", "图".repeat(120)));
    }

    #[test]
    fn escapes_do_not_reach_the_terminal() {
        assert_eq!(super::printable("图\x1b[2J\n\u{9b}\u{202e}"), r"图\u{1b}[2J\n\u{9b}\u{202e}");
    }
}
