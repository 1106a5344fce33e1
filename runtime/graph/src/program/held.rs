//! What slots hold while a program runs.

use std::cell::{Ref, RefCell};
use std::rc::Rc;

use super::Item;
use crate::{Constant, Tensor, TensorType};

/// A tensor that an [`Executor`](super::Executor) keeps where its kernels can read it. Clones share the data.
pub trait Resident: Clone {
    fn ty(&self) -> &TensorType;
}

impl Resident for Tensor {
    fn ty(&self) -> &TensorType {
        self.ty()
    }
}

/// A tensor between two segments.
#[derive(Clone)]
pub enum Held<R> {
    Constant(Constant),
    /// The result of shape arithmetic, which the next segment goes on with.
    Sizes(Tensor),
    Host(Tensor),
    Resident(R),
    /// Only a type, as when planning before there is data.
    Blank(TensorType),
}

impl<R: Resident> Held<R> {
    pub fn ty(&self) -> &TensorType {
        match self {
            Self::Constant(constant) => constant.ty(),
            Self::Sizes(tensor) | Self::Host(tensor) => tensor.ty(),
            Self::Resident(resident) => resident.ty(),
            Self::Blank(ty) => ty,
        }
    }
}

/// An [`Item`] whose list is cheap to copy and to append to.
#[derive(Clone, Default)]
pub(super) enum Variable<T> {
    #[default]
    Absent,
    Tensor(T),
    List(SharedList<T>),
}

impl<T: Clone> Variable<T> {
    pub fn to_item(&self) -> Item<T> {
        match self {
            Self::Absent => Item::Absent,
            Self::Tensor(tensor) => Item::Tensor(tensor.clone()),
            Self::List(list) => Item::List(list.entries().to_vec()),
        }
    }
}

impl<T> From<Item<T>> for Variable<T> {
    fn from(item: Item<T>) -> Self {
        match item {
            Item::Absent => Self::Absent,
            Item::Tensor(tensor) => Self::Tensor(tensor),
            Item::List(entries) => Self::List(SharedList { len: entries.len(), entries: Rc::new(entries.into()) }),
        }
    }
}

/// The first `len` of some entries. The longest of the lists that share them grows in place.
#[derive(Clone)]
pub(super) struct SharedList<T> {
    entries: Rc<RefCell<Vec<T>>>,
    len: usize,
}

impl<T: Clone> SharedList<T> {
    pub fn entries(&self) -> Ref<'_, [T]> {
        Ref::map(self.entries.borrow(), |entries| &entries[..self.len])
    }

    /// This list with `removed` entries from `at` on replaced by `added`.
    pub fn spliced(&self, at: usize, removed: usize, added: Option<T>) -> Self {
        let len = self.len - removed + usize::from(added.is_some());
        if at + removed == self.len && (added.is_none() || at == self.entries.borrow().len()) {
            self.entries.borrow_mut().extend(added);
            return Self { entries: self.entries.clone(), len };
        }
        let entries = [&self.entries()[..at], added.as_slice(), &self.entries()[at + removed..]].concat();
        Self { entries: Rc::new(entries.into()), len }
    }
}
