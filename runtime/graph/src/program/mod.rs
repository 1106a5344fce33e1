//! A model as its reader leaves it: instructions over numbered slots, good for any input shapes.

mod assumptions;
mod cache;
mod executor;
mod held;
mod inference;
mod item;
mod list;
mod machine;
mod metadata;
mod scan;
mod segments;
mod trace;

use std::fmt;
use std::sync::Arc;

pub use cache::{Footprint, OpenAxes, PlanCache};
pub use executor::{Ahead, Destination, Executor, MakePlan, StatePorts};
pub use held::{Held, Resident};
pub use item::{Arguments, Item, Outputs};
pub use list::ListOp;
pub use metadata::Metadata;
pub use scan::ScanBody;
pub use segments::Rehearsal;

use crate::{Builder, Constant, DType, Error, GraphType, Result, Tensor, TensorType, Value, ensure};

/// A variable of the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(usize);

/// One axis of a declared shape.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// No other size is accepted.
    Fixed(usize),
    /// The size that the model was saved with; others may work.
    Usual(usize),
    /// Any size. The name may be empty.
    Named(String),
}

/// An input or output of a model.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub slot: Slot,
    /// Known for every input. For an output, `None` leaves it to be found by tracing.
    pub dtype: Option<DType>,
    /// `None` when even the rank is open.
    pub shape: Option<Vec<Dim>>,
}

