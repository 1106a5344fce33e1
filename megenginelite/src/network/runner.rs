//! What a run changes: the inputs, the outputs, and the library's network itself.
//!
//! The library's input tensors are pointed at our memory or the caller's before every run, and are not read between
//! runs. An output that was pointed at the caller's memory is given its own again before the next.

use std::ops::RangeInclusive;
use std::path::Path;
use std::ptr::null;
use std::sync::Arc;

use megenginelite_sys::lite::{LiteExtRange, LiteTensor};

use super::builder::Observer;
use super::handle::{Handle, IoTensors, RawNetwork};
use super::info::list_names;
use crate::ffi::{TensorHandle, c_path, c_string, call, text};
use crate::tensor::{Raw, Residence};
use crate::{DType, DynTensor, Error, IoInfo, Memory, Result, TensorRef, lock};

struct Input {
    tensor: LiteTensor,
    /// Where the library expects it.
    place: Residence,
    value: Option<DynTensor>,
    is_set: bool,
    /// A copy of a bound tensor that the library cannot read in place.
    staging: Option<DynTensor>,
}

struct Output {
    tensor: LiteTensor,
    /// Where the library puts it when it is not lent the caller's memory.
    memory: Memory,
    /// The elements, while they are the last run's and in the library's memory.
    value: Option<Raw>,
    is_lent: bool,
}

pub(super) struct Runner {
    handle: Arc<Handle>,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    succeeded: bool,
}

// SAFETY: the tensors belong to the network, which `handle` keeps alive, and are used only through `&mut self`.
unsafe impl Send for Runner {}
// SAFETY: as above.
unsafe impl Sync for Runner {}

impl Runner {
    pub(super) fn new(handle: Arc<Handle>, [inputs, outputs]: IoTensors) -> Self {
        let inputs = inputs.into_iter().map(|(tensor, memory)| {
            let place = Residence::new(memory, handle.raw.library);
            Input { tensor, place, value: None, is_set: false, staging: None }
        });
        let outputs =
            outputs.into_iter().map(|(tensor, memory)| Output { tensor, memory, value: None, is_lent: false });
        Self { inputs: inputs.collect(), outputs: outputs.collect(), succeeded: false, handle }
    }

    pub(super) fn set_input(&mut self, index: usize, tensor: &TensorRef) -> Result<()> {
        self.check_dtype(index, tensor.dtype())?;
        let place = self.place_for(index, tensor);
        let input = &mut self.inputs[index];
        input.is_set = false;
        reserve(&mut input.value, tensor.dtype(), tensor.shape(), place)?.copy_from(tensor)?;
        input.is_set = true;
        Ok(())
    }

    pub(super) fn zeroed_input(&mut self, index: usize, dtype: DType, shape: &[usize]) -> Result<&mut TensorRef> {
        self.check_dtype(index, dtype)?;
        let input = &mut self.inputs[index];
        input.is_set = false;
        let value = reserve(&mut input.value, dtype, shape, input.place)?;
        value.fill_zero()?;
        input.is_set = true;
        Ok(value)
    }

    pub(super) fn output(&self, index: usize) -> Result<&TensorRef> {
        match &self.outputs[index].value {
            // SAFETY: the library leaves the elements alone until the next run, which needs `&mut self`.
            Some(raw) if self.succeeded => Ok(unsafe { TensorRef::new(raw) }),
            None if self.succeeded => Err(Error::invalid("the last run wrote it into the tensor bound to it")),
            _ => Err(Error::invalid("it has no value until a run succeeds")),
        }
    }

    pub(super) fn clear(&mut self) {
        self.inputs.iter_mut().for_each(|input| input.is_set = false);
        self.forget_outputs();
        if self.handle.raw.library.0.LITE_ext_reset_state.is_some() {
            let RawNetwork { library, handle, .. } = self.handle.raw;
            // SAFETY: the handle is live. This fails only where no run can follow, as in a forked child.
            let _ = unsafe { call!(library, LITE_ext_reset_state?(handle)) };
        }
    }

    pub(super) fn forget_outputs(&mut self) {
        self.succeeded = false;
    }

    /// Begins a run. From here on it can be cancelled.
    pub(super) fn prepare(&mut self) {
        self.forget_outputs();
        self.handle.set_cancelled(false);
    }

