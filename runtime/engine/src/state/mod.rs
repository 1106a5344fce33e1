//! Tensors that a session keeps on its device from one run to the next.
//!
//! A run never changes what a state holds: it writes past a cache's end, or into other memory. Only when it has
//! succeeded does the result take the state's place.

mod pairing;
mod stored;

use std::sync::Arc;

use megenginelite_graph::{Result, Tensor, TensorType, bail, ensure, error};

use self::pairing::Kind;
pub(crate) use self::pairing::{Declared, declare};
pub use self::pairing::{StateOptions, StatePair};
use crate::{Device, Memory, Model, Place, signature};

/// Room for this many positions is taken at first, where no capacity is set.
const FIRST_POSITIONS: usize = 256;

pub struct States {
    model: Arc<Model>,
    entries: Vec<Entry>,
}

#[derive(Default)]
struct Entry {
    /// `None` until the first run or write, which decides the batch size.
    ty: Option<TensorType>,
    memory: Option<Memory>,
    spare: Option<Memory>,
    pending: Option<Pending>,
}

/// What the run in progress has made of a state.
struct Pending {
    ty: TensorType,
    is_in_spare: bool,
    /// Whether the next run is likely to need the old memory as its spare.
    alternates: bool,
}

impl States {
    pub(crate) fn new(model: Arc<Model>) -> Self {
        Self { entries: model.states.iter().map(|_| Entry::default()).collect(), model }
    }

