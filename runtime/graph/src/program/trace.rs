//! Turns a run of instructions into a graph.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::assumptions::{Assumption, Assumptions, ExpectedContents, Fetch, NumberPosition, Opener, Part};
use super::held::{Held, Resident, Variable};
use super::{Action, Arguments, Instruction, Item, Program, Slot};
use crate::builder::{Contents, MOST_ELEMENTS, Need};
use crate::size::encode;
use crate::{Builder, Constant, DType, Graph, GraphType, Limits, Op, Result, Size, Table, Tensor, Value, bail, error};

/// A tensor in a slot: the slot, and its position if that holds a list.
pub(super) type Entry = (Slot, usize);

/// Where a tensor that a trace wrote comes from.
pub(super) enum Product {
    Constant(Constant),
    Sizes(Arc<Table>),
    /// It is what the segment read there.
    Forwarded(Entry),
    Output(usize),
}

/// How a segment's graph connects to the slots.
pub(super) struct Wiring {
    /// One for each of the graph's inputs.
    pub inputs: Vec<Entry>,
    pub writes: Vec<(Slot, Item<Product>)>,
    /// If the program ends here: which of its outputs each of the graph's is.
    pub delivers: Option<Vec<usize>>,
    /// The position at which the program goes on.
    pub end: usize,
}

pub(super) struct Tracer<'a, R> {
    program: &'a Program,
    /// The slots when the trace began.
    before: &'a [Variable<Held<R>>],
    opener: Opener<'a>,
    fetch: &'a mut Fetch<'a, R>,
    pub builder: Builder,
    pub slots: FxHashMap<Slot, Item<Value>>,
    reads: Vec<(Slot, Item<Assumption>)>,
    /// For each of the builder's inputs, positions in `reads` and in the item there.
    inputs: Vec<[usize; 2]>,
    writes: BTreeSet<Slot>,
}

impl<'a, R: Resident> Tracer<'a, R> {
    pub fn new(
        program: &'a Program,
        before: &'a [Variable<Held<R>>],
        opener: Opener<'a>,
        fetch: &'a mut Fetch<'a, R>,
        limits: Limits,
    ) -> Self {
        let (slots, reads, inputs, writes) = Default::default();
        let mut builder = Builder::new(limits);
        if program.local_errors {
            builder.keep_errors_local();
        }
        builder.has_state = program.states > 0;
        Self { program, before, opener, fetch, builder, slots, reads, inputs, writes }
    }

    /// Traces from `start` for as long as no result is needed. `lifetimes` are the program's.
    pub fn segment(&mut self, start: usize, lifetimes: &[usize]) -> Result<(Graph, Wiring)> {
        let program = self.program;
        if start == 0 {
            self.read_inputs()?;
        }
        let end = self.advance(start)?;
        let (is_last, is_whole) = (end == program.instructions.len(), start == 0 && end == program.instructions.len());
        let (mut outputs, mut delivers) = (Vec::new(), Vec::new());
        let mut live: BTreeSet<_> = self.writes.iter().copied().filter(|slot| lifetimes[slot.0] > end).collect();
        for (number, port) in program.outputs.iter().enumerate().filter(|_| is_last) {
            if is_whole || self.writes.contains(&port.slot) {
                let value = port.tensor(self.read(port.slot)?)?;
                if is_whole || self.product_without_kernel(value).is_none() {
                    outputs.push(value);
                    delivers.push(number);
                    live.remove(&port.slot);
                }
            }
        }
        let mut numbers = FxHashMap::default();
        let mut produce = |&value: &Value| {
            self.product_without_kernel(value).unwrap_or_else(|| {
                Product::Output(*numbers.entry(value).or_insert_with(|| {
                    outputs.push(value);
                    outputs.len() - 1
                }))
            })
        };
        let writes = live.iter().map(|slot| (*slot, self.slots[slot].map(&mut produce))).collect();
        let mut graph = std::mem::take(&mut self.builder).finish(&outputs);
        let kept = if is_whole { (0..self.inputs.len()).collect() } else { graph.drop_unread_inputs() };
        let inputs = kept.into_iter().map(|input| self.entry(input)).collect();
        Ok((graph, Wiring { inputs, writes, delivers: is_last.then_some(delivers), end }))
    }

    /// What the trace has relied on so far.
    pub fn into_assumptions(self) -> Assumptions {
        Assumptions { symbols: self.opener.symbols(), reads: self.reads }
    }

    /// Makes the program's inputs the graph's, in order.
    pub fn read_inputs(&mut self) -> Result<()> {
        self.program.inputs.iter().try_for_each(|port| self.read(port.slot).map(drop))
    }

    fn entry(&self, input: usize) -> Entry {
        let [read, entry] = self.inputs[input];
        (self.reads[read].0, entry)
    }

