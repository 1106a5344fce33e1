//! Working memory that outlives a run: one arena that every plan uses, and a pool for what passes between plans.

use std::sync::{Arc, Mutex, TryLockError};

use megenginelite_cpu::ThreadPool;
use megenginelite_gpu::{self as gpu, DeviceBuffer, Gpu, Instance};
use megenginelite_graph::{ErrorKind, Result, TensorType, Watch};

use crate::backend::Executable;
use crate::pool::{Pool, Pooled};
use crate::session::Few;
use crate::{Device, Memory, Place, Plan, lock};

type Allocator = Arc<Mutex<dyn Fn(usize) -> Result<Memory> + Send>>;

/// Working memory. Sessions that share one take turns.
#[derive(Clone, Default)]
pub struct Workspace {
    arenas: Arc<Mutex<Arenas>>,
    pool: Arc<Pool>,
}

#[derive(Default)]
struct Arenas {
    host: Option<Memory>,
    /// One for each GPU that has run here.
    instances: Vec<Instance>,
    allocator: Option<Allocator>,
}

impl Workspace {
    /// With an arena that comes from `allocate`.
    ///
    /// # Safety
    /// It must give as many bytes as it is asked for, on the device of every model that runs in this workspace.
    pub unsafe fn with_allocator(allocate: impl Fn(usize) -> Result<Memory> + Send + 'static) -> Self {
        let arenas = Arenas { allocator: Some(Arc::new(Mutex::new(allocate))), ..Arenas::default() };
        Self { arenas: Arc::new(Mutex::new(arenas)), pool: Arc::default() }
    }

    /// `bytes` in the memory of `device`. Before this fails for want of memory, what is spare is released.
    pub fn buffer(&self, device: &Device, bytes: usize) -> Result<Pooled> {
        match self.pool.take(device, bytes) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                tracing::warn!("{error}; freeing spare memory and trying again");
                self.release_spare();
                self.pool.take(device, bytes)
            }
            outcome => outcome,
        }
    }

    /// Frees the buffers that have come back and, unless a plan is running, the arena and the recorded graphs.
    pub fn release_spare(&self) {
        self.pool.release_spare();
        let mut arenas = match self.arenas.try_lock() {
            Ok(arenas) => arenas,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return,
        };
        arenas.host = None;
        arenas.instances.iter_mut().for_each(Instance::release);
    }

    /// `places` are the inputs' and the outputs'. `meanwhile` is called while a GPU is busy.
    ///
    /// # Safety
    /// As for [`Session::run`](crate::Session::run), with the plan's types. A CPU plan's places are on the host.
    pub(crate) unsafe fn run(
        &self,
        plan: &Plan,
        threads: &ThreadPool,
        places: [&[Place]; 2],
        watch: &mut Watch,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<()> {
        // SAFETY: the caller's promise. No output overlaps an input, so a run can be started again.
        let mut attempt = || unsafe { lock(&self.arenas).run(plan, threads, places, watch, meanwhile) };
        match attempt() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                tracing::warn!("{error}; freeing spare memory and trying again");
                self.release_spare();
                attempt()
            }
            outcome => outcome,
        }
    }
}

impl Arenas {
    /// # Safety
    /// As for [`Workspace::run`].
    unsafe fn run(
        &mut self,
        plan: &Plan,
        threads: &ThreadPool,
        [inputs, outputs]: [&[Place]; 2],
        watch: &mut Watch,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<()> {
        let (inputs, outputs) = (inputs.iter().zip(&plan.schedule.inputs), outputs.iter().zip(&plan.schedule.outputs));
        // SAFETY: the caller vouches for the place, and this is called only for those on the host.
        let read = |(place, ty): (&Place, &TensorType)| unsafe { &*host_bytes(place, ty) };
        // SAFETY: as above, and an output is nobody else's.
        let write = |(place, ty): (&Place, &TensorType)| unsafe { &mut *host_bytes(place, ty) };
        match &plan.executable {
            Executable::Cpu(executable) => {
                let arena = self.host(executable.workspace_bytes(threads.threads()))?;
                let (inputs, mut outputs): (Few<_>, Few<_>) =
                    (inputs.map(read).collect(), outputs.map(write).collect());
                executable.run(threads, arena, &inputs, &mut outputs, watch)
            }
            Executable::Gpu(executable) => {
                let wrap = |(place, ty): (&Place, &TensorType)| {
                    // SAFETY: the caller vouches for the place.
                    let buffer = || unsafe { DeviceBuffer::from_raw(executable.gpu(), place.pointer, ty.bytes()) };
                    place.on_device.then(buffer)
                };
                let sources: Few<_> = inputs.clone().map(wrap).collect();
                let targets: Few<_> = outputs.clone().map(wrap).collect();
                let inputs: Few<_> = (inputs.zip(&sources))
                    .map(|(input, buffer)| match buffer {
                        Some(buffer) => gpu::Input::Device(buffer, 0),
                        None => gpu::Input::Host(read(input)),
                    })
                    .collect();
                let mut outputs: Few<_> = (outputs.zip(&targets))
                    .map(|(output, buffer)| match buffer {
                        Some(buffer) => gpu::Output::Device(buffer, 0),
                        None => gpu::Output::Host(write(output)),
                    })
                    .collect();
                self.instance(executable.gpu())?.run_beside(executable, &inputs, &mut outputs, watch, meanwhile)
            }
        }
    }

    /// When it has to grow, the old memory is freed first, and spare room is taken only if it can be had.
    fn host(&mut self, needed: usize) -> Result<&mut [u8]> {
        let allocate = |bytes: usize| match &self.allocator {
            Some(allocate) => lock(allocate)(bytes),
            None => Memory::new(&Device::Cpu, bytes),
        };
        let roomy = self.host.as_ref().map_or(0, |old| old.len() + old.len() / 2);
        let memory = match self.host.take().filter(|memory| memory.len() >= needed) {
            Some(memory) => memory,
            None if roomy > needed => allocate(roomy).or_else(|_| allocate(needed))?,
            None => allocate(needed)?,
        };
        let memory = self.host.insert(memory);
        // SAFETY: it is host memory of this length, and only this workspace uses it.
        Ok(unsafe { std::slice::from_raw_parts_mut(memory.as_ptr(), memory.len()) })
    }

    fn instance(&mut self, gpu: &Arc<Gpu>) -> Result<&mut Instance> {
        let known = self.instances.iter().position(|instance| Arc::ptr_eq(instance.gpu(), gpu));
        let position = known.unwrap_or(self.instances.len());
        if known.is_none() {
            let allocator = self.allocator.clone().map(|allocator| on_gpu(allocator, gpu.clone()));
            self.instances.push(Instance::with_allocator(gpu, allocator)?);
        }
        Ok(&mut self.instances[position])
    }
}

fn on_gpu(allocate: Allocator, gpu: Arc<Gpu>) -> gpu::Allocator {
    Box::new(move |bytes| {
        let memory = lock(&allocate)(bytes)?;
        // SAFETY: the allocator gives this GPU's memory, which lasts as long as `memory`.
        Ok(unsafe { DeviceBuffer::external(&gpu, memory.as_ptr(), bytes, memory) })
    })
}

/// An empty tensor's pointer may be null, which no slice's may be.
fn host_bytes(place: &Place, ty: &TensorType) -> *mut [u8] {
    let pointer = if ty.bytes() == 0 { std::ptr::dangling_mut() } else { place.pointer };
    std::ptr::slice_from_raw_parts_mut(pointer, ty.bytes())
}
