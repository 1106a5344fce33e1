//! Keeps the lists in `docs/operators.md` the same as the readers'. With `UPDATE_DOCS=1` it rewrites them.
#![cfg(feature = "onnx")]

use std::fs;

use megenginelite_formats::{Format, operators};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test -p megenginelite-formats -->\n";

fn section(title: &str, format: Format) -> String {
    let all = operators(format);
    let row = |on_host: bool| {
        let names: Vec<_> = all.iter().filter(|entry| entry.1 == on_host).map(|entry| entry.0.as_str()).collect();
        let gpu = if on_host { "on the CPU" } else { "yes" };
        format!("| {} | yes | {gpu} | {gpu} |\n", names.join(", "))
    };
    format!("\n## {title}: {} operators\n\n| Operators | CPU | HIP | CUDA |\n|---|---|---|---|\n", all.len())
        + &row(false)
        + &row(true)
}

#[test]
fn the_page_lists_what_the_readers_know() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, lists) = page.split_once(MARK).expect("the page has lost its mark");
    let expected = section("`.mge`", Format::Mge) + &section("ONNX", Format::Onnx);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, format!("{prose}{MARK}{expected}")).unwrap();
    } else {
        assert_eq!(lists, expected, "docs/operators.md is out of date; run this test with UPDATE_DOCS=1");
    }
}
