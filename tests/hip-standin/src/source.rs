//! Rewrites what macros cannot: kernels get an entry that describes them, and shared arrays announce themselves.

use std::fmt::Write;

/// Takes preprocessed source, and keeps its line numbers.
pub fn rewrite(source: &str) -> String {
    let (mut output, mut entries) = (String::new(), String::new());
    let mut bounds = "";
    let mut in_kernel_head = false;
    let mut rest = source;
    while !rest.is_empty() {
        let token = take_token(&mut rest);
        match token {
            "__global__" => {
                in_kernel_head = true;
                output.push_str("inline __attribute__((always_inline))");
            }
            "__launch_bounds__" => bounds = take_group(&mut rest),
            "__attribute__" => _ = write!(output, "{token}({})", take_group(&mut rest)),
            "__shared__" => {
                let (declaration, names) = take_declaration(&mut rest);
                // `alignas` must come first, so `static` goes after any that lead.
                let (alignment, declaration) = split_alignment(declaration);
                _ = write!(output, "{alignment} static {declaration}");
                for name in names {
                    _ = write!(output, " const bool standin_claimed_{name} = standin::claim({name});");
                }
            }
            name if in_kernel_head && is_word(name) && rest.trim_start().starts_with('(') => {
                let comma = if bounds.is_empty() { "" } else { "," };
                _ = writeln!(
                    entries,
                    r#"extern "C" __attribute__((visibility("default"))) const standin::Entry standin_entry_{name} =
                        standin::entry<{name}>({name}{comma} {bounds});"#
                );
                (in_kernel_head, bounds) = (false, "");
                output.push_str(name);
            }
            _ => output.push_str(token),
        }
    }
    output + "\n" + &entries
}

fn is_word(token: &str) -> bool {
    token.starts_with(|letter: char| letter.is_ascii_alphanumeric() || letter == '_')
}

/// Takes a word, a preprocessor's line marker, or one character.
fn take_token<'a>(rest: &mut &'a str) -> &'a str {
    let length = if is_word(rest) {
        rest.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
    } else if rest.starts_with('#') {
        rest.find('\n')
    } else {
        rest.chars().next().map(char::len_utf8)
    };
    let token;
    (token, *rest) = rest.split_at(length.unwrap_or(rest.len()));
    token
}

/// Takes a bracketed group, and returns what is inside it.
fn take_group<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_start();
    let mut depth = 0;
    let close = text.find(|letter| {
        depth += i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter));
        depth <= 0
    });
    let Some(close) = close.filter(|&close| close > 0) else { return std::mem::take(rest) };
    *rest = &text[close + 1..];
    &text[1..close]
}

/// Takes a declaration with its semicolon, and also returns the names that it declares.
fn take_declaration<'a>(rest: &mut &'a str) -> (&'a str, Vec<&'a str>) {
    let start = *rest;
    let (mut names, mut last_word, mut angles) = (Vec::new(), "", 0);
    while !rest.is_empty() {
        if rest.starts_with(['(', '[', '{']) {
            take_group(rest);
            continue;
        }
        match take_token(rest) {
            "<" => angles += 1,
            ">" => angles -= 1,
            "," if angles == 0 => names.push(last_word),
            ";" => break,
            word if is_word(word) && word != "__attribute__" && word != "alignas" => last_word = word,
            _ => {}
        }
    }
    names.push(last_word);
    (&start[..start.len() - rest.len()], names)
}

fn split_alignment(declaration: &str) -> (&str, &str) {
    let Some(mut rest) = declaration.trim_start().strip_prefix("alignas") else { return ("", declaration) };
    take_group(&mut rest);
    declaration.split_at(declaration.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_names_in_a_declaration() {
        let mut rest = " Tile<float, (2 > 1)> a[4][N + 1] __attribute__((aligned(16))), b; int c;";
        assert_eq!(take_declaration(&mut rest).1, ["a", "b"]);
        assert_eq!(rest, " int c;");
        assert_eq!(take_declaration(&mut " union { int i; float f; } both;").1, ["both"]);
    }

    #[test]
    fn gives_each_kernel_its_own_bounds() {
        let output = rewrite("__global__ void __launch_bounds__(2 * (N)) first(A a) {} __global__ void second() {}");
        assert!(output.contains("entry<first>(first, 2 * (N))"), "{output}");
        assert!(output.contains("entry<second>(second )"), "{output}");
    }
}