    /// The names of their inputs.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.model.states.iter().map(|state| &*state.input.name)
    }

    /// The positions in the longest cache.
    pub fn length(&self) -> usize {
        self.caches().map(|(_, length)| length).max().unwrap_or(0)
    }

    /// The number and length of each.
    fn caches(&self) -> impl Iterator<Item = (usize, usize)> {
        self.model.states.iter().zip(&self.entries).enumerate().filter_map(|(number, (state, entry))| {
            let Kind::Cache { axis } = state.kind else { return None };
            Some((number, entry.ty.as_ref().map_or(0, |ty| ty.shape()[axis])))
        })
    }

    /// Their memory is kept.
    pub fn reset(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.ty = None);
    }

    pub fn truncate(&mut self, length: usize) -> Result<()> {
        let (present, model) = (self.length(), &self.model);
        ensure!(length <= present, InvalidArgument, "the state has {present} positions, not {length}");
        if length == present {
            return Ok(());
        }
        if let Some(state) = model.states.iter().find(|state| state.kind == Kind::Recurrent) {
            bail!(InvalidArgument, "state {:?} is overwritten at each run, and cannot be cut back", state.input.name);
        }
        if let Some((number, _)) = self.caches().find(|&(_, own)| own != present) {
            bail!(
                InvalidArgument,
                "cache {:?} has dropped positions, and cannot be cut back",
                model.states[number].input.name
            );
        }
        for (state, entry) in model.states.iter().zip(&mut self.entries) {
            if let (Kind::Cache { axis }, Some(ty)) = (state.kind, &mut entry.ty) {
                let mut shape = ty.shape().to_vec();
                shape[axis] = length;
                *ty = TensorType::new(ty.dtype(), shape)?;
            }
        }
        Ok(())
    }

    /// A copy on the host, as the model's input would be.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        let number = self.number(name)?;
        match &self.entries[number].ty {
            Some(ty) => self.download(number, ty),
            None => Tensor::build(self.model.states[number].first_type(&[], &[])?, |_: &mut [u8]| Ok(())),
        }
    }

    pub fn write(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let number = self.number(name)?;
        self.forget_pending();
        self.upload(number, tensor).map(|()| self.commit())
    }

    fn number(&self, name: &str) -> Result<usize> {
        self.names().position(|own| own == name).ok_or_else(|| error!(InvalidArgument, "there is no state {name:?}"))
    }

    /// What a run on `inputs` would give the model.
    pub(crate) fn types(&self, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        let ty = |(state, entry): (&Declared, &Entry)| {
            entry.ty.clone().map_or_else(|| state.first_type(self.model.inputs(), inputs), Ok)
        };
        self.model.states.iter().zip(&self.entries).map(ty).collect()
    }

    /// Where each state is, for a run that takes them with these [types](Self::types).
    pub(crate) fn begin(&mut self, types: &[TensorType]) -> Result<Vec<Place>> {
        self.forget_pending();
        for (number, ty) in types.iter().enumerate().filter(|(_, ty)| !ty.is_empty()) {
            let (bytes, entry) = (self.stored_bytes(number, ty), &mut self.entries[number]);
            if entry.ty.is_none() {
                let memory = reserve(&mut entry.memory, &self.model, bytes, bytes)?;
                // SAFETY: the memory has that many bytes, and is ours alone.
                unsafe { Memory::zero(self.model.device(), memory.as_ptr(), bytes) }?;
            }
        }
        Ok(self.entries.iter().map(|entry| self.place(entry.memory.as_ref())).collect())
    }

    /// Where a run writes a state's next value. With `appends`, that place starts with the present one.
    pub(crate) fn target(&mut self, number: usize, ty: &TensorType, before: usize, appends: bool) -> Result<Place> {
        let state = &self.model.states[number];
        signature::check(std::slice::from_ref(&state.input), std::slice::from_ref(ty))?;
        let bytes = self.stored_bytes(number, ty);
        let mut room = bytes;
        if let Kind::Cache { axis } = state.kind {
            let length = *ty.shape().get(axis).ok_or_else(|| error!(InvalidArgument, "{ty} has no axis {axis}"))?;
            let capacity = self.model.options().state.capacity;
            let positions = capacity.unwrap_or_else(|| (length + 1).next_power_of_two().max(FIRST_POSITIONS));
            ensure!(length <= positions, Limit, "{length} positions exceed the state's capacity of {positions}");
            room = (bytes / length.max(1)).saturating_mul(positions);
        }
        let (entry, device) = (&mut self.entries[number], self.model.device());
        let fits = entry.memory.as_ref().is_some_and(|memory| memory.len() >= bytes);
        let is_in_spare = !(fits && (appends || before == 0));
        if is_in_spare {
            let spare = reserve(&mut entry.spare, &self.model, bytes, room)?;
            if let Some(memory) = entry.memory.as_ref().filter(|_| appends) {
                let kept = before * state.stored.size();
                // SAFETY: both are ours and hold at least the present value, which the next one starts with.
                unsafe { Memory::copy((device, spare.as_ptr()), (device, memory.as_ptr()), kept) }?;
            }
        }
        entry.pending = Some(Pending { ty: ty.clone(), is_in_spare, alternates: !appends && before > 0 });
        let entry = &self.entries[number];
        Ok(self.place(if is_in_spare { entry.spare.as_ref() } else { entry.memory.as_ref() }))
    }

    /// Makes `tensor` a state's next value.
    pub(crate) fn upload(&mut self, number: usize, tensor: &Tensor) -> Result<()> {
        // As if it were not empty, so that what a run has read of it stays.
        let target = self.target(number, tensor.ty(), 1, false)?;
        let stored = stored::to_stored(&self.model.states[number], tensor)?;
        let source = (&Device::Cpu, stored.bytes().as_ptr());
        // SAFETY: the target has room for the stored form of this type, and is ours alone.
        unsafe { Memory::copy((self.model.device(), target.pointer), source, stored.bytes().len()) }
    }

    /// `ty` must be the state's present type.
    pub(crate) fn download(&self, number: usize, ty: &TensorType) -> Result<Tensor> {
        let (state, source) = (&self.model.states[number], self.place(self.entries[number].memory.as_ref()));
        let held = self.entries[number].memory.as_ref().map_or(0, Memory::len);
        let stored = Tensor::build(ty.with_dtype(state.stored), |bytes: &mut [u8]| {
            ensure!(bytes.len() <= held, Internal, "state {:?} does not hold {ty}", state.input.name);
            // SAFETY: both have that many bytes, and the tensor is new.
            unsafe {
                Memory::copy((&Device::Cpu, bytes.as_mut_ptr()), (self.model.device(), source.pointer), bytes.len())
            }
        })?;
        stored::from_stored(state, &stored)
    }

    /// Ends a run that succeeded.
    pub(crate) fn commit(&mut self) {
        for entry in &mut self.entries {
            let Some(Pending { ty, is_in_spare, alternates }) = entry.pending.take() else { continue };
            entry.ty = Some(ty);
            if is_in_spare {
                std::mem::swap(&mut entry.memory, &mut entry.spare);
            }
            if !alternates {
                entry.spare = None;
            }
        }
    }

    fn forget_pending(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.pending = None);
    }

    fn stored_bytes(&self, number: usize, ty: &TensorType) -> usize {
        ty.count().saturating_mul(self.model.states[number].stored.size())
    }

    fn place(&self, memory: Option<&Memory>) -> Place {
        let on_device = memory.is_some() && matches!(self.model.device(), Device::Gpu(_));
        Place { pointer: memory.map_or(std::ptr::null_mut(), Memory::as_ptr), on_device }
    }
}

/// Gives `slot` at least `bytes`, of any content. If that takes new memory, it gets `room`.
fn reserve<'a>(slot: &'a mut Option<Memory>, model: &Model, bytes: usize, room: usize) -> Result<&'a Memory> {
    let allocate = || {
        model.options().limits.check_memory(room).map_err(|error| error.context("the state"))?;
        Memory::unfilled(model.device(), room.max(1))
    };
    let memory = slot.take().filter(|memory| memory.len() >= bytes).map_or_else(allocate, Ok)?;
    Ok(slot.insert(memory))
}