    fn product_without_kernel(&self, value: Value) -> Option<Product> {
        match &self.builder.node(value).op {
            Op::Constant(constant) => Some(Product::Constant(constant.clone())),
            Op::Table(table) if table.elements().is_some() => Some(Product::Sizes(table.clone())),
            &Op::Input(input) if input < self.inputs.len() => Some(Product::Forwarded(self.entry(input))),
            _ => None,
        }
    }

    pub fn read(&mut self, slot: Slot) -> Result<Item<Value>> {
        if let Some(item) = self.slots.get(&slot) {
            return Ok(item.clone());
        }
        let item = match self.program.as_constant(slot) {
            Some(constant) => Item::Tensor(self.builder.constant(constant.clone())?),
            None => {
                let (held, mut entries) = (self.before[slot.0].to_item(), 0..);
                let read = held.try_map(|held| self.read_tensor(held, (slot, entries.next().unwrap_or(0))))?;
                let values = read.map(|(value, _)| *value);
                self.reads.push((slot, read.into_map(|(_, assumption)| assumption)));
                values
            }
        };
        self.slots.insert(slot, item.clone());
        Ok(item)
    }

    fn read_tensor(&mut self, held: &Held<R>, (slot, entry): Entry) -> Result<(Value, Assumption)> {
        if let Held::Constant(constant) = held {
            return Ok((self.builder.constant(constant.clone())?, Assumption::Constant(constant.clone())));
        }
        let (dtype, axes) = (held.ty().dtype(), held.ty().shape().iter().enumerate());
        let open = |(axis, &size): (usize, &usize)| {
            self.opener.open(NumberPosition { slot, entry, part: Part::Axis(axis) }, size as i64)
        };
        let (sizes, shape): (Vec<_>, _) = axes.map(open).unzip();
        let ty = GraphType::of(dtype, sizes)?;
        if let Held::Sizes(tensor) = held
            && is_few_integers(tensor)
        {
            let (elements, contents) = self.open_elements(tensor, (slot, entry));
            return Ok((
                self.builder.encoded(ty.evaluate(Size::pin)?.into(), elements)?,
                Assumption::Data { dtype, shape, contents },
            ));
        }
        self.inputs.push([self.reads.len(), entry]);
        Ok((self.builder.input(ty)?, Assumption::Data { dtype, shape, contents: ExpectedContents::Any }))
    }

    fn open_elements(&mut self, tensor: &Tensor, (slot, entry): Entry) -> (Vec<Size>, ExpectedContents) {
        let open =
            |at| self.opener.open(NumberPosition { slot, entry, part: Part::Element(at) }, encode(tensor.get(at)));
        let (sizes, expected) = (0..tensor.count()).map(open).unzip();
        (sizes, ExpectedContents::Elements(expected))
    }

    /// Tells the builder what one of its inputs holds. False if there is no data.
    fn supply(&mut self, input: usize) -> Result<bool> {
        let Some(&[read, entry]) = self.inputs.get(input) else { return Ok(false) };
        let slot = self.reads[read].0;
        let Some(tensor) = (self.fetch)(&self.before[slot.0].entry(entry)?)? else { return Ok(false) };
        let (contents, expected) = if is_few_integers(&tensor) {
            let (sizes, expected) = self.open_elements(&tensor, (slot, entry));
            (Contents::Sizes(sizes), expected)
        } else {
            (Contents::Tensor(tensor.clone()), ExpectedContents::Exactly(tensor))
        };
        if let Assumption::Data { contents, .. } = &mut self.reads[read].1.tensors_mut()[entry] {
            *contents = expected;
        }
        self.builder.supply(input, contents);
        Ok(true)
    }

    /// Whether `slot` holds only constants or, with `or_sizes`, sizes. This does not make the trace depend on it.
    fn is_constant(&self, slot: Slot, or_sizes: bool) -> bool {
        let is_known = |&value: &Value| match &self.builder.node(value).op {
            Op::Table(table) => or_sizes && table.elements().is_some(),
            op => matches!(op, Op::Constant(_)),
        };
        match (self.slots.get(&slot), &self.before[slot.0]) {
            (Some(item), _) => item.tensors().iter().all(is_known),
            (None, Variable::Absent | Variable::Tensor(Held::Constant(_))) => true,
            (None, _) => false,
        }
    }

    /// A list that grows from trip to trip would make every trip's trace differ, so the machine handles it.
    fn is_untouched_list(&self, slot: Slot) -> bool {
        !self.slots.contains_key(&slot) && matches!(self.before[slot.0], Variable::List(_))
    }

