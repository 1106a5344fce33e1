//! What a model declares about its inputs and outputs.

use std::fmt;

use crate::{DType, Error, Metadata, Result};

/// A model's inputs and outputs. See [`NetworkBuilder::inspect`](crate::NetworkBuilder::inspect).
///
/// ```
/// let info = megenginelite::Network::builder().inspect("tests/models/linear.mge")?;
/// assert_eq!(info.inputs[0].to_string(), "x: f32 [1, 2]");
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelInfo {
    /// In the model's order. Upstream's library lists them in an order of its own.
    pub inputs: Vec<IoInfo>,
    /// In the model's order.
    pub outputs: Vec<IoInfo>,
    /// What else the file says.
    pub metadata: Metadata,
}

/// One input or output, as the model declares it.
///
/// A `.mge` file records the shapes that it was dumped with, and often runs with others too.
///
/// ```
/// use megenginelite::{DType, Dim, Network};
///
/// let network = Network::load("tests/models/linear.mge")?;
/// let x = &network.inputs()[0];
/// assert_eq!((x.name.as_str(), x.dtype), ("x", Some(DType::F32)));
/// assert_eq!(x.dims, Some(vec![Dim::Fixed(1), Dim::Fixed(2)]));
/// # Ok::<(), megenginelite::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IoInfo {
    /// Its name. It comes from the file, so escape it before printing it or making a path of it.
    pub name: String,
    /// `None` if only a run can tell.
    pub dtype: Option<DType>,
    /// `None` if only a run can tell the rank.
    pub dims: Option<Vec<Dim>>,
}

/// The size of one axis, as the model declares it. See [`IoInfo`] for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// A number.
    Fixed(usize),
    /// Left open under a name, such as `batch`.
    Named(String),
    /// Left open.
    Unknown,
}

impl IoInfo {
    /// The shape, if every dimension is a number.
    pub fn shape(&self) -> Option<Vec<usize>> {
        self.dims.as_ref()?.iter().map(|dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None }).collect()
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.escape_debug().fmt(f),
            Self::Unknown => f.write_str("?"),
        }
    }
}

impl fmt::Display for IoInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = self.dtype.map_or("?".into(), |dtype| dtype.to_string());
        let dims = self.dims.as_ref().map(|dims| dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "));
        write!(f, "{}: {dtype} [{}]", self.name.escape_debug(), dims.as_deref().unwrap_or("..."))
    }
}

mod sealed {
    pub trait Sealed: std::fmt::Debug {
        fn position(&self, among: &[super::IoInfo]) -> Option<usize>;

        fn name(&self) -> Option<&str> {
            None
        }
    }
}

/// Picks an input or output: by name with a string, or by position with a `usize`. Sealed.
///
/// ```
/// use megenginelite::{Network, Tensor};
///
/// let mut network = Network::load("tests/models/linear.mge")?;
/// network.bind().input(0, &Tensor::<f32>::zeros([1, 2])?).run()?;
/// assert_eq!(network.output::<f32>(0)?.as_ptr(), network.output::<f32>("y")?.as_ptr());
/// # Ok::<(), megenginelite::Error>(())
/// ```
pub trait IoKey: sealed::Sealed {}

impl<K: sealed::Sealed + ?Sized> IoKey for K {}

impl sealed::Sealed for usize {
    fn position(&self, among: &[IoInfo]) -> Option<usize> {
        (*self < among.len()).then_some(*self)
    }
}

impl sealed::Sealed for str {
    fn position(&self, among: &[IoInfo]) -> Option<usize> {
        among.iter().position(|io| io.name == self)
    }

    fn name(&self) -> Option<&str> {
        Some(self)
    }
}

impl sealed::Sealed for String {
    fn position(&self, among: &[IoInfo]) -> Option<usize> {
        self.as_str().position(among)
    }

    fn name(&self) -> Option<&str> {
        Some(self)
    }
}

impl<K: sealed::Sealed + ?Sized> sealed::Sealed for &K {
    fn position(&self, among: &[IoInfo]) -> Option<usize> {
        (**self).position(among)
    }

    fn name(&self) -> Option<&str> {
        (**self).name()
    }
}

impl ModelInfo {
    pub(super) fn input_index(&self, key: &dyn IoKey) -> Result<usize> {
        find("input", key, &self.inputs).map_err(|error| match key.name() {
            Some(name) if self.metadata.inputs_with_defaults.iter().any(|input| input == name) => Error::invalid(
                format!("input {name:?} was loaded as a constant; to set it, load with `override_default({name:?})`"),
            ),
            _ => error,
        })
    }

    pub(super) fn output_index(&self, key: &dyn IoKey) -> Result<usize> {
        find("output", key, &self.outputs)
    }
}

fn find(what: &str, key: &dyn IoKey, among: &[IoInfo]) -> Result<usize> {
    key.position(among).ok_or_else(|| {
        Error::invalid(format!("the model has no {what} {key:?}; its {what}s are: {}", list_names(among.iter())))
    })
}

/// Quotes names for a message, up to a line or two of them.
pub(super) fn list_names<'a>(items: impl Iterator<Item = &'a IoInfo>) -> String {
    const SHOWN: usize = 12;
    const LONGEST: usize = 120;
    let quote = |name: &str| match name.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}...", &name[..end]),
        None => format!("{name:?}"),
    };
    let mut names: Vec<_> = items.map(|io| quote(&io.name)).collect();
    if names.len() > SHOWN {
        let rest = names.split_off(SHOWN).len();
        names.push(format!("and {rest} more"));
    }
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
