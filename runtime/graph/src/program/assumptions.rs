//! What a trace assumes of the tensors that it reads, and which of their sizes it leaves open.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::held::{Held, Resident, Variable};
use super::{Item, Slot};
use crate::size::encode;
use crate::{Constant, DType, Result, Size, Tensor};

/// The value of each of a family's symbols.
pub(super) type Symbols = SmallVec<[i64; 4]>;

#[derive(Clone, Copy)]
pub(super) enum Expected {
    Number(i64),
    Symbol(usize),
}

pub(super) enum Assumption {
    Constant(Constant),
    Data { dtype: DType, shape: Vec<Expected>, contents: ExpectedContents },
}

pub(super) enum ExpectedContents {
    Any,
    Elements(Vec<Expected>),
    Exactly(Tensor),
}

/// Gives a tensor's contents, or `None` when planning without data.
pub(super) type Fetch<'a, R> = dyn FnMut(&Held<R>) -> Result<Option<Tensor>> + 'a;

pub(super) struct Assumptions {
    pub reads: Vec<(Slot, Item<Assumption>)>,
    pub symbols: usize,
}

impl Assumptions {
    /// The symbols' values in `slots`, if all else is as assumed. The family's guards are yet to be checked.
    pub fn bind<R: Resident>(&self, slots: &[Variable<Held<R>>], fetch: &mut Fetch<R>) -> Result<Option<Symbols>> {
        let mut symbols = Bound(smallvec::smallvec![UNBOUND; self.symbols]);
        // Contents may have to come from a device, so every type is looked at first.
        for with_contents in [false, true] {
            let mut holds = |assumed: &Assumption, held: &Held<R>| match with_contents {
                false => Ok(symbols.bind_type(assumed, held)),
                true => symbols.bind_contents(assumed, held, fetch),
            };
            for (slot, assumed) in &self.reads {
                let all_hold = match (assumed, &slots[slot.0]) {
                    (Item::Absent, Variable::Absent) => true,
                    (Item::Tensor(assumed), Variable::Tensor(held)) => holds(assumed, held)?,
                    (Item::List(assumed), Variable::List(list)) if assumed.len() == list.entries().len() => {
                        let entries = list.entries();
                        let mut pairs = assumed.iter().zip(&*entries);
                        pairs.try_fold(true, |so_far, (assumed, held)| Ok(so_far && holds(assumed, held)?))?
                    }
                    _ => false,
                };
                if !all_hold {
                    return Ok(None);
                }
            }
        }
        Ok(Some(symbols.0))
    }

    pub fn reads_contents(&self) -> bool {
        let mut all = self.reads.iter().flat_map(|(_, item)| item.tensors());
        !all.all(|assumed| {
            matches!(assumed, Assumption::Constant(_) | Assumption::Data { contents: ExpectedContents::Any, .. })
        })
    }
}

/// No symbol may have this value.
const UNBOUND: i64 = i64::MIN;

struct Bound(Symbols);

impl Bound {
    fn bind(&mut self, expected: Expected, value: i64) -> bool {
        match expected {
            Expected::Number(number) => number == value,
            Expected::Symbol(symbol) => {
                let earlier = std::mem::replace(&mut self.0[symbol], value);
                value != UNBOUND && [UNBOUND, value].contains(&earlier)
            }
        }
    }

    fn bind_type<R: Resident>(&mut self, assumed: &Assumption, held: &Held<R>) -> bool {
        match (assumed, held) {
            (Assumption::Constant(assumed), Held::Constant(constant)) => assumed == constant,
            (Assumption::Constant(_), _) | (_, Held::Constant(_)) => false,
            (Assumption::Data { dtype, shape, .. }, _) => {
                let ty = held.ty();
                let mut sizes = shape.iter().zip(ty.shape());
                (*dtype, shape.len()) == (ty.dtype(), ty.rank())
                    && sizes.all(|(&expected, &size)| self.bind(expected, size as i64))
            }
        }
    }

    fn bind_contents<R: Resident>(
        &mut self,
        assumed: &Assumption,
        held: &Held<R>,
        fetch: &mut Fetch<R>,
    ) -> Result<bool> {
        Ok(match assumed {
            Assumption::Constant(_) | Assumption::Data { contents: ExpectedContents::Any, .. } => true,
            Assumption::Data { contents: ExpectedContents::Exactly(tensor), .. } => {
                fetch(held)?.as_ref() == Some(tensor)
            }
            Assumption::Data { contents: ExpectedContents::Elements(elements), .. } => {
                fetch(held)?.is_some_and(|tensor| {
                    elements.len() == tensor.count()
                        && elements
                            .iter()
                            .enumerate()
                            .all(|(at, &expected)| self.bind(expected, encode(tensor.get(at))))
                })
            }
        })
    }
}

/// Which number of which tensor a segment reads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct NumberPosition {
    pub slot: Slot,
    /// The tensor's position in a list.
    pub entry: usize,
    pub part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Axis(usize),
    Element(usize),
}

/// What the traces of one segment have read. A number is opened once it has changed: a model that keeps its shapes
/// has everything folded, and one that does not is traced a second time.
#[derive(Default)]
pub(super) struct History {
    seen: FxHashMap<NumberPosition, Seen>,
    /// Whether axes are open from the first trace on.
    pub opens_at_once: bool,
}

#[derive(Clone, Copy)]
struct Seen {
    latest: i64,
    has_changed: bool,
    /// A hash of its changes. Numbers that have always been equal share a symbol, as an input and its mask do.
    changes: u64,
}

/// Opens the symbols of one trace.
pub(super) struct Opener<'a> {
    history: &'a mut History,
    symbols: FxHashMap<(i64, u64), (Size, usize)>,
}

impl<'a> Opener<'a> {
    pub fn new(history: &'a mut History) -> Self {
        Self { history, symbols: FxHashMap::default() }
    }

    pub fn symbols(&self) -> usize {
        self.symbols.len()
    }

    pub fn open(&mut self, source: NumberPosition, value: i64) -> (Size, Expected) {
        let is_axis = matches!(source.part, Part::Axis(_));
        let has_changed = is_axis && self.history.opens_at_once;
        let seen =
            self.history.seen.entry(source).or_insert(Seen { latest: value, has_changed, changes: is_axis.into() });
        if seen.latest != value {
            *seen =
                Seen { latest: value, has_changed: true, changes: FxBuildHasher.hash_one((seen.changes, seen.latest)) };
        }
        let least = if is_axis { Size::SHORTEST_OPEN } else { -Size::LARGEST_OPEN };
        if !seen.has_changed || !(least..=Size::LARGEST_OPEN).contains(&value) {
            return (value.into(), Expected::Number(value));
        }
        let (next, open) = (self.symbols.len(), if is_axis { Size::open_axis } else { Size::open_number });
        let (size, symbol) = *self.symbols.entry((value, seen.changes)).or_insert_with(|| (open(value), next));
        (size, Expected::Symbol(symbol))
    }
}
