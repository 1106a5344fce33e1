//! One kernel's source: a family's template, and the configuration that instantiates it.

use std::fmt::{Display, Write};

use xxhash_rust::xxh3::xxh3_64;

use crate::Target;
use crate::target::Unit;

/// A file of `kernels/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! header {
    ($name:literal) => {
        $crate::compile::Header {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name)),
        }
    };
}
pub(crate) use header;

/// A function template `NAME<K>(const ARGUMENTS<K>&)`, and the files that define it.
#[derive(Debug)]
pub(crate) struct Family {
    pub name: &'static str,
    pub arguments: &'static str,
    /// In order, after the prelude.
    pub headers: &'static [Header],
    /// Roughly how long an instance takes to compile; the simplest take 1.
    pub cost: usize,
}

/// The members of the struct `K` that a family's template is given.
#[derive(Default)]
pub(crate) struct Configuration(String);

impl Configuration {
    pub fn number(mut self, name: &str, value: usize) -> Self {
        let _ = writeln!(self.0, "    static constexpr int {name} = {value};");
        self
    }

    pub fn flag(mut self, name: &str, value: bool) -> Self {
        let _ = writeln!(self.0, "    static constexpr bool {name} = {value};");
        self
    }

    pub fn alias(mut self, name: &str, value: impl Display) -> Self {
        let _ = writeln!(self.0, "    typedef {value} {name};");
        self
    }

    /// Adds a nested struct.
    pub fn nested(mut self, name: &str, members: &str) -> Self {
        let _ = writeln!(self.0, "    struct {name} {{");
        for line in members.lines() {
            let _ = writeln!(self.0, "        {line}");
        }
        self.0 += "    };\n";
        self
    }
}

/// What a block of a kernel needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block {
    pub threads: usize,
    /// What `SHARED_TILES` declares.
    pub shared_bytes: usize,
    /// How many blocks should fit a compute unit's registers, on CUDA.
    pub resident: usize,
}

impl Block {
    pub fn of(threads: usize) -> Self {
        Self { threads, shared_bytes: 0, resident: 1 }
    }
}

/// An entry point. Its name is unique to its source.
#[derive(Debug)]
pub(crate) struct Kernel {
    pub name: String,
    pub family: &'static Family,
    pub block: Block,
    text: String,
}

impl Kernel {
    /// The name without its hash.
    pub fn label(&self) -> &str {
        self.name.rsplit_once('_').map_or(&self.name, |(label, _)| label)
    }

    /// `label` goes into the name, for people. `argument_bytes` lets the compiler check our idea of the layout.
    pub fn new(
        family: &'static Family,
        label: &str,
        block: Block,
        members: Configuration,
        argument_bytes: usize,
    ) -> Self {
        let Family { name: function, arguments, .. } = family;
        let Block { threads, shared_bytes, resident } = block;
        let members = members.number("THREADS", threads).number("SHARED_BYTES", shared_bytes).0;
        let name = format!("{label}_{:012x}", xxh3_64(format!("{function} {resident} {members}").as_bytes()) >> 16);
        let text = format!(
            "namespace megenginelite::{name}_space {{\nstruct K {{\n{members}}};\n\
             typedef {arguments}<K> Arguments;\n\
             static_assert(sizeof(Arguments) == {argument_bytes}, \"the generator's layout differs\");\n}}\n\
             ENTRY({threads}, {resident}) {name}(const megenginelite::{name}_space::Arguments args) {{\n    \
                 megenginelite::{function}(args);\n}}\n"
        );
        Self { name, family, block, text }
    }
}

/// The macros that `platform.h` expects. Without a target they are those of plain C++.
fn definitions(target: Option<&Target>) -> String {
    const APIS: [&str; 3] = ["CPP", "HIP", "CUDA"];
    const UNITS: [Unit; 7] =
        [Unit::Portable, Unit::Dot, Unit::Mfma, Unit::Wmma11, Unit::Wmma12, Unit::Mma, Unit::Wgmma];
    let mut text = String::new();
    let mut define = |name: &str, value: &dyn Display| {
        let _ = writeln!(text, "#define {} {}", name.to_uppercase(), value.to_string().to_uppercase());
    };
    APIS.iter().zip(1..).for_each(|(api, number)| define(&format!("API_{api}"), &number));
    UNITS.iter().zip(1..).for_each(|(unit, number)| define(&format!("UNIT_{unit:?}"), &number));
    define("API", &target.map_or("API_CPP".into(), |target| format!("API_{}", target.api)));
    define("UNIT", &format!("UNIT_{:?}", target.map_or(Unit::Portable, |target| target.unit)));
    define("WAVE", &target.map_or(1, |target| target.wave));
    define("CUDA_ARCH", &target.map_or(0, |target| target.cuda_arch));
    define("HAS_DOT4", &u8::from(target.is_some_and(|target| target.dot4)));
    text
}

/// What every program starts with, followed by `headers`, each once.
pub(crate) fn preamble(target: Option<&Target>, headers: impl IntoIterator<Item = Header>) -> String {
    let mut included = vec![header!("platform.h"), header!("numbers.h"), header!("addressing.h"), header!("modes.h")];
    for header in headers {
        if !included.iter().any(|other| other.name == header.name) {
            included.push(header);
        }
    }
    // The namespace keeps our names apart from those that the compilers predeclare.
    let mut text = definitions(target) + "\nnamespace megenginelite {\n";
    for Header { name, text: body } in included {
        let _ = write!(text, "\n// ---- {name}\n{body}");
    }
    text + "\n}\n"
}

/// A program that holds `kernels`.
pub(crate) fn program(target: &Target, kernels: &[&Kernel]) -> String {
    let mut text = preamble(Some(target), kernels.iter().flat_map(|kernel| kernel.family.headers).copied());
    for kernel in kernels {
        let _ = write!(text, "\n{}", kernel.text);
    }
    text
}