    pub(super) fn run(
        &mut self,
        inputs: &[(usize, &TensorRef)],
        outputs: &mut [(usize, &mut TensorRef)],
    ) -> Result<()> {
        let handle = self.handle.clone();
        let bound_input = |index| inputs.iter().find(|bound| bound.0 == index).map(|bound| bound.1);
        let mut unset = (handle.info.inputs.iter().zip(&self.inputs).enumerate())
            .filter(|(index, (_, input))| !input.is_set && bound_input(*index).is_none())
            .map(|(_, (io, _))| io)
            .peekable();
        if unset.peek().is_some() {
            return Err(Error::invalid(format!("these inputs were never set: {}", list_names(unset))));
        }
        for index in 0..self.inputs.len() {
            self.attach_input(index, bound_input(index))?;
        }
        for index in 0..self.outputs.len() {
            self.attach_output(index, outputs.iter().find(|bound| bound.0 == index).map(|bound| &*bound.1))?;
        }
        notify(&handle.options.on_start, &handle.info.inputs, |index| {
            bound_input(index).or(self.inputs[index].value.as_deref())
        });

        let result = self.compute();
        for (_, tensor) in outputs.iter().filter(|bound| self.outputs[bound.0].is_lent) {
            // SAFETY: it is borrowed for writing, and contiguous since it was lent.
            unsafe { tensor.raw().repair_bools() };
        }
        result?;

        for index in 0..self.outputs.len() {
            let bound = outputs.iter_mut().find(|bound| bound.0 == index).map(|bound| &mut *bound.1);
            let about = |error: Error| error.about(format_args!("output {:?}", handle.info.outputs[index].name));
            self.collect_output(index, bound).map_err(about)?;
        }
        self.succeeded = true;
        notify(&handle.options.on_finish, &handle.info.outputs, |index| {
            outputs.iter().find(|bound| bound.0 == index).map(|bound| &*bound.1).or_else(|| self.output(index).ok())
        });
        Ok(())
    }

    fn check_dtype(&self, index: usize, given: DType) -> Result<()> {
        match &self.handle.info.inputs[index] {
            IoInfo { name, dtype: Some(declared), .. } if *declared != given => {
                Err(Error::invalid(format!("input {name:?} takes {declared}, not {given}")))
            }
            _ => Ok(()),
        }
    }

    /// Whether the library can use memory in `place` for a tensor that it expects in `usual`.
    fn reaches(&self, place: Residence, usual: Memory) -> bool {
        let library = self.handle.raw.library;
        let on_host = place.memory.is_host() && place.library.is_none_or(|owner| owner == library);
        let on_device = place == Residence::new(Memory::Device(self.handle.device), library);
        (on_host || on_device) && (library.has_extensions() || on_host == usual.is_host())
    }

    /// Where to keep a copy of `tensor`: what is on the device stays there if it can.
    fn place_for(&self, index: usize, tensor: &TensorRef) -> Residence {
        let (place, usual) = (tensor.raw().place, self.inputs[index].place);
        if !place.memory.is_host() && self.reaches(place, usual.memory) { place } else { usual }
    }

    fn attach_input(&mut self, index: usize, bound: Option<&TensorRef>) -> Result<()> {
        let (library, target) = (self.handle.raw.library, self.inputs[index].tensor);
        let raw = match bound {
            Some(tensor) => {
                self.check_dtype(index, tensor.dtype())?;
                if tensor.is_contiguous() && self.reaches(tensor.raw().place, self.inputs[index].place.memory) {
                    tensor.raw()
                } else {
                    let place = self.place_for(index, tensor);
                    let copy = reserve(&mut self.inputs[index].staging, tensor.dtype(), tensor.shape(), place)?;
                    copy.copy_from(tensor)?;
                    copy.raw()
                }
            }
            None => self.inputs[index].value.as_ref().expect("an input that is set has a value").raw(),
        };
        // SAFETY: the elements are contiguous, within the library's reach, and outlive the run.
        unsafe { library.point_at(target, raw) }
    }

    fn attach_output(&mut self, index: usize, bound: Option<&TensorRef>) -> Result<()> {
        let library = self.handle.raw.library;
        let usual = self.outputs[index].memory;
        let lent = bound.filter(|tensor| tensor.is_contiguous() && self.reaches(tensor.raw().place, usual));
        // Upstream never changes the type of an output tensor, so it must always have the declared one.
        let declared = self.handle.info.outputs[index].dtype;
        let lent = lent.filter(|tensor| library.has_extensions() || declared == Some(tensor.dtype()));
        let output = &mut self.outputs[index];
        output.value = None;
        if let Some(tensor) = lent {
            output.is_lent = true;
            // SAFETY: the elements are borrowed for writing until the run ends. The library writes no more than
            // they hold: it allocates for a larger result.
            unsafe { library.point_at(output.tensor, tensor.raw()) }?;
        } else if output.is_lent {
            let fresh = TensorHandle::row(library, usual, declared.unwrap_or(DType::U8), 1)?;
            // SAFETY: both tensors are live, and the memory outlives `fresh`.
            unsafe { call!(library, LITE_tensor_share_memory_with(output.tensor, fresh.handle)) }?;
            output.is_lent = false;
        }
        Ok(())
    }