    pub fn is_traceable(&self, Instruction { inputs, action, .. }: &Instruction) -> bool {
        let has_untouched_list = || inputs.iter().any(|&slot| self.is_untouched_list(slot));
        match action {
            Action::Lower { .. } | Action::Jump(_) => true,
            Action::Move => !has_untouched_list(),
            Action::List(op) => {
                let position = op.position_input().and_then(|input| inputs.get(input));
                !has_untouched_list() && position.is_none_or(|&slot| self.is_constant(slot, false))
            }
            Action::Host { pure: true, .. } => inputs.iter().all(|&slot| self.is_constant(slot, false)),
            Action::JumpUnless(_) => inputs.iter().all(|&slot| self.is_constant(slot, true)),
            Action::Host { pure: false, .. } | Action::Stack(_) | Action::Repeat(_) => false,
        }
    }

    /// Returns the position of the first instruction that cannot be traced.
    pub fn advance(&mut self, mut position: usize) -> Result<usize> {
        while let Some(instruction) = self.program.instructions.get(position).filter(|next| self.is_traceable(next)) {
            let Some(next) = self.trace(instruction, position)? else { break };
            position = next;
        }
        Ok(position)
    }

    /// Traces one instruction, and returns the next position; `None` if that needs data which is not at hand.
    pub fn trace(&mut self, instruction: &Instruction, position: usize) -> Result<Option<usize>> {
        let inputs = instruction.inputs.iter().map(|&slot| self.read(slot)).collect::<Result<Vec<_>>>()?;
        self.builder.set_origin(instruction.name.clone());
        let step = loop {
            let step = self.step(instruction, position, &inputs);
            match self.builder.take_need() {
                None => break step,
                Some(Need::Input(input)) if self.supply(input)? => {}
                Some(_) => return Ok(None),
            }
        };
        let types = inputs.iter().map(|item| item.map(|&value| self.builder.ty(value)));
        let (results, next) = step.map_err(|error| instruction.locate(error, types))?;
        for (slot, item) in instruction.assign(results)? {
            self.slots.insert(slot, item);
            self.writes.insert(slot);
        }
        Ok(Some(next))
    }

    fn step(
        &mut self,
        instruction: &Instruction,
        position: usize,
        inputs: &[Item<Value>],
    ) -> Result<(Vec<Item<Value>>, usize)> {
        let builder = &mut self.builder;
        match &instruction.action {
            Action::Lower { lowering, .. } => Ok((lowering(builder, Arguments(inputs))?, position + 1)),
            Action::Move => Ok((inputs.to_vec(), position + 1)),
            Action::List(op) => {
                let at = op.position_input().map_or(Ok(None), |input| Arguments(inputs).optional(input))?;
                let at = at.map(|at| builder.known_item(at)).transpose()?;
                let inputs: Vec<_> = inputs.iter().cloned().map(Variable::from).collect();
                let results = op.apply(&inputs, at, |length| builder.scalar(length, DType::I64))?;
                Ok((results.iter().map(Variable::to_item).collect(), position + 1))
            }
            _ => {
                let tensors = inputs.iter().map(|item| item.try_map(|&value| builder.known(value)));
                let (results, next) = instruction.on_host(position, &tensors.collect::<Result<Vec<_>>>()?)?;
                let results = results.iter().map(|item| item.try_map(|tensor| builder.tensor(tensor.clone())));
                Ok((results.collect::<Result<_>>()?, next))
            }
        }
    }
}

fn is_few_integers(tensor: &Tensor) -> bool {
    tensor.dtype().is_integer() && tensor.count() <= MOST_ELEMENTS
}

impl<T: Clone> Variable<T> {
    /// The tensor, or this entry of the list.
    pub(super) fn entry(&self, entry: usize) -> Result<T> {
        let found = match self {
            Self::Absent => None,
            Self::Tensor(tensor) => Some(tensor.clone()),
            Self::List(list) => list.entries().get(entry).cloned(),
        };
        found.ok_or_else(|| error!(Internal, "a segment's input is gone"))
    }
}

impl super::Port {
    pub(super) fn tensor<T>(&self, item: Item<T>) -> Result<T> {
        match item {
            Item::Tensor(tensor) => Ok(tensor),
            Item::List(_) => bail!(Unsupported, "output {:?} is a list, not a tensor", self.name),
            Item::Absent => bail!(InvalidModel, "nothing computes output {:?}", self.name),
        }
    }
}

impl Instruction {
    /// Runs a host function or a forward jump: its results, and the next position.
    pub(super) fn on_host(&self, position: usize, inputs: &[Item<Tensor>]) -> Result<(Vec<Item<Tensor>>, usize)> {
        match self.action {
            Action::Host { ref function, .. } => Ok((function(Arguments(inputs))?, position + 1)),
            Action::JumpUnless(_) if Arguments(inputs).get(0)?.item()?.to_f64() != 0.0 => {
                Ok((Vec::new(), position + 1))
            }
            Action::Jump(target) | Action::JumpUnless(target) if target > position => Ok((Vec::new(), target)),
            _ => bail!(Internal, "not a host function or a forward jump"),
        }
    }
}
