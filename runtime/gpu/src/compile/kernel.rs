//! One kernel's source: a family's template, and the configuration that instantiates it.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use megenginelite_graph::error;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::ExpressionSource;
use crate::driver::Handle;
use crate::target::Unit;
use crate::{Result, Target};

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

/// Families are statics, and so are known by their address.
impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Family {}

impl Hash for Family {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// The members of the struct `K` that a family's template is given. They become text only for a new kernel.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Configuration(Vec<(&'static str, Member)>);

#[derive(PartialEq, Eq, Hash)]
enum Member {
    Number(usize),
    Flag(bool),
    Alias(Cow<'static, str>),
    Nested(Box<ExpressionSource>),
}

impl Default for Configuration {
    fn default() -> Self {
        Self(Vec::with_capacity(16))
    }
}

impl Configuration {
    fn with(mut self, name: &'static str, member: Member) -> Self {
        self.0.push((name, member));
        self
    }

    pub fn number(self, name: &'static str, value: usize) -> Self {
        self.with(name, Member::Number(value))
    }

    pub fn flag(self, name: &'static str, value: bool) -> Self {
        self.with(name, Member::Flag(value))
    }

    pub fn alias(self, name: &'static str, value: impl Into<Cow<'static, str>>) -> Self {
        self.with(name, Member::Alias(value.into()))
    }

    /// Adds a nested struct.
    pub fn nested(self, name: &'static str, members: ExpressionSource) -> Self {
        self.with(name, Member::Nested(members.into()))
    }
}

impl Display for Configuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, member)| match member {
            Member::Number(value) => writeln!(f, "    static constexpr int {name} = {value};"),
            Member::Flag(value) => writeln!(f, "    static constexpr bool {name} = {value};"),
            Member::Alias(value) => writeln!(f, "    typedef {value} {name};"),
            Member::Nested(members) => {
                writeln!(f, "    struct {name} {{")?;
                members.to_string().lines().try_for_each(|line| writeln!(f, "        {line}"))?;
                writeln!(f, "    }};")
            }
        })
    }
}

/// What a block of a kernel needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Block {
    pub threads: usize,
    /// What `SHARED_TILES` declares.
    pub shared_bytes: usize,
    /// How many blocks should fit a compute unit's registers.
    pub resident: usize,
    /// How many run together as a `Cluster`.
    pub cluster: usize,
}

impl Block {
    pub fn of(threads: usize) -> Self {
        Self { threads, shared_bytes: 0, resident: 1, cluster: 1 }
    }
}

/// All that makes a kernel.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Specification {
    pub family: &'static Family,
    /// Follows the family's name in the kernel's, for people.
    pub label: String,
    pub block: Block,
    pub configuration: Configuration,
    /// Lets the compiler check our idea of the layout.
    pub argument_bytes: usize,
    pub passing: Passing,
}

/// How a kernel is given its arguments.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Passing {
    ByValue,
    /// By value, and never copied: the copy engine reads tensor maps where they are.
    InPlace,
    ByAddress,
}

/// The kernels that a planner has written.
#[derive(Default)]
pub(crate) struct Kernels(FxHashMap<Specification, Arc<Kernel>>);

impl Kernels {
    pub fn get(&mut self, specification: Specification) -> Arc<Kernel> {
        self.0.entry(specification).or_insert_with_key(|new| Arc::new(Kernel::new(new))).clone()
    }
}

/// Some of one planner's kernels.
#[derive(Default)]
pub(crate) struct KernelSet(FxHashMap<usize, Arc<Kernel>>);

impl KernelSet {
    /// Returns whether any is new.
    pub fn add<'a>(&mut self, kernels: impl Iterator<Item = &'a Arc<Kernel>>) -> bool {
        let before = self.0.len();
        kernels.for_each(|kernel| _ = self.0.entry(Arc::as_ptr(kernel).addr()).or_insert_with(|| kernel.clone()));
        self.0.len() > before
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Kernel>> {
        self.0.values()
    }
}

/// One of each name, in their order.
pub(crate) fn distinct<'a>(kernels: impl Iterator<Item = &'a Arc<Kernel>>) -> Vec<&'a Kernel> {
    let mut kernels: Vec<&Kernel> = kernels.map(Arc::as_ref).collect();
    kernels.sort_by_key(|kernel| &kernel.name);
    kernels.dedup_by_key(|kernel| &kernel.name);
    kernels
}

/// An entry point. Its name is unique to its source.
#[derive(Debug)]
pub(crate) struct Kernel {
    pub name: String,
    pub family: &'static Family,
    pub block: Block,
    text: String,
    /// On the GPU of the plans that use it.
    function: OnceLock<Handle>,
}

impl Kernel {
    /// The name without its hash.
    pub fn label(&self) -> &str {
        self.name.rsplit_once('_').map_or(&self.name, |(label, _)| label)
    }

    pub fn is_loaded(&self) -> bool {
        self.function.get().is_some()
    }

    pub fn function(&self) -> Result<Handle> {
        self.function.get().copied().ok_or_else(|| error!(Internal, "kernel {} is not loaded", self.name))
    }

    pub fn set_function(&self, function: Handle) {
        self.function.get_or_init(|| function);
    }

    fn new(specification: &Specification) -> Self {
        let Specification { family, ref label, block, ref configuration, argument_bytes, passing } = *specification;
        let (in_place, parameter, argument) = match passing {
            Passing::ByValue => ("", " args", "args"),
            Passing::InPlace => ("__grid_constant__ ", " args", "args"),
            Passing::ByAddress => ("", "* __restrict__ args", "megenginelite::fetch_arguments(args)"),
        };
        let Family { name: function, arguments, .. } = family;
        let Block { threads, shared_bytes, resident, cluster } = block;
        let cluster = if cluster > 1 { format!("__cluster_dims__({cluster}, 1, 1) ") } else { String::new() };
        let sizes = Configuration::default().number("THREADS", threads).number("SHARED_BYTES", shared_bytes);
        let members = format!("{configuration}{sizes}");
        let hash = xxh3_64(format!("{function} {resident} {argument} {members}").as_bytes()) >> 16;
        let name = format!("{function}_{label}_{hash:012x}");
        let text = format!(
            "namespace megenginelite::{name}_space {{\nstruct K {{\n{members}}};\n\
             typedef {arguments}<K> Arguments;\n\
             static_assert(sizeof(Arguments) == {argument_bytes}, \"the generator's layout differs\");\n}}\n\
             ENTRY({threads}, {resident}) {cluster}{name}({in_place}const megenginelite::{name}_space::Arguments{parameter}) {{\n    \
                 megenginelite::{function}({argument});\n}}\n"
        );
        Self { name, family, block, text, function: OnceLock::new() }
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
    define("HAS_DOT2", &u8::from(target.is_some_and(|target| target.dot2)));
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