    fn compute(&mut self) -> Result<()> {
        let RawNetwork { library, handle, .. } = self.handle.raw;
        // The embedded runtime locks shared working memory itself.
        // SAFETY: every input and output was just attached.
        unsafe {
            if library.has_extensions() {
                return call!(library, LITE_ext_run?(handle));
            }
            let _turn = lock(&self.handle.turn);
            // Waits even after a failure, since the worker may have begun to use the caller's memory.
            let started = call!(library, LITE_forward(handle));
            started.and(call!(library, LITE_wait(handle)))
        }
    }

    fn collect_output(&mut self, index: usize, bound: Option<&mut TensorRef>) -> Result<()> {
        let output = &mut self.outputs[index];
        let memory = bound.as_ref().filter(|_| output.is_lent).map_or(output.memory, |tensor| tensor.memory());
        // SAFETY: the run just filled the tensor.
        let raw = unsafe { self.handle.raw.library.elements(output.tensor, memory) }?;
        match bound {
            Some(tensor) if (tensor.dtype(), tensor.shape()) != (raw.dtype, &raw.shape) => {
                let (dtype, shape) = (tensor.dtype(), tensor.shape());
                Err(Error::invalid(format!("it is {} {:?}, but was bound to {dtype} {shape:?}", raw.dtype, raw.shape)))
            }
            Some(tensor) if tensor.as_ptr() == raw.data => Ok(()),
            // SAFETY: the elements are the library's own, contiguous, and stay until the next run.
            bound => unsafe {
                raw.repair_bools();
                let Some(tensor) = bound else {
                    output.value = Some(raw);
                    return Ok(());
                };
                tensor.copy_from(TensorRef::<crate::Dyn>::new(&raw))
            },
        }
    }

    pub(super) fn cpu_operators(&mut self) -> Result<Vec<String>> {
        let RawNetwork { library, handle, .. } = self.handle.raw;
        let mut names = null();
        // SAFETY: this reads only the inputs' shapes, and the text is copied at once.
        unsafe {
            call!(library, LITE_ext_get_cpu_operators?(handle, &mut names))?;
            Ok(text(names).lines().map(String::from).collect())
        }
    }

    pub(super) fn prepare_ranges(&mut self, shapes: &[(&str, &[RangeInclusive<usize>])]) -> Result<()> {
        let own = |&(name, axes): &(&str, &[RangeInclusive<usize>])| {
            let (least, most): (Vec<_>, Vec<_>) = axes.iter().map(|axis| (*axis.start(), *axis.end())).unzip();
            Ok((c_string(name)?, least, most))
        };
        let owned = shapes.iter().map(own).collect::<Result<Vec<_>>>()?;
        let ranges = owned.iter().map(|(name, least, most)| LiteExtRange {
            name: name.as_ptr(),
            least: least.as_ptr(),
            most: most.as_ptr(),
            ndim: least.len(),
        });
        let (RawNetwork { library, handle, .. }, ranges) = (&self.handle.raw, ranges.collect::<Vec<_>>());
        // SAFETY: `owned` outlives the call, which reads only the inputs' shapes.
        unsafe { call!(*library, LITE_ext_prepare?(*handle, ranges.as_ptr(), ranges.len())) }
    }

    pub(super) fn dump_memory_plan(&mut self, folder: &Path) -> Result<()> {
        let (RawNetwork { library, handle, .. }, folder) = (&self.handle.raw, c_path(folder)?);
        // SAFETY: this reads only the inputs' shapes.
        unsafe { call!(*library, LITE_get_static_memory_alloc_info(*handle, folder.as_ptr())) }
    }

    pub(super) fn dump_model(&mut self, path: &Path) -> Result<()> {
        let (RawNetwork { library, handle, .. }, path) = (&self.handle.raw, c_path(path)?);
        // SAFETY: this reads no input.
        unsafe { call!(*library, LITE_dump_layout_transform_model(*handle, path.as_ptr())) }
    }
}

/// Makes `slot` a tensor of this description, in the memory that it has if possible.
fn reserve<'a>(
    slot: &'a mut Option<DynTensor>,
    dtype: DType,
    shape: &[usize],
    place: Residence,
) -> Result<&'a mut DynTensor> {
    let reused = slot.take().and_then(|mut tensor| tensor.try_reuse(dtype, shape, place).then_some(tensor));
    Ok(slot.insert(reused.map_or_else(|| DynTensor::allocate(dtype, shape, place), Ok)?))
}

fn notify<'a>(observer: &Option<Observer>, items: &'a [IoInfo], tensor: impl Fn(usize) -> Option<&'a TensorRef>) {
    if let Some(observer) = observer {
        let named = items.iter().enumerate().filter_map(|(index, io)| Some((io.name.as_str(), tensor(index)?)));
        observer(&named.collect::<Vec<_>>());
    }
}
