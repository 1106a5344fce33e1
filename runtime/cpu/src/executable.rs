//! A compiled schedule, and how it runs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use megenginelite_graph::{Result, TensorType, Watch, ensure};

use crate::frame::{Frame, Scratch};
use crate::memory::ALIGNMENT;
use crate::steps::Kernel;
use crate::threads::ThreadPool;
use crate::weights::Stored;

/// Where a buffer is.
pub(crate) enum Home {
    Input(usize),
    Output(usize),
    Arena(usize),
    Stored(Arc<Stored>),
    Unused,
}

/// The kernels of one step of the schedule, or of several that were merged.
pub(crate) struct Stage {
    pub name: String,
    pub origin: Arc<str>,
    pub steps: Range<usize>,
    /// Those that its kernels touch.
    pub buffers: Vec<usize>,
    pub kernels: Vec<Box<dyn Kernel>>,
}

/// Kernels for one set of shapes. All that a run changes is in the caller's workspace, so any number of threads may
/// run one at once.
pub struct Executable {
    pub(crate) inputs: Vec<TensorType>,
    pub(crate) outputs: Vec<TensorType>,
    pub(crate) buffers: Vec<Home>,
    pub(crate) stages: Vec<Stage>,
    pub(crate) arena_bytes: usize,
    /// For each thread.
    pub(crate) scratch_bytes: usize,
}

impl Executable {
    /// What each kernel does and by which method, in the order of a run's times.
    pub fn kernel_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.stages.iter().map(|stage| &*stage.name)
    }

    /// Each kernel's name, and the steps of the schedule that it carries out.
    pub fn kernels(&self) -> Vec<(String, Range<usize>)> {
        self.stages.iter().map(|stage| (stage.name.clone(), stage.steps.clone())).collect()
    }

    /// The table of buffers, the arena, and each thread's scratch memory.
    fn workspace(&self, threads: usize) -> (Scratch<*mut u8>, Scratch<u8>, Scratch<u8>) {
        let table = Scratch::first(self.buffers.len());
        let arena = table.then(self.arena_bytes);
        (table, arena, arena.then(self.scratch_bytes.saturating_mul(threads)))
    }

    /// The workspace that a run needs on a pool of `threads`. It may hold anything, and have any alignment.
    pub fn workspace_bytes(&self, threads: usize) -> usize {
        self.workspace(threads).2.end().saturating_add(ALIGNMENT)
    }

    /// Inputs and outputs have exactly their type's size, and are aligned for its elements.
    pub fn run(
        &self,
        pool: &ThreadPool,
        workspace: &mut [u8],
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        watch: &mut Watch<'_>,
    ) -> Result<()> {
        check_tensors("input", &self.inputs, inputs.iter().copied())?;
        check_tensors("output", &self.outputs, outputs.iter().map(|output| &**output))?;
        let needed = self.workspace_bytes(pool.threads());
        ensure!(workspace.len() >= needed, InvalidArgument, "the workspace has {} of {needed} bytes", workspace.len());

        let base = workspace.as_mut_ptr();
        let base = base.wrapping_add(base.addr().wrapping_neg() % ALIGNMENT);
        let (table, arena, scratch) = self.workspace(pool.threads());
        // SAFETY: the table is an aligned part of the workspace, which is ours, and nothing else refers to it.
        let starts = unsafe { std::slice::from_raw_parts_mut(table.within(base), self.buffers.len()) };
        for (start, home) in starts.iter_mut().zip(&self.buffers) {
            *start = match home {
                Home::Input(index) => inputs[*index].as_ptr().cast_mut(),
                Home::Output(index) => outputs[*index].as_mut_ptr(),
                Home::Arena(offset) => arena.within(base).wrapping_add(*offset),
                Home::Stored(stored) => stored.start(),
                Home::Unused => std::ptr::null_mut(),
            };
        }
        let (frame, scratch) = (Frame::new(starts), Shared(scratch.within(base)));

        for stage in &self.stages {
            watch.check()?;
            let started = watch.times.is_some().then(Instant::now);
            for kernel in &stage.kernels {
                let failure = OnceLock::new();
                pool.run(kernel.tasks(), &|task, thread| {
                    // SAFETY: the buffers were checked above, and the pool gives each task, and each `thread` at a
                    // time, to one caller.
                    if let Err(error) = unsafe { kernel.run(&frame, task, scratch.at(thread * self.scratch_bytes)) } {
                        failure.get_or_init(|| error);
                    }
                });
                if let Some(error) = failure.into_inner() {
                    return Err(error.context(format_args!("node {:?}", stage.origin)));
                }
            }
            if let Some((times, started)) = watch.times.as_mut().zip(started) {
                times.push(started.elapsed());
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for Executable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.kernel_names()).finish()
    }
}

/// Memory that threads divide among themselves.
struct Shared(*mut u8);

// SAFETY: this only computes addresses.
unsafe impl Sync for Shared {}

impl Shared {
    fn at(&self, offset: usize) -> *mut u8 {
        self.0.wrapping_add(offset)
    }
}

fn check_tensors<'a>(kind: &str, types: &[TensorType], tensors: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<()> {
    ensure!(tensors.len() == types.len(), InvalidArgument, "expected {} {kind}s, not {}", types.len(), tensors.len());
    for (index, (ty, bytes)) in types.iter().zip(tensors).enumerate() {
        let (wanted, given) = (ty.bytes(), bytes.len());
        ensure!(given == wanted, InvalidArgument, "{kind} {index} is {ty}, which takes {wanted} bytes, not {given}");
        let aligned = bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(ty.dtype().size());
        ensure!(aligned, InvalidArgument, "{kind} {index} is not aligned for {}", ty.dtype());
    }
    Ok(())
}