type Lowering = dyn Fn(&mut Builder, Arguments<'_, Value>) -> Result<Vec<Item<Value>>> + Send + Sync;
type HostFunction = dyn Fn(Arguments<'_, Tensor>) -> Result<Vec<Item<Tensor>>> + Send + Sync;
type HostTypes =
    dyn Fn(&mut Builder, Arguments<'_, Value>, Option<usize>) -> Result<Vec<Option<GraphType>>> + Send + Sync;

/// What an instruction does. Jump targets are positions of instructions; the program's length is its end.
#[derive(Clone)]
pub enum Action {
    /// Lowers the operator to the graph's. See [`Action::lower`].
    Lower {
        lowering: Arc<Lowering>,
        /// Whether its one result has the first input's type, even where the others' types depend on data.
        keeps_type: bool,
    },
    /// Computes on the CPU, between two segments. With `pure`, it is folded when its inputs are constants.
    Host {
        function: Arc<HostFunction>,
        pure: bool,
        types: Option<Arc<HostTypes>>,
        /// Set if all that it does is to read its input's bits as this dtype. See [`Action::reinterpret`].
        reinterprets: Option<DType>,
    },
    List(ListOp),
    /// Joins the tensors of a list, which are alike, along a new first axis. An empty list gives a tensor of this type.
    Stack(TensorType),
    /// Copies each input to the output in the same position, all at once.
    Move,
    /// Goes forwards.
    Jump(usize),
    /// Goes forwards if the only input, of one element, is 0.
    JumpUnless(usize),
    /// Goes back to the start of a loop. The inputs are the slots that change from trip to trip: they stop being
    /// constants, so that later trips share one plan. They must be written before the loop too.
    Repeat(usize),
}

impl Action {
    /// `lowering` may return one value, an array or `Vec` of them, or [`Item`]s; outputs beyond those that the
    /// instruction has slots for are dropped.
    pub fn lower<O: Outputs<Value>>(
        lowering: impl Fn(&mut Builder, Arguments<'_, Value>) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        Self::Lower {
            lowering: Arc::new(move |builder, arguments| lowering(builder, arguments).map(O::into_items)),
            keeps_type: false,
        }
    }

    /// [`Self::lower`], for an operator that gives its first input with some elements changed.
    pub fn update(
        lowering: impl Fn(&mut Builder, Arguments<'_, Value>) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        Self::Lower {
            lowering: Arc::new(move |builder, arguments| lowering(builder, arguments).map(Value::into_items)),
            keeps_type: true,
        }
    }

    /// A pure host function, for an operator whose result's shape depends on data or that no graph can express.
    pub fn host<O: Outputs<Tensor>>(
        function: impl Fn(Arguments<'_, Tensor>) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        Self::Host {
            function: Arc::new(move |arguments| function(arguments).map(O::into_items)),
            pure: true,
            types: None,
            reinterprets: None,
        }
    }

    /// A host function that gives its input's bits another dtype. A tensor that a back end holds stays where it is.
    pub fn reinterpret(dtype: DType) -> Self {
        let function =
            Arc::new(move |args: Arguments<Tensor>| args.get(0)?.reinterpret(dtype).map(Outputs::into_items));
        Self::Host { function, pure: true, types: None, reinterprets: Some(dtype) }
    }

    /// Makes a host function run every time, as a random one must.
    #[must_use]
    pub fn impure(mut self) -> Self {
        if let Self::Host { pure, .. } = &mut self {
            *pure = false;
        }
        self
    }

    /// Says what types a host function's results have, for layouts before the first run and for preparing. `types` is
    /// given the count that comes from data, such as of the boxes kept, if one is assumed. Without it, a result that
    /// depends on the count has the type `None`.
    #[must_use]
    pub fn with_types(
        self,
        types: impl Fn(&mut Builder, Arguments<'_, Value>, Option<usize>) -> Result<Vec<Option<GraphType>>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        match self {
            Self::Host { function, pure, reinterprets, .. } => {
                Self::Host { function, pure, types: Some(Arc::new(types)), reinterprets }
            }
            other => other,
        }
    }
}

#[derive(Clone)]
pub struct Instruction {
    /// The node's name in the file.
    pub name: Arc<str>,
    /// The operator's name in the file.
    pub operator: Arc<str>,
    /// A slot that nothing has written is [`Item::Absent`]: use a fresh one for an omitted input.
    pub inputs: Vec<Slot>,
    pub outputs: Vec<Slot>,
    pub action: Action,
}

impl Instruction {
    /// Adds the node and what it was given to `error`.
    fn locate(&self, error: Error, inputs: impl Iterator<Item = Item<impl fmt::Display>>) -> Error {
        const SHOWN: usize = 6;
        let mut given: Vec<_> = inputs.take(SHOWN).map(|item| item.to_string()).collect();
        if self.inputs.len() > SHOWN {
            given.push("...".into());
        }
        error.context(format_args!("node {:?} ({} of {})", self.name, self.operator, given.join(", ")))
    }

    /// Pairs the results with their slots.
    fn assign<T>(&self, results: Vec<T>) -> Result<impl Iterator<Item = (Slot, T)>> {
        let (made, wanted) = (results.len(), self.outputs.len());
        ensure!(
            made >= wanted,
            InvalidModel,
            "node {:?} ({}) has {made} outputs, not {wanted}",
            self.name,
            self.operator
        );
        Ok(self.outputs.iter().copied().zip(results))
    }
}

/// Readers fill the public fields, taking slots from [`Program::slot`] and [`Program::constant`].
#[derive(Clone, Default)]
pub struct Program {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub instructions: Vec<Instruction>,
    pub metadata: Metadata,
    /// See [`Builder::keep_errors_local`].
    pub local_errors: bool,
    /// How many of the last inputs are fed, at the next run, by as many of the last outputs.
    pub states: usize,
    /// One entry for each slot.
    constants: Vec<Option<Constant>>,
}

impl Program {
    /// A new slot.
    pub fn slot(&mut self) -> Slot {
        self.constants.push(None);
        Slot(self.constants.len() - 1)
    }

    /// A new slot that always holds `constant`. No instruction may write it.
    pub fn constant(&mut self, constant: Constant) -> Slot {
        self.constants.push(Some(constant));
        Slot(self.constants.len() - 1)
    }

    pub fn as_constant(&self, slot: Slot) -> Option<&Constant> {
        self.constants[slot.0].as_ref()
    }

    /// The size of all constants together.
    pub fn constant_bytes(&self) -> usize {
        self.constants.iter().flatten().map(|constant| constant.ty().bytes()).sum()
    }

    /// Drops the instructions of a program without jumps that no output needs.
    pub fn prune(&mut self) {
        let jumps = |action: &Action| matches!(action, Action::Jump(_) | Action::JumpUnless(_) | Action::Repeat(_));
        if self.instructions.iter().any(|instruction| jumps(&instruction.action)) {
            return;
        }
        let mut needed = vec![false; self.constants.len()];
        self.outputs.iter().for_each(|port| needed[port.slot.0] = true);
        self.instructions.reverse();
        self.instructions.retain(|Instruction { inputs, outputs, .. }| {
            let keep = outputs.is_empty() || outputs.iter().any(|slot| needed[slot.0]);
            inputs.iter().for_each(|slot| needed[slot.0] |= keep);
            keep
        });
        self.instructions.reverse();
    }

    /// For each slot, one past the last position at which its contents can matter.
    fn lifetimes(&self) -> Vec<usize> {
        let (mut born, mut ends) = (vec![usize::MAX; self.constants.len()], vec![0; self.constants.len()]);
        self.inputs.iter().for_each(|port| born[port.slot.0] = 0);
        for (position, instruction) in self.instructions.iter().enumerate() {
            instruction.inputs.iter().for_each(|slot| ends[slot.0] = position + 1);
            instruction.outputs.iter().for_each(|slot| born[slot.0] = born[slot.0].min(position + 1));
            if let Action::Repeat(start) = instruction.action {
                // The next trip reads again whatever came from before the loop.
                let read = self.instructions[start.min(position)..position].iter().flat_map(|inside| &inside.inputs);
                read.filter(|slot| born[slot.0] <= start).for_each(|slot| ends[slot.0] = position + 1);
            }
        }
        self.outputs.iter().for_each(|port| ends[port.slot.0] = usize::MAX);
        ends
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}
