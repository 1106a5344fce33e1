//! What slots hold, and how instructions take and return it.

use std::fmt;

use crate::{Result, Tensor, Value, bail, error};

/// The contents of a slot: [`Value`]s while tracing, [`Tensor`]s in a host function.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Item<T> {
    #[default]
    Absent,
    Tensor(T),
    List(Vec<T>),
}

impl<T> Item<T> {
    pub fn tensors(&self) -> &[T] {
        match self {
            Self::Absent => &[],
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::List(tensors) => tensors,
        }
    }

    pub(super) fn tensors_mut(&mut self) -> &mut [T] {
        match self {
            Self::Absent => &mut [],
            Self::Tensor(tensor) => std::slice::from_mut(tensor),
            Self::List(tensors) => tensors,
        }
    }

    pub(super) fn into_map<U>(self, mut convert: impl FnMut(T) -> U) -> Item<U> {
        match self {
            Self::Absent => Item::Absent,
            Self::Tensor(tensor) => Item::Tensor(convert(tensor)),
            Self::List(tensors) => Item::List(tensors.into_iter().map(convert).collect()),
        }
    }

    pub fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> Item<U> {
        match self {
            Self::Absent => Item::Absent,
            Self::Tensor(tensor) => Item::Tensor(convert(tensor)),
            Self::List(tensors) => Item::List(tensors.iter().map(convert).collect()),
        }
    }

    pub fn try_map<U>(&self, mut convert: impl FnMut(&T) -> Result<U>) -> Result<Item<U>> {
        Ok(match self {
            Self::Absent => Item::Absent,
            Self::Tensor(tensor) => Item::Tensor(convert(tensor)?),
            Self::List(tensors) => Item::List(tensors.iter().map(convert).collect::<Result<_>>()?),
        })
    }
}

impl<T: fmt::Display> fmt::Display for Item<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("nothing"),
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::List(tensors) => write!(f, "a list of {}", tensors.len()),
        }
    }
}

/// An instruction's inputs, with checked access.
pub struct Arguments<'a, T>(pub &'a [Item<T>]);

impl<T> Clone for Arguments<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Arguments<'_, T> {}

impl<'a, T: Clone> Arguments<'a, T> {
    pub fn len(self) -> usize {
        self.0.len()
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn get(self, index: usize) -> Result<T> {
        self.optional(index)?.ok_or_else(|| error!(InvalidModel, "input {index} is missing"))
    }

    pub fn optional(self, index: usize) -> Result<Option<T>> {
        match self.0.get(index) {
            None | Some(Item::Absent) => Ok(None),
            Some(Item::Tensor(tensor)) => Ok(Some(tensor.clone())),
            Some(Item::List(_)) => bail!(InvalidModel, "input {index} is a list, not a tensor"),
        }
    }

    pub fn list(self, index: usize) -> Result<&'a [T]> {
        match self.0.get(index) {
            Some(Item::List(tensors)) => Ok(tensors),
            _ => bail!(InvalidModel, "input {index} is not a list"),
        }
    }

    /// The first `N` inputs, each a tensor.
    pub fn first<const N: usize>(self) -> Result<[T; N]> {
        let tensors = (0..N).map(|index| self.get(index)).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| tensors[index].clone()))
    }

    /// Every input, each a tensor.
    pub fn all(self) -> Result<Vec<T>> {
        (0..self.len()).map(|index| self.get(index)).collect()
    }
}

/// What a lowering or a host function may return.
pub trait Outputs<T> {
    fn into_items(self) -> Vec<Item<T>>;
}

macro_rules! single_output {
    ($($type:ty),*) => {$(
        impl Outputs<$type> for $type {
            fn into_items(self) -> Vec<Item<Self>> {
                vec![Item::Tensor(self)]
            }
        }
    )*};
}

single_output!(Value, Tensor);

impl<T> Outputs<T> for Item<T> {
    fn into_items(self) -> Vec<Self> {
        vec![self]
    }
}

impl<T, O: Outputs<T>> Outputs<T> for Vec<O> {
    fn into_items(self) -> Vec<Item<T>> {
        self.into_iter().flat_map(O::into_items).collect()
    }
}

impl<T, O: Outputs<T>, const N: usize> Outputs<T> for [O; N] {
    fn into_items(self) -> Vec<Item<T>> {
        Vec::from(self).into_items()
    }
}
