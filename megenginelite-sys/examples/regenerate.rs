//! Rewrites `src/generated/` from the headers under `vendor/`. With `--check` it only reports files that differ.
//!
//! bindgen makes the types and prototypes; the prototypes then become a `function_table!`. A function is optional
//! when its doc comment in the header holds the word `Optional:`. A `later extension` of Lite's goes to `ExtendedLite`.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

/// One generated file.
struct Binding {
    /// The file's stem, and the module that includes it.
    module: &'static str,
    /// The name of its function table.
    table: &'static str,
    /// Relative to `vendor/`.
    header: &'static str,
}

const BINDINGS: &[Binding] = &[
    Binding { module: "lite", table: "Lite", header: "lite-c/ext_c.h" },
    Binding { module: "hip", table: "Hip", header: "hip.h" },
    Binding { module: "hiprtc", table: "Hiprtc", header: "hiprtc.h" },
    Binding { module: "cuda", table: "Cuda", header: "cuda.h" },
    Binding { module: "nvrtc", table: "Nvrtc", header: "nvrtc.h" },
    Binding { module: "miopen", table: "Miopen", header: "miopen.h" },
];

const EXTERN_BLOCK: &str = "unsafe extern \"C\" {\n";

fn generate(binding: &Binding, vendor: &Path) -> Result<String, Box<dyn Error>> {
    let text = bindgen::builder()
        .header(vendor.join(binding.header).to_string_lossy())
        .clang_arg(format!("-I{}", vendor.display()))
        .allowlist_file(".*vendor.*")
        .rust_target("1.85".parse()?)
        .use_core()
        .derive_default(true)
        .prepend_enum_name(false)
        .layout_tests(false)
        .merge_extern_blocks(true)
        .disable_header_comment()
        .generate()?
        .to_string();
    // bindgen writes `unsafe` only in its `Default`s, which zero a struct of numbers and pointers.
    let text =
        text.replace("        unsafe {\n", "        // SAFETY: zero is a value of every field.\n        unsafe {\n");
    let (before, rest) =
        text.split_once(EXTERN_BLOCK).ok_or("the header declares no function, or rustfmt is missing")?;
    let (prototypes, after) = rest.split_once("\n}\n").ok_or("the extern block does not end")?;
    let (optional, required): (Vec<_>, Vec<_>) =
        prototypes.split_inclusive(";\n").map(str::trim_end).partition(|prototype| prototype.contains("Optional:"));
    let (later, optional): (Vec<_>, Vec<_>) =
        optional.into_iter().partition(|prototype| prototype.contains("a later extension"));
    let Binding { module, table, header } = binding;
    let (required, optional) = (required.join("\n"), optional.join("\n"));
    // Lite's table can be written as a literal, so it grows only in a second one.
    let (growth, later, declare) = match *module {
        "lite" => ("", format!("later {{\n{}\n}}\n", later.join("\n")), "lite_tables"),
        _ => ("#[non_exhaustive]\n", String::new(), "function_table"),
    };
    Ok(format!(
        "// Generated from vendor/{header} by examples/regenerate.rs. Do not edit.\n\n{before}{after}\n\
         /// Passes the prototypes of [`{table}`] to another macro.\n\
         #[doc(hidden)]\n#[macro_export]\nmacro_rules! {module}_functions {{ ($then:path) => {{ $then! {{\n\
         /// The functions of `vendor/{header}`.\n{growth}pub struct {table};\n\
         required {{\n{required}\n}}\noptional {{\n{optional}\n}}\n{later}}} }}; }}\n\n\
         {module}_functions!(crate::table::{declare});\n"
    ))
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let check = std::env::args().any(|argument| argument == "--check");
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut status = ExitCode::SUCCESS;
    for binding in BINDINGS {
        let path = root.join(format!("src/generated/{}.rs", binding.module));
        let fresh = generate(binding, &root.join("vendor"))?;
        if fs::read_to_string(&path).is_ok_and(|current| current == fresh) {
            continue;
        }
        if check {
            eprintln!("{} differs from what vendor/{} generates", path.display(), binding.header);
            status = ExitCode::FAILURE;
        } else {
            fs::write(&path, fresh)?;
        }
    }
    Ok(status)
}
